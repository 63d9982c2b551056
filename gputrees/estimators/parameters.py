"""What each parameter may be, and what it means for a given table."""

import math
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from gputrees.data.dataset import Dataset
from gputrees.data.schema import categorical_by_dtype
from gputrees.data.tables import Table
from gputrees.estimators.sklearn_private import HasMethods, Interval, RealNotInt, StrOptions
from gputrees.kernels.layout.arrays import BoolArray, Int64Array
from gputrees.kernels.layout.bins import MAX_BIN
from gputrees.kernels.layout.forest import ABSOLUTE, ENTROPY, GINI, POISSON, VARIANCE
from gputrees.training.forest.fit import UNLIMITED

_CLASS_CRITERIA = {"gini": GINI, "entropy": ENTROPY, "log_loss": ENTROPY, "gain_ratio": ENTROPY}
_REGRESSION_CRITERIA = {
    "squared_error": VARIANCE,
    "friedman_mse": VARIANCE,
    "absolute_error": ABSOLUTE,
    "poisson": POISSON,
}


def _at_least(minimum: int) -> Any:
    return Interval(Integral, minimum, None, closed="left")


_N_TREES = Interval(Integral, 1, 2**24, closed="both")
_FRACTION = Interval(RealNotInt, 0.0, 1.0, closed="right")
_NOT_NEGATIVE = Interval(Real, 0.0, None, closed="left")

TREE_CONSTRAINTS: dict[str, Any] = {
    "splitter": [StrOptions({"best", "random"})],
    "max_depth": [_at_least(1), None],
    "min_samples_split": [_at_least(2), _FRACTION],
    "min_samples_leaf": [_at_least(1), Interval(RealNotInt, 0.0, 1.0, closed="neither")],
    "min_weight_fraction_leaf": [Interval(Real, 0.0, 0.5, closed="both")],
    "max_features": [_at_least(1), _FRACTION, StrOptions({"sqrt", "log2"}), None],
    "max_leaf_nodes": [_at_least(2), None],
    "min_impurity_decrease": [_NOT_NEGATIVE],
    "ccp_alpha": [_NOT_NEGATIVE],
    "monotonic_cst": ["array-like", dict, None],
    "categorical_features": ["array-like", StrOptions({"from_dtype"}), None],
    "confidence": [Interval(Real, 0.0, 0.5, closed="right"), None],
    "random_state": ["random_state"],
    "n_jobs": [_at_least(1), Interval(Integral, None, -1, closed="right"), None],
    "device": [str, list, tuple],
    "max_bins": [Interval(Integral, 2, MAX_BIN, closed="both"), StrOptions({"auto"})],
}
FOREST_CONSTRAINTS: dict[str, Any] = {
    **TREE_CONSTRAINTS,
    "n_estimators": [_N_TREES],
    "bootstrap": ["boolean"],
    "oob_score": ["boolean", callable],
    "max_samples": [_at_least(1), Interval(RealNotInt, 0.0, None, closed="neither"), None],
    "verbose": ["verbose"],
    "warm_start": ["boolean"],
}
CLASSIFIER_CONSTRAINTS = {
    "criterion": [StrOptions(set(_CLASS_CRITERIA))],
    "class_weight": [dict, list, StrOptions({"balanced"}), None],
}
FOREST_CLASSIFIER_CONSTRAINTS = {
    **FOREST_CONSTRAINTS,
    **CLASSIFIER_CONSTRAINTS,
    "class_weight": [dict, list, StrOptions({"balanced", "balanced_subsample"}), None],
    "voting": [StrOptions({"soft", "hard"})],
}
REGRESSOR_CONSTRAINTS = {"criterion": [StrOptions(set(_REGRESSION_CRITERIA))]}
FOREST_REGRESSOR_CONSTRAINTS = {
    **FOREST_CONSTRAINTS,
    **REGRESSOR_CONSTRAINTS,
    "keep_targets": ["boolean"],
}
ISOLATION_CONSTRAINTS = {
    **FOREST_CONSTRAINTS,
    "max_samples": [_at_least(1), _FRACTION, StrOptions({"auto"})],
    "max_features": [_at_least(1), _FRACTION],
    "contamination": [Interval(Real, 0.0, 0.5, closed="right"), StrOptions({"auto"})],
}

_PROPORTION = Interval(Real, 0.0, 1.0, closed="right")  # unlike a `_FRACTION`, it may be the int 1
_OPEN_PROPORTION = Interval(Real, 0.0, 1.0, closed="neither")
_BOOSTING_CONSTRAINTS = {
    **FOREST_CONSTRAINTS,
    "learning_rate": [Interval(Real, 0.0, None, closed="neither")],
    "subsample": [_PROPORTION],
    "tol": [_NOT_NEGATIVE],
    "keep_best": ["boolean"],
}
HIST_CONSTRAINTS = {
    **_BOOSTING_CONSTRAINTS,
    "max_iter": [_N_TREES],
    "min_samples_leaf": [_at_least(1)],
    "max_features": [_FRACTION],
    "interaction_cst": [list, tuple, StrOptions({"pairwise", "no_interactions"}), None],
    "early_stopping": ["boolean", StrOptions({"auto"})],
    "learning_rate": [*_BOOSTING_CONSTRAINTS["learning_rate"], callable, "array-like"],
    "scoring": [str, callable, None],
    "eval_metric": [str, callable, list, tuple, dict, None],
    "validation_fraction": [_OPEN_PROPORTION, _at_least(1), None],
    "n_iter_no_change": [_at_least(1)],
    "l1_regularization": [_NOT_NEGATIVE],
    "l2_regularization": [_NOT_NEGATIVE],
    "min_split_gain": [_NOT_NEGATIVE],
    "min_child_weight": [_NOT_NEGATIVE],
    "colsample_bytree": [_PROPORTION],
    "split_randomness": [Interval(Real, 0.0, 1000.0, closed="both")],
    "multi_strategy": [StrOptions({"auto", "one_output_per_tree", "multi_output_tree"})],
}
CLASSIC_CONSTRAINTS = {
    **_BOOSTING_CONSTRAINTS,
    "learning_rate": [_NOT_NEGATIVE],
    "criterion": [StrOptions({"friedman_mse", "squared_error"})],
    "init": [HasMethods(["fit", "predict"]), StrOptions({"zero"}), None],
    "validation_fraction": [_OPEN_PROPORTION],
    "n_iter_no_change": [_at_least(1), None],
}
BOOSTED_CLASSIFIER_CONSTRAINTS = {
    "loss": [StrOptions({"log_loss", "exponential"}), callable],
    "class_weight": [dict, StrOptions({"balanced"}), None],
}
REGRESSION_LOSSES = (
    "squared_error",
    "absolute_error",
    "huber",
    "quantile",
    "poisson",
    "tweedie",
    "gamma",
)
BOOSTED_REGRESSOR_CONSTRAINTS = {
    "loss": [StrOptions(set(REGRESSION_LOSSES)), callable],
    "quantile": [_OPEN_PROPORTION, "array-like", None],
    "alpha": [_OPEN_PROPORTION],
    "power": [Interval(Real, 1, 2, closed="both")],
}
AUTO_CLASSIFIER_CONSTRAINTS = HIST_CONSTRAINTS | BOOSTED_CLASSIFIER_CONSTRAINTS
AUTO_REGRESSOR_CONSTRAINTS = {
    **HIST_CONSTRAINTS,
    **BOOSTED_REGRESSOR_CONSTRAINTS,
    "loss": [StrOptions(set(REGRESSION_LOSSES))],  # a function gives no loss to choose by
}
RANKER_CONSTRAINTS = {
    "truncation_level": [_at_least(1)],
    "gain": [StrOptions({"exponential", "linear"})],
    "scoring": [str],
}


def criterion_code(name: str, n_classes: tuple[int, ...]) -> int:
    """A criterion's code. For two classes Gini becomes variance, which ranks splits the same."""
    code = (_CLASS_CRITERIA | _REGRESSION_CRITERIA)[name]
    return VARIANCE if code == GINI and max(n_classes) <= 2 else code


def seed_from(random_state: Any) -> int:
    """An integer as it is, or one drawn from a generator."""
    if isinstance(random_state, Integral):
        return int(random_state)
    return int(check_random_state(random_state).randint(2**63 - 1, dtype=np.int64))


def features_per_node(max_features: Any, n_features: int) -> int:
    """What `max_features` comes to."""
    if max_features is None:
        return n_features
    if isinstance(max_features, Integral):
        return min(int(max_features), n_features)
    if isinstance(max_features, str):
        return max(int({"sqrt": math.sqrt, "log2": math.log2}[max_features](n_features)), 1)
    return max(int(max_features * n_features), 1)


def growth_limit(limit: int | None, if_none: int = UNLIMITED) -> int:
    """A limit such as `max_depth`, as a number that fits the kernels' integers."""
    return if_none if limit is None else min(int(limit), UNLIMITED)


def count_rows(amount: Any, n_rows: int) -> int:
    """A number of rows, from a count or from a fraction of them all."""
    count = int(amount) if isinstance(amount, Integral) else math.ceil(amount * n_rows)
    return min(count, UNLIMITED)


def categorical_mask(chosen: Any, table: Table) -> BoolArray:
    """The mask that `categorical_features` gives. Callers match scikit-learn's words in errors."""
    if isinstance(chosen, str):
        return categorical_by_dtype(table)
    items, mask = np.asarray(() if chosen is None else chosen), np.zeros(table.shape[1], bool)
    if not items.size:
        return mask
    if items.dtype.kind == "b":
        if items.shape != mask.shape:
            raise ValueError(
                "categorical_features set as a boolean mask must have shape (n_features,), "
                f"got: {items.shape}"
            )
        return items
    if items.dtype.kind in "iu":
        if items.min() < 0 or items.max() >= len(mask):
            raise ValueError(
                "categorical_features set as integer indices must be in [0, n_features - 1]"
            )
        mask[items] = True
        return mask
    names = set(items.ravel().tolist())
    if not all(isinstance(name, str) for name in names):
        kinds = (
            sorted({type(name).__name__ for name in names})
            if items.dtype == object
            else [items.dtype.name]
        )
        raise ValueError(
            "categorical_features must be an array-like of bool, int or str, "
            f"got: {', '.join(kinds)}."
        )
    if table.names is None:
        raise ValueError(
            "categorical_features should be passed as an array of integers or as a boolean mask "
            "when the model is fitted on data without feature names."
        )
    if unknown := sorted(names.difference(table.names)):
        raise ValueError(
            f"categorical_features has an item value {unknown[0]!r} which is not a valid feature "
            "name of the training data."
        )
    return np.array([name in names for name in table.names])


def constrained_features(monotonic_cst: Any, names: list[Any] | None) -> list[int]:
    """Those that `monotonic_cst` gives a direction. `monotonic_directions` checks it later."""
    if isinstance(monotonic_cst, dict):
        return [feature for feature, name in enumerate(names or ()) if monotonic_cst.get(name)]
    return np.flatnonzero(monotonic_cst).tolist()


def monotonic_directions(
    monotonic_cst: Any, data: Dataset, names: list[Any] | None
) -> Int64Array | None:
    """-1, 0 or 1 for each feature; None if none is constrained."""
    if monotonic_cst is None:
        return None
    if len(data.n_classes) > 1:
        raise ValueError("Monotonicity constraints are not supported with multiple outputs.")
    if isinstance(monotonic_cst, dict):
        if unknown := sorted(monotonic_cst.keys() - (names or ()), key=str):
            raise ValueError(f"monotonic_cst names {unknown}, but X has no such columns.")
        monotonic_cst = [monotonic_cst.get(name, 0) for name in names or data.n_categories]
    directions = np.asarray(monotonic_cst)
    if directions.shape != data.n_categories.shape:
        raise ValueError(
            f"monotonic_cst has shape {'x'.join(map(str, directions.shape))} but the input data X "
            f"has {len(data.n_categories)} features."
        )
    if not np.isin(directions, (-1, 0, 1)).all():
        raise ValueError(
            "monotonic_cst must be None or an array-like of -1, 0 or 1, but got "
            f"{np.unique(directions)}"
        )
    if data.n_classes[0] > 2:
        raise ValueError(
            "Monotonicity constraints are not supported with multiclass classification."
        )
    if directions[data.n_categories > 0].any():
        raise ValueError(
            "Categorical features cannot have monotonic constraints, unless their dtype is "
            "ordered, as with pandas.Categorical(ordered=True) or a Polars Enum."
        )
    return directions.astype(np.int64) if directions.any() else None
