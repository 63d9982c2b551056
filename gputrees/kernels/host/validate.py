"""Whether trees from a file are safe to walk. Other kernels check no bounds."""

import math

from numba import int64

from gputrees.kernels.jit.decorators import cpu_kernel, inline_function
from gputrees.kernels.layout.arrays import Int64Array, RecordArray
from gputrees.kernels.layout.trees import (
    FIRST_BITSET_WORD,
    FIRST_LEAF_VALUE,
    FIRST_SPLIT,
    IS_CATEGORICAL,
    Trees,
)
from gputrees.kernels.rules.categorical import bitset_words
from gputrees.kernels.rules.primitives import select
from gputrees.kernels.rules.routing import feature_in


@cpu_kernel
def first_invalid_tree(
    trees: Trees, n_categories: Int64Array, n_columns: int, scratch: Int64Array
) -> int:
    """-1 if there is none. `trees.offsets` is known to rise, and to span the arrays.

    Reads `n_categories[feature]`, and overwrites `scratch[2, split of the largest tree]`.
    """
    offsets = trees.offsets
    for tree in range(len(offsets) - 1):
        splits = trees.splits[offsets[tree, FIRST_SPLIT] : offsets[tree + 1, FIRST_SPLIT]]
        leaf_values = trees.leaf_values[
            offsets[tree, FIRST_LEAF_VALUE] : offsets[tree + 1, FIRST_LEAF_VALUE]
        ]
        if not (
            _are_valid_conditions(
                splits,
                n_categories,
                offsets[tree + 1, FIRST_BITSET_WORD] - offsets[tree, FIRST_BITSET_WORD],
            )
            and _are_valid_links(splits, scratch[0], scratch[1])
            and _are_valid_leaf_values(leaf_values, n_columns)
            and _are_valid_leaves(splits, leaf_values, n_columns, scratch[0])
        ):
            return tree
    return -1


@inline_function
def _are_valid_conditions(splits: RecordArray, n_categories: Int64Array, n_words: int) -> bool:
    """A split must read a feature that exists, and any bitset must lie within the tree's."""
    for index in range(splits.size):
        split = splits[index]
        feature = int(feature_in(split.feature_flags))
        if split.feature_flags < 0 or feature >= n_categories.size or math.isnan(split.threshold):
            return False
        if split.feature_flags & IS_CATEGORICAL:
            last_start = n_words - bitset_words(n_categories[feature])
            if n_categories[feature] == 0 or not 0 <= split.threshold <= last_start:
                return False
    return True


@inline_function
def _are_valid_links(splits: RecordArray, first: Int64Array, stop: Int64Array) -> bool:
    """Split `k` covers the leaves `first[k]:stop[k]`, and its children must meet at `k`.

    Passes from left to right and back cost a fraction of a walk, whose turns cannot be predicted.
    """
    n_leaves, root, is_valid = splits.size, int64(splits[0].left), splits[0].right >= 0
    for k in range(1, n_leaves):
        left, right = splits[k].left, splits[k].right
        if (left == 0) | (left >= k) | ((right >= 0) & (right <= k)) | (right >= n_leaves):
            return False
        first[k] = select(left < 0, k - 1, first[max(left, 0)])
    for k in range(n_leaves - 1, 0, -1):
        right = splits[k].right
        stop[k] = select(right < 0, k + 1, stop[max(right, 0)])
    for k in range(1, n_leaves):
        left, right = splits[k].left, splits[k].right
        is_valid &= (left < 0) | (stop[max(left, 0)] == k)
        is_valid &= (right < 0) | (first[max(right, 0)] == k)
    if n_leaves == 1:
        return is_valid and root < 0
    return is_valid and 0 < root < n_leaves and first[root] == 0 and stop[root] == n_leaves


@inline_function
def _are_valid_leaf_values(leaf_values: RecordArray, n_columns: int) -> bool:
    """Predictions must be finite, weights not negative, and leaf statistics of a known kind."""
    for index in range(leaf_values.size):
        record = leaf_values[index]
        column = record.output_flags >> 1
        if record.weight < 0 or not 0 <= column < 2 * n_columns + 3:
            return False
        if column < n_columns and not math.isfinite(record.value):
            return False
        if column == n_columns + 1 and not record.value >= 0:
            return False
    return True


@inline_function
def _are_valid_leaves(
    splits: RecordArray, leaf_values: RecordArray, n_columns: int, starts: Int64Array
) -> bool:
    """The leaves' runs of values must follow each other, and add only to output columns."""
    for k in range(
        splits.size
    ):  # each leaf is the right child of one split or the left of the next
        right, left = splits[k].right, splits[select(k + 1 < splits.size, k + 1, 0)].left
        starts[k] = ~int64(select(right < 0, right, left))
    index = 0
    for leaf in range(splits.size):
        if starts[leaf] < index:
            return False
        index, goes_on = starts[leaf], True
        while goes_on:
            if index >= leaf_values.size or leaf_values[index].output_flags >> 1 >= n_columns:
                return False
            index, goes_on = index + 1, leaf_values[index].output_flags & 1 == 1
    return starts[0] == 0
