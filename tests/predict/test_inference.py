"""Every way through a model's trees gives the same bits."""

import copy
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import gputrees
from gputrees.kernels.cpu.predict import conversion, predictor, raw_tops, row_blocks, shallow_trees
from tests.support.assertions import outputs_of
from tests.support.datasets import edge_rows, messy_frame, noisy_table
from tests.support.estimators import MODELS, fit_model


def row_by_row(model, X):
    return np.concatenate(
        [outputs_of(model, X[start : start + 4]) for start in range(0, len(X), 4)]
    )


def tops_of(model):
    return model._forest.derived("cpu", None).converter.converted.tops


@pytest.fixture
def block_kernels(monkeypatch):
    """Counts the calls of each kernel that runs the tops."""
    calls = mock.Mock()
    for module, name in (
        (raw_tops, "add_predictions"),
        (row_blocks, "find_frontier_nodes"),
        (shallow_trees, "add_shallow_trees"),
    ):
        getattr(calls, name).side_effect = getattr(module, name)
        monkeypatch.setattr(module, name, getattr(calls, name))
    return calls


def assert_as_unconverted(model, X):
    """A few rows at a time are always traversed from the roots."""
    raw, size = copy.deepcopy(model), conversion._LEAST_ROWS - 1
    leaves = np.concatenate([raw.apply(X[start : start + size]) for start in range(0, 600, size)])
    np.testing.assert_array_equal(model.apply(X)[: len(leaves)], leaves)
    np.testing.assert_array_equal(outputs_of(model, X), row_by_row(raw, X))
    assert raw._forest.derived("cpu", None).converter.converted is None


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("n_rows", [650, 3000])
@pytest.mark.parametrize("name", MODELS)
def test_tops_lead_to_the_same_leaves(name, n_rows, dtype, always_converted, block_kernels):
    X, y = noisy_table(n_rows, 3, 0, missing=0.05)
    X[:, 1] *= 1 if n_rows > 1000 else 1e300 if dtype == np.float64 else 1e-42
    X[::17, 0], X[::19, 1], X[::23, 2] = np.inf, -np.inf, -0.0
    model, _ = fit_model(name, X, y)
    with np.errstate(over="ignore"):
        assert_as_unconverted(model, np.r_[edge_rows(model, X)[::5], X].astype(dtype))
    assert block_kernels.find_frontier_nodes.called
    if "booster" in name or name in ("voting forest", "extra trees"):  # the others vary in size
        assert block_kernels.add_shallow_trees.called == ("booster" in name)


@pytest.mark.parametrize("n_streets", [9, 128, 129])
@pytest.mark.parametrize("name", ["multiway tree", "forest", "multiclass booster"])
def test_tops_follow_categorical_splits(name, n_streets, always_converted, block_kernels):
    frame, y = messy_frame(3000)
    streets = np.sort(np.arange(3000) % n_streets)  # the first blocks hold only the first streets
    frame["street"] = pd.Series(streets).where(frame.noise < 1).astype("category")
    model, _ = fit_model(name, frame, y + streets % 7)
    values = model._read_values(frame)
    model._names, model._schema = None, type(model._schema)()
    assert_as_unconverted(model, values)
    assert 2 * frame.columns.get_loc("street") + 1 in tops_of(model).inputs.ids
    assert block_kernels.find_frontier_nodes.called


def test_tops_take_more_thresholds_than_a_byte_tells_apart(always_converted, block_kernels):
    X, y = noisy_table(2000, 1, 0, missing=0.05)
    model = gputrees.ExtraTreesRegressor(30, max_depth=5, random_state=0).fit(X, y)
    assert_as_unconverted(model, np.r_[X, edge_rows(model, X)])
    assert block_kernels.add_shallow_trees.called
    assert tops_of(model).inputs.first_columns[-1] > 4


@pytest.mark.parametrize(
    ("n_classes", "depth", "width"), [(2, 4, 8), (11, 4, 16), (50, None, None)]
)
def test_small_trees_add_several_columns_as_vectors(n_classes, depth, width, always_converted):
    X, y = noisy_table(700, 3, 0)
    labels = y[:200].argsort().argsort() % n_classes
    model = gputrees.RandomForestClassifier(6, max_depth=depth, random_state=0).fit(X[:200], labels)
    assert_as_unconverted(model, X)
    shallow = model._forest.derived("cpu", None).converter.converted.shallow_trees(n_classes)
    assert (shallow and shallow.values.shape[1]) == width


def test_too_many_thresholds_are_traversed(always_converted, block_kernels):
    X, y = noisy_table(700, 1, 0)
    model = gputrees.ExtraTreesRegressor(280, random_state=0).fit(X[:250], y[:250])
    thresholds = model._forest.trees.splits["threshold"]
    thresholds += np.arange(len(thresholds)) * 1e-9
    assert_as_unconverted(model, X)
    assert not block_kernels.mock_calls


def test_trees_of_one_leaf_have_empty_tops(always_converted, block_kernels):
    X, _ = noisy_table(700, 3, 0)
    assert_as_unconverted(gputrees.ExtraTreesRegressor(4).fit(X, np.full(700, 2.5)), X)
    assert block_kernels.add_shallow_trees.called


def test_tops_are_raw_at_first_and_then_converted_further_and_further(monkeypatch, block_kernels):
    monkeypatch.setattr(conversion, "is_optimizing", lambda: True)
    X, y = noisy_table(3000, 3, 0)
    model = gputrees.ExtraTreesRegressor(80, random_state=0, n_jobs=1).fit(X, y)
    first = model.predict(X[:200])
    assert [name for name, _, _ in block_kernels.mock_calls] == ["add_predictions"]
    np.testing.assert_array_equal(model.predict(X[:1800])[:200], first)
    assert block_kernels.find_frontier_nodes.called
    n_frontier = len(tops_of(model).frontier)
    np.testing.assert_array_equal(model.predict(np.tile(X, (8, 1)))[:200], first)
    assert len(tops_of(model).frontier) > n_frontier


@pytest.mark.parametrize(("dtype", "scale"), [("f4", 1), ("f4", 1e-44), ("f4", 2e38), ("f8", 1)])
@pytest.mark.parametrize("name", ["extra trees", "voting forest", "multiclass booster"])
def test_raw_tops_lead_to_the_same_leaves(name, dtype, scale, monkeypatch, block_kernels):
    monkeypatch.setattr(conversion, "is_optimizing", lambda: True)
    monkeypatch.setattr(conversion, "_LISTING_MODEL", np.inf)
    X, y = noisy_table(400, 3, 0, missing=0.05)
    X[:, 1] *= scale  # to thresholds that round to zero, or to infinity
    X[::17, 0], X[::19, 1], X[::23, 2] = np.inf, -np.inf, -0.0
    model, _ = fit_model(name, X, y)
    with np.errstate(over="ignore"):
        rows = np.r_[edge_rows(model, X)[::3][:900], X].astype(dtype)
    expected = row_by_row(model, rows)
    for table in (rows, np.asfortranarray(rows), rows[:41]):
        np.testing.assert_array_equal(outputs_of(model, table), expected[: len(table)])
    assert block_kernels.add_predictions.call_count >= 2


def test_a_few_rows_of_floats_need_no_table_and_no_backend(monkeypatch):
    X, y = noisy_table(100, 3, 0)
    model, _ = fit_model("booster", X, y)
    expected = outputs_of(model, X)[:24]
    for name in ("_read_table", "_map_blocks"):
        monkeypatch.setattr(type(model), name, mock.Mock(side_effect=AssertionError))
    np.testing.assert_array_equal(outputs_of(model, X[:24]), expected)


def test_out_of_bag_rows_start_at_the_frontier(request, block_kernels):
    X, y = noisy_table(700, 3, 0)
    model = gputrees.ExtraTreesRegressor(20, bootstrap=True, oob_score=True, random_state=0)
    with mock.patch.object(conversion, "_LEAST_ROWS", 701):
        expected = model.fit(X, y).oob_prediction_
    request.getfixturevalue("always_converted")
    np.testing.assert_array_equal(model.fit(X, y).oob_prediction_, expected)
    assert block_kernels.find_frontier_nodes.called


@pytest.mark.parametrize("name", ["extra trees", "booster"])
def test_any_order_of_memory_gives_the_same_predictions(name, always_converted):
    X, y = noisy_table(700, 3, 0, missing=0.05)
    model, _ = fit_model(name, X, y)
    padded = np.pad(X, ((5, 5), (1, 1)))
    unaligned = np.ndarray(X.shape, X.dtype, np.r_[np.uint8(0), X.view(np.uint8).ravel()], 1)
    for table in (
        *(whole[5:-5, 1:-1] for whole in (padded, np.asfortranarray(padded))),
        *(np.asfortranarray(X), X[::-1].copy()[::-1], X.repeat(2, axis=1)[:, ::2], unaligned),
        np.broadcast_to(X[0], X.shape),
    ):
        np.testing.assert_array_equal(outputs_of(model, table), row_by_row(model, table))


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
