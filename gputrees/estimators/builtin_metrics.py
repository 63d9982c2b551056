"""The common metrics of a fit's datasets, under scikit-learn's names and with its results.

Its own scorers check their input on every call, which takes longer than a small round.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from gputrees.data.dataset import Dataset
from gputrees.estimators.mixins import likeliest_column
from gputrees.kernels.layout.arrays import Float64Array, Int64Array
from gputrees.model import metrics
from gputrees.training.boosting.evaluation import Outcome


class RegressionMetrics:
    """A regressor's, on one dataset. Each public method is the metric of its name."""

    def __init__(self, data: Dataset, estimator: Any) -> None:
        self._y, self._weights, self._estimator = data.targets, data.weights, estimator

    def _mean(self, loss: str, outcome: Outcome) -> float:
        terms = metrics.regression_terms(loss, None, self._y, outcome.predictions)
        return metrics.mean(terms, self._weights)

    def _root_mean_square(self, errors: Float64Array) -> float:
        return float(
            np.mean([metrics.mean(column**2, self._weights) ** 0.5 for column in errors.T])
        )

    def _log_errors(self, outcome: Outcome) -> Float64Array:
        """A prediction below 0 counts as 0, so that one in a middle round does not end the fit."""
        if self._y.min() <= -1:
            raise ValueError("A squared logarithmic error needs targets above -1.")
        return np.log1p(self._y) - np.log1p(np.maximum(outcome.predictions, np.minimum(self._y, 0)))

    def r2(self, outcome: Outcome) -> float:
        return metrics.r2(self._y, outcome.predictions, self._weights)

    def mean_squared_error(self, outcome: Outcome) -> float:
        return self._mean("squared_error", outcome)

    def root_mean_squared_error(self, outcome: Outcome) -> float:
        return self._root_mean_square(self._y - outcome.predictions)

    def mean_squared_log_error(self, outcome: Outcome) -> float:
        return metrics.mean(self._log_errors(outcome) ** 2, self._weights)

    def root_mean_squared_log_error(self, outcome: Outcome) -> float:
        return self._root_mean_square(self._log_errors(outcome))

    def mean_absolute_error(self, outcome: Outcome) -> float:
        return self._mean("absolute_error", outcome)

    def mean_absolute_percentage_error(self, outcome: Outcome) -> float:
        errors = abs(self._y - outcome.predictions)
        return metrics.mean(errors / np.maximum(abs(self._y), metrics.EPSILON), self._weights)

    def mean_poisson_deviance(self, outcome: Outcome) -> float:
        if self._y.min() < 0:
            raise ValueError("The Poisson deviance needs targets that are not negative.")
        return self._mean("poisson", outcome)

    def mean_tweedie_deviance(self, outcome: Outcome) -> float:
        if self._y.min() < 0:
            raise ValueError("The Tweedie deviance needs targets that are not negative.")
        power = self._estimator.power
        terms = metrics.regression_terms("tweedie", power, self._y, outcome.predictions)
        return metrics.mean(terms, self._weights)

    def mean_gamma_deviance(self, outcome: Outcome) -> float:
        if self._y.min() <= 0:
            raise ValueError("The gamma deviance needs positive targets.")
        return self._mean("gamma", outcome)


class ClassMetrics:
    """A classifier's, on one dataset. Each public method is the metric of its name."""

    def __init__(self, data: Dataset, estimator: Any) -> None:
        self._labels, self._weights = data.targets[:, 0].astype(np.intp), data.weights
        self._n_classes = max(data.n_classes[0], 2)
        # Of two classes, the positive one is the second, unless scikit-learn would take the first.
        self._positive = 0 if estimator.classes_.tolist()[0] == 1 else 1

    def _predicted(self, outcome: Outcome) -> Int64Array:
        raw = outcome.raw
        return (raw[:, 0] > 0).astype(np.intp) if raw.shape[1] == 1 else likeliest_column(raw)

    def _counts(self, outcome: Outcome) -> metrics.ClassCounts:
        predicted = self._predicted(outcome)
        return metrics.ClassCounts.of(self._labels, predicted, self._weights, self._n_classes)

    def _of_truth(self, outcome: Outcome) -> Float64Array:
        return np.take_along_axis(outcome.predictions, self._labels[:, None], axis=1)[:, 0]

    def _each_against_rest(self, metric: Callable[..., float], scores: Float64Array) -> float:
        """The mean over the classes that occur."""
        present = np.flatnonzero(np.bincount(self._labels, self._weights))
        values = [metric(self._labels == k, scores[:, k], self._weights) for k in present]
        return float(np.mean(values))

    def _of_positive(self, by_class: Float64Array, name: str) -> float:
        if self._n_classes > 2:
            raise ValueError(
                f"{name!r} takes two classes. Use '{name}_macro' or '{name}_weighted'."
            )
        return float(by_class[self._positive])

    def _averaged(self, ratio: str, is_weighted: bool, outcome: Outcome) -> float:
        counts = self._counts(outcome)
        weights = counts.actual if is_weighted else counts.actual + counts.predicted > 0
        return float(np.average(getattr(counts, ratio)(), weights=weights))

    def log_loss(self, outcome: Outcome) -> float:
        return metrics.mean(metrics.log_loss_terms(self._of_truth(outcome)), self._weights)

    def brier_score(self, outcome: Outcome) -> float:
        squares = np.einsum("ij,ij->i", outcome.predictions, outcome.predictions)
        terms = metrics.brier_terms(self._of_truth(outcome), squares, self._n_classes)
        return metrics.mean(terms, self._weights)

    def accuracy(self, outcome: Outcome) -> float:
        return metrics.mean(self._predicted(outcome) == self._labels, self._weights)

    def error(self, outcome: Outcome) -> float:
        return 1 - self.accuracy(outcome)

    def balanced_accuracy(self, outcome: Outcome) -> float:
        counts = self._counts(outcome)
        return float(counts.recall()[counts.actual > 0].mean())

    def roc_auc(self, outcome: Outcome) -> float:
        if self._n_classes > 2:
            return self._each_against_rest(metrics.roc_auc, outcome.predictions)
        return metrics.roc_auc(self._labels == 1, outcome.raw[:, 0], self._weights)

    roc_auc_ovr = roc_auc

    def average_precision(self, outcome: Outcome) -> float:
        if self._n_classes > 2:
            return self._each_against_rest(metrics.average_precision, outcome.raw)
        scores = outcome.raw[:, 0] if self._positive else -outcome.raw[:, 0]
        return metrics.average_precision(self._labels == self._positive, scores, self._weights)

    def precision(self, outcome: Outcome) -> float:
        return self._of_positive(self._counts(outcome).precision(), "precision")

    def recall(self, outcome: Outcome) -> float:
        return self._of_positive(self._counts(outcome).recall(), "recall")

    def f1(self, outcome: Outcome) -> float:
        return self._of_positive(self._counts(outcome).f1(), "f1")

    def f1_macro(self, outcome: Outcome) -> float:
        return self._averaged("f1", False, outcome)

    def f1_weighted(self, outcome: Outcome) -> float:
        return self._averaged("f1", True, outcome)


class MultiLabelMetrics:
    """Of several labels, on one dataset: the mean over the labels, except for the accuracy."""

    def __init__(self, data: Dataset, estimator: Any) -> None:
        self._are_on, self._weights = data.targets == 1, data.weights

    def _mean_of(self, metric: Callable[..., float], outcome: Outcome) -> float:
        """Over the labels that have both classes in these rows."""
        pairs = zip(self._are_on.T, outcome.raw.T, strict=True)
        values = [metric(on, raw, self._weights) for on, raw in pairs if on.any() and not on.all()]
        return float(np.mean(values)) if values else np.nan

    def log_loss(self, outcome: Outcome) -> float:
        off, on = outcome.predictions[:, ::2], outcome.predictions[:, 1::2]
        return metrics.mean(metrics.log_loss_terms(np.where(self._are_on, on, off)), self._weights)

    def accuracy(self, outcome: Outcome) -> float:
        return metrics.mean(((outcome.raw > 0) == self._are_on).all(axis=1), self._weights)

    def error(self, outcome: Outcome) -> float:
        return 1 - self.accuracy(outcome)

    def roc_auc(self, outcome: Outcome) -> float:
        return self._mean_of(metrics.roc_auc, outcome)

    def average_precision(self, outcome: Outcome) -> float:
        return self._mean_of(metrics.average_precision, outcome)
