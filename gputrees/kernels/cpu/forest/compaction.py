"""Compacting an arena's trees."""

import numpy as np
from numba import int64, uint64

from gputrees.kernels.cpu.simd import vector
from gputrees.kernels.host.category_bitsets import with_bitsets
from gputrees.kernels.host.threads import Workers
from gputrees.kernels.jit.decorators import cpu_kernel
from gputrees.kernels.layout.arrays import Int32Array
from gputrees.kernels.layout.forest import LEAF_VALUES, SPLITS, Arena, ForestContext
from gputrees.kernels.layout.trees import (
    FIRST_LEAF_VALUE,
    FIRST_SPLIT,
    LEAF_VALUE,
    NO_BITSETS,
    SPLIT,
    Trees,
)
from gputrees.kernels.rules.compaction import compact_leaf_value, compact_split

_PREFETCH_DISTANCE = 24


def compact(
    context: ForestContext, arena: Arena, n_trees: int, rows_per_tree: int, workers: Workers
) -> Trees:
    """The finished trees. The arena is left empty, and without its samples unless `keeps_rows`."""
    offsets = np.zeros((n_trees + 1, 3), np.int64)

    def count_used(part: slice) -> slice:
        used = arena.used[:, part.start * rows_per_tree : part.stop * rows_per_tree]
        offsets[part.stop, FIRST_SPLIT] = np.count_nonzero(used[SPLITS])
        offsets[part.stop, FIRST_LEAF_VALUE] = np.count_nonzero(used[LEAF_VALUES])
        return part

    work = n_trees * rows_per_tree if n_trees > 1 else 0  # 0 wakes no thread
    parts = workers.over_slices(count_used, n_trees, work)
    offsets = offsets.cumsum(axis=0)  # right where a part starts; the kernel fills in the others
    n_splits, n_leaf_values, _ = offsets[-1]
    splits, leaf_values = np.empty(n_splits, SPLIT), np.empty(n_leaf_values, LEAF_VALUE)
    trees = Trees(splits, leaf_values, NO_BITSETS, offsets)
    spare = np.empty_like(arena.samples) if context.params.keeps_rows else arena.samples
    counts, positions = spare.view(np.int32).reshape(2, 2, -1)
    batch = (arena, rows_per_tree, counts, positions, trees)
    if len(parts) == 1:
        work = 0
    list(workers.map(lambda part: _compact(*batch, part.start, part.stop), parts, work))
    if context.categories is None:
        return trees
    return with_bitsets(trees, context.categories.counts, arena.category_bitsets.take)


@cpu_kernel
def _compact(
    arena: Arena,
    rows_per_tree: int,
    counts: Int32Array,
    positions: Int32Array,
    out: Trees,
    start: int,
    stop: int,
) -> None:
    """Compact the trees `start:stop`, of which the first has its `out.offsets`.

    `counts` and `positions`, both [SPLITS or LEAF_VALUES, position], are working memory.
    """
    first_split, first_leaf_value = (
        out.offsets[start, FIRST_SPLIT],
        out.offsets[start, FIRST_LEAF_VALUE],
    )
    split_positions = positions[SPLITS, start * rows_per_tree :]
    leaf_positions = positions[LEAF_VALUES, start * rows_per_tree :]
    for tree in range(start, stop):
        tree_start, n_splits, n_leaf_values = tree * rows_per_tree, 0, 0
        out.offsets[tree, FIRST_SPLIT], out.offsets[tree, FIRST_LEAF_VALUE] = (
            first_split,
            first_leaf_value,
        )
        # Listing the used positions first spares a branch that no processor could predict.
        for index in range(arena.splits[tree_start].rows_before):
            position = uint64(tree_start + index)
            split_positions[uint64(n_splits)] = leaf_positions[uint64(n_leaf_values)] = position
            n_splits += arena.used[SPLITS, position]
            n_leaf_values += arena.used[LEAF_VALUES, position]
            counts[SPLITS, position] = first_split + n_splits
            counts[LEAF_VALUES, position] = first_leaf_value + n_leaf_values
            arena.used[SPLITS, position] = arena.used[LEAF_VALUES, position] = 0
        for index in range(n_splits):
            later = min(index + _PREFETCH_DISTANCE, n_splits - 1)
            vector.prefetch(arena.splits, int64(split_positions[later]))
            compact_split(arena, counts, tree_start, split_positions[index], out)
        for index in range(n_leaf_values):
            later = min(index + _PREFETCH_DISTANCE, n_leaf_values - 1)
            vector.prefetch(arena.leaf_values, int64(leaf_positions[later]))
            compact_leaf_value(arena, counts, leaf_positions[index], out)
        first_split, first_leaf_value = first_split + n_splits, first_leaf_value + n_leaf_values
