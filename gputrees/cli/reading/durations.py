"""Durations, and times of day as the time since midnight, as people and programs write them."""

import polars as pl

TWO_PART_CLOCKS = {"%H:%M", "%M:%S"}  # the values of --date-format that are about durations

_NUMBER = r"\d+(?:\.\d+)?"
_SECONDS_IN = {"w": 604_800, "d": 86_400, "h": 3600, "m": 60, "s": 1, "ms": 1e-3, "us": 1e-6}
_WORDS = {
    "w": "w|weeks?",
    "d": "d|days?",
    "h": "h|hrs?|hours?",
    "m": "m|mins?|minutes?",
    "s": "s|secs?|seconds?",
    "ms": "ms",
    "us": "us|µs",
}
_IN_WORDS = "".join(
    rf"(?:(?P<{unit}>{_NUMBER}) ?(?:{words}),? ?)?" for unit, words in _WORDS.items()
)
_ISO_DAYS, _ISO_TIME = (
    "".join(rf"(?:(?P<{unit}>{_NUMBER}){unit.upper()})?" for unit in units)
    for units in ("wd", "hms")
)
_ON_A_CLOCK = (
    r"(?i)^(?:(?P<days>-?\d+) days?,? )?(?P<sign>[+-])?(?P<first>\d+):(?P<second>[0-5]\d)"
    r"(?::(?P<third>[0-5]\d))?(?P<fraction>[.,]\d+)?(?:\s?(?P<half>[ap])\.?m\.?)?"
    r"(?: ?(?:z|utc|gmt))?$"
)


def parse_durations(cells: pl.Series, minutes_first: bool = False) -> pl.Series:
    """Null where a cell is none. "8:30" has hours and minutes, unless `minutes_first`."""
    text = pl.col("text").str.replace(r"^(\d\d?)h(\d\d)$", "${1}:${2}")
    text = text.str.replace(r"(?i)^(\d\d?) ?([ap]\.?m\.?)$", "${1}:00${2}")
    seconds = pl.coalesce(
        _on_a_clock(text.str.extract_groups(_ON_A_CLOCK), minutes_first),
        _in_units(text, _IN_WORDS),
        _in_units(text, f"P{_ISO_DAYS}(?:T{_ISO_TIME})?"),
    )
    distinct = cells.drop_nulls().unique().alias("text")
    microseconds = distinct.to_frame().select((seconds * 1e6).round().cast(pl.Int64, strict=False))
    parsed = cells.replace_strict(distinct, microseconds.to_series(), return_dtype=pl.Int64)
    return parsed.cast(pl.Duration("us"))


def unclear_clocks(cells: pl.Series) -> pl.Series:
    """Cells such as "59:30" among others such as "1:02:10", which may lack hours or seconds."""
    return cells.str.contains(r"^\d+:\d\d$") & cells.str.contains(r"^\d+:\d\d:\d\d").any()


def _on_a_clock(parts: pl.Expr, minutes_first: bool) -> pl.Expr:
    days, first, second, third, fraction = (
        parts.struct.field(name).str.replace(",", ".").cast(pl.Float64)
        for name in ("days", "first", "second", "third", "fraction")
    )
    half = parts.struct.field("half").str.to_lowercase()
    hours = pl.when(half.is_null()).then(first).otherwise(first % 12 + 12 * (half == "p"))
    lacks_hours = third.is_null() & half.is_null() & (fraction.is_not_null() | minutes_first)
    seconds = fraction.fill_null(0) + (
        pl.when(lacks_hours)
        .then(60 * first + second)
        .otherwise(3600 * hours + 60 * second + third.fill_null(0))
    )
    sign = pl.when(parts.struct.field("sign") == "-").then(-1).otherwise(1)
    return 86_400 * days.fill_null(0) + sign * seconds


def _in_units(text: pl.Expr, pattern: str) -> pl.Expr:
    parts = text.str.extract_groups(f"^-?{pattern}$")
    terms = [
        parts.struct.field(unit).cast(pl.Float64) * seconds
        for unit, seconds in _SECONDS_IN.items()
        if f"<{unit}>" in pattern
    ]
    sign = pl.when(text.str.starts_with("-")).then(-1).otherwise(1)
    return pl.when(pl.coalesce(terms).is_not_null()).then(sign * pl.sum_horizontal(terms))
