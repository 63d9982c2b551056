"""Finding each column's bins, and coding a table with them."""

import math

from numba import int64

from gputrees.kernels.cuda.compiler import Kernel, cuda
from gputrees.kernels.layout.arrays import Array
from gputrees.kernels.layout.bins import BinEdges
from gputrees.kernels.rules.binning import bin_of, bin_start, describe_column


@Kernel
def mark_changes(columns: Array, changes: Array) -> None:
    """CuPy's own comparison would take every subnormal float32 for zero."""
    column, row = divmod(int64(cuda.grid(1)), columns.shape[1])
    if column < columns.shape[0]:
        changes[column, row] = row > 0 and columns[column, row] != columns[column, row - 1]


@Kernel
def bound_bins(columns: Array, ranks: Array, max_bins: Array, bounds: Array) -> None:
    """Write `bounds[least or greatest, column, bin]` from sorted columns; NaN for an empty bin."""
    feature, index = divmod(int64(cuda.grid(1)), bounds.shape[2])
    if feature >= columns.shape[0]:
        return
    column = describe_column(columns[feature], ranks[feature])
    start = bin_start(column, max_bins[feature], index, 0)
    stop = bin_start(column, max_bins[feature], index + 1, start)
    bounds[0, feature, index] = column.values[start] if start < stop else math.nan
    bounds[1, feature, index] = column.values[stop - 1] if start < stop else math.nan


@Kernel
def bin_values(values: Array, bin_edges: BinEdges, binned: Array) -> None:
    row, feature = divmod(int64(cuda.grid(1)), values.shape[1])
    if row < values.shape[0]:
        binned[row, feature] = bin_of(bin_edges, feature, values[row, feature])
