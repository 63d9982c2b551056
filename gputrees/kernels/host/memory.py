"""Arrays that own their cache lines."""

import math
import mmap
from typing import Any

import numpy as np

from gputrees.kernels.layout.arrays import Array

_LINE = 64
_KEPT_BY_MALLOC = range(4 << 20, 32 << 20)  # and large enough to matter


def aligned(shape: int | tuple[int, ...], dtype: Any, zeroed: bool = False) -> Array:
    """No vector load from its start straddles lines, and no other thread's array shares one."""
    n_bytes = np.dtype(dtype).itemsize * (shape if isinstance(shape, int) else math.prod(shape))
    memory = (np.zeros if zeroed else np.empty)(n_bytes + 2 * _LINE, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.__array_interface__["data"][0] % _LINE)


def unpooled_buffer(n_bytes: int) -> Array:
    """Bytes that go back to the system when dropped; `malloc` would keep them for their thread."""
    return mapped(n_bytes) if n_bytes in _KEPT_BY_MALLOC else np.empty(n_bytes, np.uint8)


def mapped(n_bytes: int) -> Array:
    """Bytes that take memory a small page at a time, where NumPy would ask for huge pages."""
    private = {"flags": mmap.MAP_PRIVATE} if hasattr(mmap, "MAP_PRIVATE") else {}
    return np.frombuffer(mmap.mmap(-1, n_bytes, **private), np.uint8)


def read_only(array: Array) -> Array:
    """Numba compiles apart for read-only arrays, so let it see no other kind of input."""
    view = array.view()
    view.flags.writeable = False
    return view
