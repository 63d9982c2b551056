"""What the names and functions in a booster's `scoring` and `eval_metric` measure.

scikit-learn's scorers check their input on every call, which takes longer than a small round. The
common metrics are therefore computed here, under the same names and with the same results.
"""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.metrics import get_scorer, get_scorer_names

from gputrees.data.dataset import Dataset
from gputrees.data.queries import Judgments
from gputrees.estimators.mixins import likeliest_column
from gputrees.estimators.sklearn_private import is_scorer
from gputrees.kernels.layout.arrays import Float64Array, Int64Array
from gputrees.model import metrics
from gputrees.model.ndcg import Ndcg, ranks_counted
from gputrees.training.boosting.evaluation import LOSS, Measure, Metric, Outcome

# What XGBoost and LightGBM call them.
_SHORT_NAMES = {
    "auc": "roc_auc",
    "logloss": "log_loss",
    "mlogloss": "log_loss",
    "mae": "mean_absolute_error",
    "mape": "mean_absolute_percentage_error",
    "mse": "mean_squared_error",
    "rmse": "root_mean_squared_error",
    "rmsle": "root_mean_squared_log_error",
}


class _NumberMetrics:
    """A regressor's, on one dataset. Each public method is the metric of its name."""

    def __init__(self, data: Dataset, estimator: Any) -> None:
        self._y, self._weights, self._estimator = data.targets, data.weights, estimator

    def _mean(self, loss: str, outcome: Outcome) -> float:
        terms = metrics.regression_terms(loss, None, self._y, outcome.predictions)
        return metrics.mean(terms, self._weights)

    def _root_mean_square(self, errors: Float64Array) -> float:
        return float(np.mean([metrics.mean(own**2, self._weights) ** 0.5 for own in errors.T]))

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


class _ClassMetrics:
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


class _LabelMetrics:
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


def scoring_metric(scoring: Any, estimator: Any) -> Metric:
    """What early stopping follows. A function here is a scorer, `scoring(estimator, X, y)`."""
    if callable(scoring):
        return Metric("score", 1, partial(_scorer_measure, scoring, estimator))
    return named_metric(scoring or ("accuracy" if is_classifier(estimator) else "r2"), estimator)


def eval_metrics(eval_metric: Any, estimator: Any) -> list[Metric]:
    """From a name or a function, a list of them, or a dict that names them."""
    if isinstance(eval_metric, dict):
        return [_metric(own, estimator)._replace(name=name) for name, own in eval_metric.items()]
    items = eval_metric if isinstance(eval_metric, list | tuple) else [eval_metric]
    chosen = [_metric(item, estimator) for item in items if item is not None]
    if len({metric.name for metric in chosen}) < len(chosen):
        raise ValueError("Two metrics in eval_metric have the same name. Name them in a dict.")
    return chosen


def _metric(item: Any, estimator: Any) -> Metric:
    if isinstance(item, str):
        return named_metric(item, estimator)
    if not callable(item):
        raise TypeError(f"eval_metric takes names and functions, not {item!r}.")
    measure_for = _scorer_measure if is_scorer(item) else _function_measure
    return Metric(getattr(item, "__name__", "score"), 1, partial(measure_for, item, estimator))


def named_metric(name: str, estimator: Any) -> Metric:
    """The loss, or any of scikit-learn's scorers. Without its "neg_", an error is positive."""
    if name == LOSS.name:
        return LOSS
    if name.startswith("ndcg"):
        return Metric(name, 1, partial(_ndcg_measure, ranks_counted(name), estimator))
    full_name = _SHORT_NAMES.get(name, name)
    plain, scorers = full_name.removeprefix("neg_"), get_scorer_names()
    is_error = f"neg_{plain}" in scorers or plain in ("error", "mean_tweedie_deviance")
    kind, other = _ClassMetrics, _NumberMetrics
    if not is_classifier(estimator):
        kind, other = other, kind  # type: ignore[assignment]
    if plain in _names_in(other):
        raise ValueError(f"{name!r} is not a metric for a {type(estimator).__name__}.")
    if plain not in _names_in(kind) and full_name not in scorers and not is_error:
        raise ValueError(
            f"{name!r} is not a metric. Choose from {[LOSS.name, *_names_in(kind)]}, or from "
            "sklearn.metrics.get_scorer_names()."
        )

    def measure_for(data: Dataset) -> Measure:
        if estimator._objective.quantiles:
            raise ValueError(
                f"{name!r} cannot measure a list of quantiles. Watch their loss, or a function."
            )
        own = _LabelMetrics if data.n_classes[0] and len(data.n_classes) > 1 else kind
        if plain in _names_in(own):
            measure, is_negated = getattr(own(data, estimator), plain), plain != full_name
        else:
            scorer = get_scorer(f"neg_{plain}" if is_error else plain)
            measure = _named_scorer_measure(scorer, estimator, data)
            is_negated = is_error and plain == full_name
        return (lambda outcome: -measure(outcome)) if is_negated else measure

    return Metric(name, -1 if is_error and plain == full_name else 1, measure_for)


def _ndcg_measure(n_top: int, estimator: Any, data: Dataset) -> Measure:
    if data.queries is None:
        raise ValueError("NDCG needs queries, which only HistGradientBoostingRanker takes.")
    ndcg = Ndcg(Judgments.of(data), n_top, estimator.gain, estimator.n_jobs)
    return lambda outcome: ndcg(outcome.raw)


def _names_in(kind: type) -> list[str]:
    return [name for name in vars(kind) if not name.startswith("_")]


def _named_scorer_measure(scorer: Any, estimator: Any, data: Dataset) -> Measure:
    """It gets numbers for labels, since some scorers refuse text."""
    if is_classifier(estimator) and estimator.n_outputs_ == 1:
        estimator = copy.copy(estimator)
        if 1 not in estimator.classes_.tolist():
            estimator.classes_ = np.arange(estimator.n_classes_)
    return _scorer_measure(scorer, estimator, data)


def _scorer_measure(scorer: Any, estimator: Any, data: Dataset) -> Measure:
    """The scorer gets encoded rows, and a stand-in that knows their raw scores already."""
    y = estimator._decode_targets(data.targets)
    X = data.targets if is_scorer(scorer) else data.values[:]  # scikit-learn's only pass X on

    def measure(outcome: Outcome) -> float:
        stand_in = estimator._with_cached_scores(X, np.array(outcome.raw, order="C"))
        return float(scorer(stand_in, X, y, **_weighting(data)))

    return measure


def _function_measure(function: Any, estimator: Any, data: Dataset) -> Measure:
    """The function gets targets and predictions; of two classes, the second's probabilities.

    A ranker's also gets `qid`, the numbers of the queries.
    """
    y = estimator._decode_targets(data.targets)
    keywords = _weighting(data) | ({} if data.queries is None else {"qid": data.queries})

    def measure(outcome: Outcome) -> float:
        predicted = estimator._as_returned(outcome.predictions)
        predicted = predicted[:, -1] if data.n_classes in ((1,), (2,)) else predicted
        return float(function(y, predicted.copy(), **keywords))

    return measure


def _weighting(data: Dataset) -> dict[str, Float64Array]:
    return {} if data.weights is None else {"sample_weight": data.weights}
