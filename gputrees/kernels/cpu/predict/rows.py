"""A dense table in any order of memory, as one type for kernels."""

from typing import NamedTuple

import numpy as np
from numba import uint64

from gputrees.kernels.host.memory import read_only
from gputrees.kernels.jit.decorators import inline_function
from gputrees.kernels.layout.arrays import ValueArray


class Rows(NamedTuple):
    """A frame's values lie by column and an array's by row; neither has to be copied."""

    values: ValueArray  # [row * row_step + feature * feature_step]
    n_rows: int
    row_step: int
    feature_step: int


def rows_of(table: ValueArray) -> Rows:
    """`table[row, feature]`, in the same memory if its rows or its columns are contiguous."""
    if not (table.flags.aligned and min(table.strides) == table.itemsize):
        table = np.array(table, order="C")
    (n_rows, n_features), size = table.shape, table.itemsize
    row_step, feature_step = (stride // size for stride in table.strides)
    if table.flags.forc:
        values = read_only(table.ravel("K"))
    else:  # which takes some microseconds more
        span = (n_rows - 1) * row_step + (n_features - 1) * feature_step + 1
        values = np.lib.stride_tricks.as_strided(table, (span,), (size,), writeable=False)
    return Rows(values, n_rows, row_step, feature_step)


@inline_function
def value_at(rows: Rows, row: int, feature: int) -> float:
    """One cell."""
    return rows.values[uint64(row * rows.row_step + feature * rows.feature_step)]
