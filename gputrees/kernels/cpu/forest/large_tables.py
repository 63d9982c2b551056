"""A tree on a table that no cache holds: each subtree that fits one grows from a copy of its rows.

A subtree is harvested while it is still in the cache, so the tree's own arena holds only its top.
"""

import numpy as np

from gputrees.kernels.cpu.forest.arenas import new_arena, with_optional_parts
from gputrees.kernels.cpu.forest.attach_subtrees import attach_subtrees
from gputrees.kernels.cpu.forest.builder import CpuForestBuilder
from gputrees.kernels.cpu.forest.compaction import compact
from gputrees.kernels.cpu.forest.grow import grow_subtrees
from gputrees.kernels.cpu.forest.partition import copy_rows_local
from gputrees.kernels.cpu.forest.scratch import Scratch, new_scratch
from gputrees.kernels.cpu.simd import vector
from gputrees.kernels.host.category_bitsets import with_bitsets
from gputrees.kernels.host.memory import aligned
from gputrees.kernels.host.threads import Workers
from gputrees.kernels.jit.decorators import cpu_kernel
from gputrees.kernels.layout.arrays import Array
from gputrees.kernels.layout.bins import BinnedMatrix
from gputrees.kernels.layout.forest import Arena, ForestContext, NodeStats, TreeParams
from gputrees.kernels.layout.trees import Tree, Trees
from gputrees.kernels.rules.forest_nodes import load_node, record_pure_leaf, write_header

_LEAST_TABLE_BYTES = 48 << 20
_EXCERPT_BYTES, _MOST_EXCERPT_ROWS = 4 << 20, 1 << 17
_WIDEST_ROW_BYTES = 256
_ROWS_AHEAD = 96


def needs_excerpts(context: ForestContext) -> bool:
    by_row = context.binned.by_row
    if (
        context.params.keeps_rows or context.binned.nonzeros is not None
    ):  # both need the rows' numbers
        return False
    return by_row.nbytes >= _LEAST_TABLE_BYTES and by_row.strides[0] <= _WIDEST_ROW_BYTES


class LargeTableBuilder(CpuForestBuilder):
    """Of one tree."""

    BYTES_PER_SLOT = 50
    _has_few_nodes = True

    def __init__(
        self, context: ForestContext, trees: range, weights: Array, workers: Workers
    ) -> None:
        super().__init__(context, trees, weights, workers)
        self._most_rows = min(
            _EXCERPT_BYTES // context.binned.by_row.strides[0], _MOST_EXCERPT_ROWS
        )
        self._subtree_rows = min(self._subtree_rows, self._most_rows)
        self._scions: dict[int, Tree] = {}

    def compact(self) -> Trees:
        stock, categories = Tree(*super().compact()[:3]), self._context_arguments.categories
        del self._arena, self._workers.local.arena  # to make room for the whole tree
        whole = attach_subtrees(stock, self._scions)
        # Collected again, the sets come in the order of their splits.
        return (
            whole
            if categories is None
            else with_bitsets(whole, categories.counts, whole.category_bitsets.take)
        )

    def _context(self) -> tuple[ForestContext, Arena, Scratch]:
        """With scratch of its own: what the root has touched would add to the peak of memory."""
        scratch = new_scratch(self._context_arguments, self._workers.stop)
        return self._context_arguments, self._arena, scratch._replace(ahead=_ROWS_AHEAD)

    def _grow_subtrees(self, nodes: Array) -> None:
        by_row, scratch = self._context_arguments.binned.by_row, self._scratch()
        binned, plain = self._room()
        arena = with_optional_parts(plain, self._given, 1, len(binned))
        context = self._context_arguments._replace(
            binned=BinnedMatrix(binned, np.empty((by_row.shape[1], 0), by_row.dtype))
        )
        stock = self._arena._replace(category_bitsets=None, bounds=None)
        for node in nodes.reshape(-1, 1):
            start, root = int(node["start"][0]), node.copy()
            root["start"], root["stop"], root["parent"] = 0, node["stop"] - start, 0
            _copy_node_rows(context.params, by_row, (stock, node), plain, binned)
            if self._given.monotonic_cst is not None:
                arena.bounds[0] = self._arena.bounds[start]
            grow_subtrees(context, arena, scratch, root)
            if self._workers.stop[0]:
                return
            self._scions[start] = Tree(*compact(context, arena, 1, len(binned))[:3])

    def _room(self) -> tuple[Array, Arena]:
        """This thread's codes and arena for a subtree."""
        local, by_row, n_rows = (
            self._workers.local,
            self._context_arguments.binned.by_row,
            self._most_rows,
        )
        if getattr(local, "room_key", None) is not self._given:
            arena = new_arena(n_rows)._replace(min_path_gain=np.zeros(1))
            local.room = aligned((n_rows, by_row.shape[1]), by_row.dtype), arena
            local.room_key = self._given
        return local.room


@cpu_kernel
def _copy_node_rows(
    params: TreeParams, by_row: Array, source: tuple[Arena, Array], arena: Arena, binned: Array
) -> None:
    """Copy a node's rows to an empty arena, and leave a leaf for `attach_subtrees` to replace."""
    stock, node = source[0], load_node(source[1][0])
    side, n_rows = node.depth & 1, node.stop - node.start
    vector.copy(arena.samples[side, :n_rows], stock.samples[side, node.start : node.stop])
    vector.copy(arena.targets[side, :n_rows], stock.targets[side, node.start : node.stop])
    copy_rows_local(by_row, arena.samples[side, :n_rows], binned)
    write_header(arena, 0, n_rows)
    record_pure_leaf(params, stock, node, NodeStats(0, 0.0, 0.0))
