"""Metrics of a fit's datasets, from the raw scores that its rounds keep up to date."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gputrees.data.arrays import to_host
from gputrees.data.dataset import Dataset
from gputrees.kernels.layout.arrays import Float64Array, Int64Array
from gputrees.kernels.layout.trees import Tree
from gputrees.training.boosting.rounds import Rounds

_MOST_SAMPLED_ROWS, _SAMPLED_FRACTION = 10_000, 0.2


class Outcome:
    """What a model says of one dataset after one round. Metrics share what is derived from it."""

    def __init__(self, raw: Float64Array, predict: Callable[[Float64Array], Float64Array]) -> None:
        self.raw, self._predict = raw, predict  # [row, output column], on the host

    @cached_property
    def predictions(self) -> Float64Array:
        """[row, output column]: numbers, or the probabilities of the classes."""
        return self._predict(self.raw)


Measure = Callable[[Outcome], float]


class Metric(NamedTuple):
    """One thing to measure after every round."""

    name: str
    sign: int  # 1 if higher is better, and -1 if lower is
    # Takes a dataset with its targets and weights on the host. None for the loss that is trained.
    measure_for: Callable[[Dataset], Measure] | None = None


LOSS = Metric("loss", -1)


class Evaluation:
    """Measures every metric on every dataset.

    The loss is of all the rows. On the first, the training set, other metrics take a sample.
    """

    def __init__(
        self,
        datasets: dict[str, Dataset],
        metrics: list[Metric],
        predict: Callable[[Float64Array], Float64Array],
        sample: Callable[[Dataset], tuple[Int64Array | None, Dataset]],
    ) -> None:
        self.set_names, self.metrics, self._predict = list(datasets), metrics, predict
        self.needs_losses = any(metric.measure_for is None for metric in metrics)
        self.needs_raw_scores = any(metric.measure_for is not None for metric in metrics)
        self._rows: list[Int64Array | None] = [None] * len(datasets)
        measured = list(datasets.values())
        if self.needs_raw_scores:
            self._rows[0], measured[0] = sample(measured[0])
            measured = list(map(_with_host_targets, measured))
        self._measures = [
            [metric.measure_for and metric.measure_for(data) for metric in metrics]
            for data in measured
        ]

    def measure(
        self,
        rounds: Rounds,
        losses: list[float] | None = None,
        raw_scores: list[Float64Array] | None = None,
    ) -> list[list[float]]:
        """[dataset, metric], from the datasets' `losses` and `raw_scores`, or the present ones."""
        table = []
        for index, (measures, rows) in enumerate(zip(self._measures, self._rows, strict=True)):
            if self.needs_raw_scores:
                raw = rounds.raw_scores(index, rows) if raw_scores is None else raw_scores[index]
                outcome = Outcome(raw, self._predict)
            if self.needs_losses:
                loss = rounds.loss(index) if losses is None else losses[index]
            table.append([loss if measure is None else measure(outcome) for measure in measures])
        return table

    def grow_and_measure(
        self, rounds: Rounds, numbers: range
    ) -> tuple[list[Tree], Iterator[list[list[float]]]]:
        """Some rounds' trees, and each round's `measure`, which is taken only when it is read."""
        staged_rows = self._rows if self.needs_raw_scores and len(numbers) > 1 else []
        starts = [rounds.raw_scores(index, rows).copy() for index, rows in enumerate(staged_rows)]
        trees, losses = rounds.grow_rounds(numbers, self.needs_losses)
        staged = [
            rounds.staged_scores(index, rows, starts[index], trees)
            for index, rows in enumerate(staged_rows)
        ]
        return trees, (
            self.measure(rounds, of_round, [raw[step] for raw in staged] or None)
            for step, of_round in enumerate(losses.tolist())
        )


def _with_host_targets(data: Dataset) -> Dataset:
    return data._replace(targets=to_host(data.targets), weights=to_host(data.weights))


def sample_rows(data: Dataset, seed: int) -> Int64Array | None:
    """Some training rows in rising order, with every class or in whole queries; None for all."""
    if len(data.targets) <= _MOST_SAMPLED_ROWS:
        return None
    targets, weights = to_host(data.targets)[:, 0], to_host(data.weights)
    rows = np.arange(len(targets)) if weights is None else np.flatnonzero(weights)
    rows = np.random.default_rng(seed).permutation(rows)
    if data.queries is not None:
        n_queries = _MOST_SAMPLED_ROWS * np.count_nonzero(np.bincount(data.queries)) // len(targets)
        return np.flatnonzero(np.isin(data.queries, data.queries[rows[: n_queries + 1]]))
    firsts = np.unique(targets[rows], return_index=True)[1] if data.n_classes[0] else [0]
    size = min(round(_SAMPLED_FRACTION * len(targets)), _MOST_SAMPLED_ROWS)
    return np.union1d(rows[:size], rows[firsts])
