"""What follows from the paths through trees."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from gputrees.kernels.host import tree_passes
from gputrees.kernels.layout.arrays import Array
from gputrees.kernels.layout.trees import MAX_FEATURES, SPLIT
from gputrees.model.node_table import NodeTable


def decision_paths(trees: Sequence[NodeTable], leaves: Array) -> tuple[sparse.csr_matrix, Array]:
    """A 1 for each row at each node that it passes, and the column at which each tree starts."""
    firsts = np.cumsum([0, *(np.count_nonzero(~nodes.hidden) for nodes in trees)])
    ends = [np.where(nodes.hidden, nodes.parent, np.arange(len(nodes))) for nodes in trees]
    lengths = sum(
        (nodes.depth[end] + 1)[own] for nodes, end, own in zip(trees, ends, leaves.T, strict=True)
    )
    starts = np.cumsum(np.append(0, lengths))
    index = np.int32 if max(starts[-1], firsts[-1]) < 2**31 else np.int64
    passed, stops = np.empty(starts[-1], index), starts[1:].copy()
    for number, nodes in reversed(list(enumerate(trees))):
        numbers = firsts[number] + nodes.numbers
        tree_passes.list_paths(
            nodes.parent, numbers, ends[number][leaves[:, number]], stops, passed
        )
    arrays = (np.ones(len(passed), np.int64), passed, starts.astype(index))
    return sparse.csr_matrix(arrays, (len(leaves), firsts[-1])), firsts


def partial_dependence(nodes: NodeTable, grid: Array, features: Array) -> Array:
    """The mean prediction with `features` set to each row of `grid`, over the training weights."""
    matches = nodes.feature[:, None] == np.asarray(features)
    splits = np.zeros(len(nodes), SPLIT)
    splits["threshold"], splits["right"] = nodes.threshold, nodes.right
    splits["feature_flags"] = (
        nodes.feature_flags & ~(MAX_FEATURES << 1) | matches.argmax(axis=1) << 1
    )
    tree = (splits, np.array(nodes.category_bitsets), matches.any(axis=1))
    return tree_passes.partial_dependence(
        tree, nodes.weight, nodes.value, grid.astype(float, order="C")
    )
