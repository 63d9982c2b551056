"""Listing a histogram's nonempty bins, in order.

With uint8 bins there are few enough to test them all. With uint16 bins, building the histogram
sets a flag for each bin and for each run of 64 bins, and only flagged runs are visited. The
functions here take `bins` only for its dtype, which settles the choice at compile time.
"""

from numba import int64, uint64

from gputrees.kernels.cpu.forest.scratch import BINS, RUNS, Scratch
from gputrees.kernels.cpu.simd import vector
from gputrees.kernels.cpu.simd.set_bits import set_bits
from gputrees.kernels.jit.decorators import inline_function
from gputrees.kernels.layout.arrays import BinArray, UInt8Array, UInt16Array


@inline_function
def flag_bin(flags: UInt8Array, bins: BinArray, member: int, bin_index: int) -> None:
    """Note that a bin of the histogram of a group's member is not empty."""
    if vector.itemsize(bins) > 1:
        flags[member, BINS, uint64(bin_index)] = flags[member, RUNS, uint64(bin_index >> 6)] = 1


@inline_function
def clear_flags(flags: UInt8Array, bins: BinArray, member: int, n_bins: int) -> None:
    """Undo every `flag_bin` of a member."""
    if vector.itemsize(bins) > 1:
        for start in range(0, n_bins, 64):
            vector.take_flags(flags[member, BINS], start)
            flags[member, RUNS, start >> 6] = 0


@inline_function
def list_nonempty_bins(
    scratch: Scratch, bins: BinArray, member: int, n_bins: int, n_words: int
) -> int:
    """Write them to `scratch.nonempty_bins[BINS]`, clear any flags, and return their number."""
    listed_bins, listed_runs = scratch.nonempty_bins[BINS], scratch.nonempty_bins[RUNS]
    count = n_runs = 0
    if vector.itemsize(bins) == 1:
        for start in range(0, n_bins, vector.WIDTH):
            sums = vector.load(scratch.histograms[0, member], start)
            for word in range(1, n_words):
                sums |= vector.load(scratch.histograms[word, member], start)
            count = _append_set_bits(vector.bitmask(sums != 0), start, listed_bins, count)
        return count
    bin_flags = scratch.nonempty_flags[member, BINS]
    run_flags = scratch.nonempty_flags[member, RUNS]
    for start in range(0, (n_bins + 63) >> 6, 64):
        n_runs = _append_flagged(run_flags, start, listed_runs, n_runs)
    for index in range(n_runs):
        count = _append_flagged(bin_flags, int64(listed_runs[index]) << 6, listed_bins, count)
    return count


@inline_function
def _append_set_bits(byte: int, first: int, out: UInt16Array, count: int) -> int:
    vector.store(out, count, set_bits(byte) + first)
    return count + vector.count_bits(byte)


@inline_function
def _append_flagged(flags: UInt8Array, start: int, out: UInt16Array, count: int) -> int:
    bits = vector.take_flags(flags, start)
    for shift in range(0, 64, 8):
        count = _append_set_bits((bits >> shift) & 0xFF, start + shift, out, count)
    return count
