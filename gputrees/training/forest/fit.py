"""From checked data and a description of the trees to a fitted forest."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from gputrees.backend.protocols import Backend
from gputrees.data.arrays import to_host
from gputrees.data.binning import BinnedTable
from gputrees.data.dataset import Dataset
from gputrees.kernels.host.leaf_values import Targets
from gputrees.kernels.layout.arrays import Array, Int64Array
from gputrees.kernels.layout.bins import MISSING_BIN, CategoricalInfo
from gputrees.kernels.layout.forest import ABSOLUTE, POISSON, ForestContext, RowSampling, TreeParams
from gputrees.kernels.layout.trees import Tree
from gputrees.kernels.rules.categorical import padded_bitset_words, rows_needed_to_rank
from gputrees.kernels.rules.random import shuffled_features
from gputrees.model.forest import TREE_INFO, Forest
from gputrees.model.node_table import NodeTable, Outputs, read_nodes, write_nodes
from gputrees.training.forest.bagging import (
    WeightScale,
    balance_draws,
    balanced_weighing,
    plan_sampling,
)
from gputrees.training.forest.grower import GrowthCallbacks, grow_trees
from gputrees.training.forest.postprocess import add_gates, clip_to_bounds, fill_leaves

UNLIMITED = 2**31 - 1


class ForestParams(NamedTuple):
    """What trees to grow, in the terms of one table."""

    seed: int
    trees: range
    criterion: int
    use_gain_ratio: bool
    max_features: int
    max_bins: int | Int64Array  # for all features, or for each
    max_depth: int
    max_leaves: int
    min_samples_split: int
    min_samples_leaf: int
    min_weight_fraction: float
    min_impurity_decrease: float
    monotonic_cst: Array
    prune: tuple[
        Callable[[NodeTable, float], NodeTable], ...
    ]  # each also gets the unit of the weights
    random_splits: bool = False
    multiway: bool = False
    min_weight_leaf: float = 0.0
    n_draws: int = 0
    balances_draws: bool = False


def fit_forest(
    backend: Backend,
    data: Dataset,
    forest_params: ForestParams,
    report: Callable[[int], object] = int,
) -> tuple[Forest, RowSampling]:
    """`data.values` is a `BinnedTable` on the backend. The sampling is returned on the host."""
    weights = None if data.weights is None else backend.upload(data.weights)
    table = data.values
    sampling, weighing = plan_sampling(
        backend, forest_params.seed, table.n_rows, forest_params.n_draws, weights
    )
    weigh = None
    if forest_params.balances_draws:
        weighing = balanced_weighing(sampling)
        weigh = partial(balance_draws, backend, sampling, to_host(data.targets).astype(np.intp))
    context = new_context(backend, table, data, forest_params, (sampling, weighing))
    hooks = GrowthCallbacks(weigh, _finisher(backend, data, forest_params, weighing), report)
    trees = grow_trees(backend, context, forest_params.trees, hooks)
    stores_node_values = (
        forest_params.criterion == ABSOLUTE or forest_params.monotonic_cst is not None
    )
    tree_info = np.array(
        (forest_params.criterion, stores_node_values, weighing.unit), TREE_INFO
    ).repeat(len(forest_params.trees))
    kept = backend.download(sampling.weights) if forest_params.n_draws else np.empty(0, np.int64)
    return Forest(trees, tree_info, table.n_features, data.n_classes), sampling._replace(
        weights=kept
    )


def new_context(
    backend: Backend,
    table: BinnedTable,
    data: Dataset,
    forest_params: ForestParams,
    rows: tuple[RowSampling, WeightScale],
) -> ForestContext:
    sampling, weighing = rows
    orders, targets = shuffled_features(table.n_features), backend.upload(data.targets)
    return ForestContext(
        table.binned,
        table.bin_edges,
        backend.upload(targets[:, 0]),
        orders._replace(features=backend.upload(orders.features)),
        sampling,
        _tree_params(table, data, forest_params, weighing),
        categories=_categories(backend, data, forest_params),
        outputs=targets if len(data.n_classes) > 1 else None,
        monotonic_cst=None
        if forest_params.monotonic_cst is None
        else backend.upload(forest_params.monotonic_cst),
    )


def _tree_params(
    table: BinnedTable, data: Dataset, forest_params: ForestParams, weighing: WeightScale
) -> TreeParams:
    max_leaves, max_depth = forest_params.max_leaves, forest_params.max_depth
    if max_leaves:
        max_depth = min(max_depth, max_leaves - 1)
    if forest_params.multiway:  # it is cut to its true depth afterwards
        max_depth = min(max_depth * (table.bin_bits + 1), UNLIMITED)
    max_leaves = max_leaves if max_leaves < table.n_rows else 0
    lightest = (
        forest_params.min_weight_leaf / weighing.unit * (1 - 1e-9)
    )  # an equal weight must pass
    lightest = max(lightest, forest_params.min_weight_fraction * weighing.total)
    return TreeParams(
        criterion=forest_params.criterion,
        n_classes=max(data.n_classes),
        n_outputs=len(data.n_classes),
        n_features=table.n_features,
        max_features=forest_params.max_features,
        random_splits=forest_params.random_splits,
        use_gain_ratio=forest_params.use_gain_ratio,
        multiway=forest_params.multiway,
        keeps_rows=bool(max_leaves)
        or forest_params.multiway
        or _host_fills(data, forest_params, weighing),
        max_depth=max_depth,
        max_leaves=max_leaves,
        min_samples_split=max(forest_params.min_samples_split, 2 * forest_params.min_samples_leaf),
        min_samples_leaf=forest_params.min_samples_leaf,
        min_weight_leaf=max(math.ceil(min(lightest, UNLIMITED)), 1),
        # A gain has float32's precision, and one that equals the limit must pass.
        min_gain=forest_params.min_impurity_decrease * weighing.total * (1 - 2.0**-22),
        bin_bits=table.bin_bits,
    )


def _categories(
    backend: Backend, data: Dataset, forest_params: ForestParams
) -> CategoricalInfo | None:
    if data.n_categories.max() <= (0 if forest_params.multiway else 2):
        return None
    bitset_pools = np.unique_inverse(
        list(map(padded_bitset_words, data.n_categories.tolist()))
    ).inverse_indices
    n_rows = len(data.targets) if data.weights is None else np.count_nonzero(to_host(data.weights))
    min_rows_to_rank = UNLIMITED if forest_params.multiway else rows_needed_to_rank(int(n_rows))
    return CategoricalInfo(
        backend.upload(data.n_categories), backend.upload(bitset_pools), min_rows_to_rank
    )


def _host_fills(data: Dataset, forest_params: ForestParams, weighing: WeightScale) -> bool:
    several = len(data.n_classes) > 1
    return several or forest_params.criterion in (POISSON, ABSOLUTE) or not weighing.is_exact


def _finisher(
    backend: Backend, data: Dataset, forest_params: ForestParams, weighing: WeightScale
) -> Callable[[Tree, Array], Tree] | None:
    outputs, targets = (
        Outputs(data.n_classes, forest_params.criterion, forest_params.criterion == ABSOLUTE),
        None,
    )
    if _host_fills(data, forest_params, weighing):
        exact = np.empty(0) if weighing.is_exact else to_host(data.weights)
        exact = np.maximum(exact / weighing.unit, 1e-300)
        values = np.ascontiguousarray(to_host(data.targets))
        targets = Targets(
            values, outputs.first_columns, exact, forest_params.criterion, outputs.are_classes
        )
    reshapes = (
        forest_params.multiway or forest_params.prune or forest_params.monotonic_cst is not None
    )

    def read_categories(rows: Array, features: Array) -> Array:
        binned = backend.download(
            data.values.binned.by_row[backend.upload(rows), backend.upload(features)]
        )
        return np.where(binned == MISSING_BIN, np.nan, binned - 1.0)

    def finish(tree: Tree, samples: Array) -> Tree:
        if targets:
            tree = fill_leaves(tree, samples, targets)
        if not reshapes:
            return tree
        nodes = read_nodes(tree, outputs)
        if forest_params.multiway:
            nodes = add_gates(nodes, samples, data.n_categories, read_categories)
            nodes = nodes.prune(~nodes.hidden & (nodes.depth >= forest_params.max_depth))
        for prune in forest_params.prune:
            nodes = prune(nodes, weighing.unit)
        if forest_params.monotonic_cst is not None:
            nodes = clip_to_bounds(nodes, forest_params.monotonic_cst)
        return write_nodes(nodes)

    return finish if targets or reshapes else None
