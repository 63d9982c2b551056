"""The CPU's `Shard`: some of a table's rows, in a round that grows a level at a time."""

from typing import NamedTuple

import numpy as np
from numba import int64, uint64

from gputrees.kernels.cpu.boosting.feature_bundles import FeatureBundles, bundle_features
from gputrees.kernels.cpu.boosting.gradients import (
    compute_gradients,
    quantize_gradients,
    sample_rows,
)
from gputrees.kernels.cpu.boosting.histogram import build_histogram
from gputrees.kernels.cpu.boosting.losses import CpuLosses
from gputrees.kernels.cpu.boosting.packing import (
    Packing,
    choose_packing,
    count_in,
    hessian_shift,
)
from gputrees.kernels.cpu.boosting.partition import partition
from gputrees.kernels.cpu.boosting.workspace import new_pairs
from gputrees.kernels.host.threads import Workers
from gputrees.kernels.jit.decorators import cpu_kernel
from gputrees.kernels.layout.arrays import (
    START,
    STOP,
    Float64Array,
    Histogram,
    Int64Array,
    RowIndices,
    UInt8Array,
)
from gputrees.kernels.layout.bins import MAX_BIN
from gputrees.kernels.layout.boosting import (
    BoostingContext,
    LossInputs,
)
from gputrees.kernels.layout.level_wise import LevelSplits
from gputrees.kernels.rules.boosting.nodes import (
    bin_split_of_node,
    node_sends_left,
    quantized_params_of,
)


class _Gradients(NamedTuple):
    """Of every tree of a round."""

    packing: Packing
    pairs: Int64Array  # [tree, plane, 2 * row]
    derivatives: Float64Array  # the same memory, before quantizing


class CpuShard(CpuLosses):
    """The rows of all a round's trees lie in one array, where each node of a level has a range."""

    def __init__(self, boost: BoostingContext, scores: LossInputs, workers: Workers) -> None:
        super().__init__(boost, scores, workers)
        n_trees, n_rows, offsets = (
            boost.newton.n_trees,
            scores.n_rows,
            boost.forest.bin_edges.offsets,
        )
        n_bins = np.diff(offsets)
        self._bundles = bundle_features(boost.forest.binned, n_bins, workers, may_bundle=False)
        # Where each bin of the table lies in a histogram, whose bundles are reordered and padded.
        shifts = self._bundles.first_bins[self._bundles.bundle_of] - offsets[:-1]
        self._bin_positions = np.arange(offsets[-1]) + shifts.repeat(n_bins)
        packing = choose_packing(n_rows, boost.newton.hessian_bits)
        pairs = new_pairs(packing, n_rows, n_trees)
        self._gradients = _Gradients(packing, pairs, pairs.view(np.float64))
        self._rows, self._spare_rows = np.empty((2, n_trees * n_rows), np.uint32)
        self._row_ranges = np.empty((0, 2), np.int64)  # [node of the level, START or STOP]

    def compute_gradients(self) -> Float64Array:
        """[tree, gradient or hessian]: the largest magnitudes, at the present scores."""
        self.update_log_sum_exp(self._scores)
        bounds = np.empty((self._boost.newton.n_trees, 2))
        _compute_gradients(self._boost, self._scores, self._gradients, bounds)
        return bounds

    def start_round(self, gradient_bounds: Float64Array, round_: int) -> Histogram:
        """Quantize and sample the rows, and return the histogram of each tree's root."""
        bounds = np.array(gradient_bounds)  # writable, so that there is one kernel to compile
        counts = np.empty(len(bounds), np.int64)
        _start_roots(self._boost, self._scores, bounds, round_, self._gradients, self._rows, counts)
        trees = np.arange(len(bounds))
        starts = trees * self._scores.n_rows
        self._row_ranges = np.c_[starts, starts + counts]
        return self._histograms_of(trees, self._row_ranges)

    def split_nodes(self, splits: LevelSplits) -> Histogram:
        """Pass rows to the next level, and return the histogram of each smaller child."""
        row_ranges = self._row_ranges[splits.parents]
        n_left = np.empty(len(row_ranges), np.int64)

        def partition_some(some: slice) -> None:
            _partition_nodes(
                self._boost,
                self._bundles,
                splits.take(some),
                row_ranges[some],
                np.empty(MAX_BIN + 1, np.uint8),
                self._rows,
                self._spare_rows,
                n_left[some],
            )

        self._workers.over_slices(partition_some, len(n_left), int(np.diff(row_ranges).sum()))
        starts, stops = row_ranges.T
        self._row_ranges = np.c_[starts, starts + n_left, starts + n_left, stops].reshape(-1, 2)
        self._rows, self._spare_rows = self._spare_rows, self._rows
        smaller = 2 * np.arange(len(n_left)) + splits.smaller_sides
        return self._histograms_of(splits.trees.copy(), self._row_ranges[smaller])

    def _histograms_of(self, trees: Int64Array, node_ranges: Int64Array) -> Histogram:
        """[node, bin, gradient, hessian or count]."""
        starts, stops = node_ranges.T
        bundles, packing, n_parts = self._bundles, self._gradients.packing, self._workers.count
        shape = (len(trees), packing.histogram_planes, 2 * bundles.first_bins[-1])

        def build(parts: slice) -> Histogram:
            fractions = (stops - starts)[:, None] * [parts.start, parts.stop] // n_parts
            out = np.zeros(shape, np.int64)
            row_ranges = starts[:, None] + fractions
            _build_histograms(bundles, self._gradients, self._rows, trees, row_ranges, out)
            return out

        work = int((stops - starts).sum()) * len(bundles.n_bins)
        histograms = np.sum(self._workers.over_slices(build, n_parts, work), axis=0)
        words = 2 * self._bin_positions + 1
        hessians = histograms[:, -1, words] >> hessian_shift(packing, packing.histogram_planes)
        counts = count_in(packing, histograms[:, 0, words])
        return np.stack([histograms[:, 0, words - 1], hessians, counts], axis=2)


@cpu_kernel
def _compute_gradients(
    boost: BoostingContext, scores: LossInputs, gradients: _Gradients, bounds: Float64Array
) -> None:
    """Write every tree's derivatives, and their largest magnitudes to `bounds[tree]`."""
    rows = range(scores.n_rows)
    for tree in range(len(bounds)):
        out = gradients.derivatives[tree, 0]
        bounds[tree, 0], bounds[tree, 1] = compute_gradients(boost.newton, scores, tree, rows, out)


@cpu_kernel
def _start_roots(
    boost: BoostingContext,
    scores: LossInputs,
    bounds: Float64Array,
    round_: int,
    gradients: _Gradients,
    sampled: RowIndices,
    counts: Int64Array,
) -> None:
    """Quantize, and list `counts[tree]` rows of each tree from `sampled[tree * n_rows]` on."""
    rows, packing = range(scores.n_rows), gradients.packing
    for tree in range(len(bounds)):
        quantized, pairs = quantized_params_of(boost, bounds, tree), gradients.pairs[tree]
        sums = quantize_gradients(quantized, packing, rows, gradients.derivatives[tree, 0], pairs)
        out = sampled[tree * rows.stop : (tree + 1) * rows.stop]
        counts[tree] = sample_rows(boost, scores, packing, round_, rows, pairs, sums, out).count


@cpu_kernel
def _build_histograms(
    bundles: FeatureBundles,
    gradients: _Gradients,
    rows: RowIndices,
    trees: Int64Array,
    row_ranges: Int64Array,
    out: Histogram,
) -> None:
    """Add the rows in `row_ranges[node]`, with the gradients of `trees[node]`, to `out[node]`."""
    every_bundle = range(bundles.n_bins.size)
    for node in range(trees.size):
        node_rows = rows[row_ranges[node, START] : row_ranges[node, STOP]]
        pairs = gradients.pairs[trees[node]]
        build_histogram(bundles, every_bundle, gradients.packing, pairs, node_rows, out[node])


@cpu_kernel
def _partition_nodes(
    boost: BoostingContext,
    bundles: FeatureBundles,
    splits: LevelSplits,
    row_ranges: Int64Array,
    goes_left: UInt8Array,
    rows: RowIndices,
    out: RowIndices,
    n_left: Int64Array,
) -> None:
    """Move the rows in `row_ranges[node]` to the same range of `out`, and write `n_left[node]`."""
    for index in range(splits.nodes.size):
        node, bitset = splits.nodes[index], splits.category_bitsets[index]
        split = bin_split_of_node(boost.forest.params, node)
        for bin_index in range(bundles.n_bins[bundles.bundle_of[split.feature]]):
            goes_left[uint64(bin_index)] = node_sends_left(split, node, bitset, int64(bin_index))
        start, stop = row_ranges[index, START], row_ranges[index, STOP]
        n_left[index] = partition(
            bundles, split.feature, goes_left, rows[start:stop], out[start:stop]
        )
