"""What boosting watches, holds out and starts from, with awkward data and warm starts."""

import numpy as np
import pytest
import sklearn.ensemble
from sklearn.base import clone
from sklearn.linear_model import LinearRegression, LogisticRegression

import gputrees
from gputrees import (
    GradientBoostingClassifier,
    GradientBoostingRegressor,
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
)
from gputrees.data.dataset import Dataset
from gputrees.training.boosting.holdout import hold_out
from gputrees.training.boosting.local import LocalRounds
from tests.support.assertions import assert_same_model

rng = np.random.default_rng(0)
X = rng.normal(size=(1000, 4))
y = 2 * X[:, 0] + X[:, 1] ** 2 + 0.3 * rng.normal(size=1000)
noisy = y + 3 * rng.normal(size=1000)


def stopping(family, kind, n_rounds=200, **parameters):
    """A booster that soon overfits `noisy`, and the name of its number of rounds."""
    parameters = {"learning_rate": 0.3, "n_iter_no_change": 5, "random_state": 0} | parameters
    if family == "Hist":
        estimator = getattr(gputrees, f"HistGradientBoosting{kind}")
        return estimator(max_iter=n_rounds, early_stopping=True, **parameters), "max_iter"
    estimator = getattr(gputrees, f"GradientBoosting{kind}")
    return estimator(n_estimators=n_rounds, **parameters), "n_estimators"


def rounds_in(model):
    return len(list(model.staged_predict(X[:1])))


@pytest.mark.parametrize("family", ["Hist", ""])
@pytest.mark.parametrize(("kind", "targets"), [("Regressor", noisy), ("Classifier", noisy // 9)])
def test_the_model_ends_at_its_best_round(family, kind, targets):
    model, name = stopping(family, kind)
    full = clone(model).set_params(keep_best=False).fit(X, targets)
    losses = -full.validation_score_[1:] if family else full.validation_score_
    best = np.argmin(losses) + 1
    assert model.fit(X, targets).best_iteration_ == full.best_iteration_ == best < rounds_in(full)
    assert rounds_in(model) == (model.n_iter_ if family else model.n_estimators_) == best
    np.testing.assert_array_equal(
        model.validation_score_, full.validation_score_[: best + bool(family)]
    )
    np.testing.assert_array_equal(model.predict(X), list(full.staged_predict(X))[best - 1])
    assert_same_model(clone(model).set_params(**{name: best + 2}).fit(X, targets), model)
    warm = clone(model).set_params(warm_start=True)
    for n_rounds in (2, best + 2, 100, 200):
        warm.set_params(**{name: n_rounds}).fit(X, targets)
    assert_same_model(warm, model)


def test_without_keep_best_it_stops_where_scikit_learn_does():
    parameters = {"early_stopping": True, "random_state": 0}
    ours = HistGradientBoostingClassifier(keep_best=False, **parameters)
    theirs = sklearn.ensemble.HistGradientBoostingClassifier(**parameters)
    assert ours.fit(X.round(1), noisy > 0).n_iter_ == theirs.fit(X.round(1), noisy > 0).n_iter_ < 99


def test_a_model_has_a_round_though_none_helps_and_a_warm_start_loses_none():
    model = HistGradientBoostingRegressor(warm_start=True).fit(X, y, X_val=X, y_val=-y)
    assert model.n_iter_ == model.best_iteration_ == 1
    assert model.set_params(max_iter=7, early_stopping=False).fit(X, y).best_iteration_ is None
    model.set_params(max_iter=50, early_stopping=True).fit(X, y, X_val=X, y_val=-y)
    assert model.n_iter_ == model.best_iteration_ == 7


@pytest.mark.parametrize("keep_best", [True, False])
def test_a_device_that_runs_ahead_gives_the_same_model(keep_best, monkeypatch):
    model = stopping("Hist", "Classifier", keep_best=keep_best, device="cpu")[0]
    expected, batches, grow = clone(model).fit(X, noisy // 9), [], LocalRounds.grow_rounds

    def grow_rounds(self, numbers, watch_losses):
        batches.append(len(numbers))
        return grow(self, numbers, watch_losses)

    for name, value in {"rounds_per_call": 16, "may_overshoot": True}.items():
        fixed = property(lambda self, value=value: value, lambda self, other: None)
        monkeypatch.setattr(LocalRounds, name, fixed)
    monkeypatch.setattr(LocalRounds, "grow_rounds", grow_rounds)
    assert_same_model(model.fit(X, noisy // 9), expected)
    np.testing.assert_array_equal(model.validation_score_, expected.validation_score_)
    assert set(batches) == {16}


@pytest.mark.parametrize("family", ["Hist", ""])
@pytest.mark.parametrize("loss", ["squared_error", "absolute_error", "huber", "poisson", "gamma"])
def test_the_units_of_y_and_of_the_weights_do_not_matter(family, loss):
    model = stopping(family, "Regressor", loss=loss, tol=0.02, keep_best=False)[0]
    targets, weights = np.exp(y / 4), 1.0 + np.arange(1000) % 3
    expected = clone(model).fit(X, targets, weights)
    assert 8 < rounds_in(expected) < 60
    for unit, weight_unit in ((2.0**-30, 2.0**20), (2.0**30, 2.0**-40)):
        model.fit(X, targets * unit, weights * weight_unit)
        assert rounds_in(model) == rounds_in(expected)
        np.testing.assert_allclose(model.predict(X) / unit, expected.predict(X), rtol=1e-6)


def test_the_unit_of_a_scorer_does_not_matter():
    model = stopping("Hist", "Regressor", scoring="neg_mean_squared_error")[0]
    assert model.fit(X, y * 2.0**-20).n_iter_ == model.fit(X, y).n_iter_ > 8


def test_a_small_error_is_still_worth_reducing():
    model = stopping("", "Regressor")[0]
    targets = 1000 * (X[:, 2] > 0) + y  # y is a 50,000th of the variance
    values = np.c_[X[:, :2], X[:, 2] > 0]
    assert np.std(model.fit(values, targets).predict(values) - targets) < 0.5


def test_a_narrower_huber_loss_does_not_pass_for_a_lower_one():
    model = HistGradientBoostingRegressor("huber", learning_rate=0.3, min_samples_leaf=2)
    assert model.fit(X[:500], noisy[:500], X_val=X[500:], y_val=noisy[500:]).n_iter_ < 10


@pytest.mark.parametrize("class_weight", ["balanced", {False: 0.625, True: 2.5}])
def test_class_weight_weighs_the_validation_rows(class_weight):
    labels = noisy[:600] > np.sort(noisy[:600])[479]  # a fifth
    rows = {"X": X[:600], "y": labels, "X_val": X[600:], "y_val": noisy[600:] > 1}
    factors, val_factors = (np.where(rows[name], 2.5, 0.625) for name in ("y", "y_val"))
    weights, val_weights = (1.0 + np.arange(n_rows) % 3 for n_rows in (600, 400))

    def scores(class_weight, weights, val_weights):
        model = HistGradientBoostingClassifier(class_weight=class_weight)
        model.fit(**rows, sample_weight=weights, sample_weight_val=val_weights)
        return model.validation_score_.tolist()

    expected = scores(None, factors, val_factors)
    assert scores(class_weight, None, None) == scores(class_weight, None, val_factors) == expected
    expected = scores(None, factors * weights, val_factors * val_weights)
    assert scores(class_weight, weights, val_weights) == expected


@pytest.mark.parametrize("labels", [np.arange(20_002) % 3, np.arange(20_002) == 7])
def test_the_scored_sample_has_every_class(labels):
    values = np.random.default_rng(1).normal(size=(len(labels), 2))
    model = HistGradientBoostingClassifier(
        max_iter=2, scoring="neg_log_loss", validation_fraction=None, random_state=0
    )
    assert np.isfinite(model.fit(values, labels).train_score_).all()


def test_a_warm_start_on_other_targets_forgets_the_old_scores():
    model = GradientBoostingRegressor(
        n_estimators=30, warm_start=True, n_iter_no_change=5, random_state=0
    ).fit(X, y)
    other = y + 5 * X[:, 2]
    assert model.set_params(n_estimators=300).fit(X, other).score(X, other) > 0.98


def test_scores_have_an_entry_for_each_round_when_watching_starts_late():
    model = GradientBoostingRegressor(n_estimators=30, warm_start=True, random_state=0).fit(X, y)
    model.set_params(n_estimators=40, n_iter_no_change=5, keep_best=False).fit(X, y)
    assert len(model.train_score_) == len(model.validation_score_) == model.n_estimators_ == 40
    assert np.isnan(model.validation_score_[:29]).all()
    assert np.isfinite(model.validation_score_[29:]).all()


@pytest.mark.parametrize("change", [{"loss": "absolute_error"}, {"quantile": 0.2}])
def test_a_warm_start_keeps_its_loss(change):
    model = HistGradientBoostingRegressor("quantile", quantile=0.1, max_iter=2, warm_start=True)
    with pytest.raises(ValueError, match="cannot change the loss"):
        model.fit(X, y).set_params(max_iter=4, **change).fit(X, y)


def test_a_classifiers_tol_is_in_the_units_of_the_reported_score():
    model = GradientBoostingClassifier(n_iter_no_change=1, tol=0.03, random_state=0).fit(X, y > 1)
    gains = -np.diff(model.validation_score_)
    assert gains[-1] <= 0.03 < gains[:-1].min()


@pytest.mark.parametrize("seed", range(6))
def test_few_weighted_rows_are_shared_between_both_parts(seed):
    model = HistGradientBoostingRegressor(early_stopping=True, max_iter=2, random_state=seed)
    assert np.isfinite(model.fit(X, y, np.arange(1000) < 5).validation_score_).all()


@pytest.mark.parametrize("seed", range(4))
def test_init_may_miss_a_rare_class(seed):
    labels = np.digitize(y, [0, 2]) + 1
    labels[0] = 0
    model = GradientBoostingClassifier(
        n_estimators=3,
        init=LogisticRegression(),
        n_iter_no_change=2,
        validation_fraction=0.5,
        random_state=seed,
    )
    assert model.fit(X, labels).score(X, labels) > 0.7


def test_init_must_predict_positive_rates():
    counts = np.random.default_rng(1).poisson(np.exp(X[:, 0]))
    with pytest.raises(ValueError, match="must predict a positive number"):
        GradientBoostingRegressor(loss="poisson", init=LinearRegression()).fit(X, counts)


@pytest.mark.parametrize("loss", ["poisson", "gamma"])
def test_validation_targets_are_held_to_the_domain(loss):
    with pytest.raises(ValueError, match=f"loss='{loss}' requires"):
        HistGradientBoostingRegressor(loss).fit(X, np.exp(X[:, 0]), X_val=X, y_val=y)


def test_a_large_table_holds_out_each_class_in_proportion(monkeypatch):
    monkeypatch.delattr("gputrees.training.boosting.holdout.train_test_split")
    y = np.repeat([0, 1, 2, 3], [50_000, 9000, 998, 2])
    kept, held = hold_out(Dataset(None, None, y[:, None], (4,), None), 0.1, 0)
    np.testing.assert_array_equal(np.sort(np.r_[kept, held]), np.arange(len(y)))
    assert np.bincount(y[held], minlength=4).tolist() == [5000, 900, 100, 0]
    assert len(set(np.diff(held))) > 20
