"""A byte for each of a tile's 256 rows, as one vector that stays in registers."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import models, register_model

from gputrees.kernels.cpu.binning import TILE_ROWS
from gputrees.kernels.cpu.lanes import instruction, pointer_to

_VECTOR = ir.VectorType(ir.IntType(8), TILE_ROWS)


class _Bytes(types.Type):
    pass


@register_model(_Bytes)
class _BytesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Bytes) -> None:
        super().__init__(manager, kind, _VECTOR)


_BYTES = _Bytes("TileBytes")


def _repeated(context: Any, builder: Any, scalar: Any, dtype: Any) -> Any:
    value, index = context.cast(builder, *scalar, dtype), ir.IntType(32)
    first = builder.insert_element(
        ir.VectorType(value.type, TILE_ROWS)(ir.Undefined), value, index(0)
    )
    return builder.shuffle_vector(first, first, ir.VectorType(index, TILE_ROWS)(None))


@instruction(lambda: _BYTES)
def zeros(context: Any, builder: Any) -> Any:
    return _VECTOR(None)


@instruction(lambda state, codes, start, move: _BYTES)
def move_if_above(context: Any, builder: Any, state: Any, codes: Any, start: Any, move: Any) -> Any:
    """`move` is (threshold, source, target): sources whose code is above become targets."""
    threshold, source, target = ((builder.extract_value(move[0], i), move[1][i]) for i in range(3))
    own = builder.load(pointer_to(context, builder, codes, start, TILE_ROWS), align=1)
    above = builder.icmp_unsigned(">", own, _repeated(context, builder, threshold, codes[1].dtype))
    here = builder.icmp_unsigned("==", state[0], _repeated(context, builder, source, types.uint8))
    moved = _repeated(context, builder, target, types.uint8)
    return builder.select(builder.and_(above, here), moved, state[0])


@instruction(lambda array, state: types.none)
def store(context: Any, builder: Any, array: Any, state: Any) -> None:
    start = (context.get_constant(types.intp, 0), types.intp)
    builder.store(state[0], pointer_to(context, builder, array, start, TILE_ROWS), align=1)
