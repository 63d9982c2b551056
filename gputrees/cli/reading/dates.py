"""Dates as people write them. A *format* is that of the day; the time of day may follow it."""

import re
from collections.abc import Sequence

import polars as pl

from gputrees.cli.reading.durations import TWO_PART_CLOCKS

_WHOLE_DATES = [
    *(
        f"%{a}{mark}%{b}{mark}%{c}"
        for mark in "-/."
        for a, b, c in ("Ymd", "dmY", "mdY", "dmy", "mdy")
    ),
    *(f"%d{mark}%B{mark}%{year}" for mark in " -/" for year in "Yy"),
    *("%y-%m-%d", "%B %d %Y", "%B-%d-%Y", "%Y-%B-%d", "%d%B%Y", "%Y%m%d"),
]
_PARTIAL_DATES = [
    *("%Y-%m", "%Y/%m", "%m/%Y", "%m-%Y", "%YM%m", "%G-W%V"),
    *("%B %Y", "%B-%Y", "%Y %B", "%Y-%B", "%B-%y", "%B-%d", "%d-%B"),
]
KNOWN_FORMATS = (*_WHOLE_DATES, *_PARTIAL_DATES)

# What a format lacks is filled in: a pattern for formats that need no filling, a field, its value.
_DEFAULT_FIELDS = [
    ("%-?[dejFDVcs+]", "%d", "01"),
    ("%-?[mbBhjFDVcs+]", "%m", "01"),
    ("%[YyGFDcs+]", "%Y", "2000"),
    ("^(?!.*%V)|%[uaA]", "%u", "1"),
]
_SAMPLED_CELLS = 200
_CLOCKS = ["%H:%M:%S%.f", "%H:%M", "%H:%M:%S%.f %#z", "%H:%M %#z"]
_TIMES = [
    "",
    *(f"{gap}{clock}" for gap in " T" for clock in _CLOCKS),
    *(" %I:%M %p", " %I:%M:%S%.f %p", " %I:%M %p %#z", " %I:%M:%S%.f %p %#z"),
]
_RESPELLINGS = {
    r"(?i)^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? ": "",
    r"(?i)(\d)(st|nd|rd|th)\b": "${1}",
    r"(?i)\b(sep)t\b\.?|\b([a-z]{3})\.": "${1}${2}",
    r",? at |, ": " ",
    r"(UTC|GMT)$": "+00:00",
    r"(UTC|GMT)([+-])(\d)$": "${2}0${3}:00",
    r"(UTC|GMT)([+-])": "${2}",
    **{
        rf"^(\d{{4}})[- ]?{quarter}$|^{quarter}[- /]?(\d{{4}})$": "${1}${2}-" + month
        for quarter, month in (("Q1", "01"), ("Q2", "04"), ("Q3", "07"), ("Q4", "10"))
    },
}
_MAY_BE_DATE = r"\d[-/.]\d|\d{4}|\d[ -/]\p{L}{3}|\p{L}{3}[ -/]\d"
_YEAR = r"(1[5-9]|20)\d\d"
_ANY_MONTH = (  # in the languages of western Europe
    r"(?i:jan|ene|gen|f[eé][bv]|m[aä]r|a[pbv]r|ma[iyg]|ju[inl]|giu|lug|a[ugo]|se[pt]|o[cktu]t|nov"
    r"|d[eéi][cz])\p{L}{0,7}"
)
_LOOKS_LIKE_TIME = "|".join(
    [
        rf"^(\p{{L}}{{2,10}}\.?,? )?\d\d?[-/.] ?\d\d?[-/.] ?{_YEAR}",
        rf"^(\p{{L}}{{2,10}}\.?,? )?\d\d?\W\W?(de )?\p{{L}}{{3,10}}\W\W?(de )?{_YEAR}",
        rf"^{_YEAR}([-/.] ?\d\d?[-/.] ?\d|[年년])",
        rf"^{_ANY_MONTH}\W\W?(de )?{_YEAR}$",
        r"^\d\d?/\d\d?/\d\d\b|^[0-3]\d/\d\d$",
        r"^.{0,30}\d:\d\d:\d\d.{0,20}$|^\d\d?:\d\d ?\p{L}+$",
    ]
)


def look_like_times(cells: pl.Series) -> pl.Series:
    """Whether each seems to be a date or a time, even in a spelling that is not known here."""
    return cells.str.contains(_LOOKS_LIKE_TIME)


def best_formats(sample: pl.Series, formats: Sequence[str]) -> tuple[list[str], int]:
    """Those of the formats that read the most cells, and how many that is."""
    if not sample.str.contains(_MAY_BE_DATE).any():
        formats = [day for day in formats if day not in KNOWN_FORMATS]
    frame = _with_respelled(sample)
    # Trying a format is slow, so leave out those with a mark that no cell has.
    text = frame["respelled"].str.join().item()
    absent = {mark for mark in "-/." if mark not in text}
    formats = [
        day
        for day in formats
        if day not in TWO_PART_CLOCKS and (day not in KNOWN_FORMATS or absent.isdisjoint(day))
    ]
    if not formats:
        return [], 0
    n_times = None if ":" in text else 1
    counts = frame.select(
        pl.any_horizontal(_parsed(day, time).is_not_null() for time in _times_after(day)[:n_times])
        .sum()
        .alias(day)
        for day in dict.fromkeys(formats)
    )
    most = max(counts.row(0))
    return [count.name for count in counts if count[0] == most > 0], most


def parse_dates(cells: pl.Series, day: str) -> pl.Series:
    """Null where a cell has another format, or differs from the first in having a time zone."""
    frame, times = _with_respelled(cells), _times_after(day)
    first = frame.drop_nulls().head(_SAMPLED_CELLS)
    usual = max(times, key=lambda time: first.select(_parsed(day, time).count()).item())
    dates = frame.select(_parsed(day, usual)).to_series()
    for time in times:  # midnight, or the seconds, may be left out
        unread = (dates.is_null() & cells.is_not_null()).arg_true()
        if len(unread) and time != usual and ("z" in time) == ("z" in usual):
            dates = dates.scatter(unread, frame[unread].select(_parsed(day, time)).to_series())
    return dates.alias(cells.name)


def in_century(dates: pl.Series, first_year: int) -> pl.Series:
    """Dates whose years had two digits, moved into the hundred years from `first_year`."""
    years = dates.dt.year()
    shifts = first_year + (years - first_year) % 100 - years
    return dates.dt.offset_by(shifts.cast(pl.String) + "y")


def _with_respelled(cells: pl.Series) -> pl.DataFrame:
    respelled = cells
    for pattern, replacement in _RESPELLINGS.items():
        if respelled.str.contains(pattern).any():
            respelled = respelled.str.replace_all(pattern, replacement)
    return pl.DataFrame({"written": cells, "respelled": respelled})


def _times_after(day: str) -> list[str]:
    return [""] if day in _PARTIAL_DATES or re.search("%[HITRcs+]", day) else _TIMES


def _parsed(day: str, time: str) -> pl.Expr:
    """A user's own format describes the cells as they are written."""
    text, spelling = pl.col("respelled" if day in KNOWN_FORMATS else "written"), day + time
    is_partial = False
    for present, field, value in _DEFAULT_FIELDS:
        if not re.search(present, day):
            text, spelling, is_partial = text + f"|{value}", f"{spelling}|{field}", True
    if day.endswith("%y"):  # which would take the last digit of a version such as 1.2.3
        text = pl.when(~text.str.contains(r"^\d+\W\d+\W\d$")).then(text)
    dates = text.str.to_datetime(spelling, time_unit="us", strict=False)
    # %Y also takes two digits, and a code such as 4711-03 is no month.
    return pl.when(dates.dt.year().is_between(1000, 2199 if is_partial else 9999)).then(dates)
