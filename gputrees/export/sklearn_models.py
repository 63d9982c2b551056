"""A model as one of scikit-learn's own, which then predicts without gputrees."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import sklearn.ensemble
import sklearn.tree

from gputrees.estimators.base import TreeEstimator
from gputrees.estimators.inspection import fitted_model
from gputrees.estimators.sklearn_private import native_tree
from gputrees.export.encoding import features_finer_than_float64
from gputrees.export.float32_splits import features_finer_than_float32, thresholds_for_float32
from gputrees.model.fitted import FittedModel

_FITTED = ("n_features_in_", "feature_names_in_", "n_outputs_", "classes_", "n_classes_")


def to_sklearn(model: TreeEstimator) -> Any:
    """A fitted `DecisionTree*`, `RandomForest*` or `HistGradientBoosting*`.

    Only its fitted state is carried over, so it predicts alike but would not refit alike.
    scikit-learn's trees and forests round `X` to float32; this warns of the columns where that can
    move a value across a threshold.
    """
    fitted = fitted_model(model)
    if fitted.scores_anomalies:
        raise ValueError("to_sklearn takes no isolation forest. Use to_onnx or to_treelite.")
    _refuse_converted_columns(fitted)
    task = "Classifier" if fitted.classes else "Regressor"
    attributes = {name: getattr(model, name) for name in _FITTED if hasattr(model, name)}
    if fitted.kind == "booster":
        return _booster(fitted, task, attributes)
    if finer := features_finer_than_float32(fitted.forest):
        warnings.warn(
            "scikit-learn rounds values to float32, which can move them across the splits on "
            f"{list(map(fitted.name_of, finer))}, and so change predictions. Fit on float32 "
            "values, or use to_onnx or to_treelite.",
            stacklevel=2,
        )
    trees = [_tree(fitted, number, task, attributes) for number in range(len(fitted.forest))]
    return trees[0] if fitted.kind == "tree" else _forest(trees, task, attributes)


def _refuse_converted_columns(model: FittedModel) -> None:
    model.require_baseline()
    schema = model.schema
    for contents, features in (
        ("categories", schema.categories),
        ("times or huge integers", schema.units | schema.origins),
        ("more digits than float64", features_finer_than_float64(model)),
        (f"missing={model.missing_value}", [] if model.missing_value is None else [0]),
    ):
        if features:
            raise ValueError(
                f"scikit-learn cannot hold column {model.name_of(min(features))!r}, which has "
                f"{contents}. Use to_onnx or to_treelite."
            )


def _tree(model: FittedModel, number: int, task: str, attributes: dict[str, Any]) -> Any:
    nodes, tree = model.nodes(number), getattr(sklearn.tree, f"DecisionTree{task}")()
    nodes = replace(nodes, threshold=thresholds_for_float32(nodes.threshold))
    weight_scale = model.forest.tree_info["weight_scale"][number]
    native = native_tree(nodes, weight_scale, np.zeros(model.n_features))
    vars(tree).update(attributes, tree_=native, is_categorical_=None)
    return tree


def _forest(trees: list[Any], task: str, attributes: dict[str, Any]) -> Any:
    forest = getattr(sklearn.ensemble, f"RandomForest{task}")(len(trees))
    for tree in trees:  # they get unnamed columns
        vars(tree).pop("feature_names_in_", None)
    vars(forest).update(
        attributes, estimators_=trees, estimator_=forest.estimator, is_categorical_=None
    )
    return forest


def _booster(model: FittedModel, task: str, attributes: dict[str, Any]) -> Any:
    from gputrees.estimators.sklearn_private_boosting import fill_booster

    if model.n_outputs > 1 or model.quantiles:
        raise ValueError("scikit-learn's boosting has one output and one quantile. Use to_onnx.")
    y = model.classes[0] if model.classes else np.ones(2)
    if len(y) == 1:
        raise ValueError("scikit-learn's boosting cannot hold a single class.")
    options = {"loss": "poisson"} if model.link == "exp" else {}
    if task == "Regressor" and model.link not in ("identity", "exp"):
        raise ValueError(f"scikit-learn's boosted regressors have no {model.link} link.")
    booster = getattr(sklearn.ensemble, f"HistGradientBoosting{task}")(max_iter=1, **options)
    booster.fit(np.zeros((len(y), model.n_features)), y)  # for all the state but the trees
    fill_booster(booster, model)
    if "feature_names_in_" in attributes:
        booster.feature_names_in_ = attributes["feature_names_in_"]
    return booster
