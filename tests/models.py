"""Reading and comparing fitted models in tests."""

import numpy as np


def nodes_of(estimator, tree=0):
    """Depth first: (feature, threshold, missing left) for a split, {column: value} for a leaf."""
    splits, shares = estimator._forest.splits_of(tree), estimator._forest.shares_of(tree)
    stack = [splits[0]["left"]]
    while stack:
        link = stack.pop()
        if link >= 0:
            split = splits[link]
            yield int(split["test"] >> 1), float(split["threshold"]), bool(split["test"] & 1)
            stack += [split["right"], split["left"]]
        else:
            stop = ~link + 1
            while shares[stop - 1]["place"] & 1:
                stop += 1
            yield {int(share["place"] >> 1): share["value"] for share in shares[~link : stop]}


def assert_same_model(first, second):
    for ours, theirs in zip(first._forest.trees, second._forest.trees, strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)


def noisy_table(n_rows, n_features, n_classes, *, levels=None, missing=0.0, seed=0):
    """Targets depend on the first columns; `n_classes` 0 makes a regression."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, n_features))
    y = X[:, 0] + np.sin(3 * X[:, 1 % n_features]) + 0.5 * rng.normal(size=n_rows)
    if levels:
        X = np.floor(X * levels / 6)
    X[rng.random(X.shape) < missing] = np.nan
    return X, y.argsort().argsort() * n_classes // n_rows if n_classes else y
