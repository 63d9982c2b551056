"""Small trees without any walking: each split is tested on a whole tile of rows at once.

A row's state is a byte, the first leaf that it can still reach. Splits come depth first, and one
moves the rows that are at its own first leaf, and go right, to the first leaf of its right side.
"""

from typing import NamedTuple

import numpy as np
from numba import int64, uint64

from gputrees.kernels.compilation import allocating_kernel, cpu_kernel, inlined
from gputrees.kernels.cpu import lanes, tiles
from gputrees.kernels.cpu.binning import TILE_ROWS, encode_column
from gputrees.kernels.cpu.coding import CodedTrees
from gputrees.kernels.cpu.memory import aligned
from gputrees.kernels.layout import Array, Bins, Trees
from gputrees.kernels.rules.routing import add_leaf

MOST_LEAVES = 256
_MOST_COLUMNS = 8  # that one tree adds to; each costs a pass

_MOVE = np.dtype(
    [("start", "i4"), ("threshold", "u2"), ("source", "u1"), ("target", "u1")], align=True
)


class Sweeps(NamedTuple):
    moves: Array  # a tree's are at the places of its splits, after the header
    values: Array  # [column from the tree's first, leaf]; likewise, but from the header on
    starts: Array  # [tree]
    first_columns: Array  # [tree]
    bins: Bins


def plan_sweeps(coded: CodedTrees, n_columns: int) -> Sweeps | None:
    trees = coded.trees
    if np.diff(trees.starts[:, 0]).max() > MOST_LEAVES:
        return None
    columns = trees.shares["place"] >> 1
    is_note, firsts = columns >= n_columns, trees.starts[:-1, 1]
    first = np.minimum.reduceat(columns, firsts).astype(np.int64)
    width = int((np.maximum.reduceat(np.where(is_note, 0, columns), firsts) - first).max()) + 1
    if width > _MOST_COLUMNS:
        return None
    first = np.minimum(first, n_columns - width)
    moves, values = _list_moves(trees, first, width, n_columns)
    return Sweeps(moves, values, trees.starts[:, 0].copy(), first, coded.bins)


@allocating_kernel
def _list_moves(
    trees: Trees, first_columns: Array, width: int, n_columns: int
) -> tuple[Array, Array]:
    moves, values = np.zeros(trees.splits.size, _MOVE), np.zeros((width, trees.splits.size))
    totals = np.zeros(n_columns)
    for tree in range(first_columns.size):
        start = trees.starts[tree, 0]
        splits, shares = trees.splits[start:], trees.shares[trees.starts[tree, 1] :]
        stack, count = [(int64(splits[0].left), 0)], 1
        while stack:
            link, first_leaf = stack.pop()
            if link < 0:
                add_leaf(shares, ~link, False, totals)
                for column in range(width):
                    values[column, start + first_leaf] = totals[first_columns[tree] + column]
                    totals[first_columns[tree] + column] = 0.0
                continue
            split, move = splits[link], moves[start + count]
            move.start, move.threshold = split.test * TILE_ROWS, split.threshold
            move.source, move.target = first_leaf, link
            stack.append((int64(split.right), link))
            stack.append((int64(split.left), first_leaf))
            count += 1
    return moves, values


class Tile(NamedTuple):
    codes: Array  # [test, row]
    leaves: Array
    totals: Array  # [column, row]


def new_tile(n_features: int, n_columns: int, dtype: np.dtype) -> Tile:
    codes = aligned((2 * n_features, TILE_ROWS), dtype)
    return Tile(codes, np.empty(TILE_ROWS, np.uint8), np.zeros((n_columns, TILE_ROWS)))


@cpu_kernel
def add_by_sweeps(sweeps: Sweeps, values: Array, tile: Tile, totals: Array) -> None:
    for start in range(0, values.shape[0], TILE_ROWS):
        rows = values[start : start + TILE_ROWS]
        for feature in range(values.shape[1]):
            code_in_tile(sweeps.bins, feature, rows[:, feature], tile.codes)
        for column in range(totals.shape[1]):
            for row in range(rows.shape[0]):
                tile.totals[column, row] = totals[uint64(start + row), column]
        for tree in range(sweeps.first_columns.size):
            sweep_tree(sweeps, tree, tile)
        for column in range(totals.shape[1]):
            for row in range(rows.shape[0]):
                totals[uint64(start + row), column] = tile.totals[column, row]


@inlined
def code_in_tile(bins: Bins, feature: int, column: Array, codes: Array) -> None:
    wrapped, plain = codes[2 * feature], codes[2 * feature + 1]
    encode_column(column, bins, feature, plain)
    for row in range(TILE_ROWS):
        wrapped[row] = plain[row] - 1


@inlined
def sweep_tree(sweeps: Sweeps, tree: int, tile: Tile) -> None:
    """Rows past the end of a table hold stale codes, which still lead to some leaf."""
    start, codes, leaves = sweeps.starts[tree], lanes.flat(tile.codes), tile.leaves
    state = tiles.zeros()
    for index in range(start + 1, sweeps.starts[tree + 1]):
        move = sweeps.moves[uint64(index)]
        state = tiles.move_if_above(
            state, codes, move.start, (move.threshold, move.source, move.target)
        )
    tiles.store(leaves, state)
    for column in range(sweeps.values.shape[0]):
        values, totals = (
            sweeps.values[column, start:],
            tile.totals[sweeps.first_columns[tree] + column],
        )
        for row in range(TILE_ROWS):
            totals[row] += values[leaves[row]]
