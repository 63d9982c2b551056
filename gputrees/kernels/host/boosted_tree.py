"""Turning a boosted tree's nodes into a fitted tree. It is little work, so the host does it."""

import itertools
import math

import numpy as np
from numba import int64

from gputrees.kernels.jit.decorators import cpu_kernel, inline_function
from gputrees.kernels.layout.arrays import START, STOP, Float64Array, Int64Array, RecordArray
from gputrees.kernels.layout.boosting import CATEGORICAL_GAP, BoostingContext
from gputrees.kernels.layout.level_wise import FinishedTrees
from gputrees.kernels.layout.trees import (
    FIRST_BITSET_WORD,
    FIRST_LEAF_VALUE,
    FIRST_SPLIT,
    LEAF_VALUE,
    SPLIT,
    Tree,
    Trees,
)
from gputrees.kernels.rules.boosting.gain import QuantizedParams, gain_divisor, value_unit
from gputrees.kernels.rules.boosting.nodes import (
    bin_split_of_node,
    gain_unit,
    prune_weak_splits,
    quantized_params_of,
    write_raw_split,
)
from gputrees.kernels.rules.categorical import bitset_words
from gputrees.kernels.rules.split_key import score_in


def compact_trees(boost: BoostingContext, finished: FinishedTrees, first_column: int) -> list[Tree]:
    """Fitted trees. The first adds to that column of the raw scores, and so on in turn."""
    n_nodes = finished.node_ranges[:, 1] - finished.node_ranges[:, 0]
    most_leaves, most_nodes = (n_nodes.sum() + len(n_nodes)) // 2, n_nodes.max(initial=0)
    out = Trees(
        np.zeros(most_leaves, SPLIT),
        np.empty(most_leaves, LEAF_VALUE),
        np.empty(most_leaves * finished.category_bitsets.shape[1], np.int64),
        np.zeros((len(n_nodes) + 1, 3), np.int64),
    )
    scratch = np.empty((2, most_nodes), np.int64)
    _compact_trees(boost, finished, first_column, scratch, np.empty(most_nodes), out)
    splits, leaf_values, words, offsets = out
    words = words[: offsets[-1, FIRST_BITSET_WORD]].copy()
    return [
        Tree(splits[first:stop], leaf_values[first:stop], words[first_word:stop_word])
        for (first, _, first_word), (stop, _, stop_word) in itertools.pairwise(offsets.tolist())
    ]


def leaf_numbers(nodes: RecordArray) -> Int64Array:
    """The indices of a grown tree's leaves, from left to right."""
    scratch = np.empty((2, len(nodes)), np.int64)
    return scratch[1, : _list_nodes(nodes, scratch) : 2]


@cpu_kernel
def _list_nodes(nodes: RecordArray, scratch: Int64Array) -> int:
    """Order a tree's nodes from left to right in `scratch[2, node]`; return their number."""
    return _left_to_right(nodes, scratch[0], scratch[1])


@cpu_kernel
def _compact_trees(
    boost: BoostingContext,
    finished: FinishedTrees,
    first_column: int,
    scratch: Int64Array,
    surplus: Float64Array,
    out: Trees,
) -> None:
    """Prune by `ccp_gain`, and write the rest to `out`. The scratch is [2, node] and [node]."""
    order, children, offsets = scratch[0], scratch[1], out.offsets
    for tree in range(len(finished.node_ranges)):
        start, stop = finished.node_ranges[tree, START], finished.node_ranges[tree, STOP]
        nodes, bitsets = finished.nodes[start:stop], finished.category_bitsets[start:stop]
        quantized = quantized_params_of(boost, finished.gradient_bounds, tree)
        if boost.newton.ccp_gain:
            prune_weak_splits(boost, quantized, nodes, surplus)
        n_kept = _left_to_right(nodes, children, order)
        for position in range(n_kept):
            children[order[position]] = (position + 1) // 2 if position & 1 else ~(position // 2)
        first, first_word = offsets[tree, FIRST_SPLIT], offsets[tree, FIRST_BITSET_WORD]
        room = Tree(out.splits[first:], out.leaf_values[first:], out.category_bitsets[first_word:])
        column = (first_column + tree) % boost.newton.n_trees
        n_words = _write_tree(
            boost, quantized, nodes, bitsets, order[:n_kept], children, column, room
        )
        offsets[tree + 1, FIRST_SPLIT] = offsets[tree + 1, FIRST_LEAF_VALUE] = (
            first + n_kept // 2 + 1
        )
        offsets[tree + 1, FIRST_BITSET_WORD] = first_word + n_words


@inline_function
def _left_to_right(nodes: RecordArray, stack: Int64Array, order: Int64Array) -> int:
    """List the nodes that the root reaches: leaf, split, leaf, ... leaf. Returns how many."""
    count = depth = index = 0
    while True:
        while nodes[index].child:
            stack[depth] = index
            depth, index = depth + 1, int64(nodes[index].child)
        order[count] = index
        if not depth:
            return count + 1
        depth -= 1
        order[count + 1] = stack[depth]
        count, index = count + 2, nodes[stack[depth]].child + 1


@inline_function
def _write_tree(
    boost: BoostingContext,
    quantized: QuantizedParams,
    nodes: RecordArray,
    category_bitsets: Int64Array,
    order: Int64Array,
    children: Int64Array,
    column: int,
    out: Tree,
) -> int:
    """`children[node]` is what its parent calls it. Returns how many words the bitsets took."""
    n_rows = n_words = 0
    for index in order:
        node = nodes[index]
        if not node.child:
            leaf = out.leaf_values[~children[index]]
            leaf.value = node.value * value_unit(boost, quantized)
            leaf.output_flags, leaf.weight = column << 1, node.count
            n_rows += node.count
            continue
        split = out.splits[children[index]]
        write_raw_split(boost, node, n_words, split)
        split.left, split.right = children[node.child], children[node.child + 1]
        split.rows_before, split.gain = n_rows, score_in(node.key) * gain_unit(quantized)
        if quantized.split_randomness:
            split.gain *= gain_divisor(quantized, node, node.left_count)
        if node.gap == CATEGORICAL_GAP:
            feature = bin_split_of_node(boost.forest.params, node).feature
            for word in range(bitset_words(boost.categories.counts[feature])):
                out.category_bitsets[n_words] = category_bitsets[index, word]
                n_words += 1
    header = out.splits[0]
    header.threshold, header.left, header.rows_before = math.inf, children[0], n_rows
    return n_words
