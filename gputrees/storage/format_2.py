"""Reading format 2, which gputrees 0.2 wrote. No other module knows of it.

Its files and pickles hold an estimator's attributes as they were in memory, with the names that
their classes and modules had then. `upgrade` turns those into the fields of format 3.
"""

import importlib
import sys
from collections.abc import Mapping
from types import ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from gputrees.kernels.layout.arrays import Array, RecordArray
from gputrees.kernels.layout.trees import LEAF_VALUE, SPLIT
from gputrees.storage.values import DECODERS, ReadArray, UnsavedFunction, new_estimator
from gputrees.storage.version import check_format

# In the order of their numbers.
_CRITERIA = ("variance", "gini", "entropy", "poisson", "absolute_error")
_LOSSES = (
    "squared_error",
    "quantile",
    "huber",
    "poisson",
    "gamma",
    "logistic",
    "softmax",
    "exponential",
)
_SPLIT = np.dtype(
    [
        ("threshold", "f8"),
        ("left", "i4"),
        ("right", "i4"),
        ("test", "i4"),
        ("rows_before", "i4"),
        ("gain", "f8"),
    ]
)
_SHARE = np.dtype([("value", "f8"), ("place", "i4"), ("weight", "i4")])


class Bag(NamedTuple):
    """The trees of one fit of a forest, and how their rows were drawn."""

    trees: range
    sampling: "Sampling"
    checksum: int


class Sampling(NamedTuple):
    """The arguments of a bootstrap."""

    seed: int
    n_rows: int
    n_draws: int
    weights: Array


class Neighbours(NamedTuple):
    """The training rows in each leaf of a quantile forest."""

    targets: Array
    weights: Array
    first_nodes: Array
    starts: Array
    members: Array


class Objective(NamedTuple):
    """A booster's loss."""

    kind: int
    n_trees: int
    quantile: float
    factor: float
    function: Any


class OtherLevel(NamedTuple):
    """The category that takes all unknown values."""


class Instant(NamedTuple):
    """A category that is a time with a time zone."""

    moment: np.datetime64


# The classes in an estimator's state, under the module and the name that they had.
_PARTS: dict[str, dict[str, type]] = {
    "data.columns": {"OtherLevel": OtherLevel, "_Instant": Instant},
    "data.schema": {"Schema": SimpleNamespace},
    "kernels.layout": {"Sampling": Sampling},
    "model.forest": {"Forest": SimpleNamespace},
    "model.neighbours": {"Neighbours": Neighbours},
    "storage.state": {"UnsavedFunction": UnsavedFunction},
    "training.bagging": {"Bag": Bag},
    "training.objectives": {"Objective": Objective},
}
_PARTS_BY_NAME = {name: kind for parts in _PARTS.values() for name, kind in parts.items()}
_MOVED_ESTIMATORS = {
    "estimators.classic_boosting": ("GradientBoostingClassifier", "GradientBoostingRegressor"),
    "estimators.forests": (
        "ExtraTreesClassifier",
        "ExtraTreesRegressor",
        "RandomForestClassifier",
        "RandomForestRegressor",
    ),
    "estimators.quinlan": ("C45Classifier", "ID3Classifier"),
}


def answer_for_old_names(estimators: Mapping[str, type]) -> None:
    """Let plain `pickle.load` find every class that a pickle of format 2 names.

    A class that is still in its old place stays: `upgrade` only reads the attributes that pickle
    puts in it.
    """
    moved = {
        path: {name: estimators[name] for name in names}
        for path, names in _MOVED_ESTIMATORS.items()
    }
    for path, classes in (_PARTS | moved).items():
        path = f"gputrees.{path}"
        try:
            module = importlib.import_module(path)
        except ModuleNotFoundError:
            module = sys.modules[path] = ModuleType(path, "For pickles of format 2.")
        for name, kind in classes.items():
            vars(module).setdefault(name, kind)


def decode(item: Any, read_array: ReadArray, estimators: Mapping[str, type]) -> Any:
    """A value in a file's `model.json`, where every JSON object has one key that names its type."""
    if isinstance(item, list):
        return [decode(inner, read_array, estimators) for inner in item]
    if not isinstance(item, dict):
        return item
    [(tag, content)] = item.items()
    if tag == "array":
        return read_array(f"{content}.npy")
    if tag != "object":
        return DECODERS[f"${tag}"](decode(content, read_array, estimators))
    name, fields = content
    state = {field: decode(value, read_array, estimators) for field, value in fields.items()}
    if name in _PARTS_BY_NAME:
        return _PARTS_BY_NAME[name](**state)
    return new_estimator(estimators[name], state)


def upgrade(old: dict[str, Any], parameter_names: list[str]) -> dict[str, Any]:
    """The fields of format 3, from an estimator's old `__dict__`, which loses what they hold."""
    public = {name: old.pop(name) for name in list(old) if not name.startswith("_")}
    parameters = {name: public.pop(name) for name in parameter_names if name in public}
    if "keep_best" in parameter_names:  # a booster kept every round that it grew
        parameters["keep_best"] = False
        if "_forest" in old:
            public["best_iteration_"] = None
    if "eval_metric" in parameter_names and "_forest" in old:
        public["evals_result_"] = {}
    if "_bags" in old or "_history" in old:  # a fitted forest or booster
        public["is_target_encoded_"] = np.zeros(public["n_features_in_"], bool)
    state = {"format": 3, "parameters": parameters, "attributes": public}
    if "_bags" in old:
        tables = {(bag.sampling.n_rows, bag.checksum) for bag in old["_bags"]}
        state["has_one_training_set"] = len(tables) == 1
    for old_name, (name, convert) in _FIELDS.items():
        if old_name in old:
            value = old.pop(old_name)
            state[name] = value if convert is None or value is None else convert(value)
    return state


def _trees(forest: Any) -> dict[str, Any]:
    old = vars(forest)
    check_format(old["format"])
    facts = old["facts"]
    return {
        "n_features": old["n_features"],
        "n_classes": list(old["n_classes"]),
        "splits": _renamed(old["splits"], _SPLIT, SPLIT),
        "leaf_values": _renamed(old["shares"], _SHARE, LEAF_VALUE),
        "category_bitsets": old["sets"],
        "offsets": old["starts"],
        "criterion": [dict(enumerate(_CRITERIA))[code] for code in facts["criterion"].tolist()],
        "stores_node_values": facts["notes_splits"],
        "weight_scale": facts["unit"],
    }


def _renamed(records: RecordArray, old: np.dtype, new: np.dtype) -> RecordArray:
    """The same bytes, under today's names for the fields."""
    return records.astype(old, casting="equiv", copy=False).view(new)


def _schema(schema: Any) -> dict[str, Any]:
    old = vars(schema)
    return {
        "categories": {j: list(map(_category, labels)) for j, labels in old["levels"].items()},
        "time_units": old["units"],
        "origins": old["origins"],
        "close_values": {},
        "ordered": [],
        "booleans": [],
        "with_missing": None,
    }


def _category(label: Any) -> Any:
    if isinstance(label, OtherLevel):
        return {"other": True}
    if isinstance(label, tuple) and hasattr(label, "moment"):
        return {"utc": label.moment}
    return label


def _bootstraps(bags: list[Bag]) -> list[dict[str, Any]]:
    return [{"trees": bag.trees, **bag.sampling._asdict()} for bag in bags]


def _objective(objective: Objective) -> dict[str, Any]:
    return {
        "loss": dict(enumerate(_LOSSES))[objective.kind],
        "trees_per_round": objective.n_trees,
        "quantile": objective.quantile,
        "loss_factor": objective.factor,
        "function": objective.function,
    }


# Each private attribute: its field in format 3, and how its value changes.
_FIELDS: dict[str, tuple[str, Any]] = {
    "_forest": ("trees", _trees),
    "_schema": ("schema", _schema),
    "_names": ("feature_names", None),
    "_targets_checksum": ("targets_checksum", None),
    "_rows_checksum": ("rows_checksum", lambda of_first_rows: None),
    "_tree_parameters": ("tree_parameters", None),
    "_bags": ("bootstraps", _bootstraps),
    "_neighbours": ("leaf_samples", Neighbours._asdict),
    "_objective": ("objective", _objective),
    "_baseline": ("baseline", None),
    "_history": ("score_history", None),
    "_seed": ("seed", None),
}
