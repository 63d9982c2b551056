"""Routing the training rows that a tree did not sample, so that their scores get its leaves too.

They go by their raw values: a threshold lies midway across the bins that its node left empty, so it
may divide a bin.
"""

from typing import NamedTuple

import numpy as np
from numba import float64, int64, uint64

from gputrees.kernels.host.memory import read_only
from gputrees.kernels.jit.decorators import inline_function
from gputrees.kernels.layout.arrays import (
    Array,
    Float32Array,
    Float64Array,
    Int64Array,
    Record,
    RowIndices,
)
from gputrees.kernels.rules.routing import feature_in, value_goes_left

_BLOCK_ROWS = 64  # a bit of a word for each


class RawValues(NamedTuple):
    """A table as [row, feature]. It has a field for each dtype, so that one kernel serves both."""

    singles: Float32Array
    doubles: Float64Array


NO_VALUES = RawValues(read_only(np.empty((0, 0), np.float32)), read_only(np.empty((0, 0))))


def raw_values_of(table: Array) -> RawValues | None:
    """None unless the table is an array whose rows are contiguous."""
    if not (isinstance(table, np.ndarray) and table.flags.c_contiguous and table.flags.aligned):
        return None
    field = "singles" if table.dtype == np.float32 else "doubles"
    return NO_VALUES._replace(**{field: read_only(np.asarray(table))})


@inline_function
def partition_by_values(
    values: RawValues, split: Record, bitset: Int64Array, rows: RowIndices, out: RowIndices
) -> int:
    """Write the left rows to the front of `out` and the others to its back; count the left ones."""
    feature, test = uint64(feature_in(split.feature_flags)), (split.threshold, split.feature_flags)
    n_left = 0
    for start in range(0, rows.size, _BLOCK_ROWS):
        block, left_bits = rows[start : start + _BLOCK_ROWS], 0
        for offset in range(block.size):  # the loads come first, so that their misses overlap
            row = block[uint64(offset)]
            if values.singles.size:
                value = float64(values.singles[row, feature])
            else:
                value = values.doubles[row, feature]
            left_bits |= int64(value_goes_left(test, bitset, value)) << offset
        for offset in range(block.size):
            back = n_left + rows.size - 1 - start - offset
            out[uint64(n_left)] = out[uint64(back)] = block[uint64(offset)]
            n_left += (left_bits >> offset) & 1
    return n_left
