"""What a round of boosting takes, and the steps that are the same wherever its rows lie."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gputrees.data.dataset import Dataset, count_weighted, total_weight
from gputrees.kernels.layout.arrays import BoolArray, Float64Array, Int64Array
from gputrees.kernels.layout.boosting import (
    GRADIENT,
    HESSIAN,
    HUBER,
    QUANTILE,
)
from gputrees.kernels.layout.forest import VARIANCE
from gputrees.kernels.layout.trees import Tree, Trees
from gputrees.model.node_table import Outputs, read_nodes
from gputrees.training.boosting.multi_output_trees import (
    chance_penalty,
    fixed_point_scales,
    projection_directions,
    with_leaf_runs,
)
from gputrees.training.boosting.objectives import Objective
from gputrees.training.boosting.precision import Precision
from gputrees.training.forest.postprocess import clip_to_bounds


class BoostingParams(NamedTuple):
    """What trees to boost, in the terms of one table."""

    seed: int
    objective: Objective
    learning_rate: float
    max_bins: int | Int64Array  # for all features, or for each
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
    split_randomness: float = 0.0
    gradient_only_splits: bool = False  # Friedman's: splits fit the gradients, and then leaves step
    monotonic_cst: Int64Array | None = None
    interaction_groups: BoolArray | None = None  # [group, feature]: which may share a path
    min_trusted_rows: int = 10  # of a category, however clearly the categories differ
    trusted_category_rows: Int64Array | None = None  # [feature]: see `BoostingContext`
    rows_per_event: int = 1  # see `NewtonParams`
    truncation_level: int = 0  # this and `gain` are a ranker's
    gain: str = "exponential"
    function_takes_gpu: bool = False  # whether a custom loss is given CuPy arrays
    precision: Precision = Precision(0, 0, False)
    column_factors: Float64Array | None = None  # see `Objective.column_factors`
    schedule: Callable[[int], float] | None = None  # a factor of each round's `learning_rate`


class BoostingInputs(NamedTuple):
    """What rounds start from."""

    params: BoostingParams
    datasets: list[Dataset]  # the training rows, and any validation rows
    starts: list[Float64Array]  # the first raw scores of each, [row or 0, output column]
    kept: Trees | None  # of a warm start


class Rounds(ABC):
    """Adds rounds of trees, and keeps the raw scores of each dataset up to date."""

    devices: str
    rounds_per_call = 1  # the most that `grow_rounds` should be asked for
    rounds_per_staged_call = 1  # the same, if `staged_scores` will be wanted
    may_overshoot = True  # whether rounds that early stopping drops cost less than shorter calls

    def __init__(self, inputs: BoostingInputs) -> None:
        self._params, self._objective = inputs.params, inputs.params.objective
        self._n_datasets, self.n_trees = len(inputs.datasets), self._objective.n_trees
        # Whether a leaf's value is found from its rows, as the histograms' sums do not give it.
        self._has_line_search = self._objective.kind in (QUANTILE, HUBER) or (
            self._params.gradient_only_splits and self._objective.has_curvature
        )
        self._is_multi_output = self._objective.n_multi_output_trees > 0
        has_schedule = self._params.schedule is not None
        self._changes_leaves = self._has_line_search or self._is_multi_output or has_schedule
        self._n_rows = len(inputs.datasets[0].targets)
        self._total_weights = list(map(total_weight, inputs.datasets))
        self._mean_weight = self._total_weights[0] / count_weighted(inputs.datasets[0])

    def grow_rounds(self, numbers: range, watch_losses: bool) -> tuple[list[Tree], Float64Array]:
        """Some rounds' trees in order and, if watched, `losses[round, dataset]` after each."""
        trees, losses = [], np.full((len(numbers), self._n_datasets), np.nan)
        for index, round_ in enumerate(numbers):
            trees += self._grow_round(round_)
            if watch_losses:
                losses[index] = list(map(self.loss, range(self._n_datasets)))
        return trees, losses

    def _grow_round(self, round_: int) -> list[Tree]:
        if self._is_multi_output:
            return self._grow_multi_output_round(round_)
        trees = self._grow_trees(round_)
        if self._has_line_search:
            for number, tree in enumerate(trees, round_ * self.n_trees):
                if tree.leaf_values["weight"].any():  # `subsample` may have drawn no row
                    self._set_leaves(tree, self._best_steps(number, tree)[0])
        if self._params.schedule is not None:
            factor = self._params.schedule(round_)
            for tree in trees:
                tree.leaf_values["value"] *= factor
        self._add_to_scores(trees)
        return trees

    def _grow_multi_output_round(self, round_: int) -> list[Tree]:
        params, trees = self._params, []
        assert params.column_factors is not None
        directions = projection_directions(
            params.seed, round_, self.n_trees, self._objective.kind, params.column_factors
        )
        scales, limit = fixed_point_scales(self._project_gradients(directions), self._n_rows)
        rate = params.learning_rate * (params.schedule(round_) if params.schedule else 1.0)
        for number, tree in enumerate(self._grow_trees(round_), round_ * self.n_trees):
            if self._has_line_search and tree.leaf_values["weight"].any():
                steps = self._best_steps(number, tree)
            else:
                sums = self._sum_leaves(number, tree, scales, limit) / scales[:, None]
                steps = self._multi_output_steps(sums[..., GRADIENT], sums[..., HESSIAN])
            trees.append(with_leaf_runs(tree, steps * rate))
            self._add_to_scores(trees[-1:])
        return trees

    @abstractmethod
    def loss(self, index: int) -> float:
        """The mean loss of one of the datasets."""

    @abstractmethod
    def raw_scores(self, index: int, rows: Int64Array | None) -> Float64Array:
        """[row, output column], on the host, of some of a dataset's rows in rising order, or all.

        The next round may overwrite them.
        """

    def staged_scores(
        self, index: int, rows: Int64Array | None, start: Float64Array, trees: list[Tree]
    ) -> Float64Array:
        """[round, row, output column]: what `raw_scores` was after each round of `trees`.

        It was `start` before them. Only needed if `rounds_per_staged_call` is above 1.
        """
        raise NotImplementedError

    @abstractmethod
    def _grow_trees(self, round_: int) -> list[Tree]:
        """A round's trees, with Newton steps in their leaves unless they are multi-output."""

    @abstractmethod
    def _project_gradients(self, directions: Float64Array) -> Float64Array:
        """Before multi-output trees grow: `LeafKernels.project_gradients`, over all the rows."""

    @abstractmethod
    def _sum_leaves(
        self, number: int, tree: Tree, scales: Float64Array, limit: float
    ) -> Int64Array:
        """[column, leaf, gradient or hessian]: `LeafKernels.sum_leaves`, over the sampled rows."""

    @abstractmethod
    def _best_steps(self, number: int, tree: Tree) -> Float64Array:
        """[column that the tree adds to, leaf], from the leaves' rows."""

    @abstractmethod
    def _add_to_scores(self, trees: list[Tree]) -> None: ...

    def _newton_steps(self, gradients: Float64Array, hessians: Float64Array) -> Float64Array:
        """Each leaf's Newton step, from its sums."""
        limit = self._objective.max_step
        return (-gradients / np.where(hessians > 0, hessians, np.inf)).clip(-limit, limit)

    def _friedman_steps(self, gradients: Float64Array, hessians: Float64Array) -> Float64Array:
        """[0, leaf], with his factor of (K - 1) / K for K > 2 classes."""
        steps = self._newton_steps(gradients, hessians)[None]
        return steps * (1 - 1 / self.n_trees) if self.n_trees > 1 else steps

    def _multi_output_steps(self, gradients: Float64Array, hessians: Float64Array) -> Float64Array:
        """A leaf cannot have `min_hessian` in every column, so it steps as if it had."""
        params, hessians = self._params, np.maximum(hessians, self._params.min_hessian)
        link, _ = self._objective.inverse_link
        if link in ("logistic", "softmax"):
            hessians = hessians + chance_penalty(gradients, self._mean_weight)
        shrunk = gradients - gradients.clip(-params.l1, params.l1) if params.l1 else gradients
        return self._newton_steps(shrunk, hessians + params.l2)

    def _set_leaves(self, tree: Tree, steps: Float64Array) -> None:
        tree.leaf_values["value"] = steps * self._params.learning_rate
        if self._params.monotonic_cst is not None:
            in_first_column = tree._replace(leaf_values=tree.leaf_values.copy())
            in_first_column.leaf_values["output_flags"] = 0
            nodes = read_nodes(in_first_column, Outputs((0,), VARIANCE, False))
            nodes = clip_to_bounds(nodes, self._params.monotonic_cst)
            tree.leaf_values["value"] = nodes.value[nodes.is_leaf, 0]
