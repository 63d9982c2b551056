"""Dates as people write them."""

import itertools

import polars as pl

_NUMERIC = [
    f"%{a}{mark}%{b}{mark}%{c}" for mark in "-/." for a, b, c in ("Ymd", "dmY", "mdY", "dmy", "mdy")
]
_NUMERIC.append("%y-%m-%d")
_WORDED = [
    *(f"%d{mark}%B{mark}%{year}" for mark in " -" for year in "Yy"),
    *(f"{weekday}%B %d{comma} %Y" for weekday in ("", "%A, ") for comma in (",", "")),
    "%A, %d %B %Y",
]
_TIMES = [
    "",
    *(f"{gap}{time}" for gap in (" ", "T") for time in ("%H:%M", "%H:%M:%S%.f", "%H:%M:%S%.f%#z")),
]
_TIMES += [" %I:%M %p", " %I:%M:%S %p"]
_SHAPE = r"\d[-/.]\d{1,2}[-/.]\d|\d[ -][A-Za-z]{3,9}[ -]\d|[A-Za-z]{3} \d{1,2},? \d{4}"


def readings_of(cells: pl.Series, date_format: str | None) -> dict[str, pl.Series]:
    """The cells under each spelling of a date that fits any; null where it does not."""
    if date_format and (given := _parsed(cells, date_format)).null_count() < len(cells):
        return {date_format: given}
    sample = cells.drop_nulls().unique(maintain_order=True).head(200)
    if not sample.str.contains(_SHAPE).any():
        return {}
    readings: dict[str, pl.Series] = {}
    for day, time in itertools.product([*_NUMERIC, *_WORDED], _TIMES):
        if _parsed(sample, day + time).null_count() < len(sample):  # midnight may be left out
            found = _parsed(cells, day + time)
            earlier = readings.get(day, found)
            readings[day] = earlier.fill_null(found) if earlier.dtype == found.dtype else earlier
    return readings


def _parsed(cells: pl.Series, spelling: str) -> pl.Series:
    times = cells.str.to_datetime(spelling, time_unit="us", strict=False)
    return times.set((times.dt.year() < 1000).fill_null(False), None)  # %Y also takes two digits
