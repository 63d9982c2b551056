"""The leaf-wise grower: what the thread that leads a group does between the steps of a tree."""

from numba import int64

from gputrees.kernels.cpu.boosting.feature_bundles import UNBUNDLED
from gputrees.kernels.cpu.boosting.node_search import may_split
from gputrees.kernels.cpu.boosting.sparse_columns import densify_feature
from gputrees.kernels.cpu.boosting.steps import quantized_params_of, run_step
from gputrees.kernels.cpu.boosting.workspace import (
    COMPUTE_GRADIENTS,
    FIND_SPLITS,
    LARGER,
    LEAST_PARALLEL_ROWS,
    NO_NODE,
    PARTITION,
    SMALLER,
    START_ROOT,
    UPDATE_SCORES,
    RoundContext,
)
from gputrees.kernels.jit.decorators import inline_function, noinline_function
from gputrees.kernels.layout.arrays import Int64Array, RecordArray
from gputrees.kernels.layout.boosting import GradientSums
from gputrees.kernels.rules.boosting.best_first import heap_key
from gputrees.kernels.rules.boosting.gain import QuantizedParams
from gputrees.kernels.rules.boosting.nodes import (
    bin_split_of_node,
    node_sends_left,
    open_children,
    open_root,
    smaller_side,
)
from gputrees.kernels.rules.split_key import NO_SPLIT


@noinline_function
def grow_leaf_wise(context: RoundContext, number: int) -> int:
    """Grow a tree in `context.tree`, and return its number of nodes."""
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
            run_step(context, FIND_SPLITS, True)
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
        run_step(context, UPDATE_SCORES, True)
    return n_nodes


@inline_function
def _start_root(context: RoundContext, number: int) -> QuantizedParams:
    """Compute and quantize the gradients, sample the rows, and build the root's histogram."""
    workspace, command = context.workspace, context.workspace.command[0]
    command.tree_number = number
    run_step(context, COMPUTE_GRADIENTS, True)
    run_step(context, START_ROOT, True)
    gradient = hessian = count = 0
    for part in range(workspace.totals.size):
        gradient += workspace.totals[part].gradient
        hessian += workspace.totals[part].hessian
        count += workspace.totals[part].count
    quantized = quantized_params_of(context)
    open_root(
        context.boost, quantized, context.tree, number, GradientSums(gradient, hessian, count)
    )
    command.parent = command.smaller = command.larger = NO_NODE
    if may_split(context, quantized, 0):
        command.smaller = 0
        command.builds_by_rows = count >= workspace.least_rows_to_divide
        if command.builds_by_rows:
            run_step(context, PARTITION, True)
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
    is_searched = may_split(context, quantized, larger) or may_split(context, quantized, smaller)
    if is_searched and not is_last_split:
        n_free -= 1
        histogram_ids[smaller] = workspace.free_histogram_ids[n_free]
        histogram_ids[larger] = histogram_ids[index]
        command.smaller, command.larger = smaller, larger
        command.builds_by_rows = nodes[smaller].count >= workspace.least_rows_to_divide
    else:
        workspace.free_histogram_ids[n_free] = histogram_ids[index]
        n_free += 1
        command.smaller = command.larger = NO_NODE
        command.builds_by_rows = False
    run_step(context, PARTITION, node.count >= LEAST_PARALLEL_ROWS)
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
    bin_map, goes_left = bundles.map_of[split.feature], context.workspace.goes_left
    for bundle_bin in range(bundles.n_bins[bundles.bundle_of[split.feature]]):
        bin_index = bundle_bin
        if bin_map != UNBUNDLED:
            bin_index = int64(bundles.maps.feature_bins[bin_map, bundle_bin])
        goes_left[bundle_bin] = node_sends_left(split, node, bitset, bin_index)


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
