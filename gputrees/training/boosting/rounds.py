"""The one boosting loop: it serves every loss on every backend."""

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from gputrees.backend.protocols import Backend
from gputrees.data.binning import BinnedTable
from gputrees.data.dataset import Dataset
from gputrees.kernels.layout.arrays import Array
from gputrees.kernels.layout.bins import CategoricalInfo
from gputrees.kernels.layout.boosting import (
    CUSTOM,
    HUBER,
    QUANTILE,
    SQUARED,
    BoostingContext,
    NewtonParams,
)
from gputrees.kernels.layout.forest import VARIANCE, ForestContext, RowSampling, TreeParams
from gputrees.kernels.layout.trees import Tree, Trees
from gputrees.kernels.rules.categorical import rows_needed_to_rank
from gputrees.kernels.rules.random import shuffled_features
from gputrees.model.node_table import Outputs, read_nodes
from gputrees.training.boosting.objectives import Objective
from gputrees.training.boosting.precision import Precision
from gputrees.training.forest.fit import UNLIMITED
from gputrees.training.forest.postprocess import clip_to_bounds


class BoostingParams(NamedTuple):
    """What trees to boost, in the terms of one table."""

    seed: int
    objective: Objective
    learning_rate: float
    max_bins: int
    max_depth: int
    max_leaves: int
    min_samples_split: int
    min_samples_leaf: int
    min_hessian: float
    min_gain: float
    subsample: float
    tree_features: int
    node_features: int
    l1: float = 0.0
    l2: float = 0.0
    ccp_gain: float = 0.0
    gradient_only_splits: bool = False  # Friedman's: splits fit the gradients, and then leaves step
    monotonic_cst: Array = None
    interaction_groups: Array = None  # [group, feature]: which features may share a path
    trusted_category_rows: Array = None  # [feature]: see `BoostingContext`
    function_takes_gpu: bool = False
    precision: Precision = Precision(0, 0, False)


class BoostingInputs(NamedTuple):
    """What rounds start from."""

    boosting_params: BoostingParams
    sets: list[Dataset]  # the training rows, and any validation rows
    starts: list[Array]  # the first raw scores of each, [row or 1, tree of a round]
    kept: Trees | None  # of a warm start


class Rounds(ABC):
    """Adds rounds of trees, and keeps the raw scores of each set of rows up to date."""

    devices: str

    def __init__(self, boosting_params: BoostingParams) -> None:
        self._boosting_params, self._objective, kind = (
            boosting_params,
            boosting_params.objective,
            boosting_params.objective.kind,
        )
        is_curved = kind != SQUARED or boosting_params.objective.function is not None
        self._searches = kind in (QUANTILE, HUBER) or (
            boosting_params.gradient_only_splits and is_curved
        )

    def grow(self, round_: int) -> list[Tree]:
        n_trees = self._objective.n_trees
        numbers = range(round_ * n_trees, (round_ + 1) * n_trees)
        trees = self._grow_trees(round_)
        for number, tree in zip(numbers, trees, strict=True) if self._searches else ():
            if tree.leaf_values["weight"].any():
                self._set_leaves(tree, self._best_steps(number, tree))
        self._add(trees)
        return trees

    @abstractmethod
    def loss(self, index: int) -> float:
        """Of one of the sets."""

    @abstractmethod
    def _grow_trees(self, round_: int) -> list[Tree]: ...

    @abstractmethod
    def _best_steps(self, number: int, tree: Tree) -> Array:
        """Of each leaf, from its own rows."""

    @abstractmethod
    def _add(self, trees: list[Tree]) -> None: ...

    def _newton_steps(self, gradients: Array, hessians: Array) -> Array:
        most, n_trees = self._objective.max_step, self._objective.n_trees
        steps = (-gradients / np.where(hessians > 0, hessians, np.inf)).clip(-most, most)
        return steps * (1 - 1 / n_trees if n_trees > 1 else 1)

    def _set_leaves(self, tree: Tree, steps: Array) -> None:
        tree.leaf_values["value"] = steps * self._boosting_params.learning_rate
        if self._boosting_params.monotonic_cst is not None:
            nodes = clip_to_bounds(
                read_nodes(tree, Outputs((0,), VARIANCE, False)),
                self._boosting_params.monotonic_cst,
            )
            tree.leaf_values["value"] = nodes.value[nodes.is_leaf, 0]


def new_context(
    backend: Backend,
    boosting_params: BoostingParams,
    table: BinnedTable,
    n_categories: Array,
    n_counted: int,
) -> BoostingContext:
    """`table` is on the backend; it may hold only some rows, but counts them all."""
    xp, objective = backend.xp, boosting_params.objective
    reachable = min(
        table.n_rows // boosting_params.min_samples_leaf, 1 << min(boosting_params.max_depth, 31)
    )
    params = TreeParams(
        criterion=VARIANCE,
        n_classes=0,
        n_outputs=1,
        n_features=table.n_features,
        max_features=boosting_params.node_features,
        random_splits=False,
        use_gain_ratio=False,
        multiway=False,
        keeps_rows=False,
        max_depth=boosting_params.max_depth,
        max_leaves=boosting_params.max_leaves if boosting_params.max_leaves < reachable else 0,
        min_samples_split=min(
            max(boosting_params.min_samples_split, 2 * boosting_params.min_samples_leaf), UNLIMITED
        ),
        min_samples_leaf=boosting_params.min_samples_leaf,
        min_weight_leaf=0,
        min_gain=boosting_params.min_gain,
        bin_bits=table.bin_bits,
    )
    orders, zeros = shuffled_features(table.n_features), np.zeros(table.n_features, np.int64)
    context = ForestContext(
        table.binned,
        table.bin_edges,
        xp.empty(0),
        orders._replace(features=backend.upload(orders.features)),
        RowSampling(boosting_params.seed, table.n_rows, 0, xp.empty(0, np.int64)),
        params,
        monotonic_cst=backend.upload(
            zeros if boosting_params.monotonic_cst is None else boosting_params.monotonic_cst
        ),
    )
    boosting = NewtonParams(
        loss=CUSTOM if objective.function else objective.kind,
        n_trees=objective.n_trees,
        learning_rate=boosting_params.learning_rate,
        l1=boosting_params.l1,
        l2=boosting_params.l2,
        min_hessian=boosting_params.min_hessian,
        max_step=math.inf if boosting_params.gradient_only_splits else objective.max_step,
        ccp_gain=boosting_params.ccp_gain,
        subsample=boosting_params.subsample,
        tree_features=boosting_params.tree_features,
        gradient_only_splits=boosting_params.gradient_only_splits,
        is_monotonic=boosting_params.monotonic_cst is not None,
        **boosting_params.precision._asdict(),
    )
    categories = CategoricalInfo(
        backend.upload(n_categories), backend.upload(zeros), rows_needed_to_rank(n_counted)
    )
    trusted_rows = boosting_params.trusted_category_rows
    return BoostingContext(
        context,
        categories,
        boosting,
        backend.upload(_group_bits(boosting_params.interaction_groups, table.n_features)),
        backend.upload(zeros + UNLIMITED if trusted_rows is None else trusted_rows),
    )


def _group_bits(interaction_groups: Array, n_features: int) -> Array:
    if interaction_groups is None:
        return np.empty((n_features, 0), np.int64)
    padded = np.pad(interaction_groups, ((0, -len(interaction_groups) % 64), (0, 0)))
    return np.ascontiguousarray(np.packbits(padded.T, axis=1)).view(np.int64)
