"""Tweedie's loss, offsets and raw scores."""

import numpy as np
import pytest
import sklearn
from scipy.special import expit, softmax
from sklearn.metrics import mean_tweedie_deviance
from sklearn.model_selection import KFold, cross_val_score

import gputrees
from gputrees import (
    CustomLoss,
    GradientBoostingRegressor,
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
)
from tests.support.datasets import noisy_table


def regressor(loss="poisson", **parameters):
    defaults = {"max_iter": 10, "max_leaf_nodes": 6, "random_state": 0}
    return HistGradientBoostingRegressor(loss, **defaults | parameters)


def policies(n_rows=1000, seed=0):
    """Rows, their numbers of claims, the amounts of those, and their exposures."""
    rng = np.random.default_rng(seed)
    X, exposure = rng.normal(size=(n_rows, 3)), np.exp(rng.uniform(-3, 1, n_rows))
    counts = rng.poisson(exposure * np.exp(0.7 * X[:, 0]))
    return X, counts, rng.gamma(2.0 * counts), exposure


@pytest.mark.parametrize("power", [1.1, 1.5, 1.9])
def test_tweedie_follows_its_textbook_derivatives_and_deviance(power, device):
    def derivatives(y, raw):
        mean = np.exp(raw)
        hessian = (2 - power) * mean ** (2 - power) + (power - 1) * y * mean ** (1 - power)
        return (mean - y) * mean ** (1 - power), hessian

    X, _, y, _ = policies()
    model = regressor("tweedie", power=power, device=device).fit(X, y, X_val=X, y_val=y)
    written_out = regressor(CustomLoss(derivatives, link="log")).fit(X, y)
    np.testing.assert_allclose(model.predict(X), written_out.predict(X), rtol=1e-6)
    np.testing.assert_allclose(model.predict_raw(X), np.log(model.predict(X)), atol=1e-12)
    deviances = [mean_tweedie_deviance(y, stage, power=power) for stage in model.staged_predict(X)]
    np.testing.assert_allclose(np.diff(deviances), -2 * np.diff(model.train_score_[1:]), rtol=1e-6)


@pytest.mark.parametrize(("power", "loss"), [(1, "poisson"), (2.0, "gamma")])
def test_the_ends_of_tweedies_range_are_poisson_and_gamma(power, loss):
    X, _, y, _ = policies()
    ours, named = (m.fit(X, y + 1) for m in (regressor("tweedie", power=power), regressor(loss)))
    np.testing.assert_array_equal(ours.predict(X), named.predict(X))


def test_tweedie_ignores_the_unit_of_y_and_refuses_what_it_cannot_fit():
    X, _, y, _ = policies()
    usual, tiny = (regressor("tweedie").fit(X, y * unit).predict(X) / unit for unit in (1, 1e-12))
    np.testing.assert_allclose(tiny, usual, rtol=1e-5)
    for power, targets in ((1.5, y - 1), (1.5, 0 * y), (2, y), (2.5, y + 1)):
        with pytest.raises(ValueError, match=r"tweedie|power"):
            regressor("tweedie", power=power).fit(X, targets)


@pytest.mark.parametrize(("loss", "power"), [("poisson", 1), ("tweedie", 1.5), ("gamma", 2)])
def test_a_log_exposure_is_the_same_as_weighted_rates(loss, power, device):
    X, _, y, exposure = policies()
    y = y + (loss == "gamma")
    model = regressor(loss, device=device).fit(X, y, offset=np.log(exposure))
    rates = regressor(loss).fit(X, y / exposure, exposure ** (2 - power)).predict(X)
    np.testing.assert_allclose(model.predict(X, offset=0), rates, rtol=1e-5)
    np.testing.assert_allclose(model.predict(X, offset=np.log(exposure)), rates * exposure, 1e-5)
    np.testing.assert_allclose(model.with_offset(np.log(2)).predict(X), 2 * rates, rtol=1e-5)


@pytest.mark.parametrize("kind", [HistGradientBoostingRegressor, GradientBoostingRegressor])
@pytest.mark.parametrize("loss", ["squared_error", "absolute_error"])
def test_without_a_link_an_offset_is_subtracted_from_y(kind, loss):
    X, y = noisy_table(300, 3, 0)
    y, offset = np.rint(8 * y), np.random.default_rng(0).integers(-99, 99, 300)
    model = kind(loss=loss, max_depth=2, n_iter_no_change=2, random_state=0)
    model.set_params(**{"early_stopping": True} if hasattr(model, "early_stopping") else {})
    expected = model.fit(X, y).predict(X) + offset
    predicted = model.fit(X, y + offset, offset=offset).predict(X, offset=offset)
    np.testing.assert_allclose(predicted, expected, atol=1e-6)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_classifier_carries_on_from_another_models_scores(n_classes, device):
    X, y = noisy_table(400, 3, n_classes)

    def booster(n_rounds):
        return HistGradientBoostingClassifier(max_iter=n_rounds, max_leaf_nodes=4, device=device)

    offset = booster(4).fit(X, y).decision_function(X)
    model = booster(4).fit(X, y, offset=offset)
    raw, proba = model.decision_function(X, offset=offset), model.predict_proba(X, offset=offset)
    np.testing.assert_allclose(proba, booster(8).fit(X, y).predict_proba(X), atol=0.06)
    np.testing.assert_allclose(raw, model.decision_function(X, offset=0) + offset, atol=1e-12)
    np.testing.assert_allclose(
        proba, softmax(raw, axis=1) if n_classes > 2 else expit(np.c_[-raw, raw])
    )
    np.testing.assert_allclose(model.predict_log_proba(X, offset=offset), np.log(proba))
    assert model.score(X, y, offset=offset) == np.mean(proba.argmax(axis=1) == y)
    for method in ("predict", "predict_proba", "decision_function"):
        *_, last = getattr(model, f"staged_{method}")(X, offset=offset)
        np.testing.assert_allclose(last, getattr(model, method)(X, offset=offset))


@pytest.mark.parametrize("spread", [1, 30])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_the_baseline_matches_the_classes_totals_whatever_the_offsets(n_classes, spread):
    X, y = noisy_table(400, 3, n_classes)
    rng = np.random.default_rng(0)
    offset = 500 + spread * rng.normal(size=(400, 3) if n_classes > 2 else 400)
    weights = rng.integers(3, size=400)
    model = HistGradientBoostingClassifier(max_iter=1, learning_rate=1e-12)
    proba = model.fit(X, y, weights, offset=offset).predict_proba(X, offset=offset)
    np.testing.assert_allclose(weights @ proba, np.bincount(y, weights), rtol=1e-3)


def test_validation_and_scorers_see_the_offsets():
    X, y, _, exposure = policies()
    offset = np.log(exposure)
    model = regressor(
        scoring="neg_mean_poisson_deviance", eval_metric="mean_tweedie_deviance", power=1.2
    )
    model.fit(X[:700], y[:700], offset=offset[:700], X_val=X, y_val=y, offset_val=offset)
    predicted, history = model.predict(X, offset=offset), model.evals_result_["validation"]
    poisson, tweedie = (mean_tweedie_deviance(y, predicted, power=power) for power in (1, 1.2))
    assert model.validation_score_[-1] == pytest.approx(-poisson)
    assert history["mean_tweedie_deviance"][model.n_iter_ - 1] == pytest.approx(tweedie)


def test_a_warm_start_with_offsets_is_one_long_fit():
    X, y, _, exposure = policies()
    offset = np.log(exposure)
    model = regressor(max_iter=4, warm_start=True).fit(X, y, offset=offset)
    with pytest.raises(ValueError, match="warm start takes an offset"):
        model.set_params(max_iter=10).fit(X, y)
    expected = regressor().fit(X, y, offset=offset).predict(X, offset=0)
    np.testing.assert_allclose(model.fit(X, y, offset=offset).predict(X, offset=0), expected)


def test_exposure_is_not_taken_for_an_effect_of_categories():
    rng = np.random.default_rng(0)
    X = rng.integers(300, size=(6000, 2)).astype(float)
    exposure, rate = np.exp(rng.normal(size=(2, 300)))[[[0], [1]], X.T.astype(int)]
    model, y = regressor(max_iter=1, categorical_features=[0, 1]), rng.poisson(exposure * rate)
    assert model.fit(X, y).is_target_encoded_.tolist() == [True, True]
    assert model.fit(X, y, offset=np.log(exposure)).is_target_encoded_.tolist() == [False, True]


def test_categories_with_a_few_claims_each_are_not_told_apart():
    rng = np.random.default_rng(0)
    X = np.c_[rng.integers(200, size=12_000), rng.normal(size=12_000)]
    y = rng.gamma(rng.poisson(0.05 * np.exp(X[:, 1] / 2)))
    assert regressor("tweedie", categorical_features=[0]).fit(X, y).feature_importances_[0] < 0.2


def test_a_model_fitted_with_an_offset_never_predicts_without_one(tmp_path):
    X, y, _, exposure = policies(200)
    model = regressor("tweedie", power=1.3).fit(X, y, offset=np.log(exposure))
    model.save(tmp_path / "model")
    loaded = gputrees.load(tmp_path / "model")
    assert loaded._objective == model._objective
    np.testing.assert_array_equal(loaded.predict(X, offset=1), model.predict(X, offset=1))
    for call in (
        lambda: loaded.predict(X),
        lambda: loaded.predict(X[:1]),
        lambda: loaded.predict_raw(X),
        lambda: loaded.score(X, y),
        lambda: next(loaded.staged_predict(X)),
        lambda: gputrees.explain.describe(loaded, X, y),
        lambda: gputrees.explain.permutation_importance(loaded, X, y),
        lambda: gputrees.explain.shap_values(loaded, X),
        lambda: gputrees.export.to_sklearn(loaded),
    ):
        with pytest.raises(ValueError, match="fitted with an offset"):
            call()
    assert loaded.fit(X, y).predict(X).shape == y.shape


def test_explanations_give_the_trees_no_credit_for_the_offsets():
    X, _, y, exposure = policies()
    offset, explain = np.log(exposure), gputrees.explain
    model = regressor("tweedie").fit(X, y, offset=offset)
    description = explain.describe(model, X, y, offset=offset)
    [name] = [name for name in description.scores if name.startswith("Tweedie deviance")]
    flat = exposure * np.average(y / exposure, weights=exposure**0.5)
    for scores, predicted in (
        (description.scores, model.predict(X, offset=offset)),
        (description.constant_scores, flat),
    ):
        assert scores[name] == pytest.approx(mean_tweedie_deviance(y, predicted, power=1.5))
    curve = explain.scores_by_trees(model, X, y, offset=offset)
    assert curve[-1] == pytest.approx(model.score(X, y, offset=offset))
    assert explain.permutation_importance(model, X, y, offset=offset).importances_mean.argmax() == 0
    shap = explain.shap_values(model.with_offset(0), X)
    raw = model.predict_raw(X, offset=offset)
    np.testing.assert_allclose(shap.base_values + shap.values.sum(axis=1) + offset, raw, atol=1e-9)


def test_bad_offsets_are_refused():
    X, y = noisy_table(60, 3, 3)
    model = regressor().fit(X, y)
    for offset, message in (
        (np.full(60, -np.inf), "exposure is 0"),
        ([None] * 60, "NaN"),
        (["a"] * 60, "must hold numbers"),
        (np.zeros(1), "1 rows, but X has 60"),
        (np.zeros((60, 2)), "has shape"),
    ):
        with pytest.raises(ValueError, match=message):
            model.fit(X, y, offset=offset)
        with pytest.raises(ValueError, match=message):
            model.predict(X, offset=offset)
    with pytest.raises(ValueError, match=r"\(n_samples, 3\)"):
        HistGradientBoostingClassifier().fit(X, y, offset=np.zeros(60))
    for name in ("offset", "offset_val"):
        with pytest.raises(ValueError, match="both offset and offset_val"):
            model.fit(X, y, X_val=X, y_val=y, **{name: np.zeros(60)})
    with pytest.raises(ValueError, match="is a logarithm"):
        model.fit(X, y, offset=np.linspace(1, 365, 60))
    with pytest.raises(ValueError, match="is a logarithm"):
        model.fit(X, y, offset=0).predict(X, offset=np.linspace(1, 365, 60))
    with pytest.raises(ValueError, match="init"):
        GradientBoostingRegressor(init=model).fit(X, y, offset=y)


def test_cross_validation_routes_offsets_to_fit_and_score():
    X, y, _, exposure = policies(300)
    offset, folds = np.log(exposure), list(KFold(2).split(X))
    with sklearn.config_context(enable_metadata_routing=True):
        model = regressor().set_fit_request(offset=True).set_score_request(offset=True)
        scores = cross_val_score(model, X, y, cv=folds, params={"offset": offset})
    for score, (train, test) in zip(scores, folds, strict=True):
        model.fit(X[train], y[train], offset=offset[train])
        assert score == model.score(X[test], y[test], offset=offset[test])


def test_interaction_constraints_take_the_names_of_columns():
    X, y = noisy_table(300, 3, 0)
    frame = pytest.importorskip("pandas").DataFrame(X, columns=["a", "b", "c"])
    named, numbered = (
        regressor("squared_error", interaction_cst=groups).fit(frame, y).predict(frame)
        for groups in ([["c", "a"], {1}], [[0, 2], [1]])
    )
    np.testing.assert_array_equal(named, numbered)
    for groups, rows, message in (
        ([["a", "d"]], frame, r"names \['d'\]"),
        ([["a"]], X, r"names \['a'\]"),
        (["ab", "c"], frame, "sequence of tuples or lists"),
    ):
        with pytest.raises(ValueError, match=message):
            regressor("squared_error", interaction_cst=groups).fit(rows, y)


def test_a_fixed_offset_counts_beside_init():
    X, _, y, _ = policies(60)
    model = GradientBoostingRegressor(n_estimators=2, init="zero", warm_start=True).fit(X, y)
    shifted = model.with_offset(5)
    np.testing.assert_allclose(shifted.predict(X), model.predict(X) + 5)
    for estimator, targets in ((model, y), (shifted, y + 5)):
        estimator.set_params(n_estimators=3).fit(X, targets)
    np.testing.assert_allclose(shifted.predict(X), model.predict(X) + 5)
