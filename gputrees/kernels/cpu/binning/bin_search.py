"""`bin_of` for a column at a time, by comparing each value with sixteen bins at once."""

import math
from typing import NamedTuple

import numpy as np
from numba import uint64

from gputrees.kernels.cpu.simd import vector
from gputrees.kernels.host.memory import aligned
from gputrees.kernels.jit.decorators import cpu_kernel, inline_function
from gputrees.kernels.layout.arrays import Array
from gputrees.kernels.layout.bins import BinEdges

_FAN = 16


class BinSearchTable(NamedTuple):
    """Tier 0 holds the least value of each bin, and each tier above it every sixteenth of those.

    A column's part of a tier starts with -inf and is padded with NaN.
    """

    bounds: Array  # in the dtype of the values
    starts: Array  # [feature, tier]; -1 for a tier that the column does not need


def new_lookup(bin_edges: BinEdges, dtype: np.dtype) -> BinSearchTable:
    n_bins = np.maximum(np.diff(bin_edges.offsets) - 1, 1)[:, None]
    strides = _FAN ** np.arange(4)
    is_needed = (n_bins > strides) | (strides == 1)
    sizes = -(-n_bins // (_FAN * strides)) * _FAN * is_needed
    starts = np.where(is_needed, np.cumsum(sizes).reshape(sizes.shape) - sizes, -1)
    bounds = aligned(int(sizes.sum()), dtype)
    bounds[:] = np.nan
    with np.errstate(over="ignore"):
        bin_min = bin_edges.bin_min.astype(dtype)
        np.nextafter(bin_min, np.inf, out=bin_min, where=bin_min < bin_edges.bin_min)
    _fill(bin_min, np.array(bin_edges.offsets), BinSearchTable(bounds, starts))
    return BinSearchTable(bounds, starts)


@cpu_kernel
def _fill(bin_min: Array, offsets: Array, lookup: BinSearchTable) -> None:
    for feature in range(offsets.size - 1):
        first, n_bins = offsets[feature] + 1, offsets[feature + 1] - offsets[feature] - 1
        for tier in range(4):
            start = lookup.starts[feature, tier]
            for place in range(((n_bins - 1) >> 4 * tier) + 1 if start >= 0 else 0):
                lookup.bounds[start + place] = (
                    bin_min[first + (place << 4 * tier)] if place else -math.inf
                )


@inline_function
def encode_column(column: Array, lookup: BinSearchTable, feature: int, out: Array) -> None:
    bounds, starts = lookup.bounds, lookup.starts[feature]
    bottom, second, third, top = starts[0], starts[1], starts[2], starts[3]
    for row in range(uint64(column.size)):
        value, first = column[row], 0
        if top >= 0:
            first = _narrow(bounds, top, first, value)
        if third >= 0:
            first = _narrow(bounds, third, first, value)
        if second >= 0:
            first = _narrow(bounds, second, first, value)
        out[row] = first + vector.count_at_most(bounds, bottom + first, value, 0)


@inline_function
def _narrow(bounds: Array, tier: int, first: int, value: float) -> int:
    """Where to look in the tier below. NaN passes no bound, stays at 0, and so ends as
    MISSING_BIN.
    """
    return (first + vector.count_at_most(bounds, tier + first, value, 1)) * _FAN
