"""Neither bins nor an early end to growth may cost accuracy."""

import numpy as np
import pytest

from tests.pitfalls.kinds import (
    boosters,
    column,
    every_kind,
    forests,
    one_full_tree,
    predictor,
    regressors,
    unboosted,
)
from tests.support.estimators import BOOSTERS, classifier, regressor


@every_kind
@pytest.mark.usefixtures("no_change_of_tier")
def test_three_rare_values_among_a_million(kind, device):
    x = np.zeros(1_000_000, np.float32)
    x[[5, 400_000, 999_999]] = 1
    model = one_full_tree(predictor(kind, device=device)).fit(column(x), x)
    slack = 1e-6 if kind in BOOSTERS else 0
    assert model.predict([[0], [1]]) == pytest.approx([0, 1], abs=slack, rel=0)


@every_kind
def test_each_of_200_categories_keeps_a_bin_beside_a_crowded_one(kind, device):
    x = np.r_[np.arange(200), np.full(50_000, 100)]
    model = one_full_tree(predictor(kind, device=device, max_bins=200)).fit(column(x), x % 2)
    np.testing.assert_allclose(model.predict(column(x[:200])), x[:200] % 2, atol=1e-9)


@regressors
@pytest.mark.parametrize("bins", [{}, {"max_bins": 255}], ids=str)
def test_a_heavy_tail_keeps_its_own_bins(kind, bins, device):
    x, fresh = np.random.default_rng(0).lognormal(0, 2, (2, 50_000))
    fresh = fresh[fresh <= x.max()]
    model = regressor(kind, device=device, **bins).fit(column(x), x)
    assert model.score(column(fresh), fresh) >= 0.95


def test_a_mostly_zero_column_spends_its_bins_on_the_rest(device):
    rng = np.random.default_rng(0)
    x = np.r_[np.zeros(49_000), rng.lognormal(0, 3, 1000)]
    y = np.sin(2 * np.log(x + 1e-9))
    tree = regressor("DecisionTree", device=device, max_bins=255).fit(column(x), y)
    assert tree.score(column(x[-1000:]), y[-1000:]) > 0.95


@unboosted
def test_a_tree_has_no_hidden_limits(kind, device):
    rng, n_rows = np.random.default_rng(0), 20_000 if device == "cpu" else 2000
    problems = [
        (rng.integers(0, 100, (n_rows, 10)), rng.integers(0, 2, n_rows)),
        (column(np.arange(6)), np.arange(6) % 2),
        ([[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]),  # the first split gains nothing
    ]
    for X, y in problems:
        assert one_full_tree(classifier(kind, device=device)).fit(X, y).score(X, y) == 1


@forests
def test_features_are_drawn_until_one_can_split(kind, device):
    X, y = np.zeros((200, 100)), np.arange(200) % 2
    X[:, 57] = y
    forest = classifier(kind, device=device, max_features=1).fit(X, y)
    np.testing.assert_array_equal(forest.predict_proba(X), np.eye(2)[y])


@boosters
def test_a_node_that_draws_only_constant_features_does_not_end_boosting(kind, device):
    X, y = np.zeros((200, 100)), np.arange(200) % 2
    X[:, 57] = y
    assert classifier(kind, device=device, max_features=0.5).fit(X, y).score(X, y) == 1
