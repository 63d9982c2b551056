"""Quantiles of groups of rows, by quickselect: they take a few passes, where a sort takes many."""

import numpy as np
from numba import uint64

from gputrees.kernels.cpu.simd import vector
from gputrees.kernels.cpu.simd.compress import store_chosen
from gputrees.kernels.cpu.simd.vector import WIDTH
from gputrees.kernels.host.threads import Workers
from gputrees.kernels.jit.decorators import cpu_kernel, inline_function
from gputrees.kernels.layout.arrays import Float64Array, Int64Array
from gputrees.kernels.layout.boosting import Groups
from gputrees.kernels.rules.primitives import select
from gputrees.kernels.rules.random import random_fraction

_ALL, _BELOW, _ABOVE = range(3)  # lists of a group's rows; the last two, by the latest pivot


def select_in_groups(
    groups: Groups, values: Float64Array, weights: Int64Array, ranks: Int64Array, workers: Workers
) -> Float64Array:
    """As `Backend.select_in_groups`."""
    bounds, out = groups.bounds, np.empty(ranks.shape)
    sizes = (bounds[1:] - bounds[:-1]).tolist()

    def select_some(positions: slice) -> None:
        first, stop = bounds.searchsorted((positions.start, positions.stop)).tolist()
        room = max(sizes[first:stop], default=0) + WIDTH
        lists = np.empty((3, room)), np.empty((3, room if len(weights) else 0), np.int64)
        _select(
            groups.order,
            bounds[first : stop + 1],
            values,
            weights,
            ranks[first:],
            *lists,
            out[first:],
        )

    workers.over_slices(select_some, len(groups.order), len(groups.order), each=1)
    return out


@cpu_kernel
def _select(
    order: Int64Array,
    bounds: Int64Array,
    values: Float64Array,
    weights: Int64Array,
    ranks: Int64Array,
    value_lists: Float64Array,
    weight_lists: Int64Array,
    out: Float64Array,
) -> None:
    """Write `out[group, which]`. The lists are scratch, [_ALL, _BELOW or _ABOVE, position]."""
    for group in range(len(bounds) - 1):
        rows, reached = order[bounds[group] : bounds[group + 1]], 0
        for position in range(len(rows)):
            value_lists[_ALL, position] = values[uint64(rows[position])]
        if weights.size:
            for position in range(len(rows)):
                weight_lists[_ALL, position] = weights[uint64(rows[position])]
        for which in range(ranks.shape[1]):
            if ranks[group, which] > reached:
                value, reached = _quickselect(
                    value_lists, weight_lists, len(rows), ranks[group, which]
                )
            out[group, which] = value


@inline_function
def _quickselect(
    values: Float64Array, weights: Int64Array, count: int, rank: int
) -> tuple[float, int]:
    """The least value at which the running weight reaches `rank`, and the weight up to it."""
    source, passed = _ALL, 0
    while True:
        pivot = _median_of_three(values[source], count)
        n_below = n_above = 0
        below_weights = equal_weights = vector.broadcast(0)
        for start in range(0, count, WIDTH):
            lanes, inside = vector.load(values[source], start), vector.iota() < count - start
            is_below, is_above = inside & (lanes < pivot), inside & (lanes > pivot)
            below, above = vector.bitmask(is_below), vector.bitmask(is_above)
            amounts = vector.broadcast(1)
            # The source may be one of the two lists, which never grow past what has been read.
            if weights.size:
                amounts = vector.load(weights[source], start)
                store_chosen(weights[_BELOW], n_below, amounts, below)
                store_chosen(weights[_ABOVE], n_above, amounts, above)
            store_chosen(values[_BELOW], n_below, lanes, below)
            store_chosen(values[_ABOVE], n_above, lanes, above)
            below_weights += select(is_below, amounts, 0)
            equal_weights += select(inside ^ (is_below | is_above), amounts, 0)
            n_below += vector.count_bits(below)
            n_above += vector.count_bits(above)
        before = passed + vector.reduce_add(below_weights)
        through = before + vector.reduce_add(equal_weights)
        if rank <= before:
            source, count = _BELOW, n_below
        elif rank > through:
            source, count, passed = _ABOVE, n_above, through
        else:
            return pivot, through


@inline_function
def _median_of_three(values: Float64Array, count: int) -> float:
    """They are drawn at random, so that no order of the rows is slow."""
    a = values[uint64(random_fraction(count, 0) * count)]
    b = values[uint64(random_fraction(count, 1) * count)]
    c = values[uint64(random_fraction(count, 2) * count)]
    return max(min(a, b), min(max(a, b), c))
