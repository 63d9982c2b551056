"""Finding, summarising and dividing the rows of a node."""

import math

from numba import int64, uint64

from gputrees.kernels.cpu.forest.scratch import NEAR, TABLE, NodeRows
from gputrees.kernels.cpu.simd import vector
from gputrees.kernels.cpu.simd.set_bits import set_bits
from gputrees.kernels.jit.decorators import inline_function, noinline_function
from gputrees.kernels.layout.arrays import Array
from gputrees.kernels.layout.bins import MAX_BIN, MISSING_BIN
from gputrees.kernels.layout.forest import Arena, ForestContext, Node, NodeStats
from gputrees.kernels.rules.forest_nodes import row_in, sample_of, weight_in
from gputrees.kernels.rules.primitives import select
from gputrees.kernels.rules.split_key import (
    BinSplit,
    PartitionResult,
    bin_goes_left,
    distance_right,
)


@inline_function
def rows_of(context: ForestContext, arena: Arena, node: Node) -> NodeRows:
    """Read the codes by feature while that touches fewer cache lines, and by row after."""
    by_row, by_feature = context.binned.by_row, context.binned.by_feature
    side, n_rows = node.depth & 1, node.stop - node.start
    samples, targets = arena.samples[side, node.start :], arena.targets[side, node.start :]
    n_searched = context.params.max_features
    lines_of_row = min(n_searched, (by_row.shape[1] + 63) >> 6)
    if by_feature.size and n_rows * lines_of_row * 128 > n_searched * by_row.shape[0]:
        return NodeRows(
            samples, targets, n_rows, vector.flat(by_feature), 1, by_feature.shape[1], TABLE
        )
    return NodeRows(samples, targets, n_rows, vector.flat(by_row), by_row.shape[1], 1, TABLE)


@noinline_function
def copy_rows_local(by_row: Array, samples: Array, local_bins: Array) -> None:
    """Copy a node's codes together, and renumber its rows to match.

    Scattered rows each hold a page and a cache line, and the subtree reads them at every level.
    """
    source, width = vector.flat(by_row), by_row.shape[1]
    for position in range(samples.size):
        vector.prefetch(source, row_in(samples[min(position + 16, samples.size - 1)]) * width)
        vector.copy(local_bins[position], by_row[row_in(samples[position])])
        samples[position] = sample_of(position, weight_in(samples[position]))


@inline_function
def near_rows_of(arena: Arena, node: Node, local_bins: Array) -> NodeRows:
    side, n_rows = node.depth & 1, node.stop - node.start
    samples, targets = arena.samples[side, node.start :], arena.targets[side, node.start :]
    return NodeRows(samples, targets, n_rows, vector.flat(local_bins), local_bins.shape[1], 1, NEAR)


@inline_function
def bin_at(rows: NodeRows, position: int, feature: int) -> int:
    index = row_in(rows.samples[position]) * rows.row_step + feature * rows.feature_step
    return int64(rows.binned[uint64(index)])


@inline_function
def fetch_ahead(ahead: int | None, rows: NodeRows, position: int, feature: int) -> None:
    if ahead is not None:
        row = row_in(rows.samples[uint64(min(position + ahead, rows.n_rows))])
        vector.prefetch(rows.binned, row * rows.row_step + feature * rows.feature_step)


@inline_function
def node_stats(rows: NodeRows) -> NodeStats:
    weight, low, high = vector.broadcast(0), vector.broadcast(math.inf), vector.broadcast(-math.inf)
    for start in range(0, rows.n_rows, vector.WIDTH):
        inside = vector.iota() < rows.n_rows - start
        targets = vector.load(rows.targets, start)
        weight += select(inside, weight_in(vector.load(rows.samples, start)), 0)
        low = select(inside, min(low, targets), low)
        high = select(inside, max(high, targets), high)
    return NodeStats(vector.reduce_add(weight), vector.reduce_min(low), vector.reduce_max(high))


@inline_function
def partition(
    arena: Arena, node: Node, rows: NodeRows, bin_split: BinSplit, ahead: int | None
) -> PartitionResult:
    """Move the rows to the next depth's buffer: left ones from the front, right from the back."""
    side = (node.depth + 1) & 1
    samples, targets = arena.samples[side, node.start :], arena.targets[side, node.start :]
    n_left, gap, least = 0, MAX_BIN, MAX_BIN
    n_single = rows.n_rows & (vector.WIDTH - 1)
    for position in range(n_single):
        bin_index = bin_at(rows, position, bin_split.feature)
        left = bin_goes_left(bin_split, bin_index)
        slot = uint64(n_left + select(left, 0, rows.n_rows - 1 - position))
        samples[slot], targets[slot] = rows.samples[position], rows.targets[position]
        n_left += left
        gap, least = min(gap, distance_right(bin_split, bin_index)), min(least, bin_index)
    if n_single == rows.n_rows:
        return PartitionResult(n_left, gap, least == MISSING_BIN)
    gaps, leasts = vector.broadcast(gap), vector.broadcast(least)
    for position in range(n_single, rows.n_rows, vector.WIDTH):
        for lane in range(vector.WIDTH):
            fetch_ahead(ahead, rows, position + lane, bin_split.feature)
        starts = row_in(vector.load(rows.samples, position)) * (rows.row_step & 0xFFFFFFFF)
        binned = vector.gather(rows.binned, bin_split.feature * rows.feature_step, starts)
        left_lanes = vector.bitmask(bin_goes_left(bin_split, binned))
        # With left rows first, one vector serves both ends. What spills into the free slots
        # between them, a multiple of eight, is overwritten later.
        order, back = set_bits(left_lanes), n_left + rows.n_rows - vector.WIDTH - position
        moved_samples = vector.permute(vector.load(rows.samples, position), order)
        moved_targets = vector.permute(vector.load(rows.targets, position), order)
        for end in (n_left, back):
            vector.store(samples, end, moved_samples)
            vector.store(targets, end, moved_targets)
        n_left += vector.count_bits(left_lanes)
        gaps, leasts = min(gaps, distance_right(bin_split, binned)), min(leasts, binned)
    return PartitionResult(
        n_left, vector.reduce_min(gaps), vector.reduce_min(leasts) == MISSING_BIN
    )
