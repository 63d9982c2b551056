"""What boosting needs of a loss beyond its derivatives: where to start, and what scores mean."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gputrees.backend.selection import host_backend
from gputrees.data.arrays import array_module, device_of
from gputrees.kernels.host.logistic import class_probabilities, write_class_probabilities
from gputrees.kernels.layout.arrays import Float64Array
from gputrees.kernels.layout.boosting import (
    EXPONENTIAL,
    GAMMA,
    HUBER,
    LAMBDARANK,
    LOGISTIC,
    POISSON_LOSS,
    QUANTILE,
    SOFTMAX,
    SQUARED,
    TWEEDIE,
)
from gputrees.model.fitted import Link
from gputrees.training.boosting.custom_loss import CustomLoss
from gputrees.training.boosting.line_search import quantile_of

_LEAST_PROBABILITY = 1e-15
_LEAST_RATE = 1e-300
_MOST_LOG_STEP = 30.0
_LEAST_RELATIVE_SIZE = 1e-100  # of an output's loss; below it, the output counts as constant
_LINKS: dict[int, Link] = {
    POISSON_LOSS: "exp",
    GAMMA: "exp",
    TWEEDIE: "exp",
    LOGISTIC: "logistic",
    EXPONENTIAL: "logistic",
    SOFTMAX: "softmax",
}


class Objective(NamedTuple):
    """A loss, with its settings."""

    kind: int  # also of a user's function, whose raw scores mean what this loss's do
    n_columns: int = 1  # of the raw scores
    # QUANTILE's, or a tuple with one for each column; for HUBER, that of the residuals' sizes
    # which gives its width
    quantile: float | tuple[float, ...] = 0.5
    factor: float = 1.0  # of the loss that is reported
    function: Callable[..., Any] | None = None
    power: float = 1.5  # TWEEDIE's
    n_multi_output_trees: int = 0  # of a round, if each tree adds to every column

    @property
    def n_trees(self) -> int:
        """How many trees a round has."""
        return self.n_multi_output_trees or self.n_columns

    @property
    def quantiles(self) -> tuple[float, ...]:
        """Each column's quantile, if the user gave a list of them."""
        return self.quantile if isinstance(self.quantile, tuple) else ()

    @property
    def parameters(self) -> Float64Array:
        """The one setting that the kernels take, for each column."""
        return np.full(self.n_columns, self.power if self.kind == TWEEDIE else self.quantile, float)

    @property
    def has_log_link(self) -> bool:
        """Whether raw scores are the logarithms of the predictions."""
        return _LINKS.get(self.kind) == "exp"

    @property
    def variance_power(self) -> float:
        """The variance of y is taken to grow as this power of its mean."""
        return {POISSON_LOSS: 1, GAMMA: 2, TWEEDIE: self.power}.get(self.kind, 0)

    @property
    def is_custom(self) -> bool:
        """Whether its derivatives are written before each round, and not while the trees grow."""
        return self.function is not None or self.kind == LAMBDARANK

    @property
    def has_unit_of_y(self) -> bool:
        """Whether raw scores are on the scale of the targets."""
        return self.kind not in _LINKS

    @property
    def states_baseline(self) -> bool:
        """Whether the user gave the raw score before the first round."""
        return isinstance(self.function, CustomLoss) and self.function.baseline is not None

    @property
    def has_curvature(self) -> bool:
        """Whether the hessians are anything but 1."""
        return self.function is not None or self.kind not in (SQUARED, QUANTILE, HUBER)

    @property
    def max_step(self) -> float:
        """Where a score is a logarithm, the loss is nearly flat far from its minimum, and a full
        Newton step from there overshoots by thousands.
        """
        return math.inf if self.kind in (SQUARED, QUANTILE, HUBER) else _MOST_LOG_STEP

    @property
    def inverse_link(self) -> tuple[Link, float]:
        """What makes predictions of raw scores, once they are multiplied by the factor."""
        if self.quantiles:
            return "sort", 1.0
        return _LINKS.get(self.kind, "identity"), 2.0 if self.kind == EXPONENTIAL else 1.0

    @property
    def zero_is_perfect(self) -> bool:
        """The losses with a log link leave out a term that depends only on y."""
        return not self.has_log_link

    def is_like(self, other: "Objective") -> bool:
        """Any two of a user's functions count as one loss, whatever the `multi_strategy`."""
        twin = self._replace(
            function=other.function, n_multi_output_trees=other.n_multi_output_trees
        )
        are_alike = twin == other
        return are_alike and (self.function is None) == (other.function is None)

    def check_start(self, raw: Float64Array, targets: Float64Array) -> None:
        """Refuse raw scores from `init` at which the loss is infinite."""
        if self.has_log_link and (raw[targets > 0] <= math.log(_LEAST_RATE)).any():
            raise ValueError(
                "With this loss, `init` must predict a positive number wherever y is positive."
            )

    def baseline(self, targets: Float64Array, weights: Float64Array | None) -> Float64Array:
        """The first raw score of each column: the best constant for host `targets[row, output]`."""
        if isinstance(self.function, CustomLoss) and self.function.baseline is not None:
            return self.function.baseline_for(self.n_columns)
        if self.kind == LAMBDARANK:  # no constant changes an order
            return np.zeros(1)
        if self.kind == SOFTMAX:
            return self._best_constant(targets[:, 0], weights, 0)
        columns = np.broadcast_to(targets, (len(targets), self.n_columns)).T
        return np.concatenate(
            [
                self._best_constant(of_column, weights, column)
                for column, of_column in enumerate(columns)
            ]
        )

    def _best_constant(
        self, targets: Float64Array, weights: Float64Array | None, column: int
    ) -> Float64Array:
        """Of one column; for a softmax, of them all."""
        if self.kind in (QUANTILE, HUBER):
            weights = np.ones(len(targets)) if weights is None else weights
            quantile = 0.5 if self.kind == HUBER else self.parameters[column]
            return np.array([quantile_of(host_backend(1), targets, weights, quantile)])
        weights = None if weights is None else weights / weights.max()
        if self.kind in (LOGISTIC, EXPONENTIAL, SOFTMAX):
            n_classes = self.n_columns if self.kind == SOFTMAX else 2
            totals = np.bincount(targets.astype(np.intp), weights, n_classes)
            return self.link((totals / totals.sum())[None])[0]
        low = targets.min()  # so that equal targets give themselves exactly
        return self.link(np.array([[low + np.average(targets - low, weights=weights)]]))[0]

    def column_factors(self, targets: Float64Array, weights: Float64Array | None) -> Float64Array:
        """What each column's loss is multiplied by, before they are added up.

        Several outputs count as if all had the same spread. Otherwise the one with the smallest
        unit would decide alone when to stop, and where multi-output trees split.
        """
        if self.kind == SOFTMAX or self.n_columns == 1:
            return np.ones(self.n_columns)
        if self.quantiles or self.kind in (LOGISTIC, EXPONENTIAL):
            return np.full(self.n_columns, 1 / self.n_columns)
        average = partial(
            np.average, axis=0, weights=None if weights is None else weights / weights.max()
        )
        means = targets[0] + average(targets - targets[0])
        if self.kind in (QUANTILE, HUBER):
            sizes = average(abs(targets - means)) ** (2 if self.kind == HUBER else 1)
        else:  # Pearson's estimate of a constant's deviance
            variances = np.maximum(means**self.variance_power, _LEAST_RATE)
            sizes = average((targets - means) ** 2) / variances
        typical = sizes.mean() or 1.0
        sizes = np.where(sizes > _LEAST_RELATIVE_SIZE * typical, sizes, typical)
        return typical / sizes / self.n_columns

    def link(self, predictions: Float64Array) -> Float64Array:
        """Raw scores from host predictions, or from the probabilities of the classes."""
        if self.has_log_link:
            return np.log(np.maximum(predictions, _LEAST_RATE))
        if self.kind not in (LOGISTIC, EXPONENTIAL, SOFTMAX):
            return predictions
        logs = np.log(np.maximum(predictions, _LEAST_PROBABILITY))
        if self.kind == SOFTMAX:
            return logs - logs.mean(axis=1, keepdims=True)
        return (logs[:, 1:] - logs[:, :1]) / (2 if self.kind == EXPONENTIAL else 1)

    def predictions(self, raw: Float64Array) -> Float64Array:
        """The inverse of `link`, where `raw` is. Each of several labels gets two columns."""
        link, factor = self.inverse_link
        if link == "identity":
            return raw
        if link == "logistic" and type(raw) is np.ndarray:
            probabilities = np.empty((len(raw), 2 * raw.shape[1]))
            write_class_probabilities(raw, factor, probabilities)
            return probabilities
        xp = array_module(raw)
        with device_of(raw):
            if link == "exp":
                return xp.exp(raw)
            if link == "logistic":
                return xp.stack(class_probabilities(factor * raw), axis=2).reshape(len(raw), -1)
            if link == "sort":  # quantiles that cross change places, which never adds to their loss
                return xp.sort(raw, axis=1)
            probabilities = xp.exp(raw - raw.max(axis=1, keepdims=True))
            return probabilities / probabilities.sum(axis=1, keepdims=True)
