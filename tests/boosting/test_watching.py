"""Validation sets, metrics, callbacks, schedules of rates, and a model's first rounds."""

import pickle
from unittest import mock

import numpy as np
import pytest
import sklearn
from sklearn import metrics
from sklearn.base import clone
from sklearn.callback import FitCallback, ScoringMonitor
from sklearn.utils import compute_sample_weight

import gputrees
from gputrees import (
    GradientBoostingRegressor,
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
    RoundCallback,
)
from gputrees.training.boosting.local import LocalRounds
from tests.support.assertions import assert_same_model

rng = np.random.default_rng(0)
X, X_val = rng.normal(size=(2, 600, 4))
y, y_val = (2 * table[:, 0] + table[:, 1] ** 2 + 2 * rng.normal(size=600) for table in (X, X_val))
WEIGHTS = rng.integers(3, size=600) * 0.7
ANY_CLASSES = ["neg_log_loss", "accuracy", "balanced_accuracy", "f1_macro", "f1_weighted"]
ANY_CLASSES += ["roc_auc_ovr", "average_precision", "neg_brier_score"]
TWO_CLASSES = [*ANY_CLASSES, "roc_auc", "f1", "precision", "recall"]
NUMBERS = [
    "r2",
    *(name for name in metrics.get_scorer_names() if "neg_mean" in name or "neg_root" in name),
]


def regressor(**parameters):
    return HistGradientBoostingRegressor(**{"max_iter": 8, "random_state": 0} | parameters)


def assert_scorers_agree(model, names, targets, val_targets, weights):
    model.set_params(eval_metric=names).fit(X, targets, eval_set=[(X_val, val_targets, weights)])
    options = {} if weights is None else {"sample_weight": weights}
    for n_rounds in (1, model.n_iter_):  # the first has many ties
        early = model.first_rounds(n_rounds)
        for name in names:
            expected = metrics.get_scorer(name)(early, X_val, val_targets, **options)
            found = model.evals_result_["validation_0"][name][n_rounds - 1]
            assert found == pytest.approx(expected, rel=1e-10), name


@pytest.mark.parametrize("weights", [None, WEIGHTS])
@pytest.mark.parametrize(
    ("edges", "first", "names"),
    [([-1], 0, TWO_CLASSES), ([3], 1, TWO_CLASSES), ([0, 2], 0, ANY_CLASSES)],
)
def test_class_metrics_are_scikit_learns(edges, first, names, weights, monkeypatch):
    monkeypatch.setattr("gputrees.estimators.metrics.get_scorer", None)  # none may fall back
    labels = [np.digitize(targets, edges) + first for targets in (y, y_val)]
    model = HistGradientBoostingClassifier(max_iter=4, learning_rate=0.5)
    assert_scorers_agree(model, names, *labels, weights)


@pytest.mark.parametrize("weights", [None, WEIGHTS])
def test_regression_metrics_are_scikit_learns(weights, monkeypatch):
    monkeypatch.setattr("gputrees.estimators.metrics.get_scorer", None)
    assert_scorers_agree(regressor(max_iter=3), NUMBERS, np.exp(y / 4), np.exp(y_val / 4), weights)


def test_other_scorers_and_short_names():
    names = ["neg_median_absolute_error", "median_absolute_error", "rmse", "loss"]
    found = regressor(eval_metric=names).fit(X, y).evals_result_["training"]
    errors = y - regressor().fit(X, y).predict(X)
    median, square = np.median(abs(errors)), np.mean(errors**2)
    assert [found[name][-1] for name in names] == pytest.approx(
        [-median, median, square**0.5, square / 2]
    )


@pytest.mark.parametrize("scoring", ["f1", "average_precision", "neg_brier_score", "jaccard"])
def test_metrics_take_text_labels(scoring):
    model = HistGradientBoostingClassifier(
        max_iter=4, scoring=scoring, eval_metric=metrics.log_loss, learning_rate=0.5
    )
    expected = clone(model).fit(X, 1 * (y > 1), X_val=X_val, y_val=1 * (y_val > 1))
    model.fit(X, np.where(y > 1, "yes", "no"), X_val=X_val, y_val=np.where(y_val > 1, "yes", "no"))
    assert model.evals_result_ == expected.evals_result_
    assert list(model.evals_result_["validation"]) == [scoring, "log_loss"]


@pytest.mark.parametrize("weights", [None, WEIGHTS])
def test_class_weight_weighs_scoring_but_not_eval_metric(weights):
    labels, val_labels = y > 4, y_val > 4
    model = HistGradientBoostingClassifier(
        max_iter=3, class_weight="balanced", scoring="accuracy", eval_metric="precision"
    )
    history = model.fit(X, labels, weights, eval_set=[(X_val, val_labels, weights)]).evals_result_
    for name, table, truth in (("training", X, labels), ("validation_0", X_val, val_labels)):
        expected = metrics.precision_score(truth, model.predict(table), sample_weight=weights)
        assert history[name]["precision"][-1] == pytest.approx(expected)
    trained = compute_sample_weight("balanced", labels) * (1 if weights is None else weights)
    balanced = metrics.accuracy_score(labels, model.predict(X), sample_weight=trained)
    assert history["training"]["accuracy"][-1] == pytest.approx(balanced)
    model.set_params(early_stopping=True).fit(X, labels, weights)
    assert model.evals_result_["validation"]["precision"][-1] < 0.6


def test_a_list_of_quantiles_can_stop_by_its_own_score():
    model = regressor(loss="quantile", quantile=[0.1, 0.9], scoring=None)
    model.fit(X, y, X_val=X_val, y_val=y_val)
    assert model.validation_score_[-1] == pytest.approx(model.score(X_val, y_val))


def test_watching_changes_no_model_and_holds_out_no_rows():
    many, targets = np.tile(X, (17, 1)), np.tile(y, 17)
    sets = {"new": (X_val, y_val), "weighted": {"X": X, "y": y, "sample_weight": WEIGHTS}}
    scorers = {"worst": metrics.make_scorer(metrics.mean_absolute_error), "r2": "r2"}
    model = regressor(eval_metric=scorers).fit(many, targets, eval_set=sets)
    assert_same_model(model, regressor(early_stopping=False).fit(many, targets))
    assert list(model.evals_result_) == ["training", "new", "weighted"]
    expected = [
        metrics.r2_score(y, stage, sample_weight=WEIGHTS) for stage in model.staged_predict(X)
    ]
    assert model.evals_result_["weighted"]["r2"] == pytest.approx(expected)
    assert model.evals_result_["training"]["r2"][-1] == pytest.approx(model.score(X, y), abs=0.01)
    assert model.best_iteration_ is None


@pytest.mark.parametrize("scoring", ["loss", "mae"])
def test_the_last_set_stops_the_fit_and_the_history_shows_why(scoring):
    model = regressor(max_iter=200, early_stopping=True, n_iter_no_change=4, scoring=scoring)
    expected = clone(model).fit(X, y, X_val=X_val, y_val=y_val)
    assert_same_model(model.fit(X, y, eval_set=[(X, y), (X_val, y_val)]), expected)
    errors = model.evals_result_["validation_1"][scoring]
    assert np.argmin(errors) + 1 == model.n_iter_ == len(errors) - 4
    assert errors[: model.n_iter_] == (-model.validation_score_[1:]).tolist()


def test_a_metric_that_changes_its_arguments_does_not_change_the_fit():
    def in_place(y, predicted, sample_weight):
        y -= predicted
        sample_weight *= y
        return sample_weight.mean()

    model = regressor(eval_metric=in_place).fit(X, y, WEIGHTS)
    assert_same_model(model, regressor().fit(X, y, WEIGHTS))


def test_a_score_that_starts_as_nan_does_not_stop_the_fit():
    def correlation(model, X, y):
        predicted = model.predict(X)
        return np.corrcoef(predicted, y)[0, 1] if np.ptp(predicted) else np.nan

    model = regressor(max_iter=30, max_depth=1, n_iter_no_change=5, scoring=correlation)
    assert model.fit(X, y, X_val=X_val, y_val=y_val).n_iter_ > 20


def test_a_score_that_is_always_nan_is_refused():
    model = HistGradientBoostingClassifier(scoring="roc_auc", n_iter_no_change=2)
    with pytest.raises(ValueError, match="NaN or infinite in every round"):
        model.fit(X, y > 0, X_val=X_val, y_val=np.ones(600, bool))


def test_a_warm_start_continues_the_history():
    model = regressor(max_iter=3, warm_start=True).fit(X, y, eval_set=(X_val, y_val))
    model.set_params(max_iter=8, eval_metric="mae").fit(X, y, eval_set=(X_val, y_val))
    expected = regressor(eval_metric="mae").fit(X, y, eval_set=(X_val, y_val)).evals_result_
    expected["validation_0"]["mae"][:3] = [np.nan] * 3
    np.testing.assert_equal(model.evals_result_["validation_0"], expected["validation_0"])


@pytest.mark.parametrize(
    ("parameters", "eval_set", "message"),
    [
        ({"eval_metric": "auk"}, None, "not a metric. Choose from"),
        ({"eval_metric": "neg_r2"}, None, "not a metric. Choose from"),
        ({"eval_metric": "auc"}, None, "not a metric for a HistGradientBoostingRegressor"),
        ({"eval_metric": [3]}, None, "names and functions"),
        ({"eval_metric": [lambda *_: 0, lambda *_: 1]}, None, "same name"),
        ({"eval_metric": "mean_gamma_deviance"}, None, "positive targets"),
        ({"scoring": metrics.r2_score}, [(X_val, y_val)], "make_scorer"),
        ({}, [X_val, y_val], "A set is"),
        ({}, [{"X": X, "y": y, "weight": y}], r"not \['weight'\]"),
        ({}, {"training": (X, y)}, "those of X and X_val"),
        ({}, [(X_val[:, :2], y_val)], "4 features"),
        ({"learning_rate": [0.1] * 7}, None, "7 rates, for 8 rounds"),
        ({"learning_rate": lambda round_: 0.25 - round_}, None, "-0.75 for round 1"),
    ],
)
def test_mistakes_are_named(parameters, eval_set, message):
    with pytest.raises((ValueError, TypeError), match=message):
        regressor(**parameters).fit(X, y, eval_set=eval_set)


@pytest.mark.parametrize("loss", ["squared_error", "absolute_error"])
def test_a_schedule_is_a_series_of_warm_starts(loss):
    rates = [0.5, 0.3, 0.3, 0.07]
    expected = regressor(loss=loss, warm_start=True)
    for count, rate in enumerate(rates, 1):
        expected.set_params(max_iter=count, learning_rate=rate).fit(X, y)
    for schedule in (rates, rates.__getitem__):
        model = regressor(loss=loss, max_iter=4, learning_rate=schedule)
        assert_same_model(model.fit(X, y), expected)


def test_a_schedule_of_one_rate_is_that_rate_for_several_classes():
    labels = np.digitize(y, [0, 2])
    model = HistGradientBoostingClassifier(max_iter=3, learning_rate=[0.25] * 3)
    expected = clone(model).set_params(learning_rate=0.25).fit(X, labels)
    assert_same_model(model.fit(X, labels), expected)


@pytest.mark.gpu
@pytest.mark.parametrize("rate", [0.2, [0.3, 0.2, 0.1]])
def test_devices_watch_alike(rate, monkeypatch):
    monkeypatch.setattr("gputrees.training.boosting.evaluation._MOST_SAMPLED_ROWS", 200)
    model = regressor(max_iter=3, max_depth=2, learning_rate=rate, eval_metric="mae")
    on_cpu, on_gpu = (
        clone(model).set_params(device=device).fit(X, y, eval_set=[(X_val, y_val), (X, -y)])
        for device in ("cpu", "cuda")
    )
    assert_same_model(on_gpu, on_cpu)
    assert on_gpu.evals_result_ == on_cpu.evals_result_


def test_a_round_callback_sees_the_metrics_and_stops_the_fit():
    seen = {}

    def note(n_rounds, latest):
        seen[n_rounds] = latest["validation_0"]["mae"]
        return n_rounds == 6

    model = regressor(eval_metric="mae").set_callbacks(RoundCallback(note, every=2))
    model = clone(model).fit(X, y, eval_set=[(X_val, y_val)])
    assert seen == {n: model.evals_result_["validation_0"]["mae"][n - 1] for n in (2, 4, 6)}
    assert_same_model(model, regressor(max_iter=6).fit(X, y))


class Snapshots(FitCallback):
    def __init__(self, fails_at=None):
        self.events, self.models, self.fails_at = [], [], fails_at

    def teardown(self, estimator, context):
        self.events.append("teardown")

    def on_fit_task_begin(self, estimator, context):
        self.events.append(context.task_name)

    def on_fit_task_end(self, estimator, context, *, fitted_estimator=None):
        self.models.append(fitted_estimator)
        if len(self.models) == self.fails_at:
            raise KeyError("pruned")


@pytest.mark.parametrize(
    "model", [regressor(max_iter=3, eval_metric="r2"), GradientBoostingRegressor(n_estimators=3)]
)
def test_a_callback_gets_the_model_after_each_round(model, tmp_path):
    model.set_callbacks(callback := Snapshots()).fit(X, y)
    assert callback.events == ["fit", "round", "round", "round", "teardown"]
    for n_rounds, snapshot in zip([1, 2, 3, 3], callback.models, strict=True):
        snapshot.save(tmp_path / "checkpoint")
        restored, expected = gputrees.load(tmp_path / "checkpoint"), model.first_rounds(n_rounds)
        assert_same_model(restored, expected)
        assert getattr(restored, "evals_result_", 0) == getattr(expected, "evals_result_", 0)


def test_a_callback_that_raises_leaves_the_model_as_it_was():
    model = regressor().fit(X, y).set_callbacks(callback := Snapshots(fails_at=2))
    before = dict(vars(model))
    with pytest.raises(KeyError, match="pruned"):
        model.fit(X, -y)
    assert vars(model).keys() == before.keys()
    assert model._forest is before["_forest"]
    assert callback.events[-1] == "teardown"


def test_scikit_learns_monitor_gets_weights_and_validation_rows():
    if sklearn.__version__.startswith("1.9"):
        monitor = ScoringMonitor(scoring="r2")
        model = regressor().set_callbacks(monitor).fit(X, y, WEIGHTS)
        assert monitor.get_logs().data[-1]["r2"] == model.score(X, y, WEIGHTS)
        return
    with sklearn.config_context(enable_metadata_routing=True):
        monitor = ScoringMonitor(scoring_val="r2")
        monitor.set_on_fit_task_end_request(X_val=True, y_val=True)
        model = regressor(keep_best=False).set_callbacks(monitor)
        model.fit(X, y, X_val=X_val, y_val=y_val)
    assert monitor.get_logs().val_scores[-1]["r2"] == model.score(X_val, y_val)


def test_the_first_rounds_are_a_shorter_fit():
    labels = np.digitize(y, [0, 2])
    full, short = (
        HistGradientBoostingClassifier(max_iter=n, eval_metric="error").fit(X, labels)
        for n in (6, 2)
    )
    cut = pickle.loads(pickle.dumps(full.first_rounds(2)))
    assert_same_model(cut, short)
    assert (cut.n_iter_, cut.evals_result_, full.n_iter_) == (2, short.evals_result_, 6)
    assert_same_model(cut.set_params(warm_start=True).fit(X, labels), full)
    for n_rounds in (0, 7, 1.5):
        with pytest.raises(ValueError, match="from 1 to 6"):
            full.first_rounds(n_rounds)


@pytest.mark.parametrize(
    "params", [{}, {"subsample": 0.7, "early_stopping": True, "n_iter_no_change": 3}]
)
@pytest.mark.parametrize("n_classes", [2, 3])
def test_rounds_grown_together_have_the_metrics_of_single_ones(monkeypatch, params, n_classes):
    monkeypatch.setattr("gputrees.training.boosting.evaluation._MOST_SAMPLED_ROWS", 100)
    labels, val_labels = (np.digitize(targets, [0, 2][: n_classes - 1]) for targets in (y, y_val))
    model = HistGradientBoostingClassifier(
        max_iter=40, scoring="roc_auc", eval_metric=["loss", "brier_score"], random_state=0
    ).set_params(device="cpu", **params)
    with mock.patch.object(
        LocalRounds, "staged_scores", autospec=True, side_effect=LocalRounds.staged_scores
    ) as staged_scores:
        together = clone(model).fit(X, labels, eval_set=[(X_val, val_labels)])
    assert staged_scores.called
    monkeypatch.setattr("gputrees.training.boosting.local._MOST_STAGED_SCORES", 0)
    model.fit(X, labels, eval_set=[(X_val, val_labels)])
    assert together.evals_result_ == model.evals_result_
    assert_same_model(together, model)
