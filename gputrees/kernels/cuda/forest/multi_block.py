"""A level of nodes that each take many blocks, one for each chunk of rows: a kernel a step."""

from typing import NamedTuple

import numpy as np
from numba import int64, uint64

from gputrees.kernels.cuda.compiler import Kernel, cuda, device_function
from gputrees.kernels.cuda.forest.partition import bin_at, node_stats, open_children, partition
from gputrees.kernels.cuda.forest.queues import CHUNK_ROWS, CHUNKS, LARGE, Queues, enqueue, node_in
from gputrees.kernels.cuda.forest.splitter.categorical import (
    Ranked,
    clear_tallies,
    rank_categories,
    ranked_bin,
    tally_row,
)
from gputrees.kernels.cuda.forest.splitter.histogram import (
    HistogramLayout,
    add_row,
    best_split,
    counted_rows,
    merge_into,
    payload_of,
    plan_planes,
)
from gputrees.kernels.cuda.warp import LANES, MOST_WARPS, lane_id, warp_id, warp_max
from gputrees.kernels.layout.arrays import Array
from gputrees.kernels.layout.bins import MAX_BIN, MISSING_BIN, CategoricalInfo
from gputrees.kernels.layout.forest import Arena, ForestContext, Node, NodeStats
from gputrees.kernels.rules.categorical import MAX_RANK, may_rank
from gputrees.kernels.rules.forest_nodes import (
    REFUSED,
    accepted_gain,
    after_search,
    may_split,
    search_stop,
    weight_in,
)
from gputrees.kernels.rules.random import feature_at, random_bin_threshold
from gputrees.kernels.rules.split_key import NO_SPLIT, decode_split, feature_rank_in

MAX_GROUP = 32  # features whose histograms a block fills in one pass
_STAGED_BINS = 1024


class Summaries(NamedTuple):
    weights: Array  # [node], from 0
    extremes: Array  # [node, -low or high], from -inf


class Rankings(NamedTuple):
    categories: CategoricalInfo
    ranks: Array  # [node, drawn feature, code]
    lengths: Array  # [node, drawn feature]: of its ranks; 0 if the codes are searched as they are


@device_function
def _ranked(rankings: Rankings, index: int, drawn: int) -> Ranked:
    return Ranked(
        rankings.categories, rankings.ranks[index, drawn, : rankings.lengths[index, drawn]]
    )


@device_function
def _ranks_to_cut(
    context: ForestContext, rankings: Rankings, index: int, node: Node, key: int
) -> Ranked:
    categories, ranks = _ranked(
        rankings, index, feature_rank_in(context.params, key) - node.n_features_tried
    )
    return Ranked(
        categories,
        ranks[: 0 if decode_split(context, node, key).bin_threshold == MAX_BIN else ranks.size],
    )


@device_function
def _summary(summaries: Summaries, index: int) -> NodeStats:
    low, high = -summaries.extremes[index, 0], summaries.extremes[index, 1]
    return NodeStats(int64(summaries.weights[index]), low, high)


@device_function
def _chunk(queues: Queues, chunk: int) -> tuple[int, Node, int, int]:
    """The place of the chunk's node in the queue, that node, and the chunk's slots."""
    index, start = int64(queues.chunks[chunk, 0]), int64(queues.chunks[chunk, 1])
    node = node_in(queues, LARGE, index)
    return index, node, start, min(start + CHUNK_ROWS, node.stop)


@Kernel
def summarise_chunks(arena: Arena, queues: Queues, summaries: Summaries) -> None:
    if cuda.blockIdx.x < queues.counts[CHUNKS]:
        index, node, start, stop = _chunk(queues, cuda.blockIdx.x)
        stats = node_stats(arena, node, start, stop, None)
        if cuda.threadIdx.x == 0:
            cuda.atomic.add(summaries.weights, index, stats.weight)
            cuda.atomic.max(summaries.extremes, (index, 0), -stats.low)
            cuda.atomic.max(summaries.extremes, (index, 1), stats.high)


@Kernel
def tally_chunks(
    context: ForestContext,
    arena: Arena,
    queues: Queues,
    summaries: Summaries,
    categories: CategoricalInfo,
    tallies: Array,
) -> None:
    """A block for each chunk and drawn feature adds to `tallies[node, drawn feature]`."""
    params = context.params
    chunk, drawn = divmod(int64(cuda.blockIdx.x), params.max_features)
    if chunk >= queues.counts[CHUNKS]:
        return
    index, node, start, stop = _chunk(queues, chunk)
    feature = feature_at(context, node, min(node.n_features_tried + drawn, params.n_features - 1))
    if not may_rank(categories, node, feature):
        return
    # Few levels would make all blocks contend for the same few addresses.
    n_staged = categories.counts[feature] + 1 if categories.counts[feature] < _STAGED_BINS else 0
    staged = cuda.shared.array((_STAGED_BINS, 2), np.int64)
    binned = range(cuda.threadIdx.x, n_staged, cuda.blockDim.x)
    clear_tallies(staged, binned)
    cuda.syncthreads()
    stats, own = _summary(summaries, index), staged if n_staged else tallies[index, drawn]
    for slot in range(start + cuda.threadIdx.x, stop, cuda.blockDim.x):
        sample = arena.samples[node.depth & 1, slot]
        row = (sample, arena.targets[node.depth & 1, slot], bin_at(context, sample, feature))
        tally_row(params, node, stats, row, own)
    cuda.syncthreads()
    for bin_index in binned:
        for part in range(2):
            cuda.atomic.add(tallies, (index, drawn, bin_index, part), staged[bin_index, part])


@Kernel
def rank_nodes(context: ForestContext, queues: Queues, tallies: Array, rankings: Rankings) -> None:
    """A warp for each node and drawn feature."""
    params, (categories, ranks, lengths) = context.params, rankings
    index, drawn = divmod(int64(cuda.grid(1)) >> 5, params.max_features)
    if index >= lengths.shape[0]:
        return
    node = node_in(queues, LARGE, index)
    feature = feature_at(context, node, min(node.n_features_tried + drawn, params.n_features - 1))
    if may_rank(categories, node, feature):
        own = (tallies[index, drawn], ranks[index, drawn])
        lengths[index, drawn] = rank_categories(params, categories, node, feature, own[0], own[1])


@Kernel
def fill_histograms(
    context: ForestContext,
    arena: Arena,
    queues: Queues,
    summaries: Summaries,
    rankings: Rankings,
    histograms: Array,
    grouping: tuple[int, int, int],
) -> None:
    """Add a chunk to `histograms[node, drawn feature]` for a group of features.

    `grouping` gives the size of a group, their number, and whether one fits in shared memory.
    """
    group_size, n_groups, staged = grouping
    chunk, group = divmod(int64(cuda.blockIdx.x), n_groups)
    if chunk >= queues.counts[CHUNKS]:
        return
    index, node, start, stop = _chunk(queues, chunk)
    params, stats = context.params, _summary(summaries, index)
    first = group * group_size
    size = min(group_size, search_stop(params, node) - node.n_features_tried - first)
    if size <= 0 or not may_split(params, arena, node, stats):
        return
    planes = plan_planes(params, node, stats, 1 << params.bin_bits)
    features, cells = cuda.shared.array(MAX_GROUP, np.int32), cuda.shared.array(0, np.uint32)
    if cuda.threadIdx.x < size:
        features[cuda.threadIdx.x] = feature_at(
            context, node, node.n_features_tried + first + cuda.threadIdx.x
        )
    n_cells = histograms.shape[2]
    for cell in range(cuda.threadIdx.x, size * n_cells * staged, cuda.blockDim.x):
        cells[uint64(cell)] = 0
    cuda.syncthreads()
    samples, targets = arena.samples[node.depth & 1], arena.targets[node.depth & 1]
    for slot in range(start + cuda.threadIdx.x, stop, cuda.blockDim.x):
        sample = samples[uint64(slot)]
        weight = weight_in(sample)
        payload = payload_of(planes, targets[uint64(slot)], weight)
        for member in range(size):
            bin_index = bin_at(context, sample, features[member])
            if rankings.ranks.size:
                bin_index = ranked_bin(_ranked(rankings, index, first + member), bin_index)
            if staged:
                add_row(cells, planes, member * n_cells + bin_index, weight, payload)
            else:
                add_row(histograms[index, first + member], planes, bin_index, weight, payload)
    cuda.syncthreads()
    for member in range(size * staged):
        merge_into(histograms[index, first + member], planes, cells[member * n_cells :])


@Kernel
def find_splits(
    context: ForestContext,
    arena: Arena,
    queues: Queues,
    summaries: Summaries,
    rankings: Rankings,
    histograms: Array,
    keys: Array,
) -> None:
    """A warp for each node and drawn feature raises `keys[node]` to the feature's best."""
    params = context.params
    index, drawn = divmod(int64(cuda.grid(1)) >> 5, params.max_features)
    if index >= keys.size:
        return
    node, stats = node_in(queues, LARGE, index), _summary(summaries, index)
    slot = node.n_features_tried + drawn
    if slot >= params.n_features or not may_split(params, arena, node, stats):
        return
    planes = plan_planes(params, node, stats, 1 << params.bin_bits)
    feature, cells = feature_at(context, node, slot), histograms[index, drawn]
    n_bins = context.bin_edges.offsets[feature + 1] - context.bin_edges.offsets[feature]
    n_bins = MAX_RANK + 1 if rankings.lengths[index, drawn] else n_bins
    listed = cuda.shared.array((MOST_WARPS, 2), np.uint32)[warp_id(), : 2 * params.random_splits]
    if params.random_splits:
        least, most = _occupied_range(cells, planes, n_bins)
        listed[0], listed[1] = (
            MISSING_BIN,
            random_bin_threshold(context.bin_edges, node, feature, least, most),
        )
    key = best_split(params, cells, planes, slot, (n_bins, 0), listed)
    if lane_id() == 0:
        cuda.atomic.max(keys, index, key)


@device_function
def _occupied_range(cells: Array, planes: HistogramLayout, n_bins: int) -> tuple[int, int]:
    least, most = MAX_BIN, MISSING_BIN
    for bin_index in range(1 + lane_id(), n_bins, LANES):
        if counted_rows(cells, planes, bin_index):
            least, most = min(least, bin_index), bin_index
    return -warp_max(-least), warp_max(most)


@Kernel
def partition_chunks(
    context: ForestContext,
    arena: Arena,
    queues: Queues,
    summaries: Summaries,
    rankings: Rankings,
    keys: Array,
    counters: Array,
) -> None:
    if cuda.blockIdx.x < queues.counts[CHUNKS]:
        index, node, start, stop = _chunk(queues, cuda.blockIdx.x)
        key = keys[index]
        if accepted_gain(context.params, arena, node, _summary(summaries, index), key) != REFUSED:
            feature_flags = (
                decode_split(context, node, key),
                _ranks_to_cut(context, rankings, index, node, key),
            )
            partition(context, arena, node, feature_flags, (start, stop), counters[index])


@Kernel
def settle_nodes(
    context: ForestContext,
    arena: Arena,
    queues: Queues,
    opened: Queues,
    summaries: Summaries,
    rankings: Rankings,
    keys: Array,
    counters: Array,
) -> None:
    """Record each split, or reopen its node: for more features or, with none left, to close it."""
    index, params = int64(cuda.grid(1)), context.params
    if index >= keys.size:
        return
    node, stats, key = node_in(queues, LARGE, index), _summary(summaries, index), keys[index]
    gain = accepted_gain(params, arena, node, stats, key)
    if gain != REFUSED:
        ranked = _ranks_to_cut(context, rankings, index, node, key)
        open_children(
            context,
            arena,
            opened,
            (node, decode_split(context, node, key), gain),
            ranked,
            counters[index],
        )
    else:
        goes_on = key == NO_SPLIT and may_split(params, arena, node, stats)
        n_features_tried = search_stop(params, node) if goes_on else params.n_features
        enqueue(params, opened, after_search(node, n_features_tried, node.constant_features))
