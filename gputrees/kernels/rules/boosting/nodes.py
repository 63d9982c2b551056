"""The life of a boosted tree's node: opened, offered its best split, and split or left a leaf.

A tag's slot is the feature itself, so ties do not depend on the seed. `cells` holds one feature's
pairs, one after another.
"""

import math

from numba import int64

from gputrees.kernels.jit.decorators import inline_function
from gputrees.kernels.layout.arrays import Array, Record
from gputrees.kernels.layout.bins import MAX_BIN, MISSING_BIN, CategoricalInfo
from gputrees.kernels.layout.boosting import IN_RANKS, BoostingContext, GrowingTree
from gputrees.kernels.layout.forest import Node, TreeParams
from gputrees.kernels.rules.boosting.gain import Pair, QuantizedParams, node_value, rows_in
from gputrees.kernels.rules.categorical import (
    MAX_RANK,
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
    sums: Pair,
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
    boost: BoostingContext, quantized: QuantizedParams, growing: GrowingTree, index: int, sums: Pair
) -> None:
    node, context = growing.nodes[index], boost.context
    node.gradient, node.hessian = sums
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
    parent.child, left = first, (parent.left_gradient, parent.left_hessian)
    for side in range(2):
        child = growing.nodes[first + side]
        child.depth, child.seed = parent.depth + 1, random_bits(parent.seed, side)
        child.lower, child.upper = parent.lower, parent.upper
        for word in range(growing.interaction_groups.shape[1]):
            growing.interaction_groups[first + side, word] = (
                growing.interaction_groups[index, word] & boost.interaction_groups[feature, word]
            )
        right = (parent.gradient - left[0], parent.hessian - left[1])
        _open(boost, quantized, growing, first + side, right if side else left)
    a, b = growing.nodes[first], growing.nodes[first + 1]
    direction = boost.context.monotonic_cst[feature]
    (a.lower, a.upper), (b.lower, b.upper) = child_bounds(
        (parent.lower, parent.upper), direction, (a.value, b.value)
    )


@inline_function
def node_may_split(params: TreeParams, quantized: QuantizedParams, node: Record) -> bool:
    return (
        rows_in(quantized, node.hessian) >= params.min_samples_split
        and node.depth < params.max_depth
    )


@inline_function
def heap_key(node: Record) -> tuple[int, int]:
    """Under a limit on leaves, the least goes first: the greatest gain, then the least seed."""
    return -(node.key >> 32), node.seed


@inline_function
def rank_pairs(
    categories: CategoricalInfo,
    quantized: QuantizedParams,
    tested: tuple[Record, int],
    cells: Array,
    room: tuple[Array, Array, Array],
) -> bool:
    """Merge a node's cells of a feature by rank, if it has ranks, into the last of `room`."""
    (node, feature), (tallies, ranks, merged) = tested, room
    forest_node, n_bins = (
        _as_forest_node(node.seed, rows_in(quantized, node.hessian)),
        categories.counts[feature] + 1,
    )
    if not may_rank(categories, forest_node, feature):
        return False
    shift = quantized.count_bits + max(bit_length(node.hessian >> quantized.count_bits) - 30, 0)
    for bin_index in range(n_bins):
        hessian = cells[2 * bin_index + 1]
        weight = max(hessian >> shift, 1) if hessian else 0
        tallies[bin_index, 0] = sample_of(rows_in(quantized, hessian), weight)
        tallies[bin_index, 1] = cells[2 * bin_index]
    # Every round would fit the same noise again, so many categories need more rows than in a
    # forest.
    least_rows = max(
        min_category_rows(categories, forest_node, feature), categories.counts[feature] >> 4
    )
    ranking = order_categories(
        False,
        forest_node,
        feature,
        summarize_categories(tallies, range(1, n_bins), least_rows),
        least_rows,
    )
    if not ranking.span > 0:
        return False
    for cell in range(2 * (MAX_RANK + 1)):
        merged[cell] = 0
    for bin_index in range(n_bins):
        ranks[bin_index] = rank = category_rank(ranking, tallies, bin_index)
        merged[2 * rank] += cells[2 * bin_index]
        merged[2 * rank + 1] += cells[2 * bin_index + 1]
    return True


@inline_function
def record_best_split(
    params: TreeParams, node: Record, key: int, cells: Array, ranks: Array, words: Array
) -> None:
    """Record in `node` the split that `key` names. `ranks` is empty unless `cells` are by rank."""
    node.key = key
    bin_split, gradient, hessian, gap = bin_split_of_node(params, node), 0, 0, 0
    for bin_index in range(cells.size >> 1):
        if bin_goes_left(bin_split, bin_index):
            gradient, hessian = gradient + cells[2 * bin_index], hessian + cells[2 * bin_index + 1]
        elif bin_index != MISSING_BIN and cells[2 * bin_index + 1]:
            gap = bin_index - bin_split.bin_threshold - 1
            break
    node.left_gradient, node.left_hessian, node.has_missing = gradient, hessian, cells[1] != 0
    node.gap = IN_RANKS if ranks.size and bin_split.bin_threshold != MAX_BIN else gap
    for index in range(bitset_words(ranks.size - 1) if node.gap == IN_RANKS else 0):
        words[index] = bitset_word(ranks, bin_split, index)


@inline_function
def node_sends_left(bin_split: BinSplit, node: Record, words: Array, bin_index: int) -> bool:
    if node.gap == IN_RANKS and bin_index != MISSING_BIN:
        return (words[(bin_index - 1) >> 6] >> ((bin_index - 1) & 63)) & 1 == 1
    return bin_goes_left(bin_split, int64(bin_index))
