"""What shuffling each column does to predictions, from only the walks that it changes.

A row with one value swapped follows its own path until a split on that column turns it the other
way. Only there does a *detour* begin, and most shuffles of most columns begin none.
"""

from typing import NamedTuple

import numpy as np
from numba import int64, uint64

from gputrees.kernels.cpu.predict.shallow_trees import (
    RowBlock,
    ShallowTrees,
    add_trees_to_block,
    bin_block_feature,
)
from gputrees.kernels.cpu.predict.traverse import LIST_PADDING, retire_finished
from gputrees.kernels.cpu.simd import vector
from gputrees.kernels.cpu.simd.byte_vector import TILE_ROWS
from gputrees.kernels.jit.decorators import cpu_kernel, inline_function, noinline_function
from gputrees.kernels.layout.arrays import Array
from gputrees.kernels.layout.trees import Trees
from gputrees.kernels.rules.primitives import select
from gputrees.kernels.rules.routing import add_leaf, feature_in, next_child, parts_of

MOST_REPEATS = 63
_FLIGHT = 512


class PermutedRows(NamedTuple):
    table: Array  # [row, 0 or 1 + repeat, feature]: each row, then those that lend it values
    slots: Array  # [feature]: its place among the changes, or -1 if it is not shuffled
    skip: Array  # [tree, row], or empty
    hard_vote: bool


class PermutationScratch(NamedTuple):
    walking: Array  # link << 32 | the index of a ticket
    landed: Array
    tickets: Array  # [detour]: the row, its lender, the feature, and the row's own leaf
    turned: Array  # [feature]: a bit for each repeat that has left the present path
    path: Array


def new_permutation_scratch(n_features: int, n_repeats: int, depth: int) -> PermutationScratch:
    room = _FLIGHT + min(n_features, depth) * n_repeats + LIST_PADDING
    lists, tickets = np.empty((2, room), np.int64), np.empty((room, 4), np.int32)
    return PermutationScratch(
        lists[0], lists[1], tickets, np.zeros(n_features, np.int64), np.empty(depth + 1, np.int64)
    )


@cpu_kernel
def add_changes(
    trees: Trees, shuffles: PermutedRows, scratch: PermutationScratch, changes: Array
) -> None:
    """Add to `changes[row, slot, repeat, column]`."""
    n_rows, skip = shuffles.table.shape[0], shuffles.skip
    for tree in range(trees.offsets.shape[0] - 1):
        (splits, leaf_values, category_bitsets), count = parts_of(trees, tree), 0
        for row in range(n_rows):
            if not (skip.size and skip[tree, row]):
                count = _start_detours((splits, category_bitsets), shuffles, scratch, row, count)
            if count >= _FLIGHT or row == n_rows - 1:
                _finish_detours((splits, category_bitsets), shuffles.table, scratch, count)
                _add_landed(leaf_values, shuffles, scratch, count, changes)
                count = 0


@noinline_function
def _start_detours(
    tree: tuple[Array, Array],
    shuffles: PermutedRows,
    scratch: PermutationScratch,
    row: int,
    count: int,
) -> int:
    (splits, category_bitsets), own = tree, shuffles.table[row]
    link, depth = int64(splits[0].left), 0
    while link >= 0:
        scratch.path[uint64(depth)] = link
        link, depth = next_child(splits[uint64(link)], category_bitsets, own[0]), depth + 1
    scratch.path[depth] = link
    for level in range(depth):
        split = splits[uint64(scratch.path[level])]
        feature = uint64(feature_in(split.feature_flags))
        turned = select(shuffles.slots[feature] < 0, -1, scratch.turned[feature])
        for repeat in range(1, own.shape[0]):
            other = next_child(split, category_bitsets, own[repeat])
            turns = int64(other != scratch.path[level + 1]) & ~(turned >> (repeat - 1))
            ticket, scratch.walking[uint64(count)] = (
                scratch.tickets[uint64(count)],
                (other << 32) | count,
            )
            ticket[0], ticket[1], ticket[2], ticket[3] = row, repeat, feature, link
            turned, count = turned | (turns << (repeat - 1)), count + turns
        scratch.turned[feature] = turned
    for level in range(depth):
        scratch.turned[uint64(feature_in(splits[uint64(scratch.path[level])].feature_flags))] = 0
    return count


@noinline_function
def _finish_detours(
    tree: tuple[Array, Array], table: Array, scratch: PermutationScratch, count: int
) -> None:
    (splits, category_bitsets), walking, n_landed = tree, scratch.walking, 0
    while count:
        count, n_landed = retire_finished(walking, count, scratch.landed, n_landed)
        for index in range(count):
            number, split = walking[index] & 0xFFFFFFFF, splits[uint64(walking[index] >> 32)]
            ticket = scratch.tickets[uint64(number)]
            version = select(feature_in(split.feature_flags) == ticket[2], ticket[1], 0)
            link = next_child(split, category_bitsets, table[uint64(ticket[0]), uint64(version)])
            walking[index] = (link << 32) | number
            vector.prefetch(splits, link)


@noinline_function
def _add_landed(
    leaf_values: Array,
    shuffles: PermutedRows,
    scratch: PermutationScratch,
    count: int,
    changes: Array,
) -> None:
    for index in range(count):
        vector.prefetch(leaf_values, ~(scratch.landed[index] >> 32))
    for index in range(count):
        link = scratch.landed[index] >> 32
        ticket = scratch.tickets[uint64(scratch.landed[index] & 0xFFFFFFFF)]
        own = changes[
            uint64(ticket[0]), uint64(shuffles.slots[uint64(ticket[2])]), uint64(ticket[1] - 1)
        ]
        add_leaf(leaf_values, ~link, shuffles.hard_vote, own)
        add_leaf(leaf_values, ~int64(ticket[3]), shuffles.hard_vote, own, -1.0)


@cpu_kernel
def sweep_changes(
    sweeps: ShallowTrees, shuffles: PermutedRows, uses: Array, tile: RowBlock, changes: Array
) -> None:
    """As `add_changes` for one tile of small trees, by sweeping those that use each column.

    `uses[slot]` is their count, and then their numbers.
    """
    table = shuffles.table
    for feature in range(table.shape[2]):
        bin_block_feature(tile, feature, table[:, 0, feature])
    for feature in range(table.shape[2]):
        slot = shuffles.slots[feature]
        # Version 0 comes last, which leaves the column as it was.
        for version in range(table.shape[1] - 1 if slot >= 0 else -1, -1, -1):
            bin_block_feature(tile, feature, table[:, version, feature])
            _sweep_some(sweeps, uses[slot], tile)
            for row in range(table.shape[0]):
                for column in range(changes.shape[3]):
                    if version:
                        changes[row, slot, version - 1, column] = tile.totals[column, row]
                    for repeat in range(0 if version else changes.shape[2]):
                        changes[row, slot, repeat, column] -= tile.totals[column, row]


@inline_function
def _sweep_some(sweeps: ShallowTrees, chosen: Array, tile: RowBlock) -> None:
    for column in range(tile.totals.shape[0]):
        for row in range(TILE_ROWS):
            tile.totals[column, row] = 0.0
    add_trees_to_block(sweeps, chosen[1 : 1 + chosen[0]], tile)
