"""Every way through a model's trees gives the same bits."""

import numpy as np
import pytest

import gputrees
from tests.models import MODELS, edge_rows, fit_model, noisy_table, outputs_of


def row_by_row(model, X):
    return np.concatenate(
        [outputs_of(model, X[start : start + 4]) for start in range(0, len(X), 4)]
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("n_rows", [150, 3000])
@pytest.mark.parametrize("name", MODELS)
def test_coded_trees_reach_the_same_leaves(name, n_rows, dtype, always_coded):
    X, y = noisy_table(n_rows, 3, 0, missing=0.05)
    X[::17, 0], X[::19, 1], X[::23, 2] = np.inf, -np.inf, -0.0
    model, _ = fit_model(name, X, y)
    rows = np.r_[X, edge_rows(model, X)[::5]].astype(dtype)
    np.testing.assert_array_equal(outputs_of(model, rows), row_by_row(model, rows))
    assert model._forest.derived("cpu", None).coded is not None


def test_sweeps_take_wide_codes(always_coded):
    X, y = noisy_table(5000, 1, 0)
    model = gputrees.ExtraTreesRegressor(30, max_depth=5, random_state=0).fit(X, y)
    np.testing.assert_array_equal(model.predict(X), row_by_row(model, X))
    predictor = model._forest.derived("cpu", None)
    assert predictor.sweeps is not None
    assert predictor.coded.dtype == np.uint16


def test_too_many_thresholds_stay_raw(always_coded):
    X, y = noisy_table(30_000, 1, 0)
    model = gputrees.ExtraTreesRegressor(4, random_state=0).fit(X, y)
    np.testing.assert_array_equal(model.predict(X[:500]), row_by_row(model, X[:500]))
    assert model._forest.derived("cpu", None).coded is None
