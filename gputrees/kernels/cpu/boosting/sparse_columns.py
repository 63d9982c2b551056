"""Reading a sparse table's columns for a boosted tree: to search and to partition.

A *rare* feature has about a bin for each stored value. Its bins would swell the histogram that
every leaf keeps, and building them afresh for each search costs no more than subtracting them.
"""

from typing import NamedTuple

import numpy as np
from numba import int64, uint64

from gputrees.kernels.cpu.boosting.packing import Packing, node_pair, row_pair
from gputrees.kernels.cpu.simd import vector
from gputrees.kernels.jit.decorators import inline_function, noinline_function
from gputrees.kernels.layout.arrays import (
    BinArray,
    Histogram,
    Int32Array,
    Int64Array,
    Record,
    RowIndices,
)
from gputrees.kernels.layout.bins import CompressedBins

_COUNTED_AT_ONCE = 32


class SparseColumns(NamedTuple):
    """Every array is empty for a table that has dense bins."""

    csc: CompressedBins
    zero_bins: BinArray  # [feature]
    node_of_row: Int32Array  # its leaf in the growing tree; empty if no feature is rare


def no_sparse_columns(dtype: np.dtype) -> SparseColumns:
    """Empty columns for dense bins of `dtype`, so that the same compiled code serves them."""
    csc = CompressedBins(np.empty(0, np.int64), np.empty(0, np.uint32), np.empty(0, dtype))
    return SparseColumns(csc, np.empty(0, dtype), np.empty(0, np.int32))


@inline_function
def assign_rows(columns: SparseColumns, rows: RowIndices, node_index: int) -> None:
    """Note which node some rows are now in."""
    if columns.node_of_row.size:
        for row in rows:
            columns.node_of_row[row] = node_index


@inline_function
def unassign_rows(columns: SparseColumns, rows: range) -> None:
    """Take rows out of every node, before a tree samples them."""
    if columns.node_of_row.size:
        for row in rows:
            columns.node_of_row[row] = -1


@inline_function
def has_stored(columns: SparseColumns, feature: int, node_index: int, least: int) -> bool:
    """Whether `least` of a node's rows have a stored value of a rare feature."""
    csc, count, stop = columns.csc, 0, columns.csc.indptr[feature + 1]
    for start in range(csc.indptr[feature], stop, _COUNTED_AT_ONCE):
        for index in range(start, min(start + _COUNTED_AT_ONCE, stop)):
            count += columns.node_of_row[csc.indices[uint64(index)]] == node_index
        if count >= least:
            return True
    return False


@noinline_function
def add_rare_feature(
    columns: SparseColumns,
    feature: int,
    node_index: int,
    node: Record,
    packing: Packing,
    pairs: Int64Array,
    out: Histogram,
) -> None:
    """Add a node's `pairs[plane, 2 * row]` to `out[plane, 2 * bin]`, for a feature with values."""
    csc, start, stop = columns.csc, columns.csc.indptr[feature], columns.csc.indptr[feature + 1]
    for plane in range(len(out)):
        zeros_gradient, zeros_word = node_pair(packing, node, plane)
        next_bin = int64(csc.bins[uint64(start)])  # ahead, for the reason in `histogram`
        for index in range(start, stop):
            row, bin_index = int64(csc.indices[uint64(index)]), next_bin
            next_bin = int64(csc.bins[uint64(min(index + 1, stop - 1))])
            if columns.node_of_row[uint64(row)] == node_index:
                gradient, word = row_pair(packing, pairs, row, plane)
                vector.add_pair(out[plane], 2 * bin_index, gradient, word)
                zeros_gradient, zeros_word = zeros_gradient - gradient, zeros_word - word
        zero_bin = int64(columns.zero_bins[feature])
        vector.add_pair(out[plane], 2 * zero_bin, zeros_gradient, zeros_word)


@inline_function
def densify_feature(columns: SparseColumns, feature: int, out: BinArray) -> None:
    """Write a feature's bins to `out[row]`."""
    csc, zero_bin = columns.csc, columns.zero_bins[feature]
    for row in range(out.size):
        out[uint64(row)] = zero_bin
    for index in range(csc.indptr[feature], csc.indptr[feature + 1]):
        out[csc.indices[uint64(index)]] = csc.bins[uint64(index)]
