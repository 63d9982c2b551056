"""Sending rows down fitted trees, a batch at a time.

The rows of a batch take each step together, so their cache misses overlap and no branch depends on
the data. They start at the root or, if the tree's top has been tested, at its frontier.
"""

from typing import NamedTuple

import numpy as np
from numba import int64, uint32, uint64

from gputrees.kernels.cpu.predict.batch import (
    CHILDREN,
    FINISHED_IDS,
    LEAVES,
    PATH_IDS,
    prefetch_split,
    retire_finished,
)
from gputrees.kernels.cpu.predict.rows import Rows, value_at
from gputrees.kernels.cpu.simd import vector
from gputrees.kernels.jit.decorators import cpu_kernel, inline_function, noinline_function
from gputrees.kernels.layout.arrays import (
    BoolArray,
    Float64Array,
    Int32Array,
    Int64Array,
    MaybeNone,
    RecordArray,
    UInt8Array,
)
from gputrees.kernels.layout.trees import FIRST_BITSET_WORD, FIRST_LEAF_VALUE, FIRST_SPLIT, Trees
from gputrees.kernels.rules.routing import (
    add_leaf,
    advance_leaf_counter,
    child_on,
    depth_first_number,
    feature_in,
    next_child,
    parts_of,
    value_goes_left,
)

BATCH_ROWS = 512

# A child just below a tree's top, and the leaf counter of the path to it.
FRONTIER_NODE = np.dtype([("child", "i8"), ("counter", "i8")])


class Starts(NamedTuple):
    """Where each row starts in each tree: at `frontier[offsets[tree] + taken[tree, row]]`."""

    frontier: RecordArray
    offsets: Int64Array
    taken: UInt8Array


AT_THE_ROOTS = Starts(np.empty(0, FRONTIER_NODE), np.empty(0, np.int64), np.empty((0, 0), np.uint8))


@cpu_kernel
def add_predictions(
    trees: Trees,
    rows: Rows,
    starts: Starts,
    hard_vote: bool,
    skip: BoolArray,
    batch: Int32Array,
    totals: Float64Array,
) -> None:
    """Add each tree's leaf for a row to `totals[row, output column]`.

    `skip[tree, row]` leaves a leaf out, and may be empty. `batch` has room for `BATCH_ROWS`.
    """
    for tree in range(trees.offsets.shape[0] - 1):
        splits, leaf_values, category_bitsets = parts_of(trees, tree)
        for first in range(0, rows.n_rows, BATCH_ROWS):
            count = min(rows.n_rows - first, BATCH_ROWS)
            _start_batch(splits[0].left, starts, tree, first, count, batch)
            if skip.size:
                count = _drop_skipped(skip[tree], count, batch)
            descend(splits, category_bitsets, rows, batch, count, None)
            add_finished(leaf_values, batch, count, hard_vote, totals)


@inline_function
def add_finished(
    leaf_values: RecordArray, batch: Int32Array, count: int, hard_vote: bool, totals: Float64Array
) -> None:
    """Add the leaves of the batch's `count` finished entries to the totals of their rows."""
    for index in range(uint64(count)):
        vector.prefetch(leaf_values, ~int64(batch[LEAVES, index]))
    for index in range(uint64(count)):
        row = uint32(batch[FINISHED_IDS, index])
        add_leaf(leaf_values, ~int64(batch[LEAVES, index]), hard_vote, totals[row])


@cpu_kernel
def find_leaves(
    trees: Trees, rows: Rows, starts: Starts, batch: Int32Array, leaves: Int64Array
) -> None:
    """Write the depth-first number of each row's leaf to `leaves[tree, row]`."""
    for tree in range(leaves.shape[0]):
        splits, _, category_bitsets = parts_of(trees, tree)
        counters = leaves[tree]
        for first in range(0, rows.n_rows, BATCH_ROWS):
            count = min(rows.n_rows - first, BATCH_ROWS)
            _start_batch(splits[0].left, starts, tree, first, count, batch)
            for row in range(uint64(first), uint64(first + count)):
                counters[row] = 0
                if starts.taken.size:
                    position = starts.offsets[tree] + starts.taken[tree, row]
                    counters[row] = starts.frontier[uint64(position)].counter
            descend(splits, category_bitsets, rows, batch, count, counters)
            for row in range(uint64(first), uint64(first + count)):
                counters[row] = depth_first_number(counters[row])


@inline_function
def _start_batch(
    root: int, starts: Starts, tree: int, first: int, count: int, batch: Int32Array
) -> None:
    """Make `count` rows from `first` on the active entries, each tagged with its row."""
    for index in range(uint64(count)):
        batch[CHILDREN, index], batch[PATH_IDS, index] = root, first + int64(index)
    if starts.taken.size:
        offset, taken = starts.offsets[tree], starts.taken[tree, first:]
        for index in range(uint64(count)):
            batch[CHILDREN, index] = starts.frontier[uint64(offset + taken[index])].child


@inline_function
def _drop_skipped(is_skipped: BoolArray, count: int, batch: Int32Array) -> int:
    n_kept = 0
    for index in range(uint64(count)):
        child, row = batch[CHILDREN, index], batch[PATH_IDS, index]
        batch[CHILDREN, uint64(n_kept)], batch[PATH_IDS, uint64(n_kept)] = child, row
        n_kept += not is_skipped[uint32(row)]  # a branch would be unpredictable
    return n_kept


@inline_function
def descend(
    splits: RecordArray,
    category_bitsets: Int64Array,
    rows: Rows,
    batch: Int32Array,
    count: int,
    counters: Int64Array | MaybeNone,
) -> None:
    """Take `count` active entries to their leaves, and advance any `counters[row]`."""
    n_active, n_finished = count, 0
    while n_active:
        n_active, n_finished = retire_finished(batch, n_active, n_finished)
        _take_step(
            splits, category_bitsets, rows, batch[CHILDREN, :n_active], batch[PATH_IDS], counters
        )


@noinline_function
def _take_step(
    splits: RecordArray,
    category_bitsets: Int64Array,
    rows: Rows,
    children: Int32Array,
    path_ids: Int32Array,
    counters: Int64Array | MaybeNone,
) -> None:
    for index in range(uint64(children.size)):
        position, row = uint32(children[index]), uint32(path_ids[index])
        split = splits[position]
        value = value_at(rows, int64(row), feature_in(split.feature_flags))
        left = value_goes_left((split.threshold, split.feature_flags), category_bitsets, value)
        if counters is not None:
            counters[row] = advance_leaf_counter(counters[row], int64(position), left)
        children[index] = child = child_on(split, left)
        prefetch_split(splits, child)


@cpu_kernel
def add_few(
    splits: RecordArray,
    leaf_values: RecordArray,
    category_bitsets: Int64Array,
    offsets: Int64Array,
    values: Float64Array,
    hard_vote: bool,
    batch: Int32Array,
    totals: Float64Array,
) -> None:
    """As `add_predictions` for a few rows: a batch is one row's paths, with the trees as ids.

    The arrays of `Trees` come apart because Numba takes longer to unpack a tuple.
    """
    children, path_ids, n_trees = batch[CHILDREN], batch[PATH_IDS], offsets.shape[0] - 1
    for row in range(values.shape[0]):
        for tree in range(n_trees):
            children[tree], path_ids[tree] = splits[uint64(offsets[tree, FIRST_SPLIT])].left, tree
        n_active, n_finished = n_trees, 0
        while n_active:
            n_active, n_finished = retire_finished(batch, n_active, n_finished)
            for index in range(uint64(n_active)):
                tree = uint32(path_ids[index])
                split = splits[uint64(offsets[tree, FIRST_SPLIT] + children[index])]
                bitsets = category_bitsets
                if bitsets.size:  # so that LLVM makes a loop for numbers alone
                    bitsets = category_bitsets[uint64(offsets[tree, FIRST_BITSET_WORD]) :]
                children[index] = next_child(split, bitsets, values[row])
        leaves = children  # in the order of the trees, as every other path adds them
        for index in range(n_trees):
            tree = uint32(batch[FINISHED_IDS, index])
            leaves[tree] = ~batch[LEAVES, index]
            vector.prefetch(leaf_values, offsets[tree, FIRST_LEAF_VALUE] + leaves[tree])
        for tree in range(n_trees):
            add_leaf(
                leaf_values, offsets[tree, FIRST_LEAF_VALUE] + leaves[tree], hard_vote, totals[row]
            )
