"""The steps of growing a tree, and one part of each. `workspace` says what a part is.

Of two siblings, only the smaller has its histogram built. The larger's is the parent's minus that.
"""

from gputrees.kernels.cpu.boosting.barrier import announce, claim, finish, wait_for_part
from gputrees.kernels.cpu.boosting.gradients import (
    compute_gradients,
    quantize_gradients,
    sample_rows,
)
from gputrees.kernels.cpu.boosting.histogram import build_histogram, clear_histogram
from gputrees.kernels.cpu.boosting.losses import score_block
from gputrees.kernels.cpu.boosting.node_search import search_node
from gputrees.kernels.cpu.boosting.partition import partition
from gputrees.kernels.cpu.boosting.sparse_columns import assign_rows, unassign_rows
from gputrees.kernels.cpu.boosting.unsampled_rows import partition_by_values
from gputrees.kernels.cpu.boosting.workspace import (
    COMPUTE_GRADIENTS,
    FIND_SPLITS,
    NO_NODE,
    PARTITION,
    SCORE_ROWS,
    START_ROOT,
    RoundContext,
)
from gputrees.kernels.jit.decorators import inline_function, noinline_function
from gputrees.kernels.layout.arrays import START, STOP, Histogram
from gputrees.kernels.rules.boosting.gain import Pair, QuantizedParams, quantize_params, value_unit
from gputrees.kernels.rules.boosting.nodes import write_raw_split
from gputrees.kernels.rules.split_key import feature_rank_in


@noinline_function
def run_step(context: RoundContext, kind: int, is_parallel: bool) -> None:
    """As the leader, return when every part of a step is done, by its worker or by this thread."""
    barrier, n_parts = context.workspace.barrier, context.workspace.totals.size
    context.workspace.command[0].step = kind
    is_parallel &= n_parts > 1
    step = announce(barrier) if is_parallel else 0
    for part in range(n_parts):
        if not is_parallel or claim(barrier, part, step):
            run_part(context, part)
            if is_parallel:
                finish(barrier, part, step)
    for part in range(n_parts):
        wait_for_part(barrier, part, step)


@noinline_function
def run_part(context: RoundContext, part: int) -> None:
    """Do one part of the step that the workspace's command names."""
    workspace, command = context.workspace, context.workspace.command[0]
    if command.step == PARTITION:
        if command.parent != NO_NODE:
            _partition(context, part)
        if command.builds_by_rows:  # at once, while the part's rows are in its cache
            histogram = workspace.histograms[workspace.histogram_ids[command.smaller]]
            if part > 0:
                histogram = workspace.part_histograms[part - 1]
            every_bundle = range(context.bundles.n_bins.size)
            _build_smaller(context, range(part, part + 1), every_bundle, histogram)
    elif command.step == FIND_SPLITS:
        _find_splits(context, part)
    elif command.step == COMPUTE_GRADIENTS:
        _compute_gradients(context, part)
    elif command.step == START_ROOT:
        _start_root(context, part)
    elif command.step == SCORE_ROWS:
        _score_rows(context, part)
    else:
        _update_scores(context, part)


@inline_function
def gradient_bounds_of(context: RoundContext) -> Pair:
    """The present tree's largest gradient and hessian, once every part has computed its own."""
    gradient = hessian = 0.0
    for part in range(context.workspace.totals.size):
        totals = context.workspace.totals[part]
        gradient = max(gradient, totals.largest_gradient)
        hessian = max(hessian, totals.largest_hessian)
    return gradient, hessian


@noinline_function
def quantized_params_of(context: RoundContext) -> QuantizedParams:
    """The present tree's scales."""
    gradient, hessian = gradient_bounds_of(context)
    return quantize_params(context.boost, gradient, hessian)


@inline_function
def _block_starts(context: RoundContext, part: int) -> range:
    """The first row of each of a part's blocks."""
    block_rows, n_parts = context.workspace.block_rows, context.workspace.totals.size
    return range(part * block_rows, context.scores.n_rows, n_parts * block_rows)


@inline_function
def _block_at(context: RoundContext, start: int) -> range:
    return range(start, min(start + context.workspace.block_rows, context.scores.n_rows))


@inline_function
def _positions_of(context: RoundContext, part: int, index: int) -> slice:
    """Where a part's rows of a node are in `Workspace.rows`."""
    bounds = context.workspace.row_ranges[part, index]
    return slice(bounds[START], bounds[STOP])


@inline_function
def _room_for_children(context: RoundContext, part: int, index: int) -> tuple[int, int]:
    """The same positions as a part's rows of a node have, in the other half of `rows`."""
    bounds, n_rows = context.workspace.row_ranges[part, index], context.scores.n_rows
    shift = n_rows if bounds[START] < n_rows else -n_rows
    return bounds[START] + shift, bounds[STOP] + shift


@inline_function
def _set_children_rows(
    context: RoundContext, part: int, left: int, start: int, middle: int, stop: int
) -> None:
    row_ranges = context.workspace.row_ranges[part]
    row_ranges[left, START], row_ranges[left, STOP] = start, middle
    row_ranges[left + 1, START], row_ranges[left + 1, STOP] = middle, stop


@inline_function
def _score_rows(context: RoundContext, part: int) -> None:
    command, n_parts = context.workspace.command[0], context.workspace.totals.size
    first, step = command.scoring_task * n_parts + part, command.n_scoring * n_parts
    for block in range(first, context.loss_sums.shape[1], step):
        score_block(
            context.boost.newton.loss,
            context.scores,
            block,
            command.scored_round,
            context.loss_sums,
        )


@inline_function
def _compute_gradients(context: RoundContext, part: int) -> None:
    workspace, newton = context.workspace, context.boost.newton
    column, totals = workspace.command[0].tree_number % newton.n_trees, workspace.totals[part]
    totals.largest_gradient = totals.largest_hessian = 0.0
    for start in _block_starts(context, part):
        gradient, hessian = compute_gradients(
            newton, context.scores, column, _block_at(context, start), workspace.derivatives
        )
        totals.largest_gradient = max(totals.largest_gradient, gradient)
        totals.largest_hessian = max(totals.largest_hessian, hessian)


@inline_function
def _start_root(context: RoundContext, part: int) -> None:
    """Quantize a part's gradients. Its sampled rows come first in `rows`, and then the others."""
    boost, workspace, packing = context.boost, context.workspace, context.packing
    round_ = workspace.command[0].tree_number // boost.newton.n_trees
    quantized, totals = quantized_params_of(context), workspace.totals[part]
    totals.gradient = totals.hessian = 0
    front, back = workspace.first_positions[part], workspace.first_positions[part + 1]
    for start in _block_starts(context, part):
        rows, out = _block_at(context, start), workspace.rows[front:back]
        sums = quantize_gradients(quantized, packing, rows, workspace.derivatives, workspace.pairs)
        sums = sample_rows(boost, context.scores, packing, round_, rows, workspace.pairs, sums, out)
        totals.gradient += sums.gradient
        totals.hessian += sums.hessian
        front, back = front + sums.count, back - (rows.stop - start - sums.count)
        unassign_rows(context.bundles.sparse_columns, rows)
    bounds = workspace.row_ranges[part, 0]
    bounds[START], bounds[STOP] = workspace.first_positions[part], front
    totals.count = front - bounds[START]
    assign_rows(context.bundles.sparse_columns, workspace.rows[_positions_of(context, part, 0)], 0)


@inline_function
def _partition(context: RoundContext, part: int) -> None:
    workspace, index = context.workspace, context.workspace.command[0].parent
    node, (start, stop) = context.tree.nodes[index], _room_for_children(context, part, index)
    feature = feature_rank_in(context.boost.forest.params, node.key)
    rows, out = workspace.rows[_positions_of(context, part, index)], workspace.rows[start:stop]
    n_left = partition(context.bundles, feature, workspace.goes_left, rows, out)
    _set_children_rows(context, part, node.child, start, start + n_left, stop)
    for child in range(node.child, node.child + 2):
        assign_rows(
            context.bundles.sparse_columns,
            workspace.rows[_positions_of(context, part, child)],
            child,
        )


@noinline_function
def _build_smaller(context: RoundContext, parts: range, which: range, out: Histogram) -> None:
    """Build the smaller child's histogram from the rows of some parts, for some bundles."""
    workspace = context.workspace
    clear_histogram(context.bundles, which, out)
    for part in parts:
        rows = workspace.rows[_positions_of(context, part, workspace.command[0].smaller)]
        build_histogram(context.bundles, which, context.packing, workspace.pairs, rows, out)


@inline_function
def _find_splits(context: RoundContext, part: int) -> None:
    workspace, command = context.workspace, context.workspace.command[0]
    if not command.builds_by_rows:
        which = range(workspace.first_bundles[part], workspace.first_bundles[part + 1])
        histogram = workspace.histograms[workspace.histogram_ids[command.smaller]]
        _build_smaller(context, range(workspace.totals.size), which, histogram)
    quantized = quantized_params_of(context)
    # A loop, so that the search is inlined only once.
    for sibling in range(1 if command.larger == NO_NODE else 2):
        search_node(context, quantized, part, sibling)


@inline_function
def _update_scores(context: RoundContext, part: int) -> None:
    """Add the tree's leaves to the raw scores of a part's sampled rows, and then of its others."""
    workspace = context.workspace
    _add_leaves(context, part, False)
    root, stop = workspace.row_ranges[part, 0], workspace.first_positions[part + 1]
    if root[STOP] < stop:
        root[START], root[STOP] = root[STOP], stop
        _add_leaves(context, part, True)


@noinline_function
def _add_leaves(context: RoundContext, part: int, are_unsampled: bool) -> None:
    """Add the leaves to the rows in a part's root. Unsampled rows are partitioned on the way."""
    workspace, command = context.workspace, context.workspace.command[0]
    unit = value_unit(context.boost, quantized_params_of(context))
    column, leaf_nodes = command.tree_number % context.boost.newton.n_trees, context.leaf_nodes
    raw = context.scores.raw[column]
    for index in range(command.n_nodes):
        node = context.tree.nodes[index]
        if node.child:
            if are_unsampled:
                _partition_unsampled(context, part, index)
        elif leaf_nodes.size:
            for row in workspace.rows[_positions_of(context, part, index)]:
                leaf_nodes[column, row] = index
        else:
            value = node.value * unit
            for row in workspace.rows[_positions_of(context, part, index)]:
                raw[row] += value


@noinline_function
def _partition_unsampled(context: RoundContext, part: int, index: int) -> None:
    workspace = context.workspace
    node, split = context.tree.nodes[index], workspace.raw_splits[part, 0]
    write_raw_split(context.boost, node, 0, split)
    start, stop = _room_for_children(context, part, index)
    rows, out = workspace.rows[_positions_of(context, part, index)], workspace.rows[start:stop]
    bitset = context.tree.category_bitsets[index]
    n_left = partition_by_values(context.values, split, bitset, rows, out)
    _set_children_rows(context, part, node.child, start, start + n_left, stop)
