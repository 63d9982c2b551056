"""Small trees without any walking: each split is tested on a whole tile of rows at once.

A row's state is a byte: the first leaf that it can still reach, counted from the first leaf of the
present split, and wrapping round. Splits come depth first. The rows at one have a state of 0, and
those that go right rise to the number of leaves on its left. Every other row's is higher already,
so a maximum leaves it alone.
"""

from typing import NamedTuple

import numpy as np
from numba import int64, uint64

from gputrees.kernels.cpu.binning.bin_search import BinSearchTable, bin_column
from gputrees.kernels.cpu.predict.binned_trees import BinnedTrees
from gputrees.kernels.cpu.simd import byte_vector, vector
from gputrees.kernels.cpu.simd.byte_vector import TILE_ROWS
from gputrees.kernels.host.memory import aligned
from gputrees.kernels.jit.decorators import (
    allocating_kernel,
    cpu_kernel,
    inline_function,
    noinline_function,
)
from gputrees.kernels.layout.arrays import Array
from gputrees.kernels.layout.trees import Trees
from gputrees.kernels.rules.routing import add_leaf

MOST_LEAVES = 256
_GROUP = 4  # trees whose leaves are added in one pass
_MOST_COLUMNS = 8  # that one tree adds to; each costs a pass

_MOVE = np.dtype(
    [("start", "i4"), ("threshold", "u2"), ("least", "u1"), ("shift", "u1")], align=True
)


class ShallowTrees(NamedTuple):
    moves: Array  # a tree's are at the places of its splits, after the header
    values: Array  # [column from the tree's first, leaf]; likewise, but from the header on
    starts: Array  # [tree]
    first_columns: Array  # [tree]
    is_mixed: bool  # whether `order` has to interleave the columns
    order: Array  # of the trees by column, which keeps the order of each column's own sum


def to_shallow_trees(coded: BinnedTrees, n_columns: int) -> ShallowTrees | None:
    trees = coded.trees
    if np.diff(trees.offsets[:, 0]).max() > MOST_LEAVES:
        return None
    columns = trees.leaf_values["output_flags"] >> 1
    is_note, firsts = columns >= n_columns, trees.offsets[:-1, 1]
    first = np.minimum.reduceat(columns, firsts).astype(np.int64)
    width = int((np.maximum.reduceat(np.where(is_note, 0, columns), firsts) - first).max()) + 1
    if width > _MOST_COLUMNS:
        return None
    first = np.minimum(first, n_columns - width)
    order = np.argsort(first * (width == 1), kind="stable")
    moves, values = _list_moves(trees, first, width, n_columns)
    return ShallowTrees(
        moves,
        values,
        trees.offsets[:, 0].copy(),
        first,
        bool((np.diff(first[order]) < 0).any()),
        order,
    )


@allocating_kernel
def _list_moves(
    trees: Trees, first_columns: Array, width: int, n_columns: int
) -> tuple[Array, Array]:
    moves, values = np.zeros(trees.splits.size, _MOVE), np.zeros((width, trees.splits.size))
    totals = np.zeros(n_columns)
    for tree in range(first_columns.size):
        start = trees.offsets[tree, 0]
        splits, leaf_values = trees.splits[start:], trees.leaf_values[trees.offsets[tree, 1] :]
        stack, count = [(int64(splits[0].left), 0)], 1
        while stack:
            link, first_leaf = stack.pop()
            if link < 0:
                add_leaf(leaf_values, ~link, False, totals)
                for column in range(width):
                    values[column, start + first_leaf] = totals[first_columns[tree] + column]
                    totals[first_columns[tree] + column] = 0.0
                continue
            split, move = splits[link], moves[start + count]
            move.start, move.threshold = split.feature_flags * TILE_ROWS, split.threshold
            move.least, move.shift = link - first_leaf, -first_leaf & 255
            moves[start + count - 1].shift += first_leaf
            stack.append((int64(split.right), link))
            stack.append((int64(split.left), first_leaf))
            count += 1
    return moves, values


class RowBlock(NamedTuple):
    lookup: BinSearchTable
    binned: Array  # [test, row]
    leaves: Array  # [tree of a group, row]
    totals: Array  # [column, row]


def new_row_block(coded: BinnedTrees, values: Array, n_columns: int) -> RowBlock:
    binned = aligned((2 * values.shape[-1], TILE_ROWS), coded.dtype)
    leaves = aligned((_GROUP, TILE_ROWS), np.uint8)
    return RowBlock(coded.lookups[values.dtype], binned, leaves, np.zeros((n_columns, TILE_ROWS)))


@cpu_kernel
def add_shallow_trees(sweeps: ShallowTrees, values: Array, tile: RowBlock, totals: Array) -> None:
    for start in range(0, values.shape[0], TILE_ROWS):
        rows = values[start : start + TILE_ROWS]
        for feature in range(values.shape[1]):
            bin_block_feature(tile, feature, rows[:, feature])
        for column in range(totals.shape[1]):
            for row in range(rows.shape[0]):
                tile.totals[column, row] = totals[uint64(start + row), column]
        add_trees_to_block(sweeps, sweeps.order, tile)
        for column in range(totals.shape[1]):
            for row in range(rows.shape[0]):
                totals[uint64(start + row), column] = tile.totals[column, row]


@noinline_function
def bin_block_feature(tile: RowBlock, feature: int, column: Array) -> None:
    wrapped, plain = tile.binned[2 * feature], tile.binned[2 * feature + 1]
    bin_column(column, tile.lookup, feature, plain)
    for row in range(TILE_ROWS):
        wrapped[row] = plain[row] - 1


@noinline_function
def add_trees_to_block(sweeps: ShallowTrees, trees: Array, tile: RowBlock) -> None:
    """Rows past the end of a table hold stale codes, which still lead to some leaf."""
    binned, done = vector.flat(tile.binned), 0
    while done < trees.size:
        group = trees[done : done + _GROUP]
        column, size = sweeps.first_columns[group[0]], group.size
        if size < _GROUP or sweeps.first_columns[group[-1]] != column or sweeps.is_mixed:
            size = 1
        for place in range(size):
            state = byte_vector.zeros()
            for index in range(sweeps.starts[group[place]] + 1, sweeps.starts[group[place] + 1]):
                move = sweeps.moves[uint64(index)]
                state = byte_vector.move_if_above(
                    state, binned, move.start, (move.threshold, move.least, move.shift)
                )
            byte_vector.store(tile.leaves[place], state)
        for offset in range(sweeps.values.shape[0]):
            _add_group(
                sweeps.values[offset],
                sweeps.starts,
                group[:size],
                tile.leaves,
                tile.totals[column + offset],
            )
        done += size


@inline_function
def _add_group(values: Array, starts: Array, group: Array, leaves: Array, totals: Array) -> None:
    a = values[starts[group[0]] :]
    if group.size == 1:
        for row in range(TILE_ROWS):
            totals[row] += a[leaves[0, row]]
        return
    b, c, d = values[starts[group[1]] :], values[starts[group[2]] :], values[starts[group[3]] :]
    for row in range(TILE_ROWS):
        totals[row] = (
            totals[row]
            + a[leaves[0, row]]
            + b[leaves[1, row]]
            + c[leaves[2, row]]
            + d[leaves[3, row]]
        )
