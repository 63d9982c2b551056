"""What earlier splits impose on a node: monotonic bounds, and the rest of a multiway split."""

from gputrees.kernels.cpu.forest.node_rows import NodeContext, bin_at
from gputrees.kernels.cpu.forest.scratch import LEFT, Scratch
from gputrees.kernels.cpu.forest.splitter.absolute_error import (
    LEFT_SIDE,
    RIGHT_SIDE,
    measure_sides,
    sort_by_target,
)
from gputrees.kernels.cpu.forest.splitter.sorted_scan import (
    SplitCandidates,
    add_scores,
    list_candidates,
    rows_left,
    sum_targets,
)
from gputrees.kernels.cpu.forest.workspace import GeneralScratch
from gputrees.kernels.cpu.simd import vector
from gputrees.kernels.cpu.simd.vector import WIDTH, Vector
from gputrees.kernels.jit.decorators import inline_function
from gputrees.kernels.layout.arrays import Float64Array
from gputrees.kernels.layout.bins import MAX_BIN, MISSING_BIN
from gputrees.kernels.layout.forest import ABSOLUTE, Arena, ForestContext, NodeStats, TreeParams
from gputrees.kernels.layout.trees import MULTIWAY
from gputrees.kernels.rules.criteria import FORBIDDEN, node_scale
from gputrees.kernels.rules.monotonic import (
    direction_at,
    keeps_order,
    record_bounds,
    side_values,
    value_scale,
)
from gputrees.kernels.rules.multiway import NO_FEATURE, continued_feature, forced_key
from gputrees.kernels.rules.primitives import select, to_float, to_float32
from gputrees.kernels.rules.split_key import NO_SPLIT, BinSplit, bin_goes_left


@inline_function
def continue_multiway(
    general: GeneralScratch | None, context: ForestContext, arena: Arena, current: NodeContext
) -> int:
    """The key of a forced split, if the node still holds several branches of a multiway one."""
    if general is None:
        return NO_SPLIT
    node, rows, _ = current
    feature = continued_feature(arena, node)
    if feature == NO_FEATURE:
        return NO_SPLIT
    low_bin, high_bin = MAX_BIN, MISSING_BIN
    for position in range(rows.n_rows):
        bin_index = bin_at(rows, position, feature)
        low_bin, high_bin = min(low_bin, bin_index), max(high_bin, bin_index)
    return forced_key(context, node, feature, low_bin, high_bin)


@inline_function
def reject_nonmonotonic(
    params: TreeParams,
    scratch: Scratch,
    general: GeneralScratch,
    current: NodeContext,
    candidates: SplitCandidates,
    bounds: Float64Array,
    direction: int,
) -> None:
    """Forbid the scored candidates whose sides would be out of order or out of `bounds`."""
    _, rows, stats = current
    if params.n_classes:  # scoring a regression has left the sums that are needed
        sum_targets(rows, candidates, stats.low, value_scale(stats), scratch.prefix_sums[LEFT])
    for start in range(0, candidates.n_candidates, WIDTH):
        values = _predictions(
            params, scratch, general, stats, candidates, rows_left(candidates, start)
        )
        directions = direction_at(direction, vector.load(candidates.bin_thresholds, start))
        penalties = select(keeps_order(bounds, directions, values), 0.0, FORBIDDEN)
        add_scores(candidates, start, to_float32(penalties))


@inline_function
def update_constraints(
    general: GeneralScratch | None,
    context: ForestContext,
    arena: Arena,
    scratch: Scratch,
    current: NodeContext,
    bin_split: BinSplit,
    n_left: int,
) -> None:
    """After a split: flag it if it is multiway, and hand monotonic bounds to the children."""
    if general is None:
        return
    (node, rows, stats), params = current, context.params
    if general.is_multiway[bin_split.feature]:
        arena.splits[node.start + n_left].feature_flags |= MULTIWAY
    if not arena.bounds.size:
        return
    direction, values = context.monotonic_cst[bin_split.feature], (0.0, 0.0)
    if direction:  # order the rows as a feature of two bins would, to value the sides again
        front, back = 0, n_left
        for position in range(rows.n_rows):
            goes_left = bin_goes_left(bin_split, bin_at(rows, position, bin_split.feature))
            scratch.sorted_positions[select(goes_left, front, back)] = position
            front, back = front + goes_left, back + 1 - goes_left
        candidates = list_candidates(scratch, rows, 2, 0)
        if params.criterion == ABSOLUTE:
            sort_by_target(rows, stats.low, node_scale(params, stats), general.by_target[0])
            measure_sides(candidates.positions, rows.n_rows, 0, general)
        else:
            sum_targets(rows, candidates, stats.low, value_scale(stats), scratch.prefix_sums[LEFT])
        left, right = _predictions(
            params, scratch, general, stats, candidates, vector.broadcast(n_left)
        )
        values = (vector.at(left, 0), vector.at(right, 0))
    record_bounds(arena.bounds, node, n_left, direction, values)


@inline_function
def _predictions(
    params: TreeParams,
    scratch: Scratch,
    general: GeneralScratch,
    stats: NodeStats,
    candidates: SplitCandidates,
    n_left: Vector,
) -> tuple[Vector, Vector]:
    """What the left and the right would predict, after `measure_sides` or `sum_targets`."""
    if params.criterion == ABSOLUTE:
        medians, unit = general.medians, 0.5 / node_scale(params, stats)
        left = to_float(vector.gather(medians[LEFT_SIDE], 0, n_left))
        right = to_float(vector.gather(medians[RIGHT_SIDE], 0, candidates.n_rows - n_left))
        return left * unit + stats.low, right * unit + stats.low
    left_weight, sums = vector.gather(candidates.left_weights, 0, n_left), scratch.prefix_sums[LEFT]
    return side_values(stats, left_weight, vector.gather(sums, 0, n_left), sums[candidates.n_rows])
