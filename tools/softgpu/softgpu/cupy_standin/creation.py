"""Making arrays, and moving data between host and device."""

import sys
from types import ModuleType

import numpy as np

from .. import device, memory, profile, streams
from . import cuda_api, dlpack, pinned
from .ndarray import copy_of, ndarray, on_device, view_of
from .subnormals import cast


def _import_foreign(source: object) -> ndarray:
    """A view of another library's device array, once the stream that it names has finished."""
    interface = source.__cuda_array_interface__
    if interface.get("stream") is not None:
        streams.synchronize(streams.record(interface["stream"]))
    return _view(interface, source)


def _view(interface: dict, owner: object) -> ndarray:
    address, shape, dtype = interface["data"][0], interface["shape"], np.dtype(interface["typestr"])
    if 0 in shape:
        return ndarray(shape, dtype)
    allocation = memory.allocation_at(address)
    if allocation is None:
        raise ValueError("the array's pointer is not in live device memory")
    values = np.ndarray(shape, dtype, allocation.data, address - allocation.address, interface.get("strides"))
    return view_of(values, allocation, owner)


def _nested_values(items: object) -> object:
    if isinstance(items, (list, tuple)):
        return [_nested_values(item) for item in items]
    if not isinstance(items, ndarray):
        raise TypeError("cannot mix host values and cupy.ndarray in one sequence")
    return on_device(items)


def array(obj, dtype=None, copy=True, order="K", subok=False, ndmin=0, *, blocking=False) -> ndarray:
    if not isinstance(obj, ndarray) and hasattr(obj, "__cuda_array_interface__"):
        obj = _import_foreign(obj)
    first = obj
    while isinstance(first, (list, tuple)) and first:
        first = first[0]
    resident = isinstance(first, ndarray)
    source = obj._values if isinstance(obj, ndarray) else _nested_values(obj) if resident else obj
    if isinstance(obj, ndarray):
        source = cast(source, dtype)
    values = np.asarray(source, dtype=dtype, order=order or "K")
    values = values.reshape((1,) * (ndmin - values.ndim) + values.shape) if ndmin > values.ndim else values
    if not copy and isinstance(obj, ndarray) and obj.device.id == device.current() and memory.owner_of(values):
        return obj if values is obj._values else view_of(values, obj._memory, obj)
    if copy is False:
        raise ValueError("Unable to avoid copy while creating an array as requested.")
    result = copy_of(values, keep_order=True)
    if isinstance(obj, ndarray):
        with obj.device:
            on_device(obj)
    if resident:
        profile.count("cupy_ops")
    else:
        profile.note_copy("h2d", values.nbytes)
    return result


def asarray(a, dtype=None, order=None, *, copy=None, blocking=False) -> ndarray:
    return array(a, dtype, copy, order)


def from_dlpack(array, *, device=None, copy=None) -> ndarray:
    """A view of any array in device memory, on the device that holds it."""
    with cuda_api.Device(array.__dlpack_device__()[1]):
        capsule = array.__dlpack__(stream=cuda_api.handle_of() or 1)
        view = _view(dlpack.describe(capsule), capsule)
        return view.copy() if copy else view


def asnumpy(a, stream=None, order="C", out=None, *, blocking=True) -> np.ndarray:
    if hasattr(a, "__cuda_array_interface__"):
        return (a if isinstance(a, ndarray) else _import_foreign(a)).get(stream, order, out, blocking)
    return np.asarray(a, order=order)


def get_array_module(*args: object) -> ModuleType:
    return sys.modules["cupy"] if any(isinstance(a, ndarray) for a in args) else np


def empty(shape, dtype=float, order="C") -> ndarray:
    return ndarray(shape, dtype, order=order)


def full(shape, fill_value, dtype=None, order="C") -> ndarray:
    if dtype is None:
        dtype = fill_value.dtype if isinstance(fill_value, ndarray) else np.asarray(fill_value).dtype
    result = empty(shape, dtype, order)
    result.fill(fill_value)
    return result


def zeros(shape, dtype=float, order="C") -> ndarray:
    return full(shape, 0, np.dtype(dtype), order)


def ones(shape, dtype=float, order="C") -> ndarray:
    return full(shape, 1, np.dtype(dtype), order)


def empty_like(prototype, dtype=None, order="K", subok=None, shape=None) -> ndarray:
    if order in "KA":
        order = "F" if prototype.flags.fnc else "C"
    return empty(prototype.shape if shape is None else shape, prototype.dtype if dtype is None else dtype, order)


def full_like(a, fill_value, dtype=None, order="K", subok=None, shape=None) -> ndarray:
    result = empty_like(a, dtype, order, subok, shape)
    result.fill(fill_value)
    return result


def zeros_like(a, dtype=None, order="K", subok=None, shape=None) -> ndarray:
    return full_like(a, 0, dtype, order, subok, shape)


def ones_like(a, dtype=None, order="K", subok=None, shape=None) -> ndarray:
    return full_like(a, 1, dtype, order, subok, shape)


def empty_pinned(shape, dtype=float, order="C") -> np.ndarray:
    result = np.empty(shape, dtype, order)
    memory.poison(result.reshape(-1, order=order).view(np.uint8))
    return pinned.register(result)


def empty_like_pinned(a, dtype=None, order="K", subok=None, shape=None) -> np.ndarray:
    if order in "KA":
        order = "F" if a.flags.fnc else "C"
    return empty_pinned(a.shape if shape is None else shape, a.dtype if dtype is None else dtype, order)


def zeros_like_pinned(a, dtype=None, order="K", subok=None, shape=None) -> np.ndarray:
    return np.zeros_like(empty_like_pinned(a, dtype, order, subok, shape))


CUPY = {
    function.__name__: function
    for function in (
        array, asarray, asnumpy, get_array_module, empty, full, zeros, ones, empty_like, full_like, zeros_like,
        ones_like, from_dlpack,
    )
} | {"asanyarray": asarray}  # fmt: skip
CUPYX = {
    "empty_pinned": empty_pinned,
    "zeros_pinned": np.zeros,
    "empty_like_pinned": empty_like_pinned,
    "zeros_like_pinned": zeros_like_pinned,
}
