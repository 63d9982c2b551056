"""Other runtimes reach the same leaves, at the thresholds and with gaps."""

import json
import pickle

import numpy as np
import pytest
from sklearn.linear_model import LinearRegression

import gputrees
from gputrees.export import encode, encoding, to_onnx, to_sklearn, to_treelite
from tests.support.assertions import outputs_of
from tests.support.datasets import edge_rows, messy_frame, noisy_table
from tests.support.estimators import MODELS, fit_model

onnx, runtime, treelite = map(pytest.importorskip, ("onnx", "onnxruntime", "treelite"))


def in_onnx(model, inputs):
    graph = to_onnx(model)
    onnx.checker.check_model(graph, full_check=True)
    return runtime.InferenceSession(graph.SerializeToString()).run(None, inputs)


def assert_onnx_agrees(model, X, inputs):
    *labels, found = in_onnx(model, inputs)
    np.testing.assert_allclose(found, outputs_of(model, X), rtol=1e-12, atol=1e-14)
    for own in labels:
        np.testing.assert_array_equal(own, model.predict(X))


def assert_treelite_agrees(model, X):
    exported = treelite.Model.deserialize_bytes(to_treelite(model).serialize_bytes())
    found, expected = treelite.gtil.predict(exported, encode(model, X)), outputs_of(model, X)
    expected = expected[:, 1] if found.size < expected.size else expected
    np.testing.assert_allclose(
        found.reshape(expected.shape), expected, rtol=1e-6 if found.shape[2] > 1 else 1e-12
    )
    return exported


@pytest.mark.parametrize("name", MODELS)
def test_exports_agree_on_the_edges(name):
    X, y = noisy_table(300, 4, 0, missing=0.05)
    model, _ = fit_model(name, X, y)
    rows = edge_rows(model, X)
    assert_onnx_agrees(model, rows, {"X": rows})
    leaves = treelite.gtil.predict_leaf(assert_treelite_agrees(model, rows), rows)
    np.testing.assert_array_equal(leaves, model.apply(rows).reshape(leaves.shape))
    exported = pickle.loads(pickled := pickle.dumps(to_sklearn(model)))
    assert b"gputrees" not in pickled
    rows = rows if "booster" in name else rows.astype(np.float32)
    np.testing.assert_allclose(outputs_of(exported, rows), outputs_of(model, rows), rtol=1e-12)


@pytest.mark.parametrize("name", MODELS)
def test_categories_and_dates_are_carried_along(name):
    frame, y = messy_frame()
    model, _ = fit_model(name, frame, y)
    frame.loc[::9, "plan"] = "unseen"
    inputs = {name: frame[name].to_numpy(float) for name in ("age", "noise")}
    inputs |= {name: frame[name].to_numpy(object, na_value="") for name in ("town", "plan")}
    assert_onnx_agrees(model, frame, inputs | {"joined": frame.joined.to_numpy().view(np.int64)})
    attributes = assert_treelite_agrees(model, frame).get_header_accessor().get_field("attributes")
    assert json.loads(attributes)["columns"] == encoding(model)
    assert encoding(model)[2] == {"name": "plan", "levels": ["basic", "plus"]}
    with pytest.raises(ValueError, match="'town', which has categories"):
        to_sklearn(model)


def test_numbers_as_categories_and_huge_integers():
    X = np.c_[np.arange(100) % 5 * 10, 1_700_000_000_000_000_000 + np.arange(100)]
    tree = gputrees.DecisionTreeRegressor(categorical_features=[0]).fit(
        X, X[:, 0] % 20 + X[:, 1] % 2
    )
    X[0, 0] = 7
    assert_onnx_agrees(tree, X, {"x0": X[:, 0].astype(float), "x1": X[:, 1]})


@pytest.mark.parametrize("kind", ["Classifier", "Regressor"])
def test_several_outputs(kind):
    X, y = noisy_table(200, 3, 3)
    forest = getattr(gputrees, f"RandomForest{kind}")(3).fit(
        X := X.astype(np.float32), np.c_[y, y > 0]
    )
    np.testing.assert_allclose(to_sklearn(forest).predict(X), forest.predict(X))
    found = in_onnx(forest, {"X": X.astype(float)})
    table = treelite.gtil.predict(to_treelite(forest), X.astype(float))
    if kind == "Classifier":
        np.testing.assert_allclose(np.hstack(found[1::2]), np.hstack(forest.predict_proba(X)))
        np.testing.assert_allclose(table[:, 1, :2], forest.predict_proba(X)[1])
    else:
        np.testing.assert_allclose([found[0], table[:, :, 0]], [forest.predict(X)] * 2)


@pytest.mark.parametrize(
    ("kind", "y"), [("Regressor", 0.0), ("Regressor", 5.0), ("Classifier", "only")]
)
def test_a_single_leaf(kind, y):
    X = np.zeros((3, 2))
    tree = getattr(gputrees, f"DecisionTree{kind}")().fit(X, [y] * 3)
    assert_onnx_agrees(tree, X, {"X": X})
    assert_treelite_agrees(tree, X)


def test_a_chain_of_1200_splits():
    X, y = np.eye(2400)[:, :1200], np.arange(2400) < 1200
    tree = gputrees.DecisionTreeClassifier().fit(X, y)
    assert_onnx_agrees(tree, X, {"X": X})
    assert_treelite_agrees(tree, X)
    assert to_sklearn(tree).score(X, y) == 1
    assert gputrees.explain.to_graphviz(tree).count(" -> ") == 2400
    assert len(gputrees.explain.rules(tree, 20)) == 21


@pytest.mark.parametrize(
    "x", [1_700_000_000 + np.arange(100), 20250101 + np.arange(100) % 28, 1 + np.arange(100) * 1e-9]
)
def test_float32_cannot_hold_fine_splits(x):
    tree = gputrees.DecisionTreeClassifier().fit(x[:, None], np.arange(100) % 2)
    with pytest.warns(UserWarning, match=r"float32.*\['x0'\]"):
        to_sklearn(tree)


def test_an_init_estimator_is_refused_by_name():
    model = gputrees.GradientBoostingRegressor(n_estimators=2, init=LinearRegression())
    with pytest.raises(ValueError, match="init=LinearRegression"):
        to_onnx(model.fit(*noisy_table(50, 2, 0)))


def test_decimals_keep_their_sides_in_float32():
    X, y = noisy_table(4000, 3, 2)
    forest = gputrees.RandomForestClassifier(5, random_state=0).fit(X[:500].round(1), y[:500])
    for rows in (X.round(1), X.round(2)):
        np.testing.assert_allclose(
            to_sklearn(forest).predict_proba(rows), forest.predict_proba(rows)
        )


def test_a_fractional_category_matches_in_either_float():
    X = np.array([[0.1], [0.2], [0.3]])
    for fitted, given in ((X.astype("f4"), X), (X, X.astype("f4").astype(float))):
        tree = gputrees.DecisionTreeRegressor(categorical_features=[0]).fit(fitted, range(3))
        assert in_onnx(tree, {"x0": given[:, 0]})[0].tolist() == [0, 1, 2]
