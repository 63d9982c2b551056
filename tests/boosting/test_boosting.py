"""Boosted trees against scikit-learn's, and XGBoost's controls against their definitions."""

import pickle

import numpy as np
import pytest
import sklearn.ensemble
import sklearn.linear_model
from scipy import sparse
from sklearn.base import clone, is_classifier
from sklearn.metrics import log_loss
from sklearn.utils.estimator_checks import parametrize_with_checks

import gputrees
from gputrees import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from tests.support.assertions import assert_same_model, nodes_of
from tests.support.datasets import noisy_table

WEIGHTS = np.random.default_rng(1).lognormal(size=4000)


def problem(n_classes, loss="", missing=0.05):
    """Few enough distinct values that every library has a bin for each."""
    X, y = noisy_table(4000, 5, n_classes, n_values=100, missing=missing)
    X[:, 3], X[:, 4] = X[:, 3] > 0, X[:, 4] > 10
    return X, np.exp(y / 2) if loss in ("poisson", "gamma") else y


def raw_scores(model, X):
    return model.decision_function(X) if is_classifier(model) else model.predict(X)


def both(prefix, n_classes, **parameters):
    name = f"{prefix}GradientBoosting{'Classifier' if n_classes else 'Regressor'}"
    return [
        getattr(library, name)(random_state=0, **parameters)
        for library in (gputrees, sklearn.ensemble)
    ]


@parametrize_with_checks(
    [
        HistGradientBoostingClassifier(max_iter=20, min_samples_leaf=1),
        HistGradientBoostingRegressor(max_iter=20, min_samples_leaf=1),
        gputrees.GradientBoostingClassifier(n_estimators=20),
        gputrees.GradientBoostingRegressor(n_estimators=20),
    ]
)
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize("prefix", ["", "Hist"])
@pytest.mark.parametrize("n_classes", [0, 2])
def test_defaults_are_scikit_learns(prefix, n_classes):
    ours, theirs = (model.get_params() for model in both(prefix, n_classes))
    theirs.pop("criterion", None)  # deprecated there; both of its values mean the same
    assert theirs.items() <= ours.items()


@pytest.mark.parametrize(
    ("n_classes", "parameters"),
    [
        (0, {}),
        (0, {"loss": "poisson", "l2_regularization": 3}),
        (0, {"loss": "gamma", "max_leaf_nodes": 7, "max_depth": 3}),
        (0, {"interaction_cst": [[0, 2], [1, 2]]}),
        (0, {"interaction_cst": "pairwise", "max_leaf_nodes": 12}),
        (2, {"class_weight": "balanced"}),
        (4, {"max_leaf_nodes": None, "max_depth": 4, "l2_regularization": 1}),
    ],
    ids=str,
)
def test_second_order_trees_are_scikit_learns(n_classes, parameters):
    X, y = problem(n_classes, parameters.get("loss"))
    models = both(
        "Hist", n_classes, max_iter=10, early_stopping=True, validation_fraction=None, **parameters
    )
    ours, theirs = (model.fit(X, y, WEIGHTS) for model in models)
    np.testing.assert_allclose(raw_scores(ours, X), raw_scores(theirs, X), atol=1e-5)
    np.testing.assert_allclose(ours.train_score_, theirs.train_score_, atol=1e-6)


@pytest.mark.parametrize(
    ("n_classes", "parameters"),
    [
        (0, {}),
        (0, {"ccp_alpha": 0.003, "init": "zero"}),
        (0, {"min_impurity_decrease": 0.01, "min_weight_fraction_leaf": 0.05}),
        (0, {"max_leaf_nodes": 5, "min_samples_split": 0.2, "init": sklearn.linear_model.Ridge()}),
        (2, {}),
        (2, {"loss": "exponential"}),
        (3, {}),
    ],
    ids=str,
)
def test_friedmans_trees_are_scikit_learns(n_classes, parameters):
    X, y = problem(n_classes, missing=0)
    X = X.astype(np.float32)  # as scikit-learn gives it to `init`
    ours, theirs = (
        model.fit(X, y, WEIGHTS) for model in both("", n_classes, n_estimators=10, **parameters)
    )
    np.testing.assert_allclose(raw_scores(ours, X), raw_scores(theirs, X), atol=1e-7)
    np.testing.assert_allclose(ours.train_score_, theirs.train_score_)
    np.testing.assert_allclose(ours.feature_importances_, theirs.feature_importances_, atol=1e-6)


@pytest.mark.parametrize("loss", ["absolute_error", "quantile", "huber"])
def test_robust_losses_reach_scikit_learns(loss):
    X, y = problem(0, missing=0)
    y[::50] += 30
    ours, theirs = (model.fit(X, y, WEIGHTS) for model in both("", 0, loss=loss, alpha=0.8))
    assert ours.train_score_[-1] == pytest.approx(theirs.train_score_[-1], rel=0.02)
    assert np.abs(ours.predict(X) - theirs.predict(X)).mean() < 0.07


@pytest.mark.parametrize("quantile", [0.1, 0.5, 0.75])
def test_a_leaf_steps_to_the_weighted_quantile_of_its_rows(quantile, device):
    X, y = problem(0)
    model = HistGradientBoostingRegressor(
        "quantile", quantile=quantile, learning_rate=1, max_iter=1, device=device
    )
    leaves = model.fit(X, y, WEIGHTS).apply(X)[:, 0]
    for rows in (leaves == leaf for leaf in set(leaves)):
        expected = np.quantile(y[rows], quantile, weights=WEIGHTS[rows], method="inverted_cdf")
        np.testing.assert_allclose(model.predict(X[rows]), expected, atol=1e-12)


@pytest.mark.parametrize("prefix", ["", "Hist"])
@pytest.mark.parametrize("loss", ["absolute_error", "quantile", "huber"])
def test_mostly_equal_targets_are_learned_on_either_side(prefix, loss, device):
    X = np.random.default_rng(0).integers(50, size=(1000, 2)).astype(float)
    y = np.where(X[:, 0] > 45, 10.0, 0.0)
    quantile = {"quantile" if prefix else "alpha": 0.5 if loss == "quantile" else 0.9}
    rounds = {"max_iter" if prefix else "n_estimators": 6}
    model = both(prefix, 0, learning_rate=0.6)[0]
    model.set_params(loss=loss, device=device, **quantile, **rounds)
    assert model.fit(X, y).score(X, y) > 0.99
    np.testing.assert_array_equal(model.predict(X), -model.fit(X, -y).predict(X))


def stump(**parameters):
    """The gradients sum to 6 over three rows on the left, and to -6 over one on the right."""
    model = HistGradientBoostingRegressor(
        max_iter=1, learning_rate=1, min_samples_leaf=1, **parameters
    )
    return (model.fit([[0], [0], [0], [1]], [0, 0, 0, 8]).predict([[0], [1]]) - 2).tolist()


def test_xgboosts_controls(device):
    assert stump(device=device) == [-2, 6]
    assert stump(device=device, l2_regularization=1) == [-1.5, 3]
    assert stump(device=device, l1_regularization=3, l2_regularization=1) == [-0.75, 1.5]
    assert (
        stump(device=device, min_split_gain=47.9)
        == stump(device=device, min_child_weight=1)
        == [-2, 6]
    )
    assert (
        stump(device=device, min_split_gain=48.1)
        == stump(device=device, min_child_weight=1.1)
        == [0, 0]
    )


def test_rows_and_columns_are_drawn_anew_for_each_tree():
    X = np.random.default_rng(0).normal(size=(4000, 10))
    model = HistGradientBoostingRegressor(
        subsample=0.3, colsample_bytree=0.3, max_iter=30, random_state=0
    )
    forest = model.fit(X, X.sum(axis=1))._forest
    used = [
        frozenset(node[0] for node in nodes_of(model, tree) if isinstance(node, tuple))
        for tree in range(30)
    ]
    assert set(map(len, used)) == {3}
    assert len(set(used)) > 20
    n_rows = [forest.nodes(tree).n_rows[0] for tree in range(30)]
    assert np.mean(n_rows) == pytest.approx(1200, abs=20)
    assert len(set(n_rows)) > 15


def test_max_features_is_drawn_at_each_node():
    X, y = problem(0)
    model = HistGradientBoostingRegressor(
        max_features=0.2, max_iter=40, learning_rate=1e-3, random_state=0
    ).fit(X, y)
    assert {next(nodes_of(model, tree))[0] for tree in range(40)} == set(range(5))


@pytest.mark.parametrize("loss", ["squared_error", "absolute_error", "poisson"])
def test_constrained_predictions_never_turn_back(loss, device):
    X, y = problem(0, loss)
    model = HistGradientBoostingRegressor(
        loss, monotonic_cst=[1, -1, 0, 0, 0], max_iter=15, device=device
    ).fit(X, y)
    for step in ([1, 0, 0, 0, 0], [9, 0, 0, 0, 0], [0, -5, 0, 0, 0]):
        assert (model.predict(X + step) >= model.predict(X)).all()
    assert model.score(X, y) > 0.35


def test_early_stopping_watches_the_validation_rows(device, capsys):
    X, y = problem(3)
    model = HistGradientBoostingClassifier(
        learning_rate=0.6, n_iter_no_change=2, keep_best=False, verbose=1, device=device
    )
    model.fit(X[:3000], y[:3000], X_val=X[3000:], y_val=y[3000:])
    losses = [log_loss(y[3000:], staged) for staged in model.staged_predict_proba(X[3000:])]
    np.testing.assert_allclose(-model.validation_score_[1:], losses)
    assert model.n_iter_ == np.argmin(losses) + 3 < 20
    assert f"validation loss {losses[-1]:.5g}" in capsys.readouterr().err


@pytest.mark.parametrize("prefix", ["", "Hist"])
def test_stages_and_warm_starts_retrace_one_fit(prefix):
    X, y = problem(3)
    rounds = "max_iter" if prefix else "n_estimators"
    whole = both(prefix, 3, **{rounds: 6})[0].set_params(subsample=0.8).fit(X, y)
    warm = clone(whole).set_params(warm_start=True)
    for count, staged in enumerate(whole.staged_decision_function(X), 1):
        np.testing.assert_array_equal(
            warm.set_params(**{rounds: count}).fit(X, y).decision_function(X), staged
        )
    assert_same_model(pickle.loads(pickle.dumps(warm)), whole)


def test_a_monitor_sees_each_round_and_can_stop():
    def monitor(number, model, _):
        return number == 2 == len(model.train_score_) - 1

    assert gputrees.GradientBoostingRegressor().fit(*problem(0), monitor=monitor).n_estimators_ == 3


@pytest.mark.parametrize("n_classes", [0, 2, 3, 7])
@pytest.mark.parametrize("max_bins", [255, 2000])
@pytest.mark.usefixtures("optimized")
def test_threads_change_nothing(n_classes, max_bins):
    X, y = noisy_table(30_000, 12, n_classes, missing=0.02)
    X[:, 4:9], X[:, 9] = X[:, 4:9] > 1, np.floor(X[:, 0] * 20)
    model = both("Hist", n_classes, max_iter=4, max_bins=max_bins, categorical_features=[9])[0]
    first, *others = (clone(model).set_params(n_jobs=count).fit(X, y) for count in (1, 2, 5))
    for other in others:
        assert_same_model(first, other)


def test_sparse_tables_and_frames_are_read_as_for_forests():
    X, y = problem(2, missing=0)
    X[X < 5] = 0
    model = HistGradientBoostingClassifier(
        max_iter=5, subsample=0.5, early_stopping=True, random_state=0
    )
    assert_same_model(clone(model).fit(sparse.csr_array(X), y), model.fit(X, y))
    frame = pytest.importorskip("pandas").DataFrame({"x": list("abcd") * 100})
    model = HistGradientBoostingRegressor(max_depth=1, max_iter=1, learning_rate=1).fit(
        frame, [0, 8] * 200
    )
    assert model.predict(frame[:4]).tolist() == [0, 8, 0, 8]
    with pytest.warns(UserWarning, match="did not see"):
        assert model.predict({"x": "new"}) == model.predict({"x": None})


def test_the_learning_rate_on_a_noisy_sine():
    fresh, errors = np.linspace(0, 6, 500)[:, None], {1: [], 0.1: [], 0.01: []}
    for seed in range(10):
        rng = np.random.default_rng(seed)
        x = rng.uniform(0, 6, (80, 1))
        y = np.sin(x[:, 0]) + rng.normal(0, 0.25, 80)
        for rate, found in errors.items():
            model = gputrees.GradientBoostingRegressor(learning_rate=rate, max_depth=2).fit(x, y)
            found.append(
                (model.train_score_[-1], np.mean((model.predict(fresh) - np.sin(fresh[:, 0])) ** 2))
            )
    training, held_out = np.mean(list(errors.values()), axis=1).T
    assert training[0] < 0.001
    assert training[2] > 0.25**2
    assert held_out.argmin() == 1
