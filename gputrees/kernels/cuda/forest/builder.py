"""A batch of trees growing on a GPU. The host learns only how many nodes each level has.

Each step of a level is a kernel of its own, over all the level's nodes: summarize, search,
partition, record. That keeps each within 64 registers, and lets each choose its threads: the last
gives a node one thread, where a fused kernel would run the same code with 31 lanes idle.
"""

import threading
from typing import Any

import cupy as cp
import numpy as np

from gputrees.kernels.cuda.compiler import as_argument
from gputrees.kernels.cuda.forest import bootstrap, compaction
from gputrees.kernels.cuda.forest.level import LevelQueues, bytes_per_entry
from gputrees.kernels.cuda.forest.node_stats import summarize_nodes
from gputrees.kernels.cuda.forest.partition import partition_rows
from gputrees.kernels.cuda.forest.queues import N_QUEUES, SEGMENT_ROWS
from gputrees.kernels.cuda.forest.record import record_nodes
from gputrees.kernels.cuda.forest.splitter.dispatch import Splitter, n_rank_rows
from gputrees.kernels.cuda.memory import empty_records, upload_records
from gputrees.kernels.cuda.warp import LANES
from gputrees.kernels.host.category_bitsets import with_bitsets
from gputrees.kernels.layout.arrays import (
    HIGH,
    LOW,
    Float64Array,
    Int64Array,
    RecordArray,
    UInt32Array,
    ceil_div,
)
from gputrees.kernels.layout.bins import CategoricalInfo
from gputrees.kernels.layout.forest import (
    LEAF_VALUES,
    SPLITS,
    Arena,
    ForestContext,
    RowSampling,
    rows_per_tree,
)
from gputrees.kernels.layout.trees import LEAF_VALUE, NO_BITSETS, SPLIT, Trees

_ARENA_BYTES = 190  # for a position, with its part of this batch's trees and of the last batch's
_NEVER = 2**31  # more rows than any node has


def count_draws(sampling: RowSampling, trees: range) -> UInt32Array:
    """How often each tree's bootstrap drew each row; no columns if there is no bootstrap."""
    counts = cp.zeros((len(trees), sampling.n_rows if sampling.n_draws else 0), np.uint32)
    n_warps = len(trees) * ceil_div(sampling.n_draws, bootstrap.RUN)
    bootstrap.count_draws.launch_threads(n_warps * LANES, sampling, trees.start, counts)
    return counts


def bytes_per_position(context: ForestContext) -> int:
    """About how much memory a batch needs for each row of each tree."""
    bounds = 0 if context.monotonic_cst is None else 16
    categories = 8 * _n_bitset_pools(context) + n_rank_rows(context)
    return _ARENA_BYTES + bytes_per_entry(context) + bounds + categories


def _n_bitset_pools(context: ForestContext) -> int:
    if context.categories is None or context.params.multiway:
        return 0
    return int(context.categories.bitset_pools.max()) + 1


def _with_every_part(context: ForestContext) -> ForestContext:
    """Empty arrays stand for the absent parts, so that no kernel is compiled anew for them."""
    zeros, empty = cp.zeros(context.params.n_features, np.int64), cp.empty(0, np.int64)
    return context._replace(
        categories=context.categories or CategoricalInfo(zeros, zeros, _NEVER),
        outputs=cp.empty((0, 0)) if context.outputs is None else context.outputs,
        monotonic_cst=empty if context.monotonic_cst is None else context.monotonic_cst,
    )


def _new_arena(context: ForestContext, n_trees: int) -> Arena:
    tree_rows = rows_per_tree(context.sampling)
    n_positions = n_trees * tree_rows
    bounds = cp.empty((0 if context.monotonic_cst is None else n_positions, 2))
    if len(bounds):
        bounds[::tree_rows, LOW], bounds[::tree_rows, HIGH] = -np.inf, np.inf
    return Arena(
        samples=cp.empty((2, n_positions), np.int64),
        targets=cp.empty((2, n_positions)),
        splits=empty_records(n_positions, SPLIT),
        leaf_values=empty_records(n_positions, LEAF_VALUE),
        used=cp.zeros((2, n_positions), np.uint8),
        min_path_gain=cp.zeros(n_trees),
        category_bitsets=cp.empty((_n_bitset_pools(context), n_positions), np.int64),
        bounds=bounds,
    )


class CudaForestBuilder:
    """A GPU's `ForestBuilder`."""

    def __init__(
        self,
        context: ForestContext,
        trees: range,
        weights: UInt32Array | None,
        stop: threading.Event,
    ) -> None:
        self._categories, self._stop = context.categories, stop
        self._n_trees, self._tree_rows = len(trees), rows_per_tree(context.sampling)
        n_positions = self._n_trees * self._tree_rows
        self._arena = _new_arena(context, self._n_trees)
        # What most kernels take first, converted once.
        self._batch = (as_argument(_with_every_part(context)), as_argument(self._arena))
        self._splitter = Splitter(context, *self._batch)
        self._class_weights = as_argument(
            cp.zeros((n_positions // SEGMENT_ROWS + 1, context.params.n_classes), np.int32)
        )
        self._level, self._next_level = (
            LevelQueues(context, n_positions),
            LevelQueues(context, n_positions),
        )
        self._create_roots(context.sampling, trees, weights)

    def _create_roots(
        self, sampling: RowSampling, trees: range, weights: UInt32Array | None
    ) -> None:
        counts = count_draws(sampling, trees) if weights is None else weights
        n_placed = cp.zeros(len(trees), np.int32)
        n_threads = len(trees) * ceil_div(sampling.n_rows, bootstrap.RUN) * LANES
        bootstrap.place_rows.launch_threads(
            n_threads, *self._batch, counts, self._tree_rows, n_placed
        )
        self._next_level.clear([len(trees)] * N_QUEUES)
        roots = self._next_level.queues
        bootstrap.create_roots.launch_threads(
            len(trees), *self._batch, roots, trees.start, self._tree_rows, n_placed
        )

    def open_level(self) -> bool:
        """Take up the nodes that the last level opened; False if there are none."""
        if self._stop.is_set():
            raise InterruptedError("the trees were abandoned before they were complete")
        self._level, self._next_level = self._next_level, self._level
        self._level.read_counts()
        self._next_level.clear(self._level.most_children())
        return any(self._level.counts)

    def open_nodes(self) -> RecordArray:
        """The level's `NODE` records, on the host."""
        return self._level.nodes()

    def set_min_path_gain(self, min_path_gain: Float64Array) -> None:
        """From now on, make no split in tree `i` whose path gain is below `min_path_gain[i]`."""
        self._arena.min_path_gain[:] = cp.asarray(min_path_gain)

    def grow_small_nodes(self) -> None:
        """Small nodes take the same steps as the rest, packed several to a warp."""

    def find_splits(self) -> None:
        """Find the best split of each of the level's nodes. Those stay in the queues."""
        segments = self._level.schedule_segments()
        summarize_nodes.launch_threads(
            segments[-1] * LANES, *self._batch, self._level.queues, segments
        )
        self._splitter.find_splits(self._level)

    def partition(self, choices: None) -> None:
        """Split each node, queue it again for more features, or make it a leaf."""
        arguments = (*self._batch, self._level.queues, self._splitter.ranks, self._class_weights)
        segments, nodes = self._level.schedule_segments(), self._level.schedule_nodes()
        partition_rows.launch_threads(segments[-1] * LANES, *arguments, segments)
        record_nodes.launch_threads(nodes[-1], *arguments, self._next_level.queues, nodes)

    def compact(self) -> Trees:
        """The finished trees. Their records stay on the device, unless they hold bitsets."""
        n_used = cp.empty(self._arena.used.shape, np.int32)
        kinds = [SPLITS, LEAF_VALUES]  # also the first columns of `Trees.offsets`
        for kind in kinds:
            cp.cumsum(self._arena.used[kind], dtype=np.int32, out=n_used[kind])
        offsets = np.zeros((self._n_trees + 1, 3), np.int64)
        offsets[1:, kinds] = n_used[:, self._tree_rows - 1 :: self._tree_rows].get().T
        n_splits, n_leaf_values = offsets[-1, kinds].tolist()
        splits = empty_records(n_splits, SPLIT)
        trees = Trees(splits, empty_records(n_leaf_values, LEAF_VALUE), NO_BITSETS, offsets)
        absent: Any = None  # the kernel has no use for the parts on the host
        records = trees._replace(category_bitsets=absent, offsets=absent)
        compaction.compact.launch_threads(
            n_used.shape[1], self._arena, n_used, self._tree_rows, records
        )
        if self._categories is None:
            return trees
        return with_bitsets(
            trees._replace(splits=splits.memory.get().view(SPLIT)),
            cp.asnumpy(self._categories.counts),
            lambda addresses: self._arena.category_bitsets.take(cp.asarray(addresses)).get(),
        )

    def leaf_rows(self) -> Int64Array:
        """Each tree's samples from its first leaf to its last, on the host."""
        return self._arena.samples[0].get().reshape(self._n_trees, -1)

    def prune_to_max_leaves(self, leaves: RecordArray) -> None:
        """Open `leaves` as the next level, and drop the splits inside them."""
        self._arena.used.fill(0)
        self._next_level.clear([len(leaves)] * N_QUEUES)
        compaction.reopen_leaves.launch_threads(
            len(leaves), self._arena, upload_records(leaves), self._next_level.queues
        )
