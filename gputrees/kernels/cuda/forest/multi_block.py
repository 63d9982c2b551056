"""A level of nodes that each take many blocks, one for each chunk of rows: a kernel a step."""

from typing import NamedTuple

import numpy as np
from numba import int64, uint64

from gputrees.kernels.cuda.compiler import Kernel, cuda, device_function
from gputrees.kernels.cuda.forest.partition import code_at, open_children, partition, summarise
from gputrees.kernels.cuda.forest.queues import CHUNK_ROWS, CHUNKS, LARGE, Queues, enqueue, node_in
from gputrees.kernels.cuda.forest.splitter.categorical import (
    Ranked,
    clear_tallies,
    rank_levels,
    ranked_code,
    tally_row,
)
from gputrees.kernels.cuda.forest.splitter.histogram import (
    Planes,
    add_row,
    best_cut,
    counted_rows,
    merge_into,
    payload_of,
    plan_planes,
)
from gputrees.kernels.cuda.warp import LANES, MOST_WARPS, lane_id, warp_id, warp_max
from gputrees.kernels.layout.arrays import Array
from gputrees.kernels.layout.bins import MAX_CODE, MISSING, Levels
from gputrees.kernels.layout.forest import Arena, Node, Summary, Task
from gputrees.kernels.rules.categorical import MAX_RANK, may_rank
from gputrees.kernels.rules.forest_nodes import (
    REFUSED,
    accepted_gain,
    after_search,
    may_split,
    next_tried,
    weight_in,
)
from gputrees.kernels.rules.random import draw_cut, feature_at
from gputrees.kernels.rules.split_key import NO_SPLIT, cut_in, slot_in

MAX_GROUP = 32  # features whose histograms a block fills in one pass
_STAGED_CODES = 1024


class Summaries(NamedTuple):
    weights: Array  # [node], from 0
    extremes: Array  # [node, -low or high], from -inf


class Rankings(NamedTuple):
    levels: Levels
    ranks: Array  # [node, drawn feature, code]
    lengths: Array  # [node, drawn feature]: of its ranks; 0 if the codes are searched as they are


@device_function
def _ranked(rankings: Rankings, index: int, drawn: int) -> Ranked:
    return Ranked(rankings.levels, rankings.ranks[index, drawn, : rankings.lengths[index, drawn]])


@device_function
def _ranks_to_cut(task: Task, rankings: Rankings, index: int, node: Node, key: int) -> Ranked:
    levels, ranks = _ranked(rankings, index, slot_in(task.settings, key) - node.tried)
    return Ranked(
        levels, ranks[: 0 if cut_in(task, node, key).last_left == MAX_CODE else ranks.size]
    )


@device_function
def _summary(summaries: Summaries, index: int) -> Summary:
    low, high = -summaries.extremes[index, 0], summaries.extremes[index, 1]
    return Summary(int64(summaries.weights[index]), low, high)


@device_function
def _chunk(queues: Queues, chunk: int) -> tuple[int, Node, int, int]:
    """The place of the chunk's node in the queue, that node, and the chunk's slots."""
    index, start = int64(queues.chunks[chunk, 0]), int64(queues.chunks[chunk, 1])
    node = node_in(queues, LARGE, index)
    return index, node, start, min(start + CHUNK_ROWS, node.stop)


@Kernel
def summarise_chunks(arena: Arena, queues: Queues, summaries: Summaries) -> None:
    if cuda.blockIdx.x < queues.counts[CHUNKS]:
        index, node, start, stop = _chunk(queues, cuda.blockIdx.x)
        summary = summarise(arena, node, start, stop, None)
        if cuda.threadIdx.x == 0:
            cuda.atomic.add(summaries.weights, index, summary.weight)
            cuda.atomic.max(summaries.extremes, (index, 0), -summary.low)
            cuda.atomic.max(summaries.extremes, (index, 1), summary.high)


@Kernel
def tally_chunks(
    task: Task, arena: Arena, queues: Queues, summaries: Summaries, levels: Levels, tallies: Array
) -> None:
    """A block for each chunk and drawn feature adds to `tallies[node, drawn feature]`."""
    settings = task.settings
    chunk, drawn = divmod(int64(cuda.blockIdx.x), settings.max_features)
    if chunk >= queues.counts[CHUNKS]:
        return
    index, node, start, stop = _chunk(queues, chunk)
    feature = feature_at(task, node, min(node.tried + drawn, settings.n_features - 1))
    if not may_rank(levels, node, feature):
        return
    # Few levels would make all blocks contend for the same few addresses.
    n_staged = levels.counts[feature] + 1 if levels.counts[feature] < _STAGED_CODES else 0
    staged = cuda.shared.array((_STAGED_CODES, 2), np.int64)
    codes = range(cuda.threadIdx.x, n_staged, cuda.blockDim.x)
    clear_tallies(staged, codes)
    cuda.syncthreads()
    summary, own = _summary(summaries, index), staged if n_staged else tallies[index, drawn]
    for slot in range(start + cuda.threadIdx.x, stop, cuda.blockDim.x):
        sample = arena.samples[node.depth & 1, slot]
        row = (sample, arena.targets[node.depth & 1, slot], code_at(task, sample, feature))
        tally_row(settings, node, summary, row, own)
    cuda.syncthreads()
    for code in codes:
        for part in range(2):
            cuda.atomic.add(tallies, (index, drawn, code, part), staged[code, part])


@Kernel
def rank_nodes(task: Task, queues: Queues, tallies: Array, rankings: Rankings) -> None:
    """A warp for each node and drawn feature."""
    settings, (levels, ranks, lengths) = task.settings, rankings
    index, drawn = divmod(int64(cuda.grid(1)) >> 5, settings.max_features)
    if index >= lengths.shape[0]:
        return
    node = node_in(queues, LARGE, index)
    feature = feature_at(task, node, min(node.tried + drawn, settings.n_features - 1))
    if may_rank(levels, node, feature):
        own = (tallies[index, drawn], ranks[index, drawn])
        lengths[index, drawn] = rank_levels(settings, levels, node, feature, own[0], own[1])


@Kernel
def fill_histograms(
    task: Task,
    arena: Arena,
    queues: Queues,
    summaries: Summaries,
    rankings: Rankings,
    histograms: Array,
    grouping: tuple[int, int, int],
) -> None:
    """Add a chunk to `histograms[node, drawn feature]` for a group of features.

    `grouping` gives the size of a group, their number, and whether one fits in shared memory.
    """
    group_size, n_groups, staged = grouping
    chunk, group = divmod(int64(cuda.blockIdx.x), n_groups)
    if chunk >= queues.counts[CHUNKS]:
        return
    index, node, start, stop = _chunk(queues, chunk)
    settings, summary = task.settings, _summary(summaries, index)
    first = group * group_size
    size = min(group_size, next_tried(settings, node) - node.tried - first)
    if size <= 0 or not may_split(settings, arena, node, summary):
        return
    planes = plan_planes(settings, node, summary, 1 << settings.code_bits)
    features, cells = cuda.shared.array(MAX_GROUP, np.int32), cuda.shared.array(0, np.uint32)
    if cuda.threadIdx.x < size:
        features[cuda.threadIdx.x] = feature_at(task, node, node.tried + first + cuda.threadIdx.x)
    n_cells = histograms.shape[2]
    for cell in range(cuda.threadIdx.x, size * n_cells * staged, cuda.blockDim.x):
        cells[uint64(cell)] = 0
    cuda.syncthreads()
    samples, targets = arena.samples[node.depth & 1], arena.targets[node.depth & 1]
    for slot in range(start + cuda.threadIdx.x, stop, cuda.blockDim.x):
        sample = samples[uint64(slot)]
        weight = weight_in(sample)
        payload = payload_of(planes, targets[uint64(slot)], weight)
        for member in range(size):
            code = code_at(task, sample, features[member])
            if rankings.ranks.size:
                code = ranked_code(_ranked(rankings, index, first + member), code)
            if staged:
                add_row(cells, planes, member * n_cells + code, weight, payload)
            else:
                add_row(histograms[index, first + member], planes, code, weight, payload)
    cuda.syncthreads()
    for member in range(size * staged):
        merge_into(histograms[index, first + member], planes, cells[member * n_cells :])


@Kernel
def choose_splits(
    task: Task,
    arena: Arena,
    queues: Queues,
    summaries: Summaries,
    rankings: Rankings,
    histograms: Array,
    keys: Array,
) -> None:
    """A warp for each node and drawn feature raises `keys[node]` to the feature's best."""
    settings = task.settings
    index, drawn = divmod(int64(cuda.grid(1)) >> 5, settings.max_features)
    if index >= keys.size:
        return
    node, summary = node_in(queues, LARGE, index), _summary(summaries, index)
    slot = node.tried + drawn
    if slot >= settings.n_features or not may_split(settings, arena, node, summary):
        return
    planes = plan_planes(settings, node, summary, 1 << settings.code_bits)
    feature, cells = feature_at(task, node, slot), histograms[index, drawn]
    n_codes = task.bins.offsets[feature + 1] - task.bins.offsets[feature]
    n_codes = MAX_RANK + 1 if rankings.lengths[index, drawn] else n_codes
    listed = cuda.shared.array((MOST_WARPS, 2), np.uint32)[warp_id(), : 2 * settings.random_cuts]
    if settings.random_cuts:
        least, most = _occupied_range(cells, planes, n_codes)
        listed[0], listed[1] = MISSING, draw_cut(task.bins, node, feature, least, most)
    key = best_cut(settings, cells, planes, slot, (n_codes, 0), listed)
    if lane_id() == 0:
        cuda.atomic.max(keys, index, key)


@device_function
def _occupied_range(cells: Array, planes: Planes, n_codes: int) -> tuple[int, int]:
    least, most = MAX_CODE, MISSING
    for code in range(1 + lane_id(), n_codes, LANES):
        if counted_rows(cells, planes, code):
            least, most = min(least, code), code
    return -warp_max(-least), warp_max(most)


@Kernel
def partition_chunks(
    task: Task,
    arena: Arena,
    queues: Queues,
    summaries: Summaries,
    rankings: Rankings,
    keys: Array,
    counters: Array,
) -> None:
    if cuda.blockIdx.x < queues.counts[CHUNKS]:
        index, node, start, stop = _chunk(queues, cuda.blockIdx.x)
        key = keys[index]
        if accepted_gain(task.settings, arena, node, _summary(summaries, index), key) != REFUSED:
            test = (cut_in(task, node, key), _ranks_to_cut(task, rankings, index, node, key))
            partition(task, arena, node, test, (start, stop), counters[index])


@Kernel
def settle_nodes(
    task: Task,
    arena: Arena,
    queues: Queues,
    opened: Queues,
    summaries: Summaries,
    rankings: Rankings,
    keys: Array,
    counters: Array,
) -> None:
    """Record each split, or reopen its node: for more features or, with none left, to close it."""
    index, settings = int64(cuda.grid(1)), task.settings
    if index >= keys.size:
        return
    node, summary, key = node_in(queues, LARGE, index), _summary(summaries, index), keys[index]
    gain = accepted_gain(settings, arena, node, summary, key)
    if gain != REFUSED:
        ranked = _ranks_to_cut(task, rankings, index, node, key)
        open_children(
            task, arena, opened, (node, cut_in(task, node, key), gain), ranked, counters[index]
        )
    else:
        goes_on = key == NO_SPLIT and may_split(settings, arena, node, summary)
        tried = next_tried(settings, node) if goes_on else settings.n_features
        enqueue(settings, opened, after_search(node, tried, node.constant))
