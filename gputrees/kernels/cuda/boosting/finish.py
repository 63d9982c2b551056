"""The end of a batch: its trees are pruned, stored for the host, and added to the raw scores."""

from typing import NamedTuple

import numpy as np
from numba import int64, uint64

from gputrees.kernels.cuda.boosting.gradients import MID_ROUND
from gputrees.kernels.cuda.boosting.partition import StridedBins, next_node
from gputrees.kernels.cuda.boosting.state import (
    FINISHING,
    GROWING,
    IDLE,
    NEEDS_NODES,
    NEEDS_STORAGE,
    NOT_SAMPLED,
    STARTING,
    Nodes,
    RowState,
    Splits,
    is_in_phase,
    items_of_thread,
    tree_of_block,
)
from gputrees.kernels.cuda.compiler import Kernel, cuda, device_function, kernel
from gputrees.kernels.layout.arrays import (
    Float64Array,
    Int64Array,
    Record,
    RecordArray,
    UInt32Array,
    ValueArray,
)
from gputrees.kernels.layout.boosting import BOOSTING_NODE, BoostingContext
from gputrees.kernels.layout.forest import TreeParams
from gputrees.kernels.layout.level_wise import FinishedTrees
from gputrees.kernels.rules.boosting.best_first import is_within_limit
from gputrees.kernels.rules.boosting.gain import value_unit
from gputrees.kernels.rules.boosting.nodes import (
    prune_weak_splits,
    quantized_params_of,
    write_raw_split,
)
from gputrees.kernels.rules.routing import next_child

_FINISHING_THREADS = 1024
_NODE_WORDS = BOOSTING_NODE.itemsize // 8  # Numba would copy a record a byte at a time


class Predictions(NamedTuple):
    """The finished trees of a batch, as rows are walked through them."""

    roots: Int64Array  # [tree]: as a child
    splits: RecordArray  # [tree, node]: SPLIT. A child is a node, or ~node for a leaf.
    category_bitsets: Int64Array  # [tree, word]: the memory of `Splits.category_bitsets`
    values: Float64Array  # [tree, node]: of the leaf that it is, or that it was pruned into


@device_function
def _count_trees(progress: Record, states: RecordArray, n_columns: int) -> int:
    return min(states.size, n_columns - progress.first_column)


@kernel(threads=1)
def check_batch(
    progress: RecordArray,
    n_columns: int,
    states: RecordArray,
    max_nodes: int,
    finished: FinishedTrees,
    ended_round: Int64Array,
) -> None:
    """Enter the phase FINISHING if no tree is growing, and `finished` has room for them all."""
    now, ended_round[0] = progress[0], MID_ROUND
    if now.phase == IDLE:
        return
    now.phase, now.n_replays = GROWING, now.n_replays + 1
    n_trees, n_nodes, is_growing = _count_trees(now, states, n_columns), now.n_stored_nodes, False
    for tree in range(n_trees):
        state, span = states[tree], finished.node_ranges[now.n_stored_trees + tree]
        span[0], span[1] = n_nodes, n_nodes + state.n_nodes
        n_nodes += state.n_nodes
        if state.is_growing:
            is_growing = True
            if state.n_nodes + 2 > max_nodes:
                now.needs = NEEDS_NODES
    if is_growing:
        return
    if n_nodes > finished.nodes.size:
        now.needs = NEEDS_STORAGE
    else:
        now.phase, now.n_stored_nodes = FINISHING, n_nodes
        if now.first_column + n_trees == n_columns:
            ended_round[0] = now.round - now.first_round


@device_function
def _as_child(records: RecordArray, index: int) -> int:
    return int64(index) if records[index].child else ~int64(index)


@device_function
def _leaf_above(records: RecordArray, orders: RecordArray, index: int) -> int:
    """The highest ancestor whose split was pruned, or the node itself if there is none."""
    leaf = ancestor = int64(index)
    while ancestor:
        ancestor = int64(orders[ancestor].parent)
        if not records[ancestor].child:
            leaf = ancestor
    return leaf


@kernel(threads=_FINISHING_THREADS, resident_blocks=1)
def finish_trees(
    progress: RecordArray,
    boost: BoostingContext,
    gradient_bounds: Float64Array,
    nodes: Nodes,
    predictions: Predictions,
    finished: FinishedTrees,
) -> None:
    """A block prunes a tree, writes its `predictions`, and copies it to `finished`."""
    tree, max_leaves = tree_of_block(), boost.forest.params.max_leaves
    if not is_in_phase(progress[0], FINISHING, tree, boost.newton.n_trees):
        return
    stored = progress[0].n_stored_trees + tree
    first, stop = finished.node_ranges[stored, 0], finished.node_ranges[stored, 1]
    n_nodes = stop - first
    records, orders, values = nodes.records[tree], nodes.orders[tree], predictions.values[tree]
    quantized = quantized_params_of(boost, gradient_bounds, tree)
    for index in range(cuda.threadIdx.x, n_nodes, _FINISHING_THREADS):
        if not is_within_limit(max_leaves, records[index], orders[index]):
            records[index].child = 0
    cuda.syncthreads()
    if cuda.threadIdx.x == 0:
        for kind in range(2):
            finished.gradient_bounds[stored, kind] = gradient_bounds[tree, kind]
        if boost.newton.ccp_gain:
            prune_weak_splits(boost, quantized, records[:n_nodes], values)
    cuda.syncthreads()
    n_words = finished.category_bitsets.shape[1]
    prunes = max_leaves > 0 or boost.newton.ccp_gain > 0
    predictions.roots[tree] = _as_child(records, 0)
    for index in range(cuda.threadIdx.x, n_nodes, _FINISHING_THREADS):
        node, leaf = records[index], _leaf_above(records, orders, index) if prunes else index
        values[index] = records[leaf].value * value_unit(boost, quantized)
        if node.child:
            split = predictions.splits[tree, index]
            write_raw_split(boost, node, index * n_words, split)
            split.left = _as_child(records, node.child)
            split.right = _as_child(records, node.child + 1)
    source, target = records.view(np.int64), finished.nodes.view(np.int64)[first * _NODE_WORDS :]
    for word in range(cuda.threadIdx.x, n_nodes * _NODE_WORDS, _FINISHING_THREADS):
        target[word] = source[word]
    for word in range(cuda.threadIdx.x, n_nodes * n_words, _FINISHING_THREADS):
        index, offset = divmod(word, n_words)
        finished.category_bitsets[first + index, offset] = predictions.category_bitsets[tree, word]


@Kernel
def add_to_sampled_rows(
    progress: RecordArray,
    params: TreeParams,
    table: StridedBins,
    splits: Splits,
    row_nodes: UInt32Array,
    values: Float64Array,
    raw: Float64Array,
) -> None:
    """Add `values[tree, node]` to `raw[column, row]`. The last step has not yet moved the rows."""
    tree = tree_of_block()
    if not is_in_phase(progress[0], FINISHING, tree, raw.shape[0]):
        return
    scores = raw[progress[0].first_column + tree]
    for row in items_of_thread(scores.size):
        node = row_nodes[tree, uint64(row)]
        if node != NOT_SAMPLED:
            leaf = next_node(params, table, splits, tree, node, row)
            scores[uint64(row)] += values[tree, uint64(leaf)]


@Kernel
def add_to_other_rows(
    progress: RecordArray,
    predictions: Predictions,
    row_nodes: UInt32Array,
    is_training: bool,
    features: ValueArray,
    raw: Float64Array,
) -> None:
    """Walk `features[row]` through each tree, and add its leaf to `raw[column, row]`.

    These are validation rows, or training rows that were not sampled. Their bins would not do, as
    a threshold may lie inside a bin that had none of the node's rows.
    """
    tree = tree_of_block()
    if not is_in_phase(progress[0], FINISHING, tree, raw.shape[0]):
        return
    scores, bitsets = raw[progress[0].first_column + tree], predictions.category_bitsets[tree]
    for row in items_of_thread(scores.size):
        if not is_training or row_nodes[tree, uint64(row)] == NOT_SAMPLED:
            child = predictions.roots[tree]
            while child >= 0:
                split = predictions.splits[tree, uint64(child)]
                child = next_child(split, bitsets, features[uint64(row)])
            scores[uint64(row)] += predictions.values[tree, uint64(~child)]


@kernel(threads=1)
def start_next_batch(progress: RecordArray, n_columns: int, rows: RowState) -> None:
    """After the phase FINISHING, go on to the next trees of the round, or to the next round."""
    now = progress[0]
    if now.phase != FINISHING:
        return
    n_trees = _count_trees(now, rows.states, n_columns)
    for tree in range(n_trees):
        rows.states[tree].first_new = rows.states[tree].n_nodes
        rows.gradient_bounds[tree, :] = 0.0
        rows.root_sums[tree, :] = 0
    now.n_stored_trees += n_trees
    now.first_column += n_trees
    if now.first_column == n_columns:
        now.round, now.first_column = now.round + 1, 0
    now.phase = STARTING if now.round < now.stop_round else IDLE
