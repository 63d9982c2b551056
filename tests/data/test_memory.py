"""Large tables in bounded memory, full GPUs, and several GPUs."""

import contextlib
import gc
import tracemalloc
from unittest import mock

import numpy as np
import pytest
from sklearn.base import clone

import gputrees
from gputrees.backend import selection
from gputrees.data.chunked import LazyMatrix
from gputrees.kernels.cuda import probe
from tests.support.assertions import assert_same_model
from tests.support.datasets import messy_frame, noisy_table
from tests.support.estimators import classifier, fit_model

ESTIMATORS = [
    gputrees.RandomForestClassifier(30, oob_score=True, max_depth=4, categorical_features=[2]),
    gputrees.HistGradientBoostingClassifier(max_iter=3, early_stopping=True, subsample=0.5),
    gputrees.HistGradientBoostingClassifier(max_iter=3, early_stopping=True, scoring="accuracy"),
]


def mapped(path, array):
    np.save(path / "table.npy", array)
    return np.load(path / "table.npy", mmap_mode="r")


@pytest.mark.filterwarnings("ignore:Some inputs do not have OOB")
@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize(("dtype", "order"), [("f4", "C"), ("f8", "F"), ("i1", "C"), (">i4", "F")])
def test_a_table_read_in_pieces_gives_the_same_model(
    estimator, dtype, order, tmp_path, monkeypatch
):
    X, y = noisy_table(3000, 5, 2, n_values=30)
    X, weights = X.astype(dtype, order=order), np.arange(3000) % 5
    whole = clone(estimator).set_params(random_state=0).fit(X, y, weights)
    expected = whole.predict_proba(X), whole.apply(X)
    monkeypatch.setattr("gputrees.data.chunked.LEAST_VALUES", 1)
    monkeypatch.setattr("gputrees.kernels.cpu.backend._BLOCK_SIZE", 3500)
    monkeypatch.setattr("gputrees.kernels.cpu.binning.dense._SLICE_VALUES", 3500)
    pieces = clone(whole).fit(X := mapped(tmp_path, X), y, weights)
    assert_same_model(pieces, whole)
    np.testing.assert_equal((pieces.predict_proba(X), pieces.apply(X)), expected)


def test_a_large_frame_is_read_in_pieces_too(monkeypatch):
    frame, y = messy_frame()
    whole = fit_model("forest", frame, y)[0]
    expected = whole.predict_proba(frame)
    monkeypatch.setattr("gputrees.data.chunked.LEAST_VALUES", 1)
    read = LazyMatrix.__getitem__
    with mock.patch.object(LazyMatrix, "__getitem__", autospec=True, side_effect=read) as spy:
        pieces = fit_model("forest", frame, y)[0]
    assert spy.called
    assert_same_model(pieces, whole)
    np.testing.assert_array_equal(pieces.predict_proba(frame), expected)


@pytest.mark.parametrize(("dtype", "order"), [("f8", "C"), ("f8", "F"), ("i8", "C")])
@pytest.mark.usefixtures("optimized")  # so that the first fit compiles all
def test_a_mapped_table_is_never_copied_whole(dtype, order, tmp_path):
    rng = np.random.default_rng(0)
    X = mapped(
        tmp_path, rng.integers(100, size=(50_000, 400), dtype=np.int8).astype(dtype, order=order)
    )
    y = X[:, 0] > 50
    for model in (classifier("RandomForest"), gputrees.HistGradientBoostingClassifier(max_iter=2)):
        model.set_params(max_depth=3, n_jobs=2).fit(X[:8000], y[:8000]).predict(X[:8000])
        tracemalloc.start()
        try:
            assert model.fit(X, y).score(X, y) > 0.5
            assert tracemalloc.get_traced_memory()[1] < 0.7 * X.nbytes
        finally:
            tracemalloc.stop()


@contextlib.contextmanager
def room_on_the_gpu(n_bytes):
    import cupy

    pool = cupy.get_default_memory_pool()
    gc.collect()
    pool.free_all_blocks()
    pool.set_limit(size=pool.total_bytes() + n_bytes)
    try:
        yield
    finally:
        pool.set_limit(size=0)


@pytest.mark.gpu
@pytest.mark.parametrize("is_misjudged", [False, True])
def test_a_capped_pool_gives_smaller_batches_and_the_same_model(is_misjudged, monkeypatch):
    X, y = noisy_table(6000, 60, 2)
    forest = classifier("RandomForest", n_estimators=9, max_depth=3, max_features=2)
    expected = clone(forest).set_params(device="cpu").fit(X, y)
    if is_misjudged:  # as when another process takes memory meanwhile
        monkeypatch.setattr("gputrees.kernels.cuda.backend.bytes_per_position", lambda context: 1)
    with room_on_the_gpu(X.nbytes * 9 // 10):
        assert_same_model(forest.set_params(device="cuda").fit(X, y), expected)
        np.testing.assert_array_equal(forest.predict_proba(X), expected.predict_proba(X))
        assert "cuda:0" in forest._forest._derived


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["forest", "booster"])
def test_codes_that_do_not_fit_name_the_bytes_or_move_to_the_cpu(name, monkeypatch):
    X, y = noisy_table(20_000, 16, 0)
    fit_model(name, X[:50], y[:50], device="cuda")
    monkeypatch.setattr(selection, "_CPU_SECONDS_WORTH_A_GPU", 0)
    monkeypatch.setattr(selection, "_reported", set())
    monkeypatch.setattr(probe, "has_card", lambda: True)
    with room_on_the_gpu(100_000):
        with pytest.raises(MemoryError, match=r"[\d,]+ bytes are free.*allocating [\d,]+ bytes"):
            fit_model(name, X, y, device="cuda")
        with pytest.warns(RuntimeWarning, match="does not fit"):
            assert fit_model(name, X, y, device="auto")[0].device_ == "cpu"
    assert fit_model(name, X[:50], y[:50], device="cuda")[0].device_ == "cuda:0"


@pytest.mark.gpu
@pytest.mark.parametrize("on_device", [False, True])
def test_two_gpus_share_out_trees_and_rows(on_device):
    import cupy

    if cupy.cuda.runtime.getDeviceCount() < 2:
        pytest.skip("needs two GPUs")
    X, y = noisy_table(500, 4, 3, missing=0.05)
    single = classifier("RandomForest", device="cpu").fit(X, y)
    table = cupy.asarray(X) if on_device else X
    shared = classifier("RandomForest", device=["cuda:1", "cuda:0"]).fit(table, y)
    assert shared.device_ == "cuda:1, cuda:0"
    assert_same_model(shared, single)
    np.testing.assert_array_equal(
        cupy.asnumpy(shared.predict_proba(table)), single.predict_proba(X)
    )
    assert {"cuda:0", "cuda:1"} <= shared._forest._derived.keys()


@pytest.mark.parametrize("device", [[], ["cpu", "cuda:0"], "gpu", ["cuda"]])
def test_a_list_holds_numbered_gpus_only(device):
    with pytest.raises(ValueError, match="device must be"):
        classifier("RandomForest", device=device).fit([[0], [1]], [0, 1])
