"""Making leaves: their segments add up their rows, and then one thread writes each."""

import math

from numba import int32, int64, uint32

from gputrees.kernels.cuda.compiler import cuda, device_function
from gputrees.kernels.cuda.forest.node_stats import OpenNode, output_stats
from gputrees.kernels.cuda.forest.queues import (
    SEGMENT_ROWS,
    SQUARES,
    SUM,
    Queues,
    Segment,
    add_to_counter,
    buffer_start,
    has_several_segments,
    is_first_lane,
)
from gputrees.kernels.cuda.forest.rows import sample_at, target_at
from gputrees.kernels.cuda.warp import ballot, group_min, group_sum
from gputrees.kernels.layout.arrays import Int32Array
from gputrees.kernels.layout.forest import Arena, Node, NodeStats, TreeParams
from gputrees.kernels.rules.forest_nodes import (
    Moments,
    keep_rows,
    load_node,
    record_class,
    record_mean,
    record_pure_leaf,
    sum_moments,
    weight_in,
)
from gputrees.kernels.rules.primitives import to_int64


@device_function
def _needs_sums(params: TreeParams, stats: NodeStats) -> bool:
    """The host fills in the leaves of several outputs."""
    return stats.low < stats.high and params.n_outputs == 1


@device_function
def _class_weights_row(node: Node) -> int:
    """No two nodes of several segments start within the same SEGMENT_ROWS positions."""
    return uint32(node.start) // SEGMENT_ROWS


@device_function
def add_leaf_rows(
    params: TreeParams,
    arena: Arena,
    queues: Queues,
    class_weights: Int32Array,
    segment: Segment,
    leaf: OpenNode,
    is_leaf: bool,
) -> None:
    """Every lane of a warp calls this. Those groups whose segment `is_leaf` add it up."""
    node, stats = leaf.node, leaf.stats
    offset, side = buffer_start(queues, node.depth), node.depth & 1
    first, stop = int32(segment.first - offset), int32(segment.stop - offset)
    if is_leaf and params.keeps_rows:
        keep_rows(params, arena, node, range(first, stop, segment.width))
    adds = is_leaf and _needs_sums(params, stats)
    if params.n_classes:
        _add_classes(arena, queues, class_weights, segment, stats.low if adds else math.inf)
    elif ballot(adds):
        positions = range(first, stop if adds else first, segment.width)
        moments = sum_moments(arena.samples[side], arena.targets[side], positions, stats)
        add_to_counter(queues, segment, SUM, moments.total)
        add_to_counter(queues, segment, SQUARES, moments.squares)


@device_function
def _add_classes(
    arena: Arena, queues: Queues, class_weights: Int32Array, segment: Segment, label: float
) -> None:
    """Each pass over the segment weighs one class, from `label` on, and finds the next one."""
    n_found = int32(0)
    while ballot(label < math.inf):
        index, weight, next_label = segment.first, int32(0), math.inf
        while label < math.inf and index < segment.stop:
            target = target_at(arena, index)
            if target == label:
                weight = int32(weight + weight_in(sample_at(arena, index)))
            elif target > label:
                next_label = min(next_label, target)
            index = int32(index + segment.width)
        weight = group_sum(weight, segment.width)
        if weight and is_first_lane(segment):
            node, stats = (
                load_node(queues.nodes[segment.entry]),
                output_stats(queues, segment.entry, 0),
            )
            if has_several_segments(node):
                cuda.atomic.add(class_weights[_class_weights_row(node)], to_int64(label), weight)
            else:
                record_class(arena, node, stats, int64(n_found), to_int64(label), int64(weight))
        label, n_found = group_min(next_label, segment.width), int32(n_found + 1)


@device_function
def record_leaf(
    params: TreeParams, arena: Arena, queues: Queues, class_weights: Int32Array, leaf: OpenNode
) -> None:
    """Write a leaf, unless `add_leaf_rows` already has, as it does for one segment's classes."""
    node, stats, counters = leaf.node, leaf.stats, queues.counters[leaf.entry]
    if not _needs_sums(params, stats):
        record_pure_leaf(params, arena, node, stats)
    elif not params.n_classes:
        record_mean(arena, node, stats, Moments(counters[SUM], counters[SQUARES]))
    elif has_several_segments(node):
        totals, index = class_weights[_class_weights_row(node)], 0
        for label in range(to_int64(stats.low), to_int64(stats.high) + 1):
            if totals[label]:
                record_class(arena, node, stats, index, label, int64(totals[label]))
                totals[label] = 0  # pruning may make a leaf here again
                index += 1
