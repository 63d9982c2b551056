"""The kernels that grow a forest's trees: a level of large nodes at a time, or whole subtrees.

Both ways take the same two steps at each node, `_find_split` and `_apply_split`.
"""

from numba import int64

from gputrees.kernels.cpu.forest.multioutput import node_stats_of_outputs
from gputrees.kernels.cpu.forest.node_rows import NodeContext, NodeRows, table_rows
from gputrees.kernels.cpu.forest.partition import partition
from gputrees.kernels.cpu.forest.splitter.categorical import prepare_ordering, ranked_rows
from gputrees.kernels.cpu.forest.splitter.constraints import continue_multiway, update_constraints
from gputrees.kernels.cpu.forest.splitter.dispatch import find_split
from gputrees.kernels.cpu.forest.splitter.result import SearchResult
from gputrees.kernels.cpu.forest.splitter.stored_values import densify_column
from gputrees.kernels.cpu.forest.workspace import ForestWorkspace
from gputrees.kernels.jit.decorators import cpu_kernel, inline_function
from gputrees.kernels.layout.arrays import Int64Array, RecordArray
from gputrees.kernels.layout.bins import MAX_BIN, CategoricalInfo
from gputrees.kernels.layout.forest import Arena, ForestContext, NodeStats, TreeParams
from gputrees.kernels.rules.categorical import may_rank, record_categorical_split
from gputrees.kernels.rules.forest_nodes import (
    REFUSED,
    accepted_gain,
    after_search,
    child_of,
    keep_rows,
    load_node,
    may_split,
    record_class,
    record_mean,
    record_pure_leaf,
    record_split,
    search_stop,
    store_node,
    sum_moments,
    weight_in,
)
from gputrees.kernels.rules.primitives import to_int64
from gputrees.kernels.rules.split_key import NO_SPLIT, BinSplit, decode_split


@cpu_kernel
def grow_subtrees(
    context: ForestContext, arena: Arena, workspace: ForestWorkspace, nodes: RecordArray
) -> None:
    """Grow each of `nodes` to its leaves, depth first, while its rows are still in the cache."""
    params, stack = context.params, workspace.stack
    for index in range(nodes.size):
        store_node(stack[0], load_node(nodes[index]))
        height = 1
        while height and not workspace.scratch.stop[0]:
            height -= 1
            node = load_node(stack[height])
            rows = table_rows(context, arena, node)
            if rows.n_rows == 1 and not params.keeps_rows:
                stats = NodeStats(weight_in(rows.samples[0]), rows.targets[0], rows.targets[0])
                record_pure_leaf(params, arena, node, stats)
                continue
            stats = node_stats_of_outputs(context.outputs, rows, workspace.scratch.outputs)
            feature_ranks = range(node.n_features_tried, search_stop(params, node))
            current = NodeContext(node, rows, stats)
            found = _find_split(context, arena, workspace, current, feature_ranks)
            constant_features = node.constant_features | found.constant_features
            node = after_search(node, node.n_features_tried, constant_features)
            current = NodeContext(node, rows, stats)
            height += _apply_split(context, arena, workspace, current, found.key, stack[height:])


@cpu_kernel
def find_splits(
    context: ForestContext,
    arena: Arena,
    workspace: ForestWorkspace,
    nodes: RecordArray,
    part: int,
    n_parts: int,
    keys: Int64Array,
) -> None:
    """Write to `keys[node]` the best split key among one part of the features that it samples."""
    for index in range(nodes.size):
        current = _load(context, arena, workspace, nodes, index)
        first = current.node.n_features_tried
        count = search_stop(context.params, current.node) - first
        ranks = range(first + count * part // n_parts, first + count * (part + 1) // n_parts)
        keys[index] = _find_split(context, arena, workspace, current, ranks).key


@cpu_kernel
def apply_splits(
    context: ForestContext,
    arena: Arena,
    workspace: ForestWorkspace,
    nodes: RecordArray,
    keys: Int64Array,
    created: RecordArray,
) -> int:
    """Act on `keys[node]`. Write the next level's nodes to `created`, and return their number."""
    count = 0
    for index in range(nodes.size):
        current = _load(context, arena, workspace, nodes, index)
        count += _apply_split(context, arena, workspace, current, keys[index], created[count:])
    return count


@inline_function
def _load(
    context: ForestContext, arena: Arena, workspace: ForestWorkspace, nodes: RecordArray, index: int
) -> NodeContext:
    node = load_node(nodes[index])
    rows = table_rows(context, arena, node)
    stats = node_stats_of_outputs(context.outputs, rows, workspace.scratch.outputs)
    return NodeContext(node, rows, stats)


@inline_function
def _find_split(
    context: ForestContext,
    arena: Arena,
    workspace: ForestWorkspace,
    current: NodeContext,
    feature_ranks: range,
) -> SearchResult:
    """Search the node, unless its split is forced or a stopping rule holds."""
    forced = continue_multiway(workspace.general, context, arena, current)
    if forced == NO_SPLIT and may_split(context.params, arena, current.node, current.stats):
        return find_split(context, arena, workspace, current, feature_ranks)
    return SearchResult(forced, 0)


@inline_function
def _apply_split(
    context: ForestContext,
    arena: Arena,
    workspace: ForestWorkspace,
    current: NodeContext,
    key: int,
    created: RecordArray,
) -> int:
    """Split the node, queue it for more features, or make it a leaf. Return the nodes created."""
    (node, rows, stats), params = current, context.params
    gain = accepted_gain(params, arena, node, stats, key)
    if gain != REFUSED:
        bin_split = decode_split(context, node, key)
        n_left = _split(context.categories, context, arena, workspace, current, bin_split, gain)
        larger = int64(2 * n_left < rows.n_rows)  # it goes below the smaller on the stack
        store_node(created[0], child_of(node, larger, n_left, gain))
        store_node(created[1], child_of(node, 1 - larger, n_left, gain))
        return 2
    if key == NO_SPLIT and may_split(params, arena, node, stats):
        n_tried = search_stop(params, node)
        store_node(created[0], after_search(node, n_tried, node.constant_features))
        return 1
    _make_leaf(params, arena, current, workspace.scratch.class_weights)
    return 0


@inline_function
def _split(
    categories: CategoricalInfo | None,
    context: ForestContext,
    arena: Arena,
    workspace: ForestWorkspace,
    current: NodeContext,
    bin_split: BinSplit,
    gain: float,
) -> int:
    """Partition the node's rows and record the split. Return the number of rows on the left."""
    node, rows = current.node, _searched_rows(categories, context, workspace, current, bin_split)
    result = partition(arena, node, rows, bin_split, workspace.scratch.prefetch_distance)
    if categories is not None and rows.are_ranks:
        ranks = workspace.categories.ranks[: categories.counts[bin_split.feature] + 1]
        record_categorical_split(context, categories, arena, node, bin_split, result, gain, ranks)
    else:
        record_split(context, arena, node, bin_split, result, gain)
    current = NodeContext(node, rows, current.stats)
    update_constraints(
        workspace.general, context, arena, workspace.scratch, current, bin_split, result.n_left
    )
    return result.n_left


@inline_function
def _searched_rows(
    categories: CategoricalInfo | None,
    context: ForestContext,
    workspace: ForestWorkspace,
    current: NodeContext,
    bin_split: BinSplit,
) -> NodeRows:
    """The node's rows, with the bins or the category ranks in which the split was found."""
    feature = bin_split.feature
    if categories is None:
        return densify_column(context.binned.sparse, current.rows, feature, workspace.sparse)
    if bin_split.bin_threshold == MAX_BIN or not may_rank(categories, current.node, feature):
        return current.rows
    prepare_ordering(context.params, workspace, current)
    return ranked_rows(categories, context.params, workspace.categories, current, feature)


@inline_function
def _make_leaf(
    params: TreeParams, arena: Arena, current: NodeContext, class_weights: Int64Array
) -> None:
    node, rows, stats = current
    keep_rows(params, arena, node, range(node.start, node.stop))
    if stats.low == stats.high or params.n_outputs > 1:  # the host fills in several outputs
        record_pure_leaf(params, arena, node, stats)
    elif params.n_classes:
        for position in range(rows.n_rows):
            class_weights[to_int64(rows.targets[position])] += weight_in(rows.samples[position])
        n_present = 0
        for label in range(to_int64(stats.low), to_int64(stats.high) + 1):
            if class_weights[label]:
                record_class(arena, node, stats, n_present, label, class_weights[label])
                class_weights[label] = 0
                n_present += 1
    else:
        moments = sum_moments(rows.samples, rows.targets, range(rows.n_rows), stats)
        record_mean(arena, node, stats, moments)
