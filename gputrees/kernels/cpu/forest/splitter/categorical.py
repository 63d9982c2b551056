"""Ranking a categorical column's levels in a node."""

from numba import uint64

from gputrees.kernels.cpu.forest.partition import code_at
from gputrees.kernels.cpu.forest.scratch import MAX_PAIRED_ROWS, RANKED, LevelScratch, Rows, Scratch
from gputrees.kernels.cpu.forest.splitter.nonempty_bins import clear_marks, mark
from gputrees.kernels.cpu.forest.splitter.packed_sums import Packing, unpack_variance
from gputrees.kernels.jit.decorators import inlined, separate
from gputrees.kernels.layout.bins import Levels
from gputrees.kernels.layout.forest import VARIANCE, Node, Settings, Summary, Task
from gputrees.kernels.rules.categorical import (
    frequent_rows,
    may_rank,
    ordering_amount,
    plan_ranking,
    rank_of,
    size_in_tally,
    survey_levels,
)
from gputrees.kernels.rules.forest_nodes import row_in, sample_of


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
    if not _rank_tallies(levels, settings, node, feature, scratch):
        return False
    for position in range(rows.n_rows):
        scratch.column[uint64(row_in(rows.samples[position]))] = scratch.ranks[codes[position]]
    return True


@inlined
def _rank_tallies(
    levels: Levels, settings: Settings, node: Node, feature: int, scratch: LevelScratch
) -> bool:
    n_codes, least_rows = levels.counts[feature] + 1, frequent_rows(levels, node, feature)
    survey = survey_levels(scratch.tallies, range(1, n_codes), least_rows)
    ranking = plan_ranking(settings.random_cuts, node, feature, survey, least_rows)
    for code in range(n_codes if ranking.span > 0 else 0):
        scratch.ranks[code] = rank_of(ranking, scratch.tallies, code)
    return ranking.span > 0


@inlined
def ranks_in_histograms(levels: Levels | None, settings: Settings, n_rows: int) -> bool:
    """Whether a histogram of the levels is also their tallies, which spares two passes."""
    if levels is None:
        return False
    plain = settings.criterion == VARIANCE and settings.n_outputs == 1 and not settings.random_cuts
    return plain and n_rows >= max(levels.min_rows_node, MAX_PAIRED_ROWS + 1)


@inlined
def rank_histogram(
    levels: Levels | None,
    task: Task,
    node: Node,
    member: tuple[int, int],
    packing: Packing,
    scratch: Scratch,
) -> bool:
    """Merge the cells of a feature, given with its place in the group, by rank, if it has ranks."""
    if levels is None:
        return False
    feature, place = member
    if not (
        ranks_in_histograms(levels, task.settings, packing.n_rows)
        and may_rank(levels, node, feature)
    ):
        return False
    n_codes = levels.counts[feature] + 1
    tallies = scratch.levels.tallies
    ranks = scratch.levels.ranks
    for code in range(n_codes):
        first = scratch.cells[0, place, code]
        n_rows, weight, total = unpack_variance(packing, first, scratch.cells[1, place, code])
        tallies[code, 0], tallies[code, 1] = sample_of(n_rows, weight), total
    if not _rank_tallies(levels, task.settings, node, feature, scratch.levels):
        return False
    clear_marks(scratch.marks, task.codes.by_row, place, n_codes)
    for word in range(packing.n_words):
        cells = scratch.cells[word, place]
        for code in range(n_codes):
            tallies[code, 0], cells[code] = cells[code], 0
        for code in range(n_codes):
            if tallies[code, 0]:
                cells[ranks[code]] += tallies[code, 0]
                mark(scratch.marks, task.codes.by_row, place, ranks[code])
    return True


@inlined
def ranked_rows(rows: Rows, scratch: LevelScratch) -> Rows:
    return Rows(rows.samples, rows.targets, rows.n_rows, scratch.column, 1, 0, RANKED)
