"""A level of nodes that each fit one block: search, choice and partition in one kernel."""

from functools import partial

import numpy as np
from numba import int32, int64, uint32, uint64

from gputrees.kernels.cuda.compiler import Kernel, cuda, device_function
from gputrees.kernels.cuda.histogram import (
    Planes,
    add_row,
    best_cut,
    payload_of,
    plan_planes,
)
from gputrees.kernels.cuda.queues import Queues
from gputrees.kernels.cuda.rows import N_COUNTERS, code_at, open_children, partition, summarise
from gputrees.kernels.cuda.warp import (
    ALL_LANES,
    LANES,
    ballot,
    block_max,
    block_sum,
    count_lanes,
    count_lower_lanes,
    lane_id,
    warp_id,
    warp_max,
    warps_in_block,
)
from gputrees.kernels.layout import MAX_CODE, MISSING, Arena, Array, Node, Record, Summary, Task
from gputrees.kernels.rules.draws import draw_cut, feature_at, widen_range
from gputrees.kernels.rules.nodes import (
    REFUSED,
    accepted_gain,
    after_search,
    keep_rows_for_cut_back,
    load_node,
    may_split,
    next_tried,
    record_class,
    record_mean,
    record_pure_leaf,
    sum_for_mean,
    weight_in,
)
from gputrees.kernels.rules.primitives import truncate
from gputrees.kernels.rules.splits import NO_SPLIT, cut_in

TILE_CELLS = 256
WARPS = 6  # at most; with more, a thread's share of the registers would spill

# The queue and its length; the cells of a plane, and of one warp's histogram.
Level = tuple[int, int, int, int]


@partial(Kernel, most_threads=WARPS * LANES)
def advance_in_shared(
    task: Task, arena: Arena, queues: Queues, opened: Queues, level: Level
) -> None:
    queue, count = level[:2]
    if cuda.blockIdx.x < count:
        record = queues.nodes[queues.starts[queue] + cuda.blockIdx.x]
        _advance(task, arena, opened, record, level, cuda.shared.array(0, np.uint32))


@partial(Kernel, most_threads=WARPS * LANES)
def advance_in_global(
    task: Task, arena: Arena, queues: Queues, opened: Queues, level: Level, cells: Array
) -> None:
    """For more classes than shared memory holds; `cells` has a row for each block that works."""
    queue, count = level[:2]
    index = int64(cuda.blockIdx.x)
    while index < count and cuda.blockIdx.x < cells.shape[0]:
        record = queues.nodes[queues.starts[queue] + index]
        _advance(task, arena, opened, record, level, cells[cuda.blockIdx.x])
        index += cells.shape[0]


@device_function
def _advance(
    task: Task, arena: Arena, opened: Queues, record: Record, level: Level, cells: Array
) -> None:
    """Each phase loads the node from `record` anew, which keeps it out of the scan's registers."""
    settings, (stride, warp_cells), node = task.settings, level[2:], load_node(record)
    summary = summarise(arena, node, node.start, node.stop)
    planes, key = plan_planes(settings, node, summary, stride), NO_SPLIT
    searching = may_split(settings, arena, node, summary)
    while searching:
        slot = node.tried + warp_id()
        while slot < next_tried(settings, node):
            own_cells = cells[warp_id() * warp_cells :]
            key = _search(task, arena, record, slot, planes, own_cells, key)
            slot += warps_in_block()
        key = block_max(key)
        node = after_search(node, next_tried(settings, node), node.constant)
        searching = key == NO_SPLIT and node.tried < settings.n_features
    node = load_node(record)
    gain = accepted_gain(settings, arena, node, summary, key)
    if gain == REFUSED:
        _close(task, arena, node, summary, cells)
        return
    cut, counters = cut_in(task, node, key), cuda.shared.array(N_COUNTERS, np.int32)
    if cuda.threadIdx.x < N_COUNTERS:
        counters[cuda.threadIdx.x] = 0
    cuda.syncthreads()
    partition(task, arena, node, cut, (node.start, node.stop), counters)
    cuda.syncthreads()
    if cuda.threadIdx.x == 0:
        open_children(task, arena, opened, (node, cut, gain), counters)


@device_function
def _search(
    task: Task, arena: Arena, record: Record, slot: int, planes: Planes, cells: Array, best: int
) -> int:
    """A warp raises `best` to the greatest key of one feature, a tile of codes at a time."""
    feature = feature_at(task, load_node(record), slot)
    n_codes = task.bins.offsets[feature + 1] - task.bins.offsets[feature]
    first_code, tile = 1, planes.stride
    if task.settings.random_cuts:
        first_code, tile = max(_draw_cut(task, arena, load_node(record), feature), 1), 3
    while first_code < n_codes:
        window = (min(n_codes - first_code + 1, tile), first_code - 1)
        # A node with fewer rows than cells lists them, in a spare plane, and tries only those.
        n_listed = planes.n_rows if planes.n_rows < window[0] else 0
        listed = cells[planes.n_planes * planes.stride :][:n_listed]
        beyond = _fill_tile(
            task, arena, load_node(record), feature, planes, window, (cells, listed)
        )
        is_last = task.settings.random_cuts or window[0] + window[1] == n_codes
        first_code = n_codes if is_last else -warp_max(int32(-beyond))
        best = max(best, best_cut(task.settings, cells, planes, slot, window, listed))
    return best


@device_function
def _fill_tile(
    task: Task,
    arena: Arena,
    node: Node,
    feature: int,
    planes: Planes,
    window: tuple[int, int],
    out: tuple[Array, Array],
) -> int:
    """The tile's first and last cells of values also take all the codes below and above it.

    Return the least code that this lane put in the last cell.
    """
    (n_cells, offset), (cells, listed), beyond = window, out, MAX_CODE + 1
    samples, targets = arena.samples[node.depth & 1], arena.targets[node.depth & 1]
    for plane in range(planes.n_planes):
        for cell in range(lane_id(), n_cells, LANES):
            cells[uint64(plane * planes.stride + cell)] = 0
    cuda.syncwarp(ALL_LANES)
    for slot in range(node.start + lane_id(), node.stop, LANES):
        sample, target = samples[uint64(slot)], targets[uint64(slot)]
        code, weight = code_at(task, sample, feature), weight_in(sample)
        cell = MISSING if code == MISSING else min(max(code - offset, 1), n_cells - 1)
        beyond = min(beyond, code) if cell == n_cells - 1 else beyond
        if listed.size:
            listed[uint64(slot - node.start)] = cell
        add_row(cells, planes, cell, weight, payload_of(planes, target, weight))
    return beyond


@device_function
def _draw_cut(task: Task, arena: Arena, node: Node, feature: int) -> int:
    least, most = MAX_CODE, MISSING
    for slot in range(node.start + lane_id(), node.stop, LANES):
        least, most = widen_range(
            least, most, code_at(task, arena.samples[node.depth & 1, slot], feature)
        )
    return draw_cut(task.bins, node, feature, -warp_max(-least), warp_max(most))


@device_function
def _close(task: Task, arena: Arena, node: Node, summary: Summary, cells: Array) -> None:
    samples, targets = arena.samples[node.depth & 1], arena.targets[node.depth & 1]
    slots = range(node.start + cuda.threadIdx.x, node.stop, cuda.blockDim.x)
    keep_rows_for_cut_back(task.settings, arena, node, slots)
    if summary.low == summary.high:
        if cuda.threadIdx.x == 0:
            record_pure_leaf(task.settings, arena, node, summary)
    elif not task.settings.n_classes:
        total = block_sum(sum_for_mean(samples, targets, slots, summary))
        if cuda.threadIdx.x == 0:
            record_mean(arena, node, summary, total)
    else:
        first, stop = truncate(summary.low), truncate(summary.high) + 1
        for label in range(first + cuda.threadIdx.x, stop, cuda.blockDim.x):
            cells[label] = 0
        cuda.syncthreads()
        for slot in slots:
            cuda.atomic.add(cells, truncate(targets[slot]), uint32(weight_in(samples[slot])))
        cuda.syncthreads()
        if warp_id() == 0:
            _record_classes(arena, node, summary, cells, range(first, stop, LANES))


@device_function
def _record_classes(
    arena: Arena, node: Node, summary: Summary, weights: Array, runs: range
) -> None:
    n_shares = 0
    for first in runs:
        label = first + lane_id()
        weight = int64(weights[label]) if label < runs.stop else 0
        present = ballot(weight > 0)
        if weight:
            record_class(
                arena, node, summary, n_shares + count_lower_lanes(present), (label, weight)
            )
        n_shares += count_lanes(present)
