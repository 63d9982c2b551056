"""A model's nodes as a data frame."""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from gputrees.estimators.base import TreeEstimator, fitted
from gputrees.explain.view import TreeView
from gputrees.kernels.layout.arrays import Array


def node_table(model: TreeEstimator, *, tree: int | None = None, library: Any = "pandas") -> Any:
    """A row for each node of every tree, or of one, as a "pandas", "polars" or "pyarrow" frame.

    `condition` leads to the node from its `parent`; `feature`, `threshold` and `gain` are of the
    node's own split. Nodes are numbered depth first.
    """
    numbers = range(len(fitted(model)._forest)) if tree is None else [tree]
    parts = [_columns(TreeView(model, number, digits=None)) for number in numbers]
    joined = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    columns = {name: own.tolist() if own.dtype.kind == "O" else own for name, own in joined.items()}
    return nw.from_dict(columns, backend=library).to_native()


def _columns(view: TreeView) -> dict[str, Array]:
    model, nodes, branches = view.model, view.nodes, list(view.branches())
    shown = np.flatnonzero(~nodes.hidden)
    is_leaf, features, schema = nodes.is_leaf[shown], nodes.feature[shown], model._schema
    is_plain = ~is_leaf & ~np.isin(features, [*schema.categories, *schema.units, *schema.origins])
    names = np.array([*map(model._name_of, range(model.n_features_in_)), None], object)
    columns = {
        "tree": np.full(len(shown), view.number),
        "node": nodes.numbers[shown],
        "parent": np.append(-1, nodes.numbers[nodes.parent[shown[1:]]]),
        "depth": nodes.depth[shown],
        "condition": np.array(
            [own.condition and view.text_of(own.condition) for own in branches], object
        ),
        "is_leaf": is_leaf,
        "feature": names[np.where(is_leaf, -1, features)],
        "threshold": np.where(is_plain, nodes.threshold[shown], np.nan),
        "gain": np.where(is_leaf, np.nan, np.bincount(nodes.numbers, nodes.gain * ~nodes.is_leaf)),
        "n_rows": nodes.n_rows[shown],
        "weight": nodes.weight[shown] * model._forest.tree_info["weight_scale"][view.number],
    }
    columns["gain"] *= (
        1.0 if view.adds_scores else model._forest.tree_info["weight_scale"][view.number]
    )
    predictions = view.predictions[shown].reshape(len(shown), -1)
    for output, own in enumerate(predictions.T):
        columns["prediction" + f"_{output}" * (predictions.shape[1] > 1)] = own
    if not view.adds_scores:
        columns["impurity"] = nodes.impurity[shown]
    if nodes.outputs.are_classes and predictions.shape[1] == 1:
        columns |= {
            f"share_{label}": own
            for label, own in zip(model.classes_, nodes.value[shown].T, strict=True)
        }
    return columns
