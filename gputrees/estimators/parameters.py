"""What each parameter may be, and what it means for a table of a given size."""

import math
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from gputrees.data.binning import BinnedTable
from gputrees.estimators.sklearn_private import Interval, RealNotInt, StrOptions
from gputrees.kernels.layout import ENTROPY, GINI, MAX_CODE, VARIANCE, Settings

_UNLIMITED = 2**31 - 1


def _at_least(least: int) -> Any:
    return Interval(Integral, least, None, closed="left")


_FRACTION = Interval(RealNotInt, 0.0, 1.0, closed="right")

TREE_CONSTRAINTS: dict[str, Any] = {
    "max_depth": [_at_least(1), None],
    "min_samples_split": [_at_least(2), _FRACTION],
    "min_samples_leaf": [_at_least(1), Interval(RealNotInt, 0.0, 1.0, closed="neither")],
    "max_features": [_at_least(1), _FRACTION, StrOptions({"sqrt", "log2"}), None],
    "max_leaf_nodes": [_at_least(2), None],
    "min_impurity_decrease": [Interval(Real, 0.0, None, closed="left")],
    "random_state": ["random_state"],
    "n_jobs": [_at_least(1), Interval(Integral, None, -1, closed="right"), None],
    "device": [str],
    "max_bins": [Interval(Integral, 2, MAX_CODE, closed="both"), StrOptions({"auto"})],
}
FOREST_CONSTRAINTS: dict[str, Any] = {
    **TREE_CONSTRAINTS,
    "n_estimators": [_at_least(1)],
    "bootstrap": ["boolean"],
    "oob_score": ["boolean", callable],
    "max_samples": [_at_least(1), Interval(RealNotInt, 0.0, None, closed="neither"), None],
    "verbose": ["verbose"],
}
CLASSIFIER_CRITERIA = {"criterion": [StrOptions({"gini", "entropy", "log_loss"})]}
REGRESSOR_CRITERIA = {"criterion": [StrOptions({"squared_error"})]}
VOTING = {"voting": [StrOptions({"soft", "hard"})]}


def seed_from(random_state: Any) -> int:
    if isinstance(random_state, Integral):
        return int(random_state)
    return int(check_random_state(random_state).randint(2**63 - 1, dtype=np.int64))


def features_per_node(max_features: Any, n_features: int) -> int:
    if max_features is None:
        return n_features
    if isinstance(max_features, Integral):
        return min(int(max_features), n_features)
    if isinstance(max_features, str):
        return max(int({"sqrt": math.sqrt, "log2": math.log2}[max_features](n_features)), 1)
    return max(int(max_features * n_features), 1)


def _rows(amount: Any, n_rows: int) -> int:
    count = int(amount) if isinstance(amount, Integral) else math.ceil(amount * n_rows)
    return min(count, _UNLIMITED)


def settings_of(
    estimator: Any, table: BinnedTable, n_classes: int, total_weight: int, random_cuts: bool
) -> Settings:
    criterion = GINI if n_classes > 2 else VARIANCE
    if estimator.criterion in ("entropy", "log_loss"):
        criterion = ENTROPY
    min_rows_leaf = _rows(estimator.min_samples_leaf, table.n_rows)
    max_leaves = min(int(estimator.max_leaf_nodes or 0), _UNLIMITED)
    max_depth = min(int(estimator.max_depth or _UNLIMITED), _UNLIMITED)
    return Settings(
        criterion=criterion,
        n_classes=n_classes,
        n_features=table.n_features,
        max_features=features_per_node(estimator.max_features, table.n_features),
        random_cuts=random_cuts,
        max_depth=min(max_depth, max_leaves - 1) if max_leaves else max_depth,
        max_leaves=max_leaves if max_leaves < table.n_rows else 0,
        min_rows_split=max(_rows(estimator.min_samples_split, table.n_rows), 2 * min_rows_leaf),
        min_rows_leaf=min_rows_leaf,
        # A gain has float32's precision, and one that equals the limit must pass.
        min_gain=float(estimator.min_impurity_decrease) * total_weight * (1 - 2.0**-22),
        code_bits=table.code_bits,
    )
