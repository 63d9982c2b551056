"""Joining subtrees that grew apart to the top of their tree."""

import numpy as np

from gputrees.kernels.layout.arrays import Int64Array, RecordArray
from gputrees.kernels.layout.trees import (
    FIRST_SPLIT,
    IS_CATEGORICAL,
    NO_BITSETS,
    SPLIT,
    Tree,
    Trees,
    join_trees,
    leaf_offsets,
    leaf_starts,
)


def attach_subtrees(top_tree: Tree, subtrees: dict[int, Tree]) -> Trees:
    """One tree, in which `subtrees[n]` replaces the leaf of `top_tree` with `n` rows before it.

    Splits are in left-to-right order, so the top's take the places of the subtrees' headers.
    """
    rows_before = leaf_starts(top_tree.splits)[:-1].tolist()
    leaves = zip(rows_before, _leaves_as_trees(top_tree), strict=True)
    parts = [subtrees.get(n_rows, leaf) for n_rows, leaf in leaves]
    splits, leaf_values, category_bitsets, offsets = join_trees(parts)
    first_splits = offsets[:, FIRST_SPLIT]
    for index, n_rows in enumerate(rows_before):
        _shift(splits[first_splits[index] : first_splits[index + 1]], offsets[index], n_rows)

    headers, top = first_splits[:-1], top_tree.splits.copy()
    roots = splits["left"][headers]
    # Split `k` lies between leaves `k - 1` and `k`.
    for side, neighbors in (("left", np.roll(roots, 1)), ("right", roots)):
        top[side] = np.where(top[side] < 0, neighbors, headers[top[side].clip(0)])
    top["threshold"][top["feature_flags"] & IS_CATEGORICAL != 0] += len(category_bitsets)
    splits[headers] = top
    arrays = (splits, leaf_values, np.append(category_bitsets, top_tree.category_bitsets))
    return Trees(*arrays, np.array([(0, 0, 0), tuple(map(len, arrays))]))


def _leaves_as_trees(tree: Tree) -> list[Tree]:
    header = np.zeros(1, SPLIT)
    header["left"] = ~0
    runs = np.split(tree.leaf_values, leaf_offsets(tree.splits)[1:])
    return [Tree(header, leaf_values, NO_BITSETS) for leaf_values in runs]


def _shift(splits: RecordArray, offsets: Int64Array, rows_before: int) -> None:
    """Make a subtree's references count from the start of the whole tree."""
    first_split, first_leaf_value, first_word = offsets.astype(np.int32)
    for children in (splits["left"], splits["right"]):
        children += np.where(children < 0, -first_leaf_value, first_split)
    splits["rows_before"] += rows_before
    if first_word:
        splits["threshold"][splits["feature_flags"] & IS_CATEGORICAL != 0] += first_word
