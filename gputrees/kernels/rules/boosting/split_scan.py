"""Searching a level of boosted nodes, one cell at a time, from their whole histograms."""

from typing import Any, NamedTuple

import numpy as np

from gputrees.kernels.jit.decorators import inline_function
from gputrees.kernels.layout.arrays import Array
from gputrees.kernels.layout.boosting import BoostingContext, FeatureHistogram, GradientSums
from gputrees.kernels.rules.boosting.gain import (
    QuantizedParams,
    candidate_key,
    parent_stats_of,
    quantize_params,
)
from gputrees.kernels.rules.boosting.nodes import (
    node_may_split,
    rank_categories,
    record_best_split,
    sums_in,
)
from gputrees.kernels.rules.categorical import MAX_RANK
from gputrees.kernels.rules.monotonic import direction_at
from gputrees.kernels.rules.split_key import MISSING_RIGHT, NO_SPLIT, candidate_id, feature_rank_in

# A node's tree in the round; and its parent in the level before, and its sibling, if its histogram
# is their difference, or else -1.
TREE, PARENT, SIBLING = range(3)


class LevelState(NamedTuple):
    nodes: Array
    drawn: Array
    category_bitsets: Array
    links: Array
    histograms: Array  # [node, 3 * bin]: a feature's sums start at 3 times its `BinEdges.offsets`


class BatchCategoryScratch(NamedTuple):
    """Room to rank each categorical feature of each node."""

    places: Array  # [feature]: its number among the categorical ones, and its first tally
    tallies: Array  # [node, tally]
    ranks: Array
    merged: Array  # [node, categorical feature]


@inline_function
def quantized_params_of(
    boost: BoostingContext, gradient_bounds: Array, tree: int
) -> QuantizedParams:
    return quantize_params(boost, gradient_bounds[tree, 0], gradient_bounds[tree, 1])


@inline_function
def _view(words: Array) -> FeatureHistogram:
    return FeatureHistogram(words[0::3], words[1::3], words[2::3], 0, -1)


@inline_function
def _cells_to_scan(
    boost: BoostingContext,
    level: LevelState,
    category_scratches: BatchCategoryScratch,
    index: int,
    feature: int,
) -> tuple[FeatureHistogram, Array]:
    offsets = boost.context.bin_edges.offsets
    number = category_scratches.places[feature, 0]
    first = category_scratches.places[feature, 1]
    words = level.histograms[index, 3 * offsets[feature] : 3 * offsets[feature + 1]]
    ranks = category_scratches.ranks[index, first : first + offsets[feature + 1] - offsets[feature]]
    if boost.categories.counts[feature]:
        node, tallies = level.nodes[index], category_scratches.tallies[index, first:]
        if rank_categories(boost, node, feature, _view(words), tallies, ranks):
            merged = category_scratches.merged[index, number]
            for word in range(merged.size):
                merged[word] = 0
            for word in range(words.size):
                merged[3 * ranks[word // 3] + word % 3] += words[word]
            return _view(merged), ranks
    return _view(words), ranks[:0]


@inline_function
def best_key(
    boost: BoostingContext,
    gradient_bounds: Array,
    level: LevelState,
    category_scratches: BatchCategoryScratch,
    index: int,
    feature: int,
) -> int:
    quantized, node = (
        quantized_params_of(boost, gradient_bounds, level.links[index, TREE]),
        level.nodes[index],
    )
    params, best = boost.context.params, NO_SPLIT
    if not (level.drawn[index, feature] and node_may_split(params, node)):
        return best
    histogram = _cells_to_scan(boost, level, category_scratches, index, feature)[0]
    parent_stats, missing = parent_stats_of(quantized, node), sums_in(histogram, 0)
    for missing_right in range(2 if missing.count else 1):
        gradient, hessian = -missing.gradient * missing_right, -missing.hessian * missing_right
        count = -missing.count * missing_right
        for bin_index in range(histogram.counts.size):
            sums = sums_in(histogram, bin_index)
            gradient, hessian, count = (
                gradient + sums.gradient,
                hessian + sums.hessian,
                count + sums.count,
            )
            if sums.count and count != node.count - missing.count * missing_right:
                direction = direction_at(boost.context.monotonic_cst[feature], bin_index)
                tag = candidate_id(params, feature, bin_index) + missing_right * MISSING_RIGHT
                left = GradientSums(gradient, hessian, count)
                best = max(best, candidate_key(quantized, parent_stats, direction, left, tag))
    return best


@inline_function
def offer_key(
    boost: BoostingContext,
    gradient_bounds: Array,
    level: LevelState,
    category_scratches: BatchCategoryScratch,
    index: int,
    key: int,
) -> None:
    if key != NO_SPLIT:
        params = boost.context.params
        cells, ranks = _cells_to_scan(
            boost, level, category_scratches, index, feature_rank_in(params, key)
        )
        record_best_split(
            params, level.nodes[index], key, cells, ranks, level.category_bitsets[index]
        )


def category_offsets(boost: BoostingContext) -> Array:
    counts = boost.categories.counts
    return np.cumsum([[0, 0], *np.c_[counts > 0, counts + (counts > 0)]], axis=0)


def new_category_scratch(
    xp: Any, places: Array, totals: Array, n_nodes: int
) -> BatchCategoryScratch:
    n_ranked, n_tallies = map(int, totals)
    tallies = xp.empty((n_nodes, n_tallies, 2), np.int64)
    ranks = xp.empty((n_nodes, n_tallies), np.uint8)
    return BatchCategoryScratch(
        places, tallies, ranks, xp.empty((n_nodes, n_ranked, 3 * (MAX_RANK + 1)), np.int64)
    )
