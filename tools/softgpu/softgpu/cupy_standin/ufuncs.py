"""Universal functions, and the array's operators."""

from __future__ import annotations

import sys

import numpy as np

from .. import profile
from .ndarray import host_index, ndarray, on_device, wrap
from .subnormals import flushed

_INTEGERS = "int32 int64 uint32 uint64"
_SCATTER_DTYPES = {
    "add": f"{_INTEGERS} float16 float32 float64",
    "subtract": "int32 uint32",
    **dict.fromkeys(("maximum", "minimum"), f"{_INTEGERS} float32 float64"),
    **dict.fromkeys(("bitwise_and", "bitwise_or", "bitwise_xor"), _INTEGERS),
}


def _operand(value: object, writes: bool = False) -> object:
    if isinstance(value, ndarray):
        return on_device(value, writes)
    if isinstance(value, (int, float, complex, np.generic)):
        return value
    raise TypeError(f"Unsupported type {type(value)}")


class ufunc:
    __module__ = "cupy"

    def __init__(self, function: np.ufunc) -> None:
        self._function = function
        self.__name__, self.nin, self.nout = function.__name__, function.nin, function.nout

    def __call__(self, *args: object, out: ndarray | None = None, dtype: object = None, casting: str = "same_kind"):
        if len(args) == self.nin + 1 and self.nout == 1:
            *args, out = args
        options = {} if out is None else {"out": _operand(out, writes=True)}
        with np.errstate(all="ignore"):
            operands = flushed(tuple(map(_operand, args)))
            result = flushed(self._function(*operands, dtype=dtype, casting=casting, **options))
        if out is None:
            return wrap(result)
        options["out"][...] = result
        profile.count("cupy_ops")
        return out

    def _method(self, method: str, supported: str, *arrays: object, out: ndarray | None = None, **options: object):
        if self.__name__ not in supported.split():
            raise NotImplementedError(f"`cupy_{self.__name__}.{method}` is not supported yet")
        target = None if out is None else _operand(out, writes=True)
        return wrap(getattr(self._function, method)(*map(_operand, arrays), out=target, **options), out)

    def outer(self, a: ndarray, b: ndarray) -> ndarray:
        return self._method("outer", self.__name__, a, b)

    def reduce(self, array, axis=0, dtype=None, out=None, keepdims=False) -> ndarray:
        return self._method("reduce", "add multiply", array, axis=axis, dtype=dtype, out=out, keepdims=keepdims)

    def accumulate(self, array, axis=0, dtype=None, out=None) -> ndarray:
        return self._method("accumulate", "add multiply", array, axis=axis, dtype=dtype, out=out)

    def reduceat(self, array, indices, axis=0, dtype=None, out=None) -> ndarray:
        indices = sys.modules["cupy"].asarray(indices)
        return self._method("reduceat", "add", array, indices, axis=axis, dtype=dtype, out=out)

    def at(self, a: ndarray, indices: object, b: object = None) -> None:
        if self.__name__ not in _SCATTER_DTYPES:
            raise NotImplementedError(f"`cupy_{self.__name__}.at` is not supported yet")
        if a.dtype.name not in (dtypes := _SCATTER_DTYPES[self.__name__].split()):
            raise TypeError(f"cupy.{self.__name__}.at only supports {', '.join(dtypes)} as data type")
        values = np.asarray(on_device(b) if isinstance(b, ndarray) else b).astype(a.dtype)
        profile.count("cupy_ops")
        self._function.at(on_device(a, writes=True), host_index(a, indices)[0], values)


def _attach_binary(name: str, function: ufunc, reflects: bool) -> None:
    def forward(self: ndarray, other: object) -> ndarray:
        return NotImplemented if other is None else function(self, other)

    setattr(ndarray, f"__{name}__", forward)
    if reflects:
        setattr(ndarray, f"__r{name}__", lambda self, other: function(other, self))
    if reflects and function.nout == 1:
        setattr(ndarray, f"__i{name}__", lambda self, other: function(self, other, out=self))


def _array_ufunc(self: ndarray, function: np.ufunc, method: str, *inputs: object, **options: object) -> object:
    if "out" in options:
        (options["out"],) = options["out"]
    return getattr(ufunc(function), method)(*inputs, **options)


def attach_operators() -> None:
    arithmetic = dict(
        add=np.add, sub=np.subtract, mul=np.multiply, truediv=np.true_divide, floordiv=np.floor_divide,
        mod=np.remainder, divmod=np.divmod, pow=np.power, matmul=np.matmul, lshift=np.left_shift,
        rshift=np.right_shift, xor=np.bitwise_xor, **{"and": np.bitwise_and, "or": np.bitwise_or},
    )  # fmt: skip
    comparisons = dict(eq=np.equal, ne=np.not_equal, lt=np.less, le=np.less_equal, gt=np.greater, ge=np.greater_equal)
    for name, function in (arithmetic | comparisons).items():
        _attach_binary(name, ufunc(function), reflects=name in arithmetic)
    for name, function in dict(neg=np.negative, pos=np.positive, abs=np.absolute, invert=np.invert).items():
        setattr(ndarray, f"__{name}__", lambda self, function=ufunc(function): function(self))  # noqa: B008
    ndarray.__array_ufunc__ = _array_ufunc
