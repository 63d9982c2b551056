"""What the names and functions in a booster's `scoring` and `eval_metric` measure."""

import copy
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.metrics import check_scoring, get_scorer, get_scorer_names

from gputrees.data.dataset import Dataset
from gputrees.data.queries import Judgments
from gputrees.estimators.builtin_metrics import ClassMetrics, MultiLabelMetrics, RegressionMetrics
from gputrees.estimators.sklearn_private import is_scorer
from gputrees.kernels.layout.arrays import Array
from gputrees.kernels.layout.boosting import LAMBDARANK
from gputrees.model.ndcg import Ndcg, ranks_counted
from gputrees.training.boosting.evaluation import LOSS, Measure, Metric, Outcome

# What XGBoost and LightGBM call them.
_SHORT_NAMES = {
    "auc": "roc_auc",
    "logloss": "log_loss",
    "mlogloss": "log_loss",
    "binary_logloss": "log_loss",
    "multi_logloss": "log_loss",
    "merror": "error",
    "binary_error": "error",
    "multi_error": "error",
    "l1": "mean_absolute_error",
    "l2": "mean_squared_error",
    "mae": "mean_absolute_error",
    "mape": "mean_absolute_percentage_error",
    "mse": "mean_squared_error",
    "rmse": "root_mean_squared_error",
    "rmsle": "root_mean_squared_log_error",
}


def scoring_metric(scoring: Any, estimator: Any) -> Metric:
    """What early stopping follows. A function here is a scorer, `scoring(estimator, X, y)`."""
    if scoring is None and estimator._objective.quantiles:
        scoring = type(estimator).score
    if callable(scoring):
        check_scoring(scoring=scoring)  # it refuses a metric of (y, predictions)
        return Metric("score", 1, partial(_scorer_measure, scoring, estimator))
    return named_metric(scoring or ("accuracy" if is_classifier(estimator) else "r2"), estimator)


def eval_metrics(eval_metric: Any, estimator: Any) -> list[Metric]:
    """The metrics for a name or a function, a list of them, or a dict that names them."""
    if isinstance(eval_metric, dict):
        return [
            _metric(metric, estimator)._replace(name=name) for name, metric in eval_metric.items()
        ]
    items = eval_metric if isinstance(eval_metric, list | tuple) else [eval_metric]
    chosen = [_metric(item, estimator) for item in items if item is not None]
    if len({metric.name for metric in chosen}) < len(chosen):
        raise ValueError("Two metrics in eval_metric have the same name. Name them in a dict.")
    return chosen


def without_class_weights(metric: Metric) -> Metric:
    """Balanced weights would give a rare class a far higher precision than it has."""
    if (measure_for := metric.measure_for) is None:  # the loss stays the one that is trained
        return metric
    return metric._replace(
        measure_for=lambda data: measure_for(data._replace(weights=data.sample_weights))
    )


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
    if name.startswith("ndcg") or estimator._objective.kind == LAMBDARANK:
        return Metric(name, 1, partial(_ndcg_measure, ranks_counted(name), estimator))
    full_name = _SHORT_NAMES.get(name, name)
    plain, scorers = full_name.removeprefix("neg_"), get_scorer_names()
    is_error = f"neg_{plain}" in scorers or plain in ("error", "mean_tweedie_deviance")
    kind = ClassMetrics if is_classifier(estimator) else RegressionMetrics
    if plain in _names_in(RegressionMetrics if kind is ClassMetrics else ClassMetrics):
        raise ValueError(f"{name!r} is not a metric for a {type(estimator).__name__}.")
    if not (is_error or full_name in scorers or full_name in _names_in(kind)):
        raise ValueError(
            f"{name!r} is not a metric. Choose from {[LOSS.name, *_names_in(kind)]}, or from "
            "sklearn.metrics.get_scorer_names()."
        )

    def measure_for(data: Dataset) -> Measure:
        if estimator._objective.quantiles:
            raise ValueError(
                f"{name!r} cannot measure a list of quantiles. Watch their loss, or a function."
            )
        builtin = MultiLabelMetrics if data.n_classes[0] and len(data.n_classes) > 1 else kind
        if plain in _names_in(builtin):
            measure, is_negated = getattr(builtin(data, estimator), plain), plain != full_name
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
    if is_classifier(estimator):
        estimator = copy.copy(estimator)
        if estimator.n_outputs_ > 1:
            estimator._label_classes = [np.arange(2)] * estimator.n_outputs_
        elif 1 not in estimator.classes_.tolist():
            estimator.classes_ = np.arange(estimator.n_classes_)
    return _scorer_measure(scorer, estimator, data)


def _scorer_measure(scorer: Any, estimator: Any, data: Dataset) -> Measure:
    """The scorer gets encoded rows, and a stand-in that knows their raw scores already."""
    y = estimator._decode_targets(data.targets)
    X = data.targets if is_scorer(scorer) else data.values[:]  # scikit-learn's only pass X on

    def measure(outcome: Outcome) -> float:
        stand_in = estimator._with_cached_scores(X, np.array(outcome.raw, order="C"))
        return float(scorer(stand_in, X, y.copy(), **_copies(sample_weight=data.weights)))

    return measure


def _function_measure(function: Any, estimator: Any, data: Dataset) -> Measure:
    """The function gets targets and predictions; of two classes, the second's probabilities.

    A ranker's also gets `qid`, the numbers of the queries.
    """
    y = estimator._decode_targets(data.targets)

    def measure(outcome: Outcome) -> float:
        predicted = estimator._as_returned(outcome.predictions)
        predicted = predicted[:, -1] if data.n_classes in ((1,), (2,)) else predicted
        keywords = _copies(sample_weight=data.weights, qid=data.queries)
        return float(function(y.copy(), predicted.copy(), **keywords))

    return measure


def _copies(**arrays: Array) -> dict[str, Array]:
    """Of those that are not None. The fit goes on with the originals, whatever a metric does."""
    return {name: array.copy() for name, array in arrays.items() if array is not None}
