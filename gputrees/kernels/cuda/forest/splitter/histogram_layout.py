"""Where the histograms of a node's features lie in a block's memory.

A histogram is *planes* of *cells*, in 32-bit words: the width at which shared-memory atomics are
native. A classifier has a plane of weights for each output and each class from the node's least to
its greatest. A regression has one of weights, and for each output one of 64-bit sums of targets.
A last plane counts rows, where that is needed.

Cell 0 takes the missing values. The others are, by feature and node:

- a cell for each bin;
- *compact*, where the bins far outnumber the rows: a cell for each bin that the rows occupy;
- for an extra tree, one on each side of its random threshold.

Each feature takes only the words that it needs, so a block holds as many as fit at once.
"""

from typing import NamedTuple

from numba import int32, uint32

from gputrees.kernels.cuda.compiler import cuda, device_function
from gputrees.kernels.cuda.forest.queues import WARP_ROWS
from gputrees.kernels.cuda.forest.splitter.categorical import (
    UNRANKED,
    FeatureReader,
    feature_reader,
)
from gputrees.kernels.cuda.warp import (
    LANES,
    ballot,
    count_lanes,
    from_lane,
    inclusive_sum,
    lane_id,
    warp_id,
    warps_in_block,
)
from gputrees.kernels.jit.decorators import inline_function
from gputrees.kernels.layout.arrays import Int32Array, Int64Array, UInt8Array
from gputrees.kernels.layout.forest import VARIANCE, ForestContext, Node, NodeStats, TreeParams
from gputrees.kernels.rules.categorical import MAX_RANK
from gputrees.kernels.rules.primitives import to_int64
from gputrees.kernels.rules.random import feature_at

RUN = 9  # the cells that a lane accumulates; odd, so that lanes use different banks
NEVER_COMPACT = 2**31  # in place of a node's rows


class Memory(NamedTuple):
    """The same histograms as 32-bit words, and as 64-bit ones."""

    words: Int32Array
    wide_words: Int64Array


class PlaneCounts(NamedTuple):
    """The planes of each of a node's histograms."""

    n_classes: int  # of one output; 0 for a regression
    n_weights: int  # of 32 bits, with the one that counts rows
    n_sums: int  # of 64 bits


class Layout(NamedTuple):
    """The parts of a histogram, in words from its start.

    The sums, and then the weights, each lie between a zero and room for the rest of a last RUN.
    """

    n_cells: int
    n_masks: int
    weights: int
    tables: int
    n_words: int


class BlockHistogram(NamedTuple):
    """One feature's histogram within a `Memory`, as int32.

    A compact one's `tables` hold, for every 32 bins, a mask of the occupied ones and how many come
    before; then each cell's bin. An extra tree's hold MAX_BIN less its least bin, and its greatest.
    """

    n_cells: int
    n_masks: int  # 0 unless it is compact
    sums: int  # the first wide word of the planes of sums
    weights: int  # the first word of the planes of weights
    tables: int
    threshold: int  # an extra tree's, once it is drawn


class FeatureGroup(NamedTuple):
    """Features whose histograms a block builds in one pass over the rows.

    Adjacent lanes take one row and different features, so that the row is loaded once for all of
    them. Lanes below `size` hold the features in order.
    """

    size: int
    n_words: int
    reader: FeatureReader  # of this thread's feature
    histogram: BlockHistogram
    first_row: int  # this thread takes every `row_step`th row from this one on
    row_step: int


@inline_function
def counts_rows(params: TreeParams) -> bool:
    """Whether histograms have a plane that counts rows."""
    return params.min_samples_leaf > 1 or params.multiway


@inline_function
def planes_for(params: TreeParams, n_classes: int) -> PlaneCounts:
    """The planes for so many classes of each output."""
    if params.n_classes:
        return PlaneCounts(n_classes, params.n_outputs * n_classes + counts_rows(params), 0)
    return PlaneCounts(0, 1 + counts_rows(params), params.n_outputs)


@device_function
def planes_of(params: TreeParams, stats: NodeStats) -> PlaneCounts:
    """A node's planes."""
    n_classes = 2 if params.criterion == VARIANCE else to_int64(stats.high - stats.low) + 1
    return planes_for(params, n_classes)


@inline_function
def most_compact_rows(n_bins: int) -> int:
    """A compact histogram costs a pass over the rows, so it must save many cells."""
    return max(n_bins >> 1, min(n_bins - 2 * LANES, WARP_ROWS))


@inline_function
def lay_out(params: TreeParams, planes: PlaneCounts, n_bins: int, n_rows: int) -> Layout:
    """The layout for a feature of `n_bins`, with MISSING_BIN, in a node of `n_rows`."""
    n_cells, n_masks, table_words = n_bins, 0, 0
    if params.random_splits:
        n_cells, table_words = 3, 2
    elif n_rows <= most_compact_rows(n_bins):
        n_cells, n_masks = n_rows + 1, (n_bins + 31) >> 5
        table_words = 2 * n_masks + n_cells
    sum_words = 2 * (planes.n_sums * n_cells + RUN) if planes.n_sums else 0
    tables = sum_words + planes.n_weights * n_cells + RUN
    return Layout(n_cells, n_masks, sum_words + 1, tables, (tables + table_words + 1) & -2)


@device_function
def plan_group(
    context: ForestContext,
    ranks: UInt8Array,
    node: Node,
    planes: PlaneCounts,
    first_rank: int,
    stop_rank: int,
    n_rows: int,
    capacity: int,
) -> FeatureGroup:
    """Group as many of the next features as fit `capacity` words. Every warp finds the same."""
    feature_rank = min(first_rank + lane_id(), stop_rank - 1)
    feature = feature_at(context, node, feature_rank)
    reader = feature_reader(context, ranks, node, feature_rank, feature)
    n_bins = context.bin_edges.offsets[feature + 1] - context.bin_edges.offsets[feature]
    n_bins = n_bins if reader.ranks_row == UNRANKED else MAX_RANK + 1
    layout = lay_out(context.params, planes, n_bins, n_rows)
    # Unsigned, so that the first lane past `capacity` cannot overflow. Later ones are not counted.
    stop = uint32(inclusive_sum(int32(layout.n_words)))
    too_many = ballot(stop > capacity or first_rank + lane_id() >= stop_rank)
    size = max(uint32(count_lanes((too_many - 1) & ~too_many)), uint32(1))
    if LANES // 2 < size < LANES * 3 // 4:  # two passes with full warps beat one with half
        size = uint32(LANES // 2)
    rows_per_warp, row = int32(uint32(LANES) // size), int32(uint32(lane_id()) // size)
    first_row = warp_id() * rows_per_warp + row if row < rows_per_warp else node.stop - node.start
    start, member = uint32(stop - layout.n_words), lane_id() - row * size
    planned = BlockHistogram(
        int32(layout.n_cells),
        int32(layout.n_masks),
        int32((start >> 1) + 1),
        int32(start + layout.weights),
        int32(start + layout.tables),
        int32(0),
    )
    return FeatureGroup(
        int32(size),
        from_lane(int32(stop), size - 1),
        FeatureReader(from_lane(reader.feature, member), from_lane(reader.ranks_row, member)),
        histogram_in_lane(context.params, planned, member),
        int32(first_row),
        int32(warps_in_block() * rows_per_warp),
    )


@device_function
def histogram_in_lane(params: TreeParams, histogram: BlockHistogram, lane: int) -> BlockHistogram:
    """The histogram that `lane` holds. The compiler would not drop a shuffle that has no use."""
    is_random, unused = params.random_splits, int32(0)
    return BlockHistogram(
        histogram.n_cells if is_random else from_lane(histogram.n_cells, lane),
        unused if is_random else from_lane(histogram.n_masks, lane),
        unused if params.n_classes else from_lane(histogram.sums, lane),
        from_lane(histogram.weights, lane),
        from_lane(histogram.tables, lane),
        from_lane(histogram.threshold, lane) if is_random else unused,
    )


@device_function
def memory_at(histograms: Memory, index: int, first_word: int) -> Memory:
    """The rest of a row of `histograms[node, word]`."""
    return Memory(
        histograms.words[index, first_word:], histograms.wide_words[index, first_word >> 1 :]
    )


@device_function
def block_range(stop: int) -> range:
    """This thread's part of `range(stop)`."""
    return range(cuda.threadIdx.x, int32(stop), cuda.blockDim.x)
