"""Boosted trees against a naive booster, on seeded problems with gaps, weights and categories."""

import numpy as np
import pytest

from gputrees import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from tests.support.reference_booster import ReferenceBooster

pytestmark = pytest.mark.usefixtures("optimized")

LOSSES = ["squared_error", "poisson", "logistic", "softmax"]


@pytest.mark.parametrize("seed", range(16))
def test_raw_scores_are_the_naive_boosters(seed):
    rng, loss = np.random.default_rng(seed), LOSSES[seed % 4]
    n_rows = rng.integers(200, 700)
    X = rng.integers([15, 6, 2, 1], size=(n_rows, 4)).astype(float)
    X[:, 3] = rng.geometric(0.3, n_rows).clip(max=12)  # categories, some of them rare
    signal = np.sin(X[:, 0] / 2) + X[:, 1] * X[:, 2] / 4 + np.cos(2.5 * X[:, 3])
    signal += rng.normal(0, 0.5, n_rows)
    X[rng.random(X.shape) < 0.08 * (seed % 3)] = np.nan
    y = {
        "squared_error": signal,
        "poisson": rng.poisson(np.exp(signal / 2)),
        "logistic": (signal > 0).astype(int),
        "softmax": np.digitize(signal, [-0.5, 1]),
    }[loss]
    weights = rng.lognormal(size=n_rows)  # no two splits gain the same
    parameters = {
        "max_iter": 3,
        "learning_rate": 0.4,
        "max_leaf_nodes": [5, 9, None][seed % 3],
        "max_depth": [None, 4, 3][seed % 3],
        "min_samples_leaf": int(rng.choice([1, 5, 20])),
        "l1_regularization": rng.choice([0, 0.5]),
        "l2_regularization": rng.choice([0.1, 3]),
        "min_child_weight": rng.choice([1e-3, 4]),
        "min_split_gain": rng.choice([1e-6, 2]),
        "categorical_features": [3],
    }
    if loss in ("logistic", "softmax"):
        raw = HistGradientBoostingClassifier(**parameters).fit(X, y, weights).decision_function(X)
    else:
        raw = HistGradientBoostingRegressor(loss, **parameters).fit(X, y, weights).predict(X)

    reference = ReferenceBooster(loss, **parameters)
    expected = reference.fit(X, y, weights)

    np.testing.assert_allclose(
        np.log(raw) if loss == "poisson" else raw, expected.squeeze(), atol=1e-8
    )
    assert reference.n_sets > 0
