"""Numba's compiler, without the work that kernels do not need.

A large kernel reaches some two hundred small functions, so the fixed cost of each is most of the
time that it takes to compile.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any

from numba import types
from numba.core import ir, typed_passes, untyped_passes
from numba.core.compiler import Compiler, Flags
from numba.core.compiler_machinery import LoweringPass, PassManager, register_pass
from numba.core.ir_utils import build_definitions
from numba.core.targetconfig import ConfigStack
from numba.core.utils import OPERATORS_TO_BUILTINS

from gputrees.kernels.jit.numba_private.arrays import arrays_read_in_place
from gputrees.kernels.jit.numba_private.libraries import (
    CalleeLibrary,
    KernelLibrary,
    QuickKernelLibrary,
)
from gputrees.kernels.jit.numba_private.references import passed_as, reference_to, size_in_bytes


class _SharedFlags(Flags):
    """Numba compiles a callee again for each caller's flags, unless all callers show it these."""

    __hash__ = object.__hash__


_SHARED_FLAGS = _SharedFlags()
_SHARED_FLAGS.nrt, _SHARED_FLAGS.forceinline = False, True  # Numba's own callees inherit them


class _RememberedTyping:
    """Numba's typing context, which would try dozens of templates again for each `a + b`."""

    def __init__(self, context: Any) -> None:
        self._context = context
        self._resolve_operator = functools.cache(
            lambda function, arguments: context.resolve_function_type(function, arguments, {})
        )
        self.resolve_getattr = functools.cache(context.resolve_getattr)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)

    def resolve_function_type(self, function: Any, arguments: Any, keywords: Any) -> Any:
        # Typing any other call also notes which implementation to use, and CUDA's overwrites that.
        if getattr(function, "typing_key", None) in OPERATORS_TO_BUILTINS and len(arguments) == 2:
            return self._resolve_operator(function, tuple(arguments))
        return self._context.resolve_function_type(function, arguments, keywords)


_remembered_typing = functools.cache(_RememberedTyping)


def _pass_by_reference(state: Any) -> None:
    """Rewrite `name = argument` to `name = reference_to(argument)` for the large named tuples."""
    if not isinstance(state.library, KernelLibrary):
        return  # a callee is given references already
    block = state.func_ir.blocks[min(state.func_ir.blocks)]
    for assign in list(block.find_insts(ir.Assign)):
        value, loc = assign.value, assign.loc
        if isinstance(value, ir.Arg) and passed_as(kind := state.args[value.index]) != kind:
            argument, function = (block.scope.make_temp(loc) for _ in range(2))
            position = block.body.index(assign)
            block.body[position : position + 1] = [
                ir.Assign(value, argument, loc),
                ir.Assign(ir.Global("reference_to", reference_to, loc), function, loc),
                ir.Assign(ir.Expr.call(function, [argument], (), loc), assign.target, loc),
            ]
    state.func_ir._definitions = build_definitions(state.func_ir.blocks)


def _settle_tests_for_none(state: Any) -> None:
    """Make `x is None` a constant where `x` is given. Numba does so only where it is None."""
    definitions = state.func_ir._definitions

    def is_given(variable: ir.Var) -> bool:
        value, *others = definitions[variable.name]
        may_be_none = types.NoneType | types.Optional | types.Omitted
        is_argument = isinstance(value, ir.Arg) and not others
        return is_argument and not isinstance(state.args[value.index], may_be_none)

    def is_none(variable: ir.Var) -> bool:
        return all(isinstance(v, ir.Const) and v.value is None for v in definitions[variable.name])

    for block in state.func_ir.blocks.values():
        for assign in block.find_insts(ir.Assign):
            test = assign.value
            if not (isinstance(test, ir.Expr) and test.op == "binop"):
                continue
            if (
                test.fn in (operator.is_, operator.is_not)
                and is_given(test.lhs)
                and is_none(test.rhs)
            ):
                assign.value = ir.Const(test.fn is operator.is_not, assign.loc)
    state.func_ir._definitions = build_definitions(state.func_ir.blocks)


def _prune_branches(state: Any) -> None:
    untyped_passes.dead_branch_prune(state.func_ir, state.args)


def _lower(state: Any) -> None:
    context = state.targetctx  # this function's own copy
    context.refresh()  # for what typing has defined; Numba would again at each failed look-up
    context.refresh, context.get_abi_sizeof = lambda: None, size_in_bytes
    with arrays_read_in_place():
        typed_passes.NativeLowering().run_pass(state)


def _forget_typing(state: Any) -> None:
    """Callers need none of the function's IR, and the garbage collector is slow to free it."""
    state.cr.fndesc.typemap = state.cr.fndesc.calltypes = None
    state.typemap = state.calltypes = None
    for block in state.func_ir.blocks.values():
        block.body.clear()
    state.func_ir._definitions.clear()


def _strip_phis(state: Any) -> None:
    state.func_ir = typed_passes.PreLowerStripPhis()._strip_phi_nodes(state.func_ir)
    state.func_ir._definitions = build_definitions(state.func_ir.blocks)


def _one_pass(name: str, *steps: Callable[[Any], Any]) -> type:
    """Steps that are spared the analysis of lifetimes which Numba repeats after each pass."""

    @register_pass(mutates_CFG=False, analysis_only=False)
    class Steps(LoweringPass):
        _name = f"gputrees_{name}"

        def __init__(self) -> None:
            super().__init__()

        def run_pass(self, state: Any) -> bool:
            with ConfigStack().enter(_SHARED_FLAGS):
                for step in steps:
                    step(state)
            return True

    return Steps


_PASS_BY_REFERENCE = _one_pass("pass_by_reference", _pass_by_reference)
# These two are all that a function needs if it has no closures, `with` blocks or reference counts.
_TYPING = _one_pass(
    "typing",
    untyped_passes.TranslateByteCode().run_pass,
    untyped_passes.FixupArgs().run_pass,
    _settle_tests_for_none,
    _pass_by_reference,
    untyped_passes.RewriteSemanticConstants().run_pass,
    _prune_branches,
    untyped_passes.GenericRewrites().run_pass,
    untyped_passes.ReconstructSSA().run_pass,
    _prune_branches,
    typed_passes.NopythonTypeInference().run_pass,
)
_LOWERING = _one_pass(
    "lowering",
    _strip_phis,
    typed_passes.InlineOverloads().run_pass,
    _lower,
    typed_passes.NoPythonBackend().run_pass,
    _forget_typing,
)


class _Compiler(Compiler):
    library_class: Any

    def __init__(self, typingctx: Any, targetctx: Any, library: Any, *rest: Any) -> None:
        super().__init__(typingctx, targetctx, self.library_class(targetctx.codegen()), *rest)

    def define_pipelines(self) -> list[Any]:
        if self.state.flags.nrt:
            (pipeline,) = super().define_pipelines()
            pipeline.add_pass_after(_PASS_BY_REFERENCE, untyped_passes.IRProcessing)
        else:
            self.state.typingctx = _remembered_typing(self.state.typingctx)
            pipeline = PassManager("nopython")
            pipeline.add_pass(_TYPING)
            pipeline.add_pass(_LOWERING)
        pipeline.finalize()
        return [pipeline]


class CalleeCompiler(_Compiler):
    """For a function that only kernels call."""

    library_class = CalleeLibrary


class KernelCompiler(_Compiler):
    """For an entry point."""

    library_class = KernelLibrary


class QuickKernelCompiler(_Compiler):
    """For an entry point that is not optimized."""

    library_class = QuickKernelLibrary
