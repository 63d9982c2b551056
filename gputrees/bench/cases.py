"""What is timed: a table, and the kind of model to fit to it."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np


class TrainTest(NamedTuple):
    """The rows to fit, and those to score."""

    X: Any  # an array, a sparse matrix or a data frame
    y: np.ndarray
    X_test: Any
    y_test: np.ndarray
    weights: np.ndarray | None = None


class Case(NamedTuple):
    """One table and one kind of model. The table is loaded in the process that is timed."""

    name: str
    load: Callable[[], TrainTest]
    max_depth: int | None = None
    criterion: str | None = None
    single_tree: bool = False
    peers: tuple[str, ...] = ()  # worth trying beside the usual ones
    rounds: int = 0  # of boosting; 0 for a forest
    max_leaves: int | None = None
    max_features: int | None = None  # of the forests that count constant features: all but oneDAL's


def is_regression(y: np.ndarray) -> bool:
    """Here, floats are never classes."""
    return y.dtype.kind == "f"


def generate(n_rows: int, n_features: int, n_classes: int, n_flags: int = 0) -> TrainTest:
    """A noisy target with interactions; the last `n_flags` columns are one one-hot code."""
    rng = np.random.default_rng(0)
    total = n_rows + min(n_rows // 4, 100_000)
    X = rng.standard_normal((total, n_features), np.float32)
    y = X[:, 0] * X[:, 1] + np.sin(2 * X[:, 2]) + X[:, 3] - X[:, 4] ** 2 / 2
    y += X[:, 5:10] @ np.array([0.5, -0.4, 0.3, -0.2, 0.1], np.float32) + rng.standard_normal(
        total, np.float32
    )
    if n_flags:
        category = rng.integers(n_flags, size=total)
        X[:, -n_flags:] = category[:, None] == np.arange(n_flags)
        y += rng.standard_normal(n_flags, np.float32)[category]
    if n_classes:
        y = np.searchsorted(np.quantile(y[:100_000], np.arange(1, n_classes) / n_classes), y)
    return TrainTest(X[:n_rows], y[:n_rows], X[n_rows:], y[n_rows:])


def hold_out(X: Any, y: np.ndarray) -> TrainTest:
    """A fifth of the rows, at random."""
    train, test = np.split(np.random.default_rng(0).permutation(len(y)), [len(y) * 4 // 5])
    rows = getattr(X, "iloc", X)
    return TrainTest(rows[train], y[train], rows[test], y[test])


def first_rows(load: Callable[[], TrainTest], fraction: float) -> TrainTest:
    """The table with only the first of its training rows."""
    data = load()
    count = max(int(len(data.y) * fraction), 2)
    return data._replace(X=data.X[:count], y=data.y[:count])


def both_families(name: str, load: Callable[[], TrainTest], n_trees: int) -> list[Case]:
    """A forest and a booster on one table."""
    return [
        Case(f"{name}, forest", load),
        Case(f"{name}, boosting", load, rounds=n_trees, max_leaves=31),
    ]


def built_in_cases(n_rows: int, n_trees: int) -> list[Case]:
    """What `gputrees bench` times if it is given no table."""
    tables = {"two classes": 2, "regression": 0}
    loads = {name: partial(generate, n_rows, 28, n_classes) for name, n_classes in tables.items()}
    return [case for name, load in loads.items() for case in both_families(name, load, n_trees)]
