"""Finishing a subtree of up to 32 rows in one warp, with no histogram.

Each lane holds a row and the node that the row is in, so all the nodes of a depth advance
together. A node's rows are in adjacent lanes, and each tries its own code as the cut.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import int32, int64, uint64

from gputrees.kernels.cuda.compiler import Kernel, cuda, device_function
from gputrees.kernels.cuda.forest.partition import code_at
from gputrees.kernels.cuda.forest.queues import SUBTREE, Queues, node_in
from gputrees.kernels.cuda.warp import (
    ALL_LANES,
    LANES,
    ballot,
    count_lanes,
    count_lower_lanes,
    lane_id,
    warp_id,
)
from gputrees.kernels.layout.arrays import Array
from gputrees.kernels.layout.bins import MAX_CODE, MISSING
from gputrees.kernels.layout.forest import VARIANCE, Arena, Node, Settings, Summary, Task
from gputrees.kernels.rules.criteria import (
    class_score,
    class_term,
    node_scale,
    quantise,
    variance_score,
)
from gputrees.kernels.rules.forest_nodes import (
    REFUSED,
    accepted_gain,
    after_search,
    child_of,
    may_split,
    next_tried,
    record_class,
    record_mean,
    record_pure_leaf,
    record_split,
    sum_moments,
    weight_in,
)
from gputrees.kernels.rules.primitives import Numbers, truncate
from gputrees.kernels.rules.random import draw_cut, feature_at, widen_range
from gputrees.kernels.rules.split_key import (
    MISSING_RIGHT,
    NO_SPLIT,
    Cut,
    Parting,
    code_goes_left,
    cut_in,
    distance_right,
    key_of,
    sides_allowed,
    tag_of,
)

WARPS = 4


class Board(NamedTuple):
    """A warp's shared memory, by lane."""

    samples: Array
    targets: Array
    amounts: Array  # the weighted target; for classes, the class's weight in its last lane
    codes: Array
    keys: Array


class Group(NamedTuple):
    """The lanes of one node, and its totals."""

    first: int
    stop: int
    weight: int
    total: int  # of the amounts, or of the classes' terms
    scale: float


@Kernel
def grow_subtrees(task: Task, arena: Arena, queues: Queues) -> None:
    index = int64(cuda.grid(1)) >> 5
    if index >= queues.counts[SUBTREE]:
        return
    board = Board(
        cuda.shared.array((WARPS, LANES), np.int64)[warp_id()],
        cuda.shared.array((WARPS, LANES), np.float64)[warp_id()],
        cuda.shared.array((WARPS, LANES), np.int64)[warp_id()],
        cuda.shared.array((WARPS, LANES), np.int32)[warp_id()],
        cuda.shared.array((WARPS, LANES), np.int64)[warp_id()],
    )
    settings, node, lane = task.settings, node_in(queues, SUBTREE, index), lane_id()
    base, n_rows = node.start, node.stop - node.start
    is_open = lane < n_rows
    if is_open:
        board.samples[lane] = arena.samples[node.depth & 1, base + lane]
        board.targets[lane] = arena.targets[node.depth & 1, base + lane]
    if settings.n_classes:
        _sort_by_class(board, n_rows)
    while ballot(is_open):
        cuda.syncwarp(ALL_LANES)
        first, stop = (node.start - base, node.stop - base) if is_open else (0, 0)
        summary = _summarise(board, first, stop)
        key = _search(task, arena, board, node, summary, (first, stop))
        gain = accepted_gain(settings, arena, node, summary, key)
        if is_open and gain == REFUSED and lane == first:
            _close(settings, arena, board, node, summary, (first, stop))
        is_open = gain != REFUSED
        n_left = _partition(task, arena, board, (node, key, gain), (first, stop))
        node = child_of(node, int64(lane >= first + n_left), n_left, gain)
    if settings.keeps_rows and lane < n_rows:  # as `keep_rows`
        for side in range(2):
            arena.samples[side, base + lane] = board.samples[lane]
            arena.targets[side, base + lane] = board.targets[lane]


@device_function
def _publish(column: Array, value: Numbers) -> None:
    cuda.syncwarp(ALL_LANES)
    column[lane_id()] = value
    cuda.syncwarp(ALL_LANES)


@device_function
def _move_row(board: Board, moves: bool, new_lane: int) -> None:
    sample, target = (board.samples[lane_id()], board.targets[lane_id()]) if moves else (0, 0.0)
    cuda.syncwarp(ALL_LANES)
    if moves:
        board.samples[new_lane], board.targets[new_lane] = sample, target


@device_function
def _sort_by_class(board: Board, n_rows: int) -> None:
    """Partitions are stable, so the rows of a class stay adjacent in every node."""
    cuda.syncwarp(ALL_LANES)
    lane, rank = lane_id(), 0
    for other in range(n_rows if lane < n_rows else 0):
        mine, theirs = board.targets[lane], board.targets[other]
        rank += (theirs < mine) | ((theirs == mine) & (other < lane))
    _move_row(board, lane < n_rows, rank)


@device_function
def _summarise(board: Board, first: int, stop: int) -> Summary:
    weight, low, high = 0, math.inf, -math.inf
    for lane in range(first, stop):
        target = board.targets[uint64(lane)]
        weight += weight_in(board.samples[uint64(lane)])
        low, high = min(low, target), max(high, target)
    return Summary(weight, low, high)


@device_function
def _weight_if_class_ends(board: Board, lane: int, first: int, stop: int) -> int:
    """The weight of a lane's class if it is the last lane of that class, and 0 otherwise."""
    label, weight = board.targets[lane], 0
    if lane + 1 == stop or board.targets[lane + 1] != label:
        while lane >= first and board.targets[lane] == label:
            weight += weight_in(board.samples[lane])
            lane -= 1
    return weight


@device_function
def _prepare(settings: Settings, board: Board, summary: Summary, first: int, stop: int) -> Group:
    lane, scale, amount, total = lane_id(), node_scale(settings, summary), 0, 0
    if first < stop and settings.criterion == VARIANCE:
        amount = quantise(board.targets[lane], summary.low, scale) * weight_in(board.samples[lane])
    elif first < stop:
        amount = _weight_if_class_ends(board, lane, first, stop)
    _publish(board.amounts, amount)
    for other in range(first, stop):
        amount = board.amounts[uint64(other)]
        if amount and settings.criterion != VARIANCE:
            amount = class_term(settings.criterion, amount, scale)
        total += amount
    return Group(first, stop, summary.weight, total, scale)


@device_function
def _search(
    task: Task, arena: Arena, board: Board, node: Node, summary: Summary, lanes: tuple[int, int]
) -> int:
    """The best key of each lane's node."""
    settings, (first, stop), lane = task.settings, lanes, lane_id()
    searching, best = may_split(settings, arena, node, summary), NO_SPLIT
    if not ballot(searching):
        return best
    group = _prepare(settings, board, summary, first, stop if searching else first)
    own_lanes = (1 << stop) - (1 << first)
    while ballot(searching):
        key = NO_SPLIT
        for drawn in range(settings.max_features):
            slot = node.tried + drawn
            live = searching and slot < settings.n_features
            feature = feature_at(task, node, slot) if live else 0
            code = code_at(task, board.samples[lane], feature) if live else MAX_CODE
            _publish(board.codes, code)
            has_missing = (ballot(code == MISSING) & own_lanes) != 0
            if live:
                if settings.random_cuts:
                    code = _draw_cut(task, board, node, feature, group) if lane > first else MISSING
                key = max(key, _try_cut(settings, board, group, (slot, code), has_missing))
        _publish(board.keys, key)
        if searching:
            for other in range(first, stop):
                best = max(best, board.keys[uint64(other)])
            node = after_search(node, next_tried(settings, node), node.constant)
            searching = best == NO_SPLIT and node.tried < settings.n_features
    return best


@device_function
def _draw_cut(task: Task, board: Board, node: Node, feature: int, group: Group) -> int:
    least, most = MAX_CODE, MISSING
    for lane in range(group.first, group.stop):
        least, most = widen_range(least, most, int64(board.codes[uint64(lane)]))
    return draw_cut(task.bins, node, feature, least, most)


@device_function
def _try_cut(
    settings: Settings, board: Board, group: Group, cut: tuple[int, int], has_missing: bool
) -> int:
    (slot, code), criterion, best = cut, settings.criterion, NO_SPLIT
    for missing_right in range(1 + has_missing):
        n_left = weight = left_sum = left_terms = right_terms = 0
        least, most = int32(missing_right), int32(code)
        if criterion == VARIANCE:
            for lane in range(group.first, group.stop):
                if least <= board.codes[uint64(lane)] <= most:
                    n_left, weight = n_left + 1, weight + weight_in(board.samples[uint64(lane)])
                    left_sum += board.amounts[uint64(lane)]
            score = variance_score(weight, left_sum, group.weight, group.total)
        else:
            for lane in range(group.first, group.stop):
                if least <= board.codes[uint64(lane)] <= most:
                    n_left += 1
                    left_sum += weight_in(board.samples[uint64(lane)])
                class_weight = board.amounts[uint64(lane)]
                if class_weight:
                    left_terms += class_term(criterion, left_sum, group.scale)
                    right_terms += class_term(criterion, class_weight - left_sum, group.scale)
                    weight, left_sum = weight + left_sum, 0
            terms = (left_terms, right_terms, group.total)
            score = class_score(criterion, weight, group.weight, terms, group.scale)
        allowed = sides_allowed(settings, n_left, group.stop - group.first, weight, group.weight)
        tag = tag_of(settings, slot, code) + missing_right * MISSING_RIGHT
        best = max(best, key_of(score, tag, allowed))
        if weight == group.weight:  # no value is on the right
            break
    return best


@device_function
def _partition(
    task: Task, arena: Arena, board: Board, split: tuple[Node, int, float], lanes: tuple[int, int]
) -> int:
    """Record the splits that were accepted and move their rows; return how many went left."""
    (node, key, gain), (first, stop), lane = split, lanes, lane_id()
    splits, own_lanes = gain != REFUSED, (1 << stop) - (1 << first)
    if not ballot(splits):
        return 0
    cut = cut_in(task, node, key) if splits else Cut(0, 0, False)
    code = code_at(task, board.samples[lane], cut.feature) if splits else MAX_CODE
    left = code_goes_left(cut, code)
    _publish(board.codes, distance_right(cut, code))
    lefts, missing = ballot(left) & own_lanes, ballot(code == MISSING) & own_lanes
    n_left, before = count_lanes(lefts), count_lower_lanes(lefts)
    if splits and lane == first:
        gap = MAX_CODE
        for other in range(first, stop):
            gap = min(gap, board.codes[uint64(other)])
        record_split(task, arena, node, cut, Parting(n_left, gap, missing != 0), gain)
    _move_row(board, splits, first + before if left else lane + n_left - before)
    return n_left


@device_function
def _close(
    settings: Settings,
    arena: Arena,
    board: Board,
    node: Node,
    summary: Summary,
    lanes: tuple[int, int],
) -> None:
    first, stop = lanes
    if summary.low == summary.high:
        record_pure_leaf(settings, arena, node, summary)
    elif not settings.n_classes:
        totals = sum_moments(board.samples, board.targets, range(first, stop), summary)
        record_mean(arena, node, summary, totals)
    else:
        n_shares = 0
        for lane in range(first, stop):
            weight = _weight_if_class_ends(board, lane, first, stop)
            if weight:
                record_class(
                    arena, node, summary, n_shares, (truncate(board.targets[lane]), weight)
                )
                n_shares += 1
