"""From a Treelite model to an estimator."""

import math
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from gputrees.data.columns import OtherCategory, from_objects
from gputrees.data.schema import Schema
from gputrees.estimators import imported
from gputrees.importing.sources import Source, read_source
from gputrees.importing.trees import ForeignTree
from gputrees.kernels.layout.arrays import Array
from gputrees.kernels.layout.bins import MAX_BIN
from gputrees.kernels.layout.boosting import LOGISTIC, POISSON_LOSS, SOFTMAX, SQUARED
from gputrees.kernels.layout.forest import GINI, VARIANCE
from gputrees.kernels.layout.trees import Tree, join_trees
from gputrees.model.forest import TREE_INFO, Forest
from gputrees.model.node_table import NodeTable, Outputs, write_nodes
from gputrees.training.boosting.objectives import Objective

_LOSSES = {
    "identity": SQUARED,
    "exponential": POISSON_LOSS,
    "sigmoid": LOGISTIC,
    "softmax": SOFTMAX,
}
_MOST_WEIGHT = 2.0**30


def import_model(model_or_path: Any) -> Any:
    """A fitted estimator that predicts as a scikit-learn, XGBoost or LightGBM model does.

    A path names a file in XGBoost's JSON or UBJSON format, or in LightGBM's text format; that
    library must be installed. What cannot be carried over exactly raises ValueError.
    """
    source = read_source(model_or_path)
    foreign = [ForeignTree(source, number) for number in range(source.trees.num_tree)]
    if not foreign:
        raise ValueError("The model has no trees.")
    schema = _schema_of(source, foreign)
    is_forest = source.library == "scikit-learn" and _header(source, "average_tree_output")[0]
    model = (_forest if is_forest else _booster)(source, foreign, schema)
    if source.predicts_classes not in (None, is_classifier(model)):
        raise ValueError(
            "A regressor with a logistic objective, or a classifier without one, cannot be "
            "imported. Import its booster, which is a classifier if its objective is logistic."
        )
    model._schema, model._names = schema, source.names
    model.n_features_in_ = source.trees.num_feature
    mask = schema.n_categories(model.n_features_in_) > 0
    model.is_categorical_ = mask if mask.any() else None
    if source.names:
        model.feature_names_in_ = np.array(source.names, object)
    return model


def _header(source: Source, name: str) -> Any:
    return source.trees.get_header_accessor().get_field(name)


def _schema_of(source: Source, foreign: list[ForeignTree]) -> Schema:
    """A column that the source knows only by its codes has those for categories."""
    labels = {j: from_objects(j, own).labels or () for j, own in source.categories.items()}
    categories = {j: [label for label in own if label is not None] for j, own in labels.items()}
    counts: dict[int, int] = {}
    for tree in foreign:
        for node, codes in tree.categories().items():
            feature = int(tree.feature[node])
            counts[feature] = max(counts.get(feature, 0), int(codes.max(initial=0)) + 1)
    if max([0, *counts.values(), *map(len, categories.values())]) >= MAX_BIN:
        raise ValueError(f"A column has {MAX_BIN:,} categories or more, which is the limit.")
    return Schema({j: [*range(count), OtherCategory()] for j, count in counts.items()} | categories)


def _convert(
    tree: ForeignTree, value: Array, outputs: Outputs, n_categories: Array
) -> tuple[Tree, float]:
    """The tree, and the unit of its weights."""
    feature_flags, threshold, category_bitsets = tree.tests(n_categories)
    weight, counts = tree.weights(), tree.field("data_count")
    n_rows = counts if counts.any() else np.rint(weight * min(_MOST_WEIGHT / (weight.sum() + 1), 1))
    unit = 2.0 ** math.ceil(math.log2(max(weight.max() / _MOST_WEIGHT, 1)))
    nodes = NodeTable(
        tree.is_leaf,
        feature_flags,
        threshold,
        np.where(tree.is_leaf, 0.0, np.maximum(tree.field("gain"), 0)),
        np.maximum(n_rows, 1).astype(np.int64),
        np.maximum(weight / unit, 1e-300),
        value,
        np.full(len(value), 0.0 if outputs.are_classes else np.nan),
        category_bitsets,
        outputs,
    )
    return write_nodes(nodes), unit


def _assemble(parts: list[tuple[Tree, float]], n_features: int, outputs: Outputs) -> Forest:
    trees, units = zip(*parts, strict=True)
    tree_info = np.array([(outputs.criterion, False, unit) for unit in units], TREE_INFO)
    return Forest(join_trees(trees), tree_info, n_features, outputs.n_classes)


def _forest(source: Source, foreign: list[ForeignTree], schema: Schema) -> Any:
    widths, n_features = _header(source, "num_class"), source.trees.num_feature
    model: Any = imported.ImportedForestRegressor(source.library)
    outputs = Outputs((0,) * len(widths), VARIANCE, False)
    if source.classes is not None:
        model = imported.ImportedForestClassifier(source.library)
        model.classes_ = source.classes
        model.n_classes_ = widths if len(widths) > 1 else int(widths[0])
        outputs = Outputs(tuple(widths.tolist()), GINI, False)
    used = (np.arange(widths.max()) < widths[:, None]).ravel()
    n_categories = schema.n_categories(n_features)
    parts = [
        _convert(tree, tree.leaf_values(len(used))[:, used], outputs, n_categories)
        for tree in foreign
    ]
    model._forest, model.n_outputs_ = _assemble(parts, n_features, outputs), len(widths)
    return model


def _booster(source: Source, foreign: list[ForeignTree], schema: Schema) -> Any:
    link, widths = _header(source, "postprocessor"), _header(source, "num_class")
    if link not in _LOSSES:
        raise ValueError(f"A model whose scores pass through {link!r} cannot be imported.")
    if len(widths) > 1 or _header(source, "leaf_vector_shape").max() > 1:
        raise ValueError(
            "A boosted model with several outputs, or vector leaves, cannot be imported."
        )
    kind, size, n_features = _LOSSES[link], int(widths[0]), source.trees.num_feature
    columns, baseline = _header(source, "class_id"), _header(source, "base_scores").astype(float)
    scale = float(_header(source, "sigmoid_alpha")[0]) if kind == LOGISTIC else 1.0
    factors = np.full(len(foreign), scale)
    if _header(source, "average_tree_output")[0]:
        factors /= len(foreign) // size
    # Rounds take a tree of each class in turn; XGBoost may list several of one class together.
    order = np.argsort(columns, kind="stable").reshape(size, -1).T.ravel()
    if size == 2:  # a softmax of two scores is the logistic function of their difference
        factors[columns == 0] *= -1
        kind, size, baseline = LOGISTIC, 1, np.diff(baseline)
    parts, single, n_categories = (
        [],
        Outputs((0,), VARIANCE, False),
        schema.n_categories(n_features),
    )
    for place, number in enumerate(order):
        value = foreign[number].leaf_values(1) * factors[number]
        parts.append(_convert(foreign[number], value, single, n_categories))
        places = parts[-1][0].leaf_values["output_flags"]
        places += np.where(places == 0, place % size, size - 1) << 1  # notes follow all the columns
    model: Any = imported.ImportedBoostingRegressor(source.library)
    if kind in (LOGISTIC, SOFTMAX):
        model = imported.ImportedBoostingClassifier(source.library)
        model.n_classes_ = max(size, 2)
        model.classes_ = np.arange(model.n_classes_) if source.classes is None else source.classes
    model._forest = _assemble(parts, n_features, single._replace(n_classes=(0,) * size))
    model._objective, model._baseline = Objective(kind, size), baseline * scale
    model.n_outputs_, model.n_trees_per_iteration_ = 1, size
    return model
