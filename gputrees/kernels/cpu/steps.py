"""The steps that grow a node: one level of many nodes at a time, or fused for a whole subtree."""

from numba import int64

from gputrees.kernels.compilation import cpu_kernel, inlined
from gputrees.kernels.cpu import lanes
from gputrees.kernels.cpu.direct import search_directly
from gputrees.kernels.cpu.histogram import search_histograms
from gputrees.kernels.cpu.marks import set_bits
from gputrees.kernels.cpu.packing import pack_rows, plan_packing
from gputrees.kernels.cpu.rows import bring_near, near_rows_of, partition, rows_of, summarise
from gputrees.kernels.cpu.scratch import MAX_PACKED_CLASSES, MAX_PAIRED_ROWS, Rows, Scratch
from gputrees.kernels.cpu.sorted_scan import search_sorted
from gputrees.kernels.layout import Arena, Array, Node, Summary, Task
from gputrees.kernels.rules.draws import order_start
from gputrees.kernels.rules.nodes import (
    REFUSED,
    accepted_gain,
    after_search,
    child_of,
    keep_rows_for_cut_back,
    load_node,
    may_split,
    next_tried,
    record_class,
    record_mean,
    record_pure_leaf,
    record_split,
    store_node,
    sum_for_mean,
    weight_in,
)
from gputrees.kernels.rules.primitives import truncate
from gputrees.kernels.rules.splits import NO_SPLIT, cut_in

_NOT_NEAR = 1 << 30


@cpu_kernel
def grow_subtrees(task: Task, arena: Arena, scratch: Scratch, nodes: Array) -> None:
    """Finish each node's subtree depth first, while its rows are still in the cache."""
    for index in range(nodes.size):
        store_node(scratch.stack[0], load_node(nodes[index]))
        height, near_height = 1, _NOT_NEAR  # nodes from `near_height` up use `near_codes`
        while height and not scratch.stop[0]:
            height -= 1
            node = load_node(scratch.stack[height])
            if height < near_height:
                near_height = _NOT_NEAR
                if MAX_PAIRED_ROWS < node.stop - node.start <= scratch.near_codes.shape[0]:
                    samples = arena.samples[node.depth & 1, node.start : node.stop]
                    bring_near(task.codes.by_row, samples, scratch.near_codes)
                    near_height = height
            if height < near_height:
                rows = rows_of(task, arena, node)
            else:
                rows = near_rows_of(arena, node, scratch.near_codes)
            if rows.n_rows == 1 and not task.settings.max_leaves:
                summary = Summary(weight_in(rows.samples[0]), rows.targets[0], rows.targets[0])
                record_pure_leaf(task.settings, arena, node, summary)
                continue
            summary = summarise(rows)
            key, constant = NO_SPLIT, 0
            if may_split(task.settings, arena, node, summary):
                slots = range(node.tried, next_tried(task.settings, node))
                key, constant = _search(task, node, rows, summary, scratch, slots)
            node = after_search(node, node.tried, node.constant | constant)
            height += _settle(
                task, arena, scratch, (node, rows, summary), key, scratch.stack[height:]
            )


@cpu_kernel
def choose_splits(
    task: Task, arena: Arena, scratch: Scratch, nodes: Array, share: tuple[int, int], keys: Array
) -> None:
    """Write each node's best key among one share, (index, count), of the features that it drew."""
    index, count = share
    for position in range(nodes.size):
        node = load_node(nodes[position])
        rows = rows_of(task, arena, node)
        summary = summarise(rows)
        keys[position] = NO_SPLIT
        if may_split(task.settings, arena, node, summary):
            drawn = next_tried(task.settings, node) - node.tried
            first, stop = drawn * index // count, drawn * (index + 1) // count
            slots = range(node.tried + first, node.tried + stop)
            keys[position] = _search(task, node, rows, summary, scratch, slots)[0]


@cpu_kernel
def settle_nodes(
    task: Task, arena: Arena, scratch: Scratch, nodes: Array, keys: Array, opened: Array
) -> int:
    """Act on each node's key. Write the nodes that this opens, and return their number."""
    count = 0
    for position in range(nodes.size):
        node = load_node(nodes[position])
        rows = rows_of(task, arena, node)
        measured = (node, rows, summarise(rows))
        count += _settle(task, arena, scratch, measured, keys[position], opened[count:])
    return count


@inlined
def _search(
    task: Task, node: Node, rows: Rows, summary: Summary, scratch: Scratch, slots: range
) -> tuple[int, int]:
    """The best key among `slots`, by the cheapest method, and the bits of constant features."""
    settings, count = task.settings, _list_features(task, node, slots, scratch)
    if count == 0:
        return NO_SPLIT, 0
    if settings.n_classes <= MAX_PACKED_CLASSES:
        packing = plan_packing(settings, rows, summary)
        if packing.n_words <= scratch.totals.size:
            pack_rows(rows, summary, packing, scratch)
            if settings.random_cuts or rows.n_rows * packing.n_words <= MAX_PAIRED_ROWS:
                return search_directly(task, node, rows, packing, scratch, count)
            return search_histograms(task, rows, packing, scratch, count)
    return search_sorted(task, node, rows, summary, scratch, count)


@inlined
def _list_features(task: Task, node: Node, slots: range, scratch: Scratch) -> int:
    """List those of `slots` that an ancestor has not found constant, and return their number."""
    order, count = order_start(task, node), 0
    for first in range(slots.start, slots.stop, lanes.WIDTH):
        features = lanes.load(task.feature_orders.features, order + first)
        may_vary = (features >= 64) | ((node.constant >> (features & 63)) & 1 == 0)
        wanted = lanes.bitmask(may_vary & (lanes.numbers() < slots.stop - first))
        lanes.store(scratch.slots, count, set_bits(wanted) + first)
        lanes.store(scratch.features, count, lanes.permute(features, set_bits(wanted)))
        count += lanes.count_bits(wanted)
    return count


@inlined
def _settle(
    task: Task,
    arena: Arena,
    scratch: Scratch,
    measured: tuple[Node, Rows, Summary],
    key: int,
    opened: Array,
) -> int:
    """Split a node, reopen it for more features or close it. Return how many nodes it opened."""
    node, rows, summary = measured
    settings = task.settings
    gain = accepted_gain(settings, arena, node, summary, key)
    if gain != REFUSED:
        cut = cut_in(task, node, key)
        parting = partition(arena, node, rows, cut)
        record_split(task, arena, node, cut, parting, gain)
        larger = int64(2 * parting.n_left < rows.n_rows)
        store_node(opened[0], child_of(node, larger, parting.n_left, gain))
        store_node(opened[1], child_of(node, 1 - larger, parting.n_left, gain))
        return 2
    if key == NO_SPLIT and may_split(settings, arena, node, summary):
        store_node(opened[0], after_search(node, next_tried(settings, node), node.constant))
        return 1
    keep_rows_for_cut_back(settings, arena, node, range(node.start, node.stop))
    if summary.low == summary.high:
        record_pure_leaf(settings, arena, node, summary)
    elif settings.n_classes:
        _record_classes(arena, node, rows, summary, scratch.class_weights[0])
    else:
        total = sum_for_mean(rows.samples, rows.targets, range(rows.n_rows), summary)
        record_mean(arena, node, summary, total)
    return 0


@inlined
def _record_classes(arena: Arena, node: Node, rows: Rows, summary: Summary, weights: Array) -> None:
    for position in range(rows.n_rows):
        weights[truncate(rows.targets[position])] += weight_in(rows.samples[position])
    index = 0
    for label in range(truncate(summary.low), truncate(summary.high) + 1):
        if weights[label]:
            record_class(arena, node, summary, index, (label, weights[label]))
            weights[label] = 0
            index += 1
