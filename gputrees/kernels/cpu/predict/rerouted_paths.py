"""What shuffling each feature does to predictions, from only the paths that it changes.

A row with one value swapped follows its original path until a split on that feature sends it the
other way. Only there does a *rerouted path* begin, and most shuffles of most features begin none.
"""

from typing import NamedTuple

import numpy as np
from numba import int64, uint64

from gputrees.kernels.cpu.predict.batch import (
    CHILDREN,
    FINISHED_IDS,
    LEAVES,
    PATH_IDS,
    new_batch,
    prefetch_split,
    retire_finished,
)
from gputrees.kernels.cpu.simd import vector
from gputrees.kernels.jit.decorators import cpu_kernel, noinline_function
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
ORIGINAL = 0  # among the sources of a row's values; source `1 + repeat` is a donor row
_PATH_RECORD = np.dtype([("row", "i4"), ("source", "i4"), ("feature", "i4"), ("old_leaf", "i4")])
# A split at which some repeats leave the original path: a bit for each, and where they go.
_DEVIATION = np.dtype([("repeats", "i8"), ("feature", "i4"), ("child", "i4")])


class PermutedRows(NamedTuple):
    """A block of rows with their donor rows."""

    table: ValueArray  # [row, source, feature]
    positions: Int64Array  # [feature]: its position among the changes, or NOT_SHUFFLED
    skip: BoolArray  # [tree, row], or empty
    hard_vote: bool


class PermutationScratch(NamedTuple):
    """One thread's batch of rerouted paths."""

    batch: Int32Array  # a path's id is the index of its record
    records: RecordArray
    rerouted: Int64Array  # [feature]: a bit for each repeat that has left the original path
    deviations: RecordArray  # of one row, from the root down


def new_permutation_scratch(n_features: int, n_repeats: int, depth: int) -> PermutationScratch:
    """Allocate room for a full batch, and for all that one more row can add to it."""
    room = _BATCH + min(n_features, depth) * n_repeats
    return PermutationScratch(
        batch=new_batch(room),
        records=np.empty(room, _PATH_RECORD),
        rerouted=np.zeros(n_features, np.int64),
        deviations=np.empty(depth + 1, _DEVIATION),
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
    sources, child, n_deviations = permuted.table[row], int64(splits[0].left), 0
    while child >= 0:
        split, repeats = splits[uint64(child)], 0
        feature = uint64(feature_in(split.feature_flags))
        left = goes_left(split, bitsets, sources[ORIGINAL])
        for repeat in range(sources.shape[0] - 1):
            repeats |= (goes_left(split, bitsets, sources[1 + repeat]) ^ left) << repeat
        repeats &= select(
            permuted.positions[feature] == NOT_SHUFFLED, 0, ~scratch.rerouted[feature]
        )
        scratch.rerouted[feature] |= repeats
        # Every split is written, and counted only if it is a deviation: a branch would be
        # mispredicted.
        deviation = scratch.deviations[uint64(n_deviations)]
        deviation.repeats, deviation.feature, deviation.child = (
            repeats,
            feature,
            child_on(split, 1 - left),
        )
        child, n_deviations = child_on(split, left), n_deviations + (repeats != 0)
    done = 0
    while done < n_deviations:
        deviation, place = scratch.deviations[uint64(done)], uint64(count)
        repeats, record = deviation.repeats, scratch.records[place]
        scratch.batch[CHILDREN, place], scratch.batch[PATH_IDS, place] = deviation.child, count
        record.row, record.feature, record.old_leaf = row, deviation.feature, child
        record.source = 1 + vector.count_bits(~repeats & (repeats - 1))  # of the lowest bit
        deviation.repeats, scratch.rerouted[uint64(deviation.feature)] = repeats & (repeats - 1), 0
        done, count = done + (deviation.repeats == 0), count + 1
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
    children, path_ids, n_finished = scratch.batch[CHILDREN], scratch.batch[PATH_IDS], 0
    while count:
        count, n_finished = retire_finished(scratch.batch, count, n_finished)
        for index in range(count):
            split, record = (
                splits[uint64(children[index])],
                scratch.records[uint64(path_ids[index])],
            )
            is_shuffled = feature_in(split.feature_flags) == record.feature
            source = select(is_shuffled, record.source, ORIGINAL)
            child = next_child(split, bitsets, table[uint64(record.row), uint64(source)])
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
        record = scratch.records[uint64(scratch.batch[FINISHED_IDS, index])]
        position = permuted.positions[uint64(record.feature)]
        change = changes[uint64(record.row), uint64(position), uint64(record.source - 1)]
        add_leaf(leaf_values, ~int64(scratch.batch[LEAVES, index]), permuted.hard_vote, change)
        add_leaf(leaf_values, ~int64(record.old_leaf), permuted.hard_vote, change, -1.0)
