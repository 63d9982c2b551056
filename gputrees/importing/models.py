"""From a Treelite model to a `FittedModel`, and an estimator around it."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gputrees.data.columns import OtherCategory, from_objects
from gputrees.data.schema import Schema
from gputrees.estimators.imported import wrap_model
from gputrees.importing.sources import Source, read_source
from gputrees.importing.trees import ForeignTree
from gputrees.kernels.layout.arrays import Float64Array, Int64Array
from gputrees.kernels.layout.bins import MAX_BIN
from gputrees.kernels.layout.forest import GINI, VARIANCE
from gputrees.kernels.layout.trees import Tree, join_trees
from gputrees.model.fitted import FittedModel, Link
from gputrees.model.forest import TREE_INFO, Forest
from gputrees.model.node_table import NodeTable, Outputs, write_nodes

_LINKS: dict[str, Link] = {
    "identity": "identity",
    "exponential": "exp",
    "sigmoid": "logistic",
    "softmax": "softmax",
}
_MOST_WEIGHT = 2.0**30


def import_model(model_or_path: Any, *, missing: float | None = None) -> Any:
    """A fitted estimator that predicts as a scikit-learn, XGBoost or LightGBM model does.

    A path names a file in XGBoost's JSON or UBJSON format, or in LightGBM's text format; that
    library must be installed. What cannot be carried over exactly raises ValueError.

    `missing` is the value that an XGBoost model takes for missing. Its estimators know that, but
    its files and bare boosters do not.
    """
    source = read_source(model_or_path, missing)
    foreign = [ForeignTree(source, number) for number in range(source.trees.num_tree)]
    if not foreign:
        raise ValueError("The model has no trees.")
    schema = _schema_of(source, foreign)
    is_forest = source.library == "scikit-learn" and _header(source, "average_tree_output")[0]
    model = (_forest if is_forest else _booster)(source, foreign, schema)
    if source.predicts_classes not in (None, bool(model.classes)):
        raise ValueError(
            "A regressor with a logistic objective, or a classifier without one, cannot be "
            "imported. Import its booster, which is a classifier if its objective is logistic."
        )
    if source.missing_value is not None and schema.categories:
        raise ValueError(
            f"XGBoost's missing={source.missing_value:g} cannot be imported with categories."
        )
    model = replace(model, missing_value=source.missing_value)
    return wrap_model(model, source.library, source.unmatched_categories)


def _header(source: Source, name: str) -> Any:
    return source.trees.get_header_accessor().get_field(name)


def _schema_of(source: Source, foreign: list[ForeignTree]) -> Schema:
    """A column that the source knows only by its codes has those for categories."""
    categories = {
        j: [label for label in from_objects(j, labels).labels or () if label is not None]
        for j, labels in source.categories.items()
    }
    counts: dict[int, int] = {}
    for tree in foreign:
        for node, codes in tree.categories().items():
            feature = int(tree.feature[node])
            counts[feature] = max(counts.get(feature, 0), int(codes.max(initial=0)) + 1)
    if max([0, *counts.values(), *map(len, categories.values())]) >= MAX_BIN:
        raise ValueError(f"A column has {MAX_BIN:,} categories or more, which is the limit.")
    by_code = {j: [*range(count), OtherCategory()] for j, count in counts.items()}
    return Schema(by_code | categories, ordered=set(source.ordered))


class _ScaledTree(NamedTuple):
    tree: Tree
    weight_scale: float


def _convert(
    tree: ForeignTree, value: Float64Array, outputs: Outputs, n_categories: Int64Array
) -> _ScaledTree:
    weight, counts = tree.weights(), tree.field("data_count")
    n_rows = counts if counts.any() else np.rint(weight * min(_MOST_WEIGHT / (weight.sum() + 1), 1))
    weight_scale = 2.0 ** math.ceil(math.log2(max(weight.max() / _MOST_WEIGHT, 1)))
    nodes = NodeTable(
        is_leaf=tree.is_leaf,
        **tree.conditions(n_categories)._asdict(),
        gain=np.where(tree.is_leaf, 0.0, np.maximum(tree.field("gain"), 0)),
        n_rows=np.maximum(n_rows, 1).astype(np.int64),
        weight=np.maximum(weight / weight_scale, 1e-300),
        value=value,
        impurity=np.full(len(value), 0.0 if outputs.are_classes else np.nan),
        outputs=outputs,
    )
    return _ScaledTree(write_nodes(nodes), weight_scale)


def _assemble(parts: list[_ScaledTree], n_features: int, outputs: Outputs) -> Forest:
    tree_info = np.array(
        [(outputs.criterion, False, part.weight_scale) for part in parts], TREE_INFO
    )
    return Forest(
        join_trees([part.tree for part in parts]), tree_info, n_features, outputs.n_classes
    )


def _forest(source: Source, foreign: list[ForeignTree], schema: Schema) -> FittedModel:
    widths, n_features = _header(source, "num_class"), source.trees.num_feature
    outputs, classes = Outputs((0,) * len(widths), VARIANCE, False), list[Any]()
    if source.classes is not None:
        outputs = Outputs(tuple(widths.tolist()), GINI, False)
        classes = source.classes if len(widths) > 1 else [source.classes]
    used = (np.arange(widths.max()) < widths[:, None]).ravel()
    n_categories = schema.n_categories(n_features)
    parts = [
        _convert(tree, tree.leaf_values(len(used))[:, used], outputs, n_categories)
        for tree in foreign
    ]
    forest = _assemble(parts, n_features, outputs)
    return FittedModel("forest", forest, schema, source.names, classes, np.zeros(forest.n_columns))


def _booster(source: Source, foreign: list[ForeignTree], schema: Schema) -> FittedModel:
    postprocessor, widths = _header(source, "postprocessor"), _header(source, "num_class")
    if postprocessor not in _LINKS:
        raise ValueError(f"A model whose scores pass through {postprocessor!r} cannot be imported.")
    if len(widths) > 1 or _header(source, "leaf_vector_shape").max() > 1:
        raise ValueError(
            "A boosted model with several outputs, or vector leaves, cannot be imported."
        )
    link, size, n_features = _LINKS[postprocessor], int(widths[0]), source.trees.num_feature
    columns, baseline = _header(source, "class_id"), _header(source, "base_scores").astype(float)
    scale = float(_header(source, "sigmoid_alpha")[0]) if link == "logistic" else 1.0
    factors = np.full(len(foreign), scale)
    if _header(source, "average_tree_output")[0]:
        factors /= len(foreign) // size
    # Rounds take a tree of each class in turn; XGBoost may list several of one class together.
    order = np.argsort(columns, kind="stable").reshape(size, -1).T.ravel()
    if size == 2:  # a softmax of two scores is the logistic function of their difference
        factors[columns == 0] *= -1
        link, size, baseline = "logistic", 1, np.diff(baseline)

    parts, single, n_categories = (
        [],
        Outputs((0,), VARIANCE, False),
        schema.n_categories(n_features),
    )
    for position, number in enumerate(order):
        value = foreign[number].leaf_values(1) * factors[number]
        parts.append(_convert(foreign[number], value, single, n_categories))
        # The value moves to its class's column, and the leaf statistics past all the columns.
        output_flags = parts[-1].tree.leaf_values["output_flags"]
        output_flags += np.where(output_flags == 0, position % size, size - 1) << 1
    forest = _assemble(parts, n_features, single._replace(n_classes=(0,) * size))
    classes = []
    if link in ("logistic", "softmax"):
        classes = [np.arange(max(size, 2)) if source.classes is None else source.classes]
    return FittedModel("booster", forest, schema, source.names, classes, baseline * scale, link)
