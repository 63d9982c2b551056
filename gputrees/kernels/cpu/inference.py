"""Walking raw rows through finished trees."""

from numba import int64, uint64

from gputrees.kernels.compilation import cpu_kernel, inlined, separate
from gputrees.kernels.cpu import lanes
from gputrees.kernels.cpu.marks import set_bits
from gputrees.kernels.layout import Array, Record, Trees
from gputrees.kernels.rules.primitives import select
from gputrees.kernels.rules.routing import add_leaf, add_tree, leaf_number, next_link, parts_of

ROWS_IN_FLIGHT = 256
FLIGHT_SHAPE = (2, ROWS_IN_FLIGHT + lanes.WIDTH)


@cpu_kernel
def add_predictions(
    trees: Trees, values: Array, hard_vote: bool, skip: Array, flight: Array, totals: Array
) -> None:
    """Add each tree's leaf to `totals[row]`, unless `skip` is given and `skip[tree, row]` set.

    `flight` is working memory: two lists of `link << 32 | row`.
    """
    walking, landed = flight[0], flight[1]
    for tree in range(trees.starts.shape[0] - 1):
        splits, shares, sets = parts_of(trees, tree)
        for start in range(0, values.shape[0], ROWS_IN_FLIGHT):
            count = 0
            for row in range(start, min(start + ROWS_IN_FLIGHT, values.shape[0])):
                walking[uint64(count)] = (int64(splits[0].left) << 32) | row
                count += skip.size == 0 or skip[tree, row] == 0
            _descend((splits, sets), values, walking, count, landed)
            for index in range(count):
                link, row = landed[index] >> 32, landed[index] & 0xFFFFFFFF
                add_leaf(shares, ~link, hard_vote, totals[row])


@inlined
def step_from(split: Record, sets: Array, row: Array) -> int:
    """`next_link`, for raw values or for the codes of `coding`."""
    if row.itemsize > 2:
        return next_link(split, sets, row)
    return select(row[uint64(split.test)] <= split.threshold, int64(split.left), int64(split.right))


@inlined
def land(walking: Array, count: int, landed: Array, n_landed: int) -> tuple[int, int]:
    """Move the entries that are at a leaf to `landed`. Returns the new lengths of both."""
    remaining = 0
    for start in range(0, count, lanes.WIDTH):
        entries, inside = lanes.load(walking, start), lanes.numbers() < count - start
        at_split = lanes.bitmask(inside & (entries >= 0))
        at_leaf = lanes.bitmask(inside & (entries < 0))
        lanes.store(walking, remaining, lanes.permute(entries, set_bits(at_split)))
        lanes.store(landed, n_landed, lanes.permute(entries, set_bits(at_leaf)))
        remaining += lanes.count_bits(at_split)
        n_landed += lanes.count_bits(at_leaf)
    return remaining, n_landed


@separate
def _descend(
    tree: tuple[Array, Array], values: Array, walking: Array, count: int, landed: Array
) -> None:
    """Rows go down together, so their cache misses overlap and no branch depends on the data."""
    (splits, sets), n_landed = tree, 0
    while count:
        count, n_landed = land(walking, count, landed, n_landed)
        for index in range(count):
            row = walking[index] & 0xFFFFFFFF
            link = step_from(splits[uint64(walking[index] >> 32)], sets, values[row])
            walking[index] = (link << 32) | row
            lanes.prefetch(splits, link)


@cpu_kernel
def add_few(
    splits: Array,
    shares: Array,
    sets: Array,
    starts: Array,
    values: Array,
    hard_vote: bool,
    totals: Array,
) -> None:
    """Numba takes bare arrays a few microseconds sooner than it takes `Trees`."""
    for tree in range(starts.shape[0] - 1):
        own = parts_of(Trees(splits, shares, sets, starts), tree)
        for row in range(values.shape[0]):
            add_tree(own, values[row], hard_vote, totals[row])


@cpu_kernel
def find_leaves(trees: Trees, values: Array, leaves: Array) -> None:
    for tree in range(leaves.shape[1]):
        for row in range(values.shape[0]):
            leaves[row, tree] = leaf_number(trees, tree, values[row])
