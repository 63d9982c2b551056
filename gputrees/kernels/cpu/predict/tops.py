"""The *top* of each tree: the splits that so many rows reach that all may as well be tested.

A top has up to 256 *exits*, which are the children just below it, from left to right. A small tree
is all top, and its exits are its leaves. `tiles.py` runs the tests. They read *inputs*: a feature
binned at the tops' own thresholds, or a feature's categories, in some columns of bytes.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import int64, uint64

from gputrees.kernels.cpu.predict.batch import prefetch_split
from gputrees.kernels.cpu.predict.traverse import EXIT
from gputrees.kernels.cpu.simd.byte_vector import TILE_ROWS
from gputrees.kernels.jit.decorators import cpu_kernel, inline_function
from gputrees.kernels.layout.arrays import (
    Float64Array,
    Int32Array,
    Int64Array,
    Record,
    RecordArray,
)
from gputrees.kernels.layout.bins import MAX_BIN, BinEdges
from gputrees.kernels.layout.trees import IS_CATEGORICAL, Trees
from gputrees.kernels.rules.primitives import bits_of, from_bits, select
from gputrees.kernels.rules.routing import advance_leaf_counter, feature_in

MOST_EXITS = 256
COLUMN_THRESHOLDS = 255  # that one column of bytes tells apart
_LEAST_BYTE = -128  # the bytes are signed, as AVX2 compares no others
CATEGORY_COLUMNS = 18  # for missing values, for 128 categories in eights, and for all later ones

_MOST_COLUMNS = 2**31 // TILE_ROWS
_NONE = MOST_EXITS  # in the queue: stands for every child that is not in the top

_TEST = np.dtype(
    [
        ("source", "i4"),  # where its column starts in a tile; if categorical, its input
        ("threshold", "i1"),  # if categorical, whether missing values go left
        ("n_left", "u1"),  # exits
        ("shift", "u1"),  # from its own first exit to that of the next test
        ("is_categorical", "u1"),
    ]
)
_KEY = np.dtype([("last_threshold", "f8"), ("count", "i8"), ("input", "i8")])
_QUEUED_SPLIT = np.dtype(
    [
        *[(name, "i8") for name in ("index", "rows_before", "rows_after", "counter")],
        *[(name, "i8") for name in ("left", "right")],  # places in the queue
        *[(name, "i8") for name in ("n_exits", "first_exit", "slot")],
    ]
)


class Tests(NamedTuple):
    """The tops' splits, depth first. A tree has a *slot* for each exit; its first holds no test."""

    records: RecordArray  # [slot]
    thresholds: Float64Array  # [slot]; if categorical, where it starts in `category_bitsets`
    category_bitsets: Int64Array
    offsets: Int64Array  # [tree]: its first slot; one more for the end


class Inputs(NamedTuple):
    """What the tests read, in the order of the features."""

    keys: Int64Array  # [input]: 2 * feature + whether it is read as categories
    first_columns: Int64Array  # [input]; one more for the end


class Tops(NamedTuple):
    """The tops of all the trees of a model."""

    tests: Tests
    exits: RecordArray  # [slot]
    inputs: Inputs
    bin_edges: BinEdges  # of the inputs
    steps: float  # that a training row takes in them


def find_tops(trees: Trees, n_features: int, least_share: float) -> Tops | None:
    """Of the splits that this share of the training rows reach. None if they have too many bins."""
    room = min(len(trees.splits), (len(trees.offsets) - 1) * MOST_EXITS)
    offsets, keys = np.zeros(len(trees.offsets), np.int64), np.empty(room, np.int32)
    tests = Tests(np.zeros(room, _TEST), np.empty(room), trees.category_bitsets, offsets)
    exits, queue = np.empty(room, EXIT), np.empty(_NONE + 1, _QUEUED_SPLIT)
    steps = _list_tops(trees, least_share, queue, tests, keys, exits)
    n_slots = offsets[-1]

    # An input's bins lie between its distinct thresholds, which one sort ranks for all.
    ranks, by_key = np.empty(n_slots, np.int32), np.zeros(2 * n_features, _KEY)
    _rank_thresholds(tests.thresholds, keys, tests.thresholds[:n_slots].argsort(), by_key, ranks)
    used, first_columns, first_bins = np.zeros((3, 2 * n_features + 1), np.int64)
    n_inputs = _list_inputs(by_key, used, first_columns, first_bins)
    if n_inputs < 0:
        return None
    inputs = Inputs(used[:n_inputs], first_columns[: n_inputs + 1])
    bin_min = np.full(first_bins[n_inputs], np.nan)
    _point_at_inputs(tests, keys, ranks, by_key, first_columns, first_bins, bin_min)
    bin_edges = BinEdges(bin_min, bin_min, first_bins[: n_inputs + 1])
    return Tops(tests, exits[:n_slots], inputs, bin_edges, steps)


@cpu_kernel
def _list_tops(
    trees: Trees,
    least_share: float,
    queue: RecordArray,
    tests: Tests,
    keys: Int32Array,
    exits: RecordArray,
) -> float:
    """Write `tests` but for their bins, and `keys[slot]` and `exits[slot]`. Returns the steps."""
    steps = 0.0
    for tree in range(tests.offsets.size - 1):
        splits, offset = trees.splits[trees.offsets[tree, 0] :], tests.offsets[tree]
        n_splits, n_rows = _queue_top(splits, least_share, queue)
        steps += n_rows / max(splits[0].rows_before, 1)
        tests.offsets[tree + 1] = offset + n_splits + 1
        tests.thresholds[offset], keys[offset] = 0.0, -1
        exits[offset].child, exits[offset].counter = splits[0].left, 0
        queue[0].first_exit, queue[0].slot = 0, offset + 1
        for place in range(n_splits):
            node = queue[place]
            split, slot = splits[uint64(node.index)], uint64(node.slot)
            left, right = queue[uint64(node.left)], queue[uint64(node.right)]
            left.first_exit, left.slot = node.first_exit, node.slot + 1
            n_left = left.n_exits
            right.first_exit, right.slot = node.first_exit + n_left, node.slot + n_left
            for is_left in range(2):  # a child that is in the top overwrites its own exit later
                exit_ = exits[uint64(offset + node.first_exit + (1 - is_left) * n_left)]
                exit_.child = select(is_left == 1, split.left, split.right)
                exit_.counter = advance_leaf_counter(node.counter, node.index, is_left)
            test, is_categorical = tests.records[slot], split.feature_flags & IS_CATEGORICAL != 0
            test.threshold, test.n_left = split.feature_flags & 1, n_left
            test.is_categorical = is_categorical
            test.shift -= node.first_exit
            tests.records[uint64(node.slot - 1)].shift += node.first_exit
            tests.thresholds[slot] = split.threshold + is_categorical * trees.offsets[tree, 2]
            keys[slot] = 2 * feature_in(split.feature_flags) + is_categorical
    return steps


@inline_function
def _queue_top(splits: RecordArray, least_share: float, queue: RecordArray) -> tuple[int, int]:
    """List a tree's top breadth first. Returns its splits, and the sum of their training rows.

    In that order, a split is fetched from memory long before it is needed.
    """
    root, all_rows = queue[0], splits[0].rows_before
    root.index, root.rows_before, root.rows_after, root.counter = splits[0].left, 0, all_rows, 0
    least_rows = least_share * all_rows if least_share else -math.inf
    place, n_queued, n_rows = 0, int64(root.index >= 0), 0
    while place < n_queued:
        node = queue[uint64(place)]
        split = splits[uint64(node.index)]
        n_rows += node.rows_after - node.rows_before
        for is_left in range(2):  # a child is written in any case, as a branch would be a guess
            child = queue[uint64(n_queued)]
            _describe_child(node, split, is_left, child)
            is_large = child.rows_after - child.rows_before >= least_rows
            is_in_top = (child.index >= 0) & is_large & (n_queued < MOST_EXITS - 1)
            prefetch_split(splits, select(is_in_top, child.index, 0))
            node.right, node.left = node.left, select(is_in_top, n_queued, _NONE)
            n_queued += is_in_top
        place += 1
    queue[_NONE].n_exits = 1
    for place in range(n_queued - 1, -1, -1):
        node = queue[uint64(place)]
        node.n_exits = queue[uint64(node.left)].n_exits + queue[uint64(node.right)].n_exits
    return n_queued, n_rows


@inline_function
def _describe_child(node: Record, split: Record, is_left: int, child: Record) -> None:
    if is_left:
        child.index = split.left
        child.rows_before, child.rows_after = node.rows_before, split.rows_before
    else:
        child.index = split.right
        child.rows_before, child.rows_after = split.rows_before, node.rows_after
    child.counter = advance_leaf_counter(node.counter, node.index, is_left)


@cpu_kernel
def _rank_thresholds(
    thresholds: Float64Array,
    keys: Int32Array,
    order: Int64Array,
    by_key: RecordArray,
    ranks: Int32Array,
) -> None:
    """Write `ranks[slot]` among the distinct thresholds of its key, which `by_key` counts."""
    for position in range(order.size):
        slot = uint64(order[position])
        if keys[slot] >= 0:
            seen = by_key[uint64(keys[slot])]
            seen.count += (seen.count == 0) | (thresholds[slot] != seen.last_threshold)
            seen.last_threshold, ranks[slot] = thresholds[slot], seen.count - 1


@cpu_kernel
def _list_inputs(
    by_key: RecordArray, keys: Int64Array, first_columns: Int64Array, first_bins: Int64Array
) -> int:
    """Write the arrays by input, and return how many there are; -1 if they are too large.

    An input has a bin for missing values, one from -inf, and one above each threshold. For each
    `COLUMN_THRESHOLDS` it has two columns: with missing values above all others, and below.
    """
    number = 0
    for key in range(by_key.size):
        if by_key[key].count:
            n_thresholds = 0 if key & 1 else by_key[key].count
            n_columns = CATEGORY_COLUMNS if key & 1 else 2 * -(-n_thresholds // COLUMN_THRESHOLDS)
            keys[number], by_key[key].input = key, number
            first_columns[number + 1] = first_columns[number] + n_columns
            first_bins[number + 1] = first_bins[number] + 2 + n_thresholds
            number += 1
            if n_thresholds >= MAX_BIN or first_columns[number] >= _MOST_COLUMNS:
                return -1
    return number


@cpu_kernel
def _point_at_inputs(
    tests: Tests,
    keys: Int32Array,
    ranks: Int32Array,
    by_key: RecordArray,
    first_columns: Int64Array,
    first_bins: Int64Array,
    bin_min: Float64Array,
) -> None:
    """Complete the tests, and write the least value of each bin that lies above a threshold."""
    for slot in range(ranks.size):
        if keys[slot] < 0:
            continue
        test, number = tests.records[slot], uint64(by_key[uint64(keys[slot])].input)
        if test.is_categorical:
            test.source = number
            continue
        pair, rank = divmod(ranks[slot], COLUMN_THRESHOLDS)
        missing_left = test.threshold
        test.source = (first_columns[number] + 2 * pair + missing_left) * TILE_ROWS
        test.threshold = _LEAST_BYTE + rank
        bin_min[uint64(first_bins[number] + 2 + ranks[slot])] = _next_above(tests.thresholds[slot])


@inline_function
def _next_above(number: float) -> float:
    """The next float64; above infinity, NaN, which no value reaches."""
    bits = bits_of(number + 0.0)  # -0.0 becomes 0.0
    return from_bits(bits + select(bits < 0, -1, 1)) if number < math.inf else math.nan
