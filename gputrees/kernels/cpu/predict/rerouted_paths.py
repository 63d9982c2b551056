"""What shuffling each feature does to predictions, from only the paths that it changes.

A row with one value swapped follows its original path until a split on that feature sends it the
other way. Only there does a *rerouted path* begin, and most shuffles of most features begin none.
"""

from typing import NamedTuple

import numpy as np
from numba import int64, uint64

from gputrees.kernels.cpu.predict.batch import (
    CHILDREN,
    FINISHED_TAGS,
    LEAVES,
    TAGS,
    new_batch,
    prefetch_split,
    retire_finished,
)
from gputrees.kernels.cpu.predict.row_blocks import RowBlock, load_input
from gputrees.kernels.cpu.predict.shallow_trees import (
    BlockSums,
    ShallowTrees,
    add_trees_to_block,
    place_in,
)
from gputrees.kernels.cpu.predict.tops import feature_of
from gputrees.kernels.cpu.simd import vector
from gputrees.kernels.jit.decorators import cpu_kernel, inline_function, noinline_function
from gputrees.kernels.layout.arrays import (
    BoolArray,
    Float64Array,
    Int32Array,
    Int64Array,
    RecordArray,
    ValueArray,
)
from gputrees.kernels.layout.trees import Trees
from gputrees.kernels.rules.primitives import select
from gputrees.kernels.rules.routing import (
    add_leaf,
    child_on,
    feature_in,
    goes_left,
    next_child,
    parts_of,
)

NOT_SHUFFLED = -1
_BATCH = 512  # of rerouted paths that are followed together, so that their loads overlap
_ORIGINAL = 0  # among the versions of a row; version `1 + repeat` is a donor row
_PATH_RECORD = np.dtype([("row", "i4"), ("version", "i4"), ("feature", "i4"), ("old_leaf", "i4")])
# A split at which some repeats leave the original path: a bit for each, and where they go.
_FORK = np.dtype([("repeats", "i8"), ("feature", "i4"), ("child", "i4")])


class PermutedRows(NamedTuple):
    """A block of rows with their donor rows."""

    table: ValueArray  # [row, version, feature]
    positions: Int64Array  # [feature]: its position among the changes, or NOT_SHUFFLED
    skip: BoolArray  # [tree, row], or empty
    hard_vote: bool


class PermutationScratch(NamedTuple):
    """One thread's batch of rerouted paths."""

    batch: Int32Array  # tagged with the index of a path record
    records: RecordArray
    rerouted: Int64Array  # [feature]: a bit for each repeat that has left the original path
    forks: RecordArray  # of one row, from the root down


def new_permutation_scratch(n_features: int, n_repeats: int, depth: int) -> PermutationScratch:
    """With room for a full batch and for all that one more row can add to it."""
    room = _BATCH + min(n_features, depth) * n_repeats
    return PermutationScratch(
        batch=new_batch(room),
        records=np.empty(room, _PATH_RECORD),
        rerouted=np.zeros(n_features, np.int64),
        forks=np.empty(depth + 1, _FORK),
    )


@cpu_kernel
def add_changes(
    trees: Trees, permuted: PermutedRows, scratch: PermutationScratch, changes: Float64Array
) -> None:
    """Add each new leaf, less the old one, to `changes[row, position, repeat, output column]`."""
    n_rows, skip = permuted.table.shape[0], permuted.skip
    for tree in range(trees.offsets.shape[0] - 1):
        (splits, leaf_values, bitsets), count = parts_of(trees, tree), 0
        for row in range(n_rows):
            if not (skip.size and skip[tree, row]):
                count = _start_paths(splits, bitsets, permuted, scratch, row, count)
            if count >= _BATCH or row == n_rows - 1:
                _finish_paths(splits, bitsets, permuted.table, scratch, count)
                _add_finished(leaf_values, permuted, scratch, count, changes)
                count = 0


@noinline_function
def _start_paths(
    splits: RecordArray,
    bitsets: Int64Array,
    permuted: PermutedRows,
    scratch: PermutationScratch,
    row: int,
    count: int,
) -> int:
    """Append the paths that leave a row's original one to the batch; return its new length."""
    versions, child, n_forks = permuted.table[row], int64(splits[0].left), 0
    while child >= 0:
        split, repeats = splits[uint64(child)], 0
        feature = uint64(feature_in(split.feature_flags))
        left = goes_left(split, bitsets, versions[_ORIGINAL])
        for repeat in range(versions.shape[0] - 1):
            repeats |= (goes_left(split, bitsets, versions[1 + repeat]) ^ left) << repeat
        repeats &= select(
            permuted.positions[feature] == NOT_SHUFFLED, 0, ~scratch.rerouted[feature]
        )
        scratch.rerouted[feature] |= repeats
        # Every split is written, and counted only if it is a fork: a branch would be mispredicted.
        fork = scratch.forks[uint64(n_forks)]
        fork.repeats, fork.feature, fork.child = repeats, feature, child_on(split, 1 - left)
        child, n_forks = child_on(split, left), n_forks + (repeats != 0)
    done = 0
    while done < n_forks:
        fork, place = scratch.forks[uint64(done)], uint64(count)
        repeats, record = fork.repeats, scratch.records[place]
        scratch.batch[CHILDREN, place], scratch.batch[TAGS, place] = fork.child, count
        record.row, record.feature, record.old_leaf = row, fork.feature, child
        record.version = 1 + vector.count_bits(~repeats & (repeats - 1))  # of the lowest bit
        fork.repeats, scratch.rerouted[uint64(fork.feature)] = repeats & (repeats - 1), 0
        done, count = done + (fork.repeats == 0), count + 1
    return count


@noinline_function
def _finish_paths(
    splits: RecordArray,
    bitsets: Int64Array,
    table: ValueArray,
    scratch: PermutationScratch,
    count: int,
) -> None:
    """Follow the batch's paths to their leaves, a level at a time."""
    children, tags, n_finished = scratch.batch[CHILDREN], scratch.batch[TAGS], 0
    while count:
        count, n_finished = retire_finished(scratch.batch, count, n_finished)
        for index in range(count):
            split, record = splits[uint64(children[index])], scratch.records[uint64(tags[index])]
            is_shuffled = feature_in(split.feature_flags) == record.feature
            version = select(is_shuffled, record.version, _ORIGINAL)
            child = next_child(split, bitsets, table[uint64(record.row), uint64(version)])
            children[index] = child
            prefetch_split(splits, child)


@noinline_function
def _add_finished(
    leaf_values: RecordArray,
    permuted: PermutedRows,
    scratch: PermutationScratch,
    count: int,
    changes: Float64Array,
) -> None:
    for index in range(count):
        vector.prefetch(leaf_values, ~int64(scratch.batch[LEAVES, index]))
    for index in range(count):
        record = scratch.records[uint64(scratch.batch[FINISHED_TAGS, index])]
        position = permuted.positions[uint64(record.feature)]
        change = changes[uint64(record.row), uint64(position), uint64(record.version - 1)]
        add_leaf(leaf_values, ~int64(scratch.batch[LEAVES, index]), permuted.hard_vote, change)
        add_leaf(leaf_values, ~int64(record.old_leaf), permuted.hard_vote, change, -1.0)


@cpu_kernel
def find_shallow_changes(
    trees: ShallowTrees,
    permuted: PermutedRows,
    users: Int64Array,
    block: RowBlock,
    sums: BlockSums,
    changes: Float64Array,
) -> None:
    """As `add_changes` for one block of shallow trees, which are quicker to run whole.

    Only the trees that use a feature run: `users[position]` is their count, then their numbers.
    """
    table, input_ids, n_repeats = permuted.table, block.inputs.ids, changes.shape[2]
    for number in range(input_ids.size):
        load_input(table[:, _ORIGINAL, feature_of(input_ids[number])], number, block)
    stop = 0
    while stop < input_ids.size:
        first, feature = stop, feature_of(input_ids[stop])
        while stop < input_ids.size and feature_of(input_ids[stop]) == feature:
            stop += 1
        position = permuted.positions[feature]
        if position == NOT_SHUFFLED:
            continue
        # The original comes last, which leaves the feature's inputs as they were.
        for version in range(n_repeats, -1, -1):
            for number in range(first, stop):
                load_input(table[:, version, feature], number, block)
            _sum_trees(trees, users[position, 1 : 1 + users[position, 0]], block, len(table), sums)
            for row in range(table.shape[0]):
                for column in range(changes.shape[3]):
                    total = sums.totals[place_in(sums, row, column)]
                    if version == _ORIGINAL:
                        for repeat in range(n_repeats):
                            changes[row, position, repeat, column] -= total
                    else:
                        changes[row, position, version - 1, column] = total


@inline_function
def _sum_trees(
    trees: ShallowTrees, numbers: Int64Array, block: RowBlock, count: int, sums: BlockSums
) -> None:
    for index in range(sums.totals.size):
        sums.totals[index] = 0.0
    add_trees_to_block(trees, numbers, block, count, sums)
