"""What each part of a team does in a phase.

A part owns a range of rows, which it divides and adds to histograms, and a range of strands, which
it scans. Of two siblings only the smaller is filled; the other is the difference.
"""

from numba import uint64

from gputrees.kernels.cpu.boosting.gradients import measure_slopes, quantise_slopes
from gputrees.kernels.cpu.boosting.histogram import (
    Desk,
    best_cut,
    cells_to_scan,
    clear,
    fill,
    gather,
    is_too_uniform,
    members_of,
    subtract,
)
from gputrees.kernels.cpu.boosting.partition import partition
from gputrees.kernels.cpu.boosting.workspace import (
    BY_ROWS,
    LARGE,
    MEASURE,
    N_BUDS,
    NUMBER,
    PARENT,
    PLANT,
    SEARCH,
    SMALL,
    STEP,
    UPDATE,
    Plot,
)
from gputrees.kernels.jit.decorators import inlined, separate
from gputrees.kernels.layout.arrays import Array
from gputrees.kernels.layout.boosting import BoostTask, Scores
from gputrees.kernels.rules.boosting.gain import Terms, is_sampled, plan_terms, value_unit, whole_of
from gputrees.kernels.rules.boosting.nodes import bud_may_split, offer_split
from gputrees.kernels.rules.split_key import NO_SPLIT, slot_in


@inlined
def terms_of(plot: Plot) -> Terms:
    extremes, gradient, hessian = plot.bench.extremes, 0.0, 0.0
    for part in range(len(extremes)):
        gradient, hessian = max(gradient, extremes[part, 0]), max(hessian, extremes[part, 1])
    return plan_terms(plot.boost, gradient, hessian)


@separate
def do_phase(plot: Plot, part: int) -> None:
    bench, orders = plot.bench, plot.bench.orders
    step, tree = orders[STEP], orders[NUMBER] % plot.boost.boosting.n_trees
    rows = range(bench.first_rows[part], bench.first_rows[part + 1])
    if step == MEASURE:
        extremes = measure_slopes(plot.boost.boosting, plot.scores, tree, rows, bench.slopes)
        bench.extremes[part, 0], bench.extremes[part, 1] = extremes
    elif step == SEARCH:
        _search(plot, part)
    elif step == UPDATE:
        _update(plot, part, plot.scores.raw[tree])
    else:
        if step == PLANT:
            _plant(plot, part, rows)
        else:
            _divide(plot, part)
        if orders[BY_ROWS]:
            cells = bench.private[part - 1] if part else bench.pool[bench.slots[orders[SMALL]]]
            _fill_bud(plot, range(part, part + 1), range(plot.strands.n_codes.size), cells)


@inlined
def _plant(plot: Plot, part: int, rows: range) -> None:
    bench, round_ = plot.bench, plot.bench.orders[NUMBER] // plot.boost.boosting.n_trees
    quantise_slopes(terms_of(plot), plot.scores, rows, bench.slopes, bench.pairs)
    drawn = list_drawn_rows(plot.boost, plot.scores, round_, rows, (bench.pairs, bench.rows[0]))
    bench.spans[part, 0, 1], bench.sums[part, 0], bench.sums[part, 1] = drawn
    bench.spans[part, 0, 0], plot.grove.buds[0].depth = rows.start, 0


@inlined
def list_drawn_rows(
    boost: BoostTask, scores: Scores, round_: int, rows: range, arrays: tuple[Array, Array]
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


@inlined
def _divide(plot: Plot, part: int) -> None:
    bench, strands, index = plot.bench, plot.strands, plot.bench.orders[PARENT]
    bud, spans = plot.grove.buds[index], bench.spans[part]
    strand = strands.places[slot_in(plot.boost.task.settings, bud.key), 0]
    start = spans[index, 0]
    stop = spans[index, 1]
    column = strands.columns[strand * strands.steps[1] :]
    rows, moved = bench.rows[bud.depth & 1, start:stop], bench.rows[~bud.depth & 1, start:stop]
    middle = start + partition(rows, (column, strands.steps[0]), bench.sides, moved)
    spans[bud.child, 0], spans[bud.child, 1] = start, middle
    spans[bud.child + 1, 0], spans[bud.child + 1, 1] = middle, stop


@inlined
def _fill_bud(plot: Plot, parts: range, strands: range, cells: Array) -> None:
    bench, index = plot.bench, plot.bench.orders[SMALL]
    clear(plot.strands, strands, cells)
    for part in parts:
        rows = bench.rows[
            plot.grove.buds[index].depth & 1,
            bench.spans[part, index, 0] : bench.spans[part, index, 1],
        ]
        fill(plot.strands, strands, bench.pairs, rows, cells)


@inlined
def _search(plot: Plot, part: int) -> None:
    boost, bench, strands, orders = plot.boost, plot.bench, plot.strands, plot.bench.orders
    settings, terms, desks = boost.task.settings, terms_of(plot), bench.desks
    desk = Desk(desks.own[part], desks.tallies[part], desks.ranks[part], desks.merged[part])
    own = range(bench.first_strands[part], bench.first_strands[part + 1])
    smaller = bench.pool[bench.slots[orders[SMALL]]]
    if not orders[BY_ROWS]:
        _fill_bud(plot, range(len(bench.sums)), own, smaller)
    for size in range(2 if orders[LARGE] >= 0 else 1):
        index, best = orders[SMALL + size], NO_SPLIT
        bud, cells = plot.grove.buds[index], bench.pool[bench.slots[index]]
        whole, searches = whole_of(terms, bud), bud_may_split(settings, terms, bud)
        for strand in own:
            if size:
                subtract(strands, strand, smaller, cells)
            elif orders[BY_ROWS]:
                gather(strands, strand, bench.private, cells)
            if not searches or is_too_uniform(strands, strand, terms, bud, cells):
                continue
            for member in members_of(strands, strand):
                feature = strands.members[member]
                if plot.grove.drawn[index, feature]:
                    scanned, n_codes, _ = cells_to_scan(
                        boost, strands, terms, (bud, feature), cells, desk
                    )
                    tested = (feature, boost.task.directions[feature], n_codes)
                    best = max(best, best_cut(settings, terms, whole, tested, scanned))
        bench.offers[part, size].key = best
        if best != NO_SPLIT:
            scanned, n_codes, ranks = cells_to_scan(
                boost, strands, terms, (bud, slot_in(settings, best)), cells, desk
            )
            offer_split(
                settings,
                bench.offers[part, size],
                best,
                scanned[: 2 * n_codes],
                ranks,
                bench.offered_sets[part, size],
            )


@inlined
def _update(plot: Plot, part: int, raw: Array) -> None:
    bench, unit = plot.bench, value_unit(plot.boost, terms_of(plot))
    for index in range(bench.orders[N_BUDS]):
        bud = plot.grove.buds[index]
        if not bud.child:
            value = bud.value * unit
            for row in bench.rows[
                bud.depth & 1, bench.spans[part, index, 0] : bench.spans[part, index, 1]
            ]:
                raw[row] += value
