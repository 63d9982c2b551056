"""Device memory, all of it from CuPy's allocator."""

import cupy as cp
import numpy as np

from gputrees.kernels.cuda.compiler import Records
from gputrees.kernels.cuda.transfers import copy_to_device
from gputrees.kernels.layout.arrays import Array, RecordArray
from gputrees.kernels.layout.trees import Trees


def empty_records(length: int, dtype: np.dtype) -> Records:
    """As `cupy.empty`, for a structured dtype."""
    return Records(cp.empty(length * dtype.itemsize, np.uint8), dtype)


def upload_records(records: RecordArray) -> Array:
    """Host records as `Records` on the current GPU."""
    return Records(copy_to_device(records.view(np.uint8)), records.dtype)


def upload_trees(trees: Trees) -> Trees:
    """A copy of host trees on the current GPU."""
    splits, leaf_values = upload_records(trees.splits), upload_records(trees.leaf_values)
    return Trees(splits, leaf_values, cp.asarray(trees.category_bitsets), cp.asarray(trees.offsets))


def free_bytes() -> int:
    """About how much more can be allocated on the current GPU."""
    pool, (free, total) = cp.get_default_memory_pool(), cp.cuda.Device().mem_info
    if cp.cuda.get_allocator() != pool.malloc:
        # Another pool, such as RMM's, may hold most of the card and does not say how much of that
        # is idle. Those who ask retry with less if this is too much.
        return max(free, total // 4)
    free += pool.free_bytes()
    return min(free, pool.get_limit() - pool.used_bytes()) if pool.get_limit() else free
