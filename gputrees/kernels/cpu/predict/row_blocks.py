"""The tops of trees without traversal: every split is tested on a block of rows at once.

A row's state is a byte: the first frontier node that it can still reach, counted from the first one
under the present split, and wrapping round. Splits come depth first. The rows at one have a state
of 0, and those that go right rise to the number of frontier nodes on its left. Every other row's is
higher already, so a maximum leaves it alone. After the last split, the state is the row's node.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import int64, uint64
from numpy.typing import NDArray

from gputrees.kernels.cpu.binning.bin_search import BinSearchTable, bin_column
from gputrees.kernels.cpu.predict.rows import Rows
from gputrees.kernels.cpu.predict.tops import (
    CATEGORY_COLUMNS,
    COLUMN_THRESHOLDS,
    Inputs,
    Tests,
    Tops,
    feature_of,
    has_categories,
)
from gputrees.kernels.cpu.simd import byte_vector, vector
from gputrees.kernels.cpu.simd.byte_vector import BLOCK_ROWS
from gputrees.kernels.host.memory import aligned
from gputrees.kernels.jit.decorators import cpu_kernel, inline_function, noinline_function
from gputrees.kernels.layout.arrays import (
    Float32Array,
    Int64Array,
    UInt8Array,
    UInt16Array,
    ValueArray,
)
from gputrees.kernels.layout.bins import MISSING_BIN
from gputrees.kernels.layout.trees import IS_CATEGORICAL
from gputrees.kernels.rules.primitives import select
from gputrees.kernels.rules.routing import value_goes_left


class RowBlock(NamedTuple):
    """One thread's copy of the inputs of `BLOCK_ROWS` rows.

    Rows past the end of a table hold stale bytes, which still lead to some frontier node.
    """

    inputs: Inputs
    search_table: BinSearchTable
    columns: NDArray[np.int8]  # [column, row]
    bins: UInt16Array  # [row]: scratch
    categories: Float32Array  # [input, row]
    n_filled: Int64Array  # [input]: how many of its columns hold the categories of these rows


def new_row_block(tops: Tops, search_table: BinSearchTable) -> RowBlock:
    """Allocate a block for values of the search table's dtype."""
    n_inputs, any_categories = len(tops.inputs.ids), len(tops.tests.category_bitsets) > 0
    return RowBlock(
        tops.inputs,
        search_table,
        aligned((int(tops.inputs.first_columns[-1]), BLOCK_ROWS), np.int8, zeroed=any_categories),
        np.zeros(BLOCK_ROWS, np.uint16),
        np.zeros((n_inputs if any_categories else 0, BLOCK_ROWS), np.float32),
        np.zeros(n_inputs, np.int64),
    )


@cpu_kernel
def find_frontier_nodes(tests: Tests, rows: Rows, block: RowBlock, taken: UInt8Array) -> None:
    """Write each row's frontier node to `taken[tree, row]`, which has room for whole blocks."""
    for start in range(0, rows.n_rows, BLOCK_ROWS):
        load_block(rows, start, block)
        for tree in range(taken.shape[0]):
            run_top(tests, tree, block, taken[tree, start:])


@inline_function
def load_block(rows: Rows, start: int, block: RowBlock) -> int:
    """Fill the block with the rows from `start` on. Returns how many it holds."""
    count = min(rows.n_rows - start, BLOCK_ROWS)
    for number in range(block.inputs.ids.size):
        first = start * rows.row_step + feature_of(block.inputs.ids[number]) * rows.feature_step
        last = first + (count - 1) * rows.row_step
        load_input(rows.values[first : last + 1 : rows.row_step], number, block)
    return count


@noinline_function
def load_input(values: ValueArray, number: int, block: RowBlock) -> None:
    """Write the columns of one input, from its feature's `values[row]`."""
    first, stop = block.inputs.first_columns[number], block.inputs.first_columns[number + 1]
    if has_categories(block.inputs.ids[number]):
        _load_categories(values, number, block.columns[first:], block)
        return
    bin_column(values, block.search_table, number, block.bins)
    for column in range(first, stop, 2):
        first_bin = MISSING_BIN + 1 + ((column - first) >> 1) * COLUMN_THRESHOLDS
        byte_vector.narrow(block.bins, first_bin, block.columns[column], block.columns[column + 1])


@inline_function
def _load_categories(
    values: ValueArray, number: int, columns: NDArray[np.int8], block: RowBlock
) -> None:
    """A row has one bit set: in column 0 if it is missing, or else as in the bytes of a bitset."""
    for column in range(block.n_filled[number]):
        byte_vector.store(columns[column], byte_vector.zeros())
    last_column = 0
    for row in range(uint64(values.size)):
        value = block.categories[uint64(number), row] = values[row]
        category = int64(select(math.isnan(value), -8.0, value))
        column = min((category >> 3) + 1, CATEGORY_COLUMNS - 1)
        columns[uint64(column), row] = 1 << (category & 7)
        last_column = max(last_column, column)
    block.n_filled[number] = last_column + 1


@inline_function
def run_top(tests: Tests, tree: int, block: RowBlock, taken: UInt8Array) -> None:
    """Write the frontier node of each of the block's rows to `taken[row]`."""
    columns, state = vector.flat(block.columns), byte_vector.zeros()
    for position in range(uint64(tests.offsets[tree] + 1), uint64(tests.offsets[tree + 1])):
        test = tests.records[position]
        if test.is_categorical:
            byte_vector.store(taken, state)
            _test_categories(tests, position, block, taken)
            state = byte_vector.load(taken)
        else:
            state = byte_vector.raise_above(
                state, columns, test.source, test.threshold, test.n_left
            )
        state = byte_vector.subtract(state, test.shift)
    byte_vector.store(taken, state)


@inline_function
def _test_categories(tests: Tests, position: int, block: RowBlock, states: UInt8Array) -> None:
    """Raise `states[row]` where a categorical split sends the row right."""
    test, bitsets = tests.records[position], tests.category_bitsets
    number, missing_left = uint64(test.source), test.threshold
    if block.n_filled[number] == CATEGORY_COLUMNS:  # too many: look up only the rows at the split
        condition = (tests.thresholds[position], IS_CATEGORICAL | missing_left)
        for first in range(0, BLOCK_ROWS, 64):
            waiting = byte_vector.zero_bits(states, first)
            while waiting:
                row = uint64(first + vector.count_bits(~waiting & (waiting - 1)))
                left = value_goes_left(condition, bitsets, block.categories[number, row])
                states[row] = select(left != 0, 0, test.n_left)
                waiting &= waiting - 1
        return
    columns, start = vector.flat(block.columns), block.inputs.first_columns[number] * BLOCK_ROWS
    state, first_word = byte_vector.load(states), int64(tests.thresholds[position])
    state = byte_vector.raise_any(state, columns, start, 1 - missing_left, test.n_left)
    for byte in range(block.n_filled[number] - 1):
        go_right = ~bitsets[uint64(first_word + (byte >> 3))] >> (8 * (byte & 7))
        start += BLOCK_ROWS
        state = byte_vector.raise_any(state, columns, start, go_right, test.n_left)
    byte_vector.store(states, state)
