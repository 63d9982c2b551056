"""Reading one feature's bins from a node's histogram, in the order in which they are split."""

from typing import NamedTuple

import numpy as np
from numba import int64, uint64

from gputrees.kernels.cpu.boosting.feature_bundles import NARROW_BINS, UNBUNDLED, FeatureBundles
from gputrees.kernels.cpu.boosting.packing import Packing, count_in, node_pair, unpacked
from gputrees.kernels.cpu.boosting.sparse_columns import add_rare_feature, has_stored
from gputrees.kernels.cpu.simd import vector
from gputrees.kernels.cpu.simd.vector import WIDTH
from gputrees.kernels.host.memory import aligned
from gputrees.kernels.jit.decorators import inline_function
from gputrees.kernels.layout.arrays import Histogram, Int64Array, Record, UInt8Array
from gputrees.kernels.layout.boosting import BoostingContext
from gputrees.kernels.rules.boosting.categories import rank_categories
from gputrees.kernels.rules.categorical import MAX_RANK

_RANK_WORDS = (MAX_RANK + 1) // 64


class FeatureScratch(NamedTuple):
    """Room to read one feature's histogram. The first index of each array is the thread's part."""

    unbundled: Histogram  # [part, plane, 2 * bin]: of a feature that is bundled or rare
    category_stats: Int64Array  # [part, bin, 2]
    ranks: UInt8Array  # [part, bin]
    by_rank: Histogram  # [part, plane, 2 * rank]
    used_ranks: Int64Array  # [part, word]: a bit for each rank; then how many precede each word


def new_feature_scratch(n_parts: int, n_planes: int, most_bins: int) -> FeatureScratch:
    """Allocate room for features of up to `most_bins` bins."""
    return FeatureScratch(
        unbundled=aligned((n_parts, n_planes, 2 * most_bins), np.int64),
        category_stats=aligned((n_parts, most_bins, 2), np.int64),
        ranks=aligned((n_parts, most_bins), np.uint8),
        by_rank=aligned((n_parts, n_planes, 2 * NARROW_BINS), np.int64),
        used_ranks=aligned((n_parts, 2 * _RANK_WORDS), np.int64),
    )


class FeatureBins(NamedTuple):
    """Where one feature's bins lie, in the order in which they are split.

    They are followed by empty bins, up to a whole vector.
    """

    histogram: Histogram
    first: int
    n_bins: int
    n_ranked: int  # how many of the feature's bins were merged into ranks: all of them, or 0


@inline_function
def has_rows_outside_default_bin(
    bundles: FeatureBundles,
    bundle: int,
    packing: Packing,
    node_index: int,
    node: Record,
    histogram: Histogram,
    least: int,
) -> bool:
    """Whether `least` of a node's rows lie outside the bundle's default bin, if it has one."""
    if bundle >= bundles.first_rare:
        return has_stored(bundles.sparse_columns, bundles.features[bundle], node_index, least)
    default_bins = bundles.sparse_bins.default_bins
    if bundle >= default_bins.size:
        return True
    return node.count - count_in(packing, histogram[0, 2 * default_bins[bundle] + 1]) >= least


@inline_function
def feature_bins(
    boost: BoostingContext,
    bundles: FeatureBundles,
    packing: Packing,
    node: Record,
    feature: int,
    histogram: Histogram,
    scratch: FeatureScratch,
    part: int,
) -> FeatureBins:
    """Take a feature out of its bundle, and merge its categories by rank, where either is due."""
    offsets = boost.forest.bin_edges.offsets
    first = bundles.first_bins[bundles.bundle_of[feature]]
    n_bins = offsets[feature + 1] - offsets[feature]
    if bundles.map_of[feature] != UNBUNDLED:
        unbundled = scratch.unbundled[part]
        _clear(unbundled, n_bins)
        _unbundle(bundles, feature, packing, node, histogram, unbundled)
        histogram, first = unbundled, 0
    if boost.categories.counts[feature]:
        sums, ranks = unpacked(packing, histogram, first, n_bins), scratch.ranks[part]
        if rank_categories(boost, node, feature, sums, scratch.category_stats[part], ranks):
            by_rank, n_ranks = scratch.by_rank[part], MAX_RANK + 1
            if n_bins < n_ranks:
                n_ranks = _close_gaps(ranks[:n_bins], scratch.used_ranks[part])
            _clear(by_rank, n_ranks)
            for plane in range(len(histogram)):
                _merge_by_rank(histogram[plane, 2 * first :], ranks[:n_bins], by_rank[plane])
            return FeatureBins(by_rank, 0, n_ranks, n_bins)
    return FeatureBins(histogram, first, n_bins, 0)


@inline_function
def rare_feature_bins(
    bundles: FeatureBundles,
    packing: Packing,
    pairs: Int64Array,
    node_index: int,
    node: Record,
    feature: int,
    out: Histogram,
) -> FeatureBins:
    """Build, in `out`, the bins of a feature that has none in the node's histogram."""
    n_bins = bundles.n_bins[bundles.bundle_of[feature]]
    _clear(out, n_bins)
    add_rare_feature(bundles.sparse_columns, feature, node_index, node, packing, pairs, out)
    return FeatureBins(out, 0, n_bins, 0)


@inline_function
def _clear(histogram: Histogram, n_bins: int) -> None:
    for plane in range(len(histogram)):
        for start in range(0, 2 * (n_bins + WIDTH), WIDTH):
            vector.store(histogram[plane], start, vector.broadcast(0))


@inline_function
def _close_gaps(ranks: UInt8Array, used: Int64Array) -> int:
    """Number the ranks that occur from 0 on, so that a few take one vector. Returns how many."""
    for word in range(_RANK_WORDS):
        used[word] = 0
    for rank in ranks:
        used[rank >> 6] |= 1 << (int64(rank) & 63)
    n_used = 0
    for word in range(_RANK_WORDS):
        used[_RANK_WORDS + word] = n_used
        n_used += vector.count_bits(used[word])
    for bin_index in range(ranks.size):
        word, bit = int64(ranks[bin_index]) >> 6, int64(ranks[bin_index]) & 63
        ranks[bin_index] = used[_RANK_WORDS + word] + vector.count_bits(used[word] & ~(-1 << bit))
    return n_used


@inline_function
def _merge_by_rank(pairs: Histogram, ranks: UInt8Array, out: Histogram) -> None:
    for bin_index in range(ranks.size):
        gradient, word = pairs[uint64(2 * bin_index)], pairs[uint64(2 * bin_index + 1)]
        vector.add_pair(out, 2 * int64(ranks[uint64(bin_index)]), gradient, word)


@inline_function
def _unbundle(
    bundles: FeatureBundles,
    feature: int,
    packing: Packing,
    node: Record,
    histogram: Histogram,
    out: Histogram,
) -> None:
    """Add up a feature's bins from its bundle's. Its default bin takes what the others leave."""
    maps, index = bundles.maps, bundles.map_of[feature]
    to_feature_bin, order = maps.feature_bins[index], maps.nondefault_first[index]
    n_nondefault = maps.n_nondefault[index]
    for plane in range(len(histogram)):
        pairs = histogram[plane, 2 * bundles.first_bins[bundles.bundle_of[feature]] :]
        sums = out[plane]
        gradient, word = node_pair(packing, node, plane)
        target, first, second = to_feature_bin[order[0]], 0, 0
        # The last turn reaches the default bin, and so stores the sums of the bin before it.
        for position in range(n_nondefault + 1):
            bundle_bin = uint64(order[uint64(position)])
            if to_feature_bin[bundle_bin] != target:
                vector.add_pair(sums, 2 * int64(target), first, second)
                gradient, word = gradient - first, word - second
                target, first, second = to_feature_bin[bundle_bin], 0, 0
            first += pairs[uint64(2) * bundle_bin]
            second += pairs[uint64(2) * bundle_bin + uint64(1)]
        vector.add_pair(sums, 2 * int64(target), gradient, word)
