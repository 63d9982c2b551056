"""Splits on sets of categories.

A node *ranks* a categorical column's categories by their mean target, on a scale of 1 to 255, and
the ranks are then searched like any other codes. That needs no sort and suits every criterion.
Means
of few rows would fit noise, so rare categories share one rank, and small nodes do not rank at all.

A *tally* is `tallies[bin_index]`: the category's weight << 32 | rows, and its sum of
`ordering_term`.
"""

import math
from typing import NamedTuple

from gputrees.kernels.jit.decorators import inline_function
from gputrees.kernels.layout.arrays import Array
from gputrees.kernels.layout.bins import MAX_BIN, MISSING_BIN, CategoricalInfo
from gputrees.kernels.layout.forest import Arena, ForestContext, Node, NodeStats, TreeParams
from gputrees.kernels.layout.trees import IS_CATEGORICAL
from gputrees.kernels.rules.criteria import TARGET_BITS, fixed_point_scale, quantize
from gputrees.kernels.rules.forest_nodes import record_split, row_in, weight_in
from gputrees.kernels.rules.primitives import signed_to_float, to_float, to_int64
from gputrees.kernels.rules.random import (
    FIRST_SPLIT_COUNTER,
    LAST_CLASS_COUNTER,
    OUTPUT_COUNTER,
    random_bits,
    random_fraction,
)
from gputrees.kernels.rules.split_key import BinSplit, PartitionResult

MAX_RANK = 255
_FREQUENT_ROWS = 20
_RANKED_ROWS = 128


class CategorySummary(NamedTuple):
    """What some of a column's categories add up to. Surveys merge by sums, a minimum and a
    maximum.
    """

    rare_size: int
    rare_sum: int
    frequent_size: int
    frequent_sum: int
    low: float  # the extreme means of the frequent categories
    high: float


class CategoryOrder(NamedTuple):
    least_rows: int  # of a category that is not rare
    low: float
    span: float  # not positive if the categories cannot be told apart
    rare_mean: float
    random_threshold: float  # for an extra tree, whose ranks are only 1 and 2; otherwise negative


@inline_function
def bitset_words(n_categories: int) -> int:
    return (n_categories + 63) >> 6


@inline_function
def padded_bitset_words(n_categories: int) -> int:
    """`bitset_words`, rounded up to a power of two."""
    words = 1
    while words < bitset_words(n_categories):
        words *= 2
    return words


def rows_needed_to_rank(n_rows: int) -> int:
    """Of a node. The top of the tree ranks however small the table is."""
    return max(min(_RANKED_ROWS, n_rows // 4), 2)


@inline_function
def may_rank(categories: CategoricalInfo, node: Node, feature: int) -> bool:
    count = categories.counts[feature]
    return count > 2 and node.stop - node.start >= max(categories.min_rows_to_rank, count)


@inline_function
def min_category_rows(categories: CategoricalInfo, node: Node, feature: int) -> int:
    """The rows that a category needs for a rank of its own: fewer, if they are much of the node."""
    least = min(_FREQUENT_ROWS, (node.stop - node.start) >> 4)
    return max(least, padded_bitset_words(categories.counts[feature]))


@inline_function
def ordering_output(params: TreeParams, node: Node) -> int:
    return to_int64(random_fraction(node.seed, OUTPUT_COUNTER) * params.n_outputs)


@inline_function
def ordering_term(
    params: TreeParams, node: Node, stats: NodeStats, sample: int, target: float
) -> int:
    """Classes have no order, so each node gives them values at random."""
    if params.n_classes > 2:
        value = random_bits(node.seed, LAST_CLASS_COUNTER - to_int64(target)) & (
            (1 << TARGET_BITS) - 1
        )
    else:
        value = quantize(target, stats.low, fixed_point_scale(stats, TARGET_BITS))
    return value * weight_in(sample)


@inline_function
def packed_size(sample: int) -> int:
    return (weight_in(sample) << 32) | 1


@inline_function
def _mean(size: int, total: int) -> float:
    return signed_to_float(total) / to_float(weight_in(size))


@inline_function
def summarize_categories(tallies: Array, binned: range, least_rows: int) -> CategorySummary:
    rare_size = rare_sum = frequent_size = frequent_sum = 0
    low, high = math.inf, -math.inf
    for bin_index in binned:
        size, total = tallies[bin_index, 0], tallies[bin_index, 1]
        if row_in(size) < least_rows:
            rare_size, rare_sum = rare_size + size, rare_sum + total
        else:
            frequent_size, frequent_sum = frequent_size + size, frequent_sum + total
            low, high = min(low, _mean(size, total)), max(high, _mean(size, total))
    return CategorySummary(rare_size, rare_sum, frequent_size, frequent_sum, low, high)


@inline_function
def order_categories(
    random_splits: bool, node: Node, feature: int, survey: CategorySummary, least_rows: int
) -> CategoryOrder:
    """Either end of the ranks holds at least `least_rows`, and so does either side of a cut."""
    rare_size, rare_sum, frequent_size, frequent_sum, low, high = survey
    if row_in(rare_size) >= least_rows:
        rare_mean = _mean(rare_size, rare_sum)
        low, high = min(low, rare_mean), max(high, rare_mean)
    else:
        rare_mean = (
            min(max(_mean(frequent_size, frequent_sum), low), high) if frequent_size else 0.0
        )
    random_threshold = (
        random_fraction(node.seed, FIRST_SPLIT_COUNTER + feature) if random_splits else -1.0
    )
    return CategoryOrder(least_rows, low, high - low, rare_mean, random_threshold)


@inline_function
def category_rank(ranking: CategoryOrder, tallies: Array, bin_index: int) -> int:
    if bin_index == MISSING_BIN:
        return MISSING_BIN
    size, mean = tallies[bin_index, 0], ranking.rare_mean
    if row_in(size) >= ranking.least_rows:
        mean = _mean(size, tallies[bin_index, 1])
    place = (mean - ranking.low) / ranking.span
    if ranking.random_threshold >= 0:
        return 1 + (place > ranking.random_threshold)
    return 1 + to_int64(place * (MAX_RANK - 1))


@inline_function
def bitset_word(ranks: Array, bin_split: BinSplit, index: int) -> int:
    word = 0
    for category in range(64 * index, min(64 * index + 64, ranks.size - 1)):
        word |= (ranks[category + 1] <= bin_split.bin_threshold) << (category & 63)
    return word


@inline_function
def record_categorical_split(
    context: ForestContext,
    categories: CategoricalInfo,
    arena: Arena,
    node: Node,
    bin_split: BinSplit,
    partition_result: PartitionResult,
    gain: float,
    ranks: Array,
) -> None:
    """As `record_split`, for a cut in `ranks[bin_index]`.

    Each side holds as many rows as the set has words, so the splits that share a shelf are that
    many slots apart, and a set's address follows from its split's.
    """
    record_split(
        context,
        arena,
        node,
        BinSplit(bin_split.feature, MAX_BIN, bin_split.missing_left),
        partition_result,
        gain,
    )
    slot, n_categories = node.start + partition_result.n_left, ranks.size - 1
    shelf, start = (
        categories.bitset_pools[bin_split.feature],
        slot & -padded_bitset_words(n_categories),
    )
    for index in range(bitset_words(n_categories)):
        arena.category_bitsets[shelf, start + index] = bitset_word(ranks, bin_split, index)
    arena.splits[slot].threshold = shelf * arena.category_bitsets.shape[1] + start
    arena.splits[slot].feature_flags |= IS_CATEGORICAL
