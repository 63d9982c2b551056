"""Losses that the user writes: their scales, and what a fit says when they are wrong."""

import pickle

import numpy as np
import pytest
from sklearn.base import clone

import gputrees
from gputrees import (
    CustomLoss,
    GradientBoostingRegressor,
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
)
from tests.support.datasets import noisy_table

rng = np.random.default_rng(0)
WEIGHTS = rng.lognormal(size=2000)
X = rng.normal(size=(2000, 3))
MEANS = 100 * np.exp(X[:, 0])
CLAIMS = rng.poisson(MEANS / 50) * rng.gamma(10, 5, 2000)


def tweedie(y, raw):
    low, high = y * np.exp(-0.5 * raw), np.exp(0.5 * raw)
    return high - low, 0.5 * (low + high)


@pytest.mark.parametrize("n_classes", [0, 2, 3])
def test_a_users_function_can_stand_for_a_built_in_loss(n_classes, device):
    def derivatives(y, raw):
        if not n_classes:
            return raw - y, np.ones_like(y)
        if n_classes == 2:
            chance = 1 / (1 + np.exp(-raw))
            return chance - y, chance * (1 - chance)
        chances = np.exp(raw) / np.exp(raw).sum(axis=1, keepdims=True)
        return chances - (y[:, None] == range(3)), chances * (1 - chances)

    X, y = noisy_table(2000, 5, n_classes, n_values=100)
    estimator = HistGradientBoostingClassifier if n_classes else HistGradientBoostingRegressor
    built_in = estimator(max_iter=4, device=device).fit(X, y, WEIGHTS)
    custom = clone(built_in).set_params(loss=derivatives).fit(X, y, WEIGHTS)
    np.testing.assert_allclose(custom._raw_scores(X), built_in._raw_scores(X), atol=1e-8)


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        (lambda y, raw: raw - y, "must return"),
        (lambda y, raw: (raw - y, 1.0), "shape"),
        (lambda y, raw: (raw * np.nan, y * 0), "finite"),
        (lambda y, raw: (raw, y * 0 - 1), "not negative"),
        (lambda y, raw: (np.sign(raw - y), 0 * raw), "hessians are all 0"),
        (lambda y, raw: (np.exp(raw) * 0 * y, 1 + 0 * y), "gradients all vanish"),
    ],
    ids=range(6),
)
def test_a_bad_loss_function_is_refused(loss, message):
    with pytest.raises(ValueError, match=message):
        HistGradientBoostingRegressor(loss).fit(X, CLAIMS)


@pytest.mark.parametrize("estimator", [HistGradientBoostingRegressor, GradientBoostingRegressor])
def test_a_log_link_predicts_on_the_scale_of_y(estimator, tmp_path):
    model = estimator(loss=CustomLoss(tweedie, link="log"), max_depth=2)
    predicted = clone(model).fit(X, CLAIMS).predict(X)
    assert np.median(abs(predicted / MEANS - 1)) < 0.12
    model.fit(X, CLAIMS).save(tmp_path / "model")
    for restored in (gputrees.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(restored.predict(X), predicted)


def test_a_baseline_is_the_first_raw_score():
    def softmax(y, raw):
        return np.exp(raw) - (y[:, None] == range(3)), np.exp(raw)

    small = {"max_iter": 1, "learning_rate": 1e-9}
    model = HistGradientBoostingRegressor(CustomLoss(tweedie, "log", baseline=3), **small)
    np.testing.assert_allclose(model.fit(X, CLAIMS).predict(X), np.exp(3))
    model = HistGradientBoostingClassifier(CustomLoss(softmax, baseline=[-1, -2, -3]), **small)
    np.testing.assert_allclose(
        model.fit(X, np.arange(2000) % 3).decision_function(X)[0], [-1, -2, -3]
    )


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_loss_on_another_scale_is_not_silent():
    model = HistGradientBoostingRegressor(tweedie, max_iter=2)
    with pytest.warns(UserWarning, match="hardly depend on y.*link='log'"):
        model.fit(X, CLAIMS)
    with pytest.raises(ValueError, match=r"overflow.*link='log'"):
        model.fit(X, CLAIMS * 100)


def test_tiny_hessians_do_not_stop_every_split():
    def relative_error(y, raw):
        return (raw - y) / y**2, 1 / y**2

    y = 1e6 * (2 + np.tanh(X[:, 0]))
    assert HistGradientBoostingRegressor(relative_error, max_iter=40).fit(X, y).score(X, y) > 0.99


def test_bad_settings_are_refused():
    with pytest.raises(ValueError, match="link must be"):
        CustomLoss(tweedie, link="probit")
    with pytest.raises(ValueError, match="must be finite"):
        CustomLoss(tweedie, baseline=np.nan)
    with pytest.raises(ValueError, match="baseline has shape"):
        HistGradientBoostingRegressor(CustomLoss(tweedie, baseline=[1, 2])).fit(X, CLAIMS)
    with pytest.raises(ValueError, match="positive mean"):
        HistGradientBoostingRegressor(CustomLoss(tweedie, "log")).fit(X, -CLAIMS)
    with pytest.raises(ValueError, match="takes no link"):
        HistGradientBoostingClassifier(CustomLoss(tweedie, "log")).fit(X, CLAIMS > 0)
