"""Compacting an arena's trees, and cutting them back."""

from numba import int64, uint32

from gputrees.kernels.cuda.compiler import Kernel, cuda
from gputrees.kernels.cuda.forest.queues import Queues, enqueue
from gputrees.kernels.layout.arrays import Array
from gputrees.kernels.layout.forest import Arena, TreeParams
from gputrees.kernels.layout.trees import Trees
from gputrees.kernels.rules.compaction import compact_leaf_value, compact_split
from gputrees.kernels.rules.forest_nodes import load_node


@Kernel
def compact(arena: Arena, ranks: Array, rows_per_tree: int, out: Trees) -> None:
    slot = int64(cuda.grid(1))
    if slot < ranks.shape[1]:
        if arena.used[0, slot]:
            first_slot = slot - int64(uint32(slot) % uint32(rows_per_tree))
            compact_split(arena, ranks, first_slot, slot, out)
        if arena.used[1, slot]:
            compact_leaf_value(arena, ranks, slot, out)


@Kernel
def reopen(params: TreeParams, arena: Arena, leaves: Array, opened: Queues) -> None:
    if cuda.grid(1) < leaves.size:
        leaf = load_node(leaves[cuda.grid(1)])
        arena.used[0, leaf.start] = 1  # the split before it, or the header
        enqueue(params, opened, leaf)
