"""Turning a booster's parameters into what its kernels take."""

import math

import numpy as np

from gputrees.backend.protocols import Backend
from gputrees.data.binning import BinnedTable
from gputrees.kernels.layout.arrays import BoolArray, Int64Array
from gputrees.kernels.layout.bins import CategoricalInfo
from gputrees.kernels.layout.boosting import (
    CUSTOM,
    BoostingContext,
    NewtonParams,
    count_reachable_leaves,
)
from gputrees.kernels.layout.forest import VARIANCE, ForestContext, RowSampling, TreeParams
from gputrees.kernels.rules.categorical import rows_needed_to_rank
from gputrees.kernels.rules.random import shuffled_features
from gputrees.training.boosting.rounds import BoostingParams
from gputrees.training.forest.fit import UNLIMITED


def new_context(
    backend: Backend,
    params: BoostingParams,
    table: BinnedTable,
    n_categories: Int64Array,
    n_weighted: int,
) -> BoostingContext:
    """What the kernels take. `table` is on the backend; it may hold only some of its `n_rows`.

    `n_weighted` is how many of all the training rows have a positive weight.
    """
    xp, objective = backend.xp, params.objective
    reachable = count_reachable_leaves(table.n_rows, params.min_samples_leaf, params.max_depth)
    tree_params = TreeParams(
        criterion=VARIANCE,
        n_classes=0,
        n_outputs=1,
        n_features=table.n_features,
        max_features=params.node_features,
        random_splits=False,
        use_gain_ratio=False,
        multiway=False,
        keeps_rows=False,
        max_depth=params.max_depth,
        max_leaves=params.max_leaves if params.max_leaves < reachable else 0,
        min_samples_split=min(
            max(params.min_samples_split, 2 * params.min_samples_leaf), UNLIMITED
        ),
        min_samples_leaf=params.min_samples_leaf,
        min_weight_leaf=0,
        min_gain=params.min_gain,
        bin_bits=table.bin_bits,
    )
    orders, zeros = shuffled_features(table.n_features), np.zeros(table.n_features, np.int64)
    context = ForestContext(
        table.binned,
        table.bin_edges,
        xp.empty(0),
        orders._replace(features=backend.upload(orders.features)),
        RowSampling(params.seed, table.n_rows, 0, xp.empty(0, np.int64)),
        tree_params,
        monotonic_cst=backend.upload(
            zeros if params.monotonic_cst is None else params.monotonic_cst
        ),
    )
    precision = params.precision
    if objective.n_multi_output_trees:  # a projection's hessian is a sum
        precision = precision._replace(unit_hessians=False)
    newton = NewtonParams(
        loss=CUSTOM if objective.is_custom or objective.n_multi_output_trees else objective.kind,
        n_trees=objective.n_trees,
        learning_rate=params.learning_rate,
        l1=params.l1,
        l2=params.l2,
        min_hessian=params.min_hessian,
        max_step=math.inf if params.gradient_only_splits else objective.max_step,
        ccp_gain=params.ccp_gain,
        split_randomness=params.split_randomness,
        subsample=params.subsample,
        tree_features=params.tree_features,
        gradient_only_splits=params.gradient_only_splits,
        rows_per_event=params.rows_per_event,
        is_monotonic=params.monotonic_cst is not None,
        **precision._asdict(),
    )
    categories = CategoricalInfo(
        backend.upload(n_categories), backend.upload(zeros), rows_needed_to_rank(n_weighted)
    )
    trusted_rows = params.trusted_category_rows
    return BoostingContext(
        context,
        categories,
        newton,
        backend.upload(_group_bits(params.interaction_groups, table.n_features)),
        backend.upload(zeros + UNLIMITED if trusted_rows is None else trusted_rows),
    )


def _group_bits(interaction_groups: BoolArray | None, n_features: int) -> Int64Array:
    """[feature, word]: a bit for each group that holds the feature."""
    if interaction_groups is None:
        return np.empty((n_features, 0), np.int64)
    padded = np.pad(interaction_groups, ((0, -len(interaction_groups) % 64), (0, 0)))
    return np.ascontiguousarray(np.packbits(padded.T, axis=1)).view(np.int64)
