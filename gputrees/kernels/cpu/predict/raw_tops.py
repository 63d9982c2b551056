"""The tops of trees, tested on raw values so that nothing has to be converted.

Each row of a block holds the child that it has reached. A split compares its feature's values for
all the rows, and moves on those that are at it. That takes longer than a test in `row_blocks.py`,
but spares sorting the thresholds and binning the values, which few rows or wide ones do not repay.
The trees must have no categorical splits.
"""

from typing import NamedTuple

import numpy as np
from numba import int64, uint64

from gputrees.kernels.cpu.predict.batch import CHILDREN, PATH_IDS
from gputrees.kernels.cpu.predict.rows import Rows
from gputrees.kernels.cpu.predict.tops import new_queue, queue_top
from gputrees.kernels.cpu.predict.traverse import add_finished, descend
from gputrees.kernels.cpu.processor import cache_sizes
from gputrees.kernels.cpu.simd import vector
from gputrees.kernels.host.memory import aligned
from gputrees.kernels.jit.decorators import cpu_kernel, inline_function, noinline_function
from gputrees.kernels.layout.arrays import (
    Float64Array,
    Int32Array,
    Record,
    RecordArray,
    ValueArray,
    ceil_div,
)
from gputrees.kernels.layout.trees import FIRST_SPLIT, Trees
from gputrees.kernels.rules.primitives import bits_of_float32, from_float32_bits, select, to_float32
from gputrees.kernels.rules.routing import add_leaf, feature_in, parts_of

_UNROLLED_ROWS = 4 * vector.WIDTH
_LEAST_ROWS, _MOST_ROWS = 128, 1024  # of a block
_PADDING = 16  # after a column, so that the columns do not all fall in the same sets of a cache


class RawBlock(NamedTuple):
    """One thread's working memory for a block of rows."""

    columns: ValueArray  # [feature, row]
    batch: Int32Array
    queue: RecordArray


def rows_in_block(n_rows: int, row_bytes: int) -> int:
    """The size of equal blocks that cover the rows, and stay in cache for all the trees."""
    most = min(max(cache_sizes().level_2 // (2 * row_bytes), _LEAST_ROWS), _MOST_ROWS)
    return ceil_div(n_rows, ceil_div(n_rows, most) * _UNROLLED_ROWS) * _UNROLLED_ROWS


def new_raw_block(n_rows: int, n_features: int, dtype: np.dtype) -> RawBlock:
    """Allocate a block for a table of this shape and dtype."""
    length = rows_in_block(n_rows, n_features * dtype.itemsize) + _PADDING
    columns, batch = aligned((n_features, length), dtype), aligned((4, length), np.int32)
    return RawBlock(columns, batch, new_queue())


@cpu_kernel
def add_predictions(
    trees: Trees,
    rows: Rows,
    least_fraction: float,
    hard_vote: bool,
    block: RawBlock,
    totals: Float64Array,
) -> None:
    """Add each tree's leaf for a row to `totals[row, output column]`.

    The splits that `least_fraction` of the training rows reach are tested, and the rest traversed.
    """
    columns, batch = block.columns, block.batch
    size = columns.shape[1] - _PADDING
    for first in range(0, rows.n_rows, size):
        count = min(rows.n_rows - first, size)
        _transpose(rows, first, count, columns)
        for tree in range(trees.offsets.shape[0] - 1):
            splits, leaf_values, no_bitsets = parts_of(trees, tree)
            n_splits = trees.offsets[tree + 1, FIRST_SPLIT] - trees.offsets[tree, FIRST_SPLIT] - 1
            n_tests, _ = queue_top(splits, least_fraction, block.queue)
            _run_top(splits, n_tests, count, block)
            if n_tests == n_splits and not hard_vote:
                _add_leaves(leaf_values, batch[CHILDREN, :count], totals[first:])
                continue
            for row in range(uint64(count)):
                batch[PATH_IDS, row] = row
            by_column = Rows(vector.flat(columns), count, 1, columns.shape[1])
            descend(splits, no_bitsets, by_column, batch, count, None)
            add_finished(leaf_values, batch, count, hard_vote, totals[first:])


@noinline_function
def _transpose(rows: Rows, first: int, count: int, columns: ValueArray) -> None:
    """Copy `count` rows from `first` on to `columns[feature, row]`."""
    for row in range(0, count, vector.WIDTH):
        starts = (first + min(row + vector.iota(), count - 1)) * rows.row_step
        ahead = (first + row + 2 * vector.WIDTH) * rows.row_step
        for feature in range(columns.shape[0]):
            vector.prefetch(rows.values, ahead + feature * vector.WIDTH)
            values = rows.values[feature * rows.feature_step :]
            vector.store(columns[feature], row, vector.gather(values, 0, starts))


@noinline_function
def _run_top(splits: RecordArray, n_tests: int, count: int, block: RawBlock) -> None:
    """Take the block's first `count` rows through the queued splits, as the batch's children."""
    children, root = block.batch[CHILDREN], vector.broadcast_narrow(splits[0].left)
    for row in range(0, count, vector.WIDTH):
        vector.store(children, row, root)
    for place in range(n_tests):
        index = block.queue[place].index
        split = splits[uint64(index)]
        column = block.columns[uint64(feature_in(split.feature_flags))]
        if split.feature_flags & 1:  # as a constant, which keeps the choice out of the loop
            _test_split(split, index, True, column, count, children)
        else:
            _test_split(split, index, False, column, count, children)


@inline_function
def _test_split(
    split: Record,
    index: int,
    missing_left: bool,
    column: ValueArray,
    count: int,
    children: Int32Array,
) -> None:
    """Replace each `children[row]` that is this split's index by the child for `column[row]`."""
    threshold = split.threshold
    if vector.itemsize(column) == 4:
        threshold = _float32_at_most(threshold)
    left, right = vector.broadcast_narrow(split.left), vector.broadcast_narrow(split.right)
    for start in range(0, count, _UNROLLED_ROWS):
        for offset in range(0, _UNROLLED_ROWS, vector.WIDTH):
            values = vector.load(column, start + offset)
            if missing_left:  # NaN fails either comparison
                child = select(values > threshold, right, left)
            else:
                child = select(values <= threshold, left, right)
            reached = vector.load_narrow(children, start + offset)
            vector.store(children, start + offset, select(reached == index, child, reached))


@inline_function
def _float32_at_most(number: float) -> float:
    """Round down, so that no float32 changes sides."""
    bits = bits_of_float32(to_float32(number))
    step_down = select(bits >> 31 != 0, 1, -1)
    return from_float32_bits(bits + select(from_float32_bits(bits) > number, step_down, 0))


@noinline_function
def _add_leaves(leaf_values: RecordArray, children: Int32Array, totals: Float64Array) -> None:
    for row in range(uint64(children.size)):
        add_leaf(leaf_values, ~int64(children[row]), False, totals[row])
