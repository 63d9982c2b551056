"""Text that stands for categories or classes: which of it is missing, and which is the same."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Sequence
from decimal import Decimal, InvalidOperation
from typing import Any, Literal

import polars as pl

from gputrees.cli.reading.raw_table import RawTable, plain_text

LetterCase = Literal["ask", "fold", "keep"]

# In lower case. Each of these kinds of column has the markers of the one before.
MISSING_CLASSES = ("na", "n/a", "#n/a", "nan", "null", "?")
MISSING_CATEGORIES = (*MISSING_CLASSES, "-", "--", "—", ".")
MISSING_NUMBERS = (*MISSING_CATEGORIES, "none", "nat", "<na>")
_NEEDLESS_MARKS = r"^\+|\.0*$"  # of a whole number


def without_markers(
    cells: pl.Series, markers: Collection[str], kept: Collection[str] = ()
) -> pl.Series:
    """Null where a cell is one of the markers in any letter case, unless it is to be `kept`."""
    if not markers:
        return cells
    folded = {marker.lower() for marker in markers}
    candidates = cells.filter(cells.str.len_chars() <= max(map(len, folded))).unique()
    found = [
        cell
        for cell in candidates.filter(candidates.str.to_lowercase().is_in(folded))
        if cell not in kept
    ]
    return cells.set(cells.is_in(found).fill_null(False), None) if found else cells


def are_two_letter_codes(cells: pl.Series) -> bool:
    """Whether the cells are codes of two letters, among which NA is Namibia or North America."""
    others = cells.filter(cells != "NA").unique()
    return 2 * others.str.contains("^[A-Z]{2}$").sum() > len(others)


def in_one_spelling(table: RawTable, cells: pl.Series, letter_case: LetterCase) -> pl.Series:
    """Each label as it is most often written. Letter case counts as `letter_case` says."""
    if cells.dtype != pl.String:
        return cells
    counts = cells.drop_nulls().alias("text").value_counts().sort("count", "text", descending=True)
    commonest: dict[str, str] = {}
    respelled = {}
    for text in counts["text"]:
        key = plain_text(text) if letter_case == "keep" else plain_text(text).casefold()
        usual = commonest.setdefault(key, unicodedata.normalize("NFC", text))
        if usual != text:
            if letter_case == "ask" and plain_text(usual) != plain_text(text):
                raise ValueError(
                    f"{table.describe_first(cells, cells == text)}, and {usual!r} elsewhere. Say "
                    "whether they are the same, with --letter-case fold, or not, with "
                    "--letter-case keep."
                )
            respelled[text] = usual
    return cells.replace(respelled) if respelled else cells


def in_one_number_form(table: RawTable, cells: pl.Series) -> pl.Series:
    """Classes such as "1" and "1.0" as the first of them is written.

    Other equal numbers, such as "01" and "1" or "2.1" and "2.10", may be different codes.
    """
    if cells.dtype != pl.String or cells.cast(pl.Float64, strict=False).count() < cells.count():
        return cells
    first_forms: dict[Any, str] = {}
    respelled = {}
    for text in cells.drop_nulls().unique(maintain_order=True):
        respelled[text] = first = first_forms.setdefault(_loose_key(text), text)
        if re.sub(_NEEDLESS_MARKS, "", first) != re.sub(_NEEDLESS_MARKS, "", text):
            raise ValueError(
                f"{table.describe_first(cells, cells == text)}, and {first!r} elsewhere. If they "
                "are one class, write them alike; if not, name the column with --categorical."
            )
    return cells.replace(respelled)


def as_known(cells: pl.Series, known: Sequence[Any]) -> pl.Series:
    """Respell the cells that match just one known label but for their case or a number's form."""
    unknown = set(cells.drop_nulls().unique()).difference(known)
    if not unknown:
        return cells
    matches = defaultdict(list)
    for label in known:
        if isinstance(label, str):
            matches[_loose_key(label)].append(label)
    found = {cell: matches.get(_loose_key(cell), []) for cell in unknown}
    return cells.replace({cell: labels[0] for cell, labels in found.items() if len(labels) == 1})


def _loose_key(text: str) -> Any:
    try:
        number = Decimal(text.replace(",", "."))
    except InvalidOperation:
        return plain_text(text).casefold()
    return number if number.is_finite() else text.casefold()
