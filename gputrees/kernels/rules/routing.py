"""How a raw row finds its leaf, and what the leaf adds to a prediction."""

import math

from numba import int64, uint64

from gputrees.kernels.jit.decorators import inlined
from gputrees.kernels.layout.arrays import Array, Record
from gputrees.kernels.layout.trees import IN_SET, MAX_FEATURES, Trees
from gputrees.kernels.rules.primitives import multiply, select


@inlined
def feature_in(test: Array) -> Array:
    return (test >> 1) & MAX_FEATURES


@inlined
def parts_of(trees: Trees, tree: int) -> tuple[Array, Array, Array]:
    """One tree's splits, shares and sets."""
    starts = trees.starts
    sets = trees.sets[starts[tree, 2] : starts[tree + 1, 2]]
    return trees.splits[starts[tree, 0] :], trees.shares[starts[tree, 1] :], sets


@inlined
def value_goes_left(split: tuple[float, int], sets: Array, value: float) -> int:
    """1 or 0. This and `link_to` use arithmetic, as LLVM would turn logic into branches."""
    threshold, test = split
    missing, left = math.isnan(value), int64(value <= threshold)
    if sets.size:
        looks_up = ((test & IN_SET) != 0) & (not missing)
        level = int64(select(looks_up, value, 0.0))
        word = sets[uint64(int64(select(looks_up, threshold, 0.0)) + (level >> 6))]
        left = select(looks_up, (word >> (level & 63)) & 1, left)
    return left + (int64(missing) & test)


@inlined
def goes_left(split: Record, sets: Array, row: Array) -> int:
    value = row[uint64(feature_in(split.test))]
    return value_goes_left((split.threshold, split.test), sets, value)


@inlined
def link_to(split: Record, left: int) -> int:
    return split.right + (int64(split.left) - split.right) * left


@inlined
def next_link(split: Record, sets: Array, row: Array) -> int:
    return link_to(split, goes_left(split, sets, row))


@inlined
def add_leaf(shares: Array, index: int, hard_vote: bool, totals: Array, sign: float = 1.0) -> None:
    """Add the leaf that starts at `shares[index]`: its values, or a vote for its heaviest class."""
    best = index
    while True:
        share = shares[uint64(index)]
        if not hard_vote:
            totals[uint64(share.place >> 1)] += multiply(share.value, sign)
        elif share.value > shares[best].value:
            best = index
        if not share.place & 1:
            break
        index += 1
    if hard_vote:
        totals[shares[best].place >> 1] += sign


@inlined
def trail_after(trail: int, link: int, left: int) -> int:
    """A trail is the leaves left of a path << 32 | its left turns."""
    turned_right = (link << 32) | (trail & 0xFFFFFFFF)
    return turned_right + (trail + 1 - turned_right) * left


@inlined
def number_after(trail: int) -> int:
    """Of the node at the end of a path, when nodes are counted depth first, left before right."""
    # Before it come those leaves, the split after each, and the splits where it turned left.
    return 2 * (trail >> 32) + (trail & 0xFFFFFFFF)
