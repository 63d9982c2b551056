"""Leading a team of threads through the trees of a round, in one call."""

from numba import int64

from gputrees.kernels.cpu.boosting import barrier
from gputrees.kernels.cpu.boosting.steps import do_phase, terms_of
from gputrees.kernels.cpu.boosting.workspace import (
    BY_ROWS,
    DIVIDE,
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
from gputrees.kernels.host.boosted_tree import harvest_grove
from gputrees.kernels.jit.decorators import allocating_kernel, inlined, separate
from gputrees.kernels.layout.arrays import Array
from gputrees.kernels.rules.boosting.gain import Terms, rows_in
from gputrees.kernels.rules.boosting.nodes import (
    bud_may_split,
    bud_sends_left,
    cut_of_bud,
    open_children,
    open_root,
    urgency,
)
from gputrees.kernels.rules.split_key import NO_SPLIT

_LEAST_SHARED_ROWS = 1500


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
        if barrier.claim(turns, column, first_tree + 1):
            n_buds, terms = _lead(plot, first_tree + column)
            grown.append((column, *harvest_grove(plot.boost, terms, plot.grove, n_buds, column)))
    return grown


@separate
def _help(plot: Plot, part: int) -> None:
    board = plot.bench.board
    phase = barrier.await_phase(board, 0)
    while phase != barrier.GONE:
        if barrier.claim(board, part, phase):
            do_phase(plot, part)
            barrier.finish(board, part, phase)
        phase = barrier.await_phase(board, phase)


@inlined
def _share(plot: Plot, step: int, is_long: bool) -> None:
    board, n_parts = plot.bench.board, plot.bench.first_rows.size - 1
    plot.bench.orders[STEP] = step
    phase = barrier.announce(board) if is_long and n_parts > 1 else 0
    for part in range(n_parts):
        if not (phase and part) or barrier.claim(board, part, phase):
            do_phase(plot, part)
            barrier.finish(board, part, phase)
    for part in range(1, n_parts):
        barrier.await_part(board, part, phase)


@separate
def _lead(plot: Plot, number: int) -> tuple[int, Terms]:
    boost, bench, buds = plot.boost, plot.bench, plot.grove.buds
    settings, orders = boost.task.settings, bench.orders
    n_free, n_waiting, n_buds = bench.free_slots.size - 1, 0, 1
    for slot in range(n_free):
        bench.free_slots[slot] = n_free - slot
    orders[NUMBER] = number
    orders[SMALL] = 0
    orders[LARGE] = -1
    orders[BY_ROWS] = 1
    bench.slots[0] = 0
    _share(plot, MEASURE, True)
    _share(plot, PLANT, True)
    terms, gradient, hessian = terms_of(plot), 0, 0
    for part in range(len(bench.sums)):
        gradient, hessian = gradient + bench.sums[part, 0], hessian + bench.sums[part, 1]
    open_root(boost, terms, plot.grove, number, (gradient, hessian))
    while True:
        if orders[SMALL] >= 0:
            _share(plot, SEARCH, True)
            for size in (1, 0):  # without a limit on leaves the smaller is next, so few wait
                index = orders[SMALL + size]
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
        orders[N_BUDS] = n_buds
        _share(plot, UPDATE, True)
    return n_buds, terms


@inlined
def _split(plot: Plot, terms: Terms, index: int, first: int, n_free: int) -> int:
    """Divide a bud's rows and order the search of its children; return how many slots are free."""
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
    orders[PARENT], orders[SMALL], orders[LARGE], orders[BY_ROWS] = index, -1, -1, 0
    if bud_may_split(settings, terms, buds[large]) and first + 2 != 2 * settings.max_leaves - 1:
        n_free -= 1
        bench.slots[small], bench.slots[large] = bench.free_slots[n_free], bench.slots[index]
        orders[SMALL], orders[LARGE] = small, large
        orders[BY_ROWS] = rows_in(terms, buds[small].hessian) >= _LEAST_SHARED_ROWS
    else:
        bench.free_slots[n_free] = bench.slots[index]
        n_free += 1
    _share(plot, DIVIDE, n_rows >= _LEAST_SHARED_ROWS)
    return n_free


@inlined
def _take_best_offer(plot: Plot, index: int, size: int) -> bool:
    offers, bud, best = plot.bench.offers, plot.grove.buds[index], 0
    for part in range(1, len(offers)):
        best = part if offers[part, size].key > offers[best, size].key else best
    offer = offers[best, size]
    bud.key = offer.key
    bud.left_gradient = offer.left_gradient
    bud.left_hessian = offer.left_hessian
    bud.gap, bud.has_missing = offer.gap, offer.has_missing
    for word in range(plot.grove.sets.shape[1]):
        plot.grove.sets[index, word] = plot.bench.offered_sets[best, size, word]
    return offer.key != NO_SPLIT
