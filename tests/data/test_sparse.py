"""A sparse table gives the model of the dense one, from its stored values alone."""

import tracemalloc
from unittest import mock

import numpy as np
import pytest
from scipy import sparse
from sklearn.base import clone

import gputrees
from gputrees.data import sparse as sparse_tables
from gputrees.data.binning import bin_table
from gputrees.kernels.cpu.backend import CpuBackend
from gputrees.kernels.cpu.binning import sparse as sparse_binning
from gputrees.kernels.cpu.boosting import workspace
from gputrees.kernels.cpu.boosting.packing import Packing
from tests.support.assertions import assert_same_model
from tests.support.datasets import mostly_zero_table
from tests.support.estimators import BOOSTERS, KINDS, classifier, regressor


def assert_sparse_fit_equals_dense(model, X, y, weights=None):
    """With dense bins beside the stored values, and without."""
    model.fit(X, y, weights)
    for density in (0, 1):
        with (
            mock.patch.object(sparse_binning, "_SPARSE_DENSITY", density),
            mock.patch.object(sparse_binning, "densify", wraps=sparse_binning.densify) as densify,
            mock.patch.object(sparse_binning, "from_rows", side_effect=AssertionError),
        ):
            assert_same_model(clone(model).fit(sparse.csr_array(X), y, weights), model)
        assert densify.called == (density == 0)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("n_classes", [0, 2, 12, 80])
@pytest.mark.parametrize("max_features", [1, "sqrt", None])
@pytest.mark.usefixtures("optimized")
def test_stored_values_give_the_dense_model(kind, n_classes, max_features):
    make = classifier if n_classes else regressor
    model = make(kind, max_features=max_features, max_bins=255, device="cpu")
    assert_sparse_fit_equals_dense(model, *mostly_zero_table(600, 150, n_classes))


@pytest.mark.parametrize("kind", ["RandomForest", "ExtraTrees"])
@pytest.mark.parametrize(
    "options", [{"min_samples_leaf": 4}, {"max_leaf_nodes": 30}, {"max_bins": 4}], ids=str
)
def test_limits_and_weights_change_nothing(kind, options):
    X, y = mostly_zero_table(600, 150, 0)
    model = regressor(kind, **{"max_bins": 255, "device": "cpu", **options})
    assert_sparse_fit_equals_dense(model, X, y, np.arange(600) % 4 * 1000)


def test_threads_that_share_a_sparse_tree_grow_the_dense_one():
    model = classifier("DecisionTree", n_jobs=3, max_depth=8, device="cpu")  # with uint16 bins
    assert_sparse_fit_equals_dense(model, *mostly_zero_table(3000, 150, 3))


def test_the_general_search_reads_stored_values():
    X, y = mostly_zero_table(600, 150, 0)
    constraints = np.resize([1, 0, -1], 150)
    model = regressor("RandomForest", monotonic_cst=constraints, max_bins=255, device="cpu")
    assert_sparse_fit_equals_dense(model, X, y)


@pytest.mark.parametrize("kind", BOOSTERS)
@pytest.mark.parametrize("n_classes", [0, 3])
@pytest.mark.parametrize(
    "options",
    [{}, {"min_samples_leaf": 20, "max_bins": 6}, {"subsample": 0.6, "max_features": 0.5}],
    ids=str,
)
@pytest.mark.parametrize("n_jobs", [1, 3])
def test_boosting_on_stored_values_gives_the_dense_model(kind, n_classes, options, n_jobs):
    make = classifier if n_classes else regressor
    model = make(kind, **{"max_bins": 255, "n_jobs": n_jobs, "device": "cpu", **options})
    assert_sparse_fit_equals_dense(model, *mostly_zero_table(3200, 60, n_classes))


@pytest.mark.parametrize("planes", [(1, 2), (2, 2)])
def test_rare_features_are_boosted_in_every_packing(planes, monkeypatch):
    X, y = mostly_zero_table(1200, 60, 0)
    choose = workspace.choose_packing

    def choose_packing(*arguments):
        return Packing(choose(*arguments).count_bits, 100, *planes)

    monkeypatch.setattr(workspace, "choose_packing", choose_packing)
    model = regressor("HistGradientBoosting", max_bins=255, device="cpu")
    assert_sparse_fit_equals_dense(model, X, y, np.arange(1200) % 4)


@pytest.mark.parametrize("kind", ["RandomForest", "HistGradientBoosting"])
def test_a_table_with_nothing_stored_gives_single_leaves(kind):
    y = np.arange(300.0)
    model = regressor(kind, device="cpu").fit(sparse.csr_array((300, 300)), y)
    assert_same_model(model, clone(model).fit(np.zeros((300, 300)), y))


@pytest.mark.parametrize("kind", ["RandomForest", "HistGradientBoosting"])
@pytest.mark.usefixtures("no_change_of_tier")
def test_memory_follows_the_stored_values(kind):
    rng, (n_rows, n_features) = np.random.default_rng(0), (20_000, 50_000)
    features = (n_features * rng.random(5 * n_rows) ** 4).astype(int)
    positions = (np.arange(n_rows).repeat(5), features)
    X = sparse.csr_array((rng.random(5 * n_rows), positions), (n_rows, n_features))
    y = X[:, :20].sum(axis=1) > 0.5
    model = classifier(kind, max_depth=4, n_jobs=1, device="cpu")
    model.fit(X[:300, :3000], y[:300])  # compile
    tracemalloc.start()
    try:
        model.fit(X, y)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < n_rows * n_features / 10


def test_a_sparse_column_gets_fine_bins_as_a_dense_one_does():
    rng, X = np.random.default_rng(0), mostly_zero_table(6000, 60, 0)[0]
    X[:, 7] = rng.integers(1000, size=len(X))
    model = regressor("RandomForest", max_features=None, device="cpu")
    y = rng.normal(size=1000)[X[:, 7].astype(int)]
    assert_sparse_fit_equals_dense(model, X, y)
    assert model.score(X, y) > clone(model).set_params(max_bins=255).fit(X, y).score(X, y)


@pytest.mark.usefixtures("no_change_of_tier")
def test_a_tree_on_very_many_features_takes_the_bins_that_there_is_room_for():
    n_rows, n_features = 9000, 2**18 + 1  # room for 4,095
    values = np.arange(1.0, n_rows + 1)
    X = sparse.csr_array((values, (np.arange(n_rows), np.zeros(n_rows, int))), (n_rows, n_features))
    model = gputrees.DecisionTreeClassifier(max_depth=1, device="cpu").fit(X, values > 3000)
    assert model.tree_.threshold[0] == pytest.approx(3000, abs=3)


def test_a_gpu_gets_the_bins_of_the_dense_table(monkeypatch):
    X, _ = mostly_zero_table(600, 150, 2)
    monkeypatch.setattr(sparse_binning, "_SPARSE_DENSITY", 1)
    with CpuBackend(1) as cpu:
        stored, dense = (bin_table(cpu, table, 255) for table in (sparse.csc_array(X), X))
    assert not stored.binned.by_row.size
    by_row, _, stored_bins = sparse_tables.with_dense_bins(stored).binned
    np.testing.assert_array_equal(by_row, dense.binned.by_row)
    assert stored_bins is None


def test_a_gpu_refuses_a_table_that_it_would_have_to_fill(monkeypatch):
    X, y = mostly_zero_table(600, 150, 2)
    monkeypatch.setattr(sparse_binning, "_SPARSE_DENSITY", 1)
    monkeypatch.setattr(sparse_tables, "MAX_DENSIFIED_VALUES", X.size - 1)
    model = gputrees.RandomForestClassifier(2, device="cuda")
    with pytest.raises(ValueError, match="Use device='cpu' or 'auto'"):
        model.fit(sparse.csr_array(X), y)
    assert model.set_params(device="auto").fit(sparse.csr_array(X), y).device_ == "cpu"
