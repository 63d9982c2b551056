"""Device memory: host buffers, and the table of them that kernels are checked against."""

import functools
import weakref

import numpy as np

from . import profile, streams
from .config import settings

ALIGNMENT = 512
_GAP = 4096  # unowned bytes on each side, so that a small overrun reaches no other allocation

_live: dict[int, "weakref.ref[Allocation]"] = {}
_histories: dict[int, streams.History] = {}  # by address
_ranges: dict[int, tuple[int, int | None]] = {}  # address -> size, device (None: host, seen by all)
_used: dict[int, int] = {}


class Exhausted(MemoryError):
    """The device is full; each front end turns this into its own error."""


def rounded(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


def used(device: int) -> int:
    return _used.get(device, 0)


@functools.cache
def _garbage() -> np.ndarray:
    return np.random.default_rng(settings.seed).integers(1, 256, 1 << 16, dtype=np.uint8)


def poison(data: np.ndarray) -> None:
    garbage = _garbage()
    whole = len(data) // len(garbage) * len(garbage)
    data[:whole].reshape(-1, len(garbage))[:] = garbage
    data[whole:] = garbage[: len(data) - whole]


class Allocation:
    """`size` bytes that stay valid for kernels as long as this object lives."""

    def __init__(self, size: int, device: int | None, poisoned: bool = True) -> None:
        if device is not None and used(device) + rounded(size) > settings.memory:
            raise Exhausted(size)
        padded = np.empty(size + ALIGNMENT + 2 * _GAP, np.uint8)
        base = address_of(padded)
        self.address = rounded(base + _GAP)
        self.size = size
        self.device = device
        self.data = padded[self.address - base :][:size]
        if poisoned:
            poison(self.data)
        register(self.address, size, device)
        self.history = _histories[self.address] = streams.History()
        _live[id(padded)] = weakref.ref(self)
        weakref.finalize(self, _release, id(padded), self.address).atexit = False


def _release(key: int, address: int) -> None:
    del _live[key], _histories[address]
    unregister(address)


def register(address: int, size: int, device: int | None) -> None:
    _ranges[address] = (size, device)
    if device is not None:
        _used[device] = used(device) + rounded(size)
        profile.note_memory(sum(_used.values()))


def unregister(address: int) -> None:
    size, device = _ranges.pop(address)
    if device is not None:
        _used[device] -= rounded(size)


def address_of(array: np.ndarray) -> int:
    return array.__array_interface__["data"][0]


def owner_of(array: np.ndarray) -> Allocation | None:
    """The allocation that a NumPy array is a view of."""
    while getattr(array, "base", None) is not None:
        array = array.base
    reference = _live.get(id(array))
    return reference() if reference else None


def allocation_at(address: int) -> Allocation | None:
    live = filter(None, (reference() for reference in _live.copy().values()))
    return next((a for a in live if a.address <= address < a.address + a.size), None)


def range_at(address: int) -> tuple[int, int] | None:
    """Start and size of the allocation that holds an address."""
    for start, (size, _) in _ranges.copy().items():
        if start <= address < start + size:
            return start, size
    return None


def note_uses(allocations: np.ndarray, used: np.ndarray, stream: int, kernel: str) -> None:
    """`used` says which rows of a `table` a kernel has read (1) or written (2)."""
    for row in np.flatnonzero(used):
        if history := _histories.get(int(allocations[row, 0])):
            history.note(stream, bool(used[row] & 2), f"kernel {kernel}")


def table(device: int) -> np.ndarray:
    """Sorted (start, size) rows of all that a kernel on `device` may touch."""
    rows = [(start, size) for start, (size, owner) in _ranges.copy().items() if owner in (device, None)]
    return np.array(sorted(rows), np.uint64).reshape(-1, 2)
