"""The estimators as users meet them."""

import inspect
import pickle

import numpy as np
import pytest
import sklearn.ensemble
import sklearn.tree
from sklearn.datasets import load_diabetes, load_digits
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import cross_val_score
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    parametrize_with_checks,
)

import gputrees
from tests.support.assertions import assert_same_model, nodes_of
from tests.support.datasets import noisy_table
from tests.support.estimators import KINDS, classifier, regressor

ESTIMATORS = [make(kind) for kind in KINDS for make in (classifier, regressor)]
NAMES = [type(estimator).__name__ for estimator in ESTIMATORS]
ESTIMATORS += [gputrees.ID3Classifier(random_state=0), gputrees.C45Classifier(random_state=0)]


def counterpart(name):
    return getattr(sklearn.tree if "DecisionTree" in name else sklearn.ensemble, name)


def excused(estimator):
    if not getattr(estimator, "bootstrap", False):
        return {}
    reason = "a bootstrap of weighted rows is smaller than one of repeated rows, as in scikit-learn"
    return {
        f"check_sample_weight_equivalence_on_{kind}_data": reason for kind in ("dense", "sparse")
    }


@parametrize_with_checks(ESTIMATORS, expected_failed_checks=excused)
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=type)
def test_column_names_are_checked(estimator, monkeypatch):
    """All of scikit-learn's check but its demand that another order of columns be refused."""
    monkeypatch.setattr("gputrees.estimators.base.select_columns", lambda data, names: data)
    check_dataframe_column_names_consistency(type(estimator).__name__, estimator)


@pytest.mark.parametrize("name", NAMES)
def test_defaults_are_scikit_learns(name):
    ours, theirs = getattr(gputrees, name)().get_params(), counterpart(name)().get_params()
    added = {"device", "max_bins", "voting", "n_jobs", "keep_targets", "categorical_features"}
    assert theirs.keys() <= ours.keys() <= theirs.keys() | added
    theirs["categorical_features"] = "from_dtype"
    assert all(theirs.get(key, value) == value for key, value in ours.items())
    assert ours.keys() == inspect.signature(getattr(gputrees, name)).parameters.keys()


@pytest.mark.parametrize("name", NAMES)
def test_scores_are_close_to_scikit_learns(name):
    X, y = (load_digits if "Classifier" in name else load_diabetes)(return_X_y=True)
    n_seeds = 10 if "DecisionTree" in name else 1

    def score(estimator):
        models = (estimator(random_state=seed) for seed in range(n_seeds))
        return np.mean([cross_val_score(model, X, y, cv=3) for model in models])

    assert score(getattr(gputrees, name)) > score(counterpart(name)) - 0.03


@pytest.mark.parametrize("kind", KINDS[1:])
@pytest.mark.parametrize("n_features", [1, 2])
def test_default_bins_resolve_a_smooth_problem(kind, n_features):
    X, fresh = np.random.default_rng(0).random((2, 20_000, n_features), np.float32)

    def error(forest):
        forest.fit(X, np.sin(20 * X).sum(axis=1))
        return np.std(forest.predict(fresh) - np.sin(20 * fresh).sum(axis=1))

    exact = counterpart(f"{kind}Regressor")(8, random_state=0)
    assert error(regressor(kind, n_estimators=8)) < 1.1 * error(exact)


@pytest.mark.parametrize("criterion", ["gini", "entropy", "squared_error"])
@pytest.mark.parametrize("limit", [{"max_depth": 4}, {"max_leaf_nodes": 20}], ids=str)
def test_a_tree_on_continuous_data_is_scikit_learns(criterion, limit):
    name = "DecisionTreeRegressor" if criterion == "squared_error" else "DecisionTreeClassifier"
    X, y = noisy_table(20_000, 4, 0 if criterion == "squared_error" else 3)
    X, parameters = X.astype(np.float32), {"criterion": criterion, "min_samples_leaf": 50, **limit}
    ours, theirs = (
        tree(**parameters, random_state=0).fit(X, y)
        for tree in (getattr(gputrees, name), counterpart(name))
    )
    np.testing.assert_allclose(ours.predict(X + 0.01), theirs.predict(X + 0.01), atol=1e-9)
    np.testing.assert_allclose(ours.feature_importances_, theirs.feature_importances_, atol=1e-6)
    if "max_depth" in limit:
        np.testing.assert_array_equal(ours.apply(X), theirs.apply(X))


def test_a_tree_is_exact_up_to_65535_values():
    x = np.random.default_rng(0).permutation(65_535)[:, None]
    tree = regressor("DecisionTree").fit(x, x[:, 0])
    np.testing.assert_array_equal(tree.predict(x + 0.49), x[:, 0])


@pytest.mark.parametrize("max_bins", [2, 17, 255, 256, 1000])
def test_max_bins_limits_the_thresholds(max_bins):
    x = np.random.default_rng(0).random((5000, 1))
    tree = regressor("DecisionTree", max_bins=max_bins).fit(x, x[:, 0])
    assert tree.get_n_leaves() == max_bins


def test_the_order_of_rows_changes_nothing():
    X, y = noisy_table(3000, 5, 0, missing=0.1)
    order = np.random.default_rng(0).permutation(len(X))
    forest = regressor("ExtraTrees", max_bins=50)
    assert_same_model(
        forest.fit(X, y), regressor("ExtraTrees", max_bins=50).fit(X[order], y[order])
    )


def test_extra_trees_draw_thresholds_uniformly_in_raw_units():
    x = np.array([[0.0], [1.0], [2.0], [10.0]])
    forest = regressor("ExtraTrees", n_estimators=2000, max_depth=1).fit(x, x[:, 0])
    thresholds = [next(nodes_of(forest, tree))[1] for tree in range(2000)]
    np.testing.assert_allclose(np.histogram(thresholds, 5, (0, 10))[0], 400, atol=60)


def test_every_feature_is_drawn_equally_often():
    X, y = noisy_table(50, 7, 0)
    forest = regressor("RandomForest", n_estimators=3500, max_depth=1, max_features=1).fit(X, y)
    np.testing.assert_allclose(forest.feature_importances_, 1 / 7, atol=0.02)


def test_weights_are_the_probabilities_of_a_bootstrap():
    forest = regressor("RandomForest", n_estimators=20, max_samples=5000)
    forest.fit(np.zeros((3, 1)), [0, 1, 100], sample_weight=[0.75, 0.25, 0])
    assert forest.predict([[0]]) == pytest.approx(0.25, abs=0.005)


def test_hard_voting_counts_each_trees_likeliest_class():
    X, y = noisy_table(300, 3, 4)
    forest = classifier("RandomForest", n_estimators=9, max_depth=2, voting="hard").fit(X, y)
    votes = np.zeros((len(X), 4))
    for tree, leaves in enumerate(forest.apply(X).T):
        nodes = list(nodes_of(forest, tree))
        for row, leaf in enumerate(leaves):
            votes[row, max(nodes[leaf], key=nodes[leaf].get)] += 1
    np.testing.assert_array_equal(forest.predict_proba(X), votes / 9)
    assert not np.allclose(forest.set_params(voting="soft").predict_proba(X), votes / 9)


def test_oob_score_takes_a_metric_of_the_original_labels():
    X, y = noisy_table(300, 3, 2)
    labels = np.array(["no", "yes"])[y]
    forest = classifier("RandomForest", n_estimators=40, oob_score=lambda a, b: np.mean(b == "yes"))
    forest.fit(X, labels)
    assert forest.oob_score_ == forest.oob_decision_function_.argmax(axis=1).mean()
    assert not hasattr(forest.set_params(oob_score=False).fit(X, labels), "oob_score_")


def test_verbose_draws_a_progress_bar(capsys):
    X, y = noisy_table(100, 3, 2)
    classifier("RandomForest").fit(X, y)
    assert capsys.readouterr() == ("", "")
    classifier("RandomForest", verbose=1).fit(X, y)
    assert "5/5" in capsys.readouterr().err


@pytest.mark.parametrize(
    "convert",
    [
        np.asfortranarray,
        lambda X: np.repeat(X, 2, axis=1)[:, ::2],
        lambda X: X.astype(">f8"),
        lambda X: X.astype(np.float16),
        lambda X: X.astype(np.int8),
        lambda X: X.astype(object),
        lambda X: X.tolist(),
    ],
)
def test_any_layout_or_dtype_gives_the_same_model(convert):
    X, y = noisy_table(300, 3, 2, n_values=20)
    assert_same_model(*(classifier("RandomForest").fit(data, y) for data in (X, convert(X))))


@pytest.mark.parametrize("unit", ["D", "s", "ns"])
def test_times_are_compared_in_one_unit(unit):
    days, y = np.arange("2020-01-01", "2020-03-01", dtype="M8[D]")[:, None], np.arange(60) > 30
    tree = classifier("DecisionTree").fit(days.astype("M8[us]"), y)
    assert tree.score(days.astype(f"M8[{unit}]"), y) == 1
    with pytest.raises(ValueError, match="fitted on datetime64"):
        tree.predict([[0.0]])


@pytest.mark.parametrize(
    ("labels", "dtype"), [([True, False], "boolean"), ([2**53, 2**53 + 1], "Int64")]
)
def test_nullable_labels_keep_their_type(labels, dtype):
    pandas = pytest.importorskip("pandas")
    tree = classifier("DecisionTree").fit([[0], [1]], pandas.Series(labels, dtype=dtype))
    np.testing.assert_array_equal(tree.predict([[0], [1]]), np.array(labels), strict=True)


def test_masked_values_are_missing():
    X, y = noisy_table(300, 3, 2, missing=0.2)
    masked = np.ma.array(np.nan_to_num(X), mask=np.isnan(X))
    assert_same_model(*(classifier("RandomForest").fit(data, y) for data in (X, masked)))


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"device": "gpu"}, "device must be"),
        ({"max_bins": 1}, "max_bins"),
        ({"max_bins": 65_536}, "max_bins"),
        ({"voting": "loud"}, "voting"),
        ({"n_jobs": 0}, "n_jobs"),
        ({"bootstrap": False, "oob_score": True}, "bootstrap=True"),
        ({"bootstrap": False, "max_samples": 5}, "max_samples"),
        ({"max_samples": 2**31}, "limit"),
    ],
    ids=str,
)
def test_bad_parameters_are_named(parameters, message):
    with pytest.raises(ValueError, match=message):
        classifier("RandomForest", **parameters).fit([[0], [1]], [0, 1])


@pytest.mark.parametrize(
    ("make", "y", "weights", "message"),
    [
        (regressor, [0, np.nan], None, "NaN"),
        (regressor, [0, 1e200], None, "limit"),
        (regressor, np.ma.array([0, -999], mask=[0, 1]), None, "missing"),
        (regressor, np.array([0, "NaT"], "m8[s]"), None, "missing"),
        (classifier, [0, np.nan], None, "NaN"),
        (classifier, ["a", None], None, "missing labels"),
        (classifier, [0, 1, 1], None, "inconsistent numbers"),
        (classifier, [0, 1], [1, -1], "negative"),
        (classifier, [0, 1], [1, np.inf], "infinity"),
    ],
)
def test_a_failed_fit_says_why_and_changes_nothing(make, y, weights, message):
    model = make("RandomForest")
    with pytest.raises(ValueError, match=message):
        model.fit([[0], [1]], y, weights)
    with pytest.raises(NotFittedError):
        model.predict([[0]])
    before = pickle.dumps(model.fit([[0, 0], [1, 1]], [0, 1]))
    with pytest.raises(ValueError, match=message):
        model.fit([[0], [1]], y, weights)
    assert pickle.dumps(model) == before
