"""Histograms of pairs. The trees of a round advance together, a level at a time.

A level's buds are in one array, each with a row of `Level.links`. Histograms have every feature's
pairs at twice its `Bins.offsets`.
"""

from typing import NamedTuple

import numpy as np
from numba import int64, uint32, uint64

from gputrees.kernels.boosting_layout import (
    BoostTask,
)
from gputrees.kernels.cuda.compiler import Kernel, cuda, device_function
from gputrees.kernels.cuda.slopes import terms_of
from gputrees.kernels.cuda.warp import (
    LANES,
    ballot,
    count_lanes,
    count_lower_lanes,
    from_first_lane,
    lane_id,
)
from gputrees.kernels.layout import Array
from gputrees.kernels.rules.buds import (
    bud_may_split,
    bud_sends_left,
    cut_of_bud,
    offer_split,
    rank_pairs,
)
from gputrees.kernels.rules.monotonic import direction_at
from gputrees.kernels.rules.newton import (
    Terms,
    cut_key,
    whole_of,
)
from gputrees.kernels.rules.splits import MISSING_RIGHT, NO_SPLIT, slot_in, tag_of

# A bud's tree in the round; where its rows start; and its parent in the level before, and its
# sibling, if its histogram is their difference, or else -1.
TREE, START, PARENT, SIBLING = range(4)


class Level(NamedTuple):
    buds: Array
    drawn: Array
    sets: Array
    links: Array
    histograms: Array  # [bud, cell]


class Desks(NamedTuple):
    """Room to rank each categorical feature of each bud."""

    places: Array  # [feature]: its number among the categorical ones, and its first tally
    tallies: Array  # [bud, tally]
    ranks: Array
    merged: Array  # [bud, categorical feature]


@device_function
def _add_wide(halves: Array, index: int, amount: int) -> None:
    """Add an int64 by 32-bit atomics, the width that shared memory has natively."""
    low = amount & 0xFFFFFFFF
    high = (
        (amount >> 32) + ((int64(cuda.atomic.add(halves, uint64(index), uint32(low))) + low) >> 32)
    ) & 0xFFFFFFFF
    if high:
        cuda.atomic.add(halves, uint64(index + 1), uint32(high))


@Kernel
def fill_pairs(
    boost: BoostTask, pairs: Array, rows: Array, level: Level, chunks: Array, groups: Array
) -> None:
    """A block adds a chunk (bud, start, stop) to the cells of a group (first, stop, is staged)."""
    chunk, group = divmod(int64(cuda.blockIdx.x), groups.shape[0])
    if chunk >= chunks.shape[0]:
        return
    index, first, stop = chunks[chunk, 0], groups[group, 0], groups[group, 1]
    offsets, codes, own = (
        boost.task.bins.offsets,
        boost.task.codes.by_row,
        pairs[level.links[index, TREE]],
    )
    cells, halves = level.histograms[index], cuda.shared.array(0, np.uint32)
    n_staged = 2 * (offsets[stop] - offsets[first]) * groups[group, 2]
    for half in range(cuda.threadIdx.x, 2 * n_staged, cuda.blockDim.x):
        halves[half] = 0
    cuda.syncthreads()
    for place in range(chunks[chunk, 1] + cuda.threadIdx.x, chunks[chunk, 2], cuda.blockDim.x):
        row = uint64(rows[uint64(place)])
        gradient, hessian = own[row, 0], own[row, 1]
        for feature in range(first, stop):
            cell = offsets[uint64(feature)] + codes[row, uint64(feature)]
            if n_staged:
                _add_wide(halves, 4 * (cell - offsets[first]), gradient)
                _add_wide(halves, 4 * (cell - offsets[first]) + 2, hessian)
            else:
                cuda.atomic.add(cells, 2 * cell, gradient)
                cuda.atomic.add(cells, 2 * cell + 1, hessian)
    cuda.syncthreads()
    for word in range(cuda.threadIdx.x, n_staged, cuda.blockDim.x):
        amount = (int64(halves[2 * word + 1]) << 32) | int64(halves[2 * word])
        if amount:
            cuda.atomic.add(cells, 2 * offsets[first] + word, amount)


@Kernel
def subtract_siblings(level: Level, before: Array) -> None:
    index, word = divmod(int64(cuda.grid(1)), level.histograms.shape[1])
    if index < level.buds.size and level.links[index, PARENT] >= 0:
        sibling = level.histograms[level.links[index, SIBLING], word]
        level.histograms[index, word] = before[level.links[index, PARENT], word] - sibling


@device_function
def _cells_to_scan(
    boost: BoostTask, terms: Terms, level: Level, desks: Desks, index: int, feature: int
) -> tuple[Array, Array]:
    offsets, number, first = (
        boost.task.bins.offsets,
        desks.places[feature, 0],
        desks.places[feature, 1],
    )
    cells = level.histograms[index, 2 * offsets[feature] : 2 * offsets[feature + 1]]
    ranks = desks.ranks[index, first : first + (cells.size >> 1)]
    if boost.levels.counts[feature]:
        room = (desks.tallies[index, first:], ranks, desks.merged[index, number])
        if rank_pairs(boost.levels, terms, (level.buds[index], feature), cells, room):
            return desks.merged[index, number], ranks
    return cells, ranks[:0]


@Kernel
def scan_pairs(boost: BoostTask, extremes: Array, level: Level, desks: Desks, keys: Array) -> None:
    """A thread for each bud and feature raises `keys[bud]` to the feature's best."""
    settings = boost.task.settings
    index, feature = divmod(int64(cuda.grid(1)), settings.n_features)
    if index >= keys.size or not level.drawn[index, feature]:
        return
    terms, bud = terms_of(boost, extremes, level.links[index, TREE]), level.buds[index]
    if not bud_may_split(settings, terms, bud):
        return
    cells, whole, best = (
        _cells_to_scan(boost, terms, level, desks, index, feature)[0],
        whole_of(terms, bud),
        NO_SPLIT,
    )
    for missing_right in range(2 if cells[1] else 1):
        gradient, hessian = -cells[0] * missing_right, -cells[1] * missing_right
        for code in range(cells.size >> 1):
            gradient, hessian = gradient + cells[2 * code], hessian + cells[2 * code + 1]
            if cells[2 * code + 1] and hessian != whole.hessian - cells[1] * missing_right:
                direction = direction_at(boost.task.directions[feature], code)
                tag = tag_of(settings, feature, code) + missing_right * MISSING_RIGHT
                best = max(best, cut_key(terms, whole, direction, (gradient, hessian), tag))
    cuda.atomic.max(keys, index, best)


@Kernel
def offer_splits(
    boost: BoostTask, extremes: Array, level: Level, desks: Desks, keys: Array
) -> None:
    index, settings = int64(cuda.grid(1)), boost.task.settings
    if index < keys.size and keys[index] != NO_SPLIT:
        terms = terms_of(boost, extremes, level.links[index, TREE])
        cells, ranks = _cells_to_scan(
            boost, terms, level, desks, index, slot_in(settings, keys[index])
        )
        offer_split(settings, level.buds[index], keys[index], cells, ranks, level.sets[index])


@Kernel
def divide_rows(
    boost: BoostTask, level: Level, chunks: Array, cursors: Array, rows: Array, moved: Array
) -> None:
    """A warp moves a chunk (bud, start, stop) of at most RUN rows to `cursors[bud, side]`."""
    chunk = int64(cuda.grid(1)) >> 5
    if chunk >= chunks.shape[0]:
        return
    index, start, stop = chunks[chunk, 0], chunks[chunk, 1], chunks[chunk, 2]
    bud, left_bits, n_left = level.buds[index], 0, 0
    cut, n_steps = cut_of_bud(boost.task.settings, bud), (stop - start + LANES - 1) >> 5
    for step in range(n_steps):
        place, left = start + step * LANES + lane_id(), False
        if place < stop:
            code = boost.task.codes.by_row[uint64(rows[uint64(place)]), cut.feature]
            left = bud_sends_left(cut, bud, level.sets[index], int64(code))
        left_bits, n_left = left_bits | (int64(left) << step), n_left + count_lanes(ballot(left))
    front = back = 0
    if lane_id() == 0:
        front = cuda.atomic.add(cursors, (index, 0), n_left)
        back = cuda.atomic.add(cursors, (index, 1), stop - start - n_left)
    front, back = from_first_lane(front), from_first_lane(back)
    for step in range(n_steps):
        place, left = start + step * LANES + lane_id(), (left_bits >> step) & 1 == 1
        lefts = ballot(left)
        if place < stop:
            before = count_lower_lanes(lefts)
            moved[uint64(front + before if left else back + lane_id() - before)] = rows[
                uint64(place)
            ]
        front, back = front + count_lanes(lefts), back + LANES - count_lanes(lefts)
