"""What follows from the paths through one tree."""

import numpy as np
from scipy import sparse

from gputrees.kernels.cpu import walks
from gputrees.kernels.layout import MAX_FEATURES, SPLIT, Array
from gputrees.model.nodes import Nodes


def decision_paths(nodes: Nodes, leaves: Array) -> sparse.csr_matrix:
    """A 1 for each row at each node that it passes, numbered as `nodes.numbers`."""
    node = np.where(nodes.hidden[leaves], nodes.parent[leaves], leaves)
    starts = np.cumsum(np.append(0, nodes.depth[node] + 1))
    passed, places = np.empty(starts[-1], np.int64), starts[1:] - 1
    while len(node):
        passed[places] = nodes.numbers[node]
        node = nodes.parent[node]
        node, places = node[node >= 0], places[node >= 0] - 1
    shape = (len(leaves), np.count_nonzero(~nodes.hidden))
    return sparse.csr_matrix((np.ones(len(passed), np.int64), passed, starts), shape)


def average_over_others(nodes: Nodes, grid: Array, features: Array) -> Array:
    """The mean prediction with `features` set to each row of `grid`, over the training weights."""
    matches = nodes.feature[:, None] == np.asarray(features)
    splits = np.zeros(len(nodes), SPLIT)
    splits["threshold"], splits["right"] = nodes.threshold, nodes.right
    splits["test"] = nodes.test & ~(MAX_FEATURES << 1) | matches.argmax(axis=1) << 1
    tree = (splits, np.array(nodes.sets), matches.any(axis=1))
    return walks.average_over_others(tree, nodes.weight, nodes.value, grid.astype(float, order="C"))
