"""`describe` of pipelines, calibrated models and isolation forests."""

import numpy as np
import pytest
from sklearn import metrics
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder

import gputrees
from gputrees.explain import describe, permutation_importance, shap_values

pd = pytest.importorskip("pandas")


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"age": rng.normal(40, 10, 400), "town": rng.choice(["Ayr", "Ely"], 400)})
    return X, np.where(3 * (X.town == "Ely") + rng.logistic(size=400) > 1.5, "yes", "no")


def pipeline():
    columns = make_column_transformer((OneHotEncoder(), ["town"]), remainder="passthrough")
    return make_pipeline(columns, gputrees.HistGradientBoostingClassifier(max_iter=5))


def test_a_pipeline_is_described_in_the_columns_that_it_makes(table):
    model = pipeline().fit(*table)
    found = describe(model, *table)
    assert found.scores["Accuracy on its training rows, which flatters it"] == model.score(*table)
    assert next(iter(found.features)).startswith("onehotencoder__town_")
    assert "onehotencoder__town_" in str(found.rules[0])
    assert "after 'columntransformer'" in found.size


def test_a_step_need_not_name_its_columns(table):
    X, y = table
    model = make_pipeline(FunctionTransformer(np.asarray), gputrees.DecisionTreeClassifier())
    assert list(describe(model.fit(X[["age"]], y)).features) == ["x0"]


@pytest.mark.parametrize("method", ["sigmoid", "isotonic", "temperature"])
@pytest.mark.parametrize("is_frozen", [False, True])
def test_the_calibrated_probabilities_are_scored(table, method, is_frozen):
    X, y = table
    inner = FrozenEstimator(pipeline().fit(X[:100], y[:100])) if is_frozen else pipeline()
    model = CalibratedClassifierCV(inner, method=method, cv=2).fit(X[100:300], y[100:300])
    X, y = X[300:], y[300:]

    found, probabilities = describe(model, X, y, scoring="neg_log_loss"), model.predict_proba(X)

    scores = {
        name.removesuffix(" on the rows given"): score for name, score in found.scores.items()
    }
    assert scores["Log loss"] == pytest.approx(metrics.log_loss(y, probabilities))
    assert -scores["neg_log_loss"] == pytest.approx(scores["Log loss"])
    assert ("averages 2 models" in found.size) != is_frozen
    assert sum(found.features.values()) == pytest.approx(1)
    assert describe(model).rules_title.endswith("before calibration")


def test_another_library_inside_is_refused(table):
    X, y = table
    with pytest.raises(TypeError, match="not a LogisticRegression"):
        describe(CalibratedClassifierCV(LogisticRegression(), cv=2).fit(X[["age"]], y))


def test_an_isolation_forest_names_the_column_of_its_anomalies():
    X = np.random.default_rng(0).random((400, 3))
    X[:30, 1] += np.linspace(3, 30, 30)
    model = gputrees.IsolationForest(n_estimators=20, random_state=0).fit(X)
    found = describe(model, X)
    assert found.scores == {"Share of anomalies on the rows given": np.mean(model.predict(X) < 0)}
    assert next(iter(found.features)) == "x1"
    assert found.rules[0].conditions[0].startswith("x1 > ")
    values = shap_values(model, X[:9], background=X[-9:], output="prediction")
    np.testing.assert_allclose(
        values.base_values + values.values.sum(1), -model.score_samples(X[:9])
    )
    with pytest.raises(TypeError, match="has no targets"):
        permutation_importance(model, X, X[:, 0])
