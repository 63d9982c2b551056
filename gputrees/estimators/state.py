"""An estimator as named fields of plain values: what its file and its pickle both hold.

Parameters and public attributes are stored under their own names. Private attributes are listed in
`_FIELDS`. docs/file-format.md describes every field.
"""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gputrees.data.columns import OtherCategory, _Instant
from gputrees.data.schema import Schema
from gputrees.kernels.layout import boosting, forest
from gputrees.kernels.layout.forest import RowSampling
from gputrees.kernels.layout.trees import Trees
from gputrees.model.forest import TREE_INFO, Forest
from gputrees.model.leaf_samples import LeafSamples
from gputrees.storage import format_2
from gputrees.storage.values import STATE_KEY
from gputrees.storage.version import FORMAT, check_format
from gputrees.training.boosting.objectives import Objective
from gputrees.training.forest.bagging import BootstrapRecord
from gputrees.training.forest.isolation import IsolationSampling

Fields = dict[str, Any]

_CRITERIA = {
    "variance": forest.VARIANCE,
    "gini": forest.GINI,
    "entropy": forest.ENTROPY,
    "poisson": forest.POISSON,
    "absolute_error": forest.ABSOLUTE,
}
_LOSSES = {
    "squared_error": boosting.SQUARED,
    "quantile": boosting.QUANTILE,
    "huber": boosting.HUBER,
    "poisson": boosting.POISSON_LOSS,
    "gamma": boosting.GAMMA,
    "tweedie": boosting.TWEEDIE,
    "logistic": boosting.LOGISTIC,
    "softmax": boosting.SOFTMAX,
    "exponential": boosting.EXPONENTIAL,
    "lambdarank": boosting.LAMBDARANK,
}
_CRITERION_NAMES = {code: name for name, code in _CRITERIA.items()}
_LOSS_NAMES = {code: name for name, code in _LOSSES.items()}


def get_state(estimator: Any) -> Fields:
    """The named fields under `STATE_KEY`, beside any private attributes that are not ours."""
    others = dict(vars(estimator))
    parameters = {name: others.pop(name) for name in estimator._get_param_names() if name in others}
    attributes = {name: others.pop(name) for name in list(others) if not name.startswith("_")}
    fields = {"format": FORMAT, "parameters": parameters, "attributes": attributes}
    for name, field in _FIELDS.items():
        if field.attribute in others:
            value = others.pop(field.attribute)
            fields[name] = None if value is None else field.write(value)
    return others | {STATE_KEY: fields}


def set_state(estimator: Any, state: Fields) -> None:
    """The inverse of `get_state`. A parameter that is newer than the state takes its default."""
    others, names = dict(state), estimator._get_param_names()
    fields = dict(others.pop(STATE_KEY)) if STATE_KEY in others else format_2.upgrade(others, names)
    check_format(fields.pop("format"))
    parameters, attributes = fields.pop("parameters"), fields.pop("attributes")
    if any(name.startswith("_") for name in {*parameters, *attributes} - set(names)):
        raise ValueError("a private name is among its parameters or attributes")
    if newer := set(names) - parameters.keys():
        signature = inspect.signature(type(estimator).__init__).parameters
        others |= {name: signature[name].default for name in newer}
    vars(estimator).update(others | parameters | attributes)
    for name, value in fields.items():
        field = _FIELDS[name]
        vars(estimator)[field.attribute] = None if value is None else field.read(value)


def _write_trees(model: Forest) -> Fields:
    trees, info = model.trees, model.tree_info
    return {
        "n_features": model.n_features,
        "n_classes": list(model.n_classes),
        "splits": trees.splits,
        "leaf_values": trees.leaf_values,
        "category_bitsets": trees.category_bitsets,
        "offsets": trees.offsets,
        "criterion": [_CRITERION_NAMES[code] for code in info["criterion"].tolist()],
        "stores_node_values": info["stores_node_values"].copy(),
        "weight_scale": info["weight_scale"].copy(),
    }


def _read_trees(fields: Fields) -> Forest:
    info = np.zeros(len(fields["criterion"]), TREE_INFO)
    info["criterion"] = [_CRITERIA[name] for name in fields["criterion"]]
    info["stores_node_values"] = fields["stores_node_values"]
    info["weight_scale"] = fields["weight_scale"]
    arrays = (fields[name] for name in ("splits", "leaf_values", "category_bitsets", "offsets"))
    trees = Trees(*(array.astype(array.dtype.newbyteorder("="), copy=False) for array in arrays))
    return Forest(trees, info, fields["n_features"], tuple(fields["n_classes"]))


def _write_schema(schema: Schema) -> Fields:
    categories = {j: _each(_write_category, labels) for j, labels in schema.categories.items()}
    return {
        "categories": categories,
        "ordered": sorted(schema.ordered),
        "time_units": schema.units,
        "origins": schema.origins,
        "close_values": schema.close_values,
        "booleans": sorted(schema.booleans),
        "with_missing": None if schema.with_missing is None else sorted(schema.with_missing),
    }


def _read_schema(fields: Fields) -> Schema:
    return Schema(
        categories={j: _each(_read_category, labels) for j, labels in fields["categories"].items()},
        units=fields["time_units"],
        origins=fields["origins"],
        close_values=fields["close_values"],
        ordered=set(fields["ordered"]),
        booleans=set(fields["booleans"]),
        with_missing=None if fields["with_missing"] is None else set(fields["with_missing"]),
    )


def _each(convert: Callable[[Any], Any], labels: list[Any]) -> list[Any]:
    """Text needs no converting, and a column can have tens of thousands of categories."""
    return list(labels if set(map(type, labels)) == {str} else map(convert, labels))


def _write_category(label: Any) -> Any:
    """No category is a dict, so a dict can stand for one of our own classes."""
    if isinstance(label, OtherCategory):
        return {"other": True}
    return {"utc": label.moment} if isinstance(label, _Instant) else label


def _read_category(label: Any) -> Any:
    if not isinstance(label, dict):
        return label
    return OtherCategory() if "other" in label else _Instant(label["utc"])


def _write_bootstraps(records: list[BootstrapRecord]) -> list[Fields]:
    return [
        {
            "trees": record.trees,
            "seed": record.sampling.seed,
            "n_rows": record.sampling.n_rows,
            "n_draws": record.sampling.n_draws,
            "weights": record.sampling.weights,
        }
        for record in records
    ]


def _read_bootstraps(records: list[Fields]) -> list[BootstrapRecord]:
    return [
        BootstrapRecord(
            fields["trees"],
            RowSampling(fields["seed"], fields["n_rows"], fields["n_draws"], fields["weights"]),
        )
        for fields in records
    ]


def _write_objective(objective: Objective) -> Fields:
    return {
        "loss": _LOSS_NAMES[objective.kind],
        "trees_per_round": objective.n_trees,
        "n_columns": objective.n_columns,
        "shares_trees": objective.n_multi_output_trees > 0,
        "quantile": list(objective.quantiles) or objective.quantile,
        "loss_factor": objective.factor,
        "function": objective.function,
        "power": objective.power,
    }


def _read_objective(fields: Fields) -> Objective:
    n_trees, quantile = fields["trees_per_round"], fields["quantile"]
    return Objective(
        kind=_LOSSES[fields["loss"]],
        n_columns=fields.get("n_columns") or n_trees,
        n_multi_output_trees=n_trees if fields.get("shares_trees") else 0,
        quantile=tuple(quantile) if isinstance(quantile, list) else quantile,
        factor=fields["loss_factor"],
        function=fields["function"],
        power=fields.get("power", 1.5),
    )


def _unchanged(value: Any) -> Any:
    return value


class _Field(NamedTuple):
    """A private attribute, and how it becomes plain values and back. None stays None."""

    attribute: str
    write: Callable[[Any], Any] = _unchanged
    read: Callable[[Any], Any] = _unchanged


# The keys are part of the format. The attributes may be renamed.
_FIELDS = {
    "trees": _Field("_forest", _write_trees, _read_trees),
    "schema": _Field("_schema", _write_schema, _read_schema),
    "feature_names": _Field("_names"),
    "targets_checksum": _Field("_targets_checksum"),
    "rows_checksum": _Field("_rows_checksum"),
    # Forests
    "tree_parameters": _Field("_tree_parameters"),
    "bootstraps": _Field("_bootstraps", _write_bootstraps, _read_bootstraps),
    "has_one_training_set": _Field("_has_one_training_set"),
    "leaf_samples": _Field(
        "_leaf_samples", LeafSamples._asdict, lambda fields: LeafSamples(**fields)
    ),
    # Isolation forests
    "samplings": _Field(
        "_samplings",
        lambda samplings: [sampling._asdict() for sampling in samplings],
        lambda records: [IsolationSampling(**fields) for fields in records],
    ),
    # Imported models
    "missing_value": _Field("_missing_value"),
    "unmatched_categories": _Field("_unmatched_categories"),
    # Boosters
    "objective": _Field("_objective", _write_objective, _read_objective),
    "baseline": _Field("_baseline"),
    "label_classes": _Field("_label_classes"),
    "needs_offset": _Field("_needs_offset"),
    "score_history": _Field("_history"),
    "seed": _Field("_seed"),
}
