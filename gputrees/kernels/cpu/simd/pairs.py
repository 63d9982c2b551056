"""Reading pairs of int64 from eight places at once, and narrowing their sums."""

from typing import Any

from llvmlite import ir
from numba import types

from gputrees.kernels.cpu.simd.vector import WIDTH, Vector, instruction, pointer_to
from gputrees.kernels.rules.primitives import broadcast_like

_INTEGERS = Vector(types.int64)


def _shuffle(builder: Any, vectors: list[Any], places: list[int]) -> Any:
    return builder.shuffle_vector(*vectors, ir.VectorType(ir.IntType(32), len(places))(places))


@instruction(lambda array, starts, offset: types.UniTuple(_INTEGERS, 2))
def gather_pairs(context: Any, builder: Any, array: Any, starts: Any, offset: Any) -> Any:
    """`array[starts[lane] + offset]`, and the elements that follow those. `starts` is an array."""
    shift, pairs = context.cast(builder, *offset, types.intp), []
    for lane in range(WIDTH):
        index = context.get_constant(types.intp, lane), types.intp
        start = builder.load(pointer_to(context, builder, starts, index, 1), align=8)
        position = builder.add(builder.bitcast(start, shift.type), shift), types.intp
        pairs.append(builder.load(pointer_to(context, builder, array, position, 2), align=1))
    # With the even lanes' pairs in one vector and the odd lanes' in another, no element has to
    # leave its 128 bits.
    halves = []
    for parts in (pairs[0::2], pairs[1::2]):
        low, high = (_shuffle(builder, parts[i : i + 2], list(range(4))) for i in (0, 2))
        halves.append(_shuffle(builder, [low, high], list(range(WIDTH))))
    places = [lane - lane % 2 + lane % 2 * WIDTH for lane in range(WIDTH)]
    members = [_shuffle(builder, halves, [place + i for place in places]) for i in range(2)]
    return context.make_tuple(builder, types.UniTuple(_INTEGERS, 2), members)


@instruction(lambda value, shift: Vector(types.float32))
def shifted_to_float32(context: Any, builder: Any, value: Any, shift: Any) -> Any:
    """`value >> shift`, which must fit an int32. A negative value may be shifted by 32 at most."""
    shifted = builder.lshr(
        value[0], broadcast_like(context, builder, shift[0], shift[1], _INTEGERS)
    )
    narrow = builder.trunc(shifted, ir.VectorType(ir.IntType(32), WIDTH))
    return builder.sitofp(narrow, ir.VectorType(ir.FloatType(), WIDTH))
