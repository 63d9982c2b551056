"""The figures of a description are true, and suit the task."""

import tracemalloc

import numpy as np
import pytest
from sklearn import metrics

import gputrees
from gputrees.explain import describe
from tests.support.datasets import noisy_table

pd = pytest.importorskip("pandas")


def score_named(description, name):
    [key] = [key for key in description.scores if key.startswith(name) and "rows given" in key]
    return description.scores[key], description.constant_scores.get(key)


def rare_cases(n_rows):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, 3))
    return X, rng.random(n_rows) < 1 / (1 + np.exp(5 - 1.5 * X[:, 0]))


@pytest.mark.parametrize("kind", ["DecisionTree", "RandomForest", "HistGradientBoosting"])
def test_a_rules_figures_are_those_of_the_rows_that_meet_it(kind):
    X, y = noisy_table(1200, 2, 2, n_values=8)
    weights = np.arange(600) % 3
    model = getattr(gputrees, f"{kind}Classifier")(max_depth=4, class_weight={0: 1, 1: 3})
    model.fit(X[::2], y[::2])
    frame = pd.DataFrame(X[1::2], columns=["x0", "x1"])
    found = describe(model, X[1::2], y[1::2], sample_weight=weights).rules
    assert len(found) == 4
    for rule in found:
        inside = weights * frame.eval(" and ".join(rule.conditions)).to_numpy()
        assert rule.support == pytest.approx(inside.sum() / weights.sum())
        assert rule.confidence == pytest.approx(np.average(y[1::2] == rule.prediction, 0, inside))
        probabilities = model.predict_proba(X[1::2])[:, rule.prediction]
        assert rule.expected == pytest.approx(np.average(probabilities, 0, inside))
    if kind != "DecisionTree":
        assert all(rule.confidence is None for rule in describe(model, X).rules)


def test_a_rare_class_has_its_own_scores_and_rules():
    X, y = rare_cases(8000)
    model = gputrees.HistGradientBoostingClassifier(max_iter=30, max_depth=2).fit(X[::2], y[::2])
    X, y, weights = X[1::2], y[1::2], 1 + np.arange(4000) % 2
    description = describe(model, X, y, scoring=["recall"], sample_weight=weights)
    p, usual = model.predict_proba(X)[:, 1], np.average(y, weights=weights)
    for name, metric in [
        ("Log loss", metrics.log_loss),
        ("ROC AUC", metrics.roc_auc_score),
        ("Average precision for True", metrics.average_precision_score),
    ]:
        expected = [metric(y, guess, sample_weight=weights) for guess in (p, np.full(4000, usual))]
        assert score_named(description, name) == pytest.approx(expected)
    recall = metrics.recall_score(y, p > 0.5, sample_weight=weights)
    assert score_named(description, "recall")[0] == pytest.approx(recall)
    rule = description.rules[0]
    assert rule.prediction
    assert rule.lift == pytest.approx(rule.confidence / usual)
    assert "times as likely as usual" in str(rule)
    assert not description.warnings


@pytest.mark.parametrize(
    ("options", "name", "metric"),
    [
        ({}, "Root mean squared error", metrics.root_mean_squared_error),
        ({"loss": "absolute_error"}, "Mean absolute error", metrics.mean_absolute_error),
        ({"loss": "poisson"}, "Poisson deviance", metrics.mean_poisson_deviance),
        ({"loss": "gamma"}, "Gamma deviance", metrics.mean_gamma_deviance),
        (
            {"loss": "quantile", "quantile": 0.9},
            "Pinball loss at 0.9",
            lambda y, guess: metrics.mean_pinball_loss(y, guess, alpha=0.9),
        ),
    ],
)
def test_a_regressor_is_scored_by_its_own_loss(options, name, metric):
    X, y = noisy_table(402, 2, 0)
    y = np.exp(y)
    model = gputrees.HistGradientBoostingRegressor(max_iter=5, **options).fit(X[::2], y[::2])
    X, y = X[1::2], y[1::2]
    found, constant = score_named(describe(model, X, y), name)
    assert found == pytest.approx(metric(y, model.predict(X)))
    assert constant == pytest.approx(min(metric(y, np.full(201, c)) for c in [y.mean(), *y]))


def test_several_classes_have_a_brier_loss_and_a_balanced_accuracy():
    X, y = noisy_table(400, 2, 3)
    model = gputrees.RandomForestClassifier(5).fit(X[::2], y[::2])
    description = describe(model, X := X[1::2], y := y[1::2])
    brier = metrics.brier_score_loss(y, model.predict_proba(X))
    assert score_named(description, "Brier loss")[0] == pytest.approx(brier)
    balanced = metrics.balanced_accuracy_score(y, model.predict(X))
    assert score_named(description, "Balanced accuracy") == pytest.approx((balanced, 1 / 3))


def test_a_useless_model_and_numbers_read_as_text_are_named():
    rng = np.random.default_rng(0)
    prices = [f"${price:,}.50" for price in rng.integers(990, 1020, 600)]
    zip_codes = [f"{code:05}" for code in rng.integers(30, size=600)]
    frame, y = pd.DataFrame({"price": prices, "zip": zip_codes}), rng.normal(size=600)
    model = gputrees.RandomForestRegressor(5, min_samples_leaf=20).fit(frame[::2], y[::2])
    as_text, useless = describe(model, frame[1::2], y[1::2]).warnings
    assert as_text.startswith("'price' holds numbers that were read as text")
    assert "no better than a constant" in useless


@pytest.mark.parametrize("form", ["%Y-%m-%d", "%d/%m/%Y %H:%M", "%d %b %y"])
def test_dates_read_as_text_are_not_called_identifiers(form):
    frame = pd.DataFrame({"day": pd.date_range("2024", periods=100).strftime(form)})
    model = gputrees.RandomForestRegressor(5, min_samples_leaf=20).fit(frame, np.arange(100))
    (warning,) = describe(model).warnings
    assert warning.startswith("'day' holds dates that were read as text")


@pytest.mark.parametrize("kind", ["DecisionTreeClassifier", "RandomForestClassifier"])
@pytest.mark.usefixtures("no_change_of_tier")
def test_many_classes_take_little_memory(kind):
    X, y = np.random.default_rng(0).normal(size=(6000, 3)), np.arange(6000) % 2500
    model = getattr(gputrees, kind)(**{"n_estimators": 1} if "Forest" in kind else {}).fit(X, y)
    describe(model, X[:50], y[:50])  # compiles
    tracemalloc.start()
    try:
        assert describe(model).rules
        assert describe(model, X, y).rules
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 100e6  # a table of nodes by classes takes 150 MB or more


@pytest.mark.parametrize("name", ["DecisionTreeClassifier", "ID3Classifier"])
def test_the_top_of_a_tree_equals_the_whole_tree_cut_off(name):
    X, y = noisy_table(300, 3, 4, n_values=6)
    tree = getattr(gputrees, name)(categorical_features=[0]).fit(X, y, 1 + np.arange(300) % 3 / 7)
    for depth in range(4):
        top, cut = tree._forest.nodes(0, depth), tree._forest.nodes(0).to_depth(depth)
        for field in ("is_leaf", "n_rows", "weight", "value", "impurity"):
            np.testing.assert_allclose(getattr(top, field), getattr(cut, field), atol=1e-12)
