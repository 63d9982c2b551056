"""The first step of a level: each node's weight, and the range of its targets."""

import math
from typing import NamedTuple

from numba import int32, int64, uint32

from gputrees.kernels.cuda.compiler import cuda, device_function, kernel
from gputrees.kernels.cuda.forest.queues import (
    HIGH,
    HIGH_BIN,
    LOW,
    LOW_BIN,
    WEIGHT,
    Queues,
    Schedule,
    Tile,
    add_to_counter,
    has_several_tiles,
    is_first_lane,
    scheduled_tile,
)
from gputrees.kernels.cuda.forest.rows import bin_at, output_at, sample_at
from gputrees.kernels.cuda.warp import group_max, group_min, thread_index
from gputrees.kernels.layout.bins import MAX_BIN, MISSING_BIN
from gputrees.kernels.layout.forest import Arena, ForestContext, Node, NodeStats, TreeParams
from gputrees.kernels.rules.forest_nodes import load_node, weight_in
from gputrees.kernels.rules.multiway import NO_FEATURE, continued_feature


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
        for extremes in queues.extremes[entry]:
            widest = max(widest, extremes[HIGH] - extremes[LOW])
        stats = NodeStats(stats.weight, 0.0, widest)
    return OpenNode(entry, node, stats)


@device_function
def output_stats(queues: Queues, entry: int, output: int) -> NodeStats:
    """A node's statistics for one output."""
    extremes = queues.extremes[entry, uint32(output)]
    return NodeStats(int64(uint32(queues.counters[entry, WEIGHT])), extremes[LOW], extremes[HIGH])


@kernel(resident_blocks=4)
def summarize_nodes(
    context: ForestContext, arena: Arena, queues: Queues, schedule: Schedule
) -> None:
    """Add each tile's rows to `counters[entry, WEIGHT]` and `extremes[entry, output]`."""
    if thread_index() >> 5 >= schedule[-1]:
        return
    tile = scheduled_tile(queues, schedule)
    node, weight = load_node(queues.nodes[tile.entry]), int32(0)
    for output in range(context.params.n_outputs):
        index, weight, low, high = tile.first, int32(0), math.inf, -math.inf
        while index < tile.stop:
            sample = sample_at(arena, index)
            target = output_at(context, arena, index, sample, output)
            weight = int32(weight + weight_in(sample))
            low, high, index = min(low, target), max(high, target), int32(index + tile.width)
        low, high = group_min(low, tile.width), group_max(high, tile.width)
        if is_first_lane(tile):
            extremes = queues.extremes[tile.entry, uint32(output)]
            if has_several_tiles(node):
                cuda.atomic.min(extremes, LOW, low)
                cuda.atomic.max(extremes, HIGH, high)
            else:
                extremes[LOW], extremes[HIGH] = low, high
    add_to_counter(queues, tile, WEIGHT, weight)
    if context.params.multiway:
        _bound_branches(context, arena, queues, tile, continued_feature(arena, node))


@device_function
def _bound_branches(
    context: ForestContext, arena: Arena, queues: Queues, tile: Tile, feature: int
) -> None:
    """Find which branches of its parent's multiway split a node holds. MISSING_BIN is one too."""
    low_bin, high_bin = int32(MAX_BIN), int32(MISSING_BIN)
    if feature != NO_FEATURE:
        for index in range(tile.first, tile.stop, tile.width):
            bin_index = bin_at(context, sample_at(arena, index), feature)
            low_bin, high_bin = min(low_bin, bin_index), max(high_bin, bin_index)
    low_bin, high_bin = group_min(low_bin, tile.width), group_max(high_bin, tile.width)
    if is_first_lane(tile):
        cuda.atomic.max(queues.counters[tile.entry], LOW_BIN, MAX_BIN - low_bin)
        cuda.atomic.max(queues.counters[tile.entry], HIGH_BIN, high_bin)
