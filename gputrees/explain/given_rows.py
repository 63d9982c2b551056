"""A model's predictions for the rows that `describe` is given, a block of rows at a time."""

import copy
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import issparse

from gputrees.data.arrays import by_row, to_host
from gputrees.data.targets import read_weights
from gputrees.estimators.inspection import Inspector
from gputrees.kernels.layout.arrays import Array, Float64Array, Int64Array

_SCORES_AT_ONCE = 1 << 21
_MOST_SAMPLED_ROWS = 20_000


class PredictedSample(NamedTuple):
    """Some of the rows, with all of their predictions."""

    rows: Int64Array
    predictions: Float64Array  # [row, output column]
    weights: Float64Array


class GivenRows:
    """Rows on the host, perhaps with their `targets`. Every row has one of the `weights`."""

    def __init__(self, inspector: Inspector, X: Any, y: Any, sample_weight: Any) -> None:
        self.inspector, self.X = inspector, X
        self.values = by_row(to_host(inspector.values_of(X)))
        self.n_rows = self.values.shape[0]
        self.targets = None if y is None else inspector.targets_of(y, self.n_rows)
        weights = 1.0 if sample_weight is None else sample_weight
        self.weights: Float64Array = to_host(read_weights(weights, self.n_rows))
        self.are_training_rows = self.targets is not None and inspector.are_training_rows(
            self.values, self.targets
        )
        self.has_trees, self.first_scores = True, inspector.first_scores(X, self.n_rows)
        self._rows_at_once = max(_SCORES_AT_ONCE // inspector.model.forest.n_columns, 1)

    def raw_scores(self, rows: slice | Int64Array) -> Float64Array:
        """The raw scores of some of the rows, as [row, output column]."""
        if not self.has_trees:
            return self.first_scores[rows]
        return self.inspector.raw_scores(self.values[rows], self.first_scores[rows])

    def without_trees(self, targets: Float64Array) -> "GivenRows":
        """The same rows, as their offsets and the best constant would predict them."""
        bare = copy.copy(self)
        bare.first_scores = self.inspector.scores_without_trees(targets, self.weights)
        bare.has_trees = False
        return bare

    def blocks(self) -> Iterator[tuple[slice, Float64Array]]:
        """Runs of rows, with their raw scores."""
        for start in range(0, self.n_rows, self._rows_at_once):
            rows = slice(start, start + self._rows_at_once)
            yield rows, self.raw_scores(rows)

    @cached_property
    def sample(self) -> PredictedSample:
        """A sample of the rows that have any weight."""
        rows = np.random.default_rng(0).permutation(np.flatnonzero(self.weights))
        rows = np.sort(rows[: min(_MOST_SAMPLED_ROWS, self._rows_at_once)])
        return PredictedSample(
            rows, self.inspector.predictions(self.raw_scores(rows)), self.weights[rows]
        )

    def columns(self, features: Any, rows: Any = slice(None)) -> Array:
        """A dense table of some features."""
        table = self.values[:, features][rows]
        return table.toarray() if issparse(table) else table
