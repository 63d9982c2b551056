"""Whether trees from a file are safe to walk. Other kernels check no bounds."""

import math

from numba import int64

from gputrees.kernels.jit.decorators import allocating_function, allocating_kernel
from gputrees.kernels.layout.arrays import Array, Record
from gputrees.kernels.layout.trees import IS_CATEGORICAL, Trees
from gputrees.kernels.rules.categorical import bitset_words
from gputrees.kernels.rules.routing import feature_in


@allocating_kernel
def first_invalid_tree(trees: Trees, n_categories: Array, n_columns: int) -> int:
    """-1 if there is none. `trees.offsets` is known to rise, and to span the arrays."""
    starts = trees.offsets
    for tree in range(len(starts) - 1):
        splits = trees.splits[starts[tree, 0] : starts[tree + 1, 0]]
        leaf_values = trees.leaf_values[starts[tree, 1] : starts[tree + 1, 1]]
        for split in splits:
            if not _are_sound_flags(split, n_categories, starts[tree + 1, 2] - starts[tree, 2]):
                return tree
        if splits[0].right < 0 or not _are_sound_links(splits, leaf_values, n_columns):
            return tree
    return -1


@allocating_function
def _are_sound_flags(split: Record, n_categories: Array, n_words: int) -> bool:
    feature = feature_in(split.feature_flags)
    if split.feature_flags < 0 or feature >= n_categories.size or math.isnan(split.threshold):
        return False
    if not split.feature_flags & IS_CATEGORICAL:
        return True
    return n_categories[feature] > 0 and 0 <= split.threshold <= n_words - bitset_words(
        n_categories[feature]
    )


@allocating_function
def _are_sound_links(splits: Array, leaf_values: Array, n_columns: int) -> bool:
    """A link must divide its own range of leaves, and the leaves' shares must follow each other."""
    stack, next_leaf_value = [(int64(splits[0].left), 0, splits.size)], 0
    while stack:
        link, first, stop = stack.pop()
        if link >= 0:
            if not first < link < stop:
                return False
            stack.append((int64(splits[link].right), link, stop))
            stack.append((int64(splits[link].left), first, link))
            continue
        if stop - first != 1 or ~link < next_leaf_value or (first == 0 and link != -1):
            return False
        next_leaf_value, goes_on = ~link, True
        while goes_on:
            if (
                next_leaf_value >= leaf_values.size
                or not 0 <= leaf_values[next_leaf_value].output_flags >> 1 < n_columns
            ):
                return False
            goes_on = leaf_values[next_leaf_value].output_flags & 1 == 1
            next_leaf_value += 1
    return True
