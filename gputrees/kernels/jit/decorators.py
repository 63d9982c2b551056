"""How kernels and rules are compiled, and how compiled code is kept on disk."""

import contextlib
import functools
import gc
import hashlib
import signal
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.extending import register_jitable

from gputrees.kernels.jit.numba_private import CalleeCompiler

Function = TypeVar("Function", bound=Callable[..., Any])

# Hot kernels never allocate, so they can do without Numba's atomic reference counts.
_OPTIONS = {"error_model": "numpy", "_nrt": False}


def inline_function(function: Function) -> Function:
    """Make `function` callable from CPU kernels, CUDA kernels and plain Python."""
    compile_ = register_jitable(forceinline=True, pipeline_class=CalleeCompiler, **_OPTIONS)
    return cast(Function, compile_(function))


def noinline_function(function: Function) -> Function:
    """As `inline_function`, for a long loop that needs all the registers, or code that seldom
    runs.
    """
    # Left unsaid, `forceinline` would be inherited from the caller.
    compile_ = register_jitable(forceinline=False, pipeline_class=CalleeCompiler, **_OPTIONS)
    return cast(Function, compile_(function))


def allocating_function(function: Function) -> Function:
    """As `noinline_function`, for CPU code that makes arrays of its own."""
    options = _OPTIONS | {"_nrt": True}
    return cast(Function, register_jitable(forceinline=False, **options)(function))


def cpu_kernel(function: Function) -> Function:
    """Compile an entry point that releases the GIL."""
    dispatcher = numba.njit(nogil=True, no_cfunc_wrapper=True, **_OPTIONS)(function)
    return cast(Function, cached(dispatcher))


def allocating_kernel(function: Function) -> Function:
    """Compile an entry point that makes arrays or lists of its own.

    Numba runs Python code to hand those over, and a KeyboardInterrupt raised there comes out as a
    SystemError. Ctrl-C is therefore held back until the call has returned.

    It must not call an `inline_function` function that returns an array: it would release a
    reference that the other never took.
    """
    dispatcher = cached(numba.njit(nogil=True, error_model="numpy")(function))

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        is_main = threading.current_thread() is threading.main_thread()
        handler = signal.getsignal(signal.SIGINT) if is_main else None
        if not callable(handler) or not dispatcher.overloads:  # compiling must stay interruptible
            return dispatcher(*arguments)
        held: list[tuple[int, Any]] = []
        signal.signal(signal.SIGINT, lambda *received: held.append(received))
        try:
            return dispatcher(*arguments)
        finally:
            signal.signal(signal.SIGINT, handler)
            if held:
                handler(*held[0])

    return cast(Function, call)


def cached(dispatcher: Any) -> Any:
    """Keep a kernel's machine code on disk until any file of this package changes.

    Numba would watch only the kernel's own file, and so miss an edited rule.
    """
    with contextlib.suppress(RuntimeError):  # no writable folder: compile in each process
        dispatcher.enable_caching()
        files = dispatcher._cache._cache_file
        files._source_stamp, files.save = _source_digest(), functools.partial(_save, files)
    load, compile_ = dispatcher._cache.load_overload, dispatcher.compile

    def load_or_announce(*key: Any) -> Any:
        if (found := load(*key)) is None:
            _announce_compiling()
        return found

    def compile_without_collecting(signature: Any) -> Any:
        """Compiling makes millions of objects, and each collection would visit them all."""
        was_enabled = gc.isenabled()
        gc.disable()
        try:
            return compile_(signature)
        finally:
            if was_enabled:
                gc.enable()

    dispatcher._cache.load_overload = load_or_announce
    dispatcher.compile = compile_without_collecting
    return dispatcher


def _save(files: Any, key: Any, code: Any) -> None:
    """Numba would number the files, and list one before writing it. Two processes that compile at
    once could then give one number to two signatures, or load the code of an older version.
    """
    digest = hashlib.sha256(f"{key!r} {numba.config.BOUNDSCHECK}".encode()).hexdigest()
    name = files._data_name(int(digest[:15], 16))
    files._save_data(name, code)
    files._save_index(files._load_index() | {key: name})


@functools.cache
def _announce_compiling() -> None:
    if sys.stderr and sys.stderr.isatty():
        print(
            "gputrees is compiling its kernels. Later runs will load them from disk.",
            file=sys.stderr,
        )


@functools.cache
def _source_digest() -> str:
    digest = hashlib.sha256(f"boundscheck={numba.config.BOUNDSCHECK}".encode())
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()
