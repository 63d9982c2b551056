"""A GPU's side of the `Booster` protocol.

Rows, gradients and histograms stay on the device. The host waits once a level, for the level's
buds, and opens their children by the rules that the CPU uses.
"""

from typing import Any

import cupy as cp
import numpy as np

from gputrees.kernels.boosting_layout import (
    BUD,
    LOSS_BLOCK,
    LOSS_LANES,
    SOFTMAX,
    BoostTask,
    Grove,
    Scores,
    new_grove,
)
from gputrees.kernels.cpu import groves
from gputrees.kernels.cuda import pairs, slopes
from gputrees.kernels.cuda.compiler import SHARED_BYTES, as_argument
from gputrees.kernels.cuda.memory import upload_records
from gputrees.kernels.cuda.pairs import PARENT, SIBLING, START, TREE, Desks, Level
from gputrees.kernels.cuda.slopes import RUN
from gputrees.kernels.cuda.warp import LANES
from gputrees.kernels.layout import Array, Codes, Tree, divide_up
from gputrees.kernels.rules.levels import MAX_RANK

_CHUNK_ROWS = 8192
_PAIR_BYTES = 16


class CudaBooster:
    updates_scores = False

    def __init__(self, boost: BoostTask, scores: Scores) -> None:
        self.boost, self.scores, self.on_host = (
            as_argument(boost),
            as_argument(scores),
            _on_host(boost),
        )
        self.n_rows, self.loss = len(scores.targets), boost.boosting.loss
        self.pairs = as_argument(cp.empty((boost.boosting.n_trees, self.n_rows, 2), np.int64))
        self.rows = [
            as_argument(cp.empty(boost.boosting.n_trees * self.n_rows, np.uint32)) for _ in range(2)
        ]
        task = self.on_host.task
        groups = _group_features(task.bins.offsets)
        self.groups, self.n_words = as_argument(cp.asarray(groups)), 2 * int(task.bins.offsets[-1])
        self.shared = _PAIR_BYTES * int(
            (np.diff(task.bins.offsets[groups[:, :2]])[:, 0] * groups[:, 2]).max()
        )
        counts = self.on_host.levels.counts
        places = np.cumsum([[0, 0], *np.c_[counts > 0, counts + (counts > 0)]], axis=0)
        self.places, self.room = as_argument(cp.asarray(places)), places[-1].tolist()

    def plant(self, trees: range) -> "_Round":
        self._normalise(self.scores)
        return _Round(self, trees)

    def _normalise(self, scores: Scores) -> None:
        if self.loss == SOFTMAX:
            slopes.normalise.launch_threads(len(scores.targets), scores)

    def derivatives(self, number: int) -> Array:
        out = cp.empty((3, self.n_rows))
        slopes.write_derivatives.launch_threads(self.n_rows, self.boost, self.scores, number, out)
        return out

    def partial_losses(self, scores: Scores) -> Array:
        self._normalise(scores)
        out = cp.empty((divide_up(len(scores.targets), LOSS_BLOCK), LOSS_LANES))
        slopes.sum_losses.launch_threads(out.size, self.loss, scores, out)
        return out.get()


class _Round:
    """A `Growth` of one round's trees. Under a limit on leaves it overgrows, and cuts back."""

    def __init__(self, booster: CudaBooster, trees: range) -> None:
        self._booster, self._boost, n_trees = booster, booster.on_host, len(trees)
        extremes, sums = cp.zeros((n_trees, 2)), cp.zeros((n_trees, 3), np.int64)
        self._extremes, measured = as_argument(extremes), (booster.boost, booster.scores, extremes)
        slopes.measure_slopes.launch(n_trees * divide_up(booster.n_rows, LOSS_BLOCK), *measured)
        planted = (trees.start // n_trees, booster.pairs, booster.rows[0], sums)
        slopes.plant_rows.launch_threads(
            n_trees * divide_up(booster.n_rows, RUN) * LANES, *measured, *planted
        )
        self._terms = [groves.terms_for(self._boost, *own) for own in extremes.get().tolist()]
        self._groves = [new_grove(self._boost, 64) for _ in trees]
        self._counts, self._priorities = [1] * n_trees, [np.empty(0, np.int64)] * n_trees
        for tree, (gradient, hessian, _) in enumerate(sums.get().tolist()):
            self._open(tree, np.empty(0, np.int64), 0, (trees[tree], gradient, hessian))
        # The level's buds: their links, their places in their groves, and their priorities.
        self._links = np.array([(tree, tree * booster.n_rows, -1, -1) for tree in range(n_trees)])
        self._indices: Array = np.zeros(n_trees, np.int64)
        self._floors = np.full(n_trees, 2**31)
        self._depth, self._before = 0, cp.empty((0, 0), np.int64)

    def _open(self, tree: int, parents: Array, first: int, root: tuple[int, int, int]) -> Array:
        grove, self._counts[tree] = self._groves[tree], first + max(2 * len(parents), 1)
        if self._counts[tree] > len(grove.buds):
            longer = (
                np.resize(part, (2 * self._counts[tree], *part.shape[1:])) for part in grove[:-1]
            )
            grove = self._groves[tree] = Grove(*longer, grove.in_tree)  # type: ignore[call-arg]
        return groves.open_buds(self._boost, self._terms[tree], grove, parents, first, root)

    def _by_tree(self) -> list[tuple[int, Array]]:
        return [
            (tree, np.flatnonzero(self._links[:, TREE] == tree))
            for tree in np.unique(self._links[:, TREE]).tolist()
        ]

    def _count_rows(self, hessians: Array) -> Array:
        return hessians & ((1 << self._boost.boosting.count_bits) - 1)

    def open_level(self) -> bool:
        return len(self._links) > 0

    def grow_small_nodes(self) -> None:
        return None

    def choose_splits(self) -> Array:
        booster, links, n_buds = self._booster, self._links, len(self._links)
        own = [(self._groves[tree], self._indices[places]) for tree, places in self._by_tree()]
        buds, drawn = (
            np.concatenate([grove[part][indices] for grove, indices in own]) for part in range(2)
        )
        records, sets = (
            upload_records(buds),
            cp.empty((n_buds, self._groves[0].sets.shape[1]), np.int64),
        )
        histograms = cp.zeros((n_buds, booster.n_words), np.int64)
        self._level = as_argument(
            Level(records, cp.asarray(drawn), sets, cp.asarray(links), histograms)
        )
        filled = np.flatnonzero(links[:, PARENT] < 0)
        chunks = _chunks(
            filled, links[filled, START], self._count_rows(buds["hessian"][filled]), _CHUNK_ROWS
        )
        arguments = (
            booster.boost,
            booster.pairs,
            booster.rows[self._depth & 1],
            self._level,
            chunks,
            booster.groups,
        )
        pairs.fill_pairs.launch(
            len(chunks) * len(booster.groups), *arguments, shared=booster.shared
        )
        if len(filled) < n_buds:
            pairs.subtract_siblings.launch_threads(histograms.size, self._level, self._before)
        n_ranked, n_tallies = booster.room
        tallies, ranks = (
            cp.empty((n_buds, n_tallies, 2), np.int64),
            cp.empty((n_buds, n_tallies), np.uint8),
        )
        desks = Desks(
            booster.places,
            tallies,
            ranks,
            cp.empty((n_buds, n_ranked, 2 * (MAX_RANK + 1)), np.int64),
        )
        search = (
            booster.boost,
            self._extremes,
            self._level,
            as_argument(desks),
            cp.zeros(n_buds, np.int64),
        )
        pairs.scan_pairs.launch_threads(drawn.size, *search)
        pairs.offer_splits.launch_threads(n_buds, *search)
        self._before = histograms
        return records.memory.get().view(BUD), sets.get() if sets.size else np.empty(
            sets.shape, np.int64
        )

    def partition(self, choices: tuple[Array, Array]) -> None:
        (buds, sets), parents, firsts = choices, [], []
        priorities = np.minimum(buds["key"] >> 32, self._floors)
        for tree, places in self._by_tree():
            grove = self._groves[tree]
            grove.buds[self._indices[places]], grove.sets[self._indices[places]] = (
                buds[places],
                sets[places],
            )
            places = self._within_budget(tree, places[buds["key"][places] != 0], priorities)
            if len(places):
                first = self._counts[tree]
                goes_on = (
                    self._open(tree, self._indices[places], first, (0, 0, 0))
                    .reshape(-1, 2)
                    .any(axis=1)
                )
                parents += places[goes_on].tolist()
                firsts += (first + 2 * np.flatnonzero(goes_on)).tolist()
        self._descend(buds, np.array(parents, np.int64))
        self._indices, self._floors = (
            (np.array(firsts, np.int64)[:, None] + [0, 1]).ravel(),
            priorities[parents].repeat(2),
        )

    def _within_budget(self, tree: int, places: Array, priorities: Array) -> Array:
        """Best-first growth takes splits in falling order of the least gain on their paths."""
        max_splits = self._boost.task.settings.max_leaves - 1
        if max_splits < 0:
            return places
        best = self._priorities[tree] = np.sort(
            np.append(self._priorities[tree], priorities[places])
        )[-max_splits:]
        return places[priorities[places] >= best[0]] if len(best) else places

    def _descend(self, buds: Array, parents: Array) -> None:
        """Divide the rows of the buds whose children will be searched, and link those."""
        booster, starts = self._booster, self._links[parents, START]
        n_rows, n_left = (
            self._count_rows(buds[name][parents]) for name in ("hessian", "left_hessian")
        )
        links = np.full((len(parents), 2, 4), -1)
        links[:, :, TREE], links[:, :, START] = (
            self._links[parents, TREE, None],
            np.c_[starts, starts + n_left],
        )
        twins, larger = np.arange(len(parents)), (2 * n_left <= n_rows).astype(np.int64)
        links[twins, larger, PARENT], links[twins, larger, SIBLING] = (
            parents,
            2 * twins + 1 - larger,
        )
        if len(parents):
            cursors = np.zeros((len(buds), 2), np.int64)
            cursors[parents], chunks = links[:, :, START], _chunks(parents, starts, n_rows, RUN)
            moves = (
                cp.asarray(cursors),
                booster.rows[self._depth & 1],
                booster.rows[~self._depth & 1],
            )
            pairs.divide_rows.launch_threads(
                len(chunks) * LANES, booster.boost, self._level, chunks, *moves
            )
        self._links, self._depth = links.reshape(-1, 4), self._depth + 1

    def finished_trees(self) -> list[Tree]:
        grown = enumerate(zip(self._terms, self._groves, self._counts, strict=True))
        return [Tree(*groves.harvest_overgrown(self._boost, *own, column)) for column, own in grown]


def _on_host(boost: BoostTask) -> BoostTask:
    """Everything but the rows' own arrays."""

    def fetch(part: Any) -> Any:
        if hasattr(part, "_make"):
            return part._make(map(fetch, part))
        return part.get() if isinstance(part, cp.ndarray) else part

    no_codes = np.empty((0, 0), np.uint8)
    task = boost.task._replace(codes=Codes(no_codes, no_codes), targets=np.empty(0))
    return fetch(boost._replace(task=task))


def _group_features(offsets: Array) -> Array:
    """Runs of features whose cells fit shared memory together; (first, stop, whether they do)."""
    groups, first, room = [], 0, SHARED_BYTES // _PAIR_BYTES
    while first < len(offsets) - 1:
        stop = int(np.searchsorted(offsets, offsets[first] + room, side="right")) - 1
        groups.append((first, max(stop, first + 1), stop > first))
        first = groups[-1][1]
    return np.array(groups, np.int64)


def _chunks(buds: Array, starts: Array, n_rows: Array, size: int) -> Array:
    """(bud, start, stop) for each `size` rows of each bud, on the device."""
    counts = -(-n_rows // size)
    firsts = starts.repeat(counts) + size * (
        np.arange(counts.sum()) - (counts.cumsum() - counts).repeat(counts)
    )
    return cp.asarray(
        np.c_[
            buds.repeat(counts), firsts, np.minimum(firsts + size, (starts + n_rows).repeat(counts))
        ]
    )
