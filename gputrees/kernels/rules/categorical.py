"""Splits on sets of categories.

A node ranks a feature's categories by their mean target, on a scale of 1 to 255, and the ranks
are then searched like any other bins. That needs no sort and suits every criterion. Means of few
rows would fit noise, so rare categories have one rank together, and small nodes do not rank.

`category_stats[bin_index]` holds a category's sums of `packed_size` and of `ordering_term`.
"""

import math
from typing import NamedTuple

from gputrees.kernels.jit.decorators import inline_function
from gputrees.kernels.layout.arrays import Int64Array, UInt8Array
from gputrees.kernels.layout.bins import MAX_BIN, MISSING_BIN, CategoricalInfo
from gputrees.kernels.layout.forest import Arena, ForestContext, Node, NodeStats, TreeParams
from gputrees.kernels.layout.trees import IS_CATEGORICAL
from gputrees.kernels.rules.criteria import TARGET_BITS, fixed_point_scale, quantize
from gputrees.kernels.rules.forest_nodes import record_split, row_in, weight_in
from gputrees.kernels.rules.primitives import ScalarOrVector, signed_to_float, to_float, to_int64
from gputrees.kernels.rules.random import (
    FIRST_SPLIT_COUNTER,
    LAST_CLASS_COUNTER,
    OUTPUT_COUNTER,
    random_bits,
    random_fraction,
)
from gputrees.kernels.rules.split_key import BinSplit, PartitionResult

MAX_RANK = 255
SIZE, SUM = range(2)  # the columns of `category_stats`
_MIN_CATEGORY_ROWS = 20
_MIN_ROWS_TO_RANK = 128


class CategorySummary(NamedTuple):
    """What some of a feature's categories add up to. Parts merge by sums, a min and a max."""

    rare_size: int
    rare_sum: int
    frequent_size: int
    frequent_sum: int
    low: float  # the extreme means of the frequent categories
    high: float


class CategoryOrder(NamedTuple):
    """How a node maps a category's mean to its rank."""

    min_rows: int  # of a category that is not rare
    low: float
    span: float  # not positive if the categories cannot be told apart
    rare_mean: float
    random_threshold: float  # for an extra tree, whose ranks are only 1 and 2; otherwise negative


@inline_function
def bitset_words(n_categories: ScalarOrVector) -> ScalarOrVector:
    """How many int64 hold a bit for each category."""
    return (n_categories + 63) >> 6


@inline_function
def padded_bitset_words(n_categories: int) -> int:
    """`bitset_words`, rounded up to a power of two."""
    words = 1
    while words < bitset_words(n_categories):
        words *= 2
    return words


def rows_needed_to_rank(n_rows: int) -> int:
    """The least rows of a node that ranks. The top of a tree does, however small the table is."""
    return max(min(_MIN_ROWS_TO_RANK, n_rows // 4), 2)


@inline_function
def may_rank(categories: CategoricalInfo, node: Node, feature: int) -> bool:
    """Whether the feature has categories to order, and the node the rows to order them by."""
    count = categories.counts[feature]
    return count > 2 and node.stop - node.start >= max(categories.min_rows_to_rank, count)


@inline_function
def min_category_rows(categories: CategoricalInfo, node: Node, feature: int) -> int:
    """The rows that a category needs for a rank to itself: fewer, if they are much of the node."""
    min_rows = min(_MIN_CATEGORY_ROWS, (node.stop - node.start) >> 4)
    return max(min_rows, padded_bitset_words(categories.counts[feature]))


@inline_function
def ordering_output(params: TreeParams, node: Node) -> int:
    """The output, chosen at random, by whose targets the node orders categories."""
    return to_int64(random_fraction(node.seed, OUTPUT_COUNTER) * params.n_outputs)


@inline_function
def ordering_term(
    params: TreeParams, node: Node, stats: NodeStats, sample: int, target: float
) -> int:
    """A row's weighted target. Classes have no order, so each node gives them random values."""
    if params.n_classes > 2:
        bits = random_bits(node.seed, LAST_CLASS_COUNTER - to_int64(target))
        value = bits & ((1 << TARGET_BITS) - 1)
    else:
        value = quantize(target, stats.low, fixed_point_scale(stats, TARGET_BITS))
    return value * weight_in(sample)


@inline_function
def packed_size(sample: int) -> int:
    """A row's weight << 32 | 1: one addition counts both."""
    return (weight_in(sample) << 32) | 1


@inline_function
def _mean(size: int, total: int) -> float:
    return signed_to_float(total) / to_float(weight_in(size))


@inline_function
def summarize_categories(category_stats: Int64Array, bins: range, min_rows: int) -> CategorySummary:
    """Add up the categories in `bins`. Those of fewer than `min_rows` are rare."""
    rare_size = rare_sum = frequent_size = frequent_sum = 0
    low, high = math.inf, -math.inf
    for bin_index in bins:
        size, total = category_stats[bin_index, SIZE], category_stats[bin_index, SUM]
        if row_in(size) < min_rows:
            rare_size, rare_sum = rare_size + size, rare_sum + total
        else:
            frequent_size, frequent_sum = frequent_size + size, frequent_sum + total
            low, high = min(low, _mean(size, total)), max(high, _mean(size, total))
    return CategorySummary(rare_size, rare_sum, frequent_size, frequent_sum, low, high)


@inline_function
def order_categories(
    random_splits: bool, node: Node, feature: int, summary: CategorySummary, min_rows: int
) -> CategoryOrder:
    """Scale the ranks so that either end, and so either side of a split, holds `min_rows`."""
    low, high, rare_mean = summary.low, summary.high, 0.0
    if row_in(summary.rare_size) >= min_rows:
        rare_mean = _mean(summary.rare_size, summary.rare_sum)
        low, high = min(low, rare_mean), max(high, rare_mean)
    elif summary.frequent_size:
        rare_mean = min(max(_mean(summary.frequent_size, summary.frequent_sum), low), high)
    threshold = random_fraction(node.seed, FIRST_SPLIT_COUNTER + feature) if random_splits else -1.0
    return CategoryOrder(min_rows, low, high - low, rare_mean, threshold)


@inline_function
def category_rank(order: CategoryOrder, category_stats: Int64Array, bin_index: int) -> int:
    """The bin that stands for a category while the node is searched."""
    if bin_index == MISSING_BIN:
        return MISSING_BIN
    size, mean = category_stats[bin_index, SIZE], order.rare_mean
    if row_in(size) >= order.min_rows:
        mean = _mean(size, category_stats[bin_index, SUM])
    fraction = (mean - order.low) / order.span
    if order.random_threshold >= 0:
        return 1 + (fraction > order.random_threshold)
    return 1 + to_int64(fraction * (MAX_RANK - 1))


@inline_function
def bitset_word(ranks: UInt8Array, bin_split: BinSplit, index: int) -> int:
    """Word `index` of the bitset of the categories that a split on `ranks[bin]` sends left."""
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
    ranks: UInt8Array,
) -> None:
    """As `record_split`, for a split on `ranks[bin]`.

    Each side holds as many rows as the bitset has words, so the splits of one bitset pool are that
    many positions apart, and a bitset's address follows from its split's.
    """
    without_threshold = BinSplit(bin_split.feature, MAX_BIN, bin_split.missing_left)
    record_split(context, arena, node, without_threshold, partition_result, gain)
    position, n_categories = node.start + partition_result.n_left, ranks.size - 1
    bitsets, pool = arena.category_bitsets, categories.bitset_pools[bin_split.feature]
    start = position & -padded_bitset_words(n_categories)
    for index in range(bitset_words(n_categories)):
        bitsets[pool, start + index] = bitset_word(ranks, bin_split, index)
    arena.splits[position].threshold = pool * bitsets.shape[1] + start
    arena.splits[position].feature_flags |= IS_CATEGORICAL
