"""Ways to cut a grown tree back. Each returns a new table of nodes."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import betaincinv, kl_div

from gputrees.kernels.host import tree_passes
from gputrees.kernels.host.pruning import prune_where_no_worse, weakest_links
from gputrees.kernels.layout.arrays import Array
from gputrees.kernels.layout.forest import ABSOLUTE, POISSON
from gputrees.model.node_table import NodeTable


class Validation(NamedTuple):
    leaves: Array  # of each row, counting hidden nodes
    targets: Array  # [row, output]; -1 for a class that the tree does not know
    weights: Array


def cost_complexity_path(nodes: NodeTable) -> tuple[Array, Array]:
    """Each alpha at which a split goes, and the weighted impurity of the leaves from then on."""
    steps = _weakest_links(nodes, math.inf)[1]
    impurity = _costs(nodes)[nodes.is_leaf].sum()
    return np.append(0.0, steps[:, 0]), np.cumsum(np.append(impurity, steps[:, 1]))


def prune_by_cost_complexity(nodes: NodeTable, alpha: float) -> NodeTable:
    cut = np.zeros(len(nodes), bool)
    cut[_weakest_links(nodes, alpha)[0]] = True
    return nodes.prune(cut)


def _costs(nodes: NodeTable) -> Array:
    return nodes.impurity * nodes.weight / nodes.weight[0]


def _weakest_links(nodes: NodeTable, limit: float) -> tuple[Array, Array]:
    costs, splits, saved = _costs(nodes), np.flatnonzero(~nodes.is_leaf), np.zeros(len(nodes))
    saved[splits] = np.maximum(costs[splits] - costs[splits + 1] - costs[nodes.right[splits]], 0)
    n_leaves = tree_passes.sum_subtrees(nodes.right, (nodes.is_leaf & ~nodes.hidden).astype(float))
    subtrees = np.c_[tree_passes.sum_subtrees(nodes.right, saved), (n_leaves - 1) * ~nodes.hidden]
    return weakest_links(nodes.parent, nodes.stop, subtrees, limit)


def prune_by_estimated_error(nodes: NodeTable, confidence: float, unit: float) -> NodeTable:
    """C4.5's: a leaf errs at the upper confidence limit of its rate on the training rows."""
    cases = nodes.weight * unit
    right = np.maximum(cases * nodes.value.max(axis=1), 1e-300)
    rates = betaincinv(cases - right + 1, right, 1 - confidence)
    return nodes.prune(prune_where_no_worse(nodes.right, nodes.hidden, cases * rates))


def prune_by_reduced_error(nodes: NodeTable, validation: Validation) -> NodeTable:
    errors = _errors(nodes, validation)
    return nodes.prune(prune_where_no_worse(nodes.right, nodes.hidden, errors))


def keep_splits_that_help(nodes: NodeTable, validation: Validation) -> NodeTable:
    """Each split is judged alone, as if its children were leaves."""
    errors = _errors(nodes, validation)
    after = np.bincount(nodes.parent[1:], errors[1:], len(nodes))
    return nodes.prune(~nodes.hidden & (errors <= after * (1 + 1e-12)))


def _errors(nodes: NodeTable, validation: Validation) -> Array:
    """What each node would lose on the rows that reach it, if it were a leaf."""
    (node, targets, weights), errors = validation, np.zeros(len(nodes))
    predictions, loss = _predictions_and_loss(nodes)
    while len(node):
        np.add.at(errors, node, weights * loss(targets, predictions[node]).sum(axis=1))
        node = nodes.parent[node]
        node, targets, weights = node[node >= 0], targets[node >= 0], weights[node >= 0]
    return errors


def _predictions_and_loss(nodes: NodeTable) -> tuple[Array, Callable[[Array, Array], Array]]:
    outputs = nodes.outputs
    if outputs.are_classes:
        parts = np.split(nodes.value, outputs.first_columns[1:-1], axis=1)
        return np.column_stack([part.argmax(axis=1) for part in parts]), np.not_equal
    if outputs.criterion == POISSON:
        return nodes.value, kl_div
    power = 1 if outputs.criterion == ABSOLUTE else 2
    return nodes.value, lambda targets, predicted: abs(targets - predicted) ** power
