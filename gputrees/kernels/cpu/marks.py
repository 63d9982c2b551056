"""Listing the codes that a node occupies, in order, without visiting those that it does not.

A feature has a byte for each code and, for uint16 codes, one more for each run of 64.
"""

import numpy as np

from gputrees.kernels.compilation import inlined
from gputrees.kernels.cpu import lanes
from gputrees.kernels.cpu.scratch import Rows, Scratch
from gputrees.kernels.layout import Array

# At 8 * byte: the positions of the byte's set bits.
_SET_BITS = np.array(
    [sorted(range(8), key=lambda bit: not byte >> bit & 1) for byte in range(256)], np.uint16
).ravel()


@inlined
def mark(marks: Array, rows: Rows, space: int, code: int) -> None:
    marks[np.uint64(code)] = 1
    if rows.codes.itemsize > 1:
        marks[np.uint64(space + (code >> 6))] = 1


@inlined
def _append_marked(marks: Array, start: int, first: int, out: Array, count: int) -> int:
    """Move the 64 marks from `start` on to `out`, as numbers that count from `first`."""
    bits = lanes.take_marks(marks, start)
    for shift in range(0, 64, 8):
        byte = (bits >> shift) & 0xFF
        lanes.store(out, count, lanes.load(_SET_BITS, byte << 3) + (first + shift))
        count += lanes.count_bits(byte)
    return count


@inlined
def list_marked(marks: Array, rows: Rows, space: int, n_codes: int, scratch: Scratch) -> int:
    """Write the marked codes to `scratch.occupied`, clear the marks, and return how many."""
    occupied, count = scratch.occupied, 0
    if rows.codes.itemsize == 1:
        for start in range(0, n_codes, 64):
            count = _append_marked(marks, start, start, occupied, count)
        return count
    runs, n_runs = occupied[space + lanes.WIDTH :], 0
    for first in range(0, (n_codes + 63) >> 6, 64):
        n_runs = _append_marked(marks, space + first, first, runs, n_runs)
    for index in range(n_runs):
        start = np.int64(runs[index]) << 6
        count = _append_marked(marks, start, start, occupied, count)
    return count


@inlined
def bit_if_constant(feature: int, constant: bool) -> int:
    return np.int64(constant & (feature < 64)) << (feature & 63)
