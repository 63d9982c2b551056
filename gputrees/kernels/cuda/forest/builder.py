"""A batch of trees growing on a GPU. The host learns only how many nodes each level has."""

import threading

import cupy as cp
import numpy as np

from gputrees.kernels.cuda.compiler import SHARED_BYTES, as_argument
from gputrees.kernels.cuda.forest import bootstrap, multi_block, single_block, warp_subtree
from gputrees.kernels.cuda.forest.compaction import compact, reopen
from gputrees.kernels.cuda.forest.partition import N_COUNTERS
from gputrees.kernels.cuda.forest.queues import (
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
from gputrees.kernels.cuda.forest.splitter.bin_windows import TILE_CELLS
from gputrees.kernels.cuda.forest.splitter.general import GeneralScratch
from gputrees.kernels.cuda.forest.splitter.histogram import most_general_planes, most_planes
from gputrees.kernels.cuda.memory import empty_records, free_bytes, upload_records
from gputrees.kernels.cuda.warp import LANES
from gputrees.kernels.host.category_bitsets import with_bitsets
from gputrees.kernels.layout.arrays import Array, ceil_div
from gputrees.kernels.layout.bins import CategoricalInfo
from gputrees.kernels.layout.forest import (
    NODE,
    Arena,
    ForestContext,
    RowSampling,
    needs_general_search,
    rows_per_tree,
)
from gputrees.kernels.layout.trees import LEAF_VALUE, NO_BITSETS, SPLIT, Trees

_BYTES_PER_CATEGORY = 17  # its tally and its rank
_HISTOGRAM_BYTES = 2 << 30
_GROUP_BYTES = 32 << 10  # leaves room for several blocks on a multiprocessor
_BLOCKS_WITH_GLOBAL_CELLS = 2048


def count_draws(plan: RowSampling, trees: range) -> Array:
    counts = cp.zeros((len(trees), plan.n_rows if plan.n_draws else 0), np.uint32)
    n_warps = len(trees) * ceil_div(plan.n_draws, bootstrap.RUN)
    bootstrap.count_draws.launch_threads(n_warps * LANES, plan, trees.start, counts)
    return counts


def _one_block_a_node(context: ForestContext) -> bool:
    """Whether only the general kernel can search the task's nodes, large or small."""
    return needs_general_search(context) or context.outputs is not None


def _subtree_rows(context: ForestContext) -> int:
    if _one_block_a_node(context):
        return 1
    return (
        min(SUBTREE_ROWS, context.categories.min_rows_to_rank - 1)
        if context.categories
        else SUBTREE_ROWS
    )


def bytes_per_slot(context: ForestContext) -> int:
    """Of the arena, the queues, and this batch's harvest and the last one's."""
    n_shelves = int(context.categories.bitset_pools.max()) + 1 if context.categories else 0
    queues = 2 * 3 * NODE.itemsize // (_subtree_rows(context) + 1)
    return 190 + queues + 8 * n_shelves + 16 * (context.monotonic_cst is not None)


class CudaForestBuilder:
    def __init__(
        self, context: ForestContext, trees: range, weights: Array, stop: threading.Event
    ) -> None:
        # The optional parts travel apart, so that no kernel is compiled anew for them.
        self._context_arguments = as_argument(
            context._replace(categories=None, outputs=None, monotonic_cst=None)
        )
        self._whole_context, self._tree_params, self._stop = context, context.params, stop
        self._n_trees, self._slots = len(trees), rows_per_tree(context.sampling)
        zeros = cp.zeros(context.params.n_features, np.int64)
        self._categories, self._n_category_bins = (
            context.categories or CategoricalInfo(zeros, zeros, 0),
            0,
        )
        if context.categories and not context.params.multiway:
            self._n_category_bins = int(context.categories.counts.max()) + 1
        self._memory = self._new_arena()
        self._arena = as_argument(self._memory)
        self._histogram_bytes = min(_HISTOGRAM_BYTES, free_bytes() // 8)
        self._queues, self._opened = self._new_queues(), self._new_queues()
        self._counts = [0] * (CHUNKS + 1)
        self._start_trees(context.sampling, trees, weights)

    def _new_arena(self) -> Arena:
        n_slots, context = self._n_trees * self._slots, self._whole_context
        bounds = cp.empty((0 if context.monotonic_cst is None else n_slots, 2))
        if len(bounds):
            bounds[:: self._slots, 0], bounds[:: self._slots, 1] = -np.inf, np.inf
        n_shelves = int(self._categories.bitset_pools.max()) + 1 if self._n_category_bins else 0
        return Arena(
            samples=cp.empty((2, n_slots), np.int64),
            targets=cp.empty((2, n_slots)),
            splits=empty_records(n_slots, SPLIT),
            leaf_values=empty_records(n_slots, LEAF_VALUE),
            used=cp.zeros((2, n_slots), np.uint8),
            min_path_gain=cp.zeros(self._n_trees),
            category_bitsets=cp.empty((n_shelves, n_slots), np.int64),
            bounds=bounds,
        )

    def _new_queues(self) -> Queues:
        n_slots, subtree_rows = self._n_trees * self._slots, _subtree_rows(self._whole_context)
        # Large nodes keep histograms in global memory, so there may be only so many.
        feature_bytes = 4 * self._cells_of_large() + _BYTES_PER_CATEGORY * self._n_category_bins
        most_large = self._histogram_bytes // (feature_bytes * self._tree_params.max_features)
        block_rows = max(CHUNK_ROWS, ceil_div(n_slots, most_large) if most_large else n_slots)
        if _one_block_a_node(self._whole_context):
            block_rows = max(CHUNK_ROWS, n_slots)
        # A node of the first queue has a parent in a later one, unless it is a root or a cut leaf.
        spare = self._n_trees * min(max(self._tree_params.max_leaves, 1), self._slots)
        sizes = [n_slots // (rows + 1) for rows in (subtree_rows, WARP_ROWS, block_rows)]
        starts = np.cumsum([0, 2 * sizes[0] + spare, *sizes]).tolist()
        chunks = cp.empty((2 * n_slots // CHUNK_ROWS + 1, 2), np.int32)
        counts, nodes = cp.zeros(CHUNKS + 1, np.int32), empty_records(starts[-1], NODE)
        return Queues(nodes, tuple(starts[:-1]), counts, chunks, subtree_rows, block_rows)

    def _cells_of_large(self) -> int:
        return most_planes(self._tree_params) << self._tree_params.bin_bits

    def _start_trees(self, plan: RowSampling, trees: range, weights: Array) -> None:
        counts = count_draws(plan, trees) if weights is None else weights
        filled = cp.zeros(len(trees), np.int32)
        context, arena, slots = self._context_arguments, self._arena, self._slots
        n_warps = len(trees) * ceil_div(plan.n_rows, bootstrap.RUN)
        bootstrap.fill_slots.launch_threads(n_warps * LANES, context, arena, counts, slots, filled)
        roots = (self._opened, trees.start, slots, filled)
        bootstrap.open_roots.launch_threads(len(trees), context, arena, *roots)

    def open_level(self) -> bool:
        if self._stop.is_set():
            raise InterruptedError("the trees were abandoned before they were complete")
        self._queues, self._opened = self._opened, self._queues
        self._opened.counts.fill(0)
        # Everything that needs no count comes before the wait, while the device is still busy.
        self._category = (self._context_arguments, self._arena, as_argument(self._queues))
        self._next = as_argument(self._opened)
        self._counts = self._queues.counts.get().tolist()
        return any(self._counts)

    def open_nodes(self) -> Array:
        records = self._queues.nodes.memory.reshape(-1, NODE.itemsize)
        queues = zip(self._queues.starts, self._counts, strict=False)
        nodes = cp.concatenate([records[start : start + count] for start, count in queues])
        return nodes.get().reshape(-1).view(NODE)

    def set_min_path_gain(self, min_path_gain: Array) -> None:
        self._memory.min_path_gain.set(min_path_gain)

    def grow_small_nodes(self) -> None:
        blocks = ceil_div(self._counts[SUBTREE], warp_subtree.WARPS)
        warp_subtree.grow_subtrees.launch(
            blocks, *self._category, threads=warp_subtree.WARPS * LANES
        )
        advance, most_warps = self._advance, single_block.WARPS
        if self._whole_context.categories or _one_block_a_node(self._whole_context):
            advance, most_warps = self._advance_generally, single_block.GENERAL_WARPS
        advance(WARP, 1)
        # As few warps as search the drawn features in the fewest rounds.
        n_drawn = self._tree_params.max_features
        n_rounds = ceil_div(n_drawn, most_warps)
        advance(BLOCK, max(ceil_div(n_drawn, n_rounds), 2))

    def _tile_cells(self) -> int:
        return min(max(1 << self._tree_params.bin_bits, 4), TILE_CELLS)

    def _advance(self, queue: int, n_warps: int) -> None:
        count, stride = self._counts[queue], self._tile_cells()
        warp_cells = (most_planes(self._tree_params) + 1) * stride
        arguments = (*self._category, self._next, (queue, count, stride, warp_cells))
        if 4 * warp_cells <= SHARED_BYTES:
            n_warps = min(n_warps, SHARED_BYTES // (4 * warp_cells))
            shape = {"threads": n_warps * LANES, "shared": 4 * warp_cells * n_warps}
            single_block.advance_in_shared.launch(count, *arguments, **shape)
        elif count:
            affordable = max(self._histogram_bytes // (4 * warp_cells * n_warps), 1)
            blocks = min(count, affordable, _BLOCKS_WITH_GLOBAL_CELLS)
            cells = cp.empty((blocks, warp_cells * n_warps), np.uint32)
            single_block.advance_in_global.launch(
                blocks, *arguments, cells, threads=n_warps * LANES
            )

    def _advance_generally(self, queue: int, n_warps: int) -> None:
        count, stride, context = self._counts[queue], self._tile_cells(), self._whole_context
        if not count:
            return
        warp_cells = (most_general_planes(self._tree_params) + 1) * stride
        staged = 4 * warp_cells * n_warps <= SHARED_BYTES
        warp_bytes = 4 * warp_cells + 16 * stride + _BYTES_PER_CATEGORY * self._n_category_bins
        block_bytes = n_warps * warp_bytes + 16 * (
            context.params.max_features + context.params.n_outputs
        )
        blocks = min(count, max(self._histogram_bytes // block_bytes, 1), _BLOCKS_WITH_GLOBAL_CELLS)
        room = GeneralScratch(
            categories=self._categories,
            outputs=context.targets[:, None] if context.outputs is None else context.outputs,
            monotonic_cst=cp.empty(0, np.int64)
            if context.monotonic_cst is None
            else context.monotonic_cst,
            extremes=cp.empty((blocks, context.params.n_outputs, 2)),
            feature_gains=cp.empty((blocks, context.params.max_features, 2), np.int64),
            scores=cp.empty((blocks, n_warps, 2, stride)),
            tallies=cp.empty((blocks, n_warps, self._n_category_bins, 2), np.int64),
            ranks=cp.empty((blocks, n_warps, self._n_category_bins), np.uint8),
        )
        cells = cp.empty((blocks, 0 if staged else warp_cells * n_warps), np.uint32)
        arguments = (*self._category, self._next, (queue, count, stride, warp_cells), cells, room)
        shape = {"threads": n_warps * LANES, "shared": 4 * warp_cells * n_warps * staged}
        single_block.advance_generally.launch(blocks, *arguments, **shape)

    def _rank_large_nodes(self) -> multi_block.Rankings:
        shape = (self._counts[LARGE], self._tree_params.max_features, self._n_category_bins)
        ranks, lengths = cp.empty(shape, np.uint8), cp.zeros(shape[:2], np.int32)
        rankings = as_argument(multi_block.Rankings(self._categories, ranks, lengths))
        if self._n_category_bins:
            tallies, n_blocks = cp.zeros((*shape, 2), np.int64), self._counts[CHUNKS] * shape[1]
            multi_block.tally_chunks.launch(
                n_blocks, *self._category, self._summaries, self._categories, tallies
            )
            multi_block.rank_nodes.launch_threads(
                lengths.size * LANES, self._context_arguments, self._category[2], tallies, rankings
            )
        return rankings

    def find_splits(self) -> Array:
        n_nodes, n_chunks = self._counts[LARGE], self._counts[CHUNKS]
        if not n_nodes:
            return None
        n_drawn, n_cells = self._tree_params.max_features, self._cells_of_large()
        weights, extremes = cp.zeros(n_nodes, np.int32), cp.full((n_nodes, 2), -np.inf)
        self._summaries = as_argument(multi_block.Summaries(weights, extremes))
        multi_block.summarise_chunks.launch(n_chunks, *self._category[1:], self._summaries)
        self._rankings = self._rank_large_nodes()

        staged = 4 * n_cells <= SHARED_BYTES
        widest = min(
            max(_GROUP_BYTES // (4 * n_cells), 1) if staged else n_drawn, multi_block.MAX_GROUP
        )
        n_groups = ceil_div(n_drawn, widest)
        size = ceil_div(n_drawn, n_groups)
        histograms = as_argument(cp.zeros((n_nodes, n_drawn, n_cells), np.uint32))
        arguments = (*self._category, self._summaries, self._rankings, histograms)
        grouping, shared = (size, n_groups, int(staged)), 4 * n_cells * size * staged
        multi_block.fill_histograms.launch(n_chunks * n_groups, *arguments, grouping, shared=shared)

        keys = as_argument(cp.zeros(n_nodes, np.int64))
        multi_block.find_splits.launch_threads(n_nodes * n_drawn * LANES, *arguments, keys)
        return keys

    def partition(self, choices: Array) -> None:
        if n_nodes := self._counts[LARGE]:
            counters = as_argument(cp.zeros((n_nodes, N_COUNTERS), np.int32))
            outcome = (self._summaries, self._rankings, choices, counters)
            multi_block.partition_chunks.launch(self._counts[CHUNKS], *self._category, *outcome)
            multi_block.settle_nodes.launch_threads(n_nodes, *self._category, self._next, *outcome)

    def compact(self) -> Trees:
        ranks = cp.empty(self._memory.used.shape, np.int32)
        for kind in range(2):
            cp.cumsum(self._memory.used[kind], dtype=np.int32, out=ranks[kind])
        starts = np.zeros((self._n_trees + 1, 3), np.int64)
        starts[1:, :2] = ranks[:, self._slots - 1 :: self._slots].get().T
        n_splits, n_leaf_values = starts[-1, :2].tolist()
        trees = Trees(
            empty_records(n_splits, SPLIT),
            empty_records(n_leaf_values, LEAF_VALUE),
            NO_BITSETS,
            starts,
        )
        compact.launch_threads(
            ranks.shape[1],
            self._arena,
            ranks,
            self._slots,
            trees._replace(category_bitsets=None, offsets=None),
        )
        cp.cuda.Stream.null.synchronize()  # another stream downloads them
        if self._whole_context.categories is None:
            return trees
        return with_bitsets(
            trees._replace(splits=trees.splits.memory.get().view(SPLIT)),
            self._categories.counts.get(),
            lambda addresses: self._memory.category_bitsets.take(cp.asarray(addresses)).get(),
        )

    def leaf_rows(self) -> Array:
        return self._memory.samples[0].get().reshape(self._n_trees, -1)

    def prune_to_max_leaves(self, leaves: Array) -> None:
        self._memory.used.fill(0)
        nodes = upload_records(leaves)
        reopen.launch_threads(len(leaves), self._tree_params, self._arena, nodes, self._opened)
