"""Rounds of boosting on one device."""

import contextlib
from typing import NamedTuple, cast

import numpy as np

from gputrees.backend.protocols import Backend, MultiRoundBuilder
from gputrees.data.arrays import (
    blocks_for_trees,
    by_row,
    device_id,
    to_host,
)
from gputrees.data.binning import BinnedTable
from gputrees.data.chunked import is_mapped, is_row_subset
from gputrees.data.dataset import Dataset, count_weighted
from gputrees.kernels.layout.arrays import Array, Float64Array, Int64Array
from gputrees.kernels.layout.boosting import HUBER, LOSS_LANES, QUANTILE, SOFTMAX, LossInputs
from gputrees.kernels.layout.level_wise import ScoredRows
from gputrees.kernels.layout.trees import Tree, Trees, join_trees
from gputrees.kernels.rules.boosting.losses import output_of
from gputrees.training.boosting.custom_loss import check_first_gradients, write_custom_derivatives
from gputrees.training.boosting.line_search import (
    group_quantiles,
    group_rows,
    group_sums,
    huber_width,
)
from gputrees.training.boosting.rounds import BoostingInputs, BoostingParams, Rounds, new_context

_SMALL_HESSIAN = 1e-3  # the default `min_child_weight`


class ScoredDataset(NamedTuple):
    """Training or validation rows, with their scores on a backend."""

    values: Array
    scores: LossInputs

    @classmethod
    def of(
        cls,
        backend: Backend,
        data: Dataset,
        params: BoostingParams,
        start: Float64Array,
        kept: Trees | None = None,
    ) -> "ScoredDataset":
        """With raw scores of `start[row or 0, output column]`, plus the leaves of any trees."""
        xp, n_rows, objective = backend.xp, len(data.targets), params.objective
        raw = xp.empty((objective.n_columns, n_rows))
        raw[:] = backend.upload(start.T)
        scores = LossInputs(
            n_rows=n_rows,
            targets=backend.upload(data.targets.T),
            weights=xp.empty(0) if data.weights is None else backend.upload(data.weights),
            raw=raw,
            log_sum_exp=xp.empty(n_rows + LOSS_LANES if objective.kind == SOFTMAX else 0),
            custom=xp.empty((2, *raw.shape) if objective.is_custom else (0, 0, 0)),
            parameter=backend.upload(objective.parameters),
            column_factors=backend.upload(params.column_factors),
            row_numbers=xp.empty(0, np.int64),
        )
        dataset = cls(data.values, scores)
        if kept:
            dataset.add_trees(backend, kept)
        return dataset

    def resident(self, backend: Backend) -> "ScoredDataset":
        """With its values on the backend, for rows that go down the trees of every round.

        A file is still read a piece at a time, and so are rows that the CPU need only pick out.
        """
        if is_mapped(self.values) or (backend.reads_host_tables and is_row_subset(self.values)):
            return self
        return self._replace(values=backend.upload(by_row(self.values)))

    def dense_on(self, backend: Backend) -> ScoredRows:
        """With all its values in one array of a GPU, which may raise MemoryError; or resident."""
        if backend.reads_host_tables:
            return ScoredRows(self.resident(backend).values, self.scores)
        if device_id(self.values) is not None:
            return ScoredRows(backend.upload(self.values), self.scores)
        features = backend.xp.empty(self.values.shape, self.values.dtype)
        for rows, block in blocks_for_trees(backend, self.values):
            features[rows] = block
        return ScoredRows(features, self.scores)

    def add_trees(self, backend: Backend, trees: Trees) -> None:
        """Add each row's leaves to its raw scores."""
        loaded = backend.load_trees(trees)
        for rows, block in blocks_for_trees(backend, self.values):
            backend.add_predictions(loaded, block, self.scores.raw[:, rows].T, False)

    def leaves_in(self, backend: Backend, tree: Tree) -> Int64Array:
        """The depth-first number of each row's leaf."""
        loaded = backend.load_trees(join_trees([tree]))
        blocks = blocks_for_trees(backend, self.values)
        leaves = [backend.find_leaves(loaded, block) for _, block in blocks]
        return backend.xp.concatenate(leaves)[:, 0]

    def raw_scores(self, backend: Backend, rows: Int64Array | None) -> Float64Array:
        """[row, output column], on the host, of some rows or of all."""
        raw = self.scores.raw
        return backend.download(raw if rows is None else raw.take(backend.upload(rows), axis=1)).T


def _residuals(scores: LossInputs, column: int) -> Float64Array:
    return scores.targets[output_of(scores, column)] - scores.raw[column]


def total_weight(data: Dataset) -> float:
    """The sum of the weights, or the number of rows."""
    return float(len(data.targets) if data.weights is None else to_host(data.weights).sum())


class LocalRounds(Rounds):
    """Every row is on one backend."""

    def __init__(self, backend: Backend, inputs: BoostingInputs, table: BinnedTable) -> None:
        super().__init__(inputs)
        self._backend, self.devices = backend, backend.name
        self._weights = list(map(total_weight, inputs.datasets))
        self._datasets = [
            ScoredDataset.of(backend, data, self._params, start)
            for data, start in zip(inputs.datasets, inputs.starts, strict=True)
        ]
        # These come before the trees of a warm start, so that it goes on as one long fit would.
        if self._objective.kind == HUBER:
            # Validation keeps this width: a narrower one would pass for a lower loss.
            self._set_huber_width(self._datasets)
        if self._objective.function:
            self._adapt_to_function()
        if inputs.kept:
            for dataset in self._datasets:
                dataset.add_trees(backend, inputs.kept)
            if self._objective.kind == HUBER:
                self._set_huber_width(self._datasets[:1])
        params, training = self._params, inputs.datasets[0]
        n_weighted = count_weighted(training)
        has_all_rows = params.subsample == 1 and n_weighted == table.n_rows
        may_update = has_all_rows and not (self._changes_leaves or params.ccp_gain)
        boost = new_context(backend, params, table.on(backend), training.n_categories, n_weighted)
        self._builder = backend.start_boosting(boost, self._datasets[0].scores, may_update)
        # The datasets from this one on get their new raw scores by prediction.
        self._first_predicted = 1 if self._builder.updates_scores else 0
        self._on_device: list[ScoredRows] = []  # if the builder keeps every score up to date
        needs_host = self._changes_leaves or self._objective.is_custom
        if isinstance(self._builder, MultiRoundBuilder) and not needs_host:
            # The host prunes a tree only after its rows are gone, and so predicts them again.
            self._keep_on_device(
                self._builder, may_update if backend.reads_host_tables else has_all_rows
            )
        else:
            for index in range(self._first_predicted, len(self._datasets)):
                self._datasets[index] = self._datasets[index].resident(backend)

    def _keep_on_device(self, builder: MultiRoundBuilder, finds_leaves: bool) -> None:
        """Let the builder run ahead. If the values do not fit, each round streams them instead."""
        training, *others = self._datasets
        with contextlib.suppress(MemoryError):
            first = (
                ScoredRows(None, training.scores)
                if finds_leaves
                else training.dense_on(self._backend)
            )
            self._on_device = [first, *(dataset.dense_on(self._backend) for dataset in others)]
            self.rounds_per_call = builder.rounds_per_call
            self.may_overshoot = not self._backend.reads_host_tables

    def _adapt_to_function(self) -> None:
        """Check a custom loss at the first raw scores, and fit `min_hessian` to its unit."""
        scores = self._datasets[0].scores
        self._call_function()
        check_first_gradients(scores)
        if not self._params.gradient_only_splits:
            unit = min(float(scores.custom[1].max()) / _SMALL_HESSIAN, 1.0)
            self._params = self._params._replace(min_hessian=self._params.min_hessian * unit)

    def grow_rounds(self, numbers: range, watch_losses: bool) -> tuple[list[Tree], Float64Array]:
        if not self._on_device:
            return super().grow_rounds(numbers, watch_losses)
        builder = cast(MultiRoundBuilder, self._builder)
        trees, sums = builder.grow_rounds(numbers, self._on_device, watch_losses)
        losses = np.full((len(numbers), self._n_datasets), np.nan)
        for index, rounds in enumerate(sums):
            losses[:, index] = [self._mean_loss(index, partial_losses) for partial_losses in rounds]
        return trees, losses

    def loss(self, index: int) -> float:
        return self._mean_loss(index, self._builder.partial_losses(self._datasets[index].scores))

    def _mean_loss(self, index: int, partial_losses: Float64Array) -> float:
        return float(partial_losses.sum()) / self._weights[index] * self._objective.factor

    def raw_scores(self, index: int, rows: Int64Array | None) -> Float64Array:
        return self._datasets[index].raw_scores(self._backend, rows)

    def _grow_trees(self, round_: int) -> list[Tree]:
        if self._objective.kind == HUBER:
            self._set_huber_width(self._datasets[:1])
        if self._objective.function:
            self._call_function()
        return self._builder.grow_round(round_)

    def _add_to_scores(self, trees: list[Tree]) -> None:
        if predicted := self._datasets[self._first_predicted :]:
            joined = join_trees(trees)
            for dataset in predicted:
                dataset.add_trees(self._backend, joined)

    def _set_huber_width(self, datasets: list[ScoredDataset]) -> None:
        """From the training rows' present residuals."""
        scores = self._datasets[0].scores
        weights = scores.weights if len(scores.weights) else self._backend.xp.ones(scores.n_rows)
        for column, quantile in enumerate(self._objective.parameters.tolist()):
            width = huber_width(_residuals(scores, column), weights, quantile)
            for dataset in datasets:
                dataset.scores.parameter[column] = width

    def _call_function(self) -> None:
        function, scores = self._objective.function, self._datasets[0].scores
        assert function is not None
        write_custom_derivatives(self._backend, function, scores, self._params.function_takes_gpu)

    def _best_steps(self, number: int, tree: Tree) -> Float64Array:
        backend, objective, training = self._backend, self._objective, self._datasets[0]
        xp, leaves = backend.xp, training.leaves_in(backend, tree)
        gradients, hessians, weights = self._builder.derivatives(number)
        rows, counts = xp.flatnonzero(weights), tree.leaf_values["weight"]
        if objective.kind not in (QUANTILE, HUBER):
            groups = group_rows(leaves, counts, rows)
            return self._newton_steps(group_sums(groups, gradients), group_sums(groups, hessians))
        column = number % self.n_trees
        residuals = _residuals(training.scores, column)
        groups = group_rows(leaves, counts, rows, residuals)
        if objective.kind == QUANTILE:
            return group_quantiles(groups, residuals, weights, objective.parameters[column])
        # Friedman's step for Huber's loss: the median, plus the mean clipped distance from it.
        medians = group_quantiles(groups, residuals, weights, 0.5)
        width = float(training.scores.parameter[column])
        residuals[groups.order] -= backend.upload(medians.repeat(counts))
        clipped = group_sums(groups, xp.clip(residuals, -width, width) * weights)
        return medians + clipped / group_sums(groups, weights).clip(1e-300)
