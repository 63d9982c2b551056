"""Ways to prune a grown tree. Each returns a new table of nodes."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import betaincinv, kl_div

from gputrees.kernels.host import tree_passes
from gputrees.kernels.host.pruning import (
    COST_TOLERANCE,
    PruningSteps,
    prune_where_no_worse,
    weakest_links,
)
from gputrees.kernels.layout.arrays import Float64Array, Int64Array
from gputrees.kernels.layout.forest import ABSOLUTE, POISSON
from gputrees.model.node_table import NodeTable

# Takes targets and predictions, both [row, output], and gives the loss of each.
Loss = Callable[[Float64Array, Float64Array], Float64Array]

# For more, the confidence limit is within a millionth of the rate, and SciPy's can be NaN.
_MOST_CASES = 1e12


class Validation(NamedTuple):
    """The rows on which splits are judged."""

    leaves: Int64Array  # [row], counting auxiliary nodes
    targets: Float64Array  # [row, output]; -1 for a class that the tree does not know
    weights: Float64Array


def cost_complexity_path(nodes: NodeTable) -> tuple[Float64Array, Float64Array]:
    """Each alpha at which a split goes, and the weighted impurity of the leaves from then on."""
    steps, impurity = _weakest_links(nodes, math.inf), _costs(nodes)[nodes.is_leaf].sum()
    return np.append(0.0, steps.alphas), np.cumsum(np.append(impurity, steps.added_costs))


def prune_by_cost_complexity(nodes: NodeTable, alpha: float) -> NodeTable:
    """Keep the subtrees that lower the weighted impurity by more than `alpha` for each leaf."""
    is_pruned = np.zeros(len(nodes), bool)
    is_pruned[_weakest_links(nodes, alpha).nodes] = True
    return nodes.prune(is_pruned)


def _costs(nodes: NodeTable) -> Float64Array:
    return nodes.impurity * nodes.weight / nodes.weight[0]


def _weakest_links(nodes: NodeTable, max_alpha: float) -> PruningSteps:
    costs, splits, saved = _costs(nodes), np.flatnonzero(~nodes.is_leaf), np.zeros(len(nodes))
    saved[splits] = np.maximum(costs[splits] - costs[splits + 1] - costs[nodes.right[splits]], 0)
    saved_costs = tree_passes.sum_subtrees(nodes.right, saved)
    n_leaves = tree_passes.sum_subtrees(
        nodes.right, (nodes.is_leaf & ~nodes.auxiliary).astype(float)
    )
    added_leaves = np.where(nodes.auxiliary, 0.0, n_leaves - 1)
    return weakest_links(nodes.parent, nodes.stop, saved_costs, added_leaves, float(max_alpha))


def prune_by_estimated_error(nodes: NodeTable, confidence: float, unit: float) -> NodeTable:
    """C4.5's: a leaf errs at the upper confidence limit of its rate on the training rows."""
    cases = nodes.weight * min(unit, _MOST_CASES / nodes.weight[0])
    correct = np.maximum(cases * nodes.value.max(axis=1), 1e-300)
    rates = betaincinv(cases - correct + 1, correct, 1 - confidence)
    return nodes.prune(prune_where_no_worse(nodes.right, nodes.auxiliary, cases * rates))


def prune_by_reduced_error(nodes: NodeTable, validation: Validation) -> NodeTable:
    """From the bottom up, keep the subtrees that do better than a leaf on the validation rows."""
    errors = _errors(nodes, validation)
    return nodes.prune(prune_where_no_worse(nodes.right, nodes.auxiliary, errors))


def keep_splits_that_help(nodes: NodeTable, validation: Validation) -> NodeTable:
    """Keep the splits whose children, as leaves, do better on the validation rows."""
    errors = _errors(nodes, validation)
    after = np.bincount(nodes.parent[1:], errors[1:], len(nodes))
    return nodes.prune(~nodes.auxiliary & (errors <= after * COST_TOLERANCE))


def _errors(nodes: NodeTable, validation: Validation) -> Float64Array:
    """What each node would lose on the rows that reach it, if it were a leaf."""
    (node, targets, weights), errors = validation, np.zeros(len(nodes))
    predictions, loss = _predictions_and_loss(nodes)
    while len(node):
        np.add.at(errors, node, weights * loss(targets, predictions[node]).sum(axis=1))
        node = nodes.parent[node]
        node, targets, weights = node[node >= 0], targets[node >= 0], weights[node >= 0]
    return errors


def _predictions_and_loss(nodes: NodeTable) -> tuple[Float64Array, Loss]:
    outputs = nodes.outputs
    if outputs.are_classes:
        parts = np.split(nodes.value, outputs.first_columns[1:-1], axis=1)
        return np.column_stack([part.argmax(axis=1) for part in parts]), np.not_equal
    if outputs.criterion == POISSON:
        return nodes.value, kl_div
    power = 1 if outputs.criterion == ABSOLUTE else 2
    return nodes.value, lambda targets, predicted: abs(targets - predicted) ** power
