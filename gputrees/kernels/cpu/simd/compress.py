"""Storing a vector's chosen lanes together. The choice is a byte, as `vector.bitmask` gives it.

A vector is reordered and stored a *piece* at a time: as many lanes as one instruction can permute,
or else one lane. Whole pieces are stored, so the elements after the chosen ones are overwritten.
"""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from gputrees.kernels.cpu.processor import has_feature
from gputrees.kernels.cpu.simd import vector
from gputrees.kernels.cpu.simd.vector import WIDTH, instruction, pointer_to
from gputrees.kernels.layout.arrays import UInt8Array

_PERMUTED_BITS = 512 if has_feature("avx512f") else 256 if has_feature("avx2") else 0


@instruction(lambda array, index, value, byte: types.none)
def store_chosen(context: Any, builder: Any, array: Any, index: Any, value: Any, byte: Any) -> None:
    """Write the chosen lanes from `array[index]` on. There must be room for all eight."""
    front = context.cast(builder, *index, types.int64)
    for piece, n_chosen in _pieces(context, builder, array, value, byte):
        _store(context, builder, array, front, piece)
        front = builder.add(front, n_chosen)


@instruction(lambda array, start, stop, value, byte: types.none)
def store_at_both_ends(
    context: Any, builder: Any, array: Any, start: Any, stop: Any, value: Any, byte: Any
) -> None:
    """Write the chosen lanes at the front of `array[start:stop]`, and the others at its back.

    Its length must be 8, or at least 16.
    """
    front, back = (context.cast(builder, *end, types.int64) for end in (start, stop))
    for piece, n_chosen in _pieces(context, builder, array, value, byte):
        back = builder.sub(back, back.type(piece.type.count))
        for end in (front, back):
            _store(context, builder, array, end, piece)
        front, back = builder.add(front, n_chosen), builder.add(back, n_chosen)


def _store(context: Any, builder: Any, array: Any, index: Any, piece: Any) -> None:
    pointer = pointer_to(context, builder, array, (index, types.int64), piece.type.count)
    builder.store(piece, pointer, align=1)


def _pieces(
    context: Any, builder: Any, array: Any, value: Any, byte: Any
) -> Iterator[tuple[Any, Any]]:
    """Each piece, in the array's dtype and with its chosen lanes first, and their number."""
    lanes = vector.resized(builder, value[0], context.get_data_type(array[1].dtype))
    bits, lane_bits = context.cast(builder, *byte, types.int64), array[1].dtype.bitwidth
    size = min(_PERMUTED_BITS // lane_bits, WIDTH) if _PERMUTED_BITS and lane_bits >= 32 else 1
    for first in range(0, WIDTH, size):
        places = ir.VectorType(ir.IntType(32), size)(list(range(first, first + size)))
        piece = builder.shuffle_vector(lanes, lanes, places)
        chosen = builder.and_(builder.lshr(bits, bits.type(first)), bits.type(2**size - 1))
        if size > 1:
            order = _load_row(context, builder, _orders(size, lane_bits // 32), chosen)
            piece = vector.permute_32_bit_parts(builder, piece, order)
        yield piece, builder.ctpop(chosen)


@functools.cache
def _orders(n_lanes: int, parts_a_lane: int) -> UInt8Array:
    """`[choice, part]`: the places of the chosen lanes' 32-bit parts, and then of the others'."""
    is_chosen = np.arange(2**n_lanes)[:, None] >> np.arange(n_lanes) & 1
    return np.argsort(1 - is_chosen.repeat(parts_a_lane, axis=1), kind="stable").astype(np.uint8)


def _load_row(context: Any, builder: Any, table: UInt8Array, row: Any) -> Any:
    kind, width = types.Array(types.uint8, 1, "C"), table.shape[1]
    array = context.make_constant_array(builder, kind, table.ravel()), kind
    start = builder.mul(row, row.type(width)), types.int64
    places = builder.load(pointer_to(context, builder, array, start, width), align=1)
    return builder.zext(places, ir.VectorType(ir.IntType(32), width))
