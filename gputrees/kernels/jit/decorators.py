"""The decorators that compile kernels, and the functions that kernels call."""

import contextlib
import functools
import gc
import threading
import types
from collections.abc import Callable, Iterator
from typing import Any, TypeVar, cast

import numba
from numba.extending import register_jitable

from gputrees.kernels.jit import numba_private
from gputrees.kernels.jit.cache import source_digest
from gputrees.kernels.jit.frames import with_room_for_frames
from gputrees.kernels.jit.interrupts import deliver_interrupt, holding_interrupts
from gputrees.kernels.jit.notice import Notice
from gputrees.kernels.jit.tiers import Tiers
from gputrees.kernels.layout.arrays import UInt8Array

Function = TypeVar("Function", bound=Callable[..., Any])

_ALLOCATING = {"error_model": "numpy", **numba_private.WITH_REFERENCE_COUNTS}
# Hot kernels never allocate, so they can do without Numba's atomic reference counts.
_NOT_ALLOCATING = {"error_model": "numpy", **numba_private.WITHOUT_REFERENCE_COUNTS}
_CALLEE = _NOT_ALLOCATING | numba_private.AS_CALLEE


class _ThreadState(threading.local):
    is_compiling = False
    stop: UInt8Array | None = None


_this_thread = _ThreadState()
_notice = Notice()
_compiler_lock = threading.RLock()  # over the process-wide settings that compiling changes


def inline_function(function: Function) -> Function:
    """Make `function` callable from CPU kernels, CUDA kernels and plain Python."""
    return cast(Function, register_jitable(forceinline=True, **_CALLEE)(function))


def noinline_function(function: Function) -> Function:
    """As `inline_function`, for a loop that needs all the registers, or code that seldom runs."""
    # Left unsaid, `forceinline` would be inherited from the caller.
    return cast(Function, register_jitable(forceinline=False, **_CALLEE)(function))


def allocating_function(function: Function) -> Function:
    """As `noinline_function`, for CPU code that makes arrays."""
    return cast(Function, register_jitable(forceinline=False, **_CALLEE | _ALLOCATING)(function))


def cpu_kernel(function: Function) -> Function:
    """Compile an entry point that releases the GIL and allocates nothing."""
    return cast(Function, _entry_point(function, _NOT_ALLOCATING))


def allocating_kernel(function: Function) -> Function:
    """Compile an entry point that makes arrays or lists. Ctrl-C waits until it has returned.

    It must not call an `inline_function` that returns an array: it would release a reference that
    the other never took.
    """
    dispatcher = _entry_point(function, _ALLOCATING)

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        with holding_interrupts():
            return dispatcher(*arguments)

    return cast(Function, call)


def cached(dispatcher: Any, on_cuda: bool = False) -> Any:
    """Keep a CPU or CUDA kernel's machine code on disk, and let Ctrl-C end its compilation."""
    with _jit_enabled():
        numba_private.keep_on_disk(dispatcher, source_digest(with_cuda=on_cuda))
    if not on_cuda:
        numba_private.load_without_compiler(dispatcher)
    numba_private.call_before_each_pass(_before_pass, on_cuda=on_cuda)
    numba_private.wrap_compile(dispatcher, lambda run: _compiling()(with_room_for_frames(run)))
    return dispatcher


def abandon_compiling_when(stop: UInt8Array) -> None:
    """Have this thread stop compiling once `stop[0]` is set: only the main thread sees Ctrl-C."""
    _this_thread.stop = stop


def _entry_point(function: Function, options: dict[str, Any]) -> Any:
    """The dispatcher of the optimized tier, which passes calls to the quick one at first."""

    def make_quick() -> Any:
        # The name keeps its files and its symbols apart from the optimized tier's.
        twin = types.FunctionType(
            function.__code__,
            function.__globals__,
            None,
            function.__defaults__,
            function.__closure__,
        )
        twin.__qualname__ = f"{function.__qualname__}_quick"
        return _dispatcher(twin, options | numba_private.AS_QUICK_KERNEL)

    optimized = _dispatcher(function, options | numba_private.AS_KERNEL)
    if numba_private.HAS_TIERS:
        optimized.tiers = Tiers(optimized, make_quick)
    return optimized


def _dispatcher(function: Callable[..., Any], options: dict[str, Any]) -> Any:
    with _jit_enabled():
        return cached(numba.njit(nogil=True, **options)(function))


@contextlib.contextmanager
def _jit_enabled() -> Iterator[None]:
    """Override `NUMBA_DISABLE_JIT`: these kernels emit LLVM IR, and cannot run as Python."""
    while not _compiler_lock.acquire(timeout=0.1):
        deliver_interrupt()
    was_disabled, numba.config.DISABLE_JIT = numba.config.DISABLE_JIT, 0
    try:
        yield
    finally:
        numba.config.DISABLE_JIT = was_disabled
        _compiler_lock.release()


@contextlib.contextmanager
def _compiling() -> Iterator[None]:
    """The conditions under which a kernel is compiled, or loaded from disk."""
    with holding_interrupts(), _jit_enabled():
        # Compiling makes millions of objects, and each collection would visit them all.
        was_collecting = gc.isenabled()
        gc.disable()
        _this_thread.is_compiling = True
        _notice.start()
        try:
            yield
        finally:
            _notice.end()
            _this_thread.is_compiling = False
            if was_collecting:
                gc.collect(0)  # run llvmlite's finalizers now, while Ctrl-C is held back
                gc.enable()


def _before_pass() -> None:
    if _this_thread.is_compiling:  # not for the program's other uses of Numba
        _notice.check()
        deliver_interrupt()
        if _this_thread.stop is not None and _this_thread.stop[0]:
            raise KeyboardInterrupt  # Numba would take an ordinary exception for a typing error
