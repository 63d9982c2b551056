"""A batch of trees growing on a GPU. The host learns only how many nodes each level has."""

import threading

import cupy as cp
import numpy as np

from gputrees.kernels.cuda import large, medium, sampling, subtrees
from gputrees.kernels.cuda.compiler import SHARED_BYTES, as_argument
from gputrees.kernels.cuda.harvest import harvest, reopen
from gputrees.kernels.cuda.histogram import most_planes
from gputrees.kernels.cuda.memory import empty_records, free_bytes, upload_records
from gputrees.kernels.cuda.queues import (
    BLOCK,
    CHUNK_ROWS,
    CHUNKS,
    LARGE,
    SUBTREE,
    SUBTREE_ROWS,
    WARP,
    WARP_ROWS,
    Queues,
)
from gputrees.kernels.cuda.rows import N_COUNTERS
from gputrees.kernels.cuda.warp import LANES
from gputrees.kernels.layout import (
    NODE,
    SHARE,
    SPLIT,
    Arena,
    Array,
    Sampling,
    Task,
    Trees,
    divide_up,
    slots_per_tree,
)

BYTES_PER_SLOT = 200  # the arena, the queues, and this batch's harvest and the last one's
_HISTOGRAM_BYTES = 2 << 30
_GROUP_BYTES = 32 << 10  # leaves room for several blocks on a multiprocessor
_BLOCKS_WITH_GLOBAL_CELLS = 2048


def count_draws(plan: Sampling, trees: range) -> Array:
    counts = cp.zeros((len(trees), plan.n_rows if plan.n_draws else 0), np.uint32)
    n_warps = len(trees) * divide_up(plan.n_draws, sampling.RUN)
    sampling.count_draws.launch_threads(n_warps * LANES, plan, trees.start, counts)
    return counts


class CudaGrowth:
    def __init__(self, task: Task, trees: range, stop: threading.Event) -> None:
        self._task, self._settings, self._stop = as_argument(task), task.settings, stop
        self._n_trees, self._slots = len(trees), slots_per_tree(task.sampling)
        n_slots = self._n_trees * self._slots
        self._used, self._floors = cp.zeros((2, n_slots), np.uint8), cp.zeros(len(trees))
        samples, targets = cp.empty((2, n_slots), np.int64), cp.empty((2, n_slots))
        splits, shares = empty_records(n_slots, SPLIT), empty_records(n_slots, SHARE)
        self._arena = as_argument(Arena(samples, targets, splits, shares, self._used, self._floors))
        self._histogram_bytes = min(_HISTOGRAM_BYTES, free_bytes() // 8)
        self._queues, self._opened = self._new_queues(), self._new_queues()
        self._counts = [0] * (CHUNKS + 1)
        self._plant(task.sampling, trees)

    def _new_queues(self) -> Queues:
        n_slots, n_cells = self._n_trees * self._slots, self._cells_of_large()
        # Large nodes keep histograms in global memory, so there may be only so many.
        most_large = self._histogram_bytes // (4 * n_cells * self._settings.max_features)
        block_rows = max(CHUNK_ROWS, divide_up(n_slots, most_large) if most_large else n_slots)
        # A node of the first queue has a parent in a later one, unless it is a root or a cut leaf.
        least_rows = (SUBTREE_ROWS // 2, SUBTREE_ROWS, WARP_ROWS, block_rows)
        spare = self._n_trees * min(max(self._settings.max_leaves, 1), self._slots)
        sizes = [n_slots // rows for rows in least_rows]
        starts = np.cumsum([0, sizes[0] + spare, *sizes[1:]]).tolist()
        chunks = cp.empty((2 * n_slots // CHUNK_ROWS + 1, 2), np.int32)
        counts = cp.zeros(CHUNKS + 1, np.int32)
        return Queues(
            empty_records(starts[-1], NODE), tuple(starts[:-1]), counts, chunks, block_rows
        )

    def _cells_of_large(self) -> int:
        return most_planes(self._settings) << self._settings.code_bits

    def _plant(self, plan: Sampling, trees: range) -> None:
        counts, filled = count_draws(plan, trees), cp.zeros(len(trees), np.int32)
        task, arena, slots = self._task, self._arena, self._slots
        n_warps = len(trees) * divide_up(plan.n_rows, sampling.RUN)
        sampling.fill_slots.launch_threads(n_warps * LANES, task, arena, counts, slots, filled)
        roots = (self._opened, trees.start, slots, filled)
        sampling.open_roots.launch_threads(len(trees), task, arena, *roots)

    def open_level(self) -> bool:
        if self._stop.is_set():
            raise InterruptedError("the trees were abandoned before they were complete")
        self._queues, self._opened = self._opened, self._queues
        self._opened.counts.fill(0)
        # Everything that needs no count comes before the wait, while the device is still busy.
        self._level = (self._task, self._arena, as_argument(self._queues))
        self._next = as_argument(self._opened)
        self._counts = self._queues.counts.get().tolist()
        return any(self._counts)

    def open_nodes(self) -> Array:
        records = self._queues.nodes.memory.reshape(-1, NODE.itemsize)
        queues = zip(self._queues.starts, self._counts, strict=False)
        nodes = cp.concatenate([records[start : start + count] for start, count in queues])
        return nodes.get().reshape(-1).view(NODE)

    def set_floors(self, floors: Array) -> None:
        self._floors.set(floors)

    def grow_small_nodes(self) -> None:
        blocks = divide_up(self._counts[SUBTREE], subtrees.WARPS)
        subtrees.grow_subtrees.launch(blocks, *self._level, threads=subtrees.WARPS * LANES)
        self._advance(WARP, 1)
        # As few warps as search the drawn features in the fewest rounds.
        n_drawn = self._settings.max_features
        n_rounds = divide_up(n_drawn, medium.WARPS)
        self._advance(BLOCK, max(divide_up(n_drawn, n_rounds), 2))

    def _advance(self, queue: int, n_warps: int) -> None:
        count = self._counts[queue]
        stride = min(max(1 << self._settings.code_bits, 4), medium.TILE_CELLS)
        warp_cells = (most_planes(self._settings) + 1) * stride
        arguments = (*self._level, self._next, (queue, count, stride, warp_cells))
        if 4 * warp_cells <= SHARED_BYTES:
            n_warps = min(n_warps, SHARED_BYTES // (4 * warp_cells))
            shape = {"threads": n_warps * LANES, "shared": 4 * warp_cells * n_warps}
            medium.advance_in_shared.launch(count, *arguments, **shape)
        elif count:
            affordable = max(self._histogram_bytes // (4 * warp_cells * n_warps), 1)
            blocks = min(count, affordable, _BLOCKS_WITH_GLOBAL_CELLS)
            cells = cp.empty((blocks, warp_cells * n_warps), np.uint32)
            medium.advance_in_global.launch(blocks, *arguments, cells, threads=n_warps * LANES)

    def choose_splits(self) -> Array:
        n_nodes, n_chunks = self._counts[LARGE], self._counts[CHUNKS]
        if not n_nodes:
            return None
        n_drawn, n_cells = self._settings.max_features, self._cells_of_large()
        weights, extremes = cp.zeros(n_nodes, np.int32), cp.full((n_nodes, 2), -np.inf)
        self._summaries = as_argument(large.Summaries(weights, extremes))
        large.summarise_chunks.launch(n_chunks, *self._level[1:], self._summaries)

        staged = 4 * n_cells <= SHARED_BYTES
        widest = min(max(_GROUP_BYTES // (4 * n_cells), 1) if staged else n_drawn, large.MAX_GROUP)
        n_groups = divide_up(n_drawn, widest)
        size = divide_up(n_drawn, n_groups)
        histograms = as_argument(cp.zeros((n_nodes, n_drawn, n_cells), np.uint32))
        arguments = (*self._level, self._summaries, histograms)
        grouping, shared = (size, n_groups, int(staged)), 4 * n_cells * size * staged
        large.fill_histograms.launch(n_chunks * n_groups, *arguments, grouping, shared=shared)

        keys = as_argument(cp.zeros(n_nodes, np.int64))
        large.choose_splits.launch_threads(n_nodes * n_drawn * LANES, *arguments, keys)
        return keys

    def partition(self, choices: Array) -> None:
        if n_nodes := self._counts[LARGE]:
            counters = as_argument(cp.zeros((n_nodes, N_COUNTERS), np.int32))
            outcome = (self._summaries, choices, counters)
            large.partition_chunks.launch(self._counts[CHUNKS], *self._level, *outcome)
            large.settle_nodes.launch_threads(n_nodes, *self._level, self._next, *outcome)

    def harvest(self) -> Trees:
        ranks = cp.empty(self._used.shape, np.int32)
        for kind in range(2):
            cp.cumsum(self._used[kind], dtype=np.int32, out=ranks[kind])
        starts = np.zeros((self._n_trees + 1, 2), np.int64)
        starts[1:] = ranks[:, self._slots - 1 :: self._slots].get().T
        n_splits, n_shares = starts[-1].tolist()
        trees = Trees(empty_records(n_splits, SPLIT), empty_records(n_shares, SHARE), starts)
        harvest.launch_threads(
            ranks.shape[1], self._arena, ranks, self._slots, trees._replace(starts=0)
        )
        cp.cuda.Stream.null.synchronize()  # another stream downloads them
        return trees

    def cut_back(self, leaves: Array) -> None:
        self._used.fill(0)
        nodes = upload_records(leaves)
        reopen.launch_threads(len(leaves), self._settings, self._arena, nodes, self._opened)
