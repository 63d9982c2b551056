"""The private scikit-learn names and contracts that this package relies on."""

import functools
from typing import Any

import numpy as np
from sklearn import get_config
from sklearn.base import BaseEstimator
from sklearn.metrics._scorer import _BaseScorer
from sklearn.tree import _tree
from sklearn.utils import _safe_indexing as take_rows
from sklearn.utils._param_validation import (
    HasMethods,
    Interval,
    RealNotInt,
    StrOptions,
    validate_parameter_constraints,
)

from gputrees.kernels.layout.arrays import Array, Float64Array
from gputrees.model.node_table import NodeTable

__all__ = [
    "Estimator",
    "HasMethods",
    "Interval",
    "PartialDependenceHook",
    "RealNotInt",
    "StrOptions",
    "callback_metadata",
    "has_callbacks",
    "is_scorer",
    "native_tree",
    "take_rows",
    "validate_parameters",
]

_IMMUTABLE = frozenset({type(None), bool, int, float, str})


class Estimator(BaseEstimator):
    """scikit-learn's base class, with a cache for the names of its parameters."""

    @classmethod
    @functools.cache
    def _get_param_names(cls) -> list[str]:
        """Reading the constructor's signature took a fifth of a small fit."""
        return super()._get_param_names()


def validate_parameters(estimator: Any) -> None:
    """Check an estimator's parameters against its `_parameter_constraints`."""
    kind: type = type(estimator)
    for name, value in estimator.get_params(deep=False).items():
        validate = _validate_once if type(value) in _IMMUTABLE else _validate
        validate(kind, name, value)


def _validate(kind: Any, name: str, value: Any) -> None:
    validate_parameter_constraints(kind._parameter_constraints, {name: value}, kind.__name__)


# Checking every parameter again would take a fifth of a small fit.
_validate_once = functools.lru_cache(1024, typed=True)(_validate)


def is_scorer(function: Any) -> bool:
    """Whether it came from `make_scorer` or `get_scorer`."""
    return isinstance(function, _BaseScorer)


def has_callbacks(estimator: Any) -> bool:
    """Whether `set_callbacks` gave it any, or a meta-estimator passed some on."""
    return bool(getattr(estimator, "_skl_callbacks", None))


def callback_metadata(estimator: Any, hook: str, metadata: dict[str, Any]) -> dict[str, Any]:
    """What a hook may be offered: the weights, or what scikit-learn 1.10 would route to it."""
    callbacks, wanted = estimator._skl_callbacks, {"sample_weight"}
    if hasattr(callbacks, "get_metadata_routing") and get_config()["enable_metadata_routing"]:
        wanted = callbacks.get_metadata_routing().consumes(hook, metadata)
    return {name: metadata[name] for name in wanted if metadata.get(name) is not None}


class PartialDependenceHook:
    """`partial_dependence` calls this on whatever passes for one of scikit-learn's regressors."""

    def _compute_partial_dependence_recursion(self, grid: Array, features: Array) -> Array:
        return self._partial_dependence(grid, features)

    def _partial_dependence(self, grid: Array, features: Array) -> Array:
        raise NotImplementedError


def native_tree(nodes: NodeTable, weight_scale: float, origins: Float64Array) -> Any:
    """A real `Tree`, as SHAP demands. `origins[feature]` is added back to the thresholds."""
    is_leaf, widths = nodes.is_leaf, np.diff(nodes.outputs.first_columns)
    records = np.zeros(len(nodes), _tree.NODE_DTYPE)
    records["left_child"] = np.where(is_leaf, _tree.TREE_LEAF, np.arange(1, len(nodes) + 1))
    records["right_child"] = np.where(is_leaf, _tree.TREE_LEAF, nodes.right)
    records["feature"] = np.where(is_leaf, _tree.TREE_UNDEFINED, nodes.feature)
    thresholds = nodes.threshold + origins[nodes.feature]
    records["threshold"] = np.where(is_leaf, _tree.TREE_UNDEFINED, thresholds)
    records["missing_go_to_left"] = nodes.feature_flags & 1
    records["impurity"], records["n_node_samples"] = nodes.impurity, nodes.n_rows
    records["weighted_n_node_samples"] = nodes.weight * weight_scale
    values = np.zeros((len(nodes), len(widths), widths.max()))
    values[:, np.arange(widths.max()) < widths[:, None]] = nodes.value
    shape: tuple[Any, ...] = (len(origins), widths.astype(np.intp), len(widths))
    if "split_kind" in records.dtype.fields:  # scikit-learn 1.10 has categorical splits
        from sklearn.tree._utils import SPLIT_LEAF, SPLIT_NUMERIC

        records["split_kind"] = np.where(is_leaf, SPLIT_LEAF, SPLIT_NUMERIC)
        shape += (np.full(len(origins), -1, np.intp),)
    tree = _tree.Tree(*shape)
    state = {"max_depth": int(nodes.depth.max()), "node_count": len(nodes)}
    tree.__setstate__(state | {"nodes": records, "values": values})
    return tree
