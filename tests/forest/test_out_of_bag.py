"""An out-of-bag score is fair, or an error."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

from gputrees.explain import permutation_importance
from tests.support.assertions import assert_same_model
from tests.support.datasets import noisy_table
from tests.support.estimators import classifier, regressor


@pytest.mark.parametrize("n_outputs", [1, 3])
def test_out_of_bag_values_follow_the_weighted_draws(n_outputs, device):
    X, y = noisy_table(200, 3, 0)
    y = np.squeeze(y[:, None] + X[:, :n_outputs])
    forest = regressor("RandomForest", n_estimators=80, oob_score=True, max_depth=3, device=device)
    forest.fit(X, y, np.arange(200) % 3)
    unseen = np.array([~np.isin(range(200), rows) for rows in forest.estimators_samples_])
    assert unseen[:, ::3].all()
    predictions = np.array([tree.predict(X) for tree in forest.estimators_]).reshape(80, 200, -1)
    expected = (predictions * unseen[..., None]).sum(axis=0) / unseen.sum(axis=0)[:, None]
    np.testing.assert_allclose(forest.oob_prediction_, np.squeeze(expected))


@pytest.mark.parametrize("has_signal", [False, True])
def test_a_rare_class_that_every_tree_draws_is_scored_as_on_new_rows(has_signal, device):
    rng = np.random.default_rng(0)
    y = rng.random(6000) < 0.04
    X = rng.normal(size=(6000, 3)) + has_signal * 1.5 * y[:, None]
    forest = classifier(
        "RandomForest", n_estimators=40, class_weight="balanced", min_samples_leaf=3, device=device
    )
    plain = clone(forest).fit(X[:3000], y[:3000])
    forest.set_params(oob_score=balanced_accuracy_score).fit(X[:3000], y[:3000])
    assert_same_model(forest, plain)
    fresh = forest.predict_proba(X[3000:])[:, 1]
    assert forest.oob_score_ == pytest.approx(
        balanced_accuracy_score(y[3000:], fresh > 0.5), abs=0.05
    )
    assert roc_auc_score(y[:3000], forest.oob_decision_function_[:, 1]) == pytest.approx(
        roc_auc_score(y[3000:], fresh), abs=0.08
    )
    with pytest.raises(ValueError, match="heaviest rows"):
        permutation_importance(forest, X[:3000], y[:3000], out_of_bag=True)


@pytest.mark.parametrize("max_samples", [None, 1.0])
def test_heavy_rows_that_cannot_be_predicted_lower_the_score(max_samples):
    X, _ = noisy_table(1000, 3, 0)
    is_heavy = np.arange(1000) % 20 == 0
    y = X[:, 0] + is_heavy * np.random.default_rng(0).normal(0, 10, 1000)
    forest = regressor("RandomForest", n_estimators=30, oob_score=True, max_samples=max_samples)
    forest.fit(X, y, 1 + 99 * is_heavy)
    assert np.isfinite(forest.oob_prediction_).all()
    assert forest.oob_score_ < 0.3


def reordered_within_classes(X, y):
    return X[np.lexsort((X[:, 0], y))], y


def reordered_at_the_end(X, y):
    return np.r_[X[:-40], X[:-41:-1]], y


@pytest.mark.filterwarnings("ignore:Warm-start fitting")
@pytest.mark.parametrize("parameter", ["oob_score", "keep_targets"])
@pytest.mark.parametrize(
    "change",
    [
        reordered_within_classes,
        reordered_at_the_end,
        lambda X, y: (X * [1, 1, 2], y),
        lambda X, y: (X, 1 - y),
    ],
)
def test_what_rests_on_the_training_rows_refuses_others_on_a_warm_start(parameter, change):
    X, y = noisy_table(4000, 3, 0)[0], np.repeat([0.0, 1.0], 2000)
    forest = regressor("RandomForest", n_estimators=2, max_depth=2, warm_start=True).fit(X, y)
    message = f"{parameter} needs the same rows"
    for n_estimators in (2, 3):
        with pytest.raises(ValueError, match=message):
            forest.set_params(n_estimators=n_estimators, **{parameter: True}).fit(*change(X, y))
    forest.set_params(**{parameter: False}).fit(*change(X, y))
    with pytest.raises(ValueError, match=message):
        forest.set_params(n_estimators=4, **{parameter: True}).fit(*change(X, y))


def test_the_same_rows_may_come_in_another_form():
    X, y = noisy_table(300, 3, 0, missing=0.1)
    X = X.round().astype(np.float32)
    forest = regressor("RandomForest", n_estimators=30, oob_score=True, warm_start=True).fit(X, y)
    for table in (np.asfortranarray(X, float), sparse.csr_array(X)):
        forest.set_params(n_estimators=forest.n_estimators + 1).fit(table, y)
    assert forest.oob_score_ == clone(forest).fit(X, y).oob_score_
