"""Searching a level of boosted nodes, one cell at a time, from their whole histograms."""

from typing import Any, NamedTuple

import numpy as np

from gputrees.kernels.jit.decorators import inline_function
from gputrees.kernels.layout.arrays import Array
from gputrees.kernels.layout.boosting import BoostingContext
from gputrees.kernels.rules.boosting.gain import (
    QuantizedParams,
    cut_key,
    parent_stats_of,
    quantize_params,
)
from gputrees.kernels.rules.boosting.nodes import node_may_split, rank_pairs, record_best_split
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
    histograms: Array  # [node, cell]: each feature's pairs are at twice its `BinEdges.offsets`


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
def _cells_to_scan(
    boost: BoostingContext,
    quantized: QuantizedParams,
    level: LevelState,
    category_scratches: BatchCategoryScratch,
    index: int,
    feature: int,
) -> tuple[Array, Array]:
    offsets = boost.context.bin_edges.offsets
    number = category_scratches.places[feature, 0]
    first = category_scratches.places[feature, 1]
    cells = level.histograms[index, 2 * offsets[feature] : 2 * offsets[feature + 1]]
    ranks = category_scratches.ranks[index, first : first + (cells.size >> 1)]
    if boost.categories.counts[feature]:
        room = (
            category_scratches.tallies[index, first:],
            ranks,
            category_scratches.merged[index, number],
        )
        if rank_pairs(boost.categories, quantized, (level.nodes[index], feature), cells, room):
            return category_scratches.merged[index, number], ranks
    return cells, ranks[:0]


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
    if not (level.drawn[index, feature] and node_may_split(params, quantized, node)):
        return best
    cells = _cells_to_scan(boost, quantized, level, category_scratches, index, feature)[0]
    parent_stats = parent_stats_of(quantized, node)
    for missing_right in range(2 if cells[1] else 1):
        gradient, hessian = -cells[0] * missing_right, -cells[1] * missing_right
        for bin_index in range(cells.size >> 1):
            gradient, hessian = gradient + cells[2 * bin_index], hessian + cells[2 * bin_index + 1]
            if (
                cells[2 * bin_index + 1]
                and hessian != parent_stats.hessian - cells[1] * missing_right
            ):
                direction = direction_at(boost.context.monotonic_cst[feature], bin_index)
                tag = candidate_id(params, feature, bin_index) + missing_right * MISSING_RIGHT
                best = max(
                    best, cut_key(quantized, parent_stats, direction, (gradient, hessian), tag)
                )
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
        params, quantized = (
            boost.context.params,
            quantized_params_of(boost, gradient_bounds, level.links[index, TREE]),
        )
        cells, ranks = _cells_to_scan(
            boost, quantized, level, category_scratches, index, feature_rank_in(params, key)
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
        places, tallies, ranks, xp.empty((n_nodes, n_ranked, 2 * (MAX_RANK + 1)), np.int64)
    )
