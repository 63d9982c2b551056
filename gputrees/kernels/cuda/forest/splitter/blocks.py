"""Searching by histograms: a block for each node, after one for each chunk of a large node."""

from typing import NamedTuple

import numpy as np
from numba import int32, uint32

from gputrees.kernels.cuda.compiler import Kernel, Specialized, cuda, device_function, kernel
from gputrees.kernels.cuda.forest.node_stats import load_open_node
from gputrees.kernels.cuda.forest.queues import (
    CHUNKS,
    HIGH_BIN,
    LOW_BIN,
    Queues,
    listed_rows,
    whole_node,
)
from gputrees.kernels.cuda.forest.splitter.categorical import searches_once_a_level
from gputrees.kernels.cuda.forest.splitter.histogram import (
    RowSource,
    add_rows,
    clear,
    find_bin_ranges,
    number_occupied_bins,
    with_threshold,
)
from gputrees.kernels.cuda.forest.splitter.histogram_layout import (
    NEVER_COMPACT,
    BlockHistogram,
    FeatureGroup,
    Memory,
    PlaneCounts,
    block_range,
    histogram_in_lane,
    memory_at,
    plan_group,
    planes_of,
)
from gputrees.kernels.cuda.forest.splitter.scan import Scan, best_split
from gputrees.kernels.cuda.forest.splitter.scoring import record_best_key
from gputrees.kernels.cuda.forest.splitter.variants import Variant, with_constants
from gputrees.kernels.cuda.warp import LANES, warp_id, warp_max, warps_in_block
from gputrees.kernels.layout.arrays import Int64Array, UInt8Array
from gputrees.kernels.layout.bins import MAX_BIN
from gputrees.kernels.layout.forest import Arena, ForestContext
from gputrees.kernels.layout.trees import NO_FEATURE
from gputrees.kernels.rules.forest_nodes import may_split, search_stop
from gputrees.kernels.rules.multiway import (
    BEST_KEY,
    SPLIT_INFORMATION,
    choose_by_ratio,
    continued_feature,
    forced_key,
)
from gputrees.kernels.rules.random import feature_at
from gputrees.kernels.rules.split_key import NO_SPLIT

MOST_THREADS = 512


class GlobalScratch(NamedTuple):
    """The global memory of a launch's nodes, in the order of their entries."""

    histograms: Memory  # [node, word]: those of large nodes, or any that shared memory cannot hold
    feature_gains: Int64Array  # [node, sampled feature]: for `choose_by_ratio`
    capacity: int  # the words in which a block holds one group of histograms
    is_built: bool  # whether `build_chunk_histograms` has built the histograms


@device_function
def _shared_memory() -> Memory:
    return Memory(cuda.shared.array(0, np.int32), cuda.shared.array(0, np.int64))


@Specialized
def build_chunk_histograms(variant: Variant, in_shared: bool) -> Kernel:
    """Add each chunk to `histograms[entry - first_entry]`, if that is one of its rows.

    Block (chunk, i) takes every `gridDim.y`th group of features from the `i`th on. Extra trees
    need an earlier launch that only `finds_ranges`.
    """

    @kernel(MOST_THREADS, resident_blocks=2)
    def build(
        context: ForestContext,
        arena: Arena,
        queues: Queues,
        ranks: UInt8Array,
        workspace: GlobalScratch,
        first_entry: int,
        finds_ranges: bool,
    ) -> None:
        chunk = listed_rows(queues, CHUNKS, cuda.blockIdx.x)
        index = chunk.entry - first_entry
        if 0 <= index < workspace.histograms.words.shape[0]:
            folded = with_constants(context, variant)
            parent = load_open_node(folded.params, queues, chunk.entry)
            if may_split(folded.params, arena, parent.node, parent.stats):
                source = RowSource(folded, arena, queues, ranks, parent, chunk)
                _build_chunk(source, workspace, index, in_shared, finds_ranges)

    return build


@device_function
def _build_chunk(
    source: RowSource, workspace: GlobalScratch, index: int, in_shared: bool, finds_ranges: bool
) -> None:
    context, node = source.context, source.parent.node
    planes, stop = planes_of(context.params, source.parent.stats), search_stop(context.params, node)
    first, first_word, turn = node.n_features_tried, 0, int32(cuda.blockIdx.y)
    while first < stop:
        group = plan_group(
            context, source.ranks, node, planes, first, stop, NEVER_COMPACT, workspace.capacity
        )
        if turn == 0:
            totals = memory_at(workspace.histograms, index, first_word)
            if finds_ranges:
                find_bin_ranges(source, group, totals.words)
            else:
                _add_to_totals(source, planes, group, totals, in_shared)
            turn = int32(cuda.gridDim.y)
        first, first_word, turn = first + group.size, first_word + group.n_words, int32(turn - 1)


@device_function
def _add_to_totals(
    source: RowSource, planes: PlaneCounts, group: FeatureGroup, totals: Memory, in_shared: bool
) -> None:
    histogram = with_threshold(source, group, totals.words)
    if not in_shared:
        add_rows(source, planes, group, histogram, totals.words)
        return
    shared = _shared_memory()
    clear(shared, group.n_words)
    add_rows(source, planes, group, histogram, shared.words)
    cuda.syncthreads()
    # No weight reaches 2**31, so two of them add up as one wide word, as a sum of targets does.
    for wide_word in block_range(group.n_words >> 1):
        if shared.wide_words[uint32(wide_word)]:
            cuda.atomic.add(
                totals.wide_words, uint32(wide_word), shared.wide_words[uint32(wide_word)]
            )
    cuda.syncthreads()


@Specialized
def search_nodes(variant: Variant, in_shared: bool) -> Kernel:
    """Write the best keys of the nodes from `first_entry` on to `counters[entry, KEY]`."""

    @kernel(MOST_THREADS, resident_blocks=1 if variant.is_general else 2)
    def search(
        context: ForestContext,
        arena: Arena,
        queues: Queues,
        ranks: UInt8Array,
        workspace: GlobalScratch,
        first_entry: int,
    ) -> None:
        folded, entry = with_constants(context, variant), uint32(first_entry + cuda.blockIdx.x)
        parent = load_open_node(folded.params, queues, entry)
        source = RowSource(folded, arena, queues, ranks, parent, whole_node(queues, entry))
        record_best_key(queues, entry, _search_node(source, workspace, in_shared), LANES)

    return search


@device_function
def _search_node(source: RowSource, workspace: GlobalScratch, in_shared: bool) -> int:
    """This thread's best key."""
    context, parent, params = source.context, source.parent, source.context.params
    key = _continue_multiway(source) if params.multiway else NO_SPLIT
    if key != NO_SPLIT or not may_split(params, source.arena, parent.node, parent.stats):
        return key
    first = int32(parent.node.n_features_tried)
    while True:
        stop = int32(min(first + params.max_features, params.n_features))
        key = _search_features(source, workspace, first, stop, in_shared)
        if cuda.syncthreads_or(int32(key != NO_SPLIT)):
            break
        if stop == params.n_features or searches_once_a_level(context, parent.node):
            return NO_SPLIT
        first = stop
    if params.use_gain_ratio:
        return choose_by_ratio(workspace.feature_gains[cuda.blockIdx.x, : stop - first])
    return key


@device_function
def _continue_multiway(source: RowSource) -> int:
    """The key of a forced split, if the node still holds several branches of a multiway one."""
    node, counters = source.parent.node, source.queues.counters[source.parent.entry]
    feature = continued_feature(source.arena, node)
    if feature == NO_FEATURE:
        return NO_SPLIT
    low_bin, high_bin = MAX_BIN - counters[LOW_BIN], counters[HIGH_BIN]
    return forced_key(source.context, node, feature, low_bin, high_bin)


@device_function
def _search_features(
    source: RowSource, workspace: GlobalScratch, first_rank: int, stop_rank: int, in_shared: bool
) -> int:
    """The block builds a group of histograms at a time, and then each warp scans some of them."""
    context, parent, node = source.context, source.parent, source.parent.node
    planes, capacity = planes_of(context.params, parent.stats), workspace.capacity
    n_rows = NEVER_COMPACT if workspace.is_built else node.stop - node.start
    best, first, first_word = NO_SPLIT, first_rank, uint32(0)
    while first < stop_rank:
        group = plan_group(context, source.ranks, node, planes, first, stop_rank, n_rows, capacity)
        if in_shared:
            memory = _shared_memory()
        else:
            memory = memory_at(workspace.histograms, uint32(cuda.blockIdx.x), first_word)
        if workspace.is_built:
            if in_shared:
                _load_group(workspace, first_word, group.n_words, memory)
            histogram = with_threshold(source, group, memory.words)
            first_word = uint32(first_word + group.n_words)
        else:
            histogram = _build_group(source, planes, group, memory)
        member = int32(warp_id())
        while member < group.size:
            feature_rank = int32(first + member)
            feature = feature_at(context, node, feature_rank)
            scanned = histogram_in_lane(context.params, histogram, member)
            scan = Scan(parent, feature_rank, feature, planes, scanned, memory)
            key, information = best_split(context, source.arena, source.queues, scan)
            if context.params.use_gain_ratio:
                feature_gain = workspace.feature_gains[cuda.blockIdx.x, feature_rank - first_rank]
                _record_gain(feature_gain, key, information)
            best, member = max(best, key), int32(member + warps_in_block())
        cuda.syncthreads()
        first = int32(first + group.size)
    return best


@device_function
def _load_group(workspace: GlobalScratch, first_word: int, n_words: int, shared: Memory) -> None:
    stored = memory_at(workspace.histograms, uint32(cuda.blockIdx.x), first_word)
    for wide_word in block_range(n_words >> 1):
        shared.wide_words[uint32(wide_word)] = stored.wide_words[uint32(wide_word)]
    cuda.syncthreads()


@device_function
def _build_group(
    source: RowSource, planes: PlaneCounts, group: FeatureGroup, memory: Memory
) -> BlockHistogram:
    """Build the group's histograms from all the node's rows, and return this thread's."""
    clear(memory, group.n_words)
    if source.context.params.random_splits:
        find_bin_ranges(source, group, memory.words)
        cuda.syncthreads()
    else:
        number_occupied_bins(source, group, memory.words)
    histogram = with_threshold(source, group, memory.words)
    add_rows(source, planes, group, histogram, memory.words)
    cuda.syncthreads()
    return histogram


@device_function
def _record_gain(feature_gain: Int64Array, key: int, information: int) -> None:
    """Keep the warp's best key with its information. Lanes with equal keys have equal ones."""
    if key == warp_max(key):
        feature_gain[BEST_KEY], feature_gain[SPLIT_INFORMATION] = key, information
