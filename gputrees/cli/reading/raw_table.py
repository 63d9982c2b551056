"""A file's table before its columns have types, and what the user has said about the file."""

import unicodedata
from collections.abc import Sequence
from typing import NamedTuple, NoReturn

import polars as pl

from gputrees.kernels.layout.arrays import Int64Array

_MAX_LISTED_NAMES = 20
_TYPOGRAPHY = str.maketrans("\u2018\u2019\u201c\u201d\u2013\u2014", "''\"\"--")


class ReadOptions(NamedTuple):
    """The command's options of the same names."""

    separator: str | None = None
    encoding: str = "utf-8-sig"
    sheet: str | None = None
    decimal: str | None = None
    date_format: Sequence[str] = ()
    first_year: int | None = None
    missing: Sequence[str] = ()
    all_rows: bool = False


class RawTable(NamedTuple):
    """The rows below the header. Every cell is text, unless the file is Parquet."""

    frame: pl.DataFrame
    row_numbers: Int64Array  # as a spreadsheet would show them
    is_text: bool = True
    separator: str | None = None
    with_fractions: frozenset[str] = frozenset()  # columns where a workbook holds fractions
    n_empty_rows: int = 0  # that were skipped below the header

    def find(self, name: str) -> str:
        """A column's name as the file spells it."""
        if self.frame.get_column(name, default=None) is not None:
            return name
        wanted = folded_name(name)
        alike = [column for column in self.frame.columns if folded_name(column) == wanted]
        if len(alike) == 1:
            return alike[0]
        names = alike or self.frame.columns
        listed = ", ".join(map(repr, names[:_MAX_LISTED_NAMES]))
        if len(names) > _MAX_LISTED_NAMES:
            listed += ", ..."
        problem = "no single column" if alike else "no column"
        advice = ""
        if self.separator and not alike and any(wanted in folded_name(other) for other in names):
            advice = f" If its cells are not separated by {self.separator!r}, give --separator."
        raise ValueError(f"The file has {problem} {name!r}. It has {listed}.{advice}")

    def column(self, name: str) -> pl.Series:
        """Under the name that is asked for, however the file spells it."""
        return self.frame[self.find(name)].alias(name)

    def describe_first(self, cells: pl.Series, where: pl.Series) -> str:
        """The start of a message about the first cell of a column `where` something holds."""
        row = where.arg_max() or 0
        return (
            f"Column {cells.name!r} has {excerpt(str(cells[row]))} in row {self.row_numbers[row]}"
        )

    def refuse(self, cells: pl.Series, is_wrong: pl.Series, problem: str) -> NoReturn:
        """Stop at a cell that does not fit its column's type."""
        raise ValueError(
            f"{self.describe_first(cells, is_wrong)}, {problem} If the column holds categories, "
            "train with --categorical; or use --drop."
        )


def refuse_row(number: int, problem: str) -> NoReturn:
    """Stop at a row that does not look like data."""
    raise ValueError(f"Row {number} {problem}; or, if it is right as it is, pass --all-rows.")


def excerpt(cell: str) -> str:
    """Quoted, and short enough for a message."""
    return repr(cell if len(cell) <= 60 else f"{cell[:57]}...")


def plain_text(text: str) -> str:
    """Without what editors change unasked: the form of accents, spaces, quotes and dashes."""
    return " ".join(unicodedata.normalize("NFC", text).translate(_TYPOGRAPHY).split())


def folded_name(name: str) -> str:
    """Column names are the same if this is."""
    return plain_text(name).casefold().replace(" ", "_")
