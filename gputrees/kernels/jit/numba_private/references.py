"""A kernel's large named tuples, passed between its functions by address.

Numba passes a tuple as all of its scalars, and copies them at each assignment. A context holds
hundreds, so most of the code that it gave LLVM only moved them about. Kernels need no change: a
reference has the fields of its tuple.
"""

import functools
import hashlib
from typing import Any

from llvmlite import ir
from numba import types
from numba.core.registry import cpu_target
from numba.extending import (
    intrinsic,
    lower_builtin,
    lower_getattr_generic,
    models,
    register_model,
)

from gputrees.kernels.layout.arrays import ceil_div

_BYTE, _INT64 = ir.IntType(8), ir.IntType(64)
_ADDRESS = _BYTE.as_pointer()
_ALIGNMENT = 8
_LEAST_BYTES = 128  # smaller tuples stay values, as those that kernels make are


class TupleReference(types.NamedTuple):
    """The type of the address of a named tuple's fields, which never change."""

    def __init__(self, value_type: Any) -> None:
        self.value_type = value_type
        super().__init__(tuple(map(passed_as, value_type.types)), value_type.instance_class)
        digest = hashlib.sha256(value_type.name.encode()).hexdigest()
        self.name = f"{self.instance_class.__name__}@{digest[:12]}"  # it is part of every symbol

    def __hash__(self) -> int:
        return hash(self.name)


@register_model(TupleReference)
class _ReferenceModel(models.PrimitiveModel):
    def __init__(self, manager: Any, reference: TupleReference) -> None:
        super().__init__(manager, reference, _ADDRESS)

    def from_argument(self, builder: Any, value: Any) -> Any:
        if isinstance(value, ir.Argument):  # so that a load can move out of a loop's branch
            value.attributes.dereferenceable = _size_of(self.fe_type.value_type)
            value.attributes.align = _ALIGNMENT
        return value


@functools.cache
def passed_as(kind: Any) -> Any:
    """The type that a kernel's argument has inside the kernel."""
    is_large = type(kind) is types.NamedTuple and _size_of(kind) >= _LEAST_BYTES
    return TupleReference(kind) if is_large else kind


@functools.cache
def _size_of(kind: Any) -> int:
    """In bytes, with each field of a named tuple aligned."""
    if type(kind) is types.NamedTuple:
        return sum(map(_size_of, kind.types))
    size = size_in_bytes(cpu_target.target_context.get_value_type(kind))
    return ceil_div(size, _ALIGNMENT) * _ALIGNMENT


@functools.cache
def size_in_bytes(llvm_type: Any) -> int:
    """Remembered, because llvmlite parses a module to find it."""
    return cpu_target.target_context.get_abi_sizeof(llvm_type)


def _field_address(builder: Any, address: Any, reference: TupleReference, index: int) -> Any:
    offset = sum(map(_size_of, reference.value_type.types[:index]))
    return builder.gep(address, [_INT64(offset)], inbounds=True)


def _store_fields(builder: Any, address: Any, reference: TupleReference, value: Any) -> None:
    for index, kind in enumerate(reference.types):
        field = builder.extract_value(value, index)
        place = _field_address(builder, address, reference, index)
        if isinstance(kind, TupleReference):
            _store_fields(builder, place, kind, field)
        else:
            builder.store(field, builder.bitcast(place, field.type.as_pointer()), _ALIGNMENT)


@intrinsic
def reference_to(typing_context: Any, value_type: Any) -> Any:
    """Copy a named tuple to the kernel's stack, and return its reference."""
    reference = passed_as(value_type)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        # The fields are constant only for the length of one call.
        builder.function.attributes.discard("alwaysinline")
        builder.function.attributes.add("noinline")
        n_bytes = _size_of(value_type)
        with builder.goto_entry_block():
            words, slot = builder.alloca(_INT64, n_bytes // 8), builder.alloca(_ADDRESS)
        address = builder.bitcast(words, _ADDRESS)
        _store_fields(builder, address, reference, arguments[0])
        # Loads of fields are marked constant, so LLVM could move them above these stores. They
        # cannot pass an address that seems to be computed here, from memory.
        builder.store(address, slot)
        builder.asm(ir.FunctionType(ir.VoidType(), [slot.type]), "", "r,~{memory}", [slot], True)
        opaque = builder.load(slot)
        opaque.set_metadata("dereferenceable", builder.module.add_metadata([_INT64(n_bytes)]))
        opaque.set_metadata("align", builder.module.add_metadata([_INT64(_ALIGNMENT)]))
        return opaque

    return reference(value_type), emit


def _load_field(
    context: Any, builder: Any, reference: TupleReference, address: Any, index: int
) -> Any:
    kind, place = reference.types[index], _field_address(builder, address, reference, index)
    if isinstance(kind, TupleReference):
        return place
    pointer = builder.bitcast(place, context.get_value_type(kind).as_pointer())
    field = builder.load(pointer, align=_ALIGNMENT)
    # Unlike `invariant.load`, this mark survives when LLVM splits the load of an array's fields.
    add = builder.module.add_metadata
    constant = add(["field", add(["gputrees"]), _INT64(0)])
    field.set_metadata("tbaa", add([constant, constant, _INT64(0), _INT64(1)]))
    if context.enable_nrt:
        context.nrt.incref(builder, kind, field)
    return field


@lower_getattr_generic(TupleReference)
def _field_by_name(context: Any, builder: Any, reference: Any, address: Any, name: str) -> Any:
    return _load_field(context, builder, reference, address, reference.fields.index(name))


@lower_builtin("static_getitem", TupleReference, types.IntegerLiteral)
def _field_by_position(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    reference, (address, index) = signature.args[0], arguments
    return _load_field(context, builder, reference, address, range(reference.count)[index])
