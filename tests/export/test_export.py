"""Other runtimes reach the same leaves, at the thresholds and with gaps."""

import json
import pickle
import warnings

import numpy as np
import pytest
from sklearn.linear_model import LinearRegression

import gputrees
from gputrees.export import encode, encoding, to_onnx, to_sklearn, to_treelite
from gputrees.kernels.layout.trees import IS_CATEGORICAL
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
    for predicted in labels:
        np.testing.assert_array_equal(predicted, model.predict(X))


def assert_treelite_agrees(model, X):
    exported = treelite.Model.deserialize_bytes(to_treelite(model).serialize_bytes())
    found, expected = treelite.gtil.predict(exported, encode(model, X)), outputs_of(model, X)
    expected = expected[:, 1] if found.size < expected.size else expected
    np.testing.assert_allclose(
        found.reshape(expected.shape), expected, rtol=1e-6 if found.shape[2] > 1 else 1e-12
    )
    return exported


@pytest.mark.filterwarnings("ignore:scikit-learn rounds values")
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


def test_to_sklearn_agrees_on_the_training_rows_or_warns():
    rng, n_silent = np.random.default_rng(0), 0
    for trial in range(60):
        x = rng.choice([0, 1, 2e5, 1.7e9]) + 10.0 ** rng.integers(-5, 4) * rng.normal(size=80)
        x = [x, x.round(2), x.astype(np.float32), x.round()][trial % 4]
        x[: rng.choice([0, 5])] = np.inf
        y = np.isinf(x) if trial % 3 == 0 else rng.normal(size=80)
        tree, X = gputrees.DecisionTreeRegressor().fit(x[:, None], y), x[np.isfinite(x), None]
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            exported = to_sklearn(tree)
        assert not (caught and x.dtype == np.float32)
        if not caught:
            np.testing.assert_array_equal(exported.predict(X), tree.predict(X))
            n_silent += 1
    assert 25 < n_silent < 55


def test_ordered_categories_are_carried_along():
    pd, codes = pytest.importorskip("pandas"), np.arange(60) % 4
    sizes = pd.Categorical.from_codes(codes, ["S", "M", "L", "XL"], ordered=True)
    frame = pd.DataFrame({"size": sizes})
    tree = gputrees.DecisionTreeRegressor().fit(frame, codes**2)
    assert encoding(tree) == [{"name": "size", "levels": ["S", "M", "L", "XL"]}]
    assert_onnx_agrees(tree, frame, {"size": frame["size"].to_numpy(object)})
    assert_treelite_agrees(tree, frame)


def test_splits_finer_than_float64_are_refused_or_encoded():
    X = np.array([[-(2**62)], [0], [1], [2**62], [2**62 + 1]])
    tree = gputrees.DecisionTreeRegressor().fit(X, range(5))
    assert_treelite_agrees(tree, X)
    assert encoding(tree)[0]["close_values"]
    for export in (to_onnx, to_sklearn):
        with pytest.raises(ValueError, match="cannot hold column 'x0'"):
            export(tree)


def test_splits_that_share_a_bitset_share_their_list():
    rng = np.random.default_rng(0)
    X = np.c_[rng.integers(3000, size=9000), rng.normal(size=9000)]
    y = rng.normal(size=3000)[X[:, 0].astype(int)] + X[:, 1]
    forest = gputrees.RandomForestRegressor(2, categorical_features=[0], random_state=0).fit(X, y)
    splits, _, bitsets, _ = forest._forest.trees
    n_splits = np.count_nonzero(splits["feature_flags"] & IS_CATEGORICAL)
    assert n_splits > 4 * len(bitsets) / (3000 / 64)
    X[::50, 0] = np.nan
    assert_onnx_agrees(forest, X[:500], {"x0": X[:500, 0], "x1": X[:500, 1]})
    assert to_onnx(forest).ByteSize() < 8 * n_splits * 3000 / 10
    listed = assert_treelite_agrees(forest, X[:500]).get_tree_accessor(0).get_field("category_list")
    assert len(listed) < 32 * len(bitsets)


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


@pytest.mark.parametrize("n_classes", [0, 2, 3])
def test_onnx_takes_offsets_and_the_others_a_constant_one(n_classes):
    X, y = noisy_table(300, 3, n_classes or 4)
    offset = np.random.default_rng(0).normal(size=(300, 3) if n_classes > 2 else 300)
    kind = getattr(gputrees, f"HistGradientBoosting{'Classifier' if n_classes else 'Regressor'}")
    model = kind("log_loss" if n_classes else "tweedie", max_iter=3).fit(X, y, offset=offset)
    expected = (model.predict_proba if n_classes else model.predict)(X, offset=offset)
    np.testing.assert_allclose(in_onnx(model, {"X": X, "offset": offset})[-1], expected, rtol=1e-12)
    for export in (to_treelite, to_sklearn):
        with pytest.raises(ValueError, match="with_offset"):
            export(model)
    constant = model.with_offset(0.5)
    assert_treelite_agrees(constant, X)
    np.testing.assert_allclose(outputs_of(to_sklearn(constant), X), outputs_of(constant, X))


def test_exports_of_a_ranker_give_its_scores():
    X, y = noisy_table(300, 3, 3)
    model = gputrees.HistGradientBoostingRanker(max_iter=3).fit(X, y, qid=np.arange(300) % 20)
    assert_onnx_agrees(model, X, {"X": X})
    assert_treelite_agrees(model, X)
    np.testing.assert_allclose(to_sklearn(model).predict(X), model.predict(X), atol=1e-14)
