"""The choice of device, and arrays that are already on one."""

import gc
import os
import pickle
import subprocess
import sys
import warnings

import numpy as np
import pytest

from gputrees.backend import selection
from gputrees.kernels.cuda import probe
from tests.support.assertions import assert_same_model
from tests.support.datasets import noisy_table
from tests.support.estimators import classifier, regressor


@pytest.fixture
def broken_cuda(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    monkeypatch.setattr(probe, "_try_device", probe._try_device.__wrapped__)
    monkeypatch.setattr(selection, "_reported", set())
    monkeypatch.setattr(selection, "_CPU_SECONDS_WORTH_A_GPU", 0)


def test_importing_and_a_small_fit_touch_no_driver():
    program = (
        "import logging, sys, gputrees\n"
        "logging.getLogger('gputrees').disabled = True\n"  # it may have to compile
        "gputrees.RandomForestClassifier().fit([[0], [1]], [0, 1]).predict([[0]])\n"
        "print([name for name in sys.modules if name.split('.')[0] in ('cupy', 'cuda')])"
    )
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (result.stdout.strip(), result.stderr) == ("[]", "")


@pytest.mark.usefixtures("broken_cuda")
@pytest.mark.parametrize("has_card", [False, True])
def test_a_broken_set_up_warns_once_if_there_is_a_card(monkeypatch, has_card):
    monkeypatch.setattr(probe, "has_card", lambda: has_card)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(2):
            assert classifier("RandomForest").fit([[0], [1]], [0, 1]).device_ == "cpu"
    messages = [str(warning.message) for warning in caught]
    assert len(messages) == has_card
    assert all("could not be imported" in text and "cuda13" in text for text in messages)


@pytest.mark.usefixtures("broken_cuda")
def test_a_named_gpu_raises_instead():
    with pytest.raises(RuntimeError, match=r"device='cuda' cannot be used.*imported.*Install"):
        classifier("RandomForest", device="cuda").fit([[0], [1]], [0, 1])


def test_a_forked_process_is_told_to_spawn(monkeypatch):
    monkeypatch.setattr(probe, "_started_in", {os.getpid() + 1})
    assert "spawn" in probe.find_problem(None)


def test_a_host_array_goes_in_by_dlpack():
    X, y = noisy_table(100, 3, 2)
    assert_same_model(*(classifier("DecisionTree").fit(data, y) for data in (X, OnlyDLPack(X))))


@pytest.mark.gpu
def test_auto_takes_the_gpu_for_a_large_job_only(monkeypatch):
    X, y = noisy_table(100, 3, 2)
    assert classifier("RandomForest").fit(X, y).device_ == "cpu"
    monkeypatch.setattr(selection, "_CPU_SECONDS_WORTH_A_GPU", 0)
    assert classifier("RandomForest").fit(X, y).device_ == "cuda:0"


@pytest.mark.gpu
def test_a_gpu_that_is_not_there_is_named():
    with pytest.raises(RuntimeError, match="no GPU 99"):
        classifier("RandomForest", device="cuda:99").fit([[0], [1]], [0, 1])


@pytest.mark.gpu
def test_a_model_from_a_gpu_predicts_without_one(request, monkeypatch):
    X, y = noisy_table(300, 3, 2)
    forest = classifier("RandomForest", device="cuda:0").fit(X, y)
    expected, saved = forest.predict_proba(X), pickle.dumps(forest)
    request.getfixturevalue("broken_cuda")
    monkeypatch.setattr(probe, "has_card", lambda: False)
    np.testing.assert_array_equal(pickle.loads(saved).predict_proba(X), expected)


@pytest.mark.gpu
@pytest.mark.parametrize("limit", [1, 1 << 20], ids=["for the trial kernel", "for the job"])
def test_a_lack_of_memory_moves_auto_to_the_cpu_and_is_not_remembered(monkeypatch, limit):
    import cupy

    monkeypatch.setattr(selection, "_CPU_SECONDS_WORTH_A_GPU", 0)
    monkeypatch.setattr(selection, "_reported", set())
    monkeypatch.setattr(probe, "has_card", lambda: True)
    probe._try_device.cache_clear()
    X, y = noisy_table(50_000, 4, 2)
    tree, pool = classifier("DecisionTree", max_depth=1), cupy.get_default_memory_pool()
    gc.collect()
    pool.free_all_blocks()
    pool.set_limit(size=pool.total_bytes() + limit)
    try:
        with pytest.warns(RuntimeWarning, match="memory"):
            assert tree.fit(X, y).device_ == "cpu"
    finally:
        pool.set_limit(size=0)
    assert tree.fit(X[:100], y[:100]).device_ == "cuda:0"


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


class OnlyArrayInterface:
    def __init__(self, array):
        self.array, self.__cuda_array_interface__ = array, array.__cuda_array_interface__


@pytest.mark.gpu
@pytest.mark.parametrize("wrap", [lambda array: array, OnlyArrayInterface, OnlyDLPack])
@pytest.mark.parametrize("device_name", ["auto", "cpu"])
@pytest.mark.parametrize("n_classes", [0, 3])
def test_device_input_gives_device_output(wrap, device_name, n_classes):
    import cupy

    if wrap is OnlyDLPack:
        try:
            cupy.from_dlpack(wrap(cupy.zeros(1)))
        except TypeError:
            pytest.skip("this CuPy cannot import other libraries' arrays by DLPack")
    X, y = noisy_table(300, 3, n_classes, missing=0.1)
    weights, make = np.arange(300) % 4 / 3, classifier if n_classes else regressor
    on_host = make("RandomForest").fit(X, y, weights)
    data = [wrap(cupy.asarray(array, order="F")) for array in (X, y, weights)]
    forest = make("RandomForest", device=device_name).fit(*data)
    assert forest.device_ == {"auto": "cuda:0", "cpu": "cpu"}[device_name]
    assert_same_model(forest, on_host)
    assert forest.score(*data) == on_host.score(X, y, weights)
    for method in ("predict", "apply", "predict_proba")[: 3 if n_classes else 2]:
        result = getattr(forest, method)(data[0])
        assert isinstance(result, cupy.ndarray)
        np.testing.assert_array_equal(result.get(), getattr(on_host, method)(X))


@pytest.mark.gpu
def test_wide_integers_on_a_device_are_not_rounded():
    import cupy

    X, y = cupy.arange(100)[:, None] + 2**60, cupy.arange(100) >= 37
    assert classifier("DecisionTree").fit(X, y).score(X, y) == 1
