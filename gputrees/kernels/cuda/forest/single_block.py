"""A level of nodes that each fit one block: search, choice and partition in one kernel."""

from functools import partial

import numpy as np
from numba import int64, uint32

from gputrees.kernels.cuda.compiler import Kernel, cuda, device_function
from gputrees.kernels.cuda.forest.partition import N_COUNTERS, N_LEFT, open_children, partition
from gputrees.kernels.cuda.forest.queues import Queues
from gputrees.kernels.cuda.forest.splitter.bin_windows import (
    FeatureReader,
    fill_tile,
    first_tile,
    next_tile,
)
from gputrees.kernels.cuda.forest.splitter.general import (
    GeneralScratch,
    conclude,
    continue_multiway,
    find_split_general,
    node_stats_of_outputs,
    ranks_to_cut,
    update_constraints,
)
from gputrees.kernels.cuda.forest.splitter.histogram import HistogramLayout, best_split, plan_planes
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
from gputrees.kernels.layout.forest import Arena, ForestContext, Node, NodeStats
from gputrees.kernels.rules.forest_nodes import (
    REFUSED,
    Moments,
    accepted_gain,
    after_search,
    keep_rows,
    load_node,
    may_split,
    record_class,
    record_mean,
    record_pure_leaf,
    search_stop,
    sum_moments,
    weight_in,
)
from gputrees.kernels.rules.primitives import to_int64
from gputrees.kernels.rules.random import feature_at
from gputrees.kernels.rules.split_key import NO_SPLIT, decode_split

WARPS = 6  # at most; with more, a thread's share of the registers would spill
GENERAL_WARPS = 4

# The queue and its length; the cells of a plane, and of one warp's histogram.
LaunchShape = tuple[int, int, int, int]


@partial(Kernel, threads=WARPS * LANES)
def advance_in_shared(
    context: ForestContext, arena: Arena, queues: Queues, opened: Queues, shape: LaunchShape
) -> None:
    queue, count = shape[:2]
    if cuda.blockIdx.x < count:
        record = queues.nodes[queues.starts[queue] + cuda.blockIdx.x]
        _advance(context, arena, opened, record, shape, cuda.shared.array(0, np.uint32), None)


@partial(Kernel, threads=WARPS * LANES)
def advance_in_global(
    context: ForestContext,
    arena: Arena,
    queues: Queues,
    opened: Queues,
    shape: LaunchShape,
    cells: Array,
) -> None:
    """For more classes than shared memory holds; `cells` has a row for each block that works."""
    queue, count = shape[:2]
    index = int64(cuda.blockIdx.x)
    while index < count and cuda.blockIdx.x < cells.shape[0]:
        record = queues.nodes[queues.starts[queue] + index]
        _advance(context, arena, opened, record, shape, cells[cuda.blockIdx.x], None)
        index += cells.shape[0]


@partial(Kernel, threads=GENERAL_WARPS * LANES)
def advance_generally(
    context: ForestContext,
    arena: Arena,
    queues: Queues,
    opened: Queues,
    shape: LaunchShape,
    cells: Array,
    room: GeneralScratch,
) -> None:
    """For any task; `cells` has a row for each block, empty if shared memory will do."""
    queue, count = shape[:2]
    index = int64(cuda.blockIdx.x)
    while index < count and cuda.blockIdx.x < cells.shape[0]:
        record = queues.nodes[queues.starts[queue] + index]
        own = cells[cuda.blockIdx.x] if cells.shape[1] else cuda.shared.array(0, np.uint32)
        _advance(context, arena, opened, record, shape, own, room)
        index += cells.shape[0]


@device_function
def _advance(
    context: ForestContext,
    arena: Arena,
    opened: Queues,
    record: Record,
    shape: LaunchShape,
    cells: Array,
    room: GeneralScratch | None,
) -> None:
    """Each phase loads the node from `record` anew, which keeps it out of the scan's registers."""
    params, (stride, warp_cells), node = context.params, shape[2:], load_node(record)
    stats = node_stats_of_outputs(room, arena, node)
    planes = plan_planes(params, node, stats, stride)
    key = continue_multiway(room, context, arena, node)
    searching = key == NO_SPLIT and may_split(params, arena, node, stats)
    while searching:
        slot = node.n_features_tried + warp_id()
        while slot < search_stop(params, node):
            own_cells = cells[warp_id() * warp_cells :]
            if room is None:
                key = _search(context, arena, record, slot, planes, own_cells, key)
            else:
                drawn = (node, stats, slot)
                key = max(
                    key,
                    find_split_general(room, context, arena, drawn, stride, own_cells[:warp_cells]),
                )
            slot += warps_in_block()
        key = conclude(room, params, node, block_max(key))
        node = after_search(node, search_stop(params, node), node.constant_features)
        searching = key == NO_SPLIT and node.n_features_tried < params.n_features
    node = load_node(record)
    gain = accepted_gain(params, arena, node, stats, key)
    if gain == REFUSED:
        _close(context, arena, node, stats, cells)
        return
    bin_split, counters = decode_split(context, node, key), cuda.shared.array(N_COUNTERS, np.int32)
    ranked = ranks_to_cut(room, context, arena, node, stats, bin_split)
    if cuda.threadIdx.x < N_COUNTERS:
        counters[cuda.threadIdx.x] = 0
    cuda.syncthreads()
    partition(context, arena, node, (bin_split, ranked), (node.start, node.stop), counters)
    cuda.syncthreads()
    if cuda.threadIdx.x == 0:
        open_children(context, arena, opened, (node, bin_split, gain), ranked, counters)
    update_constraints(room, params, arena, (node, stats, bin_split), int64(counters[N_LEFT]))


@device_function
def _search(
    context: ForestContext,
    arena: Arena,
    record: Record,
    slot: int,
    planes: HistogramLayout,
    cells: Array,
    best: int,
) -> int:
    """A warp raises `best` to the greatest key of one feature, a tile of codes at a time."""
    feature = feature_at(context, load_node(record), slot)
    source = FeatureReader(feature, None, None)
    n_bins = context.bin_edges.offsets[feature + 1] - context.bin_edges.offsets[feature]
    first_bin, tile = first_tile(context, arena, load_node(record), source, planes.stride)
    while first_bin < n_bins:
        window = (min(n_bins - first_bin + 1, tile), first_bin - 1)
        # A node with fewer rows than cells lists them, in a spare plane, and tries only those.
        n_listed = planes.n_rows if planes.n_rows < window[0] else 0
        listed = cells[planes.n_planes * planes.stride :][:n_listed]
        beyond = fill_tile(
            context, arena, load_node(record), source, planes, window, (cells, listed)
        )
        first_bin = next_tile(context, window, n_bins, beyond)
        best = max(best, best_split(context.params, cells, planes, slot, window, listed))
    return best


@device_function
def _close(
    context: ForestContext, arena: Arena, node: Node, stats: NodeStats, cells: Array
) -> None:
    samples, targets = arena.samples[node.depth & 1], arena.targets[node.depth & 1]
    slots = range(node.start + cuda.threadIdx.x, node.stop, cuda.blockDim.x)
    keep_rows(context.params, arena, node, slots)
    if stats.low == stats.high or context.params.n_outputs > 1:  # the host fills in several
        if cuda.threadIdx.x == 0:
            record_pure_leaf(context.params, arena, node, stats)
    elif not context.params.n_classes:
        total, squares = sum_moments(samples, targets, slots, stats)
        totals = Moments(block_sum(total), block_sum(squares))
        if cuda.threadIdx.x == 0:
            record_mean(arena, node, stats, totals)
    else:
        first, stop = to_int64(stats.low), to_int64(stats.high) + 1
        for label in range(first + cuda.threadIdx.x, stop, cuda.blockDim.x):
            cells[label] = 0
        cuda.syncthreads()
        for slot in slots:
            cuda.atomic.add(cells, to_int64(targets[slot]), uint32(weight_in(samples[slot])))
        cuda.syncthreads()
        if warp_id() == 0:
            _record_classes(arena, node, stats, cells, range(first, stop, LANES))


@device_function
def _record_classes(
    arena: Arena, node: Node, stats: NodeStats, weights: Array, runs: range
) -> None:
    n_leaf_values = 0
    for first in runs:
        label = first + lane_id()
        weight = int64(weights[label]) if label < runs.stop else 0
        present = ballot(weight > 0)
        if weight:
            record_class(
                arena, node, stats, n_leaf_values + count_lower_lanes(present), label, weight
            )
        n_leaf_values += count_lanes(present)
