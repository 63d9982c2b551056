"""Signs that a model should not be trusted, each with a next step."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.sparse import issparse
from sklearn.base import is_classifier

from gputrees.data.arrays import to_host
from gputrees.estimators.base import TreeEstimator
from gputrees.estimators.base_boosting import BaseBoosting
from gputrees.estimators.base_forest import BaseForest
from gputrees.estimators.base_tree import BaseTree
from gputrees.estimators.trees import DecisionTreeClassifier, DecisionTreeRegressor
from gputrees.explain.scores import score_name, scores_by_trees
from gputrees.kernels.layout.arrays import Array
from gputrees.kernels.layout.forest import VARIANCE

_LEAST_ROWS = 30  # for any sign to mean something
_SUSPECTS = 5
_TREES_READ = 20
_LEFT_BY_A_LEAK = 0.02  # of the error of a constant prediction


class Evidence(NamedTuple):
    """What some labelled rows show."""

    X: object
    y: object
    values: Array
    targets: Array
    score: float
    constant_score: float
    is_training: bool


def small_tree(model: TreeEstimator, features: Array, **limits: object) -> BaseTree:
    """For the encoded values of some of the model's columns."""
    kind = DecisionTreeClassifier if is_classifier(model) else DecisionTreeRegressor
    is_categorical = np.isin(features, list(model._schema.categories))
    return kind(categorical_features=is_categorical, random_state=0, device="cpu").set_params(
        **limits
    )


def training_score(model: TreeEstimator) -> float | None:
    """Of a single tree, from its leaves."""
    if not isinstance(model, BaseTree) or model.n_outputs_ > 1:
        return None
    nodes = model._nodes
    weights = nodes.weight * nodes.is_leaf
    if nodes.outputs.are_classes:
        return float(np.average(nodes.value.max(axis=1), weights=weights))
    if nodes.outputs.criterion != VARIANCE or not nodes.impurity[0] > 0:
        return None
    return float(1 - np.average(nodes.impurity, weights=weights) / nodes.impurity[0])


def warnings_for(model: TreeEstimator, importances: Array, seen: Evidence | None) -> Iterator[str]:
    if model._forest.trees.splits["rows_before"][0] < _LEAST_ROWS:
        return
    for feature in _leaking(model, importances, seen):
        yield (
            f"{model._name_of(feature)!r} alone gives the answer almost perfectly. If it is known "
            "only once the outcome is, it leaks the target: drop it and train again."
        )
    if names := [repr(model._name_of(j)) for j in _like_identifiers(model, importances, seen)]:
        yield (
            f"{', '.join(names[:_SUSPECTS])} may be an identifier, as most rows have a value of "
            "their own. Trees can only memorise one: drop it and train again."
        )
    if overfitting := _overfitting(model, seen):
        yield overfitting


def _leaking(model: TreeEstimator, importances: Array, seen: Evidence | None) -> list[int]:
    suspects = [j for j in np.argsort(-importances)[:_SUSPECTS].tolist() if importances[j] > 0.05]
    if model.n_features_in_ == 1:
        return []
    if seen is not None and len(seen.targets) >= _LEAST_ROWS and seen.constant_score < 1:
        return [j for j in suspects if _error_alone(model, j, seen) <= _LEFT_BY_A_LEAK]
    if isinstance(model, BaseBoosting):
        return [j for j in suspects if importances[j] >= 1 - _LEFT_BY_A_LEAK / 2]
    found = set()
    for nodes in map(model._forest.nodes, range(min(len(model._forest), _TREES_READ))):
        children = np.flatnonzero((nodes.parent == 0) & ~nodes.hidden)
        left = nodes.impurity[children] @ nodes.weight[children] / nodes.weight[0]
        if (
            0 < len(children) <= nodes.n_rows[0] / 10
            and left <= _LEFT_BY_A_LEAK * nodes.impurity[0]
        ):
            found.add(int(nodes.feature[0]))
    return sorted(found)


def _error_alone(model: TreeEstimator, feature: int, seen: Evidence) -> float:
    """Of a tree on one column, on rows that it has not seen, over that of a constant."""
    column, y = _column(seen, feature)[:, None], seen.targets.squeeze()
    learns = np.random.default_rng(0).permutation(len(y)) < len(y) * 2 // 3
    tree = small_tree(model, np.array([feature]), min_samples_leaf=2).fit(column[learns], y[learns])
    return (1 - tree.score(column[~learns], y[~learns])) / (1 - seen.constant_score)


def _column(seen: Evidence, feature: int) -> Array:
    column = seen.values[:, [feature]]
    return (column.toarray() if issparse(column) else to_host(column))[:, 0]


def _like_identifiers(model: TreeEstimator, importances: Array, seen: Evidence | None) -> list[int]:
    n_rows, schema = model._forest.trees.splits["rows_before"][0], model._schema
    found = {j for j, categories in schema.categories.items() if len(categories) > 0.6 * n_rows}
    for j in np.argsort(-importances)[:100].tolist() if seen else ():
        assert seen
        column = _column(seen, j)
        is_whole = (
            j not in schema.units
            and len(column) >= _LEAST_ROWS
            and (column == np.floor(column)).all()
        )
        # Among whole numbers this close together, chance would make some equal.
        if (
            is_whole
            and np.ptp(column) < len(column) ** 2 / 10
            and len(np.unique(column)) == len(column)
        ):
            found.add(j)
    return sorted(found)


def _overfitting(model: TreeEstimator, seen: Evidence | None) -> str | None:
    fresh, name = None if seen is None or seen.is_training else seen, score_name(model)
    if isinstance(model, BaseBoosting):
        return _too_many_rounds(model, fresh)
    trained, rows_per_leaf = training_score(model), _rows_per_leaf(model)
    if fresh and trained is not None and trained - fresh.score > 0.1:
        return (
            f"The tree overfits: its {name} is {trained:.3f} on its training rows, but "
            f"{fresh.score:.3f} here. Raise min_samples_leaf, prune it, or use a forest."
        )
    if not fresh and isinstance(model, BaseTree) and rows_per_leaf < 10:
        return (
            f"The tree probably overfits, with {rows_per_leaf:.1f} rows a leaf. Score it on other "
            "rows; then raise min_samples_leaf, prune it, or use a forest."
        )
    score = (
        fresh.score
        if fresh
        else getattr(model, "oob_score_", 1.0)
        if has_plain_oob_score(model)
        else 1.0
    )
    if score <= (seen.constant_score if seen else 0.0) + 0.01 < 1 and rows_per_leaf < 10:
        return (
            "The trees overfit: on rows that they have not seen they do no better than a constant "
            "guess. Raise min_samples_leaf, or find columns that say more."
        )
    return None


def has_plain_oob_score(model: TreeEstimator) -> bool:
    """Whether `oob_score_` is an accuracy or an R²."""
    return (
        isinstance(model, BaseForest) and model.oob_score is True and hasattr(model, "oob_score_")
    )


def _rows_per_leaf(model: TreeEstimator) -> float:
    forest = model._forest
    return float(
        forest.trees.splits["rows_before"][forest.trees.offsets[:-1, 0]].sum()
        / forest.n_leaves().sum()
    )


def _too_many_rounds(model: BaseBoosting, seen: Evidence | None) -> str | None:
    if seen:
        scores = scores_by_trees(model, seen.X, seen.y)
        noise = np.sqrt(max(1 - scores[-1], 0) / len(seen.targets))
        is_worse = scores.max() - scores[-1] > max(noise, 0.01)
    else:
        scores = np.nan_to_num(getattr(model, "_history", [[], []])[1][1:], nan=-np.inf)
        is_worse = len(scores) and scores.max() - scores[-1] > 0.05 * abs(scores.max())
    if not is_worse:
        return None
    return (
        f"Boosting overfits: the model did best after {scores.argmax() + 1:,} of its "
        f"{len(scores):,} rounds. Use fewer, stop early, or lower learning_rate."
    )
