"""The decisions of a cluster's level-wise grower, from histograms that sum all the shards'."""

from typing import NamedTuple

import numpy as np

from gputrees.kernels.jit.decorators import cpu_kernel, inline_function, noinline_function
from gputrees.kernels.layout.arrays import (
    BoolArray,
    Float64Array,
    Histogram,
    Int64Array,
    Record,
    RecordArray,
    UInt8Array,
)
from gputrees.kernels.layout.boosting import (
    COUNT,
    GRADIENT,
    HESSIAN,
    BoostingContext,
    FeatureHistogram,
    GradientSums,
)
from gputrees.kernels.rules.boosting.best_first import (
    count_earlier_splits,
    is_within_limit,
    record_path_gain,
    start_order,
)
from gputrees.kernels.rules.boosting.categories import rank_categories
from gputrees.kernels.rules.boosting.nodes import (
    bin_split_of_key,
    create_children,
    create_root,
    node_may_split,
    quantized_params_of,
    sample_node_features,
    sample_tree_features,
    smaller_side,
)
from gputrees.kernels.rules.boosting.split_scan import best_key_among, record_best_split, sum_bins
from gputrees.kernels.rules.categorical import MAX_RANK
from gputrees.kernels.rules.split_key import NO_SPLIT

NOT_SEARCHED = -1  # in place of the smaller side of a node that gives the next level no children


class RoundTrees(NamedTuple):
    """The trees of a round, each with its root first."""

    gradient_bounds: Float64Array  # [tree, gradient or hessian]
    in_tree: BoolArray  # [tree, feature]
    n_nodes: Int64Array  # [tree]
    nodes: RecordArray  # [tree, node]: BOOSTING_NODE
    orders: RecordArray  # [tree, node]: SPLIT_ORDER
    interaction_groups: Int64Array  # [tree, node, word]
    category_bitsets: Int64Array  # [tree, node, word]


class LevelNodes(NamedTuple):
    """The nodes that have histograms: the roots, or pairs of siblings."""

    trees: Int64Array  # [level_node]
    indices: Int64Array  # [level_node]: among the nodes of the tree


class NodeScratch(NamedTuple):
    """Room to search one node."""

    sampled: BoolArray  # [feature]
    category_stats: Int64Array  # [bin, 2]
    ranks: UInt8Array  # [bin]
    by_rank: Histogram  # [rank, gradient, hessian or count]


def new_node_scratch(boost: BoostingContext) -> NodeScratch:
    """Allocate room that serves any node of these trees."""
    n_bins = int(boost.categories.counts.max()) + 1
    return NodeScratch(
        sampled=np.empty(boost.forest.params.n_features, np.bool_),
        category_stats=np.empty((n_bins, 2), np.int64),
        ranks=np.empty(n_bins, np.uint8),
        by_rank=np.empty((MAX_RANK + 1, 3), np.int64),
    )


@inline_function
def _by_kind(sums: Histogram) -> FeatureHistogram:
    return FeatureHistogram(
        sums[:, GRADIENT], sums[:, HESSIAN], sums[:, COUNT], hessian_shift=0, count_mask=-1
    )


@cpu_kernel
def create_roots(
    boost: BoostingContext, trees: RoundTrees, round_: int, histograms: Histogram
) -> None:
    """Create each tree's root from `histograms[tree, bin, kind]`, by summing one feature's bins."""
    first_feature = range(boost.forest.bin_edges.offsets[1])
    for tree in range(trees.n_nodes.size):
        root, number = trees.nodes[tree, 0], round_ * trees.n_nodes.size + tree
        quantized = quantized_params_of(boost, trees.gradient_bounds, tree)
        sums = sum_bins(_by_kind(histograms[tree]), first_feature)
        create_root(boost, quantized, root, trees.interaction_groups[tree, 0], number, sums)
        sample_tree_features(boost, root, range(trees.in_tree.shape[1]), trees.in_tree[tree])
        start_order(trees.orders[tree, 0], 0)
        trees.n_nodes[tree] = 1


@noinline_function
def _bins_to_scan(
    boost: BoostingContext, node: Record, feature: int, histogram: Histogram, scratch: NodeScratch
) -> tuple[FeatureHistogram, UInt8Array]:
    """A feature's bins and no ranks; or its bins merged by rank, and the rank of each."""
    offsets = boost.forest.bin_edges.offsets
    sums = histogram[offsets[feature] : offsets[feature + 1]]
    ranks, by_rank = scratch.ranks[: len(sums)], scratch.by_rank
    if not rank_categories(boost, node, feature, _by_kind(sums), scratch.category_stats, ranks):
        return _by_kind(sums), ranks[:0]
    for kind in range(3):
        for rank in range(len(by_rank)):
            by_rank[rank, kind] = 0
        for bin_index in range(len(sums)):
            by_rank[ranks[bin_index], kind] += sums[bin_index, kind]
    return _by_kind(by_rank), ranks


@cpu_kernel
def find_splits(
    boost: BoostingContext,
    trees: RoundTrees,
    level: LevelNodes,
    histograms: Histogram,
    scratch: NodeScratch,
) -> None:
    """Record the best split of each node of a level, from `histograms[level_node, bin, kind]`."""
    params = boost.forest.params
    for level_node in range(level.trees.size):
        tree, index, histogram = (
            level.trees[level_node],
            level.indices[level_node],
            histograms[level_node],
        )
        node, groups = trees.nodes[tree, index], trees.interaction_groups[tree, index]
        if not node_may_split(params, node):
            continue
        quantized, best = quantized_params_of(boost, trees.gradient_bounds, tree), NO_SPLIT
        sample_node_features(boost, node, trees.in_tree[tree], groups, scratch.sampled)
        for feature in range(params.n_features):
            if scratch.sampled[feature]:
                sums, _ = _bins_to_scan(boost, node, feature, histogram, scratch)
                bins, before = range(sums.counts.size), GradientSums(0, 0, 0)
                best = max(
                    best, best_key_among(boost, quantized, node, feature, sums, bins, before)
                )
        if best != NO_SPLIT:
            feature = bin_split_of_key(params, best).feature
            sums, ranks = _bins_to_scan(boost, node, feature, histogram, scratch)
            record_best_split(params, node, best, sums, ranks, trees.category_bitsets[tree, index])
            record_path_gain(trees.nodes[tree], trees.orders[tree], index)


@cpu_kernel
def rank_splits(max_leaves: int, trees: RoundTrees, first_new: Int64Array) -> None:
    """Bring ranks up to date with the nodes from `first_new[tree]` on, and prune past the limit."""
    for tree in range(first_new.size):
        nodes, orders, n_nodes = trees.nodes[tree], trees.orders[tree], trees.n_nodes[tree]
        for index in range(n_nodes):
            if is_within_limit(max_leaves, nodes[index], orders[index]):
                others = range(first_new[tree] if index < first_new[tree] else 0, n_nodes)
                orders[index].rank += count_earlier_splits(nodes, orders, index, others)
            if not is_within_limit(max_leaves, nodes[index], orders[index]):
                nodes[index].child = 0


@cpu_kernel
def split_nodes(
    boost: BoostingContext, trees: RoundTrees, level: LevelNodes, smaller_sides: Int64Array
) -> None:
    """Create the children of a level's nodes, and write `smaller_sides[level_node]`."""
    params = boost.forest.params
    for level_node in range(level.trees.size):
        tree, index = level.trees[level_node], level.indices[level_node]
        nodes, orders, left = trees.nodes[tree], trees.orders[tree], trees.n_nodes[tree]
        smaller_sides[level_node] = NOT_SEARCHED
        if is_within_limit(params.max_leaves, nodes[index], orders[index]):
            quantized = quantized_params_of(boost, trees.gradient_bounds, tree)
            create_children(boost, quantized, nodes, trees.interaction_groups[tree], index, left)
            start_order(orders[left], index)
            start_order(orders[left + 1], index)
            trees.n_nodes[tree] += 2
            side = smaller_side(nodes[index])
            if node_may_split(params, nodes[left + 1 - side]):
                smaller_sides[level_node] = side
