"""Counts and users' text, as messages and reports show them."""

import html


def counted(number: int, noun: str) -> str:
    """As in "1 row" and "1,000 rows"."""
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}s"


def percent(fraction: float, decimals: int = 0) -> str:
    """A percentage, with more decimals where fewer would show a rare case as 0% or 100%."""
    while 0 < min(fraction, 1 - fraction) < 10 ** -(decimals + 2) and decimals < 4:
        decimals += 1
    return f"{fraction:.{decimals}%}"


def rounded(number: float, digits: int = 4) -> str:
    """A number as text, with no exponent for the large ones that people write in full."""
    return f"{number:.0f}" if 10**digits <= abs(number) < 1e12 else f"{number:.{digits}g}"


def printable(text: str) -> str:
    """The text on one line, and with nothing that a terminal would obey."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def html_tag(name: str, text: str) -> str:
    """An element around escaped text."""
    return f"<{name}>{html.escape(text)}</{name}>"
