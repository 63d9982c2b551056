"""A byte for each row of a row block, as one vector that stays in registers."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import models, register_model

from gputrees.kernels.cpu.simd.vector import instruction, pointer_to

TILE_ROWS = 512
_VECTOR = ir.VectorType(ir.IntType(8), TILE_ROWS)


class _Bytes(types.Type):
    pass


@register_model(_Bytes)
class _BytesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Bytes) -> None:
        super().__init__(manager, kind, _VECTOR)


_BYTES = _Bytes("ByteVector")


def _repeated(context: Any, builder: Any, scalar: Any, dtype: Any) -> Any:
    value, index = context.cast(builder, *scalar, dtype), ir.IntType(32)
    first = builder.insert_element(
        ir.VectorType(value.type, TILE_ROWS)(ir.Undefined), value, index(0)
    )
    return builder.shuffle_vector(first, first, ir.VectorType(index, TILE_ROWS)(None))


@instruction(lambda: _BYTES)
def zeros(context: Any, builder: Any) -> Any:
    """A state of 0 for each row."""
    return _VECTOR(None)


@instruction(lambda state, binned, start, move: _BYTES)
def move_if_above(
    context: Any, builder: Any, state: Any, binned: Any, start: Any, move: Any
) -> Any:
    """One step of every row's state, from `binned[start + row]`.

    `move` is (threshold, least, shift): raise the state to `least` where the bin is above the
    threshold, then take `shift` off everywhere.
    """
    threshold, least, shift = ((builder.extract_value(move[0], i), move[1][i]) for i in range(3))
    row_bins = builder.load(pointer_to(context, builder, binned, start, TILE_ROWS), align=1)
    above = builder.icmp_unsigned(
        ">", row_bins, _repeated(context, builder, threshold, binned[1].dtype)
    )
    least, shift = (_repeated(context, builder, byte, types.uint8) for byte in (least, shift))
    kind = ir.FunctionType(_VECTOR, [_VECTOR] * 2)
    larger = builder.module.declare_intrinsic(f"llvm.umax.v{TILE_ROWS}i8", fnty=kind)
    return builder.sub(
        builder.select(above, builder.call(larger, [state[0], least]), state[0]), shift
    )


@instruction(lambda array, state: types.none)
def store(context: Any, builder: Any, array: Any, state: Any) -> None:
    """Write each row's state to `array[row]`."""
    start = (context.get_constant(types.intp, 0), types.intp)
    builder.store(state[0], pointer_to(context, builder, array, start, TILE_ROWS), align=1)
