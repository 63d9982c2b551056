"""Numbers as people write them."""

import re
from typing import NamedTuple

import polars as pl

DECIMAL_MARKS = (".", ",")

_TRUTHS = {"true": 1, "false": 0}
_MAY_BE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_CURRENCY = (
    r"(?:[A-Z]{1,2})?\p{Sc}|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|SEK|NOK|DKK|PLN|CZK|BRL|MXN|ZAR"
    r"|\bRs\b\.?|\bkr\b\.?"
)
_UNIT = (
    r"(?:(?:sq|square|cubic|fl)\.? )?(?:[\p{L}/]{0,6}(?:m|ft)[23]|[\p{L}°℃℉/][\p{L}°/²³.]{0,11})"
    r"(?: per \p{L}+)?"
)
# Such as 5 ft 3 in.
IN_TWO_UNITS = r"^\d+ ?(['\u2032]|\p{L}{1,3}\.? ) ?\d+ ?([\x22'\u2033]+|\p{L}{1,3}\.?)?$"


class Amounts(NamedTuple):
    """Cells such as "$5" or "5 kg", taken apart."""

    figures: pl.Series
    currencies: pl.Series  # null where there is none
    units: pl.Series  # likewise; in the singular


def split_amounts(cells: pl.Series) -> Amounts:
    """Text that is no amount stays among the figures."""
    currencies = cells.str.extract(_CURRENCY, 0)
    if currencies.count():
        cells = cells.str.replace(rf"\s?(?:{_CURRENCY})\s?", "")
    units = cells.str.extract(rf"\d\s?({_UNIT})$")
    if units.count():
        cells = cells.str.replace(rf"(\d)\s?{_UNIT}$", "${1}")
    return Amounts(cells, currencies, units.str.replace(r"^(\p{L}{2,})s$", "${1}"))


def parse_plain_numbers(cells: pl.Series, decimal: str) -> pl.Series | None:
    """Integers, or floats whose marks cannot be those of thousands; otherwise None."""
    fractions = [cell for cell in cells.head(20).to_list() if cell and decimal in cell]
    if fractions and all(map(_MAY_BE_THOUSANDS.fullmatch, fractions)):
        return None
    return _cast_all(cells, decimal, pl.Float64 if fractions else pl.Int64)


def _cast_all(cells: pl.Series, decimal: str, dtype: type[pl.DataType]) -> pl.Series | None:
    """None unless every cell is a number as programs write them."""
    if decimal == ",":
        if cells.str.contains(".", literal=True).any():
            return None
        cells = cells.str.replace(",", ".", literal=True)
    numbers = cells.cast(dtype, strict=False)
    return numbers if numbers.null_count() == cells.null_count() else None


def _cast(cells: pl.Series) -> pl.Series:
    """Integers stay exact."""
    floats = cells.cast(pl.Float64, strict=False)
    integers = cells.cast(pl.Int128 if (floats.abs() >= 2.0**63).any() else pl.Int64, strict=False)
    return integers if integers.null_count() == floats.null_count() else floats


def parse_numbers(cells: pl.Series, decimal: str) -> pl.Series:
    """Null where a cell is no number with this decimal mark. True and false are 1 and 0."""
    if cells.drop_nulls().head(1).str.to_lowercase().is_in(list(_TRUTHS)).any():
        return cells.str.to_lowercase().replace_strict(_TRUTHS, default=None, return_dtype=pl.Int64)
    mark, group = (r"\.", ",") if decimal == "." else (",", r"\.")
    if (floats := _cast_all(cells, decimal, pl.Float64)) is not None:
        return floats if cells.str.contains(mark).any() else _cast(cells)
    whole = rf"(\d+|[1-9]\d{{0,2}}(({group}|[\s'\u2019])\d{{3}})+|[1-9]\d?(,\d\d)+,\d{{3}})"
    digits = rf"({whole}({mark}\d*)?|{mark}\d+)([eE][+-]?\d+)?|(?i:inf|infinity)"
    signed = cells.str.replace_all("[\u2212\u2013]", "-").str.replace(
        r"^\((.*)\)$|^([^-]+)-$", "-${1}${2}"
    )
    text = signed.str.replace_all(rf"{group}|[\s'\u2019]", "").str.replace(",", ".", literal=True)
    text = text.str.replace("%$", "e-2")
    is_number = signed.str.contains(rf"^[+-]?({digits})(\s?%)?$").fill_null(False)
    return _cast(text.set(~is_number, None))


def are_numbers(cells: pl.Series) -> pl.Series:
    """Which cells are numbers, with either decimal mark."""
    with_point, with_comma = (parse_numbers(cells, mark).is_not_null() for mark in DECIMAL_MARKS)
    return with_point | with_comma


def decimal_evidence(cells: pl.Series) -> set[str]:
    """The mark with which all the cells are numbers, if only one is."""
    if not cells.str.contains("[.,]").any():
        return set()
    figures = split_amounts(cells.drop_nulls()).figures
    fitting = {mark for mark in DECIMAL_MARKS if not parse_numbers(figures, mark).has_nulls()}
    return fitting if len(fitting) == 1 else set()
