"""How the CPU backend arranges its work, and what it survives: threads, forks, Ctrl-C."""

import _thread
import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from gputrees import HistGradientBoostingClassifier
from gputrees.kernels.cpu import threads
from tests.models import assert_same_model, classifier, noisy_table, regressor


@pytest.mark.parametrize("kind", ["DecisionTree", "ExtraTrees"])
@pytest.mark.parametrize("n_classes", [0, 5, 80])
@pytest.mark.parametrize("limit", [{}, {"max_leaf_nodes": 50}, {"max_features": 1}], ids=str)
def test_threads_that_share_a_tree_grow_the_same_one(kind, n_classes, limit):
    X, y = noisy_table(110_000, 5, n_classes, levels=100, missing=0.02)
    X[:, 3:] = 0
    make = classifier if n_classes else regressor
    one, several = (make(kind, n_jobs=n_jobs, max_depth=12, **limit).fit(X, y) for n_jobs in (1, 3))
    assert_same_model(one, several)


@pytest.mark.parametrize(
    ("n_jobs", "limit", "expected"),
    [(None, "", 8), (-1, "", 8), (-3, "", 6), (None, "2", 2), (5, "2", 5)],
)
def test_the_default_is_every_usable_core(monkeypatch, n_jobs, limit, expected):
    monkeypatch.setattr(threads, "_usable_cores", lambda n_allowed: 8)
    monkeypatch.setenv("OMP_NUM_THREADS", limit)
    assert threads.thread_count(n_jobs) == expected


def test_many_threads_predict_on_one_model():
    X, y = noisy_table(5000, 4, 3)
    forest = classifier("RandomForest").fit(X, y)
    with ThreadPoolExecutor(8) as pool:
        for result in pool.map(forest.predict_proba, [X] * 16):
            np.testing.assert_array_equal(result, forest.predict_proba(X))


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_a_forked_worker_predicts():
    X, y = noisy_table(5000, 4, 3)
    forest = classifier("RandomForest").fit(X, y)
    expected = forest.predict(X)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        np.testing.assert_array_equal(pool.apply_async(forest.predict, (X,)).get(60), expected)


def test_ctrl_c_stops_the_workers_and_leaves_the_estimator_usable():
    X, y = noisy_table(200_000, 20, 0)
    forest = regressor("RandomForest", device="cpu").fit(X[:300], y[:300])
    before = forest.predict(X[:5])
    threading.Timer(0.5, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        forest.set_params(n_estimators=5000, min_samples_leaf=100).fit(X, y)
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("gputrees")]
    np.testing.assert_array_equal(forest.predict(X[:5]), before)


@pytest.mark.parametrize("kind", ["DecisionTree", "RandomForest", "ExtraTrees"])
def test_where_codes_are_read_from_changes_nothing(kind, monkeypatch):
    X, y = noisy_table(5000, 6, 3, missing=0.1)
    in_place = classifier(kind).fit(X, y)
    monkeypatch.setattr("gputrees.kernels.cpu.scratch._NEAR_BYTES", 4000)
    monkeypatch.setattr("gputrees.kernels.cpu.binning._WIDE_ROW_BYTES", 0)
    monkeypatch.setattr("gputrees.kernels.cpu.binning._BLOCK_BYTES", 0)
    assert_same_model(in_place, classifier(kind).fit(X, y))


@pytest.mark.parametrize("n_classes", [2, 4])
def test_ctrl_c_stops_boosting(n_classes):
    X, y = noisy_table(100_000, 10, n_classes)
    model = HistGradientBoostingClassifier(max_iter=2, early_stopping=False, device="cpu").fit(X, y)
    threading.Timer(0.3, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        model.set_params(max_iter=10**6).fit(X, y)
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("gputrees")]
    assert model.n_iter_ == 2
