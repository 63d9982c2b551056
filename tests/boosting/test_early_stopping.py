"""What boosting watches, holds out and starts from, with awkward data and warm starts."""

import numpy as np
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression

from gputrees import (
    GradientBoostingClassifier,
    GradientBoostingRegressor,
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
)

rng = np.random.default_rng(0)
X = rng.normal(size=(1000, 4))
y = 2 * X[:, 0] + X[:, 1] ** 2 + 0.3 * rng.normal(size=1000)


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
    model.set_params(n_estimators=40, n_iter_no_change=5).fit(X, y)
    assert len(model.train_score_) == len(model.validation_score_) == model.n_estimators_ == 40
    assert np.isnan(model.validation_score_[:29]).all()
    assert np.isfinite(model.validation_score_[29:]).all()


@pytest.mark.parametrize("change", [{"loss": "absolute_error"}, {"quantile": 0.2}])
def test_a_warm_start_keeps_its_loss(change):
    model = HistGradientBoostingRegressor("quantile", quantile=0.1, max_iter=2, warm_start=True)
    with pytest.raises(ValueError, match="cannot change the loss"):
        model.fit(X, y).set_params(max_iter=4, **change).fit(X, y)


def test_tol_is_in_the_units_of_the_reported_score():
    model = GradientBoostingRegressor(n_iter_no_change=1, tol=0.1, random_state=0).fit(X, y)
    gains = -np.diff(model.validation_score_)
    assert gains[-1] <= 0.1 < gains[:-1].min()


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


def test_a_loss_without_curvature_is_refused():
    model = HistGradientBoostingRegressor(lambda y, raw: (np.sign(raw - y), 0 * raw))
    with pytest.raises(ValueError, match="hessians are all 0"):
        model.fit(X, y)


def test_a_large_table_holds_out_each_class_in_proportion():
    y = np.repeat([0, 1, 2, 3], [50_000, 9000, 998, 2])
    model = HistGradientBoostingClassifier(random_state=0)
    data = model._read_data(np.zeros((len(y), 1)), y, None)
    model._begin(data, False)
    kept, held = model._hold_out(data, 0.1)
    np.testing.assert_array_equal(np.sort(np.r_[kept, held]), np.arange(len(y)))
    assert np.bincount(y[held], minlength=4).tolist() == [5000, 900, 100, 0]
    assert len(set(np.diff(held))) > 20
