"""A model as Treelite's. Its builder makes stubs, which whole arrays then overwrite."""

from typing import Any

import numpy as np

from gputrees.estimators.base import TreeEstimator, fitted
from gputrees.estimators.base_boosting import BaseBoosting
from gputrees.export.encoding import encoding
from gputrees.extras import require
from gputrees.kernels.layout.arrays import Array
from gputrees.kernels.layout.trees import IS_CATEGORICAL
from gputrees.model.fitted import FittedModel
from gputrees.model.node_table import NodeTable

_POSTPROCESSORS = {
    "identity": "identity",
    "exp": "exponential",
    "logistic": "sigmoid",
    "softmax": "softmax",
}
_LEAF, _NUMERIC, _CATEGORICAL = range(3)
_AT_MOST = 3


def to_treelite(model: TreeEstimator) -> Any:
    """A `treelite.Model` in float64, with nodes numbered as `apply` numbers those of binary trees.

    It takes the numbers of `encode(model, X)`, and carries `encoding(model)` in its attributes.
    """
    total, is_booster = fitted(model)._fitted_model(), isinstance(model, BaseBoosting)
    forest, n_categories = total.forest, model._schema.n_categories(model.n_features_in_)
    widths = np.array([forest.n_columns] if is_booster else np.maximum(forest.n_classes, 1))
    exported = _with_stubs(total, widths, is_booster, {"columns": encoding(model)})
    used = np.arange(widths.max()) < widths[:, None]
    for number in range(len(forest)):
        nodes = total.nodes(number)
        fields = _structure(nodes, forest.tree_info["weight_scale"][number]) | _sets(
            nodes, n_categories
        )
        if is_booster or used.size == 1:
            fields["leaf_value"] = nodes.value[:, number % forest.n_columns] * nodes.is_leaf
        else:
            vectors = np.zeros((np.count_nonzero(nodes.is_leaf), *used.shape))
            vectors[:, used] = nodes.value[nodes.is_leaf]
            fields |= _ragged("leaf_vector", vectors.ravel(), nodes.is_leaf * used.size)
        accessor = exported.get_tree_accessor(number)
        for name, array in fields.items():
            accessor.set_field(name, np.ascontiguousarray(array))
    return exported


def _with_stubs(
    total: FittedModel, widths: Array, is_booster: bool, attributes: dict[str, Any]
) -> Any:
    building, n_trees = require("treelite.model_builder", "export"), len(total.forest)
    shape = (1, 1) if is_booster else (len(widths), int(widths.max()))
    task = (
        "kMultiClf"
        if widths.max() > 1
        else "kBinaryClf"
        if total.link == "logistic"
        else "kRegressor"
    )
    postprocessor = _POSTPROCESSORS[total.link]
    if total.link == "identity" and task == "kMultiClf":
        postprocessor = "identity_multiclass"
    builder = building.ModelBuilder(
        threshold_type="float64",
        leaf_output_type="float64",
        metadata=building.Metadata(
            num_feature=total.forest.n_features,
            task_type=task,
            average_tree_output=not is_booster,
            num_target=len(widths),
            num_class=widths.tolist(),
            leaf_vector_shape=shape,
        ),
        tree_annotation=building.TreeAnnotation(
            num_tree=n_trees,
            target_id=[-1 if shape[0] > 1 else 0] * n_trees,
            class_id=[-1 if shape[1] > 1 else n % int(widths[0]) for n in range(n_trees)],
        ),
        postprocessor=building.PostProcessorFunc(postprocessor, sigmoid_alpha=total.link_factor),
        base_scores=total.baseline.tolist() if is_booster else [0.0] * (shape[0] * shape[1]),
        attributes=attributes,
    )
    for _ in range(n_trees):
        builder.start_tree()
        builder.start_node(0)
        builder.leaf(0.0 if shape == (1, 1) else [0.0] * (shape[0] * shape[1]))
        builder.end_node()
        builder.end_tree()
    return builder.commit()


def _structure(nodes: NodeTable, unit: float) -> dict[str, Array]:
    is_leaf, none = nodes.is_leaf, np.zeros(len(nodes), np.uint8)
    kinds = np.select(
        [is_leaf, nodes.feature_flags & IS_CATEGORICAL != 0], [_LEAF, _CATEGORICAL], _NUMERIC
    )
    return {
        "num_nodes": np.array([len(nodes)], np.int32),
        "node_type": kinds.astype(np.int8),
        "cleft": np.where(is_leaf, -1, np.arange(1, len(nodes) + 1)).astype(np.int32),
        "cright": np.where(is_leaf, -1, nodes.right).astype(np.int32),
        "split_index": np.where(is_leaf, -1, nodes.feature).astype(np.int32),
        "default_left": (nodes.feature_flags & 1).astype(np.uint8),
        "cmp": np.where(kinds == _NUMERIC, _AT_MOST, 0).astype(np.int8),
        "threshold": np.where(kinds == _NUMERIC, nodes.threshold, 0.0),
        "category_list_right_child": none,
        "leaf_value": none.astype(float),
        **_ragged("leaf_vector", np.empty(0), none),
        "data_count": nodes.n_rows.astype(np.uint64),
        "data_count_present": none + 1,
        "sum_hess": nodes.weight * unit,
        "sum_hess_present": none + 1,
        "gain": nodes.gain * ~is_leaf,
        "gain_present": (~is_leaf).astype(np.uint8),
    }


def _sets(nodes: NodeTable, n_categories: Array) -> dict[str, Array]:
    owners = np.flatnonzero(nodes.feature_flags & IS_CATEGORICAL)
    features = nodes.feature
    sizes = np.zeros(len(nodes), int)
    lists = [
        np.flatnonzero(nodes.categories_left(node, n_categories[features[node]]))
        for node in owners.tolist()
    ]
    sizes[owners] = list(map(len, lists))
    categories = np.concatenate([*lists, []]).astype(np.uint32)
    return _ragged("category_list", categories, sizes) | {
        "has_categorical_split": np.array([len(owners) > 0], np.int8)
    }


def _ragged(name: str, items: Array, sizes: Array) -> dict[str, Array]:
    stops = np.cumsum(sizes, dtype=np.uint64)
    return {name: items, f"{name}_begin": stops - sizes.astype(np.uint64), f"{name}_end": stops}
