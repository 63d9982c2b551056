"""The CUDA driver functions of `cuda.bindings.driver`. Their copies are not checked for stream order."""

import ctypes
import functools
import time
from collections.abc import Callable
from types import ModuleType

from cuda.bindings import driver as binding

from .. import device, memory, profile, streams
from ..config import settings
from ..errors import Unsupported

_allocations: dict[int, memory.Allocation] = {}
_event_times: dict[int, float] = {}
_event_clocks: dict[int, streams.Clock] = {}


class _Failure(Exception):
    """Carries the name of a CUresult."""


def install(module: ModuleType) -> None:
    """Replace every driver function by its namesake below, or by an error."""
    for name in dir(module):
        if name.startswith("cu") and name[2].isupper():
            setattr(module, name, _with_status(globals()[name]) if name in globals() else _missing(name))


def _with_status(function: Callable) -> Callable:
    @functools.wraps(function)
    def call(*arguments: object) -> tuple:
        try:
            result = function(*arguments)
        except _Failure as failure:
            return (getattr(binding.CUresult, f"CUDA_ERROR_{failure}"),)
        values = () if result is None else result if isinstance(result, tuple) else (result,)
        return (binding.CUresult.CUDA_SUCCESS, *values)

    return call


def _missing(name: str) -> Callable:
    def call(*arguments: object) -> None:
        raise Unsupported(f"softgpu does not implement the driver function {name}")

    return call


def _core() -> ModuleType:
    from . import core_objects  # imports cuda.core, which itself imports the driver module

    return core_objects


def _nothing(*arguments: object) -> None:
    pass


cuDevicePrimaryCtxRelease = cuDevicePrimaryCtxReset = cuLibraryUnload = cuKernelSetCacheConfig = _nothing
cuStreamDestroy = cuStreamQuery = cuEventQuery = cuProfilerStart = cuProfilerStop = _nothing


# Devices and contexts. The context of device n has the handle n + 1.


def cuInit(flags):
    if not settings.devices:
        raise _Failure("NO_DEVICE")


def cuDriverGetVersion():
    return binding.CUDA_VERSION


def cuDeviceGetCount():
    return settings.devices


def cuDeviceGet(number):
    if not 0 <= number < settings.devices:
        raise _Failure("INVALID_DEVICE")
    return binding.CUdevice(number)


def cuDeviceGetAttribute(attribute, number):
    name = binding.CUdevice_attribute(attribute).name.removeprefix("CU_DEVICE_ATTRIBUTE_")
    if name not in device.ATTRIBUTES:
        raise Unsupported(f"softgpu has no value for the device attribute {name}")
    return int(number) if name == "PCI_BUS_ID" else device.ATTRIBUTES[name]


def cuDeviceCanAccessPeer(number, peer):
    return 0


def cuCtxGetCurrent():
    return binding.CUcontext(device.current() + 1 if device.contexts.stack else 0)


def cuCtxGetDevice():
    return binding.CUdevice(device.current())


def cuCtxPushCurrent(context):
    device.contexts.stack.append(int(context) - 1)


def cuCtxPopCurrent():
    if not device.contexts.stack:
        raise _Failure("INVALID_CONTEXT")
    return binding.CUcontext(device.contexts.stack.pop() + 1)


# Streams and events.


def cuCtxSynchronize(*handle):
    profile.count("explicit_syncs")
    streams.synchronize()


cuStreamSynchronize = cuEventSynchronize = cuCtxSynchronize


def cuStreamCreate(flags):
    return binding.CUstream(next(_core().handles))


def cuEventCreate(flags):
    return binding.CUevent(next(_core().handles))


def cuEventRecord(event, stream):
    _event_times[int(event)] = time.perf_counter()
    _event_clocks[int(event)] = streams.record(int(stream))


def cuStreamWaitEvent(stream, event, flags):
    streams.wait(int(stream), _event_clocks.get(int(event), streams.Clock()))


def cuEventElapsedTime(start, end):
    if not {int(start), int(end)} <= _event_times.keys():
        raise _Failure("INVALID_HANDLE")
    return (_event_times[int(end)] - _event_times[int(start)]) * 1000


def cuEventDestroy(event):
    _event_times.pop(int(event), None)
    _event_clocks.pop(int(event), None)


# Memory.


def _allocate(size: int, owner: int | None) -> int:
    try:
        allocation = memory.Allocation(size, owner)
    except memory.Exhausted:
        raise _Failure("OUT_OF_MEMORY") from None
    _allocations[allocation.address] = allocation
    return allocation.address


def _checked(pointer: object, size: int) -> int:
    address = int(pointer)
    start, length = memory.range_at(address) or (0, 0)
    if size and address + size > start + length:
        raise _Failure("INVALID_VALUE")
    return address


def cuMemAlloc(size):
    return binding.CUdeviceptr(_allocate(size, device.current()) if size else 0)


def cuMemAllocManaged(size, flags):
    return binding.CUdeviceptr(_allocate(size, None))


def cuMemHostAlloc(size, flags):
    return _allocate(size, None)


def cuMemFree(pointer):
    _allocations.pop(int(pointer), None)


cuMemFreeHost = cuMemFree


def cuMemHostRegister(pointer, size, flags):
    if memory.range_at(int(pointer)):
        raise _Failure("HOST_MEMORY_ALREADY_REGISTERED")
    memory.register(int(pointer), size, None)


def cuMemHostUnregister(pointer):
    memory.unregister(int(pointer))


def cuMemHostGetDevicePointer(pointer, flags):
    return binding.CUdeviceptr(int(pointer))


def cuMemGetInfo():
    return settings.memory - memory.used(device.current()), settings.memory


def cuMemGetAddressRange(pointer):
    start, size = memory.range_at(_checked(pointer, 1))
    return binding.CUdeviceptr(start), size


def cuMemcpyHtoD(target, source, size, stream=None):
    ctypes.memmove(_checked(target, size), int(source), size)
    profile.note_copy("h2d", size)


def cuMemcpyDtoHAsync(target, source, size, stream):
    ctypes.memmove(int(target), _checked(source, size), size)
    profile.note_copy("d2h", size)


def cuMemcpyDtoH(target, source, size):
    cuMemcpyDtoHAsync(target, source, size, None)
    profile.note_sync("copy_to_host")
    streams.synchronize(streams.record(0))


def cuMemcpyDtoD(target, source, size, stream=None):
    ctypes.memmove(_checked(target, size), _checked(source, size), size)


def cuMemsetD8(target, value, size, stream=None):
    ctypes.memset(_checked(target, size), value, size)


cuMemcpyHtoDAsync, cuMemcpyDtoDAsync, cuMemsetD8Async = cuMemcpyHtoD, cuMemcpyDtoD, cuMemsetD8


# Kernels.


def _loaded(handle: object):
    if (item := _core().loaded.get(int(handle))) is None:
        raise _Failure("INVALID_HANDLE")
    return item


def cuLibraryGetGlobal(library, name):
    if (allocation := _loaded(library).symbol(name.decode())) is None:
        raise _Failure("NOT_FOUND")
    return binding.CUdeviceptr(allocation.address), allocation.size


def cuKernelSetAttribute(attribute, value, handle, number):
    kernel, name = _loaded(handle), binding.CUfunction_attribute(attribute).name
    if name.endswith("PREFERRED_SHARED_MEMORY_CARVEOUT"):
        kernel.carveout = value
    elif name.endswith("MAX_DYNAMIC_SHARED_SIZE_BYTES") and (
        0 <= value <= device.OPT_IN_SHARED_LIMIT - kernel.static_shared
    ):
        kernel.max_dynamic_shared = value
    else:
        raise _Failure("INVALID_VALUE")


def cuOccupancyMaxActiveBlocksPerMultiprocessor(handle, threads, dynamic_shared):
    kernel = _loaded(handle)
    fits = threads <= kernel.max_threads and dynamic_shared <= kernel.max_dynamic_shared
    return kernel.occupancy(threads, dynamic_shared) if fits else 0
