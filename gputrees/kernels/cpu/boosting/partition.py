"""Passing a boosted node's rows to its children."""

from numba import int64, uint64

from gputrees.kernels.cpu.simd import vector
from gputrees.kernels.cpu.simd.set_bits import set_bits
from gputrees.kernels.jit.decorators import noinline_function
from gputrees.kernels.layout.arrays import Array

_RUN = 32


@noinline_function
def partition(rows: Array, binned: tuple[Array, int], sides: Array, moved: Array) -> int:
    """Left rows fill from the front and right ones from the back, so neither are shuffled."""
    (column, step), n_left, n_single = binned, 0, rows.size & (_RUN - 1)
    for position in range(n_single):
        row = rows[uint64(position)]
        moved[uint64(n_left)] = moved[uint64(n_left + rows.size - 1 - position)] = row
        n_left += sides[column[uint64(row * step)]]
    for start in range(n_single, rows.size, _RUN):
        # All the loads come first: they would wait for each store whose address is not yet known.
        left_bits = 0
        for place in range(_RUN):
            left_bits |= int64(sides[column[uint64(rows[uint64(start + place)] * step)]]) << place
        for position in range(start, start + _RUN, vector.WIDTH):
            # With left rows first, one vector serves both ends, as in `rows.partition`.
            ordered = vector.permute(vector.load(rows, position), set_bits(left_bits & 0xFF))
            vector.store(moved, n_left, ordered)
            vector.store(moved, n_left + rows.size - vector.WIDTH - position, ordered)
            n_left = n_left + vector.count_bits(left_bits & 0xFF)
            left_bits = left_bits >> vector.WIDTH
    return n_left
