"""Trees of few leaves, without traversal: every split is tested on a whole block of rows at once.

A row's state is a byte: the first leaf that it can still reach, counted from the first leaf of the
present split, and wrapping round. Splits come depth first. The rows at one have a state of 0, and
those that go right rise to the number of leaves on its left. Every other row's is higher already,
so a maximum leaves it alone. After the last split, the state is the row's leaf.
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
from gputrees.kernels.layout.arrays import (
    BinArray,
    Float64Array,
    Int64Array,
    RecordArray,
    UInt8Array,
    ValueArray,
)
from gputrees.kernels.layout.trees import Trees
from gputrees.kernels.rules.routing import add_leaf

MOST_LEAVES = 256
_GROUP = 4  # trees whose leaves are added in one pass
_MOST_COLUMNS = 8  # that one tree adds to; each costs a pass

_NODE = np.dtype(
    [
        ("first_bin", "i4"),  # where the bins that it tests start in a `RowBlock`
        ("threshold", "u2"),
        ("n_left", "u1"),  # leaves
        ("shift", "u1"),  # from its own first leaf to that of the next split
    ],
    align=True,
)


class ShallowTrees(NamedTuple):
    """Binned trees of up to `MOST_LEAVES` leaves, with their splits in depth-first order."""

    nodes: RecordArray  # a tree's follow an unused one at its offset
    values: Float64Array  # [output column from the tree's first, the tree's offset + leaf]
    offsets: Int64Array  # [tree], and one more at the end
    first_columns: Int64Array  # [tree]
    is_interleaved: bool  # whether `order` goes back to an earlier column
    order: Int64Array  # the trees by column, as far as that keeps the order of each column's sum


class RowBlock(NamedTuple):
    """One thread's working memory for `TILE_ROWS` rows."""

    search_table: BinSearchTable
    binned: BinArray  # [2 * feature + missing values go left, row]
    leaves: UInt8Array  # [tree of a group, row]
    totals: Float64Array  # [output column, row]


def to_shallow_trees(binned: BinnedTrees, n_columns: int) -> ShallowTrees | None:
    """None if a tree has too many leaves, or adds to too many of the `n_columns` outputs."""
    trees = binned.trees
    if np.diff(trees.offsets[:, 0]).max() > MOST_LEAVES:
        return None
    columns, starts = trees.leaf_values["output_flags"] >> 1, trees.offsets[:-1, 1]
    first_columns = np.minimum.reduceat(columns, starts).astype(np.int64)
    # Columns past the outputs hold leaf statistics.
    last_columns = np.maximum.reduceat(np.where(columns < n_columns, columns, 0), starts)
    width = int((last_columns - first_columns).max()) + 1
    if width > _MOST_COLUMNS:
        return None
    first_columns = np.minimum(first_columns, n_columns - width)
    order = np.argsort(first_columns, kind="stable") if width == 1 else np.arange(len(starts))
    is_interleaved = bool((np.diff(first_columns[order]) < 0).any())
    nodes, values = _list_nodes(trees, first_columns, width, n_columns)
    offsets = trees.offsets[:, 0].copy()
    return ShallowTrees(nodes, values, offsets, first_columns, is_interleaved, order)


@allocating_kernel
def _list_nodes(
    trees: Trees, first_columns: Int64Array, width: int, n_columns: int
) -> tuple[RecordArray, Float64Array]:
    """The `nodes` and `values` of `ShallowTrees`."""
    nodes, values = np.zeros(trees.splits.size, _NODE), np.zeros((width, trees.splits.size))
    totals = np.zeros(n_columns)
    for tree in range(first_columns.size):
        offset = trees.offsets[tree, 0]
        splits, leaf_values = trees.splits[offset:], trees.leaf_values[trees.offsets[tree, 1] :]
        stack, count = [(int64(splits[0].left), 0)], 1
        while stack:
            child, first_leaf = stack.pop()
            if child < 0:
                add_leaf(leaf_values, ~child, False, totals)
                for column in range(width):
                    values[column, offset + first_leaf] = totals[first_columns[tree] + column]
                    totals[first_columns[tree] + column] = 0.0
                continue
            split, node = splits[child], nodes[offset + count]
            node.first_bin, node.threshold = split.feature_flags * TILE_ROWS, split.threshold
            node.n_left, node.shift = child - first_leaf, -first_leaf & 255
            nodes[offset + count - 1].shift += first_leaf
            stack.append((int64(split.right), child))
            stack.append((int64(split.left), first_leaf))
            count += 1
    return nodes, values


def new_row_block(binned: BinnedTrees, values: ValueArray, n_columns: int) -> RowBlock:
    """For rows with the dtype and the features of `values`."""
    return RowBlock(
        binned.search_tables[values.dtype],
        aligned((2 * values.shape[-1], TILE_ROWS), binned.dtype),
        aligned((_GROUP, TILE_ROWS), np.uint8),
        np.zeros((n_columns, TILE_ROWS)),
    )


@cpu_kernel
def add_shallow_trees(
    trees: ShallowTrees, values: ValueArray, block: RowBlock, totals: Float64Array
) -> None:
    """Add each tree's leaf for `values[row]` to `totals[row, output column]`."""
    for start in range(0, values.shape[0], TILE_ROWS):
        rows = values[start : start + TILE_ROWS]
        for feature in range(values.shape[1]):
            bin_block_feature(block, feature, rows[:, feature])
        for column in range(totals.shape[1]):
            for row in range(rows.shape[0]):
                block.totals[column, row] = totals[uint64(start + row), column]
        add_trees_to_block(trees, trees.order, block)
        for column in range(totals.shape[1]):
            for row in range(rows.shape[0]):
                totals[uint64(start + row), column] = block.totals[column, row]


@noinline_function
def bin_block_feature(block: RowBlock, feature: int, values: ValueArray) -> None:
    """Write both bins of one feature, from its `values[row]`."""
    missing_right, missing_left = block.binned[2 * feature], block.binned[2 * feature + 1]
    bin_column(values, block.search_table, feature, missing_left)
    for row in range(TILE_ROWS):
        missing_right[row] = missing_left[row] - 1


@noinline_function
def add_trees_to_block(trees: ShallowTrees, chosen: Int64Array, block: RowBlock) -> None:
    """Add the leaves of the `chosen` trees to `block.totals`.

    Rows past the end of a table hold stale bins, which still lead to some leaf.
    """
    binned, done = vector.flat(block.binned), 0
    while done < chosen.size:
        group = chosen[done : done + _GROUP]
        column = trees.first_columns[group[0]]
        if group.size < _GROUP or trees.first_columns[group[-1]] != column or trees.is_interleaved:
            group = group[:1]
        for position, tree in enumerate(group):
            state = byte_vector.zeros()
            for index in range(trees.offsets[tree] + 1, trees.offsets[tree + 1]):
                node = trees.nodes[uint64(index)]
                state = byte_vector.move_if_above(
                    state, binned, node.first_bin, (node.threshold, node.n_left, node.shift)
                )
            byte_vector.store(block.leaves[position], state)
        for offset in range(trees.values.shape[0]):
            totals = block.totals[column + offset]
            _add_group(trees.values[offset], trees.offsets, group, block.leaves, totals)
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
        for row in range(TILE_ROWS):
            totals[row] += a[leaves[0, row]]
        return
    b, c, d = values[offsets[group[1]] :], values[offsets[group[2]] :], values[offsets[group[3]] :]
    for row in range(TILE_ROWS):
        total = totals[row] + a[leaves[0, row]] + b[leaves[1, row]]
        totals[row] = total + c[leaves[2, row]] + d[leaves[3, row]]
