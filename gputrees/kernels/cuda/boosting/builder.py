"""A GPU's side of the `Booster` and `Shard` protocols. Rows and gradients stay on the device."""

from typing import Any

import cupy as cp
import numpy as np

from gputrees.kernels.cuda.boosting import gradients, histogram
from gputrees.kernels.cuda.boosting.gradients import RUN
from gputrees.kernels.cuda.boosting.partition import divide_rows
from gputrees.kernels.cuda.compiler import SHARED_BYTES, as_argument
from gputrees.kernels.cuda.memory import upload_records, upload_trees
from gputrees.kernels.cuda.predict import traverse
from gputrees.kernels.cuda.warp import LANES
from gputrees.kernels.layout.arrays import Array, ceil_div
from gputrees.kernels.layout.boosting import (
    BOOSTING_NODE,
    LOSS_BLOCK,
    LOSS_LANES,
    SOFTMAX,
    BestSplits,
    BoostingContext,
    Frontier,
    LossInputs,
    child_row_ranges,
    without_rows,
)
from gputrees.kernels.layout.trees import Tree, join_trees
from gputrees.kernels.rules.boosting.split_scan import (
    PARENT,
    LevelState,
    category_offsets,
    new_category_scratch,
)
from gputrees.training.boosting.level_wise import LevelWiseGrower

_CHUNK_ROWS = 8192
_BIN_BYTES = 24


class CudaShard:
    def __init__(self, boost: BoostingContext, scores: LossInputs) -> None:
        self._boost = as_argument(boost)
        self._scores = as_argument(scores)
        self._on_host = _on_host(boost)
        self._n_trees, self._n_rows = scores.raw.shape
        self._pairs = as_argument(cp.empty((*scores.raw.shape, 2), np.int64))
        self._rows = [as_argument(cp.empty(scores.raw.size, np.uint32)) for _ in range(2)]
        offsets = self._on_host.context.bin_edges.offsets
        groups = _group_features(offsets)
        self._groups, self._n_words = as_argument(cp.asarray(groups)), 3 * int(offsets[-1])
        self._shared = _BIN_BYTES * int(
            (np.diff(offsets[groups[:, :2]])[:, 0] * groups[:, 2]).max()
        )

    def _normalize(self, scores: LossInputs) -> None:
        if self._boost.boosting.loss == SOFTMAX:
            gradients.normalize.launch_threads(len(scores.targets), scores)

    def derivatives(self, number: int) -> Array:
        out = cp.empty((3, self._n_rows))
        gradients.write_derivatives.launch_threads(
            self._n_rows, self._boost, self._scores, number, out
        )
        return out

    def partial_losses(self, scores: LossInputs) -> Array:
        self._normalize(scores)
        out = cp.empty((ceil_div(len(scores.targets), LOSS_BLOCK), LOSS_LANES))
        gradients.sum_losses.launch_threads(out.size, self._boost.boosting.loss, scores, out)
        return out.get()

    def measure(self) -> Array:
        self._normalize(self._scores)
        gradient_bounds, n_blocks = cp.zeros((self._n_trees, 2)), ceil_div(self._n_rows, LOSS_BLOCK)
        gradients.max_abs_gradients.launch(
            self._n_trees * n_blocks, self._boost, self._scores, gradient_bounds
        )
        return gradient_bounds.get()

    def start_round(self, gradient_bounds: Array, round_: int) -> Array:
        self._extremes = as_argument(cp.asarray(gradient_bounds))
        sums = cp.zeros((self._n_trees, 3), np.int64)
        n_threads = self._n_trees * ceil_div(self._n_rows, RUN) * LANES
        outputs = (self._pairs, self._rows[0], sums)
        gradients.quantize_gradients.launch_threads(
            n_threads, self._boost, self._scores, self._extremes, round_, *outputs
        )
        sums, starts = sums.get(), np.arange(self._n_trees) * self._n_rows
        self._spans = np.c_[starts, starts + sums[:, 2]]
        return sums

    def _fill(self, links: Array, on_device: Array) -> Array:
        """A histogram for each node; those that are differences are left at 0."""
        histograms = cp.zeros((len(links), self._n_words), np.int64)
        filled = np.flatnonzero(links[:, PARENT] < 0)
        chunks = _chunks(filled, self._spans[filled], _CHUNK_ROWS)
        arguments = (
            self._boost,
            self._pairs,
            self._rows[0],
            on_device,
            histograms,
            chunks,
            self._groups,
        )
        histogram.fill_pairs.launch(
            len(chunks) * len(self._groups), *arguments, shared=self._shared
        )
        return histograms

    def fill(self, links: Array) -> Array:
        filled = cp.asarray(np.flatnonzero(links[:, PARENT] < 0))
        return self._fill(links, cp.asarray(links))[filled].get().reshape(len(filled), -1, 3)

    def _divide(self, nodes: Any, category_bitsets: Array, parents: Array) -> Array:
        """Returns where each node's two sides meet, on the device."""
        cursors, chunks = cp.asarray(self._spans), _chunks(parents, self._spans[parents], RUN)
        divide_rows.launch_threads(
            len(chunks) * LANES, self._boost, nodes, category_bitsets, chunks, cursors, *self._rows
        )
        self._rows.reverse()
        return cursors[:, 0]

    def divide(self, choices: BestSplits, parents: Array) -> None:
        middles = self._divide(
            upload_records(choices.nodes), cp.asarray(choices.category_bitsets), parents
        ).get()
        self._spans = child_row_ranges(self._spans[parents], (middles - self._spans[:, 0])[parents])


class _AllRows(CudaShard):
    """A shard that is the whole table, and so can search its own histograms."""

    def __init__(self, boost: BoostingContext, scores: LossInputs) -> None:
        super().__init__(boost, scores)
        places = category_offsets(self._on_host)
        self._places, self._room = as_argument(cp.asarray(places)), places[-1]
        self._n_set_words = (int(self._on_host.categories.counts.max()) + 63) >> 6

    def search(self, frontier: Frontier) -> BestSplits:
        (nodes, drawn, links), n_nodes = frontier, len(frontier.nodes)
        records = upload_records(nodes)
        category_bitsets = cp.empty((n_nodes, self._n_set_words), np.int64)
        linked = cp.asarray(links)
        histograms = self._fill(links, linked)
        level = as_argument(
            LevelState(records, cp.asarray(drawn), category_bitsets, linked, histograms)
        )
        if links[:, PARENT].max() >= 0:
            histogram.subtract_siblings.launch_threads(
                histograms.size, level, self._category.histograms
            )
        self._category: LevelState = level
        category_scratches = as_argument(
            new_category_scratch(cp, self._places, self._room, n_nodes)
        )
        search = (
            self._boost,
            self._extremes,
            level,
            category_scratches,
            cp.zeros(n_nodes, np.int64),
        )
        histogram.scan_pairs.launch_threads(drawn.size, *search)
        histogram.offer_splits.launch_threads(n_nodes, *search)
        return BestSplits(
            records.memory.get().view(BOOSTING_NODE),
            category_bitsets.get()
            if category_bitsets.size
            else np.empty(category_bitsets.shape, np.int64),
        )

    def divide(self, choices: BestSplits, parents: Array) -> None:
        """The nodes are still on the device, and tell how many rows go left without a wait."""
        self._divide(self._category.nodes, self._category.category_bitsets, parents)
        n_left = choices.nodes["left_count"][parents]
        self._spans = child_row_ranges(self._spans[parents], n_left)

    def add_trees(self, trees: list[Tree]) -> None:
        context, on_device = self._boost.context, upload_trees(join_trees(trees))
        traverse.add_from_binned.launch_threads(
            self._scores.raw.size,
            on_device,
            context.binned.by_row,
            context.bin_edges,
            self._scores.raw,
        )


class CudaBoostingBuilder:
    def __init__(self, boost: BoostingContext, scores: LossInputs, updates_scores: bool) -> None:
        self._rows, self.updates_scores = _AllRows(boost, scores), updates_scores
        self.derivatives, self.partial_losses = self._rows.derivatives, self._rows.partial_losses

    def grow_round(self, round_: int) -> list[Tree]:
        trees = LevelWiseGrower(self._rows._on_host, self._rows, round_).grow()
        if self.updates_scores:
            self._rows.add_trees(trees)
        return trees


def _on_host(boost: BoostingContext) -> BoostingContext:
    """Everything but the rows' own arrays."""

    def fetch(part: Any) -> Any:
        if hasattr(part, "_make"):
            return part._make(map(fetch, part))
        return part.get() if isinstance(part, cp.ndarray) else part

    return fetch(without_rows(boost))


def _group_features(offsets: Array) -> Array:
    """Runs of features whose cells fit shared memory together; (first, stop, whether they do)."""
    groups, first, room = [], 0, SHARED_BYTES // _BIN_BYTES
    while first < len(offsets) - 1:
        stop = int(np.searchsorted(offsets, offsets[first] + room, side="right")) - 1
        groups.append((first, max(stop, first + 1), stop > first))
        first = groups[-1][1]
    return np.array(groups, np.int64)


def _chunks(nodes: Array, row_ranges: Array, size: int) -> Array:
    """(node, start, stop) for each `size` rows of each node, on the device."""
    starts, stops = row_ranges.T
    counts = -((starts - stops) // size)
    firsts = starts.repeat(counts) + size * (
        np.arange(counts.sum()) - (counts.cumsum() - counts).repeat(counts)
    )
    return cp.asarray(
        np.c_[nodes.repeat(counts), firsts, np.minimum(firsts + size, stops.repeat(counts))]
    )
