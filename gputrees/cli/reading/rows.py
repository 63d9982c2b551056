"""Finding the header among a file's rows, and refusing the rows below it that are not data."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from gputrees.cli.reading.raw_table import RawTable, excerpt, folded_name, refuse_row
from gputrees.cli.reading.sums import refuse_labeled_sums
from gputrees.kernels.layout.arrays import Int64Array
from gputrees.text import counted

MAX_ROWS_ABOVE_HEADER = 100

_CHECKED_COLUMNS = 20  # enough to tell a header
_GATHERED_CELLS = 1 << 16
_MIN_ROWS_FOR_EVIDENCE = 10
_RULE = r"^[-=:]{3,}$"  # as database tools draw one under the header
_SAVED_INDEX = r"Unnamed: 0(\.\d+)*"
_MAX_SINGLETONS = 0.05  # the fraction of rows with a value of their own, in a column of labels


@dataclass
class Grid:
    """The cells of a text file or a sheet. Its rows may differ in length."""

    cells: pl.Series  # row after row; null if blank
    lengths: Int64Array  # [row]
    separator: str | None = None
    has_line_breaks: bool = False  # inside quoted cells
    with_fractions: frozenset[int] = frozenset()  # as in `RawTable`, but by position

    @cached_property
    def _starts(self) -> Int64Array:
        return np.cumsum(self.lengths) - self.lengths

    @cached_property
    def n_filled(self) -> Int64Array:
        """How many of each row's cells are not blank."""
        blank = self.cells.is_null().arg_true().to_numpy()
        ends = self._starts + self.lengths
        return self.lengths - np.diff(np.searchsorted(blank, ends), prepend=0)

    def row(self, row: int) -> list[str | None]:
        """Its cells."""
        return self.cells.slice(self._starts[row], self.lengths[row]).to_list()

    def columns(self, positions: Sequence[int], rows: Int64Array) -> list[pl.Series]:
        """These rows of these columns; null where a row is too short."""
        starts, lengths, columns = self._starts[rows], self.lengths[rows], list[pl.Series]()
        step = max(_GATHERED_CELLS // max(len(rows), 1), 1)  # a call for each column would be slow
        for first in range(0, len(positions), step):
            chosen = np.array(positions[first : first + step])[:, None]
            indices = pl.Series((starts + chosen).ravel())
            cells = self.cells.gather(indices.scatter(np.flatnonzero(lengths <= chosen), None))
            columns += (cells.slice(n * len(rows), len(rows)) for n in range(len(chosen)))
        return columns


def find_table(grid: Grid, expected: Sequence[str], all_rows: bool) -> RawTable:
    """Find the table in a grid of cells. With `all_rows`, a row is data however odd it looks."""
    rows = np.flatnonzero(grid.n_filled)
    if not len(rows):
        return RawTable(pl.DataFrame(), rows)
    header = _find_header(grid, rows[: MAX_ROWS_ABOVE_HEADER + 1], expected)
    names = {position: name for position, name in enumerate(grid.row(header)) if name}
    if repeated := [name for name, count in Counter(names.values()).items() if count > 1]:
        raise ValueError(f"The file has more than one column named {repeated[0]!r}. Rename one.")
    rows = rows[rows > header]
    table = RawTable(
        pl.DataFrame(dict(zip(names.values(), grid.columns(list(names), rows), strict=True))),
        rows + 1,
        separator=grid.separator,
        with_fractions=frozenset(names[j] for j in grid.with_fractions if j in names),
        n_empty_rows=int(rows.max(initial=header) - header) - len(rows),
    )
    _refuse_unnamed_cells(grid, rows, names, table.frame)
    table = _without_repeated_headers(table)
    if table.frame.height and not all_rows:
        if grid.has_line_breaks:
            _refuse_stray_quote(table)
        _refuse_short_rows(grid, rows, width=max(names) + 1)
        _refuse_second_header(table)
        refuse_labeled_sums(table)
    return table


def _find_header(grid: Grid, rows: Int64Array, expected: Sequence[str]) -> int:
    """Of the rows that are too full to be titles, the first with an expected name, or the first."""
    n_filled, wanted = grid.n_filled[rows], set(map(folded_name, expected))
    full: list[int] = rows[2 * n_filled > n_filled.max()].tolist()
    for row in full:
        if any(folded_name(cell) in wanted for cell in grid.row(row) if cell):
            return row
    if not pl.Series(grid.row(full[0])).drop_nulls().cast(pl.Float64, strict=False).has_nulls():
        raise ValueError(
            "The file's first row holds numbers. Put the names of the columns above it."
        )
    return full[0]


def is_saved_index(column: pl.Series) -> bool:
    """Whether it holds row numbers that pandas has read back from a file, named and saved again."""
    return bool(re.fullmatch(_SAVED_INDEX, column.name)) and _are_row_numbers(column)


def _are_row_numbers(cells: pl.Series) -> bool:
    """As pandas and R write them. They start again where files were joined."""
    numbers = cells.drop_nulls().cast(pl.Int64, strict=False)
    if numbers.has_nulls():
        return False
    return numbers.is_unique().all() or 2 * (numbers.diff() == 1).sum() > len(numbers)


def _refuse_unnamed_cells(
    grid: Grid, rows: Int64Array, names: dict[int, str], frame: pl.DataFrame
) -> None:
    """Only row numbers, in the first column, may be left out."""
    expected, n_expected = set(names), sum(column.count() for column in frame)
    if 0 not in names and _are_row_numbers(first := grid.columns([0], rows)[0]):
        expected.add(0)
        n_expected += first.count()
    if n_expected == grid.n_filled[rows].sum():
        return
    for row in rows.tolist():
        for position, cell in enumerate(grid.row(row)):
            if cell and position not in expected:
                raise ValueError(
                    f"Row {row + 1} has {excerpt(cell)} in column {position + 1}, which has no "
                    "name. Name the column, put quotes around a cell that holds the separator, or "
                    "give another --separator."
                )


def _refuse_short_rows(grid: Grid, rows: Int64Array, width: int) -> None:
    """Nothing says which of its cells is absent."""
    if (is_short := grid.lengths[rows] < width).any():
        row = int(rows[is_short.argmax()])
        size = counted(grid.lengths[row], "cell")
        refuse_row(row + 1, f"has {size}, but the header has {width}. Complete it or remove it")


def _without_repeated_headers(table: RawTable) -> RawTable:
    """Joining files, or printing in pages, repeats the header and any rule under it."""
    frame = table.frame
    names = [name.lower() for name in frame.columns]
    if len(names) == 1:
        return table
    rows = pl.int_range(frame.height, eager=True)
    for column in frame[:, :_CHECKED_COLUMNS]:
        cells = column.gather(rows).str.strip_chars('"').str.to_lowercase()
        rows = rows.filter(cells.is_in(names) | cells.str.contains(_RULE))
        if rows.is_empty():
            return table
    is_data = np.ones(frame.height, bool)
    for row, written in zip(rows, frame[rows].iter_rows(), strict=True):
        # After a byte-order mark, the first cell has kept its quotes.
        found = [(cell or "").strip('"').lower() for cell in written]
        if found == names or all(re.match(_RULE, cell) for cell in found):
            is_data[row] = False
        elif sorted(found) == sorted(names):
            raise ValueError(
                f"Row {table.row_numbers[row]} is a second header, with the columns in another "
                "order. Give all the rows the same order."
            )
    return table._replace(frame=frame.filter(is_data), row_numbers=table.row_numbers[is_data])


def _refuse_stray_quote(table: RawTable) -> None:
    """Two stray quotes make one cell of the rows between them, separators and all."""
    suspects: list[int] = []
    n_with_breaks = 0
    for column in table.frame:
        n_breaks = column.str.count_matches(r"[\r\n]+")
        n_separators = column.str.count_matches(table.separator or "", literal=True)
        holds_rows = (n_breaks > 0) & (n_separators >= n_breaks * (table.frame.width - 1))
        suspects.extend(holds_rows.arg_true())
        n_with_breaks += int((n_breaks > 0).sum())
    if 2 * len(suspects) > n_with_breaks:  # else this is a file of notes or addresses
        refuse_row(
            table.row_numbers[min(suspects)],
            'has a quote (") that makes one cell of the rows below it. Remove the quote',
        )


def _refuse_second_header(table: RawTable) -> None:
    """Surveys put a second row of names, such as "Response", over columns of repeated labels."""
    frame = table.frame[:, :_CHECKED_COLUMNS]
    first = table.frame.row(0)
    if frame.height < _MIN_ROWS_FOR_EVIDENCE or any(_is_figure(cell) for cell in first):
        return
    example = None
    for column, cell in zip(frame, first, strict=False):
        if cell is not None:
            rest = column[1:].drop_nulls()
            if (rest.str.to_lowercase() == cell.lower()).any():
                return
            if len(rest) and rest.is_unique().sum() <= _MAX_SINGLETONS * len(rest):
                example = example or f"{excerpt(cell)} in column {column.name!r}"
    if example:
        refuse_row(table.row_numbers[0], f"looks like a second header, with {example}. Remove it")


def _is_figure(cell: str | None) -> bool:
    """A number, a date or an identifier, as no header has them."""
    return cell is not None and re.match(r"\W*\d|\S*\d\d", cell) is not None
