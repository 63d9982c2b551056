"""How much of a round a GPU works on at once, and the memory for it."""

from typing import NamedTuple

import cupy as cp
import numpy as np

from gputrees.kernels.cuda.boosting.feature_groups import FeatureGroups
from gputrees.kernels.cuda.boosting.finish import Predictions
from gputrees.kernels.cuda.boosting.rows import records_by_tree
from gputrees.kernels.cuda.boosting.split_search import N_RANKS, Histograms, Rankings
from gputrees.kernels.cuda.boosting.state import MAX_NEW_NODES, Nodes, Search, Splits
from gputrees.kernels.cuda.compiler import Records
from gputrees.kernels.cuda.memory import empty_records
from gputrees.kernels.layout.arrays import ceil_div
from gputrees.kernels.layout.boosting import BOOSTING_NODE, BoostingContext
from gputrees.kernels.layout.level_wise import SPLIT_ORDER, FinishedTrees
from gputrees.kernels.layout.trees import SPLIT
from gputrees.kernels.rules.categorical import bitset_words

_ROW_BYTES = 24  # of `RowState`, for each row of each tree
_CELL_BYTES = 24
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
    params, n_categories = boost.context.params, boost.categories.counts
    n_leaves = max(min(n_rows // params.min_samples_leaf, 1 << min(params.max_depth, 31)), 1)
    n_nodes = min(2 * n_leaves, _FIRST_NODES)
    if params.max_leaves:  # the splits that are tried and then pruned take room too
        n_leaves, n_nodes = params.max_leaves, min(8 * params.max_leaves, n_nodes)
    widest = min(n_leaves, 1 << min(params.max_depth - 1, 31), MAX_NEW_NODES)
    ranking_cells = int(n_categories.sum()) + N_RANKS * np.count_nonzero(n_categories)
    node_bytes = _CELL_BYTES * (2 * n_cells + int(ranking_cells)) + params.n_features
    row_bytes = _ROW_BYTES * n_rows
    affordable = max(n_bytes - row_bytes, n_bytes // 4) // node_bytes
    n_histograms = 2 * max(min(ceil_div(widest, 2), affordable // 2), 1)
    most = min(n_bytes, _BATCH_BYTES) // (row_bytes + n_histograms * node_bytes)
    n_batches = ceil_div(boost.boosting.n_trees, min(max(most, 1), _MAX_BATCH_TREES))
    return BatchShape(ceil_div(boost.boosting.n_trees, n_batches), n_histograms, n_nodes)


def samples_features(boost: BoostingContext) -> bool:
    """Whether some node may not use some feature."""
    params = boost.context.params
    n_sampled = min(params.max_features, boost.boosting.tree_features)
    return n_sampled < params.n_features or boost.interaction_groups.size > 0


def new_search(boost: BoostingContext, shape: BatchShape) -> Search:
    """`boost` is on the host, here and below."""
    n_features = boost.context.params.n_features
    n_sampled = shape.n_histograms if samples_features(boost) else 0
    return Search(
        sources=cp.empty((shape.n_trees, MAX_NEW_NODES), np.int32),
        keys=cp.empty((shape.n_trees, MAX_NEW_NODES), np.int64),
        in_tree=cp.empty((shape.n_trees, n_features), np.bool_),
        sampled=cp.empty((shape.n_trees, n_sampled, n_features), np.bool_),
    )


def new_histograms(boost: BoostingContext, shape: BatchShape, groups: FeatureGroups) -> Histograms:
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
    """For a batch of `n_trees`. Up to `n_stored` finished trees wait for the host."""
    shape, n_words = (n_trees, n_nodes), bitset_words(int(boost.categories.counts.max()))
    affordable = _STORED_BYTES // (BOOSTING_NODE.itemsize + 8 * n_words)
    n_stored_nodes = max(min(n_stored * n_nodes, affordable), n_trees * n_nodes)
    bitsets = cp.empty((*shape, n_words), np.int64)
    return TreeArrays(
        Nodes(
            records=records_by_tree(*shape, BOOSTING_NODE),
            orders=records_by_tree(*shape, SPLIT_ORDER),
            interaction_groups=cp.empty((*shape, boost.interaction_groups.shape[1]), np.int64),
        ),
        Splits(cp.empty(shape, np.int64), bitsets),
        Predictions(
            roots=cp.empty(n_trees, np.int64),
            splits=records_by_tree(*shape, SPLIT),
            category_bitsets=bitsets.reshape(n_trees, n_nodes * n_words),
            values=cp.empty(shape),
        ),
        FinishedTrees(
            spans=cp.empty((n_stored, 2), np.int64),
            gradient_bounds=cp.empty((n_stored, 2)),
            nodes=empty_records(n_stored_nodes, BOOSTING_NODE),
            category_bitsets=cp.empty((n_stored_nodes, n_words), np.int64),
        ),
    )


def copy_growing_trees(source: TreeArrays, target: TreeArrays) -> None:
    """Into the start of longer arrays."""
    for old, new in zip(
        (*source.nodes, *source.splits), (*target.nodes, *target.splits), strict=True
    ):
        if isinstance(old, Records):
            old, new = old.memory, new.memory
        new[:, : old.shape[1]] = old
