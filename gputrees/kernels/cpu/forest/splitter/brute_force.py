"""Split search without a histogram: a feature in each lane, and a pass over the rows a threshold.

A small node tries each row's bin as the threshold. An extra tree's node, of any size, tries one
random threshold.
"""

from gputrees.kernels.cpu.forest.node_rows import NodeContext, NodeRows
from gputrees.kernels.cpu.forest.scratch import Scratch
from gputrees.kernels.cpu.forest.splitter.packed_sums import (
    SumLayout,
    best_candidate,
    row_sum_in_word,
)
from gputrees.kernels.cpu.forest.splitter.result import SearchResult
from gputrees.kernels.cpu.simd import vector
from gputrees.kernels.cpu.simd.vector import WIDTH, Vector
from gputrees.kernels.jit.decorators import inline_function, noinline_function
from gputrees.kernels.layout.arrays import UInt16Array
from gputrees.kernels.layout.bins import MAX_BIN, MISSING_BIN, BinEdges
from gputrees.kernels.layout.forest import ForestContext, Node, TreeParams
from gputrees.kernels.rules.forest_nodes import row_in
from gputrees.kernels.rules.primitives import select
from gputrees.kernels.rules.random import random_bin_threshold, widen_range
from gputrees.kernels.rules.split_key import MISSING_RIGHT, NO_SPLIT, candidate_id


@inline_function
def find_split_brute_force(
    context: ForestContext, scratch: Scratch, current: NodeContext, layout: SumLayout, listed: range
) -> SearchResult:
    """The best split among `scratch.features[listed]`."""
    (node, rows, _), params, row_bins = current, context.params, scratch.row_bins
    best, constant_features = NO_SPLIT, vector.broadcast(0)
    for first in range(listed.start, listed.stop, WIDTH):
        if scratch.stop[0]:
            break
        # Spare lanes repeat the first feature, and so its keys.
        inside, all_ranks = vector.iota() < listed.stop - first, scratch.feature_ranks
        features = select(inside, vector.load(scratch.features, first), scratch.features[first])
        ranks = select(inside, vector.load(all_ranks, first), all_ranks[first])
        low, high = _gather_bins(rows, features, row_bins)
        constant_features |= select((low == high) & (features < 64), 1 << (features & 63), 0)
        has_missing = vector.bitmask(low == MISSING_BIN) != 0

        if params.random_splits:
            thresholds = _random_thresholds(context.bin_edges, node, features, high, row_bins)
            count = 2 * WIDTH if has_missing else WIDTH
            for start in range(0, count, WIDTH):
                _sum_left(thresholds, layout, scratch, start)
                vector.store(scratch.candidate_ids, start, candidate_id(params, ranks, thresholds))
                thresholds = vector.broadcast(MISSING_BIN)  # next, the missing values alone
        else:
            count = rows.n_rows * WIDTH
            _try_each_row(params, ranks, layout, scratch)
        if has_missing:
            _repeat_with_missing_right(candidate_id(params, ranks, high), layout, scratch, count)
            count *= 2
        best = max(best, best_candidate(params, layout, scratch, count))
    return SearchResult(best, vector.reduce_or(constant_features))


@inline_function
def _gather_bins(rows: NodeRows, features: Vector, row_bins: UInt16Array) -> tuple[Vector, Vector]:
    """Fill `row_bins[position, lane]`, and return each lane's least and greatest bin."""
    feature_starts = features * rows.feature_step
    low, high = vector.broadcast(MAX_BIN), vector.broadcast(MISSING_BIN)
    for position in range(rows.n_rows):
        row_start = row_in(rows.samples[position]) * rows.row_step
        bins = vector.gather(rows.bins, row_start, feature_starts)
        vector.store(row_bins, position * WIDTH, bins)
        low, high = min(low, bins), max(high, bins)
    return low, high


@inline_function
def _try_each_row(params: TreeParams, ranks: Vector, layout: SumLayout, scratch: Scratch) -> None:
    """Write a candidate for each row and lane, four rows a pass: short loops are slow to leave."""
    row_bins = scratch.row_bins
    for word in range(layout.n_words):
        for start in range(0, layout.n_rows * WIDTH, 4 * WIDTH):
            starts = (start, start + WIDTH, start + 2 * WIDTH, start + 3 * WIDTH)
            thresholds = (
                vector.load(row_bins, starts[0]),
                vector.load(row_bins, starts[1]),
                vector.load(row_bins, starts[2]),
                vector.load(row_bins, starts[3]),
            )
            left_0 = left_1 = left_2 = left_3 = vector.broadcast(0)
            for position in range(layout.n_rows):
                bins = vector.load(row_bins, position * WIDTH)
                row_sum = row_sum_in_word(layout, scratch, position, word)
                left_0 += select(bins <= thresholds[0], row_sum, 0)
                left_1 += select(bins <= thresholds[1], row_sum, 0)
                left_2 += select(bins <= thresholds[2], row_sum, 0)
                left_3 += select(bins <= thresholds[3], row_sum, 0)
            left_sums = (left_0, left_1, left_2, left_3)
            for index in range(4):
                ids = candidate_id(params, ranks, thresholds[index])
                vector.store(scratch.left_sums[word], starts[index], left_sums[index])
                vector.store(scratch.candidate_ids, starts[index], ids)


@noinline_function
def _random_thresholds(
    bin_edges: BinEdges, node: Node, features: Vector, high: Vector, row_bins: UInt16Array
) -> Vector:
    low = high
    for position in range(node.stop - node.start):
        low, high = widen_range(low, high, vector.load(row_bins, position * WIDTH))
    thresholds = high
    for lane in range(WIDTH):
        feature = vector.at(features, lane)
        if lane and feature == vector.at(features, 0):  # the spare lanes begin
            break
        low_bin, high_bin = vector.at(low, lane), vector.at(high, lane)
        threshold = random_bin_threshold(bin_edges, node, feature, low_bin, high_bin)
        thresholds = select(features == feature, threshold, thresholds)
    return thresholds


@inline_function
def _sum_left(thresholds: Vector, layout: SumLayout, scratch: Scratch, candidate: int) -> None:
    """Write, from `left_sums[:, candidate]` on, the sums of the rows up to each threshold."""
    for word in range(layout.n_words):
        left = vector.broadcast(0)
        for position in range(layout.n_rows):
            bins = vector.load(scratch.row_bins, position * WIDTH)
            left += select(bins <= thresholds, row_sum_in_word(layout, scratch, position, word), 0)
        vector.store(scratch.left_sums[word], candidate, left)


@inline_function
def _repeat_with_missing_right(
    last_ids: Vector, layout: SumLayout, scratch: Scratch, count: int
) -> None:
    """Append the `count` candidates again, with missing values on the right.

    Those from `last_ids` on would leave missing values alone there, and get an empty left side.
    """
    _sum_left(vector.broadcast(MISSING_BIN), layout, scratch, count)
    for word in range(layout.n_words):
        left_sums = scratch.left_sums[word]
        missing = vector.load(left_sums, count)
        for start in range(0, count, WIDTH):
            ids = vector.load(scratch.candidate_ids, start)
            moved = select(ids < last_ids, vector.load(left_sums, start) - missing, 0)
            vector.store(left_sums, count + start, moved)
            vector.store(scratch.candidate_ids, count + start, ids + MISSING_RIGHT)
