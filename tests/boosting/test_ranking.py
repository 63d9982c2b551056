"""The ranker, against the definitions of LambdaMART and NDCG."""

import itertools
from unittest import mock

import numpy as np
import pytest
import scipy.sparse
import sklearn
from scipy.special import expit
from sklearn.metrics import ndcg_score
from sklearn.model_selection import GroupKFold, cross_val_score
from sklearn.utils.estimator_checks import parametrize_with_checks

import gputrees
from gputrees.backend.selection import DeviceRequest, run_on_device
from gputrees.data.dataset import Dataset
from gputrees.data.queries import Judgments
from gputrees.model.ndcg import Ndcg, group_by_query
from gputrees.training.boosting.holdout import hold_out


def ranker(**parameters):
    defaults = {"max_iter": 8, "max_leaf_nodes": 6, "random_state": 0}
    return gputrees.HistGradientBoostingRanker(**defaults | parameters)


def searches(n_queries=60, seed=0):
    """Column 0 orders the rows of a query. Column 1 raises all of them alike."""
    rng = np.random.default_rng(seed)
    qid = np.arange(n_queries).repeat(rng.integers(1, 25, n_queries))
    X = rng.normal(size=(len(qid), 3))
    X[:, 1] = rng.integers(3, size=n_queries)[qid]
    return X, np.digitize(X[:, 0] + rng.normal(0, 0.3, len(X)), [0.3, 1.2]) + 2 * X[:, 1], qid


class OfOneQuery(gputrees.HistGradientBoostingRanker):
    """scikit-learn's checks pass no qid."""

    def fit(self, X, y, sample_weight=None):
        return super().fit(
            X, y, sample_weight, qid=np.zeros(getattr(X, "shape", np.asarray(X).shape)[:1])
        )

    def score(self, X, y):
        return super().score(X, y, qid=np.zeros(len(y)))


NOT_FOR_RANKERS = dict.fromkeys(
    [f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse")],
    "a repeated row takes another rank, and a heavier one does not",
)


@parametrize_with_checks(
    [OfOneQuery(max_iter=3, min_samples_leaf=1, gain="linear")],
    expected_failed_checks=lambda estimator: NOT_FOR_RANKERS,
)
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


def textbook_derivatives(scores, gains, n_top):
    order = np.argsort(-scores, kind="stable")
    discounts = 1 / np.log2(2 + np.minimum(np.arange(len(order)), n_top))
    ideal = (np.sort(gains)[::-1] * discounts)[:n_top].sum()
    derivatives, total = np.zeros((2, len(order))), 0.0
    for first, second in itertools.combinations(range(len(order)), 2):
        worse, better = sorted(order[[first, second]], key=gains.__getitem__)
        change = (gains[better] - gains[worse]) * (discounts[first] - discounts[second]) / ideal
        weight = change / (0.01 + abs(scores[better] - scores[worse]))
        wrong = expit(scores[worse] - scores[better])
        derivatives[0, [worse, better]] += weight * wrong, -weight * wrong
        derivatives[1, [worse, better]] += weight * wrong * (1 - wrong)
        total += 2 * weight * wrong
    return derivatives * np.log2(1 + total) / total


@pytest.mark.parametrize("n_top", [1, 5, 30])
def test_pair_derivatives_follow_their_definition_with_the_cpus_bits(n_top, device):
    rng = np.random.default_rng(n_top)
    sizes = [2, 8, 9, 31, 140]
    qid, raw = rng.permutation(np.arange(5).repeat(sizes)), rng.normal(size=sum(sizes)).round(1)
    rows, y = qid.argsort(kind="stable"), np.empty(len(qid))
    y[rows] = np.arange(len(qid)) % 4
    queries = group_by_query(Judgments(qid, y, np.ones(len(y))), rows, n_top, "exponential")

    def derivatives(backend):
        out = backend.xp.zeros((2, len(y)))
        backend.write_pair_derivatives(queries.uploaded(backend.upload), backend.upload(raw), out)
        return backend.download(out)

    found, on_cpu = (
        run_on_device(DeviceRequest(on, 1, 0, None), derivatives) for on in (device, "cpu")
    )
    np.testing.assert_array_equal(found, on_cpu)
    for in_query in np.arange(5)[:, None] == qid:
        expected = textbook_derivatives(raw[in_query], 2 ** y[in_query] - 1, n_top)
        np.testing.assert_allclose(found[:, in_query], expected, rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize(("k", "size"), [(1, 11), (4, 11), (100, 11), (1100, 1200)])
@pytest.mark.parametrize("gain", ["linear", "exponential"])
def test_ndcg_is_scikit_learns_also_with_ties_and_weights(gain, k, size):
    rng = np.random.default_rng(k)
    y, scores = rng.integers(4, size=(2, 20, size)).astype(float)
    weights, order = rng.integers(3, size=20), rng.permutation(y.size)
    by_row = np.arange(20).repeat(size), y.ravel(), weights.repeat(size) * 1.0
    ndcg = Ndcg(Judgments(*(array[order] for array in by_row)), k, gain, 1)
    expected = ndcg_score(y if gain == "linear" else 2**y - 1, scores, k=k, sample_weight=weights)
    with mock.patch.object(np, "lexsort", wraps=np.lexsort) as sort:
        assert ndcg(scores.reshape(-1, 1)[order]) == pytest.approx(expected, rel=1e-8)
    assert sort.called == (min(k, size) > 1000)  # sorting by insertion would take too long


def test_it_learns_the_order_within_queries_and_the_same_on_every_device(device, tmp_path):
    (X, y, qid), (X_new, y_new, qid_new) = searches(), searches(seed=1)
    model = ranker(device=device).fit(X, y, qid=qid)
    assert model.score(X_new, y_new, qid=qid_new) > 0.96
    assert model.feature_importances_[0] > 0.9
    model.save(tmp_path / "model")
    predicted = gputrees.load(tmp_path / "model").predict(X_new)
    np.testing.assert_array_equal(predicted, ranker(device="cpu").fit(X, y, qid=qid).predict(X_new))
    np.testing.assert_allclose(list(model.staged_predict(X_new))[-1], predicted)


def test_the_model_ignores_the_order_of_rows_and_the_kind_of_labels():
    X, y, qid = searches()
    expected = ranker().fit(X, y, qid=qid).predict(X)
    shuffled = np.random.default_rng(0).permutation(len(y))
    for rows, labels in (
        (shuffled, np.array([f"query {number}" for number in qid])[shuffled]),
        (np.argsort(-y), [(number, "a") for number in qid[np.argsort(-y)]]),
        (shuffled, 2**62 - qid[shuffled]),
    ):
        np.testing.assert_array_equal(
            ranker().fit(X[rows], y[rows], qid=labels).predict(X), expected
        )
    sparse = ranker().fit(scipy.sparse.csr_array(X), y, qid=qid)
    np.testing.assert_array_equal(sparse.predict(X), expected)


def test_threads_divide_the_queries_without_changing_the_model():
    X, y, qid = searches(2000)
    one, three = (ranker(max_iter=2, n_jobs=n_jobs).fit(X, y, qid=qid) for n_jobs in (1, 3))
    np.testing.assert_array_equal(one.predict(X), three.predict(X))
    assert one.score(X, y, qid=qid) == three.score(X, y, qid=qid)
    assert not one.do_early_stopping_  # it has many rows, but few queries


def test_rows_of_no_weight_are_left_out():
    X, y, qid = searches()
    kept = np.random.default_rng(0).random(len(y)) < 0.7
    weighted = ranker().fit(X, y, kept * 1.0, qid=qid)
    fewer = ranker().fit(X[kept], y[kept], np.ones(kept.sum()), qid=qid[kept])
    np.testing.assert_allclose(weighted.predict(X), fewer.predict(X), rtol=1e-6)
    expected = weighted.score(X[kept], y[kept], qid=qid[kept])
    assert weighted.score(X, y, kept * 1.0, qid=qid) == pytest.approx(expected)


def test_a_warm_start_and_an_offset_both_carry_on():
    X, y, qid = searches()
    expected = ranker().fit(X, y, qid=qid).predict(X)
    model = ranker(max_iter=4, warm_start=True).fit(X, y, qid=qid)
    offset = model.predict(X)
    np.testing.assert_allclose(model.set_params(max_iter=8).fit(X, y, qid=qid).predict(X), expected)
    second = ranker(max_iter=4).fit(X, y, qid=qid, offset=offset)
    np.testing.assert_allclose(second.predict(X, offset=offset), expected, atol=1e-9)
    assert np.isfinite(second.fit(X, y, qid=qid, offset=1e9 * X[:, 2]).predict(X, offset=0)).all()


def test_early_stopping_follows_the_ndcg_of_the_validation_queries():
    (X, y, qid), (X_val, y_val, qid_val) = searches(), searches(seed=1)
    metrics = {"first": "ndcg@1", "queries": lambda y, scores, qid: len(set(qid))}
    model = ranker(max_iter=200, n_iter_no_change=3, scoring="ndcg@3", eval_metric=metrics)
    model.fit(X, y, qid=qid, X_val=X_val, y_val=y_val, qid_val=qid_val)
    history = model.evals_result_["validation"]
    assert model.n_iter_ == np.argmax(history["ndcg@3"]) + 1 < len(history["first"]) < 200
    assert model.validation_score_[-1] == pytest.approx(model.score(X_val, y_val, qid=qid_val))
    assert model.train_score_[-1] == pytest.approx(model.score(X, y, qid=qid))
    assert set(history["queries"]) == {60}
    assert len(ranker(early_stopping=True).fit(X, y, qid=qid).validation_score_) > 1


def test_whole_queries_are_held_out_with_some_to_learn_from_in_each_part():
    qid = np.random.default_rng(0).permutation(np.arange(100).repeat(2))
    y = np.zeros((200, 1))
    y[[np.flatnonzero(qid == query)[0] for query in (7, 8)]] = 1
    kept, held = hold_out(Dataset(None, None, y, (0,), None, queries=qid), 0.1, 0)
    assert (len(held), y[held].sum(), y[kept].sum()) == (20, 1, 1)
    assert not set(qid[kept]) & set(qid[held])


def test_cross_validation_routes_qid():
    X, y, qid = searches()
    with sklearn.config_context(enable_metadata_routing=True):
        model = ranker().set_fit_request(qid=True).set_score_request(qid=True)
        scores = cross_val_score(model, X, y, cv=GroupKFold(2), params={"qid": qid, "groups": qid})
    assert scores.min() > 0.95


def test_explanations_score_a_ranker_by_its_ndcg():
    (X, y, qid), explain = searches(seed=1), gputrees.explain
    model = ranker().fit(*searches()[:2], qid=searches()[2])
    ndcg, description = model.score(X, y, qid=qid), explain.describe(model, X, y, qid=qid)
    assert description.scores == {"NDCG@10 on the rows given": pytest.approx(ndcg)}
    assert description.constant_scores["NDCG@10 on the rows given"] < ndcg - 0.1
    assert not description.warnings
    assert explain.scores_by_trees(model, X, y, qid=qid)[-1] == pytest.approx(ndcg)
    importances = explain.permutation_importance(model, X, y, qid=qid).importances_mean
    assert importances[0] > 0.1 > 10 * abs(importances[1])
    shap = explain.shap_values(model, X)
    np.testing.assert_allclose(shap.base_values + shap.values.sum(axis=1), model.predict(X))
    with pytest.raises(ValueError, match="needs qid"):
        explain.describe(model, X, y)


def test_bad_input_is_refused():
    X, y, qid = searches(10)
    with_gap = np.where(qid == 3, np.nan, qid)
    for model, changes, message in (
        (ranker(), {"qid": None}, "needs qid"),
        (ranker(), {"qid": np.bincount(qid)}, "a label for each"),
        (ranker(), {"qid": with_gap}, "missing"),
        (ranker(), {"qid": [None, *qid[1:]]}, "missing"),
        (ranker(), {"qid": np.arange(len(y))}, "no order to learn"),
        (ranker(), {"y": y - 1}, "negative"),
        (ranker(), {"y": y * 100}, "gain='linear'"),
        (ranker(), {"X_val": X, "y_val": y}, "needs qid"),
        (ranker(), {"X_val": X, "y_val": 0 * y, "qid_val": qid}, "no order"),
        (ranker(early_stopping=True), {"qid": 0 * qid}, "hold out all"),
        (ranker(scoring="ndcg@0"), {}, "not a ranking metric"),
        (ranker(eval_metric="rmse"), {}, "not a ranking metric"),
        (ranker(eval_metric="loss"), {}, "no loss"),
    ):
        with pytest.raises(ValueError, match=message):
            model.fit(**{"X": X, "y": y, "qid": qid} | changes)
    with pytest.raises(ValueError, match="NDCG needs queries"):
        gputrees.HistGradientBoostingRegressor(eval_metric="ndcg").fit(X, y)
