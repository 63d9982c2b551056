"""Trees whose leaves have a value for every column of the raw scores."""

from unittest import mock

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.base import clone
from sklearn.datasets import make_blobs
from sklearn.metrics import log_loss

from gputrees import HistGradientBoostingClassifier, HistGradientBoostingRegressor, export
from gputrees.backend.selection import host_backend
from gputrees.kernels.cpu.boosting import probabilities
from gputrees.kernels.layout.boosting import Groups
from tests.support.assertions import assert_same_model

rng = np.random.default_rng(0)
X = rng.normal(size=(605, 4))
Y = X[:, [0, 1, 1, 2, 3]] * X[:, [3]] + rng.normal(size=(605, 5)) / 4
CLASSES, WEIGHTS = Y.argmax(axis=1), rng.integers(3, size=605).astype(float)
MULTI_OUTPUT = {"multi_strategy": "multi_output_tree", "max_iter": 2, "random_state": 0}


def leaves_in_turn(model):
    """For each tree: the raw scores before it, what it adds to them, and each row's leaf."""
    raw = np.tile(model._baseline, (len(X), 1))
    for number, leaves in enumerate(model.apply(X).reshape(len(X), -1).T):
        added = model._forest.nodes(number).value[leaves]
        yield raw, added, leaves
        raw = raw + added


def test_a_leaf_takes_a_newton_step_for_each_class(device, monkeypatch):
    # The classes' probabilities are kept up to date, so none is computed from raw scores.
    monkeypatch.delattr("gputrees.training.boosting.multi_output_rows.MultiOutputRows.sum_leaves")
    model = HistGradientBoostingClassifier(
        l2_regularization=2, l1_regularization=0.5, **MULTI_OUTPUT
    )
    model.set_params(device=device).fit(X, CLASSES, WEIGHTS)
    assert (model.n_trees_per_iteration_, model.n_iter_) == (2, 2)
    for raw, added, leaves in leaves_in_turn(model):
        chances, together = softmax(raw, axis=1), (leaves[:, None] == leaves) * WEIGHTS
        gradients = together @ (chances - np.eye(5)[CLASSES])
        shrunk = np.sign(gradients) * np.maximum(abs(gradients) - 0.5, 0)
        row = WEIGHTS[WEIGHTS > 0].mean()
        penalty = 2 + row / 2 * np.minimum(row / abs(gradients), 1)
        steps = -shrunk / (together @ (chances * (1 - chances)) + penalty)
        np.testing.assert_allclose(added, 0.1 * steps, atol=1e-9)


def test_the_cpu_makes_no_pass_over_the_rows_only_to_update_probabilities():
    with mock.patch.object(probabilities, "over_rows", wraps=probabilities.over_rows) as passes:
        HistGradientBoostingClassifier(device="cpu", **MULTI_OUTPUT).fit(X, CLASSES)
    assert passes.call_count == 2 + 4  # a projection for each round, and sums for each tree


def test_a_leaf_steps_to_each_quantile_of_its_rows():
    quantiles = [0.1, 0.3, 0.5, 0.9]
    model = HistGradientBoostingRegressor("quantile", quantile=quantiles, **MULTI_OUTPUT).fit(
        X, Y[:, 0]
    )
    for raw, added, leaves in leaves_in_turn(model):
        rows = leaves == leaves[0]
        steps = np.quantile((Y[:, :1] - raw)[rows], quantiles, 0, method="averaged_inverted_cdf")
        np.testing.assert_allclose(added[0], 0.1 * steps.diagonal(), atol=1e-12)


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (
            HistGradientBoostingClassifier(subsample=0.7, early_stopping=True, **MULTI_OUTPUT),
            CLASSES,
        ),
        (
            HistGradientBoostingClassifier(max_leaf_nodes=70, min_samples_leaf=1, **MULTI_OUTPUT),
            np.arange(605) % 11,
        ),
        (HistGradientBoostingRegressor(**MULTI_OUTPUT), Y * [1, 1e6, 1, 0, 1e-6]),
        (
            HistGradientBoostingRegressor("quantile", quantile=[0.2, 0.5], **MULTI_OUTPUT),
            Y[:, 0].round(),
        ),
    ],
)
def test_every_device_gives_the_same_model(model, y, device):
    on_cpu = clone(model).set_params(device="cpu", n_jobs=1).fit(X, y, WEIGHTS)
    model = clone(model).set_params(device=device, n_jobs=2).fit(X, y, WEIGHTS)
    assert_same_model(model, on_cpu)
    np.testing.assert_array_equal(model.validation_score_, on_cpu.validation_score_)


def test_the_watched_loss_is_that_of_the_predictions():
    model = HistGradientBoostingClassifier(learning_rate=[0.3, 0.1], **MULTI_OUTPUT)
    model.fit(X[:400], CLASSES[:400], eval_set=[(X[400:], CLASSES[400:])])
    losses = [log_loss(CLASSES[400:], chances) for chances in model.staged_predict_proba(X[400:])]
    assert model.evals_result_["validation_0"]["loss"] == pytest.approx(losses)
    np.testing.assert_allclose(export.to_sklearn(model).predict_proba(X), model.predict_proba(X))


def test_outputs_are_learnt_whatever_their_units():
    y = Y * [1, 1e6, 1, 1, 1e-6]
    model = HistGradientBoostingRegressor(**MULTI_OUTPUT | {"max_iter": 30}).fit(X, y)
    assert ((model.predict(X) - y).var(axis=0) < 0.3 * y.var(axis=0)).all()


def test_outputs_that_move_together_do_not_cancel():
    model = HistGradientBoostingRegressor(**MULTI_OUTPUT | {"max_iter": 12}).fit(
        X, X[:, :1] * [1, -2]
    )
    assert model._forest.n_leaves().min() > 1


def test_many_classes_share_trees_where_that_learns_more():
    X, y = make_blobs(2000, 6, centers=64, cluster_std=4, random_state=0)
    model = HistGradientBoostingClassifier(max_iter=10, random_state=0).fit(X[:1500], y[:1500])
    apart = clone(model).set_params(multi_strategy="one_output_per_tree").fit(X[:1500], y[:1500])
    assert (model.n_trees_per_iteration_, apart.n_trees_per_iteration_) == (3, 64)
    losses = [log_loss(y[1500:], estimator.predict_proba(X[1500:])) for estimator in (model, apart)]
    assert losses[0] < losses[1]
    assert clone(model).set_params(max_depth=1).fit(X, y).n_trees_per_iteration_ == 64


def test_classes_with_features_of_their_own_get_trees_of_their_own():
    y = np.arange(3000) % 64
    words = np.random.default_rng(0).binomial(1, np.eye(64).repeat(3, axis=1)[y] * 0.6 + 0.01)
    model = HistGradientBoostingClassifier(max_iter=10, random_state=0).fit(words, y)
    assert model.n_trees_per_iteration_ == 64


def test_what_multi_output_trees_cannot_do_is_refused():
    model = HistGradientBoostingRegressor(warm_start=True, **MULTI_OUTPUT)
    with pytest.raises(ValueError, match="neither a custom loss nor monotonic_cst"):
        clone(model).set_params(monotonic_cst=[1, 0, 0, 0]).fit(X, Y)
    with pytest.raises(ValueError, match="cannot change multi_strategy"):
        model.fit(X, Y).set_params(multi_strategy="one_output_per_tree").fit(X, Y)


@pytest.mark.parametrize("is_weighted", [False, True])
def test_selection_finds_what_a_sort_would(is_weighted):
    rng = np.random.default_rng(0)
    bounds = np.cumsum([0, 1, 2, 8, 9, 100, 150_000, 60_000])
    values, order = rng.normal(size=bounds[-1]).round(3), rng.permutation(bounds[-1])
    weights = rng.integers(1, 1000 if is_weighted else 2, bounds[-1])
    ranks, expected = [], []
    for rows in np.split(order, bounds[1:-1]):
        rows = rows[values[rows].argsort()]
        running = weights[rows].cumsum()
        ranks.append(np.sort([1, running[-1], *rng.integers(1, running[-1] + 1, 3)]))
        expected.append(values[rows[running.searchsorted(ranks[-1])]])
    with host_backend(2) as backend:
        given = weights if is_weighted else weights[:0]
        found = backend.select_in_groups(Groups(order, bounds), values, given, np.array(ranks))
    np.testing.assert_array_equal(found, expected)
