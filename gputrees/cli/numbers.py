"""Numbers as people write them."""

import polars as pl


def read_plain_numbers(cells: pl.Series) -> pl.Series | None:
    """Integers, or floats whose points cannot be marks of thousands; otherwise None."""
    if (integers := cells.cast(pl.Int64, strict=False)).null_count() == cells.null_count():
        return integers
    floats = cells.cast(pl.Float64, strict=False)
    fractions = (cell.partition(".")[2] for cell in cells.head(20).to_list() if cell)
    is_clear = any(own.isdigit() and len(own) != 3 for own in fractions)
    return floats if is_clear and floats.null_count() == cells.null_count() else None


def read_numbers(cells: pl.Series, decimal: str) -> pl.Series:
    """Null where a cell is no number with this decimal mark. Integers stay exact."""
    for dtype in (pl.Int64, pl.Float64) if decimal == "." else (pl.Int64,):
        if (plain := cells.cast(dtype, strict=False)).null_count() == cells.null_count():
            return plain
    mark, group = (r"\.", ",") if decimal == "." else (",", r"\.")
    whole = rf"(\d+|[1-9]\d{{0,2}}(({group}|[\s'\u2019])\d{{3}})+|[1-9]\d?(,\d\d)+,\d{{3}})"
    digits = rf"({whole}({mark}\d*)?|{mark}\d+)([eE][+-]?\d+)?|(?i:inf|infinity)"
    signed = cells.str.replace_all("[\u2212\u2013]", "-").str.replace(
        r"^\((.*)\)$|^([^-]+)-$", "-${1}${2}"
    )
    bare = signed.str.replace_all(r"\s?(\p{Sc}|%|USD|EUR|GBP|CHF)\s?", "")
    text = bare.str.replace_all(rf"{group}|[\s'\u2019]", "").str.replace(",", ".", literal=True)
    is_percentage = cells.str.ends_with("%").fill_null(False)
    text = text.zip_with(~is_percentage, text + "e-2")
    text = text.set(~bare.str.contains(rf"^[+-]?({digits})$").fill_null(False), None)
    integers, floats = text.cast(pl.Int64, strict=False), text.cast(pl.Float64, strict=False)
    return integers if integers.null_count() == floats.null_count() else floats


def decimal_evidence(cells: pl.Series) -> set[str]:
    """The marks under which a column is all numbers, if only one is."""
    if not cells.str.contains("[.,]").any():
        return set()
    sample = cells.drop_nulls().unique(maintain_order=True).head(1000)
    fitting = {mark for mark in ".," if not read_numbers(sample, mark).has_nulls()}
    return fitting if len(fitting) == 1 else set()
