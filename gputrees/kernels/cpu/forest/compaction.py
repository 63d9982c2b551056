"""Compacting an arena's trees."""

import numpy as np
from numba import int64, uint64

from gputrees.kernels.cpu.simd import vector
from gputrees.kernels.host.category_bitsets import with_sets
from gputrees.kernels.jit.decorators import cpu_kernel
from gputrees.kernels.layout.arrays import Array
from gputrees.kernels.layout.forest import Arena, Task
from gputrees.kernels.layout.trees import NO_SETS, SHARE, SPLIT, Trees
from gputrees.kernels.rules.compaction import harvest_share, harvest_split

_AHEAD = 24


def harvest(task: Task, arena: Arena, n_trees: int, slots_per_tree: int) -> Trees:
    """This marks every slot unused, and overwrites the samples unless the task keeps them."""
    spare = np.empty_like(arena.samples) if task.settings.keeps_rows else arena.samples
    n_slots = n_trees * slots_per_tree
    n_splits, n_shares = (np.count_nonzero(used[:n_slots]) for used in arena.used)
    starts = np.zeros((n_trees + 1, 3), np.int64)
    starts[-1, :2] = n_splits, n_shares
    trees = Trees(np.empty(n_splits, SPLIT), np.empty(n_shares, SHARE), NO_SETS, starts)
    ranks, listed = spare.view(np.int32).reshape(2, 2, -1)
    _harvest(arena._replace(sets=None, bounds=None), slots_per_tree, ranks, listed, trees)
    return trees if task.levels is None else with_sets(trees, task.levels.counts, arena.sets.take)


@cpu_kernel
def _harvest(arena: Arena, slots_per_tree: int, ranks: Array, listed: Array, out: Trees) -> None:
    n_splits = n_shares = 0
    for tree in range(out.starts.shape[0] - 1):
        first_slot, first_split, first_share = tree * slots_per_tree, n_splits, n_shares
        out.starts[tree, 0], out.starts[tree, 1] = first_split, first_share
        # Listing the used slots first spares a branch that no processor could predict.
        for index in range(arena.splits[first_slot].rows_before):
            slot = uint64(first_slot + index)
            listed[0, uint64(n_splits)] = listed[1, uint64(n_shares)] = slot
            n_splits += arena.used[0, slot]
            n_shares += arena.used[1, slot]
            ranks[0, slot], ranks[1, slot] = n_splits, n_shares
            arena.used[0, slot] = arena.used[1, slot] = 0
        for index in range(first_split, n_splits):
            vector.prefetch(arena.splits, int64(listed[0, min(index + _AHEAD, n_splits - 1)]))
            harvest_split(arena, ranks, first_slot, listed[0, index], out)
        for index in range(first_share, n_shares):
            vector.prefetch(arena.shares, int64(listed[1, min(index + _AHEAD, n_shares - 1)]))
            harvest_share(arena, ranks, listed[1, index], out)
