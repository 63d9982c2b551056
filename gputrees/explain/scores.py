"""Accuracy, R² or NDCG straight from a model's raw scores, and how a score grows with the trees."""

from typing import Any

import numpy as np
from sklearn.metrics import r2_score

from gputrees.estimators.base import TreeEstimator
from gputrees.estimators.inspection import Inspector
from gputrees.estimators.mixins import likeliest_column
from gputrees.kernels.layout.arrays import BoolArray, Float64Array
from gputrees.model.fitted import FittedModel
from gputrees.model.metrics import d2_pinball


def score_name(inspector: Inspector, scoring: Any = None) -> str:
    """The name of a scorer, or of what the estimator's `score` gives."""
    if scoring is not None:
        return scoring if isinstance(scoring, str) else getattr(scoring, "__name__", "score")
    if inspector.is_ranker:
        return inspector.estimator.scoring.upper()
    model = inspector.model
    return "accuracy" if model.classes else "D² pinball score" if model.quantiles else "R²"


def default_scores(
    inspector: Inspector, raw: Float64Array, targets: Float64Array, weights: Float64Array | None
) -> Float64Array:
    """What the estimator's `score` would give for each version of `raw[row, version, column]`."""
    if inspector.is_ranker:
        return np.array(list(map(inspector.ndcg(targets, weights), raw.swapaxes(0, 1))))
    if inspector.model.classes:
        return np.average(_are_right(inspector.model, raw, targets), axis=0, weights=weights)
    predicted = inspector.predictions(raw.reshape(-1, raw.shape[2])).reshape(raw.shape)
    if quantiles := inspector.model.quantiles:
        versions = predicted.swapaxes(0, 1)
        return np.array([d2_pinball(quantiles, targets, version, weights) for version in versions])
    spread = np.average((targets - np.average(targets, 0, weights)) ** 2, 0, weights)
    if not spread.all():  # scikit-learn has a convention for that
        versions = predicted.swapaxes(0, 1)
        return np.array([r2_score(targets, version, sample_weight=weights) for version in versions])
    squares = ((predicted - targets[:, None]) ** 2).reshape(len(raw), -1)
    weights = np.ones(len(raw)) if weights is None else weights
    errors = np.einsum("r,rv->v", weights / weights.sum(), squares).reshape(raw.shape[1:])
    return 1 - (errors / spread).mean(axis=1)


def _are_right(model: FittedModel, raw: Float64Array, targets: Float64Array) -> BoolArray:
    if raw.shape[2] == model.n_outputs:  # a booster's log-odds, or the only class
        return (((raw > 0) & (len(model.classes[0]) == 2)) == targets[:, None]).all(axis=2)
    are_right, start = np.ones(raw.shape[:2], bool), 0
    for output, classes in enumerate(model.classes):
        are_right &= (
            likeliest_column(raw[:, :, start : start + len(classes)]) == targets[:, [output]]
        )
        start += len(classes)
    return are_right


def scores_by_trees(
    model: TreeEstimator,
    X: Any,
    y: Any,
    *,
    scoring: Any = None,
    offset: Any = None,
    qid: Any = None,
) -> Float64Array:
    """Score a model with only its first tree, its first two trees, and so on.

    Parameters
    ----------
    model : estimator
        A fitted tree, forest, booster or imported model.
    X : table of shape (n_samples, n_features)
        Rows to score, best not those of training.
    y : array-like of shape (n_samples,)
        Their true targets.
    scoring : str or callable, default=None
        One of scikit-learn's scorers, such as "roc_auc". By default, the score is that of
        `model.score`.
    offset : array-like of shape (n_samples,), default=None
        The rows' offsets, for a booster that was fitted with an offset.
    qid : array-like of shape (n_samples,), default=None
        The rows' queries, which a ranker needs to be scored.

    Returns
    -------
    ndarray
        A score for each tree of a forest, or for each round of a booster.
    """
    inspector = Inspector(model, offset, qid)
    values = inspector.values_of(X)
    targets, scores = inspector.targets_of(y, values.shape[0]), []
    for raw in inspector.staged_raw_scores(X):
        if scoring is None:
            scores.append(default_scores(inspector, raw[:, None], targets, None)[0])
        else:
            scores.append(inspector.score(scoring, values, raw, targets, None))
    return np.array(scores)
