"""Finding each column's bins on a GPU, and the bin of every value.

A host table that is too large to hold streams up twice: by columns to find the edges, and by rows
to be binned.
"""

import math

import cupy as cp
import numpy as np
from numba import int64

from gputrees.kernels.cuda.compiler import Kernel, cuda
from gputrees.kernels.cuda.memory import free_bytes
from gputrees.kernels.cuda.transfers import upload_ahead
from gputrees.kernels.layout.arrays import (
    Array,
    BinArray,
    Float64Array,
    Int32Array,
    Int64Array,
    ValueArray,
)
from gputrees.kernels.layout.bins import MISSING_BIN, BinEdges, binned_layout
from gputrees.kernels.rules.binning import bin_of, bin_start, describe_column

_MOST_SORTED_VALUES = 1 << 26  # at once
_SORTING_BYTES = 64  # for each value: its copies, its rank, the sort's own scratch, and a margin
_ROWS_SORTED_ALONE = 1 << 17  # CuPy sorts one column by radix, but several by comparing pairs


def find_bins(values: Array, max_bins: Int64Array) -> list[BinEdges]:
    """The bins of successive runs of columns, on the host. `values` is on the GPU or the host."""
    n_rows, n_features = values.shape
    step = max(min(_MOST_SORTED_VALUES, free_bytes() // _SORTING_BYTES) // n_rows, 1)
    runs = [slice(start, min(start + step, n_features)) for start in range(0, n_features, step)]
    if isinstance(values, cp.ndarray):
        return [_find_bins_from(values, run.start, max_bins[run]) for run in runs]
    blocks = upload_ahead((run, _columns_of(values, run)) for run in runs)
    return [_find_bins_from(block, 0, max_bins[run]) for run, block in blocks]


def _columns_of(table: Array, run: slice) -> ValueArray:
    if isinstance(table, np.ndarray):
        return table[:, run]
    return np.stack([table[:, feature] for feature in range(run.start, run.stop)]).T


def _find_bins_from(values: ValueArray, first_feature: int, max_bins: Int64Array) -> BinEdges:
    """Of as many columns as `max_bins` has entries."""
    n_rows, n_columns = len(values), len(max_bins)
    columns = cp.empty((n_columns, n_rows), values.dtype)
    float_bits, ordered_ints = (array.view(f"i{array.itemsize}") for array in (values, columns))
    write_ordered_ints.launch_threads(n_rows, float_bits, first_feature, ordered_ints)
    for part in ordered_ints if n_rows >= _ROWS_SORTED_ALONE else [ordered_ints]:
        part.sort()

    ranks = cp.zeros(columns.shape, np.int32)
    cp.not_equal(ordered_ints[:, 1:], ordered_ints[:, :-1], out=ranks[:, 1:])
    ranks = ranks.cumsum(dtype=np.int32).reshape(columns.shape)  # far faster than along an axis
    ranks -= ranks[:, :1].copy()
    restore_floats.launch_threads(columns.size, ordered_ints.reshape(-1))

    bounds = cp.empty((2, n_columns, min(int(max_bins.max()), n_rows)))
    bound_bins.launch_threads(bounds[0].size, columns, ranks, cp.asarray(max_bins), bounds)
    bin_min, bin_max = np.insert(bounds.get(), MISSING_BIN, np.nan, axis=2)
    is_kept = ~np.isnan(bin_min)
    is_kept[:, MISSING_BIN] = True
    return BinEdges(bin_min[is_kept], bin_max[is_kept], np.cumsum([0, *is_kept.sum(axis=1)]))


def bin_values(values: Array, bin_edges: BinEdges, block_size: int) -> BinArray:
    """The bins of a table, by row. A host table comes up `block_size` values at a time."""
    (n_rows, n_features), (dtype, row_length) = values.shape, binned_layout(bin_edges)
    binned, bin_edges = cp.empty((n_rows, row_length), dtype), BinEdges(*map(cp.asarray, bin_edges))
    if isinstance(values, cp.ndarray):
        write_bins.launch_threads(values.size, values, bin_edges, binned)
        return binned
    step = max(block_size // n_features, 1)
    runs = (slice(start, start + step) for start in range(0, n_rows, step))
    for rows, block in upload_ahead((rows, values[rows]) for rows in runs):
        write_bins.launch_threads(block.size, block, bin_edges, binned[rows])
    return binned


@Kernel
def write_ordered_ints(float_bits: Array, first_feature: int, ordered_ints: Array) -> None:
    """Write `ordered_ints[column, row]` from `float_bits[row, first_feature + column]`.

    These integers are in the order of the floats, but sort by radix, and CuPy does not flush them
    to zero. Both zeros become 0, and every NaN the largest integer.
    """
    row = int64(cuda.grid(1))
    if row >= float_bits.shape[0]:
        return
    is_float32 = float_bits.itemsize == 4
    largest = 0x7FFF_FFFF if is_float32 else 0x7FFF_FFFF_FFFF_FFFF
    infinity = 0x7F80_0000 if is_float32 else 0x7FF0_0000_0000_0000
    for column in range(ordered_ints.shape[0]):
        bits = float_bits[row, first_feature + column]
        magnitude = bits & largest
        if magnitude > infinity:
            ordered_ints[column, row] = largest
        else:
            ordered_ints[column, row] = -magnitude if bits < 0 else magnitude


@Kernel
def restore_floats(ordered_ints: Array) -> None:
    """Turn `ordered_ints[value]` back into the bits of floats."""
    index, sign_bit = int64(cuda.grid(1)), 1 << (8 * ordered_ints.itemsize - 1)
    if index < ordered_ints.size and ordered_ints[index] < 0:
        ordered_ints[index] = -ordered_ints[index] | sign_bit


@Kernel
def bound_bins(
    columns: ValueArray, ranks: Int32Array, max_bins: Int64Array, bounds: Float64Array
) -> None:
    """Write `bounds[least or greatest, column, bin]` from sorted `columns[column, row]`.

    Both bounds of an empty bin are NaN.
    """
    feature, index = divmod(int64(cuda.grid(1)), bounds.shape[2])
    if feature >= columns.shape[0]:
        return
    column = describe_column(columns[feature], ranks[feature])
    start = bin_start(column, max_bins[feature], index, 0)
    stop = bin_start(column, max_bins[feature], index + 1, start)
    bounds[0, feature, index] = column.values[start] if start < stop else math.nan
    bounds[1, feature, index] = column.values[stop - 1] if start < stop else math.nan


@Kernel
def write_bins(values: ValueArray, bin_edges: BinEdges, binned: BinArray) -> None:
    """Write `binned[row, feature]` from `values[row, feature]`."""
    row, feature = divmod(int64(cuda.grid(1)), values.shape[1])
    if row < values.shape[0]:
        binned[row, feature] = bin_of(bin_edges, feature, values[row, feature])
