"""Collecting harvested trees' sets of levels from their addresses in an arena."""

from collections.abc import Callable

import numpy as np

from gputrees.kernels.layout.arrays import Array
from gputrees.kernels.layout.trees import IN_SET, NO_SETS, Trees
from gputrees.kernels.rules.categorical import set_words
from gputrees.kernels.rules.routing import feature_in


def with_sets(trees: Trees, n_levels: Array, take_words: Callable[[Array], Array]) -> Trees:
    """The splits are on the host, and are changed in place."""
    splits, starts = trees.splits, trees.starts
    owners = np.flatnonzero(splits["test"] & IN_SET)
    sizes = set_words(n_levels[feature_in(splits["test"][owners])])
    places = np.concatenate([[0], np.cumsum(sizes)])
    shifts = np.repeat(splits["threshold"][owners].astype(np.int64) - places[:-1], sizes)
    sets = take_words(np.arange(places[-1]) + shifts) if len(owners) else NO_SETS
    first_owners = np.searchsorted(owners, starts[:, 0])
    starts[:, 2] = places[first_owners]
    splits["threshold"][owners] = places[:-1] - np.repeat(starts[:-1, 2], np.diff(first_owners))
    return trees._replace(sets=sets)
