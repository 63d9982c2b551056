"""Seeds, threads, forks, quotas, Ctrl-C, and fits that fail."""

import _thread
import builtins
import gc
import io
import itertools
import multiprocessing
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import cross_val_score

from gputrees.kernels.host import threads
from gputrees.training.boosting.local import LocalRounds
from gputrees.training.forest import grower
from tests.pitfalls.kinds import every_kind, predictor, with_any_of
from tests.support.assertions import assert_same_model, outputs_of
from tests.support.datasets import noisy_table
from tests.support.estimators import BOOSTERS, QUINLAN, classifier


@every_kind
def test_one_seed_gives_one_model(kind, device, request):
    n_rows = 70_000 if device == "cpu" else 10_000
    if kind in QUINLAN:  # enough for threads to divide a node, and too few to optimize their search
        n_rows = min(n_rows, 40_000)
        request.getfixturevalue("no_change_of_tier")
    X, y = noisy_table(n_rows, 3, 3 if kind in QUINLAN else 0)
    weights = np.random.default_rng(1).random(n_rows)

    def fit(**where):
        model = with_any_of(predictor(kind, **where), n_estimators=2, max_iter=2)
        if kind in QUINLAN:  # the other trees check wide bins
            model.set_params(max_bins=255)
        return model.fit(X, y, weights)

    first = fit(device="cpu", n_jobs=1)
    expected = outputs_of(first, X[:1000])
    for n_jobs in (1, 4, 4, 2, 3) if device == "cpu" else (1,):
        again = fit(device=device, n_jobs=n_jobs)
        assert_same_model(first, again)
        np.testing.assert_array_equal(again.feature_importances_, first.feature_importances_)
        np.testing.assert_array_equal(outputs_of(again, X[:1000]), expected)
        np.testing.assert_array_equal(outputs_of(again, X[7:8]), expected[7:8])


@every_kind
def test_one_row_needs_no_backend_and_no_other_form_of_the_model(kind, device, monkeypatch):
    X, y = noisy_table(200, 3, 2)
    model = classifier(kind, device=device).fit(X, y)
    known = set(model._forest._derived)
    monkeypatch.delattr("gputrees.estimators.base.run_on_devices")
    assert model.predict_proba(X[:1]).sum() == pytest.approx(1)
    assert set(model._forest._derived) == known


@every_kind
def test_many_threads_predict_on_one_model(kind, device):
    X, y = noisy_table(5000 if device == "cpu" else 300, 4, 3)
    model, twin = (classifier(kind, device=name).fit(X, y) for name in (device, "cpu"))
    with ThreadPoolExecutor(8) as pool:
        for result in pool.map(model.predict_proba, [X] * 16):
            np.testing.assert_array_equal(result, twin.predict_proba(X))


@every_kind
@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_a_forked_worker_predicts_and_fits(kind, device):
    X, y = noisy_table(5000 if device == "cpu" else 300, 4, 3)
    model = classifier(kind, device=device).fit(X, y)
    expected = model.predict_proba(X)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        np.testing.assert_array_equal(
            pool.apply_async(model.predict_proba, (X,)).get(120), expected
        )
        refit = pool.apply_async(model.fit, (X, y))
        if device == "cpu":
            assert_same_model(refit.get(120), model)
        else:
            with pytest.raises(RuntimeError, match="spawn"):
                refit.get(120)


@every_kind
@pytest.mark.parametrize("backend", ["loky", "threading"])
def test_joblib_gives_the_serial_scores(kind, backend, device):
    X, y = noisy_table(300, 4, 2)
    expected = cross_val_score(classifier(kind, device="cpu"), X, y, cv=2)
    with joblib.parallel_config(backend):
        found = cross_val_score(classifier(kind, device=device), X, y, cv=2, n_jobs=2)
    np.testing.assert_array_equal(found, expected)


@pytest.fixture
def host_of_64_cores(monkeypatch):
    """Its control groups are the files in the dict."""
    files, exists, open_file = {}, os.path.exists, open

    def is_mocked(path):
        return str(path).startswith("/sys/fs/cgroup")

    def open_mocked(path, *arguments, **options):
        if is_mocked(path):
            return io.StringIO(files[str(path)])
        return open_file(path, *arguments, **options)

    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(64)), raising=False)
    monkeypatch.setattr(os.path, "exists", lambda p: str(p) in files if is_mocked(p) else exists(p))
    monkeypatch.setattr(builtins, "open", open_mocked)
    monkeypatch.setattr(threads, "_usable_cores", threads._usable_cores.__wrapped__)
    monkeypatch.setattr(threads, "_OMP_THREADS", "")
    monkeypatch.delenv("LOKY_MAX_CPU_COUNT", raising=False)
    return files


@pytest.mark.parametrize(
    ("quota", "expected"),
    [
        ({}, 64),
        ({"cpu.max": "200000 100000"}, 2),
        ({"cpu/cpu.cfs_quota_us": "200000", "cpu/cpu.cfs_period_us": "100000"}, 2),
    ],
    ids=["none", "v2", "v1"],
)
def test_a_quota_limits_the_threads(host_of_64_cores, quota, expected):
    host_of_64_cores.update({f"/sys/fs/cgroup/{name}": text for name, text in quota.items()})
    assert threads.thread_count(None) == threads.thread_count(-1) == expected


@pytest.mark.usefixtures("host_of_64_cores")
@pytest.mark.parametrize(
    ("n_jobs", "limit", "expected"),
    [(None, "", 8), (-3, "", 6), (None, "2", 2), (5, "2", 5), (10**6, "", 32)],
)
def test_affinity_and_other_limits_count(monkeypatch, n_jobs, limit, expected):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(8)))
    monkeypatch.setattr(threads, "_OMP_THREADS", limit)
    assert threads.thread_count(n_jobs) == expected


def test_joblibs_workers_share_the_cores(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    counts = joblib.Parallel(2)(joblib.delayed(threads.thread_count)(None) for _ in range(2))
    assert max(counts) <= max(joblib.cpu_count() // 2, 1)


def _interrupt():
    _thread.interrupt_main()


def _fail():
    raise MemoryError


@every_kind
@pytest.mark.parametrize(
    ("mishap", "error"), [(_interrupt, KeyboardInterrupt), (_fail, MemoryError)]
)
@pytest.mark.usefixtures("quick_collections")
@pytest.mark.usefixtures("hears_ctrl_c")
def test_a_fit_that_ends_in_mid_growth_leaves_nothing(kind, mishap, error, device, monkeypatch):
    X, y = noisy_table(20_000 if device == "cpu" else 500, 4, 2)
    options = {"max_depth": 4} if kind in QUINLAN else {}  # deeper, their search takes seconds
    fresh, fitted = (classifier(kind, device=device, **options) for _ in range(2))
    before = fitted.fit(X[:100, :2], y[:100] + 5).predict(X[:9, :2])
    pool = pytest.importorskip("cupy").get_default_memory_pool() if device == "cuda" else None
    gc.collect()
    in_use = pool and pool.used_bytes()
    owner, name = (LocalRounds, "grow_rounds") if kind in BOOSTERS else (grower, "grow_levels")
    grow = getattr(owner, name)

    for model in (fresh, fitted):
        # A GPU answers one lack of memory with a smaller batch, so that must last.
        mishaps = itertools.repeat(mishap) if error is MemoryError else iter([mishap])

        def grow_and_end(*arguments, mishaps=mishaps):
            grown = grow(*arguments)
            next(mishaps, int)()
            return grown

        with monkeypatch.context() as patch:
            patch.setattr(owner, name, grow_and_end)
            with pytest.raises(error):
                model.fit(X, y)

    gc.collect()
    assert in_use == (pool and pool.used_bytes())
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("gputrees")]
    np.testing.assert_array_equal(fitted.predict(X[:9, :2]), before)
    assert vars(fresh).keys() == fresh.get_params().keys()
    with pytest.raises(NotFittedError):
        fresh.predict(X)
    assert_same_model(fresh.fit(X, y), fitted.fit(X, y))


@pytest.mark.parametrize("kind", ["RandomForest", "HistGradientBoosting"])
@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.usefixtures("hears_ctrl_c")
def test_ctrl_c_ends_a_fit_that_would_take_hours(kind, n_classes):
    X, y = noisy_table(100_000, 10, n_classes)
    model = classifier(kind, device="cpu", min_samples_leaf=1000).fit(X, y)

    def fit_for_hours():
        threading.Timer(0.15, _interrupt).start()
        with_any_of(model, n_estimators=10**6, max_iter=10**6).fit(X, y)

    with pytest.raises(KeyboardInterrupt):
        fit_for_hours()
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("gputrees")]
