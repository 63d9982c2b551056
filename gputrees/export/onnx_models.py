"""A whole ONNX model: any steps of a pipeline, then the trees, then any calibration."""

import functools
import json
from typing import Any

import numpy as np

from gputrees.estimators.inspection import fitted_model
from gputrees.estimators.wrappers import calibrated_folds, unwrap
from gputrees.export.encoding import describe_columns
from gputrees.export.onnx_calibration import calibrate
from gputrees.export.onnx_graph import Graph, Vector, add_labels, add_outputs, add_trees
from gputrees.export.onnx_steps import apply_steps, pipeline_inputs


def to_onnx(model: Any) -> Any:
    """Convert a model to ONNX, so that it runs without gputrees. The graph computes in float64.

    Parameters
    ----------
    model : estimator
        A fitted tree, forest, booster or imported model. It may be inside scikit-learn's
        `Pipeline`, `CalibratedClassifierCV`, `FrozenEstimator` or a search such as `GridSearchCV`.
        A pipeline's steps may be `StandardScaler`, `MinMaxScaler`, `MaxAbsScaler`, `RobustScaler`,
        `SimpleImputer`, `OneHotEncoder`, `OrdinalEncoder`, `TargetEncoder`, `PCA`, a selector of
        features, or a `ColumnTransformer` or `Pipeline` of those. Any other is refused by name.

    Returns
    -------
    onnx.ModelProto
        If every column holds plain numbers, its input is the matrix `X`. Otherwise it has a vector
        for each column, under that column's name. A pipeline has the matrix if it was fitted on an
        array, and otherwise a vector for each column that it uses. Missing text is given as "".
        A booster that was fitted with offsets also takes `offset`, in the shape of its raw scores.
        The outputs are `label` and `probabilities`, numbered if there are several, or `prediction`.
    """
    graph, metadata = Graph(), {}
    final, vectors = _through_steps(graph, model, None)
    if folds := calibrated_folds(final):
        parts = [_calibrated_fold(graph, fold, vectors) for fold in folds]
        total = functools.reduce(functools.partial(graph.add, "Add"), parts)
        add_labels(graph, graph.add("Div", total, float(len(folds))), [np.asarray(final.classes_)])
    else:
        fitted = fitted_model(final)
        add_outputs(graph, fitted, add_trees(graph, fitted, vectors))
        if vectors is None:
            metadata["columns"] = json.dumps(describe_columns(fitted))
    return graph.finish(type(model).__name__, metadata)


def _through_steps(
    graph: Graph, model: Any, vectors: list[Vector] | None
) -> tuple[Any, list[Vector] | None]:
    """The final estimator and its columns. None stands for the graph's inputs, not yet declared."""
    steps, final = unwrap(model)
    if steps:
        vectors = apply_steps(graph, steps, vectors or pipeline_inputs(graph, steps[0]))
    return final, vectors


def _calibrated_fold(graph: Graph, fold: Any, vectors: list[Vector] | None) -> str:
    final, vectors = _through_steps(graph, fold.estimator, vectors)
    fitted = fitted_model(final)
    return calibrate(graph, fold, fitted, add_trees(graph, fitted, vectors))
