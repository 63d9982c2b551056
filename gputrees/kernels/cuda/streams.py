"""Which stream the work of a call runs on."""

import contextlib
import functools
from collections.abc import Iterator

import cupy as cp

_PER_THREAD_DEFAULT = 2  # the handle of a stream that is another one in each thread


class CallerStreams:
    """The current stream of each GPU in the thread that made this, for other threads to use.

    Work on the caller's stream comes after whatever writes the input, and CuPy's pool ties the
    memory of a result to the stream on which it was allocated.
    """

    def __init__(self) -> None:
        self._streams = {}
        for index in range(cp.cuda.runtime.getDeviceCount()):
            stream = cp.cuda.get_current_stream(index)
            if stream.ptr == _PER_THREAD_DEFAULT:
                stream.synchronize()
            elif stream.ptr:  # so as to start no GPU that the caller has not used
                self._streams[index] = stream

    @contextlib.contextmanager
    def on_device(self, index: int) -> Iterator[None]:
        """Make GPU `index` and the caller's streams current, and wait for the work at the end."""
        with contextlib.ExitStack() as exits:
            for device in [*self._streams.keys() - {index}, index]:
                exits.enter_context(cp.cuda.Device(device))
                current = cp.cuda.get_current_stream()
                exits.callback(current.use)  # leaving `with` forgets a stream that `use` set
                stream = exits.enter_context(self._streams.get(device, current))
            exits.callback(stream.synchronize)
            yield


@contextlib.contextmanager
def on_growth_stream(index: int, inputs_ready: cp.cuda.Event) -> Iterator[None]:
    """Work on GPU `index` beside the caller's stream, and wait for the work at the end."""
    with cp.cuda.Device(index), _growth_stream(index) as stream:
        stream.wait_event(inputs_ready)
        try:
            yield
        finally:
            stream.synchronize()


@functools.cache
def _growth_stream(index: int) -> cp.cuda.Stream:
    """It is kept, because the pool reuses memory only on the stream that first asked for it."""
    return cp.cuda.Stream(non_blocking=True)
