"""TreeSHAP against its definition, against the `shap` package, and across devices."""

import itertools
import math
from functools import partial

import numpy as np
import pytest
from scipy import sparse

import gputrees
from gputrees.estimators.inspection import Inspector, fitted_model
from gputrees.explain import shap_interaction_values, shap_values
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


def subsets_of(n):
    sizes = range(n + 1)
    return [
        frozenset(subset) for size in sizes for subset in itertools.combinations(range(n), size)
    ]


def path_dependent_game(model, row):
    """The model's mean output for each set of known features."""
    fitted, n = fitted_model(model), len(row)
    trees = list(map(fitted.nodes, range(len(fitted.forest))))
    return {
        known: sum(expected_value(nodes, fitted.n_categories, row, known) for nodes in trees)
        / fitted.divisor
        for known in subsets_of(n)
    }


def background_game(model, row, background):
    """The mean output when the other features come from each background row."""
    inspector, subsets = Inspector(model), subsets_of(len(row))
    masks = np.array([[j in known for j in range(len(row))] for known in subsets])
    mixtures = np.where(masks[:, None], row, background).reshape(-1, len(row))
    raw = inspector.raw_scores(mixtures, inspector.model.baseline)
    means = raw.reshape(len(subsets), len(background), -1).mean(axis=1)
    return dict(zip(subsets, means, strict=True))


def shapley_by_definition(game):
    n = max(map(len, game))
    return [
        sum(
            (game[known | {j}] - game[known]) / (n * math.comb(n - 1, len(known)))
            for known in game
            if j not in known
        )
        for j in range(n)
    ]


def interaction_by_definition(game, i, j):
    n = max(map(len, game))
    return sum(
        (game[known | {i, j}] - game[known | {i}] - game[known | {j}] + game[known])
        / (2 * (n - 1) * math.comb(n - 2, len(known)))
        for known in game
        if not known & {i, j}
    )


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

    games = [path_dependent_game(model, row) for row in gputrees.export.encode(model, rows)]
    expected = np.array(list(map(shapley_by_definition, games)))
    np.testing.assert_allclose(found.values, expected.reshape(found.values.shape), atol=1e-9)
    whole = shap_values(model, frame)
    np.testing.assert_allclose(
        whole.base_values + whole.values.sum(axis=1), explained_output(model, frame), atol=1e-9
    )
    assert found.feature_names == list(frame)

    pairs = shap_interaction_values(model, rows)
    np.testing.assert_allclose(pairs.values.sum(axis=2), found.values, atol=1e-9)
    np.testing.assert_array_equal(pairs.base_values, found.base_values)
    for i, j in itertools.permutations(range(frame.shape[1]), 2):
        expected = np.squeeze([interaction_by_definition(game, i, j) for game in games])
        np.testing.assert_allclose(pairs.values[:, i, j], expected, atol=1e-9)


@pytest.mark.parametrize("name", MODELS)
def test_values_against_a_background_are_shapley_values(name, monkeypatch):
    frame, y = messy_frame()
    model, _ = fit_model(name, frame, y)
    rows, background = frame[frame.isna().any(axis=1)].iloc[:4], frame.iloc[:70]

    found = shap_values(model, rows, background=background)

    others = gputrees.export.encode(model, background)
    games = [background_game(model, row, others) for row in gputrees.export.encode(model, rows)]
    expected = np.array(list(map(shapley_by_definition, games)))
    np.testing.assert_allclose(found.values, expected.reshape(found.values.shape), atol=1e-9)
    np.testing.assert_allclose(found.base_values[0], explained_output(model, background).mean(0))

    monkeypatch.setattr("gputrees.explain.shapley._SLOPES_AT_ONCE", 64 * 7)
    output = "probability" if hasattr(model, "classes_") else "prediction"
    final = shap_values(model, frame[60:80], background=background, output=output)
    totals, expected = final.base_values + final.values.sum(axis=1), outputs_of(model, frame[60:80])
    np.testing.assert_allclose(
        totals, expected[:, 1] if totals.ndim < expected.ndim else expected, atol=1e-9
    )


def test_probabilities_stay_finite_where_they_round_to_0_and_1():
    X = np.arange(90.0)[:, None]
    for y in (X[:, 0] // 45, X[:, 0] // 30):
        model = gputrees.HistGradientBoostingClassifier(max_iter=1, learning_rate=1000).fit(X, y)
        found = shap_values(model, X, background=X, output="probability")
        totals = (found.base_values + found.values[:, 0]).reshape(90, -1)
        np.testing.assert_allclose(totals[:, -1], y == y.max(), atol=1e-12)


def test_an_output_that_cannot_be_explained_is_refused():
    X, y = noisy_table(100, 3, 2)
    booster = gputrees.HistGradientBoostingClassifier(max_iter=2).fit(X, y)
    with pytest.raises(ValueError, match="training rows as `background`"):
        shap_values(booster, X, output="probability")
    with pytest.raises(ValueError, match="must be 'raw' or 'probability'"):
        shap_values(booster, X, background=X, output="log_loss")
    with pytest.raises(ValueError, match="0 sample"):
        shap_values(booster, X, background=X[:0])
    with pytest.raises(ValueError, match="2 features"):
        shap_values(booster, X, background=X[:, :2])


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


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["multiway tree", "multiclass booster"])
def test_devices_give_the_same_interactions_and_values_against_a_background(name):
    frame, y = messy_frame(200)
    model, _ = fit_model(name, frame, y, device="cpu", max_depth=4)
    against = partial(shap_values, background=frame[:70], output="probability")
    for explain in (shap_interaction_values, against):
        cpu, gpu = (
            explain(model.set_params(device=device), frame[50:190]) for device in ("cpu", "cuda")
        )
        np.testing.assert_array_equal(cpu.values, gpu.values)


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
    for found in (shap_values(tree, rows), shap_values(tree, rows, background=X[1190:1210])):
        np.testing.assert_allclose(
            found.base_values + found.values.sum(axis=1), tree.predict_proba(rows), atol=1e-9
        )


def test_several_outputs_sparse_rows_and_runs_of_trees(monkeypatch):
    X, y = noisy_table(300, 4, 0, n_values=4)
    forest = gputrees.RandomForestRegressor(6, random_state=0).fit(X, np.c_[y, -2 * y])
    monkeypatch.setattr("gputrees.explain.shap_plans._SPLITS_AT_ONCE", 100)
    rows = sparse.csr_array(X)
    for found in (shap_values(forest, rows), shap_values(forest, rows, background=rows[:64])):
        np.testing.assert_allclose(
            found.base_values + found.values.sum(axis=1), forest.predict(X), atol=1e-9
        )
        np.testing.assert_allclose(found.values[:, :, 1], -2 * found.values[:, :, 0], atol=1e-7)


@pytest.mark.parametrize("constant", [0.0, 7.0])
def test_a_single_leaf_credits_nothing(constant):
    tree = gputrees.DecisionTreeRegressor().fit([[1], [2]], [constant] * 2)
    for explain in (shap_values, shap_interaction_values, partial(shap_values, background=[[2]])):
        found = explain(tree, [[1]])
        assert (found.values.ravel().tolist(), found.base_values.tolist()) == ([0], [constant])


def test_the_shap_package_agrees_and_plots_the_result():
    shap = pytest.importorskip("shap")
    pytest.importorskip("matplotlib").use("agg")
    X, y = noisy_table(300, 6, 3, missing=0.1)
    forest = gputrees.RandomForestClassifier(5, random_state=0).fit(X := X.astype(np.float32), y)
    np.testing.assert_allclose(
        shap_values(forest, X).values, shap.TreeExplainer(forest).shap_values(X), atol=1e-9
    )
    pairs = shap.TreeExplainer(forest).shap_interaction_values(X[:20])
    np.testing.assert_allclose(shap_interaction_values(forest, X[:20]).values, pairs, atol=1e-9)

    named = gputrees.RandomForestClassifier(2).fit(X, np.array(["b", "c", "a"])[y])
    by_class = shap_values(named, X[:5])
    np.testing.assert_array_equal(by_class.to_shap()[:, :, "b"].values, by_class.values[:, :, 1])
    pairs = shap_interaction_values(named, X[:5])
    np.testing.assert_array_equal(pairs.to_shap()[:, :, :, "b"].values, pairs.values[..., 1])

    frame, y = messy_frame()
    explanation = shap_values(fit_model("booster", frame, y)[0], frame).to_shap()
    assert explanation.display_data[0, 2] == frame.plan[0]
    assert shap.plots.waterfall(explanation[0], show=False) is not None


@pytest.mark.parametrize("output", ["raw", "probability"])
def test_the_shap_package_agrees_against_a_background(output):
    shap, xgboost = map(pytest.importorskip, ("shap", "xgboost"))
    X, y = noisy_table(300, 6, 2, missing=0.1)
    source = xgboost.XGBClassifier(n_estimators=8, n_jobs=1).fit(X := X.astype(np.float32), y)
    found = shap_values(gputrees.import_model(source), X[:30], background=X[:100], output=output)
    expected = shap.TreeExplainer(source, X[:100], model_output=output)(X[:30])
    np.testing.assert_allclose(found.values, expected.values, atol=1e-6)
    np.testing.assert_allclose(found.base_values, expected.base_values, atol=1e-6)
