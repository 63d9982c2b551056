"""Compacting an arena's trees, and pruning them."""

from numba import uint32

from gputrees.kernels.cuda.compiler import kernel
from gputrees.kernels.cuda.forest.queues import Queues, enqueue
from gputrees.kernels.cuda.warp import thread_index
from gputrees.kernels.layout.arrays import Int32Array, RecordArray
from gputrees.kernels.layout.forest import LEAF_VALUES, SPLITS, Arena
from gputrees.kernels.layout.trees import Trees
from gputrees.kernels.rules.compaction import compact_leaf_value, compact_split
from gputrees.kernels.rules.forest_nodes import load_node


@kernel(resident_blocks=4)
def compact(arena: Arena, n_used: Int32Array, rows_per_tree: int, out: Trees) -> None:
    """Copy the arena's records to `out`; `n_used[kind, position]` is the running sum of `used`."""
    position = thread_index()
    if position < n_used.shape[1]:
        if arena.used[SPLITS, position]:
            tree_start = position - uint32(position) % uint32(rows_per_tree)
            compact_split(arena, n_used, tree_start, position, out)
        if arena.used[LEAF_VALUES, position]:
            compact_leaf_value(arena, n_used, position, out)


@kernel(resident_blocks=4)
def reopen_leaves(arena: Arena, leaves: RecordArray, opened: Queues) -> None:
    """Add the `NODE` records of pruned trees' leaves to `opened`, and keep the splits between."""
    if thread_index() < leaves.size:
        leaf = load_node(leaves[thread_index()])
        arena.used[SPLITS, leaf.start] = 1  # the split before it, or the header
        enqueue(opened, leaf)
