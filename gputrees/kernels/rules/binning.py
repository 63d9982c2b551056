"""Where a feature's bins begin, and which bin a value falls in."""

import math
import sys
from typing import NamedTuple

from numba import float64, uint64

from gputrees.kernels.jit.decorators import inline_function
from gputrees.kernels.layout.arrays import Array, Int32Array, ValueArray
from gputrees.kernels.layout.bins import MISSING_BIN, BinEdges
from gputrees.kernels.rules.primitives import multiply_unfused, select, signed_to_float, to_int64

_LARGEST_FLOAT = sys.float_info.max


class SortedColumn(NamedTuple):
    """A feature's values in ascending order, without its NaN."""

    values: ValueArray
    ranks: Int32Array  # from any start, they rise by one at each new distinct value
    n_values: int
    n_distinct: int
    low: float  # half the least finite value; halves cannot overflow when they are subtracted
    span: float  # half the finite range


@inline_function
def count_at_most(ascending: Array, first: int, length: int, value: float) -> int:
    """How many of `ascending[first:first + length]` are <= `value`; NaN sorts last."""
    if length <= 0:
        return 0
    position = first
    while length > 1:
        half = length >> 1
        beyond = ascending[uint64(position + half - 1)] <= value
        position = select(beyond, position + half, position)
        length -= half
    return position - first + (ascending[uint64(position)] <= value)


@inline_function
def describe_column(values: ValueArray, ranks: Int32Array) -> SortedColumn:
    """Measure a sorted feature, whose NaN come last."""
    n_values = count_at_most(values, 0, values.size, math.inf)
    first_finite = count_at_most(values, 0, n_values, -math.inf)
    stop_finite = count_at_most(values, 0, n_values, _LARGEST_FLOAT)
    low, span = 0.0, 0.0
    if first_finite < stop_finite:
        low = multiply_unfused(float64(values[first_finite]), 0.5)
        span = multiply_unfused(float64(values[stop_finite - 1]), 0.5) - low
    n_distinct = ranks[n_values - 1] - ranks[0] + 1 if n_values else 0
    return SortedColumn(values, ranks, n_values, n_distinct, low, span)


@inline_function
def _distinct_below(column: SortedColumn, position: int) -> int:
    return column.ranks[uint64(position)] - column.ranks[0]


@inline_function
def _progress(column: SortedColumn, position: int) -> float:
    """Rises from 0 to 4 along a column: a blend of three ways to space bins.

    By rows, crowded regions get many bins; by distinct values, a repeated value cannot use them
    all up; by width, a heavy tail keeps some.
    """
    offset = multiply_unfused(float64(column.values[uint64(position)]), 0.5) - column.low
    by_width = min(max(multiply_unfused(offset, 1 / max(column.span, 1e-300)), 0.0), 1.0)
    n_below = signed_to_float(_distinct_below(column, position))
    by_distinct = multiply_unfused(n_below, 2 / column.n_distinct)
    by_rows = multiply_unfused(signed_to_float(position), 1 / column.n_values)
    return by_rows + by_distinct + by_width


@inline_function
def _progress_at_bin(max_bins: int, index: int) -> float:
    return multiply_unfused(signed_to_float(index), 4 / max_bins)


@inline_function
def _is_before(column: SortedColumn, max_bins: int, index: int, position: int) -> bool:
    if column.n_distinct <= max_bins:
        return _distinct_below(column, position) < index
    return _progress(column, position) < _progress_at_bin(max_bins, index)


@inline_function
def bin_start(column: SortedColumn, max_bins: int, index: int, at_least: int) -> int:
    """The position of the first value of bin `index`, known to be `at_least`. Bins may be empty."""
    if index >= min(max_bins, column.n_distinct):
        return column.n_values
    # Gallop, since the answer is usually close, and then bisect.
    position, stop, stride = at_least, at_least, 1
    while stop < column.n_values and _is_before(column, max_bins, index, stop):
        position, stop, stride = stop + 1, min(stop + stride, column.n_values), 4 * stride
    while position < stop:
        middle = (position + stop) >> 1
        before = _is_before(column, max_bins, index, middle)
        position, stop = select(before, middle + 1, position), select(before, stop, middle)
    if position == column.n_values or position == 0:
        return position
    rank = column.ranks[position]
    if column.ranks[position - 1] != rank:
        return position
    # Among equal values, move to the nearer end: a value that spans bins gets one to itself.
    first = count_at_most(column.ranks, 0, position, rank - 1)
    stop = count_at_most(column.ranks, 0, column.n_values, rank)
    return first if position - first <= stop - position else stop


@inline_function
def bin_of_equal_values(column: SortedColumn, max_bins: int, start: int, stop: int) -> int:
    """The inverse of `bin_start`: the index of the bin that holds `values[start:stop]`."""
    if column.n_distinct <= max_bins:
        return _distinct_below(column, start)
    progress = _progress(column, (start + stop) >> 1)
    nearest = to_int64(multiply_unfused(progress, max_bins / 4) + 0.5)
    return nearest - (progress < _progress_at_bin(max_bins, nearest))


@inline_function
def bin_of(bin_edges: BinEdges, feature: int, value: float) -> int:
    """The last bin that starts at or below `value`; the first, for a value below them all."""
    first = bin_edges.offsets[feature]
    n_bins = bin_edges.offsets[feature + 1] - first - 1
    bin_index = 1 + count_at_most(bin_edges.bin_min, first + 2, n_bins - 1, value)
    return select(math.isnan(value), MISSING_BIN, bin_index)
