"""Each isolation tree's own order of a column's categories, from the commonest to the rarest.

Random thresholds set the ends of an order apart soonest. With one order for all the trees, the
first and the last of some equally common categories would look like anomalies.
"""

import numpy as np

from gputrees.kernels.layout.arrays import Float64Array, Int64Array, ValueArray
from gputrees.kernels.layout.trees import FIRST_BITSET_WORD, FIRST_SPLIT, IS_CATEGORICAL, Trees
from gputrees.kernels.rules.categorical import bitset_words
from gputrees.kernels.rules.routing import feature_in
from gputrees.model.node_table import pack_bitsets
from gputrees.training.features.category_effects import category_indices

MOST_RANKED_CATEGORIES = 1024  # each split takes a bit for each

CategoryRanks = dict[int, Float64Array]  # [feature][tree, category]


def rank_categories(
    table: ValueArray,
    rows: Int64Array,
    features: Int64Array,
    n_categories: Int64Array,
    draw_weights: Float64Array,
) -> CategoryRanks:
    """Replace the categories in `table` by their ranks in their tree's sample.

    A tree has `rows[tree, draw]` to itself, and their columns hold `features[tree, column]`.
    `draw_weights[tree, draw]` are random, so that trees differ even if they draw the same rows.
    """
    found = {}
    for feature in np.flatnonzero(n_categories).tolist():
        n_trees, count = len(rows), n_categories[feature]
        trees, columns = np.nonzero(features == feature)
        cells = rows[trees], columns[:, None]
        # A tree has a slot for each category, and a last one for missing values.
        slots = trees[:, None] * (count + 1) + category_indices(table[cells], count)
        totals = np.bincount(slots.ravel(), draw_weights[trees].ravel(), n_trees * (count + 1))
        order = (-totals.reshape(n_trees, -1)[:, :count]).argsort(kind="stable")
        found[feature] = order.argsort().astype(float)
        table[cells] = np.c_[found[feature], np.full(n_trees, np.nan)].take(slots)
    return found


def with_category_splits(trees: Trees, tree_of_split: Int64Array, ranks: CategoryRanks) -> Trees:
    """Turn the splits on ranks into sets of categories. The splits change in place."""
    splits, offsets = trees.splits, trees.offsets.copy()
    features = feature_in(splits["feature_flags"])
    features[offsets[:-1, FIRST_SPLIT]] = -1  # the headers
    chosen = {feature: np.flatnonzero(features == feature) for feature in ranks}
    n_words = np.zeros(len(splits), np.int64)
    for feature, numbers in chosen.items():
        n_words[numbers] = bitset_words(ranks[feature].shape[1])
    starts = np.append(0, n_words.cumsum())
    offsets[:, FIRST_BITSET_WORD] = starts[offsets[:, FIRST_SPLIT]]
    words = np.zeros(starts[-1], np.int64)
    for feature, numbers in chosen.items():
        goes_left = ranks[feature][tree_of_split[numbers]] <= splits["threshold"][numbers, None]
        bitsets = pack_bitsets(goes_left)
        words[starts[numbers, None] + np.arange(bitsets.shape[1])] = bitsets
        splits["threshold"][numbers] = (
            starts[numbers] - offsets[tree_of_split[numbers], FIRST_BITSET_WORD]
        )
        splits["feature_flags"][numbers] |= IS_CATEGORICAL
    return trees._replace(category_bitsets=words, offsets=offsets)
