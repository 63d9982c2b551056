"""Thresholds that vary from tree to tree."""

import numpy as np
import pytest

from gputrees import HistGradientBoostingRegressor

rng = np.random.default_rng(0)
X = rng.random((400, 3))


def first_split(y, **parameters):
    model = HistGradientBoostingRegressor(max_iter=1, max_depth=1, **parameters).fit(X, y)
    return model, model._forest.tree(0).splits[1]


def test_thresholds_spread_along_a_slope_and_keep_their_true_gains():
    y, thresholds = X[:, 0], []
    for seed in range(12):
        _, split = first_split(y, split_randomness=50, random_state=seed)
        is_left = y <= split["threshold"]
        left = is_left.sum() * y[is_left].var() + (~is_left).sum() * y[~is_left].var()
        assert split["gain"] == pytest.approx(len(y) * y.var() - left, rel=1e-5)
        thresholds.append(split["threshold"])
    assert np.std(thresholds) > 0.1
    assert first_split(y)[1]["threshold"] == pytest.approx(0.5, abs=0.05)


def test_a_step_and_a_rare_flag_are_still_learned():
    values = np.c_[X, np.arange(400) % 40 == 0]
    y = (X[:, 0] > 0.3) + 2.0 * values[:, 3]
    model = HistGradientBoostingRegressor(split_randomness=50, min_samples_leaf=2, random_state=0)
    assert model.fit(values[:300], y[:300]).score(values[300:], y[300:]) > 0.95
