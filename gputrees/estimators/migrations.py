"""Opening estimators that were pickled with an earlier format."""

import inspect
from typing import Any

import numpy as np

from gputrees.data.schema import Schema
from gputrees.estimators.parameters import criterion_code
from gputrees.model.forest import Forest
from gputrees.model.node_table import write_nodes


def upgrade(estimator: Any) -> None:
    state = vars(estimator)
    if "categorical_features" in state or "source" in state:
        return
    for name, parameter in inspect.signature(type(estimator)).parameters.items():
        state.setdefault(name, parameter.default)
    if "_forest" in state:
        _from_format_1(state)
        if "n_estimators" in state:
            state["_tree_parameters"] = estimator.estimator.get_params()


def _from_format_1(state: dict[str, Any]) -> None:
    old, forest = vars(state["_schema"]), state["_forest"]
    columns = range(forest.n_features if old["time_dtype"] else 0)
    state["_schema"] = Schema(
        units=dict.fromkeys(columns, old["time_dtype"]), origins=old["origins"]
    )
    names = state.get("feature_names_in_")
    state["_names"] = None if names is None else names.tolist()
    state["n_outputs_"], state["is_categorical_"] = 1, None
    if "n_estimators" in state:  # the draws were not recorded
        state["_bags"] = []
    if "keep_targets" in state:
        state["_neighbours"] = None

    n_classes = (state.get("n_classes_", 0),)
    forest.tree_info["criterion"] = criterion_code(state["criterion"], n_classes)
    forest = Forest(forest.trees, forest.tree_info, forest.n_features, n_classes)
    if not n_classes[0]:  # nor was the variance in a leaf
        trees = []
        for number in range(len(forest)):
            nodes = forest.nodes(number)
            nodes.impurity[nodes.n_rows > 1] = np.nan
            trees.append(write_nodes(nodes))
        forest = forest.with_trees(trees)
    state["_forest"] = forest
