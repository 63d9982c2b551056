"""Best-first trees (`max_leaf_nodes`) from level-wise growth.

Best-first growth reaches a split no sooner than all its ancestors, so it takes splits in falling
order of *path gain*: the least gain on the path to and including them. Once a tree has enough
splits above some path gain, none below it can be taken. The grower stops there, and the tree is
then pruned to exactly what best-first growth would have made.
"""

import numpy as np

from gputrees.kernels.host.best_first import best_first_splits
from gputrees.kernels.layout.arrays import Float64Array, Int64Array, RecordArray
from gputrees.kernels.layout.forest import NODE, ForestContext, rows_per_tree
from gputrees.kernels.layout.trees import FIRST_SPLIT


class LeafBudget:
    """The highest path gains among the splits of each tree of a batch."""

    def __init__(self, n_trees: int, max_leaves: int) -> None:
        self._n_trees, self._max_splits = n_trees, max_leaves - 1
        self._trees, self._path_gains = np.empty(0, np.int32), np.empty(0)

    def raise_min_path_gain(self, nodes: RecordArray) -> Float64Array:
        """Note the splits that created `nodes`; return the least path gain that each tree needs."""
        one_per_split = nodes[(nodes["parent"] & 1 == 1) & (nodes["n_features_tried"] == 0)]
        trees = np.concatenate([self._trees, one_per_split["tree"]])
        path_gains = np.concatenate([self._path_gains, one_per_split["path_gain"]])
        order = np.lexsort((-path_gains, trees))
        trees, path_gains = trees[order], path_gains[order]
        ranks = np.arange(1, len(trees) + 1) - np.searchsorted(trees, trees)  # within each tree
        kept, last = ranks <= self._max_splits, ranks == self._max_splits
        self._trees, self._path_gains = trees[kept], path_gains[kept]
        min_path_gain = np.zeros(self._n_trees)
        min_path_gain[trees[last]] = path_gains[last]
        return min_path_gain


def best_first_leaves(
    splits: RecordArray, offsets: Int64Array, context: ForestContext
) -> RecordArray:
    """The leaves of the best-first trees within overgrown ones, as nodes with nothing to try."""
    headers, rows_before = offsets[:, FIRST_SPLIT], splits["rows_before"]
    is_kept = best_first_splits(splits, headers[:-1].copy(), context.params.max_leaves)
    kept = np.flatnonzero(is_kept)  # each is followed by one leaf
    tree = np.searchsorted(headers, kept, side="right") - 1
    header, tree_start = headers[tree], tree * rows_per_tree(context.sampling)
    is_first = kept == header
    is_last = np.roll(is_first, -1)
    leaves = np.zeros(len(kept), NODE)
    leaves["tree"], leaves["n_features_tried"] = tree, context.params.n_features
    leaves["start"] = tree_start + np.where(is_first, 0, rows_before[kept])
    leaves["stop"] = tree_start + rows_before[np.where(is_last, header, np.roll(kept, -1))]
    # A leaf is the right child of the split before it, or else the left child of the one after.
    right = splits["right"][kept]
    is_right = ~is_first & ((right < 0) | ~is_kept[header + np.maximum(right, 0)])
    next_split = np.where(is_last, leaves["start"], leaves["stop"])  # a lone leaf's is the header
    leaves["parent"] = np.where(is_right, leaves["start"] << 1 | 1, next_split << 1)
    return leaves
