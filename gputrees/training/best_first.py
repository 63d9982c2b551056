"""Best-first trees (`max_leaf_nodes`) from level-wise growth.

Best-first growth reaches a split no sooner than all its ancestors, so it takes splits in falling
order of *priority*: the least gain on the path to and including them. Once a tree has enough
splits above some priority, none below it can be taken. The grower stops there, and the tree is
then cut back to exactly what best-first growth would have made.
"""

import numpy as np

from gputrees.kernels.cpu.pruning import best_first_splits, prune
from gputrees.kernels.layout import Array, Settings, Trees


class LeafBudget:
    """The highest priorities among the splits of each tree of a batch."""

    def __init__(self, n_trees: int, max_leaves: int) -> None:
        self._n_trees, self._max_splits = n_trees, max_leaves - 1
        self._trees, self._priorities = np.empty(0, np.int32), np.empty(0)

    def raise_floors(self, nodes: Array) -> Array:
        """Note the splits that opened `nodes`; return the least priority that each tree needs."""
        one_per_split = nodes[(nodes["parent"] & 1 == 1) & (nodes["tried"] == 0)]
        trees = np.concatenate([self._trees, one_per_split["tree"]])
        priorities = np.concatenate([self._priorities, one_per_split["priority"]])
        order = np.lexsort((-priorities, trees))
        trees, priorities = trees[order], priorities[order]
        places = np.arange(1, len(trees) + 1) - np.searchsorted(trees, trees)
        kept, last = places <= self._max_splits, places == self._max_splits
        self._trees, self._priorities = trees[kept], priorities[kept]
        floors = np.zeros(self._n_trees)
        floors[trees[last]] = priorities[last]
        return floors


def keep_best_leaves(trees: Trees, settings: Settings) -> Trees:
    return prune(trees, best_first_splits(trees, settings.max_leaves), settings.n_classes)
