"""Imported models predict as their sources do, at the thresholds and with gaps."""

import numpy as np
import pytest
from scipy import sparse
from sklearn import ensemble, tree
from sklearn.base import clone, is_classifier

import gputrees
from gputrees.estimators.inspection import fitted_model
from tests.support.assertions import outputs_of
from tests.support.datasets import as_labels, edge_rows, messy_frame, noisy_table

_, xgboost, lightgbm = map(pytest.importorskip, ("treelite", "xgboost", "lightgbm"))
FEW = {"n_estimators": 5, "n_jobs": 1}
QUIET = FEW | {"verbose": -1}

SOURCES = [
    (tree.DecisionTreeClassifier(), 3),
    (tree.ExtraTreeRegressor(), 0),
    (ensemble.RandomForestClassifier(4), 2),
    (ensemble.ExtraTreesRegressor(3), 0),
    (ensemble.GradientBoostingClassifier(n_estimators=5), 3),
    (ensemble.GradientBoostingClassifier(n_estimators=5), 2),
    (ensemble.GradientBoostingRegressor(n_estimators=500, n_iter_no_change=1, loss="huber"), 0),
    (ensemble.HistGradientBoostingClassifier(max_iter=5), 3),
    (ensemble.HistGradientBoostingClassifier(max_iter=5), 2),
    (ensemble.HistGradientBoostingRegressor(max_iter=5, loss="poisson"), 0),
    (xgboost.XGBClassifier(**FEW), 2),
    (xgboost.XGBClassifier(**FEW, num_parallel_tree=2, subsample=0.5), 3),
    (xgboost.XGBRegressor(**FEW, objective="count:poisson"), 0),
    (xgboost.XGBRegressor(**FEW, rate_drop=0.5), 0),
    (lightgbm.LGBMClassifier(**QUIET, sigmoid=2.0), 2),
    (lightgbm.LGBMClassifier(**QUIET), 3),
    (lightgbm.LGBMClassifier(**QUIET, boosting_type="rf", subsample=0.5, subsample_freq=1), 2),
    (lightgbm.LGBMRegressor(**QUIET, objective="tweedie"), 0),
]


def assert_same_predictions(source, model, X):
    # XGBoost adds in float32, so a sum near 0 has the error of its terms.
    slack = {"rtol": 1e-5, "atol": 1e-7} if "xgboost" in type(source).__module__ else {"rtol": 1e-9}
    np.testing.assert_allclose(outputs_of(model, X), outputs_of(source, X), **slack)


@pytest.mark.parametrize(("source", "n_classes"), SOURCES, ids=lambda source: type(source).__name__)
def test_predictions_equal_the_sources(source, n_classes, tmp_path):
    takes_gaps = not type(source).__name__.startswith("GradientBoosting")
    X, y = noisy_table(400, 4, n_classes, n_values=40)
    X[:: 7 if takes_gaps else 400, 1] = np.nan if takes_gaps else 0
    X[:, 0] /= 7
    source = clone(source).fit(X, y if n_classes else 3000 + 100 * y)

    gputrees.import_model(source).save(tmp_path / "model")
    model = gputrees.load(tmp_path / "model")

    rows = edge_rows(model, X)
    assert_same_predictions(source, model, rows if takes_gaps else np.nan_to_num(rows))
    assert is_classifier(model) == is_classifier(source)
    assert "x0" in str(gputrees.explain.describe(model, X, y))


CATEGORICAL = [
    ensemble.HistGradientBoostingClassifier(max_iter=5),
    xgboost.XGBClassifier(**FEW, enable_categorical=True),
    lightgbm.LGBMClassifier(**QUIET, min_data_per_group=5),
]


@pytest.mark.parametrize("source", CATEGORICAL, ids=lambda source: type(source).__name__)
def test_categories_keep_their_names(source):
    frame, y = messy_frame(1000)
    frame = (
        frame.drop(columns="joined").astype({"plan": "category"}).rename(columns={"age": "the age"})
    )
    frame["town"] = frame.town.cat.reorder_categories(frame.town.cat.categories[::-1])
    source = clone(source).fit(frame, as_labels(y, 2) == "low")
    model = gputrees.import_model(source)
    assert_same_predictions(source, model, frame)
    assert gputrees.explain.node_table(model).condition.str.contains("town 0").any()


@pytest.mark.parametrize("library", ["xgboost", "lightgbm"])
def test_codes_that_no_split_lists(library):
    X, y = noisy_table(1000, 2, 0)
    X[:, 1] = np.arange(1000) % 9
    y, X[::11, 1] = y + 3 * (X[:, 1] % 3 == 1), np.nan
    if library == "xgboost":
        source = xgboost.XGBRegressor(**FEW, enable_categorical=True, feature_types=["q", "c"]).fit(
            X, y
        )
    else:
        source = lightgbm.LGBMRegressor(**QUIET, min_data_per_group=5).fit(
            X, y, categorical_feature=[1]
        )
    X[:50, 1] = np.arange(-5, 45) * 3
    assert_same_predictions(source, gputrees.import_model(source), X)


def test_files_and_shap_values(tmp_path):
    X, y = noisy_table(400, 4, 0, missing=0.05)
    first = xgboost.XGBRegressor(**FEW).fit(X, y, sample_weight=np.abs(y))
    second = lightgbm.LGBMRegressor(**QUIET).fit(X, y)
    contributions = first.get_booster().predict(xgboost.DMatrix(X), pred_contribs=True)
    for booster, name, expected in [
        (first, "model.json", contributions),
        (first, "model.ubj", contributions),
        (second.booster_, "model.txt", second.predict(X, pred_contrib=True)),
    ]:
        booster.save_model(tmp_path / name)
        missing = np.nan if booster is first else None
        model = gputrees.import_model(tmp_path / name, missing=missing)
        found = gputrees.explain.shap_values(model, X)
        np.testing.assert_allclose(np.c_[found.values, found.base_values], expected, atol=1e-5)


def test_early_stopping_and_several_outputs():
    X, y = noisy_table(400, 4, 0)
    source = xgboost.XGBRegressor(early_stopping_rounds=3, n_jobs=1)
    source.fit(X[:200], y[:200], eval_set=[(X[200:], y[200:])], verbose=False)
    np.testing.assert_allclose(
        gputrees.import_model(source).predict(X), source.predict(X), atol=1e-5
    )
    source = ensemble.RandomForestClassifier(3).fit(X, np.c_[y > 0, np.digitize(y, [-1, 1])])
    np.testing.assert_array_equal(gputrees.import_model(source).predict(X), source.predict(X))


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (lightgbm.LGBMRegressor(**QUIET, linear_tree=True), "linear_tree"),
        (lightgbm.LGBMRegressor(**QUIET, zero_as_missing=True), "zero_as_missing"),
        (lightgbm.LGBMRegressor(**QUIET, reg_sqrt=True), "reg_sqrt"),
        (lightgbm.LGBMClassifier(**QUIET, pred_early_stop=True), "pred_early_stop"),
        (xgboost.XGBClassifier(**FEW, objective="binary:hinge"), "hinge"),
        (ensemble.IsolationForest(n_estimators=2), "IsolationForest"),
    ],
)
def test_what_cannot_be_carried_over_is_refused_by_name(source, cause):
    with pytest.raises(ValueError, match=cause):
        gputrees.import_model(clone(source).fit(*noisy_table(100, 2, 2)))


def test_an_xgboost_model_refuses_sparse_rows():
    X, y = noisy_table(100, 2, 0)
    with pytest.raises(TypeError, match="absent values"):
        gputrees.import_model(xgboost.XGBRegressor(**FEW).fit(X, y)).predict(sparse.csr_array(X))


@pytest.mark.parametrize("missing", [0, -999.1])
def test_xgboosts_missing_value_is_carried_or_asked_for(missing, tmp_path):
    X, y = noisy_table(300, 3, 0)
    X[::4, 0], X[1::9, 0], y[::4] = missing, np.nan, 5
    source = xgboost.XGBRegressor(**FEW, missing=missing).fit(X, y)
    gputrees.import_model(source).save(tmp_path / "model")
    assert_same_predictions(source, model := gputrees.load(tmp_path / "model"), X)

    source.save_model(path := tmp_path / "model.json")
    assert_same_predictions(source, gputrees.import_model(path, missing=missing), X)
    with pytest.warns(UserWarning, match="do not record which value stood for missing"):
        gputrees.import_model(path)

    graph = gputrees.export.to_onnx(model).SerializeToString()
    [found] = pytest.importorskip("onnxruntime").InferenceSession(graph).run(None, {"X": X})
    np.testing.assert_allclose(found, model.predict(X))
    with pytest.raises(ValueError, match="missing="):
        gputrees.export.to_sklearn(model)


def test_ordered_categories_keep_their_names_and_a_doubtful_list_is_not_guessed():
    pd, rng = pytest.importorskip("pandas"), np.random.default_rng(0)
    sizes = pd.Categorical.from_codes(rng.integers(3, size=500), ["S", "M", "L"], ordered=True)
    frame = pd.DataFrame({"floor area": rng.normal(size=500), "size": sizes})
    source = lightgbm.LGBMRegressor(**QUIET).fit(frame, sizes.codes > 1)
    model = gputrees.import_model(source)
    assert gputrees.explain.to_text(model, tree=0).startswith("size <= M")
    assert model.predict({"floor area": 0.0, "size": "L"}) > model.predict([[0.0, 1]])
    assert fitted_model(model).find_feature("floor area") == 0

    frame["shop"] = rng.integers(2, size=500)
    source.fit(frame, frame.shop, categorical_feature=["shop"])
    assert_same_predictions(source, model := gputrees.import_model(source), frame)
    assert gputrees.explain.to_text(model, tree=0).startswith(("shop = 0", "shop = 1"))
    with pytest.raises(ValueError, match="which columns its lists"):
        model.predict({"floor area": 0.0, "size": "L", "shop": 1})


def test_a_model_does_not_change_its_kind():
    X, y = noisy_table(100, 3, 2)
    for source in (
        xgboost.XGBRegressor(objective="reg:logistic", n_estimators=2),
        xgboost.XGBClassifier(objective="binary:logitraw", n_estimators=2),
        lightgbm.LGBMRegressor(objective="cross_entropy", n_estimators=2, verbose=-1),
    ):
        with pytest.raises(ValueError, match="Import its booster"):
            gputrees.import_model(source.fit(X, y))


def test_files_that_stopped_early_or_are_cut_short(tmp_path):
    X, y = noisy_table(300, 3, 0)
    source = xgboost.XGBRegressor(early_stopping_rounds=5)
    source.fit(X[:200], y[:200], eval_set=[(X[200:], y[200:])], verbose=False)
    source.save_model(path := tmp_path / "model.json")
    model = gputrees.import_model(path, missing=np.nan)
    np.testing.assert_allclose(model.predict(X), source.predict(X), atol=1e-5)
    text = lightgbm.LGBMRegressor(verbose=-1).fit(X, y).booster_.model_to_string()
    path.write_text(text[: len(text) // 3])
    with pytest.raises(ValueError, match="cut short"):
        gputrees.import_model(path)


@pytest.mark.parametrize(
    ("source", "n_columns"),
    [
        (xgboost.XGBRegressor(**FEW, objective="reg:tweedie"), 1),
        (xgboost.XGBClassifier(**FEW), 3),
    ],
)
def test_an_offset_is_xgboosts_base_margin(source, n_columns):
    X, y = noisy_table(300, 3, 3)
    margin = np.random.default_rng(0).normal(size=(300, n_columns)).squeeze()
    source = clone(source).fit(X, y, base_margin=margin)
    model, method = gputrees.import_model(source), "predict_proba" if n_columns > 1 else "predict"
    found, expected = getattr(model, method), getattr(source, method)
    np.testing.assert_allclose(found(X, offset=margin), expected(X, base_margin=margin), rtol=1e-5)
    np.testing.assert_allclose(found(X), expected(X), rtol=1e-5)


def test_an_offset_is_lightgbms_init_score():
    X, y = noisy_table(300, 3, 3)
    start = np.random.default_rng(0).normal(size=300)
    source = lightgbm.LGBMRegressor(**QUIET, objective="tweedie").fit(X, y, init_score=start)
    raw = gputrees.import_model(source).predict_raw(X, offset=start)
    np.testing.assert_allclose(raw, start + source.predict(X, raw_score=True), atol=1e-12)


@pytest.mark.parametrize("source", [xgboost.XGBRanker(**FEW), lightgbm.LGBMRanker(**QUIET)])
def test_a_ranker_gives_its_sources_scores(source):
    X, y = noisy_table(300, 3, 3)
    source = clone(source).fit(X, y, group=[10] * 30)
    np.testing.assert_allclose(
        gputrees.import_model(source).predict(X), source.predict(X), atol=1e-6
    )
