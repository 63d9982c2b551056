"""The device array, and conversion between it and the NumPy view of its memory.

Operators and most methods are attached by ufuncs.py and routines.py.
"""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Iterator
from types import SimpleNamespace

import numpy as np

from .. import device, memory, profile, streams
from . import cuda_api, dlpack, pinned, subnormals


class ndarray:
    __module__ = "cupy"
    __slots__ = ("__weakref__", "_memory", "_values", "base")
    __array_priority__ = 100
    __hash__ = None

    def __init__(self, shape: int | tuple[int, ...], dtype: object = float, *, order: str = "C") -> None:
        self._allocate(shape, dtype, order, poisoned=True)

    def _allocate(self, shape: int | tuple[int, ...], dtype: object, order: str, poisoned: bool) -> None:
        dtype = np.dtype(dtype)
        if dtype.char not in "?bBhHiIlLqQefdFD":
            raise ValueError(f"Unsupported dtype {dtype}")
        shape = tuple(map(operator.index, shape if np.iterable(shape) else (shape,)))
        if min(shape, default=0) < 0:
            raise ValueError("Negative dimensions are not allowed")
        self._memory = cuda_api.allocate(math.prod(shape) * dtype.itemsize, poisoned)
        self._values = self._memory.data.view(dtype.newbyteorder("=")).reshape(shape, order=order or "C")
        self.base = None

    dtype = property(lambda self: self._values.dtype)
    shape = property(lambda self: self._values.shape)
    strides = property(lambda self: self._values.strides)
    ndim = property(lambda self: self._values.ndim)
    size = property(lambda self: self._values.size)
    itemsize = property(lambda self: self._values.itemsize)
    nbytes = property(lambda self: self._values.nbytes)
    T = property(lambda self: wrap(self._values.T, self))
    real = property(lambda self: wrap(self._values.real, self))
    imag = property(lambda self: wrap(self._values.imag, self))
    device = property(lambda self: cuda_api.Device(self._memory.device))

    @property
    def flags(self) -> Flags:
        flags = self._values.flags
        return Flags(c_contiguous=flags.c_contiguous, f_contiguous=flags.f_contiguous, owndata=self.base is None)

    @property
    def data(self) -> SimpleNamespace:
        block = SimpleNamespace(ptr=self._memory.address, size=memory.rounded(self._memory.size))
        address = memory.address_of(self._values) if self._memory.size else 0
        return SimpleNamespace(ptr=address, mem=block, device=self.device, device_id=self.device.id)

    @property
    def __cuda_array_interface__(self) -> dict:
        return {
            "shape": self.shape,
            "typestr": self.dtype.str,
            "descr": self.dtype.descr,
            "strides": None if self._values.flags.c_contiguous else self.strides,
            "data": (self.data.ptr if self.size else 0, False),
            "stream": cuda_api.get_current_stream().ptr or 1,
            "version": 3,
        }

    def __dlpack__(self, *, stream: int | None = None, max_version: tuple[int, int] | None = None, **options: object):
        if stream != -1:
            with self.device:
                streams.wait(stream or 0, streams.record(cuda_api.handle_of()))
        return dlpack.export(self._values, self.device.id, max_version)

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.CUDA_DEVICE, self.device.id

    # To and from the host.

    def _read(self, cause: str | None, stream: cuda_api.Stream | None = None) -> np.ndarray:
        profile.note_copy("d2h", self.nbytes)
        with self.device:
            self._memory.history.note(cuda_api.handle_of(stream), False, "a copy to the host")
            if cause:
                wait_for_result(cause, stream)
        return self._values

    def get(self, stream: object = None, order: str = "C", out: np.ndarray | None = None, blocking: bool = True):
        blocking = blocking or out is None or not pinned.is_pinned(out)
        values = self._read("get" if blocking else None, stream)
        if out is None:
            return values.copy(order)
        _check_transfer(out, self)
        if not (out.flags.c_contiguous or out.flags.f_contiguous):
            raise RuntimeError("`out` cannot be specified when copying to non-contiguous ndarray")
        if blocking:
            out[...] = values
        else:
            pinned.receive(out, values, cuda_api.handle_of(stream))
        return out

    def set(self, arr: np.ndarray, stream: object = None) -> None:
        _check_transfer(arr, self)
        if not (self.flags.c_contiguous or self.flags.f_contiguous):
            raise RuntimeError("Cannot set to non-contiguous array")
        profile.note_copy("h2d", arr.nbytes)
        self._values[...] = arr
        with self.device:
            self._memory.history.note(cuda_api.handle_of(stream), True, "a copy from the host")
            if pinned.is_pinned(arr):
                pinned.send(arr, cuda_api.handle_of(stream))

    def item(self) -> object:
        return self._read("item").item()

    def tolist(self) -> object:
        return self._read("get").tolist()

    def tobytes(self, order: str = "C") -> bytes:
        return self._read("get").tobytes(order)

    def __bool__(self) -> bool:
        return bool(self._read("bool"))

    def __int__(self) -> int:
        return int(self._read("int"))

    def __float__(self) -> float:
        return float(self._read("float"))

    def __complex__(self) -> complex:
        return complex(self._read("float"))

    def __repr__(self) -> str:
        return repr(self._read("repr"))

    def __str__(self) -> str:
        return str(self._read("repr"))

    def __format__(self, spec: str) -> str:
        return format(self._read("repr"), spec)

    def __array__(self, dtype: object = None, copy: object = None) -> None:
        raise TypeError(
            "Implicit conversion to a NumPy array is not allowed. "
            "Please use `.get()` to construct a NumPy array explicitly."
        )

    def __reduce__(self) -> tuple:
        return sys.modules["cupy"].array, (self.get(),)

    def __copy__(self) -> ndarray:
        return self.copy()

    def __deepcopy__(self, memo: dict) -> ndarray:
        return self.copy()

    # Indexing.

    def __len__(self) -> int:
        return len(self._values)

    def __iter__(self) -> Iterator[ndarray]:
        return (self[i] for i in range(len(self)))

    def __getitem__(self, key: object) -> ndarray:
        key, advanced = host_index(self, key)
        return wrap((on_device(self) if advanced else self._values)[key], self)

    def __setitem__(self, key: object, value: object) -> None:
        key, advanced = host_index(self, key)
        if isinstance(value, ndarray):
            value = subnormals.cast(on_device(value), self.dtype)
        elif np.ndim(value) and not advanced:
            raise ValueError("non-scalar numpy.ndarray cannot be used for fill")
        elif np.ndim(value):
            profile.note_copy("h2d", np.asarray(value).nbytes)
        profile.count("cupy_ops")
        with np.errstate(all="ignore"):
            on_device(self, writes=True)[key] = value

    def fill(self, value: object) -> None:
        self[...] = value


class Flags(SimpleNamespace):
    def __getitem__(self, name: str) -> bool:
        return getattr(self, name.lower())

    forc = property(lambda self: self.c_contiguous or self.f_contiguous)
    fnc = property(lambda self: self.f_contiguous and not self.c_contiguous)


def _check_transfer(host: object, array: ndarray) -> None:
    if not isinstance(host, np.ndarray):
        raise TypeError("Only numpy.ndarray can be copied to or from cupy.ndarray")
    if host.dtype != array.dtype:
        raise TypeError(f"dtype mismatch: {host.dtype} on the host, {array.dtype} on the device")
    if host.shape != array.shape:
        raise ValueError(f"Shape mismatch: {host.shape} on the host, {array.shape} on the device")


def wait_for_result(cause: str, stream: cuda_api.Stream | None = None) -> None:
    """The wait that reading a value back implies."""
    profile.note_sync(cause)
    streams.synchronize(streams.record(cuda_api.handle_of(stream)))


def on_device(array: ndarray, writes: bool = False) -> np.ndarray:
    """The values of an operand, which must be on the current device."""
    if array._memory.device not in (device.current(), None):
        raise ValueError(
            f"The device where the array resides ({array._memory.device}) is different "
            f"from the current device ({device.current()})"
        )
    array._memory.history.note(cuda_api.handle_of(), writes, "a CuPy operation")
    return array._values


def view_of(values: np.ndarray, allocation: memory.Allocation, base: object) -> ndarray:
    array = object.__new__(ndarray)
    array._memory, array._values, array.base = allocation, values, base
    values.flags.writeable = True  # CuPy has no read-only arrays
    return array


def copy_of(values: np.ndarray, keep_order: bool = False) -> ndarray:
    array = object.__new__(ndarray)
    order = "F" if keep_order and values.flags.fnc else "C"
    array._allocate(values.shape, values.dtype, order, poisoned=False)
    on_device(array, writes=True)[...] = values
    return array


def wrap(result: object, source: ndarray | None = None, keep_order: bool = False) -> object:
    """A NumPy result as CuPy would return it: a view of `source`, or a new array, 0-d for scalars."""
    if isinstance(result, (tuple, list)):
        items = [wrap(item, source, keep_order) for item in result]
        return type(result)(*items) if hasattr(result, "_fields") else type(result)(items)
    if not isinstance(result, (np.ndarray, np.generic)):
        return result
    if source is not None and result is source._values:
        return source
    if allocation := memory.owner_of(result):
        return view_of(result, allocation, source if source is None or source.base is None else source.base)
    profile.count("cupy_ops")
    return copy_of(np.asarray(result), keep_order)


def host_index(array: ndarray, key: object) -> tuple[tuple, bool]:
    """A NumPy index that behaves as CuPy's does, and whether it is an advanced one."""
    parts = [_index_part(part) for part in (key if isinstance(key, tuple) else (key,))]
    if not any(part is ... for part in parts):
        parts.append(...)  # so that a single element is a 0-d view
    widths = [0 if p is None or p is ... else p.ndim if getattr(p, "dtype", None) == np.bool_ else 1 for p in parts]
    axis = 0
    for i, part in enumerate(parts):
        if isinstance(part, np.ndarray) and part.dtype.kind in "iu" and axis < array.ndim and array.shape[axis]:
            parts[i] = np.asarray(part.astype(np.int64) % array.shape[axis])  # out-of-bounds indices wrap
        axis += array.ndim - sum(widths) if part is ... else widths[i]
    return tuple(parts), any(isinstance(part, np.ndarray) for part in parts)


def _index_part(part: object) -> object:
    if isinstance(part, slice):
        return slice(*(int(end) if isinstance(end, ndarray) else end for end in (part.start, part.stop, part.step)))
    if isinstance(part, ndarray):
        part = on_device(part)
    elif isinstance(part, (list, np.ndarray)):
        part = np.asarray(part, dtype=None if np.size(part) else np.int64)
        profile.note_copy("h2d", part.nbytes)
    if isinstance(part, np.ndarray) and part.dtype == np.bool_:
        wait_for_result("boolean mask")
    return part
