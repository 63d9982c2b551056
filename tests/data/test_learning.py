"""Defaults learn from columns of many categories, and from fine detail in numbers."""

import pickle

import numpy as np
import pytest
from scipy import sparse
from sklearn.base import clone

import gputrees
from benchmarks.hard_tables import days, departments, shops, shops_in_regions, smooth, towns
from gputrees.backend.selection import host_backend
from gputrees.data.chunked import LazyMatrix
from gputrees.kernels.host.group_effects import EXPLAINED, GROUPED_ROWS, sum_group_effects
from gputrees.training.features.category_effects import find_category_effects
from gputrees.training.features.deep_trees import DeepTrees
from gputrees.training.features.fine_bins import choose_max_bins
from gputrees.training.features.target_statistics import TargetStatistics
from tests.support.assertions import assert_devices_agree, assert_same_model


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def forest(kind="Regressor", **parameters):
    return getattr(gputrees, f"RandomForest{kind}")(20, random_state=0, **parameters)


def held_out_score(model, X, y):
    n_train = len(y) * 4 // 5
    return model.fit(X[:n_train], y[:n_train]).score(X[n_train:], y[n_train:])


def dataset(X, y):
    return forest()._read_data(X, y, None)


def test_group_effects_match_their_definition(rng):
    keys, signal = rng.integers(12, size=60).astype(float), rng.normal(size=60)
    explained, n_grouped = 0.0, 0
    for in_bin in (keys <= 4, (keys > 4) & (keys <= 9)):
        residuals = signal - signal[in_bin].mean()
        for group in (residuals[keys == key] for key in np.unique(keys[in_bin])):
            if len(group) > 1:
                products = np.outer(group, group)[~np.eye(len(group), dtype=bool)]
                explained += len(group) * products.mean() + group @ group / (in_bin.sum() - 1)
                n_grouped += len(group)

    [sums] = sum_group_effects(keys, np.array([4.0, 9.0]), 1, signal[None])

    assert (sums[EXPLAINED], sums[GROUPED_ROWS]) == (pytest.approx(explained), n_grouped)


@pytest.mark.parametrize(
    ("shape", "least"),
    [
        ({"n_shops": 20, "rows_each": 25}, 0.78),
        ({"n_shops": 1500, "rows_each": 6}, 0.8),
        ({"n_shops": 1000, "rows_each": 8, "skewed": True}, 0.82),
    ],
    ids=str,
)
def test_a_forest_learns_each_categorys_effect(rng, shape, least, device):
    assert held_out_score(forest(device=device), *shops(rng, **shape)) > least


def test_a_forest_learns_the_classes_of_each_category(rng):
    assert held_out_score(forest("Classifier"), *departments(rng, 300, 6)) > 0.5


@pytest.mark.parametrize(
    "make", [lambda rng: shops(rng, 1000, 10, effect=0.0), shops_in_regions], ids=["noise", "proxy"]
)
def test_categories_that_add_nothing_are_not_trusted(rng, make):
    assert find_category_effects(dataset(*make(rng)), 1, slopes_from=100) == []


def test_the_out_of_bag_score_and_quantiles_do_not_see_a_rows_own_target(rng):
    X, y = shops(rng, 2000, 5, noise=1.0)
    model = forest(oob_score=True, keep_targets=True).set_params(n_estimators=40)
    score = held_out_score(model, X, y)
    assert list(X.columns[model.is_target_encoded_]) == ["shop"]
    assert model.oob_score_ == pytest.approx(score, abs=0.06)
    low, high = model.predict_quantiles(X[8000:], [0.1, 0.9]).T
    assert 0.68 < np.mean((low <= y[8000:]) & (y[8000:] <= high)) < 0.88


def test_a_warm_start_from_a_pickle_gives_the_same_forest_and_score(rng):
    X, y = shops(rng, 300, 10)
    cold = forest(oob_score=True, max_samples=0.3).fit(X, y)
    warm = pickle.loads(pickle.dumps(clone(cold).set_params(n_estimators=15).fit(X, y)))
    warm.set_params(n_estimators=20, warm_start=True).fit(X, y)
    assert_same_model(warm, cold)
    assert warm.oob_score_ == cold.oob_score_


def test_training_rows_are_sent_to_the_leaves_that_counted_them(rng):
    X, y = shops(rng, 128, 20)
    X.loc[::9, "shop"] = None
    model = forest(bootstrap=False).set_params(n_estimators=2).fit(X, y)
    data = dataset(X, y)
    statistics = TargetStatistics(data, find_category_effects(data, 1))
    as_grown = statistics.to_statistic_splits(model._forest)

    def leaves_of(forest, data):
        with host_backend(1) as host:
            return host.find_leaves(forest.loaded_on(host), data.values)

    for number, leaves in enumerate(leaves_of(as_grown, statistics.widen_training_set(data)).T):
        nodes = as_grown.nodes(number)
        assert (nodes.feature == X.shape[1]).any()
        counts = np.bincount(leaves, minlength=len(nodes))
        np.testing.assert_array_equal(counts, nodes.n_rows * nodes.is_leaf)
    new_rows = statistics.widen_validation_set(data)
    np.testing.assert_array_equal(leaves_of(as_grown, new_rows), model.apply(X))


def test_an_unseen_category_is_predicted_as_an_average_one(rng):
    X, y = shops(rng, 300, 10)
    model = forest().fit(X, y)
    new = X.assign(shop=X.shop.where(np.zeros(len(X), bool)))
    assert model.predict(new).mean() == pytest.approx(y.mean(), abs=0.15)


def test_rows_of_no_weight_and_a_lazy_table_change_nothing(rng, monkeypatch):
    X, y = shops(rng, 300, 10)
    weights = np.arange(len(y)) % 4
    model = forest(bootstrap=False).set_params(n_estimators=2)
    without = clone(model).fit(X[weights > 0], y[weights > 0], weights[weights > 0])
    monkeypatch.setattr("gputrees.data.chunked.LEAST_VALUES", 1)
    assert isinstance(dataset(X, y).values, LazyMatrix)
    model.fit(X, np.where(weights > 0, y, 1e6), weights)
    np.testing.assert_array_equal(model.predict(X), without.predict(X))


def test_a_forest_learns_each_days_effect(rng):
    X, y = days(rng, 1500)
    exact = held_out_score(forest(max_bins=65_535), X, y)
    assert held_out_score(forest(), X, y) > exact - 0.02
    assert held_out_score(forest(max_bins=255), X, y) < exact - 0.2


@pytest.mark.parametrize(
    ("make", "fine"),
    [
        (lambda rng: days(rng, 1500, effect=0.15), ["day"]),
        (lambda rng: towns(rng, 200), ["north", "east"]),
        (smooth, []),
        (lambda rng: (X := smooth(rng)[0], X.x0.to_numpy() + rng.standard_cauchy(len(X))), []),
        (lambda rng: (smooth(rng)[0].round(2), np.arange(20_000.0)), []),
    ],
    ids=["days", "towns", "smooth", "outliers", "sorted targets"],
)
def test_only_columns_with_detail_get_more_bins(rng, make, fine):
    X, y = make(rng)
    max_bins = choose_max_bins(dataset(X, y), 255, X.shape[1], 1)
    assert list(X.columns[np.full(X.shape[1], max_bins) > 255]) == fine


@pytest.mark.parametrize("kind", ["RandomForestRegressor", "ExtraTreesRegressor"])
def test_deep_trees_get_the_bins_that_they_use_beside_rare_flags(rng, kind):
    X = np.c_[rng.normal(size=(8000, 2)), rng.random((8000, 20)) < 0.01]
    y = X[:, 0] + rng.normal(0, 1.5, len(X))
    model = getattr(gputrees, kind)(10, random_state=0)
    default, exact, coarse = (
        held_out_score(model.set_params(max_bins=bins), X, y) for bins in ("auto", 65_535, 255)
    )
    assert default > max(exact - 0.02, coarse + 0.02)


@pytest.mark.parametrize(
    ("n_continuous", "flag_rate", "depth", "gets_more"),
    [
        (2, 0.01, 13, True),
        (2, 0.5, 13, False),
        (2, 0.01, 8, False),
        (1, 0.01, 13, False),
        (6, 0, 13, False),
    ],
)
def test_only_deep_trees_with_little_else_to_split_get_more_bins(
    rng, n_continuous, flag_rate, depth, gets_more
):
    rare_counts = rng.integers(9, size=(4000, 20)) * (rng.random((4000, 20)) < flag_rate)
    X, trees = np.c_[rng.normal(size=(4000, n_continuous)), rare_counts], DeepTrees(depth, False)
    of_dense, of_sparse = (
        choose_max_bins(dataset(X, X[:, 0])._replace(values=table), 255, X.shape[1], 1, trees=trees)
        for table in (X, sparse.csc_array(X))
    )
    assert of_dense == of_sparse
    assert (of_dense > 255) == gets_more


def booster(**parameters):
    return gputrees.HistGradientBoostingRegressor(random_state=0, **parameters)


@pytest.mark.parametrize(
    ("shape", "least"),
    [
        ({"n_shops": 1500, "rows_each": 6}, 0.82),
        ({"n_shops": 400, "rows_each": 20, "effect": 0.15, "noise": 0.1}, 0.945),
        ({"n_shops": 500, "rows_each": 30, "slopes": True}, 0.75),
    ],
    ids=str,
)
def test_a_booster_learns_each_categorys_effect(rng, shape, least):
    assert held_out_score(booster(), *shops(rng, **shape)) > least


def test_a_robust_loss_learns_categories_despite_outliers(rng):
    X, y = shops(rng, 600, 10)
    y = np.where(np.arange(len(y)) < 20, 1e9, y)
    assert held_out_score(booster(loss="absolute_error"), X, y) > 0.75


def test_a_booster_is_validated_on_the_model_that_it_returns(rng, device):
    X, y = shops(rng, 200, 10)
    X.loc[::9, "shop"] = None
    model = booster(max_iter=5, device=device, monotonic_cst={"x0": 1}, interaction_cst=[[0, 4]])
    model.fit(X[:1500], y[:1500], X_val=X[1500:], y_val=y[1500:])
    half_squared_error = np.mean((model.predict(X[1500:]) - y[1500:]) ** 2) / 2
    assert -model.validation_score_[-1] == pytest.approx(half_squared_error)
    assert model.feature_importances_[4] > 0.5


def test_a_warm_start_gives_the_same_booster(rng):
    X, y = shops(rng, 200, 10)
    warm = booster(max_iter=4, warm_start=True).fit(X, y).set_params(max_iter=8).fit(X, y)
    assert_same_model(warm, booster(max_iter=8).fit(X, y))


def test_friedmans_booster_finds_single_days(rng):
    X, y = days(rng, 1500)
    y = y + 30 * np.isin(X.day, rng.choice(1500, 10))
    model = gputrees.GradientBoostingRegressor(random_state=0)
    assert held_out_score(model, X, y) > held_out_score(model.set_params(max_bins=255), X, y) + 0.3


@pytest.mark.gpu
@pytest.mark.parametrize("model", [forest().set_params(n_estimators=2), booster(max_iter=3)])
def test_a_table_on_a_gpu_gets_the_same_statistics(rng, model):
    X, y = shops(rng, 100, 12)
    assert_devices_agree(model.set_params(categorical_features=[4]), X.to_numpy(np.float32), y)
