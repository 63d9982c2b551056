"""A boosted tree's nodes: their creation, the features they may use, and their splits.

A candidate's feature rank is the feature itself, so ties do not depend on the seed. Where a rule
takes a `range`, a CPU thread passes all of it and each CUDA thread a part.
"""

import math

from numba import int64, uint64

from gputrees.kernels.jit.decorators import inline_function
from gputrees.kernels.layout.arrays import (
    BoolArray,
    Float64Array,
    Int64Array,
    Record,
    RecordArray,
)
from gputrees.kernels.layout.bins import MISSING_BIN
from gputrees.kernels.layout.boosting import (
    CATEGORICAL_GAP,
    GRADIENT,
    HESSIAN,
    BoostingContext,
    GradientSums,
    GrowingTree,
)
from gputrees.kernels.layout.forest import Node, TreeParams
from gputrees.kernels.layout.trees import IS_CATEGORICAL
from gputrees.kernels.rules.boosting.gain import QuantizedParams, node_value, quantize_params
from gputrees.kernels.rules.monotonic import child_bounds
from gputrees.kernels.rules.random import OUTPUT_COUNTER, feature_at, random_bits, root_seed
from gputrees.kernels.rules.routing import category_bit
from gputrees.kernels.rules.split_key import (
    NO_SPLIT,
    BinSplit,
    PartitionResult,
    bin_goes_left,
    decode_split_on,
    feature_rank_in,
    pack_feature_flags,
    score_in,
    threshold_between,
)


@inline_function
def quantized_params_of(
    boost: BoostingContext, gradient_bounds: Float64Array, tree: int
) -> QuantizedParams:
    """A tree's scales, from `gradient_bounds[tree, gradient or hessian]`."""
    return quantize_params(boost, gradient_bounds[tree, GRADIENT], gradient_bounds[tree, HESSIAN])


@inline_function
def as_forest_node(seed: int, n_rows: int) -> Node:
    """A stand-in node for the forests' rules that boosting calls, which read only these fields."""
    return Node(0, n_rows, 0, 0, 0, 0, seed, 0.0, 0)


@inline_function
def _make_leaf(quantized: QuantizedParams, node: Record, sums: GradientSums) -> None:
    node.gradient, node.hessian, node.count = sums
    node.key, node.child, node.value = NO_SPLIT, 0, node_value(quantized, node)


@inline_function
def create_root(
    boost: BoostingContext,
    quantized: QuantizedParams,
    root: Record,
    interaction_groups: Int64Array,
    tree_number: int,
    sums: GradientSums,
) -> None:
    """Write a root's record, and its `interaction_groups[word]`."""
    root.depth, root.seed = 0, root_seed(boost.forest.sampling, tree_number)
    root.lower, root.upper = -math.inf, math.inf
    for word in range(interaction_groups.size):
        interaction_groups[word] = -1
    _make_leaf(quantized, root, sums)


@inline_function
def create_children(
    boost: BoostingContext,
    quantized: QuantizedParams,
    nodes: RecordArray,
    interaction_groups: Int64Array,
    index: int,
    left: int,
) -> None:
    """Split `nodes[index]` into `left` and `left + 1`, in `interaction_groups[node, word]` too."""
    parent = nodes[index]
    parent.child, feature = left, feature_rank_in(boost.forest.params, parent.key)
    left_sums = GradientSums(parent.left_gradient, parent.left_hessian, parent.left_count)
    right_sums = GradientSums(
        parent.gradient - left_sums.gradient,
        parent.hessian - left_sums.hessian,
        parent.count - left_sums.count,
    )
    for side in range(2):
        child = nodes[left + side]
        child.depth, child.seed = parent.depth + 1, random_bits(parent.seed, side)
        child.lower, child.upper = parent.lower, parent.upper
        for word in range(interaction_groups.shape[1]):
            groups = interaction_groups[index, word] & boost.interaction_groups[feature, word]
            interaction_groups[left + side, word] = groups
        _make_leaf(quantized, child, right_sums if side else left_sums)
    first, second = nodes[left], nodes[left + 1]
    direction = boost.forest.monotonic_cst[feature]
    (first.lower, first.upper), (second.lower, second.upper) = child_bounds(
        (parent.lower, parent.upper), direction, (first.value, second.value)
    )


@inline_function
def node_may_split(params: TreeParams, node: Record) -> bool:
    """Whether a node is large and shallow enough to be searched."""
    return node.count >= params.min_samples_split and node.depth < params.max_depth


@inline_function
def smaller_side(node: Record) -> int:
    """The child with fewer rows: 0 for left, 1 for right. The other's histogram is a difference."""
    return int64(2 * node.left_count > node.count)


@inline_function
def sample_tree_features(
    boost: BoostingContext, root: Record, feature_ranks: range, in_tree: BoolArray
) -> None:
    """Write `in_tree[feature]`: a tree takes the first features of a random order."""
    tree = as_forest_node(random_bits(root.seed, OUTPUT_COUNTER), 0)
    for rank in feature_ranks:
        in_tree[feature_at(boost.forest, tree, rank)] = rank < boost.newton.tree_features


@inline_function
def feature_of_rank(boost: BoostingContext, node: Record, rank: int) -> int:
    """The feature at a rank of the node's own random order."""
    return feature_at(boost.forest, as_forest_node(node.seed, 0), rank)


@inline_function
def may_use_feature(
    boost: BoostingContext, in_tree: BoolArray, interaction_groups: Int64Array, feature: int
) -> bool:
    """Whether the tree has a feature, and it is in one of a node's `interaction_groups[word]`."""
    interacts = interaction_groups.size == 0
    for word in range(interaction_groups.size):
        interacts |= (interaction_groups[word] & boost.interaction_groups[feature, word]) != 0
    return interacts & in_tree[feature]


@inline_function
def sample_node_features(
    boost: BoostingContext,
    node: Record,
    in_tree: BoolArray,
    interaction_groups: Int64Array,
    sampled: BoolArray,
) -> None:
    """Write `sampled[feature]`: a node takes the first `max_features` that it may use."""
    params, n_sampled = boost.forest.params, 0
    if params.max_features >= boost.newton.tree_features and not interaction_groups.size:
        for feature in range(params.n_features):
            sampled[uint64(feature)] = in_tree[uint64(feature)]
        return
    for rank in range(params.n_features):
        feature = feature_of_rank(boost, node, rank)
        is_allowed = may_use_feature(boost, in_tree, interaction_groups, feature)
        sampled[feature] = is_sampled = is_allowed & (n_sampled < params.max_features)
        n_sampled += is_sampled


@inline_function
def open_root(
    boost: BoostingContext,
    quantized: QuantizedParams,
    tree: GrowingTree,
    tree_number: int,
    sums: GradientSums,
) -> None:
    """Create a root, and sample the features of its tree and its own."""
    root, groups = tree.nodes[0], tree.interaction_groups[0]
    create_root(boost, quantized, root, groups, tree_number, sums)
    sample_tree_features(boost, root, range(tree.in_tree.size), tree.in_tree)
    sample_node_features(boost, root, tree.in_tree, groups, tree.sampled[0])


@inline_function
def open_children(
    boost: BoostingContext, quantized: QuantizedParams, tree: GrowingTree, index: int, left: int
) -> None:
    """Create a node's children, and sample their features."""
    create_children(boost, quantized, tree.nodes, tree.interaction_groups, index, left)
    for child in range(left, left + 2):
        groups = tree.interaction_groups[child]
        sample_node_features(boost, tree.nodes[child], tree.in_tree, groups, tree.sampled[child])


@inline_function
def bin_split_of_key(params: TreeParams, key: int) -> BinSplit:
    """The split that the low half of a split key names."""
    return decode_split_on(params, key, feature_rank_in(params, key))


@inline_function
def bin_split_of_node(params: TreeParams, node: Record) -> BinSplit:
    """The node's best split."""
    return bin_split_of_key(params, node.key)


@inline_function
def split_sends_left(
    bin_split: BinSplit, is_categorical: bool, bitset: Int64Array, bin_index: int
) -> bool:
    """Whether a bin goes left: by `bitset[word]` in a split on a set of categories."""
    if is_categorical and bin_index != MISSING_BIN:
        return category_bit(bitset, 0, bin_index - 1) == 1
    return bin_goes_left(bin_split, int64(bin_index))


@inline_function
def node_sends_left(bin_split: BinSplit, node: Record, bitset: Int64Array, bin_index: int) -> bool:
    """`split_sends_left`, for the node's best split."""
    return split_sends_left(bin_split, node.gap == CATEGORICAL_GAP, bitset, bin_index)


@inline_function
def write_raw_split(boost: BoostingContext, node: Record, first_word: int, split: Record) -> None:
    """Give a SPLIT the node's test of a raw value. Its bitset, if any, is at `first_word`."""
    bin_split = bin_split_of_node(boost.forest.params, node)
    partition = PartitionResult(node.left_count, int64(node.gap), node.has_missing != 0)
    flags = pack_feature_flags(bin_split, partition, node.count)
    if node.gap == CATEGORICAL_GAP:
        split.feature_flags, split.threshold = flags | IS_CATEGORICAL, first_word
    else:
        split.feature_flags = flags
        split.threshold = threshold_between(boost.forest.bin_edges, bin_split, partition.gap, 0.5)


@inline_function
def gain_unit(quantized: QuantizedParams) -> float:
    """The decrease in loss for each unit of the gain in a split key."""
    return quantized.hessian_scale / quantized.gradient_scale / quantized.gradient_scale


@inline_function
def prune_weak_splits(
    boost: BoostingContext, quantized: QuantizedParams, nodes: RecordArray, surplus: Float64Array
) -> None:
    """Cost-complexity pruning, with `surplus[node]` as scratch. Children follow their parents."""
    least_gain = boost.newton.ccp_gain / gain_unit(quantized)
    for index in range(nodes.size - 1, -1, -1):
        node, surplus[index] = nodes[index], 0.0
        if node.child:
            below = surplus[node.child] + surplus[node.child + 1]
            surplus[index] = max(score_in(node.key) - least_gain + below, 0.0)
            if not surplus[index] > 0:
                node.child = 0
