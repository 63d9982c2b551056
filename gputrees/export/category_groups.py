"""Groups of categories that every bitset of a model holds or lacks together.

A column of 50,000 categories may have only a few hundred. A format that lists each split's
categories can then list groups, and look a row's group up once.
"""

from typing import NamedTuple

import numpy as np

from gputrees.kernels.layout.arrays import Int64Array, ceil_div
from gputrees.model.node_table import categories_in_bitset


class CategoryGroups(NamedTuple):
    """Of one feature."""

    of_category: Int64Array
    going_left: list[Int64Array]  # for each split, the groups in its bitset


def group_categories(bitsets: Int64Array, starts: Int64Array, n_categories: int) -> CategoryGroups:
    """`starts[split]` is where its bitset begins. Bitsets that are equal are read as one.

    The groups in the most bitsets come first, so nested bitsets each hold the groups up to some
    number.
    """
    n_words, start_by_words = ceil_div(n_categories, 64), dict[bytes, int]()
    first_equal = {
        start: start_by_words.setdefault(bitsets[start : start + n_words].tobytes(), start)
        for start in np.unique(starts).tolist()
    }
    groups, n_holding = np.zeros(n_categories, np.int64), np.zeros(n_categories, np.int64)
    for start in start_by_words.values():
        is_held = categories_in_bitset(bitsets, start, n_categories)
        halves, n_holding = 2 * groups + is_held, n_holding + is_held
        groups = (np.cumsum(np.bincount(halves) > 0) - 1)[halves]
    groups = np.unique_inverse(groups - n_holding * n_categories).inverse_indices
    examples = np.unique(groups, return_index=True)[1]
    members = {
        start: np.flatnonzero(categories_in_bitset(bitsets, start, n_categories)[examples])
        for start in start_by_words.values()
    }
    return CategoryGroups(groups, [members[first_equal[start]] for start in starts.tolist()])
