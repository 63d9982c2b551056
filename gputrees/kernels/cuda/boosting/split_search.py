"""Finding the best split of each new node in its histogram."""

from typing import NamedTuple

import numpy as np
from numba import int64

from gputrees.kernels.cuda.boosting.feature_groups import FeatureGroups
from gputrees.kernels.cuda.boosting.state import (
    NOT_NEEDED,
    Nodes,
    RowState,
    Splits,
    SplitSearch,
    count_new_nodes,
    items_of_block,
    tree_of_block,
)
from gputrees.kernels.cuda.compiler import THREADS, Kernel, cuda, device_function, kernel
from gputrees.kernels.cuda.warp import (
    ALL_LANES,
    LANES,
    block_max,
    block_sum,
    lane_id,
    warp_id,
    warp_max,
)
from gputrees.kernels.layout.arrays import (
    BoolArray,
    Histogram,
    Int64Array,
    Record,
    RecordArray,
    UInt8Array,
)
from gputrees.kernels.layout.boosting import (
    CATEGORICAL_GAP,
    COUNT,
    GRADIENT,
    HESSIAN,
    BoostingContext,
    FeatureHistogram,
    GradientSums,
)
from gputrees.kernels.layout.trees import NO_FEATURE
from gputrees.kernels.rules.boosting.best_first import record_path_gain
from gputrees.kernels.rules.boosting.categories import (
    may_rank_categories,
    order_of_categories,
    summarize_bins,
)
from gputrees.kernels.rules.boosting.nodes import (
    bin_split_of_key,
    node_may_split,
    quantized_params_of,
)
from gputrees.kernels.rules.boosting.split_scan import (
    best_key_among,
    sum_bins,
    sum_left_side,
    write_split,
)
from gputrees.kernels.rules.categorical import (
    MAX_RANK,
    CategorySummary,
    bitset_word,
    bitset_words,
    category_rank,
)
from gputrees.kernels.rules.split_key import NO_SPLIT

N_RANKS = MAX_RANK + 1
_SCANNING_THREADS = 512
_SCANNING_WARPS = _SCANNING_THREADS // LANES


class Rankings(NamedTuple):
    """The ranks of the categories in each new node. A categorical feature has a *number*."""

    features: Int64Array  # [number]
    numbers: Int64Array  # [feature]
    first_bins: Int64Array  # [number]: its place in `stats` and `ranks`
    is_ranked: BoolArray  # [tree, new_node, number]
    stats: Int64Array  # [tree, new_node, bin, 2]
    ranks: UInt8Array  # [tree, new_node, bin]
    by_rank: Histogram  # [tree, new_node, gradient, hessian or count, number * N_RANKS + rank]


class Histograms(NamedTuple):
    """The pool of histograms, and how to find a feature in one."""

    pool: Histogram  # [tree, histogram, gradient, hessian or count, cell]
    groups: FeatureGroups
    rankings: Rankings


@device_function
def _strided(histogram: Histogram, first: int, n_bins: int, log_stride: int) -> FeatureHistogram:
    stop, stride = first + (n_bins << log_stride), 1 << log_stride
    gradients = histogram[GRADIENT][first:stop:stride]
    hessians = histogram[HESSIAN][first:stop:stride]
    return FeatureHistogram(gradients, hessians, histogram[COUNT][first:stop:stride], 0, -1)


@device_function
def _bins_of(
    boost: BoostingContext, histograms: Histograms, state: Record, new_node: int, feature: int
) -> FeatureHistogram:
    groups, offsets = histograms.groups, boost.forest.bin_edges.offsets
    group, place = divmod(groups.places[feature], LANES)
    histogram = histograms.pool[tree_of_block(), state.first_histogram + new_node]
    n_bins = offsets[feature + 1] - offsets[feature]
    return _strided(histogram, groups.first_cells[group] + place, n_bins, groups.log_widths[group])


@device_function
def _is_ranked(boost: BoostingContext, rankings: Rankings, new_node: int, feature: int) -> bool:
    if boost.categories.counts[feature] == 0:
        return False
    return rankings.is_ranked[tree_of_block(), new_node, rankings.numbers[feature]]


@device_function
def _bins_to_scan(
    boost: BoostingContext, histograms: Histograms, state: Record, new_node: int, feature: int
) -> FeatureHistogram:
    """A feature's bins, or its ranks if the node has ranked its categories."""
    rankings = histograms.rankings
    if _is_ranked(boost, rankings, new_node, feature):
        by_rank = rankings.by_rank[tree_of_block(), new_node]
        return _strided(by_rank, rankings.numbers[feature] * N_RANKS, N_RANKS, 0)
    return _bins_of(boost, histograms, state, new_node, feature)


@device_function
def _is_searched(boost: BoostingContext, search: SplitSearch, node: Record, new_node: int) -> bool:
    """A node that is too small to split may have a histogram for its sibling's sake."""
    has_histogram = search.sources[tree_of_block(), new_node] != NOT_NEEDED
    return has_histogram and node_may_split(boost.forest.params, node)


@device_function
def _is_sampled(search: SplitSearch, new_node: int, feature: int) -> bool:
    return search.sampled.size == 0 or search.sampled[tree_of_block(), new_node, feature]


@Kernel
def rank_categories(
    boost: BoostingContext,
    states: RecordArray,
    nodes: Nodes,
    search: SplitSearch,
    histograms: Histograms,
) -> None:
    """A block writes the `Rankings` of a new node and a categorical feature."""
    tree, rankings = tree_of_block(), histograms.rankings
    state = states[tree]
    for item in items_of_block(count_new_nodes(state) * rankings.features.size):
        new_node, number = divmod(item, rankings.features.size)
        node, feature = nodes.records[tree, state.first_new + new_node], rankings.features[number]
        if not (
            _is_searched(boost, search, node, new_node) and _is_sampled(search, new_node, feature)
        ):
            continue
        if not may_rank_categories(boost, node, feature):
            rankings.is_ranked[tree, new_node, number] = False
            continue
        sums = _bins_of(boost, histograms, state, new_node, feature)
        bins = range(cuda.threadIdx.x, sums.counts.size, THREADS)
        stats = rankings.stats[tree, new_node, rankings.first_bins[number] :]
        by_rank, first_rank = rankings.by_rank[tree, new_node], number * N_RANKS
        for rank in range(cuda.threadIdx.x, N_RANKS, THREADS):
            for kind in range(3):
                by_rank[kind, first_rank + rank] = 0
        categories_only = range(cuda.threadIdx.x + 1, sums.counts.size, THREADS)
        part = summarize_bins(boost, node, feature, sums, categories_only, stats)
        summary = CategorySummary(
            block_sum(part.rare_size),
            block_sum(part.rare_sum),
            block_sum(part.frequent_size),
            block_sum(part.frequent_sum),
            -block_max(-part.low),
            block_max(part.high),
        )
        order = order_of_categories(boost, node, feature, summary)
        rankings.is_ranked[tree, new_node, number] = order.span > 0
        if order.span > 0:
            ranks = rankings.ranks[tree, new_node, rankings.first_bins[number] :]
            for bin_index in bins:
                ranks[bin_index] = rank = category_rank(order, stats, bin_index)
                if sums.counts[bin_index]:
                    cell = first_rank + rank
                    cuda.atomic.add(by_rank, (GRADIENT, cell), sums.gradients[bin_index])
                    cuda.atomic.add(by_rank, (HESSIAN, cell), sums.hessians[bin_index])
                    cuda.atomic.add(by_rank, (COUNT, cell), sums.counts[bin_index])


@device_function
def _sum_of_earlier_runs(amount: int, log_width: int, warp_sums: Int64Array) -> int:
    """Over the lower threads of the block that have the same feature as this one."""
    width, total = 1 << log_width, amount
    for log_distance in range(log_width, 5):
        lower = cuda.shfl_up_sync(ALL_LANES, total, 1 << log_distance)
        if lane_id() >= 1 << log_distance:
            total += lower
    cuda.syncthreads()  # the last sum may still be reading
    warp_sums[warp_id(), lane_id()] = total
    cuda.syncthreads()
    last_lane = LANES - width + (lane_id() & (width - 1))
    for warp in range(warp_id()):
        total += warp_sums[warp, last_lane]
    return total - amount


@kernel(threads=_SCANNING_THREADS, resident_blocks=1)
def scan_histograms(
    boost: BoostingContext,
    rows: RowState,
    nodes: Nodes,
    search: SplitSearch,
    histograms: Histograms,
) -> None:
    """Raise `search.keys[tree, new_node]` to the key of the node's best split.

    A block takes a new node and a group of features, and a thread a run of one feature's bins.
    """
    tree, groups = tree_of_block(), histograms.groups
    state, n_groups = rows.states[tree], groups.log_widths.size
    warp_sums = cuda.shared.array((_SCANNING_WARPS, LANES), np.int64)
    for item in items_of_block(count_new_nodes(state) * n_groups):
        new_node, group = divmod(item, n_groups)
        node = nodes.records[tree, state.first_new + new_node]
        if not _is_searched(boost, search, node, new_node):
            continue
        log_width = groups.log_widths[group]
        feature = int64(groups.features[group, cuda.threadIdx.x & ((1 << log_width) - 1)])
        has_feature = feature != NO_FEATURE and _is_sampled(search, new_node, feature)
        if has_feature:
            sums = _bins_to_scan(boost, histograms, state, new_node, feature)
        else:
            sums = _strided(histograms.pool[tree, 0], 0, 0, 0)
        n_bins, n_runs = sums.counts.size, _SCANNING_THREADS >> log_width
        run_length = (n_bins + n_runs - 1) // n_runs
        first_bin = (cuda.threadIdx.x >> log_width) * run_length
        bins = range(first_bin, min(first_bin + run_length, n_bins))
        in_run = sum_bins(sums, bins)
        before = GradientSums(
            _sum_of_earlier_runs(in_run.gradient, log_width, warp_sums),
            _sum_of_earlier_runs(in_run.hessian, log_width, warp_sums),
            _sum_of_earlier_runs(in_run.count, log_width, warp_sums),
        )
        key = NO_SPLIT
        if in_run.count:
            quantized = quantized_params_of(boost, rows.gradient_bounds, tree)
            key = best_key_among(boost, quantized, node, feature, sums, bins, before)
        key = warp_max(key)
        if lane_id() == 0 and key != NO_SPLIT:
            cuda.atomic.max(search.keys, (tree, new_node), key)


@Kernel
def record_splits(
    boost: BoostingContext,
    states: RecordArray,
    nodes: Nodes,
    splits: Splits,
    search: SplitSearch,
    histograms: Histograms,
) -> None:
    """A block writes the split that `search.keys[tree, new_node]` names to the node's record."""
    tree, rankings = tree_of_block(), histograms.rankings
    state = states[tree]
    for new_node in items_of_block(count_new_nodes(state)):
        key, index = search.keys[tree, new_node], state.first_new + new_node
        if key == NO_SPLIT:
            continue
        node, bin_split = nodes.records[tree, index], bin_split_of_key(boost.forest.params, key)
        feature = bin_split.feature
        sums = _bins_to_scan(boost, histograms, state, new_node, feature)
        part, gap = sum_left_side(
            bin_split, sums, range(cuda.threadIdx.x, sums.counts.size, THREADS)
        )
        left = GradientSums(
            block_sum(part.gradient), block_sum(part.hessian), block_sum(part.count)
        )
        gap = -block_max(-gap)
        if cuda.threadIdx.x == 0:
            is_ranked = _is_ranked(boost, rankings, new_node, feature)
            write_split(boost.forest.params, node, key, sums, left, gap, is_ranked)
            record_path_gain(nodes.records[tree], nodes.orders[tree], index)
        cuda.syncthreads()
        if node.gap == CATEGORICAL_GAP:
            n_categories = boost.categories.counts[feature]
            first_bin = rankings.first_bins[rankings.numbers[feature]]
            ranks = rankings.ranks[tree, new_node, first_bin : first_bin + n_categories + 1]
            for word in range(cuda.threadIdx.x, bitset_words(n_categories), THREADS):
                splits.category_bitsets[tree, index, word] = bitset_word(ranks, bin_split, word)
