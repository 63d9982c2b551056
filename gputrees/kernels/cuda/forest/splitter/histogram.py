"""A block builds the histograms of a group of features from some of a node's rows."""

from typing import NamedTuple

from numba import int32, int64, uint32, uint64

from gputrees.kernels.cuda.compiler import cuda, device_function
from gputrees.kernels.cuda.forest.node_stats import OpenNode, output_stats
from gputrees.kernels.cuda.forest.queues import Queues, RowRange
from gputrees.kernels.cuda.forest.rows import bin_at, output_at, sample_at
from gputrees.kernels.cuda.forest.splitter.categorical import UNRANKED, FeatureReader, ranked_bin
from gputrees.kernels.cuda.forest.splitter.histogram_layout import (
    BlockHistogram,
    FeatureGroup,
    Memory,
    PlaneCounts,
    counts_rows,
)
from gputrees.kernels.cuda.warp import LANES, ballot, count_lanes, lane_id, warp_id, warps_in_block
from gputrees.kernels.layout.arrays import Int32Array, UInt8Array
from gputrees.kernels.layout.bins import MAX_BIN, MISSING_BIN
from gputrees.kernels.layout.forest import Arena, ForestContext, TreeParams
from gputrees.kernels.rules.criteria import node_scale, quantize
from gputrees.kernels.rules.forest_nodes import weight_in
from gputrees.kernels.rules.random import random_bin_threshold, widen_range

CLEARED_WORDS = 256  # by a warp at a time; a capacity is a multiple of it


class RowSource(NamedTuple):
    """The rows to add, and all that it takes to read them."""

    context: ForestContext
    arena: Arena
    queues: Queues
    ranks: UInt8Array
    parent: OpenNode
    rows: RowRange


@device_function
def clear(memory: Memory, n_words: int) -> None:
    """A block zeroes the first `n_words`, and more up to a multiple of CLEARED_WORDS."""
    first = warp_id() * (CLEARED_WORDS // 2) + lane_id()
    while first < n_words >> 1:
        for step in range(CLEARED_WORDS // 2 // LANES):
            memory.wide_words[uint64(first + step * LANES)] = 0
        first += warps_in_block() * (CLEARED_WORDS // 2)
    cuda.syncthreads()


@device_function
def _ranked(source: RowSource, reader: FeatureReader, bin_index: int) -> int:
    if reader.ranks_row == UNRANKED:
        return bin_index
    return ranked_bin(source.ranks, reader, source.parent.node.start, bin_index)


@device_function
def _read_bin(source: RowSource, reader: FeatureReader, index: int) -> int:
    bin_index = bin_at(source.context, sample_at(source.arena, index), reader.feature)
    return _ranked(source, reader, bin_index)


@device_function
def find_bin_ranges(source: RowSource, group: FeatureGroup, words: Int32Array) -> None:
    """Widen the range of bins in which each feature of an extra tree draws its threshold."""
    index, histogram = int32(source.rows.start + group.first_row), group.histogram
    low_bin, high_bin = MAX_BIN, MISSING_BIN
    while index < source.rows.stop:
        bin_index = _read_bin(source, group.reader, index)
        low_bin, high_bin = widen_range(low_bin, high_bin, bin_index)
        index = int32(index + group.row_step)
    cuda.atomic.max(words, uint32(histogram.tables), MAX_BIN - low_bin)
    cuda.atomic.max(words, uint32(histogram.tables + 1), high_bin)


@device_function
def with_threshold(source: RowSource, group: FeatureGroup, words: Int32Array) -> BlockHistogram:
    """This thread's histogram. For an extra tree, `find_bin_ranges` must have seen all the rows."""
    context, node, histogram = source.context, source.parent.node, group.histogram
    if not context.params.random_splits:
        return histogram
    word, feature = uint32(histogram.tables), group.reader.feature
    low_bin, high_bin = MAX_BIN - words[word], int64(words[word + 1])
    threshold = random_bin_threshold(context.bin_edges, node, feature, low_bin, high_bin)
    n_cells, n_masks, sums, weights, tables, _ = histogram
    return BlockHistogram(n_cells, n_masks, sums, weights, tables, int32(threshold))


@device_function
def number_occupied_bins(source: RowSource, group: FeatureGroup, words: Int32Array) -> None:
    """Fill in the masks and counts of the compact histograms, from all the node's rows."""
    index, histogram = int32(source.rows.start + group.first_row), group.histogram
    if not ballot(histogram.n_masks > 0):
        return
    while histogram.n_masks and index < source.rows.stop:
        bin_index = _read_bin(source, group.reader, index)
        mask = uint32(histogram.tables + 2 * (bin_index >> 5))
        cuda.atomic.or_(words, mask, int32(1 << (bin_index & 31)))
        index = int32(index + group.row_step)
    cuda.syncthreads()
    if cuda.threadIdx.x < group.size and histogram.n_masks:
        words[uint32(histogram.tables)] |= 1 << MISSING_BIN  # it is cell 0, occupied or not
        word, n_before = int64(histogram.tables), 0
        while word < histogram.tables + 2 * histogram.n_masks:
            words[uint64(word + 1)] = n_before
            word, n_before = word + 2, n_before + count_lanes(words[uint64(word)])
    cuda.syncthreads()


@device_function
def _cell_of(
    params: TreeParams, histogram: BlockHistogram, words: Int32Array, bin_index: int
) -> int:
    """The cell for a bin. A compact histogram also notes the way back."""
    if params.random_splits:
        return int32((bin_index != MISSING_BIN) + (bin_index > histogram.threshold))
    if not histogram.n_masks:
        return bin_index
    mask = uint32(histogram.tables + 2 * (bin_index >> 5))
    cell = int32(words[mask + 1] + count_lanes(words[mask] & ((1 << (bin_index & 31)) - 1)))
    words[uint32(histogram.tables + 2 * histogram.n_masks + cell)] = bin_index
    return cell


@device_function
def bin_of(params: TreeParams, histogram: BlockHistogram, words: Int32Array, cell: int) -> int:
    """The threshold of the split after a cell."""
    if params.random_splits:
        return cell * histogram.threshold
    if not histogram.n_masks:
        return int64(cell)
    return int64(words[uint64(histogram.tables + 2 * histogram.n_masks + cell)])


@device_function
def add_rows(
    source: RowSource,
    planes: PlaneCounts,
    group: FeatureGroup,
    histogram: BlockHistogram,
    words: Int32Array,
) -> None:
    """Add the rows to the group's histograms; `histogram` is this thread's."""
    is_mapped = histogram.n_masks > 0 or group.reader.ranks_row != UNRANKED
    if source.context.params.random_splits or ballot(is_mapped):
        _add_rows(source, planes, group, histogram, words, True)
    else:  # the same loop, compiled without its tests
        _add_rows(source, planes, group, histogram, words, False)


@device_function
def _add_rows(
    source: RowSource,
    planes: PlaneCounts,
    group: FeatureGroup,
    histogram: BlockHistogram,
    words: Int32Array,
    is_mapped: bool,
) -> None:
    context, arena, params = source.context, source.arena, source.context.params
    index = int32(source.rows.start + group.first_row)
    scale = node_scale(params, source.parent.stats)
    while index < source.rows.stop:
        sample = sample_at(arena, index)
        cell, weight = bin_at(context, sample, group.reader.feature), weight_in(sample)
        if is_mapped:
            cell = _cell_of(params, histogram, words, _ranked(source, group.reader, cell))
        word = int32(histogram.weights + cell)
        for output in range(params.n_outputs):
            target, low = output_at(context, arena, index, sample, output), source.parent.stats.low
            if params.n_outputs > 1:
                low = output_stats(source.queues, source.parent.entry, output).low
            if params.n_classes:
                plane = int32(int32(target) - int32(low) + output * planes.n_classes)
                _add(words, int32(word + plane * histogram.n_cells), weight)
            else:
                wide_word = int32(histogram.sums + output * histogram.n_cells + cell)
                _add_wide(words, wide_word, quantize(target, low, scale) * weight)
        if not params.n_classes:
            _add(words, word, weight)
        if counts_rows(params):
            _add(words, int32(word + (planes.n_weights - 1) * histogram.n_cells), 1)
        index = int32(index + group.row_step)


@device_function
def _add(words: Int32Array, word: int, value: int) -> None:
    cuda.atomic.add(words, uint32(word), int32(value))


@device_function
def _add_wide(words: Int32Array, wide_word: int, value: int) -> None:
    """A 64-bit addition in two halves, the second of which is seldom needed."""
    word = uint32(2 * wide_word)
    carry = (uint32(cuda.atomic.add(words, word, int32(value))) + value) >> 32
    if carry:
        cuda.atomic.add(words, word + 1, int32(carry))
