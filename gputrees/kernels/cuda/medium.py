"""A level of nodes that each fit one block: search, choice and partition in one kernel."""

import numpy as np

from gputrees.kernels.cuda.compiler import Kernel, cuda, device_function
from gputrees.kernels.cuda.histogram import (
    EVERY_CUT,
    Planes,
    add_row,
    best_cut,
    payload_of,
    plan_planes,
)
from gputrees.kernels.cuda.queues import Queues, node_in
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
from gputrees.kernels.layout import MAX_CODE, MISSING, Arena, Array, Node, Summary, Task
from gputrees.kernels.rules.draws import draw_cut, feature_at
from gputrees.kernels.rules.nodes import (
    REFUSED,
    accepted_gain,
    after_search,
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

# The queue and its length; the cells of a plane, and of one warp's histogram.
Level = tuple[int, int, int, int]


@Kernel
def advance_in_shared(task: Task, arena: Arena, queues: Queues, opened: Queues, level: Level) -> None:
    queue, count = level[:2]
    if cuda.blockIdx.x < count:
        node = node_in(queues, queue, cuda.blockIdx.x)
        _advance(task, arena, opened, node, level, cuda.shared.array(0, np.uint32))


@Kernel
def advance_in_global(
    task: Task, arena: Arena, queues: Queues, opened: Queues, level: Level, cells: Array
) -> None:
    """For more classes than shared memory holds; `cells` has a row for each block that works."""
    queue, count = level[:2]
    if cuda.blockIdx.x < cells.shape[0]:
        for index in range(cuda.blockIdx.x, count, cells.shape[0]):
            _advance(task, arena, opened, node_in(queues, queue, index), level, cells[cuda.blockIdx.x])


@device_function
def _advance(
    task: Task, arena: Arena, opened: Queues, node: Node, level: Level, cells: Array
) -> None:
    settings, (stride, warp_cells) = task.settings, level[2:]
    summary = summarise(arena, node, node.start, node.stop)
    planes, key = plan_planes(settings, node, summary, stride), NO_SPLIT
    while key == NO_SPLIT and may_split(settings, arena, node, summary):
        for slot in range(node.tried + warp_id(), next_tried(settings, node), warps_in_block()):
            key = max(key, _search(task, arena, node, slot, planes, cells[warp_id() * warp_cells :]))
        key = block_max(key)
        node = after_search(node, next_tried(settings, node), node.constant)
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
def _search(task: Task, arena: Arena, node: Node, slot: int, planes: Planes, cells: Array) -> int:
    """A warp searches one feature, a tile of codes at a time.

    A tile's first and last cells of values also take all the codes below and above it.
    """
    samples, targets = arena.samples[node.depth & 1], arena.targets[node.depth & 1]
    slots = range(node.start + lane_id(), node.stop, LANES)
    feature = feature_at(task, node, slot)
    n_codes = task.bins.offsets[feature + 1] - task.bins.offsets[feature]
    first_code, tile, best = 1, planes.stride, NO_SPLIT
    if task.settings.random_cuts:
        first_code, tile = max(_draw_cut(task, node, feature, samples, slots), 1), 3
    while first_code < n_codes:
        offset = first_code - 1
        n_cells, beyond = min(n_codes - offset, tile), MAX_CODE + 1
        for plane in range(planes.n_planes):
            for cell in range(lane_id(), n_cells, LANES):
                cells[np.uint64(plane * planes.stride + cell)] = 0
        cuda.syncwarp(ALL_LANES)
        for position in slots:
            sample, target = samples[np.uint64(position)], targets[np.uint64(position)]
            code, weight = code_at(task, sample, feature), weight_in(sample)
            cell = code
            if n_cells < n_codes and code != MISSING:
                cell = min(max(code - offset, 1), n_cells - 1)
                beyond = min(beyond, code) if cell == n_cells - 1 else beyond
            add_row(cells, planes, cell, weight, payload_of(planes, target, weight))
        best = max(best, best_cut(task.settings, cells, planes, slot, (n_cells, offset, EVERY_CUT)))
        if task.settings.random_cuts or offset + n_cells == n_codes:
            break
        first_code = -warp_max(-beyond)
    return best


@device_function
def _draw_cut(task: Task, node: Node, feature: int, samples: Array, slots: range) -> int:
    least, most = MAX_CODE, MISSING
    for slot in slots:
        code = code_at(task, samples[np.uint64(slot)], feature)
        least, most = least if code == MISSING else min(least, code), max(most, code)
    return draw_cut(task.bins, node, feature, -warp_max(-least), warp_max(most))


@device_function
def _close(task: Task, arena: Arena, node: Node, summary: Summary, cells: Array) -> None:
    samples, targets = arena.samples[node.depth & 1], arena.targets[node.depth & 1]
    slots = range(node.start + cuda.threadIdx.x, node.stop, cuda.blockDim.x)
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
            cuda.atomic.add(cells, truncate(targets[slot]), np.uint32(weight_in(samples[slot])))
        cuda.syncthreads()
        if warp_id() == 0:
            _record_classes(arena, node, summary, cells, range(first, stop, LANES))


@device_function
def _record_classes(arena: Arena, node: Node, summary: Summary, weights: Array, runs: range) -> None:
    n_shares = 0
    for first in runs:
        label = first + lane_id()
        weight = np.int64(weights[label]) if label < runs.stop else 0
        present = ballot(weight > 0)
        if weight:
            record_class(arena, node, summary, n_shares + count_lower_lanes(present), (label, weight))
        n_shares += count_lanes(present)
