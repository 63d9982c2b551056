"""One boosted tree, grown in one call by a team of threads.

Each part of the team owns a range of rows, which it divides and adds to histograms, and a range of
strands, which it scans. Of two siblings only the smaller is filled; the other is the difference.
"""

from typing import NamedTuple

from numba import int64, uint64

from gputrees.kernels.boosting_layout import BoostTask, Grove, Scores
from gputrees.kernels.compilation import allocating_kernel, inlined, separate
from gputrees.kernels.cpu import lanes
from gputrees.kernels.cpu.boosting import team
from gputrees.kernels.cpu.boosting.histogram import (
    Desk,
    best_cut,
    cells_to_scan,
    clear,
    fill,
    gather,
    subtract,
)
from gputrees.kernels.cpu.boosting.slopes import measure_slopes, quantise_slopes
from gputrees.kernels.cpu.boosting.strands import Strands
from gputrees.kernels.cpu.groves import harvest_grove
from gputrees.kernels.cpu.marks import set_bits
from gputrees.kernels.layout import Array
from gputrees.kernels.rules.buds import (
    bud_may_split,
    bud_sends_left,
    cut_of_bud,
    offer_split,
    open_children,
    open_root,
    urgency,
)
from gputrees.kernels.rules.newton import (
    Terms,
    is_sampled,
    plan_terms,
    rows_in,
    value_unit,
    whole_of,
)
from gputrees.kernels.rules.splits import NO_SPLIT, slot_in

_MEASURE, _PLANT, _DIVIDE, _SEARCH, _UPDATE = range(5)
# The leader's orders: the phase; the tree's number; the bud being split; how many buds there are;
# its smaller child and its larger, or -1 for one not to search; and whether parts fill by rows.
_STEP, _NUMBER, _PARENT, _N_BUDS, _SMALL, _LARGE, _BY_ROWS = range(7)
_LEAST_SHARED_ROWS = 1500
_RUN = 32


class Bench(NamedTuple):
    """A team's memory."""

    board: Array
    orders: Array
    first_rows: Array  # [part], and the total
    first_strands: Array
    slopes: Array  # the memory of `pairs`, as float64
    pairs: Array
    rows: Array  # [depth % 2, place]
    spans: Array  # [part, bud, start or stop]: of its rows
    extremes: Array  # [part, gradient or hessian]
    sums: Array  # [part, gradient or hessian]
    sides: Array  # [code]: 1 if it goes left at the bud being split
    pool: Array  # [slot]: the histogram of an open bud
    slots: Array  # [bud]
    free_slots: Array
    waiting: Array  # the open buds that have a split
    private: Array  # [part after the first]: a histogram of its own rows
    offers: Array  # [part, small or large]: a BUD with the best split among the part's strands
    offered_sets: Array
    desks: Desk  # each array by part


class Plot(NamedTuple):
    boost: BoostTask
    scores: Scores
    strands: Strands
    bench: Bench
    grove: Grove
    updates_scores: bool


@allocating_kernel
def work(
    plot: Plot, part: int, first_tree: int, turns: Array
) -> list[tuple[int, Array, Array, Array]]:
    """As part 0, grow each tree of a round that can be claimed from `turns`. As any other, help.

    Each tree is returned as its column and its arrays.
    """
    grown, n_trees = [], plot.boost.boosting.n_trees
    if part:
        _help(plot, part)
    for column in range(0 if part else n_trees):
        if team.claim(turns, column, first_tree + 1):
            n_buds, terms = _lead(plot, first_tree + column)
            grown.append((column, *harvest_grove(plot.boost, terms, plot.grove, n_buds, column)))
    return grown


@separate
def _help(plot: Plot, part: int) -> None:
    board = plot.bench.board
    phase = team.await_phase(board, 0)
    while phase != team.GONE:
        if team.claim(board, part, phase):
            _do(plot, part)
            team.finish(board, part, phase)
        phase = team.await_phase(board, phase)


@inlined
def _share(plot: Plot, step: int, is_long: bool) -> None:
    board, n_parts = plot.bench.board, plot.bench.first_rows.size - 1
    plot.bench.orders[_STEP] = step
    phase = team.announce(board) if is_long and n_parts > 1 else 0
    for part in range(n_parts):
        if not (phase and part) or team.claim(board, part, phase):
            _do(plot, part)
            team.finish(board, part, phase)
    for part in range(1, n_parts):
        team.await_part(board, part, phase)


@inlined
def _terms(plot: Plot) -> Terms:
    extremes, gradient, hessian = plot.bench.extremes, 0.0, 0.0
    for part in range(len(extremes)):
        gradient, hessian = max(gradient, extremes[part, 0]), max(hessian, extremes[part, 1])
    return plan_terms(plot.boost, gradient, hessian)


@separate
def _lead(plot: Plot, number: int) -> tuple[int, Terms]:
    boost, bench, buds = plot.boost, plot.bench, plot.grove.buds
    settings, orders = boost.task.settings, bench.orders
    n_free, n_waiting, n_buds = bench.free_slots.size - 1, 0, 1
    for slot in range(n_free):
        bench.free_slots[slot] = n_free - slot
    orders[_NUMBER], orders[_SMALL], orders[_LARGE], orders[_BY_ROWS], bench.slots[0] = (
        number,
        0,
        -1,
        1,
        0,
    )
    _share(plot, _MEASURE, True)
    _share(plot, _PLANT, True)
    terms, gradient, hessian = _terms(plot), 0, 0
    for part in range(len(bench.sums)):
        gradient, hessian = gradient + bench.sums[part, 0], hessian + bench.sums[part, 1]
    open_root(boost, terms, plot.grove, number, (gradient, hessian))
    while True:
        if orders[_SMALL] >= 0:
            _share(plot, _SEARCH, True)
            for size in (1, 0):  # without a limit on leaves the smaller is next, so few wait
                index = orders[_SMALL + size]
                if index >= 0 and _take_best_offer(plot, index, size):
                    bench.waiting[n_waiting] = index
                    n_waiting += 1
                elif index >= 0:
                    bench.free_slots[n_free] = bench.slots[index]
                    n_free += 1
        if not n_waiting or n_buds == 2 * settings.max_leaves - 1:
            break
        n_waiting -= 1
        for place in range(n_waiting if settings.max_leaves else 0):
            other = bench.waiting[place]
            if urgency(buds[other]) < urgency(buds[bench.waiting[n_waiting]]):
                bench.waiting[place], bench.waiting[n_waiting] = bench.waiting[n_waiting], other
        n_free = _split(plot, terms, bench.waiting[n_waiting], n_buds, n_free)
        n_buds += 2
    if plot.updates_scores:
        orders[_N_BUDS] = n_buds
        _share(plot, _UPDATE, True)
    return n_buds, terms


@inlined
def _split(plot: Plot, terms: Terms, index: int, first: int, n_free: int) -> int:
    """Divide a bud's rows, and order the search of its children. Return the number of free slots."""
    boost, bench, strands, buds = plot.boost, plot.bench, plot.strands, plot.grove.buds
    settings, orders, bud = boost.task.settings, bench.orders, buds[index]
    open_children(boost, terms, plot.grove, index, first)
    cut, n_rows = cut_of_bud(settings, bud), rows_in(terms, bud.hessian)
    strand, shared = strands.places[cut.feature, 0], strands.places[cut.feature, 1]
    for code in range(strands.n_codes[strand]):
        own = int64(strands.own_codes[shared, code]) if shared >= 0 else code
        bench.sides[code] = bud_sends_left(cut, bud, plot.grove.sets[index], own)
    small = first + (2 * rows_in(terms, bud.left_hessian) > n_rows)
    large = 2 * first + 1 - small
    orders[_PARENT], orders[_SMALL], orders[_LARGE], orders[_BY_ROWS] = index, -1, -1, 0
    if bud_may_split(settings, terms, buds[large]) and first + 2 != 2 * settings.max_leaves - 1:
        n_free -= 1
        bench.slots[small], bench.slots[large] = bench.free_slots[n_free], bench.slots[index]
        orders[_SMALL], orders[_LARGE] = small, large
        orders[_BY_ROWS] = rows_in(terms, buds[small].hessian) >= _LEAST_SHARED_ROWS
    else:
        bench.free_slots[n_free] = bench.slots[index]
        n_free += 1
    _share(plot, _DIVIDE, n_rows >= _LEAST_SHARED_ROWS)
    return n_free


@inlined
def _take_best_offer(plot: Plot, index: int, size: int) -> bool:
    offers, bud, best = plot.bench.offers, plot.grove.buds[index], 0
    for part in range(1, len(offers)):
        best = part if offers[part, size].key > offers[best, size].key else best
    offer = offers[best, size]
    bud.key, bud.left_gradient, bud.left_hessian = (
        offer.key,
        offer.left_gradient,
        offer.left_hessian,
    )
    bud.gap, bud.has_missing = offer.gap, offer.has_missing
    for word in range(plot.grove.sets.shape[1]):
        plot.grove.sets[index, word] = plot.bench.offered_sets[best, size, word]
    return offer.key != NO_SPLIT


@separate
def _do(plot: Plot, part: int) -> None:
    bench, orders = plot.bench, plot.bench.orders
    step, tree = orders[_STEP], orders[_NUMBER] % plot.boost.boosting.n_trees
    rows = range(bench.first_rows[part], bench.first_rows[part + 1])
    if step == _MEASURE:
        extremes = measure_slopes(plot.boost.boosting, plot.scores, tree, rows, bench.slopes)
        bench.extremes[part, 0], bench.extremes[part, 1] = extremes
    elif step == _SEARCH:
        _search(plot, part)
    elif step == _UPDATE:
        _update(plot, part, plot.scores.raw[tree])
    else:
        if step == _PLANT:
            _plant(plot, part, rows)
        else:
            _divide(plot, part)
        if orders[_BY_ROWS]:
            cells = bench.private[part - 1] if part else bench.pool[bench.slots[orders[_SMALL]]]
            _fill_bud(plot, range(part, part + 1), range(plot.strands.n_codes.size), cells)


@inlined
def _plant(plot: Plot, part: int, rows: range) -> None:
    boost, bench, weights = plot.boost, plot.bench, plot.scores.weights
    quantise_slopes(_terms(plot), rows, bench.slopes, bench.pairs)
    listed, stop, gradient, hessian = bench.rows[0], rows.start, 0, 0
    round_, takes_all = (
        bench.orders[_NUMBER] // boost.boosting.n_trees,
        boost.boosting.subsample == 1,
    )
    if takes_all and not weights.size:
        for row in range(rows.start, rows.stop):
            listed[uint64(row)] = row
            gradient, hessian = (
                gradient + bench.pairs[uint64(2 * row)],
                hessian + bench.pairs[uint64(2 * row + 1)],
            )
        stop = rows.stop
    else:
        for row in range(rows.start, rows.stop):
            counts = not weights.size or weights[uint64(row)] > 0
            counts &= takes_all or is_sampled(boost.task.sampling, boost.boosting, round_, row)
            listed[uint64(stop)] = row
            gradient += bench.pairs[uint64(2 * row)] * counts
            hessian, stop = hessian + bench.pairs[uint64(2 * row + 1)] * counts, stop + counts
    bench.spans[part, 0, 0], bench.spans[part, 0, 1] = rows.start, stop
    bench.sums[part, 0], bench.sums[part, 1] = gradient, hessian
    plot.grove.buds[0].depth = 0


@inlined
def _divide(plot: Plot, part: int) -> None:
    bench, strands, index = plot.bench, plot.strands, plot.bench.orders[_PARENT]
    bud, spans = plot.grove.buds[index], bench.spans[part]
    strand = strands.places[slot_in(plot.boost.task.settings, bud.key), 0]
    start, stop, column = (
        spans[index, 0],
        spans[index, 1],
        strands.columns[strand * strands.steps[1] :],
    )
    rows, moved = bench.rows[bud.depth & 1, start:stop], bench.rows[~bud.depth & 1, start:stop]
    middle = start + _partition(rows, (column, strands.steps[0]), bench.sides, moved)
    spans[bud.child, 0], spans[bud.child, 1] = start, middle
    spans[bud.child + 1, 0], spans[bud.child + 1, 1] = middle, stop


@separate
def _partition(rows: Array, codes: tuple[Array, int], sides: Array, moved: Array) -> int:
    """Left rows go from the front and right ones from the back, so both stay in order or reversed."""
    (column, step), n_left, n_single = codes, 0, rows.size & (_RUN - 1)
    for position in range(n_single):
        row = rows[uint64(position)]
        moved[uint64(n_left)] = moved[uint64(n_left + rows.size - 1 - position)] = row
        n_left += sides[column[uint64(row * step)]]
    for start in range(n_single, rows.size, _RUN):
        # All the loads come first: they would wait for each store whose address is not yet known.
        left_bits = 0
        for place in range(_RUN):
            left_bits |= int64(sides[column[uint64(rows[uint64(start + place)] * step)]]) << place
        for position in range(start, start + _RUN, lanes.WIDTH):
            # With left rows first, one vector serves both ends, as in `rows.partition`.
            ordered = lanes.permute(lanes.load(rows, position), set_bits(left_bits & 0xFF))
            lanes.store(moved, n_left, ordered)
            lanes.store(moved, n_left + rows.size - lanes.WIDTH - position, ordered)
            n_left, left_bits = (
                n_left + lanes.count_bits(left_bits & 0xFF),
                left_bits >> lanes.WIDTH,
            )
    return n_left


@inlined
def _fill_bud(plot: Plot, parts: range, strands: range, cells: Array) -> None:
    bench, index = plot.bench, plot.bench.orders[_SMALL]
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
    settings, terms, desks = boost.task.settings, _terms(plot), bench.desks
    desk = Desk(desks.own[part], desks.tallies[part], desks.ranks[part], desks.merged[part])
    own, smaller = (
        range(bench.first_strands[part], bench.first_strands[part + 1]),
        bench.pool[bench.slots[orders[_SMALL]]],
    )
    if not orders[_BY_ROWS]:
        _fill_bud(plot, range(len(bench.sums)), own, smaller)
    for size in range(2 if orders[_LARGE] >= 0 else 1):
        index, best = orders[_SMALL + size], NO_SPLIT
        bud, cells = plot.grove.buds[index], bench.pool[bench.slots[index]]
        whole, searches = whole_of(terms, bud), bud_may_split(settings, terms, bud)
        for strand in own:
            if size:
                subtract(strands, strand, smaller, cells)
            elif orders[_BY_ROWS]:
                gather(strands, strand, bench.private, cells)
            for feature in strands.members[
                strands.first_members[strand] : strands.first_members[strand + 1]
            ]:
                if searches and plot.grove.drawn[index, feature]:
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
    bench, unit = plot.bench, value_unit(plot.boost, _terms(plot))
    for index in range(bench.orders[_N_BUDS]):
        bud = plot.grove.buds[index]
        if not bud.child:
            value = bud.value * unit
            for row in bench.rows[
                bud.depth & 1, bench.spans[part, index, 0] : bench.spans[part, index, 1]
            ]:
                raw[row] += value
