"""Ranking a categorical column's levels in a node."""

from typing import NamedTuple

from numba import int64, uint64

from gputrees.kernels.cuda.compiler import cuda, device_function
from gputrees.kernels.cuda.warp import ALL_LANES, LANES, lane_id, warp_max, warp_sum
from gputrees.kernels.layout.arrays import Array
from gputrees.kernels.layout.bins import Levels
from gputrees.kernels.layout.forest import Node, Settings, Summary
from gputrees.kernels.rules.categorical import (
    Survey,
    frequent_rows,
    ordering_amount,
    plan_ranking,
    rank_of,
    size_in_tally,
    survey_levels,
)


class Ranked(NamedTuple):
    """How to read one feature in one node."""

    levels: Levels
    ranks: Array  # [code]; empty if the codes are searched as they are


@device_function
def ranked_code(ranked: Ranked | None, code: int) -> int:
    if ranked is None:
        return code
    return int64(ranked.ranks[uint64(code)]) if ranked.ranks.size else code


@device_function
def clear_tallies(tallies: Array, codes: range) -> None:
    for code in codes:
        tallies[code, 0] = tallies[code, 1] = 0


@device_function
def tally_row(
    settings: Settings, node: Node, summary: Summary, row: tuple[int, float, int], tallies: Array
) -> None:
    sample, target, code = row
    cuda.atomic.add(tallies, (code, 0), size_in_tally(sample))
    cuda.atomic.add(tallies, (code, 1), ordering_amount(settings, node, summary, sample, target))


@device_function
def rank_levels(
    settings: Settings, levels: Levels, node: Node, feature: int, tallies: Array, ranks: Array
) -> int:
    """A warp fills `ranks` and returns their number, or 0 if the levels cannot be told apart."""
    n_codes, least_rows = levels.counts[feature] + 1, frequent_rows(levels, node, feature)
    rare, frequent, low, high = survey_levels(
        tallies, range(1 + lane_id(), n_codes, LANES), least_rows
    )
    survey = Survey(
        (warp_sum(rare[0]), warp_sum(rare[1])),
        (warp_sum(frequent[0]), warp_sum(frequent[1])),
        -warp_max(-low),
        warp_max(high),
    )
    ranking = plan_ranking(settings.random_cuts, node, feature, survey, least_rows)
    n_ranks = n_codes if ranking.span > 0 else 0
    for code in range(lane_id(), n_ranks, LANES):
        ranks[code] = rank_of(ranking, tallies, code)
    cuda.syncwarp(ALL_LANES)
    return n_ranks
