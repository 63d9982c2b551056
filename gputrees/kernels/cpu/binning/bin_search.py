"""`bin_of` for a column at a time, by comparing each value with sixteen bins at once."""

import math
from typing import NamedTuple

import numpy as np
from numba import uint64

from gputrees.kernels.cpu.simd import vector
from gputrees.kernels.host.memory import aligned
from gputrees.kernels.jit.decorators import cpu_kernel, inline_function
from gputrees.kernels.layout.arrays import BinArray, Int64Array, ValueArray
from gputrees.kernels.layout.bins import BinEdges

_FAN_OUT = 16
_N_TIERS = 4  # enough for MAX_BIN


class BinSearchTable(NamedTuple):
    """A B-tree for each feature.

    Tier 0 holds the least value of each bin, and each tier above it every sixteenth of those. A
    feature's part of a tier starts with -inf and is padded with NaN.
    """

    bounds: ValueArray  # in the dtype of the values
    starts: Int64Array  # [feature, tier]; -1 for a tier that the feature does not need


def new_search_table(bin_edges: BinEdges, dtype: np.dtype) -> BinSearchTable:
    """The table for values of `dtype`."""
    n_bins = np.maximum(np.diff(bin_edges.offsets) - 1, 1)[:, None]
    strides = _FAN_OUT ** np.arange(_N_TIERS)
    is_needed = (n_bins > strides) | (strides == 1)
    sizes = np.where(is_needed, -(-n_bins // (_FAN_OUT * strides)) * _FAN_OUT, 0)
    starts = np.where(is_needed, np.cumsum(sizes).reshape(sizes.shape) - sizes, -1)
    table = BinSearchTable(aligned(int(sizes.sum()), dtype), starts)
    table.bounds[:] = np.nan
    with np.errstate(over="ignore"):  # round up, so that no value changes sides
        bin_min = bin_edges.bin_min.astype(dtype)
        np.nextafter(bin_min, np.inf, out=bin_min, where=bin_min < bin_edges.bin_min)
    _fill_tiers(bin_min, np.array(bin_edges.offsets), table)
    return table


@cpu_kernel
def _fill_tiers(bin_min: ValueArray, offsets: Int64Array, table: BinSearchTable) -> None:
    for feature in range(offsets.size - 1):
        first, n_bins = offsets[feature] + 1, offsets[feature + 1] - offsets[feature] - 1
        for tier in range(_N_TIERS):
            start, shift = table.starts[feature, tier], 4 * tier
            if start >= 0:
                for index in range(((n_bins - 1) >> shift) + 1):
                    bound = bin_min[first + (index << shift)] if index else -math.inf
                    table.bounds[start + index] = bound


@inline_function
def bin_column(column: ValueArray, table: BinSearchTable, feature: int, out: BinArray) -> None:
    """Write the bin of `column[row]` to `out[row]`. NaN passes no bound, and gets MISSING_BIN."""
    bounds, starts = table.bounds, table.starts[feature]
    bottom, second, third, top = starts[0], starts[1], starts[2], starts[3]
    for row in range(uint64(column.size)):
        value, first = column[row], 0
        if top >= 0:
            first = _descend(bounds, top, first, value)
        if third >= 0:
            first = _descend(bounds, third, first, value)
        if second >= 0:
            first = _descend(bounds, second, first, value)
        out[row] = first + vector.count_at_most(bounds, bottom + first, value, 0)


@inline_function
def _descend(bounds: ValueArray, tier_start: int, first: int, value: float) -> int:
    """From the sixteen bounds at `first` in a tier, where to look in the tier below."""
    return (first + vector.count_at_most(bounds, tier_start + first, value, 1)) * _FAN_OUT
