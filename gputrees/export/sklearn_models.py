"""A model as one of scikit-learn's own, which then predicts without gputrees."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import sklearn.ensemble
import sklearn.tree

from gputrees.estimators.base import TreeEstimator, fitted
from gputrees.estimators.base_boosting import BaseBoosting
from gputrees.estimators.base_tree import BaseTree
from gputrees.estimators.mixins import Classifier
from gputrees.estimators.sklearn_private import fill_booster, native_tree
from gputrees.kernels.layout.arrays import Array
from gputrees.model.fitted import FittedModel
from gputrees.model.node_table import NodeTable

_FITTED = ("n_features_in_", "feature_names_in_", "n_outputs_", "classes_", "n_classes_")
_FIRST_GAP = 2.0**24  # from here on, float32 skips whole numbers


def to_sklearn(model: TreeEstimator) -> Any:
    """A fitted `DecisionTree*`, `RandomForest*` or `HistGradientBoosting*`.

    Only its fitted state is carried over, so it predicts alike but would not refit alike.
    scikit-learn's trees and forests round `X` to float32; this warns if that hides a split.
    """
    total, schema = fitted(model)._fitted_model(), model._schema
    for kind, columns in (
        ("categories", schema.categories),
        ("times or huge integers", schema.units | schema.origins),
    ):
        if columns:
            raise ValueError(
                f"scikit-learn cannot hold column {model._name_of(min(columns))!r}, which has "
                f"{kind}. Use to_onnx or to_treelite."
            )
    kind = "Classifier" if isinstance(model, Classifier) else "Regressor"
    state = {name: vars(model)[name] for name in _FITTED if name in vars(model)}
    if isinstance(model, BaseBoosting):
        return _booster(total, kind, state)
    trees, blurred = [], set()
    for number in range(len(total.forest)):
        nodes, tree = total.nodes(number), getattr(sklearn.tree, f"DecisionTree{kind}")()
        rounded = replace(nodes, threshold=_for_float32(nodes.threshold))
        unit = total.forest.tree_info["weight_scale"][number]
        native = native_tree(rounded, unit, np.zeros(model.n_features_in_))
        vars(tree).update(state, tree_=native, is_categorical_=None)
        blurred.update(_blurred_by_float32(nodes).tolist())
        trees.append(tree)
    if blurred:
        warnings.warn(
            f"scikit-learn rounds values to float32, which cannot hold some splits on "
            f"{[model._name_of(feature) for feature in sorted(blurred)]}. Use to_onnx or "
            "to_treelite.",
            stacklevel=2,
        )
    return trees[0] if isinstance(model, BaseTree) else _forest(trees, kind, state)


def _for_float32(thresholds: Array) -> Array:
    """Halfway between two decimals lies a third. It must go the same way once it is a float32."""
    with np.errstate(all="ignore"):
        scale = 10 ** np.clip(6 - np.floor(np.log10(abs(thresholds))), 0, 22)
        decimals = np.rint(thresholds * scale) / scale
        rounded = decimals.astype(np.float32)
        is_decimal = (abs(decimals - thresholds) <= 1e-12 * abs(thresholds)) & (scale > 1)
    moved = np.where(decimals <= thresholds, rounded, np.nextafter(rounded, np.float32(-np.inf)))
    return np.where(is_decimal, moved, thresholds)


def _blurred_by_float32(nodes: NodeTable) -> Array:
    """The features with a split that parts values which are one float32."""
    finite = ~nodes.is_leaf & np.isfinite(nodes.threshold)
    order = np.lexsort((nodes.threshold[finite], nodes.feature[finite]))
    feature, threshold = nodes.feature[finite][order], nodes.threshold[finite][order]
    with np.errstate(over="ignore", invalid="ignore"):
        rounded = threshold.astype(np.float32)
        offset = abs(threshold - rounded) / abs(np.spacing(rounded))
    # A midpoint of two float32 is one itself, or lies half a step from one.
    blurred = (abs(threshold) > _FIRST_GAP) & ~np.isin(offset, (0, 0.5))
    apart = np.diff(threshold) > 4 * abs(np.spacing(threshold[1:]))
    alike = (feature[1:] == feature[:-1]) & (rounded[1:] == rounded[:-1]) & apart
    blurred[2:] |= alike[1:] & alike[:-1]  # two can be chance; three are a column that fine
    return np.unique(feature[blurred])


def _forest(trees: list[Any], kind: str, state: dict[str, Any]) -> Any:
    forest = getattr(sklearn.ensemble, f"RandomForest{kind}")(len(trees))
    for tree in trees:  # they get unnamed columns
        vars(tree).pop("feature_names_in_", None)
    vars(forest).update(state, estimators_=trees, estimator_=forest.estimator, is_categorical_=None)
    return forest


def _booster(total: FittedModel, kind: str, state: dict[str, Any]) -> Any:
    if len(state.get("classes_", "ab")) == 1:
        raise ValueError("scikit-learn's boosting cannot hold a single class.")
    options = {"loss": "poisson"} if total.link == "exp" else {}
    booster = getattr(sklearn.ensemble, f"HistGradientBoosting{kind}")(max_iter=1, **options)
    y = state.get("classes_", np.ones(2))
    booster.fit(np.zeros((len(y), total.forest.n_features)), y)  # for all the state but the trees
    fill_booster(booster, total)
    if "feature_names_in_" in state:
        booster.feature_names_in_ = state["feature_names_in_"]
    return booster
