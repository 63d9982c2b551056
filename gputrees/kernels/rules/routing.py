"""How a row finds its leaf, and what the leaf adds to a prediction.

A *child* is the index of a split or, when negative, ~index of a leaf's first value. The rules for
one step have no branch that depends on the data, because such a branch cannot be predicted.
"""

import math

from numba import int64, uint64

from gputrees.kernels.jit.decorators import inline_function
from gputrees.kernels.layout.arrays import Float64Array, Int64Array, Record, RecordArray, ValueArray
from gputrees.kernels.layout.trees import (
    FIRST_BITSET_WORD,
    FIRST_LEAF_VALUE,
    FIRST_SPLIT,
    IS_CATEGORICAL,
    MAX_FEATURES,
    Tree,
    Trees,
)
from gputrees.kernels.rules.primitives import ScalarOrVector, multiply_unfused, select

LOW_HALF = 0xFFFFFFFF  # of an int64 that holds two numbers


@inline_function
def feature_in(feature_flags: ScalarOrVector) -> ScalarOrVector:
    """The feature that a split tests. From Python, this takes an array too."""
    return (feature_flags >> 1) & MAX_FEATURES


@inline_function
def parts_of(trees: Trees, tree: int) -> Tree:
    """A view of one tree. Its splits and leaf values run on past its end."""
    first, after = trees.offsets[tree], trees.offsets[tree + 1]
    return Tree(
        trees.splits[first[FIRST_SPLIT] :],
        trees.leaf_values[first[FIRST_LEAF_VALUE] :],
        trees.category_bitsets[first[FIRST_BITSET_WORD] : after[FIRST_BITSET_WORD]],
    )


@inline_function
def category_bit(category_bitsets: Int64Array, first_word: int, category: int) -> int:
    """1 if a category is in the bitset that starts at `first_word`, and otherwise 0."""
    return (category_bitsets[uint64(first_word + (category >> 6))] >> (category & 63)) & 1


@inline_function
def value_goes_left(split: tuple[float, int], category_bitsets: Int64Array, value: float) -> int:
    """1 if a raw value goes left at a split's threshold and feature flags, and otherwise 0."""
    threshold, feature_flags = split
    missing, left = math.isnan(value), int64(value <= threshold)
    if category_bitsets.size:
        is_category = ((feature_flags & IS_CATEGORICAL) != 0) & (not missing)
        first_word = int64(select(is_category, threshold, 0.0))
        category = int64(select(is_category, value, 0.0))
        left = select(is_category, category_bit(category_bitsets, first_word, category), left)
    return select(missing, int64(feature_flags & 1), left)


@inline_function
def goes_left(split: Record, category_bitsets: Int64Array, row: ValueArray) -> int:
    """1 if a row of raw values goes left, and otherwise 0."""
    value = row[uint64(feature_in(split.feature_flags))]
    return value_goes_left((split.threshold, split.feature_flags), category_bitsets, value)


@inline_function
def child_on(split: Record, left: int) -> int:
    """The left child if `left` is 1, or else the right one."""
    return select(left != 0, int64(split.left), int64(split.right))


@inline_function
def next_child(split: Record, category_bitsets: Int64Array, row: ValueArray) -> int:
    """The child to which a split sends a row."""
    return child_on(split, goes_left(split, category_bitsets, row))


@inline_function
def add_leaf(
    leaf_values: RecordArray, index: int, hard_vote: bool, totals: Float64Array, sign: float = 1.0
) -> None:
    """Add the leaf that starts at `leaf_values[index]`, or a vote for its heaviest class."""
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
def advance_leaf_counter(counter: int, split_index: int, left: int) -> int:
    """A leaf counter is the leaves to the left of a path << 32 | the path's left turns.

    Split `k` lies between leaves `k - 1` and `k`, so a right turn there leaves `k` behind.
    """
    # With `select`, LLVM makes one branch of this choice and of the child's.
    return (counter & (LOW_HALF | -left)) + ((split_index << 32) & (left - 1)) + left


@inline_function
def depth_first_number(counter: int) -> int:
    """The number of the node at the end of a path, counting depth first, left before right."""
    # Before it come the leaves to its left, the split after each, and those where it turned left.
    return 2 * (counter >> 32) + (counter & LOW_HALF)
