"""Device memory, all of it from CuPy's pool."""

import cupy as cp
import numpy as np

from gputrees.kernels.cuda.compiler import Records
from gputrees.kernels.layout import Array, Trees


def empty_records(length: int, dtype: np.dtype) -> Records:
    return Records(cp.empty(length * dtype.itemsize, np.uint8), dtype)


def copy_to_device(array: Array) -> Array:
    """Without the pinned copy of the whole array that `cupy.asarray` would make first."""
    copy = cp.empty(array.shape, array.dtype)
    copy.set(np.ascontiguousarray(array))
    return copy


def upload_records(records: Array) -> Records:
    return Records(copy_to_device(records.view(np.uint8)), records.dtype)


def upload_trees(trees: Trees) -> Trees:
    splits, shares = upload_records(trees.splits), upload_records(trees.shares)
    return Trees(splits, shares, cp.asarray(trees.sets), cp.asarray(trees.starts))


def free_bytes() -> int:
    pool = cp.get_default_memory_pool()
    free = cp.cuda.Device().mem_info[0] + pool.free_bytes()
    return min(free, pool.get_limit() - pool.used_bytes()) if pool.get_limit() else free
