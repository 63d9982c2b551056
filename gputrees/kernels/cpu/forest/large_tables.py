"""A tree on a table that no cache holds: each subtree that fits one grows from a copy of its rows.

A subtree is compacted while it is still in the cache, so the tree's arena holds only its top.
"""

import numpy as np

from gputrees.kernels.cpu.forest.arenas import new_arena, with_optional_parts
from gputrees.kernels.cpu.forest.attach_subtrees import attach_subtrees
from gputrees.kernels.cpu.forest.builder import CpuForestBuilder
from gputrees.kernels.cpu.forest.compaction import compact
from gputrees.kernels.cpu.forest.grow import grow_subtrees
from gputrees.kernels.cpu.forest.workspace import ForestWorkspace, new_workspace
from gputrees.kernels.cpu.processor import cache_sizes
from gputrees.kernels.cpu.simd import vector
from gputrees.kernels.host.category_bitsets import with_bitsets
from gputrees.kernels.host.memory import aligned
from gputrees.kernels.host.threads import Workers
from gputrees.kernels.jit.decorators import cpu_kernel
from gputrees.kernels.layout.arrays import BinArray, RecordArray, UInt32Array
from gputrees.kernels.layout.bins import BinnedMatrix
from gputrees.kernels.layout.forest import Arena, ForestContext, NodeStats, TreeParams
from gputrees.kernels.layout.trees import Tree, Trees
from gputrees.kernels.rules.forest_nodes import (
    load_node,
    record_pure_leaf,
    row_in,
    sample_of,
    weight_in,
    write_header,
)

# A table is large at one and a half times the last-level cache, within these limits.
_LEAST_TABLE_BYTES, _MOST_TABLE_BYTES = 12 << 20, 48 << 20
_MAX_ROW_BYTES = 256
_SUBTREE_BYTES, _MAX_SUBTREE_ROWS = 4 << 20, 1 << 17
_PREFETCH_DISTANCE, _COPY_PREFETCH_DISTANCE = 96, 16


def is_large_table(context: ForestContext) -> bool:
    """Whether `LargeTableBuilder` would pay. It renumbers rows, and so cannot keep them."""
    by_row = context.binned.by_row
    if context.params.keeps_rows or context.binned.sparse is not None:
        return False
    large_bytes = min(max(cache_sizes().last_level * 3 // 2, _LEAST_TABLE_BYTES), _MOST_TABLE_BYTES)
    return by_row.nbytes >= large_bytes and by_row.strides[0] <= _MAX_ROW_BYTES


class LargeTableBuilder(CpuForestBuilder):
    """A batch of one tree, whose small nodes grow apart and are attached at the end."""

    BYTES_PER_ROW = 50
    _has_few_nodes = True

    def __init__(
        self, context: ForestContext, trees: range, weights: UInt32Array | None, workers: Workers
    ) -> None:
        super().__init__(context, trees, weights, workers)
        row_bytes = context.binned.by_row.strides[0]
        self._subtree_rows = min(_SUBTREE_BYTES // row_bytes, _MAX_SUBTREE_ROWS)
        self._max_small_rows = min(self._max_small_rows, self._subtree_rows)
        self._subtrees: dict[int, Tree] = {}  # by the rows before them

    def compact(self) -> Trees:
        top_tree, categories = _only_tree(super().compact()), self._context.categories
        del self._arena, self._workers.local.arena  # to make room for the whole tree
        whole = attach_subtrees(top_tree, self._subtrees)
        if categories is None:
            return whole
        # Collected again, the bitsets come in the order of their splits.
        return with_bitsets(whole, categories.counts, whole.category_bitsets.take)

    def _workspace(self) -> ForestWorkspace:
        """A fresh one: keeping what the root has touched would add to the peak of memory."""
        workspace = new_workspace(self._kernel_context, self._workers.stop)
        scratch = workspace.scratch._replace(prefetch_distance=_PREFETCH_DISTANCE)
        return workspace._replace(scratch=scratch)

    def _grow_subtrees(self, nodes: RecordArray) -> None:
        params, by_row = self._context.params, self._context.binned.by_row
        subtree_bins, plain_arena = self._subtree_memory()
        arena = with_optional_parts(plain_arena, self._context, 1, self._subtree_rows)
        binned = BinnedMatrix(subtree_bins, np.empty((by_row.shape[1], 0), by_row.dtype))
        context, workspace = self._kernel_context._replace(binned=binned), super()._workspace()
        for node in nodes.reshape(-1, 1):
            start, root = int(node["start"][0]), node.copy()
            root["start"], root["stop"], root["parent"] = 0, node["stop"] - start, 0
            _copy_node_rows(params, node, self._arena, by_row, arena, subtree_bins)
            if self._context.monotonic_cst is not None:
                arena.bounds[0] = self._arena.bounds[start]
            grow_subtrees(context, arena, workspace, root)
            if self._workers.stop[0]:
                return
            subtree = compact(context, arena, 1, self._subtree_rows, self._workers)
            self._subtrees[start] = _only_tree(subtree)

    def _subtree_memory(self) -> tuple[BinArray, Arena]:
        """The calling thread's bins and arena for a subtree."""
        local, by_row = self._workers.local, self._context.binned.by_row
        if getattr(local, "subtree_context", None) is not self._context:
            bins = aligned((self._subtree_rows, by_row.shape[1]), by_row.dtype)
            local.subtree_memory = bins, new_arena(1, self._subtree_rows)
            local.subtree_context = self._context
        return local.subtree_memory


def _only_tree(trees: Trees) -> Tree:
    return Tree(trees.splits, trees.leaf_values, trees.category_bitsets)


@cpu_kernel
def _copy_node_rows(
    params: TreeParams,
    nodes: RecordArray,
    top_arena: Arena,
    by_row: BinArray,
    arena: Arena,
    subtree_bins: BinArray,
) -> None:
    """Copy the rows of `nodes[0]` to an empty arena and to `subtree_bins[row, feature]`.

    The rows are numbered anew. A leaf is left in their place, for the subtree to replace.
    """
    node = load_node(nodes[0])
    side, n_rows = node.depth & 1, node.stop - node.start
    vector.copy(arena.samples[side, :n_rows], top_arena.samples[side, node.start : node.stop])
    vector.copy(arena.targets[side, :n_rows], top_arena.targets[side, node.start : node.stop])
    samples, all_bins = arena.samples[side], vector.flat(by_row)
    for position in range(n_rows):
        later_row = row_in(samples[min(position + _COPY_PREFETCH_DISTANCE, n_rows - 1)])
        vector.prefetch(all_bins, later_row * by_row.shape[1])
        vector.copy(subtree_bins[position], by_row[row_in(samples[position])])
        samples[position] = sample_of(position, weight_in(samples[position]))
    write_header(arena, 0, n_rows)
    record_pure_leaf(params, top_arena, node, NodeStats(0, 0.0, 0.0))
