"""Some of a table's rows on the CPU, as the `Shard` of a round that grows by levels."""

import numpy as np
from numba import int64, uint64

from gputrees.kernels.cpu.boosting import gradients, histogram
from gputrees.kernels.cpu.boosting.feature_bundles import Strands, plan_strands
from gputrees.kernels.cpu.boosting.partition import partition
from gputrees.kernels.cpu.boosting.steps import list_drawn_rows
from gputrees.kernels.cpu.simd.vector import WIDTH
from gputrees.kernels.host.threads import Workers
from gputrees.kernels.jit.decorators import cpu_kernel
from gputrees.kernels.layout.arrays import Array
from gputrees.kernels.layout.bins import MAX_CODE
from gputrees.kernels.layout.boosting import BoostTask, Choices, Scores, child_spans
from gputrees.kernels.rules.boosting.nodes import bud_sends_left, cut_of_bud
from gputrees.kernels.rules.boosting.split_scan import PARENT, TREE, terms_of


class CpuShard(gradients.CpuLosses):
    def __init__(self, boost: BoostTask, scores: Scores, workers: Workers) -> None:
        super().__init__(boost, scores, workers)
        n_codes = np.diff(boost.task.bins.offsets)
        n_rows = len(scores.targets)
        n_trees = len(scores.raw)
        self._strands = strands = plan_strands(boost.task.codes, n_codes, workers, may_share=False)
        shifts = strands.first_cells[strands.places[:, 0]] - boost.task.bins.offsets[:-1]
        self._words = np.arange(2 * n_codes.sum()) + 2 * shifts.repeat(2 * n_codes)
        self._pairs = np.empty((n_trees, 2 * (n_rows + WIDTH)), np.int64)
        self._rows = [np.empty(n_trees * n_rows, np.uint32) for _ in range(2)]

    def measure(self) -> Array:
        self.normalise(self._scores)
        extremes = np.empty((len(self._pairs), 2))
        _measure(self._boost, self._scores, self._pairs.view(float), extremes)
        return extremes

    def plant(self, extremes: Array, round_: int) -> Array:
        sums, self._spans = np.empty((2, len(extremes), 2), np.int64)
        arrays = (self._pairs.view(float), self._pairs, self._rows[0], sums, self._spans)
        _plant(self._boost, self._scores, np.array(extremes), round_, arrays)
        return sums

    def fill(self, links: Array) -> Array:
        filled = links[:, PARENT] < 0
        trees = links[filled, TREE]
        starts, stops = self._spans[filled].T
        n_parts = self._workers.count

        def fill_part(part: slice) -> Array:
            spans = starts[:, None] + (stops - starts)[:, None] * [part.start, part.stop] // n_parts
            cells = np.zeros((len(trees), 2 * self._strands.first_cells[-1]), np.int64)
            _fill(self._strands, self._pairs, self._rows[0], np.c_[trees, spans], cells)
            return cells

        work = int((stops - starts).sum()) * len(self._strands.n_codes)
        return sum(self._workers.over_slices(fill_part, n_parts, work))[:, self._words]  # type: ignore[index]

    def divide(self, choices: Choices, parents: Array) -> None:
        spans, n_left = self._spans[parents], np.empty(len(parents), np.int64)
        own, rows = (choices.buds[parents], choices.sets[parents], spans, n_left), tuple(self._rows)

        def divide_some(part: slice) -> None:
            sides = np.empty(MAX_CODE + 1, np.uint8)
            _divide(self._boost, self._strands, tuple(array[part] for array in own), sides, rows)

        self._workers.over_slices(divide_some, len(parents), int(np.diff(spans).sum()))
        self._spans, self._rows = child_spans(spans, n_left), self._rows[::-1]


@cpu_kernel
def _measure(boost: BoostTask, scores: Scores, out: Array, extremes: Array) -> None:
    for tree in range(len(out)):
        found = gradients.measure_slopes(
            boost.boosting, scores, tree, range(scores.targets.size), out[tree]
        )
        extremes[tree, 0], extremes[tree, 1] = found


@cpu_kernel
def _plant(
    boost: BoostTask, scores: Scores, extremes: Array, round_: int, arrays: tuple[Array, ...]
) -> None:
    (measured, pairs, listed, sums, spans), n_rows = arrays, scores.targets.size
    for tree in range(len(pairs)):
        gradients.quantise_slopes(
            terms_of(boost, extremes, tree), scores, range(n_rows), measured[tree], pairs[tree]
        )
        own = (pairs[tree], listed[tree * n_rows :])
        stop, sums[tree, 0], sums[tree, 1] = list_drawn_rows(
            boost, scores, round_, range(n_rows), own
        )
        spans[tree, 0], spans[tree, 1] = tree * n_rows, tree * n_rows + stop


@cpu_kernel
def _fill(strands: Strands, pairs: Array, rows: Array, jobs: Array, cells: Array) -> None:
    for index, (tree, start, stop) in enumerate(jobs):
        histogram.fill(
            strands, range(strands.n_codes.size), pairs[tree], rows[start:stop], cells[index]
        )


@cpu_kernel
def _divide(
    boost: BoostTask,
    strands: Strands,
    level: tuple[Array, ...],
    sides: Array,
    rows: tuple[Array, ...],
) -> None:
    buds, sets, spans, n_left = level
    for index in range(buds.size):
        cut = cut_of_bud(boost.task.settings, buds[index])
        start = spans[index, 0]
        stop = spans[index, 1]
        strand = strands.places[cut.feature, 0]
        for code in range(strands.n_codes[strand]):
            sides[uint64(code)] = bud_sends_left(cut, buds[index], sets[index], int64(code))
        column = (strands.columns[strand * strands.steps[1] :], strands.steps[0])
        n_left[index] = partition(rows[0][start:stop], column, sides, rows[1][start:stop])
