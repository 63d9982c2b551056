"""The isolation forest: its scores, its samples, and its way through files and exports."""

from unittest import mock

import numpy as np
import pytest
import scipy.sparse
import sklearn.ensemble
from sklearn.metrics import roc_auc_score
from sklearn.utils.estimator_checks import parametrize_with_checks

import gputrees
from gputrees import IsolationForest
from gputrees.training.forest import isolation
from gputrees.training.forest.isolation import average_path_length


def with_anomalies(n_rows=600, n_features=4):
    random = np.random.default_rng(0)
    X, is_anomaly = random.normal(size=(n_rows, n_features)), np.arange(n_rows) % 30 == 0
    X[is_anomaly] *= 5
    return X, is_anomaly


def raw_frame():
    random = np.random.default_rng(0)
    shops = random.choice(["big", "middle", "a small one"], 600, p=[0.7, 0.29, 0.01])
    columns = {"shop": shops, "size": random.choice([0.5, 1.5], 600), "x": random.normal(size=600)}
    return pytest.importorskip("pandas").DataFrame(columns)


@parametrize_with_checks(
    [IsolationForest(n_estimators=10, random_state=0)],
    expected_failed_checks=lambda _: {
        f"check_sample_weight_equivalence_on_{kind}_data": "as in scikit-learn, repeats add draws"
        for kind in ("dense", "sparse")
    },
)
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize("options", [{}, {"max_features": 2}, {"bootstrap": True}], ids=str)
def test_scores_approach_scikit_learns(options):
    X, is_anomaly = with_anomalies()
    ours, theirs = (
        kind(n_estimators=300, random_state=0, **options).fit(X).score_samples(X)
        for kind in (IsolationForest, sklearn.ensemble.IsolationForest)
    )
    assert abs(ours - theirs).mean() < 0.01
    assert abs(ours.mean() - theirs.mean()) < 0.005
    assert roc_auc_score(is_anomaly, -ours) > 0.97


@pytest.mark.parametrize("options", [{}, {"max_features": 0.5, "bootstrap": True}], ids=str)
@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_a_leaf_holds_its_depth_and_that_of_its_own_rows(options, form):
    X = with_anomalies()[0].clip(0).astype(np.float32)
    model = IsolationForest(n_estimators=4, max_samples=50, random_state=0, **options).fit(form(X))
    trees = zip(
        model.estimators_, model.estimators_samples_, model.estimators_features_, strict=True
    )
    for tree, rows, features in trees:
        assert len(rows) == 50
        assert model.bootstrap or len(set(rows)) == 50
        assert set(tree.tree_.feature[tree.tree_.feature >= 0]) <= set(features)
        sample = X[np.unique(rows)]
        depths, leaves = (
            np.asarray(tree.decision_path(sample).sum(axis=1)).ravel() - 1,
            tree.apply(sample),
        )
        assert depths.max() <= 6
        expected = depths + average_path_length(np.bincount(leaves)[leaves])
        np.testing.assert_array_equal(tree.predict(sample), expected)


@pytest.mark.gpu
@pytest.mark.parametrize("max_features", [1.0, 2])
def test_a_gpu_grows_the_same_trees(max_features):
    import cupy

    X = with_anomalies()[0]
    on_cpu, on_gpu = (
        IsolationForest(
            n_estimators=3,
            max_features=max_features,
            contamination=0.1,
            random_state=0,
            device=device,
        ).fit(table)
        for device, table in (("cpu", X), ("cuda", cupy.asarray(X)))
    )
    assert on_gpu.device_.startswith("cuda")
    assert on_gpu.offset_ == on_cpu.offset_
    np.testing.assert_array_equal(on_gpu.score_samples(X), on_cpu.score_samples(X))
    np.testing.assert_array_equal(on_gpu.predict(cupy.asarray(X)).get(), on_cpu.predict(X))


def test_rare_and_unseen_categories_are_unusual():
    frame = raw_frame()
    model = IsolationForest(random_state=0).fit(frame)
    shops = ["big", "a small one", "never seen"]
    common, rare, unseen = model.score_samples([{"shop": s, "size": 0.5, "x": 0} for s in shops])
    assert unseen <= rare < common - 0.1


@pytest.mark.parametrize("n_rows", [1, 2, 100])
def test_equal_rows_are_not_anomalies(n_rows):
    model = IsolationForest(random_state=0).fit(np.ones((n_rows, 3)))
    assert model.score_samples([[1, 1, 1], [9, 9, 9]]).tolist() == [-0.5, -0.5]


def test_only_a_large_sample_gets_byte_bins_and_they_find_the_same_anomalies(monkeypatch):
    X, is_anomaly = with_anomalies()
    model = IsolationForest(n_estimators=30, random_state=0)
    with mock.patch.object(isolation, "_as_extra_trees", wraps=isolation._as_extra_trees) as spy:
        exact = roc_auc_score(is_anomaly, -model.fit(X).score_samples(X))
        monkeypatch.setattr(isolation, "_MOST_EXACTLY_BINNED_VALUES", 1000)
        coarse = roc_auc_score(is_anomaly, -model.fit(X).score_samples(X))
    assert [call.args[2] <= 255 for call in spy.call_args_list] == [False, True]
    assert coarse == pytest.approx(exact, abs=0.02)


def test_contamination_is_the_fraction_of_anomalies():
    X = with_anomalies()[0]
    assert (IsolationForest(contamination=0.1).fit_predict(X) == -1).sum() == 60


def test_rows_are_drawn_by_their_weights_however_uneven():
    X, weights = with_anomalies()[0], np.repeat([1.0, 1e-30, 1e-60, 0.0], [10, 20, 270, 300])
    model = IsolationForest(n_estimators=5, max_samples=40).fit(X, sample_weight=weights)
    for rows in model.estimators_samples_:
        assert len(set(rows)) == 40
        assert set(range(30)) < set(rows) < set(range(300))


def test_a_warm_start_keeps_its_trees_and_their_size():
    X = with_anomalies()[0]
    model = IsolationForest(n_estimators=3, warm_start=True, random_state=0).fit(X)
    before = [tree.predict(X) for tree in model.estimators_]
    after = [tree.predict(X) for tree in model.set_params(n_estimators=6).fit(X).estimators_]
    np.testing.assert_array_equal(after[:3], before)
    assert len({lengths.tobytes() for lengths in after}) == len(model.estimators_samples_) == 6
    with pytest.raises(ValueError, match="could not be compared"):
        model.set_params(n_estimators=9).fit(X[:100])


def test_files_and_exports_give_the_same_scores(tmp_path):
    frame = raw_frame()
    model = IsolationForest(n_estimators=5, categorical_features=["shop", "size"]).fit(frame)
    frame.loc[0, ["shop", "size"]] = "never seen", 2.5
    scores = model.score_samples(frame)
    model.save(tmp_path / "model")
    loaded = gputrees.load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.score_samples(frame), scores)
    np.testing.assert_array_equal(loaded.estimators_samples_, model.estimators_samples_)

    runtime, gtil = pytest.importorskip("onnxruntime"), pytest.importorskip("treelite.gtil")
    session = runtime.InferenceSession(gputrees.export.to_onnx(model).SerializeToString())
    columns = {name: frame[name].to_numpy() for name in frame}
    np.testing.assert_allclose(session.run(None, columns)[0], -scores)
    encoded = gputrees.export.encode(model, frame)
    exported = gtil.predict(gputrees.export.to_treelite(model), encoded)
    np.testing.assert_allclose(exported.ravel(), -scores)
    with pytest.raises(ValueError, match="no isolation forest"):
        gputrees.export.to_sklearn(model)


@pytest.mark.parametrize("weights", [None, np.arange(1.0, 6.0)])
@pytest.mark.parametrize("bootstrap", [False, True])
def test_draws_have_numpys_chances_but_need_none_of_its_generators(weights, bootstrap, monkeypatch):
    random, chances = np.random.default_rng(0), None if weights is None else weights / 15
    expected = np.ravel([random.choice(5, 4, bootstrap, chances) for _ in range(1000)])
    monkeypatch.delattr(np.random, "default_rng")
    model = IsolationForest(n_estimators=1000, max_samples=4, bootstrap=bootstrap, random_state=0)
    drawn = np.ravel(model.fit(np.eye(5), sample_weight=weights).estimators_samples_)
    np.testing.assert_allclose(np.bincount(drawn), np.bincount(expected), atol=90)


@pytest.mark.parametrize("max_features", [1.0, 2])
def test_equally_common_categories_are_equally_usual(max_features):
    X = np.c_[with_anomalies(3000, 2)[0], np.arange(3000) % 70]
    X[::50, 2] = np.nan
    model = IsolationForest(categorical_features=[2], max_features=max_features, random_state=0)
    scores = model.fit(X).score_samples([[0, 0, category] for category in range(71)])
    assert np.ptp(scores[:70]) < 0.045
    assert scores[70] < scores[:70].min()
    for number, rows in enumerate(model.estimators_samples_[:5]):
        nodes, leaves = model._forest.structure(number), model.estimators_[number].apply(X[rows])
        np.testing.assert_array_equal(np.bincount(leaves)[leaves], nodes.weight[leaves])
