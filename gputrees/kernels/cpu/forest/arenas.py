"""Making the memory that trees grow in."""

import numpy as np

from gputrees.kernels.cpu.simd.vector import WIDTH
from gputrees.kernels.host.memory import mapped
from gputrees.kernels.layout.forest import Arena, ForestContext
from gputrees.kernels.layout.trees import LEAF_VALUE, SPLIT


def new_arena(n_trees: int, rows_per_tree: int, has_few_nodes: bool = False) -> Arena:
    """An arena with no room for bitsets or bounds. With few nodes, most pages need never exist."""
    size = n_trees * rows_per_tree
    splits, leaf_values = (
        mapped(size * dtype.itemsize).view(dtype) if has_few_nodes else np.empty(size, dtype)
        for dtype in (SPLIT, LEAF_VALUE)
    )
    return Arena(
        samples=np.empty((2, size + WIDTH), np.int64),
        targets=np.empty((2, size + WIDTH)),
        splits=splits,
        leaf_values=leaf_values,
        used=np.zeros((2, size), np.uint8),
        min_path_gain=np.zeros(n_trees),
        category_bitsets=np.empty((0, 0), np.int64),
        bounds=np.empty((0, 2)),
    )


def with_optional_parts(
    arena: Arena, context: ForestContext, n_trees: int, rows_per_tree: int
) -> Arena:
    """The arena, with room for bitsets and bounds where growth will use them."""
    size = n_trees * rows_per_tree
    if context.categories is not None:
        n_pools = context.categories.bitset_pools.max() + 1
        arena = arena._replace(category_bitsets=np.empty((n_pools, size), np.int64))
    if context.monotonic_cst is not None:
        arena = arena._replace(bounds=np.empty((size, 2)))
        arena.bounds[::rows_per_tree] = -np.inf, np.inf
    return arena
