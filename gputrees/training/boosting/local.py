"""Rounds of boosting on one device."""

import contextlib
from typing import cast

import numpy as np

from gputrees.backend.protocols import Backend, LeafListingBuilder, MultiRoundBuilder
from gputrees.data.arrays import some_rows
from gputrees.data.binning import BinnedTable
from gputrees.data.dataset import count_weighted
from gputrees.kernels.layout.arrays import Float64Array, Int64Array
from gputrees.kernels.layout.boosting import HESSIAN, HUBER, QUANTILE, RowLeaves
from gputrees.kernels.layout.level_wise import ScoredRows
from gputrees.kernels.layout.trees import Tree, join_in_own_columns, join_trees
from gputrees.training.boosting.context import new_context
from gputrees.training.boosting.custom_loss import check_first_gradients, write_custom_derivatives
from gputrees.training.boosting.leaf_refit import LeafRefit
from gputrees.training.boosting.line_search import (
    group_sums,
)
from gputrees.training.boosting.multi_output_rows import add_tree_to_all, start_multi_output_rows
from gputrees.training.boosting.rounds import BoostingInputs, Rounds
from gputrees.training.boosting.scored_dataset import ScoredDataset

_SMALL_HESSIAN = 1e-3  # the default `min_child_weight`
# These bound the memory of `staged_scores`. With more scores, a call's fixed cost matters little.
_MOST_STAGED_SCORES, _MOST_STAGED_ROUNDS = 1 << 17, 32


class LocalRounds(Rounds):
    """Every row is on one backend."""

    def __init__(self, backend: Backend, inputs: BoostingInputs, table: BinnedTable) -> None:
        super().__init__(inputs)
        self._backend, self.devices = backend, backend.name
        self._datasets = [
            ScoredDataset.of(backend, data, self._params, start)
            for data, start in zip(inputs.datasets, inputs.starts, strict=True)
        ]
        scores = self._datasets[0].scores
        self._all_rows = self._sample = LeafRefit(backend, self._objective, scores, scores.weights)
        # These come before the trees of a warm start, so that it goes on as one long fit would.
        if self._objective.kind == HUBER:
            # Validation keeps this width: a narrower one would pass for a lower loss.
            self._all_rows.set_huber_width([dataset.scores for dataset in self._datasets])
        if self._objective.function:
            self._adapt_to_function()
        if inputs.kept:
            for dataset in self._datasets:
                dataset.add_trees(backend, inputs.kept)
            if self._objective.kind == HUBER:
                self._all_rows.set_huber_width([scores])
        params, training = self._params, inputs.datasets[0]
        n_weighted = count_weighted(training)
        has_all_rows = params.subsample == 1 and n_weighted == table.n_rows
        may_update = has_all_rows and not (self._changes_leaves or params.ccp_gain)
        boost = new_context(backend, params, table.on(backend), training.n_categories, n_weighted)
        self._grown_on = self._datasets[0].for_growing(backend, params)
        self._builder = backend.start_boosting(boost, self._grown_on, may_update)
        self._known_leaves: list[RowLeaves] = []  # of the training rows, in trees not yet added
        self._lists_leaves = (
            self._changes_leaves
            and has_all_rows
            and not params.ccp_gain
            and isinstance(self._builder, LeafListingBuilder)
        )
        if self._changes_leaves and not self._is_multi_output:
            self._leaf_kernels = backend.start_leaves(boost, scores)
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
        self._multi_output_rows = start_multi_output_rows(backend, boost, inputs, self._datasets)

    def _keep_on_device(self, builder: MultiRoundBuilder, finds_leaves: bool) -> None:
        """Let the builder run ahead. If the values do not fit, each round streams them instead.

        `finds_leaves` says that growth alone tells it the leaf of every training row.
        """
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
            n_scores = sum(dataset.scores.raw.size for dataset in self._datasets)
            if self._backend.reads_host_tables and n_scores <= _MOST_STAGED_SCORES:
                self.rounds_per_staged_call = min(self.rounds_per_call, _MOST_STAGED_ROUNDS)

    def _adapt_to_function(self) -> None:
        """Check a custom loss at the first raw scores, and fit `min_hessian` to its unit."""
        scores = self._datasets[0].scores
        self._call_function()
        check_first_gradients(scores)
        if not self._params.gradient_only_splits:
            unit = min(float(scores.custom[HESSIAN].max()) / _SMALL_HESSIAN, 1.0)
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
        if self._is_multi_output:
            return self._mean_loss(index, self._multi_output_rows[index].partial_losses())
        return self._mean_loss(index, self._builder.partial_losses(self._datasets[index].scores))

    def _mean_loss(self, index: int, partial_losses: Float64Array) -> float:
        return float(partial_losses.sum()) / self._total_weights[index] * self._objective.factor

    def raw_scores(self, index: int, rows: Int64Array | None) -> Float64Array:
        if self._is_multi_output:
            self._multi_output_rows[index].update_raw_scores()
        return self._datasets[index].raw_scores(self._backend, rows)

    def staged_scores(
        self, index: int, rows: Int64Array | None, start: Float64Array, trees: list[Tree]
    ) -> Float64Array:
        values, scores = self._datasets[index]
        leaves = np.zeros((len(trees), len(start)))
        some = values if rows is None else some_rows(values, rows)
        ScoredDataset(some, scores._replace(raw=leaves)).add_trees(
            self._backend, join_in_own_columns(trees)
        )
        staged, before = leaves.reshape(-1, self.n_trees, len(start)), start.T
        for after in staged:  # in the order in which the fit added them, so the bits are the same
            after += before
            before = after
        return staged.transpose(0, 2, 1)

    def _grow_round(self, round_: int) -> list[Tree]:
        if self._objective.kind == HUBER:
            self._all_rows.set_huber_width([self._datasets[0].scores])
        return super()._grow_round(round_)

    def _grow_trees(self, round_: int) -> list[Tree]:
        if self._objective.function:
            self._call_function()
        if self._params.subsample < 1 and (self._has_line_search or self._is_multi_output):
            weights = self._builder.derivatives(round_ * self.n_trees).weights
            scores = self._datasets[0].scores
            self._sample = LeafRefit(self._backend, self._objective, scores, weights)
        if self._lists_leaves:
            builder = cast(LeafListingBuilder, self._builder)
            trees, self._known_leaves = builder.grow_round_with_leaves(round_)
            return trees
        return self._builder.grow_round(round_)

    def _add_to_scores(self, trees: list[Tree]) -> None:
        predicted = self._datasets[self._first_predicted :]
        if self._is_multi_output:
            [tree] = trees
            add_tree_to_all(self._multi_output_rows, tree, self._known_leaves.pop(0))
            return
        if self._known_leaves:
            for tree, leaves in zip(trees, self._known_leaves, strict=True):
                predicted[0].add_leaves(self._leaf_kernels, tree, leaves)
            predicted, self._known_leaves = predicted[1:], []
        if predicted:
            joined = join_trees(trees)
            for dataset in predicted:
                dataset.add_trees(self._backend, joined)

    def _call_function(self) -> None:
        function, scores = self._objective.function, self._datasets[0].scores
        assert function is not None
        write_custom_derivatives(self._backend, function, scores, self._params.function_takes_gpu)

    def _project_gradients(self, directions: Float64Array) -> Float64Array:
        return self._multi_output_rows[0].project_gradients(directions, self._grown_on.custom)

    def _sum_leaves(
        self, number: int, tree: Tree, scales: Float64Array, limit: float
    ) -> Int64Array:
        leaves, weights = self._training_leaves(0, tree), self._sample.weights
        return self._multi_output_rows[0].sum_leaves(leaves, weights, scales, limit)

    def _training_leaves(self, index: int, tree: Tree) -> RowLeaves:
        """The rows' leaves in the `index`-th of the trees that are not yet in the scores."""
        if index == len(self._known_leaves):
            self._known_leaves.append(self._datasets[0].leaves_in(self._backend, tree))
        return self._known_leaves[index]

    def _best_steps(self, number: int, tree: Tree) -> Float64Array:
        scores, sample, index = self._datasets[0].scores, self._sample, number % self.n_trees
        leaves = self._training_leaves(0 if self._is_multi_output else index, tree)
        groups = sample.rows_by_leaf(tree, leaves)
        if self._objective.kind not in (QUANTILE, HUBER):
            gradients, hessians, _ = self._builder.derivatives(number)
            return self._friedman_steps(group_sums(groups, gradients), group_sums(groups, hessians))
        columns = range(len(scores.raw)) if self._is_multi_output else [index]
        return np.array([sample.robust_steps(groups, column) for column in columns])
