"""Refitting a grown tree's leaves to the residuals of their rows, on one device."""

from functools import cached_property

from gputrees.backend.protocols import Backend
from gputrees.kernels.layout.arrays import Float64Array, Int64Array
from gputrees.kernels.layout.boosting import HUBER, Groups, LossInputs, RowLeaves
from gputrees.kernels.layout.trees import Tree
from gputrees.kernels.rules.boosting.losses import output_of
from gputrees.training.boosting.line_search import (
    group_quantiles,
    group_rows,
    huber_steps,
    huber_width,
    quantile_weights,
)
from gputrees.training.boosting.objectives import Objective


class LeafRefit:
    """The training rows of one round. What is derived from their `weights` is kept with them."""

    def __init__(
        self, backend: Backend, objective: Objective, scores: LossInputs, weights: Float64Array
    ) -> None:
        """A row that was not sampled weighs 0. The weights may be empty if all rows weigh 1."""
        self._backend, self._objective, self._scores = backend, objective, scores
        self.weights = weights

    def rows_by_leaf(self, tree: Tree, leaves: RowLeaves) -> Groups:
        """The sampled rows, in the order of their leaves."""
        return group_rows(leaves, tree.leaf_values["weight"], self._rows)

    def robust_steps(self, groups: Groups, column: int) -> Float64Array:
        """Each leaf's best step in one output column, under a quantile or Huber loss."""
        backend, residuals = self._backend, self._residuals(column)
        if self._objective.kind == HUBER:
            width = float(self._scores.parameter[column])
            return huber_steps(backend, groups, residuals, self._all_weights, width)
        quantile = self._quantiles[column]
        return group_quantiles(backend, groups, residuals, self._quantile_weights, quantile)

    def set_huber_width(self, datasets: list[LossInputs]) -> None:
        """Give some datasets the Huber width that suits these rows' present residuals."""
        for column, quantile in enumerate(self._quantiles):
            width = huber_width(self._backend, self._residuals(column), self._all_weights, quantile)
            for scores in datasets:
                scores.parameter[column] = width

    def _residuals(self, column: int) -> Float64Array:
        return self._scores.targets[output_of(self._scores, column)] - self._scores.raw[column]

    @cached_property
    def _quantiles(self) -> list[float]:
        return self._objective.parameters.tolist()

    @cached_property
    def _all_weights(self) -> Float64Array:
        return self.weights if len(self.weights) else self._backend.xp.ones(self._scores.n_rows)

    @cached_property
    def _rows(self) -> Int64Array:
        return self._backend.xp.flatnonzero(self._all_weights)

    @cached_property
    def _quantile_weights(self) -> Int64Array:
        return quantile_weights(self._all_weights)
