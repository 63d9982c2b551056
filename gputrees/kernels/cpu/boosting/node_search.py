"""Completing a node's histogram for one part's bundles, and finding the best split in them."""

import math

from gputrees.kernels.cpu.boosting.feature_bins import (
    feature_bins,
    has_rows_outside_default_bin,
    rare_feature_bins,
)
from gputrees.kernels.cpu.boosting.gain_bounds import BoundScales, bound_gains, bound_scales
from gputrees.kernels.cpu.boosting.histogram import add_histogram, subtract_histogram
from gputrees.kernels.cpu.boosting.packing import unpacked
from gputrees.kernels.cpu.boosting.split_search import best_split
from gputrees.kernels.cpu.boosting.workspace import LARGER, RoundContext
from gputrees.kernels.cpu.simd.vector import WIDTH
from gputrees.kernels.jit.decorators import inline_function, noinline_function
from gputrees.kernels.layout.arrays import Int64Array
from gputrees.kernels.rules.boosting.gain import (
    ParentStats,
    QuantizedParams,
    has_hessian_to_split,
    parent_stats_of,
)
from gputrees.kernels.rules.boosting.nodes import node_may_split
from gputrees.kernels.rules.boosting.split_scan import record_best_split
from gputrees.kernels.rules.split_key import NO_SPLIT, score_in

_SEARCHES_PER_BOUND = 3  # a pass that bounds eight features costs as much as so many searches
_SEARCH_OVERHEAD = 24  # in bins


@inline_function
def may_split(context: RoundContext, quantized: QuantizedParams, index: int) -> bool:
    """Whether a node needs a histogram and a search."""
    node = context.tree.nodes[index]
    is_allowed = node_may_split(context.boost.forest.params, node)
    return is_allowed and has_hessian_to_split(quantized, node)


@inline_function
def search_node(context: RoundContext, quantized: QuantizedParams, part: int, sibling: int) -> None:
    """Write `best_splits[part, sibling]`. The SMALLER sibling must come first.

    A bundle is searched or bounded as soon as it is complete, while its bins are in the cache.
    """
    workspace, bundles, packing = context.workspace, context.bundles, context.packing
    command, best = workspace.command[0], workspace.best_splits[part, sibling]
    index = command.larger if sibling == LARGER else command.smaller
    best.key, is_searched = NO_SPLIT, may_split(context, quantized, index)
    if sibling == LARGER and not is_searched:
        return
    node = context.tree.nodes[index]
    histogram = workspace.histograms[workspace.histogram_ids[index]]
    of_smaller = workspace.histograms[workspace.histogram_ids[command.smaller]]
    parent, bounded, n_bounded = parent_stats_of(quantized, node), workspace.bounded[part], 0
    scales = bound_scales(quantized, packing, context.boost.newton.gradient_bits, parent)
    for entry in range(workspace.first_bundles[part], workspace.first_bundles[part + 1]):
        bundle = workspace.search_order[entry]
        if sibling == LARGER:
            subtract_histogram(bundles, bundle, of_smaller, histogram)
        elif command.builds_by_rows:
            for other in range(len(workspace.part_histograms)):
                add_histogram(bundles, bundle, workspace.part_histograms[other], histogram)
        if not is_searched or not has_rows_outside_default_bin(
            bundles, bundle, packing, index, node, histogram, quantized.min_rows
        ):
            continue
        for position in range(bundles.first_features[bundle], bundles.first_features[bundle + 1]):
            feature = bundles.features[position]
            if not context.tree.sampled[index, feature]:
                continue
            if not workspace.may_bound[bundle]:
                _search_feature(context, quantized, parent, part, sibling, index, feature)
                continue
            bounded[n_bounded] = feature
            n_bounded += 1
            if n_bounded % WIDTH == 0:
                _bound_last(context, scales, part, index, n_bounded)
    if n_bounded % WIDTH:
        _bound_last(context, scales, part, index, n_bounded)
    _search_bounded(context, quantized, parent, part, sibling, index, bounded[:n_bounded])


@inline_function
def _search_bounded(
    context: RoundContext,
    quantized: QuantizedParams,
    parent: ParentStats,
    part: int,
    sibling: int,
    index: int,
    bounded: Int64Array,
) -> None:
    """Search the features whose bounds reach the best gain so far. A bound of NaN does."""
    bounds, best = context.workspace.gain_bounds[part], context.workspace.best_splits[part, sibling]
    highest = 0
    for position in range(bounded.size):
        highest = position if bounds[position] > bounds[highest] else highest
    if highest:  # it goes first, as it most likely rules out the others
        bounds[0], bounds[highest] = bounds[highest], bounds[0]
        bounded[0], bounded[highest] = bounded[highest], bounded[0]
    for position in range(bounded.size):
        if not bounds[position] < max(score_in(best.key), parent.least_gain):
            _search_feature(context, quantized, parent, part, sibling, index, bounded[position])


@noinline_function
def _bound_last(
    context: RoundContext, scales: BoundScales, part: int, index: int, n_bounded: int
) -> None:
    """Write `gain_bounds[part]` for up to eight features at the end of `bounded[part]`."""
    workspace, bundles = context.workspace, context.bundles
    starts, n_bins = workspace.lane_starts[part], workspace.lane_bins[part]
    first, most_bins, search_cost = (n_bounded - 1) & -WIDTH, 0, 0
    for lane in range(WIDTH):
        bundle = bundles.bundle_of[workspace.bounded[part, min(first + lane, n_bounded - 1)]]
        starts[lane], n_bins[lane] = 2 * bundles.first_bins[bundle], bundles.n_bins[bundle]
        most_bins = max(most_bins, n_bins[lane])
        if first + lane < n_bounded:
            search_cost += n_bins[lane] + _SEARCH_OVERHEAD
    out = workspace.gain_bounds[part, first:]
    if search_cost < _SEARCHES_PER_BOUND * most_bins:
        for lane in range(WIDTH):
            out[lane] = math.inf
        return
    counts = context.boost.forest.params.min_samples_leaf, context.tree.nodes[index].count
    pairs = workspace.histograms[workspace.histogram_ids[index]][0]
    bound_gains(scales, context.packing, counts, pairs, starts, n_bins, out)


@noinline_function
def _search_feature(
    context: RoundContext,
    quantized: QuantizedParams,
    parent: ParentStats,
    part: int,
    sibling: int,
    index: int,
    feature: int,
) -> None:
    """Record a feature's best split in `best_splits[part, sibling]`, if it is the best so far."""
    boost, bundles, packing = context.boost, context.bundles, context.packing
    workspace, params, node = context.workspace, boost.forest.params, context.tree.nodes[index]
    scratch, best = workspace.scratch, workspace.best_splits[part, sibling]
    if bundles.bundle_of[feature] >= bundles.first_rare:
        out = scratch.unbundled[part]
        bins = rare_feature_bins(bundles, packing, workspace.pairs, index, node, feature, out)
    else:
        histogram = workspace.histograms[workspace.histogram_ids[index]]
        bins = feature_bins(boost, bundles, packing, node, feature, histogram, scratch, part)
    direction = boost.forest.monotonic_cst[feature]
    key = best_split(params, quantized, packing, parent, feature, direction, bins)
    if key > best.key:
        sums = unpacked(packing, bins.histogram, bins.first, bins.n_bins)
        ranks, bitset = scratch.ranks[part, : bins.n_ranked], workspace.best_bitsets[part, sibling]
        record_best_split(params, best, key, sums, ranks, bitset)
