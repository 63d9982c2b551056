"""Labels, weights, and rows that are out of bag."""

import numpy as np
import pytest

import gputrees
from gputrees.data import targets
from tests.pitfalls.kinds import boosters, column, every_kind, forests, predictor, with_any_of
from tests.support.assertions import outputs_of
from tests.support.datasets import noisy_table
from tests.support.estimators import BOOSTERS, classifier, regressor


@every_kind
@pytest.mark.parametrize(
    "labels",
    [[-7, 3, 1000], [2**53, 2**53 + 1, 5], ["no", "maybe", "definitely"], [True, False]],
    ids=str,
)
def test_any_labels_come_back_unchanged(kind, labels, device):
    y, X = np.repeat(labels, 40), column(np.repeat(np.arange(len(labels)), 40))
    model = with_any_of(classifier(kind, device=device), early_stopping=True, n_iter_no_change=2)
    np.testing.assert_array_equal(model.fit(X, y).predict(X), y, strict=True)
    assert model.classes_.tolist() == sorted(labels)
    np.testing.assert_array_equal(model.classes_[model.predict_proba(X).argmax(axis=1)], y)
    assert kind not in BOOSTERS or len(model.validation_score_) >= 3


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int64])
def test_small_integer_labels_are_counted_and_not_sorted(dtype, monkeypatch):
    labels = np.array([9, 0, 4, 4, 200, 0]).astype(dtype)
    classes, indices = np.unique_inverse(labels)
    monkeypatch.delattr(np, "unique")
    found_classes, found_indices = targets._index_array(labels)
    np.testing.assert_array_equal(found_classes, classes, strict=True)
    np.testing.assert_array_equal(found_indices, indices)


@every_kind
def test_degenerate_targets(kind, device):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(50, 3))
    model = classifier(kind, device=device).fit(X, np.full(50, 7))
    assert (model.predict(X) == 7).all()
    np.testing.assert_array_equal(model.predict_proba(X), np.ones((50, 1)), strict=True)
    with pytest.raises(ValueError, match="continuous"):
        model.fit(X, rng.normal(size=50))


@every_kind
@pytest.mark.parametrize("weight", [1e-12, 1 / 200, 1e12])
def test_the_scale_of_weights_does_not_matter(kind, weight, device):
    x, model = np.arange(200), predictor(kind, device=device)
    assert model.fit(column(x), x > 99, np.full(200, weight)).score(column(x), x > 99) > 0.99


@every_kind
def test_weights_that_span_eighteen_digits(kind, device):
    X, y = noisy_table(500, 3, 4)
    weights = 10 ** np.random.default_rng(0).uniform(-18, 0, 500)
    model = with_any_of(predictor(kind, device=device), bootstrap=False).fit(X, y, weights)
    assert np.isfinite(outputs_of(model, X)).all()
    assert model.feature_importances_.sum() == pytest.approx(1)
    if kind not in (*BOOSTERS, "C45"):
        np.testing.assert_allclose(model.predict(X), y)


@forests
def test_rows_that_are_never_out_of_bag_are_left_out(kind, device):
    X = np.random.default_rng(0).normal(size=(500, 3))
    forest = regressor(kind, device=device, n_estimators=3, bootstrap=True, oob_score=True)
    with pytest.warns(UserWarning, match="drawn for every tree"):
        forest.fit(X, 1000 + X[:, 0])
    assert np.isnan(forest.oob_prediction_).mean() == pytest.approx(0.632**3, abs=0.06)
    assert forest.oob_score_ > 0.9


@forests
def test_in_bag_rows_do_not_leak(kind, device):
    rng = np.random.default_rng(0)
    forest = classifier(kind, device=device, n_estimators=50, bootstrap=True, oob_score=True)
    forest.fit(rng.normal(size=(2000, 3)), rng.integers(0, 2, 2000))
    assert forest.oob_score_ == pytest.approx(0.5, abs=0.05)


def test_a_class_of_one_row_does_not_stop_a_validation_split():
    X, y = np.arange(11_000)[:, None], np.r_[2, np.arange(10_999) > 5000]
    model = gputrees.HistGradientBoostingClassifier(max_iter=5, random_state=0).fit(X, y)
    assert model.do_early_stopping_
    assert model.score(X, y) > 0.99


@boosters
@pytest.mark.usefixtures("no_change_of_tier")
def test_rare_classes_do_not_make_the_defaults_diverge(kind):
    X = np.random.default_rng(0).normal(size=(9000, 4))
    y = np.digitize(X[:, 0], [-3.1, -1, 1, 3.1])
    model = getattr(gputrees, f"{kind}Classifier")(max_bins=9000).fit(X, y)
    assert np.abs(np.diff(list(model.staged_decision_function(X)), axis=0)).max() <= 3 + 1e-9
    assert model.score(X, y) == 1


@boosters
def test_the_scale_of_poisson_rates_does_not_matter(kind, device):
    x, model = np.arange(1000) % 10, regressor(kind, device=device, loss="poisson")
    assert model.fit(column(x), 1e-9 * (x + 1)).score(column(x), 1e-9 * (x + 1)) > 0.99
