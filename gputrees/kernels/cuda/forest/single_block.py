"""A level of nodes that each fit one block: search, choice and partition in one kernel."""

from functools import partial

import numpy as np
from numba import int64, uint32

from gputrees.kernels.cuda.compiler import Kernel, cuda, device_function
from gputrees.kernels.cuda.forest.partition import N_COUNTERS, N_LEFT, open_children, partition
from gputrees.kernels.cuda.forest.queues import Queues
from gputrees.kernels.cuda.forest.splitter.bin_windows import (
    Source,
    fill_tile,
    first_tile,
    next_tile,
)
from gputrees.kernels.cuda.forest.splitter.general import (
    Room,
    conclude,
    continue_multiway,
    note_split,
    ranks_to_cut,
    search_generally,
    summarise_outputs,
)
from gputrees.kernels.cuda.forest.splitter.histogram import Planes, best_cut, plan_planes
from gputrees.kernels.cuda.warp import (
    LANES,
    ballot,
    block_max,
    block_sum,
    count_lanes,
    count_lower_lanes,
    lane_id,
    warp_id,
    warps_in_block,
)
from gputrees.kernels.layout.arrays import Array, Record
from gputrees.kernels.layout.forest import Arena, Node, Summary, Task
from gputrees.kernels.rules.forest_nodes import (
    REFUSED,
    accepted_gain,
    after_search,
    keep_rows,
    load_node,
    may_split,
    next_tried,
    record_class,
    record_mean,
    record_pure_leaf,
    sum_moments,
    weight_in,
)
from gputrees.kernels.rules.primitives import truncate
from gputrees.kernels.rules.random import feature_at
from gputrees.kernels.rules.split_key import NO_SPLIT, cut_in

WARPS = 6  # at most; with more, a thread's share of the registers would spill
GENERAL_WARPS = 4

# The queue and its length; the cells of a plane, and of one warp's histogram.
Level = tuple[int, int, int, int]


@partial(Kernel, most_threads=WARPS * LANES)
def advance_in_shared(
    task: Task, arena: Arena, queues: Queues, opened: Queues, level: Level
) -> None:
    queue, count = level[:2]
    if cuda.blockIdx.x < count:
        record = queues.nodes[queues.starts[queue] + cuda.blockIdx.x]
        _advance(task, arena, opened, record, level, cuda.shared.array(0, np.uint32), None)


@partial(Kernel, most_threads=WARPS * LANES)
def advance_in_global(
    task: Task, arena: Arena, queues: Queues, opened: Queues, level: Level, cells: Array
) -> None:
    """For more classes than shared memory holds; `cells` has a row for each block that works."""
    queue, count = level[:2]
    index = int64(cuda.blockIdx.x)
    while index < count and cuda.blockIdx.x < cells.shape[0]:
        record = queues.nodes[queues.starts[queue] + index]
        _advance(task, arena, opened, record, level, cells[cuda.blockIdx.x], None)
        index += cells.shape[0]


@partial(Kernel, most_threads=GENERAL_WARPS * LANES)
def advance_generally(
    task: Task, arena: Arena, queues: Queues, opened: Queues, level: Level, cells: Array, room: Room
) -> None:
    """For any task; `cells` has a row for each block, empty if shared memory will do."""
    queue, count = level[:2]
    index = int64(cuda.blockIdx.x)
    while index < count and cuda.blockIdx.x < cells.shape[0]:
        record = queues.nodes[queues.starts[queue] + index]
        own = cells[cuda.blockIdx.x] if cells.shape[1] else cuda.shared.array(0, np.uint32)
        _advance(task, arena, opened, record, level, own, room)
        index += cells.shape[0]


@device_function
def _advance(
    task: Task,
    arena: Arena,
    opened: Queues,
    record: Record,
    level: Level,
    cells: Array,
    room: Room | None,
) -> None:
    """Each phase loads the node from `record` anew, which keeps it out of the scan's registers."""
    settings, (stride, warp_cells), node = task.settings, level[2:], load_node(record)
    summary = summarise_outputs(room, arena, node)
    planes = plan_planes(settings, node, summary, stride)
    key = continue_multiway(room, task, arena, node)
    searching = key == NO_SPLIT and may_split(settings, arena, node, summary)
    while searching:
        slot = node.tried + warp_id()
        while slot < next_tried(settings, node):
            own_cells = cells[warp_id() * warp_cells :]
            if room is None:
                key = _search(task, arena, record, slot, planes, own_cells, key)
            else:
                drawn = (node, summary, slot)
                key = max(
                    key, search_generally(room, task, arena, drawn, stride, own_cells[:warp_cells])
                )
            slot += warps_in_block()
        key = conclude(room, settings, node, block_max(key))
        node = after_search(node, next_tried(settings, node), node.constant)
        searching = key == NO_SPLIT and node.tried < settings.n_features
    node = load_node(record)
    gain = accepted_gain(settings, arena, node, summary, key)
    if gain == REFUSED:
        _close(task, arena, node, summary, cells)
        return
    cut, counters = cut_in(task, node, key), cuda.shared.array(N_COUNTERS, np.int32)
    ranked = ranks_to_cut(room, task, arena, node, summary, cut)
    if cuda.threadIdx.x < N_COUNTERS:
        counters[cuda.threadIdx.x] = 0
    cuda.syncthreads()
    partition(task, arena, node, (cut, ranked), (node.start, node.stop), counters)
    cuda.syncthreads()
    if cuda.threadIdx.x == 0:
        open_children(task, arena, opened, (node, cut, gain), ranked, counters)
    note_split(room, settings, arena, (node, summary, cut), int64(counters[N_LEFT]))


@device_function
def _search(
    task: Task, arena: Arena, record: Record, slot: int, planes: Planes, cells: Array, best: int
) -> int:
    """A warp raises `best` to the greatest key of one feature, a tile of codes at a time."""
    feature = feature_at(task, load_node(record), slot)
    source = Source(feature, None, None)
    n_codes = task.bins.offsets[feature + 1] - task.bins.offsets[feature]
    first_code, tile = first_tile(task, arena, load_node(record), source, planes.stride)
    while first_code < n_codes:
        window = (min(n_codes - first_code + 1, tile), first_code - 1)
        # A node with fewer rows than cells lists them, in a spare plane, and tries only those.
        n_listed = planes.n_rows if planes.n_rows < window[0] else 0
        listed = cells[planes.n_planes * planes.stride :][:n_listed]
        beyond = fill_tile(task, arena, load_node(record), source, planes, window, (cells, listed))
        first_code = next_tile(task, window, n_codes, beyond)
        best = max(best, best_cut(task.settings, cells, planes, slot, window, listed))
    return best


@device_function
def _close(task: Task, arena: Arena, node: Node, summary: Summary, cells: Array) -> None:
    samples, targets = arena.samples[node.depth & 1], arena.targets[node.depth & 1]
    slots = range(node.start + cuda.threadIdx.x, node.stop, cuda.blockDim.x)
    keep_rows(task.settings, arena, node, slots)
    if summary.low == summary.high or task.settings.n_outputs > 1:  # the host fills in several
        if cuda.threadIdx.x == 0:
            record_pure_leaf(task.settings, arena, node, summary)
    elif not task.settings.n_classes:
        total, squares = sum_moments(samples, targets, slots, summary)
        totals = (block_sum(total), block_sum(squares))
        if cuda.threadIdx.x == 0:
            record_mean(arena, node, summary, totals)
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
