"""Launch bounds, shared memory, constants and graphs of `kernels/cuda/compiler.py`."""

import numpy as np
import pytest

pytest.importorskip("numba_cuda")

import cupy as cp

from gputrees.kernels.cuda import compiler
from gputrees.kernels.cuda.compiler import Specialized, capture_graph, cuda, device_limits, kernel
from gputrees.kernels.jit import numba_private

pytestmark = pytest.mark.gpu


@Specialized
def add_through_last_word(addend, threads):
    @kernel(threads, resident_blocks=1)
    def add(totals, n_words):
        words = cuda.shared.array(0, np.int32)
        if cuda.threadIdx.x == 0:
            words[n_words - 1] = addend
            cuda.atomic.add(totals, 0, words[n_words - 1] * cuda.blockDim.x)

    return add


def test_a_kernel_gets_its_constants_and_all_the_shared_memory_of_the_card():
    totals, shared = cp.zeros(1, np.int64), device_limits().dynamic_shared_bytes()

    add_through_last_word(1, 1024).launch(3, totals, shared // 4, shared=shared)
    add_through_last_word(5, 32).launch(1, totals, 1, shared=4)

    assert totals.get()[0] == 3 * 1024 + 5 * 32


def test_a_constant_that_only_sets_launch_bounds_gets_its_own_file(tmp_path, monkeypatch):
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(cuda.config, "CACHE_DIR", str(tmp_path))
    totals = cp.zeros(1, np.int64)
    for threads in (32, 64):
        add_through_last_word(7, threads).launch(1, totals, 1, shared=4)
    assert totals.get()[0] == 7 * (32 + 64)
    assert len(list(tmp_path.rglob("*.nbc"))) == 2


def test_a_captured_launch_runs_only_when_the_graph_is_replayed():
    totals = cp.zeros(1, np.int64)

    graph = capture_graph(lambda: add_through_last_word(5, 32).launch(1, totals, 1, shared=4))
    assert totals.get()[0] == 0
    graph.launch()
    graph.launch()

    assert totals.get()[0] == 2 * 5 * 32


def test_kernels_keep_to_48_kb_if_numba_cuda_hides_their_handles(monkeypatch):
    monkeypatch.delattr("numba.cuda.codegen.CUDACodeLibrary.get_cufunc")
    check = numba_private.exposes_cuda_functions.__wrapped__
    monkeypatch.setattr(numba_private, "exposes_cuda_functions", check)

    with pytest.warns(RuntimeWarning, match="only 48 KB"):
        limits = compiler._limits_of.__wrapped__(0)

    assert limits.dynamic_shared_bytes() == compiler.SHARED_BYTES
