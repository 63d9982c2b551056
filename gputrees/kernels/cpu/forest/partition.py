"""Finding, summarising and dividing the rows of a node."""

import math

from numba import int64, uint64

from gputrees.kernels.cpu.forest.scratch import NEAR, TABLE, Rows
from gputrees.kernels.cpu.simd import vector
from gputrees.kernels.cpu.simd.set_bits import set_bits
from gputrees.kernels.jit.decorators import inlined, separate
from gputrees.kernels.layout.arrays import Array
from gputrees.kernels.layout.bins import MAX_CODE, MISSING
from gputrees.kernels.layout.forest import Arena, Node, Summary, Task
from gputrees.kernels.rules.forest_nodes import row_in, sample_of, weight_in
from gputrees.kernels.rules.primitives import select
from gputrees.kernels.rules.split_key import Cut, Parting, code_goes_left, distance_right


@inlined
def rows_of(task: Task, arena: Arena, node: Node) -> Rows:
    """Read the codes by feature while that touches fewer cache lines, and by row after."""
    by_row, by_feature = task.codes.by_row, task.codes.by_feature
    side, n_rows = node.depth & 1, node.stop - node.start
    samples, targets = arena.samples[side, node.start :], arena.targets[side, node.start :]
    n_searched = task.settings.max_features
    lines_of_row = min(n_searched, (by_row.shape[1] + 63) >> 6)
    if by_feature.size and n_rows * lines_of_row * 128 > n_searched * by_row.shape[0]:
        return Rows(
            samples, targets, n_rows, vector.flat(by_feature), 1, by_feature.shape[1], TABLE
        )
    return Rows(samples, targets, n_rows, vector.flat(by_row), by_row.shape[1], 1, TABLE)


@separate
def bring_near(by_row: Array, samples: Array, near_codes: Array) -> None:
    """Copy a node's codes together, and renumber its rows to match.

    Scattered rows each hold a page and a cache line, and the subtree reads them at every level.
    """
    source, width = vector.flat(by_row), by_row.shape[1]
    for position in range(samples.size):
        vector.prefetch(source, row_in(samples[min(position + 16, samples.size - 1)]) * width)
        vector.copy(near_codes[position], by_row[row_in(samples[position])])
        samples[position] = sample_of(position, weight_in(samples[position]))


@inlined
def near_rows_of(arena: Arena, node: Node, near_codes: Array) -> Rows:
    side, n_rows = node.depth & 1, node.stop - node.start
    samples, targets = arena.samples[side, node.start :], arena.targets[side, node.start :]
    return Rows(samples, targets, n_rows, vector.flat(near_codes), near_codes.shape[1], 1, NEAR)


@inlined
def code_at(rows: Rows, position: int, feature: int) -> int:
    index = row_in(rows.samples[position]) * rows.row_step + feature * rows.feature_step
    return int64(rows.codes[uint64(index)])


@inlined
def fetch_ahead(ahead: int | None, rows: Rows, position: int, feature: int) -> None:
    if ahead is not None:
        row = row_in(rows.samples[uint64(min(position + ahead, rows.n_rows))])
        vector.prefetch(rows.codes, row * rows.row_step + feature * rows.feature_step)


@inlined
def summarise(rows: Rows) -> Summary:
    weight, low, high = vector.repeat(0), vector.repeat(math.inf), vector.repeat(-math.inf)
    for start in range(0, rows.n_rows, vector.WIDTH):
        inside = vector.numbers() < rows.n_rows - start
        targets = vector.load(rows.targets, start)
        weight += select(inside, weight_in(vector.load(rows.samples, start)), 0)
        low = select(inside, min(low, targets), low)
        high = select(inside, max(high, targets), high)
    return Summary(vector.total(weight), vector.least(low), vector.greatest(high))


@inlined
def partition(arena: Arena, node: Node, rows: Rows, cut: Cut, ahead: int | None) -> Parting:
    """Move the rows to the next depth's buffer: left ones from the front, right from the back."""
    side = (node.depth + 1) & 1
    samples, targets = arena.samples[side, node.start :], arena.targets[side, node.start :]
    n_left, gap, least = 0, MAX_CODE, MAX_CODE
    n_single = rows.n_rows & (vector.WIDTH - 1)
    for position in range(n_single):
        code = code_at(rows, position, cut.feature)
        left = code_goes_left(cut, code)
        slot = uint64(n_left + select(left, 0, rows.n_rows - 1 - position))
        samples[slot], targets[slot] = rows.samples[position], rows.targets[position]
        n_left += left
        gap, least = min(gap, distance_right(cut, code)), min(least, code)
    if n_single == rows.n_rows:
        return Parting(n_left, gap, least == MISSING)
    gaps, leasts = vector.repeat(gap), vector.repeat(least)
    for position in range(n_single, rows.n_rows, vector.WIDTH):
        for lane in range(vector.WIDTH):
            fetch_ahead(ahead, rows, position + lane, cut.feature)
        starts = row_in(vector.load(rows.samples, position)) * (rows.row_step & 0xFFFFFFFF)
        codes = vector.gather(rows.codes, cut.feature * rows.feature_step, starts)
        left_lanes = vector.bitmask(code_goes_left(cut, codes))
        # With left rows first, one vector serves both ends. What spills into the free slots
        # between them, a multiple of eight, is overwritten later.
        order, back = set_bits(left_lanes), n_left + rows.n_rows - vector.WIDTH - position
        moved_samples = vector.permute(vector.load(rows.samples, position), order)
        moved_targets = vector.permute(vector.load(rows.targets, position), order)
        for end in (n_left, back):
            vector.store(samples, end, moved_samples)
            vector.store(targets, end, moved_targets)
        n_left += vector.count_bits(left_lanes)
        gaps, leasts = min(gaps, distance_right(cut, codes)), min(leasts, codes)
    return Parting(n_left, vector.least(gaps), vector.least(leasts) == MISSING)
