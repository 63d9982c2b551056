"""Quantile regression forests."""

from unittest import mock

import numpy as np
import pytest

from gputrees.model import quantiles
from tests.support.datasets import noisy_table
from tests.support.estimators import KINDS, regressor

FRACTIONS = [0, 0.123, 0.567, 1]


@pytest.fixture(params=["pooled", "searched"])
def method(request, monkeypatch):
    """Every query takes this way, whatever the size of its leaves."""
    is_searched = request.param == "searched"
    monkeypatch.setattr(quantiles, "_POOLED_ROWS", 0 if is_searched else 10**9)
    monkeypatch.setattr(quantiles, "_POOLED_ROWS_PER_QUANTILE", 0)
    with mock.patch.object(quantiles, "search_quantiles", wraps=quantiles.search_quantiles) as spy:
        yield
    assert spy.called == is_searched


def naive_quantiles(leaves, training_leaves, y, weights, left_out=()):
    together = (training_leaves == leaves) * weights[:, None]
    votes = (together / together.sum(axis=0)).sum(axis=1)
    votes[list(left_out)] = 0
    return np.quantile(y[votes > 0], FRACTIONS, 0, method="inverted_cdf", weights=votes[votes > 0])


@pytest.mark.usefixtures("method")
@pytest.mark.parametrize("kind", KINDS[1:])
def test_quantiles_are_those_of_the_weighted_neighbors(kind, device):
    X, y = noisy_table(320, 3, 0)
    (X, fresh), y, weights = np.split(X, [300]), np.c_[y, -y.round()][:300], np.arange(300) % 4 / 3
    forest = regressor(kind, min_samples_leaf=4, keep_targets=True, device=device)
    found = forest.fit(X, y, weights).predict_quantiles(fresh, FRACTIONS)
    assert found.shape == (20, 2, 4)
    for row, leaves in enumerate(forest.apply(fresh)):
        expected = naive_quantiles(leaves, forest.apply(X), y, weights)
        np.testing.assert_array_equal(found[row], expected.T)


def test_a_leaf_with_most_of_the_rows_is_not_pooled_for_each_query():
    X, _ = noisy_table(2000, 3, 0)
    y = np.where(X[:, 0] > 1, abs(X[:, 1]), 0)
    forest = regressor("RandomForest", min_samples_leaf=5, keep_targets=True).fit(X, y)
    with mock.patch.object(quantiles, "pool_quantiles", wraps=quantiles.pool_quantiles) as spy:
        found = forest.predict_quantiles(X, FRACTIONS)
    assert 0 < sum(len(call.args[2]) for call in spy.call_args_list) <= np.count_nonzero(y)
    for row in range(0, 2000, 50):
        expected = naive_quantiles(forest.apply(X[[row]]), forest.apply(X), y, np.ones(2000))
        np.testing.assert_array_equal(found[row], expected)


@pytest.mark.usefixtures("method")
def test_a_constraint_that_never_binds_averages_the_neighbors_quantiles():
    X, y = noisy_table(150, 3, 0)
    X[:, 2], weights = 0, 1 + np.random.default_rng(0).random(150)
    forest = regressor(
        "RandomForest", min_samples_leaf=4, keep_targets=True, monotonic_cst=[0, 0, 1]
    ).fit(X, y, weights)
    leaves = forest.apply(X)
    of_rows = [naive_quantiles(leaves[row], leaves, y, weights, [row]) for row in range(150)]
    together = (leaves == leaves[0]) * weights[:, None]
    expected = (together / together.sum(axis=0)).mean(axis=1) @ of_rows
    np.testing.assert_allclose(forest.predict_quantiles(X[:1], FRACTIONS)[0], expected)


@pytest.mark.parametrize("kind", KINDS[1:])
@pytest.mark.parametrize("min_samples_leaf", [1, 10])
def test_quantiles_keep_the_constraints_and_never_cross(kind, min_samples_leaf, monkeypatch):
    monkeypatch.setattr(quantiles, "_MOST_NODE_VALUES", 2000)
    X, y = noisy_table(500, 3, 0, missing=0.05)
    forest = regressor(
        kind, min_samples_leaf=min_samples_leaf, keep_targets=True, monotonic_cst=[1, -1, 0]
    ).fit(X, y)
    found = forest.predict_quantiles(X, FRACTIONS)
    assert (np.diff(found) >= 0).all()
    for step in ([0.01, 0, 0], [1, 0, 0], [0, -0.3, 0]):
        assert (forest.predict_quantiles(X + step, FRACTIONS) >= found).all()


def test_constrained_intervals_widen_with_the_noise_and_cover_it():
    rng = np.random.default_rng(0)
    X = rng.uniform(1, 10, (4000, 2))
    y = 3 * X[:, 0] + X[:, 0] * rng.normal(size=4000)
    forest = regressor(
        "RandomForest",
        n_estimators=20,
        min_samples_leaf=10,
        keep_targets=True,
        monotonic_cst=[1, 0],
    ).fit(X[:2000], y[:2000])
    low, high = forest.predict_quantiles(X[2000:], [0.1, 0.9]).T
    is_inside, is_quiet = (low <= y[2000:]) & (y[2000:] <= high), X[2000:, 0] < 4
    assert [is_inside[is_quiet].mean(), is_inside[~is_quiet].mean()] == pytest.approx(
        [0.8, 0.8], abs=0.06
    )


def test_quantiles_are_opt_in():
    X, y = noisy_table(50, 2, 0)
    forest = regressor("RandomForest").fit(X, y)
    with pytest.raises(ValueError, match="keep_targets=True"):
        forest.predict_quantiles(X, 0.5)
    assert forest.set_params(keep_targets=True).fit(X, y).predict_quantiles(X, 0.5).shape == (50,)
    with pytest.raises(ValueError, match="from 0 to 1"):
        forest.predict_quantiles(X, [5, 95])
