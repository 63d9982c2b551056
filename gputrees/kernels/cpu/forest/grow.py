"""The steps that grow a node: one level of many nodes at a time, or fused for a whole subtree."""

from numba import int64

from gputrees.kernels.cpu.forest.multioutput import node_stats_of_outputs
from gputrees.kernels.cpu.forest.partition import copy_rows_local, near_rows_of, partition, rows_of
from gputrees.kernels.cpu.forest.scratch import MAX_PAIRED_ROWS, RANKED, NodeRows, Scratch
from gputrees.kernels.cpu.forest.splitter.dispatch import (
    NodeContext,
    order_rows,
    ranked_if_possible,
    search,
)
from gputrees.kernels.cpu.forest.splitter.general import continue_multiway, update_constraints
from gputrees.kernels.cpu.forest.splitter.sparse import column_rows
from gputrees.kernels.jit.decorators import cpu_kernel, inline_function
from gputrees.kernels.layout.arrays import Array
from gputrees.kernels.layout.bins import MAX_BIN, CategoricalInfo
from gputrees.kernels.layout.forest import Arena, ForestContext, Node, NodeStats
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
from gputrees.kernels.rules.split_key import NO_SPLIT, BinSplit, PartitionResult, decode_split

_NOT_NEAR = 1 << 30


@cpu_kernel
def grow_subtrees(context: ForestContext, arena: Arena, scratch: Scratch, nodes: Array) -> None:
    """Finish each node's subtree depth first, while its rows are still in the cache."""
    for index in range(nodes.size):
        store_node(scratch.stack[0], load_node(nodes[index]))
        height, near_height = 1, _NOT_NEAR  # nodes from `near_height` up use `local_bins`
        while height and not scratch.stop[0]:
            height -= 1
            node = load_node(scratch.stack[height])
            if height < near_height:
                near_height = _NOT_NEAR
                if MAX_PAIRED_ROWS < node.stop - node.start <= scratch.local_bins.shape[0]:
                    samples = arena.samples[node.depth & 1, node.start : node.stop]
                    copy_rows_local(context.binned.by_row, samples, scratch.local_bins)
                    near_height = height
            if height < near_height:
                rows = rows_of(context, arena, node)
            else:
                rows = near_rows_of(arena, node, scratch.local_bins)
            if rows.n_rows == 1 and not context.params.keeps_rows:
                stats = NodeStats(weight_in(rows.samples[0]), rows.targets[0], rows.targets[0])
                record_pure_leaf(context.params, arena, node, stats)
                continue
            stats = node_stats_of_outputs(context.outputs, rows, scratch.outputs)
            slots = range(node.n_features_tried, search_stop(context.params, node))
            key, constant_features = _choose(context, arena, (node, rows, stats), scratch, slots)
            node = after_search(
                node, node.n_features_tried, node.constant_features | constant_features
            )
            height += _settle(
                context, arena, scratch, (node, rows, stats), key, scratch.stack[height:]
            )


@cpu_kernel
def find_splits(
    context: ForestContext,
    arena: Arena,
    scratch: Scratch,
    nodes: Array,
    share: tuple[int, int],
    keys: Array,
) -> None:
    """Write each node's best key among one share, (index, count), of the features that it drew."""
    index, count = share
    for position in range(nodes.size):
        node = load_node(nodes[position])
        rows = rows_of(context, arena, node)
        node_context = (node, rows, node_stats_of_outputs(context.outputs, rows, scratch.outputs))
        drawn = search_stop(context.params, node) - node.n_features_tried
        first, stop = drawn * index // count, drawn * (index + 1) // count
        slots = range(node.n_features_tried + first, node.n_features_tried + stop)
        keys[position] = _choose(context, arena, node_context, scratch, slots)[0]


@cpu_kernel
def settle_nodes(
    context: ForestContext, arena: Arena, scratch: Scratch, nodes: Array, keys: Array, opened: Array
) -> int:
    """Act on each node's key. Write the nodes that this opens, and return their number."""
    count = 0
    for position in range(nodes.size):
        node = load_node(nodes[position])
        rows = rows_of(context, arena, node)
        node_context = (node, rows, node_stats_of_outputs(context.outputs, rows, scratch.outputs))
        count += _settle(context, arena, scratch, node_context, keys[position], opened[count:])
    return count


@inline_function
def _choose(
    context: ForestContext, arena: Arena, node_context: NodeContext, scratch: Scratch, slots: range
) -> tuple[int, int]:
    """The node's best key among `slots`, and the bits of the features that are constant."""
    node, rows, stats = node_context
    forced = continue_multiway(scratch.general, context, arena, node, rows)
    if forced == NO_SPLIT and may_split(context.params, arena, node, stats):
        return search(context, arena, node_context, scratch, slots)
    return forced, 0


@inline_function
def _settle(
    context: ForestContext,
    arena: Arena,
    scratch: Scratch,
    node_context: NodeContext,
    key: int,
    opened: Array,
) -> int:
    """Split a node, reopen it for more features or close it. Return how many nodes it opened."""
    node, rows, stats = node_context
    params = context.params
    gain = accepted_gain(params, arena, node, stats, key)
    if gain != REFUSED:
        bin_split = decode_split(context, node, key)
        source = _rows_to_cut(context.categories, context, node_context, bin_split, scratch)
        partition_result = partition(arena, node, source, bin_split, scratch.ahead)
        _record(
            context.categories,
            context,
            arena,
            (node, source),
            (bin_split, partition_result, gain),
            scratch,
        )
        update_constraints(
            scratch.general,
            context,
            arena,
            (node, source, stats),
            (bin_split, partition_result.n_left),
            scratch,
        )
        larger = int64(2 * partition_result.n_left < rows.n_rows)
        store_node(opened[0], child_of(node, larger, partition_result.n_left, gain))
        store_node(opened[1], child_of(node, 1 - larger, partition_result.n_left, gain))
        return 2
    if key == NO_SPLIT and may_split(params, arena, node, stats):
        store_node(opened[0], after_search(node, search_stop(params, node), node.constant_features))
        return 1
    keep_rows(params, arena, node, range(node.start, node.stop))
    if stats.low == stats.high or params.n_outputs > 1:  # the host fills in several outputs
        record_pure_leaf(params, arena, node, stats)
    elif params.n_classes:
        _record_classes(arena, node, rows, stats, scratch.class_weights)
    else:
        totals = sum_moments(rows.samples, rows.targets, range(rows.n_rows), stats)
        record_mean(arena, node, stats, totals)
    return 0


@inline_function
def _rows_to_cut(
    categories: CategoricalInfo | None,
    context: ForestContext,
    node_context: NodeContext,
    bin_split: BinSplit,
    scratch: Scratch,
) -> NodeRows:
    """The rows, with the codes or the ranks that the cut was found in."""
    node, rows, _ = node_context
    if categories is None:
        return column_rows(context.binned.nonzeros, rows, bin_split.feature, scratch.sparse)
    if bin_split.bin_threshold == MAX_BIN or not may_rank(categories, node, bin_split.feature):
        return rows
    order_rows(context, node_context, scratch)
    return ranked_if_possible(categories, context, node_context, bin_split.feature, scratch)


@inline_function
def _record(
    categories: CategoricalInfo | None,
    context: ForestContext,
    arena: Arena,
    source: tuple[Node, NodeRows],
    split: tuple[BinSplit, PartitionResult, float],
    scratch: Scratch,
) -> None:
    (node, rows), (bin_split, partition_result, gain) = source, split
    if categories is not None and rows.kind == RANKED:
        ranks = scratch.categories.ranks[: categories.counts[bin_split.feature] + 1]
        record_categorical_split(
            context, categories, arena, node, bin_split, partition_result, gain, ranks
        )
    else:
        record_split(context, arena, node, bin_split, partition_result, gain)


@inline_function
def _record_classes(
    arena: Arena, node: Node, rows: NodeRows, stats: NodeStats, weights: Array
) -> None:
    for position in range(rows.n_rows):
        weights[to_int64(rows.targets[position])] += weight_in(rows.samples[position])
    index = 0
    for label in range(to_int64(stats.low), to_int64(stats.high) + 1):
        if weights[label]:
            record_class(arena, node, stats, index, label, weights[label])
            weights[label] = 0
            index += 1
