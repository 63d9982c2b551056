"""The life of a node: opened, then split, searched again or closed as a leaf."""

import math

from numba import int64, uint64

from gputrees.kernels.jit.decorators import inlined
from gputrees.kernels.layout.arrays import Array, Record
from gputrees.kernels.layout.forest import Arena, Node, Settings, Summary, Task
from gputrees.kernels.rules.criteria import finest_scale, gain_of
from gputrees.kernels.rules.primitives import Numbers, multiply, select, to_float, truncate
from gputrees.kernels.rules.random import draw, root_seed
from gputrees.kernels.rules.split_key import (
    NO_SPLIT,
    Cut,
    Parting,
    packed_test,
    score_in,
    threshold_of,
)

REFUSED = -1.0  # in place of a gain


@inlined
def sample_of(row: int, weight: int) -> int:
    return (weight << 32) | row


@inlined
def row_in(sample: Numbers) -> Numbers:
    return sample & 0xFFFFFFFF


@inlined
def weight_in(sample: Numbers) -> Numbers:
    return (sample >> 32) & 0xFFFFFFFF


@inlined
def load_node(record: Record) -> Node:
    return Node(
        int64(record.start),
        int64(record.stop),
        int64(record.depth),
        int64(record.tree),
        int64(record.parent),
        int64(record.tried),
        record.seed,
        record.priority,
        record.constant,
    )


@inlined
def store_node(record: Record, node: Node) -> None:
    record.start, record.stop, record.depth, record.tree = node[:4]
    record.parent, record.tried, record.seed, record.priority, record.constant = node[4:]


@inlined
def write_header(arena: Arena, slot: int, n_rows: int) -> None:
    header = arena.splits[slot]
    header.threshold, header.right, header.test = math.inf, 0, 0
    header.rows_before, header.gain = n_rows, 0.0
    arena.used[0, slot] = 1


@inlined
def open_root(task: Task, arena: Arena, first_tree: int, tree: int, rows: tuple[int, int]) -> Node:
    """Write a tree's header, and return the root that holds the slots `rows`."""
    start, stop = rows
    write_header(arena, start, stop - start)
    seed = root_seed(task.sampling, first_tree + tree)
    return Node(start, stop, 0, tree, start << 1, 0, seed, math.inf, 0)


@inlined
def child_of(node: Node, side: int, n_left: int, gain: float) -> Node:
    """The left (`side` 0) or right (1) child."""
    middle = node.start + n_left
    return Node(
        select(side == 0, node.start, middle),
        select(side == 0, middle, node.stop),
        node.depth + 1,
        node.tree,
        (middle << 1) | side,
        0,
        draw(node.seed, side),
        min(node.priority, gain),
        node.constant,
    )


@inlined
def after_search(node: Node, tried: int, constant: int) -> Node:
    start, stop, depth, tree, parent = node[:5]
    return Node(start, stop, depth, tree, parent, tried, node.seed, node.priority, constant)


@inlined
def next_tried(settings: Settings, node: Node) -> int:
    """A search covers slots `node.tried` up to this. If none can split, the next ones are tried."""
    return min(node.tried + settings.max_features, settings.n_features)


@inlined
def may_split(settings: Settings, arena: Arena, node: Node, summary: Summary) -> bool:
    return (
        summary.low < summary.high
        and node.stop - node.start >= settings.min_rows_split
        and summary.weight >= 2 * settings.min_weight_leaf
        and node.depth < settings.max_depth
        and node.tried < settings.n_features
        and node.priority >= arena.floors[node.tree]
    )


@inlined
def accepted_gain(
    settings: Settings, arena: Arena, node: Node, summary: Summary, key: int
) -> float:
    """The gain of the split that `key` names, or REFUSED."""
    if key == NO_SPLIT:
        return REFUSED
    gain = gain_of(settings, summary, score_in(key))
    return gain if gain >= max(settings.min_gain, arena.floors[node.tree]) else REFUSED


@inlined
def keep_rows(settings: Settings, arena: Arena, node: Node, slots: range) -> None:
    """Copy a leaf's rows to the other buffer, where the host or a cut back may look for them."""
    if settings.keeps_rows:
        side = node.depth & 1
        for slot in slots:
            arena.samples[1 - side, slot] = arena.samples[side, slot]
            arena.targets[1 - side, slot] = arena.targets[side, slot]


@inlined
def _link_to_parent(arena: Arena, node: Node, link: int) -> None:
    parent = arena.splits[uint64(node.parent >> 1)]
    if node.parent & 1:
        parent.right = link
    else:
        parent.left = link


@inlined
def record_split(
    task: Task, arena: Arena, node: Node, cut: Cut, parting: Parting, gain: float
) -> None:
    slot = node.start + parting.n_left
    split = arena.splits[slot]
    split.threshold = threshold_of(task, node, cut, parting.gap)
    split.test = packed_test(cut, parting, node.stop - node.start)
    split.gain = gain
    arena.used[0, slot] = 1
    _link_to_parent(arena, node, slot)


@inlined
def _record_share(
    arena: Arena, node: Node, index: int, place: int, share: tuple[float, int]
) -> None:
    record = arena.shares[node.start + index]
    record.value, record.weight = share
    record.place = place
    arena.used[1, node.start + index] = 1
    if index == 0:
        _link_to_parent(arena, node, ~node.start)


@inlined
def record_class(
    arena: Arena, node: Node, summary: Summary, index: int, share: tuple[int, int]
) -> None:
    """Write share `index` of a leaf, from a class and its weight. Classes come in rising order."""
    label, weight = share
    place = (label << 1) | (label < summary.high)
    _record_share(arena, node, index, place, (weight / summary.weight, weight))


@inlined
def record_pure_leaf(settings: Settings, arena: Arena, node: Node, summary: Summary) -> None:
    if settings.n_classes:
        _record_share(arena, node, 0, truncate(summary.low) << 1, (1.0, summary.weight))
    else:
        _record_share(arena, node, 0, 0, (summary.low, summary.weight))


@inlined
def sum_moments(samples: Array, targets: Array, slots: range, summary: Summary) -> tuple[int, int]:
    """The part of `slots` in the two totals that `record_mean` takes."""
    scale, total, squares = finest_scale(summary), 0, 0
    span = multiply(summary.high - summary.low, scale)
    for slot in slots:
        offset, weight = multiply(targets[slot] - summary.low, scale), weight_in(samples[slot])
        total += truncate(offset + 0.5) * weight
        squares += truncate(multiply(offset, offset / span) + 0.5) * weight
    return total, squares


@inlined
def mean_and_variance(summary: Summary, totals: tuple[int, int]) -> tuple[float, float]:
    unit, span = 1.0 / finest_scale(summary), summary.high - summary.low
    offset = multiply(to_float(totals[0]) / summary.weight, unit)
    square = multiply(multiply(to_float(totals[1]) / summary.weight, unit), span)
    return summary.low + offset, max(square - multiply(offset, offset), 0.0)


@inlined
def record_mean(arena: Arena, node: Node, summary: Summary, totals: tuple[int, int]) -> None:
    """Write an impure regression leaf, and a note of its variance."""
    mean, variance = mean_and_variance(summary, totals)
    _record_share(arena, node, 0, 0, (mean, summary.weight))
    _record_share(arena, node, 1, 1 << 1, (variance, 0))
