"""Split search without a histogram: a feature in each lane, and a pass over the rows a threshold.

A small node tries each row's bin as the threshold. An extra tree's node, of any size, tries one
random threshold. Up to four features are repeated across the lanes, with other thresholds in each.
"""

from numba import int64

from gputrees.kernels.cpu.forest.node_rows import NodeContext, NodeRows
from gputrees.kernels.cpu.forest.scratch import CANDIDATE_BATCH, Scratch
from gputrees.kernels.cpu.forest.splitter.packed_sums import SumLayout, row_sums_in_word
from gputrees.kernels.cpu.forest.splitter.result import SearchResult
from gputrees.kernels.cpu.forest.splitter.scoring import best_candidate
from gputrees.kernels.cpu.simd import vector
from gputrees.kernels.cpu.simd.vector import WIDTH, Vector
from gputrees.kernels.jit.decorators import inline_function, noinline_function
from gputrees.kernels.layout.arrays import Int64Array, UInt32Array
from gputrees.kernels.layout.bins import MAX_BIN, MISSING_BIN, BinEdges
from gputrees.kernels.layout.forest import Node, TreeParams
from gputrees.kernels.rules.forest_nodes import row_in
from gputrees.kernels.rules.primitives import select
from gputrees.kernels.rules.random import random_bin_threshold, widen_range
from gputrees.kernels.rules.split_key import MISSING_RIGHT, NO_SPLIT, candidate_id

_PART_BITS = 26  # a narrow lane holds the sum of so many bits of up to 64 rows


@inline_function
def find_split_brute_force(
    params: TreeParams,
    bin_edges: BinEdges,
    scratch: Scratch,
    current: NodeContext,
    layout: SumLayout,
    feature_range: range,
) -> SearchResult:
    """The best split among `scratch.features[feature_range]`."""
    node, rows, _ = current
    best, constant_features, count = NO_SPLIT, vector.broadcast(0), 0
    for first in range(feature_range.start, feature_range.stop, WIDTH):
        if scratch.stop[0]:
            break
        last = feature_range.stop - first - 1
        repeat_bits = (last < 4) + (last < 2) + (last < 1)  # log2 of the copies of each feature
        members = min(vector.iota_narrow() & ((WIDTH >> repeat_bits) - 1), last)
        features = vector.permute(vector.load_narrow(scratch.features, first), members)
        ranks = vector.permute(vector.load_narrow(scratch.feature_ranks, first), members)
        first_ids = candidate_id(params, ranks, MISSING_BIN)
        low, high = _gather_bins(rows, features, scratch.row_bins)
        is_constant = (low == high) & (features < 64)
        constant_features |= select(is_constant, 1 << vector.widen(features & 63), 0)
        has_missing = vector.bitmask(low == MISSING_BIN) != 0

        if params.random_splits:
            if has_missing:
                low = _least_other_bins(rows.n_rows, high, scratch.row_bins)
            thresholds = _random_thresholds(bin_edges, node, features, low, high)
            stop = _add_candidates(thresholds, first_ids, layout, scratch, count)
            if has_missing:  # the missing values alone
                thresholds = vector.broadcast_narrow(MISSING_BIN)
                stop = _add_candidates(thresholds, first_ids, layout, scratch, stop)
        else:
            stop = _try_each_row(repeat_bits, first_ids, layout, scratch, count)
        if has_missing:
            stop = _repeat_with_missing_right(first_ids, high, layout, scratch, range(count, stop))
        count = stop
        if count >= CANDIDATE_BATCH or last < WIDTH:
            best, count = max(best, best_candidate(params, layout, scratch, count)), 0
    return SearchResult(best, vector.reduce_or(constant_features))


@noinline_function
def _gather_bins(rows: NodeRows, features: Vector, row_bins: UInt32Array) -> tuple[Vector, Vector]:
    """Fill `row_bins[position, lane]`, and return each lane's least and greatest bin."""
    feature_starts = vector.widen(features) * (rows.feature_step & 0xFFFFFFFF)
    low = vector.broadcast_narrow(MAX_BIN)
    high = vector.broadcast_narrow(MISSING_BIN)
    for position in range(rows.n_rows):
        row_start = row_in(rows.samples[position]) * rows.row_step
        bins = vector.narrow(vector.gather(rows.bins, row_start, feature_starts))
        vector.store(row_bins, position * WIDTH, bins)
        low, high = min(low, bins), max(high, bins)
    return low, high


@inline_function
def _try_each_row(
    repeat_bits: int, first_ids: Vector, layout: SumLayout, scratch: Scratch, count: int
) -> int:
    """Append a candidate for each row and feature to the first `count`, and return their number."""
    # The copies of a feature take successive rows. Any that are left over repeat an earlier one.
    copies = vector.iota_narrow() >> (3 - repeat_bits)
    bins, size = vector.load_narrow(scratch.row_bins, 0), 0
    for position in range(layout.n_rows):
        is_taken = copies == position & ((1 << repeat_bits) - 1)
        bins = select(is_taken, vector.load_narrow(scratch.row_bins, position * WIDTH), bins)
        size = (position >> repeat_bits) * WIDTH
        vector.store(scratch.thresholds, size, bins)
        vector.store(scratch.candidate_ids, count + size, first_ids + (bins << 1))
    size += WIDTH
    # A word is summed in narrow lanes: whole if its total fits one, or else a part at a time.
    for word in range(layout.n_words):
        shift, is_last = 0, False
        while not is_last:
            is_last = scratch.node_sums[word] >> shift <= 0xFFFFFFFF
            mask = 0xFFFFFFFF if is_last else (1 << _PART_BITS) - 1
            for start in range(0, layout.n_rows, WIDTH):
                parts = (row_sums_in_word(layout, scratch, start, word) >> shift) & mask
                vector.store(scratch.row_parts, start, parts)
            _sum_part(layout.n_rows, size, shift, scratch, scratch.left_sums[word], count)
            shift += _PART_BITS
    return count + size


@inline_function
def _sum_part(
    n_rows: int, size: int, shift: int, scratch: Scratch, left_sums: Int64Array, count: int
) -> None:
    """Sum `row_parts` up to each of `size` thresholds, four vectors of them in a pass."""
    for start in range(0, size, 4 * WIDTH):
        thresholds = (
            vector.load_narrow(scratch.thresholds, start),
            vector.load_narrow(scratch.thresholds, start + WIDTH),
            vector.load_narrow(scratch.thresholds, start + 2 * WIDTH),
            vector.load_narrow(scratch.thresholds, start + 3 * WIDTH),
        )
        left_0 = left_1 = left_2 = left_3 = vector.broadcast_narrow(0)
        for position in range(n_rows):
            bins = vector.load_narrow(scratch.row_bins, position * WIDTH)
            part = vector.broadcast_narrow(scratch.row_parts[position])
            left_0 += select(bins > thresholds[0], 0, part)
            left_1 += select(bins > thresholds[1], 0, part)
            left_2 += select(bins > thresholds[2], 0, part)
            left_3 += select(bins > thresholds[3], 0, part)
        parts = (left_0, left_1, left_2, left_3)
        for index in range(4):
            candidate, sums = count + start + index * WIDTH, vector.widen(parts[index])
            if shift:
                sums = (sums << shift) + vector.load(left_sums, candidate)
            vector.store(left_sums, candidate, sums)


@noinline_function
def _least_other_bins(n_rows: int, high: Vector, row_bins: UInt32Array) -> Vector:
    """Each lane's least bin but MISSING_BIN."""
    low = high
    for position in range(n_rows):
        low, high = widen_range(low, high, vector.load_narrow(row_bins, position * WIDTH))
    return low


@noinline_function
def _random_thresholds(
    bin_edges: BinEdges, node: Node, features: Vector, low: Vector, high: Vector
) -> Vector:
    thresholds = high
    for lane in range(WIDTH):
        feature = vector.at(features, lane)
        if lane and (feature == vector.at(features, 0) or feature == vector.at(features, lane - 1)):
            break  # the features are repeated from here on
        low_bin, high_bin = int64(vector.at(low, lane)), int64(vector.at(high, lane))
        threshold = random_bin_threshold(bin_edges, node, feature, low_bin, high_bin)
        thresholds = select(features == feature, threshold, thresholds)
    return thresholds


@noinline_function
def _add_candidates(
    thresholds: Vector, first_ids: Vector, layout: SumLayout, scratch: Scratch, count: int
) -> int:
    """Append a candidate for each lane to the first `count`, and return their number."""
    for word in range(layout.n_words):
        left = vector.broadcast(0)
        for start in range(0, layout.n_rows, WIDTH):
            row_sums = row_sums_in_word(layout, scratch, start, word)  # 0 past the last row
            for lane in range(WIDTH):
                bins = vector.load_narrow(scratch.row_bins, (start + lane) * WIDTH)
                left += select(bins > thresholds, 0, vector.at(row_sums, lane))
        vector.store(scratch.left_sums[word], count, left)
    vector.store(scratch.candidate_ids, count, first_ids + (thresholds << 1))
    return count + WIDTH


@noinline_function
def _repeat_with_missing_right(
    first_ids: Vector, high: Vector, layout: SumLayout, scratch: Scratch, candidates: range
) -> int:
    """Append the last `candidates` again, with missing values on the right; return the new count.

    A threshold of `high` would leave missing values alone there, and gets an empty left side.
    """
    size, last_ids = candidates.stop - candidates.start, first_ids + (high << 1)
    _add_candidates(
        vector.broadcast_narrow(MISSING_BIN), first_ids, layout, scratch, candidates.stop
    )
    for word in range(layout.n_words):
        left_sums = scratch.left_sums[word]
        missing = vector.load(left_sums, candidates.stop)
        for start in range(candidates.start, candidates.stop, WIDTH):
            ids = vector.load_narrow(scratch.candidate_ids, start)
            moved = select(ids < last_ids, vector.load(left_sums, start) - missing, 0)
            vector.store(left_sums, size + start, moved)
            vector.store(scratch.candidate_ids, size + start, ids + MISSING_RIGHT)
    return candidates.stop + size
