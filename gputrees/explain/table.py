"""A model's nodes as a data frame."""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from gputrees.estimators.base import TreeEstimator
from gputrees.estimators.inspection import fitted_model
from gputrees.explain.view import TreeView
from gputrees.kernels.layout.arrays import Array


def node_table(model: TreeEstimator, *, tree: int | None = None, library: Any = "pandas") -> Any:
    """List a model's nodes in a data frame, depth first.

    Parameters
    ----------
    model : estimator
        A fitted tree, forest, booster or imported model.
    tree : int, default=None
        One tree to list, counted from 0. By default, all of them.
    library : {"pandas", "polars", "pyarrow"}, default="pandas"
        The kind of frame.

    Returns
    -------
    data frame
        A row for each node. `condition` leads to it from its `parent`. `feature`, the exact
        `threshold` and `gain` describe its own split. `n_rows`, `weight`, `prediction`, `impurity`
        and each class's `share_` describe its training rows.
    """
    fitted = fitted_model(model)
    numbers = range(len(fitted.forest)) if tree is None else [tree]
    parts = [_columns(TreeView(fitted, number)) for number in numbers]
    columns = {}
    for name in parts[0]:
        joined = np.concatenate([part[name] for part in parts])
        columns[name] = joined.tolist() if joined.dtype.kind == "O" else joined
    return nw.from_dict(columns, backend=library).to_native()


def _columns(view: TreeView) -> dict[str, Array]:
    model, nodes, shown = view.model, view.nodes, np.flatnonzero(~view.nodes.auxiliary)
    is_leaf, features = nodes.is_leaf[shown], nodes.feature[shown]
    is_plain = ~is_leaf & ~np.isin(features, list(model.schema.converted))
    names = np.array([*model.feature_names, None], object)
    weight_scale = model.forest.tree_info["weight_scale"][view.number]
    gains = np.bincount(nodes.numbers, np.where(nodes.is_leaf, 0, nodes.gain))
    conditions = [branch.condition and view.text_of(branch.condition) for branch in view.branches()]
    columns = {
        "tree": np.full(len(shown), view.number),
        "node": nodes.numbers[shown],
        "parent": np.append(-1, nodes.numbers[nodes.parent[shown[1:]]]),
        "depth": nodes.depth[shown],
        "condition": np.array(conditions, object),
        "is_leaf": is_leaf,
        "feature": names[np.where(is_leaf, -1, features)],
        "threshold": np.where(is_plain, nodes.threshold[shown], np.nan),
        "gain": np.where(is_leaf, np.nan, gains if view.adds_scores else gains * weight_scale),
        "n_rows": nodes.n_rows[shown],
        "weight": nodes.weight[shown] * weight_scale,
    }
    by_output = view.predictions[shown].T
    for output, predictions in enumerate(by_output):
        columns[f"prediction_{output}" if len(by_output) > 1 else "prediction"] = predictions
    if not view.adds_scores:
        columns["impurity"] = nodes.impurity[shown]
    if nodes.outputs.are_classes and model.n_outputs == 1:
        for label, fractions in zip(model.classes[0], nodes.value[shown].T, strict=True):
            columns[f"share_{label}"] = fractions
    return columns
