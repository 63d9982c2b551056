"""Problems to fit, and ways to read and compare the fitted models."""

import numpy as np
from scipy.sparse import issparse
from sklearn.base import clone

import gputrees


def nodes_of(estimator, tree=0):
    """Depth first: (feature, threshold, missing left) for a split, {column: value} for a leaf."""
    splits, shares, _ = estimator._forest.tree(tree)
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
            yield {int(share["place"] >> 1): share["value"] for share in shares[~link:stop]}


def assert_same_model(first, second):
    for ours, theirs in zip(first._forest.trees, second._forest.trees, strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)


def assert_devices_agree(estimator, X, y, sample_weight=None):
    import cupy

    on_device = X if issparse(X) else cupy.asarray(X)  # so that the GPU bins it too
    cpu, gpu = (
        clone(estimator).set_params(device=device).fit(table, y, sample_weight)
        for device, table in (("cpu", X), ("cuda", on_device))
    )
    assert (cpu.device_, gpu.device_) == ("cpu", "cuda:0")
    assert_same_model(cpu, gpu)
    rows = X[:300]
    if not issparse(X):
        rows = np.r_[rows, X[:200] * 1.01, np.full((1, X.shape[1]), np.nan)].astype(X.dtype)
    for method in ("predict", "predict_proba", "apply"):
        if hasattr(cpu, method):
            np.testing.assert_equal(getattr(cpu, method)(rows), getattr(gpu, method)(rows))
    for name in (
        "train_score_",
        "validation_score_",
        "feature_importances_",
        "oob_score_",
        "oob_prediction_",
        "oob_decision_function_",
    ):
        np.testing.assert_array_equal(getattr(cpu, name, 0), getattr(gpu, name, 0))


def noisy_table(n_rows, n_features, n_classes, *, levels=None, missing=0.0, seed=0):
    """Targets depend on the first columns; `n_classes` 0 makes a regression."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, n_features))
    y = X[:, 0] + np.sin(3 * X[:, 1 % n_features]) + 0.5 * rng.normal(size=n_rows)
    if levels:
        X = np.floor(X * levels / 6)
    X[rng.random(X.shape) < missing] = np.nan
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


def family(name, parameters):
    kind = "Regressor" if parameters["criterion"] == "squared_error" else "Classifier"
    return getattr(gputrees, name + kind)


KINDS = ("DecisionTree", "RandomForest", "ExtraTrees")
BOOSTERS = ("HistGradientBoosting", "GradientBoosting")
QUINLAN = ("ID3", "C45")  # classifiers only


def classifier(kind, **parameters):
    return _small(getattr(gputrees, f"{kind}Classifier"), parameters)


def regressor(kind, **parameters):
    return _small(getattr(gputrees, f"{kind}Regressor"), parameters)


def _small(estimator_class, parameters):
    estimator = estimator_class(random_state=0)
    if hasattr(estimator, "learning_rate"):  # a few bold rounds, so that emulated GPUs finish soon
        rounds = {"max_iter": 10, "early_stopping": False}
        estimator.set_params(**rounds if hasattr(estimator, "max_iter") else {"n_estimators": 10})
        estimator.set_params(
            learning_rate=0.8, max_depth=None, max_leaf_nodes=31, min_samples_leaf=1
        )
    elif hasattr(estimator, "n_estimators"):
        estimator.set_params(n_estimators=5)
    return estimator.set_params(**parameters)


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


# An estimator of each shape, and its number of classes.
MODELS = {
    "tree": (gputrees.DecisionTreeClassifier(max_depth=6), 3),
    "regression tree": (gputrees.DecisionTreeRegressor(max_depth=6), 0),
    "multiway tree": (gputrees.ID3Classifier(max_depth=3), 2),
    "forest": (gputrees.RandomForestClassifier(5), 2),
    "voting forest": (gputrees.RandomForestClassifier(5, voting="hard", max_depth=4), 3),
    "extra trees": (gputrees.ExtraTreesRegressor(4), 0),
    "booster": (gputrees.HistGradientBoostingClassifier(max_iter=6), 2),
    "multiclass booster": (gputrees.HistGradientBoostingClassifier(max_iter=4), 3),
    "poisson booster": (gputrees.HistGradientBoostingRegressor("poisson", max_iter=6), 0),
    "exponential booster": (
        gputrees.GradientBoostingClassifier(loss="exponential", n_estimators=6),
        2,
    ),
}


def fit_model(name, X, y, **parameters):
    """One of MODELS, and the targets that it was given."""
    estimator, n_classes = MODELS[name]
    y = as_labels(y, n_classes) if n_classes else 3000 + 100 * y
    return clone(estimator).set_params(random_state=0, **parameters).fit(X, y), y


def outputs_of(model, X):
    return model.predict_proba(X) if hasattr(model, "predict_proba") else model.predict(X)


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
    return rows_at_thresholds(X, splits["test"] >> 1, splits["threshold"])


def pretend_boosted_rows(n_rows):
    """Leave the sums of boosting as few bits as so many rows would; None ends the pretence."""
    from gputrees.kernels.boosting_layout import Boosting
    from gputrees.training import boosting

    def with_fewer_bits(**fields):
        return Boosting(**fields | {"count_bits": n_rows.bit_length()})

    boosting.Boosting = with_fewer_bits if n_rows else Boosting
