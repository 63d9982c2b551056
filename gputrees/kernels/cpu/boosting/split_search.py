"""Finding a node's best split in its histogram, eight candidates at a time."""

from typing import NamedTuple

import numpy as np
from numba import int64, uint64

from gputrees.kernels.cpu.boosting.feature_bundles import NARROW_BINS, UNSHARED, FeatureBundles
from gputrees.kernels.cpu.boosting.packing import Packing, count_in, node_pair, unpacked
from gputrees.kernels.cpu.boosting.sparse_columns import add_unlisted_feature, has_stored
from gputrees.kernels.cpu.simd import vector
from gputrees.kernels.cpu.simd.vector import WIDTH
from gputrees.kernels.host.memory import aligned
from gputrees.kernels.jit.decorators import inline_function, noinline_function
from gputrees.kernels.layout.arrays import Histogram, Int64Array, Record, UInt8Array
from gputrees.kernels.layout.boosting import BoostingContext, GradientSums
from gputrees.kernels.layout.forest import TreeParams
from gputrees.kernels.rules.boosting.categories import rank_categories
from gputrees.kernels.rules.boosting.gain import ParentStats, QuantizedParams, candidate_key
from gputrees.kernels.rules.categorical import MAX_RANK
from gputrees.kernels.rules.monotonic import direction_at
from gputrees.kernels.rules.primitives import ScalarOrVector, select
from gputrees.kernels.rules.split_key import MISSING_RIGHT, NO_SPLIT, candidate_id

_RANK_WORDS = (MAX_RANK + 1) // 64


class SearchScratch(NamedTuple):
    """Room to read one feature's histogram. The first index of each array is the thread's part."""

    unbundled: Histogram  # [part, plane, 2 * bin]: of a feature that is shared or unlisted
    category_stats: Int64Array  # [part, bin, 2]
    ranks: UInt8Array  # [part, bin]
    by_rank: Histogram  # [part, plane, 2 * rank]
    used_ranks: Int64Array  # [part, word]: a bit for each rank; then how many precede each word


def new_search_scratch(n_parts: int, n_planes: int, most_bins: int) -> SearchScratch:
    """For features of up to `most_bins` bins."""
    return SearchScratch(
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
    if bundle >= bundles.first_unlisted:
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
    scratch: SearchScratch,
    part: int,
) -> FeatureBins:
    """Take a feature out of its bundle, and merge its categories by rank, where either is due."""
    offsets = boost.forest.bin_edges.offsets
    first = bundles.first_bins[bundles.bundle_of[feature]]
    n_bins = offsets[feature + 1] - offsets[feature]
    if bundles.map_of[feature] != UNSHARED:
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
def unlisted_feature_bins(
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
    add_unlisted_feature(bundles.sparse_columns, feature, node_index, node, packing, pairs, out)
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
    """A run of rare categories, which share a rank, is summed in registers to avoid stalls."""
    rank, first, second = ranks[0], 0, 0
    for bin_index in range(ranks.size):
        if ranks[uint64(bin_index)] != rank:
            vector.add_pair(out, 2 * int64(rank), first, second)
            rank, first, second = ranks[uint64(bin_index)], 0, 0
        first += pairs[uint64(2 * bin_index)]
        second += pairs[uint64(2 * bin_index + 1)]
    vector.add_pair(out, 2 * int64(rank), first, second)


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


@noinline_function
def best_split(
    params: TreeParams,
    quantized: QuantizedParams,
    packing: Packing,
    parent: ParentStats,
    feature: int,
    direction: int,
    bins: FeatureBins,
) -> int:
    """The greatest split key among a feature's candidates, with missing values on either side."""
    pairs, hessian_plane = bins.histogram[0, 2 * bins.first :], bins.histogram[-1, 2 * bins.first :]
    n_missing, best = count_in(packing, pairs[1]), vector.broadcast(NO_SPLIT)
    for missing_right in range(2 if n_missing else 1):
        # Missing values have the first bin. To send them right, start from minus their sums.
        gradients = vector.broadcast(-pairs[0] * missing_right)
        words = vector.broadcast(-pairs[1] * missing_right)
        hessians = vector.broadcast(-hessian_plane[1] * missing_right)
        n_scanned, bin_indices = parent.count - n_missing * missing_right, vector.iota()
        for start in range(0, 2 * bins.n_bins, 2 * WIDTH):
            bin_gradients, bin_words = vector.load_pairs(pairs, start)
            occupied = bin_words != 0
            if vector.bitmask(occupied):
                gradients = _running_sums(gradients, bin_gradients)
                words = _running_sums(words, bin_words)
                if packing.histogram_planes == 1:
                    hessians = words >> packing.count_bits
                else:
                    hessians = _running_sums(hessians, vector.load_pairs(hessian_plane, start)[1])
                left = GradientSums(gradients, hessians, count_in(packing, words))
                candidates = (
                    candidate_id(params, feature, bin_indices) + missing_right * MISSING_RIGHT
                )
                directions = direction_at(direction, bin_indices)
                keys = candidate_key(quantized, parent, directions, left, candidates)
                best = max(best, select(occupied & (left.count != n_scanned), keys, NO_SPLIT))
            bin_indices += WIDTH
    return vector.reduce_max(best)


@inline_function
def _running_sums(before: ScalarOrVector, amounts: ScalarOrVector) -> ScalarOrVector:
    """Carry a prefix sum on from the last lane of `before`."""
    return vector.at(before, WIDTH - 1) + vector.prefix_sum(amounts)
