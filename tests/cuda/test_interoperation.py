"""Living beside other libraries' streams, allocators and cards.

Emulation raises `StreamRace` for a missing wait. On a card one shows only if the timing is right.
"""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

pytest.importorskip("numba_cuda")

import cupy as cp

from gputrees.backend import selection
from gputrees.kernels.cuda import probe
from tests.support.assertions import assert_same_model
from tests.support.datasets import noisy_table
from tests.support.estimators import classifier

pytestmark = pytest.mark.gpu

X, Y = noisy_table(300, 4, 2)
DEVICES = ["cuda", ["cuda:0", "cuda:0"], ["cuda:1", "cuda:0"]]


@pytest.mark.parametrize(
    ("kind", "method"),
    [("RandomForest", "predict_proba"), ("HistGradientBoosting", "decision_function")],
)
@pytest.mark.parametrize("device", DEVICES, ids=str)
def test_work_follows_the_callers_stream_and_results_belong_to_it(kind, method, device):
    if "cuda:1" in device and cp.cuda.runtime.getDeviceCount() < 2:
        pytest.skip("needs two GPUs")
    expected = classifier(kind, device="cpu").fit(X, Y)

    with cp.cuda.Stream(non_blocking=True):
        model = classifier(kind, device=device).fit(-cp.asarray(-X), cp.asarray(Y))
        result = getattr(model, method)(-cp.asarray(-X))
        doubled = 2 * result
        del result  # while the stream may still be reading it
        found = doubled.get()

    assert_same_model(model, expected)
    np.testing.assert_array_equal(found, 2 * getattr(expected, method)(X))


def test_a_stream_that_use_made_current_stays_so():
    stream = cp.cuda.Stream(non_blocking=True).use()
    try:
        classifier("HistGradientBoosting", device="cuda").fit(cp.asarray(X), Y)
        assert cp.cuda.get_current_stream() == stream
    finally:
        cp.cuda.Stream.null.use()


def test_threads_with_their_own_streams_share_a_model():
    model = classifier("RandomForest", device="cpu").fit(X, Y)
    expected = model.predict_proba(X)
    model.set_params(device="cuda")

    def predict(_):
        with cp.cuda.Stream(non_blocking=True):
            return model.predict_proba(cp.asarray(X)).get()

    with ThreadPoolExecutor(3) as threads:
        for found in threads.map(predict, range(6)):
            np.testing.assert_array_equal(found, expected)


@pytest.fixture
def limit_allocations():
    """An allocator that fails as RMM's does, which importing cuDF or cuML may install."""
    pool = cp.get_default_memory_pool()

    def limit(most_bytes):
        refused = []

        def allocate(size):
            if size > most_bytes:
                refused.append(size)
                raise MemoryError("std::bad_alloc: RMM failure")
            return pool.malloc(size)

        cp.cuda.set_allocator(allocate)
        return refused

    yield limit
    cp.cuda.set_allocator(pool.malloc)


def test_another_allocators_refusal_halves_the_batch(limit_allocations):
    forest = classifier("RandomForest", n_estimators=64, max_depth=3)
    expected = classifier("RandomForest", n_estimators=64, max_depth=3, device="cpu").fit(X, Y)
    refused = limit_allocations(100_000)
    assert_same_model(forest.set_params(device="cuda").fit(X, Y), expected)
    assert refused


def test_another_allocators_refusal_moves_auto_to_the_cpu(limit_allocations, monkeypatch):
    monkeypatch.setattr(selection, "_CPU_SECONDS_WORTH_A_GPU", 0)
    monkeypatch.setattr(selection, "_reported", set())
    monkeypatch.setattr(probe, "has_card", lambda: True)
    limit_allocations(1000)
    with pytest.warns(RuntimeWarning, match="does not fit.*RMM failure"):
        assert classifier("RandomForest").fit(X, Y).device_ == "cpu"


def test_a_lack_of_host_memory_is_not_blamed_on_the_gpu():
    with pytest.raises(MemoryError, match=r"^Unable to allocate"):
        selection.run_on_device(
            selection.DeviceRequest("cuda", 1, 0, None), lambda _: np.empty(2**55)
        )


def test_an_old_card_is_told_to_install_cuda_12(monkeypatch):
    old_card = type("Device", (cp.cuda.Device,), {"compute_capability": "70"})
    monkeypatch.setattr(cp.cuda, "Device", old_card)
    monkeypatch.setattr(cp.cuda.runtime, "runtimeGetVersion", lambda: 13_000)
    monkeypatch.setattr(probe, "_try_device", probe._try_device.__wrapped__)
    assert "capability 7.0. Install gputrees with the `cuda12` extra" in probe.find_problem(None)
