"""The search that serves any task: a sorted scan that adds up the scores of every output.

It takes what the packed searches cannot: Poisson and absolute error, monotonic constraints, gain
ratio, multiway splits, and several outputs of many classes.
"""

from numba import int64, uint64

from gputrees.kernels.cpu.forest.multioutput import one_output
from gputrees.kernels.cpu.forest.partition import bin_at
from gputrees.kernels.cpu.forest.scratch import GeneralScratch, NodeRows, Scratch
from gputrees.kernels.cpu.forest.splitter.absolute_error import measure_sides, sort_by_target
from gputrees.kernels.cpu.forest.splitter.nonempty_bins import bit_if_constant
from gputrees.kernels.cpu.forest.splitter.sorted_scan import (
    SplitCandidates,
    add_class_scores,
    add_scores,
    best_split,
    count_sides,
    list_cuts,
    rows_left,
    sort_rows,
)
from gputrees.kernels.cpu.simd import vector
from gputrees.kernels.cpu.simd.vector import WIDTH
from gputrees.kernels.jit.decorators import inline_function, noinline_function
from gputrees.kernels.layout.arrays import Array
from gputrees.kernels.layout.bins import MAX_BIN, MISSING_BIN
from gputrees.kernels.layout.forest import (
    ABSOLUTE,
    ENTROPY,
    POISSON,
    VARIANCE,
    Arena,
    ForestContext,
    Node,
    NodeStats,
    TreeParams,
)
from gputrees.kernels.layout.trees import MULTIWAY
from gputrees.kernels.rules.criteria import (
    FORBIDDEN,
    class_term,
    entropy_of,
    node_scale,
    poisson_score,
    quantize,
    variance_score,
)
from gputrees.kernels.rules.forest_nodes import weight_in
from gputrees.kernels.rules.monotonic import (
    direction_at,
    keeps_order,
    record_bounds,
    side_values,
    value_scale,
)
from gputrees.kernels.rules.multiway import (
    NO_FEATURE,
    Branches,
    add_branch,
    continued_feature,
    forced_key,
    multiway_key,
    split_information,
)
from gputrees.kernels.rules.primitives import ScalarOrVector, select, to_float, to_float32, to_int64
from gputrees.kernels.rules.split_key import NO_SPLIT, BinSplit, bin_goes_left, decode_split


@inline_function
def prepare_node(
    context: ForestContext, rows: NodeRows, stats: NodeStats, scratch: Scratch
) -> None:
    params, general = context.params, scratch.general
    for drawn in range(params.max_features):
        general.feature_gains[drawn, 0] = NO_SPLIT
    for output in range(params.n_outputs if params.criterion == ABSOLUTE else 0):
        own_rows, own = one_output(scratch.outputs, rows, stats, output)
        sort_by_target(own_rows, own.low, node_scale(params, stats), general.by_target[output])


@noinline_function
def find_split_general(
    context: ForestContext,
    arena: Arena,
    node_context: tuple[Node, NodeRows, NodeStats],
    scratch: Scratch,
    members: range,
) -> tuple[int, int]:
    """As `find_split_sorted`; for gain ratio it also fills `feature_gains`."""
    (node, rows, stats), params, general = node_context, context.params, scratch.general
    best, constant_features, scale = NO_SPLIT, 0, node_scale(params, stats)
    for member in members:
        if scratch.stop[0]:
            break
        feature, slot = scratch.features[member], scratch.slots[member]
        n_occupied = sort_rows(context, node, rows, feature, scratch)
        constant_features |= bit_if_constant(feature, n_occupied == 1)
        key, information, n_sides = NO_SPLIT, 0, count_sides(n_occupied, scratch)
        if n_sides and general.multiway[feature]:
            key, information = _try_multiway(params, rows, stats, (slot, n_occupied), scratch)
            n_sides = 0
        for missing_right in range(n_sides):
            cuts = list_cuts(rows, n_occupied, missing_right, scratch)
            _score_outputs(params, rows, stats, cuts, scratch)
            if arena.bounds.size and context.monotonic_cst[feature]:
                limits = (arena.bounds[node.start], context.monotonic_cst[feature])
                _reject_nonmonotonic(params, (rows, stats), cuts, limits, scratch)
            side_key = best_split(params, cuts, slot)
            if side_key > key and params.use_gain_ratio:
                weight = _weight_left(cuts, decode_split(context, node, side_key))
                information = split_information(weight, stats.weight, scale)
            key = max(key, side_key)
        general.feature_gains[slot - node.n_features_tried, 0] = key
        general.feature_gains[slot - node.n_features_tried, 1] = information
        best = max(best, key)
    return best, constant_features


@inline_function
def _score_outputs(
    params: TreeParams, rows: NodeRows, stats: NodeStats, cuts: SplitCandidates, scratch: Scratch
) -> None:
    criterion, scale = params.criterion, node_scale(params, stats)
    for output in range(params.n_outputs):
        own_rows, own = one_output(scratch.outputs, rows, stats, output)
        if own.low == own.high:
            continue
        if criterion == ABSOLUTE:
            _add_absolute_scores(cuts, output, scratch.general)
        elif criterion in (VARIANCE, POISSON):
            sums = scratch.running[1]
            total = _run_sums(own_rows, cuts, own.low, scale, sums)
            for start in range(0, cuts.n_cuts, WIDTH):
                n_left = rows_left(cuts, start)
                weight, left = (
                    vector.gather(cuts.weights, 0, n_left),
                    vector.gather(sums, 0, n_left),
                )
                if criterion == POISSON:
                    scores = poisson_score(weight, left, own.weight, total, own.low * scale)
                else:
                    scores = variance_score(weight, left, own.weight, total)
                add_scores(cuts, start, scores)
        else:
            add_class_scores(criterion, scale, own_rows, cuts, scratch)


@inline_function
def _run_sums(rows: NodeRows, cuts: SplitCandidates, low: float, scale: float, sums: Array) -> int:
    total = 0
    for place in range(cuts.n_rows):
        position = cuts.order[place]
        total += quantize(rows.targets[position], low, scale) * weight_in(rows.samples[position])
        sums[place + 1] = total
    return total


@inline_function
def _add_absolute_scores(cuts: SplitCandidates, output: int, general: GeneralScratch) -> None:
    measure_sides(cuts.order, cuts.n_rows, output, general)
    left_sums, rights = general.errors[0], general.errors[1]
    for start in range(0, cuts.n_cuts, WIDTH):
        n_left = rows_left(cuts, start)
        after = vector.gather(left_sums, 0, n_left) + vector.gather(rights, 0, cuts.n_rows - n_left)
        add_scores(cuts, start, to_float32(to_float(left_sums[cuts.n_rows] - after)))


@inline_function
def _values_at(
    params: TreeParams,
    stats: NodeStats,
    cuts: SplitCandidates,
    n_left: ScalarOrVector,
    scratch: Scratch,
) -> tuple[ScalarOrVector, ScalarOrVector]:
    """What each side would predict, after `measure_sides` or after `_run_sums`."""
    if params.criterion == ABSOLUTE:
        medians, unit = scratch.general.medians, 0.5 / node_scale(params, stats)
        left = to_float(vector.gather(medians[0], 0, n_left))
        right = to_float(vector.gather(medians[1], 0, cuts.n_rows - n_left))
        return left * unit + stats.low, right * unit + stats.low
    weight, sums = vector.gather(cuts.weights, 0, n_left), scratch.running[1]
    return side_values(stats, weight, vector.gather(sums, 0, n_left), sums[cuts.n_rows])


@inline_function
def _reject_nonmonotonic(
    params: TreeParams,
    output: tuple[NodeRows, NodeStats],
    cuts: SplitCandidates,
    limits: tuple[Array, int],
    scratch: Scratch,
) -> None:
    (rows, stats), (bounds, direction) = output, limits
    if params.n_classes:  # a regression's scores have left what is needed
        _run_sums(rows, cuts, stats.low, value_scale(stats), scratch.running[1])
    for start in range(0, cuts.n_cuts, WIDTH):
        values = _values_at(params, stats, cuts, rows_left(cuts, start), scratch)
        monotonic_cst = direction_at(direction, vector.load(cuts.binned, start))
        add_scores(
            cuts,
            start,
            to_float32(select(keeps_order(bounds, monotonic_cst, values), 0.0, FORBIDDEN)),
        )


@inline_function
def _weight_left(cuts: SplitCandidates, bin_split: BinSplit) -> int:
    bin_threshold, index = (
        MISSING_BIN if bin_split.bin_threshold == MAX_BIN else bin_split.bin_threshold,
        0,
    )
    while cuts.binned[index] != bin_threshold:
        index += 1
    return cuts.weights[cuts.ends[index] - cuts.n_skipped]


@inline_function
def _entropy_terms(rows: NodeRows, order: Array, scale: float, totals: Array) -> tuple[int, int]:
    """The weight of the rows at `order`, and the sum of their classes' terms."""
    weight = terms = 0
    for position in order:
        totals[to_int64(rows.targets[position])] += weight_in(rows.samples[position])
    for position in order:
        label = uint64(to_int64(rows.targets[position]))
        if totals[label]:
            weight = weight + totals[label]
            terms = terms + class_term(ENTROPY, totals[label], scale)
            totals[label] = 0
    return weight, terms


@inline_function
def _try_multiway(
    params: TreeParams, rows: NodeRows, stats: NodeStats, feature: tuple[int, int], scratch: Scratch
) -> tuple[int, int]:
    """The key and the split information, from a feature's slot and its number of sorted codes."""
    (slot, n_occupied), scale = feature, node_scale(params, stats)
    sums, start, totals = Branches(0, 0, 0), 0, scratch.class_weights
    for index in range(n_occupied):
        stop = int64(scratch.ends[index])
        weight, terms = _entropy_terms(rows, scratch.order[start:stop], scale, totals)
        sums, start = add_branch(params, sums, stop - start, weight, terms, scale), stop
    weight, terms = _entropy_terms(rows, scratch.order[: rows.n_rows], scale, totals)
    low_bin, high_bin = int64(scratch.occupied[0, 0]), int64(scratch.occupied[0, n_occupied - 1])
    key = multiway_key(params, slot, low_bin, high_bin, entropy_of(weight, terms, scale), sums)
    return key, entropy_of(weight, sums.terms, scale)


@inline_function
def continue_multiway(
    general: GeneralScratch | None, context: ForestContext, arena: Arena, node: Node, rows: NodeRows
) -> int:
    """The key of a forced split, if the node still holds several branches of a multiway one."""
    if general is None:
        return NO_SPLIT
    feature = continued_feature(arena, node)
    if feature == NO_FEATURE:
        return NO_SPLIT
    least, most = MAX_BIN, MISSING_BIN
    for position in range(rows.n_rows):
        bin_index = bin_at(rows, position, feature)
        least, most = min(least, bin_index), max(most, bin_index)
    return forced_key(context, node, feature, least, most)


@inline_function
def update_constraints(
    general: GeneralScratch | None,
    context: ForestContext,
    arena: Arena,
    node_context: tuple[Node, NodeRows, NodeStats],
    split: tuple[BinSplit, int],
    scratch: Scratch,
) -> None:
    """Flag a multiway split, and hand bounds to the children. `split` ends with its left rows."""
    if general is None:
        return
    (node, rows, stats), (bin_split, n_left), params = node_context, split, context.params
    if general.multiway[bin_split.feature]:
        arena.splits[node.start + n_left].feature_flags |= MULTIWAY
    if not arena.bounds.size:
        return
    direction, values = context.monotonic_cst[bin_split.feature], (0.0, 0.0)
    if direction:
        front, back = 0, n_left
        for position in range(rows.n_rows):
            left = bin_goes_left(bin_split, bin_at(rows, position, bin_split.feature))
            scratch.order[select(left, front, back)] = position
            front, back = front + left, back + 1 - left
        cuts = list_cuts(rows, 2, 0, scratch)
        if params.criterion == ABSOLUTE:
            prepare_node(context, rows, stats, scratch)
            measure_sides(cuts.order, rows.n_rows, 0, general)
        else:
            _run_sums(rows, cuts, stats.low, value_scale(stats), scratch.running[1])
        left_sums, rights = _values_at(params, stats, cuts, vector.broadcast(n_left), scratch)
        values = (vector.at(left_sums, 0), vector.at(rights, 0))
    record_bounds(arena.bounds, node, n_left, direction, values)
