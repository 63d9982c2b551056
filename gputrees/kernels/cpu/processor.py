"""What the processor offers: its caches, and the vector instructions that kernels are compiled for.

Neither may change a result. Pass a cache's size to a kernel as an argument: compiled kernels are
kept by instruction set, and machines that share one differ in their caches.
"""

import contextlib
import ctypes
import functools
import sys
from pathlib import Path
from typing import NamedTuple

import numba
from llvmlite import binding

_LINUX_CACHES = Path("/sys/devices/system/cpu/cpu0/cache")
_UNITS = {"K": 1 << 10, "M": 1 << 20}


class CacheSizes(NamedTuple):
    """The bytes of data that a core can keep at each level. The defaults are a modest laptop's."""

    level_2: int = 512 << 10
    last_level: int = 8 << 20  # usually shared with other cores


@functools.cache
def cache_sizes() -> CacheSizes:
    """Those of the first core, or the defaults where the system does not tell."""
    with contextlib.suppress(OSError, ValueError, LookupError):
        sizes = _macos_caches() if sys.platform == "darwin" else _linux_caches(_LINUX_CACHES)
        return CacheSizes(sizes[2], sizes[max(sizes)])
    return CacheSizes()


def _linux_caches(folder: Path) -> dict[int, int]:
    sizes = {}
    for cache in folder.glob("index*"):
        kind, level, size = ((cache / n).read_text().strip() for n in ("type", "level", "size"))
        if kind != "Instruction" and int(size[:-1]):
            sizes[int(level)] = int(size[:-1]) * _UNITS[size[-1]]
    return sizes


def _macos_caches() -> dict[int, int]:
    sizes, read = {}, ctypes.CDLL(None).sysctlbyname
    for level, name in enumerate((b"hw.l1dcachesize", b"hw.l2cachesize", b"hw.l3cachesize"), 1):
        size, length = ctypes.c_int64(), ctypes.c_size_t(8)
        read(name, ctypes.byref(size), ctypes.byref(length), None, ctypes.c_size_t())
        if size.value:
            sizes[level] = size.value
    return sizes


@functools.cache
def has_feature(name: str) -> bool:
    """Whether kernels are compiled with one of LLVM's features, such as "avx2" or "avx512dq"."""
    if numba.config.CPU_FEATURES is not None:
        return f"+{name}" in numba.config.CPU_FEATURES.split(",")
    if name.startswith("avx") and not numba.config.ENABLE_AVX:
        return False
    with contextlib.suppress(RuntimeError):
        return bool(binding.get_host_cpu_features().get(name))
    return False
