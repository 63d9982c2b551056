"""CuPy functions and array methods made from NumPy's, held to the real CuPy's signatures."""

import sys
from collections.abc import Callable
from inspect import Parameter, Signature

import numpy as np

from .. import profile
from . import reference
from .ndarray import ndarray, on_device, wait_for_result, wrap
from .subnormals import cast, flushed

# These take no device array as their first argument.
_HOST_INPUT = set(
    "arange linspace logspace eye identity tri indices tril_indices triu_indices diag_indices fromiter frombuffer "
    "fromfile fromstring load loadtxt result_type can_cast isscalar ndim shape size einsum binary_repr base_repr "
    "hanning hamming blackman bartlett kaiser save savez savez_compressed savetxt".split()
)
# These read a result's size or a check back from the device.
_SYNCHRONISING = set(
    "nonzero flatnonzero argwhere extract compress bincount histogram trim_zeros delete setdiff1d setxor1d union1d "
    "intersect1d unique unique_all unique_counts unique_inverse unique_values ravel_multi_index unravel_index".split()
)
# These compute with their operands, and so take a subnormal float32 for zero.
_COMPUTING = _SYNCHRONISING - {"extract", "compress", "delete"} | set(
    "all any argmax argmin max min nanmax nanmin ptp sum nansum mean prod cumsum cumprod std var dot clip round diff "
    "searchsorted isin count_nonzero array_equal allclose isclose nan_to_num".split()
)
_JOINING = {"concatenate", "stack", "hstack", "vstack", "column_stack"}
_KEEP_ORDER = {"copy", "astype", "asfortranarray", "require"}
_DEVICE_SCALAR = {"allclose", "array_equal", "array_equiv", "count_nonzero"}
_IN_PLACE = {"copyto", "put", "putmask", "place", "fill_diagonal", "put_along_axis"}
_METHODS = (
    "all any argmax argmin argpartition argsort astype choose clip compress conj conjugate copy cumprod cumsum "
    "diagonal dot flatten max mean min nonzero partition prod ptp put ravel repeat reshape round searchsorted sort "
    "squeeze std sum swapaxes take trace transpose var view"
).split()


def _argsort(a, axis=-1, kind=None, descending=False):
    if kind not in (None, "stable"):
        raise ValueError("kind can only be None or 'stable'")
    if descending:
        a = -a if a.dtype.kind in "fc" else ~a
    return np.argsort(a, axis, kind="stable")


def _sort(a, axis=-1, **options):
    return np.take_along_axis(a.ravel() if axis is None else a, _argsort(a, axis, **options), axis)


def _sort_in_place(a, **options):
    a[...] = _sort(a, **options)


def _astype(a, dtype, order="K", casting=None, subok=None, copy=True):
    if casting is not None or subok is not None:
        raise TypeError("casting and subok are not supported yet")
    return cast(a, dtype, order).astype(dtype, order, copy=copy)


def _copyto(target, source, **options):
    np.copyto(target, source if np.result_type(source) == target.dtype else flushed(source), **options)


def _take_along_axis(a, indices, axis=-1):
    return np.take_along_axis(a, indices % max(1, a.size if axis is None else a.shape[axis]), axis)


def _where(condition, x=None, y=None):
    if x is None and y is None:
        wait_for_result("where")
        return np.nonzero(condition)
    return np.where(condition, x, y)


def _repeat(a, repeats, axis=None):
    if isinstance(repeats, np.ndarray):
        wait_for_result("repeat")
    return np.repeat(a, repeats, axis)


def _searchsorted(a, v, side="left", sorter=None):
    if not isinstance(v, (np.ndarray, int, float, complex)):
        raise NotImplementedError("Only python scalars or ndarrays are supported for v")
    return np.searchsorted(a, v, side, sorter)


def _lexsort(keys):
    if not isinstance(keys, np.ndarray):
        raise TypeError("the keys must be one 2-d cupy.ndarray")
    return np.lexsort(keys)


# Where CuPy's behaviour is not NumPy's. Arguments and results here are NumPy's.
_DIFFERENT: dict[str, Callable] = {
    "argsort": _argsort,
    "sort": _sort,
    "astype": _astype,
    "copyto": _copyto,
    "ascontiguousarray": lambda a, dtype=None: np.ascontiguousarray(cast(a, dtype)),
    "take": lambda a, indices, **options: np.take(a, indices, mode="wrap", **options),
    "put": lambda a, indices, values, mode="wrap": np.put(a, indices, values, mode),
    "take_along_axis": _take_along_axis,
    "where": _where,
    "repeat": _repeat,
    "searchsorted": _searchsorted,
    "lexsort": _lexsort,
    "ptp": np.ptp,
    "arange": lambda start, stop=None, step=1, dtype=None: np.arange(start, stop, step, dtype=dtype),
}


def _unwrap(value: object, found: list[ndarray], host_allowed: bool) -> object:
    if isinstance(value, ndarray):
        found.append(value)
        return value._values
    if type(value) in (list, tuple):
        return type(value)(_unwrap(item, found, host_allowed) for item in value)
    if isinstance(value, np.ndarray) and not host_allowed:
        raise TypeError(f"Unsupported type {type(value)}: a host array cannot be an operand; use cupy.asarray")
    return value


def _rebind(signature: Signature | None, args: tuple, kwargs: dict) -> tuple[list, dict]:
    """Check a call against CuPy's signature; pass required arguments by position and the rest by name."""
    if signature is None:
        return list(args), kwargs
    positional, named = [], {}
    for name, value in signature.bind(*args, **kwargs).arguments.items():
        parameter = signature.parameters[name]
        if parameter.kind == Parameter.VAR_POSITIONAL:
            positional += value
        elif parameter.kind == Parameter.VAR_KEYWORD:
            named |= value
        elif parameter.default is Parameter.empty and parameter.kind != Parameter.KEYWORD_ONLY:
            positional.append(value)
        elif value is not None or parameter.default is not None:
            named[name] = value
    return positional, named


def adapt(namespace: str, name: str, function: Callable) -> Callable:
    """`function`, which works on NumPy arrays, as the CuPy function `namespace.name`."""
    signature = reference.signature(namespace, name)
    host_input = name in _HOST_INPUT or namespace == "cupy.random"

    def call(*args: object, **kwargs: object) -> object:
        positional, named = _rebind(signature, args, kwargs)
        out = named.get("out")
        found: list[ndarray] = []
        first = _unwrap(positional[:1], found, host_input)
        if first and not found and not host_input:
            raise TypeError(f"{namespace}.{name} needs a cupy.ndarray, not {type(first[0])}")
        positional = first + _unwrap(positional[1:], found, host_input)
        named = {key: _unwrap(value, found, host_input) for key, value in named.items()}
        dtypes = {array.dtype for array in found} | {np.dtype(named.get("dtype") or array.dtype) for array in found}
        if name in _COMPUTING or (name in _JOINING and len(dtypes) > 1):
            positional = flushed(positional)
        with np.errstate(all="ignore"):
            result = function(*positional, **named)
        if out is not None or result is None or name in _IN_PLACE:
            profile.count("cupy_ops")
            for target in found[:1] if out is None else [out]:
                on_device(target, writes=True)
            result = out
        else:
            scalar = name in _DEVICE_SCALAR or namespace == "cupy.random"
            result = wrap(np.asarray(result) if scalar else result, next(iter(found), None), name in _KEEP_ORDER)
        if not (isinstance(result, ndarray) and result.base is not None):  # a view needs no kernel
            for array in found:
                on_device(array)
        if name in _SYNCHRONISING:
            wait_for_result(name)
        return result

    call.__name__ = call.__qualname__ = name
    return call


def function(namespace: str, name: str) -> Callable | None:
    home = {"cupy": np, "cupy.linalg": np.linalg, "cupy.random": _random_state}.get(namespace)
    implementation = (namespace == "cupy" and _DIFFERENT.get(name)) or getattr(home, name, None)
    return implementation and adapt(namespace, name, implementation)


_random_state = np.random.RandomState()


def _array_function(self: ndarray, function: Callable, types: tuple, args: tuple, kwargs: dict) -> object:
    module = sys.modules["cupy"]
    for part in [*function.__module__.split(".")[1:], function.__name__]:
        if (module := getattr(module, part, None)) is None:
            return NotImplemented
    if module is function or not all(issubclass(kind, ndarray) for kind in types):
        return NotImplemented
    return module(*args, **kwargs)


def attach_methods() -> None:
    for name in _METHODS:
        implementation = _sort_in_place if name == "sort" else _DIFFERENT.get(name) or getattr(np.ndarray, name)
        setattr(ndarray, name, adapt("cupy.ndarray", name, implementation))
    ndarray.__array_function__ = _array_function
