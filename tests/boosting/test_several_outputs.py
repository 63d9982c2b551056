"""Boosters with several outputs, several labels or a list of quantiles."""

import pickle

import numpy as np
import pytest
from sklearn import metrics
from sklearn.base import clone, is_classifier
from sklearn.model_selection import cross_val_predict

import gputrees
from gputrees import (
    GradientBoostingRegressor,
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
    explain,
    export,
)

rng = np.random.default_rng(0)
X = rng.normal(size=(600, 4))
Y = np.exp(X[:, :3] * [1, -1, 0.5] + X[:, [3]] / 2 + rng.normal(size=(600, 3)) / 2)
LABELS = (Y > 1.5).astype(int)
WEIGHTS = rng.integers(3, size=600).astype(float)
QUANTILES = [0.4, 0.5, 0.6]  # so close that they would cross


def regressor(**parameters):
    return HistGradientBoostingRegressor(**{"max_iter": 4, "random_state": 0} | parameters)


def classifier(**parameters):
    return HistGradientBoostingClassifier(**{"max_iter": 4, "random_state": 0} | parameters)


def quantile_model(**parameters):
    return regressor(
        **{"loss": "quantile", "quantile": QUANTILES, "learning_rate": 0.8} | parameters
    )


@pytest.fixture(params=["one_output_per_tree", "multi_output_tree"])
def strategy(request):
    return request.param


@pytest.fixture(params=["outputs", "labels", "quantiles", "classes"])
def fitted(request, strategy):
    model, y = {
        "outputs": (regressor(), Y),
        "labels": (classifier(), LABELS),
        "quantiles": (quantile_model(), Y[:, 0]),
        "classes": (classifier(), LABELS.sum(axis=1)),
    }[request.param]
    return model.set_params(multi_strategy=strategy).fit(X, y), y


def columns_of(model, X=X):
    return model.predict_proba(X) if is_classifier(model) else model.predict(X)


@pytest.mark.parametrize("loss", ["squared_error", "absolute_error", "huber", "tweedie"])
def test_each_output_gets_the_model_that_it_would_alone(loss, device):
    model = regressor(loss=loss, max_iter=2, monotonic_cst=[1, 0, 0, 1], device=device)
    alone = [clone(model).set_params(device="cpu").fit(X, y, WEIGHTS).predict(X) for y in Y.T]
    np.testing.assert_array_equal(model.fit(X, Y, WEIGHTS).predict(X), np.transpose(alone))
    assert model.apply(X).shape == (600, 2, 3)


def test_each_label_gets_the_model_that_it_would_alone():
    model, alone = classifier().fit(X, LABELS), [classifier().fit(X, y) for y in LABELS.T]
    np.testing.assert_array_equal(
        model.predict_proba(X).T, [m.predict_proba(X)[:, 1] for m in alone]
    )
    np.testing.assert_array_equal(model.predict(X).T, [m.predict(X) for m in alone])
    np.testing.assert_allclose(np.exp(model.predict_log_proba(X)), model.predict_proba(X))
    assert model.decision_function(X).shape == (600, 3)


def test_a_label_may_be_always_on_or_never():
    y = np.c_[LABELS[:, 0], np.zeros(600), np.ones(600)].astype(bool)
    model = classifier().fit(X, y)
    np.testing.assert_allclose(model.predict_proba(X)[:, 1:], y[:, 1:], atol=1e-9)
    np.testing.assert_array_equal(model.predict(X)[:, 1:], y[:, 1:], strict=True)


def test_quantiles_are_those_of_separate_models_in_rising_order():
    alone = [quantile_model(quantile=q).fit(X, Y[:, 0]).predict(X) for q in QUANTILES]
    assert (np.diff(alone, axis=0) < 0).any()
    model = quantile_model().fit(X, Y[:, 0])
    np.testing.assert_array_equal(model.predict(X), np.sort(alone, axis=0).T)
    for predicted in [*model.staged_predict(X), model.predict(X[:1]), model.predict_raw(X)]:
        assert (np.diff(predicted) >= 0).all()
    pairs = zip(model.predict(X).T, QUANTILES, strict=True)
    scores = [metrics.d2_pinball_score(Y[:, 0], predicted, alpha=q) for predicted, q in pairs]
    assert model.score(X, Y[:, 0]) == pytest.approx(np.mean(scores), abs=1e-4)
    assert quantile_model(quantile=[0.5]).fit(X, Y[:, 0]).predict(X).shape == (600, 1)


def test_an_output_with_a_small_unit_does_not_decide_when_to_stop():
    y = np.c_[X[:, 0], 1e6 * np.random.default_rng(1).normal(size=600)]
    model = regressor(max_iter=30, early_stopping=True).fit(X, y)
    assert metrics.r2_score(y[:, 0], model.predict(X)[:, 0]) > 0.8
    rescaled = clone(model).fit(X, y * [2**20, 1])
    assert rescaled.n_iter_ == model.n_iter_


@pytest.mark.parametrize("n_labels", [2, 3])
def test_scikit_learns_scorers_take_labels(n_labels):
    y = LABELS[:, :n_labels]
    model = classifier().fit(X, y)
    expected = metrics.roc_auc_score(y, model.predict_proba(X))
    assert metrics.get_scorer("roc_auc")(model, X, y) == pytest.approx(expected)


def test_labels_have_metrics():
    model = classifier(eval_metric=["logloss", "auc", "f1_micro"])
    history = model.fit(X, LABELS, eval_set=[(X, LABELS)]).evals_result_["validation_0"]
    chances = model.predict_proba(X)
    loss = metrics.log_loss(LABELS.ravel(), chances.ravel())
    assert [history["loss"][-1], history["logloss"][-1]] == pytest.approx([loss, loss])
    assert history["auc"][-1] == pytest.approx(metrics.roc_auc_score(LABELS, chances))
    f1 = metrics.f1_score(LABELS, model.predict(X), average="micro")
    assert history["f1_micro"][-1] == pytest.approx(f1)


def test_a_scorer_takes_two_labels_for_labels():
    scorer = metrics.make_scorer(metrics.roc_auc_score, response_method="predict_proba")
    model = classifier(eval_metric={"own": scorer, "auc": "auc"}).fit(X, LABELS[:, :2])
    history = model.evals_result_["training"]
    assert history["own"] == pytest.approx(history["auc"])


def test_labels_may_be_text(tmp_path):
    model = classifier(eval_metric="f1_micro")
    expected = clone(model).fit(X, LABELS)
    mixed = np.c_[np.where(LABELS[:, :2], "yes", "no").astype(object), LABELS[:, 2]]
    assert model.fit(X, mixed).evals_result_ == expected.evals_result_
    model.save(tmp_path / "model")
    model = gputrees.load(tmp_path / "model")
    np.testing.assert_array_equal(model.predict(X)[:, 0] == "yes", expected.predict(X)[:, 0])
    np.testing.assert_array_equal(model.predict(X)[:, 2], expected.predict(X)[:, 2])
    assert model.fit(X, LABELS.sum(axis=1)).predict(X).max() > 1  # the labels are forgotten


def test_labels_get_probabilities_out_of_fold():
    found = cross_val_predict(classifier(), X, LABELS, cv=2, method="predict_proba")
    expected = classifier().fit(X[:300], LABELS[:300]).predict_proba(X[300:])
    np.testing.assert_array_equal(found[300:], expected)


def test_a_warm_start_under_hubers_loss_goes_on_as_one_fit_would(strategy):
    model = regressor(loss="huber", multi_strategy=strategy).fit(X, Y)
    resumed = model.first_rounds(2).set_params(warm_start=True).fit(X, Y)
    np.testing.assert_allclose(resumed.predict(X), model.predict(X), rtol=1e-12)


def test_stages_warm_starts_and_files_agree(fitted, tmp_path):
    model, y = fitted
    expected = columns_of(model)
    stages = model.staged_predict_proba(X) if is_classifier(model) else model.staged_predict(X)
    np.testing.assert_allclose(list(stages)[-1], expected, rtol=1e-12)
    model.first_rounds(2).save(tmp_path / "model")
    resumed = gputrees.load(tmp_path / "model").set_params(warm_start=True).fit(X, y)
    np.testing.assert_allclose(columns_of(resumed), expected, rtol=1e-12)
    np.testing.assert_array_equal(columns_of(pickle.loads(pickle.dumps(model))), expected)


def test_explanations_take_every_column(fitted):
    model, y = fitted
    raw = model.decision_function(X) if is_classifier(model) else model.predict(X)
    shap = explain.shap_values(model, X)
    np.testing.assert_allclose(shap.base_values + shap.values.sum(axis=1), raw, atol=1e-9)
    assert len(shap.output_names) == raw.shape[1]
    assert explain.scores_by_trees(model, X, y)[-1] == pytest.approx(model.score(X, y))
    assert shap.output_names[1] in explain.to_text(model, tree=1)
    assert f"{model.score(X, y):.2f}"[:3] in str(explain.describe(model, X, y))


def test_onnx_predicts_alike(fitted):
    runtime, (model, _) = pytest.importorskip("onnxruntime"), fitted
    results = runtime.InferenceSession(export.to_onnx(model).SerializeToString()).run(
        None, {"X": X}
    )
    if is_classifier(model) and model.n_outputs_ > 1:
        results = [np.column_stack([chances[:, 1] for chances in results[1::2]])]
    np.testing.assert_allclose(results[-1], columns_of(model), rtol=1e-9)


def test_treelite_predicts_alike_or_refuses(fitted):
    treelite, (model, y) = pytest.importorskip("treelite"), fitted
    if y.ndim == 1 and not is_classifier(model):
        with pytest.raises(ValueError, match="could cross"):
            export.to_treelite(model)
    else:
        predicted = treelite.gtil.predict(export.to_treelite(model), X)
        np.testing.assert_allclose(predicted.reshape(600, -1), columns_of(model), rtol=1e-6)


@pytest.mark.parametrize(
    ("model", "y", "message"),
    [
        (quantile_model(quantile=[0.9, 0.1]), Y[:, 0], "rising list"),
        (quantile_model(quantile=[0.5, 1]), Y[:, 0], "rising list"),
        (quantile_model(quantile=[]), Y[:, 0], "rising list"),
        (quantile_model(), Y, "takes one output"),
        (quantile_model(loss="huber"), Y[:, 0], "needs loss='quantile'"),
        (regressor(quantile=QUANTILES), Y[:, 0], "needs loss='quantile'"),
        (quantile_model(eval_metric="rmse"), Y[:, 0], "cannot measure"),
        (classifier(), LABELS.cumsum(axis=1), "column 1 of y has 3"),
        (classifier(class_weight="balanced"), LABELS, "cannot weigh several labels"),
        (regressor(loss="poisson"), Y * [1, 0, 1], "sum"),
        (GradientBoostingRegressor(), Y, "takes one output"),
    ],
)
def test_what_has_no_meaning_is_refused(model, y, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X, y)


def test_importances_do_not_depend_on_the_units_of_the_outputs(strategy):
    model = regressor(multi_strategy=strategy)
    expected = model.fit(X, X[:, :2]).feature_importances_
    assert expected[:2].min() > 0.1
    np.testing.assert_allclose(model.fit(X, X[:, :2] * [1, 2**20]).feature_importances_, expected)


def test_labels_of_a_small_table_get_multi_output_trees_where_they_overfit_less():
    noise = np.random.default_rng(1).normal(size=(600, 12))
    y = X[:, :1] + noise[:, :5] > 0
    model = classifier(max_iter=20, learning_rate=0.3).fit(X[:400], y[:400])
    apart = clone(model).set_params(multi_strategy="one_output_per_tree").fit(X[:400], y[:400])
    losses = [
        metrics.log_loss(y[400:].ravel(), estimator.predict_proba(X[400:]).ravel())
        for estimator in (model, apart)
    ]
    assert model.n_trees_per_iteration_ == 2
    assert losses[0] < losses[1]
    for change in ({"learning_rate": 0.1}, {"max_depth": 2}, {"monotonic_cst": [1, 0, 0, 0]}):
        assert clone(model).set_params(**change).fit(X, y).n_trees_per_iteration_ == 5
    assert model.fit(noise, noise > 0).n_trees_per_iteration_ == 12  # each has its own feature
