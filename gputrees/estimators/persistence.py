"""Opening a model file, and checking that the estimator in it agrees with its trees."""

from pathlib import Path
from typing import Any

import numpy as np

import gputrees
from gputrees.data.tables import MAX_ROWS
from gputrees.data.targets import MAX_CLASSES
from gputrees.estimators.base import TreeEstimator
from gputrees.estimators.base_boosting import BaseBoosting
from gputrees.estimators.base_forest import BaseForest
from gputrees.estimators.isolation_forest import IsolationForest
from gputrees.estimators.mixins import Classifier
from gputrees.model.forest import Forest
from gputrees.storage.archive import read_archive
from gputrees.storage.files import PathLike
from gputrees.storage.validate import (
    check_leaf_samples,
    check_schema,
    check_trees,
    expect,
    is_array,
    is_count,
)
from gputrees.storage.version import UnknownFormatError
from gputrees.training.forest.bagging import MAX_DRAWS, BootstrapRecord


def load(path: PathLike) -> Any:
    """The estimator that `save` wrote. Nothing in the file is run as code.

    Raises ValueError if the file is not whole, not consistent, or from a later version.
    """
    with Path(path).open("rb") as file:
        try:
            model = read_archive(file, estimator_classes())
            _check_model(model)
        except (UnknownFormatError, ImportError):
            raise
        except Exception as error:  # damage can surface as any error of any reader
            cause = f"{error} is missing" if isinstance(error, KeyError) else error
            raise ValueError(f"{path} is not a gputrees model, or is damaged: {cause}") from error
    return model


def estimator_classes() -> dict[str, type]:
    """The classes that a file can name."""
    return {
        name: kind
        for name, kind in vars(gputrees).items()
        if isinstance(kind, type) and issubclass(kind, TreeEstimator)
    }


def _check_model(model: Any) -> None:
    expect(isinstance(model, TreeEstimator) and type(model._forest) is Forest, "its contents")
    forest, names = model._forest, model._names
    check_schema(model._schema, forest.n_features)
    expect(model.n_features_in_ == forest.n_features, "the columns")
    expect(names is None or len(names) == forest.n_features, "the names of the columns")
    _check_outputs(model, forest)
    check_trees(forest, model._schema)
    if isinstance(model, BaseForest):
        _check_bootstraps(model._bootstraps, len(forest))
    if isinstance(model, IsolationForest):
        expect(is_count(model.max_samples_, 1, MAX_ROWS) and -1 <= model.offset_ <= 0, "the scores")
    if getattr(model, "_leaf_samples", None) is not None:
        check_leaf_samples(model._leaf_samples, forest)
    if isinstance(getattr(model, "init_", None), TreeEstimator):
        _check_model(model.init_)


def _check_outputs(model: Any, forest: Forest) -> None:
    expect(all(is_count(count, 0, MAX_CLASSES) for count in forest.n_classes), "the outputs")
    is_classifier = isinstance(model, Classifier)
    wanted = tuple(map(len, model._class_lists)) if is_classifier else (0,) * model.n_outputs_
    expect(len(wanted) == model.n_outputs_ > 0, "the outputs")
    if isinstance(model, BaseBoosting):
        objective, n_trees = model._objective, model._objective.n_trees
        size = len(objective.quantiles) or (wanted[0] if wanted[0] > 2 else len(wanted))
        expect(objective.n_columns == size and is_count(n_trees, 1, size), "the rounds")
        expect(len(forest) % n_trees == 0, "the rounds")
        expect(is_array(model._baseline, float, size), "the first scores")
        wanted = (0,) * size
    expect(forest.n_classes == wanted, "the classes and the trees")


def _check_bootstraps(records: list[BootstrapRecord], n_trees: int) -> None:
    done = 0
    for record in records:
        trees, (seed, n_rows, n_draws, cumulative) = record.trees, record.sampling
        expect(trees.step == 1 and done == trees.start < trees.stop, "the draws")
        expect(is_count(n_rows, 1, MAX_ROWS) and is_count(n_draws, 0, MAX_DRAWS), "the draws")
        expect(is_count(seed, 0, 2**63 - 1) and is_array(cumulative, np.int64, -1), "the draws")
        if len(cumulative):
            expect(len(cumulative) == n_rows and 0 < cumulative[-1] < 2**53, "the weights")
        done = trees.stop
    expect(done == n_trees, "the draws")
