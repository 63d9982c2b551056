"""Split search in a sparse table, by histograms that are built from the stored values alone.

All the node's rows start in the feature's zero bin, and each stored value moves its row from there.
"""

from numba import int64, uint64

from gputrees.kernels.cpu.forest.node_rows import NodeContext, NodeRows
from gputrees.kernels.cpu.forest.scratch import CANDIDATE_BATCH, Scratch
from gputrees.kernels.cpu.forest.splitter.histogram import keep_candidates, scan_histogram
from gputrees.kernels.cpu.forest.splitter.nonempty_bins import flag_bin
from gputrees.kernels.cpu.forest.splitter.packed_sums import SumLayout
from gputrees.kernels.cpu.forest.splitter.result import SearchResult
from gputrees.kernels.cpu.forest.splitter.scoring import best_candidate
from gputrees.kernels.cpu.forest.splitter.stored_values import (
    bin_in,
    entry_of,
    find_entries,
    position_in,
)
from gputrees.kernels.cpu.forest.workspace import ForestWorkspace
from gputrees.kernels.jit.decorators import inline_function
from gputrees.kernels.layout.arrays import Int64Array
from gputrees.kernels.layout.bins import MAX_BIN, MISSING_BIN, BinEdges, SparseBinnedMatrix
from gputrees.kernels.layout.forest import ForestContext, Node
from gputrees.kernels.rules.random import bin_of_side, random_bin_threshold, widen_range
from gputrees.kernels.rules.split_key import NO_SPLIT, candidate_id


@inline_function
def find_split_sparse(
    sparse: SparseBinnedMatrix,
    context: ForestContext,
    workspace: ForestWorkspace,
    current: NodeContext,
    layout: SumLayout,
    feature_range: range,
) -> SearchResult:
    """The best split among `scratch.features[feature_range]`."""
    (node, rows, _), params, offsets = current, context.params, context.bin_edges.offsets
    best, count, scratch = NO_SPLIT, 0, workspace.scratch
    for index in feature_range:
        if scratch.stop[0]:
            break
        feature = scratch.features[index]
        found = find_entries(sparse, workspace.sparse, index, feature)
        entries = workspace.sparse.entries[found.start : found.stop]
        if entries.size:
            zero_bin = int64(sparse.zero_bins[feature])
            if params.random_splits:
                zero_bin = _keep_two_bins(context.bin_edges, node, feature, entries, zero_bin)
            _build_histogram(rows, entries, zero_bin, layout, scratch)
            n_bins = offsets[feature + 1] - offsets[feature]
            first_id = candidate_id(params, scratch.feature_ranks[index], MISSING_BIN)
            n_nonempty = scan_histogram(scratch, rows.bins, layout, 0, n_bins, first_id, count)
            count = keep_candidates(scratch, layout, n_nonempty, first_id, count)
        if count >= CANDIDATE_BATCH or index == feature_range.stop - 1:
            best, count = max(best, best_candidate(params, layout, scratch, count)), 0
    return SearchResult(best, 0)


@inline_function
def _keep_two_bins(
    bin_edges: BinEdges, node: Node, feature: int, entries: Int64Array, zero_bin: int
) -> int:
    """Apply `bin_of_side` for a random threshold to the entries, and return it of the zero bin."""
    low_bin, high_bin = MAX_BIN, MISSING_BIN
    if entries.size < node.stop - node.start:
        low_bin = high_bin = zero_bin
    for entry in entries:
        low_bin, high_bin = widen_range(low_bin, high_bin, bin_in(entry))
    threshold = random_bin_threshold(bin_edges, node, feature, low_bin, high_bin)
    for index, entry in enumerate(entries):
        side = bin_of_side(bin_in(entry), threshold, high_bin)
        entries[index] = entry_of(position_in(entry), side)
    return bin_of_side(zero_bin, threshold, high_bin)


@inline_function
def _build_histogram(
    rows: NodeRows, entries: Int64Array, zero_bin: int, layout: SumLayout, scratch: Scratch
) -> None:
    """Fill the histogram of a group's first member."""
    histograms, flags = scratch.histograms, scratch.nonempty_flags
    if layout.n_words == 1 or layout.has_wide_sums:  # every row adds to every word
        for word in range(layout.n_words):
            sums = scratch.wide_sums[word - 1] if word else scratch.packed_sums
            zeros_sum = scratch.node_sums[word]
            for entry in entries:
                row_sum = sums[uint64(position_in(entry))]
                histograms[word, 0, uint64(bin_in(entry))] += row_sum
                zeros_sum -= row_sum
                flag_bin(flags, rows.bins, 0, bin_in(entry))
            histograms[word, 0, zero_bin] += zeros_sum
    else:  # a row adds to the word of its class
        for word in range(layout.n_words):
            histograms[word, 0, zero_bin] = scratch.node_sums[word]
        for entry in entries:
            position = uint64(position_in(entry))
            histogram = histograms[scratch.row_words[position], 0]
            histogram[uint64(bin_in(entry))] += scratch.packed_sums[position]
            histogram[uint64(zero_bin)] -= scratch.packed_sums[position]
            flag_bin(flags, rows.bins, 0, bin_in(entry))
    if entries.size < rows.n_rows:
        flag_bin(flags, rows.bins, 0, zero_bin)
