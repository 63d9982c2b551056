"""Boosters that choose their own settings."""

import numpy as np
import pytest
from scipy.sparse import csc_array
from sklearn.base import clone
from sklearn.utils.estimator_checks import parametrize_with_checks

import gputrees
from benchmarks.hard_tables import shops
from gputrees import AutoBoostingClassifier, AutoBoostingRegressor
from gputrees.data.dataset import Dataset
from gputrees.training.boosting.search import FoldResult, ParameterSearch, Trial, draw_folds
from tests.support.assertions import assert_same_model

rng = np.random.default_rng(0)
X, X_new = rng.normal(size=(2, 300, 5))
y, y_new = (
    table[:, 0] + np.sin(2 * table[:, 1]) + 0.5 * rng.normal(size=300) for table in (X, X_new)
)


@pytest.fixture
def few_rounds(monkeypatch):
    monkeypatch.setattr(ParameterSearch, "_round_budget", lambda self, size: 24)


@parametrize_with_checks([AutoBoostingClassifier(), AutoBoostingRegressor()])
@pytest.mark.usefixtures("few_rounds")
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


def test_the_model_is_the_mean_of_the_chosen_boosters(tmp_path):
    weights, offsets = 50.0 * rng.integers(3, size=300), X[:, 2]
    model = AutoBoostingRegressor(random_state=0).fit(X, y + offsets, weights, offset=offsets)
    boosters = [
        gputrees.HistGradientBoostingRegressor(**params).fit(
            X, y + offsets, weights, offset=offsets
        )
        for params in model.chosen_params_
    ]
    assert len(boosters) > 1
    assert model.n_iter_ == sum(booster.n_iter_ for booster in boosters)
    expected = np.mean([booster.predict(X_new, offset=0) for booster in boosters], axis=0)
    np.testing.assert_allclose(model.predict(X_new, offset=0), expected, atol=1e-12)
    assert model.first_rounds(model.n_iter_ // 2).score(X_new, y_new, offset=0) > 0.6

    model.save(tmp_path / "model")
    restored = gputrees.load(tmp_path / "model")
    assert_same_model(restored, model)
    assert (restored.chosen_params_, restored.trials_) == (model.chosen_params_, model.trials_)


@pytest.mark.usefixtures("few_rounds")
def test_the_chosen_parameters_include_the_loss_and_the_constraints(tmp_path):
    model = AutoBoostingRegressor("tweedie", power=1.2, monotonic_cst=np.array([0, 0, 0, 0, 1]))
    model.fit(X[:40], np.exp(y[:40])).save(tmp_path / "model")
    [params] = gputrees.load(tmp_path / "model").chosen_params_
    booster = gputrees.HistGradientBoostingRegressor(**params).fit(X[:40], np.exp(y[:40]))
    np.testing.assert_array_equal(booster.predict(X), model.predict(X))


def test_it_beats_the_defaults_and_suits_the_trees_to_the_table():
    model = AutoBoostingRegressor(random_state=0).fit(X, y)
    default = gputrees.HistGradientBoostingRegressor().fit(X, y)
    assert model.score(X_new, y_new) > default.score(X_new, y_new) + 0.01
    assert model.chosen_params_[0]["max_leaf_nodes"] <= 5
    product = X[:, 0] * X[:, 1] * (X[:, 2] > 0)
    assert model.fit(X, product).chosen_params_[0]["max_leaf_nodes"] >= 5
    assert "Root mean squared error" in str(gputrees.explain.describe(model, X, product))


def test_small_leaves_learn_the_slopes_of_categories_of_few_rows():
    frame, targets = shops(np.random.default_rng(0), 200, 20, slopes=True)
    model = gputrees.HistGradientBoostingRegressor(max_leaf_nodes=5, max_iter=300, random_state=0)
    errors = []
    for size in (2, 10):
        model.set_params(min_samples_leaf=size).fit(frame[:2000], targets[:2000])
        errors.append(np.std(model.predict(frame[2000:]) - targets[2000:]))
    assert errors[0] < 0.9 * errors[1]


def test_validation_rows_decide():
    model = AutoBoostingRegressor(random_state=0).fit(X, y, X_val=X_new, y_val=-y_new)
    assert {trial["max_iter"] for trial in model.trials_} == {1}


@pytest.mark.usefixtures("few_rounds")
def test_classes_share_one_kind_of_tree_and_keep_their_constraints():
    labels = np.array(["low", "middle", "high"])[np.digitize(y, [-1, 1])]
    labels[0] = "once"
    model = AutoBoostingClassifier(interaction_cst="no_interactions", random_state=0).fit(X, labels)
    assert len({trial["multi_strategy"] for trial in model.trials_}) == 1
    assert model.score(X, labels) > 0.6
    for number in range(len(model._forest)):
        nodes = model._forest.structure(number)
        assert len(set(nodes.feature[~nodes.is_leaf])) <= 1


@pytest.mark.gpu
def test_devices_choose_alike(monkeypatch):
    monkeypatch.setattr(ParameterSearch, "_round_budget", lambda self, size: 4)
    model, rows = AutoBoostingRegressor(random_state=0), {"X_val": X_new, "y_val": y_new}
    on_cpu, on_gpu = (
        clone(model).set_params(device=device).fit(X, y, **rows) for device in ("cpu", "cuda")
    )
    assert on_gpu.trials_ == on_cpu.trials_
    assert_same_model(on_gpu, on_cpu)


def test_folds_leave_out_rows_of_no_weight_and_train_on_a_lone_class():
    labels, weights = np.repeat([0, 1, 2], [200, 99, 1]), np.arange(300) % 3
    folds = draw_folds(Dataset(X, None, labels[:, None], (3,), weights), 0)
    for training, validation in folds:
        assert sorted([*training, *validation]) == np.flatnonzero(weights).tolist()
        assert np.bincount(labels[validation]) == pytest.approx([26.5, 13.5], abs=0.5)
    held_out = np.concatenate([fold.validation for fold in folds])
    assert len(set(held_out)) == len(held_out) > 100


def leaked_rows(values, labels, originals):
    """In each fold, the held-out rows whose original is trained on, or another copy of it."""
    folds = draw_folds(Dataset(values, None, labels[:, None], (labels.max() + 1,), None), 0)
    assert all(set(labels[training]) == set(labels) for training, _ in folds)
    return [np.isin(originals[held], originals[training]).sum() for training, held in folds]


@pytest.mark.parametrize("table", [np.asarray, csc_array])
def test_oversampled_rows_stay_in_one_fold(table):
    labels = np.repeat([0, 1, 2], [269, 30, 1])
    rows = np.append(np.arange(300), np.tile(np.arange(269, 300), 8))
    assert leaked_rows(table(np.where(X > 2, np.nan, X)[rows]), labels[rows], rows) == [0, 0, 0]


def test_rows_that_are_equal_by_chance_keep_their_random_folds():
    categories = np.random.default_rng(0).integers(4, size=(900, 3))
    one_hot, combinations = np.eye(4)[categories].reshape(900, -1), categories @ [1, 4, 16]
    assert min(leaked_rows(one_hot, combinations % 3, combinations)) > 170
    repeated = np.arange(900) % 300  # and measured anew each time
    assert min(leaked_rows(X[repeated], categories[:, 0], repeated)) > 150
    mostly_first = np.append(np.arange(300), np.zeros(600, int))
    assert min(leaked_rows(X[mostly_first], mostly_first % 2, mostly_first)) > 100


def test_a_large_table_is_sampled_unless_its_second_class_is_rare():
    for n_rare, n_rows in ((100_000, 50_000), (500, 200_000)):
        labels = np.arange(200_000)[:, None] < n_rare
        folds = draw_folds(Dataset(labels, None, labels, (2,), None), 0)
        assert sum(map(len, folds[0])) == n_rows


def test_one_lucky_fold_does_not_set_the_rounds():
    overfits, lucky = np.array([3, 2, 1, 1.1, 1.2]), np.linspace(3, 0, 100)
    results = [FoldResult(curve, np.ones(1)) for curve in (overfits, overfits, lucky)]
    assert Trial.of({}, results).n_rounds == 2


@pytest.mark.usefixtures("few_rounds")
def test_a_rate_does_not_depend_on_the_unit_of_exposure():
    counts = np.random.default_rng(1).poisson(np.exp(X[:, 0]))
    model = AutoBoostingRegressor("poisson", random_state=0)
    expected = model.fit(X, counts).predict(X_new)
    model.fit(X, counts / 2**16, np.full(300, 2**16))
    np.testing.assert_allclose(model.predict(X_new) * 2**16, expected, rtol=1e-3)


@pytest.mark.usefixtures("few_rounds")
def test_one_heavy_row_does_not_stop_the_others_from_being_learned():
    model = AutoBoostingRegressor(random_state=0).fit(X, y, np.append(1e9, np.ones(299)))
    assert model.score(X_new, y_new) > 0.4
