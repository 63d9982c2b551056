"""Ranking the categories of a level's nodes, before they are searched.

A node that ranks a feature has at least a row for each category, so its ranks can lie beside its
rows: at `ranks[drawn, start + bin]`, where `drawn` counts the features of the node's search.
"""

from typing import NamedTuple

import numpy as np
from numba import int32, uint32

from gputrees.kernels.cuda.compiler import cuda, device_function, kernel
from gputrees.kernels.cuda.forest.node_stats import (
    OpenNode,
    load_open_node,
    output_stats,
)
from gputrees.kernels.cuda.forest.queues import (
    CHUNK_ROWS,
    CHUNKS,
    Queues,
    RowRange,
    listed_rows,
    whole_node,
)
from gputrees.kernels.cuda.forest.rows import bin_at, output_at, sample_at
from gputrees.kernels.cuda.warp import ALL_LANES, LANES, lane_id, warp_max, warp_min, warp_sum
from gputrees.kernels.layout.arrays import Int64Array, UInt8Array
from gputrees.kernels.layout.forest import Arena, ForestContext, Node
from gputrees.kernels.layout.trees import NO_FEATURE
from gputrees.kernels.rules.categorical import (
    SIZE,
    SUM,
    CategorySummary,
    category_rank,
    may_rank,
    min_category_rows,
    order_categories,
    ordering_output,
    ordering_term,
    packed_size,
    summarize_categories,
)
from gputrees.kernels.rules.forest_nodes import may_split
from gputrees.kernels.rules.random import feature_at

UNRANKED = -1
_NO_RANK = 0  # for every category, where they cannot be told apart
_STAGED_BINS = 1024


class FeatureReader(NamedTuple):
    """How one node reads one feature."""

    feature: int
    ranks_row: int  # UNRANKED, if the bins are searched as they are


@device_function
def searches_once_a_level(context: ForestContext, node: Node) -> bool:
    """Whether earlier kernels prepare a node's features. Other nodes try more within one search."""
    n_rows = node.stop - node.start
    return n_rows > CHUNK_ROWS or n_rows >= context.categories.min_rows_to_rank


@device_function
def feature_reader(
    context: ForestContext, ranks: UInt8Array, node: Node, feature_rank: int, feature: int
) -> FeatureReader:
    """Look up whether `rank_categories` has ranked one of the node's features."""
    ranks_row = UNRANKED
    if ranks.size and may_rank(context.categories, node, feature):
        drawn = feature_rank - node.n_features_tried
        if ranks[drawn, node.start + 1] != _NO_RANK:
            ranks_row = drawn
    return FeatureReader(int32(feature), int32(ranks_row))


@device_function
def ranked_bin(ranks: UInt8Array, reader: FeatureReader, node_start: int, bin_index: int) -> int:
    """The rank that stands for a bin of a ranked feature."""
    rank = int32(ranks[uint32(reader.ranks_row), uint32(node_start + bin_index)])
    return int32(rank * min(bin_index, int32(1)))  # MISSING_BIN, which is 0, stays


@device_function
def _feature_to_rank(context: ForestContext, arena: Arena, parent: OpenNode, drawn: int) -> int:
    node, feature_rank = parent.node, parent.node.n_features_tried + drawn
    if feature_rank < context.params.n_features:
        feature = feature_at(context, node, feature_rank)
        if may_rank(context.categories, node, feature) and may_split(
            context.params, arena, node, parent.stats
        ):
            return feature
    return NO_FEATURE


@device_function
def _clear(category_stats: Int64Array, n_bins: int) -> None:
    for bin_index in range(cuda.threadIdx.x, n_bins, cuda.blockDim.x):
        category_stats[bin_index, SIZE] = category_stats[bin_index, SUM] = 0
    cuda.syncthreads()


@device_function
def _add_rows(
    context: ForestContext,
    arena: Arena,
    queues: Queues,
    parent: OpenNode,
    feature: int,
    part: RowRange,
    category_stats: Int64Array,
) -> None:
    """A block adds some rows to `category_stats[bin]`."""
    output = ordering_output(context.params, parent.node)
    stats = output_stats(queues, parent.entry, output)
    for index in range(int32(part.start + cuda.threadIdx.x), part.stop, cuda.blockDim.x):
        sample = sample_at(arena, index)
        target = output_at(context, arena, index, sample, output)
        term = ordering_term(context.params, parent.node, stats, sample, target)
        sums = category_stats[uint32(bin_at(context, sample, feature))]
        cuda.atomic.add(sums, SIZE, packed_size(sample))
        cuda.atomic.add(sums, SUM, term)
    cuda.syncthreads()


@kernel(resident_blocks=4)
def count_categories(
    context: ForestContext,
    arena: Arena,
    queues: Queues,
    first_entry: int,
    category_stats: Int64Array,
) -> None:
    """Block (chunk, drawn) adds to `category_stats[entry - first_entry, drawn, bin]`, if any."""
    chunk = listed_rows(queues, CHUNKS, cuda.blockIdx.x)
    index = chunk.entry - first_entry
    if not 0 <= index < category_stats.shape[0]:
        return
    parent = load_open_node(context.params, queues, chunk.entry)
    for drawn in range(cuda.blockIdx.y, context.params.max_features, cuda.gridDim.y):
        feature = _feature_to_rank(context, arena, parent, drawn)
        if feature == NO_FEATURE:
            continue
        totals, n_bins = category_stats[index, drawn], context.categories.counts[feature] + 1
        if n_bins > _STAGED_BINS:
            _add_rows(context, arena, queues, parent, feature, chunk, totals)
            continue
        # With few categories, all the blocks would contend for a few addresses.
        staged = cuda.shared.array((_STAGED_BINS, 2), np.int64)
        _clear(staged, n_bins)
        _add_rows(context, arena, queues, parent, feature, chunk, staged)
        for bin_index in range(cuda.threadIdx.x, n_bins, cuda.blockDim.x):
            cuda.atomic.add(totals[bin_index], SIZE, staged[bin_index, SIZE])
            cuda.atomic.add(totals[bin_index], SUM, staged[bin_index, SUM])


@kernel(threads=LANES, resident_blocks=16)
def rank_categories(
    context: ForestContext,
    arena: Arena,
    queues: Queues,
    ranks: UInt8Array,
    first_entry: int,
    stop_entry: int,
    category_stats: Int64Array,
    are_counted: bool,
) -> None:
    """Write `ranks[drawn, start + bin]` for the nodes from `first_entry` to `stop_entry`.

    A block is one warp. It works in `category_stats[blockIdx.x, drawn]`, which it fills unless the
    categories `are_counted`.
    """
    for entry in range(first_entry + cuda.blockIdx.x, stop_entry, cuda.gridDim.x):
        parent = load_open_node(context.params, queues, uint32(entry))
        node = parent.node
        for drawn in range(cuda.blockIdx.y, context.params.max_features, cuda.gridDim.y):
            feature = _feature_to_rank(context, arena, parent, drawn)
            if feature == NO_FEATURE:
                continue
            sums = category_stats[cuda.blockIdx.x, drawn]
            if not are_counted:
                _clear(sums, context.categories.counts[feature] + 1)
                _add_rows(
                    context, arena, queues, parent, feature, whole_node(queues, parent.entry), sums
                )
            _write_ranks(context, node, feature, sums, ranks[drawn, node.start :])
            cuda.syncwarp(ALL_LANES)


@device_function
def _write_ranks(
    context: ForestContext, node: Node, feature: int, category_stats: Int64Array, ranks: UInt8Array
) -> None:
    bins = range(1 + lane_id(), context.categories.counts[feature] + 1, LANES)
    min_rows = min_category_rows(context.categories, node, feature)
    part = summarize_categories(category_stats, bins, min_rows)
    summary = CategorySummary(
        warp_sum(part.rare_size),
        warp_sum(part.rare_sum),
        warp_sum(part.frequent_size),
        warp_sum(part.frequent_sum),
        warp_min(part.low),
        warp_max(part.high),
    )
    order = order_categories(context.params.random_splits, node, feature, summary, min_rows)
    for bin_index in bins:
        is_ordered = order.span > 0
        ranks[bin_index] = (
            category_rank(order, category_stats, bin_index) if is_ordered else _NO_RANK
        )
