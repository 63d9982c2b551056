"""Taking raw rows through finished trees: a thread a row, so that trees are summed in order."""

from collections.abc import Callable

import numpy as np
from numba import int64, uint32, uint64

from gputrees.kernels.cuda.compiler import Kernel, Specialized, cuda, device_function, kernel
from gputrees.kernels.cuda.predict import packed_trees
from gputrees.kernels.cuda.predict.packed_trees import PackedTrees
from gputrees.kernels.layout.arrays import Float64Array, Int64Array, UInt32Array, ValueArray
from gputrees.kernels.layout.trees import FIRST_BITSET_WORD, FIRST_LEAF_VALUE, FIRST_SPLIT, Trees
from gputrees.kernels.rules.routing import (
    add_leaf,
    advance_leaf_counter,
    child_on,
    depth_first_number,
    goes_left,
    next_child,
    parts_of,
)

BLOCK_ROWS = 128
_RESIDENT_BLOCKS = 12  # only other warps can hide the wait for a node


def shared_bytes(values: ValueArray, totals: Float64Array) -> int:
    """The shared memory for a block's rows and totals, at odd strides that spread the banks."""
    return BLOCK_ROWS * ((values.shape[1] | 1) * values.itemsize + (totals.shape[1] | 1) * 8)


@device_function
def _leaf_in_packed(trees: PackedTrees, tree: int, row: ValueArray) -> int:
    offsets = trees.offsets
    nodes = trees.nodes[2 * offsets[tree, FIRST_SPLIT] :]
    category_bitsets = trees.category_bitsets[
        offsets[tree, FIRST_BITSET_WORD] : offsets[tree + 1, FIRST_BITSET_WORD]
    ]
    if category_bitsets.size:
        return packed_trees.find_leaf(nodes, trees.index_shift, category_bitsets, row)
    # A second copy of the loop, from which the compiler drops the test for categories.
    return packed_trees.find_leaf(nodes, trees.index_shift, category_bitsets[:0], row)


@device_function
def _leaf_in_records(trees: Trees, tree: int, row: ValueArray) -> int:
    splits, _, category_bitsets = parts_of(trees, tree)
    child = int64(splits[0].left)
    while child >= 0:
        child = next_child(splits[uint64(child)], category_bitsets, row)
    return ~child


@device_function
def _add_row(
    trees: Trees | PackedTrees,
    find_leaf: Callable[..., int],
    row: ValueArray,
    hard_vote: bool,
    skip: UInt32Array,
    totals: Float64Array,
) -> None:
    for tree in range(trees.offsets.shape[0] - 1):
        if skip.size and skip[tree, cuda.grid(1)]:
            continue
        leaf = trees.offsets[tree, FIRST_LEAF_VALUE] + find_leaf(trees, tree, row)
        add_leaf(trees.leaf_values, leaf, hard_vote, totals)


@Specialized
def add_predictions(is_packed: bool, rows_in_shared: bool) -> Kernel:
    """Add the leaves of `values[row]` to `totals[row, column]`, unless `skip[tree, row]`."""

    @kernel(BLOCK_ROWS, _RESIDENT_BLOCKS)
    def add_rows(
        trees: Trees | PackedTrees,
        values: ValueArray,
        hard_vote: bool,
        skip: UInt32Array,
        totals: Float64Array,
    ) -> None:
        find_leaf = _leaf_in_packed if is_packed else _leaf_in_records
        (n_rows, n_features), n_columns = values.shape, totals.shape[1]
        thread, first_row = cuda.threadIdx.x, int64(cuda.blockIdx.x) * BLOCK_ROWS
        row = first_row + thread
        if not rows_in_shared:
            if row < n_rows:
                _add_row(trees, find_leaf, values[row], hard_vote, skip, totals[row])
            return

        row_stride, totals_stride = n_features | 1, n_columns | 1
        totals_length = BLOCK_ROWS * totals_stride * 8 // values.itemsize
        row_totals = cuda.shared.array(0, np.float64)[thread * totals_stride :]
        block = cuda.shared.array(0, values.dtype)[totals_length:]
        for index in range(thread, min(n_rows - first_row, BLOCK_ROWS) * n_features, BLOCK_ROWS):
            block_row, feature = divmod(uint32(index), uint32(n_features))
            block[block_row * row_stride + feature] = values[first_row + block_row, feature]
        cuda.syncthreads()
        if row < n_rows:
            for column in range(n_columns):
                row_totals[column] = totals[row, column]
            _add_row(trees, find_leaf, block[thread * row_stride :], hard_vote, skip, row_totals)
            for column in range(n_columns):
                totals[row, column] = row_totals[column]

    return add_rows


@Kernel
def find_leaves(trees: Trees, values: ValueArray, leaves: Int64Array) -> None:
    """Write the depth-first number of the leaf of `values[row]` to `leaves[row, tree]`."""
    tree, row = divmod(int64(cuda.grid(1)), values.shape[0])
    if tree >= leaves.shape[1]:
        return
    splits, _, category_bitsets = parts_of(trees, tree)
    child, counter = int64(splits[0].left), 0
    while child >= 0:
        split = splits[uint64(child)]
        is_left = goes_left(split, category_bitsets, values[row])
        child, counter = child_on(split, is_left), advance_leaf_counter(counter, child, is_left)
    leaves[row, tree] = depth_first_number(counter)
