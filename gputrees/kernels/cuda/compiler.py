"""The one place that imports numba-cuda. It needs neither CuPy nor a driver."""

import importlib
from collections.abc import Callable
from typing import Any, cast

import numpy as np

from gputrees.kernels.jit.decorators import Function, cached
from gputrees.kernels.layout.arrays import ceil_div
from gputrees.kernels.rules.primitives import ScalarOrVector, multiply_unfused


def _import_numba_cuda() -> Any:
    importlib.import_module("numba_cuda")  # without it, `numba.cuda` is an older built-in target
    # numba-cuda 0.30 registers np.row_stack, which NumPy 2.5 removed.
    lacks_row_stack = not hasattr(np, "row_stack")
    if lacks_row_stack:
        vars(np)["row_stack"] = lambda arrays: np.vstack(arrays)
    try:
        for module in ("np.arrayobj", "extending", "libdevice"):
            importlib.import_module(f"numba.cuda.{module}")
    finally:
        if lacks_row_stack:
            del vars(np)["row_stack"]
    return importlib.import_module("numba.cuda")


cuda = _import_numba_cuda()

THREADS = 256  # the most in any block
SHARED_BYTES = 47 << 10  # of dynamic shared memory, which every card gives without being asked
_LEAST_BLOCKS = 128  # numba-cuda warns of smaller grids


@cuda.extending.overload(multiply_unfused, target="cuda")
def _multiply_unfused(a: ScalarOrVector, b: ScalarOrVector) -> Any:
    def rounded_product(a: ScalarOrVector, b: ScalarOrVector) -> ScalarOrVector:
        return cuda.libdevice.dmul_rn(a, b)

    return rounded_product


def device_function(function: Function) -> Function:
    return cast(Function, cuda.jit(device=True, forceinline=True)(function))


def copied_into_caller(function: Function) -> Function:
    """For a function that declares shared memory, which two callers would each link in."""
    return cast(Function, cuda.jit(device=True, inline="always")(function))


class Kernel:
    """Decorates a kernel, which must cope with more blocks than it asked for."""

    def __init__(self, function: Callable[..., None], most_threads: int = THREADS) -> None:
        self.function = function
        self.dispatcher = cached(cuda.jit(launch_bounds=(most_threads, 2))(function))

    def launch(self, blocks: int, *arguments: Any, threads: int = THREADS, shared: int = 0) -> None:
        if blocks:
            configured = self.dispatcher[max(blocks, _LEAST_BLOCKS), threads, 0, shared]
            configured(*map(as_argument, arguments))

    def launch_threads(self, count: int, *arguments: Any) -> None:
        self.launch(ceil_div(count, THREADS), *arguments)


class Records:
    """An array of records in CuPy's memory; CuPy itself has no structured dtypes."""

    def __init__(self, memory: Any, dtype: np.dtype) -> None:
        self.memory, self.dtype = memory, dtype
        self.view = as_argument(memory).view(dtype)


def as_argument(value: Any) -> Any:
    """CuPy arrays, also within tuples, as Numba's views. Those make launches much cheaper."""
    if value is None:  # kernels cannot take it, and an empty tuple costs nothing
        return ()
    if isinstance(value, Records):
        return value.view
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return type(value)(*map(as_argument, value))
    if hasattr(value, "__dlpack_device__") and not hasattr(value, "gpu_data"):
        return cuda.as_cuda_array(value, sync=False)
    return value
