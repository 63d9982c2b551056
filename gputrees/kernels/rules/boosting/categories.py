"""Ranking a feature's categories in a boosted node: `rules.categorical`, on gradients."""

from numba import uint64

from gputrees.kernels.jit.decorators import inline_function
from gputrees.kernels.layout.arrays import Int64Array, Record, UInt8Array
from gputrees.kernels.layout.boosting import BoostingContext, FeatureHistogram
from gputrees.kernels.rules.boosting.nodes import as_forest_node
from gputrees.kernels.rules.boosting.split_scan import sums_in
from gputrees.kernels.rules.categorical import (
    SIZE,
    SUM,
    CategoryOrder,
    CategorySummary,
    category_rank,
    may_rank,
    min_category_rows,
    order_categories,
    summarize_categories,
)
from gputrees.kernels.rules.forest_nodes import sample_of
from gputrees.kernels.rules.primitives import bit_length

_WEIGHT_BITS = 30  # to which a node's sum of hessians is cut, to serve as its weight


@inline_function
def may_rank_categories(boost: BoostingContext, node: Record, feature: int) -> bool:
    """Whether a node has enough rows to rank a feature's categories."""
    return may_rank(boost.categories, as_forest_node(node.seed, node.count), feature)


@inline_function
def _min_rows(boost: BoostingContext, node: Record, feature: int) -> int:
    """Each round would fit the same noise again, so many categories need more than in a forest."""
    in_forest = min_category_rows(boost.categories, as_forest_node(node.seed, node.count), feature)
    n_events = boost.categories.counts[feature] >> 4
    min_rows = max(in_forest, n_events * boost.newton.rows_per_event)
    return min(min_rows, boost.trusted_category_rows[feature])


@inline_function
def summarize_bins(
    boost: BoostingContext,
    node: Record,
    feature: int,
    histogram: FeatureHistogram,
    bins: range,
    stats: Int64Array,
) -> CategorySummary:
    """Write the category stats `stats[bin, 2]` of some bins, and summarize those."""
    shift = max(bit_length(node.hessian) - _WEIGHT_BITS, 0)
    for bin_index in bins:
        sums = sums_in(histogram, bin_index)
        weight = max(sums.hessian >> shift, min(sums.count, 1))  # rows never weigh 0
        bin_stats = stats[uint64(bin_index)]
        bin_stats[SIZE], bin_stats[SUM] = sample_of(sums.count, weight), sums.gradient
    return summarize_categories(stats, bins, _min_rows(boost, node, feature))


@inline_function
def order_of_categories(
    boost: BoostingContext, node: Record, feature: int, summary: CategorySummary
) -> CategoryOrder:
    """How a node orders a feature's categories, given the summary of them all."""
    forest_node = as_forest_node(node.seed, node.count)
    return order_categories(False, forest_node, feature, summary, _min_rows(boost, node, feature))


@inline_function
def rank_categories(
    boost: BoostingContext,
    node: Record,
    feature: int,
    histogram: FeatureHistogram,
    stats: Int64Array,
    ranks: UInt8Array,
) -> bool:
    """Write `ranks[bin]`, with `stats[bin, 2]` as scratch. False if the node does not rank them."""
    if not may_rank_categories(boost, node, feature):
        return False
    n_bins = boost.categories.counts[feature] + 1
    summary = summarize_bins(boost, node, feature, histogram, range(1, n_bins), stats)
    order = order_of_categories(boost, node, feature, summary)
    if not order.span > 0:
        return False
    for bin_index in range(n_bins):
        ranks[bin_index] = category_rank(order, stats, bin_index)
    return True
