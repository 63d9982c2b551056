"""CuPy compiles its kernels with `-ftz=true`: they take a subnormal float32 for zero, unless they only move it."""

import numpy as np

_LEAST_NORMAL = np.finfo(np.float32).smallest_normal


def flushed(values: object) -> object:
    """An operand or a result as arithmetic leaves it. Anything without subnormals comes back as it is."""
    if type(values) in (list, tuple):
        return type(values)(map(flushed, values))
    if not isinstance(values, (np.ndarray, np.generic)) or values.dtype != np.float32:
        return values
    with np.errstate(invalid="ignore"):
        subnormal = (abs(values) < _LEAST_NORMAL) & (values != 0)
    return np.where(subnormal, np.copysign(np.float32(0), values), values) if subnormal.any() else values


def cast(values: np.ndarray, dtype: object, order: str = "K") -> np.ndarray:
    """`values` as `dtype`, with no copy if it has that."""
    if dtype is None or values.dtype == np.dtype(dtype):
        return values
    with np.errstate(all="ignore"):
        return flushed(flushed(values).astype(dtype, order))
