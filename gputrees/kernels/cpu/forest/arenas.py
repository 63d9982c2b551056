"""Making the memory that trees grow in."""

import numpy as np

from gputrees.kernels.cpu.forest.scratch import uses_general_search
from gputrees.kernels.cpu.simd.vector import WIDTH
from gputrees.kernels.host.memory import mapped
from gputrees.kernels.layout.forest import Arena, ForestContext
from gputrees.kernels.layout.trees import LEAF_VALUE, SPLIT


def new_arena(n_slots: int, is_sparse: bool = False) -> Arena:
    """Without floors and optional parts. A sparse one will hold only a few nodes."""
    splits, leaf_values = (
        mapped(n_slots * kind.itemsize).view(kind) if is_sparse else np.empty(n_slots, kind)
        for kind in (SPLIT, LEAF_VALUE)
    )
    return Arena(
        samples=np.empty((2, n_slots + WIDTH), np.int64),
        targets=np.empty((2, n_slots + WIDTH)),
        splits=splits,
        leaf_values=leaf_values,
        used=np.zeros((2, n_slots), np.uint8),
        min_path_gain=None,
    )


def with_optional_parts(
    arena: Arena, context: ForestContext, n_trees: int, rows_per_tree: int
) -> Arena:
    n_slots, category_bitsets, bounds = n_trees * rows_per_tree, None, None
    if context.categories is not None:
        category_bitsets = np.empty((context.categories.bitset_pools.max() + 1, n_slots), np.int64)
    if uses_general_search(context):
        bounds = np.empty((0 if context.monotonic_cst is None else n_slots, 2))
        bounds[::rows_per_tree] = -np.inf, np.inf
    return arena._replace(category_bitsets=category_bitsets, bounds=bounds)
