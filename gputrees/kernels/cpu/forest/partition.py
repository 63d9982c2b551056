"""Passing a node's rows to its children."""

from numba import int64, uint64

from gputrees.kernels.cpu.forest.node_rows import NodeRows, bin_at, prefetch_bin
from gputrees.kernels.cpu.simd import vector
from gputrees.kernels.cpu.simd.compress import store_at_both_ends
from gputrees.kernels.cpu.simd.vector import WIDTH
from gputrees.kernels.jit.decorators import inline_function
from gputrees.kernels.layout.bins import MAX_BIN, MISSING_BIN
from gputrees.kernels.layout.forest import Arena, Node
from gputrees.kernels.rules.primitives import select
from gputrees.kernels.rules.split_key import (
    BinSplit,
    PartitionResult,
    bin_goes_left,
    distance_right,
)


@inline_function
def partition(
    arena: Arena, node: Node, rows: NodeRows, bin_split: BinSplit, prefetch_distance: int | None
) -> PartitionResult:
    """Move the rows to the next depth's buffer: left ones from the front, right from the back."""
    side = (node.depth + 1) & 1
    samples, targets = arena.samples[side, node.start :], arena.targets[side, node.start :]
    n_left, gap, low_bin = 0, MAX_BIN, MAX_BIN

    # One row at a time, until the rest are whole vectors.
    n_single = rows.n_rows & (WIDTH - 1)
    for position in range(n_single):
        bin_index = bin_at(rows, position, bin_split.feature)
        goes_left = bin_goes_left(bin_split, bin_index)
        moved_to = uint64(n_left + select(goes_left, 0, rows.n_rows - 1 - position))
        samples[moved_to], targets[moved_to] = rows.samples[position], rows.targets[position]
        n_left += goes_left
        gap, low_bin = min(gap, distance_right(bin_split, bin_index)), min(low_bin, bin_index)
    if n_single == rows.n_rows:
        return PartitionResult(n_left, gap, low_bin == MISSING_BIN)

    gaps = vector.broadcast_narrow(gap)
    bins = low_bins = vector.broadcast_narrow(low_bin)
    for position in range(n_single, rows.n_rows, WIDTH):
        for lane in range(WIDTH):
            prefetch_bin(prefetch_distance, rows, position + lane, bin_split.feature)
            bins = vector.with_lane(
                bins, lane, bin_at(rows, uint64(position + lane), bin_split.feature)
            )
        left_lanes = vector.bitmask(bin_goes_left(bin_split, bins))
        stop = n_left + rows.n_rows - position  # of the positions that are still free
        store_at_both_ends(samples, n_left, stop, vector.load(rows.samples, position), left_lanes)
        store_at_both_ends(targets, n_left, stop, vector.load(rows.targets, position), left_lanes)
        n_left += vector.count_bits(left_lanes)
        gaps, low_bins = min(gaps, distance_right(bin_split, bins)), min(low_bins, bins)
    has_missing = vector.reduce_min(low_bins) == MISSING_BIN
    return PartitionResult(n_left, int64(vector.reduce_min(gaps)), has_missing)
