"""A byte for each row of a block, in eight pieces that stay in registers.

As one long vector, LLVM would load all of an operand before using any of it, and spill.
"""

from collections.abc import Callable, Iterable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import models, register_model

from gputrees.kernels.cpu.processor import has_feature
from gputrees.kernels.cpu.simd.vector import instruction, pointer_to

_HAS_MASKS = has_feature("avx512bw")
_PIECE_ROWS, _N_PIECES = 64 if _HAS_MASKS else 32, 8
BLOCK_ROWS = _PIECE_ROWS * _N_PIECES
_PIECE = ir.VectorType(ir.IntType(8), _PIECE_ROWS)
_PIECES = ir.ArrayType(_PIECE, _N_PIECES)


class _Bytes(types.Type):
    pass


@register_model(_Bytes)
class _BytesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Bytes) -> None:
        super().__init__(manager, kind, _PIECES)


_BYTES = _Bytes("ByteVector")


def _split(builder: Any, state: Any) -> Iterable[Any]:
    return (builder.extract_value(state[0], number) for number in range(_N_PIECES))


def _joined(builder: Any, pieces: Iterable[Any]) -> Any:
    whole = _PIECES(ir.Undefined)
    for number, piece in enumerate(pieces):
        whole = builder.insert_value(whole, piece, number)
    return whole


def _addresses(context: Any, builder: Any, array: Any, start: Any = None) -> Iterable[Any]:
    """Of each piece of `array[start + row]`."""
    first = context.cast(builder, *start, types.intp) if start else ir.IntType(64)(0)
    for row in range(0, BLOCK_ROWS, _PIECE_ROWS):
        index = builder.add(first, first.type(row)), types.intp
        yield pointer_to(context, builder, array, index, _PIECE_ROWS)


def _loaded(context: Any, builder: Any, array: Any, start: Any = None) -> Iterable[Any]:
    return (builder.load(piece, align=1) for piece in _addresses(context, builder, array, start))


def _repeated(context: Any, builder: Any, scalar: Any, dtype: Any = types.uint8) -> Any:
    value, index = context.cast(builder, *scalar, dtype), ir.IntType(32)
    lanes = ir.VectorType(value.type, _PIECE_ROWS)
    first = builder.insert_element(lanes(ir.Undefined), value, index(0))
    return builder.shuffle_vector(first, first, ir.VectorType(index, _PIECE_ROWS)(None))


def _call(builder: Any, name: str, a: Any, b: Any) -> Any:
    name = f"llvm.{name}.v{_PIECE_ROWS}{a.type.element}"
    function = builder.module.declare_intrinsic(name, fnty=ir.FunctionType(a.type, [a.type] * 2))
    return builder.call(function, [a, b])


def _raise_where(
    builder: Any, state: Any, values: Iterable[Any], test: Callable[[Any], Any], least: Any
) -> Any:
    def raised(piece: Any, condition: Any) -> Any:
        if _HAS_MASKS:
            return builder.select(condition, _call(builder, "umax", piece, least), piece)
        # A minimum, where LLVM would turn an `and` into a blend of bytes, which is slower.
        chosen = _call(builder, "umin", builder.sext(condition, _PIECE), least)
        return _call(builder, "umax", piece, chosen)

    return _joined(builder, map(raised, _split(builder, state), map(test, values)))


@instruction(lambda: _BYTES)
def zeros(context: Any, builder: Any) -> Any:
    """A state of 0 for each row."""
    return _PIECES(None)


@instruction(lambda array: _BYTES)
def load(context: Any, builder: Any, array: Any) -> Any:
    """Each row's state, from `array[row]`."""
    return _joined(builder, _loaded(context, builder, array))


@instruction(lambda array, state: types.none)
def store(context: Any, builder: Any, array: Any, state: Any) -> None:
    """Write each row's state to `array[row]`."""
    addresses = _addresses(context, builder, array)
    for piece, address in zip(_split(builder, state), addresses, strict=True):
        builder.store(piece, address, align=1)


@instruction(lambda state, amount: _BYTES)
def subtract(context: Any, builder: Any, state: Any, amount: Any) -> Any:
    """Take `amount` off each state, wrapping round."""
    amounts = _repeated(context, builder, amount)
    return _joined(builder, (builder.sub(piece, amounts) for piece in _split(builder, state)))


@instruction(lambda state, array, start, threshold, least: _BYTES)
def raise_above(
    context: Any, builder: Any, state: Any, array: Any, start: Any, threshold: Any, least: Any
) -> Any:
    """Raise the state to `least` where the signed `array[start + row]` is above the threshold."""
    threshold, least = (_repeated(context, builder, byte) for byte in (threshold, least))

    def is_above(values: Any) -> Any:
        return builder.icmp_signed(">", values, threshold)

    return _raise_where(builder, state, _loaded(context, builder, array, start), is_above, least)


@instruction(lambda state, array, start, bits, least: _BYTES)
def raise_any(
    context: Any, builder: Any, state: Any, array: Any, start: Any, bits: Any, least: Any
) -> Any:
    """Raise the state to `least` where `array[start + row]` has any of the `bits`."""
    bits, least = (_repeated(context, builder, byte) for byte in (bits, least))

    def has_any(values: Any) -> Any:
        return builder.icmp_unsigned("!=", builder.and_(values, bits), _PIECE(None))

    return _raise_where(builder, state, _loaded(context, builder, array, start), has_any, least)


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
    first = _repeated(context, builder, first, types.uint16)
    targets = (_addresses(context, builder, array) for array in (zero_highest, zero_lowest))
    for wide, highest, lowest in zip(_loaded(context, builder, bins), *targets, strict=True):
        counted = _call(builder, "usub.sat", wide, first)
        clipped = _call(builder, "umin", counted, wide.type([255] * _PIECE_ROWS))
        signed = builder.xor(builder.trunc(clipped, _PIECE), _PIECE([128] * _PIECE_ROWS))
        is_zero = builder.icmp_unsigned("==", wide, wide.type(None))
        builder.store(
            builder.select(is_zero, _PIECE([127] * _PIECE_ROWS), signed), highest, align=1
        )
        builder.store(signed, lowest, align=1)
