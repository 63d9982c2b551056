"""How much of a round a GPU works on at once, and the memory for it.

The `BoostingContext` that these functions take is on the host.
"""

from typing import NamedTuple

import cupy as cp
import numpy as np

from gputrees.kernels.cuda.boosting.feature_groups import FeatureGroups
from gputrees.kernels.cuda.boosting.finish import Predictions
from gputrees.kernels.cuda.boosting.histogram import MIN_CHUNK_ROWS
from gputrees.kernels.cuda.boosting.split_search import N_RANKS, Histograms, Rankings
from gputrees.kernels.cuda.boosting.state import (
    CHUNK,
    MAX_NEW_NODES,
    TREE_STATE,
    Nodes,
    RowState,
    Splits,
    SplitSearch,
)
from gputrees.kernels.cuda.compiler import Records
from gputrees.kernels.cuda.memory import empty_records, free_bytes, upload_records
from gputrees.kernels.layout.arrays import Array, Float64Array, ceil_div
from gputrees.kernels.layout.boosting import (
    BOOSTING_NODE,
    LOSS_BLOCK,
    LOSS_LANES,
    BoostingContext,
    LossInputs,
)
from gputrees.kernels.layout.level_wise import SPLIT_ORDER, FinishedTrees
from gputrees.kernels.layout.trees import SPLIT
from gputrees.kernels.rules.categorical import bitset_words

_ROW_BYTES = 24  # of `RowState`, for each row of each tree
CELL_BYTES = 24  # of a histogram
_BATCH_BYTES = 4 << 30  # more trees at once would not keep a card any busier
_MAX_BATCH_TREES = 1024  # one thread looks them over
_FIRST_NODES = 4096
_STORED_BYTES = 64 << 20


class BatchShape(NamedTuple):
    """The sizes of a batch's arrays."""

    n_trees: int
    n_histograms: int  # of one step of one tree
    n_nodes: int  # of a tree, to start with


def plan_batch(boost: BoostingContext, n_rows: int, n_cells: int, n_bytes: int) -> BatchShape:
    """Fit a batch into about `n_bytes`, with fewer trees first, and then with narrower steps."""
    params, n_categories = boost.forest.params, boost.categories.counts
    n_leaves = max(min(n_rows // params.min_samples_leaf, 1 << min(params.max_depth, 31)), 1)
    n_nodes = min(2 * n_leaves, _FIRST_NODES)
    if params.max_leaves:  # the splits that are tried and then pruned take room too
        n_leaves, n_nodes = params.max_leaves, min(8 * params.max_leaves, n_nodes)
    widest = min(n_leaves, 1 << min(params.max_depth - 1, 31), MAX_NEW_NODES)
    ranking_cells = int(n_categories.sum()) + N_RANKS * np.count_nonzero(n_categories)
    node_bytes = CELL_BYTES * (2 * n_cells + int(ranking_cells)) + params.n_features
    row_bytes = _ROW_BYTES * n_rows
    affordable = max(n_bytes - row_bytes, n_bytes // 4) // node_bytes
    n_histograms = 2 * max(min(ceil_div(widest, 2), affordable // 2), 1)
    most = min(n_bytes, _BATCH_BYTES) // (row_bytes + n_histograms * node_bytes)
    n_batches = ceil_div(boost.newton.n_trees, min(max(most, 1), _MAX_BATCH_TREES))
    return BatchShape(ceil_div(boost.newton.n_trees, n_batches), n_histograms, n_nodes)


def samples_features(boost: BoostingContext) -> bool:
    """Whether some node may not use some feature."""
    params = boost.forest.params
    n_sampled = min(params.max_features, boost.newton.tree_features)
    return n_sampled < params.n_features or boost.interaction_groups.size > 0


def new_row_state(n_trees: int, n_rows: int) -> RowState:
    """Allocate the rows' state for a batch of `n_trees`."""
    return RowState(
        states=upload_records(np.zeros(n_trees, TREE_STATE)),
        gradient_bounds=cp.zeros((n_trees, 2)),
        root_sums=cp.zeros((n_trees, 3), np.int64),
        pairs=cp.empty((n_trees, n_rows, 2), np.int64),
        nodes=cp.empty((n_trees, n_rows), np.uint32),
        listed=cp.empty((n_trees, n_rows), np.uint32),
        cursors=cp.empty((n_trees, MAX_NEW_NODES), np.int32),
        chunks=empty_records((n_trees, n_rows // MIN_CHUNK_ROWS + MAX_NEW_NODES), CHUNK),
    )


def new_loss_sums(n_rounds: int, scores: LossInputs) -> Float64Array:
    """Room for the partial sums of a loss: [round, block, lane]."""
    return cp.empty((n_rounds, ceil_div(scores.n_rows, LOSS_BLOCK), LOSS_LANES))


def _new_search(boost: BoostingContext, shape: BatchShape) -> SplitSearch:
    n_features = boost.forest.params.n_features
    n_sampled = shape.n_histograms if samples_features(boost) else 0
    return SplitSearch(
        sources=cp.empty((shape.n_trees, MAX_NEW_NODES), np.int32),
        keys=cp.empty((shape.n_trees, MAX_NEW_NODES), np.int64),
        in_tree=cp.empty((shape.n_trees, n_features), np.bool_),
        sampled=cp.empty((shape.n_trees, n_sampled, n_features), np.bool_),
    )


def _new_histograms(boost: BoostingContext, shape: BatchShape, groups: FeatureGroups) -> Histograms:
    """A pool for the new nodes and their parents, and room to rank the new nodes' categories."""
    counts, new_nodes = boost.categories.counts, (shape.n_trees, shape.n_histograms)
    features = np.flatnonzero(counts)
    first_bins = np.cumsum(np.append(0, counts[features] + 1))
    rankings = Rankings(
        features=cp.asarray(features),
        numbers=cp.asarray(np.cumsum(counts > 0) - 1),
        first_bins=cp.asarray(first_bins),
        is_ranked=cp.empty((*new_nodes, len(features)), np.bool_),
        stats=cp.empty((*new_nodes, int(first_bins[-1]), 2), np.int64),
        ranks=cp.empty((*new_nodes, int(first_bins[-1])), np.uint8),
        by_rank=cp.empty((*new_nodes, 3, N_RANKS * len(features)), np.int64),
    )
    pool_shape = (shape.n_trees, 2 * shape.n_histograms, 3, int(groups.first_cells[-1]))
    return Histograms(
        cp.empty(pool_shape, np.int64), FeatureGroups(*map(cp.asarray, groups)), rankings
    )


class TreeArrays(NamedTuple):
    """Every array whose length follows the number of nodes in a tree."""

    nodes: Nodes
    splits: Splits
    predictions: Predictions
    finished: FinishedTrees


def new_tree_arrays(
    boost: BoostingContext, n_trees: int, n_nodes: int, n_stored: int
) -> TreeArrays:
    """Allocate a batch of `n_trees`, and room for `n_stored` finished ones to wait for the host."""
    shape, n_words = (n_trees, n_nodes), bitset_words(int(boost.categories.counts.max()))
    affordable = _STORED_BYTES // (BOOSTING_NODE.itemsize + 8 * n_words)
    n_stored_nodes = max(min(n_stored * n_nodes, affordable), n_trees * n_nodes)
    bitsets = cp.empty((*shape, n_words), np.int64)
    return TreeArrays(
        Nodes(
            records=empty_records(shape, BOOSTING_NODE),
            orders=empty_records(shape, SPLIT_ORDER),
            interaction_groups=cp.empty((*shape, boost.interaction_groups.shape[1]), np.int64),
        ),
        Splits(cp.empty(shape, np.int64), bitsets),
        Predictions(
            roots=cp.empty(n_trees, np.int64),
            splits=empty_records(shape, SPLIT),
            category_bitsets=bitsets.reshape(n_trees, n_nodes * n_words),
            values=cp.empty(shape),
        ),
        FinishedTrees(
            node_ranges=cp.empty((n_stored, 2), np.int64),
            gradient_bounds=cp.empty((n_stored, 2)),
            nodes=empty_records(n_stored_nodes, BOOSTING_NODE),
            category_bitsets=cp.empty((n_stored_nodes, n_words), np.int64),
        ),
    )


def copy_growing_trees(source: TreeArrays, target: TreeArrays) -> None:
    """Into the start of longer arrays."""
    olds: list[Array] = [*source.nodes, *source.splits]
    news: list[Array] = [*target.nodes, *target.splits]
    for old, new in zip(olds, news, strict=True):
        if isinstance(old, Records):
            old, new = old.memory, new.memory
        new[:, : old.shape[1]] = old


class BatchWorkspace(NamedTuple):
    """All the memory of a batch."""

    shape: BatchShape
    rows: RowState
    search: SplitSearch
    histograms: Histograms
    trees: TreeArrays


def new_workspace(
    boost: BoostingContext, n_rows: int, groups: FeatureGroups, n_stored: int
) -> BatchWorkspace:
    """Allocate a batch in about half the free memory. A batch that is refused shrinks."""
    n_cells, n_bytes = int(groups.first_cells[-1]), free_bytes() // 2
    while True:
        shape = plan_batch(boost, n_rows, n_cells, n_bytes)
        try:
            return BatchWorkspace(
                shape,
                new_row_state(shape.n_trees, n_rows),
                _new_search(boost, shape),
                _new_histograms(boost, shape, groups),
                new_tree_arrays(boost, shape.n_trees, shape.n_nodes, n_stored),
            )
        except MemoryError:
            if shape == plan_batch(boost, n_rows, n_cells, 0):
                raise
        n_bytes //= 2
