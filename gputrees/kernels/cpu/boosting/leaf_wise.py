"""The leaf-wise grower: one thread leads, and a group of workers shares each step with it."""

from numba import int64

from gputrees.kernels.cpu.boosting.barrier import (
    NO_STEP,
    Barrier,
    announce,
    claim,
    finish,
    wait_for_part,
    wait_for_step,
)
from gputrees.kernels.cpu.boosting.feature_bundles import UNSHARED
from gputrees.kernels.cpu.boosting.sparse_columns import densify_feature
from gputrees.kernels.cpu.boosting.steps import quantized_params_of, run_part
from gputrees.kernels.cpu.boosting.workspace import (
    COMPUTE_GRADIENTS,
    FIND_SPLITS,
    LARGER,
    NO_NODE,
    PARTITION,
    SMALLER,
    START_ROOT,
    UPDATE_SCORES,
    RoundContext,
)
from gputrees.kernels.host.boosted_tree import compact_tree
from gputrees.kernels.jit.decorators import allocating_kernel, inline_function, noinline_function
from gputrees.kernels.layout.arrays import Int64Array, RecordArray
from gputrees.kernels.layout.boosting import GradientSums
from gputrees.kernels.rules.boosting.best_first import heap_key
from gputrees.kernels.rules.boosting.gain import QuantizedParams
from gputrees.kernels.rules.boosting.nodes import (
    bin_split_of_node,
    node_may_split,
    node_sends_left,
    open_children,
    open_root,
    smaller_side,
)
from gputrees.kernels.rules.split_key import NO_SPLIT

LEADER = 0  # the part of the thread that leads

_LEAST_SHARED_ROWS = 1500  # fewer do not repay waking the workers


@allocating_kernel
def run_thread(
    context: RoundContext, part: int, first_tree: int, claims: Barrier
) -> list[tuple[int, tuple[RecordArray, RecordArray, Int64Array]]]:
    """As LEADER, grow the trees of a round that no other group claims; otherwise, be a worker.

    Returns each tree's output column, with its splits, leaf values and category bitsets. Both roles
    have this one entry point so that the steps are compiled once.
    """
    grown = []
    if part != LEADER:
        _worker_loop(context, part)
    else:
        for column in range(context.boost.newton.n_trees):
            if claim(claims, column, first_tree + 1):
                quantized, n_nodes = _grow_leaf_wise(context, first_tree + column)
                nodes, bitsets = context.tree.nodes[:n_nodes], context.tree.category_bitsets
                arrays = compact_tree(context.boost, quantized, nodes, bitsets, column)
                grown.append((column, arrays))
    return grown


@noinline_function
def _worker_loop(context: RoundContext, part: int) -> None:
    barrier = context.workspace.barrier
    step = wait_for_step(barrier, 0)
    while step != NO_STEP:
        if claim(barrier, part, step):
            run_part(context, part)
            finish(barrier, part, step)
        step = wait_for_step(barrier, step)


@inline_function
def _run_step(context: RoundContext, kind: int, is_shared: bool) -> None:
    """Return when every part of a step is done, by its worker or by the leader."""
    barrier, n_parts = context.workspace.barrier, context.workspace.totals.size
    context.workspace.command[0].step = kind
    if n_parts == 1 or not is_shared:
        for part in range(n_parts):
            run_part(context, part)
        return
    step = announce(barrier)
    for part in range(n_parts):
        if claim(barrier, part, step):
            run_part(context, part)
            finish(barrier, part, step)
    for part in range(n_parts):
        wait_for_part(barrier, part, step)


@noinline_function
def _grow_leaf_wise(context: RoundContext, number: int) -> tuple[QuantizedParams, int]:
    """Grow a tree in `context.tree`, and return its scales and its number of nodes."""
    workspace, command = context.workspace, context.workspace.command[0]
    max_leaves, splittable = context.boost.forest.params.max_leaves, workspace.splittable_nodes
    free_ids, n_free = workspace.free_histogram_ids, workspace.free_histogram_ids.size - 1
    for position in range(n_free):
        free_ids[position] = n_free - position
    workspace.histogram_ids[0] = 0
    quantized = _start_root(context, number)
    n_splittable, n_nodes = 0, 1
    while True:
        if command.smaller != NO_NODE:
            _run_step(context, FIND_SPLITS, True)
            for sibling in (LARGER, SMALLER):
                index = command.larger if sibling == LARGER else command.smaller
                if index == NO_NODE:
                    continue
                if _take_best_split(context, index, sibling):
                    splittable[n_splittable] = index
                    n_splittable += 1
                else:
                    free_ids[n_free] = workspace.histogram_ids[index]
                    n_free += 1
        if n_splittable == 0 or n_nodes == 2 * max_leaves - 1:
            break
        if max_leaves:  # otherwise every node is split in the end, and the order is free
            _move_best_last(context.tree.nodes, splittable[:n_splittable])
        n_splittable -= 1
        n_free = _split(context, quantized, splittable[n_splittable], n_nodes, n_free)
        n_nodes += 2
    if context.updates_scores:
        command.n_nodes = n_nodes
        _run_step(context, UPDATE_SCORES, True)
    return quantized, n_nodes


@inline_function
def _start_root(context: RoundContext, number: int) -> QuantizedParams:
    """Compute and quantize the gradients, sample the rows, and build the root's histogram."""
    workspace, command = context.workspace, context.workspace.command[0]
    command.tree_number = number
    command.smaller = 0
    command.larger = NO_NODE
    command.builds_by_rows = True
    _run_step(context, COMPUTE_GRADIENTS, True)
    _run_step(context, START_ROOT, True)
    gradient = hessian = count = 0
    for part in range(workspace.totals.size):
        gradient += workspace.totals[part].gradient
        hessian += workspace.totals[part].hessian
        count += workspace.totals[part].count
    quantized = quantized_params_of(context)
    open_root(
        context.boost, quantized, context.tree, number, GradientSums(gradient, hessian, count)
    )
    return quantized


@inline_function
def _move_best_last(nodes: RecordArray, indices: Int64Array) -> None:
    last = indices.size - 1
    for position in range(last):
        if heap_key(nodes[indices[position]]) < heap_key(nodes[indices[last]]):
            indices[position], indices[last] = indices[last], indices[position]


@inline_function
def _split(
    context: RoundContext, quantized: QuantizedParams, index: int, left: int, n_free: int
) -> int:
    """Give a node the children `left` and `left + 1`; return how many histograms are then free."""
    workspace, command, nodes = context.workspace, context.workspace.command[0], context.tree.nodes
    params, node, histogram_ids = (
        context.boost.forest.params,
        nodes[index],
        workspace.histogram_ids,
    )
    open_children(context.boost, quantized, context.tree, index, left)
    _prepare_partition(context, index)
    smaller, larger = (left + 1, left) if smaller_side(node) else (left, left + 1)
    is_last_split = left + 2 == 2 * params.max_leaves - 1
    command.parent = index
    if node_may_split(params, nodes[larger]) and not is_last_split:
        n_free -= 1
        histogram_ids[smaller] = workspace.free_histogram_ids[n_free]
        histogram_ids[larger] = histogram_ids[index]
        command.smaller, command.larger = smaller, larger
        command.builds_by_rows = nodes[smaller].count >= _LEAST_SHARED_ROWS
    else:
        workspace.free_histogram_ids[n_free] = histogram_ids[index]
        n_free += 1
        command.smaller = command.larger = NO_NODE
        command.builds_by_rows = False
    _run_step(context, PARTITION, node.count >= _LEAST_SHARED_ROWS)
    return n_free


@inline_function
def _prepare_partition(context: RoundContext, index: int) -> None:
    """Set `goes_left` for each bin of the bundle that a node is split on, and fetch its column."""
    bundles, node, bitset = (
        context.bundles,
        context.tree.nodes[index],
        context.tree.category_bitsets[index],
    )
    split = bin_split_of_node(context.boost.forest.params, node)
    if bundles.sparse_columns.zero_bins.size:
        densify_feature(bundles.sparse_columns, split.feature, bundles.columns)
    bin_map = bundles.map_of[split.feature]
    for bundle_bin in range(bundles.n_bins[bundles.bundle_of[split.feature]]):
        bin_index = bundle_bin
        if bin_map != UNSHARED:
            bin_index = int64(bundles.maps.feature_bins[bin_map, bundle_bin])
        context.workspace.goes_left[bundle_bin] = node_sends_left(split, node, bitset, bin_index)


@inline_function
def _take_best_split(context: RoundContext, index: int, sibling: int) -> bool:
    """Record in a node the best of its parts' best splits. False if none of them found one."""
    workspace, node, best_part = context.workspace, context.tree.nodes[index], 0
    for part in range(1, len(workspace.best_splits)):
        if workspace.best_splits[part, sibling].key > workspace.best_splits[best_part, sibling].key:
            best_part = part
    best = workspace.best_splits[best_part, sibling]
    node.key = best.key
    node.left_gradient = best.left_gradient
    node.left_hessian = best.left_hessian
    node.left_count = best.left_count
    node.gap = best.gap
    node.has_missing = best.has_missing
    bitset = workspace.best_bitsets[best_part, sibling]
    for word in range(bitset.size):
        context.tree.category_bitsets[index, word] = bitset[word]
    return best.key != NO_SPLIT
