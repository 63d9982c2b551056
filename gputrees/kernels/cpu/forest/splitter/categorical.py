"""Ranking a feature's categories in a node, from the rows or from the feature's histogram."""

from numba import uint64

from gputrees.kernels.cpu.forest.multioutput import one_output
from gputrees.kernels.cpu.forest.node_rows import NodeContext, NodeRows, bin_at, with_column
from gputrees.kernels.cpu.forest.scratch import MAX_BRUTE_FORCE_ROWS
from gputrees.kernels.cpu.forest.splitter.nonempty_bins import clear_flags, flag_bin
from gputrees.kernels.cpu.forest.splitter.packed_sums import SumLayout, unpack_variance
from gputrees.kernels.cpu.forest.workspace import CategoricalScratch, ForestWorkspace
from gputrees.kernels.jit.decorators import inline_function, noinline_function
from gputrees.kernels.layout.bins import CategoricalInfo
from gputrees.kernels.layout.forest import VARIANCE, ForestContext, Node, TreeParams
from gputrees.kernels.rules.categorical import (
    SIZE,
    SUM,
    category_rank,
    may_rank,
    min_category_rows,
    order_categories,
    ordering_output,
    ordering_term,
    packed_size,
    summarize_categories,
)
from gputrees.kernels.rules.forest_nodes import row_in, sample_of


@inline_function
def prepare_ordering(params: TreeParams, workspace: ForestWorkspace, current: NodeContext) -> None:
    """Fill `ordering_terms`, which serve `ranked_rows` of all the node's features."""
    node, output = current.node, ordering_output(params, current.node)
    rows, stats = one_output(workspace.scratch.outputs, current.rows, current.stats, output)
    samples, targets, terms = rows.samples, rows.targets, workspace.categories.ordering_terms
    for position in range(rows.n_rows):
        index = uint64(position)
        terms[index] = ordering_term(params, node, stats, samples[index], targets[index])


@inline_function
def ranked_rows(
    categories: CategoricalInfo,
    params: TreeParams,
    scratch: CategoricalScratch,
    current: NodeContext,
    feature: int,
) -> NodeRows:
    """The rows with category ranks for bins; as they were, if the categories are all alike."""
    node, rows, _ = current
    if _rank_rows(categories, params, scratch, node, rows, feature):
        return with_column(rows, scratch.column, True)
    return rows


@noinline_function
def _rank_rows(
    categories: CategoricalInfo,
    params: TreeParams,
    scratch: CategoricalScratch,
    node: Node,
    rows: NodeRows,
    feature: int,
) -> bool:
    category_stats, bins = scratch.category_stats, scratch.bins
    for bin_index in range(categories.counts[feature] + 1):
        category_stats[bin_index, SIZE] = category_stats[bin_index, SUM] = 0
    for position in range(rows.n_rows):
        bin_index = uint64(bin_at(rows, position, feature))
        bins[position] = bin_index
        category_stats[bin_index, SIZE] += packed_size(rows.samples[position])
        category_stats[bin_index, SUM] += scratch.ordering_terms[position]
    if not _rank_categories(categories, params, scratch, node, feature):
        return False
    for position in range(rows.n_rows):
        scratch.column[uint64(row_in(rows.samples[position]))] = scratch.ranks[bins[position]]
    return True


@inline_function
def _rank_categories(
    categories: CategoricalInfo,
    params: TreeParams,
    scratch: CategoricalScratch,
    node: Node,
    feature: int,
) -> bool:
    """Fill `ranks` from `category_stats`, or return False if the categories are all alike."""
    n_bins, min_rows = categories.counts[feature] + 1, min_category_rows(categories, node, feature)
    summary = summarize_categories(scratch.category_stats, range(1, n_bins), min_rows)
    order = order_categories(params.random_splits, node, feature, summary, min_rows)
    if not order.span > 0:
        return False
    for bin_index in range(n_bins):
        scratch.ranks[bin_index] = category_rank(order, scratch.category_stats, bin_index)
    return True


@inline_function
def ranks_in_histograms(
    categories: CategoricalInfo | None, params: TreeParams, n_rows: int
) -> bool:
    """Whether a feature's histogram holds its category stats, which spares two passes."""
    if categories is None:
        return False
    plain = params.criterion == VARIANCE and params.n_outputs == 1 and not params.random_splits
    return plain and n_rows >= max(categories.min_rows_to_rank, MAX_BRUTE_FORCE_ROWS + 1)


@inline_function
def rank_histogram(
    categories: CategoricalInfo | None,
    context: ForestContext,
    workspace: ForestWorkspace,
    node: Node,
    layout: SumLayout,
    feature: int,
    member: int,
) -> bool:
    """Turn a group member's histogram by category into one by rank; return whether it did."""
    if categories is None:
        return False
    if not ranks_in_histograms(categories, context.params, layout.n_rows):
        return False
    if not may_rank(categories, node, feature):
        return False
    scratch = workspace.scratch
    n_bins, histograms = categories.counts[feature] + 1, scratch.histograms
    category_stats, ranks = workspace.categories.category_stats, workspace.categories.ranks
    for bin_index in range(n_bins):
        first, second = histograms[0, member, bin_index], histograms[1, member, bin_index]
        sums = unpack_variance(layout, first, second)
        category_stats[bin_index, SIZE] = sample_of(sums.n_rows, sums.weight)
        category_stats[bin_index, SUM] = sums.total
    if not _rank_categories(categories, context.params, workspace.categories, node, feature):
        return False

    clear_flags(scratch.nonempty_flags, context.binned.by_row, member, n_bins)
    by_category = category_stats[:, SUM]  # free by now
    for word in range(layout.n_words):
        histogram = histograms[word, member]
        for bin_index in range(n_bins):
            by_category[bin_index], histogram[bin_index] = histogram[bin_index], 0
        for bin_index in range(n_bins):
            if by_category[bin_index]:
                histogram[ranks[bin_index]] += by_category[bin_index]
                flag_bin(scratch.nonempty_flags, context.binned.by_row, member, ranks[bin_index])
    return True
