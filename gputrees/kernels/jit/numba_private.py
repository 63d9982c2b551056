"""Every name of Numba's that its documentation does not promise.

Each is checked when the package is imported. If a release of Numba lacks one, a warning says what
is lost, and the kernels are compiled without it and give the same results.
"""

import functools
import importlib
import inspect
import operator
import warnings
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numba
import numpy as np

from gputrees.kernels.jit.cache import KernelFiles


@functools.cache
def _warn_once(name: str, loss: str) -> None:
    warnings.warn(
        f"Numba {numba.__version__} has no {name}, so {loss}. Results are not affected. "
        "A newer gputrees or an older Numba avoids this.",
        RuntimeWarning,
        stacklevel=1,
    )


def _has_all(owner: Any, names: tuple[str, ...], loss: str) -> bool:
    """Whether `owner` has each dotted name. If not, warn of the `loss`."""
    for name in names:
        try:
            operator.attrgetter(name)(owner)
        except AttributeError:
            _warn_once(name, loss)
            return False
    return True


def _module_with(module_name: str, names: tuple[str, ...], loss: str) -> Any:
    """The module, if it exists and has each dotted name. If not, warn of the `loss`."""
    try:
        module = importlib.import_module(module_name)
    except ImportError:
        _warn_once(module_name, loss)
        return None
    return module if _has_all(module, names, loss) else None


def _option(name: str, value: bool, loss: str) -> dict[str, Any]:
    """A compile option, or none if Numba does not know it."""
    is_known = _module_with("numba.core.cpu", (f"CPUTargetOptions.{name}",), loss)
    return {name: value} if is_known else {}


def _callee_pipeline() -> dict[str, Any]:
    """The option that chooses a cheaper compiler for functions that only kernels call.

    Numba would optimise and assemble each of them, with all its callees, and then again at every
    level above. Only the entry point's machine code ever runs, so only that is made.
    """
    loss = "compiling takes longer"
    replaced = ("codegen", "_finalized", "_optimize_final_module", "_finalize_final_module")
    codegen = _module_with(
        "numba.core.codegen",
        ("JITCPUCodegen.set_env", *(f"JITCodeLibrary.{name}" for name in replaced)),
        loss,
    )
    compiler = _module_with("numba.core.compiler", ("Compiler",), loss)
    if codegen is None or compiler is None:
        return {}
    parameters = list(inspect.signature(compiler.Compiler).parameters)
    if parameters[:3] != ["typingctx", "targetctx", "library"]:
        _warn_once("Compiler(typingctx, targetctx, library, ...)", loss)
        return {}

    class LinkOnlyLibrary(codegen.JITCodeLibrary):  # type: ignore[name-defined]
        codegen = SimpleNamespace(set_env=lambda name, environment: None)

        def _optimize_final_module(self) -> None:
            pass

        def _finalize_final_module(self) -> None:
            self._finalized = True

    class CalleeCompiler(compiler.Compiler):  # type: ignore[name-defined]
        def __init__(self, typingctx: Any, targetctx: Any, library: Any, *rest: Any) -> None:
            library = LinkOnlyLibrary(targetctx.codegen(), "callee")
            super().__init__(typingctx, targetctx, library, *rest)

    return {"pipeline_class": CalleeCompiler}


WITHOUT_REFERENCE_COUNTS = _option("_nrt", False, "kernels run more slowly")
WITH_REFERENCE_COUNTS = _option("_nrt", True, "kernels run more slowly")
WITHOUT_C_WRAPPER = _option("no_cfunc_wrapper", True, "compiling takes longer")
CALLEE_PIPELINE = _callee_pipeline()

_cgutils = _module_with(
    "numba.core.cgutils", ("do_boundscheck",), "NUMBA_BOUNDSCHECK does not cover vectors"
)


def emit_bounds_check(context: Any, builder: Any, start: Any, count: int, length: Any) -> None:
    """Under `NUMBA_BOUNDSCHECK`, emit code that checks `count` positions from `start` on."""
    if _cgutils is not None and numba.config.BOUNDSCHECK:
        for index in (start, builder.add(start, start.type(count - 1))):
            _cgutils.do_boundscheck(context, builder, index, length)


def keep_on_disk(dispatcher: Any, source_digest: bytes) -> None:
    """Turn on a kernel's disk cache, with `KernelFiles` in place of Numba's files."""
    loss = "each process compiles the kernels again"
    if not _has_all(dispatcher, ("_cache", "enable_caching"), loss):
        return
    no_cache = dispatcher._cache
    try:
        dispatcher.enable_caching()
    except (RuntimeError, OSError):  # no folder is writable
        return
    cache = dispatcher._cache
    names = ("cache_path", "save_overload", "_cache_file.load", "_cache_file.save")
    if not _has_all(cache, (*names, "_cache_file._dump"), loss):
        dispatcher._cache = no_cache  # Numba's own files would outlive an edit to a callee
        return
    files = KernelFiles(cache.cache_path, dispatcher.py_func, source_digest)
    serialize, save_overload = cache._cache_file._dump, cache.save_overload

    def save_if_possible(signature: Any, compiled: Any) -> None:
        try:
            save_overload(signature, compiled)
        except OSError:  # such as a full disk; the kernel stays in memory
            return

    cache._cache_file.load = files.load
    cache._cache_file.save = lambda key, code: files.save(key, serialize(code))
    cache.save_overload = save_if_possible


@functools.cache
def call_before_each_pass(callback: Callable[[], None], *, on_cuda: bool) -> None:
    """From now on, call `callback` whenever the CPU's or the CUDA compiler starts a pass."""
    module, prefix = ("numba.cuda", "numba-cuda") if on_cuda else ("numba", "numba")
    loss = "Ctrl-C waits until a kernel is compiled"
    if (events := _module_with(f"{module}.core.event", ("Listener", "register"), loss)) is None:
        return

    class PassListener(events.Listener):  # type: ignore[name-defined]
        def on_start(self, event: Any) -> None:
            callback()

        def on_end(self, event: Any) -> None:
            pass

    try:
        events.register(f"{prefix}:run_pass", PassListener())
    except ValueError:
        _warn_once(f"event {prefix}:run_pass", loss)


def import_numba_cuda() -> Any:
    """`numba.cuda`, with its `extending` and `libdevice`. It needs neither CuPy nor a driver."""
    importlib.import_module("numba_cuda")  # without it, `numba.cuda` is an older built-in target
    # numba-cuda 0.30 registers np.row_stack, which NumPy 2.5 removed. The name is lent to it while
    # the module that does so is imported.
    lacks_row_stack = not hasattr(np, "row_stack")
    if lacks_row_stack:
        vars(np)["row_stack"] = lambda arrays: np.vstack(arrays)
    try:
        for module in ("extending", "libdevice"):
            importlib.import_module(f"numba.cuda.{module}")
        if lacks_row_stack:
            _module_with("numba.cuda.np.arrayobj", (), "np.row_stack cannot be lent to it")
    finally:
        if lacks_row_stack:
            del vars(np)["row_stack"]
    return importlib.import_module("numba.cuda")
