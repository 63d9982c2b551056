"""Collecting the category bitsets of compacted trees from the pool in which they grew."""

from collections.abc import Callable

import numpy as np

from gputrees.kernels.layout.arrays import Int64Array
from gputrees.kernels.layout.trees import (
    FIRST_BITSET_WORD,
    FIRST_SPLIT,
    IS_CATEGORICAL,
    NO_BITSETS,
    Trees,
)
from gputrees.kernels.rules.categorical import bitset_words
from gputrees.kernels.rules.routing import feature_in


def with_bitsets(
    trees: Trees, n_categories: Int64Array, take_words: Callable[[Int64Array], Int64Array]
) -> Trees:
    """The trees with bitsets of their own. `take_words` reads the pool at some positions.

    The splits are on the host. Their thresholds, which point into the pool, are changed in place.
    """
    splits, offsets = trees.splits, trees.offsets
    categorical = np.flatnonzero(splits["feature_flags"] & IS_CATEGORICAL)
    sizes = bitset_words(n_categories[feature_in(splits["feature_flags"][categorical])])
    starts = np.concatenate([[0], np.cumsum(sizes)])
    shifts = np.repeat(splits["threshold"][categorical].astype(np.int64) - starts[:-1], sizes)
    bitsets = take_words(np.arange(starts[-1]) + shifts) if len(categorical) else NO_BITSETS
    first_of_tree = np.searchsorted(categorical, offsets[:, FIRST_SPLIT])
    offsets[:, FIRST_BITSET_WORD] = starts[first_of_tree]
    tree_starts = np.repeat(offsets[:-1, FIRST_BITSET_WORD], np.diff(first_of_tree))
    splits["threshold"][categorical] = starts[:-1] - tree_starts
    return trees._replace(category_bitsets=bitsets)
