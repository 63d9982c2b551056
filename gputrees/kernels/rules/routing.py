"""How a raw row finds its leaf, and what the leaf adds to a prediction."""

import math

from numba import int64, uint64

from gputrees.kernels.jit.decorators import inline_function
from gputrees.kernels.layout.arrays import Array, Record
from gputrees.kernels.layout.trees import IS_CATEGORICAL, MAX_FEATURES, Trees
from gputrees.kernels.rules.primitives import multiply_unfused, select


@inline_function
def feature_in(feature_flags: Array) -> Array:
    return (feature_flags >> 1) & MAX_FEATURES


@inline_function
def parts_of(trees: Trees, tree: int) -> tuple[Array, Array, Array]:
    """One tree's splits, shares and sets."""
    starts = trees.offsets
    category_bitsets = trees.category_bitsets[starts[tree, 2] : starts[tree + 1, 2]]
    return trees.splits[starts[tree, 0] :], trees.leaf_values[starts[tree, 1] :], category_bitsets


@inline_function
def value_goes_left(split: tuple[float, int], category_bitsets: Array, value: float) -> int:
    """1 or 0. This and `link_to` use arithmetic, as LLVM would turn logic into branches."""
    threshold, feature_flags = split
    missing, left = math.isnan(value), int64(value <= threshold)
    if category_bitsets.size:
        looks_up = ((feature_flags & IS_CATEGORICAL) != 0) & (not missing)
        category = int64(select(looks_up, value, 0.0))
        word = category_bitsets[uint64(int64(select(looks_up, threshold, 0.0)) + (category >> 6))]
        left = select(looks_up, (word >> (category & 63)) & 1, left)
    return left + (int64(missing) & feature_flags)


@inline_function
def goes_left(split: Record, category_bitsets: Array, row: Array) -> int:
    value = row[uint64(feature_in(split.feature_flags))]
    return value_goes_left((split.threshold, split.feature_flags), category_bitsets, value)


@inline_function
def link_to(split: Record, left: int) -> int:
    return split.right + (int64(split.left) - split.right) * left


@inline_function
def next_link(split: Record, category_bitsets: Array, row: Array) -> int:
    return link_to(split, goes_left(split, category_bitsets, row))


@inline_function
def add_leaf(
    leaf_values: Array, index: int, hard_vote: bool, totals: Array, sign: float = 1.0
) -> None:
    """Add the leaf that starts at `leaf_values[index]`: its values, or a vote for its heaviest
    class.
    """
    best = index
    while True:
        leaf_value = leaf_values[uint64(index)]
        if not hard_vote:
            totals[uint64(leaf_value.output_flags >> 1)] += multiply_unfused(leaf_value.value, sign)
        elif leaf_value.value > leaf_values[best].value:
            best = index
        if not leaf_value.output_flags & 1:
            break
        index += 1
    if hard_vote:
        totals[leaf_values[best].output_flags >> 1] += sign


@inline_function
def trail_after(trail: int, link: int, left: int) -> int:
    """A trail is the leaves left of a path << 32 | its left turns."""
    turned_right = (link << 32) | (trail & 0xFFFFFFFF)
    return turned_right + (trail + 1 - turned_right) * left


@inline_function
def number_after(trail: int) -> int:
    """Of the node at the end of a path, when nodes are counted depth first, left before right."""
    # Before it come those leaves, the split after each, and the splits where it turned left.
    return 2 * (trail >> 32) + (trail & 0xFFFFFFFF)
