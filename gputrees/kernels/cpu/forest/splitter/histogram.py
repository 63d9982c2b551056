"""Split search by histogram, for all but the smallest nodes.

One pass over the rows builds the histograms of a group of features. A scan of each one's nonempty
bins lists the candidate splits with their left sums, and clears the histogram as it goes. The
group's candidates are then scored together.
"""

from numba import uint64

from gputrees.kernels.cpu.forest.node_rows import NodeContext, NodeRows, prefetch_bin
from gputrees.kernels.cpu.forest.scratch import BINS, BYTE_HISTOGRAM_STRIDE, GROUP_SIZE, Scratch
from gputrees.kernels.cpu.forest.splitter.categorical import rank_histogram
from gputrees.kernels.cpu.forest.splitter.nonempty_bins import flag_bin, list_nonempty_bins
from gputrees.kernels.cpu.forest.splitter.packed_sums import SumLayout
from gputrees.kernels.cpu.forest.splitter.result import SearchResult, bit_if_constant
from gputrees.kernels.cpu.forest.splitter.scoring import best_candidate
from gputrees.kernels.cpu.forest.workspace import ForestWorkspace
from gputrees.kernels.cpu.simd import vector
from gputrees.kernels.cpu.simd.vector import WIDTH
from gputrees.kernels.jit.decorators import inline_function, noinline_function
from gputrees.kernels.layout.arrays import BinArray, Int32Array, Int64Array, UInt8Array
from gputrees.kernels.layout.bins import MISSING_BIN
from gputrees.kernels.layout.forest import ForestContext
from gputrees.kernels.rules.categorical import MAX_RANK
from gputrees.kernels.rules.forest_nodes import row_in
from gputrees.kernels.rules.split_key import MISSING_RIGHT, NO_SPLIT, candidate_id


@noinline_function
def find_split_histogram(
    context: ForestContext,
    workspace: ForestWorkspace,
    current: NodeContext,
    layout: SumLayout,
    feature_range: range,
) -> SearchResult:
    """The best split among `scratch.features[feature_range]`."""
    (node, rows, _), params, offsets = current, context.params, context.bin_edges.offsets
    scratch = workspace.scratch
    best, constant_features, first = NO_SPLIT, 0, feature_range.start
    while first < feature_range.stop and not scratch.stop[0]:
        remaining = feature_range.stop - first
        is_last_but_one = GROUP_SIZE < remaining < 2 * GROUP_SIZE
        size = remaining // 2 if is_last_but_one else min(remaining, GROUP_SIZE)
        group = scratch.features[first : first + size]
        build_histograms(rows, group, layout, scratch)
        count = 0
        for member in range(size):
            feature = group[member]
            n_bins = _count_bins(rows, offsets, feature)
            if not rows.are_ranks and rank_histogram(
                context.categories, context, workspace, node, layout, feature, member
            ):
                n_bins = MAX_RANK + 1
            first_id = candidate_id(params, scratch.feature_ranks[first + member], MISSING_BIN)
            n_nonempty = scan_histogram(scratch, rows.bins, layout, member, n_bins, first_id, count)
            constant_features |= bit_if_constant(feature, n_nonempty == 1)
            count = keep_candidates(scratch, layout, n_nonempty, first_id, count)
        best = max(best, best_candidate(params, layout, scratch, count))
        first += size
    return SearchResult(best, constant_features)


@inline_function
def build_histograms(
    rows: NodeRows, group: Int32Array, layout: SumLayout, scratch: Scratch
) -> None:
    """Add the rows to `scratch.histograms[word, member, bin]` for each member of the group."""
    if layout.n_words == 1 or layout.has_wide_sums:  # every row adds to every word
        for word in range(layout.n_words):
            _add_rows(rows, group, word, None, scratch)
    else:  # a row adds to the word of its class
        _add_rows(rows, group, 0, scratch.row_words, scratch)


@inline_function
def _count_bins(rows: NodeRows, offsets: Int64Array, feature: int) -> int:
    return MAX_RANK + 1 if rows.are_ranks else offsets[feature + 1] - offsets[feature]


@noinline_function
def _add_rows(
    rows: NodeRows,
    group: Int32Array,
    word: int,
    row_words: UInt8Array | None,
    scratch: Scratch,
) -> None:
    """Add each row's sums to `word` of each histogram, or to `row_words[position]` if given."""
    # A loop for each size of group, unrolled, with no test left inside it.
    if group.size == 5:
        _add_rows_unrolled(5, rows, group, word, row_words, scratch)
    elif group.size == 4:
        _add_rows_unrolled(4, rows, group, word, row_words, scratch)
    elif group.size == 3:
        _add_rows_unrolled(3, rows, group, word, row_words, scratch)
    elif group.size == 2:
        _add_rows_unrolled(2, rows, group, word, row_words, scratch)
    else:
        _add_rows_unrolled(1, rows, group, word, row_words, scratch)


@inline_function
def _add_rows_unrolled(
    size: int,
    rows: NodeRows,
    group: Int32Array,
    word: int,
    row_words: UInt8Array | None,
    scratch: Scratch,
) -> None:
    bins, step, flags = rows.bins, rows.feature_step, scratch.nonempty_flags
    histograms = vector.flat(scratch.histograms[word:])
    sums = scratch.wide_sums[word - 1] if word else scratch.packed_sums
    feature_starts = (  # as a tuple, they stay in registers
        group[0] * step,
        group[min(1, size - 1)] * step,
        group[min(2, size - 1)] * step,
        group[min(3, size - 1)] * step,
        group[min(4, size - 1)] * step,
    )
    # A constant stride spares a register for each feature.
    stride = BYTE_HISTOGRAM_STRIDE if vector.itemsize(bins) == 1 else scratch.histograms.shape[2]
    word_size = GROUP_SIZE * stride
    for position in range(rows.n_rows):
        row_start = row_in(rows.samples[position]) * rows.row_step
        row_sum = sums[position]
        prefetch_bin(scratch.prefetch_distance, rows, position, group[0])
        start = 0 if row_words is None else row_words[position] * word_size
        for member in range(size):
            bin_index = bins[uint64(row_start + feature_starts[member])]
            histograms[uint64(start + member * stride + bin_index)] += row_sum
            flag_bin(flags, bins, member, bin_index)


@inline_function
def scan_histogram(
    scratch: Scratch,
    bins: BinArray,
    layout: SumLayout,
    member: int,
    n_bins: int,
    first_id: int,
    count: int,
) -> int:
    """Clear a histogram, and return the number of bins that were not empty.

    Each of those gives a candidate, written after the first `count`. `first_id` is the feature's
    candidate id for MISSING_BIN, and `bins` matters only for its dtype.
    """
    n_nonempty = list_nonempty_bins(scratch, bins, member, n_bins, layout.n_words)
    nonempty_bins = scratch.nonempty_bins[BINS]
    for start in range(0, n_nonempty, WIDTH):
        ids = first_id + (vector.load_narrow(nonempty_bins, start) << 1)
        vector.store(scratch.candidate_ids, count + start, ids)
    for word in range(layout.n_words):
        histogram, left_sums, left = scratch.histograms[word, member], scratch.left_sums[word], 0
        for index in range(n_nonempty):
            bin_index = nonempty_bins[index]
            left += histogram[bin_index]
            histogram[bin_index] = 0
            left_sums[uint64(count + index)] = left
    return n_nonempty


@inline_function
def keep_candidates(
    scratch: Scratch, layout: SumLayout, n_nonempty: int, first_id: int, count: int
) -> int:
    """Keep what `scan_histogram` wrote, but for the last, which has no right side.

    If there are missing values, add the same thresholds with those on the right. Return the new
    number of candidates.
    """
    ids, stop = scratch.candidate_ids, count + n_nonempty - 1
    has_missing = ids[count] == first_id
    if not has_missing or n_nonempty < 3:
        return stop
    for word in range(layout.n_words):
        left_sums = scratch.left_sums[word]
        for index in range(n_nonempty - 2):
            source = uint64(count + 1 + index)
            left_sums[uint64(stop + index)] = left_sums[source] - left_sums[count]
            ids[uint64(stop + index)] = ids[source] + MISSING_RIGHT
    return stop + n_nonempty - 2
