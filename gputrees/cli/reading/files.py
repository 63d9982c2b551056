"""Splitting a text file, a workbook or a Parquet file into cells."""

import csv
import itertools
import re
import zipfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from gputrees.cli.reading.raw_table import RawTable, ReadOptions, folded_name
from gputrees.cli.reading.rows import MAX_ROWS_ABOVE_HEADER, Grid, find_table
from gputrees.extras import require

MAX_CELL_CHARACTERS = 2_000_000
MAX_WORKBOOK_BYTES = 2**30  # unpacked

_PARQUET, _ZIP, _OLD_EXCEL, _GZIP = b"PAR1", b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b"
_UNREAD_FORMATS = {"JSON": rb'\s*\[?\s*\{\s*"', "Feather": rb"ARROW1\x00"}
_SEPARATORS = [",", ";", "\t", "|"]
_SAMPLED_CHARACTERS = 1 << 14
_BATCH_CELLS = 1 << 14  # so few that Python's strings for them stay in the processor's cache
_PADDING = " \t\r\n\x00\xa0\u202f\u3000\ufeff"
_PANDAS_INDEX = r"^__index_level_\d+__$"


def read_raw_table(path: Path, options: ReadOptions, expected: Sequence[str]) -> RawTable:
    """The header is the first row with one of the `expected` names."""
    if path.exists() and not path.is_file():
        raise ValueError(f"{path} is a folder or a pipe. Save the table as a file.")
    with path.open("rb") as file:
        start = file.read(64)
    if start.startswith(_GZIP):
        raise ValueError(f"{path} is compressed. Unpack it first.")
    for name, pattern in _UNREAD_FORMATS.items():
        if re.match(pattern, start):
            raise ValueError(f"{path} is in the {name} format. Save it as CSV or Parquet.")
    if start.startswith(_PARQUET):
        table = _read_parquet(path)
    elif start.startswith((_ZIP, _OLD_EXCEL)):
        table = find_table(
            _read_workbook(path, options.sheet, expected), expected, options.all_rows
        )
    else:
        table = find_table(_read_text(path, options), expected, options.all_rows)
    if not table.frame.height:
        raise ValueError(f"{path} has no rows.")
    return table


def _read_parquet(path: Path) -> RawTable:
    try:
        with path.open("rb") as file:  # given a name, Polars would look for patterns in it
            frame = pl.read_parquet(file).select(pl.exclude(_PANDAS_INDEX))
    except pl.exceptions.PolarsError as error:
        raise ValueError(f"{path} cannot be read as Parquet: {error}") from None
    return RawTable(frame, np.arange(frame.height) + 1, is_text=False)


def _read_text(path: Path, options: ReadOptions) -> Grid:
    """Python's own reader, unlike the faster ones, tells a short row and a stray quote."""
    csv.field_size_limit(MAX_CELL_CHARACTERS)
    lengths: list[int] = []
    try:
        with path.open(encoding=options.encoding, newline="") as file:
            sample = file.readlines(_SAMPLED_CHARACTERS)
            separator = _separator(options.separator, "".join(sample))
            rows = csv.reader(
                itertools.chain(sample, file),
                delimiter=separator,
                skipinitialspace=True,
                strict=True,
            )
            cells = _flatten(rows, lengths)
    except UnicodeError:
        encoding = options.encoding.removesuffix("-sig")
        raise ValueError(
            f"{path} is not in the encoding {encoding}. Save it as UTF-8, or name its own, "
            "as in --encoding cp1252 or --encoding utf-16."
        ) from None
    except csv.Error as error:
        problem = 'a quote (") that is not closed at the end of its cell'
        if "limit" in str(error):
            problem += f", or a cell of over {MAX_CELL_CHARACTERS:,} characters"
        raise ValueError(
            f"Row {len(lengths) + 1} has {problem}. Remove the quote, or write it twice inside a "
            "quoted cell."
        ) from None
    return Grid(cells, np.array(lengths, np.int64), separator, rows.line_num > len(lengths))


def _separator(given: str | None, sample: str) -> str:
    if given is None:
        if not any(other in sample for other in _SEPARATORS[1:]):
            return ","  # which the detector could take a fifth of a second to find
        detector = require("clevercsv", "cli").Detector()
        dialect = detector.detect(sample[:_SAMPLED_CHARACTERS].replace("\0", ""), _SEPARATORS)
        return getattr(dialect, "delimiter", None) or ","  # a single column has none
    separator = "\t" if given.lower() in ("tab", r"\t") else given
    if len(separator) != 1 or separator in '"\r\n':
        raise ValueError(f"--separator must be one character, or the word tab, not {given!r}.")
    return separator


def _flatten(rows: Iterable[Sequence[str]], lengths: list[int]) -> pl.Series:
    """Every cell, row after row, and null if blank. `lengths` gets each row's as it is read."""
    parts: list[pl.Series] = []
    batch: list[str] = []
    for row in rows:
        lengths.append(len(row))
        batch += row
        if len(batch) >= _BATCH_CELLS:
            parts.append(pl.Series(batch, dtype=pl.String))
            batch = []
    cells = pl.concat([*parts, pl.Series(batch, dtype=pl.String)], rechunk=True)
    cells = cells.str.strip_chars(_PADDING)
    return cells.set(cells == "", None)


def _read_workbook(path: Path, sheet_name: str | None, expected: Sequence[str]) -> Grid:
    calamine = require("python_calamine", "cli")
    try:
        _check_unpacked_size(path)
        with path.open("rb") as file:  # given a name, it would trust the suffix
            workbook = calamine.load_workbook(file)
        if sheet_name is not None and sheet_name not in workbook.sheet_names:
            raise ValueError(f"{path} has no sheet {sheet_name!r}. It has {workbook.sheet_names}.")
        sheet = _sheet(workbook, sheet_name or _choose_sheet(workbook, expected))
        rows = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    except (calamine.CalamineError, zipfile.BadZipFile) as error:
        raise ValueError(
            f"{path} is an archive, or a workbook that cannot be read: {error}"
        ) from None
    lengths: list[int] = []
    cells = _flatten((list(map(_cell_text, row)) for row in rows), lengths)
    with_fractions = frozenset(
        position
        for position, column in enumerate(zip(*rows, strict=True))
        if any(isinstance(cell, float) and not cell.is_integer() for cell in column)
    )
    return Grid(cells, np.array(lengths, np.int64), with_fractions=with_fractions)


def _sheet(workbook: Any, name: str) -> Any:
    return workbook.get_sheet_by_name(name, load_merged_cells=False)


def _check_unpacked_size(path: Path) -> None:
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
        if size > MAX_WORKBOOK_BYTES:
            raise ValueError(
                f"{path} unpacks to {size:,} bytes; the limit is {MAX_WORKBOOK_BYTES:,}. Save it "
                "as CSV or Parquet."
            )


def _choose_sheet(workbook: Any, expected: Sequence[str]) -> str:
    """The only one, or the only one that has an expected name near its top."""
    if len(workbook.sheet_names) == 1:
        return workbook.sheet_names[0]
    wanted, fitting = set(map(folded_name, expected)), []
    for name in workbook.sheet_names:
        top = _sheet(workbook, name).to_python(nrows=MAX_ROWS_ABOVE_HEADER + 1)
        if any(folded_name(_cell_text(cell)) in wanted for row in top for cell in row):
            fitting.append(name)
    if len(fitting) != 1:
        names = ", ".join(map(repr, fitting or workbook.sheet_names))
        raise ValueError(f"The workbook has the sheets {names}. Choose one with --sheet.")
    return fitting[0]


def _cell_text(cell: Any) -> str:
    """In a spelling that can be read in only one way."""
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0")
    if isinstance(cell, bool):
        return str(cell).upper()
    return str(getattr(cell, "value", cell))  # an error, such as #DIV/0!, has a value
