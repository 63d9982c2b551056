"""Pipelines and calibrated models in ONNX, against scikit-learn's own predictions."""

import numpy as np
import pytest
from sklearn import preprocessing
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import ColumnTransformer
from sklearn.decomposition import PCA
from sklearn.feature_selection import SelectKBest
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline, make_pipeline

import gputrees
from gputrees.export import to_onnx
from tests.support.datasets import noisy_table

onnx, runtime, pd = map(pytest.importorskip, ("onnx", "onnxruntime", "pandas"))


def booster():
    return gputrees.HistGradientBoostingClassifier(max_iter=5, min_samples_leaf=3)


def customers(n_rows=240, seed=0, towns=("Oslo", "Bern", "Riga")):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"age": rng.integers(18, 60, n_rows) * 1.0, "town": rng.choice(towns, n_rows)})
    X["grade"], X["note"] = rng.integers(4, size=n_rows) * 1.0, "unused"
    X["member"] = rng.random(n_rows) < 0.5
    y = X.age / 20 + (X.town == "Oslo") + X.grade % 2 + X.member + rng.normal(size=n_rows) / 2
    for name in ("age", "town", "grade"):
        X[name] = X[name].mask(rng.random(n_rows) < 0.1)
    return X, np.where(y > 3.3, "yes", "no")


def in_onnx(model, X):
    graph = to_onnx(model)
    onnx.checker.check_model(graph, full_check=True)
    session, inputs = runtime.InferenceSession(graph.SerializeToString()), {}
    for port in session.get_inputs():
        if isinstance(X, np.ndarray):
            inputs[port.name] = X
        elif port.type == "tensor(string)":
            inputs[port.name] = X[port.name].fillna("").to_numpy(object)
        else:
            inputs[port.name] = X[port.name].to_numpy(float)
    return session.run(None, inputs)


def assert_agrees(model, X):
    labels, probabilities = in_onnx(model, X)
    np.testing.assert_allclose(probabilities, model.predict_proba(X), atol=1e-9)
    is_clear = np.diff(np.sort(probabilities)[:, -2:])[:, 0] > 1e-9
    np.testing.assert_array_equal(labels[is_clear], model.predict(X)[is_clear])


@pytest.mark.parametrize("method", ["sigmoid", "isotonic", "temperature"])
@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("model", [booster(), gputrees.RandomForestClassifier(5, random_state=0)])
def test_calibrated_models(method, n_classes, model):
    X, y = noisy_table(300, 4, n_classes, missing=0.05)
    folds = CalibratedClassifierCV(model, method=method, cv=2).fit(X[:200], y[:200])
    assert_agrees(folds, X)
    frozen = FrozenEstimator(folds.calibrated_classifiers_[0].estimator)
    assert_agrees(CalibratedClassifierCV(frozen, method=method, cv=2).fit(X[200:], y[200:]), X)


def test_each_fold_looks_up_its_own_categories():
    X, y = customers()
    X.loc[:5, "town"] = "Aarhus"
    assert_agrees(CalibratedClassifierCV(booster(), cv=2).fit(X, y), X)


ENCODERS = [
    preprocessing.OneHotEncoder(handle_unknown="ignore"),
    preprocessing.OneHotEncoder(handle_unknown="infrequent_if_exist", max_categories=3),
    preprocessing.OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1),
    preprocessing.TargetEncoder(),
    make_pipeline(
        SimpleImputer(strategy="most_frequent"),
        preprocessing.OneHotEncoder(handle_unknown="ignore", drop="first"),
    ),
    "passthrough",
]


@pytest.mark.filterwarnings("ignore:Found unknown categories")
@pytest.mark.parametrize("encoder", ENCODERS)
def test_a_pipeline_of_columns(encoder):
    numbers = make_pipeline(SimpleImputer(add_indicator=True), preprocessing.StandardScaler())
    parts = [("age", numbers, [0]), ("labels", encoder, ["town", "grade"]), ("x", "drop", "note")]
    steps = [("columns", ColumnTransformer(parts, remainder="passthrough")), ("model", booster())]
    unseen, _ = customers(seed=1, towns=("Oslo", "Bern", "Lund"))
    assert_agrees(Pipeline(steps).fit(*customers()), unseen)
    assert_agrees(CalibratedClassifierCV(Pipeline(steps), cv=2).fit(*customers()), unseen)


@pytest.mark.parametrize(
    "step",
    [
        preprocessing.StandardScaler(),
        preprocessing.MinMaxScaler(clip=True),
        preprocessing.MaxAbsScaler(),
        preprocessing.RobustScaler(),
        make_pipeline(SimpleImputer(), PCA(3, whiten=True)),
        make_pipeline(SimpleImputer(strategy="median"), "passthrough", SelectKBest(k=2)),
    ],
)
def test_a_pipeline_of_numbers_in_a_search(step):
    X, y = noisy_table(300, 4, 3, n_values=40, missing=0.05)
    pipeline = Pipeline([("step", step), ("model", CalibratedClassifierCV(booster(), cv=2))])
    assert_agrees(GridSearchCV(pipeline, {}, cv=2).fit(X[:90], y[:90]), X)


def test_a_category_that_the_pipeline_refuses_is_refused_by_the_runtime():
    X, y = customers()
    model = make_pipeline(preprocessing.OneHotEncoder(), booster()).fit(X[["town"]], y)
    assert_agrees(model, X[["town"]])
    with pytest.raises(Exception, match="out of data bounds"):
        in_onnx(model, pd.DataFrame({"town": ["Lund"]}))


class Halver(preprocessing.StandardScaler):
    def transform(self, X):
        return super().transform(X) / 2


@pytest.mark.parametrize(
    "step", [preprocessing.FunctionTransformer(np.abs), preprocessing.Normalizer(), Halver()]
)
def test_a_step_without_operators_is_named(step):
    X, y = noisy_table(60, 2, 2)
    model = make_pipeline(ColumnTransformer([("odd", step, [0, 1])]), booster()).fit(X, y)
    with pytest.raises(ValueError, match=f"the step 'odd', a {type(step).__name__}"):
        to_onnx(model)
