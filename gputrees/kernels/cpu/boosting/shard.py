"""Some of a table's rows on the CPU, as the `Shard` of a round that grows by levels."""

import numpy as np
from numba import int64, uint64

from gputrees.kernels.cpu.boosting import gradients, histogram
from gputrees.kernels.cpu.boosting.feature_bundles import FeatureBundles, plan_bundles
from gputrees.kernels.cpu.boosting.partition import partition
from gputrees.kernels.cpu.boosting.steps import list_drawn_rows
from gputrees.kernels.cpu.simd.vector import WIDTH
from gputrees.kernels.host.threads import Workers
from gputrees.kernels.jit.decorators import cpu_kernel
from gputrees.kernels.layout.arrays import Array
from gputrees.kernels.layout.bins import MAX_BIN
from gputrees.kernels.layout.boosting import (
    BestSplits,
    BoostingContext,
    LossInputs,
    child_row_ranges,
)
from gputrees.kernels.rules.boosting.nodes import bin_split_of_node, node_sends_left
from gputrees.kernels.rules.boosting.split_scan import PARENT, TREE, quantized_params_of


class CpuShard(gradients.CpuLosses):
    def __init__(self, boost: BoostingContext, scores: LossInputs, workers: Workers) -> None:
        super().__init__(boost, scores, workers)
        n_bins = np.diff(boost.context.bin_edges.offsets)
        n_rows = len(scores.targets)
        n_trees = len(scores.raw)
        self._bundles = bundles = plan_bundles(
            boost.context.binned, n_bins, workers, may_share=False
        )
        shifts = bundles.first_cells[bundles.places[:, 0]] - boost.context.bin_edges.offsets[:-1]
        self._words = np.arange(2 * n_bins.sum()) + 2 * shifts.repeat(2 * n_bins)
        self._pairs = np.empty((n_trees, 2 * (n_rows + WIDTH)), np.int64)
        self._rows = [np.empty(n_trees * n_rows, np.uint32) for _ in range(2)]

    def measure(self) -> Array:
        self.normalize(self._scores)
        gradient_bounds = np.empty((len(self._pairs), 2))
        _measure(self._boost, self._scores, self._pairs.view(float), gradient_bounds)
        return gradient_bounds

    def start_round(self, gradient_bounds: Array, round_: int) -> Array:
        sums, self._spans = np.empty((2, len(gradient_bounds), 2), np.int64)
        arrays = (self._pairs.view(float), self._pairs, self._rows[0], sums, self._spans)
        _start_round(self._boost, self._scores, np.array(gradient_bounds), round_, arrays)
        return sums

    def fill(self, links: Array) -> Array:
        filled = links[:, PARENT] < 0
        trees = links[filled, TREE]
        starts, stops = self._spans[filled].T
        n_parts = self._workers.count

        def fill_part(part: slice) -> Array:
            row_ranges = (
                starts[:, None] + (stops - starts)[:, None] * [part.start, part.stop] // n_parts
            )
            cells = np.zeros((len(trees), 2 * self._bundles.first_cells[-1]), np.int64)
            _fill(self._bundles, self._pairs, self._rows[0], np.c_[trees, row_ranges], cells)
            return cells

        work = int((stops - starts).sum()) * len(self._bundles.n_bins)
        return sum(self._workers.over_slices(fill_part, n_parts, work))[:, self._words]  # type: ignore[index]

    def divide(self, choices: BestSplits, parents: Array) -> None:
        row_ranges, n_left = self._spans[parents], np.empty(len(parents), np.int64)
        own, rows = (
            (choices.nodes[parents], choices.category_bitsets[parents], row_ranges, n_left),
            tuple(self._rows),
        )

        def divide_some(part: slice) -> None:
            sides = np.empty(MAX_BIN + 1, np.uint8)
            _divide(self._boost, self._bundles, tuple(array[part] for array in own), sides, rows)

        self._workers.over_slices(divide_some, len(parents), int(np.diff(row_ranges).sum()))
        self._spans, self._rows = child_row_ranges(row_ranges, n_left), self._rows[::-1]


@cpu_kernel
def _measure(
    boost: BoostingContext, scores: LossInputs, out: Array, gradient_bounds: Array
) -> None:
    for tree in range(len(out)):
        found = gradients.max_abs_gradients(
            boost.boosting, scores, tree, range(scores.targets.size), out[tree]
        )
        gradient_bounds[tree, 0], gradient_bounds[tree, 1] = found


@cpu_kernel
def _start_round(
    boost: BoostingContext,
    scores: LossInputs,
    gradient_bounds: Array,
    round_: int,
    arrays: tuple[Array, ...],
) -> None:
    (node_context, pairs, listed, sums, row_ranges), n_rows = arrays, scores.targets.size
    for tree in range(len(pairs)):
        gradients.quantize_gradients(
            quantized_params_of(boost, gradient_bounds, tree),
            scores,
            range(n_rows),
            node_context[tree],
            pairs[tree],
        )
        own = (pairs[tree], listed[tree * n_rows :])
        stop, sums[tree, 0], sums[tree, 1] = list_drawn_rows(
            boost, scores, round_, range(n_rows), own
        )
        row_ranges[tree, 0], row_ranges[tree, 1] = tree * n_rows, tree * n_rows + stop


@cpu_kernel
def _fill(bundles: FeatureBundles, pairs: Array, rows: Array, jobs: Array, cells: Array) -> None:
    for index, (tree, start, stop) in enumerate(jobs):
        histogram.fill(
            bundles, range(bundles.n_bins.size), pairs[tree], rows[start:stop], cells[index]
        )


@cpu_kernel
def _divide(
    boost: BoostingContext,
    bundles: FeatureBundles,
    level: tuple[Array, ...],
    sides: Array,
    rows: tuple[Array, ...],
) -> None:
    nodes, category_bitsets, row_ranges, n_left = level
    for index in range(nodes.size):
        bin_split = bin_split_of_node(boost.context.params, nodes[index])
        start = row_ranges[index, 0]
        stop = row_ranges[index, 1]
        bundle = bundles.places[bin_split.feature, 0]
        for bin_index in range(bundles.n_bins[bundle]):
            sides[uint64(bin_index)] = node_sends_left(
                bin_split, nodes[index], category_bitsets[index], int64(bin_index)
            )
        column = (bundles.columns[bundle * bundles.steps[1] :], bundles.steps[0])
        n_left[index] = partition(rows[0][start:stop], column, sides, rows[1][start:stop])
