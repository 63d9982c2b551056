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
    frequent_rows,
    ordering_amount,
    plan_ranking,
    rank_of,
    size_in_stats,
    survey_categories,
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
    cuda.atomic.add(tallies, (bin_index, 0), size_in_stats(sample))
    cuda.atomic.add(tallies, (bin_index, 1), ordering_amount(params, node, stats, sample, target))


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
    n_bins, least_rows = categories.counts[feature] + 1, frequent_rows(categories, node, feature)
    rare, frequent, low, high = survey_categories(
        tallies, range(1 + lane_id(), n_bins, LANES), least_rows
    )
    survey = CategorySummary(
        (warp_sum(rare[0]), warp_sum(rare[1])),
        (warp_sum(frequent[0]), warp_sum(frequent[1])),
        -warp_max(-low),
        warp_max(high),
    )
    ranking = plan_ranking(params.random_splits, node, feature, survey, least_rows)
    n_ranks = n_bins if ranking.span > 0 else 0
    for bin_index in range(lane_id(), n_ranks, LANES):
        ranks[bin_index] = rank_of(ranking, tallies, bin_index)
    cuda.syncwarp(ALL_LANES)
    return n_ranks
