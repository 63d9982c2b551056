"""The life of a boosted tree's node: opened, offered its best split, and split or left a leaf.

A candidate's feature rank is the feature itself, so ties do not depend on the seed.
"""

import math

from numba import int64, uint64

from gputrees.kernels.jit.decorators import inline_function
from gputrees.kernels.layout.arrays import Array, Record
from gputrees.kernels.layout.bins import MAX_BIN, MISSING_BIN
from gputrees.kernels.layout.boosting import (
    IN_RANKS,
    BoostingContext,
    FeatureHistogram,
    GradientSums,
    GrowingTree,
)
from gputrees.kernels.layout.forest import Node, TreeParams
from gputrees.kernels.rules.boosting.gain import QuantizedParams, node_value
from gputrees.kernels.rules.categorical import (
    bitset_word,
    bitset_words,
    category_rank,
    may_rank,
    min_category_rows,
    order_categories,
    summarize_categories,
)
from gputrees.kernels.rules.forest_nodes import sample_of
from gputrees.kernels.rules.monotonic import child_bounds
from gputrees.kernels.rules.primitives import bit_length
from gputrees.kernels.rules.random import OUTPUT_COUNTER, feature_at, random_bits, root_seed
from gputrees.kernels.rules.split_key import (
    NO_SPLIT,
    BinSplit,
    bin_goes_left,
    decode_split_on,
    feature_rank_in,
)


@inline_function
def _as_forest_node(seed: int, n_rows: int) -> Node:
    return Node(0, n_rows, 0, 0, 0, 0, seed, 0.0, 0)


@inline_function
def open_root(
    boost: BoostingContext,
    quantized: QuantizedParams,
    growing: GrowingTree,
    number: int,
    sums: GradientSums,
) -> None:
    root, context = growing.nodes[0], boost.context
    root.depth = 0
    root.seed = root_seed(context.sampling, number)
    root.lower = -math.inf
    root.upper = math.inf
    tree = _as_forest_node(random_bits(root.seed, OUTPUT_COUNTER), 0)
    for slot in range(context.params.n_features):
        growing.in_tree[feature_at(context, tree, slot)] = slot < boost.boosting.tree_features
    for word in range(growing.interaction_groups.shape[1]):
        growing.interaction_groups[0, word] = -1
    _open(boost, quantized, growing, 0, sums)


@inline_function
def _open(
    boost: BoostingContext,
    quantized: QuantizedParams,
    growing: GrowingTree,
    index: int,
    sums: GradientSums,
) -> None:
    node, context = growing.nodes[index], boost.context
    node.gradient, node.hessian, node.count = sums
    node.key, node.child, node.value = NO_SPLIT, 0, node_value(quantized, node)
    forest_node, n_drawn = _as_forest_node(node.seed, 0), 0
    for slot in range(context.params.n_features):
        feature = feature_at(context, forest_node, slot)
        interacts = growing.interaction_groups.shape[1] == 0
        for word in range(growing.interaction_groups.shape[1]):
            interacts |= (
                growing.interaction_groups[index, word] & boost.interaction_groups[feature, word]
            ) != 0
        drawn = interacts & growing.in_tree[feature] & (n_drawn < context.params.max_features)
        growing.drawn[index, feature] = drawn
        n_drawn += drawn


@inline_function
def bin_split_of_node(params: TreeParams, node: Record) -> BinSplit:
    return decode_split_on(params, node.key, feature_rank_in(params, node.key))


@inline_function
def open_children(
    boost: BoostingContext, quantized: QuantizedParams, growing: GrowingTree, index: int, first: int
) -> None:
    parent, feature = (
        growing.nodes[index],
        feature_rank_in(boost.context.params, growing.nodes[index].key),
    )
    parent.child = first
    left = GradientSums(parent.left_gradient, parent.left_hessian, parent.left_count)
    right = GradientSums(
        parent.gradient - left.gradient, parent.hessian - left.hessian, parent.count - left.count
    )
    for side in range(2):
        child = growing.nodes[first + side]
        child.depth, child.seed = parent.depth + 1, random_bits(parent.seed, side)
        child.lower, child.upper = parent.lower, parent.upper
        for word in range(growing.interaction_groups.shape[1]):
            growing.interaction_groups[first + side, word] = (
                growing.interaction_groups[index, word] & boost.interaction_groups[feature, word]
            )
        _open(boost, quantized, growing, first + side, right if side else left)
    a, b = growing.nodes[first], growing.nodes[first + 1]
    direction = boost.context.monotonic_cst[feature]
    (a.lower, a.upper), (b.lower, b.upper) = child_bounds(
        (parent.lower, parent.upper), direction, (a.value, b.value)
    )


@inline_function
def node_may_split(params: TreeParams, node: Record) -> bool:
    return node.count >= params.min_samples_split and node.depth < params.max_depth


@inline_function
def heap_key(node: Record) -> tuple[int, int]:
    """Under a limit on leaves, the least goes first: the greatest gain, then the least seed."""
    return -(node.key >> 32), node.seed


@inline_function
def sums_in(histogram: FeatureHistogram, bin_index: int) -> GradientSums:
    """The sums of one bin."""
    return GradientSums(
        histogram.gradients[bin_index],
        histogram.hessians[bin_index] >> histogram.hessian_shift,
        histogram.counts[bin_index] & histogram.count_mask,
    )


@inline_function
def rank_categories(
    boost: BoostingContext,
    node: Record,
    feature: int,
    histogram: FeatureHistogram,
    tallies: Array,
    ranks: Array,
) -> bool:
    """Write `ranks[bin]` for a categorical feature; False if this node does not rank it."""
    categories = boost.categories
    forest_node, n_bins = _as_forest_node(node.seed, node.count), categories.counts[feature] + 1
    if not may_rank(categories, forest_node, feature):
        return False
    shift = max(bit_length(node.hessian) - 30, 0)
    for bin_index in range(n_bins):
        sums = sums_in(histogram, uint64(bin_index))
        weight = max(sums.hessian >> shift, 1) if sums.count else 0
        tallies[bin_index, 0] = sample_of(sums.count, weight)
        tallies[bin_index, 1] = sums.gradient
    # Every round would fit the same noise again, so many categories need more rows than in a
    # forest.
    least_rows = max(
        min_category_rows(categories, forest_node, feature), categories.counts[feature] >> 4
    )
    least_rows = min(least_rows, boost.trusted_category_rows[feature])
    ranking = order_categories(
        False,
        forest_node,
        feature,
        summarize_categories(tallies, range(1, n_bins), least_rows),
        least_rows,
    )
    if not ranking.span > 0:
        return False
    for bin_index in range(n_bins):
        ranks[bin_index] = category_rank(ranking, tallies, bin_index)
    return True


@inline_function
def record_best_split(
    params: TreeParams,
    node: Record,
    key: int,
    histogram: FeatureHistogram,
    ranks: Array,
    words: Array,
) -> None:
    """Record in `node` the split that `key` names. `ranks` is empty unless the bins are ranks."""
    node.key = key
    bin_split = bin_split_of_node(params, node)
    gradient = hessian = count = gap = 0
    for bin_index in range(histogram.counts.size):
        sums = sums_in(histogram, uint64(bin_index))
        if bin_goes_left(bin_split, bin_index):
            gradient += sums.gradient
            hessian += sums.hessian
            count += sums.count
        elif bin_index != MISSING_BIN and sums.count:
            gap = bin_index - bin_split.bin_threshold - 1
            break
    node.left_gradient, node.left_hessian, node.left_count = gradient, hessian, count
    node.has_missing = sums_in(histogram, MISSING_BIN).count != 0
    node.gap = IN_RANKS if ranks.size and bin_split.bin_threshold != MAX_BIN else gap
    for index in range(bitset_words(ranks.size - 1) if node.gap == IN_RANKS else 0):
        words[index] = bitset_word(ranks, bin_split, index)


@inline_function
def node_sends_left(bin_split: BinSplit, node: Record, words: Array, bin_index: int) -> bool:
    if node.gap == IN_RANKS and bin_index != MISSING_BIN:
        return (words[(bin_index - 1) >> 6] >> ((bin_index - 1) & 63)) & 1 == 1
    return bin_goes_left(bin_split, int64(bin_index))
