"""Every name of Numba's that its documentation does not promise.

Each is checked when the package is imported, or before its first use. If a release of Numba lacks
one, a warning says what is lost, and the kernels are compiled without it and give the same results.
The exception is `_NEEDED_BY_INTRINSICS`, which intrinsics elsewhere also call on their `context`.
"""

import contextlib
import functools
import importlib
import inspect
import operator
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numba
import numpy as np

from gputrees.kernels.jit.cache import KernelFiles, cache_folders

# What the modules in this package take from each of Numba's.
_NEEDED_BY_COMPILERS = {
    "core.cgutils": "normalize_ir_text",
    "core.codegen": """JITCPUCodegen.set_env JITCPUCodegen._pass_builder
        JITCPUCodegen._function_pass_manager
        JITCPUCodegen._module_pass_manager JITCodeLibrary._finalized JITCodeLibrary.add_ir_module
        JITCodeLibrary._get_module_for_linking JITCodeLibrary._optimize_functions
        JITCodeLibrary._optimize_final_module JITCodeLibrary.enable_object_caching
        JITCodeLibrary._set_compiled_object JITCPUCodegen._customize_tm_options""",
    "core.dispatcher": "Dispatcher._compile_for_args Dispatcher.typeof_pyval",
    "core.compiler": "Compiler Flags.nrt Flags.forceinline",
    "core.compiler_machinery": "LoweringPass PassManager register_pass",
    "core.ir": "Arg Assign Const Expr.call Global",
    "core.ir_utils": "build_definitions",
    "core.registry": "cpu_target",
    "core.targetconfig": "ConfigStack.enter",
    "core.typed_passes": """InlineOverloads NativeLowering NoPythonBackend NopythonTypeInference
        PreLowerStripPhis._strip_phi_nodes""",
    "core.untyped_passes": """FixupArgs GenericRewrites IRProcessing ReconstructSSA
        RewriteSemanticConstants TranslateByteCode dead_branch_prune""",
    "core.utils": "OPERATORS_TO_BUILTINS",
    "np.arrayobj": "make_array",
}


@functools.cache
def _warn_once(name: str, loss: str) -> None:
    warnings.warn(
        f"Numba {numba.__version__} has no {name}, so {loss}. No result will be wrong. "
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


def _compiler(name: str) -> dict[str, Any]:
    """The options that choose one of `compilers`, or none if Numba lacks what they build on."""
    loss = "compiling takes longer"
    for module, names in _NEEDED_BY_COMPILERS.items():
        if _module_with(f"numba.{module}", tuple(names.split()), loss) is None:
            return {}
    parameters = inspect.signature(importlib.import_module("numba.core.compiler").Compiler)
    if list(parameters.parameters)[:3] != ["typingctx", "targetctx", "library"]:
        _warn_once("Compiler(typingctx, targetctx, library, ...)", loss)
        return {}
    compilers = importlib.import_module(f"{__name__}.compilers")
    return {"pipeline_class": getattr(compilers, name)}


WITHOUT_REFERENCE_COUNTS = _option("_nrt", False, "kernels run more slowly")
WITH_REFERENCE_COUNTS = _option("_nrt", True, "kernels run more slowly")
_WITHOUT_C_WRAPPER = _option("no_cfunc_wrapper", True, "compiling takes longer")
AS_CALLEE = _WITHOUT_C_WRAPPER | _compiler("CalleeCompiler")
AS_KERNEL = _WITHOUT_C_WRAPPER | _compiler("KernelCompiler")
AS_QUICK_KERNEL = _WITHOUT_C_WRAPPER | _compiler("QuickKernelCompiler")
HAS_TIERS = "pipeline_class" in AS_QUICK_KERNEL

_cgutils = _module_with(
    "numba.core.cgutils", ("do_boundscheck",), "NUMBA_BOUNDSCHECK does not cover vectors"
)


# Every intrinsic is written with these, so they alone have no substitute.
_NEEDED_BY_INTRINSICS = """cast get_constant get_data_type get_dummy_value get_value_type make_array
    make_constant_array make_tuple populate_array"""
_module_with(
    "numba.core.cpu",
    tuple(f"CPUContext.{name}" for name in _NEEDED_BY_INTRINSICS.split()),
    "kernels that are not on disk will fail to compile",
)


def array_fields(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    """An object with the `data`, `nitems` and `itemsize` of an array, as LLVM values."""
    return context.make_array(kind)(context, builder, value)


def emit_array(context: Any, builder: Any, kind: Any, data: Any, size: Any, itemsize: Any) -> Any:
    """A one-dimensional array of the type `kind` at the address `data`, which it does not own."""
    array = context.make_array(kind)(context, builder)
    extent = {"shape": [size], "strides": [itemsize], "itemsize": itemsize}
    context.populate_array(
        array, data=builder.bitcast(data, array.data.type), meminfo=None, **extent
    )
    return array._getvalue()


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
    caching = inspect.getmodule(type(no_cache))  # CUDA has its own
    if not _has_all(caching, ("_CacheLocator.ensure_cache_path",), loss):
        return
    try:
        with _without_folders(caching):
            dispatcher.enable_caching()
    except (RuntimeError, OSError):  # the kernel has no source file
        return
    cache = dispatcher._cache
    names = ("save_overload", "_index_key", "_impl.locator", "_cache_file.load", "_cache_file.save")
    if not _has_all(cache, (*names, "_cache_file._dump"), loss):
        dispatcher._cache = no_cache  # Numba's own files would outlive an edit to a callee
        return
    cache._impl.locator.ensure_cache_path = lambda: None
    files = KernelFiles(cache_folders(), dispatcher.py_func, source_digest)
    serialize, save_overload = cache._cache_file._dump, cache.save_overload

    def save_if_possible(signature: Any, compiled: Any) -> None:
        try:
            save_overload(signature, compiled)
        except OSError:  # such as a full disk; the kernel stays in memory
            return

    cache._cache_file.load = files.load
    cache._cache_file.save = lambda key, code: files.save(key, serialize(code))
    cache.save_overload = save_if_possible


@contextlib.contextmanager
def _without_folders(caching: Any) -> Iterator[None]:
    """Numba would refuse a cache that it cannot write to, and make folders that nothing uses."""
    locator = caching._CacheLocator
    original, locator.ensure_cache_path = locator.ensure_cache_path, lambda self: None
    try:
        yield
    finally:
        locator.ensure_cache_path = original


def load_without_compiler(dispatcher: Any) -> None:
    """Numba would import and register all that it can compile before it loads a CPU kernel.

    Machine code needs only its runtime, and compiling does the rest by itself.
    """
    cache, loss = dispatcher._cache, "loading kernels takes longer"
    runtime = _module_with("numba.core.runtime", ("rtsys.initialize",), loss)
    if runtime and hasattr(cache, "_cache_file") and _has_all(cache, ("_load_overload",), loss):

        def load(signature: Any, context: Any) -> Any:
            runtime.rtsys.initialize(context)
            return cache._load_overload(signature, context)

        cache.load_overload = load


def is_on_disk(dispatcher: Any, signature: tuple[Any, ...]) -> bool:
    """Whether compiling a CPU kernel would only load it."""
    cache = dispatcher._cache
    if not hasattr(cache, "_cache_file"):  # `keep_on_disk` gave up
        return False
    key = cache._index_key(signature, dispatcher.targetctx.codegen())
    return cache._cache_file.load(key) is not None


def signature_of(dispatcher: Any, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    """The types for which a call with these arguments would be compiled."""
    return tuple(map(dispatcher.typeof_pyval, arguments))


def wrap_compile(dispatcher: Any, wrap: Callable[[Any], Callable[..., Any]]) -> None:
    """Have a dispatcher compile, and load from disk, through `wrap` of its own method."""
    if _has_all(dispatcher, ("compile",), "compiling takes longer, and Ctrl-C waits for it"):
        dispatcher.compile = wrap(dispatcher.compile)


def call_on_miss(dispatcher: Any, choose: Callable[..., Callable[..., Any]]) -> None:
    """Where a dispatcher has no code for a call, have it run `choose(*arguments)(*arguments)`."""
    dispatcher._compile_for_args = choose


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


@functools.cache
def exposes_cuda_functions() -> bool:
    """Whether `signature_of` and `cuda_function` work for CUDA kernels."""
    loss = "CUDA kernels get only 48 KB of shared memory, and run more slowly"
    needed = {
        "dispatcher": "CUDADispatcher.typeof_pyval _Kernel.library _Kernel.shared_mem_per_block",
        "codegen": "CUDACodeLibrary.get_cufunc",
        "cudadrv.driver": "CudaPythonFunction.handle",
    }
    return all(
        _module_with(f"numba.cuda.{module}", tuple(names.split()), loss)
        for module, names in needed.items()
    )


def cuda_function(dispatcher: Any, signature: tuple[Any, ...]) -> tuple[Any, int]:
    """The driver's handle of a compiled kernel, and the bytes of shared memory that it declares."""
    compiled = dispatcher.compile(signature)
    return compiled.library.get_cufunc().handle, compiled.shared_mem_per_block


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
