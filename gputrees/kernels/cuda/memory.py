"""Device memory, all of it from CuPy's pool."""

from concurrent.futures import ThreadPoolExecutor

import cupy as cp
import cupyx
import numpy as np

from gputrees.kernels.cuda.compiler import Records
from gputrees.kernels.layout.arrays import Array
from gputrees.kernels.layout.trees import Trees

_STAGED_BYTES, _COPYING_THREADS = 16 << 20, 4


def empty_records(length: int, dtype: np.dtype) -> Records:
    return Records(cp.empty(length * dtype.itemsize, np.uint8), dtype)


def copy_to_device(array: Array) -> Array:
    """Without the pinned copy of the whole array that `cupy.asarray` would make first."""
    copy, array = cp.empty(array.shape, array.dtype), np.ascontiguousarray(array)
    if array.nbytes < 4 * _STAGED_BYTES:
        copy.set(array)
    else:
        _copy_in_stages(array.reshape(-1).view(np.uint8), copy.reshape(-1).view(np.uint8))
    return copy


def _copy_in_stages(source: Array, target: Array) -> None:
    """The driver would pass pageable memory through pinned memory on one thread, which is slower
    than the bus. Here threads fill one pinned buffer while the other is sent.
    """
    stream, sent = cp.cuda.get_current_stream(), [cp.cuda.Event(), cp.cuda.Event()]
    buffers = cupyx.empty_pinned((2, _STAGED_BYTES), np.uint8)
    with ThreadPoolExecutor(_COPYING_THREADS, "gputrees") as pool:
        try:
            for turn, start in enumerate(range(0, len(source), _STAGED_BYTES)):
                piece = source[start : start + _STAGED_BYTES]
                buffer = buffers[turn % 2, : len(piece)]
                sent[turn % 2].synchronize()
                list(
                    pool.map(
                        np.copyto,
                        *(np.array_split(own, _COPYING_THREADS) for own in (buffer, piece)),
                    )
                )
                target[start : start + len(piece)].set(buffer, stream=stream)
                sent[turn % 2].record(stream)
        finally:
            stream.synchronize()  # before the buffers go back to the pool


def upload_records(records: Array) -> Records:
    return Records(copy_to_device(records.view(np.uint8)), records.dtype)


def upload_trees(trees: Trees) -> Trees:
    splits, leaf_values = upload_records(trees.splits), upload_records(trees.leaf_values)
    return Trees(splits, leaf_values, cp.asarray(trees.category_bitsets), cp.asarray(trees.offsets))


def free_bytes() -> int:
    pool = cp.get_default_memory_pool()
    free = cp.cuda.Device().mem_info[0] + pool.free_bytes()
    return min(free, pool.get_limit() - pool.used_bytes()) if pool.get_limit() else free
