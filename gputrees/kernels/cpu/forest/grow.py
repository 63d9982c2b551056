"""The steps that grow a node: one level of many nodes at a time, or fused for a whole subtree."""

from numba import int64

from gputrees.kernels.cpu.forest.multioutput import summarise_outputs
from gputrees.kernels.cpu.forest.partition import bring_near, near_rows_of, partition, rows_of
from gputrees.kernels.cpu.forest.scratch import MAX_PAIRED_ROWS, RANKED, Rows, Scratch
from gputrees.kernels.cpu.forest.splitter.dispatch import (
    Measured,
    order_rows,
    ranked_if_possible,
    search,
)
from gputrees.kernels.cpu.forest.splitter.general import continue_multiway, note_split
from gputrees.kernels.cpu.forest.splitter.sparse import column_rows
from gputrees.kernels.jit.decorators import cpu_kernel, inlined
from gputrees.kernels.layout.arrays import Array
from gputrees.kernels.layout.bins import MAX_CODE, Levels
from gputrees.kernels.layout.forest import Arena, Node, Summary, Task
from gputrees.kernels.rules.categorical import may_rank, record_set_split
from gputrees.kernels.rules.forest_nodes import (
    REFUSED,
    accepted_gain,
    after_search,
    child_of,
    keep_rows,
    load_node,
    may_split,
    next_tried,
    record_class,
    record_mean,
    record_pure_leaf,
    record_split,
    store_node,
    sum_moments,
    weight_in,
)
from gputrees.kernels.rules.primitives import truncate
from gputrees.kernels.rules.split_key import NO_SPLIT, Cut, Parting, cut_in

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
            if rows.n_rows == 1 and not task.settings.keeps_rows:
                summary = Summary(weight_in(rows.samples[0]), rows.targets[0], rows.targets[0])
                record_pure_leaf(task.settings, arena, node, summary)
                continue
            summary = summarise_outputs(task.outputs, rows, scratch.outputs)
            slots = range(node.tried, next_tried(task.settings, node))
            key, constant = _choose(task, arena, (node, rows, summary), scratch, slots)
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
        measured = (node, rows, summarise_outputs(task.outputs, rows, scratch.outputs))
        drawn = next_tried(task.settings, node) - node.tried
        first, stop = drawn * index // count, drawn * (index + 1) // count
        slots = range(node.tried + first, node.tried + stop)
        keys[position] = _choose(task, arena, measured, scratch, slots)[0]


@cpu_kernel
def settle_nodes(
    task: Task, arena: Arena, scratch: Scratch, nodes: Array, keys: Array, opened: Array
) -> int:
    """Act on each node's key. Write the nodes that this opens, and return their number."""
    count = 0
    for position in range(nodes.size):
        node = load_node(nodes[position])
        rows = rows_of(task, arena, node)
        measured = (node, rows, summarise_outputs(task.outputs, rows, scratch.outputs))
        count += _settle(task, arena, scratch, measured, keys[position], opened[count:])
    return count


@inlined
def _choose(
    task: Task, arena: Arena, measured: Measured, scratch: Scratch, slots: range
) -> tuple[int, int]:
    """The node's best key among `slots`, and the bits of the features that are constant."""
    node, rows, summary = measured
    forced = continue_multiway(scratch.general, task, arena, node, rows)
    if forced == NO_SPLIT and may_split(task.settings, arena, node, summary):
        return search(task, arena, measured, scratch, slots)
    return forced, 0


@inlined
def _settle(
    task: Task, arena: Arena, scratch: Scratch, measured: Measured, key: int, opened: Array
) -> int:
    """Split a node, reopen it for more features or close it. Return how many nodes it opened."""
    node, rows, summary = measured
    settings = task.settings
    gain = accepted_gain(settings, arena, node, summary, key)
    if gain != REFUSED:
        cut = cut_in(task, node, key)
        source = _rows_to_cut(task.levels, task, measured, cut, scratch)
        parting = partition(arena, node, source, cut, scratch.ahead)
        _record(task.levels, task, arena, (node, source), (cut, parting, gain), scratch)
        note_split(
            scratch.general, task, arena, (node, source, summary), (cut, parting.n_left), scratch
        )
        larger = int64(2 * parting.n_left < rows.n_rows)
        store_node(opened[0], child_of(node, larger, parting.n_left, gain))
        store_node(opened[1], child_of(node, 1 - larger, parting.n_left, gain))
        return 2
    if key == NO_SPLIT and may_split(settings, arena, node, summary):
        store_node(opened[0], after_search(node, next_tried(settings, node), node.constant))
        return 1
    keep_rows(settings, arena, node, range(node.start, node.stop))
    if summary.low == summary.high or settings.n_outputs > 1:  # the host fills in several outputs
        record_pure_leaf(settings, arena, node, summary)
    elif settings.n_classes:
        _record_classes(arena, node, rows, summary, scratch.class_weights)
    else:
        totals = sum_moments(rows.samples, rows.targets, range(rows.n_rows), summary)
        record_mean(arena, node, summary, totals)
    return 0


@inlined
def _rows_to_cut(
    levels: Levels | None, task: Task, measured: Measured, cut: Cut, scratch: Scratch
) -> Rows:
    """The rows, with the codes or the ranks that the cut was found in."""
    node, rows, _ = measured
    if levels is None:
        return column_rows(task.codes.nonzeros, rows, cut.feature, scratch.sparse)
    if cut.last_left == MAX_CODE or not may_rank(levels, node, cut.feature):
        return rows
    order_rows(task, measured, scratch)
    return ranked_if_possible(levels, task, measured, cut.feature, scratch)


@inlined
def _record(
    levels: Levels | None,
    task: Task,
    arena: Arena,
    source: tuple[Node, Rows],
    split: tuple[Cut, Parting, float],
    scratch: Scratch,
) -> None:
    (node, rows), (cut, parting, gain) = source, split
    if levels is not None and rows.kind == RANKED:
        ranks = scratch.levels.ranks[: levels.counts[cut.feature] + 1]
        record_set_split(task, levels, arena, node, split, ranks)
    else:
        record_split(task, arena, node, cut, parting, gain)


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
