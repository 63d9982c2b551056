"""Accuracy or R² straight from a model's raw outputs, and how it grows with the trees."""

from typing import Any

import numpy as np
from sklearn.metrics import r2_score

from gputrees.data.arrays import to_host
from gputrees.estimators.base import TreeEstimator, fitted
from gputrees.estimators.base_boosting import BaseBoosting
from gputrees.estimators.mixins import Classifier, likeliest_column
from gputrees.kernels.layout.arrays import Array


def score_name(model: TreeEstimator) -> str:
    return "accuracy" if isinstance(model, Classifier) else "R²"


def default_scores(model: TreeEstimator, raw: Array, targets: Array, weights: Array) -> Array:
    """What `model.score` would give for each version of `raw[row, version, column]`."""
    if isinstance(model, Classifier):
        return np.average(_are_right(model, raw, targets), axis=0, weights=weights)
    predicted = model._predictions(raw) if isinstance(model, BaseBoosting) else raw
    spread = np.average((targets - np.average(targets, 0, weights)) ** 2, 0, weights)
    if not spread.all():  # scikit-learn has a convention for that
        return np.array(
            [r2_score(targets, own, sample_weight=weights) for own in predicted.swapaxes(0, 1)]
        )
    squares = ((predicted - targets[:, None]) ** 2).reshape(len(raw), -1)
    shares = np.ones(len(raw)) if weights is None else weights
    errors = np.einsum("r,rv->v", shares / shares.sum(), squares).reshape(raw.shape[1:])
    return 1 - (errors / spread).mean(axis=1)


def _are_right(model: Classifier, raw: Array, targets: Array) -> Array:
    if raw.shape[2] == 1:  # a booster's log-odds, or the only class
        return ((raw[:, :, 0] > 0) & (model.n_classes_ == 2)) == targets
    right, start = True, 0
    for output, classes in enumerate(model._class_lists):
        likeliest = likeliest_column(raw[:, :, start : start + len(classes)])
        right, start = right & (likeliest == targets[:, [output]]), start + len(classes)
    return right


def scores_by_trees(model: TreeEstimator, X: Any, y: Any) -> Array:
    """`model.score(X, y)` with only the first 1, 2, ... trees, or rounds of boosting."""
    stages = fitted(model)._staged_raw_scores(X)
    scores, targets = [], None
    for raw in map(to_host, stages):
        targets = model._validation_targets(y, len(raw)) if targets is None else targets
        scores.append(default_scores(model, raw[:, None], targets, None)[0])
    return np.array(scores)
