"""Our estimators inside scikit-learn's tools, and SHAP's."""

import numpy as np
import pytest
import sklearn.tree
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import AdaBoostClassifier, BaggingRegressor
from sklearn.feature_selection import RFE
from sklearn.inspection import partial_dependence
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from tests.support.datasets import noisy_table
from tests.support.estimators import KINDS, classifier, regressor

every_kind = pytest.mark.parametrize("kind", KINDS)


def raw_frame():
    X, y = noisy_table(400, 2, 2)
    labels = np.array(list("cadb"))[np.digitize(X[:, 0], [-1, 0, 1])]
    return pytest.importorskip("pandas").DataFrame({"label": labels, "number": X[:, 1]}), y


@every_kind
def test_a_raw_frame_passes_through_pipelines_searches_and_calibration(kind):
    frame, y = raw_frame()
    search = GridSearchCV(classifier(kind), {"max_depth": [1, 4]}, cv=3, error_score="raise")
    model = make_pipeline(FunctionTransformer(), CalibratedClassifierCV(search, cv=3)).fit(frame, y)
    assert model.score(frame, y) > 0.75


@every_kind
def test_recursive_elimination_keeps_the_columns_that_matter(kind):
    X, y = noisy_table(500, 6, 0, missing=0.02)
    assert RFE(regressor(kind), n_features_to_select=2).fit(X, y).get_support(True).tolist() == [
        0,
        1,
    ]


def test_adaboost_over_our_stumps_is_adaboost_over_scikit_learns(device):
    X, y = noisy_table(600, 4, 3)
    X = X.astype(np.float32)
    stumps = (
        classifier("DecisionTree", max_depth=1, device=device),
        sklearn.tree.DecisionTreeClassifier(max_depth=1),
    )
    ours, theirs = (
        AdaBoostClassifier(stump, n_estimators=30, random_state=0).fit(X, y) for stump in stumps
    )
    np.testing.assert_allclose(ours.estimator_errors_, theirs.estimator_errors_)
    np.testing.assert_array_equal(ours.predict(X), theirs.predict(X))


def test_bagging_takes_our_trees():
    X, y = noisy_table(300, 3, 0)
    assert BaggingRegressor(regressor("DecisionTree"), random_state=0).fit(X, y).score(X, y) > 0.9


def test_partial_dependence_by_recursion_is_scikit_learns():
    X, y = noisy_table(2000, 3, 0)
    X, shape = X.astype(np.float32), {"max_depth": 5, "min_samples_leaf": 20}
    trees = regressor("DecisionTree", **shape), sklearn.tree.DecisionTreeRegressor(**shape)
    ours, theirs = (
        partial_dependence(tree.fit(X, y), X, [1, 0], grid_resolution=9) for tree in trees
    )
    np.testing.assert_allclose(ours.average, theirs.average)


@every_kind
@pytest.mark.parametrize("feature", ["label", "number"])
def test_partial_dependence_reads_a_raw_frame(kind, feature):
    frame, y = raw_frame()
    model = regressor(kind, max_depth=3).fit(frame, y)
    default, brute = (
        partial_dependence(
            model,
            frame,
            [feature],
            categorical_features=["label"],
            grid_resolution=5,
            method=method,
        )
        for method in ("auto", "brute")
    )
    np.testing.assert_allclose(default.average, brute.average, atol=0.06)


def test_exports_are_those_of_scikit_learns_tree():
    X, y = noisy_table(2000, 3, 3)
    X, shape = X.astype(np.float32), {"max_depth": 3, "min_samples_leaf": 50}
    trees = classifier("DecisionTree", **shape), sklearn.tree.DecisionTreeClassifier(**shape)
    for export in (sklearn.tree.export_text, sklearn.tree.export_graphviz):
        ours, theirs = (export(tree.fit(X, y)) for tree in trees)
        assert ours == theirs


def test_plot_tree_draws_a_forests_tree():
    axes = pytest.importorskip("matplotlib.figure").Figure().subplots()
    pytest.importorskip("matplotlib.backends.backend_agg").FigureCanvasAgg(axes.figure)
    tree = regressor("RandomForest", max_depth=2).fit(*noisy_table(200, 3, 0)).estimators_[0]
    texts = [box.get_text() for box in sklearn.tree.plot_tree(tree, ax=axes, filled=True)]
    assert sum("squared_error" in text for text in texts) == 7


@every_kind
@pytest.mark.parametrize("n_classes", [0, 3])
def test_shap_values_add_up_to_the_prediction(kind, n_classes):
    shap = pytest.importorskip("shap")
    X, y = noisy_table(300, 4, n_classes, missing=0.1)
    X = X.astype(np.float32)
    model = (classifier if n_classes else regressor)(kind, max_depth=6).fit(X, y)
    explanation = shap.TreeExplainer(model)(X[:50])
    predicted = model.predict_proba(X[:50]) if n_classes else model.predict(X[:50])
    np.testing.assert_allclose(
        explanation.values.sum(axis=1) + explanation.base_values, predicted, atol=1e-9
    )
