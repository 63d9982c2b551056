"""Finding, summarising and dividing the rows of a node."""

import math

import numpy as np

from gputrees.kernels.compilation import inlined
from gputrees.kernels.cpu import lanes
from gputrees.kernels.cpu.scratch import Rows
from gputrees.kernels.layout import MAX_CODE, MISSING, Arena, Node, Summary, Task
from gputrees.kernels.rules.nodes import row_in, weight_in
from gputrees.kernels.rules.primitives import select
from gputrees.kernels.rules.splits import Cut, Parting, code_goes_left


@inlined
def rows_of(task: Task, arena: Arena, node: Node) -> Rows:
    """Read the codes by feature while that touches fewer cache lines, and by row after."""
    by_row, by_feature = task.codes
    side, n_rows = node.depth & 1, node.stop - node.start
    samples, targets = arena.samples[side, node.start :], arena.targets[side, node.start :]
    n_searched = task.settings.max_features
    lines_of_row = min(n_searched, (by_row.shape[1] + 63) >> 6)
    if n_rows * lines_of_row * 128 > n_searched * by_row.shape[0]:
        return Rows(samples, targets, n_rows, lanes.flat(by_feature), 1, by_feature.shape[1])
    return Rows(samples, targets, n_rows, lanes.flat(by_row), by_row.shape[1], 1)


@inlined
def code_at(rows: Rows, position: int, feature: int) -> int:
    index = row_in(rows.samples[position]) * rows.row_step + feature * rows.feature_step
    return np.int64(rows.codes[np.uint64(index)])


@inlined
def summarise(rows: Rows) -> Summary:
    weight, low, high = lanes.repeat(0), lanes.repeat(math.inf), lanes.repeat(-math.inf)
    for start in range(0, rows.n_rows, lanes.WIDTH):
        inside = lanes.numbers() < rows.n_rows - start
        targets = lanes.load(rows.targets, start)
        weight += select(inside, weight_in(lanes.load(rows.samples, start)), 0)
        low = select(inside, min(low, targets), low)
        high = select(inside, max(high, targets), high)
    return Summary(lanes.total(weight), lanes.least(low), lanes.greatest(high))


@inlined
def partition(arena: Arena, node: Node, rows: Rows, cut: Cut) -> Parting:
    """Move the rows to the next depth's buffer: left ones from the front, right from the back."""
    side = (node.depth + 1) & 1
    samples, targets = arena.samples[side], arena.targets[side]
    front, back = node.start, node.stop - 1
    gap, least = np.uint64(MAX_CODE), MAX_CODE
    for position in range(rows.n_rows):
        sample, target = rows.samples[position], rows.targets[position]
        code = code_at(rows, position, cut.feature)
        left = code_goes_left(cut, code)
        slot = np.uint64(select(left, front, back))
        samples[slot], targets[slot] = sample, target
        front += left
        back += left - 1
        gap = min(gap, np.uint64(code - cut.last_left - 1))  # codes on the left wrap to the top
        least = min(least, code)
    return Parting(front - node.start, cut.last_left + 1 + np.int64(gap), least == MISSING)
