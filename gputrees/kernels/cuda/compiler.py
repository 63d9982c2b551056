"""Compiling and launching CUDA kernels. Other modules take `cuda` from here.

Importing it needs no driver, so kernels can be compiled to PTX on a machine without a GPU.
"""

import functools
import hashlib
import threading
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, cast

import cupy as cp
import numpy as np
from cuda.bindings import driver

from gputrees.kernels.jit import numba_private
from gputrees.kernels.jit.decorators import Function, cached
from gputrees.kernels.layout.arrays import ceil_div
from gputrees.kernels.rules.primitives import ScalarOrVector, multiply_unfused

cuda = numba_private.import_numba_cuda()

THREADS = 256  # in a block, unless a kernel says otherwise
SHARED_BYTES = 47 << 10  # of dynamic shared memory, which every card gives without being asked
_STATIC_SHARED_BYTES = 1 << 10  # what a kernel may declare beside its dynamic shared memory
_RESERVED_SHARED_BYTES = 1 << 10  # the driver's part of each block's shared memory
_configuring, _capturing = threading.Lock(), threading.Lock()


@cuda.extending.overload(multiply_unfused, target="cuda")
def _multiply_unfused(a: ScalarOrVector, b: ScalarOrVector) -> Any:
    def rounded_product(a: ScalarOrVector, b: ScalarOrVector) -> ScalarOrVector:
        return cuda.libdevice.dmul_rn(a, b)

    return rounded_product


def device_function(function: Function) -> Function:
    """Make `function` callable from CUDA kernels, inlined."""
    return cast(Function, cuda.jit(device=True, forceinline=True)(function))


def copied_into_caller(function: Function) -> Function:
    """Decorate a function that declares shared memory, which two callers would each link in."""
    return cast(Function, cuda.jit(device=True, inline="always")(function))


class DeviceLimits(NamedTuple):
    """What one GPU offers its kernels."""

    multiprocessors: int
    shared_bytes_per_multiprocessor: int
    shared_bytes_per_block: int  # for a kernel that opts in

    def dynamic_shared_bytes(self, resident_blocks: int = 1) -> int:
        """The most that a launch may ask for, if a multiprocessor is to hold `resident_blocks`."""
        part = self.shared_bytes_per_multiprocessor // resident_blocks - _RESERVED_SHARED_BYTES
        return (min(part, self.shared_bytes_per_block) - _STATIC_SHARED_BYTES) // 256 * 256


def device_limits() -> DeviceLimits:
    """The limits of the current GPU."""
    return _limits_of(cp.cuda.get_device_id())


@functools.cache
def _limits_of(device_id: int) -> DeviceLimits:
    attributes = cp.cuda.Device(device_id).attributes
    block_bytes = attributes["MaxSharedMemoryPerBlockOptin"]
    if not numba_private.exposes_cuda_functions():  # so no kernel can opt in
        block_bytes = SHARED_BYTES + _STATIC_SHARED_BYTES
    return DeviceLimits(
        attributes["MultiProcessorCount"],
        attributes["MaxSharedMemoryPerMultiprocessor"],
        block_bytes,
    )


class Kernel:
    """A CUDA kernel. It is compiled at its first launch, and kept on disk.

    The compiler fits `resident_blocks` blocks of `threads` threads into a multiprocessor's 65,536
    registers, so their product caps the registers of a thread: 1,024 allows 64.
    """

    def __init__(
        self, function: Callable[..., None], threads: int = THREADS, resident_blocks: int = 2
    ) -> None:
        self.function, self.threads, self.resident_blocks = function, threads, resident_blocks
        self._opted_in: set[tuple[int, tuple[Any, ...]]] = set()  # (device, signature)

    @functools.cached_property
    def dispatcher(self) -> Any:
        """Numba's object for this kernel."""
        bounds = (self.threads, self.resident_blocks)
        return cached(cuda.jit(launch_bounds=bounds)(self.function), on_cuda=True)

    def launch(
        self,
        blocks: int | tuple[int, int],
        *arguments: Any,
        threads: int | None = None,
        shared: int = 0,
    ) -> None:
        """Queue `blocks` blocks on CuPy's current stream, with `shared` bytes of dynamic memory."""
        grid = tuple(map(int, blocks)) if isinstance(blocks, tuple) else (int(blocks),)
        if 0 in grid:
            return
        arguments = tuple(map(as_argument, arguments))
        device_id, stream = cp.cuda.get_device_id(), cp.cuda.get_current_stream().ptr
        if shared > SHARED_BYTES:
            self._opt_in_to_shared_memory(device_id, arguments)
        shape = (grid, int(threads or self.threads), int(shared))
        _configure(self.dispatcher, device_id, stream, *shape)(*arguments)

    def launch_threads(self, count: int, *arguments: Any) -> None:
        """Launch the fewest blocks that hold `count` threads."""
        self.launch(ceil_div(count, self.threads), *arguments)

    def _opt_in_to_shared_memory(self, device_id: int, arguments: tuple[Any, ...]) -> None:
        """Raise the kernel's limit from 48 KB to the card's, for which numba-cuda has no option."""
        signature = numba_private.signature_of(self.dispatcher, arguments)
        if (device_id, signature) in self._opted_in:
            return
        handle, static_bytes = numba_private.cuda_function(self.dispatcher, signature)
        (status,) = driver.cuKernelSetAttribute(
            driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
            device_limits().shared_bytes_per_block - static_bytes,
            handle,
            device_id,
        )
        if status != driver.CUresult.CUDA_SUCCESS:
            raise RuntimeError(f"The driver refused a kernel more shared memory: {status.name}.")
        self._opted_in.add((device_id, signature))


@functools.lru_cache(maxsize=1024)
def _configure(
    dispatcher: Any, device_id: int, stream: int, grid: tuple[int, ...], threads: int, shared: int
) -> Callable[..., None]:
    """Numba's launch configuration, without its warning about grids of under 128 blocks."""
    with _configuring:
        warns, cuda.config.CUDA_LOW_OCCUPANCY_WARNINGS = cuda.config.CUDA_LOW_OCCUPANCY_WARNINGS, 0
        try:
            return dispatcher[grid, threads, stream and cuda.external_stream(stream), shared]
        finally:
            cuda.config.CUDA_LOW_OCCUPANCY_WARNINGS = warns


def kernel(
    threads: int = THREADS, resident_blocks: int = 2
) -> Callable[[Callable[..., None]], Kernel]:
    """The decorator `Kernel`, with other launch bounds."""
    return functools.partial(Kernel, threads=threads, resident_blocks=resident_blocks)


class Specialized:
    """Decorates a function that takes constants and returns a `Kernel` that closes over them.

    Each set of constants is compiled once and kept on disk. They are numbers, booleans or named
    tuples of those.
    """

    def __init__(self, define: Callable[..., Kernel]) -> None:
        self.define = define
        self._kernels: dict[tuple[Hashable, ...], Kernel] = {}

    def __call__(self, *constants: Hashable) -> Kernel:
        """The kernel for these constants."""
        if constants not in self._kernels:
            defined = self.define(*constants)
            # `jit.cache` goes by name, and would miss a constant that only sets launch bounds.
            digest = hashlib.sha256(repr(constants).encode()).hexdigest()[:12]
            defined.function.__qualname__ = f"variant_{digest}.{self.define.__name__}"
            self._kernels.setdefault(constants, defined)
        return self._kernels[constants]


def capture_graph(launch_all: Callable[[], None]) -> Any:
    """Record the launches of `launch_all` without running them; `graph.launch()` replays them.

    It may only launch kernels. The graph holds addresses, so their arrays must outlive it.
    """
    with _capturing, _capture_stream(cp.cuda.get_device_id()) as stream:
        stream.begin_capture()
        try:
            launch_all()
        finally:
            graph = stream.end_capture() if stream.is_capturing() else None
    return graph


@functools.cache
def _capture_stream(device_id: int) -> Any:
    """The default stream cannot be captured. One that lasts keeps `_configure`'s entries valid."""
    return cp.cuda.Stream(non_blocking=True)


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
