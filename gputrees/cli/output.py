"""What the command writes: notes on stderr, and tables of predictions."""

import sys
from pathlib import Path

import polars as pl

from gputrees.storage.files import atomic_write
from gputrees.text import printable

_FORMULA = r"^\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|^[\t\r\n]"
_SIGNED_NUMBER = r"^[+-](\d[\d.,]*([eE][+-]?\d+)?)?$"
_OTHER_FORMATS = (".xlsx", ".xls", ".ods", ".json", ".gz", ".zip")


def note(text: str) -> None:
    """One line on stderr."""
    print(printable(text), file=sys.stderr)


def check_output(output: Path | None, *inputs: Path) -> None:
    """Refuse, before any work, a path that cannot be written or is one of the `inputs`."""
    if output is None:
        return
    if output.is_dir() or not output.resolve().parent.is_dir():
        raise ValueError(f"{output} is a folder, or is in one that does not exist.")
    if output.exists() and any(path.exists() and output.samefile(path) for path in inputs):
        raise ValueError(f"{output} is an input, and would be overwritten.")


def check_table_format(path: Path | None) -> None:
    """Refuse a name that promises a format that `write_table` does not write."""
    if path and path.suffix.lower() in _OTHER_FORMATS:
        raise ValueError(f"The output can be CSV, TSV or Parquet, not {path.suffix.lower()}.")


def write_table(table: pl.DataFrame, path: Path | None) -> None:
    """Write a table. In CSV, text that a spreadsheet would run gets an apostrophe before it."""
    suffix = path.suffix.lower() if path else ""
    check_table_format(path)
    if suffix != ".parquet":
        names = _inert(pl.Series(table.columns))
        table = pl.DataFrame(dict(zip(names, map(_inert, table), strict=True)))
    if path is None:
        sys.stdout.write(table.write_csv())
        return
    with atomic_write(path) as file:
        if suffix == ".parquet":
            table.write_parquet(file)
        else:
            table.write_csv(file, separator="\t" if suffix == ".tsv" else ",")


def _inert(column: pl.Series) -> pl.Series:
    if column.dtype == pl.Duration:  # which Polars does not write as CSV
        column = column.dt.to_string("iso")
    if column.dtype not in (pl.String, pl.Categorical, pl.Enum):
        return column
    text = column.cast(pl.String)
    is_inert = ~text.str.contains(_FORMULA) | text.str.contains(_SIGNED_NUMBER)
    return text.zip_with(is_inert.fill_null(True), "'" + text)
