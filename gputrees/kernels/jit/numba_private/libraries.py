"""How a kernel's LLVM code is linked and optimized.

Numba would optimize and assemble each function with all its callees, and again at every level
above. Only an entry point's machine code ever runs, so here each function is tidied once, and only
the whole kernel is optimized.
"""

import functools
from types import SimpleNamespace
from typing import Any

from llvmlite import binding as llvm
from numba.core.cgutils import normalize_ir_text
from numba.core.codegen import JITCodeLibrary

_LINKED_AT_ONCE = 12


class CalleeLibrary(JITCodeLibrary):
    """One function's code, which is never assembled, and the libraries of those that it calls."""

    codegen = SimpleNamespace(set_env=lambda name, environment: None)

    def __init__(self, codegen: Any) -> None:
        super().__init__(codegen, "callee")
        self.modules: list[Any] = []

    def add_ir_module(self, module: Any) -> None:
        self.modules.append(llvm.parse_assembly(normalize_ir_text(str(module))))
        _tidy(self._codegen, self.modules[-1])
        for function in module.functions:  # without its cycles, the memory is free at once
            for block in function.blocks:
                block.instructions.clear()

    def finalize(self) -> None:
        self._finalized = True

    def _get_module_for_linking(self) -> Any:
        """For a caller that Numba compiles in its own way."""
        module = llvm.parse_assembly("")
        for function in _link(module, [self]):
            function.linkage = "linkonce_odr"
        return module


class KernelLibrary(JITCodeLibrary):
    """An entry point with all that it calls."""

    def __init__(self, codegen: Any) -> None:
        super().__init__(codegen, "kernel")
        self.enable_object_caching()

    def finalize(self) -> None:
        for function in _link(self._final_module, self._linking_libraries):
            # LLVM may now drop its unused arguments, so no other module must find it by its name.
            function.linkage, function.name = "internal", f"{function.name}.local"
            if not any(b"alwaysinline" in attributes for attributes in function.attributes):
                function.add_function_attribute("noinline")
        self._linking_libraries.clear()
        super().finalize()

    def _optimize_functions(self, module: Any) -> None:
        _tidy(self._codegen, module)

    def _optimize_final_module(self) -> None:
        module = self._final_module
        for function in _defined_functions(module):  # forests grow a tenth slower without this
            passes, builder = self._codegen._function_pass_manager()
            passes.run(function, builder)
        _inline(self._codegen, module)
        passes, builder = self._codegen._module_pass_manager()
        passes.run(module, builder)


class QuickKernelLibrary(KernelLibrary):
    """The same, with machine code that takes a tenth of the time to make."""

    def _optimize_final_module(self) -> None:
        _inline(self._codegen, self._final_module)

    def _finalize_specific(self) -> None:
        # Numba's engine would assemble it slowly, unless it is given an object as if from disk.
        machine_code = _quick_assembler(self._codegen).emit_object(self._final_module)
        self._set_compiled_object(machine_code)
        super()._finalize_specific()
        self._compiled_object = machine_code  # the engine took it, and the disk cache needs it


@functools.cache
def _quick_assembler(codegen: Any) -> Any:
    options = {"opt": 0}
    codegen._customize_tm_options(options)
    return llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(**options)


def _tidy(codegen: Any, module: Any) -> None:
    """Remove Numba's copies through the stack, which are two thirds of its code."""
    passes = llvm.ModulePassManager()
    passes.add_sroa_pass()
    passes.add_instruction_combine_pass()
    passes.add_simplify_cfg_pass()
    passes.run(module, codegen._pass_builder())


def _inline(codegen: Any, module: Any) -> None:
    passes = llvm.ModulePassManager()
    passes.add_always_inliner_pass()
    passes.add_global_dead_code_eliminate_pass()
    passes.run(module, codegen._pass_builder())
    _tidy(codegen, module)


def _defined_functions(module: Any) -> list[Any]:
    return [function for function in module.functions if not function.is_declaration]


def _link(module: Any, libraries: list[Any]) -> list[Any]:
    """Add `libraries` and all that they call to `module`, each once. Return our callees in it."""
    reached, parts = list(dict.fromkeys(libraries)), []
    for library in reached:
        if isinstance(library, CalleeLibrary):
            called = dict.fromkeys(library._linking_libraries)
            reached += [callee for callee in called if callee not in reached]
            parts += library.modules
    # In groups, because the linker reads the whole of its target each time.
    for start in range(0, len(parts), _LINKED_AT_ONCE):
        group = parts[start].clone()
        for part in parts[start + 1 : start + _LINKED_AT_ONCE]:
            group.link_in(part, preserve=True)
        module.link_in(group)
    # Numba's own libraries come last: the linker takes from them only what is already called.
    for library in reached:
        if not isinstance(library, CalleeLibrary):
            module.link_in(library._get_module_for_linking(), preserve=True)
    callees = (function for part in parts for function in _defined_functions(part))
    return [module.get_function(f.name) for f in callees if f.linkage == llvm.Linkage.external]
