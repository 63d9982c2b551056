"""TreeSHAP against its definition, against the `shap` package, and across devices."""

import itertools
import math

import numpy as np
import pytest
from scipy import sparse

import gputrees
from gputrees.estimators.inspection import fitted_model
from gputrees.explain import shap_values
from tests.support.assertions import outputs_of
from tests.support.datasets import messy_frame, noisy_table
from tests.support.estimators import MODELS, fit_model


def expected_value(nodes, n_categories, row, known, node=0):
    """The tree's mean output when only the `known` features of the row are given."""
    if nodes.is_leaf[node]:
        return nodes.value[node]
    feature, children = nodes.feature[node], (node + 1, nodes.right[node])
    if feature not in known:
        fractions = [nodes.weight[child] / nodes.weight[node] for child in children]
    elif np.isnan(row[feature]):
        fractions = [nodes.feature_flags[node] & 1, ~nodes.feature_flags[node] & 1]
    else:
        is_category = n_categories[feature]
        left = (
            nodes.categories_left(node, is_category)[int(row[feature])]
            if is_category
            else row[feature] <= nodes.threshold[node]
        )
        fractions = [left, not left]
    return sum(
        fraction * expected_value(nodes, n_categories, row, known, child)
        for fraction, child in zip(fractions, children, strict=True)
        if fraction
    )


def shapley_by_definition(model, row):
    fitted, n = fitted_model(model), len(row)
    trees, n_categories = (
        list(map(fitted.nodes, range(len(fitted.forest)))),
        model._schema.n_categories(n),
    )
    subsets = [
        frozenset(subset)
        for size in range(n + 1)
        for subset in itertools.combinations(range(n), size)
    ]
    value_of = {
        subset: sum(expected_value(nodes, n_categories, row, subset) for nodes in trees)
        / fitted.divisor
        for subset in subsets
    }
    return [
        sum(
            (value_of[subset | {j}] - value_of[subset]) / (n * math.comb(n - 1, len(subset)))
            for subset in subsets
            if j not in subset
        )
        for j in range(n)
    ]


def explained_output(model, X):
    if hasattr(model, "decision_function"):
        return model.decision_function(X)
    return (
        np.log(model.predict(X))
        if getattr(model, "loss", "") == "poisson"
        else outputs_of(model, X)
    )


@pytest.mark.parametrize("name", MODELS)
def test_values_are_shapley_values_and_add_up(name):
    frame, y = messy_frame()
    model, _ = fit_model(name, frame, y)
    rows = frame[frame.isna().sum(axis=1).cumsum().between(1, 3)].iloc[:5].copy()
    rows.loc[rows.index[-1], "plan"] = "unseen"

    found = shap_values(model, rows)

    expected = np.array(
        [shapley_by_definition(model, row) for row in gputrees.export.encode(model, rows)]
    )
    np.testing.assert_allclose(found.values, expected.reshape(found.values.shape), atol=1e-9)
    whole = shap_values(model, frame)
    np.testing.assert_allclose(
        whole.base_values + whole.values.sum(axis=1), explained_output(model, frame), atol=1e-9
    )
    assert found.feature_names == list(frame)


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["forest", "multiway tree", "multiclass booster", "extra trees"])
def test_devices_give_the_same_bits(name):
    import cupy

    frame, y = messy_frame(200)
    model, _ = fit_model(name, frame, y, device="cpu")
    cpu, gpu = (
        shap_values(model.set_params(device=device), frame[:70]) for device in ("cpu", "cuda")
    )
    np.testing.assert_array_equal(cpu.values, gpu.values)
    X, y = noisy_table(100, 3, 0)
    model, _ = fit_model(name, X, y, device="cpu")
    on_device = shap_values(model.set_params(device="auto"), cupy.asarray(X)).values
    np.testing.assert_array_equal(on_device.get(), shap_values(model, X).values)


def test_a_tree_of_depth_150_adds_up(device):
    rng = np.random.default_rng(0)
    X, y = rng.random((1000, 300)) < 0.02, rng.integers(2, size=1000)
    tree = gputrees.DecisionTreeClassifier(random_state=0, device="cpu").fit(X, y)
    assert tree.get_depth() > 100
    found = shap_values(tree.set_params(device=device), X[:40])
    np.testing.assert_allclose(
        found.base_values + found.values.sum(axis=1), tree.predict_proba(X[:40]), atol=1e-9
    )


def test_a_chain_of_1200_splits_adds_up():
    X, y = np.eye(2400)[:, :1200], np.arange(2400) < 1200
    tree, rows = gputrees.DecisionTreeClassifier().fit(X, y), X[[0, 700, 2000]]
    found = shap_values(tree, rows)
    np.testing.assert_allclose(
        found.base_values + found.values.sum(axis=1), tree.predict_proba(rows), atol=1e-9
    )


def test_several_outputs_sparse_rows_and_runs_of_trees(monkeypatch):
    X, y = noisy_table(300, 4, 0, n_values=4)
    forest = gputrees.RandomForestRegressor(6, random_state=0).fit(X, np.c_[y, -2 * y])
    monkeypatch.setattr("gputrees.explain.shapley._SPLITS_AT_ONCE", 100)
    found = shap_values(forest, sparse.csr_array(X))
    np.testing.assert_allclose(
        found.base_values + found.values.sum(axis=1), forest.predict(X), atol=1e-9
    )
    np.testing.assert_allclose(found.values[:, :, 1], -2 * found.values[:, :, 0], atol=1e-7)


@pytest.mark.parametrize("constant", [0.0, 7.0])
def test_a_single_leaf_credits_nothing(constant):
    found = shap_values(gputrees.DecisionTreeRegressor().fit([[1], [2]], [constant] * 2), [[1]])
    assert (found.values.tolist(), found.base_values.tolist()) == ([[0]], [constant])


def test_the_shap_package_agrees_and_plots_the_result():
    shap = pytest.importorskip("shap")
    pytest.importorskip("matplotlib").use("agg")
    X, y = noisy_table(300, 6, 3, missing=0.1)
    forest = gputrees.RandomForestClassifier(5, random_state=0).fit(X := X.astype(np.float32), y)
    np.testing.assert_allclose(
        shap_values(forest, X).values, shap.TreeExplainer(forest).shap_values(X), atol=1e-9
    )

    named = gputrees.RandomForestClassifier(2).fit(X, np.array(["b", "c", "a"])[y])
    by_class = shap_values(named, X[:5])
    np.testing.assert_array_equal(by_class.to_shap()[:, :, "b"].values, by_class.values[:, :, 1])

    frame, y = messy_frame()
    explanation = shap_values(fit_model("booster", frame, y)[0], frame).to_shap()
    assert explanation.display_data[0, 2] == frame.plan[0]
    assert shap.plots.waterfall(explanation[0], show=False) is not None
