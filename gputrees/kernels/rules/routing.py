"""How a raw row finds its leaf, and what the leaf adds to a prediction."""

import math

from numba import int64, uint64

from gputrees.kernels.compilation import inlined
from gputrees.kernels.layout import Array, Record


@inlined
def goes_left(split: Record, row: Array) -> int:
    """1 or 0. This and `next_link` use arithmetic, as LLVM would turn logic into branches."""
    value = row[uint64(split.test >> 1)]
    return int64(value <= split.threshold) + (int64(math.isnan(value)) & split.test)


@inlined
def next_link(split: Record, row: Array) -> int:
    return split.right + (int64(split.left) - split.right) * goes_left(split, row)


@inlined
def add_leaf(shares: Array, index: int, hard_vote: bool, totals: Array) -> None:
    """Add the leaf that starts at `shares[index]`: its values, or a vote for its heaviest class."""
    best = index
    while True:
        share = shares[uint64(index)]
        if not hard_vote:
            totals[uint64(share.place >> 1)] += share.value
        elif share.weight > shares[best].weight:
            best = index
        if not share.place & 1:
            break
        index += 1
    if hard_vote:
        totals[shares[best].place >> 1] += 1.0


@inlined
def leaf_number(splits: Array, first_split: int, row: Array) -> int:
    """The number of a row's leaf when nodes are counted depth first, left before right."""
    link, leaves_before, left_turns = int64(splits[first_split].left), 0, 0
    while link >= 0:
        split = splits[first_split + link]
        if goes_left(split, row):
            link, left_turns = int64(split.left), left_turns + 1
        else:
            link, leaves_before = int64(split.right), link
    # Before it come those leaves, the split after each, and the splits where it turned left.
    return 2 * leaves_before + left_turns
