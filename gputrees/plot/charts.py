"""Importances, and scores against the size of an ensemble."""

from typing import Any

import numpy as np

from gputrees.estimators.base import TreeEstimator
from gputrees.estimators.inspection import Inspector
from gputrees.explain.permutation import permutation_importance
from gputrees.explain.scores import score_name, scores_by_trees
from gputrees.plot.canvas import PLAIN, axes, class_colors, matplotlib
from gputrees.text import printable


def importances(
    model: TreeEstimator, X: Any, y: Any, *, top: int = 15, ax: Any = None, **options: Any
) -> Any:
    """Draw each column's `feature_importances_` beside its permutation importance.

    The error bars are one standard deviation over the shuffles.

    Parameters
    ----------
    model : estimator
        A fitted tree, forest, booster or imported model.
    X : table of shape (n_samples, n_features)
        Rows to score, best not those of training.
    y : array-like of shape (n_samples,)
        Their true targets.
    top : int, default=15
        The most columns to show.
    ax : pair of matplotlib.axes.Axes, default=None
        Where to draw. By default, a new figure is made.
    **options : dict
        Passed to `explain.permutation_importance`, such as `scoring` or `random_state`.

    Returns
    -------
    pair of matplotlib.axes.Axes
        The axes that were drawn on.
    """
    shuffled, impurity = permutation_importance(model, X, y, **options), model.feature_importances_
    means = shuffled.importances_mean
    prominence = np.maximum(impurity / (impurity.max() or 1), means / (abs(means).max() or 1))
    shown = np.argsort(-prominence, kind="stable")[:top]
    shown, positions = shown[np.argsort(means[shown], kind="stable")], np.arange(len(shown))
    left, right = ax = axes(ax, (8, 1 + 0.28 * len(shown)), 2)
    colors = class_colors(2)
    left.barh(positions, impurity[shown], color=colors[0])
    left.set_yticks(positions, [printable(shuffled.feature_names[j]) for j in shown], **PLAIN)
    left.set(title="Impurity", xlabel="share of the gain in training")
    right.barh(positions, means[shown], xerr=shuffled.importances_std[shown], color=colors[1])
    right.axvline(0, color="0.3", linewidth=0.8)
    score = score_name(Inspector(model), options.get("scoring"))
    right.set(
        title="Permutation",
        xlabel=f"fall in {score} when shuffled",
        yticks=[],
        ylim=left.get_ylim(),
    )
    return ax


def score_by_trees(
    model: TreeEstimator,
    X: Any,
    y: Any,
    *,
    scoring: Any = None,
    offset: Any = None,
    qid: Any = None,
    label: str | None = None,
    ax: Any = None,
) -> Any:
    """Draw how the score changes with the number of trees, or of rounds of boosting.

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
    label : str, default=None
        The line's name in a legend, for drawing several models on the same axes.
    ax : matplotlib.axes.Axes, default=None
        Where to draw. By default, a new figure is made.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.
    """
    scores = scores_by_trees(model, X, y, scoring=scoring, offset=offset, qid=qid)
    inspector, ax = Inspector(model), axes(ax)
    ax.plot(
        np.arange(1, len(scores) + 1), scores, label=label, marker="o" if len(scores) < 3 else ""
    )
    ax.set_xlabel("rounds" if inspector.model.kind == "booster" else "trees")
    ax.set_ylabel(score_name(inspector, scoring))
    ax.xaxis.set_major_locator(matplotlib("ticker").MaxNLocator(integer=True))
    if label:
        for text in ax.legend().get_texts():
            text.set(**PLAIN)
    return ax
