"""Collecting harvested trees' sets of categories from their addresses in an arena."""

from collections.abc import Callable

import numpy as np

from gputrees.kernels.layout.arrays import Array
from gputrees.kernels.layout.trees import IS_CATEGORICAL, NO_BITSETS, Trees
from gputrees.kernels.rules.categorical import bitset_words
from gputrees.kernels.rules.routing import feature_in


def with_bitsets(trees: Trees, n_categories: Array, take_words: Callable[[Array], Array]) -> Trees:
    """The splits are on the host, and are changed in place."""
    splits, offsets = trees.splits, trees.offsets
    owners = np.flatnonzero(splits["feature_flags"] & IS_CATEGORICAL)
    sizes = bitset_words(n_categories[feature_in(splits["feature_flags"][owners])])
    places = np.concatenate([[0], np.cumsum(sizes)])
    shifts = np.repeat(splits["threshold"][owners].astype(np.int64) - places[:-1], sizes)
    category_bitsets = take_words(np.arange(places[-1]) + shifts) if len(owners) else NO_BITSETS
    first_owners = np.searchsorted(owners, offsets[:, 0])
    offsets[:, 2] = places[first_owners]
    splits["threshold"][owners] = places[:-1] - np.repeat(offsets[:-1, 2], np.diff(first_owners))
    return trees._replace(category_bitsets=category_bitsets)
