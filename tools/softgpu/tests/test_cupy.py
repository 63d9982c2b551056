"""The stand-in for CuPy."""

import importlib.metadata
import pickle

import cupy as cp
import cupyx
import numpy as np
import pytest
from numba import cuda

import softgpu

HOST = np.random.default_rng(0).integers(0, 9, (6, 5)).astype(np.float32)


@pytest.mark.parametrize(
    "expression",
    [
        "a + 1", "2 ** a", "np.float32(2) * a", "-a // 3", "(a > 2) & ~(a > 6)", "a @ a.T", "abs(a - 4)",
        "a[1:, ::2]", "a[2, 3]", "a[a > 3]", "a[xp.asarray([0, 2]), 1:]", "a[..., [1, 1]]", "a[None, :, 0]",
        "a.sum()", "a.sum(0, keepdims=True)", "a.argmax(axis=1)", "a.max(1)", "a.mean(dtype='f8')", "a.cumsum()",
        "a.astype('i4')", "a.reshape(5, -1)", "a.reshape((2, 15))", "a.view('u4')", "a.ravel()", "a.copy()",
        "a.transpose(1, 0)", "a.clip(2, 5)", "a.repeat(2, 0)", "a.any()", "a.nonzero()[1]", "a.take(xp.arange(3), 1)",
        "xp.sort(a, axis=0)", "xp.sort(a, axis=None)", "xp.argsort(a, kind='stable')", "xp.unique(a)",
        "xp.unique(a, return_counts=True)[1]", "xp.where(a > 3, a, 0)", "xp.concatenate([a, a], 1)",
        "xp.stack((a, a))", "xp.bincount(a.ravel().astype('i4'), minlength=12)", "xp.cumsum(a, 1)",
        "xp.searchsorted(xp.arange(9), a, 'right')", "xp.quantile(a, [0.2, 0.5], axis=0)", "xp.isnan(a)",
        "xp.take_along_axis(a, xp.argsort(a), 1)", "xp.linspace(0, 1, 5)", "xp.arange(2, 9, 3, dtype='u1')",
        "xp.full((2, 3), 7)", "xp.zeros_like(a)", "xp.ones(3, bool)", "xp.broadcast_to(a[0], (2, 5))",
        "xp.maximum(a, 3, out=xp.empty_like(a))", "xp.add.reduceat(a, [0, 2])", "xp.linalg.norm(a)",
        "xp.asfortranarray(a)", "xp.ascontiguousarray(a.T)", "xp.array([a[0], a[1]])", "xp.lexsort(a)",
        "xp.diff(a)", "xp.flatnonzero(a)", "xp.tile(a, 2)", "xp.empty((0, 3))", "xp.clip(a, 1, None)",
        "xp.sum(a, axis=0, out=xp.empty(5, 'f4'))", "xp.asarray(3)", "np.sum(a)", "np.exp(a)",
    ],
)  # fmt: skip
def test_matches_numpy(expression):
    expected = eval(expression, {"xp": np, "np": np, "a": HOST})
    result = eval(expression, {"xp": cp, "np": np, "a": cp.asarray(HOST)})
    assert type(result) is cp.ndarray
    np.testing.assert_array_equal(result.get(), expected, strict=True)


@pytest.mark.parametrize(
    ("statement", "error"),
    [
        ("np.asarray(a)", TypeError), ("a + HOST", TypeError), ("HOST + a", TypeError), ("a + [1]", TypeError),
        ("cp.sum(HOST)", TypeError), ("cp.sum([1, 2])", TypeError), ("cp.concatenate([a, HOST])", TypeError),
        ("HOST[a.astype(int)]", (TypeError, IndexError)), ("a[:] = HOST", ValueError),
        ("range(a.astype(int).sum())", TypeError), ("cp.sum(a, where=a > 0)", TypeError),
        ("a.max(initial=0)", TypeError), ("cp.add(a, a, where=a > 0)", TypeError),
        ("cp.argsort(a, kind='mergesort')", ValueError), ("a.sort(kind='quicksort')", ValueError),
        ("cp.asarray(['x'])", ValueError), ("cp.empty(2, object)", ValueError), ("cp.insert", AttributeError),
        ("cp.nanquantile", AttributeError), ("cp.maximum.accumulate(a)", NotImplementedError),
        ("cp.add.at(a.astype('u1'), [0], 1)", TypeError), ("a.set(HOST.astype('f8'))", TypeError),
        ("cp.RawKernel('', 'k')", softgpu.Unsupported), ("cp.ElementwiseKernel()", softgpu.Unsupported),
        ("from cupyx import jit; jit.rawkernel()", softgpu.Unsupported), ("import cupy.nothing", ImportError),
    ],
)  # fmt: skip
def test_refuses(statement, error):
    with pytest.raises(error):
        exec(statement, {"cp": cp, "np": np, "a": cp.asarray(HOST), "HOST": HOST.copy()})


def test_differences_from_numpy():
    a = cp.arange(4)
    assert a[cp.asarray([5, -6])].tolist() == cp.take(a, cp.asarray([5, -6])).tolist() == [1, 2]
    assert cp.allclose(a, a).shape == cp.count_nonzero(a).shape == ()
    assert (cp.asarray(HOST).T + 1).flags.c_contiguous


def test_views_and_updates():
    a = cp.zeros(6)
    a[2:][1] += 5
    a[cp.asarray([0, 1])] = cp.asarray([1.0, 2.0])
    a[a == 0] = -1
    cp.add.at(a, cp.asarray([5, 5]), 1)
    cp.copyto(a[4:5], 9)
    assert a.tolist() == [1, 2, -1, 5, 9, 1]
    assert a[2:].data.ptr == a.data.ptr + 16
    assert a[2:].base is a
    assert cp.asarray(a) is a
    assert cp.ascontiguousarray(a) is a
    assert a.astype("f8", copy=False) is a
    assert pickle.loads(pickle.dumps(a)).tolist() == a.tolist()


def test_memory_is_shared_with_numba():
    a = cp.zeros(4)
    cuda.as_cuda_array(a)[1:].copy_to_device(np.ones(3))
    assert a.tolist() == [0, 1, 1, 1]
    b = cuda.to_device(np.zeros(2))
    cp.asarray(b)[1] = 7
    assert b.copy_to_host().tolist() == [0, 7]


def test_pool():
    pool = cp.get_default_memory_pool()
    before = pool.used_bytes()
    view = cp.empty(1000, cp.uint8)[5:]
    assert pool.used_bytes() == before + 1024
    del view
    assert pool.used_bytes() == before
    pool.set_limit(size=before + 4096)
    try:
        with pytest.raises(cp.cuda.memory.OutOfMemoryError):
            cp.zeros(1000)
    finally:
        pool.set_limit(size=0)
    with pytest.raises(cp.cuda.memory.OutOfMemoryError):
        cp.empty(2**50)


def test_device_streams_and_events():
    @cuda.jit
    def double(a):
        a[cuda.grid(1)] *= 2

    assert cp.cuda.runtime.getDeviceCount() == 1
    assert cuda.is_available()
    assert b"softgpu" in cp.cuda.runtime.getDeviceProperties(0)["name"]
    assert cp.cuda.Device().attributes["MultiProcessorCount"] == cuda.get_current_device().MULTIPROCESSOR_COUNT
    assert any(cp.__version__ == d.version for d in importlib.metadata.distributions() if "cupy" in d.name)
    pinned = cupyx.empty_pinned(4)
    start, end = cp.cuda.Event(), cp.cuda.Event()
    with cp.cuda.Stream(non_blocking=True) as stream:
        start.record()
        a = cp.ones(4)
        double[1, 4, cuda.external_stream(cp.cuda.get_current_stream().ptr)](a)
        a.get(out=pinned, blocking=False)
        end.record()
    stream.synchronize()
    assert pinned.tolist() == [2] * 4
    assert cp.cuda.get_elapsed_time(start, end) > 0
    with pytest.raises(TypeError, match="Expected a Stream"):
        double[1, 4, stream]


def test_subnormals_survive_only_moves():
    tiny = np.float32([1e-41, -1e-41, 1])
    a, wide = cp.asarray(tiny), cp.empty(3)
    wide[:] = a
    for result in (a.astype("f8"), cp.asarray(a, "f8"), wide, a * 1, cp.concatenate([a, wide[:0]])):
        assert result.tolist() == [0, 0, 1]
    assert (a > 0).tolist() == [False, False, True]
    for result in (a.copy(), a[cp.arange(3)], cp.concatenate([a, a[:0]]), a.astype("f4")):
        assert result.tolist() == tiny.tolist()


def test_from_dlpack_views_another_librarys_array():
    a = cp.asarray(HOST)[1:, ::2]

    class Foreign:
        def __dlpack__(self, **options):
            return a.__dlpack__(**options)

        def __dlpack_device__(self):
            return a.__dlpack_device__()

    view = cp.from_dlpack(Foreign())
    assert view.data.ptr == a.data.ptr
    np.testing.assert_array_equal(view.get(), HOST[1:, ::2], strict=True)
