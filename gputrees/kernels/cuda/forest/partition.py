"""Summarising and dividing the rows of a node, and acting on its chosen split."""

import math

from numba import int32, int64, uint32, uint64

from gputrees.kernels.cuda.compiler import cuda, device_function
from gputrees.kernels.cuda.forest.queues import Queues, enqueue
from gputrees.kernels.cuda.forest.splitter.categorical import Ranked, ranked_bin
from gputrees.kernels.cuda.warp import (
    LANES,
    ballot,
    block_max,
    block_sum,
    count_lanes,
    count_lower_lanes,
    from_first_lane,
    lane_id,
    warp_id,
    warp_max,
    warps_in_block,
)
from gputrees.kernels.layout.arrays import Array
from gputrees.kernels.layout.bins import MAX_BIN, MISSING_BIN
from gputrees.kernels.layout.forest import Arena, ForestContext, Node, NodeStats
from gputrees.kernels.rules.categorical import record_categorical_split
from gputrees.kernels.rules.forest_nodes import child_of, record_split, row_in, weight_in
from gputrees.kernels.rules.split_key import (
    BinSplit,
    PartitionResult,
    bin_goes_left,
    distance_right,
)

# A node's counters during a partition, all 0 at the start.
N_LEFT, _N_RIGHT, _NEARNESS, _HAS_MISSING = range(4)
N_COUNTERS = 4


@device_function
def bin_at(context: ForestContext, sample: int, feature: int) -> int:
    return int64(context.binned.by_row[uint64(row_in(sample)), uint64(feature)])


@device_function
def target_at(by_row: Array, by_slot: Array, slot: int, sample: int) -> float:
    if by_row is None:
        return by_slot[uint64(slot)]
    return by_row[uint64(row_in(sample))]


@device_function
def node_stats(arena: Arena, node: Node, start: int, stop: int, by_row: Array) -> NodeStats:
    """A block summarises some of a node's slots; their targets are `by_row`, unless it is None."""
    samples, targets = arena.samples[node.depth & 1], arena.targets[node.depth & 1]
    weight, low, high = 0, math.inf, -math.inf
    for slot in range(start + cuda.threadIdx.x, stop, cuda.blockDim.x):
        sample = samples[uint64(slot)]
        target, weight = target_at(by_row, targets, slot, sample), weight + weight_in(sample)
        low, high = min(low, target), max(high, target)
    return NodeStats(block_sum(weight), -block_max(-low), block_max(high))


@device_function
def partition(
    context: ForestContext,
    arena: Arena,
    node: Node,
    feature_flags: tuple[BinSplit, Ranked | None],
    slots: tuple[int, int],
    counters: Array,
) -> None:
    """A block moves some of a node's rows to the next depth's buffer.

    Left rows fill it from the front and right rows from the back. Each warp first counts a run
    of rows, keeping a bit for each, so that it claims room for the whole run with one atomic.
    """
    (bin_split, ranked), (start, stop) = feature_flags, slots
    samples, targets = arena.samples[node.depth & 1], arena.targets[node.depth & 1]
    new_samples, new_targets = arena.samples[~node.depth & 1], arena.targets[~node.depth & 1]
    n_warps = uint32(warps_in_block())
    run = LANES * min(int64(uint32((stop - start) >> 5) // n_warps) + 1, 32)
    for first in range(start + warp_id() * run, stop, warps_in_block() * run):
        last = min(first + run, stop)
        n_steps = (last - first + LANES - 1) >> 5
        left_bits, n_left, nearness, has_missing = 0, 0, 0, False
        for step in range(n_steps):
            slot, left = first + step * LANES + lane_id(), False
            if slot < last:
                bin_index = ranked_bin(
                    ranked, bin_at(context, samples[uint64(slot)], bin_split.feature)
                )
                left = bin_goes_left(bin_split, bin_index)
                nearness = max(nearness, MAX_BIN - distance_right(bin_split, bin_index))
                has_missing |= bin_index == MISSING_BIN
            left_bits |= int64(left) << step
            n_left += count_lanes(ballot(left))
        nearness, any_missing = warp_max(int32(nearness)), ballot(has_missing)
        front = back = 0
        if lane_id() == 0:
            front = node.start + cuda.atomic.add(counters, N_LEFT, n_left)
            n_right = last - first - n_left
            back = node.stop - n_right - cuda.atomic.add(counters, _N_RIGHT, n_right)
            cuda.atomic.max(counters, _NEARNESS, nearness)
            if any_missing:
                cuda.atomic.max(counters, _HAS_MISSING, 1)
        front, back = from_first_lane(front), from_first_lane(back)
        for step in range(n_steps):
            slot, left = first + step * LANES + lane_id(), (left_bits >> step) & 1 == 1
            left_sums = ballot(left)
            if slot < last:
                before = count_lower_lanes(left_sums)
                new_slot = uint64(front + before if left else back + lane_id() - before)
                new_samples[new_slot] = samples[uint64(slot)]
                new_targets[new_slot] = targets[uint64(slot)]
            front, back = front + count_lanes(left_sums), back + LANES - count_lanes(left_sums)


@device_function
def open_children(
    context: ForestContext,
    arena: Arena,
    opened: Queues,
    split: tuple[Node, BinSplit, float],
    ranked: Ranked | None,
    counters: Array,
) -> None:
    """One thread records a split whose rows have all been moved."""
    node, bin_split, gain = split
    n_left = int64(counters[N_LEFT])
    partition_result = PartitionResult(
        n_left, MAX_BIN - counters[_NEARNESS], counters[_HAS_MISSING] != 0
    )
    if ranked is not None and ranked.ranks.size:
        record_categorical_split(
            context,
            ranked.categories,
            arena,
            node,
            bin_split,
            partition_result,
            gain,
            ranked.ranks,
        )
    else:
        record_split(context, arena, node, bin_split, partition_result, gain)
    for side in range(2):
        enqueue(context.params, opened, child_of(node, side, n_left, gain))
