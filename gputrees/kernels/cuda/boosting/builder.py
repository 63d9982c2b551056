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
from gputrees.kernels.layout.arrays import Array, divide_up
from gputrees.kernels.layout.boosting import (
    BUD,
    LOSS_BLOCK,
    LOSS_LANES,
    SOFTMAX,
    BoostTask,
    Choices,
    Frontier,
    Scores,
    child_spans,
    count_rows,
    without_rows,
)
from gputrees.kernels.layout.trees import Tree, join_trees
from gputrees.kernels.rules.boosting.split_scan import PARENT, Level, desk_places, new_desks
from gputrees.training.boosting.level_wise import LevelRound

_CHUNK_ROWS = 8192
_PAIR_BYTES = 16


class CudaShard:
    def __init__(self, boost: BoostTask, scores: Scores) -> None:
        self._boost = as_argument(boost)
        self._scores = as_argument(scores)
        self._on_host = _on_host(boost)
        self._n_trees, self._n_rows = scores.raw.shape
        self._pairs = as_argument(cp.empty((*scores.raw.shape, 2), np.int64))
        self._rows = [as_argument(cp.empty(scores.raw.size, np.uint32)) for _ in range(2)]
        offsets = self._on_host.task.bins.offsets
        groups = _group_features(offsets)
        self._groups, self._n_words = as_argument(cp.asarray(groups)), 2 * int(offsets[-1])
        self._shared = _PAIR_BYTES * int(
            (np.diff(offsets[groups[:, :2]])[:, 0] * groups[:, 2]).max()
        )

    def _normalise(self, scores: Scores) -> None:
        if self._boost.boosting.loss == SOFTMAX:
            gradients.normalise.launch_threads(len(scores.targets), scores)

    def derivatives(self, number: int) -> Array:
        out = cp.empty((3, self._n_rows))
        gradients.write_derivatives.launch_threads(
            self._n_rows, self._boost, self._scores, number, out
        )
        return out

    def partial_losses(self, scores: Scores) -> Array:
        self._normalise(scores)
        out = cp.empty((divide_up(len(scores.targets), LOSS_BLOCK), LOSS_LANES))
        gradients.sum_losses.launch_threads(out.size, self._boost.boosting.loss, scores, out)
        return out.get()

    def measure(self) -> Array:
        self._normalise(self._scores)
        extremes, n_blocks = cp.zeros((self._n_trees, 2)), divide_up(self._n_rows, LOSS_BLOCK)
        gradients.measure_slopes.launch(
            self._n_trees * n_blocks, self._boost, self._scores, extremes
        )
        return extremes.get()

    def plant(self, extremes: Array, round_: int) -> Array:
        self._extremes = as_argument(cp.asarray(extremes))
        sums = cp.zeros((self._n_trees, 3), np.int64)
        n_threads = self._n_trees * divide_up(self._n_rows, RUN) * LANES
        outputs = (self._pairs, self._rows[0], sums)
        gradients.plant_rows.launch_threads(
            n_threads, self._boost, self._scores, self._extremes, round_, *outputs
        )
        sums, starts = sums.get(), np.arange(self._n_trees) * self._n_rows
        self._spans = np.c_[starts, starts + sums[:, 2]]
        return sums[:, :2]

    def _fill(self, links: Array, on_device: Array) -> Array:
        """A histogram for each bud; those that are differences are left at 0."""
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
        return self._fill(links, cp.asarray(links))[filled].get()

    def _divide(self, buds: Any, sets: Array, parents: Array) -> Array:
        """Returns where each bud's two sides meet, on the device."""
        cursors, chunks = cp.asarray(self._spans), _chunks(parents, self._spans[parents], RUN)
        divide_rows.launch_threads(
            len(chunks) * LANES, self._boost, buds, sets, chunks, cursors, *self._rows
        )
        self._rows.reverse()
        return cursors[:, 0]

    def divide(self, choices: Choices, parents: Array) -> None:
        middles = self._divide(
            upload_records(choices.buds), cp.asarray(choices.sets), parents
        ).get()
        self._spans = child_spans(self._spans[parents], (middles - self._spans[:, 0])[parents])


class _AllRows(CudaShard):
    """A shard that is the whole table, and so can search its own histograms."""

    def __init__(self, boost: BoostTask, scores: Scores) -> None:
        super().__init__(boost, scores)
        places = desk_places(self._on_host)
        self._places, self._room = as_argument(cp.asarray(places)), places[-1]
        self._n_set_words = (int(self._on_host.levels.counts.max()) + 63) >> 6

    def search(self, frontier: Frontier) -> Choices:
        (buds, drawn, links), n_buds = frontier, len(frontier.buds)
        records = upload_records(buds)
        sets = cp.empty((n_buds, self._n_set_words), np.int64)
        linked = cp.asarray(links)
        histograms = self._fill(links, linked)
        level = as_argument(Level(records, cp.asarray(drawn), sets, linked, histograms))
        if links[:, PARENT].max() >= 0:
            histogram.subtract_siblings.launch_threads(
                histograms.size, level, self._level.histograms
            )
        self._level: Level = level
        desks = as_argument(new_desks(cp, self._places, self._room, n_buds))
        search = (self._boost, self._extremes, level, desks, cp.zeros(n_buds, np.int64))
        histogram.scan_pairs.launch_threads(drawn.size, *search)
        histogram.offer_splits.launch_threads(n_buds, *search)
        return Choices(
            records.memory.get().view(BUD),
            sets.get() if sets.size else np.empty(sets.shape, np.int64),
        )

    def divide(self, choices: Choices, parents: Array) -> None:
        """The buds are still on the device, and tell how many rows go left without a wait."""
        self._divide(self._level.buds, self._level.sets, parents)
        n_left = count_rows(self._on_host, choices.buds["left_hessian"][parents])
        self._spans = child_spans(self._spans[parents], n_left)

    def add_trees(self, trees: list[Tree]) -> None:
        task, on_device = self._boost.task, upload_trees(join_trees(trees))
        traverse.add_from_codes.launch_threads(
            self._scores.raw.size, on_device, task.codes.by_row, task.bins, self._scores.raw
        )


class CudaBooster:
    def __init__(self, boost: BoostTask, scores: Scores, updates_scores: bool) -> None:
        self._rows, self.updates_scores = _AllRows(boost, scores), updates_scores
        self.derivatives, self.partial_losses = self._rows.derivatives, self._rows.partial_losses

    def plant(self, trees: range) -> LevelRound:
        return (_UpdatingRound if self.updates_scores else LevelRound)(
            self._rows._on_host, self._rows, trees
        )


class _UpdatingRound(LevelRound):
    _rows: _AllRows

    def finished_trees(self) -> list[Tree]:
        trees = super().finished_trees()
        self._rows.add_trees(trees)
        return trees


def _on_host(boost: BoostTask) -> BoostTask:
    """Everything but the rows' own arrays."""

    def fetch(part: Any) -> Any:
        if hasattr(part, "_make"):
            return part._make(map(fetch, part))
        return part.get() if isinstance(part, cp.ndarray) else part

    return fetch(without_rows(boost))


def _group_features(offsets: Array) -> Array:
    """Runs of features whose cells fit shared memory together; (first, stop, whether they do)."""
    groups, first, room = [], 0, SHARED_BYTES // _PAIR_BYTES
    while first < len(offsets) - 1:
        stop = int(np.searchsorted(offsets, offsets[first] + room, side="right")) - 1
        groups.append((first, max(stop, first + 1), stop > first))
        first = groups[-1][1]
    return np.array(groups, np.int64)


def _chunks(buds: Array, spans: Array, size: int) -> Array:
    """(bud, start, stop) for each `size` rows of each bud, on the device."""
    starts, stops = spans.T
    counts = -((starts - stops) // size)
    firsts = starts.repeat(counts) + size * (
        np.arange(counts.sum()) - (counts.cumsum() - counts).repeat(counts)
    )
    return cp.asarray(
        np.c_[buds.repeat(counts), firsts, np.minimum(firsts + size, stops.repeat(counts))]
    )
