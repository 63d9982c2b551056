"""Listing, in order, the codes whose histogram cells a node occupies.

Byte codes have few enough cells to test them all. For uint16 codes, filling the histogram sets a
*mark*, one byte, for each code and for each run of 64 codes, and only marked runs are visited.
"""

from numba import int64, uint64

from gputrees.kernels.cpu.forest.scratch import Scratch
from gputrees.kernels.cpu.simd import vector
from gputrees.kernels.cpu.simd.set_bits import set_bits
from gputrees.kernels.jit.decorators import inline_function
from gputrees.kernels.layout.arrays import Array


@inline_function
def mark(marks: Array, binned: Array, member: int, bin_index: int) -> None:
    if binned.itemsize > 1:
        marks[member, 0, uint64(bin_index)] = marks[member, 1, uint64(bin_index >> 6)] = 1


@inline_function
def clear_marks(marks: Array, binned: Array, member: int, n_bins: int) -> None:
    for start in range(0, n_bins if binned.itemsize > 1 else 0, 64):
        vector.take_marks(marks[member, 0], start)
        marks[member, 1, start >> 6] = 0


@inline_function
def _append_bits(byte: int, first: int, out: Array, count: int) -> int:
    vector.store(out, count, set_bits(byte) + first)
    return count + vector.count_bits(byte)


@inline_function
def _append_marked(marks: Array, start: int, out: Array, count: int) -> int:
    bits = vector.take_marks(marks, start)
    for shift in range(0, 64, 8):
        count = _append_bits((bits >> shift) & 0xFF, start + shift, out, count)
    return count


@inline_function
def list_occupied(binned: Array, member: int, n_bins: int, n_words: int, scratch: Scratch) -> int:
    """Write the codes to `scratch.occupied[0]`, clear any marks, and return how many there are."""
    occupied, runs = scratch.occupied[0], scratch.occupied[1]
    count = n_runs = 0
    if binned.itemsize == 1:
        for start in range(0, n_bins, vector.WIDTH):
            cells = vector.load(scratch.cells[0, member], start)
            for word in range(1, n_words):
                cells |= vector.load(scratch.cells[word, member], start)
            count = _append_bits(vector.bitmask(cells != 0), start, occupied, count)
        return count
    for start in range(0, (n_bins + 63) >> 6, 64):
        n_runs = _append_marked(scratch.marks[member, 1], start, runs, n_runs)
    for index in range(n_runs):
        count = _append_marked(scratch.marks[member, 0], int64(runs[index]) << 6, occupied, count)
    return count


@inline_function
def bit_if_constant(feature: int, constant_features: bool) -> int:
    return int64(constant_features & (feature < 64)) << (feature & 63)
