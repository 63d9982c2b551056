"""`cupy.cuda`: devices, streams, events and memory pools."""

from __future__ import annotations

import itertools
import threading
import time
import weakref
from collections import defaultdict
from collections.abc import Callable

from .. import device, graphs, memory, profile, streams
from ..config import settings
from . import reference

_handles = itertools.count(0x800000, 0x10)


class CUDARuntimeError(RuntimeError):
    pass


class OutOfMemoryError(MemoryError):
    def __init__(self, size: int, total: int, limit: int = 0) -> None:
        self._arguments = size, total, limit
        limited = f", limit set to: {limit:,} bytes" if limit else ""
        super().__init__(f"Out of memory allocating {size:,} bytes (allocated so far: {total:,} bytes{limited}).")

    def __reduce__(self) -> tuple:
        return type(self), self._arguments


def _existing(number: int) -> int:
    if not 0 <= number < get_device_count():
        raise CUDARuntimeError("cudaErrorInvalidDevice: invalid device ordinal")
    return number


def _synchronize(recorded: streams.Clock | None = None) -> None:
    profile.count("explicit_syncs")
    streams.synchronize(recorded)


def get_device_count() -> int:
    if not settings.devices:
        raise CUDARuntimeError("cudaErrorNoDevice: no CUDA-capable device is detected")
    return settings.devices


def _memory_info(number: int) -> tuple[int, int]:
    return settings.memory - memory.used(_existing(number)), settings.memory


def _attributes() -> dict[str, tuple[int, int]]:
    """CuPy's name for each attribute -> its enum value and the device's value."""
    values = {name.replace("_", "").lower(): value for name, value in device.ATTRIBUTES.items()}
    return {
        short: (entry["value"], values[short.lower()])
        for name, entry in reference.namespaces()["cupy.cuda.runtime"].items()
        if (short := name.removeprefix("cudaDevAttr")) != name and short.lower() in values
    }


def _properties(number: int) -> dict[str, object]:
    values = device.ATTRIBUTES
    names = {
        "major": "COMPUTE_CAPABILITY_MAJOR",
        "minor": "COMPUTE_CAPABILITY_MINOR",
        "multiProcessorCount": "MULTIPROCESSOR_COUNT",
        "warpSize": "WARP_SIZE",
        "maxThreadsPerBlock": "MAX_THREADS_PER_BLOCK",
        "maxThreadsPerMultiProcessor": "MAX_THREADS_PER_MULTIPROCESSOR",
        "maxBlocksPerMultiProcessor": "MAX_BLOCKS_PER_MULTIPROCESSOR",
        "sharedMemPerBlock": "MAX_SHARED_MEMORY_PER_BLOCK",
        "sharedMemPerBlockOptin": "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN",
        "sharedMemPerMultiprocessor": "MAX_SHARED_MEMORY_PER_MULTIPROCESSOR",
        "reservedSharedMemPerBlock": "RESERVED_SHARED_MEMORY_PER_BLOCK",
        "regsPerBlock": "MAX_REGISTERS_PER_BLOCK",
        "regsPerMultiprocessor": "MAX_REGISTERS_PER_MULTIPROCESSOR",
        "totalConstMem": "TOTAL_CONSTANT_MEMORY",
        "l2CacheSize": "L2_CACHE_SIZE",
        "cooperativeLaunch": "COOPERATIVE_LAUNCH",
        "integrated": "INTEGRATED",
    }
    return {
        "name": device.NAME.encode(),
        "totalGlobalMem": _memory_info(number)[1],
        "maxThreadsDim": tuple(values[f"MAX_BLOCK_DIM_{axis}"] for axis in "XYZ"),
        "maxGridSize": tuple(values[f"MAX_GRID_DIM_{axis}"] for axis in "XYZ"),
        **{name: values[attribute] for name, attribute in names.items()},
    }


class Device:
    compute_capability = "90"

    def __init__(self, number: int | Device | None = None) -> None:
        self.id = device.current() if number is None else int(number)
        self._previous: list[int] = []

    def synchronize(self) -> None:
        with Device(self.id):
            _synchronize()

    def use(self) -> Device:
        device.make_current(_existing(self.id))
        return self

    def __enter__(self) -> Device:
        self._previous.append(device.current())
        return self.use()

    def __exit__(self, *exception: object) -> None:
        device.make_current(self._previous.pop())

    @property
    def attributes(self) -> dict[str, int]:
        return {name: value for name, (_, value) in _attributes().items()}

    @property
    def mem_info(self) -> tuple[int, int]:
        return _memory_info(self.id)

    def __int__(self) -> int:
        return self.id

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Device) and other.id == self.id

    def __repr__(self) -> str:
        return f"<CUDA Device {self.id}>"


class Event:
    def __init__(self, block: bool = False, disable_timing: bool = False, interprocess: bool = False) -> None:
        self.ptr = next(_handles)
        self._timed = not disable_timing
        self._time: float | None = None
        self._recorded = streams.Clock()

    @property
    def done(self) -> bool:
        streams.synchronize(self._recorded)
        return True

    def synchronize(self) -> None:
        _synchronize(self._recorded)

    def record(self, stream: Stream | None = None) -> None:
        self._time = time.perf_counter() if self._timed else None
        self._recorded = streams.record(handle_of(stream))


def get_elapsed_time(start_event: Event, end_event: Event) -> float:
    if start_event._time is None or end_event._time is None:
        raise CUDARuntimeError("cudaErrorInvalidResourceHandle: invalid resource handle")
    return (end_event._time - start_event._time) * 1000


class Graph:
    def __init__(self, launches: list[Callable[[int], None]]) -> None:
        self._launches = launches

    def launch(self, stream: Stream | None = None) -> None:
        profile.count("graph_launches")
        profile.count("launches_in_graphs", len(self._launches))
        for launch in self._launches:
            launch(handle_of(stream))

    def upload(self, stream: Stream | None = None) -> None:
        pass


class Stream:
    def __init__(self, null: bool = False, non_blocking: bool = False, ptds: bool = False, priority: int | None = None):
        self.ptr = 0 if null else 2 if ptds else next(_handles)
        self.device_id = -1 if null or ptds else device.current()
        self.is_non_blocking = non_blocking
        if not (null or ptds):
            streams.create(self.ptr, non_blocking)

    @property
    def done(self) -> bool:
        streams.synchronize(streams.record(self.ptr))
        return True

    def synchronize(self) -> None:
        _synchronize(streams.record(self.ptr))

    def use(self) -> Stream:
        """As in CuPy, this lasts only until the next `with` block of a stream ends."""
        self._stack()
        _streams.current[device.current()] = self
        return self

    def __enter__(self) -> Stream:
        self._stack().append(self)
        return self.use()

    def __exit__(self, *exception: object) -> None:
        self._stack().pop()
        self._stack()[-1].use()

    def _stack(self) -> list[Stream]:
        if self.device_id not in (-1, device.current()):
            raise RuntimeError(f"This stream was not created on device {device.current()}")
        return _streams.stacks[device.current()]

    def record(self, event: Event | None = None) -> Event:
        event = event or Event(disable_timing=True)
        event.record(self)
        return event

    def wait_event(self, event: Event) -> None:
        streams.wait(self.ptr, event._recorded)

    def begin_capture(self, mode: int | None = None) -> None:
        graphs.begin(self.ptr)

    def is_capturing(self) -> bool:
        return graphs.is_capturing(self.ptr)

    def end_capture(self) -> Graph:
        return Graph(graphs.end(self.ptr))

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.ptr

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Stream) and other.ptr == self.ptr

    def __hash__(self) -> int:
        return self.ptr


class ExternalStream(Stream):
    def __init__(self, ptr: int, device_id: int = -1) -> None:
        self.ptr, self.device_id = ptr, device_id


Stream.null, Stream.ptds = Stream(null=True), Stream(ptds=True)


class _Streams(threading.local):
    def __init__(self) -> None:
        self.stacks: defaultdict[int, list[Stream]] = defaultdict(lambda: [Stream.null])  # by device
        self.current: dict[int, Stream] = {}


_streams = _Streams()


def get_current_stream(device_id: int = -1) -> Stream:
    return _streams.current.get(device.current() if device_id < 0 else device_id, Stream.null)


def handle_of(stream: Stream | None = None) -> int:
    return (stream or get_current_stream()).ptr


class _Usage:
    used = total = limit = 0


class DefaultPool:
    """Accounts for CuPy's arrays on the current device. `total` is a high-water mark."""

    def __init__(self) -> None:
        self._usage = [_Usage() for _ in range(settings.devices)]

    @property
    def _current(self) -> _Usage:
        return self._usage[_existing(device.current())]

    def allocate(self, size: int, poisoned: bool) -> memory.Allocation:
        usage, charge = self._current, memory.rounded(size)
        if usage.limit and usage.used + charge > usage.limit:
            raise OutOfMemoryError(charge, usage.used, usage.limit)
        try:
            allocation = memory.Allocation(size, device.current(), poisoned)
        except memory.Exhausted:
            raise OutOfMemoryError(charge, usage.used) from None
        usage.used += charge
        usage.total = max(usage.total, usage.used)
        weakref.finalize(allocation, lambda: setattr(usage, "used", usage.used - charge)).atexit = False
        weakref.finalize(allocation, allocation.history.release, streams.queue_of(handle_of())).atexit = False
        return allocation

    def malloc(self, size: int) -> memory.Allocation:
        return self.allocate(size, poisoned=True)

    def used_bytes(self) -> int:
        return self._current.used

    def total_bytes(self) -> int:
        return self._current.total

    def free_bytes(self) -> int:
        return self._current.total - self._current.used

    def free_all_blocks(self, stream: Stream | None = None) -> None:
        self._current.total = self._current.used

    def set_limit(self, size: int | None = None, fraction: float | None = None) -> None:
        if size is not None and fraction is not None:
            raise ValueError("size and fraction cannot be specified at one time")
        self._current.limit = size or int((fraction or 0) * settings.memory)

    def get_limit(self) -> int:
        return self._current.limit


class PinnedPool:
    def n_free_blocks(self) -> int:
        return 0

    def free_all_blocks(self) -> None:
        pass


pool = DefaultPool()
_allocator = pool.malloc


def set_allocator(allocator: Callable[[int], memory.Allocation] | None = None) -> None:
    """An allocator must get its memory from the default pool's `malloc`."""
    global _allocator
    _allocator = allocator or pool.malloc


def allocate(size: int, poisoned: bool) -> memory.Allocation:
    return pool.allocate(size, poisoned) if _allocator == pool.malloc else _allocator(size)


def _version() -> int:
    return 13000


RUNTIME = {
    "CUDARuntimeError": CUDARuntimeError,
    "getDeviceCount": get_device_count,
    "getDevice": device.current,
    "setDevice": lambda number: device.make_current(_existing(number)),
    "getDeviceProperties": _properties,
    "deviceGetAttribute": lambda attribute, number: dict(_attributes().values())[attribute],
    "memGetInfo": lambda: _memory_info(device.current()),
    "deviceSynchronize": lambda: _synchronize(),
    "streamSynchronize": lambda handle: _synchronize(streams.record(handle)),
    "runtimeGetVersion": _version,
    "driverGetVersion": _version,
}

CUDA = {
    "Device": Device,
    "Event": Event,
    "Graph": Graph,
    "Stream": Stream,
    "ExternalStream": ExternalStream,
    "OutOfMemoryError": OutOfMemoryError,
    "alloc_pinned_memory": bytearray,
    "get_allocator": lambda: _allocator,
    "set_allocator": set_allocator,
    "get_current_stream": get_current_stream,
    "get_device_id": device.current,
    "get_elapsed_time": get_elapsed_time,
    "get_local_runtime_version": _version,
    "is_available": lambda: settings.devices > 0,
}
