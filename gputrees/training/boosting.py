"""The one boosting loop: it serves every loss on every backend."""

import math
from typing import NamedTuple

import numpy as np

from gputrees.backend import Backend
from gputrees.data.arrays import adopt, dense_blocks
from gputrees.data.binning import bin_table
from gputrees.kernels.boosting_layout import (
    GIVEN,
    HUBER,
    PINBALL,
    SOFTMAX,
    SQUARED,
    Boosting,
    BoostTask,
    Scores,
)
from gputrees.kernels.layout import VARIANCE, Array, Levels, Sampling, Settings, Task, Tree, Trees
from gputrees.kernels.rules.draws import shuffled_features
from gputrees.kernels.rules.levels import least_ranked_rows
from gputrees.model.forest import join_trees
from gputrees.model.nodes import Outputs, read_nodes
from gputrees.training.finishing import clip_to_bounds
from gputrees.training.fitting import UNLIMITED, Data
from gputrees.training.grower import advance
from gputrees.training.line_search import group_quantiles, group_rows, group_sums, quantile_of
from gputrees.training.objectives import Objective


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


class Part(NamedTuple):
    """Training or validation rows on a backend."""

    values: Array
    scores: Scores
    weight: float


def new_part(backend: Backend, data: Data, objective: Objective, start: Array) -> Part:
    """`start` holds the first raw scores, [row or 1, tree of a round]."""
    xp, n_rows = backend.xp, len(data.targets)
    raw = xp.empty((objective.n_trees, n_rows))
    raw[:] = backend.upload(start.T)
    scores = Scores(
        targets=backend.upload(data.targets[:, 0]),
        weights=xp.empty(0) if data.weights is None else backend.upload(data.weights),
        raw=raw,
        normalisers=xp.empty(n_rows + 8 if objective.kind == SOFTMAX else 0),
        given=xp.empty((2, *raw.shape) if objective.function else (0, 0, 0)),
        parameter=xp.full(1, float(objective.quantile)),
    )
    weight = n_rows if data.weights is None else backend.download(scores.weights).sum()
    return Part(backend.upload(data.values), scores, float(weight))


def add_trees(backend: Backend, trees: Trees, part: Part) -> None:
    loaded = backend.load_trees(trees)
    for rows, block in dense_blocks(part.values):
        backend.add_predictions(loaded, backend.upload(block), part.scores.raw[:, rows].T, False)


class Rounds:
    """Adds rounds of trees, and keeps the raw scores of each part up to date. The first trains."""

    def __init__(
        self, backend: Backend, recipe: Recipe, n_levels: Array, parts: list[Part]
    ) -> None:
        self._backend, self._recipe, self._objective, self.parts = (
            backend,
            recipe,
            recipe.objective,
            parts,
        )
        scores, kind = parts[0].scores, recipe.objective.kind
        self._searches = kind in (PINBALL, HUBER) or (recipe.first_order and kind != SQUARED)
        self._searches |= recipe.first_order and recipe.objective.function is not None
        has_all_rows = recipe.subsample == 1 and bool(scores.weights.all())
        may_update = has_all_rows and not (self._searches or recipe.ccp_gain)
        self._booster = backend.start_boosting(
            _new_task(backend, recipe, n_levels, parts[0]), scores, may_update
        )
        self._set_width()

    def grow(self, round_: int) -> list[Tree]:
        n_trees = self._objective.n_trees
        numbers = range(round_ * n_trees, (round_ + 1) * n_trees)
        self._set_width()
        if self._objective.function:
            self._call_function()
        growth = self._booster.plant(numbers)
        advance(growth)
        trees = growth.finished_trees()
        if self._searches:
            for number, tree in zip(numbers, trees, strict=True):
                self._search_leaves(number, tree)
        if stale := self.parts[self._booster.updates_scores :]:
            joined = join_trees(trees)
            for part in stale:
                add_trees(self._backend, joined, part)
        return trees

    def loss(self, part: Part) -> float:
        return (
            float(self._booster.partial_losses(part.scores).sum())
            / part.weight
            * self._objective.factor
        )

    def _set_width(self) -> None:
        if self._objective.kind == HUBER:
            scores = self.parts[0].scores
            weights = (
                scores.weights
                if len(scores.weights)
                else self._backend.xp.ones(len(scores.targets))
            )
            width = quantile_of(
                abs(scores.targets - scores.raw[0]), weights, self._objective.quantile
            )
            for part in self.parts:
                part.scores.parameter[0] = width

    def _call_function(self) -> None:
        backend, scores, function = self._backend, self.parts[0].scores, self._objective.function
        arguments = (scores.targets, scores.raw.T if len(scores.raw) > 1 else scores.raw[0])
        if not self._recipe.function_takes_gpu:
            arguments = (
                backend.download(scores.targets),
                backend.download(backend.upload(arguments[1])),
            )
        results = function(*(array.copy() for array in arguments))  # type: ignore[misc]
        if not isinstance(results, tuple | list) or len(results) != 2:
            raise ValueError("A loss function must return (gradients, hessians).")
        for out, result in zip(scores.given, results, strict=True):
            array = adopt(result) if hasattr(result, "shape") else np.asarray(result)
            if array.shape != arguments[1].shape:
                raise ValueError(
                    f"The loss function returned shape {array.shape}, not {arguments[1].shape}."
                )
            out[:] = backend.upload(array).T
        if not bool(backend.xp.isfinite(scores.given).all()) or float(scores.given[1].min()) < 0:
            raise ValueError(
                "A loss function's results must be finite, and its hessians not negative."
            )
        gradients, hessians = scores.given
        if bool((gradients.any(axis=1) & ~hessians.any(axis=1)).any()):
            raise ValueError(
                "The loss function's hessians are all 0, which gives no step. "
                "Return 1 where the loss has no curvature."
            )

    def _search_leaves(self, number: int, tree: Tree) -> None:
        backend, objective, (values, scores, _) = self._backend, self._objective, self.parts[0]
        xp, loaded = backend.xp, backend.load_trees(join_trees([tree]))
        blocks = (
            backend.find_leaves(loaded, backend.upload(block)) for _, block in dense_blocks(values)
        )
        leaves, (gradients, hessians, weights) = (
            xp.concatenate(list(blocks))[:, 0],
            self._booster.derivatives(number),
        )
        rows, counts = xp.flatnonzero(weights), tree.shares["weight"]
        if not len(rows):
            return
        if objective.kind in (PINBALL, HUBER):
            residuals = scores.targets - scores.raw[0]
            groups = group_rows(leaves, counts, rows, residuals)
            steps = group_quantiles(
                groups, residuals, weights, 0.5 if objective.kind == HUBER else objective.quantile
            )
            if objective.kind == HUBER:  # one step from the median
                width, places = float(scores.parameter[0]), np.arange(len(counts)).repeat(counts)
                residuals[groups.order] -= backend.upload(steps[places])
                steps += group_sums(
                    groups, xp.clip(residuals, -width, width) * weights
                ) / group_sums(groups, weights).clip(1e-300)
        else:
            groups = group_rows(leaves, counts, rows)
            curvatures = group_sums(groups, hessians)
            steps = -group_sums(groups, gradients) / np.where(curvatures > 0, curvatures, np.inf)
            steps = steps.clip(-objective.max_step, objective.max_step)
            steps *= 1 - 1 / objective.n_trees if objective.n_trees > 1 else 1
        tree.shares["value"] = steps * self._recipe.learning_rate
        if self._recipe.directions is not None:
            nodes = clip_to_bounds(
                read_nodes(tree, Outputs((0,), VARIANCE, False)), self._recipe.directions
            )
            tree.shares["value"] = nodes.value[nodes.is_leaf, 0]


def _new_task(backend: Backend, recipe: Recipe, n_levels: Array, part: Part) -> BoostTask:
    xp, weights, objective = backend.xp, part.scores.weights, recipe.objective
    table = bin_table(
        backend, part.values, recipe.max_bins, weights if len(weights) else None, n_levels
    )
    n_counted = int(xp.count_nonzero(weights)) if len(weights) else table.n_rows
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
        part.scores.targets,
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
