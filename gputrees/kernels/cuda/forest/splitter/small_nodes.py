"""Searching nodes of up to 32 rows, several to a warp, with no histogram.

Each lane holds a row, and tries that row's bin as the threshold. A set of rows is then a mask of
lanes. Eight ballots give every lane the mask of the rows on its left, and a table of the sums of
all subsets of each four lanes gives their sum in a few loads. The tables serve all the features.
"""

from typing import NamedTuple

import numpy as np
from numba import int32, int64, uint32, uint64

from gputrees.kernels.cuda.compiler import (
    THREADS,
    Kernel,
    Specialized,
    cuda,
    device_function,
    kernel,
)
from gputrees.kernels.cuda.forest.node_stats import OpenNode, load_open_node
from gputrees.kernels.cuda.forest.queues import Queues, Schedule, Segment, locate, packed_node
from gputrees.kernels.cuda.forest.rows import bin_at, sample_at, target_at
from gputrees.kernels.cuda.forest.splitter.scoring import (
    SplitSums,
    has_class_terms,
    is_allowed,
    key_of,
    record_best_key,
    score_of,
    sums_without_terms,
)
from gputrees.kernels.cuda.forest.splitter.variants import Variant, with_constants
from gputrees.kernels.cuda.warp import (
    ALL_LANES,
    LANES,
    ballot,
    count_lanes,
    count_lower_lanes,
    from_lane,
    group_max,
    group_min,
    highest_lane,
    inclusive_sum,
    lane_id,
    thread_index,
    warp_id,
)
from gputrees.kernels.layout.arrays import Int64Array
from gputrees.kernels.layout.bins import MAX_BIN, MISSING_BIN
from gputrees.kernels.layout.forest import Arena, ForestContext, TreeParams
from gputrees.kernels.rules.criteria import class_term, node_scale, quantize
from gputrees.kernels.rules.forest_nodes import may_split, weight_in
from gputrees.kernels.rules.random import order_start, random_bin_threshold, widen_range
from gputrees.kernels.rules.split_key import NO_SPLIT

_WARPS = THREADS // LANES
_SUBSETS = 16 * (LANES // 4)
_WEIGHTS, _SUMS, _TABLE_ENTRIES = 0, _SUBSETS, 2 * _SUBSETS  # where each table starts


class _Tables(NamedTuple):
    """A warp's shared memory. A classifier needs no _SUMS: class 1's weight is an upper half."""

    subsets: Int64Array  # [_WEIGHTS or _SUMS + 4 * first of four lanes + a subset of them]
    classes: Int64Array  # [first lane of a class]: its weight << 32 | the mask of its lanes


class _NodeSearch(NamedTuple):
    """What stays the same for all of a node's features."""

    parent: OpenNode
    tables: _Tables
    sample: int  # this lane's; row 0 with no weight, if it has none
    order: int  # where the node's order of the features starts
    first_lane: int
    lanes: int  # the mask of the node's rows; 0 in a lane without one
    scale: float
    total: int
    node_terms: int


@Specialized
def search_small_nodes(variant: Variant) -> Kernel:
    """Write each node's best key to `counters[entry, KEY]`. The schedule counts warps."""

    @kernel(resident_blocks=2 if variant.is_general else 4)
    def search(context: ForestContext, arena: Arena, queues: Queues, schedule: Schedule) -> None:
        if thread_index() >> 5 < schedule[-1]:
            tables = _Tables(
                cuda.shared.array((_WARPS, _TABLE_ENTRIES), np.int64)[warp_id()],
                cuda.shared.array((_WARPS, LANES), np.int64)[warp_id()],
            )
            _search_nodes(with_constants(context, variant), arena, queues, schedule, tables)

    return search


@device_function
def _search_nodes(
    context: ForestContext, arena: Arena, queues: Queues, schedule: Schedule, tables: _Tables
) -> None:
    queue, warp = locate(schedule, thread_index() >> 5)
    segment, params = packed_node(queues, queue, warp, queue + 1), context.params
    parent = load_open_node(params, queues, segment.entry)
    searching = segment.first < segment.stop and may_split(params, arena, parent.node, parent.stats)
    if not ballot(searching):
        return
    search = _prepare(context, arena, segment, parent, tables, searching)
    best, feature_rank = NO_SPLIT, int32(0)
    while ballot(searching):
        stop = int32(min(feature_rank + params.max_features, params.n_features))
        while feature_rank < stop:
            key = _try_feature(context, arena, search, feature_rank, searching, segment.width)
            best, feature_rank = max(best, key), int32(feature_rank + 1)
        has_split = ballot(best != NO_SPLIT) & search.lanes
        searching &= not has_split and stop < params.n_features
    record_best_key(queues, segment.entry, best, segment.width)


@device_function
def _prepare(
    context: ForestContext,
    arena: Arena,
    segment: Segment,
    parent: OpenNode,
    tables: _Tables,
    searching: bool,
) -> _NodeSearch:
    """Load a row into each lane that is searching, and fill the tables."""
    same_node = cuda.match_any_sync(ALL_LANES, int32(segment.entry if searching else -1))
    lanes, first_lane = uint32(same_node if searching else 0), lane_id() & -segment.width
    params, sample, value = context.params, 0, 0
    scale, order = node_scale(params, parent.stats), int32(order_start(context, parent.node))
    if searching:
        sample, target = sample_at(arena, segment.first), target_at(arena, segment.first)
        value = quantize(target, parent.stats.low, 1.0 if params.n_classes else scale)
    if has_class_terms(params):
        sample, value = _gather_classes(tables, lanes, sample, value)
    weight = weight_in(sample)
    if params.n_classes:
        _tabulate_subsets(tables.subsets, _WEIGHTS, weight << (32 if value == 1 else 0))
    else:
        _tabulate_subsets(tables.subsets, _WEIGHTS, int32(weight))
        _tabulate_subsets(tables.subsets, _SUMS, value * weight)
    cuda.syncwarp(ALL_LANES)
    _, total = _sum_lanes(params, tables, lanes, first_lane)
    search = _NodeSearch(parent, tables, sample, order, first_lane, lanes, scale, total, 0)
    if not has_class_terms(params):
        return search
    _tabulate_classes(params, search, value)
    node_terms = _split_sums(params, search, uint32(0)).node_terms
    return _NodeSearch(parent, tables, sample, order, first_lane, lanes, scale, total, node_terms)


@device_function
def _lanes_of_class(lanes: int, label: int) -> int:
    return uint32(cuda.match_any_sync(ALL_LANES, int32(label)) & lanes)


@device_function
def _gather_classes(tables: _Tables, lanes: int, sample: int, label: int) -> tuple[int, int]:
    """Move each class's rows to adjacent lanes, so that its sums take few loads."""
    class_lanes = _lanes_of_class(lanes, label) | (1 << lane_id())
    size, last_lane = count_lanes(class_lanes), highest_lane(class_lanes)
    stop = from_lane(inclusive_sum(int32(size if lane_id() == last_lane else 0)), last_lane)
    new_lane = uint32(stop - size + count_lower_lanes(class_lanes))
    tables.subsets[new_lane], tables.classes[new_lane] = sample, label
    cuda.syncwarp(ALL_LANES)
    sample, label = tables.subsets[lane_id()], tables.classes[lane_id()]
    cuda.syncwarp(ALL_LANES)
    return sample, label


@device_function
def _tabulate_subsets(subsets: Int64Array, table: int, value: int) -> None:
    """A lane writes the four subsets whose upper two bits are the lower two of its own number."""
    lane, first = lane_id(), lane_id() & -4
    a, b = from_lane(value, first), from_lane(value, first + 1)
    c, d = from_lane(value, first + 2), from_lane(value, first + 3)
    upper, index = (c if lane & 1 else 0) + (d if lane & 2 else 0), table + 4 * lane
    subsets[index], subsets[index + 1] = upper, upper + a
    subsets[index + 2], subsets[index + 3] = upper + b, upper + a + b


@device_function
def _tabulate_classes(params: TreeParams, search: _NodeSearch, label: int) -> None:
    class_lanes = _lanes_of_class(search.lanes, label)
    weight = _sum_lanes(params, search.tables, class_lanes, lane_id())[0]
    search.tables.classes[lane_id()] = (weight << 32) | class_lanes
    cuda.syncwarp(ALL_LANES)


@device_function
def _sum_lanes(params: TreeParams, tables: _Tables, lanes: int, first_lane: int) -> tuple[int, int]:
    """The weight and the sum of weighted targets of a mask, which is empty below `first_lane`."""
    lanes, first, weight, total = uint32(lanes >> (first_lane & -4)), 4 * (first_lane & -4), 0, 0
    while lanes:
        subset = first + int64(uint32(lanes & 15))
        weight += tables.subsets[uint64(_WEIGHTS + subset)]
        if not params.n_classes:
            total += tables.subsets[uint64(_SUMS + subset)]
        lanes, first = uint32(lanes >> 4), first + 16
    if params.n_classes:
        return int64(uint32(weight + (weight >> 32))), weight >> 32
    return weight, total


@device_function
def _split_sums(params: TreeParams, search: _NodeSearch, left_lanes: int) -> SplitSums:
    tables, n_left, lane = search.tables, count_lanes(left_lanes), search.first_lane
    if not has_class_terms(params):
        left_weight, left_sum = _sum_lanes(params, tables, left_lanes, lane)
        return sums_without_terms(n_left, left_weight, left_sum, search.total)
    stop = lane + count_lanes(search.lanes)
    left_weight = left_sum = left_terms = right_terms = node_terms = 0
    while lane < stop:
        packed = tables.classes[uint64(lane)]
        weight, total = _sum_lanes(params, tables, uint32(left_lanes & packed), lane)
        left_weight, left_sum = left_weight + weight, left_sum + total
        left_terms += class_term(params.criterion, weight, search.scale)
        right_terms += class_term(params.criterion, (packed >> 32) - weight, search.scale)
        node_terms += class_term(params.criterion, packed >> 32, search.scale)
        lane += count_lanes(packed)
    return SplitSums(
        n_left, left_weight, left_sum, search.total, left_terms, right_terms, node_terms
    )


@device_function
def _lanes_at_most(bin_index: int, bin_bits: int) -> int:
    """The lanes whose bin is at most this lane's. Higher bits, compared later, overrule lower."""
    above, n_bits = uint32(0), int32(bin_bits)
    while n_bits > 0:
        for bit in range(8):
            is_set = uint32(bin_index & (1 << bit)) != uint32(0)
            set_lanes = ballot(is_set)
            above = uint32(above & set_lanes if is_set else above | set_lanes)
        bin_index, n_bits = int32(bin_index >> 8), int32(n_bits - 8)
    return uint32(~above)


@device_function
def _try_feature(
    context: ForestContext,
    arena: Arena,
    search: _NodeSearch,
    feature_rank: int,
    searching: bool,
    width: int,
) -> int:
    """The best key among this lane's candidates."""
    params, parent = context.params, search.parent
    feature = int64(context.feature_orders.features[uint32(search.order + feature_rank)])
    bin_index = bin_at(context, search.sample, feature)
    missing = uint32(ballot(bin_index == MISSING_BIN) & search.lanes)
    if params.random_splits:
        counted_bin = bin_index if searching else MISSING_BIN
        low_bin, high_bin = widen_range(MAX_BIN, MISSING_BIN, counted_bin)
        low_bin, high_bin = group_min(int32(low_bin), width), group_max(int32(high_bin), width)
        threshold = random_bin_threshold(context.bin_edges, parent.node, feature, low_bin, high_bin)
        left_lanes = uint32(ballot(bin_index <= threshold) & search.lanes)
        if bin_index == MISSING_BIN:
            left_lanes = missing
        else:
            bin_index = int32(threshold)
    else:
        left_lanes = uint32(_lanes_at_most(bin_index, params.bin_bits) & search.lanes)
    best = NO_SPLIT
    if searching and left_lanes != search.lanes:
        missing_right = False
        while True:
            sums = _split_sums(params, search, left_lanes)
            score = score_of(params, parent.stats, search.scale, sums, search.node_terms)
            if is_allowed(context, arena, parent, feature, bin_index, sums):
                best = max(best, key_of(params, score, feature_rank, bin_index, missing_right))
            if not left_lanes & missing:
                break
            missing_right, left_lanes = True, uint32(left_lanes ^ missing)
    return best
