"""Permutation importance equals scikit-learn's, however the walks are spared."""

from unittest import mock

import numpy as np
import pytest
from scipy import sparse
from sklearn import inspection

import gputrees
from gputrees.explain import permutation_importance
from gputrees.kernels.cpu.predict import shallow_changes
from tests.support.datasets import messy_frame, noisy_table
from tests.support.estimators import MODELS, fit_model


def assert_as_sklearn(model, X, y, dense=None, **options):
    ours = permutation_importance(model, X, y, random_state=0, **options)
    theirs = inspection.permutation_importance(
        model, X if dense is None else dense, y, random_state=0, **options
    )
    assert abs(theirs.importances).max() > 0
    np.testing.assert_allclose(ours.importances, theirs.importances, atol=1e-9)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("is_converted", [False, True])
def test_on_a_frame(name, is_converted, request):
    if is_converted:
        request.getfixturevalue("always_converted")
    frame, y = messy_frame()
    model, y = fit_model(name, frame, y)
    assert_as_sklearn(model, frame, y, n_repeats=2)


@pytest.mark.parametrize("name", MODELS)
def test_on_converted_trees(name, always_converted, monkeypatch):
    shallow = mock.Mock(wraps=shallow_changes.find_shallow_changes)
    monkeypatch.setattr(shallow_changes, "find_shallow_changes", shallow)
    X, y = noisy_table(1500, 5, 0, missing=0.05)
    model, y = fit_model(name, X, y)
    assert_as_sklearn(model, X[:700], y[:700], n_repeats=3)
    if "booster" in name or name in ("voting forest", "extra trees"):  # the others vary in size
        assert shallow.called == ("booster" in name)


@pytest.mark.parametrize("name", ["forest", "multiclass booster"])
def test_with_a_scorer_and_weights(name):
    X, y = noisy_table(300, 4, 0)
    model, y = fit_model(name, X, y)
    assert_as_sklearn(model, X, y, scoring="balanced_accuracy", sample_weight=np.arange(300) % 3)
    assert_as_sklearn(model, X, y, scoring=lambda fitted, X, y: fitted.predict_proba(X)[:, 0].std())


def test_sparse_rows_several_outputs_many_repeats_and_little_memory(monkeypatch):
    monkeypatch.setattr("gputrees.kernels.cpu.predict.permutation._CHANGES_AT_ONCE", 1)
    X, y = noisy_table(80, 3, 0, n_values=4)
    y = np.c_[y, X[:, 2]]
    forest = gputrees.RandomForestRegressor(3, random_state=0).fit(X, y)
    assert_as_sklearn(forest, sparse.csc_array(X), y, dense=X, n_repeats=70)


def test_out_of_bag_is_the_fall_in_the_out_of_bag_score():
    X, y = noisy_table(300, 3, 0)
    forest = gputrees.RandomForestRegressor(30, oob_score=True, random_state=0).fit(X, y)
    unseen = np.array([~np.isin(np.arange(300), rows) for rows in forest.estimators_samples_])

    def score(model, X, y):
        votes = np.array([tree.predict(X) for tree in model.estimators_])
        return 1 - np.mean(((votes * unseen).sum(axis=0) / unseen.sum(axis=0) - y) ** 2) / y.var()

    ours = permutation_importance(forest, X, y, random_state=0, out_of_bag=True)
    theirs = inspection.permutation_importance(forest, X, y, random_state=0, scoring=score)
    np.testing.assert_allclose(ours.importances, theirs.importances, atol=1e-9)
    assert forest.feature_importances_[2] > 0.03 > 0.01 > ours.importances_mean[2]
    with pytest.raises(ValueError, match="training rows"):
        permutation_importance(forest, X[::-1], y[::-1], out_of_bag=True)


def test_out_of_bag_refuses_categories_that_were_ranked_by_the_target():
    X, y = np.c_[np.arange(3000) % 300, np.arange(3000) % 7], np.sin(np.arange(3000) % 300)
    forest = gputrees.RandomForestRegressor(2, categorical_features=[0]).fit(X, y)
    with pytest.raises(ValueError, match=r"flatter \['x0'\]"):
        permutation_importance(forest, X, y, out_of_bag=True)
