"""Split search by sorting, as in scikit-learn: order the rows by bin, and move them left in turn.

Its cost follows the rows alone, where a histogram's follows bins x classes.
"""

from typing import NamedTuple

from numba import int64, uint64

from gputrees.kernels.cpu.forest.node_rows import NodeContext, NodeRows, bin_at
from gputrees.kernels.cpu.forest.scratch import BINS, LEFT, RIGHT, WEIGHTS, Scratch
from gputrees.kernels.cpu.forest.splitter.nonempty_bins import flag_bin, list_nonempty_bins
from gputrees.kernels.cpu.forest.splitter.result import SearchResult, bit_if_constant
from gputrees.kernels.cpu.forest.splitter.stored_values import (
    bin_in,
    find_entries,
    position_in,
    reads_stored_values,
)
from gputrees.kernels.cpu.forest.workspace import ForestWorkspace
from gputrees.kernels.cpu.simd import vector
from gputrees.kernels.cpu.simd.vector import WIDTH, Vector
from gputrees.kernels.jit.decorators import inline_function, noinline_function
from gputrees.kernels.layout.arrays import Float64Array, Int64Array, UInt16Array, UInt32Array
from gputrees.kernels.layout.bins import MAX_BIN, MISSING_BIN, SparseBinnedMatrix
from gputrees.kernels.layout.forest import ForestContext, TreeParams
from gputrees.kernels.rules.criteria import class_score, class_term, node_scale, quantize
from gputrees.kernels.rules.forest_nodes import weight_in
from gputrees.kernels.rules.primitives import select, to_float32, to_float64, to_int64
from gputrees.kernels.rules.random import bin_of_side, random_bin_threshold, widen_range
from gputrees.kernels.rules.split_key import (
    MISSING_RIGHT,
    NO_SPLIT,
    candidate_id,
    sides_allowed,
    split_key,
)


class SplitCandidates(NamedTuple):
    """One feature's candidates, with the missing rows on one side."""

    positions: UInt32Array  # of the rows, in the order in which they move left
    n_rows: int
    left_weights: Int64Array  # [rows on the left]
    ends: UInt32Array  # [candidate]: the rows on its left, plus `n_missing_right`
    n_missing_right: int
    bin_thresholds: UInt16Array  # [candidate]
    scores: Float64Array  # [candidate]: the sum over the outputs so far
    n_candidates: int


@noinline_function
def find_split_sorted(
    context: ForestContext, workspace: ForestWorkspace, current: NodeContext, feature_range: range
) -> SearchResult:
    """The best split by Gini or entropy among `scratch.features[feature_range]`."""
    (_, rows, stats), params, scratch = current, context.params, workspace.scratch
    best, constant_features, scale = NO_SPLIT, 0, node_scale(params, stats)
    for index in feature_range:
        if scratch.stop[0]:
            break
        n_nonempty = sort_rows(context, workspace, current, index)
        constant_features |= bit_if_constant(scratch.features[index], n_nonempty == 1)
        for missing_right in range(count_missing_sides(scratch, n_nonempty)):
            candidates = list_candidates(scratch, rows, n_nonempty, missing_right)
            add_class_scores(params.criterion, scale, rows, candidates, scratch)
            best = max(best, best_split(params, candidates, scratch.feature_ranks[index]))
    return SearchResult(best, constant_features)


@inline_function
def sort_rows(
    context: ForestContext, workspace: ForestWorkspace, current: NodeContext, index: int
) -> int:
    """Sort the rows by `scratch.features[index]`, and return the number of distinct bins.

    Unless that is 1, this fills `sorted_positions`, `nonempty_bins[BINS]` and `bin_ends`.
    """
    (node, rows, _), scratch = current, workspace.scratch
    row_bins, feature = scratch.row_bins, scratch.features[index]
    if not _gather_bins(context.binned.sparse, workspace, rows, index):
        return 1
    low_bin, high_bin = MAX_BIN, MISSING_BIN
    for position in range(rows.n_rows):
        low_bin, high_bin = widen_range(low_bin, high_bin, int64(row_bins[uint64(position)]))
    if context.params.random_splits:
        threshold = random_bin_threshold(context.bin_edges, node, feature, low_bin, high_bin)
        for position in range(rows.n_rows):
            row_bins[position] = bin_of_side(row_bins[position], threshold, high_bin)
    return _counting_sort(scratch, rows, high_bin + 1)


@inline_function
def _gather_bins(
    sparse: SparseBinnedMatrix | None, workspace: ForestWorkspace, rows: NodeRows, index: int
) -> bool:
    """Fill `row_bins[position]`, or return False if the node has only zeros in the feature."""
    row_bins, feature = workspace.scratch.row_bins, workspace.scratch.features[index]
    if sparse is None or not reads_stored_values(sparse, rows):
        for position in range(rows.n_rows):
            row_bins[position] = bin_at(rows, position, feature)
        return True
    found = find_entries(sparse, workspace.sparse, index, feature)
    entries = workspace.sparse.entries[found.start : found.stop]
    if not entries.size:
        return False
    for position in range(rows.n_rows):
        row_bins[position] = sparse.zero_bins[feature]
    for entry in entries:
        row_bins[uint64(position_in(entry))] = bin_in(entry)
    return True


@inline_function
def _counting_sort(scratch: Scratch, rows: NodeRows, n_bins: int) -> int:
    row_bins, cursors = scratch.row_bins, scratch.histograms[0, 0]
    for position in range(rows.n_rows):
        cursors[row_bins[position]] += 1
        flag_bin(scratch.nonempty_flags, rows.bins, 0, row_bins[position])
    n_nonempty, start = list_nonempty_bins(scratch, rows.bins, 0, n_bins, 1), 0
    for index in range(n_nonempty):
        bin_index = scratch.nonempty_bins[BINS, index]
        cursors[bin_index], start = start, start + cursors[bin_index]
        scratch.bin_ends[index] = start
    for position in range(rows.n_rows):
        scratch.sorted_positions[uint64(cursors[row_bins[position]])] = position
        cursors[row_bins[position]] += 1
    for index in range(n_nonempty):
        cursors[scratch.nonempty_bins[BINS, index]] = 0
    return n_nonempty


@inline_function
def count_missing_sides(scratch: Scratch, n_nonempty: int) -> int:
    """On how many sides to try the missing rows of a sorted feature; none if it is constant."""
    has_missing = scratch.nonempty_bins[BINS, 0] == MISSING_BIN
    return min(2 if has_missing else 1, n_nonempty - 1)


@inline_function
def list_candidates(
    scratch: Scratch, rows: NodeRows, n_nonempty: int, missing_right: int
) -> SplitCandidates:
    """A sorted feature's candidates, with scores of 0. `missing_right` is 0 or 1."""
    n_missing_right = int64(scratch.bin_ends[0]) if missing_right else 0
    for place in range(n_missing_right):  # from the front to the back
        scratch.sorted_positions[rows.n_rows + place] = scratch.sorted_positions[place]
    positions = scratch.sorted_positions[n_missing_right:]
    left_weights, weight = scratch.prefix_sums[WEIGHTS], 0
    left_weights[0] = 0
    for place in range(rows.n_rows):
        weight += weight_in(rows.samples[positions[place]])
        left_weights[place + 1] = weight
    count = n_nonempty - 1 - missing_right
    for start in range(0, count, WIDTH):
        vector.store(scratch.scores, start, vector.broadcast(0.0))
    ends, thresholds = scratch.bin_ends[missing_right:], scratch.nonempty_bins[BINS, missing_right:]
    return SplitCandidates(
        positions,
        rows.n_rows,
        left_weights,
        ends,
        n_missing_right,
        thresholds,
        scratch.scores,
        count,
    )


@inline_function
def rows_left(candidates: SplitCandidates, start: int) -> Vector:
    """The rows on the left of eight candidates; 0 for lanes past the last."""
    inside = vector.iota() < candidates.n_candidates - start
    return select(inside, vector.load(candidates.ends, start) - candidates.n_missing_right, 0)


@inline_function
def add_scores(candidates: SplitCandidates, start: int, scores: Vector) -> None:
    """Add one output's float32 scores to those of eight candidates."""
    total = vector.load(candidates.scores, start) + to_float64(scores)
    vector.store(candidates.scores, start, total)


@inline_function
def sum_targets(
    rows: NodeRows, candidates: SplitCandidates, low: float, scale: float, out: Int64Array
) -> int:
    """Write the weighted sum of quantized targets to `out[rows on the left]`; return the last."""
    total = 0
    for place in range(candidates.n_rows):
        position = candidates.positions[place]
        total += quantize(rows.targets[position], low, scale) * weight_in(rows.samples[position])
        out[place + 1] = total
    return total


@inline_function
def add_class_scores(
    criterion: int, scale: float, rows: NodeRows, candidates: SplitCandidates, scratch: Scratch
) -> None:
    """Add the candidates' scores by Gini or entropy, in time that does not follow the classes.

    A row that moves left changes only its class's term on each side.
    """
    n_rows, left_weights = candidates.n_rows, candidates.left_weights
    class_weights, labels = scratch.class_weights, scratch.row_bins  # the sort is done with those
    left, right = scratch.prefix_sums[LEFT], scratch.prefix_sums[RIGHT]

    # What each row's class weighs on the left, and on the right, just before the row moves.
    for place in range(n_rows):
        label = uint64(to_int64(rows.targets[candidates.positions[place]]))
        labels[place], left[place + 1] = label, class_weights[label]
        class_weights[label] += left_weights[place + 1] - left_weights[place]
    for place in range(n_rows):
        right[place + 1] = class_weights[labels[place]] - left[place + 1]
    for place in range(n_rows):
        class_weights[labels[place]] = 0

    # In their place: the terms that the left has gained, and the right lost, once it has moved.
    gained = lost = vector.broadcast(0)
    for start in range(1, n_rows + 1, WIDTH):
        weight = vector.load(left_weights, start) - vector.load(left_weights, start - 1)
        on_left, on_right = vector.load(left, start), vector.load(right, start)
        gain = class_term(criterion, on_left + weight, scale)
        gain = gain - class_term(criterion, on_left, scale)
        loss = class_term(criterion, on_right, scale)
        loss = loss - class_term(criterion, on_right - weight, scale)
        gained = vector.prefix_sum(gain) + vector.at(gained, WIDTH - 1)
        lost = vector.prefix_sum(loss) + vector.at(lost, WIDTH - 1)
        vector.store(left, start, gained)
        vector.store(right, start, lost)

    node_weight, all_terms = left_weights[n_rows], left[n_rows]
    for start in range(0, candidates.n_candidates, WIDTH):
        n_left = rows_left(candidates, start)
        left_weight = vector.gather(left_weights, 0, n_left)
        left_terms = vector.gather(left, 0, n_left)
        right_terms = all_terms - vector.gather(right, 0, n_left)
        scores = class_score(
            criterion, left_weight, node_weight, left_terms, right_terms, all_terms, scale
        )
        add_scores(candidates, start, scores)


@inline_function
def best_split(params: TreeParams, candidates: SplitCandidates, feature_rank: int) -> int:
    """The greatest split key among scored candidates."""
    best, n_rows = vector.broadcast(NO_SPLIT), candidates.n_rows
    node_weight = candidates.left_weights[n_rows]
    for start in range(0, candidates.n_candidates, WIDTH):
        n_left, scores = rows_left(candidates, start), vector.load(candidates.scores, start)
        left_weight = vector.gather(candidates.left_weights, 0, n_left)
        allowed = sides_allowed(params, n_left, n_rows, left_weight, node_weight) & (scores >= 0.0)
        ids = candidate_id(params, feature_rank, vector.load(candidates.bin_thresholds, start))
        ids += MISSING_RIGHT if candidates.n_missing_right else 0
        best = max(best, split_key(to_float32(scores), ids, allowed))
    return vector.reduce_max(best)
