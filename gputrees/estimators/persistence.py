"""Opening a model file, and checking that its parts agree before a kernel sees any."""

from pathlib import Path
from typing import Any

import numpy as np

from gputrees.data.columns import OtherCategory, _Instant
from gputrees.data.schema import Schema
from gputrees.data.tables import MAX_ROWS
from gputrees.data.targets import MAX_CLASSES
from gputrees.estimators.base import TreeEstimator
from gputrees.estimators.base_boosting import BaseBoosting
from gputrees.estimators.base_forest import Ensemble
from gputrees.estimators.mixins import Classifier
from gputrees.kernels.host.validate import first_unsound_tree
from gputrees.kernels.layout.bins import MAX_BIN
from gputrees.kernels.layout.forest import RowSampling
from gputrees.kernels.layout.trees import LEAF_VALUE, MAX_FEATURES, SPLIT
from gputrees.model.forest import TREE_INFO, Forest, NewerFormatError
from gputrees.model.leaf_samples import LeafSamples
from gputrees.storage.archive import read_archive
from gputrees.storage.files import PathLike
from gputrees.storage.state import UnsavedFunction
from gputrees.training.boosting.objectives import Objective
from gputrees.training.forest.bagging import MAX_DRAWS, BootstrapRecord

_PARTS = (
    BootstrapRecord,
    Forest,
    LeafSamples,
    Objective,
    OtherCategory,
    RowSampling,
    Schema,
    UnsavedFunction,
    _Instant,
)


def load(path: PathLike) -> Any:
    """The estimator that `save` wrote. Nothing in the file is run as code.

    Raises ValueError if the file is not whole, not consistent, or from a later version.
    """
    classes = {kind.__name__: kind for kind in (*_PARTS, *_subclasses(TreeEstimator))}
    with Path(path).open("rb") as file:
        try:
            model = read_archive(file, classes)
            _check_model(model)
        except (NewerFormatError, ImportError):
            raise
        except Exception as error:  # damage can surface as any error of any reader
            cause = f"{error} is missing" if isinstance(error, KeyError) else error
            raise ValueError(f"{path} is not a gputrees model, or is damaged: {cause}") from error
    return model


def _subclasses(kind: Any) -> list[type]:
    own = [child for child in kind.__subclasses__() if child.__module__.startswith("gputrees.")]
    return [*own, *(grandchild for child in own for grandchild in _subclasses(child))]


def _expect(holds: Any, part: str) -> None:
    if not holds:
        raise ValueError(f"{part} are inconsistent")


def _is_array(array: Any, dtype: Any, *shape: int) -> bool:
    """-1 in `shape` allows any length."""
    if not isinstance(array, np.ndarray) or array.dtype != dtype or array.ndim != len(shape):
        return False
    return all(wanted in (-1, found) for wanted, found in zip(shape, array.shape, strict=True))


def _is_count(value: Any, least: int, most: int) -> bool:
    return isinstance(value, int | np.integer) and least <= int(value) <= most


def _check_model(model: Any) -> None:
    _expect(isinstance(model, TreeEstimator) and type(model._forest) is Forest, "its contents")
    model.get_params()
    forest = model._forest
    _check_columns(model, forest.n_features)
    _check_outputs(model, forest)
    _check_trees(forest, model._schema)
    if isinstance(model, Ensemble):
        _check_bags(model._bags, len(forest))
    if getattr(model, "_neighbours", None) is not None:
        _check_neighbours(model._neighbours, forest)
    if isinstance(getattr(model, "init_", None), TreeEstimator):
        _check_model(model.init_)


def _check_columns(model: Any, n_features: int) -> None:
    schema, names = model._schema, model._names
    _expect(_is_count(n_features, 1, MAX_FEATURES), "the columns")
    _expect(model.n_features_in_ == n_features and type(schema) is Schema, "the columns")
    _expect(names is None or len(names) == n_features, "the names of the columns")
    special = (*schema.categories, *schema.units, *schema.origins)
    _expect(all(_is_count(index, 0, n_features - 1) for index in special), "the columns")
    _expect(
        all(len(categories) <= MAX_BIN for categories in schema.categories.values()),
        "the categories",
    )


def _check_outputs(model: Any, forest: Forest) -> None:
    _expect(all(_is_count(count, 0, MAX_CLASSES) for count in forest.n_classes), "the outputs")
    is_classifier = isinstance(model, Classifier)
    wanted = tuple(map(len, model._class_lists)) if is_classifier else (0,) * model.n_outputs_
    _expect(len(wanted) == model.n_outputs_ > 0, "the outputs")
    if isinstance(model, BaseBoosting):
        size = wanted[0] if wanted[0] > 2 else 1
        _expect(model._objective.n_trees == size and len(forest) % size == 0, "the rounds")
        _expect(_is_array(model._baseline, float, size), "the first scores")
        wanted = (0,) * size
    _expect(forest.n_classes == wanted, "the classes and the trees")


def _check_trees(forest: Forest, schema: Schema) -> None:
    splits, leaf_values, category_bitsets, offsets = forest.trees
    arrays = (
        (splits, SPLIT),
        (leaf_values, LEAF_VALUE),
        (category_bitsets, np.int64),
        (forest.tree_info, TREE_INFO),
    )
    _expect(all(_is_array(array, dtype, -1) for array, dtype in arrays), "the arrays")
    _expect(len(forest) and _is_array(offsets, np.int64, len(forest) + 1, 3), "the arrays")
    _expect(
        offsets.min() == 0 and (np.diff(offsets, axis=0) >= (1, 1, 0)).all(), "the trees' sizes"
    )
    ends = [[0, 0, 0], [len(splits), len(leaf_values), len(category_bitsets)]]
    _expect(offsets[[0, -1]].tolist() == ends, "the trees' sizes")
    _expect(
        0
        <= leaf_values["output_flags"].min()
        <= leaf_values["output_flags"].max()
        < 4 * forest.n_columns + 6,
        "leaves",
    )
    _expect(
        np.isfinite(
            leaf_values["value"][leaf_values["output_flags"] >> 1 < forest.n_columns]
        ).all(),
        "leaves",
    )
    exact_weights = leaf_values["value"][leaf_values["output_flags"] >> 1 == forest.n_columns + 1]
    _expect(leaf_values["weight"].min() >= 0 and (exact_weights >= 0).all(), "the leaves' weights")
    tree = first_unsound_tree(
        forest.trees, schema.n_categories(forest.n_features), forest.n_columns
    )
    _expect(tree < 0, f"the nodes of tree {tree}")


def _check_bags(bags: list[BootstrapRecord], n_trees: int) -> None:
    done = 0
    for trees, (seed, n_rows, n_draws, cumulative), _ in bags:
        _expect(trees.step == 1 and done <= trees.start < trees.stop <= n_trees, "the draws")
        _expect(_is_count(n_rows, 1, MAX_ROWS) and _is_count(n_draws, 0, MAX_DRAWS), "the draws")
        _expect(_is_count(seed, 0, 2**63 - 1) and _is_array(cumulative, np.int64, -1), "the draws")
        if len(cumulative):
            _expect(len(cumulative) == n_rows and 0 < cumulative[-1] < 2**53, "the weights")
        done = trees.stop


def _check_neighbours(neighbours: LeafSamples, forest: Forest) -> None:
    targets, weights, first_nodes, offsets, members = neighbours
    ends, part = np.cumsum([0, *(2 * forest.n_leaves() - 1)]), "the kept targets"
    _expect(_is_array(weights, float, -1) and _is_array(members, np.int32, -1), part)
    _expect(_is_array(targets, float, len(weights), forest.n_columns), part)
    _expect(_is_array(first_nodes, np.int64, -1) and np.array_equal(first_nodes, ends[:-1]), part)
    _expect(_is_array(offsets, np.int64, ends[-1] + 1) and offsets.min() == 0, part)
    _expect((np.diff(offsets) >= 0).all() and offsets[-1] == len(members), part)
    _expect(0 <= members.min() <= members.max() < len(weights), part)
    _expect(0 < weights.min() <= weights.max() <= 1, part)
