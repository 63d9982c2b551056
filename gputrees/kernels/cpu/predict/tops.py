"""The *top* of each tree: the splits that so many rows reach that all may as well be tested.

A top's *frontier* is the nodes just below it, from left to right, of which there are up to 256. A
small tree is all top, and its frontier is its leaves. `row_blocks.py` runs the tests. They read
*inputs*: a feature binned at the tops' thresholds, or its categories, in some columns of bytes.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import int64, uint64

from gputrees.kernels.cpu.predict.batch import prefetch_split
from gputrees.kernels.cpu.predict.traverse import FRONTIER_NODE
from gputrees.kernels.cpu.simd.byte_vector import BLOCK_ROWS
from gputrees.kernels.jit.decorators import cpu_kernel, inline_function
from gputrees.kernels.layout.arrays import (
    Float64Array,
    Int32Array,
    Int64Array,
    Record,
    RecordArray,
)
from gputrees.kernels.layout.bins import MAX_BIN, BinEdges
from gputrees.kernels.layout.trees import FIRST_BITSET_WORD, FIRST_SPLIT, IS_CATEGORICAL, Trees
from gputrees.kernels.rules.primitives import bits_of, from_bits, select
from gputrees.kernels.rules.routing import advance_leaf_counter, feature_in

WIDEST_FRONTIER = 256
COLUMN_THRESHOLDS = 255  # that one column of bytes tells apart
_LEAST_BYTE = -128  # the bytes are signed, as AVX2 compares no others
CATEGORY_COLUMNS = 18  # for missing values, for 128 categories in eights, and for all later ones

_MOST_COLUMNS = 2**31 // BLOCK_ROWS
_NONE = WIDEST_FRONTIER  # in the queue: stands for every child that is not in the top

_TEST = np.dtype(
    [
        ("source", "i4"),  # where its column starts in a block; if categorical, its input
        ("threshold", "i1"),  # if categorical, whether missing values go left
        ("n_left", "u1"),  # frontier nodes
        ("shift", "u1"),  # from its own first frontier node to that of the next test
        ("is_categorical", "u1"),
    ]
)
_INPUT = np.dtype([("last_threshold", "f8"), ("count", "i8"), ("input", "i8")])
_QUEUED_SPLIT = np.dtype(
    [
        *[(name, "i8") for name in ("index", "rows_before", "rows_after", "counter")],
        *[(name, "i8") for name in ("left", "right")],  # places in the queue
        *[(name, "i8") for name in ("n_frontier", "first_frontier", "position")],
    ]
)


class Tests(NamedTuple):
    """The tops' splits, depth first.

    A tree has a position for each frontier node, and so one more than tests: its first holds none.
    """

    records: RecordArray  # [position]
    thresholds: Float64Array  # [position]; if categorical, where it starts in `category_bitsets`
    category_bitsets: Int64Array
    offsets: Int64Array  # [tree]: its first position; one more for the end


class Inputs(NamedTuple):
    """What the tests read, in the order of the features."""

    ids: Int64Array  # [input]: feature << 1 | it is read as categories
    first_columns: Int64Array  # [input]; one more for the end


@inline_function
def feature_of(input_id: int) -> int:
    """The feature that an input is made from."""
    return input_id >> 1


@inline_function
def has_categories(input_id: int) -> bool:
    """Whether an input holds a feature's categories, and not its bins."""
    return input_id & 1 != 0


class Tops(NamedTuple):
    """The tops of all the trees of a model."""

    tests: Tests
    frontier: RecordArray  # [position]
    inputs: Inputs
    bin_edges: BinEdges  # of the inputs
    steps: float  # that a training row takes in them


def find_tops(trees: Trees, n_features: int, least_fraction: float) -> Tops | None:
    """The splits that this fraction of the rows reach; None if they need too many bins."""
    room = min(len(trees.splits), (len(trees.offsets) - 1) * WIDEST_FRONTIER)
    offsets, input_ids = np.zeros(len(trees.offsets), np.int64), np.empty(room, np.int32)
    tests = Tests(np.zeros(room, _TEST), np.empty(room), trees.category_bitsets, offsets)
    frontier, queue = np.empty(room, FRONTIER_NODE), new_queue()
    steps = _list_tops(trees, least_fraction, queue, tests, input_ids, frontier)
    n_positions = offsets[-1]

    # An input's bins lie between its distinct thresholds, which one sort ranks for all.
    ranks, by_id = np.empty(n_positions, np.int32), np.zeros(2 * n_features, _INPUT)
    _rank_thresholds(
        tests.thresholds, input_ids, tests.thresholds[:n_positions].argsort(), by_id, ranks
    )
    used, first_columns, first_bins = np.zeros((3, 2 * n_features + 1), np.int64)
    n_inputs = _list_inputs(by_id, used, first_columns, first_bins)
    if n_inputs < 0:
        return None
    inputs = Inputs(used[:n_inputs], first_columns[: n_inputs + 1])
    bin_min = np.full(first_bins[n_inputs], np.nan)
    _point_at_inputs(tests, input_ids, ranks, by_id, first_columns, first_bins, bin_min)
    bin_edges = BinEdges(bin_min, bin_min, first_bins[: n_inputs + 1])
    return Tops(tests, frontier[:n_positions], inputs, bin_edges, steps)


@cpu_kernel
def _list_tops(
    trees: Trees,
    least_fraction: float,
    queue: RecordArray,
    tests: Tests,
    input_ids: Int32Array,
    frontier: RecordArray,
) -> float:
    """Write `tests` but for their bins, `input_ids` and `frontier`. Returns `Tops.steps`."""
    steps = 0.0
    for tree in range(tests.offsets.size - 1):
        splits, offset = trees.splits[trees.offsets[tree, FIRST_SPLIT] :], tests.offsets[tree]
        n_splits, n_rows = queue_top(splits, least_fraction, queue)
        _count_frontiers(queue, n_splits)
        steps += n_rows / max(splits[0].rows_before, 1)
        tests.offsets[tree + 1] = offset + n_splits + 1
        tests.thresholds[offset], input_ids[offset] = 0.0, -1
        frontier[offset].child, frontier[offset].counter = splits[0].left, 0
        queue[0].first_frontier, queue[0].position = 0, offset + 1
        for place in range(n_splits):
            node = queue[place]
            split, position = splits[uint64(node.index)], uint64(node.position)
            left, right = queue[uint64(node.left)], queue[uint64(node.right)]
            left.first_frontier, left.position = node.first_frontier, node.position + 1
            n_left = left.n_frontier
            right.first_frontier = node.first_frontier + n_left
            right.position = node.position + n_left
            for is_left in range(2):  # a child that is in the top overwrites this later
                below = frontier[uint64(offset + node.first_frontier + (0 if is_left else n_left))]
                below.child = select(is_left == 1, split.left, split.right)
                below.counter = advance_leaf_counter(node.counter, node.index, is_left)
            test = tests.records[position]
            is_categorical = split.feature_flags & IS_CATEGORICAL != 0
            test.threshold, test.n_left = split.feature_flags & 1, n_left
            test.is_categorical = is_categorical
            test.shift -= node.first_frontier
            tests.records[uint64(node.position - 1)].shift += node.first_frontier
            first_word = select(is_categorical, trees.offsets[tree, FIRST_BITSET_WORD], 0)
            tests.thresholds[position] = split.threshold + first_word
            input_ids[position] = feature_in(split.feature_flags) << 1 | is_categorical
    return steps


def new_queue() -> RecordArray:
    """Allocate the queue of `queue_top`. An entry's `index` is that of its split."""
    return np.empty(_NONE + 1, _QUEUED_SPLIT)


@inline_function
def queue_top(splits: RecordArray, least_fraction: float, queue: RecordArray) -> tuple[int, int]:
    """List a tree's top breadth first. Returns its splits, and the sum of their training rows.

    In that order, a split is fetched from memory long before it is needed.
    """
    root, all_rows = queue[0], splits[0].rows_before
    root.index, root.rows_before, root.rows_after, root.counter = splits[0].left, 0, all_rows, 0
    least_rows = least_fraction * all_rows if least_fraction else -math.inf
    place, n_queued, n_rows = 0, int64(root.index >= 0), 0
    while place < n_queued:
        node = queue[uint64(place)]
        split = splits[uint64(node.index)]
        n_rows += node.rows_after - node.rows_before
        for is_left in range(2):  # a child is written in any case, as a branch would be a guess
            child = queue[uint64(n_queued)]
            _describe_child(node, split, is_left, child)
            is_large = child.rows_after - child.rows_before >= least_rows
            is_in_top = (child.index >= 0) & is_large & (n_queued < WIDEST_FRONTIER - 1)
            prefetch_split(splits, select(is_in_top, child.index, 0))
            node.right, node.left = node.left, select(is_in_top, n_queued, _NONE)
            n_queued += is_in_top
        place += 1
    return n_queued, n_rows


@inline_function
def _count_frontiers(queue: RecordArray, n_queued: int) -> None:
    """Write how many frontier nodes lie under each queued split."""
    queue[_NONE].n_frontier = 1
    for place in range(n_queued - 1, -1, -1):
        node = queue[uint64(place)]
        node.n_frontier = queue[uint64(node.left)].n_frontier + queue[uint64(node.right)].n_frontier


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
    input_ids: Int32Array,
    order: Int64Array,
    by_id: RecordArray,
    ranks: Int32Array,
) -> None:
    """Write `ranks[position]` among the distinct thresholds of its input, which `by_id` counts."""
    for index in range(order.size):
        position = uint64(order[index])
        if input_ids[position] >= 0:
            seen = by_id[uint64(input_ids[position])]
            seen.count += (seen.count == 0) | (thresholds[position] != seen.last_threshold)
            seen.last_threshold, ranks[position] = thresholds[position], seen.count - 1


@cpu_kernel
def _list_inputs(
    by_id: RecordArray, input_ids: Int64Array, first_columns: Int64Array, first_bins: Int64Array
) -> int:
    """Write the arrays by input, and return how many there are; -1 if they are too large.

    An input has a bin for missing values, one from -inf, and one above each threshold. For each
    `COLUMN_THRESHOLDS` it has two columns: with missing values above all others, and below.
    """
    number = 0
    for input_id in range(by_id.size):
        if by_id[input_id].count:
            is_categorical = has_categories(input_id)
            n_thresholds = 0 if is_categorical else by_id[input_id].count
            n_columns = (
                CATEGORY_COLUMNS if is_categorical else 2 * -(-n_thresholds // COLUMN_THRESHOLDS)
            )
            input_ids[number], by_id[input_id].input = input_id, number
            first_columns[number + 1] = first_columns[number] + n_columns
            first_bins[number + 1] = first_bins[number] + 2 + n_thresholds
            number += 1
            if n_thresholds >= MAX_BIN or first_columns[number] >= _MOST_COLUMNS:
                return -1
    return number


@cpu_kernel
def _point_at_inputs(
    tests: Tests,
    input_ids: Int32Array,
    ranks: Int32Array,
    by_id: RecordArray,
    first_columns: Int64Array,
    first_bins: Int64Array,
    bin_min: Float64Array,
) -> None:
    """Complete the tests, and write the least value of each bin that lies above a threshold."""
    for position in range(ranks.size):
        if input_ids[position] < 0:
            continue
        test, number = tests.records[position], uint64(by_id[uint64(input_ids[position])].input)
        if test.is_categorical:
            test.source = number
            continue
        pair, rank = divmod(ranks[position], COLUMN_THRESHOLDS)
        missing_left = test.threshold
        test.source = (first_columns[number] + 2 * pair + missing_left) * BLOCK_ROWS
        test.threshold = _LEAST_BYTE + rank
        bin_min[uint64(first_bins[number] + 2 + ranks[position])] = _next_above(
            tests.thresholds[position]
        )


@inline_function
def _next_above(number: float) -> float:
    """The next float64; above infinity, NaN, which no value reaches."""
    bits = bits_of(number + 0.0)  # -0.0 becomes 0.0
    return from_bits(bits + select(bits < 0, -1, 1)) if number < math.inf else math.nan
