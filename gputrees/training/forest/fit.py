"""From checked data and a description of the trees to a fitted forest."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from gputrees.backend.protocols import Backend
from gputrees.data.arrays import to_host
from gputrees.data.binning import BinnedTable
from gputrees.data.dataset import Dataset, count_weighted
from gputrees.kernels.host.leaf_values import Targets
from gputrees.kernels.layout.arrays import Float64Array, Int64Array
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
    balanced_weight_scale,
    count_given_draws,
    plan_sampling,
)
from gputrees.training.forest.grower import GrowthCallbacks, do_nothing, grow_trees
from gputrees.training.forest.postprocess import add_category_guards, clip_to_bounds, fill_leaves

UNLIMITED = 2**31 - 1

Pruner = Callable[[NodeTable, float], NodeTable]  # also takes the unit of the tree's weights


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
    monotonic_cst: Int64Array | None
    prune: tuple[Pruner, ...]
    random_splits: bool = False
    multiway: bool = False
    min_weight_leaf: float = 0.0
    n_draws: int = 0  # the size of a bootstrap; 0 for none
    balances_draws: bool = False  # class_weight="balanced_subsample"
    given_draws: Int64Array | None = None  # [tree, draw]: rows, in place of a bootstrap's


def fit_forest(
    backend: Backend,
    data: Dataset,
    params: ForestParams,
    report: Callable[[int], object] = do_nothing,
) -> tuple[Forest, RowSampling]:
    """Grow the trees on one device, and return them with how their rows were sampled.

    `data.values` is a `BinnedTable` on the backend. The results are on the host.
    """
    weights = None if data.weights is None else backend.upload(data.weights)
    table = data.values
    sampling, scale = plan_sampling(backend, params.seed, table.n_rows, params.n_draws, weights)
    weigh = None
    if params.balances_draws:
        scale = balanced_weight_scale(sampling)
        weigh = partial(balance_draws, backend, sampling, to_host(data.targets).astype(np.intp))
    elif params.given_draws is not None:
        weigh = partial(count_given_draws, backend, params.given_draws, table.n_rows)
    context = _new_context(backend, data, params, sampling, scale)
    callbacks = GrowthCallbacks(weigh, _finisher(backend, data, params, scale), report)
    trees = grow_trees(backend, context, params.trees, callbacks)
    stores_node_values = params.criterion == ABSOLUTE or params.monotonic_cst is not None
    tree_info = np.array((params.criterion, stores_node_values, scale.unit), TREE_INFO)
    forest = Forest(trees, tree_info.repeat(len(params.trees)), table.n_features, data.n_classes)
    # Only a bootstrap's weights are needed to draw the same rows again.
    kept = backend.download(sampling.weights) if params.n_draws else np.empty(0, np.int64)
    return forest, sampling._replace(weights=kept)


def _new_context(
    backend: Backend, data: Dataset, params: ForestParams, sampling: RowSampling, scale: WeightScale
) -> ForestContext:
    table, directions = data.values, params.monotonic_cst
    orders, targets = shuffled_features(table.n_features), backend.upload(data.targets)
    return ForestContext(
        table.binned,
        table.bin_edges,
        backend.upload(targets[:, 0]),
        orders._replace(features=backend.upload(orders.features)),
        sampling,
        _tree_params(table, data, params, scale),
        categories=_categories(backend, data, params),
        outputs=targets if len(data.n_classes) > 1 else None,
        monotonic_cst=None if directions is None else backend.upload(directions),
    )


def _tree_params(
    table: BinnedTable, data: Dataset, params: ForestParams, scale: WeightScale
) -> TreeParams:
    max_leaves, max_depth = params.max_leaves, params.max_depth
    if max_leaves:
        max_depth = min(max_depth, max_leaves - 1)
    if params.multiway:  # it is pruned to its true depth afterwards
        max_depth = min(max_depth * (table.bin_bits + 1), UNLIMITED)
    max_leaves = max_leaves if max_leaves < table.n_rows else 0
    lightest = params.min_weight_leaf / scale.unit * (1 - 1e-9)  # an equal weight must pass
    lightest = max(lightest, params.min_weight_fraction * scale.total)
    return TreeParams(
        criterion=params.criterion,
        n_classes=max(data.n_classes),
        n_outputs=len(data.n_classes),
        n_features=table.n_features,
        max_features=params.max_features,
        random_splits=params.random_splits,
        use_gain_ratio=params.use_gain_ratio,
        multiway=params.multiway,
        keeps_rows=bool(max_leaves)
        or params.multiway
        or _host_computes_leaves(data, params, scale),
        max_depth=max_depth,
        max_leaves=max_leaves,
        min_samples_split=max(params.min_samples_split, 2 * params.min_samples_leaf),
        min_samples_leaf=params.min_samples_leaf,
        min_weight_leaf=max(math.ceil(min(lightest, UNLIMITED)), 1),
        # A gain has float32's precision, and one that equals the limit must pass.
        min_gain=params.min_impurity_decrease * scale.total * (1 - 2.0**-22),
        bin_bits=table.bin_bits,
    )


def _categories(backend: Backend, data: Dataset, params: ForestParams) -> CategoricalInfo | None:
    if data.n_categories.max() <= (0 if params.multiway else 2):
        return None
    bitset_sizes = list(map(padded_bitset_words, data.n_categories.tolist()))
    bitset_pools = np.unique_inverse(bitset_sizes).inverse_indices
    min_rows_to_rank = UNLIMITED if params.multiway else rows_needed_to_rank(count_weighted(data))
    return CategoricalInfo(
        backend.upload(data.n_categories), backend.upload(bitset_pools), min_rows_to_rank
    )


def _host_computes_leaves(data: Dataset, params: ForestParams, scale: WeightScale) -> bool:
    """Growth writes only the leaves that its integer sums give exactly."""
    has_several_outputs = len(data.n_classes) > 1
    return has_several_outputs or params.criterion in (POISSON, ABSOLUTE) or not scale.is_exact


def _finisher(
    backend: Backend, data: Dataset, params: ForestParams, scale: WeightScale
) -> Callable[[Tree, Int64Array], Tree] | None:
    """What the host must do to each grown tree, given its leaves' rows; None if nothing."""
    outputs = Outputs(data.n_classes, params.criterion, params.criterion == ABSOLUTE)
    targets = None
    if _host_computes_leaves(data, params, scale):
        exact = np.empty(0) if scale.is_exact else to_host(data.weights)
        exact = np.maximum(exact / scale.unit, 1e-300)
        values = np.ascontiguousarray(to_host(data.targets))
        targets = Targets(
            values, outputs.first_columns, exact, params.criterion, outputs.are_classes
        )
    reshapes = params.multiway or params.prune or params.monotonic_cst is not None

    def read_categories(rows: Int64Array, features: Int64Array) -> Float64Array:
        binned = backend.download(
            data.values.binned.by_row[backend.upload(rows), backend.upload(features)]
        )
        return np.where(binned == MISSING_BIN, np.nan, binned - 1.0)

    def finish(tree: Tree, samples: Int64Array) -> Tree:
        if targets:
            tree = fill_leaves(tree, samples, targets)
        if not reshapes:
            return tree
        nodes = read_nodes(tree, outputs)
        if params.multiway:
            nodes = add_category_guards(nodes, samples, data.n_categories, read_categories)
            nodes = nodes.prune(~nodes.auxiliary & (nodes.depth >= params.max_depth))
        for prune in params.prune:
            nodes = prune(nodes, scale.unit)
        if params.monotonic_cst is not None:
            nodes = clip_to_bounds(nodes, params.monotonic_cst)
        return write_nodes(nodes)

    return finish if targets or reshapes else None
