"""How the CPU backend arranges its work changes nothing."""

from unittest import mock

import numpy as np
import pytest
from sklearn.base import clone

import gputrees
from gputrees.data import sparse as sparse_tables
from gputrees.kernels.cpu.boosting import sparse_bins
from gputrees.kernels.cpu.forest import grow, large_tables
from tests.support.assertions import assert_same_model
from tests.support.datasets import noisy_table
from tests.support.estimators import BOOSTERS, KINDS, classifier, regressor


def spy_on(module, name):
    return mock.patch.object(module, name, wraps=getattr(module, name))


@pytest.mark.parametrize("kind", ["DecisionTree", "ExtraTrees"])
@pytest.mark.parametrize("n_classes", [0, 5, 80])
@pytest.mark.parametrize("limit", [{}, {"max_leaf_nodes": 50}, {"max_features": 1}], ids=str)
def test_threads_that_share_a_tree_grow_the_same_one(kind, n_classes, limit):
    X, y = noisy_table(110_000, 5, n_classes, n_values=100, missing=0.02)
    X[:, 3:] = 0
    make = classifier if n_classes else regressor
    one = make(kind, n_jobs=1, max_depth=12, **limit).fit(X, y)
    with spy_on(grow, "find_splits") as level_wise:
        several = clone(one).set_params(n_jobs=3).fit(X, y)
    assert level_wise.called
    assert_same_model(one, several)


@pytest.mark.parametrize("kind", ["DecisionTree", "RandomForest", "ExtraTrees"])
def test_where_bins_are_read_from_changes_nothing(kind, monkeypatch):
    X, y = noisy_table(5000, 6, 3, missing=0.1)
    with spy_on(grow, "grow_subtrees") as kernel:
        in_place = classifier(kind).fit(X, y)
    assert kernel.call_args.args[0].binned.by_feature.size
    monkeypatch.setattr("gputrees.kernels.cpu.binning.dense._WIDE_ROW_BYTES", 0)
    monkeypatch.setattr("gputrees.kernels.cpu.binning.dense._MAX_WIDE_COPIED_BYTES", 0)
    with spy_on(grow, "grow_subtrees") as kernel:
        assert_same_model(in_place, classifier(kind).fit(X, y))
    assert not kernel.call_args.args[0].binned.by_feature.size


@pytest.mark.parametrize("n_jobs", [1, 3])
@pytest.mark.parametrize("min_samples_leaf", [1, 20])
def test_listing_a_boosters_sparse_bins_changes_nothing(n_jobs, min_samples_leaf, monkeypatch):
    X, y = noisy_table(4000, 150, 2, missing=0.1)
    X[np.random.default_rng(0).random(X.shape) > np.r_[1, 0.2, [0.02] * 148]] = 0
    X[:, 100:] = X[:, 100:] > 0
    model = classifier("HistGradientBoosting", n_jobs=n_jobs, min_samples_leaf=min_samples_leaf)
    with spy_on(sparse_bins, "_write_entries") as lister:
        listed = clone(model).fit(X, y)
    assert lister.called
    monkeypatch.setattr(sparse_bins, "_LISTED_WIDTHS", ())
    assert_same_model(listed, model.fit(X, y))


@pytest.mark.parametrize("n_jobs", [1, 2])
@pytest.mark.parametrize("kind", KINDS + BOOSTERS)
def test_the_ways_of_a_table_that_no_cache_holds_change_nothing(kind, n_jobs, monkeypatch):
    X, y = noisy_table(20_000, 6, 3, n_values=40, missing=0.1)
    model = classifier(kind, n_jobs=n_jobs, categorical_features=[1])
    expected = clone(model).fit(X, y)
    monkeypatch.setattr("gputrees.kernels.cpu.binning.dense._MAX_COPIED_BYTES", 0)
    monkeypatch.setattr("gputrees.kernels.cpu.forest.large_tables._MOST_TABLE_BYTES", 0)
    monkeypatch.setattr("gputrees.kernels.cpu.forest.large_tables._SUBTREE_BYTES", 20_000)
    with spy_on(large_tables, "attach_subtrees") as attach:
        assert_same_model(model.fit(X, y), expected)
    assert attach.called == (kind in KINDS)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"max_depth": 3},
        {"max_depth": 7, "min_impurity_decrease": 1e-3},
        {"max_samples": 500},
        {"monotonic_cst": [1, 0, 0, -1, 0, 0]},
    ],
    ids=str,
)
def test_subtrees_that_grow_apart_join_to_the_same_trees(options, monkeypatch):
    X, y = noisy_table(20_000, 6, 0)
    X[:, 1] = np.random.default_rng(0).integers(200, size=len(X))
    y = np.where(X[:, 0] > 0.5, 9.0, y + X[:, 1] % 7)  # a pure leaf near the root
    model = gputrees.RandomForestRegressor(3, random_state=0, categorical_features=[1], **options)
    model.set_params(max_bins=255)  # the variant of the kernels that the test above compiles
    expected = clone(model).fit(X, y)
    monkeypatch.setattr("gputrees.kernels.cpu.forest.large_tables._MOST_TABLE_BYTES", 0)
    monkeypatch.setattr("gputrees.kernels.cpu.forest.large_tables._SUBTREE_BYTES", 20_000)
    with spy_on(large_tables, "attach_subtrees") as attach:
        assert_same_model(model.fit(X, y), expected)
    assert attach.call_count == 3


@pytest.mark.parametrize("order", ["C", "F"])
def test_a_mostly_zero_array_grows_the_same_trees_from_its_other_values(order, monkeypatch):
    X, y = noisy_table(4000, 300, 3, missing=0.1)
    X = np.array(X, order=order)
    X[np.random.default_rng(0).random(X.shape) > 0.01] = -0.0
    model, weights = classifier("RandomForest"), np.arange(len(y)) % 3
    expected = clone(model).fit(X, y, weights)
    monkeypatch.setattr(sparse_tables, "_MIN_VALUES", 0)
    assert sparse_tables.sparse_if_mostly_zero(X).format == "csc"
    assert_same_model(model.fit(X, y, weights), expected)


def test_a_filled_array_stays_dense_whatever_a_sample_of_its_rows_shows():
    X = np.ones((20_200, 300), np.float32)
    X[::2] = 0
    assert sparse_tables.sparse_if_mostly_zero(X) is X
