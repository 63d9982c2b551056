"""Measures of predictions, in NumPy. They check nothing, so they can follow every round of a fit.

Arrays have a row for each row of a table, and `weights` is None where rows weigh the same.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import xlogy

from gputrees.kernels.layout.arrays import Array, BoolArray, Float64Array, Int64Array

EPSILON = np.finfo(float).eps  # the least probability or divisor, as in scikit-learn

Weights = Float64Array | None


def mean(terms: Float64Array | BoolArray, weights: Weights) -> float:
    """Over the rows, and over any columns."""
    if weights is None:
        return float(terms.sum() / terms.size)
    return float((terms.T * weights).sum() / weights.sum() * (len(terms) / terms.size))


def regression_terms(loss: str, parameter: Any, y: Float64Array, predicted: Any) -> Float64Array:
    """Each prediction's squared or absolute error, pinball loss or deviance.

    `parameter` is the quantile, or Tweedie's power.
    """
    errors = y - predicted
    if loss == "quantile":
        return np.maximum(parameter * errors, (parameter - 1) * errors)
    if loss == "tweedie" and 1 < parameter < 2:
        rising, falling, mean = 2 - parameter, 1 - parameter, np.maximum(predicted, 1e-300)
        return 2 * (y**rising / (rising * falling) + mean**falling * (mean / rising - y / falling))
    if loss == "tweedie":
        loss = "poisson" if parameter == 1 else "gamma"
    if loss in ("poisson", "gamma"):
        ratios = y / np.maximum(predicted, 1e-300)
        return 2 * (xlogy(y, ratios) - errors if loss == "poisson" else ratios - 1 - np.log(ratios))
    return abs(errors) if loss == "absolute_error" else errors**2


def r2(y: Float64Array, predicted: Float64Array, weights: Weights) -> float:
    """The mean R² of the columns. One with constant targets counts 1 if it is exact, or else 0."""
    left, total = (
        np.average((y - guess) ** 2, axis=0, weights=weights)
        for guess in (predicted, np.average(y, axis=0, weights=weights))
    )
    return _mean_fraction_explained(left, total)


def best_quantiles(quantiles: Any, y: Float64Array, weights: Weights) -> Float64Array:
    """The constant with the least pinball loss, for each output or each of a list of quantiles."""
    return np.quantile(y, quantiles, axis=0, weights=weights, method="inverted_cdf").ravel()


def d2_pinball(quantiles: Any, y: Float64Array, predicted: Float64Array, weights: Weights) -> float:
    """As `r2`, with each column's pinball loss in place of its squared error."""
    left, total = (
        np.average(regression_terms("quantile", np.array(quantiles), y, guess), 0, weights)
        for guess in (predicted, best_quantiles(quantiles, y, weights))
    )
    return _mean_fraction_explained(left, total)


def _mean_fraction_explained(left: Float64Array, total: Float64Array) -> float:
    return float(1 - np.divide(left, total, out=np.sign(left), where=total > 0).mean())


def log_loss_terms(of_truth: Float64Array) -> Float64Array:
    """Each row's log loss, from the probability of its true class."""
    return -np.log(np.maximum(of_truth, EPSILON))


def brier_terms(of_truth: Float64Array, squares: Any, n_classes: int) -> Float64Array:
    """Each row's Brier score, from that probability and the sum of the squares of all."""
    return (squares - 2 * of_truth + 1) / (2 if n_classes == 2 else 1)


class ClassCounts(NamedTuple):
    """For each class, the weight of some rows. A ratio of no rows is 0."""

    actual: Array
    predicted: Array
    both: Array

    @classmethod
    def of(
        cls, labels: Int64Array, predicted: Int64Array, weights: Weights, n_classes: int
    ) -> "ClassCounts":
        """Count the true and the predicted indices of the classes."""
        is_right = labels == predicted
        return cls(
            np.bincount(labels, weights, n_classes),
            np.bincount(predicted, weights, n_classes),
            np.bincount(labels, is_right if weights is None else is_right * weights, n_classes),
        )

    def precision(self) -> Float64Array:
        """Each class's precision."""
        return self._found_of(self.predicted)

    def recall(self) -> Float64Array:
        """Each class's recall."""
        return self._found_of(self.actual)

    def f1(self) -> Float64Array:
        """Each class's F1 score."""
        return self._found_of((self.actual + self.predicted) / 2)

    def _found_of(self, totals: Float64Array) -> Float64Array:
        return self.both / np.where(totals > 0, totals, 1)


def roc_auc(is_positive: BoolArray, scores: Float64Array, weights: Weights) -> float:
    """The chance that a positive row outscores another, with a tie as half. NaN without both."""
    if 2 * np.count_nonzero(is_positive) > len(scores):  # the fewer rows are the ones looked up
        return 1 - roc_auc(~is_positive, scores, weights)
    positive, negative = (_sort(rows, scores, weights) for rows in (is_positive, ~is_positive))
    if not (positive.total and negative.total):
        return np.nan
    lower = negative.scores.searchsorted(positive.scores)
    upper, tied = lower.copy(), negative.scores.take(lower, mode="clip") == positive.scores
    upper[tied] = negative.scores.searchsorted(positive.scores[tied], "right")
    beaten = negative.weight_before(lower) + negative.weight_before(upper)
    return mean(beaten, positive.weights) / (2 * negative.total)


def average_precision(is_positive: BoolArray, scores: Float64Array, weights: Weights) -> float:
    """The mean precision of the thresholds that the positive rows' scores make."""
    positive, negative = (_sort(rows, scores, weights) for rows in (is_positive, ~is_positive))
    if not positive.total:
        return 0.0
    found, wrong = (
        side.total - side.weight_before(side.scores.searchsorted(positive.scores))
        for side in (positive, negative)
    )
    return mean(found / np.maximum(found + wrong, np.finfo(float).tiny), positive.weights)


class _SortedScores(NamedTuple):
    scores: Float64Array
    weights: Weights
    total: float

    def weight_before(self, counts: Int64Array) -> Any:
        """Of so many of the lowest scores."""
        return counts if self.weights is None else np.append(0.0, self.weights.cumsum())[counts]


def _sort(is_chosen: BoolArray, scores: Float64Array, weights: Weights) -> _SortedScores:
    """Each class is sorted apart, since sorting values is much quicker than finding their order."""
    rows = np.flatnonzero(is_chosen)
    if weights is None:
        return _SortedScores(np.sort(scores[rows]), None, len(rows))
    rows = rows[scores[rows].argsort()]
    return _SortedScores(scores[rows], weights[rows], float(weights[rows].sum()))
