"""Turning a boosted tree's nodes into a fitted tree. It is little work, so the host does it."""

import math

import numpy as np
from numba import int64

from gputrees.kernels.jit.decorators import allocating_function, allocating_kernel
from gputrees.kernels.layout.arrays import Int64Array, RecordArray
from gputrees.kernels.layout.boosting import CATEGORICAL_GAP, BoostingContext
from gputrees.kernels.layout.level_wise import FinishedTrees
from gputrees.kernels.layout.trees import LEAF_VALUE, SPLIT, Tree
from gputrees.kernels.rules.boosting.gain import QuantizedParams, value_unit
from gputrees.kernels.rules.boosting.nodes import (
    bin_split_of_node,
    gain_unit,
    prune_weak_splits,
    quantized_params_of,
    write_raw_split,
)
from gputrees.kernels.rules.categorical import bitset_words
from gputrees.kernels.rules.split_key import score_in

TreeArrays = tuple[RecordArray, RecordArray, Int64Array]  # the fields of a `Tree`


def compact_trees(boost: BoostingContext, finished: FinishedTrees, first_column: int) -> list[Tree]:
    """Fitted trees. The first adds to that column of the raw scores, and so on in turn."""
    return [Tree(*arrays) for arrays in _compact_trees(boost, finished, first_column)]


@allocating_kernel
def _compact_trees(
    boost: BoostingContext, finished: FinishedTrees, first_column: int
) -> list[TreeArrays]:
    trees = []
    for tree, (start, stop) in enumerate(finished.node_ranges):
        quantized = quantized_params_of(boost, finished.gradient_bounds, tree)
        nodes, bitsets = finished.nodes[start:stop], finished.category_bitsets[start:stop]
        column = (first_column + tree) % boost.newton.n_trees
        trees.append(compact_tree(boost, quantized, nodes, bitsets, column))
    return trees


@allocating_function
def _left_to_right(nodes: RecordArray) -> list[int]:
    """The nodes that the root reaches: leaf, split, leaf, ... leaf."""
    order, stack, index = [], [], 0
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
    nodes: RecordArray,
    category_bitsets: Int64Array,
    column: int,
) -> TreeArrays:
    """Prune by `ccp_gain`, and number the rest. The leaves add to `column` of the raw scores."""
    if boost.newton.ccp_gain:
        prune_weak_splits(boost, quantized, nodes, np.empty(nodes.size))
    order, children = _left_to_right(nodes), np.empty(nodes.size, np.int64)
    for position, index in enumerate(order):
        children[index] = (position + 1) // 2 if position & 1 else ~(position // 2)
    n_leaves, n_rows, n_words = len(order) // 2 + 1, 0, 0
    splits, leaf_values = np.zeros(n_leaves, SPLIT), np.empty(n_leaves, LEAF_VALUE)
    words = np.empty(n_leaves * category_bitsets.shape[1], np.int64)
    for index in order:
        node = nodes[index]
        if not node.child:
            leaf = leaf_values[~children[index]]
            leaf.value = node.value * value_unit(boost, quantized)
            leaf.output_flags, leaf.weight = column << 1, node.count
            n_rows += node.count
            continue
        split = splits[children[index]]
        write_raw_split(boost, node, n_words, split)
        split.left, split.right = children[node.child], children[node.child + 1]
        split.rows_before, split.gain = n_rows, score_in(node.key) * gain_unit(quantized)
        if node.gap == CATEGORICAL_GAP:
            feature = bin_split_of_node(boost.forest.params, node).feature
            for word in range(bitset_words(boost.categories.counts[feature])):
                words[n_words] = category_bitsets[index, word]
                n_words += 1
    header = splits[0]
    header.threshold, header.left, header.rows_before = math.inf, children[0], n_rows
    return splits, leaf_values, words[:n_words].copy()
