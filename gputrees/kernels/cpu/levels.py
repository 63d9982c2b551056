"""Ranking a categorical column's levels in a node."""

from numba import uint64

from gputrees.kernels.compilation import inlined, separate
from gputrees.kernels.cpu.rows import code_at
from gputrees.kernels.cpu.scratch import RANKED, LevelScratch, Rows
from gputrees.kernels.layout import Levels, Node, Settings, Summary
from gputrees.kernels.rules.levels import (
    frequent_rows,
    ordering_amount,
    plan_ranking,
    rank_of,
    size_in_tally,
    survey_levels,
)
from gputrees.kernels.rules.nodes import row_in


@inlined
def prepare_ordering(
    settings: Settings, node: Node, output: tuple[Rows, Summary], scratch: LevelScratch
) -> None:
    rows, summary = output
    samples, targets, amounts = rows.samples, rows.targets, scratch.amounts
    for position in range(rows.n_rows):
        index = uint64(position)
        amounts[index] = ordering_amount(settings, node, summary, samples[index], targets[index])


@separate
def rank_levels(
    levels: Levels, settings: Settings, node: Node, rows: Rows, feature: int, scratch: LevelScratch
) -> bool:
    """Fill `scratch.ranks` and `scratch.column`, unless the levels cannot be told apart."""
    n_codes, tallies, codes = levels.counts[feature] + 1, scratch.tallies, scratch.codes
    for code in range(n_codes):
        tallies[code, 0] = tallies[code, 1] = 0
    for position in range(rows.n_rows):
        code = uint64(code_at(rows, position, feature))
        codes[position] = code
        tallies[code, 0] += size_in_tally(rows.samples[position])
        tallies[code, 1] += scratch.amounts[position]
    least_rows = frequent_rows(levels, node, feature)
    survey = survey_levels(tallies, range(1, n_codes), least_rows)
    ranking = plan_ranking(settings, node, feature, survey, least_rows)
    if not ranking.span > 0:
        return False
    for code in range(n_codes):
        scratch.ranks[code] = rank_of(ranking, tallies, code)
    for position in range(rows.n_rows):
        scratch.column[uint64(row_in(rows.samples[position]))] = scratch.ranks[codes[position]]
    return True


@inlined
def ranked_rows(rows: Rows, scratch: LevelScratch) -> Rows:
    return Rows(rows.samples, rows.targets, rows.n_rows, scratch.column, 1, 0, RANKED)
