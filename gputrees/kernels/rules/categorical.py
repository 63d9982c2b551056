"""Splits on sets of categories.

A node *ranks* a categorical column's categories by their mean target, on a scale of 1 to 255, and
the ranks are then searched like any other codes. That needs no sort and suits every criterion.
Means
of few rows would fit noise, so rare categories share one rank, and small nodes do not rank at all.

A *tally* is `tallies[bin_index]`: the category's weight << 32 | rows, and its sum of
`ordering_amount`.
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
    FIRST_CUT_DRAW,
    LAST_CLASS_DRAW,
    OUTPUT_DRAW,
    draw,
    draw_fraction,
)
from gputrees.kernels.rules.split_key import BinSplit, PartitionResult

MAX_RANK = 255
_FREQUENT_ROWS = 20
_RANKED_ROWS = 128


class CategorySummary(NamedTuple):
    """What some of a column's categories add up to. Surveys merge by sums, a minimum and a
    maximum.
    """

    rare: tuple[int, int]  # a tally of the rare categories together
    frequent: tuple[int, int]
    low: float  # the extreme means of the frequent categories
    high: float


class CategoryOrder(NamedTuple):
    least_rows: int  # of a category that is not rare
    low: float
    span: float  # not positive if the categories cannot be told apart
    rare_mean: float
    drawn_cut: float  # for an extra tree, whose ranks are only 1 and 2; otherwise negative


@inline_function
def bitset_words(n_categories: int) -> int:
    return (n_categories + 63) >> 6


@inline_function
def shelf_words(n_categories: int) -> int:
    """`bitset_words`, rounded up to a power of two."""
    words = 1
    while words < bitset_words(n_categories):
        words *= 2
    return words


def least_ranked_rows(n_rows: int) -> int:
    """Of a node. The top of the tree ranks however small the table is."""
    return max(min(_RANKED_ROWS, n_rows // 4), 2)


@inline_function
def may_rank(categories: CategoricalInfo, node: Node, feature: int) -> bool:
    count = categories.counts[feature]
    return count > 2 and node.stop - node.start >= max(categories.min_rows_node, count)


@inline_function
def frequent_rows(categories: CategoricalInfo, node: Node, feature: int) -> int:
    """The rows that a category needs for a rank of its own: fewer, if they are much of the node."""
    least = min(_FREQUENT_ROWS, (node.stop - node.start) >> 4)
    return max(least, shelf_words(categories.counts[feature]))


@inline_function
def ordering_output(params: TreeParams, node: Node) -> int:
    return to_int64(draw_fraction(node.seed, OUTPUT_DRAW) * params.n_outputs)


@inline_function
def ordering_amount(
    params: TreeParams, node: Node, stats: NodeStats, sample: int, target: float
) -> int:
    """Classes have no order, so each node gives them values at random."""
    if params.n_classes > 2:
        value = draw(node.seed, LAST_CLASS_DRAW - to_int64(target)) & ((1 << TARGET_BITS) - 1)
    else:
        value = quantize(target, stats.low, fixed_point_scale(stats, TARGET_BITS))
    return value * weight_in(sample)


@inline_function
def size_in_stats(sample: int) -> int:
    return (weight_in(sample) << 32) | 1


@inline_function
def _mean(size: int, total: int) -> float:
    return signed_to_float(total) / to_float(weight_in(size))


@inline_function
def survey_categories(tallies: Array, binned: range, least_rows: int) -> CategorySummary:
    rare, frequent, low, high = (0, 0), (0, 0), math.inf, -math.inf
    for bin_index in binned:
        size, total = tallies[bin_index, 0], tallies[bin_index, 1]
        if row_in(size) < least_rows:
            rare = (rare[0] + size, rare[1] + total)
        else:
            frequent = (frequent[0] + size, frequent[1] + total)
            low, high = min(low, _mean(size, total)), max(high, _mean(size, total))
    return CategorySummary(rare, frequent, low, high)


@inline_function
def plan_ranking(
    random_splits: bool, node: Node, feature: int, survey: CategorySummary, least_rows: int
) -> CategoryOrder:
    """Either end of the ranks holds at least `least_rows`, and so does either side of a cut."""
    rare, frequent, low, high = survey
    if row_in(rare[0]) >= least_rows:
        rare_mean = _mean(rare[0], rare[1])
        low, high = min(low, rare_mean), max(high, rare_mean)
    else:
        rare_mean = min(max(_mean(frequent[0], frequent[1]), low), high) if frequent[0] else 0.0
    drawn_cut = draw_fraction(node.seed, FIRST_CUT_DRAW + feature) if random_splits else -1.0
    return CategoryOrder(least_rows, low, high - low, rare_mean, drawn_cut)


@inline_function
def rank_of(ranking: CategoryOrder, tallies: Array, bin_index: int) -> int:
    if bin_index == MISSING_BIN:
        return MISSING_BIN
    size, mean = tallies[bin_index, 0], ranking.rare_mean
    if row_in(size) >= ranking.least_rows:
        mean = _mean(size, tallies[bin_index, 1])
    place = (mean - ranking.low) / ranking.span
    if ranking.drawn_cut >= 0:
        return 1 + (place > ranking.drawn_cut)
    return 1 + to_int64(place * (MAX_RANK - 1))


@inline_function
def bitset_word(ranks: Array, bin_split: BinSplit, index: int) -> int:
    word = 0
    for category in range(64 * index, min(64 * index + 64, ranks.size - 1)):
        word |= (ranks[category + 1] <= bin_split.bin_threshold) << (category & 63)
    return word


@inline_function
def record_set_split(
    context: ForestContext,
    categories: CategoricalInfo,
    arena: Arena,
    node: Node,
    split: tuple[BinSplit, PartitionResult, float],
    ranks: Array,
) -> None:
    """As `record_split`, for a cut in `ranks[bin_index]`.

    Each side holds as many rows as the set has words, so the splits that share a shelf are that
    many slots apart, and a set's address follows from its split's.
    """
    bin_split, partition_result, gain = split
    record_split(
        context,
        arena,
        node,
        BinSplit(bin_split.feature, MAX_BIN, bin_split.missing_left),
        partition_result,
        gain,
    )
    slot, n_categories = node.start + partition_result.n_left, ranks.size - 1
    shelf, start = categories.shelves[bin_split.feature], slot & -shelf_words(n_categories)
    for index in range(bitset_words(n_categories)):
        arena.category_bitsets[shelf, start + index] = bitset_word(ranks, bin_split, index)
    arena.splits[slot].threshold = shelf * arena.category_bitsets.shape[1] + start
    arena.splits[slot].feature_flags |= IS_CATEGORICAL
