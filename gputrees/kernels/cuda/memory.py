"""Device memory, all of it from CuPy's allocator."""

import cupy as cp
import numpy as np

from gputrees.kernels.cuda.compiler import Records
from gputrees.kernels.cuda.transfers import copy_to_device, copy_to_host
from gputrees.kernels.layout.arrays import Array, RecordArray
from gputrees.kernels.layout.trees import Trees


def empty_records(shape: int | tuple[int, ...], dtype: np.dtype) -> Array:
    """As `cupy.empty`, for a structured dtype; it returns `Records`."""
    *leading, length = shape if isinstance(shape, tuple) else (shape,)
    return Records(cp.empty((*leading, length * dtype.itemsize), np.uint8), dtype)


def upload_records(records: RecordArray) -> Array:
    """Host records as `Records` on the current GPU."""
    return Records(copy_to_device(records.view(np.uint8)), records.dtype)


def overwrite_records(records: Array, on_host: RecordArray) -> None:
    """Change `Records` in place, as a graph that holds their address needs."""
    records.memory.set(on_host.view(np.uint8))


def download_records(records: Array, count: int) -> RecordArray:
    """The first `count` of some `Records`, on the host."""
    return copy_to_host(records.memory[: count * records.dtype.itemsize]).view(records.dtype)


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
