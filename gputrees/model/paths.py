"""What follows from the paths through trees."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from gputrees.kernels.host import paths
from gputrees.kernels.layout.arrays import Float64Array, Int64Array, ValueArray
from gputrees.kernels.layout.trees import MAX_FEATURES, SPLIT
from gputrees.model.node_table import NodeTable


def decision_paths(
    trees: Sequence[NodeTable], leaves: Int64Array
) -> tuple[sparse.csr_matrix, Int64Array]:
    """A 1 for each row at each node that it passes, and the column at which each tree starts."""
    first_columns = np.cumsum([0, *(np.count_nonzero(~nodes.auxiliary) for nodes in trees)])
    # A path that ends in an auxiliary leaf stops at its multiway split.
    ends = [np.where(nodes.auxiliary, nodes.parent, np.arange(len(nodes))) for nodes in trees]
    lengths = sum(
        (nodes.depth[end] + 1)[tree_leaves]
        for nodes, end, tree_leaves in zip(trees, ends, leaves.T, strict=True)
    )
    starts = np.cumsum(np.append(0, lengths))
    index_type = np.int32 if max(starts[-1], first_columns[-1]) < 2**31 else np.int64
    passed, stops = np.empty(starts[-1], index_type), starts[1:].copy()
    for number, nodes in reversed(list(enumerate(trees))):
        columns = first_columns[number] + nodes.numbers
        paths.list_paths(nodes.parent, columns, ends[number][leaves[:, number]], stops, passed)
    arrays = (np.ones(len(passed), np.int64), passed, starts.astype(index_type))
    return sparse.csr_matrix(arrays, (len(leaves), first_columns[-1])), first_columns


def partial_dependence(nodes: NodeTable, grid: ValueArray, features: Int64Array) -> Float64Array:
    """The mean prediction with `features` set to each row of `grid`, over the training weights."""
    matches = nodes.feature[:, None] == np.asarray(features)
    splits = np.zeros(len(nodes), SPLIT)
    splits["threshold"], splits["right"] = nodes.threshold, nodes.right
    splits["feature_flags"] = (
        nodes.feature_flags & ~(MAX_FEATURES << 1) | matches.argmax(axis=1) << 1
    )
    bitsets, in_grid = np.array(nodes.category_bitsets), matches.any(axis=1)
    return paths.partial_dependence(
        splits, bitsets, in_grid, nodes.weight, nodes.value, grid.astype(float, order="C")
    )
