"""Walking raw rows through finished trees."""

from numba import uint64

from gputrees.kernels.compilation import cpu_kernel
from gputrees.kernels.layout import Array, Trees
from gputrees.kernels.rules.routing import add_leaf, leaf_number, next_link

ROWS_IN_FLIGHT = 128


@cpu_kernel
def add_predictions(
    trees: Trees, values: Array, hard_vote: bool, skip: Array, flight: Array, totals: Array
) -> None:
    """Add each tree's leaf to `totals[row]`, unless `skip` is given and `skip[tree, row]` set.

    Rows descend together, a level at a time, so their cache misses overlap and no branch
    depends on the data. `flight` is working memory of shape (2, ROWS_IN_FLIGHT).
    """
    walking, links = flight[0], flight[1]
    for tree in range(trees.starts.shape[0] - 1):
        splits, shares = (
            trees.splits[trees.starts[tree, 0] :],
            trees.shares[trees.starts[tree, 1] :],
        )
        root = splits[0].left
        for start in range(0, values.shape[0], ROWS_IN_FLIGHT):
            block = values[start : start + ROWS_IN_FLIGHT]
            n_walking = 0
            for row in range(block.shape[0]):
                skipped = skip.size > 0 and skip[tree, start + row] > 0
                walking[uint64(n_walking)], links[row] = row, 0 if skipped else root
                n_walking += (not skipped) & (root >= 0)
            while n_walking:
                remaining = 0
                for index in range(n_walking):
                    lane = uint64(walking[index])
                    link = next_link(splits[uint64(links[lane])], block[lane])
                    walking[uint64(remaining)], links[lane] = lane, link
                    remaining += link >= 0
                n_walking = remaining
            for row in range(block.shape[0]):
                if links[row] < 0:
                    add_leaf(shares, ~links[row], hard_vote, totals[start + row])


@cpu_kernel
def find_leaves(trees: Trees, values: Array, leaves: Array) -> None:
    for tree in range(leaves.shape[1]):
        for row in range(values.shape[0]):
            leaves[row, tree] = leaf_number(trees.splits, trees.starts[tree, 0], values[row])
