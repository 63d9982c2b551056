"""Copies between the host and a GPU.

The driver passes pageable memory through pinned memory on one thread, which is slower than the
bus. A large array is therefore copied in pieces: threads fill or empty one pinned buffer while the
bus works on the other.
"""

import itertools
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import cupy as cp
import cupyx
import numpy as np

from gputrees.kernels.host.threads import thread_count
from gputrees.kernels.layout.arrays import Array, ceil_div

Key = TypeVar("Key")

_PIECE_BYTES = 8 << 20
_MOST_COPYING_THREADS = 8  # about as many as it takes to keep up with the bus


class _Copier(ThreadPoolExecutor):
    """Threads that copy within the host. They start when they are first needed."""

    def __init__(self) -> None:
        self._n_threads = min(thread_count(None), _MOST_COPYING_THREADS)
        super().__init__(self._n_threads, "gputrees-copy")

    def copy_rows(self, target: Array, source: Array, first_row: int = 0) -> None:
        """Fill `target` from `source[first_row:]`."""
        step = ceil_div(len(target), self._n_threads)

        def copy(start: int) -> None:
            stop = min(start + step, len(target))
            target[start:stop] = source[first_row + start : first_row + stop]

        list(self.map(copy, range(0, len(target), step)))


def copy_to_device(source: Array) -> Array:
    """A host array or lazy table as a C-contiguous array on the current GPU."""
    target = _allocate_like(source)
    with _Copier() as copier:
        _fill(target, source, copier)
    return cp.ascontiguousarray(target)


def upload_ahead(blocks: Iterable[tuple[Key, Array]]) -> Iterator[tuple[Key, Array]]:
    """`copy_to_device` of each block. The next one is on its way while the caller uses this one."""
    device_id, side_stream = cp.cuda.get_device_id(), cp.cuda.Stream(non_blocking=True)

    def fill(target: Array, source: Array, allocated: cp.cuda.Event) -> Array:
        with cp.cuda.Device(device_id), side_stream:
            side_stream.wait_event(allocated)  # the pool may hand out memory that is still in use
            _fill(target, source, copier)
            side_stream.synchronize()
        return target

    with _Copier() as copier, ThreadPoolExecutor(1, "gputrees-upload") as uploader:
        pending = []
        for key, source in blocks:
            target, allocated = _allocate_like(source), cp.cuda.get_current_stream().record()
            pending.append((key, uploader.submit(fill, target, source, allocated)))
            if len(pending) > 1:
                key, upload = pending.pop(0)
                yield key, cp.ascontiguousarray(upload.result())
        for key, upload in pending:
            yield key, cp.ascontiguousarray(upload.result())


def _allocate_like(source: Array) -> Array:
    """Columns that lie together on the host stay so, because a GPU transposes faster."""
    strides = source.strides if isinstance(source, np.ndarray) else ()
    is_by_column = len(strides) == 2 and abs(strides[0]) < abs(strides[1])
    return cp.empty(source.shape, source.dtype, order="F" if is_by_column else "C")


def _fill(target: Array, source: Array, copier: _Copier) -> None:
    """Copy on the current stream. `source` may change as soon as this returns."""
    if not target.flags.c_contiguous:
        target, source = target.T, source.T
    if target.nbytes < 2 * _PIECE_BYTES:
        target.set(np.asarray(source, order="C"))
        return
    if isinstance(source, np.ndarray) and source.flags.c_contiguous:
        target, source = target.reshape(-1), source.reshape(-1)
    stream, sent = cp.cuda.get_current_stream(), [cp.cuda.Event(), cp.cuda.Event()]
    pieces = _pieces_of(target)
    try:
        for turn, (rows, buffer) in enumerate(pieces):
            sent[turn % 2].synchronize()
            copier.copy_rows(buffer, source, rows.start)
            target[rows].set(buffer)
            sent[turn % 2].record()
    finally:
        stream.synchronize()  # before the buffers go back to the pool


def copy_to_host(source: Array, out: Array | None = None) -> Array:
    """A CuPy array on the host, in `out` if that is given. It waits for the current stream."""
    if source.nbytes < 2 * _PIECE_BYTES or not source.flags.c_contiguous:
        return source.get(out=out)
    out = np.empty(source.shape, source.dtype) if out is None else out
    source, target = source.reshape(-1), out.reshape(-1, copy=False)
    stream, pieces = cp.cuda.get_current_stream(), _pieces_of(source)

    def request(rows: slice, buffer: Array) -> cp.cuda.Event:
        source[rows].get(out=buffer, blocking=False)
        return stream.record()

    copier = _Copier()
    try:
        arrivals = [request(*piece) for piece in pieces[:2]]
        for turn, (rows, buffer) in enumerate(pieces):
            arrivals[turn].synchronize()
            copier.copy_rows(target[rows], buffer)
            if turn + 2 < len(pieces):
                arrivals.append(request(*pieces[turn + 2]))
    finally:
        stream.synchronize()  # before the buffers go back to the pool
        copier.shutdown()
    return out


def _pieces_of(array: Array) -> list[tuple[slice, Array]]:
    """Runs of an array's rows, each with a pinned buffer of its shape. Two buffers take turns."""
    step = max(_PIECE_BYTES * len(array) // array.nbytes, 1)
    buffers = itertools.cycle(cupyx.empty_pinned((2, step, *array.shape[1:]), array.dtype))
    return [
        (slice(start, start + step), next(buffers)[: len(array) - start])
        for start in range(0, len(array), step)
    ]
