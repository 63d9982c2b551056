"""What forests add: their trees and draws, class weights, warm starts and quantiles."""

import numpy as np
import pytest
from sklearn.base import clone

from tests.support.assertions import assert_same_model
from tests.support.datasets import noisy_table
from tests.support.estimators import KINDS, classifier, regressor

forests = pytest.mark.parametrize("kind", KINDS[1:])


@forests
def test_a_forest_is_the_mean_of_its_trees(kind):
    X, y = noisy_table(300, 4, 3, missing=0.1)
    forest = classifier(kind, max_depth=4).fit(X, y + 10)
    np.testing.assert_allclose(
        forest.predict_proba(X), np.mean([tree.predict_proba(X) for tree in forest], axis=0)
    )
    assert forest[0].classes_.tolist() == [0, 1, 2]


def test_balanced_subsample_balances_each_bootstrap(device):
    X, y = noisy_table(400, 3, 10)
    forest = classifier(
        "RandomForest", class_weight="balanced_subsample", max_depth=2, device=device
    )
    for tree in forest.fit(X, np.minimum(y, 2)):
        np.testing.assert_allclose(tree.tree_.value[0], 1 / 3, 1e-6)
        assert tree.tree_.weighted_n_node_samples[0] == pytest.approx(400)
    plain = clone(forest).set_params(class_weight=None).fit(X, y)
    np.testing.assert_array_equal(forest.estimators_samples_, plain.estimators_samples_)


@pytest.mark.parametrize("class_weight", ["balanced", {0: 9}], ids=str)
def test_class_weights_are_the_probabilities_of_a_draw(class_weight):
    y = np.arange(1000) >= 100
    forest = classifier("RandomForest", class_weight=class_weight).fit(np.zeros((1000, 1)), y)
    assert y[np.concatenate(forest.estimators_samples_)].mean() == pytest.approx(0.5, abs=0.02)


@pytest.mark.parametrize("kind", ["DecisionTree", "ExtraTrees"])
def test_a_huge_weight_does_not_blur_the_other_leaves(kind, device):
    X, y, weights = [[0], [1], [1]], [0, 0, 1], [1e10, 1, 9]
    assert regressor(kind, device=device).fit(X, y, weights).predict([[1]]) == pytest.approx(0.9)
    probabilities = classifier(kind, device=device).fit(X, y, weights).predict_proba([[1]])
    np.testing.assert_allclose(probabilities, [[0.1, 0.9]])


@forests
def test_a_warm_start_gives_the_forest_of_one_fit(kind, device):
    X, y = noisy_table(400, 3, 3, n_values=12)
    whole = classifier(kind, n_estimators=7, categorical_features=[0], device=device).fit(X, y)
    warm = clone(whole).set_params(n_estimators=3, warm_start=True).fit(X, y)
    assert_same_model(warm.set_params(n_estimators=7).fit(X, y), whole)
    np.testing.assert_array_equal(warm.estimators_samples_, whole.estimators_samples_)


def test_a_warm_start_holds_new_rows_to_the_old_classes_and_categories():
    forest = classifier("ExtraTrees", warm_start=True).fit([["a"], ["b"], ["c"]], [1, 2, 3])
    forest.set_params(n_estimators=10).fit([["b"], ["c"]], [2, 3])
    np.testing.assert_array_equal(forest.predict_proba([["b"], ["c"]]), [[0, 1, 0], [0, 0, 1]])
    with pytest.raises(ValueError, match="classes that the fitted trees do not"):
        forest.set_params(n_estimators=15).fit([["b"], ["c"]], [2, 4])
    assert len(forest) == 10


@forests
@pytest.mark.parametrize("make", [classifier, regressor])
def test_constrained_predictions_never_turn_back(kind, make, device):
    X, y = noisy_table(500, 3, 2, missing=0.05)
    forest = make(kind, monotonic_cst=[1, -1, 0], device=device).fit(X, y, np.linspace(0.1, 1, 500))
    predict = forest.predict if make is regressor else lambda rows: forest.predict_proba(rows)[:, 1]
    for step in ([0.01, 0, 0], [1, 0, 0], [0, -0.3, 0]):
        assert (predict(X + step) >= predict(X)).all()
    assert predict(X + np.array([1, 0, 0])).mean() > predict(X).mean() + 0.05


def test_absolute_error_takes_the_cpu_or_is_refused(monkeypatch):
    monkeypatch.setattr("gputrees.backend.selection._gpu_would_gain", lambda job: True)
    forest = regressor("RandomForest", criterion="absolute_error")
    assert forest.fit([[0], [1]], [0, 1]).device_ == "cpu"
    with pytest.raises(ValueError, match="only on the CPU"):
        forest.set_params(device="cuda").fit([[0], [1]], [0, 1])


def test_the_trees_keep_the_parameters_that_they_were_grown_with():
    forest = (
        classifier("RandomForest", max_depth=2).fit(*noisy_table(100, 3, 2)).set_params(max_depth=9)
    )
    assert (forest[0].max_depth, forest[0].max_bins) == (2, 255)
