"""Ranking a categorical column's categories in a node."""

from typing import NamedTuple

from numba import int64, uint64

from gputrees.kernels.cuda.compiler import cuda, device_function
from gputrees.kernels.cuda.warp import ALL_LANES, LANES, lane_id, warp_max, warp_sum
from gputrees.kernels.layout.arrays import Array
from gputrees.kernels.layout.bins import CategoricalInfo
from gputrees.kernels.layout.forest import Node, NodeStats, TreeParams
from gputrees.kernels.rules.categorical import (
    CategorySummary,
    category_rank,
    min_category_rows,
    order_categories,
    ordering_term,
    packed_size,
    summarize_categories,
)


class Ranked(NamedTuple):
    """How to read one feature in one node."""

    categories: CategoricalInfo
    ranks: Array  # [code]; empty if the codes are searched as they are


@device_function
def ranked_bin(ranked: Ranked | None, bin_index: int) -> int:
    if ranked is None:
        return bin_index
    return int64(ranked.ranks[uint64(bin_index)]) if ranked.ranks.size else bin_index


@device_function
def clear_tallies(tallies: Array, binned: range) -> None:
    for bin_index in binned:
        tallies[bin_index, 0] = tallies[bin_index, 1] = 0


@device_function
def tally_row(
    params: TreeParams, node: Node, stats: NodeStats, row: tuple[int, float, int], tallies: Array
) -> None:
    sample, target, bin_index = row
    cuda.atomic.add(tallies, (bin_index, 0), packed_size(sample))
    cuda.atomic.add(tallies, (bin_index, 1), ordering_term(params, node, stats, sample, target))


@device_function
def rank_categories(
    params: TreeParams,
    categories: CategoricalInfo,
    node: Node,
    feature: int,
    tallies: Array,
    ranks: Array,
) -> int:
    """A warp fills `ranks` and returns their number, or 0 if categories cannot be told apart."""
    n_bins, least_rows = (
        categories.counts[feature] + 1,
        min_category_rows(categories, node, feature),
    )
    part = summarize_categories(tallies, range(1 + lane_id(), n_bins, LANES), least_rows)
    survey = CategorySummary(
        warp_sum(part.rare_size),
        warp_sum(part.rare_sum),
        warp_sum(part.frequent_size),
        warp_sum(part.frequent_sum),
        -warp_max(-part.low),
        warp_max(part.high),
    )
    ranking = order_categories(params.random_splits, node, feature, survey, least_rows)
    n_ranks = n_bins if ranking.span > 0 else 0
    for bin_index in range(lane_id(), n_ranks, LANES):
        ranks[bin_index] = category_rank(ranking, tallies, bin_index)
    cuda.syncwarp(ALL_LANES)
    return n_ranks
