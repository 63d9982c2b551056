"""The one boosting loop: it serves every loss on every backend."""

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from gputrees.backend.protocols import Backend, RoundGrowth
from gputrees.data.binning import BinnedTable
from gputrees.data.dataset import Data
from gputrees.kernels.layout.arrays import Array
from gputrees.kernels.layout.bins import Levels
from gputrees.kernels.layout.boosting import GIVEN, HUBER, PINBALL, SQUARED, Boosting, BoostTask
from gputrees.kernels.layout.forest import VARIANCE, Sampling, Settings, Task
from gputrees.kernels.layout.trees import Tree, Trees
from gputrees.kernels.rules.categorical import least_ranked_rows
from gputrees.kernels.rules.random import shuffled_features
from gputrees.model.node_table import Outputs, read_nodes
from gputrees.training.boosting.objectives import Objective
from gputrees.training.forest.fit import UNLIMITED
from gputrees.training.forest.grower import advance
from gputrees.training.forest.postprocess import clip_to_bounds


class Recipe(NamedTuple):
    """What trees to boost, in the terms of one table."""

    seed: int
    objective: Objective
    learning_rate: float
    max_bins: int
    max_depth: int
    max_leaves: int
    min_rows_split: int
    min_rows_leaf: int
    min_hessian: float
    min_gain: float
    subsample: float
    tree_features: int
    node_features: int
    l1: float = 0.0
    l2: float = 0.0
    ccp_gain: float = 0.0
    first_order: bool = False  # Friedman's: splits fit the gradients, and then leaves step
    directions: Array = None
    groups: Array = None  # [group, feature]: which features may share a path
    function_takes_gpu: bool = False


class Outset(NamedTuple):
    """What rounds start from."""

    recipe: Recipe
    sets: list[Data]  # the training rows, and any validation rows
    starts: list[Array]  # the first raw scores of each, [row or 1, tree of a round]
    kept: Trees | None  # of a warm start


class Rounds(ABC):
    """Adds rounds of trees, and keeps the raw scores of each set of rows up to date."""

    devices: str

    def __init__(self, recipe: Recipe) -> None:
        self._recipe, self._objective, kind = recipe, recipe.objective, recipe.objective.kind
        is_curved = kind != SQUARED or recipe.objective.function is not None
        self._searches = kind in (PINBALL, HUBER) or (recipe.first_order and is_curved)

    def grow(self, round_: int) -> list[Tree]:
        n_trees = self._objective.n_trees
        numbers = range(round_ * n_trees, (round_ + 1) * n_trees)
        growth = self._plant(numbers)
        advance(growth)
        trees = growth.finished_trees()
        for number, tree in zip(numbers, trees, strict=True) if self._searches else ():
            if tree.shares["weight"].any():
                self._set_leaves(tree, self._best_steps(number, tree))
        self._add(trees)
        return trees

    @abstractmethod
    def loss(self, index: int) -> float:
        """Of one of the sets."""

    @abstractmethod
    def _plant(self, numbers: range) -> RoundGrowth: ...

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
        tree.shares["value"] = steps * self._recipe.learning_rate
        if self._recipe.directions is not None:
            nodes = clip_to_bounds(
                read_nodes(tree, Outputs((0,), VARIANCE, False)), self._recipe.directions
            )
            tree.shares["value"] = nodes.value[nodes.is_leaf, 0]


def new_task(
    backend: Backend, recipe: Recipe, table: BinnedTable, n_levels: Array, n_counted: int
) -> BoostTask:
    """`table` is on the backend; it may hold only some rows, but counts them all."""
    xp, objective = backend.xp, recipe.objective
    reachable = min(table.n_rows // recipe.min_rows_leaf, 1 << min(recipe.max_depth, 31))
    settings = Settings(
        criterion=VARIANCE,
        n_classes=0,
        n_outputs=1,
        n_features=table.n_features,
        max_features=recipe.node_features,
        random_cuts=False,
        by_ratio=False,
        multiway=False,
        keeps_rows=False,
        max_depth=recipe.max_depth,
        max_leaves=recipe.max_leaves if recipe.max_leaves < reachable else 0,
        min_rows_split=min(max(recipe.min_rows_split, 2 * recipe.min_rows_leaf), UNLIMITED),
        min_rows_leaf=recipe.min_rows_leaf,
        min_weight_leaf=0,
        min_gain=recipe.min_gain,
        code_bits=table.code_bits,
    )
    orders, zeros = shuffled_features(table.n_features), np.zeros(table.n_features, np.int64)
    task = Task(
        table.codes,
        table.bins,
        xp.empty(0),
        orders._replace(features=backend.upload(orders.features)),
        Sampling(recipe.seed, table.n_rows, 0, xp.empty(0, np.int64)),
        settings,
        directions=backend.upload(zeros if recipe.directions is None else recipe.directions),
    )
    boosting = Boosting(
        loss=GIVEN if objective.function else objective.kind,
        n_trees=objective.n_trees,
        learning_rate=recipe.learning_rate,
        l1=recipe.l1,
        l2=recipe.l2,
        min_hessian=recipe.min_hessian,
        max_step=math.inf if recipe.first_order else objective.max_step,
        ccp_gain=recipe.ccp_gain,
        subsample=recipe.subsample,
        tree_features=recipe.tree_features,
        first_order=recipe.first_order,
        is_monotonic=recipe.directions is not None,
        count_bits=table.n_rows.bit_length(),
    )
    levels = Levels(backend.upload(n_levels), backend.upload(zeros), least_ranked_rows(n_counted))
    return BoostTask(
        task, levels, boosting, backend.upload(_group_bits(recipe.groups, table.n_features))
    )


def _group_bits(groups: Array, n_features: int) -> Array:
    if groups is None:
        return np.empty((n_features, 0), np.int64)
    padded = np.pad(groups, ((0, -len(groups) % 64), (0, 0)))
    return np.ascontiguousarray(np.packbits(padded.T, axis=1)).view(np.int64)
