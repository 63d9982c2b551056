"""The order of work on streams.

All work runs at once, so a missing wait could never change a result. Instead each stream keeps a vector clock: how
many operations of every stream are known to come before its next one. Two streams that use one allocation, one of them
writing, must be ordered by those clocks.
"""

import threading
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import NamedTuple

from . import device
from .config import settings
from .errors import StreamRace


class Queue(NamedTuple):
    """A stream. Each device has a default stream of its own, with the handle 0."""

    device: int
    handle: int

    def __str__(self) -> str:
        return f"stream {self.handle:#x}" if self.handle else f"the default stream of device {self.device}"


class Access(NamedTuple):
    tick: int
    what: str


Clock = Counter[Queue]

_lock = threading.RLock()
_clocks: defaultdict[Queue, Clock] = defaultdict(Counter)
_host: Clock = Counter()  # what some thread has waited for
_devices: dict[int, int] = {}  # of the streams that CuPy made, by handle
_non_blocking: set[int] = set()
_on_completion: list[tuple[Queue, int, Callable[[], None]]] = []
_released: list[tuple["History", Queue]] = []  # by finalizers, which may run anywhere and cannot raise
_races: list[str] = []


def create(handle: int, non_blocking: bool) -> None:
    _devices[handle] = device.current()
    if non_blocking:
        _non_blocking.add(handle)


def queue_of(handle: int) -> Queue:
    return Queue(_devices.get(handle, device.current()), 0 if handle == 1 else handle)


def _clock_of(queue: Queue) -> Clock:
    """The default stream and the blocking streams of a device wait for each other."""
    clock = _clocks[queue]
    clock |= _host
    if queue.handle not in _non_blocking:
        for other, theirs in _clocks.items():
            if other.device == queue.device and other.handle not in _non_blocking and 0 in (other.handle, queue.handle):
                clock |= theirs
    return clock


def record(handle: int) -> Clock:
    """All that comes before the end of a stream's present work."""
    with _lock:
        return _clock_of(queue_of(handle)).copy()


def wait(handle: int, recorded: Clock) -> None:
    """Put a stream's later work after `recorded`."""
    with _lock:
        _check_releases()
        _clocks[queue_of(handle)] |= recorded


def synchronize(recorded: Clock | None = None) -> None:
    """The host has waited for `recorded`, or else for the whole current device."""
    with _lock:
        _check_releases()
        on_device = [clock for queue, clock in _clocks.items() if queue.device == device.current()]
        for clock in on_device if recorded is None else [recorded]:
            _host.__ior__(clock)
        for queue in [queue for queue, clock in _clocks.items() if clock <= _host]:
            del _clocks[queue]
        due = [action for queue, tick, action in _on_completion if tick <= _host[queue]]
        _on_completion[:] = [entry for entry in _on_completion if entry[1] > _host[entry[0]]]
        for action in due:
            action()
        _raise_race()


def on_completion(handle: int, action: Callable[[], None]) -> None:
    """Call `action` once the host has waited for a stream's present work."""
    with _lock:
        queue = queue_of(handle)
        _on_completion.append((queue, _clock_of(queue)[queue], action))


def report(race: str) -> None:
    """Raise `race` from the next operation or wait."""
    if "streams" not in settings.allow:
        _races.append(race)


def _check_releases() -> None:
    """A pool gives freed memory straight to the next allocation on the stream that first asked for it."""
    while _released:
        history, queue = _released.pop()
        if earlier := history.unordered(_clock_of(queue), with_reads=True):
            report(f"memory went back to the pool of {queue}, which does not wait for {earlier}")


def _raise_race() -> None:
    if _races:
        race = _races[0]
        _races.clear()
        raise StreamRace(race)


class History:
    """Each stream's last read and last write of one allocation."""

    def __init__(self) -> None:
        self.reads: dict[Queue, Access] = {}
        self.writes: dict[Queue, Access] = {}

    def note(self, handle: int, writes: bool, what: str) -> None:
        with _lock:
            _check_releases()
            queue = queue_of(handle)
            clock = _clock_of(queue)
            if earlier := self.unordered(clock, with_reads=writes):
                report(f"{what} on {queue} {'writes' if writes else 'reads'} memory, and does not wait for {earlier}")
            clock[queue] += 1
            (self.writes if writes else self.reads)[queue] = Access(clock[queue], what)
            _raise_race()

    def release(self, queue: Queue) -> None:
        _released.append((self, queue))

    def unordered(self, clock: Clock, with_reads: bool) -> str | None:
        """An earlier use that `clock` does not come after."""
        for accesses in (self.writes, self.reads) if with_reads else (self.writes,):
            for queue, access in accesses.items():
                if access.tick > clock[queue]:
                    return f"{access.what} on {queue}"
        return None
