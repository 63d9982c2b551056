"""Launching the search that suits each size of node, with the memory that it needs."""

from typing import NamedTuple

import cupy as cp
import numpy as np

from gputrees.kernels.cuda.compiler import Specialized, as_argument, device_limits
from gputrees.kernels.cuda.forest.level import LevelQueues
from gputrees.kernels.cuda.forest.queues import BLOCK, CHUNK_ROWS, CHUNKS, LARGE, WARP, WARP_ROWS
from gputrees.kernels.cuda.forest.splitter.blocks import (
    MOST_THREADS,
    GlobalScratch,
    build_chunk_histograms,
    search_nodes,
)
from gputrees.kernels.cuda.forest.splitter.categorical import count_categories, rank_categories
from gputrees.kernels.cuda.forest.splitter.histogram import CLEARED_WORDS
from gputrees.kernels.cuda.forest.splitter.histogram_layout import (
    NEVER_COMPACT,
    Memory,
    lay_out,
    most_compact_rows,
    planes_for,
)
from gputrees.kernels.cuda.forest.splitter.small_nodes import search_small_nodes
from gputrees.kernels.cuda.forest.splitter.variants import Variant, variant_for
from gputrees.kernels.cuda.memory import free_bytes
from gputrees.kernels.cuda.warp import LANES
from gputrees.kernels.layout.arrays import Int64Array, ceil_div
from gputrees.kernels.layout.forest import Arena, ForestContext
from gputrees.kernels.rules.categorical import MAX_RANK

_WORKSPACE_BYTES = 2 << 30
_RESIDENT_WARPS = 32  # of a multiprocessor; shared memory is divided for so many
_LEAST_WORDS_PER_WARP = 768  # small cards hold fewer warps, rather than a feature at a time
_MOST_GLOBAL_WORDS = 1 << 16  # of a group of several histograms in global memory
_BLOCKS_TO_FILL_A_CARD = 4096


class _BlockShape(NamedTuple):
    """The blocks for some queues."""

    threads: int
    capacity: int  # the words of a group of histograms
    in_shared: bool


def n_rank_rows(context: ForestContext) -> int:
    """The rows of the array of ranks, each of which has a byte for each position in the arena."""
    ranks_categories = context.categories is not None and not context.params.multiway
    return context.params.max_features if ranks_categories else 0


def _histogram_words(context: ForestContext, n_bins: Int64Array, most_rows: int) -> Int64Array:
    """The most words that each feature takes in a node of up to `most_rows`, largest first."""
    params = context.params
    planes = planes_for(params, params.n_classes)

    def most_words(n_bins: int) -> int:
        largest_compact = min(most_rows, most_compact_rows(n_bins))
        return max(lay_out(params, planes, n_bins, n).n_words for n in (most_rows, largest_compact))

    distinct, inverse = np.unique(n_bins, return_inverse=True)
    return np.sort(np.array(list(map(most_words, distinct.tolist())))[inverse])[::-1]


def _block_shape(
    words: Int64Array, n_sampled: int, warp_counts: tuple[int, ...], least_blocks: int
) -> _BlockShape:
    """The fewest warps whose part of shared memory holds a node's histograms at once, on average.

    Failing that, the most. One histogram may take more than that part, as long as a multiprocessor
    still holds `least_blocks`.
    """

    def shared_words(resident_blocks: int) -> int:
        return device_limits().dynamic_shared_bytes(resident_blocks) // 4 & -CLEARED_WORDS

    def round_up(n_words: int) -> int:
        return ceil_div(n_words, CLEARED_WORDS) * CLEARED_WORDS

    largest, all_sampled = round_up(int(words[0])), round_up(int(words[:n_sampled].sum()))
    most = shared_words(least_blocks)
    if largest > most:
        capacity = max(largest, min(all_sampled, _MOST_GLOBAL_WORDS))
        return _BlockShape(warp_counts[-1] * LANES, capacity, in_shared=False)
    for n_warps in warp_counts:
        part = shared_words(_RESIDENT_WARPS // n_warps)
        part = min(max(part, n_warps * _LEAST_WORDS_PER_WARP), most)
        if max(largest, n_sampled * words.mean()) <= part:
            break
    threads = MOST_THREADS if largest > part and n_warps > 1 else n_warps * LANES
    return _BlockShape(threads, max(largest, min(all_sampled, part)), in_shared=True)


class Splitter:
    """Finds the splits of each level of a batch of trees.

    `kernel_context` and `arena` are as kernels take them.
    """

    def __init__(self, context: ForestContext, kernel_context: ForestContext, arena: Arena) -> None:
        params = self._params = context.params
        self._batch, self._variant = (kernel_context, arena), variant_for(context)
        self._workspace_bytes = min(_WORKSPACE_BYTES, free_bytes() // 8)
        n_positions = arena.samples.shape[1]
        self.ranks = as_argument(cp.empty((n_rank_rows(context), n_positions + 1), np.uint8))
        self._n_feature_gains = params.max_features if params.use_gain_ratio else 0
        self._no_workspace = self._new_workspace(0, 0)

        n_bins = np.diff(cp.asnumpy(context.bin_edges.offsets))
        self._n_category_bins = 0
        if context.categories is not None and len(self.ranks):
            counts = cp.asnumpy(context.categories.counts)
            n_bins = np.concatenate([n_bins, np.full(np.count_nonzero(counts), MAX_RANK + 1)])
            self._n_category_bins = int(counts.max()) + 1

        by_warp, by_block, by_chunks = (
            _histogram_words(context, n_bins, most_rows)
            for most_rows in (WARP_ROWS, CHUNK_ROWS, NEVER_COMPACT)
        )
        if by_chunks[0] >= 2**31:
            raise MemoryError("One feature's histogram would take 8 GB. Lower max_bins.")
        self._warp_shape = _block_shape(by_warp, params.max_features, (1,), least_blocks=8)
        self._block_shape = _block_shape(by_block, params.max_features, (2, 4, 8), least_blocks=1)
        self._large_shape = _block_shape(by_chunks, params.max_features, (8,), least_blocks=1)
        self._large_words = int(by_chunks[: params.max_features].sum())

    def find_splits(self, level: LevelQueues) -> None:
        """Write the best key of each of the level's nodes to its counters."""
        if self._n_category_bins:
            self._rank_categories(level)
        small = level.schedule_small_nodes()
        search_small_nodes(self._variant).launch_threads(
            small[-1] * LANES, *self._batch, level.queues, small
        )
        self._search_in_blocks(level, WARP, self._warp_shape)
        self._search_in_blocks(level, BLOCK, self._block_shape)
        if 4 * self._large_words <= self._workspace_bytes:
            self._search_in_chunks(level)
        else:  # not even one node's histograms fit, so its block must build them a few at a time
            self._search_in_blocks(level, LARGE, self._large_shape)

    def _most_nodes(self, node_bytes: int) -> int:
        return max(self._workspace_bytes // max(node_bytes, 1), 1)

    def _rank_categories(self, level: LevelQueues) -> None:
        shape = (self._params.max_features, self._n_category_bins, 2)
        most_nodes = self._most_nodes(8 * int(np.prod(shape)))
        n_parts = min(self._params.max_features, LANES)
        arguments = (*self._batch, level.queues)

        for entries in map(level.entries, (WARP, BLOCK)):
            if n_blocks := min(len(entries), most_nodes, _BLOCKS_TO_FILL_A_CARD):
                nodes = (entries.start, entries.stop, cp.empty((n_blocks, *shape), np.int64))
                rank_categories.launch((n_blocks, n_parts), *arguments, self.ranks, *nodes, False)
        for entries in _divide_entries(level.entries(LARGE), most_nodes):
            category_stats = as_argument(cp.zeros((len(entries), *shape), np.int64))
            count_categories.launch(
                (level.counts[CHUNKS], n_parts), *arguments, entries.start, category_stats
            )
            nodes = (entries.start, entries.stop, category_stats)
            rank_categories.launch((len(entries), n_parts), *arguments, self.ranks, *nodes, True)

    def _new_workspace(self, n_nodes: int, n_words: int, is_built: bool = False) -> GlobalScratch:
        wide_words = (cp.zeros if is_built else cp.empty)((n_nodes, n_words // 2), np.int64)
        words = wide_words.reshape(-1).view(np.int32).reshape(n_nodes, n_words)
        feature_gains = cp.empty((n_nodes, self._n_feature_gains, 2), np.int64)
        return as_argument(GlobalScratch(Memory(words, wide_words), feature_gains, 0, is_built))

    def _search_in_blocks(self, level: LevelQueues, queue: int, shape: _BlockShape) -> None:
        n_words = 0 if shape.in_shared else shape.capacity
        node_bytes, workspace = 4 * n_words + 16 * self._n_feature_gains, self._no_workspace
        for entries in _divide_entries(level.entries(queue), self._most_nodes(node_bytes)):
            if node_bytes:
                workspace = self._new_workspace(len(entries), n_words)
            self._launch(search_nodes, len(entries), level, shape, workspace, entries.start)

    def _search_in_chunks(self, level: LevelQueues) -> None:
        shape, n_chunks = self._large_shape, level.counts[CHUNKS]
        n_groups = max(
            ceil_div(self._large_words, shape.capacity), ceil_div(self._params.max_features, LANES)
        )
        for entries in _divide_entries(
            level.entries(LARGE), self._most_nodes(4 * self._large_words)
        ):
            workspace = self._new_workspace(len(entries), self._large_words, is_built=True)
            grid = (n_chunks, min(n_groups, ceil_div(_BLOCKS_TO_FILL_A_CARD, n_chunks)))
            if self._params.random_splits:
                self._launch(
                    build_chunk_histograms, grid, level, shape, workspace, entries.start, True
                )
            self._launch(
                build_chunk_histograms, grid, level, shape, workspace, entries.start, False
            )
            self._launch(search_nodes, len(entries), level, shape, workspace, entries.start)

    def _launch(
        self,
        specialized: Specialized,
        grid: int | tuple[int, int],
        level: LevelQueues,
        shape: _BlockShape,
        workspace: GlobalScratch,
        *arguments: object,
    ) -> None:
        # Histograms in global memory are rare, and are not worth variants of their own.
        variant = self._variant if shape.in_shared else Variant(self._variant.is_classifier)
        specialized(variant, shape.in_shared).launch(
            grid,
            *self._batch,
            level.queues,
            self.ranks,
            workspace._replace(capacity=shape.capacity),
            *arguments,
            threads=shape.threads,
            shared=4 * shape.capacity if shape.in_shared else 0,
        )


def _divide_entries(entries: range, most_nodes: int) -> list[range]:
    """Runs of nodes that are short enough for their workspace."""
    return [entries[first : first + most_nodes] for first in range(0, len(entries), most_nodes)]
