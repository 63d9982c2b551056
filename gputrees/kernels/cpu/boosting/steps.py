"""What each part of a team does in a phase.

A part owns a range of rows, which it divides and adds to histograms, and a range of bundles, which
it scans. Of two siblings only the smaller is filled; the other is the difference.
"""

from numba import uint64

from gputrees.kernels.cpu.boosting.gradients import max_abs_gradients, quantize_gradients
from gputrees.kernels.cpu.boosting.histogram import (
    CategoryScratch,
    best_split,
    cells_to_scan,
    clear,
    features_of,
    fill,
    gather,
    is_too_uniform,
    subtract,
)
from gputrees.kernels.cpu.boosting.partition import partition
from gputrees.kernels.cpu.boosting.workspace import (
    BY_ROWS,
    LARGE,
    MEASURE,
    N_NODES,
    NUMBER,
    PARENT,
    SEARCH,
    SMALL,
    START_ROUND,
    STEP,
    UPDATE,
    RoundContext,
)
from gputrees.kernels.jit.decorators import inline_function, noinline_function
from gputrees.kernels.layout.arrays import Array
from gputrees.kernels.layout.boosting import BoostingContext, LossInputs
from gputrees.kernels.rules.boosting.gain import (
    QuantizedParams,
    is_sampled,
    parent_stats_of,
    quantize_params,
    value_unit,
)
from gputrees.kernels.rules.boosting.nodes import node_may_split, record_best_split
from gputrees.kernels.rules.split_key import NO_SPLIT, feature_rank_in


@inline_function
def quantized_params_of(round_context: RoundContext) -> QuantizedParams:
    gradient_bounds, gradient, hessian = round_context.workspace.gradient_bounds, 0.0, 0.0
    for part in range(len(gradient_bounds)):
        gradient, hessian = (
            max(gradient, gradient_bounds[part, 0]),
            max(hessian, gradient_bounds[part, 1]),
        )
    return quantize_params(round_context.boost, gradient, hessian)


@noinline_function
def do_phase(round_context: RoundContext, part: int) -> None:
    workspace, command = round_context.workspace, round_context.workspace.command
    step, tree = command[STEP], command[NUMBER] % round_context.boost.boosting.n_trees
    rows = range(workspace.first_rows[part], workspace.first_rows[part + 1])
    if step == MEASURE:
        gradient_bounds = max_abs_gradients(
            round_context.boost.boosting, round_context.scores, tree, rows, workspace.slopes
        )
        workspace.gradient_bounds[part, 0], workspace.gradient_bounds[part, 1] = gradient_bounds
    elif step == SEARCH:
        _search(round_context, part)
    elif step == UPDATE:
        _update(round_context, part, round_context.scores.raw[tree])
    else:
        if step == START_ROUND:
            _start_round(round_context, part, rows)
        else:
            _divide(round_context, part)
        if command[BY_ROWS]:
            cells = (
                workspace.private[part - 1]
                if part
                else workspace.pool[workspace.slots[command[SMALL]]]
            )
            _fill_node(
                round_context,
                range(part, part + 1),
                range(round_context.bundles.n_bins.size),
                cells,
            )


@inline_function
def _start_round(round_context: RoundContext, part: int, rows: range) -> None:
    workspace, round_ = (
        round_context.workspace,
        round_context.workspace.command[NUMBER] // round_context.boost.boosting.n_trees,
    )
    quantize_gradients(
        quantized_params_of(round_context),
        round_context.scores,
        rows,
        workspace.slopes,
        workspace.pairs,
    )
    drawn = list_drawn_rows(
        round_context.boost,
        round_context.scores,
        round_,
        rows,
        (workspace.pairs, workspace.rows[0]),
    )
    workspace.row_ranges[part, 0, 1], workspace.sums[part, 0], workspace.sums[part, 1] = drawn
    workspace.row_ranges[part, 0, 0], round_context.growing.nodes[0].depth = rows.start, 0


@inline_function
def list_drawn_rows(
    boost: BoostingContext,
    scores: LossInputs,
    round_: int,
    rows: range,
    arrays: tuple[Array, Array],
) -> tuple[int, int, int]:
    """From `rows.start` on, in the second array. Returns their stop, and their pairs' sums."""
    (pairs, listed), weights, takes_all = arrays, scores.weights, boost.boosting.subsample == 1
    stop, gradient, hessian = rows.start, 0, 0
    if takes_all and not weights.size:
        for row in range(rows.start, rows.stop):
            listed[uint64(row)] = row
            gradient += pairs[uint64(2 * row)]
            hessian += pairs[uint64(2 * row + 1)]
        return rows.stop, gradient, hessian
    for row in range(rows.start, rows.stop):
        counts = not weights.size or weights[uint64(row)] > 0
        counts &= takes_all or is_sampled(boost, scores, round_, row)
        listed[uint64(stop)] = row
        gradient += pairs[uint64(2 * row)] * counts
        hessian, stop = hessian + pairs[uint64(2 * row + 1)] * counts, stop + counts
    return stop, gradient, hessian


@inline_function
def _divide(round_context: RoundContext, part: int) -> None:
    workspace, bundles, index = (
        round_context.workspace,
        round_context.bundles,
        round_context.workspace.command[PARENT],
    )
    node, row_ranges = round_context.growing.nodes[index], workspace.row_ranges[part]
    bundle = bundles.places[feature_rank_in(round_context.boost.context.params, node.key), 0]
    start = row_ranges[index, 0]
    stop = row_ranges[index, 1]
    column = bundles.columns[bundle * bundles.steps[1] :]
    rows, moved = (
        workspace.rows[node.depth & 1, start:stop],
        workspace.rows[~node.depth & 1, start:stop],
    )
    middle = start + partition(rows, (column, bundles.steps[0]), workspace.sides, moved)
    row_ranges[node.child, 0], row_ranges[node.child, 1] = start, middle
    row_ranges[node.child + 1, 0], row_ranges[node.child + 1, 1] = middle, stop


@inline_function
def _fill_node(round_context: RoundContext, parts: range, bundles: range, cells: Array) -> None:
    workspace, index = round_context.workspace, round_context.workspace.command[SMALL]
    clear(round_context.bundles, bundles, cells)
    for part in parts:
        rows = workspace.rows[
            round_context.growing.nodes[index].depth & 1,
            workspace.row_ranges[part, index, 0] : workspace.row_ranges[part, index, 1],
        ]
        fill(round_context.bundles, bundles, workspace.pairs, rows, cells)


@inline_function
def _search(round_context: RoundContext, part: int) -> None:
    boost, workspace, bundles, command = (
        round_context.boost,
        round_context.workspace,
        round_context.bundles,
        round_context.workspace.command,
    )
    params, quantized, category_scratches = (
        boost.context.params,
        quantized_params_of(round_context),
        workspace.category_scratches,
    )
    category_scratch = CategoryScratch(
        category_scratches.own[part],
        category_scratches.tallies[part],
        category_scratches.ranks[part],
        category_scratches.merged[part],
    )
    own = range(workspace.first_bundles[part], workspace.first_bundles[part + 1])
    smaller = workspace.pool[workspace.slots[command[SMALL]]]
    if not command[BY_ROWS]:
        _fill_node(round_context, range(len(workspace.sums)), own, smaller)
    for size in range(2 if command[LARGE] >= 0 else 1):
        index, best = command[SMALL + size], NO_SPLIT
        node, cells = round_context.growing.nodes[index], workspace.pool[workspace.slots[index]]
        parent_stats, searches = (
            parent_stats_of(quantized, node),
            node_may_split(params, quantized, node),
        )
        for bundle in own:
            if size:
                subtract(bundles, bundle, smaller, cells)
            elif command[BY_ROWS]:
                gather(bundles, bundle, workspace.private, cells)
            if not searches or is_too_uniform(bundles, bundle, quantized, node, cells):
                continue
            for member in features_of(bundles, bundle):
                feature = bundles.features[member]
                if round_context.growing.drawn[index, feature]:
                    scanned, n_bins, _ = cells_to_scan(
                        boost, bundles, quantized, (node, feature), cells, category_scratch
                    )
                    tested = (feature, boost.context.monotonic_cst[feature], n_bins)
                    best = max(best, best_split(params, quantized, parent_stats, tested, scanned))
        workspace.offers[part, size].key = best
        if best != NO_SPLIT:
            scanned, n_bins, ranks = cells_to_scan(
                boost,
                bundles,
                quantized,
                (node, feature_rank_in(params, best)),
                cells,
                category_scratch,
            )
            record_best_split(
                params,
                workspace.offers[part, size],
                best,
                scanned[: 2 * n_bins],
                ranks,
                workspace.offered_sets[part, size],
            )


@inline_function
def _update(round_context: RoundContext, part: int, raw: Array) -> None:
    workspace, unit = (
        round_context.workspace,
        value_unit(round_context.boost, quantized_params_of(round_context)),
    )
    for index in range(workspace.command[N_NODES]):
        node = round_context.growing.nodes[index]
        if not node.child:
            value = node.value * unit
            for row in workspace.rows[
                node.depth & 1,
                workspace.row_ranges[part, index, 0] : workspace.row_ranges[part, index, 1],
            ]:
                raw[row] += value
