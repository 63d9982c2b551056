"""Finishing a subtree of up to 32 rows in one warp, with no histogram.

Each lane holds a row and the node that the row is in, so all the nodes of a depth advance
together. A node's rows are in adjacent lanes, and each tries its own code as the cut.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import int32, int64, uint64

from gputrees.kernels.cuda.compiler import Kernel, cuda, device_function
from gputrees.kernels.cuda.forest.partition import bin_at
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
from gputrees.kernels.layout.bins import MAX_BIN, MISSING_BIN
from gputrees.kernels.layout.forest import (
    VARIANCE,
    Arena,
    ForestContext,
    Node,
    NodeStats,
    TreeParams,
)
from gputrees.kernels.rules.criteria import (
    class_score,
    class_term,
    node_scale,
    quantize,
    variance_score,
)
from gputrees.kernels.rules.forest_nodes import (
    REFUSED,
    accepted_gain,
    after_search,
    child_of,
    may_split,
    record_class,
    record_mean,
    record_pure_leaf,
    record_split,
    search_stop,
    sum_moments,
    weight_in,
)
from gputrees.kernels.rules.primitives import ScalarOrVector, to_int64
from gputrees.kernels.rules.random import feature_at, random_bin_threshold, widen_range
from gputrees.kernels.rules.split_key import (
    MISSING_RIGHT,
    NO_SPLIT,
    BinSplit,
    PartitionResult,
    bin_goes_left,
    candidate_id,
    decode_split,
    distance_right,
    sides_allowed,
    split_key,
)

WARPS = 4


class WarpScratch(NamedTuple):
    """A warp's shared memory, by lane."""

    samples: Array
    targets: Array
    amounts: Array  # the weighted target; for classes, the class's weight in its last lane
    binned: Array
    keys: Array


class NodeLanes(NamedTuple):
    """The lanes of one node, and its totals."""

    first: int
    stop: int
    weight: int
    total: int  # of the amounts, or of the classes' terms
    scale: float


@Kernel
def grow_subtrees(context: ForestContext, arena: Arena, queues: Queues) -> None:
    index = int64(cuda.grid(1)) >> 5
    if index >= queues.counts[SUBTREE]:
        return
    board = WarpScratch(
        cuda.shared.array((WARPS, LANES), np.int64)[warp_id()],
        cuda.shared.array((WARPS, LANES), np.float64)[warp_id()],
        cuda.shared.array((WARPS, LANES), np.int64)[warp_id()],
        cuda.shared.array((WARPS, LANES), np.int32)[warp_id()],
        cuda.shared.array((WARPS, LANES), np.int64)[warp_id()],
    )
    params, node, lane = context.params, node_in(queues, SUBTREE, index), lane_id()
    base, n_rows = node.start, node.stop - node.start
    is_open = lane < n_rows
    if is_open:
        board.samples[lane] = arena.samples[node.depth & 1, base + lane]
        board.targets[lane] = arena.targets[node.depth & 1, base + lane]
    if params.n_classes:
        _sort_by_class(board, n_rows)
    while ballot(is_open):
        cuda.syncwarp(ALL_LANES)
        first, stop = (node.start - base, node.stop - base) if is_open else (0, 0)
        stats = _summarise(board, first, stop)
        key = _search(context, arena, board, node, stats, (first, stop))
        gain = accepted_gain(params, arena, node, stats, key)
        if is_open and gain == REFUSED and lane == first:
            _close(params, arena, board, node, stats, (first, stop))
        is_open = gain != REFUSED
        n_left = _partition(context, arena, board, (node, key, gain), (first, stop))
        node = child_of(node, int64(lane >= first + n_left), n_left, gain)
    if params.keeps_rows and lane < n_rows:  # as `keep_rows`
        for side in range(2):
            arena.samples[side, base + lane] = board.samples[lane]
            arena.targets[side, base + lane] = board.targets[lane]


@device_function
def _publish(column: Array, value: ScalarOrVector) -> None:
    cuda.syncwarp(ALL_LANES)
    column[lane_id()] = value
    cuda.syncwarp(ALL_LANES)


@device_function
def _move_row(board: WarpScratch, moves: bool, new_lane: int) -> None:
    sample, target = (board.samples[lane_id()], board.targets[lane_id()]) if moves else (0, 0.0)
    cuda.syncwarp(ALL_LANES)
    if moves:
        board.samples[new_lane], board.targets[new_lane] = sample, target


@device_function
def _sort_by_class(board: WarpScratch, n_rows: int) -> None:
    """Partitions are stable, so the rows of a class stay adjacent in every node."""
    cuda.syncwarp(ALL_LANES)
    lane, rank = lane_id(), 0
    for other in range(n_rows if lane < n_rows else 0):
        mine, theirs = board.targets[lane], board.targets[other]
        rank += (theirs < mine) | ((theirs == mine) & (other < lane))
    _move_row(board, lane < n_rows, rank)


@device_function
def _summarise(board: WarpScratch, first: int, stop: int) -> NodeStats:
    weight, low, high = 0, math.inf, -math.inf
    for lane in range(first, stop):
        target = board.targets[uint64(lane)]
        weight += weight_in(board.samples[uint64(lane)])
        low, high = min(low, target), max(high, target)
    return NodeStats(weight, low, high)


@device_function
def _weight_if_class_ends(board: WarpScratch, lane: int, first: int, stop: int) -> int:
    """The weight of a lane's class if it is the last lane of that class, and 0 otherwise."""
    label, weight = board.targets[lane], 0
    if lane + 1 == stop or board.targets[lane + 1] != label:
        while lane >= first and board.targets[lane] == label:
            weight += weight_in(board.samples[lane])
            lane -= 1
    return weight


@device_function
def _prepare(
    params: TreeParams, board: WarpScratch, stats: NodeStats, first: int, stop: int
) -> NodeLanes:
    lane, scale, amount, total = lane_id(), node_scale(params, stats), 0, 0
    if first < stop and params.criterion == VARIANCE:
        amount = quantize(board.targets[lane], stats.low, scale) * weight_in(board.samples[lane])
    elif first < stop:
        amount = _weight_if_class_ends(board, lane, first, stop)
    _publish(board.amounts, amount)
    for other in range(first, stop):
        amount = board.amounts[uint64(other)]
        if amount and params.criterion != VARIANCE:
            amount = class_term(params.criterion, amount, scale)
        total += amount
    return NodeLanes(first, stop, stats.weight, total, scale)


@device_function
def _search(
    context: ForestContext,
    arena: Arena,
    board: WarpScratch,
    node: Node,
    stats: NodeStats,
    lanes: tuple[int, int],
) -> int:
    """The best key of each lane's node."""
    params, (first, stop), lane = context.params, lanes, lane_id()
    searching, best = may_split(params, arena, node, stats), NO_SPLIT
    if not ballot(searching):
        return best
    group = _prepare(params, board, stats, first, stop if searching else first)
    own_lanes = (1 << stop) - (1 << first)
    while ballot(searching):
        key = NO_SPLIT
        for drawn in range(params.max_features):
            slot = node.n_features_tried + drawn
            live = searching and slot < params.n_features
            feature = feature_at(context, node, slot) if live else 0
            bin_index = bin_at(context, board.samples[lane], feature) if live else MAX_BIN
            _publish(board.binned, bin_index)
            has_missing = (ballot(bin_index == MISSING_BIN) & own_lanes) != 0
            if live:
                if params.random_splits:
                    bin_index = (
                        _draw_cut(context, board, node, feature, group)
                        if lane > first
                        else MISSING_BIN
                    )
                key = max(key, _try_cut(params, board, group, (slot, bin_index), has_missing))
        _publish(board.keys, key)
        if searching:
            for other in range(first, stop):
                best = max(best, board.keys[uint64(other)])
            node = after_search(node, search_stop(params, node), node.constant_features)
            searching = best == NO_SPLIT and node.n_features_tried < params.n_features
    return best


@device_function
def _draw_cut(
    context: ForestContext, board: WarpScratch, node: Node, feature: int, group: NodeLanes
) -> int:
    least, most = MAX_BIN, MISSING_BIN
    for lane in range(group.first, group.stop):
        least, most = widen_range(least, most, int64(board.binned[uint64(lane)]))
    return random_bin_threshold(context.bin_edges, node, feature, least, most)


@device_function
def _try_cut(
    params: TreeParams,
    board: WarpScratch,
    group: NodeLanes,
    bin_split: tuple[int, int],
    has_missing: bool,
) -> int:
    (slot, bin_index), criterion, best = bin_split, params.criterion, NO_SPLIT
    for missing_right in range(1 + has_missing):
        n_left = weight = left_sum = left_terms = right_terms = 0
        least, most = int32(missing_right), int32(bin_index)
        if criterion == VARIANCE:
            for lane in range(group.first, group.stop):
                if least <= board.binned[uint64(lane)] <= most:
                    n_left, weight = n_left + 1, weight + weight_in(board.samples[uint64(lane)])
                    left_sum += board.amounts[uint64(lane)]
            score = variance_score(weight, left_sum, group.weight, group.total)
        else:
            for lane in range(group.first, group.stop):
                if least <= board.binned[uint64(lane)] <= most:
                    n_left += 1
                    left_sum += weight_in(board.samples[uint64(lane)])
                class_weight = board.amounts[uint64(lane)]
                if class_weight:
                    left_terms += class_term(criterion, left_sum, group.scale)
                    right_terms += class_term(criterion, class_weight - left_sum, group.scale)
                    weight, left_sum = weight + left_sum, 0
            score = class_score(
                criterion, weight, group.weight, left_terms, right_terms, group.total, group.scale
            )
        allowed = sides_allowed(params, n_left, group.stop - group.first, weight, group.weight)
        tag = candidate_id(params, slot, bin_index) + missing_right * MISSING_RIGHT
        best = max(best, split_key(score, tag, allowed))
        if weight == group.weight:  # no value is on the right
            break
    return best


@device_function
def _partition(
    context: ForestContext,
    arena: Arena,
    board: WarpScratch,
    split: tuple[Node, int, float],
    lanes: tuple[int, int],
) -> int:
    """Record the splits that were accepted and move their rows; return how many went left."""
    (node, key, gain), (first, stop), lane = split, lanes, lane_id()
    splits, own_lanes = gain != REFUSED, (1 << stop) - (1 << first)
    if not ballot(splits):
        return 0
    bin_split = decode_split(context, node, key) if splits else BinSplit(0, 0, False)
    bin_index = bin_at(context, board.samples[lane], bin_split.feature) if splits else MAX_BIN
    left = bin_goes_left(bin_split, bin_index)
    _publish(board.binned, distance_right(bin_split, bin_index))
    left_sums, missing = ballot(left) & own_lanes, ballot(bin_index == MISSING_BIN) & own_lanes
    n_left, before = count_lanes(left_sums), count_lower_lanes(left_sums)
    if splits and lane == first:
        gap = MAX_BIN
        for other in range(first, stop):
            gap = min(gap, board.binned[uint64(other)])
        record_split(
            context, arena, node, bin_split, PartitionResult(n_left, gap, missing != 0), gain
        )
    _move_row(board, splits, first + before if left else lane + n_left - before)
    return n_left


@device_function
def _close(
    params: TreeParams,
    arena: Arena,
    board: WarpScratch,
    node: Node,
    stats: NodeStats,
    lanes: tuple[int, int],
) -> None:
    first, stop = lanes
    if stats.low == stats.high:
        record_pure_leaf(params, arena, node, stats)
    elif not params.n_classes:
        totals = sum_moments(board.samples, board.targets, range(first, stop), stats)
        record_mean(arena, node, stats, totals)
    else:
        n_leaf_values = 0
        for lane in range(first, stop):
            weight = _weight_if_class_ends(board, lane, first, stop)
            if weight:
                record_class(
                    arena, node, stats, n_leaf_values, to_int64(board.targets[lane]), weight
                )
                n_leaf_values += 1
