"""Joining subtrees that grew apart, the *scions*, to the top of their tree, the *stock*."""

import numpy as np

from gputrees.kernels.layout.arrays import Array
from gputrees.kernels.layout.trees import (
    IS_CATEGORICAL,
    NO_BITSETS,
    SPLIT,
    Tree,
    Trees,
    join_trees,
    leaf_offsets,
)


def attach_subtrees(stock: Tree, scions: dict[int, Tree]) -> Trees:
    """Each scion replaces the leaf that has so many rows before it.

    Splits are in left-to-right order, so the stock's take the places of the scions' headers.
    """
    rows_before = np.append(0, stock.splits["rows_before"][1:])
    leaves = zip(rows_before.tolist(), _leaves_as_trees(stock), strict=True)
    splits, leaf_values, category_bitsets, starts = join_trees(
        [scions.get(rows, leaf) for rows, leaf in leaves]
    )
    for index, rows in enumerate(rows_before):
        _shift(splits[starts[index, 0] : starts[index + 1, 0]], starts[index], rows)
    headers, top = starts[:-1, 0], stock.splits.copy()
    roots = splits["left"][headers]
    for side, subtrees in (("left", np.roll(roots, 1)), ("right", roots)):
        top[side] = np.where(top[side] < 0, subtrees, headers[top[side].clip(0)])
    top["threshold"][top["feature_flags"] & IS_CATEGORICAL != 0] += len(category_bitsets)
    splits[headers] = top
    arrays = (splits, leaf_values, np.append(category_bitsets, stock.category_bitsets))
    return Trees(*arrays, np.array([(0, 0, 0), tuple(map(len, arrays))]))


def _leaves_as_trees(tree: Tree) -> list[Tree]:
    header = np.zeros(1, SPLIT)
    header["left"] = ~0
    runs = np.split(tree.leaf_values, leaf_offsets(tree.splits)[1:])
    return [Tree(header, leaf_values, NO_BITSETS) for leaf_values in runs]


def _shift(splits: Array, starts: Array, rows_before: int) -> None:
    first_split, first_leaf_value, first_word = starts.astype(np.int32)
    for links in (splits["left"], splits["right"]):
        links += np.where(links < 0, -first_leaf_value, first_split)
    splits["rows_before"] += rows_before
    if first_word:
        splits["threshold"][splits["feature_flags"] & IS_CATEGORICAL != 0] += first_word
