"""Sending rows down fitted trees, a batch at a time.

The rows of a batch take each step together, so their cache misses overlap and no branch depends on
the data. A batch is two lists of `child << 32 | row`: the *active* entries, which are at a split,
and the *finished* ones, which have reached a leaf.
"""

from typing import NamedTuple

from numba import int64, uint64

from gputrees.kernels.cpu.simd import vector
from gputrees.kernels.cpu.simd.set_bits import set_bits
from gputrees.kernels.jit.decorators import cpu_kernel, inline_function, noinline_function
from gputrees.kernels.layout.arrays import (
    Array,
    BoolArray,
    Float64Array,
    Int64Array,
    RecordArray,
)
from gputrees.kernels.layout.trees import Trees
from gputrees.kernels.rules.primitives import ScalarOrVector
from gputrees.kernels.rules.routing import (
    LOW_HALF,
    add_leaf,
    advance_leaf_counter,
    child_on,
    depth_first_number,
    goes_left,
    next_child,
    parts_of,
)

BATCH_ROWS = 256
LIST_PADDING = 4 * vector.WIDTH  # `retire_finished` reads and writes this far past a list's end
BATCH_SHAPE = (2, BATCH_ROWS + LIST_PADDING)


@cpu_kernel
def add_predictions(
    trees: Trees,
    values: Array,
    hard_vote: bool,
    skip: BoolArray,
    batch: Int64Array,
    totals: Float64Array,
) -> None:
    """Add each tree's leaf for `values[row]` to `totals[row, output column]`.

    `skip[tree, row]` leaves a leaf out, and may be empty. `batch` is scratch of `BATCH_SHAPE`.
    """
    active, finished = batch[0], batch[1]
    for tree in range(trees.offsets.shape[0] - 1):
        splits, leaf_values, category_bitsets = parts_of(trees, tree)
        for start in range(0, values.shape[0], BATCH_ROWS):
            count = 0
            for row in range(start, min(start + BATCH_ROWS, values.shape[0])):
                active[uint64(count)] = (int64(splits[0].left) << 32) | row
                count += skip.size == 0 or skip[tree, row] == 0  # a branch would be unpredictable
            _descend(splits, category_bitsets, values, active, count, finished)
            for index in range(count):
                vector.prefetch(leaf_values, ~(finished[index] >> 32))
            for index in range(count):
                child, row = finished[index] >> 32, finished[index] & LOW_HALF
                add_leaf(leaf_values, ~child, hard_vote, totals[uint64(row)])


@noinline_function
def _descend(
    splits: RecordArray,
    category_bitsets: Int64Array,
    values: Array,
    active: Int64Array,
    n_active: int,
    finished: Int64Array,
) -> None:
    n_finished = 0
    while n_active:
        n_active, n_finished = retire_finished(active, n_active, finished, n_finished)
        for index in range(n_active):
            row = active[index] & LOW_HALF
            child = next_child(splits[uint64(active[index] >> 32)], category_bitsets, values[row])
            active[index] = (child << 32) | row
            vector.prefetch(splits, child)


@cpu_kernel
def add_few(
    splits: RecordArray,
    leaf_values: RecordArray,
    category_bitsets: Int64Array,
    offsets: Int64Array,
    values: Float64Array,
    hard_vote: bool,
    batch: Int64Array,
    totals: Float64Array,
) -> None:
    """As `add_predictions` for a few rows: a batch is one row in all the trees.

    `batch` is scratch of shape (2, trees + LIST_PADDING), and its entries are `child << 32 | tree`.
    The arrays of `Trees` come apart because Numba takes longer to unpack a tuple.
    """
    active, finished, n_trees = batch[0], batch[1], offsets.shape[0] - 1
    for row in range(values.shape[0]):
        for tree in range(n_trees):
            active[tree] = (int64(splits[uint64(offsets[tree, 0])].left) << 32) | tree
        n_active, n_finished = retire_finished(active, n_trees, finished, 0)
        while n_active:
            for index in range(n_active):
                tree = uint64(active[index] & LOW_HALF)
                split = splits[uint64(offsets[tree, 0] + (active[index] >> 32))]
                child = next_child(split, category_bitsets[uint64(offsets[tree, 2]) :], values[row])
                active[index] = (child << 32) | int64(tree)
            n_active, n_finished = retire_finished(active, n_active, finished, n_finished)
        leaves = active  # in the order of the trees, as every other path adds them
        for index in range(n_trees):
            tree = uint64(finished[index] & LOW_HALF)
            leaves[tree] = leaf = offsets[tree, 1] + ~(finished[index] >> 32)
            vector.prefetch(leaf_values, leaf)
        for tree in range(n_trees):
            add_leaf(leaf_values, leaves[tree], hard_vote, totals[row])


@cpu_kernel
def find_leaves(trees: Trees, values: Array, batch: Int64Array, leaves: Int64Array) -> None:
    """Write the depth-first number of the leaf for `values[row]` to `leaves[tree, row]`."""
    active, finished = batch[0], batch[1]
    for tree in range(leaves.shape[0]):
        splits, _, category_bitsets = parts_of(trees, tree)
        counters = leaves[tree]
        for start in range(0, values.shape[0], BATCH_ROWS):
            rows = range(start, min(start + BATCH_ROWS, values.shape[0]))
            for row in rows:
                active[row - start], counters[row] = (int64(splits[0].left) << 32) | row, 0
            n_active, _ = retire_finished(active, len(rows), finished, 0)
            while n_active:
                for index in range(n_active):
                    split_index, row = active[index] >> 32, uint64(active[index] & LOW_HALF)
                    split = splits[uint64(split_index)]
                    left = goes_left(split, category_bitsets, values[row])
                    counters[row] = advance_leaf_counter(counters[row], split_index, left)
                    child = child_on(split, left)
                    active[index] = (child << 32) | int64(row)
                    vector.prefetch(splits, child)
                n_active, _ = retire_finished(active, n_active, finished, 0)
            for row in rows:
                leaves[tree, row] = depth_first_number(counters[row])


class _Partitioned(NamedTuple):
    """Eight entries, with those of each kind moved to the front of a vector."""

    active: ScalarOrVector
    finished: ScalarOrVector
    n_active: int
    n_finished: int


@inline_function
def retire_finished(
    active: Int64Array, n_active: int, finished: Int64Array, n_finished: int
) -> tuple[int, int]:
    """Move the entries that are at a leaf to `finished`. Returns the new lengths of both lists."""
    lengths = (0, n_finished)
    for start in range(0, n_active, LIST_PADDING):
        # All the loads come first: they would wait for each store whose address is not yet known.
        first = _partition(active, start, n_active)
        second = _partition(active, start + vector.WIDTH, n_active)
        third = _partition(active, start + 2 * vector.WIDTH, n_active)
        fourth = _partition(active, start + 3 * vector.WIDTH, n_active)
        lengths = _append(first, active, finished, lengths)
        lengths = _append(second, active, finished, lengths)
        lengths = _append(third, active, finished, lengths)
        lengths = _append(fourth, active, finished, lengths)
    return lengths


@inline_function
def _partition(active: Int64Array, start: int, n_active: int) -> _Partitioned:
    entries, inside = vector.load(active, start), vector.iota() < n_active - start
    at_split = vector.bitmask(inside & (entries >= 0))
    at_leaf = vector.bitmask(inside & (entries < 0))
    return _Partitioned(
        vector.permute(entries, set_bits(at_split)),
        vector.permute(entries, set_bits(at_leaf)),
        vector.count_bits(at_split),
        vector.count_bits(at_leaf),
    )


@inline_function
def _append(
    entries: _Partitioned, active: Int64Array, finished: Int64Array, lengths: tuple[int, int]
) -> tuple[int, int]:
    n_active, n_finished = lengths
    vector.store(active, n_active, entries.active)
    vector.store(finished, n_finished, entries.finished)
    return n_active + entries.n_active, n_finished + entries.n_finished
