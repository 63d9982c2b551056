"""Transposing a table in blocks that fit the cache, which NumPy does not do."""

from numba import uint64

from gputrees.kernels.host.memory import read_only
from gputrees.kernels.host.threads import Workers
from gputrees.kernels.jit.decorators import cpu_kernel
from gputrees.kernels.layout.arrays import Array

_BLOCK_ROWS = 256


def transpose(table: Array, out: Array, workers: Workers) -> None:
    """Set `out[j, i] = table[i, j]` for each row `i` of the table and each row `j` of `out`."""

    def transpose_part(part: slice) -> None:
        copy_columns(read_only(table), part.start, out[part])

    workers.over_slices(transpose_part, len(out), out.size, each=1)


@cpu_kernel
def copy_columns(table: Array, first_column: int, out: Array) -> None:
    """Fill `out[column, row]` with the table's columns from `first_column` on."""
    for start in range(0, table.shape[0], _BLOCK_ROWS):
        for column in range(out.shape[0]):
            for row in range(start, min(start + _BLOCK_ROWS, table.shape[0])):
                index = uint64(row)
                out[column, index] = table[index, uint64(first_column + column)]
