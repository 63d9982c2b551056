"""The tops of trees without traversal: every split is tested on a *tile* of rows at once.

A row's state is a byte: the first exit that it can still reach, counted from the first exit of the
present split, and wrapping round. Splits come depth first. The rows at one have a state of 0, and
those that go right rise to the number of exits on its left. Every other row's is higher already,
so a maximum leaves it alone. After the last split, the state is the row's exit.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import int64, uint64

from gputrees.kernels.cpu.binning.bin_search import BinSearchTable, bin_column
from gputrees.kernels.cpu.predict.rows import Rows
from gputrees.kernels.cpu.predict.tops import (
    CATEGORY_COLUMNS,
    COLUMN_THRESHOLDS,
    Inputs,
    Tests,
    Tops,
)
from gputrees.kernels.cpu.simd import byte_vector, vector
from gputrees.kernels.cpu.simd.byte_vector import TILE_ROWS
from gputrees.kernels.host.memory import aligned
from gputrees.kernels.jit.decorators import cpu_kernel, inline_function, noinline_function
from gputrees.kernels.layout.arrays import (
    Array,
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


class Tile(NamedTuple):
    """One thread's copy of the inputs of `TILE_ROWS` rows.

    Rows past the end of a table hold stale bytes, which still lead to some exit.
    """

    inputs: Inputs
    search_table: BinSearchTable
    columns: Array  # [column, row] of int8
    bins: UInt16Array  # [row]: scratch
    categories: Float32Array  # [input, row]
    n_filled: Int64Array  # [input]: how many of its columns hold the categories of these rows


def new_tile(tops: Tops, search_table: BinSearchTable) -> Tile:
    """For values of the search table's dtype."""
    n_inputs, has_categories = len(tops.inputs.keys), len(tops.tests.category_bitsets) > 0
    return Tile(
        tops.inputs,
        search_table,
        aligned((int(tops.inputs.first_columns[-1]), TILE_ROWS), np.int8, zeroed=has_categories),
        np.zeros(TILE_ROWS, np.uint16),
        np.zeros((n_inputs * has_categories, TILE_ROWS), np.float32),
        np.zeros(n_inputs, np.int64),
    )


@cpu_kernel
def find_exits(tests: Tests, rows: Rows, tile: Tile, taken: UInt8Array) -> None:
    """Write each row's exit to `taken[tree, row]`, which has room for whole tiles."""
    for start in range(0, rows.n_rows, TILE_ROWS):
        load_tile(rows, start, tile)
        for tree in range(taken.shape[0]):
            run_top(tests, tree, tile, taken[tree, start:])


@inline_function
def load_tile(rows: Rows, start: int, tile: Tile) -> int:
    """Fill the tile with the rows from `start` on. Returns how many it holds."""
    count = min(rows.n_rows - start, TILE_ROWS)
    for number in range(tile.inputs.keys.size):
        first = start * rows.row_step + (tile.inputs.keys[number] >> 1) * rows.feature_step
        last = first + (count - 1) * rows.row_step
        load_input(rows.values[first : last + 1 : rows.row_step], number, tile)
    return count


@noinline_function
def load_input(values: ValueArray, number: int, tile: Tile) -> None:
    """Write the columns of one input, from its feature's `values[row]`."""
    first, stop = tile.inputs.first_columns[number], tile.inputs.first_columns[number + 1]
    if tile.inputs.keys[number] & 1:
        _load_categories(values, number, tile.columns[first:], tile)
        return
    bin_column(values, tile.search_table, number, tile.bins)
    for pair in range((stop - first) >> 1):
        first_bin = MISSING_BIN + 1 + pair * COLUMN_THRESHOLDS
        column = first + 2 * pair
        byte_vector.narrow(tile.bins, first_bin, tile.columns[column], tile.columns[column + 1])


@inline_function
def _load_categories(values: ValueArray, number: int, columns: Array, tile: Tile) -> None:
    """A row has one bit set: in column 0 if it is missing, or else as in the bytes of a bitset."""
    for column in range(tile.n_filled[number]):
        byte_vector.store(columns[column], byte_vector.zeros())
    last_column = 0
    for row in range(uint64(values.size)):
        value = tile.categories[uint64(number), row] = values[row]
        category = int64(select(math.isnan(value), -8.0, value))
        column = min((category >> 3) + 1, CATEGORY_COLUMNS - 1)
        columns[uint64(column), row] = 1 << (category & 7)
        last_column = max(last_column, column)
    tile.n_filled[number] = last_column + 1


@inline_function
def run_top(tests: Tests, tree: int, tile: Tile, taken: UInt8Array) -> None:
    """Write the exit of each of the tile's rows to `taken[row]`."""
    columns, state = vector.flat(tile.columns), byte_vector.zeros()
    for slot in range(uint64(tests.offsets[tree] + 1), uint64(tests.offsets[tree + 1])):
        test = tests.records[slot]
        if test.is_categorical:
            byte_vector.store(taken, state)
            _test_categories(tests, slot, tile, taken)
            state = byte_vector.load(taken)
        else:
            state = byte_vector.raise_above(
                state, columns, test.source, test.threshold, test.n_left
            )
        state = byte_vector.subtract(state, test.shift)
    byte_vector.store(taken, state)


@inline_function
def _test_categories(tests: Tests, slot: int, tile: Tile, states: UInt8Array) -> None:
    """Raise `states[row]` where a categorical split sends the row right."""
    test, bitsets = tests.records[slot], tests.category_bitsets
    number, missing_left = uint64(test.source), test.threshold
    if tile.n_filled[number] == CATEGORY_COLUMNS:  # too many: look up only the rows at the split
        condition = (tests.thresholds[slot], IS_CATEGORICAL | missing_left)
        for first in range(0, TILE_ROWS, 64):
            waiting = byte_vector.zero_bits(states, first)
            while waiting:
                row = uint64(first + vector.count_bits(~waiting & (waiting - 1)))
                left = value_goes_left(condition, bitsets, tile.categories[number, row])
                states[row] = select(left != 0, 0, test.n_left)
                waiting &= waiting - 1
        return
    columns, start = vector.flat(tile.columns), tile.inputs.first_columns[number] * TILE_ROWS
    state, first_word = byte_vector.load(states), int64(tests.thresholds[slot])
    state = byte_vector.raise_any(state, columns, start, 1 - missing_left, test.n_left)
    for byte in range(tile.n_filled[number] - 1):
        go_right = ~bitsets[uint64(first_word + (byte >> 3))] >> (8 * (byte & 7))
        start += TILE_ROWS
        state = byte_vector.raise_any(state, columns, start, go_right, test.n_left)
    byte_vector.store(states, state)
