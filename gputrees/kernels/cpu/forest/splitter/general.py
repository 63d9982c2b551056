"""The search that serves any task: a sorted scan that adds up the scores of every output.

It takes what the packed searches cannot: Poisson and absolute error, monotonic constraints, gain
ratio, multiway splits, and several outputs of many classes.
"""

from numba import int64, uint64

from gputrees.kernels.cpu.forest.multioutput import one_output
from gputrees.kernels.cpu.forest.partition import code_at
from gputrees.kernels.cpu.forest.scratch import GeneralScratch, Rows, Scratch
from gputrees.kernels.cpu.forest.splitter.absolute_error import measure_sides, sort_by_target
from gputrees.kernels.cpu.forest.splitter.nonempty_bins import bit_if_constant
from gputrees.kernels.cpu.forest.splitter.sorted_scan import (
    Cuts,
    add_class_scores,
    add_scores,
    best_cut,
    count_sides,
    list_cuts,
    rows_left,
    sort_rows,
)
from gputrees.kernels.cpu.simd import vector
from gputrees.kernels.cpu.simd.vector import WIDTH
from gputrees.kernels.jit.decorators import inlined, separate
from gputrees.kernels.layout.arrays import Array
from gputrees.kernels.layout.bins import MAX_CODE, MISSING
from gputrees.kernels.layout.forest import (
    ABSOLUTE,
    ENTROPY,
    POISSON,
    VARIANCE,
    Arena,
    Node,
    Settings,
    Summary,
    Task,
)
from gputrees.kernels.layout.trees import MULTIWAY
from gputrees.kernels.rules.criteria import (
    FORBIDDEN,
    class_term,
    entropy_of,
    node_scale,
    poisson_score,
    quantise,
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
from gputrees.kernels.rules.primitives import Numbers, narrow, select, to_float, truncate
from gputrees.kernels.rules.split_key import NO_SPLIT, Cut, code_goes_left, cut_in


@inlined
def prepare_node(task: Task, rows: Rows, summary: Summary, scratch: Scratch) -> None:
    settings, general = task.settings, scratch.general
    for drawn in range(settings.max_features):
        general.merits[drawn, 0] = NO_SPLIT
    for output in range(settings.n_outputs if settings.criterion == ABSOLUTE else 0):
        own_rows, own = one_output(scratch.outputs, rows, summary, output)
        sort_by_target(own_rows, own.low, node_scale(settings, summary), general.by_target[output])


@separate
def search_generally(
    task: Task, arena: Arena, measured: tuple[Node, Rows, Summary], scratch: Scratch, members: range
) -> tuple[int, int]:
    """As `search_sorted`; for gain ratio it also fills `merits`."""
    (node, rows, summary), settings, general = measured, task.settings, scratch.general
    best, constant, scale = NO_SPLIT, 0, node_scale(settings, summary)
    for member in members:
        if scratch.stop[0]:
            break
        feature, slot = scratch.features[member], scratch.slots[member]
        n_occupied = sort_rows(task, node, rows, feature, scratch)
        constant |= bit_if_constant(feature, n_occupied == 1)
        key, information, n_sides = NO_SPLIT, 0, count_sides(n_occupied, scratch)
        if n_sides and general.multiway[feature]:
            key, information = _try_multiway(settings, rows, summary, (slot, n_occupied), scratch)
            n_sides = 0
        for missing_right in range(n_sides):
            cuts = list_cuts(rows, n_occupied, missing_right, scratch)
            _score_outputs(settings, rows, summary, cuts, scratch)
            if arena.bounds.size and task.directions[feature]:
                limits = (arena.bounds[node.start], task.directions[feature])
                _forbid_disorder(settings, (rows, summary), cuts, limits, scratch)
            side_key = best_cut(settings, cuts, slot)
            if side_key > key and settings.by_ratio:
                weight = _weight_left(cuts, cut_in(task, node, side_key))
                information = split_information(weight, summary.weight, scale)
            key = max(key, side_key)
        general.merits[slot - node.tried, 0] = key
        general.merits[slot - node.tried, 1] = information
        best = max(best, key)
    return best, constant


@inlined
def _score_outputs(
    settings: Settings, rows: Rows, summary: Summary, cuts: Cuts, scratch: Scratch
) -> None:
    criterion, scale = settings.criterion, node_scale(settings, summary)
    for output in range(settings.n_outputs):
        own_rows, own = one_output(scratch.outputs, rows, summary, output)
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


@inlined
def _run_sums(rows: Rows, cuts: Cuts, low: float, scale: float, sums: Array) -> int:
    total = 0
    for place in range(cuts.n_rows):
        position = cuts.order[place]
        total += quantise(rows.targets[position], low, scale) * weight_in(rows.samples[position])
        sums[place + 1] = total
    return total


@inlined
def _add_absolute_scores(cuts: Cuts, output: int, general: GeneralScratch) -> None:
    measure_sides(cuts.order, cuts.n_rows, output, general)
    lefts, rights = general.errors[0], general.errors[1]
    for start in range(0, cuts.n_cuts, WIDTH):
        n_left = rows_left(cuts, start)
        after = vector.gather(lefts, 0, n_left) + vector.gather(rights, 0, cuts.n_rows - n_left)
        add_scores(cuts, start, narrow(to_float(lefts[cuts.n_rows] - after)))


@inlined
def _values_at(
    settings: Settings, summary: Summary, cuts: Cuts, n_left: Numbers, scratch: Scratch
) -> tuple[Numbers, Numbers]:
    """What each side would predict, after `measure_sides` or after `_run_sums`."""
    if settings.criterion == ABSOLUTE:
        medians, unit = scratch.general.medians, 0.5 / node_scale(settings, summary)
        left = to_float(vector.gather(medians[0], 0, n_left))
        right = to_float(vector.gather(medians[1], 0, cuts.n_rows - n_left))
        return left * unit + summary.low, right * unit + summary.low
    weight, sums = vector.gather(cuts.weights, 0, n_left), scratch.running[1]
    return side_values(summary, weight, vector.gather(sums, 0, n_left), sums[cuts.n_rows])


@inlined
def _forbid_disorder(
    settings: Settings,
    output: tuple[Rows, Summary],
    cuts: Cuts,
    limits: tuple[Array, int],
    scratch: Scratch,
) -> None:
    (rows, summary), (bounds, direction) = output, limits
    if settings.n_classes:  # a regression's scores have left what is needed
        _run_sums(rows, cuts, summary.low, value_scale(summary), scratch.running[1])
    for start in range(0, cuts.n_cuts, WIDTH):
        values = _values_at(settings, summary, cuts, rows_left(cuts, start), scratch)
        directions = direction_at(direction, vector.load(cuts.codes, start))
        add_scores(
            cuts, start, narrow(select(keeps_order(bounds, directions, values), 0.0, FORBIDDEN))
        )


@inlined
def _weight_left(cuts: Cuts, cut: Cut) -> int:
    last_left, index = MISSING if cut.last_left == MAX_CODE else cut.last_left, 0
    while cuts.codes[index] != last_left:
        index += 1
    return cuts.weights[cuts.ends[index] - cuts.n_skipped]


@inlined
def _entropy_terms(rows: Rows, order: Array, scale: float, totals: Array) -> tuple[int, int]:
    """The weight of the rows at `order`, and the sum of their classes' terms."""
    weight = terms = 0
    for position in order:
        totals[truncate(rows.targets[position])] += weight_in(rows.samples[position])
    for position in order:
        label = uint64(truncate(rows.targets[position]))
        if totals[label]:
            weight = weight + totals[label]
            terms = terms + class_term(ENTROPY, totals[label], scale)
            totals[label] = 0
    return weight, terms


@inlined
def _try_multiway(
    settings: Settings, rows: Rows, summary: Summary, feature: tuple[int, int], scratch: Scratch
) -> tuple[int, int]:
    """The key and the split information, from a feature's slot and its number of sorted codes."""
    (slot, n_occupied), scale = feature, node_scale(settings, summary)
    sums, start, totals = Branches(0, 0, 0), 0, scratch.class_weights
    for index in range(n_occupied):
        stop = int64(scratch.ends[index])
        weight, terms = _entropy_terms(rows, scratch.order[start:stop], scale, totals)
        sums, start = add_branch(settings, sums, (stop - start, weight), terms, scale), stop
    weight, terms = _entropy_terms(rows, scratch.order[: rows.n_rows], scale, totals)
    codes = (int64(scratch.occupied[0, 0]), int64(scratch.occupied[0, n_occupied - 1]))
    key = multiway_key(settings, slot, codes, entropy_of(weight, terms, scale), sums)
    return key, entropy_of(weight, sums.terms, scale)


@inlined
def continue_multiway(
    general: GeneralScratch | None, task: Task, arena: Arena, node: Node, rows: Rows
) -> int:
    """The key of a forced split, if the node still holds several branches of a multiway one."""
    if general is None:
        return NO_SPLIT
    feature = continued_feature(arena, node)
    if feature == NO_FEATURE:
        return NO_SPLIT
    least, most = MAX_CODE, MISSING
    for position in range(rows.n_rows):
        code = code_at(rows, position, feature)
        least, most = min(least, code), max(most, code)
    return forced_key(task, node, feature, (least, most))


@inlined
def note_split(
    general: GeneralScratch | None,
    task: Task,
    arena: Arena,
    measured: tuple[Node, Rows, Summary],
    split: tuple[Cut, int],
    scratch: Scratch,
) -> None:
    """Flag a multiway split, and hand bounds to the children. `split` ends with its left rows."""
    if general is None:
        return
    (node, rows, summary), (cut, n_left), settings = measured, split, task.settings
    if general.multiway[cut.feature]:
        arena.splits[node.start + n_left].test |= MULTIWAY
    if not arena.bounds.size:
        return
    direction, values = task.directions[cut.feature], (0.0, 0.0)
    if direction:
        front, back = 0, n_left
        for position in range(rows.n_rows):
            left = code_goes_left(cut, code_at(rows, position, cut.feature))
            scratch.order[select(left, front, back)] = position
            front, back = front + left, back + 1 - left
        cuts = list_cuts(rows, 2, 0, scratch)
        if settings.criterion == ABSOLUTE:
            prepare_node(task, rows, summary, scratch)
            measure_sides(cuts.order, rows.n_rows, 0, general)
        else:
            _run_sums(rows, cuts, summary.low, value_scale(summary), scratch.running[1])
        lefts, rights = _values_at(settings, summary, cuts, vector.repeat(n_left), scratch)
        values = (vector.at(lefts, 0), vector.at(rights, 0))
    record_bounds(arena.bounds, node, n_left, direction, values)
