"""Transposing a table in blocks that fit the cache, which NumPy does not do."""

from numba import uint64

from gputrees.kernels.host.memory import read_only
from gputrees.kernels.host.threads import Workers, table_work
from gputrees.kernels.jit.decorators import cpu_kernel
from gputrees.kernels.layout.arrays import Array

_BLOCK_ROWS = 256


def transpose(table: Array, out: Array, workers: Workers, first_column: int = 0) -> None:
    """Set `out[j, i] = table[i, first_column + j]` for each row `i` and each row `j` of `out`."""
    table = read_only(table)

    def copy_rows(rows: slice) -> None:
        _copy_columns(table, first_column, rows.start, rows.stop, out)

    def copy_columns(columns: slice) -> None:
        _copy_columns(table, first_column + columns.start, 0, len(table), out[columns])

    # Threads divide the longer side, so that they seldom read or write the same cache line.
    copy = copy_rows if len(table) >= len(out) else copy_columns
    workers.over_slices(copy, max(len(table), len(out)), table_work(table.shape), each=1)


@cpu_kernel
def _copy_columns(table: Array, first_column: int, start: int, stop: int, out: Array) -> None:
    """Fill `out[column, start:stop]` with the table's columns from `first_column` on."""
    for first_row in range(start, stop, _BLOCK_ROWS):
        for column in range(out.shape[0]):
            for row in range(first_row, min(first_row + _BLOCK_ROWS, stop)):
                index = uint64(row)
                out[column, index] = table[index, uint64(first_column + column)]
