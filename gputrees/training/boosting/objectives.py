"""What boosting needs of a loss beyond its derivatives: where to start, and what scores mean."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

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
    quantile: float = 0.5  # QUANTILE's, or that of the residuals which gives HUBER's width
    factor: float = 1.0  # of the loss that is reported
    function: Callable[..., Any] | None = None
    power: float = 1.5  # TWEEDIE's

    @property
    def n_trees(self) -> int:
        """Of a round."""
        return self.n_columns

    @property
    def parameter(self) -> float:
        """The one setting that the kernels take."""
        return self.power if self.kind == TWEEDIE else self.quantile

    @property
    def has_log_link(self) -> bool:
        """Whether raw scores are the logarithms of the predictions."""
        return _LINKS.get(self.kind) == "exp"

    @property
    def is_custom(self) -> bool:
        """Whether its derivatives are written before each round, and not while the trees grow."""
        return self.function is not None or self.kind == LAMBDARANK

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
        return _LINKS.get(self.kind, "identity"), 2.0 if self.kind == EXPONENTIAL else 1.0

    @property
    def zero_is_perfect(self) -> bool:
        """The losses with a log link leave out a term that depends only on y."""
        return not self.has_log_link

    def is_like(self, other: "Objective") -> bool:
        """Any two of a user's functions count as one loss."""
        are_alike = self._replace(function=other.function) == other
        return are_alike and (self.function is None) == (other.function is None)

    def check_start(self, raw: Float64Array, targets: Float64Array) -> None:
        """Refuse raw scores from `init` at which the loss is infinite."""
        if self.has_log_link and (raw[targets > 0] <= math.log(_LEAST_RATE)).any():
            raise ValueError(
                "With this loss, `init` must predict a positive number wherever y is positive."
            )

    def baseline(self, targets: Float64Array, weights: Float64Array | None) -> Float64Array:
        """The first raw score of each column: the best constant. It takes host arrays."""
        if isinstance(self.function, CustomLoss) and self.function.baseline is not None:
            return self.function.baseline_for(self.n_columns)
        if self.kind == LAMBDARANK:  # no constant changes an order
            return np.zeros(1)
        if self.kind in (QUANTILE, HUBER):
            weights = np.ones(len(targets)) if weights is None else weights
            return np.array(
                [quantile_of(targets, weights, 0.5 if self.kind == HUBER else self.quantile)]
            )
        weights = None if weights is None else weights / weights.max()
        if self.kind in (LOGISTIC, EXPONENTIAL, SOFTMAX):
            totals = np.bincount(targets.astype(np.intp), weights, max(self.n_columns, 2))
            return self.link((totals / totals.sum())[None])[0]
        low = targets.min()  # so that equal targets give themselves exactly
        return self.link(np.array([[low + np.average(targets - low, weights=weights)]]))[0]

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
        """The inverse of `link`, where `raw` is."""
        link, factor = self.inverse_link
        if link == "identity":
            return raw
        if link == "logistic" and type(raw) is np.ndarray:
            probabilities = np.empty((len(raw), 2))
            write_class_probabilities(raw, factor, probabilities)
            return probabilities
        xp = array_module(raw)
        with device_of(raw):
            if link == "exp":
                return xp.exp(raw)
            if link == "logistic":
                return xp.concatenate(class_probabilities(factor * raw), axis=1)
            probabilities = xp.exp(raw - raw.max(axis=1, keepdims=True))
            return probabilities / probabilities.sum(axis=1, keepdims=True)
