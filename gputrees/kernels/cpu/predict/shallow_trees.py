"""Trees that are all top: a row's exit is its leaf, whose values are read from a table."""

from typing import NamedTuple

import numpy as np
from numba import uint64

from gputrees.kernels.cpu.predict.rows import Rows
from gputrees.kernels.cpu.predict.tiles import Tile, load_tile, run_top
from gputrees.kernels.cpu.predict.tops import Tests, Tops
from gputrees.kernels.cpu.simd.byte_vector import TILE_ROWS
from gputrees.kernels.host.memory import aligned
from gputrees.kernels.jit.decorators import cpu_kernel, inline_function, noinline_function
from gputrees.kernels.layout.arrays import Float64Array, Int64Array, RecordArray, UInt8Array
from gputrees.kernels.layout.trees import Trees
from gputrees.kernels.rules.routing import add_leaf

_GROUP = 4  # trees whose leaves are added in one pass
_MOST_COLUMNS = 8  # that one tree adds to; each costs a pass


class ShallowTrees(NamedTuple):
    """The tests of whole trees, and the values of their leaves."""

    tests: Tests
    values: Float64Array  # [output column from the tree's first, slot]
    first_columns: Int64Array  # [tree]
    is_interleaved: bool  # whether `order` goes back to an earlier column
    order: Int64Array  # the trees by column, as far as that keeps the order of each column's sum


class TileSums(NamedTuple):
    """One thread's working memory for the rows of a tile."""

    leaves: UInt8Array  # [tree of a group, row]
    totals: Float64Array  # [output column, row]


def to_shallow_trees(trees: Trees, tops: Tops, n_columns: int) -> ShallowTrees | None:
    """None if a tree is more than its top, or adds to too many of the `n_columns` outputs."""
    if len(tops.exits) < len(trees.splits):
        return None
    first_columns = np.zeros(len(trees.offsets) - 1, np.int64)
    width = _find_columns(trees, n_columns, first_columns)
    if width > _MOST_COLUMNS:
        return None
    is_interleaved = width > 1 and bool((first_columns[1:] < first_columns[:-1]).any())
    order = first_columns.argsort(kind="stable") if width == 1 else np.arange(len(first_columns))
    values = np.empty((width, len(tops.exits)))
    _list_values(trees, tops.exits, first_columns, np.zeros(n_columns), values)
    return ShallowTrees(tops.tests, values, first_columns, is_interleaved, order)


@cpu_kernel
def _find_columns(trees: Trees, n_columns: int, first_columns: Int64Array) -> int:
    """Return the most output columns that a tree spans, and write where so many start for each."""
    width = 1
    for tree in range(first_columns.size):
        first, last = n_columns, 0
        for index in range(trees.offsets[tree, 1], trees.offsets[tree + 1, 1]):
            column = trees.leaf_values[uint64(index)].output_flags >> 1
            if column < n_columns:  # the others hold leaf statistics
                first, last = min(first, column), max(last, column)
        first_columns[tree], width = first, max(width, last - first + 1)
    for tree in range(first_columns.size):
        first_columns[tree] = min(first_columns[tree], n_columns - width)
    return width


@cpu_kernel
def _list_values(
    trees: Trees,
    exits: RecordArray,
    first_columns: Int64Array,
    totals: Float64Array,
    values: Float64Array,
) -> None:
    """Write the `values` of `ShallowTrees`. `totals[output column]` must be 0, and is left so."""
    for tree in range(first_columns.size):
        leaf_values = trees.leaf_values[trees.offsets[tree, 1] :]
        for slot in range(uint64(trees.offsets[tree, 0]), uint64(trees.offsets[tree + 1, 0])):
            add_leaf(leaf_values, ~exits[slot].child, False, totals)
            for offset in range(values.shape[0]):
                column = uint64(first_columns[tree] + offset)
                values[offset, slot], totals[column] = totals[column], 0.0


def new_tile_sums(n_columns: int) -> TileSums:
    """For that many output columns."""
    return TileSums(aligned((_GROUP, TILE_ROWS), np.uint8), np.zeros((n_columns, TILE_ROWS)))


@cpu_kernel
def add_shallow_trees(
    trees: ShallowTrees, rows: Rows, tile: Tile, sums: TileSums, totals: Float64Array
) -> None:
    """Add each tree's leaf for a row to `totals[row, output column]`."""
    for start in range(0, rows.n_rows, TILE_ROWS):
        count = load_tile(rows, start, tile)
        for column in range(totals.shape[1]):
            for row in range(count):
                sums.totals[column, row] = totals[uint64(start + row), column]
        add_trees_to_tile(trees, trees.order, tile, count, sums)
        for column in range(totals.shape[1]):
            for row in range(count):
                totals[uint64(start + row), column] = sums.totals[column, row]


@noinline_function
def add_trees_to_tile(
    trees: ShallowTrees, chosen: Int64Array, tile: Tile, count: int, sums: TileSums
) -> None:
    """Add the leaves of the `chosen` trees to the totals of the tile's first `count` rows."""
    done = 0
    while done < chosen.size:
        group = chosen[done : done + _GROUP]
        column = trees.first_columns[group[0]]
        if group.size < _GROUP or trees.first_columns[group[-1]] != column or trees.is_interleaved:
            group = group[:1]
        for position in range(group.size):
            run_top(trees.tests, group[position], tile, sums.leaves[position])
        for offset in range(trees.values.shape[0]):
            totals = sums.totals[column + offset, :count]
            _add_group(trees.values[offset], trees.tests.offsets, group, sums.leaves, totals)
        done += group.size


@inline_function
def _add_group(
    values: Float64Array,
    offsets: Int64Array,
    group: Int64Array,
    leaves: UInt8Array,
    totals: Float64Array,
) -> None:
    """The group has one tree or `_GROUP`."""
    a = values[offsets[group[0]] :]
    if group.size == 1:
        for row in range(totals.size):
            totals[row] += a[leaves[0, row]]
        return
    b, c, d = values[offsets[group[1]] :], values[offsets[group[2]] :], values[offsets[group[3]] :]
    for row in range(totals.size):
        total = totals[row] + a[leaves[0, row]] + b[leaves[1, row]]
        totals[row] = total + c[leaves[2, row]] + d[leaves[3, row]]
