"""Whether trees from a file are safe to walk. Other kernels check no bounds."""

import math

from numba import int64

from gputrees.kernels.jit.decorators import allocating, allocating_kernel
from gputrees.kernels.layout.arrays import Array, Record
from gputrees.kernels.layout.trees import IN_SET, Trees
from gputrees.kernels.rules.categorical import set_words
from gputrees.kernels.rules.routing import feature_in


@allocating_kernel
def first_unsound_tree(trees: Trees, n_levels: Array, n_columns: int) -> int:
    """-1 if there is none. `trees.starts` is known to rise, and to span the arrays."""
    starts = trees.starts
    for tree in range(len(starts) - 1):
        splits = trees.splits[starts[tree, 0] : starts[tree + 1, 0]]
        shares = trees.shares[starts[tree, 1] : starts[tree + 1, 1]]
        for split in splits:
            if not _is_sound_test(split, n_levels, starts[tree + 1, 2] - starts[tree, 2]):
                return tree
        if splits[0].right < 0 or not _are_sound_links(splits, shares, n_columns):
            return tree
    return -1


@allocating
def _is_sound_test(split: Record, n_levels: Array, n_words: int) -> bool:
    feature = feature_in(split.test)
    if split.test < 0 or feature >= n_levels.size or math.isnan(split.threshold):
        return False
    if not split.test & IN_SET:
        return True
    return n_levels[feature] > 0 and 0 <= split.threshold <= n_words - set_words(n_levels[feature])


@allocating
def _are_sound_links(splits: Array, shares: Array, n_columns: int) -> bool:
    """A link must divide its own range of leaves, and the leaves' shares must follow each other."""
    stack, next_share = [(int64(splits[0].left), 0, splits.size)], 0
    while stack:
        link, first, stop = stack.pop()
        if link >= 0:
            if not first < link < stop:
                return False
            stack.append((int64(splits[link].right), link, stop))
            stack.append((int64(splits[link].left), first, link))
            continue
        if stop - first != 1 or ~link < next_share or (first == 0 and link != -1):
            return False
        next_share, goes_on = ~link, True
        while goes_on:
            if next_share >= shares.size or not 0 <= shares[next_share].place >> 1 < n_columns:
                return False
            goes_on = shares[next_share].place & 1 == 1
            next_share += 1
    return True
