"""Joining subtrees that grew apart, the *scions*, to the top of their tree, the *stock*."""

import numpy as np

from gputrees.kernels.layout.arrays import Array
from gputrees.kernels.layout.trees import (
    IN_SET,
    NO_SETS,
    SPLIT,
    Tree,
    Trees,
    first_shares,
    join_trees,
)


def graft(stock: Tree, scions: dict[int, Tree]) -> Trees:
    """Each scion replaces the leaf that has so many rows before it.

    Splits are in left-to-right order, so the stock's take the places of the scions' headers.
    """
    rows_before = np.append(0, stock.splits["rows_before"][1:])
    leaves = zip(rows_before.tolist(), _leaves_as_trees(stock), strict=True)
    splits, shares, sets, starts = join_trees([scions.get(rows, leaf) for rows, leaf in leaves])
    for index, rows in enumerate(rows_before):
        _shift(splits[starts[index, 0] : starts[index + 1, 0]], starts[index], rows)
    headers, top = starts[:-1, 0], stock.splits.copy()
    roots = splits["left"][headers]
    for side, subtrees in (("left", np.roll(roots, 1)), ("right", roots)):
        top[side] = np.where(top[side] < 0, subtrees, headers[top[side].clip(0)])
    top["threshold"][top["test"] & IN_SET != 0] += len(sets)
    splits[headers] = top
    arrays = (splits, shares, np.append(sets, stock.sets))
    return Trees(*arrays, np.array([(0, 0, 0), tuple(map(len, arrays))]))


def _leaves_as_trees(tree: Tree) -> list[Tree]:
    header = np.zeros(1, SPLIT)
    header["left"] = ~0
    runs = np.split(tree.shares, first_shares(tree.splits)[1:])
    return [Tree(header, shares, NO_SETS) for shares in runs]


def _shift(splits: Array, starts: Array, rows_before: int) -> None:
    first_split, first_share, first_word = starts.astype(np.int32)
    for links in (splits["left"], splits["right"]):
        links += np.where(links < 0, -first_share, first_split)
    splits["rows_before"] += rows_before
    if first_word:
        splits["threshold"][splits["test"] & IN_SET != 0] += first_word
