"""Walking rows through finished trees."""

from numba import float32, float64, int64, uint64

from gputrees.kernels.cpu.simd import vector
from gputrees.kernels.cpu.simd.set_bits import set_bits
from gputrees.kernels.jit.decorators import cpu_kernel, inline_function, noinline_function
from gputrees.kernels.layout.arrays import Array, Record
from gputrees.kernels.layout.bins import MAX_BIN
from gputrees.kernels.layout.trees import IS_CATEGORICAL, MULTIWAY, Trees
from gputrees.kernels.rules.primitives import ScalarOrVector, select
from gputrees.kernels.rules.routing import (
    add_leaf,
    goes_left,
    next_link,
    number_after,
    parts_of,
    trail_after,
)

ROWS_IN_FLIGHT = 256
SLACK = 4 * vector.WIDTH  # past the end of the lists that `land` works on
FLIGHT_SHAPE = (2, ROWS_IN_FLIGHT + SLACK)


@cpu_kernel
def add_predictions(
    trees: Trees, values: Array, hard_vote: bool, skip: Array, flight: Array, totals: Array
) -> None:
    """Add each tree's leaf to `totals[row]`, unless `skip` is given and `skip[tree, row]` set.

    `flight` is working memory: two lists of `link << 32 | row`.
    """
    walking, landed = flight[0], flight[1]
    for tree in range(trees.offsets.shape[0] - 1):
        splits, leaf_values, category_bitsets = parts_of(trees, tree)
        for start in range(0, values.shape[0], ROWS_IN_FLIGHT):
            count = 0
            for row in range(start, min(start + ROWS_IN_FLIGHT, values.shape[0])):
                walking[uint64(count)] = (int64(splits[0].left) << 32) | row
                count += skip.size == 0 or skip[tree, row] == 0
            _descend((splits, category_bitsets), values, walking, count, landed)
            for index in range(count):
                vector.prefetch(leaf_values, ~(landed[index] >> 32))
            for index in range(count):
                link, row = landed[index] >> 32, landed[index] & 0xFFFFFFFF
                add_leaf(leaf_values, ~link, hard_vote, totals[uint64(row)])


@inline_function
def turns_left(split: Record, category_bitsets: Array, row: Array) -> int:
    """`goes_left`, for raw values, for the codes of `coding`, or for `keys`."""
    if isinstance(row[0], (float32, float64)):
        return goes_left(split, category_bitsets, row)
    if row.itemsize <= 2:
        return int64(row[uint64(split.feature_flags)] <= split.threshold)
    key = int64(row[uint64(split.feature_flags & (MULTIWAY - 1))])
    if not category_bitsets.size:
        return int64(key <= split.threshold)
    looks_up = (split.feature_flags >= IS_CATEGORICAL) & (uint64(key) <= uint64(MAX_BIN))
    word = category_bitsets[uint64(select(looks_up, int64(split.threshold) + (key >> 6), 0))]
    return select(looks_up, (word >> (key & 63)) & 1, int64(key <= split.threshold))


@inline_function
def step_from(split: Record, category_bitsets: Array, row: Array) -> int:
    return select(
        turns_left(split, category_bitsets, row) != 0, int64(split.left), int64(split.right)
    )


@inline_function
def land(walking: Array, count: int, landed: Array, n_landed: int) -> tuple[int, int]:
    """Move the entries that are at a leaf to `landed`. Returns the new lengths of both."""
    lengths = (0, n_landed)
    for start in range(0, count, SLACK):
        # All the loads come first: they would wait for each store whose address is not yet known.
        a, b = _sorted(walking, start, count), _sorted(walking, start + vector.WIDTH, count)
        c, d = _sorted(walking, start + 16, count), _sorted(walking, start + 24, count)
        lengths = _append(b, walking, landed, _append(a, walking, landed, lengths))
        lengths = _append(d, walking, landed, _append(c, walking, landed, lengths))
    return lengths


@inline_function
def _sorted(
    walking: Array, start: int, count: int
) -> tuple[ScalarOrVector, ScalarOrVector, int, int]:
    entries, inside = vector.load(walking, start), vector.iota() < count - start
    at_split = vector.bitmask(inside & (entries >= 0))
    at_leaf = vector.bitmask(inside & (entries < 0))
    going = vector.permute(entries, set_bits(at_split))
    done = vector.permute(entries, set_bits(at_leaf))
    return going, done, vector.count_bits(at_split), vector.count_bits(at_leaf)


@inline_function
def _append(
    entries: tuple[ScalarOrVector, ScalarOrVector, int, int],
    walking: Array,
    landed: Array,
    lengths: tuple[int, int],
) -> tuple[int, int]:
    vector.store(walking, lengths[0], entries[0])
    vector.store(landed, lengths[1], entries[1])
    return lengths[0] + entries[2], lengths[1] + entries[3]


@noinline_function
def _descend(
    tree: tuple[Array, Array], values: Array, walking: Array, count: int, landed: Array
) -> None:
    """Rows go down together, so their cache misses overlap and no branch depends on the data."""
    (splits, category_bitsets), n_landed = tree, 0
    while count:
        count, n_landed = land(walking, count, landed, n_landed)
        for index in range(count):
            row = walking[index] & 0xFFFFFFFF
            link = step_from(splits[uint64(walking[index] >> 32)], category_bitsets, values[row])
            walking[index] = (link << 32) | row
            vector.prefetch(splits, link)


@cpu_kernel
def add_few(
    splits: Array,
    leaf_values: Array,
    category_bitsets: Array,
    offsets: Array,
    values: Array,
    hard_vote: bool,
    flight: Array,
    totals: Array,
) -> None:
    """A row goes down all the trees together. Numba takes bare arrays sooner than `Trees`.

    `flight` is working memory: two lists of `link << 32 | tree`.
    """
    walking, landed, n_trees = flight[0], flight[1], offsets.shape[0] - 1
    for row in range(values.shape[0]):
        for tree in range(n_trees):
            walking[tree] = (int64(splits[uint64(offsets[tree, 0])].left) << 32) | tree
        count, n_landed = land(walking, n_trees, landed, 0)
        while count:
            for index in range(count):
                tree = uint64(walking[index] & 0xFFFFFFFF)
                split = splits[uint64(offsets[tree, 0] + (walking[index] >> 32))]
                link = next_link(split, category_bitsets[uint64(offsets[tree, 2]) :], values[row])
                walking[index] = (link << 32) | int64(tree)
            count, n_landed = land(walking, count, landed, n_landed)
        for index in range(n_trees):
            tree = uint64(landed[index] & 0xFFFFFFFF)
            walking[tree] = leaf = offsets[tree, 1] + ~(landed[index] >> 32)
            vector.prefetch(leaf_values, leaf)
        for tree in range(n_trees):
            add_leaf(leaf_values, walking[tree], hard_vote, totals[row])


@cpu_kernel
def find_leaves(trees: Trees, values: Array, flight: Array, leaves: Array) -> None:
    """Write the depth-first numbers, `leaves[tree, row]`, which hold the trails meanwhile."""
    walking, landed = flight[0], flight[1]
    for tree in range(leaves.shape[0]):
        (splits, _, category_bitsets), trails = parts_of(trees, tree), leaves[tree]
        for start in range(0, values.shape[0], ROWS_IN_FLIGHT):
            rows = range(start, min(start + ROWS_IN_FLIGHT, values.shape[0]))
            for row in rows:
                walking[row - start], trails[row] = (int64(splits[0].left) << 32) | row, 0
            count = land(walking, len(rows), landed, 0)[0]
            while count:
                for index in range(count):
                    link, row = walking[index] >> 32, uint64(walking[index] & 0xFFFFFFFF)
                    split = splits[uint64(link)]
                    left = turns_left(split, category_bitsets, values[row])
                    trails[row] = trail_after(trails[row], link, left)
                    link = select(left != 0, int64(split.left), int64(split.right))
                    walking[index] = (link << 32) | int64(row)
                    vector.prefetch(splits, link)
                count = land(walking, count, landed, 0)[0]
            for row in rows:
                trails[row] = number_after(trails[row])
