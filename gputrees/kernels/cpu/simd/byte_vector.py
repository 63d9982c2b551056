"""A byte for each row of a tile, as one vector that stays in registers."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import models, register_model

from gputrees.kernels.cpu.processor import has_feature
from gputrees.kernels.cpu.simd.vector import instruction, pointer_to

_HAS_MASKS = has_feature("avx512bw")
TILE_ROWS = 512 if _HAS_MASKS else 256  # leaves half of the registers free
_VECTOR = ir.VectorType(ir.IntType(8), TILE_ROWS)


class _Bytes(types.Type):
    pass


@register_model(_Bytes)
class _BytesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Bytes) -> None:
        super().__init__(manager, kind, _VECTOR)


_BYTES = _Bytes("ByteVector")


def _repeated(context: Any, builder: Any, scalar: Any, dtype: Any = types.uint8) -> Any:
    value, index = context.cast(builder, *scalar, dtype), ir.IntType(32)
    first = builder.insert_element(
        ir.VectorType(value.type, TILE_ROWS)(ir.Undefined), value, index(0)
    )
    return builder.shuffle_vector(first, first, ir.VectorType(index, TILE_ROWS)(None))


def _address(context: Any, builder: Any, array: Any, start: Any = None) -> Any:
    start = start or (context.get_constant(types.intp, 0), types.intp)
    return pointer_to(context, builder, array, start, TILE_ROWS)


def _call(builder: Any, name: str, a: Any, b: Any) -> Any:
    name = f"llvm.{name}.v{TILE_ROWS}{a.type.element}"
    function = builder.module.declare_intrinsic(name, fnty=ir.FunctionType(a.type, [a.type] * 2))
    return builder.call(function, [a, b])


def _raise_where(builder: Any, state: Any, condition: Any, least: Any) -> Any:
    if _HAS_MASKS:
        return builder.select(condition, _call(builder, "umax", state, least), state)
    return _call(builder, "umax", state, builder.select(condition, least, _VECTOR(None)))


@instruction(lambda: _BYTES)
def zeros(context: Any, builder: Any) -> Any:
    """A state of 0 for each row."""
    return _VECTOR(None)


@instruction(lambda array: _BYTES)
def load(context: Any, builder: Any, array: Any) -> Any:
    """Each row's state, from `array[row]`."""
    return builder.load(_address(context, builder, array), align=1)


@instruction(lambda array, state: types.none)
def store(context: Any, builder: Any, array: Any, state: Any) -> None:
    """Write each row's state to `array[row]`."""
    builder.store(state[0], _address(context, builder, array), align=1)


@instruction(lambda state, amount: _BYTES)
def subtract(context: Any, builder: Any, state: Any, amount: Any) -> Any:
    """Take `amount` off each state, wrapping round."""
    return builder.sub(state[0], _repeated(context, builder, amount))


@instruction(lambda state, array, start, threshold, least: _BYTES)
def raise_above(
    context: Any, builder: Any, state: Any, array: Any, start: Any, threshold: Any, least: Any
) -> Any:
    """Raise the state to `least` where the signed `array[start + row]` is above the threshold."""
    values = builder.load(_address(context, builder, array, start), align=1)
    is_above = builder.icmp_signed(">", values, _repeated(context, builder, threshold))
    return _raise_where(builder, state[0], is_above, _repeated(context, builder, least))


@instruction(lambda state, array, start, bits, least: _BYTES)
def raise_any(
    context: Any, builder: Any, state: Any, array: Any, start: Any, bits: Any, least: Any
) -> Any:
    """Raise the state to `least` where `array[start + row]` has any of the `bits`."""
    values = builder.load(_address(context, builder, array, start), align=1)
    common = builder.and_(values, _repeated(context, builder, bits))
    has_any = builder.icmp_unsigned("!=", common, _VECTOR(None))
    return _raise_where(builder, state[0], has_any, _repeated(context, builder, least))


@instruction(lambda array, start: types.int64)
def zero_bits(context: Any, builder: Any, array: Any, start: Any) -> Any:
    """A bit for each of 64 bytes that is zero."""
    values = builder.load(pointer_to(context, builder, array, start, 64), align=1)
    return builder.bitcast(builder.icmp_unsigned("==", values, values.type(None)), ir.IntType(64))


@instruction(lambda bins, first, zero_highest, zero_lowest: types.none)
def narrow(
    context: Any, builder: Any, bins: Any, first: Any, zero_highest: Any, zero_lowest: Any
) -> None:
    """Write the uint16 `bins[row]` as signed bytes, from -128 for `first`, and clipped.

    Bin 0 is the highest in one array, and the lowest in the other.
    """
    wide = builder.load(_address(context, builder, bins), align=1)
    counted = _call(builder, "usub.sat", wide, _repeated(context, builder, first, types.uint16))
    clipped = builder.trunc(_call(builder, "umin", counted, wide.type([255] * TILE_ROWS)), _VECTOR)
    signed = builder.xor(clipped, _VECTOR([128] * TILE_ROWS))
    is_zero = builder.icmp_unsigned("==", wide, wide.type(None))
    raised = builder.select(is_zero, _VECTOR([127] * TILE_ROWS), signed)
    builder.store(raised, _address(context, builder, zero_highest), align=1)
    builder.store(signed, _address(context, builder, zero_lowest), align=1)
