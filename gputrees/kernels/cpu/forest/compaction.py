"""Compacting an arena's trees."""

import numpy as np
from numba import int64, uint64

from gputrees.kernels.cpu.simd import vector
from gputrees.kernels.host.category_bitsets import with_bitsets
from gputrees.kernels.jit.decorators import cpu_kernel
from gputrees.kernels.layout.arrays import Array
from gputrees.kernels.layout.forest import Arena, ForestContext
from gputrees.kernels.layout.trees import LEAF_VALUE, NO_BITSETS, SPLIT, Trees
from gputrees.kernels.rules.compaction import compact_leaf_value, compact_split

_AHEAD = 24


def compact(context: ForestContext, arena: Arena, n_trees: int, rows_per_tree: int) -> Trees:
    """This marks every slot unused, and overwrites the samples unless the task keeps them."""
    spare = np.empty_like(arena.samples) if context.params.keeps_rows else arena.samples
    n_slots = n_trees * rows_per_tree
    n_splits, n_leaf_values = (np.count_nonzero(used[:n_slots]) for used in arena.used)
    offsets = np.zeros((n_trees + 1, 3), np.int64)
    offsets[-1, :2] = n_splits, n_leaf_values
    trees = Trees(
        np.empty(n_splits, SPLIT), np.empty(n_leaf_values, LEAF_VALUE), NO_BITSETS, offsets
    )
    ranks, listed = spare.view(np.int32).reshape(2, 2, -1)
    _compact(
        arena._replace(category_bitsets=None, bounds=None), rows_per_tree, ranks, listed, trees
    )
    return (
        trees
        if context.categories is None
        else with_bitsets(trees, context.categories.counts, arena.category_bitsets.take)
    )


@cpu_kernel
def _compact(arena: Arena, rows_per_tree: int, ranks: Array, listed: Array, out: Trees) -> None:
    n_splits = n_leaf_values = 0
    for tree in range(out.offsets.shape[0] - 1):
        first_slot, first_split, first_leaf_value = tree * rows_per_tree, n_splits, n_leaf_values
        out.offsets[tree, 0], out.offsets[tree, 1] = first_split, first_leaf_value
        # Listing the used slots first spares a branch that no processor could predict.
        for index in range(arena.splits[first_slot].rows_before):
            slot = uint64(first_slot + index)
            listed[0, uint64(n_splits)] = listed[1, uint64(n_leaf_values)] = slot
            n_splits += arena.used[0, slot]
            n_leaf_values += arena.used[1, slot]
            ranks[0, slot], ranks[1, slot] = n_splits, n_leaf_values
            arena.used[0, slot] = arena.used[1, slot] = 0
        for index in range(first_split, n_splits):
            vector.prefetch(arena.splits, int64(listed[0, min(index + _AHEAD, n_splits - 1)]))
            compact_split(arena, ranks, first_slot, listed[0, index], out)
        for index in range(first_leaf_value, n_leaf_values):
            vector.prefetch(
                arena.leaf_values, int64(listed[1, min(index + _AHEAD, n_leaf_values - 1)])
            )
            compact_leaf_value(arena, ranks, listed[1, index], out)
