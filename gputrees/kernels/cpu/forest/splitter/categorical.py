"""Ranking a categorical column's categories in a node."""

from numba import uint64

from gputrees.kernels.cpu.forest.partition import bin_at
from gputrees.kernels.cpu.forest.scratch import (
    MAX_PAIRED_ROWS,
    RANKED,
    CategoricalScratch,
    NodeRows,
    Scratch,
)
from gputrees.kernels.cpu.forest.splitter.nonempty_bins import clear_marks, mark
from gputrees.kernels.cpu.forest.splitter.packed_sums import SumLayout, unpack_variance
from gputrees.kernels.jit.decorators import inline_function, noinline_function
from gputrees.kernels.layout.bins import CategoricalInfo
from gputrees.kernels.layout.forest import VARIANCE, ForestContext, Node, NodeStats, TreeParams
from gputrees.kernels.rules.categorical import (
    category_rank,
    may_rank,
    min_category_rows,
    order_categories,
    ordering_term,
    packed_size,
    summarize_categories,
)
from gputrees.kernels.rules.forest_nodes import row_in, sample_of


@inline_function
def prepare_ordering(
    params: TreeParams, node: Node, output: tuple[NodeRows, NodeStats], scratch: CategoricalScratch
) -> None:
    rows, stats = output
    samples, targets, amounts = rows.samples, rows.targets, scratch.amounts
    for position in range(rows.n_rows):
        index = uint64(position)
        amounts[index] = ordering_term(params, node, stats, samples[index], targets[index])


@noinline_function
def rank_categories(
    categories: CategoricalInfo,
    params: TreeParams,
    node: Node,
    rows: NodeRows,
    feature: int,
    scratch: CategoricalScratch,
) -> bool:
    """Fill `scratch.ranks` and `scratch.column`, unless the categories cannot be told apart."""
    n_bins, tallies, binned = categories.counts[feature] + 1, scratch.tallies, scratch.binned
    for bin_index in range(n_bins):
        tallies[bin_index, 0] = tallies[bin_index, 1] = 0
    for position in range(rows.n_rows):
        bin_index = uint64(bin_at(rows, position, feature))
        binned[position] = bin_index
        tallies[bin_index, 0] += packed_size(rows.samples[position])
        tallies[bin_index, 1] += scratch.amounts[position]
    if not _rank_tallies(categories, params, node, feature, scratch):
        return False
    for position in range(rows.n_rows):
        scratch.column[uint64(row_in(rows.samples[position]))] = scratch.ranks[binned[position]]
    return True


@inline_function
def _rank_tallies(
    categories: CategoricalInfo,
    params: TreeParams,
    node: Node,
    feature: int,
    scratch: CategoricalScratch,
) -> bool:
    n_bins, least_rows = (
        categories.counts[feature] + 1,
        min_category_rows(categories, node, feature),
    )
    survey = summarize_categories(scratch.tallies, range(1, n_bins), least_rows)
    ranking = order_categories(params.random_splits, node, feature, survey, least_rows)
    for bin_index in range(n_bins if ranking.span > 0 else 0):
        scratch.ranks[bin_index] = category_rank(ranking, scratch.tallies, bin_index)
    return ranking.span > 0


@inline_function
def ranks_in_histograms(
    categories: CategoricalInfo | None, params: TreeParams, n_rows: int
) -> bool:
    """Whether a histogram of the categories is also their tallies, which spares two passes."""
    if categories is None:
        return False
    plain = params.criterion == VARIANCE and params.n_outputs == 1 and not params.random_splits
    return plain and n_rows >= max(categories.min_rows_to_rank, MAX_PAIRED_ROWS + 1)


@inline_function
def rank_histogram(
    categories: CategoricalInfo | None,
    context: ForestContext,
    node: Node,
    member: tuple[int, int],
    sum_layout: SumLayout,
    scratch: Scratch,
) -> bool:
    """Merge the cells of a feature, given with its place in the group, by rank, if it has ranks."""
    if categories is None:
        return False
    feature, place = member
    if not (
        ranks_in_histograms(categories, context.params, sum_layout.n_rows)
        and may_rank(categories, node, feature)
    ):
        return False
    n_bins = categories.counts[feature] + 1
    tallies = scratch.categories.tallies
    ranks = scratch.categories.ranks
    for bin_index in range(n_bins):
        first = scratch.cells[0, place, bin_index]
        n_rows, weight, total = unpack_variance(
            sum_layout, first, scratch.cells[1, place, bin_index]
        )
        tallies[bin_index, 0], tallies[bin_index, 1] = sample_of(n_rows, weight), total
    if not _rank_tallies(categories, context.params, node, feature, scratch.categories):
        return False
    clear_marks(scratch.marks, context.binned.by_row, place, n_bins)
    for word in range(sum_layout.n_words):
        cells = scratch.cells[word, place]
        for bin_index in range(n_bins):
            tallies[bin_index, 0], cells[bin_index] = cells[bin_index], 0
        for bin_index in range(n_bins):
            if tallies[bin_index, 0]:
                cells[ranks[bin_index]] += tallies[bin_index, 0]
                mark(scratch.marks, context.binned.by_row, place, ranks[bin_index])
    return True


@inline_function
def ranked_rows(rows: NodeRows, scratch: CategoricalScratch) -> NodeRows:
    return NodeRows(rows.samples, rows.targets, rows.n_rows, scratch.column, 1, 0, RANKED)
