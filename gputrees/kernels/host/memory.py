"""Host arrays with some control over their alignment, pages or flags."""

import ctypes
import math
import mmap

import numpy as np
from numpy.typing import DTypeLike

from gputrees.kernels.layout.arrays import Array, UInt8Array

_LINE = 64
_KEPT_BY_MALLOC = range(4 << 20, 32 << 20)  # and large enough to matter


def aligned(shape: int | tuple[int, ...], dtype: DTypeLike, zeroed: bool = False) -> Array:
    """An array that starts at a cache line, and shares none with another thread's array."""
    n_bytes = np.dtype(dtype).itemsize * (shape if isinstance(shape, int) else math.prod(shape))
    memory = (np.zeros if zeroed else np.empty)(n_bytes + 2 * _LINE, np.uint8)
    address = ctypes.addressof(ctypes.c_char.from_buffer(memory.data))  # NumPy's ways are slower
    return np.ndarray(shape, dtype, memory, -address % _LINE)


def unpooled_buffer(n_bytes: int) -> UInt8Array:
    """Bytes that go back to the system when dropped; `malloc` would keep them for their thread."""
    return mapped(n_bytes) if n_bytes in _KEPT_BY_MALLOC else np.empty(n_bytes, np.uint8)


def mapped(n_bytes: int) -> UInt8Array:
    """Bytes that take memory a small page at a time, where NumPy would ask for huge pages."""
    private = {"flags": mmap.MAP_PRIVATE} if hasattr(mmap, "MAP_PRIVATE") else {}
    return np.frombuffer(mmap.mmap(-1, n_bytes, **private), np.uint8)


def read_only(array: Array) -> Array:
    """A read-only view. Numba compiles apart for such arrays, so let it see no other kind."""
    view = array.view()
    view.flags.writeable = False
    return view
