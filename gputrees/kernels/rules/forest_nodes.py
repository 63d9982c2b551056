"""The life of a forest's node: it is created, and then split, searched again or made a leaf.

A *sample* is a row with its weight in one tree, packed as weight << 32 | row.
"""

import math
from typing import NamedTuple

from numba import int64, uint64

from gputrees.kernels.jit.decorators import inline_function
from gputrees.kernels.layout.arrays import Float64Array, Int64Array, Record
from gputrees.kernels.layout.forest import (
    LEAF_VALUES,
    SPLITS,
    Arena,
    ForestContext,
    Node,
    NodeStats,
    TreeParams,
)
from gputrees.kernels.rules.criteria import finest_scale, gain_of
from gputrees.kernels.rules.primitives import (
    ScalarOrVector,
    multiply_unfused,
    select,
    to_float,
    to_int64,
)
from gputrees.kernels.rules.random import random_bits, root_seed
from gputrees.kernels.rules.split_key import (
    NO_SPLIT,
    BinSplit,
    PartitionResult,
    pack_feature_flags,
    score_in,
    threshold_of,
)

REFUSED = -1.0  # in place of a gain


class Moments(NamedTuple):
    """Weighted fixed-point sums over the targets of a regression leaf. Parts of a leaf add up."""

    total: int
    squares: int


@inline_function
def sample_of(row: int, weight: int) -> int:
    """Pack a row and its weight."""
    return (weight << 32) | row


@inline_function
def row_in(sample: ScalarOrVector) -> ScalarOrVector:
    """A sample's row."""
    return sample & 0xFFFFFFFF


@inline_function
def weight_in(sample: ScalarOrVector) -> ScalarOrVector:
    """A sample's weight."""
    return (sample >> 32) & 0xFFFFFFFF


@inline_function
def load_node(record: Record) -> Node:
    """Read a `NODE` record."""
    return Node(
        int64(record.start),
        int64(record.stop),
        int64(record.depth),
        int64(record.tree),
        int64(record.parent),
        int64(record.n_features_tried),
        record.seed,
        record.path_gain,
        record.constant_features,
    )


@inline_function
def store_node(record: Record, node: Node) -> None:
    """Write a `NODE` record."""
    record.start, record.stop, record.depth = node.start, node.stop, node.depth
    record.tree, record.parent, record.seed = node.tree, node.parent, node.seed
    record.n_features_tried = node.n_features_tried
    record.path_gain = node.path_gain
    record.constant_features = node.constant_features


@inline_function
def write_header(arena: Arena, position: int, n_rows: int) -> None:
    """Write the split that precedes a tree's others, and whose left child is the root."""
    header = arena.splits[position]
    header.threshold, header.right, header.feature_flags = math.inf, 0, 0
    header.rows_before, header.gain = n_rows, 0.0
    arena.used[SPLITS, position] = 1


@inline_function
def create_root(
    context: ForestContext, arena: Arena, first_tree: int, tree: int, start: int, stop: int
) -> Node:
    """Write a tree's header, and return a root with the rows at `start:stop`."""
    write_header(arena, start, stop - start)
    seed = root_seed(context.sampling, first_tree + tree)
    return Node(start, stop, 0, tree, start << 1, 0, seed, math.inf, 0)


@inline_function
def child_of(node: Node, side: int, n_left: int, gain: float) -> Node:
    """The left (`side` 0) or right (1) child."""
    middle = node.start + n_left
    return Node(
        select(side == 0, node.start, middle),
        select(side == 0, middle, node.stop),
        node.depth + 1,
        node.tree,
        (middle << 1) | side,
        0,
        random_bits(node.seed, side),
        min(node.path_gain, gain),
        node.constant_features,
    )


@inline_function
def after_search(node: Node, n_features_tried: int, constant_features: int) -> Node:
    """The node, with what a search has found out about its features."""
    return Node(
        node.start,
        node.stop,
        node.depth,
        node.tree,
        node.parent,
        n_features_tried,
        node.seed,
        node.path_gain,
        constant_features,
    )


@inline_function
def search_stop(params: TreeParams, node: Node) -> int:
    """Where the node's next search ends in its feature order; it starts at `n_features_tried`.

    As in scikit-learn, a node that `max_features` cannot split goes on to further features.
    """
    return min(node.n_features_tried + params.max_features, params.n_features)


@inline_function
def may_split(params: TreeParams, arena: Arena, node: Node, stats: NodeStats) -> bool:
    """Whether no stopping rule makes the node a leaf."""
    return (
        stats.low < stats.high
        and node.stop - node.start >= params.min_samples_split
        and stats.weight >= 2 * params.min_weight_leaf
        and node.depth < params.max_depth
        and node.n_features_tried < params.n_features
        and node.path_gain >= arena.min_path_gain[node.tree]
    )


@inline_function
def accepted_gain(
    params: TreeParams, arena: Arena, node: Node, stats: NodeStats, key: int
) -> float:
    """The gain of the split that `key` names, or REFUSED."""
    if key == NO_SPLIT:
        return REFUSED
    gain = gain_of(params, stats, score_in(key))
    return gain if gain >= max(params.min_gain, arena.min_path_gain[node.tree]) else REFUSED


@inline_function
def keep_rows(params: TreeParams, arena: Arena, node: Node, positions: range) -> None:
    """Copy a leaf's rows to the other buffer, where the host or pruning may look for them."""
    if params.keeps_rows:
        side = node.depth & 1
        for position in positions:
            arena.samples[1 - side, position] = arena.samples[side, position]
            arena.targets[1 - side, position] = arena.targets[side, position]


@inline_function
def _attach_to_parent(arena: Arena, node: Node, child: int) -> None:
    parent = arena.splits[uint64(node.parent >> 1)]
    if node.parent & 1:
        parent.right = child
    else:
        parent.left = child


@inline_function
def record_split(
    context: ForestContext,
    arena: Arena,
    node: Node,
    bin_split: BinSplit,
    partition_result: PartitionResult,
    gain: float,
) -> None:
    """Write the split of a node whose rows have been partitioned."""
    position = node.start + partition_result.n_left
    split = arena.splits[position]
    split.threshold = threshold_of(context, node, bin_split, partition_result.gap)
    split.feature_flags = pack_feature_flags(bin_split, partition_result, node.stop - node.start)
    split.gain = gain
    arena.used[SPLITS, position] = 1
    _attach_to_parent(arena, node, position)


@inline_function
def _record_leaf_value(
    arena: Arena, node: Node, index: int, output_flags: int, value: float, weight: int
) -> None:
    record = arena.leaf_values[node.start + index]
    record.value, record.weight, record.output_flags = value, weight, output_flags
    arena.used[LEAF_VALUES, node.start + index] = 1
    if index == 0:
        _attach_to_parent(arena, node, ~node.start)


@inline_function
def record_class(
    arena: Arena, node: Node, stats: NodeStats, index: int, label: int, weight: int
) -> None:
    """Write a class's probability as a leaf's value `index`. Classes come in rising order."""
    output_flags = (label << 1) | (label < stats.high)
    _record_leaf_value(arena, node, index, output_flags, weight / stats.weight, weight)


@inline_function
def record_pure_leaf(params: TreeParams, arena: Arena, node: Node, stats: NodeStats) -> None:
    """Write a leaf whose rows have one target."""
    if params.n_classes:
        _record_leaf_value(arena, node, 0, to_int64(stats.low) << 1, 1.0, stats.weight)
    else:
        _record_leaf_value(arena, node, 0, 0, stats.low, stats.weight)


@inline_function
def sum_moments(
    samples: Int64Array, targets: Float64Array, positions: range, stats: NodeStats
) -> Moments:
    """Add up the rows at `positions`, which are some or all of a leaf's."""
    scale, total, squares = finest_scale(stats), 0, 0
    span = multiply_unfused(stats.high - stats.low, scale)
    for position in positions:
        offset = multiply_unfused(targets[position] - stats.low, scale)
        weight = weight_in(samples[position])
        total += to_int64(offset + 0.5) * weight
        squares += to_int64(multiply_unfused(offset, offset / span) + 0.5) * weight
    return Moments(total, squares)


@inline_function
def mean_and_variance(stats: NodeStats, moments: Moments) -> tuple[float, float]:
    """The mean and the variance of a leaf's targets, in their own units."""
    unit, span = 1.0 / finest_scale(stats), stats.high - stats.low
    offset = multiply_unfused(to_float(moments.total) / stats.weight, unit)
    scaled_square = multiply_unfused(to_float(moments.squares) / stats.weight, unit)
    square = multiply_unfused(scaled_square, span)
    return stats.low + offset, max(square - multiply_unfused(offset, offset), 0.0)


@inline_function
def record_mean(arena: Arena, node: Node, stats: NodeStats, moments: Moments) -> None:
    """Write an impure regression leaf: its mean, and its variance as a leaf statistic."""
    mean, variance = mean_and_variance(stats, moments)
    _record_leaf_value(arena, node, 0, 0, mean, stats.weight)
    _record_leaf_value(arena, node, 1, 1 << 1, variance, 0)
