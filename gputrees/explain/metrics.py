"""The scores that suit a model's task, each beside that of the best constant prediction."""

from typing import Any, NamedTuple

import numpy as np

from gputrees.estimators.inspection import Inspector
from gputrees.explain.given_rows import GivenRows
from gputrees.explain.scores import score_name
from gputrees.kernels.layout.arrays import BoolArray, Float64Array, Int64Array
from gputrees.kernels.layout.forest import ENTROPY
from gputrees.model.metrics import (
    average_precision,
    best_quantiles,
    brier_terms,
    d2_pinball,
    log_loss_terms,
    r2,
    regression_terms,
    roc_auc,
)

_RARE = 0.2  # of an even share


class Score(NamedTuple):
    """Of the model, and of always giving the same answer."""

    name: str
    value: float
    constant: float | None


class Assessment(NamedTuple):
    """How a model does on some rows."""

    loss: Score  # the one that it was trained on, or the nearest; a ranker's NDCG
    default: Score  # what the estimator's `score` gives
    others: list[Score]
    auc: float | None = None

    def scores(self) -> list[Score]:
        """The loss, the default and the others."""
        return [self.loss, self.default, *self.others]


def assess(given: GivenRows, targets: Float64Array) -> Assessment:
    """`targets` are those of the given rows. The constant prediction gets any offsets too."""
    found = _assess(given, targets)
    if not given.inspector.has_offset:
        return found
    bare = _assess(given.without_trees(targets), targets)
    loss, default, *others = (
        score._replace(constant=other.value)
        for score, other in zip(found.scores(), bare.scores(), strict=True)
    )
    return Assessment(loss, default, others, found.auc)


def _assess(given: GivenRows, targets: Float64Array) -> Assessment:
    if given.inspector.is_ranker:
        ndcg, raw = (
            given.inspector.ndcg(targets, given.weights),
            given.raw_scores(slice(None)),
        )
        score = Score(score_name(given.inspector), ndcg(raw), ndcg(0 * raw))
        return Assessment(score, score, [])
    if given.inspector.model.classes:
        return _assess_classifier(given, targets.astype(np.int64))
    predicted = given.inspector.predictions(given.raw_scores(slice(None)))
    weights = given.weights
    loss = _regression_loss(given.inspector, targets, predicted, weights)
    if quantiles := given.inspector.model.quantiles:
        covered = np.average(targets <= predicted, axis=0, weights=weights).tolist()
        names = [f"Share of targets at or below quantile {quantile:g}" for quantile in quantiles]
        explained = d2_pinball(quantiles, targets, predicted, weights)
        default = Score(score_name(given.inspector), explained, 0.0)
        return Assessment(loss, default, list(map(Score, names, covered, [None] * len(names))))
    explained = r2(targets, predicted, weights) if len(targets) > 1 else np.nan
    others = []
    if loss.name.startswith("Pinball"):
        covered = np.average((targets <= predicted).mean(axis=1), weights=weights)
        others.append(Score("Share of targets at or below the prediction", float(covered), None))
    return Assessment(loss, Score("R²", explained, 0.0), others)


def chosen_scores(given: GivenRows, targets: Float64Array, scoring: Any) -> list[Score]:
    """The scores from one scorer of scikit-learn's, or from a list of them."""
    inspector, raw = given.inspector, given.raw_scores(slice(None))
    weights = None if (given.weights == 1).all() else given.weights
    return [
        Score(
            score_name(inspector, scorer),
            inspector.score(scorer, given.values, raw, targets, weights),
            None,
        )
        for scorer in (scoring if isinstance(scoring, list | tuple) else [scoring])
    ]


def rare_class(fractions: Float64Array) -> int | None:
    """The rarest class that occurs, if it is rare enough for accuracy to hide it."""
    present = np.flatnonzero(fractions)
    rarest = int(present[fractions[present].argmin()]) if len(present) > 1 else None
    return rarest if rarest is not None and fractions[rarest] < _RARE / len(present) else None


def class_fractions(labels: Int64Array, weights: Float64Array, n_classes: int) -> Float64Array:
    """Each class's fraction of all the weight, some of which may be on labels of -1."""
    return np.bincount(labels + 1, weights, n_classes + 1)[1:] / weights.sum()


def row_losses(inspector: Inspector, raw: Float64Array, targets: Float64Array) -> Float64Array:
    """Each row's term of the model's loss, for a model with one output."""
    predicted = inspector.predictions(raw)
    if inspector.model.classes:
        return _class_losses(inspector, predicted, targets[:, 0].astype(np.int64))
    return regression_terms(*_loss_of(inspector, targets), targets, predicted).mean(axis=1)


def _uses_log_loss(inspector: Inspector) -> bool:
    """The Gini impurity is the Brier loss of a node's own rows, and the entropy their log loss."""
    model = inspector.model
    return model.kind == "booster" or model.forest.tree_info["criterion"][0] == ENTROPY


def _class_losses(inspector: Inspector, probabilities: Float64Array, labels: Int64Array) -> Any:
    of_truth = np.where(labels < 0, 0.0, probabilities[np.arange(len(labels)), labels])
    return _loss_terms(
        inspector, of_truth, np.square(probabilities).sum(axis=1), probabilities.shape[1]
    )


def _loss_terms(inspector: Inspector, of_truth: Float64Array, squares: Any, n_classes: int) -> Any:
    """From the true class's probability, and the sum of the squares of them all."""
    if _uses_log_loss(inspector):
        return log_loss_terms(of_truth)
    return brier_terms(of_truth, squares, n_classes)


def _assess_classifier(given: GivenRows, labels: Int64Array) -> Assessment:
    inspector, weights, classes = (
        given.inspector,
        given.weights,
        given.inspector.model.classes,
    )
    fractions = [
        class_fractions(column, weights, len(c))
        for column, c in zip(labels.T, classes, strict=True)
    ]
    rare = rare_class(fractions[0])
    watched = len(classes[0]) - 1 if rare is None else rare
    losses, of_watched = np.zeros(labels.shape), np.zeros(len(labels))
    is_right, stops = np.zeros(labels.shape, bool), np.cumsum(list(map(len, classes)))
    for rows, raw in given.blocks():
        by_output = np.split(inspector.predictions(raw), stops[:-1], axis=1)
        of_watched[rows] = by_output[0][:, watched]
        for output, probabilities in enumerate(by_output):
            losses[rows, output] = _class_losses(inspector, probabilities, labels[rows, output])
            is_right[rows, output] = probabilities.argmax(axis=1) == labels[rows, output]

    def mean(by_row: Float64Array | BoolArray) -> float:
        return float(np.average(by_row, weights=weights))

    constant_losses = [
        _loss_terms(inspector, np.append(f, 0.0)[column], np.square(f).sum(), len(f))
        for f, column in zip(fractions, labels.T, strict=True)
    ]
    name = "Log loss" if _uses_log_loss(inspector) else "Brier loss"
    loss = Score(name, mean(losses.mean(axis=1)), mean(np.mean(constant_losses, axis=0)))
    commonest = np.bincount(
        np.unique(labels, axis=0, return_inverse=True)[1].ravel(), weights
    ).max()
    accuracy = Score(
        "Accuracy", mean(np.asarray(is_right.all(axis=1))), float(commonest / weights.sum())
    )
    n_present = np.count_nonzero(fractions[0])
    if len(classes) > 1 or n_present < 2:
        return Assessment(loss, accuracy, [])
    if len(classes[0]) > 2:
        found = class_fractions(np.where(is_right, labels, -1)[:, 0], weights, len(classes[0]))
        recalls = found[fractions[0] > 0] / fractions[0][fractions[0] > 0]
        balanced = Score("Balanced accuracy", float(recalls.mean()), 1 / n_present)
        return Assessment(loss, accuracy, [balanced])
    is_watched = labels[:, 0] == watched
    auc = roc_auc(is_watched, of_watched, weights)
    others = [Score("ROC AUC", auc, 0.5)]
    if rare is not None:
        precision = average_precision(is_watched, of_watched, weights)
        name = f"Average precision for {classes[0][rare]}"
        others.append(Score(name, precision, float(fractions[0][rare])))
    return Assessment(loss, accuracy, others, auc)


def _loss_of(inspector: Inspector, targets: Float64Array) -> tuple[str, Any]:
    """A regressor's loss, and its quantile, quantiles or power if it has any."""
    if inspector.model.quantiles:
        return "quantile", np.array(inspector.model.quantiles)
    estimator = inspector.estimator
    loss = getattr(estimator, "loss", None) or getattr(estimator, "criterion", None)
    if loss == "quantile":
        return loss, getattr(estimator, "quantile", None) or estimator.alpha
    if loss in ("absolute_error", "huber"):
        return "absolute_error", 0.5
    if loss == "tweedie" and (targets.min() > 0 or (targets.min() == 0 and estimator.power < 2)):
        return loss, estimator.power
    if loss == "gamma" and targets.min() > 0:
        return loss, np.nan
    if (loss == "poisson" or inspector.model.link == "exp") and targets.min() >= 0:
        return "poisson", np.nan
    return "squared_error", np.nan


def _regression_loss(
    inspector: Inspector, targets: Float64Array, predicted: Float64Array, weights: Float64Array
) -> Score:
    loss, parameter = _loss_of(inspector, targets)
    if loss not in ("quantile", "absolute_error"):
        constant = np.average(targets, axis=0, weights=weights)
    else:
        constant = best_quantiles(parameter, targets, weights)
    values = [
        float(
            np.average(regression_terms(loss, parameter, targets, guess).mean(axis=1), 0, weights)
        )
        for guess in (predicted, constant)
    ]
    if loss == "squared_error":
        return Score("Root mean squared error", values[0] ** 0.5, values[1] ** 0.5)
    settings = ", ".join(f"{setting:g}" for setting in np.ravel(parameter))
    names = {
        "absolute_error": "Mean absolute error",
        "quantile": f"Pinball loss at {settings}",
        "tweedie": f"Tweedie deviance of power {settings}",
        "poisson": "Poisson deviance",
        "gamma": "Gamma deviance",
    }
    return Score(names[loss], values[0], values[1])
