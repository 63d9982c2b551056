"""One part of each step of growing a tree. `workspace` says what a part is.

Of two siblings, only the smaller has its histogram built. The larger's is the parent's minus that.
"""

from gputrees.kernels.cpu.boosting.gradients import (
    compute_gradients,
    quantize_gradients,
    sample_rows,
)
from gputrees.kernels.cpu.boosting.histogram import (
    add_histogram,
    build_histogram,
    clear_histogram,
    subtract_histogram,
)
from gputrees.kernels.cpu.boosting.packing import unpacked
from gputrees.kernels.cpu.boosting.partition import partition
from gputrees.kernels.cpu.boosting.sparse_columns import assign_rows, unassign_rows
from gputrees.kernels.cpu.boosting.split_search import (
    FeatureBins,
    best_split,
    feature_bins,
    rows_outside_default_bin,
    unlisted_feature_bins,
)
from gputrees.kernels.cpu.boosting.workspace import (
    COMPUTE_GRADIENTS,
    FIND_SPLITS,
    LARGER,
    NO_NODE,
    START,
    START_ROOT,
    STOP,
    UPDATE_SCORES,
    RoundContext,
)
from gputrees.kernels.jit.decorators import inline_function, noinline_function
from gputrees.kernels.layout.arrays import Histogram
from gputrees.kernels.rules.boosting.gain import (
    QuantizedParams,
    parent_stats_of,
    quantize_params,
    value_unit,
)
from gputrees.kernels.rules.boosting.nodes import node_may_split
from gputrees.kernels.rules.boosting.split_scan import record_best_split
from gputrees.kernels.rules.split_key import NO_SPLIT, feature_rank_in


@noinline_function
def run_part(context: RoundContext, part: int) -> None:
    """Do one part of the step that the workspace's command names."""
    workspace, command = context.workspace, context.workspace.command[0]
    if command.step == COMPUTE_GRADIENTS:
        _compute_gradients(context, part)
    elif command.step == FIND_SPLITS:
        _find_splits(context, part)
    elif command.step == UPDATE_SCORES:
        _update_scores(context, part)
    else:
        if command.step == START_ROOT:
            _start_root(context, part)
        else:
            _partition(context, part)
        if command.builds_by_rows:  # at once, while the part's rows are in its cache
            histogram = workspace.histograms[workspace.histogram_ids[command.smaller]]
            if part > 0:
                histogram = workspace.part_histograms[part - 1]
            every_bundle = range(context.bundles.n_bins.size)
            _build_smaller(context, range(part, part + 1), every_bundle, histogram)


@inline_function
def quantized_params_of(context: RoundContext) -> QuantizedParams:
    """The present tree's scales, once every part has computed its gradients."""
    gradient = hessian = 0.0
    for part in range(context.workspace.totals.size):
        totals = context.workspace.totals[part]
        gradient = max(gradient, totals.largest_gradient)
        hessian = max(hessian, totals.largest_hessian)
    return quantize_params(context.boost, gradient, hessian)


@inline_function
def _all_rows_of(context: RoundContext, part: int) -> range:
    return range(context.workspace.first_rows[part], context.workspace.first_rows[part + 1])


@inline_function
def _positions_of(context: RoundContext, part: int, index: int) -> slice:
    """Where a part's rows of a node are in `Workspace.rows`."""
    bounds = context.workspace.row_ranges[part, index]
    return slice(bounds[START], bounds[STOP])


@inline_function
def _compute_gradients(context: RoundContext, part: int) -> None:
    workspace, newton = context.workspace, context.boost.newton
    column, totals = workspace.command[0].tree_number % newton.n_trees, workspace.totals[part]
    totals.largest_gradient, totals.largest_hessian = compute_gradients(
        newton, context.scores, column, _all_rows_of(context, part), workspace.derivatives
    )


@inline_function
def _start_root(context: RoundContext, part: int) -> None:
    boost, workspace, packing = context.boost, context.workspace, context.packing
    rows, round_ = (
        _all_rows_of(context, part),
        workspace.command[0].tree_number // boost.newton.n_trees,
    )
    quantize_gradients(
        quantized_params_of(context), packing, rows, workspace.derivatives, workspace.pairs
    )
    sums = sample_rows(
        boost,
        context.scores,
        packing,
        round_,
        rows,
        workspace.pairs,
        workspace.rows[rows.start :],
    )
    totals, bounds = workspace.totals[part], workspace.row_ranges[part, 0]
    totals.gradient, totals.hessian, totals.count = sums
    bounds[START], bounds[STOP] = rows.start, rows.start + sums.count
    unassign_rows(context.bundles.sparse_columns, rows)
    assign_rows(context.bundles.sparse_columns, workspace.rows[_positions_of(context, part, 0)], 0)


@inline_function
def _partition(context: RoundContext, part: int) -> None:
    workspace, index = context.workspace, context.workspace.command[0].parent
    node, row_ranges = context.tree.nodes[index], workspace.row_ranges[part]
    rows, n_rows = workspace.rows[_positions_of(context, part, index)], workspace.rows.size // 2
    start = (row_ranges[index, START] + n_rows) % (2 * n_rows)  # the same place in the other half
    stop, feature = start + rows.size, feature_rank_in(context.boost.forest.params, node.key)
    out = workspace.rows[start:stop]
    middle = start + partition(context.bundles, feature, workspace.goes_left, rows, out)
    row_ranges[node.child, START], row_ranges[node.child, STOP] = start, middle
    row_ranges[node.child + 1, START], row_ranges[node.child + 1, STOP] = middle, stop
    assign_rows(context.bundles.sparse_columns, workspace.rows[start:middle], node.child)
    assign_rows(context.bundles.sparse_columns, workspace.rows[middle:stop], node.child + 1)


@inline_function
def _build_smaller(context: RoundContext, parts: range, which: range, out: Histogram) -> None:
    """Build the smaller child's histogram from the rows of some parts, for some bundles."""
    workspace = context.workspace
    clear_histogram(context.bundles, which, out)
    for part in parts:
        rows = workspace.rows[_positions_of(context, part, workspace.command[0].smaller)]
        build_histogram(context.bundles, which, context.packing, workspace.pairs, rows, out)


@inline_function
def _find_splits(context: RoundContext, part: int) -> None:
    """Complete both siblings' histograms for the part's bundles, and search them.

    Each bundle is searched as soon as it is complete, while its bins are in the L1 cache.
    """
    boost, workspace, bundles = context.boost, context.workspace, context.bundles
    params, packing, command = boost.forest.params, context.packing, workspace.command[0]
    quantized, scratch = quantized_params_of(context), workspace.scratch
    which = range(workspace.first_bundles[part], workspace.first_bundles[part + 1])
    smaller_histogram = workspace.histograms[workspace.histogram_ids[command.smaller]]
    if not command.builds_by_rows:
        _build_smaller(context, range(workspace.totals.size), which, smaller_histogram)
    for sibling in range(1 if command.larger == NO_NODE else 2):
        index = command.larger if sibling == LARGER else command.smaller
        node = context.tree.nodes[index]
        histogram = workspace.histograms[workspace.histogram_ids[index]]
        parent, best = parent_stats_of(quantized, node), NO_SPLIT
        may_split = node_may_split(params, node)
        for bundle in which:
            if sibling == LARGER:
                subtract_histogram(bundles, bundle, smaller_histogram, histogram)
            elif command.builds_by_rows:
                for other in range(len(workspace.part_histograms)):
                    add_histogram(bundles, bundle, workspace.part_histograms[other], histogram)
            n_movable = rows_outside_default_bin(bundles, bundle, packing, index, node, histogram)
            if not may_split or n_movable < quantized.min_rows:
                continue
            for place in range(bundles.first_features[bundle], bundles.first_features[bundle + 1]):
                feature = bundles.features[place]
                if context.tree.drawn[index, feature]:
                    bins = _bins_of(context, part, index, feature, histogram)
                    direction = boost.forest.monotonic_cst[feature]
                    key = best_split(params, quantized, packing, parent, feature, direction, bins)
                    best = max(best, key)
        found = workspace.best_splits[part, sibling]
        found.key = best
        if best != NO_SPLIT:
            feature = feature_rank_in(params, best)
            bins = _bins_of(context, part, index, feature, histogram)
            sums = unpacked(packing, bins.histogram, bins.first, bins.n_bins)
            ranks = scratch.ranks[part, : bins.n_ranked]
            bitset = workspace.best_bitsets[part, sibling]
            record_best_split(params, found, best, sums, ranks, bitset)


@inline_function
def _bins_of(
    context: RoundContext, part: int, index: int, feature: int, histogram: Histogram
) -> FeatureBins:
    """A feature's bins in a node, until the part asks for another's."""
    bundles, packing, workspace = context.bundles, context.packing, context.workspace
    node, scratch = context.tree.nodes[index], workspace.scratch
    if bundles.bundle_of[feature] >= bundles.first_unlisted:
        out = scratch.unbundled[part]
        return unlisted_feature_bins(bundles, packing, workspace.pairs, index, node, feature, out)
    return feature_bins(context.boost, bundles, packing, node, feature, histogram, scratch, part)


@inline_function
def _update_scores(context: RoundContext, part: int) -> None:
    command, unit = (
        context.workspace.command[0],
        value_unit(context.boost, quantized_params_of(context)),
    )
    raw = context.scores.raw[command.tree_number % context.boost.newton.n_trees]
    for index in range(command.n_nodes):
        node = context.tree.nodes[index]
        if not node.child:
            value = node.value * unit
            for row in context.workspace.rows[_positions_of(context, part, index)]:
                raw[row] += value
