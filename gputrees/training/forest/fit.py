"""From checked data and a description of the trees to a fitted forest."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from gputrees.backend.protocols import Backend
from gputrees.data.arrays import to_host
from gputrees.data.binning import BinnedTable
from gputrees.data.dataset import Data
from gputrees.kernels.host.leaf_values import Targets
from gputrees.kernels.layout.arrays import Array
from gputrees.kernels.layout.bins import MISSING, Levels
from gputrees.kernels.layout.forest import ABSOLUTE, POISSON, Sampling, Settings, Task
from gputrees.kernels.layout.trees import Tree
from gputrees.kernels.rules.categorical import least_ranked_rows, shelf_words
from gputrees.kernels.rules.random import shuffled_features
from gputrees.model.forest import FACTS, Forest
from gputrees.model.node_table import Nodes, Outputs, read_nodes, write_nodes
from gputrees.training.forest.bagging import (
    Weighing,
    balance_draws,
    balanced_weighing,
    plan_sampling,
)
from gputrees.training.forest.grower import Hooks, grow_trees
from gputrees.training.forest.postprocess import add_gates, clip_to_bounds, fill_leaves

UNLIMITED = 2**31 - 1


class Design(NamedTuple):
    """What trees to grow, in the terms of one table."""

    seed: int
    trees: range
    criterion: int
    by_ratio: bool
    max_features: int
    max_bins: int
    max_depth: int
    max_leaves: int
    min_rows_split: int
    min_rows_leaf: int
    min_weight_fraction: float
    min_impurity_decrease: float
    directions: Array
    prune: tuple[Callable[[Nodes, float], Nodes], ...]  # each also gets the unit of the weights
    random_cuts: bool = False
    multiway: bool = False
    min_weight_leaf: float = 0.0
    n_draws: int = 0
    balances_draws: bool = False


def fit_forest(
    backend: Backend, data: Data, design: Design, report: Callable[[int], object] = int
) -> tuple[Forest, Sampling]:
    """`data.values` is a `BinnedTable` on the backend. The sampling is returned on the host."""
    weights = None if data.weights is None else backend.upload(data.weights)
    table = data.values
    sampling, weighing = plan_sampling(backend, design.seed, table.n_rows, design.n_draws, weights)
    weigh = None
    if design.balances_draws:
        weighing = balanced_weighing(sampling)
        weigh = partial(balance_draws, backend, sampling, to_host(data.targets).astype(np.intp))
    task = new_task(backend, table, data, design, (sampling, weighing))
    hooks = Hooks(weigh, _finisher(backend, data, design, weighing), report)
    trees = grow_trees(backend, task, design.trees, hooks)
    notes_splits = design.criterion == ABSOLUTE or design.directions is not None
    facts = np.array((design.criterion, notes_splits, weighing.unit), FACTS).repeat(
        len(design.trees)
    )
    kept = backend.download(sampling.weights) if design.n_draws else np.empty(0, np.int64)
    return Forest(trees, facts, table.n_features, data.n_classes), sampling._replace(weights=kept)


def new_task(
    backend: Backend,
    table: BinnedTable,
    data: Data,
    design: Design,
    rows: tuple[Sampling, Weighing],
) -> Task:
    sampling, weighing = rows
    orders, targets = shuffled_features(table.n_features), backend.upload(data.targets)
    return Task(
        table.codes,
        table.bins,
        backend.upload(targets[:, 0]),
        orders._replace(features=backend.upload(orders.features)),
        sampling,
        _settings(table, data, design, weighing),
        levels=_levels(backend, data, design),
        outputs=targets if len(data.n_classes) > 1 else None,
        directions=None if design.directions is None else backend.upload(design.directions),
    )


def _settings(table: BinnedTable, data: Data, design: Design, weighing: Weighing) -> Settings:
    max_leaves, max_depth = design.max_leaves, design.max_depth
    if max_leaves:
        max_depth = min(max_depth, max_leaves - 1)
    if design.multiway:  # it is cut to its true depth afterwards
        max_depth = min(max_depth * (table.code_bits + 1), UNLIMITED)
    max_leaves = max_leaves if max_leaves < table.n_rows else 0
    lightest = design.min_weight_leaf / weighing.unit * (1 - 1e-9)  # an equal weight must pass
    lightest = max(lightest, design.min_weight_fraction * weighing.total)
    return Settings(
        criterion=design.criterion,
        n_classes=max(data.n_classes),
        n_outputs=len(data.n_classes),
        n_features=table.n_features,
        max_features=design.max_features,
        random_cuts=design.random_cuts,
        by_ratio=design.by_ratio,
        multiway=design.multiway,
        keeps_rows=bool(max_leaves) or design.multiway or _host_fills(data, design, weighing),
        max_depth=max_depth,
        max_leaves=max_leaves,
        min_rows_split=max(design.min_rows_split, 2 * design.min_rows_leaf),
        min_rows_leaf=design.min_rows_leaf,
        min_weight_leaf=max(math.ceil(min(lightest, UNLIMITED)), 1),
        # A gain has float32's precision, and one that equals the limit must pass.
        min_gain=design.min_impurity_decrease * weighing.total * (1 - 2.0**-22),
        code_bits=table.code_bits,
    )


def _levels(backend: Backend, data: Data, design: Design) -> Levels | None:
    if data.n_levels.max() <= (0 if design.multiway else 2):
        return None
    shelves = np.unique_inverse(list(map(shelf_words, data.n_levels.tolist()))).inverse_indices
    n_rows = len(data.targets) if data.weights is None else np.count_nonzero(to_host(data.weights))
    min_rows_node = UNLIMITED if design.multiway else least_ranked_rows(int(n_rows))
    return Levels(backend.upload(data.n_levels), backend.upload(shelves), min_rows_node)


def _host_fills(data: Data, design: Design, weighing: Weighing) -> bool:
    several = len(data.n_classes) > 1
    return several or design.criterion in (POISSON, ABSOLUTE) or not weighing.is_exact


def _finisher(
    backend: Backend, data: Data, design: Design, weighing: Weighing
) -> Callable[[Tree, Array], Tree] | None:
    outputs, targets = Outputs(data.n_classes, design.criterion, design.criterion == ABSOLUTE), None
    if _host_fills(data, design, weighing):
        exact = np.empty(0) if weighing.is_exact else to_host(data.weights)
        exact = np.maximum(exact / weighing.unit, 1e-300)
        values = np.ascontiguousarray(to_host(data.targets))
        targets = Targets(
            values, outputs.first_columns, exact, design.criterion, outputs.are_classes
        )
    reshapes = design.multiway or design.prune or design.directions is not None

    def read_levels(rows: Array, features: Array) -> Array:
        codes = backend.download(
            data.values.codes.by_row[backend.upload(rows), backend.upload(features)]
        )
        return np.where(codes == MISSING, np.nan, codes - 1.0)

    def finish(tree: Tree, samples: Array) -> Tree:
        if targets:
            tree = fill_leaves(tree, samples, targets)
        if not reshapes:
            return tree
        nodes = read_nodes(tree, outputs)
        if design.multiway:
            nodes = add_gates(nodes, samples, data.n_levels, read_levels)
            nodes = nodes.cut(~nodes.hidden & (nodes.depth >= design.max_depth))
        for prune in design.prune:
            nodes = prune(nodes, weighing.unit)
        if design.directions is not None:
            nodes = clip_to_bounds(nodes, design.directions)
        return write_nodes(nodes)

    return finish if targets or reshapes else None
