"""`bin_of` for a column at a time, by comparing each value with sixteen bins at once."""

import math
from typing import NamedTuple

import numpy as np
from numba import uint64

from gputrees.kernels.cpu.simd import vector
from gputrees.kernels.host.memory import aligned, read_only
from gputrees.kernels.jit.decorators import cpu_kernel, inline_function
from gputrees.kernels.layout.arrays import BinArray, Float64Array, Int64Array, ValueArray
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
    """The table for values of `dtype`. The offsets may be those of only a run of features."""
    offsets = bin_edges.offsets
    n_features, n_bins = len(offsets) - 1, int(offsets[-1] - offsets[0])
    room = n_bins + n_bins // (_FAN_OUT - 1) + n_features * _N_TIERS * _FAN_OUT
    table = BinSearchTable(aligned(room, dtype), np.empty((n_features, _N_TIERS), np.int64))
    _fill_tiers(read_only(bin_edges.bin_min), read_only(offsets), table)
    return table


@cpu_kernel
def _fill_tiers(bin_min: Float64Array, offsets: Int64Array, table: BinSearchTable) -> None:
    """Write each feature's tiers of bounds to `table`, from the least value of each bin."""
    start = 0
    for feature in range(offsets.size - 1):
        least = bin_min[offsets[feature] + 1 : offsets[feature + 1]]
        for tier in range(_N_TIERS):
            last = max(least.size - 1, 0) >> 4 * tier
            if tier and not last:
                table.starts[feature, tier] = -1
                continue
            bounds = table.bounds[start : start + (last | (_FAN_OUT - 1)) + 1]
            for index in range(bounds.size - _FAN_OUT, bounds.size):
                bounds[uint64(index)] = math.nan
            bounds[0] = -math.inf
            for index in range(1, last + 1):
                _store_rounded_up(bounds, uint64(index), least[uint64(index << 4 * tier)])
            table.starts[feature, tier], start = start, start + bounds.size


@inline_function
def _store_rounded_up(bounds: ValueArray, index: int, bound: float) -> None:
    """So that no float32 value changes sides."""
    bounds[index] = bound
    if bounds[index] < bound:
        bounds[index] = np.nextafter(np.float32(bound), np.float32(math.inf))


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
