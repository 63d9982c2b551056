"""Generated tables and problems to fit."""

import numpy as np


def noisy_table(n_rows, n_features, n_classes, *, n_values=None, missing=0.0, seed=0):
    """Targets depend on the first columns; `n_classes` 0 makes a regression."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, n_features))
    y = X[:, 0] + np.sin(3 * X[:, 1 % n_features]) + 0.5 * rng.normal(size=n_rows)
    if n_values:
        X = np.floor(X * n_values / 6)
    X[rng.random(X.shape) < missing] = np.nan
    return X, y.argsort().argsort() * n_classes // n_rows if n_classes else y


def mostly_zero_table(n_rows, n_features, n_classes):
    """From full columns to empty ones, with negative, repeated, infinite and missing values."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, n_features))
    X[:, 1::3], X[:, 2::3] = np.ceil(abs(X[:, 1::3])), abs(X[:, 2::3])
    X[rng.random(X.shape) < 0.02] = np.nan
    X[X > 2.8], X[X < -2.5] = np.inf, -np.inf
    X[rng.random(X.shape) > 2 / np.arange(1, n_features + 1) - 1 / n_features] = 0
    X[:, -1], X[::50, 2:] = 0, 0
    y = np.nan_to_num(X[:, :30]).clip(-3, 3).sum(axis=1) + rng.normal(size=n_rows)
    return X, y.argsort().argsort() * n_classes // n_rows if n_classes else y


def random_problem(seed, max_rows):
    """A table of ties, gaps and infinities, small whole targets, and parameters to fit with."""
    rng = np.random.default_rng(seed)

    def one_of(*choices):
        return choices[rng.integers(len(choices))]

    n_rows, n_features = rng.integers(1, max_rows), rng.integers(1, 11)
    X = rng.integers(0, rng.choice([1, 2, 5, 40], n_features), (n_rows, n_features)) / 4 - 1
    X[rng.random(X.shape) < one_of(0, 0.2)] = np.nan
    X[X == 8.75], X[X == -0.25] = np.inf, -np.inf
    y = np.unique_inverse(rng.integers(0, one_of(2, 3, 6, 20), n_rows)).inverse_indices
    parameters = {
        "criterion": one_of("gini", "entropy", "squared_error"),
        "max_depth": one_of(None, None, 1, 4),
        "min_samples_split": one_of(2, 2, 7),
        "min_samples_leaf": one_of(1, 1, 3),
        "max_features": one_of(None, 1, 2),
        "max_leaf_nodes": one_of(None, None, 2, 6),
        "min_impurity_decrease": one_of(0.0, 0.0, 0.02),
        "random_state": int(rng.integers(1000)),
    }
    return X, y, parameters


def messy_frame(n_rows=400, seed=0):
    """Every kind of column, with gaps; and a number that depends on them all."""
    import pandas as pd

    rng = np.random.default_rng(seed)
    towns, days = rng.integers(12, size=n_rows), rng.integers(300, size=n_rows)
    frame = pd.DataFrame(
        {
            "age": rng.integers(18, 80, n_rows).astype(float),
            "town": pd.Categorical([f"town {number:02}" for number in towns]),
            "plan": rng.choice(["basic", "plus"], n_rows),
            "joined": pd.Timestamp("2024-01-01") + pd.to_timedelta(days, "D"),
            "noise": rng.normal(size=n_rows),
        }
    )
    y = frame.age / 20 + np.sin(towns * 5) + (frame.plan == "plus") + days / 150
    for name in ("age", "town", "joined"):
        frame.loc[rng.random(n_rows) < 0.05, name] = None
    return frame, y.to_numpy() + 0.2 * rng.normal(size=n_rows)


def as_labels(y, n_classes):
    return np.array(["low", "middle", "high", "top"], object)[
        y.argsort().argsort() * n_classes // len(y)
    ]


def rows_at_thresholds(X, features, thresholds):
    """Rows on each threshold, a float32 and a float64 step either side, and with NaN there."""
    rows = []
    for number, (feature, threshold) in enumerate(zip(features, thresholds, strict=True)):
        near = [
            np.nextafter(kind(threshold), kind(side))
            for kind in (np.float32, np.float64)
            for side in (-np.inf, np.inf)
        ]
        for value in (
            (threshold, np.float32(threshold), np.nan, *near) if abs(threshold) < 1e30 else ()
        ):
            rows.append(X[np.arange(number, number + 12) % len(X)].astype(float))
            rows[-1][:, feature] = value
    return np.concatenate(rows)


def edge_rows(model, X):
    splits = model._forest.trees.splits[:400]
    return rows_at_thresholds(X, splits["feature_flags"] >> 1, splits["threshold"])
