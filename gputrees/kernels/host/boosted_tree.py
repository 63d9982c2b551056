"""Serial work on a boosted tree's nodes. It is small, so it runs here for every backend."""

import heapq
import math

import numpy as np
from numba import int64

from gputrees.kernels.jit.decorators import allocating_function, allocating_kernel
from gputrees.kernels.layout.arrays import Array
from gputrees.kernels.layout.boosting import IN_RANKS, BoostingContext, GradientSums, GrowingTree
from gputrees.kernels.layout.trees import IS_CATEGORICAL, LEAF_VALUE, SPLIT
from gputrees.kernels.rules.boosting.gain import (
    QuantizedParams,
    quantize_params,
    value_unit,
)
from gputrees.kernels.rules.boosting.nodes import (
    bin_split_of_node,
    heap_key,
    node_may_split,
    open_children,
    open_root,
)
from gputrees.kernels.rules.categorical import bitset_words
from gputrees.kernels.rules.split_key import (
    PartitionResult,
    pack_feature_flags,
    score_in,
    threshold_between,
)


@allocating_kernel
def quantized_params_for(
    boost: BoostingContext, largest_gradient: float, largest_hessian: float
) -> QuantizedParams:
    return quantize_params(boost, largest_gradient, largest_hessian)


@allocating_kernel
def open_nodes(
    boost: BoostingContext,
    quantized: QuantizedParams,
    growing: GrowingTree,
    parents: Array,
    first: int,
    root: tuple[int, int, int, int],
) -> Array:
    """Open the children of `parents` from `first` on; return whether each may split.

    If `first` is 0, open the root instead, from its tree's number and its sums.
    """
    if first == 0:
        open_root(boost, quantized, growing, root[0], GradientSums(root[1], root[2], root[3]))
    for place, parent in enumerate(parents):
        open_children(boost, quantized, growing, parent, first + 2 * place)
    new = growing.nodes[first : first + max(2 * parents.size, 1)]
    return np.array([node_may_split(boost.context.params, node) for node in new])


@allocating_kernel
def compact_overgrown(
    boost: BoostingContext,
    quantized: QuantizedParams,
    growing: GrowingTree,
    n_nodes: int,
    column: int,
) -> tuple[Array, Array, Array]:
    if boost.context.params.max_leaves:
        _prune_to_max_leaves(growing.nodes[:n_nodes], boost.context.params.max_leaves)
    return compact_tree(boost, quantized, growing, n_nodes, column)


@allocating_function
def _prune_to_max_leaves(nodes: Array, max_leaves: int) -> None:
    """Leave of an overgrown tree what best-first growth would have made."""
    kept, heap = np.zeros(nodes.size, np.bool_), [(*heap_key(nodes[0]), 0)]
    for _ in range(max_leaves - 1):
        while heap and not nodes[heap[0][2]].child:
            heapq.heappop(heap)
        if not heap:
            break
        index = heapq.heappop(heap)[2]
        kept[index] = True
        for child in range(nodes[index].child, nodes[index].child + 2):
            heapq.heappush(heap, (*heap_key(nodes[child]), child))
    for index in range(nodes.size):
        nodes[index].child *= kept[index]


@allocating_function
def _prune(nodes: Array, least_gain: float) -> None:
    """Cost-complexity pruning. Children come after their parents."""
    surplus = np.zeros(nodes.size)
    for index in range(nodes.size - 1, -1, -1):
        node = nodes[index]
        if node.child:
            below = surplus[node.child] + surplus[node.child + 1]
            surplus[index] = max(score_in(node.key) - least_gain + below, 0.0)
            node.child *= surplus[index] > 0


@allocating_function
def _left_to_right(nodes: Array) -> list[int]:
    """Leaf, split, leaf, ... leaf."""
    order, stack, index = [0][:0], [0][:0], 0
    while True:
        while nodes[index].child:
            stack.append(index)
            index = int64(nodes[index].child)
        order.append(index)
        if not stack:
            return order
        order.append(stack.pop())
        index = nodes[order[-1]].child + 1


@allocating_function
def compact_tree(
    boost: BoostingContext,
    quantized: QuantizedParams,
    growing: GrowingTree,
    n_nodes: int,
    column: int,
) -> tuple[Array, Array, Array]:
    """The tree's splits, shares and sets. Its leaves add to `column` of the raw scores."""
    context, nodes = boost.context, growing.nodes[:n_nodes]
    gain_unit = quantized.hessian_scale / quantized.gradient_scale / quantized.gradient_scale
    if boost.boosting.ccp_gain:
        _prune(nodes, boost.boosting.ccp_gain / gain_unit)
    order, links, n_words = _left_to_right(nodes), np.empty(n_nodes, np.int64), 0
    for place, index in enumerate(order):
        links[index] = (place + 1) // 2 if place & 1 else ~(place // 2)
    splits, leaf_values = (
        np.zeros(len(order) // 2 + 1, SPLIT),
        np.empty(len(order) // 2 + 1, LEAF_VALUE),
    )
    category_bitsets, n_rows = (
        np.empty(splits.size * growing.category_bitsets.shape[1], np.int64),
        0,
    )
    for index in order:
        node = nodes[index]
        if not node.child:
            leaf_value = leaf_values[~links[index]]
            leaf_value.value = node.value * value_unit(boost, quantized)
            leaf_value.output_flags, leaf_value.weight = (
                column << 1,
                node.count,
            )
            n_rows += leaf_value.weight
            continue
        split, bin_split = splits[links[index]], bin_split_of_node(context.params, node)
        split.left, split.right, split.rows_before = (
            links[node.child],
            links[node.child + 1],
            n_rows,
        )
        partition_result = PartitionResult(node.left_count, int64(node.gap), node.has_missing != 0)
        split.feature_flags = pack_feature_flags(bin_split, partition_result, node.count)
        split.gain = score_in(node.key) * gain_unit
        if node.gap == IN_RANKS:
            split.feature_flags, split.threshold = split.feature_flags | IS_CATEGORICAL, n_words
            for word in growing.category_bitsets[
                index, : bitset_words(boost.categories.counts[bin_split.feature])
            ]:
                category_bitsets[n_words] = word
                n_words += 1
        else:
            split.threshold = threshold_between(
                context.bin_edges, bin_split, partition_result.gap, 0.5
            )
    splits[0].threshold, splits[0].left, splits[0].rows_before = math.inf, links[0], n_rows
    return splits, leaf_values, category_bitsets[:n_words].copy()
