"""Rounds of boosting on one device."""

from typing import NamedTuple

import numpy as np

from gputrees.backend.protocols import Backend
from gputrees.data.arrays import as_array, blocks_for_trees, by_row, to_host
from gputrees.data.binning import BinnedTable
from gputrees.data.chunked import is_mapped, is_row_subset
from gputrees.data.dataset import Dataset
from gputrees.kernels.layout.arrays import Array
from gputrees.kernels.layout.boosting import HUBER, QUANTILE, SOFTMAX, LossInputs
from gputrees.kernels.layout.trees import Tree, Trees, join_trees
from gputrees.training.boosting.line_search import (
    group_quantiles,
    group_rows,
    group_sums,
    quantile_of,
)
from gputrees.training.boosting.objectives import Objective
from gputrees.training.boosting.rounds import BoostingInputs, Rounds, new_context


class ScoredDataset(NamedTuple):
    """Training or validation rows, with their scores on a backend."""

    values: Array
    scores: LossInputs

    @classmethod
    def of(
        cls, backend: Backend, data: Dataset, objective: Objective, start: Array, kept: Trees | None
    ) -> "ScoredDataset":
        xp, n_rows = backend.xp, len(data.targets)
        raw = xp.empty((objective.n_trees, n_rows))
        raw[:] = backend.upload(start.T)
        scores = LossInputs(
            targets=backend.upload(data.targets[:, 0]),
            weights=xp.empty(0) if data.weights is None else backend.upload(data.weights),
            raw=raw,
            log_sum_exp=xp.empty(n_rows + 8 if objective.kind == SOFTMAX else 0),
            given=xp.empty((2, *raw.shape) if objective.function else (0, 0, 0)),
            parameter=xp.full(1, float(objective.quantile)),
            row_numbers=xp.empty(0, np.int64),
        )
        part = cls(data.values, scores)
        if kept:
            part.add_trees(backend, kept)
        return part

    def resident(self, backend: Backend) -> "ScoredDataset":
        """For rows that are walked in every round.

        A file is still read a piece at a time, and so are rows that the CPU need only pick out.
        """
        if is_mapped(self.values) or (backend.reads_host_tables and is_row_subset(self.values)):
            return self
        return self._replace(values=backend.upload(by_row(self.values)))

    def add_trees(self, backend: Backend, trees: Trees) -> None:
        loaded = backend.load_trees(trees)
        for rows, block in blocks_for_trees(backend, self.values):
            backend.add_predictions(loaded, block, self.scores.raw[:, rows].T, False)

    def leaves_in(self, backend: Backend, tree: Tree) -> Array:
        loaded = backend.load_trees(join_trees([tree]))
        blocks = blocks_for_trees(backend, self.values)
        return backend.xp.concatenate([backend.find_leaves(loaded, own) for _, own in blocks])[:, 0]


def total_weight(data: Dataset) -> float:
    return float(len(data.targets) if data.weights is None else to_host(data.weights).sum())


def count_weighted(data: Dataset) -> int:
    return (
        len(data.targets) if data.weights is None else int(np.count_nonzero(to_host(data.weights)))
    )


class LocalRounds(Rounds):
    def __init__(self, backend: Backend, outset: BoostingInputs, table: BinnedTable) -> None:
        boosting_params, sets, starts, kept = outset
        super().__init__(boosting_params)
        self._backend = backend
        self.devices = backend.name
        self._weights = list(map(total_weight, sets))
        self.parts = [
            ScoredDataset.of(backend, own, boosting_params.objective, start, kept)
            for own, start in zip(sets, starts, strict=True)
        ]
        n_counted = count_weighted(sets[0])
        has_all_rows = boosting_params.subsample == 1 and n_counted == table.n_rows
        may_update = has_all_rows and not (self._searches or boosting_params.ccp_gain)
        context = new_context(
            backend, boosting_params, table.on(backend), sets[0].n_categories, n_counted
        )
        self._booster = backend.start_boosting(context, self.parts[0].scores, may_update)
        self.parts[may_update:] = [part.resident(backend) for part in self.parts[may_update:]]
        self._set_width()

    def loss(self, index: int) -> float:
        total = float(self._booster.partial_losses(self.parts[index].scores).sum())
        return total / self._weights[index] * self._objective.factor

    def _grow_trees(self, round_: int) -> list[Tree]:
        self._set_width()
        if self._objective.function:
            self._call_function()
        return self._booster.grow_round(round_)

    def _add(self, trees: list[Tree]) -> None:
        if stale := self.parts[self._booster.updates_scores :]:
            joined = join_trees(trees)
            for part in stale:
                part.add_trees(self._backend, joined)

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
        if not self._boosting_params.function_takes_gpu:
            arguments = (
                backend.download(scores.targets),
                backend.download(backend.upload(arguments[1])),
            )
        results = function(*(array.copy() for array in arguments))  # type: ignore[misc]
        if not isinstance(results, tuple | list) or len(results) != 2:
            raise ValueError("A loss function must return (gradients, hessians).")
        for out, result in zip(scores.given, results, strict=True):
            array = as_array(result) if hasattr(result, "shape") else np.asarray(result)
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

    def _best_steps(self, number: int, tree: Tree) -> Array:
        backend, objective, scores = self._backend, self._objective, self.parts[0].scores
        xp, leaves = backend.xp, self.parts[0].leaves_in(backend, tree)
        gradients, hessians, weights = self._booster.derivatives(number)
        rows, counts = xp.flatnonzero(weights), tree.leaf_values["weight"]
        if objective.kind not in (QUANTILE, HUBER):
            groups = group_rows(leaves, counts, rows)
            return self._newton_steps(group_sums(groups, gradients), group_sums(groups, hessians))
        residuals = scores.targets - scores.raw[0]
        groups = group_rows(leaves, counts, rows, residuals)
        steps = group_quantiles(
            groups, residuals, weights, 0.5 if objective.kind == HUBER else objective.quantile
        )
        if objective.kind == HUBER:  # one step from the median
            width, places = float(scores.parameter[0]), np.arange(len(counts)).repeat(counts)
            residuals[groups.order] -= backend.upload(steps[places])
            clipped = group_sums(groups, xp.clip(residuals, -width, width) * weights)
            steps += clipped / group_sums(groups, weights).clip(1e-300)
        return steps
