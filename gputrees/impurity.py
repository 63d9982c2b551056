"""The measures by which trees choose their splits. Entropy is in bits.

Each is computed by the rules that the kernels grow trees with. `groups` gives each row's branch.
"""

import math
from typing import Any

import numpy as np

from gputrees.data.arrays import as_array, to_host
from gputrees.data.columns import from_array
from gputrees.data.targets import read_labels, read_targets
from gputrees.estimators.parameters import REGRESSOR_CONSTRAINTS
from gputrees.estimators.trees import DecisionTreeClassifier, DecisionTreeRegressor
from gputrees.kernels.host.impurity import class_impurity, sum_of_squares
from gputrees.kernels.layout.arrays import Array
from gputrees.kernels.layout.forest import ENTROPY, GINI

__all__ = [
    "best_split",
    "entropy",
    "gain_ratio",
    "gini",
    "information_gain",
    "variance",
    "variance_reduction",
]

_CRITERIA = {"gini": GINI, "entropy": ENTROPY, "log_loss": ENTROPY}


def gini(y: Any) -> float:
    """The Gini impurity: the chance that two labels drawn with replacement differ.

    Parameters
    ----------
    y : array-like of shape (n_samples,)
        Class labels.

    Returns
    -------
    float
        0 if the labels are all the same, or if there are none.

    Examples
    --------
    >>> round(gini(["a"] * 6 + ["b"] * 4), 3)
    0.48
    """
    return class_impurity(GINI, np.bincount(_labels(y)))


def entropy(y: Any) -> float:
    """The entropy: how many bits it takes, on average, to name a label.

    Parameters
    ----------
    y : array-like of shape (n_samples,)
        Class labels.

    Returns
    -------
    float
        0 if the labels are all the same, or if there are none.
    """
    return class_impurity(ENTROPY, np.bincount(_labels(y)))


def variance(y: Any, ddof: int = 0) -> float:
    """The mean squared distance of some numbers from their mean.

    Parameters
    ----------
    y : array-like of shape (n_samples,)
        Numbers.
    ddof : int, default=0
        Subtracted from the number of rows in the divisor. Trees use 0.

    Returns
    -------
    float
        0 if there are no more than `ddof` numbers.
    """
    return _variance(_numbers(y), ddof)


def information_gain(y: Any, groups: Any, criterion: str = "entropy") -> float:
    """How much dividing the rows into groups lowers the impurity of their labels.

    Parameters
    ----------
    y : array-like of shape (n_samples,)
        Class labels.
    groups : array-like of shape (n_samples,)
        Each row's branch, such as a column of categories or `x <= 3`. Missing values form a branch
        of their own.
    criterion : {"entropy", "gini", "log_loss"}, default="entropy"
        The measure of impurity. "log_loss" is another name for "entropy".

    Returns
    -------
    float
        The impurity of all the rows, less that of the groups weighted by their sizes.
    """
    if criterion not in _CRITERIA:
        raise ValueError(f"criterion must be one of {sorted(_CRITERIA)}, not {criterion!r}.")
    code, labels = _CRITERIA[criterion], _labels(y)
    after = sum(
        len(part) / len(labels) * class_impurity(code, np.unique_counts(part).counts)
        for part in _divide(labels, groups)
    )
    return max(class_impurity(code, np.bincount(labels)) - after, 0.0)


def gain_ratio(y: Any, groups: Any) -> float:
    """C4.5's measure, which counts it against a split that it has many branches.

    Parameters
    ----------
    y : array-like of shape (n_samples,)
        Class labels.
    groups : array-like of shape (n_samples,)
        Each row's branch, such as a column of categories or `x <= 3`. Missing values form a branch
        of their own.

    Returns
    -------
    float
        The information gain divided by the entropy of `groups`; 0 for a single group.
    """
    gain = information_gain(y, groups)
    information = class_impurity(ENTROPY, np.bincount(_branches(groups)))
    return gain / information if information else 0.0


def variance_reduction(y: Any, groups: Any, ddof: int = 0) -> float:
    """How much dividing the rows into groups lowers the variance of their targets.

    Parameters
    ----------
    y : array-like of shape (n_samples,)
        Numbers.
    groups : array-like of shape (n_samples,)
        Each row's branch, such as a column of categories or `x <= 3`. Missing values form a branch
        of their own.
    ddof : int, default=0
        Subtracted from the number of rows in the divisor. Trees use 0.

    Returns
    -------
    float
        The variance of all the rows, less that of the groups weighted by their sizes.
    """
    targets = _numbers(y)
    after = sum(
        len(part) / len(targets) * _variance(part, ddof) for part in _divide(targets, groups)
    )
    return _variance(targets, ddof) - after


def best_split(x: Any, y: Any, criterion: str = "gini") -> tuple[float, float]:
    """Find the threshold at which a tree would split one column of numbers.

    Parameters
    ----------
    x : array-like of shape (n_samples,)
        The column.
    y : array-like of shape (n_samples,)
        Class labels, or numbers for a criterion of regression.
    criterion : str, default="gini"
        Any criterion of `DecisionTreeClassifier` or `DecisionTreeRegressor`.

    Returns
    -------
    tuple of two floats
        The threshold and its decrease in impurity; NaN and 0 if nothing can be split.

    Examples
    --------
    >>> best_split([1, 2, 3, 4], [0, 0, 1, 1])
    (2.5, 0.5)
    """
    is_regression = REGRESSOR_CONSTRAINTS["criterion"][0].is_satisfied_by(criterion)
    kind = DecisionTreeRegressor if is_regression else DecisionTreeClassifier
    stump = kind(criterion=criterion, max_depth=1, categorical_features=None, random_state=0)
    tree = stump.fit(_vector(x, "x")[:, None], _vector(y, "y")).tree_
    if tree.node_count == 1:
        return math.nan, 0.0
    costs = tree.impurity * tree.n_node_samples / tree.n_node_samples[0]
    return float(tree.threshold[0]), float(max(costs[0] - costs[1] - costs[2], 0.0))


def _vector(data: Any, name: str) -> Array:
    array = np.asarray(to_host(as_array(data)))
    if array.ndim != 1:
        raise ValueError(f"{name} must have one dimension; its shape is {array.shape}.")
    return array


def _labels(y: Any) -> Array:
    y = _vector(y, "y")
    return read_labels(y, len(y))[1][:, 0].astype(np.int64) if len(y) else np.empty(0, np.int64)


def _numbers(y: Any) -> Array:
    y = _vector(y, "y")
    return read_targets(y, len(y))[:, 0] if len(y) else np.empty(0)


def _branches(groups: Any) -> Array:
    """Missing values form one branch, numbered 0."""
    column = from_array("groups", _vector(groups, "groups")).as_categorical()
    branches: dict[Any, int] = {None: 0}
    numbers = [branches.setdefault(label, len(branches)) for label in column.labels or ()]
    return np.array([*numbers, 0])[column.values]


def _divide(values: Array, groups: Any) -> list[Array]:
    branches = _branches(groups)
    if len(branches) != len(values):
        raise ValueError(f"y has {len(values)} rows and groups has {len(branches)}.")
    parts = np.split(values[np.argsort(branches, kind="stable")], np.bincount(branches).cumsum())
    return [part for part in parts if len(part)]


def _variance(targets: Array, ddof: int) -> float:
    return sum_of_squares(targets) / (len(targets) - ddof) if len(targets) > max(ddof, 0) else 0.0
