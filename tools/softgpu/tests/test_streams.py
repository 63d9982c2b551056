"""Missing waits between streams, and between a stream and the host."""

import cupy as cp
import cupyx
import pytest
from numba import cuda

import softgpu


@cuda.jit
def copy_first(source, target):
    target[0] = source[0]


def launch(stream, source, target):
    views = [cuda.as_cuda_array(array, sync=False) for array in (source, target)]
    copy_first[1, 1, cuda.external_stream(stream.ptr)](*views)


@pytest.fixture
def arrays():
    made = cp.ones(1), cp.zeros(1), cp.zeros(1)
    cp.cuda.Device().synchronize()
    yield made
    cp.cuda.Device().synchronize()


def test_a_read_must_wait_for_a_write_on_another_stream(arrays):
    source, target, _ = arrays
    side = cp.cuda.Stream(non_blocking=True)
    launch(side, source, target)
    with pytest.raises(softgpu.StreamRace, match="copy_first"):
        target.get()
    cp.cuda.get_current_stream().wait_event(side.record())
    assert target.get()[0] == 1


def test_streams_may_read_together_but_not_beside_a_write(arrays):
    source, *targets = arrays
    for target in targets:
        launch(cp.cuda.Stream(non_blocking=True), source, target)
    with pytest.raises(softgpu.StreamRace, match="writes memory"):
        source.fill(2)


def test_the_default_stream_waits_for_blocking_streams(arrays):
    source, target, _ = arrays
    launch(cp.cuda.Stream(), source, target)
    assert target.get()[0] == 1


def test_memory_may_not_be_freed_under_another_stream(arrays):
    with cp.cuda.Stream(non_blocking=True) as stream:
        result = cp.ones(1)
        stream.synchronize()
    launch(cp.cuda.Stream(non_blocking=True), result, arrays[1])
    del result
    with pytest.raises(softgpu.StreamRace, match="back to the pool"):
        stream.synchronize()


def test_pinned_memory_is_in_use_until_the_host_has_waited(arrays):
    source, target, _ = arrays
    buffer, stream = cupyx.empty_pinned(1), cp.cuda.get_current_stream()
    source.get(out=buffer, blocking=False)
    assert buffer[0] != 1
    stream.synchronize()
    assert buffer[0] == 1

    target.set(buffer)
    buffer[0] = 5
    with pytest.raises(softgpu.StreamRace, match="pinned"):
        stream.synchronize()
