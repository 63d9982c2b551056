"""CUDA boosts the CPU's trees, by `==`."""

import numpy as np
import pytest
from scipy import sparse

import gputrees
from gputrees import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from tests.support.assertions import assert_devices_agree
from tests.support.datasets import noisy_table, random_problem

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("seed", range(48))
def test_small_problems(seed):
    X, y, shape = random_problem(seed, max_rows=400)
    rng = np.random.default_rng(seed)
    losses = [
        "squared_error",
        "absolute_error",
        "huber",
        "quantile",
        "poisson",
        "gamma",
        "log_loss",
        "exponential",
    ]
    loss, is_categorical = losses[seed % 8], rng.random(X.shape[1]) < 0.3
    if loss in ("log_loss", "exponential"):
        model, y = HistGradientBoostingClassifier(loss), y % (5 if loss == "log_loss" else 2)
    else:
        model, y = HistGradientBoostingRegressor(loss, quantile=0.7), y + 0.5
    model.set_params(
        **{
            name: shape[name]
            for name in ("max_depth", "max_leaf_nodes", "min_samples_leaf", "random_state")
        },
        **{
            name: rng.choice([1.0, 0.6])
            for name in ("subsample", "max_features", "colsample_bytree")
        },
        **{
            name: rng.choice([0, 0.5])
            for name in ("l1_regularization", "l2_regularization", "min_split_gain")
        },
        split_randomness=30 * (seed % 7 < 2),
        max_iter=3,
        categorical_features=is_categorical,
        interaction_cst="pairwise" if seed % 5 == 0 else None,
        monotonic_cst=rng.integers(-1, 2, X.shape[1]) * ~is_categorical
        if seed % 3 == 0 and loss != "log_loss"
        else None,
        early_stopping=True,
        validation_fraction=None,
    )
    assert_devices_agree(
        model, X, y, rng.random(len(y)) * (np.arange(len(y)) % 7 < 6) if seed % 2 else None
    )


@pytest.mark.parametrize("n_classes", [0, 2, 4])
@pytest.mark.parametrize(
    "shape", [{}, {"max_leaf_nodes": None, "max_depth": 7, "max_bins": 4000}], ids=str
)
def test_many_chunks_and_groups_of_features(n_classes, shape):
    X, y = noisy_table(24_000, 16, n_classes, missing=0.03)
    X[:, 0], X[:, 5:9] = np.floor(X[:, 0] * 15) * 7 % 101, X[:, 5:9] > 1
    model = HistGradientBoostingClassifier if n_classes else HistGradientBoostingRegressor
    assert_devices_agree(model(max_iter=2, categorical_features=[0], random_state=0, **shape), X, y)


@pytest.mark.parametrize("n_classes", [0, 2, 3])
def test_friedmans_boosting(n_classes):
    X, y = noisy_table(3000, 4, n_classes)
    model = gputrees.GradientBoostingClassifier if n_classes else gputrees.GradientBoostingRegressor
    model = model(n_estimators=4, subsample=0.7, ccp_alpha=1e-3, n_iter_no_change=3, random_state=0)
    assert_devices_agree(model, sparse.csr_array(X * (X > 0)), y)


def test_a_loss_function_gets_arrays_where_the_table_is():
    import cupy

    def derivatives(y, raw):
        kinds.add(type(raw))
        return raw - y, y * 0 + 1

    X, y = noisy_table(500, 3, 0)
    for table, kind in ((X, np.ndarray), (cupy.asarray(X), cupy.ndarray)):
        kinds, model = set(), HistGradientBoostingRegressor(derivatives, max_iter=2, device="cuda")
        assert isinstance(next(model.fit(table, y).staged_predict(table)), kind)
        assert kinds == {kind}


@pytest.mark.parametrize("n_classes", [0, 3])
def test_very_uneven_weights(n_classes):
    X, y = noisy_table(1501, 3, n_classes, n_values=20)
    weights = np.random.default_rng(0).lognormal(sigma=6, size=len(y))
    model = HistGradientBoostingClassifier if n_classes else HistGradientBoostingRegressor
    model = model(max_iter=3, categorical_features=[1], random_state=0)
    assert_devices_agree(model, X, y, weights)
