"""Every way through a model's trees gives the same bits."""

import copy
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import gputrees
from gputrees.kernels.cpu.predict import predictor
from tests.support.assertions import outputs_of
from tests.support.datasets import edge_rows, messy_frame, noisy_table
from tests.support.estimators import MODELS, fit_model


def row_by_row(model, X):
    return np.concatenate(
        [outputs_of(model, X[start : start + 4]) for start in range(0, len(X), 4)]
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("n_rows", [150, 3000])
@pytest.mark.parametrize("name", MODELS)
def test_binned_trees_reach_the_same_leaves(name, n_rows, dtype, always_binned_trees):
    X, y = noisy_table(n_rows, 3, 0, missing=0.05)
    X[::17, 0], X[::19, 1], X[::23, 2] = np.inf, -np.inf, -0.0
    model, _ = fit_model(name, X, y)
    rows = np.r_[X, edge_rows(model, X)[::5]].astype(dtype)
    np.testing.assert_array_equal(outputs_of(model, rows), row_by_row(model, rows))
    assert model._forest.derived("cpu", None).binned_trees is not None


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("form", ["always_binned_trees", "always_integer_trees"])
def test_converted_trees_give_the_same_leaf_numbers(name, dtype, form, request):
    X, y = noisy_table(1000, 3, 0, missing=0.05)
    X[:, 1] *= 1e300 if dtype == np.float64 else 1e-42
    X[::17, 0], X[::19, 1], X[::23, 2] = np.inf, -np.inf, -0.0
    model, _ = fit_model(name, X, y)
    with np.errstate(over="ignore"):
        rows = np.r_[X, edge_rows(model, X)[::5]].astype(dtype)
    raw = copy.deepcopy(model)
    expected = raw.apply(rows[-500:]), row_by_row(raw, rows)
    request.getfixturevalue(form)
    np.testing.assert_equal((model.apply(rows)[-500:], outputs_of(model, rows)), expected)
    used_integers = model._forest.derived("cpu", None)._integer_trees is not None
    assert used_integers == (form == "always_integer_trees" and dtype == np.float32)


@pytest.mark.parametrize("name", MODELS)
def test_integer_trees_follow_categorical_splits(name, always_integer_trees):
    frame, y = messy_frame(3000)
    frame["street"] = pd.Series(np.arange(3000) % 150).where(frame.noise < 1).astype("category")
    frame = frame.drop(columns="joined").astype({"age": "f4", "noise": "f4"})
    model, _ = fit_model(name, frame, y + np.arange(3000) % 150 % 7)
    assert len(model._forest.trees.category_bitsets)
    np.testing.assert_array_equal(outputs_of(model, frame)[:400], row_by_row(model, frame[:400]))
    assert model._forest.derived("cpu", None)._integer_trees


def test_shallow_trees_take_wide_bins(always_binned_trees):
    X, y = noisy_table(5000, 1, 0)
    model = gputrees.ExtraTreesRegressor(30, max_depth=5, random_state=0).fit(X, y)
    np.testing.assert_array_equal(model.predict(X), row_by_row(model, X))
    loaded = model._forest.derived("cpu", None)
    assert loaded.shallow_trees(1) is not None
    assert loaded.binned_trees.dtype == np.uint16


def test_too_many_thresholds_are_not_binned(always_binned_trees):
    X, y = noisy_table(30_000, 1, 0)
    model = gputrees.ExtraTreesRegressor(4, random_state=0).fit(X, y)
    np.testing.assert_array_equal(model.predict(X[:500]), row_by_row(model, X[:500]))
    assert model._forest.derived("cpu", None).binned_trees is None


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("by_default_paths", [False, True])
def test_sparse_rows_reach_the_same_leaves(name, by_default_paths, monkeypatch):
    monkeypatch.setattr(predictor, "_DENSIFYING_VALUE", 1e6 if by_default_paths else -1e6)
    X, y = noisy_table(1500, 60, 0, missing=0.1)
    X[np.random.default_rng(0).random(X.shape) > np.geomspace(1, 0.01, 60)] = 0
    model, _ = fit_model(name, X, y + np.nansum(X, axis=1))
    X = np.r_[X, edge_rows(model, X)[::20]]
    halves = sparse.csr_array(X / 2)  # each cell is stored twice
    table = sparse.csr_array((halves.data.repeat(2), halves.indices.repeat(2), 2 * halves.indptr))
    follow = predictor.sparse.follow_default_paths
    with mock.patch.object(predictor.sparse, "follow_default_paths", wraps=follow) as spy:
        np.testing.assert_array_equal(outputs_of(model, table), outputs_of(model, table.toarray()))
        np.testing.assert_array_equal(model.apply(table), model.apply(table.toarray()))
    assert spy.called == by_default_paths


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("multiclass booster", {"max_iter": 30}),
        ("poisson booster", {"max_leaf_nodes": 400, "min_samples_leaf": 1}),
        ("poisson booster", {"min_samples_leaf": 600}),
        ("extra trees", {"max_depth": 5}),
    ],
)
def test_small_trees_in_shared_memory_reach_the_same_leaves(name, parameters, monkeypatch):
    from gputrees.kernels.cuda.predict.shallow_trees import add_shallow_trees

    monkeypatch.setattr(add_shallow_trees, "launch", mock.Mock(wraps=add_shallow_trees.launch))
    X, y = noisy_table(1000, 3, 0, missing=0.05)
    X[::17, 0], X[::19, 1] = np.inf, -np.inf
    model, _ = fit_model(name, X, y, device="cpu", **parameters)
    rows = np.concatenate(
        [X, edge_rows(model, X)[::9] if model._forest.depths().any() else X]
    ).astype(np.float32)
    expected = outputs_of(model, rows)
    np.testing.assert_array_equal(outputs_of(model.set_params(device="cuda"), rows), expected)
    assert add_shallow_trees.launch.called


@pytest.mark.filterwarnings("ignore::gputrees.UnseenCategoryWarning")
@pytest.mark.parametrize("library", ["dict", "pandas", "polars"])
@pytest.mark.parametrize("name", ["forest", "multiclass booster"])
def test_one_named_row_predicts_as_it_does_in_a_batch(name, library):
    frame, y = messy_frame(60)
    frame = frame.assign(
        flag=y > 4,
        count=np.arange(60) % 7,
        tick=2**60 + np.arange(60),
        noise=frame.noise.astype("f4"),
    )
    model, _ = fit_model(
        name, frame, y, min_samples_leaf=1, categorical_features=["town", "plan", "count"]
    )
    frame.loc[3, "plan"] = "unseen"
    table = pytest.importorskip("polars").from_pandas(frame) if library == "polars" else frame
    rows = (
        frame.to_dict("records")
        if library == "dict"
        else [table[row : row + 1] for row in range(60)]
    )
    np.testing.assert_array_equal(
        [outputs_of(model, row)[0] for row in rows], outputs_of(model, frame)
    )
