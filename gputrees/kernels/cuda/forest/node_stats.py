"""The first step of a level: each node's weight, and the range of its targets."""

import math
from typing import NamedTuple

from numba import int32, int64, uint32

from gputrees.kernels.cuda.compiler import cuda, device_function, kernel
from gputrees.kernels.cuda.forest.queues import (
    HIGH_BIN,
    LOW_BIN,
    WEIGHT,
    Queues,
    Schedule,
    Segment,
    add_to_counter,
    has_several_segments,
    is_first_lane,
    scheduled_segment,
)
from gputrees.kernels.cuda.forest.rows import bin_at, output_at, sample_at
from gputrees.kernels.cuda.warp import group_max, group_min, thread_index
from gputrees.kernels.layout.arrays import HIGH, LOW
from gputrees.kernels.layout.bins import MAX_BIN, MISSING_BIN
from gputrees.kernels.layout.forest import Arena, ForestContext, Node, NodeStats, TreeParams
from gputrees.kernels.layout.trees import NO_FEATURE
from gputrees.kernels.rules.forest_nodes import load_node, weight_in
from gputrees.kernels.rules.multiway import continued_feature


class OpenNode(NamedTuple):
    """A summarized node."""

    entry: int
    node: Node
    stats: NodeStats  # several outputs count as one, from 0 to the widest of their ranges


@device_function
def load_open_node(params: TreeParams, queues: Queues, entry: int) -> OpenNode:
    """Read a node, and what `summarize_nodes` wrote for it."""
    node, stats = load_node(queues.nodes[entry]), output_stats(queues, entry, 0)
    if params.n_outputs > 1:
        widest = 0.0
        for target_range in queues.target_range[entry]:
            widest = max(widest, target_range[HIGH] - target_range[LOW])
        stats = NodeStats(stats.weight, 0.0, widest)
    return OpenNode(entry, node, stats)


@device_function
def output_stats(queues: Queues, entry: int, output: int) -> NodeStats:
    """A node's statistics for one output."""
    target_range = queues.target_range[entry, uint32(output)]
    return NodeStats(
        int64(uint32(queues.counters[entry, WEIGHT])), target_range[LOW], target_range[HIGH]
    )


@kernel(resident_blocks=4)
def summarize_nodes(
    context: ForestContext, arena: Arena, queues: Queues, schedule: Schedule
) -> None:
    """Add each segment's rows to `counters[entry, WEIGHT]` and `target_range[entry, output]`."""
    if thread_index() >> 5 >= schedule[-1]:
        return
    segment = scheduled_segment(queues, schedule)
    node, weight = load_node(queues.nodes[segment.entry]), int32(0)
    for output in range(context.params.n_outputs):
        index, weight, low, high = segment.first, int32(0), math.inf, -math.inf
        while index < segment.stop:
            sample = sample_at(arena, index)
            target = output_at(context, arena, index, sample, output)
            weight = int32(weight + weight_in(sample))
            low, high, index = min(low, target), max(high, target), int32(index + segment.width)
        low, high = group_min(low, segment.width), group_max(high, segment.width)
        if is_first_lane(segment):
            target_range = queues.target_range[segment.entry, uint32(output)]
            if has_several_segments(node):
                cuda.atomic.min(target_range, LOW, low)
                cuda.atomic.max(target_range, HIGH, high)
            else:
                target_range[LOW], target_range[HIGH] = low, high
    add_to_counter(queues, segment, WEIGHT, weight)
    if context.params.multiway:
        _bound_branches(context, arena, queues, segment, continued_feature(arena, node))


@device_function
def _bound_branches(
    context: ForestContext, arena: Arena, queues: Queues, segment: Segment, feature: int
) -> None:
    """Find which branches of its parent's multiway split a node holds. MISSING_BIN is one too."""
    low_bin, high_bin = int32(MAX_BIN), int32(MISSING_BIN)
    if feature != NO_FEATURE:
        for index in range(segment.first, segment.stop, segment.width):
            bin_index = bin_at(context, sample_at(arena, index), feature)
            low_bin, high_bin = min(low_bin, bin_index), max(high_bin, bin_index)
    low_bin, high_bin = group_min(low_bin, segment.width), group_max(high_bin, segment.width)
    if is_first_lane(segment):
        cuda.atomic.max(queues.counters[segment.entry], LOW_BIN, MAX_BIN - low_bin)
        cuda.atomic.max(queues.counters[segment.entry], HIGH_BIN, high_bin)
