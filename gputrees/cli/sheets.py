"""Finding the table in a file: its header, its rows, and the columns that are asked for."""

import glob
import shutil
import tempfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import duckdb
import polars as pl

_DIALECT = """header=false, all_varchar=true, null_padding=true, parallel=false,
    comment='', quote='"', escape='"' """
_SEPARATOR_QUERY = f"SELECT Delimiter FROM sniff_csv($path, strict_mode=false, {_DIALECT})"
_CELLS_QUERY = f"FROM read_csv($path, delim=$separator, {_DIALECT})"
_PARQUET_QUERY = "FROM read_parquet($path, hive_partitioning=false)"
_PANDAS_INDEX = r"^__index_level_\d+__$"
_ROWS_ABOVE_HEADER = 100
_OFFLINE: dict = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
_SUMS = ("total", "totals", "grand total", "sum")


class Sheet(NamedTuple):
    frame: pl.DataFrame
    separator: str | None  # None if the file has types of its own; otherwise every cell is text
    n_empty_rows: int = 0  # that were skipped, below the header

    def find(self, name: str) -> str:
        """A column's name as the file spells it."""
        if self.frame.get_column(name, default=None) is not None:
            return name
        columns = self.frame.columns
        alike = [own for own in columns if _folded(own) == _folded(name)]
        if len(alike) != 1:
            listed = ", ".join(map(repr, (alike or columns)[:20])) + ", ..." * (
                len(alike or columns) > 20
            )
            raise ValueError(
                f"The file has no {'single ' * bool(alike)}column {name!r}. It has {listed}."
            )
        return alike[0]


def _folded(name: str) -> str:
    return "_".join(name.casefold().split())


def read_sheet(path: Path, encoding: str, expected: Sequence[str] = ()) -> Sheet:
    """The header of a text file is the first row with one of the `expected` names."""
    if path.exists() and not path.is_file():
        raise ValueError(f"{path} is a folder or a pipe. Save the table as a file.")
    with path.open("rb") as file:
        start = file.read(4)
    if start in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0") or start[:2] == b"\x1f\x8b":
        raise ValueError(f"{path} is a workbook or an archive. Save it as CSV, TSV or Parquet.")
    try:
        with duckdb.connect(config=_OFFLINE) as database:
            database.execute("SET enable_progress_bar=false")
            if start == b"PAR1":
                rows = database.sql(
                    _PARQUET_QUERY, params={"path": glob.escape(str(path.resolve()))}
                )
                sheet = Sheet(pl.DataFrame(rows).select(pl.exclude(_PANDAS_INDEX)), None)
            else:
                sheet = _sheet_in(*_read_cells(database, path, encoding), expected)
    except duckdb.Error as error:
        raise ValueError(
            f"{path} cannot be read as a table: {str(error).splitlines()[0]}"
        ) from None
    if not sheet.frame.height:
        raise ValueError(f"{path} has no rows.")
    return sheet


def _read_cells(
    database: duckdb.DuckDBPyConnection, path: Path, encoding: str
) -> tuple[pl.DataFrame, str]:
    with tempfile.TemporaryDirectory() as folder:
        plain = {"path": str(Path(folder, "table.csv"))}
        try:
            with (
                path.open(encoding=encoding) as source,
                Path(plain["path"]).open("w", encoding="utf-8") as copy,
            ):
                shutil.copyfileobj(source, copy)
        except UnicodeError:
            raise ValueError(
                f"{path} is not in the encoding {encoding}. Save it as UTF-8, or name its own, as "
                "in --encoding cp1252 or --encoding utf-16."
            ) from None
        [(separator,)] = database.execute(_SEPARATOR_QUERY, plain).fetchall()
        cells = pl.DataFrame(database.sql(_CELLS_QUERY, params=plain | {"separator": separator}))
    return cells.select(pl.all().str.strip_chars().replace("", None)), separator


def _sheet_in(cells: pl.DataFrame, separator: str, expected: Sequence[str]) -> Sheet:
    filled = cells.select(pl.any_horizontal(pl.all().is_not_null())).to_series().arg_true()
    body = _below_header(cells[filled], expected)
    n_rows = filled[-1] - filled[-body.height - 1] if body.height else 0
    return Sheet(body, separator, n_rows - body.height)


def _below_header(cells: pl.DataFrame, expected: Sequence[str]) -> pl.DataFrame:
    cells = cells.select(column for column in cells if column.null_count() < cells.height)
    if not cells.height:
        return cells
    top, wanted = cells.head(_ROWS_ABOVE_HEADER).rows(), set(map(_folded, expected))
    filled = [sum(cell is not None for cell in row) for row in top]
    wide = [number for number, count in enumerate(filled) if 2 * count > max(filled)]
    named = (number for number in wide if wanted & {_folded(cell) for cell in top[number] if cell})
    header = next(named, None)
    first = wide[0] if header is None else header
    names, body = list(top[first]), cells.slice(first + 1)
    if (
        header is None
        and pl.Series(names).drop_nulls().cast(pl.Float64, strict=False).null_count() == 0
    ):
        raise ValueError(
            "The file's first row holds numbers. Put the names of the columns above it."
        )
    if repeated := [name for name, count in Counter(names).items() if name and count > 1]:
        raise ValueError(f"The file has more than one column named {repeated[0]!r}. Rename one.")
    for place, (name, column) in enumerate(zip(names, body, strict=True)):
        is_row_number = (
            place == 0 and column.str.contains(r"^\d+$").all() and column.is_unique().all()
        )
        if name is None and not is_row_number and column.null_count() < body.height:
            row = column.is_not_null().arg_max() or 0
            raise ValueError(
                f"Row {row + 1} has {column[row]!r} in column {place + 1}, which has no name. Name "
                "the column, or put quotes round a cell that holds the separator."
            )
    body = body.select(column.alias(name) for name, column in zip(names, body, strict=True) if name)
    if body.height:
        _refuse_sum_row(body)
    return body


def _refuse_sum_row(body: pl.DataFrame) -> None:
    text = next(filter(None, body.row(-1)), "")
    if text.casefold().rstrip(":") in _SUMS and sum((own == text).sum() for own in body) == 1:
        raise ValueError(f"The last row, {text!r}, looks like a sum of the others. Remove it.")
