"""Leading a team of threads through the trees of a round, in one call."""

from numba import int64

from gputrees.kernels.cpu.boosting import barrier
from gputrees.kernels.cpu.boosting.steps import do_phase, quantized_params_of
from gputrees.kernels.cpu.boosting.workspace import (
    BY_ROWS,
    DIVIDE,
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
from gputrees.kernels.host.boosted_tree import compact_tree
from gputrees.kernels.jit.decorators import allocating_kernel, inline_function, noinline_function
from gputrees.kernels.layout.arrays import Array
from gputrees.kernels.rules.boosting.gain import QuantizedParams, rows_in
from gputrees.kernels.rules.boosting.nodes import (
    bin_split_of_node,
    heap_key,
    node_may_split,
    node_sends_left,
    open_children,
    open_root,
)
from gputrees.kernels.rules.split_key import NO_SPLIT

_LEAST_SHARED_ROWS = 1500


@allocating_kernel
def work(
    round_context: RoundContext, part: int, first_tree: int, turns: Array
) -> list[tuple[int, Array, Array, Array]]:
    """As part 0, grow each tree of a round that can be claimed from `turns`. As any other, help.

    Each tree is returned as its column and its arrays.
    """
    grown, n_trees = [], round_context.boost.boosting.n_trees
    if part:
        _worker_loop(round_context, part)
    for column in range(0 if part else n_trees):
        if barrier.claim(turns, column, first_tree + 1):
            n_nodes, quantized = _grow_leaf_wise(round_context, first_tree + column)
            grown.append(
                (
                    column,
                    *compact_tree(
                        round_context.boost, quantized, round_context.growing, n_nodes, column
                    ),
                )
            )
    return grown


@noinline_function
def _worker_loop(round_context: RoundContext, part: int) -> None:
    counters = round_context.workspace.counters
    phase = barrier.await_phase(counters, 0)
    while phase != barrier.GONE:
        if barrier.claim(counters, part, phase):
            do_phase(round_context, part)
            barrier.finish(counters, part, phase)
        phase = barrier.await_phase(counters, phase)


@inline_function
def _share(round_context: RoundContext, step: int, is_long: bool) -> None:
    counters, n_parts = (
        round_context.workspace.counters,
        round_context.workspace.first_rows.size - 1,
    )
    round_context.workspace.command[STEP] = step
    phase = barrier.announce(counters) if is_long and n_parts > 1 else 0
    for part in range(n_parts):
        if not (phase and part) or barrier.claim(counters, part, phase):
            do_phase(round_context, part)
            barrier.finish(counters, part, phase)
    for part in range(1, n_parts):
        barrier.await_part(counters, part, phase)


@noinline_function
def _grow_leaf_wise(round_context: RoundContext, number: int) -> tuple[int, QuantizedParams]:
    boost, workspace, nodes = (
        round_context.boost,
        round_context.workspace,
        round_context.growing.nodes,
    )
    params, command = boost.context.params, workspace.command
    n_free, n_waiting, n_nodes = workspace.free_slots.size - 1, 0, 1
    for slot in range(n_free):
        workspace.free_slots[slot] = n_free - slot
    command[NUMBER] = number
    command[SMALL] = 0
    command[LARGE] = -1
    command[BY_ROWS] = 1
    workspace.slots[0] = 0
    _share(round_context, MEASURE, True)
    _share(round_context, START_ROUND, True)
    quantized, gradient, hessian = quantized_params_of(round_context), 0, 0
    for part in range(len(workspace.sums)):
        gradient, hessian = gradient + workspace.sums[part, 0], hessian + workspace.sums[part, 1]
    open_root(boost, quantized, round_context.growing, number, (gradient, hessian))
    while True:
        if command[SMALL] >= 0:
            _share(round_context, SEARCH, True)
            for size in (1, 0):  # without a limit on leaves the smaller is next, so few wait
                index = command[SMALL + size]
                if index >= 0 and _take_best_offer(round_context, index, size):
                    workspace.splittable_nodes[n_waiting] = index
                    n_waiting += 1
                elif index >= 0:
                    workspace.free_slots[n_free] = workspace.slots[index]
                    n_free += 1
        if not n_waiting or n_nodes == 2 * params.max_leaves - 1:
            break
        n_waiting -= 1
        for place in range(n_waiting if params.max_leaves else 0):
            other = workspace.splittable_nodes[place]
            if heap_key(nodes[other]) < heap_key(nodes[workspace.splittable_nodes[n_waiting]]):
                workspace.splittable_nodes[place], workspace.splittable_nodes[n_waiting] = (
                    workspace.splittable_nodes[n_waiting],
                    other,
                )
        n_free = _split(
            round_context, quantized, workspace.splittable_nodes[n_waiting], n_nodes, n_free
        )
        n_nodes += 2
    if round_context.updates_scores:
        command[N_NODES] = n_nodes
        _share(round_context, UPDATE, True)
    return n_nodes, quantized


@inline_function
def _split(
    round_context: RoundContext, quantized: QuantizedParams, index: int, first: int, n_free: int
) -> int:
    """Divide a node's rows and order the search of its children; return how many slots are free."""
    boost, workspace, bundles, nodes = (
        round_context.boost,
        round_context.workspace,
        round_context.bundles,
        round_context.growing.nodes,
    )
    params, command, node = boost.context.params, workspace.command, nodes[index]
    open_children(boost, quantized, round_context.growing, index, first)
    bin_split, n_rows = bin_split_of_node(params, node), rows_in(quantized, node.hessian)
    bundle, shared = bundles.places[bin_split.feature, 0], bundles.places[bin_split.feature, 1]
    for bin_index in range(bundles.n_bins[bundle]):
        own = int64(bundles.own_bins[shared, bin_index]) if shared >= 0 else bin_index
        workspace.sides[bin_index] = node_sends_left(
            bin_split, node, round_context.growing.category_bitsets[index], own
        )
    small = first + (2 * rows_in(quantized, node.left_hessian) > n_rows)
    large = 2 * first + 1 - small
    command[PARENT], command[SMALL], command[LARGE], command[BY_ROWS] = index, -1, -1, 0
    if node_may_split(params, quantized, nodes[large]) and first + 2 != 2 * params.max_leaves - 1:
        n_free -= 1
        workspace.slots[small], workspace.slots[large] = (
            workspace.free_slots[n_free],
            workspace.slots[index],
        )
        command[SMALL], command[LARGE] = small, large
        command[BY_ROWS] = rows_in(quantized, nodes[small].hessian) >= _LEAST_SHARED_ROWS
    else:
        workspace.free_slots[n_free] = workspace.slots[index]
        n_free += 1
    _share(round_context, DIVIDE, n_rows >= _LEAST_SHARED_ROWS)
    return n_free


@inline_function
def _take_best_offer(round_context: RoundContext, index: int, size: int) -> bool:
    offers, node, best = round_context.workspace.offers, round_context.growing.nodes[index], 0
    for part in range(1, len(offers)):
        best = part if offers[part, size].key > offers[best, size].key else best
    offer = offers[best, size]
    node.key = offer.key
    node.left_gradient = offer.left_gradient
    node.left_hessian = offer.left_hessian
    node.gap, node.has_missing = offer.gap, offer.has_missing
    for word in range(round_context.growing.category_bitsets.shape[1]):
        round_context.growing.category_bitsets[index, word] = round_context.workspace.offered_sets[
            best, size, word
        ]
    return offer.key != NO_SPLIT
