"""Trees that are all top: their frontier nodes are leaves, whose values are read from a table.

Either each tree adds to one output column, or each leaf has a value for all of them.
"""

from typing import NamedTuple

import numpy as np
from numba import uint64

from gputrees.kernels.cpu.predict.row_blocks import RowBlock, load_block, run_top
from gputrees.kernels.cpu.predict.rows import Rows
from gputrees.kernels.cpu.predict.tops import Tests, Tops
from gputrees.kernels.cpu.simd import vector
from gputrees.kernels.cpu.simd.byte_vector import BLOCK_ROWS
from gputrees.kernels.host.memory import aligned
from gputrees.kernels.jit.decorators import cpu_kernel, inline_function, noinline_function
from gputrees.kernels.layout.arrays import (
    Float64Array,
    Int64Array,
    RecordArray,
    UInt8Array,
    ceil_div,
)
from gputrees.kernels.layout.trees import FIRST_LEAF_VALUE, FIRST_SPLIT, Trees
from gputrees.kernels.rules.routing import add_leaf

_GROUP = 4  # trees whose leaves are added in one pass
_MOST_SPARSITY = 16  # output columns for each value that the leaves have; the table would be zeros


class ShallowTrees(NamedTuple):
    """The tests of whole trees, and the values of their leaves."""

    tests: Tests
    values: Float64Array  # [position, 1], or [position, output column] in whole vectors
    first_columns: Int64Array  # [tree]
    order: Int64Array  # the trees by first column, which keeps the order of each column's sum


class BlockSums(NamedTuple):
    """One thread's working memory for the rows of a block."""

    leaves: UInt8Array  # [tree of a group, row]
    totals: Float64Array  # [row * row_step + output column * column_step]
    row_step: int
    column_step: int


def to_shallow_trees(trees: Trees, tops: Tops, n_columns: int) -> ShallowTrees | None:
    """None if a tree is more than its top, or its leaves hold a few of many output columns."""
    n_positions = len(tops.frontier)
    if n_positions < len(trees.splits):
        return None
    first_columns, width = np.empty(len(trees.offsets) - 1, np.int64), 1
    if not _find_columns(trees, n_columns, first_columns):
        if n_positions * n_columns > _MOST_SPARSITY * len(trees.leaf_values):
            return None
        first_columns[:], width = 0, ceil_div(n_columns, vector.WIDTH) * vector.WIDTH
    values = aligned((n_positions, width), float)
    _list_values(trees, tops.frontier, first_columns, np.zeros(max(width, n_columns)), values)
    return ShallowTrees(tops.tests, values, first_columns, first_columns.argsort(kind="stable"))


@cpu_kernel
def _find_columns(trees: Trees, n_columns: int, columns: Int64Array) -> bool:
    """Whether each tree adds to only one output column. If so, it is in `columns[tree]`."""
    for tree in range(columns.size):
        columns[tree] = trees.leaf_values[trees.offsets[tree, FIRST_LEAF_VALUE]].output_flags >> 1
        for index in range(
            trees.offsets[tree, FIRST_LEAF_VALUE], trees.offsets[tree + 1, FIRST_LEAF_VALUE]
        ):
            column = trees.leaf_values[uint64(index)].output_flags >> 1
            if column != columns[tree] and column < n_columns:  # later ones hold leaf statistics
                return False
    return True


@cpu_kernel
def _list_values(
    trees: Trees,
    frontier: RecordArray,
    first_columns: Int64Array,
    totals: Float64Array,
    values: Float64Array,
) -> None:
    """Write the `values` of `ShallowTrees`. `totals[output column]` must be 0, and is left so."""
    for tree in range(first_columns.size):
        leaf_values = trees.leaf_values[trees.offsets[tree, FIRST_LEAF_VALUE] :]
        for position in range(
            uint64(trees.offsets[tree, FIRST_SPLIT]), uint64(trees.offsets[tree + 1, FIRST_SPLIT])
        ):
            add_leaf(leaf_values, ~frontier[position].child, False, totals)
            for offset in range(values.shape[1]):
                column = uint64(first_columns[tree] + offset)
                values[position, offset], totals[column] = totals[column], 0.0


def new_block_sums(trees: ShallowTrees, n_columns: int) -> BlockSums:
    """What a tree adds to lies together: the rows of a column, or the columns of a row."""
    width = trees.values.shape[1]
    totals = aligned(BLOCK_ROWS * max(width, n_columns), float, zeroed=True)
    column_step = BLOCK_ROWS if width == 1 else 1
    return BlockSums(np.empty((_GROUP, BLOCK_ROWS), np.uint8), totals, width, column_step)


@inline_function
def place_in(sums: BlockSums, row: int, column: int) -> int:
    """The index of a row's output column in `sums.totals`."""
    return uint64(row * sums.row_step + column * sums.column_step)


@cpu_kernel
def add_shallow_trees(
    trees: ShallowTrees, rows: Rows, block: RowBlock, sums: BlockSums, totals: Float64Array
) -> None:
    """Add each tree's leaf for a row to `totals[row, output column]`."""
    for start in range(0, rows.n_rows, BLOCK_ROWS):
        count = load_block(rows, start, block)
        for column in range(totals.shape[1]):
            for row in range(count):
                sums.totals[place_in(sums, row, column)] = totals[uint64(start + row), column]
        add_trees_to_block(trees, trees.order, block, count, sums)
        for column in range(totals.shape[1]):
            for row in range(count):
                totals[uint64(start + row), column] = sums.totals[place_in(sums, row, column)]


@noinline_function
def add_trees_to_block(
    trees: ShallowTrees, chosen: Int64Array, block: RowBlock, count: int, sums: BlockSums
) -> None:
    """Add the leaves of the `chosen` trees to the totals of the block's first `count` rows."""
    done, offsets = 0, trees.tests.offsets
    while done < chosen.size:
        group = chosen[done : done + _GROUP]
        column = trees.first_columns[group[0]]
        if group.size < _GROUP or trees.first_columns[group[-1]] != column:
            group = group[:1]
        for member in range(group.size):
            run_top(trees.tests, group[member], block, sums.leaves[member])
        if trees.values.shape[1] == 1:
            totals = sums.totals[column * BLOCK_ROWS : column * BLOCK_ROWS + count]
            _add_numbers(vector.flat(trees.values), offsets, group, sums.leaves, totals)
        else:
            _add_vectors(trees.values, offsets, group, count, sums)
        done += group.size


@inline_function
def _add_numbers(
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


@inline_function
def _add_vectors(
    values: Float64Array, offsets: Int64Array, group: Int64Array, count: int, sums: BlockSums
) -> None:
    """As `_add_numbers`, for leaves that have all the columns."""
    width, table = values.shape[1], vector.flat(values)
    for column in range(0, width, vector.WIDTH):
        for row in range(count):
            total = vector.load(sums.totals, row * width + column)
            for member in range(_GROUP):  # a constant, so that it is unrolled
                if member < group.size:
                    position = offsets[group[member]] + sums.leaves[member, row]
                    total += vector.load(table, position * width + column)
            vector.store(sums.totals, row * width + column, total)
