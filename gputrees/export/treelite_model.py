"""A model as Treelite's. Its builder makes stubs, which whole arrays then overwrite."""

import math
from typing import Any

import numpy as np

from gputrees.estimators.base import TreeEstimator
from gputrees.estimators.inspection import fitted_model
from gputrees.export.encoding import describe_columns
from gputrees.extras import require
from gputrees.kernels.layout.arrays import Array, Int64Array
from gputrees.kernels.layout.trees import IS_CATEGORICAL
from gputrees.model.fitted import FittedModel
from gputrees.model.node_table import NodeTable
from gputrees.model.treelite_codes import AT_MOST, CATEGORICAL_NODE, LEAF_NODE, NUMERIC_NODE

_POSTPROCESSORS = {
    "identity": "identity",
    "sort": "identity",  # of one quantile
    "exp": "exponential",
    "logistic": "sigmoid",
    "softmax": "softmax",
}


def to_treelite(model: TreeEstimator) -> Any:
    """A `treelite.Model` in float64, with nodes numbered as `apply` numbers those of binary trees.

    It takes the numbers of `encode(model, X)`, and carries `encoding(model)` in its attributes.
    """
    fitted = fitted_model(model)
    fitted.require_baseline()
    if len(fitted.quantiles) > 1:
        raise ValueError(
            "Treelite cannot sort its outputs, so these quantiles could cross. Use to_onnx."
        )
    forest, is_softmax = fitted.forest, fitted.link == "softmax"
    widths = np.array([forest.n_columns] if is_softmax else np.maximum(forest.n_classes, 1))
    exported = _with_stubs(fitted, widths)
    used = np.arange(widths.max()) < widths[:, None]
    for number in range(len(forest)):
        nodes = fitted.nodes(number)
        fields = _structure(nodes, forest.tree_info["weight_scale"][number])
        fields |= _category_lists(nodes, fitted.n_categories)
        values = nodes.value[:, fitted.columns_of(number)]
        if values.shape[1] == 1:
            fields["leaf_value"] = np.where(nodes.is_leaf, values[:, 0], 0)
        else:
            vectors = np.zeros((np.count_nonzero(nodes.is_leaf), *used.shape))
            vectors[:, used] = values[nodes.is_leaf]
            fields |= _ragged("leaf_vector", vectors.ravel(), np.where(nodes.is_leaf, used.size, 0))
        accessor = exported.get_tree_accessor(number)
        for name, array in fields.items():
            accessor.set_field(name, np.ascontiguousarray(array))
    return exported


def _with_stubs(model: FittedModel, widths: Int64Array) -> Any:
    """A Treelite model of one-leaf trees. `widths` has the output columns of each output."""
    building, n_trees = require("treelite.model_builder", "export"), len(model.forest)
    is_booster = model.kind == "booster"
    shape = (
        (1, 1)
        if is_booster and not model.has_multi_output_trees
        else (len(widths), int(widths.max()))
    )
    task = "kBinaryClf" if model.link == "logistic" else "kRegressor"
    if widths.max() > 1:
        task = "kMultiClf"
    postprocessor = _POSTPROCESSORS[model.link]
    if model.link == "identity" and task == "kMultiClf":
        postprocessor = "identity_multiclass"
    settings = {"sigmoid_alpha": model.link_factor}
    if model.scores_anomalies:  # 2 ** (-path length / ratio_c)
        task, postprocessor = "kIsolationForest", "exponential_standard_ratio"
        settings = {"ratio_c": -math.log(2) / model.link_factor}
    builder = building.ModelBuilder(
        threshold_type="float64",
        leaf_output_type="float64",
        metadata=building.Metadata(
            num_feature=model.forest.n_features,
            task_type=task,
            average_tree_output=not is_booster,
            num_target=len(widths),
            num_class=widths.tolist(),
            leaf_vector_shape=shape,
        ),
        tree_annotation=building.TreeAnnotation(
            num_tree=n_trees,
            target_id=[-1 if shape[0] > 1 else n % len(widths) for n in range(n_trees)],
            class_id=[-1 if shape[1] > 1 else n % int(widths[0]) for n in range(n_trees)],
        ),
        postprocessor=building.PostProcessorFunc(postprocessor, **settings),
        base_scores=model.baseline.tolist() if is_booster else [0.0] * (shape[0] * shape[1]),
        attributes={"columns": describe_columns(model)},
    )
    for _ in range(n_trees):
        builder.start_tree()
        builder.start_node(0)
        builder.leaf(0.0 if shape == (1, 1) else [0.0] * (shape[0] * shape[1]))
        builder.end_node()
        builder.end_tree()
    return builder.commit()


def _structure(nodes: NodeTable, weight_scale: float) -> dict[str, Array]:
    is_leaf, none = nodes.is_leaf, np.zeros(len(nodes), np.uint8)
    kinds = np.select(
        [is_leaf, nodes.feature_flags & IS_CATEGORICAL != 0],
        [LEAF_NODE, CATEGORICAL_NODE],
        NUMERIC_NODE,
    )
    return {
        "num_nodes": np.array([len(nodes)], np.int32),
        "node_type": kinds.astype(np.int8),
        "cleft": np.where(is_leaf, -1, np.arange(1, len(nodes) + 1)).astype(np.int32),
        "cright": np.where(is_leaf, -1, nodes.right).astype(np.int32),
        "split_index": np.where(is_leaf, -1, nodes.feature).astype(np.int32),
        "default_left": (nodes.feature_flags & 1).astype(np.uint8),
        "cmp": np.where(kinds == NUMERIC_NODE, AT_MOST, 0).astype(np.int8),
        "threshold": np.where(kinds == NUMERIC_NODE, nodes.threshold, 0.0),
        "leaf_value": none.astype(float),
        **_ragged("leaf_vector", np.empty(0), none),
        "data_count": nodes.n_rows.astype(np.uint64),
        "data_count_present": none + 1,
        "sum_hess": nodes.weight * weight_scale,
        "sum_hess_present": none + 1,
        "gain": np.where(is_leaf, 0, nodes.gain),
        "gain_present": (~is_leaf).astype(np.uint8),
    }


def _category_lists(nodes: NodeTable, n_categories: Int64Array) -> dict[str, Array]:
    """Splits that share a bitset share a list, which names the side with fewer categories."""
    splits = np.flatnonzero(nodes.feature_flags & IS_CATEGORICAL)
    keys = np.c_[nodes.threshold[splits], nodes.feature[splits]]
    _, examples, list_of_split = np.unique(keys, axis=0, return_index=True, return_inverse=True)
    lists, lists_right = [np.empty(0, np.uint32)], np.zeros(len(examples), bool)
    for index, node in enumerate(splits[examples].tolist()):
        goes_left = nodes.categories_left(node, n_categories[nodes.feature[node]])
        lists_right[index] = 2 * np.count_nonzero(goes_left) > len(goes_left)
        lists.append(np.flatnonzero(goes_left != lists_right[index]).astype(np.uint32))
    bounds = np.cumsum(list(map(len, lists)), dtype=np.uint64)

    def by_node(by_list: Array) -> Array:
        spread = np.zeros(len(nodes), by_list.dtype)
        spread[splits] = by_list[list_of_split.ravel()]
        return spread

    return {
        "category_list": np.concatenate(lists),
        "category_list_begin": by_node(bounds[:-1]),
        "category_list_end": by_node(bounds[1:]),
        "category_list_right_child": by_node(lists_right.astype(np.uint8)),
        "has_categorical_split": np.array([len(splits) > 0], np.int8),
    }


def _ragged(name: str, items: Array, sizes: Array) -> dict[str, Array]:
    stops = np.cumsum(sizes, dtype=np.uint64)
    return {name: items, f"{name}_begin": stops - sizes.astype(np.uint64), f"{name}_end": stops}
