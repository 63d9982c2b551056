"""Split search by sorting: order the rows by code, and keep running totals as they move left.

Its cost follows the rows alone, where a histogram's follows codes x classes.
"""

from typing import NamedTuple

from numba import int64, uint64

from gputrees.kernels.cpu.forest.partition import bin_at
from gputrees.kernels.cpu.forest.scratch import NodeRows, Scratch
from gputrees.kernels.cpu.forest.splitter.nonempty_bins import bit_if_constant, list_occupied, mark
from gputrees.kernels.cpu.simd import vector
from gputrees.kernels.cpu.simd.vector import WIDTH
from gputrees.kernels.jit.decorators import inline_function, noinline_function
from gputrees.kernels.layout.arrays import Array
from gputrees.kernels.layout.bins import MAX_BIN, MISSING_BIN
from gputrees.kernels.layout.forest import ForestContext, Node, NodeStats, TreeParams
from gputrees.kernels.rules.criteria import class_score, class_term, node_scale
from gputrees.kernels.rules.forest_nodes import weight_in
from gputrees.kernels.rules.primitives import (
    ScalarOrVector,
    select,
    to_float32,
    to_float64,
    to_int64,
)
from gputrees.kernels.rules.random import random_bin_threshold, widen_range
from gputrees.kernels.rules.split_key import (
    MISSING_RIGHT,
    NO_SPLIT,
    candidate_id,
    sides_allowed,
    split_key,
)


class SplitCandidates(NamedTuple):
    """One feature's candidates, with the missing rows on one side."""

    order: Array  # the rows' positions, in the order in which they move left
    n_rows: int
    weights: Array  # [rows on the left]: their weight
    ends: Array  # [cut]: the rows on its left, and `n_skipped`
    n_skipped: int  # the missing rows, if they are on the right
    binned: Array  # [cut]
    scores: Array  # [cut]: the sum over the outputs so far
    n_cuts: int


@noinline_function
def find_split_sorted(
    context: ForestContext,
    node: Node,
    rows: NodeRows,
    stats: NodeStats,
    scratch: Scratch,
    members: range,
) -> tuple[int, int]:
    """The best key among `scratch.features[members]`, and the bits of the constant ones."""
    params, best, constant_features = context.params, NO_SPLIT, 0
    for member in members:
        if scratch.stop[0]:
            break
        n_occupied = sort_rows(context, node, rows, scratch.features[member], scratch)
        constant_features |= bit_if_constant(scratch.features[member], n_occupied == 1)
        for missing_right in range(count_sides(n_occupied, scratch)):
            cuts = list_cuts(rows, n_occupied, missing_right, scratch)
            add_class_scores(params.criterion, node_scale(params, stats), rows, cuts, scratch)
            best = max(best, best_split(params, cuts, scratch.slots[member]))
    return best, constant_features


@inline_function
def sort_rows(
    context: ForestContext, node: Node, rows: NodeRows, feature: int, scratch: Scratch
) -> int:
    """Fill `order`, `occupied[0]` and `ends` by a counting sort; return the number of codes."""
    binned, cells = scratch.row_bins, scratch.cells[0, 0]
    least, most = MAX_BIN, MISSING_BIN
    for position in range(rows.n_rows):
        bin_index = bin_at(rows, position, feature)
        binned[position] = bin_index
        least, most = widen_range(least, most, bin_index)
    if context.params.random_splits:  # leave one code on each side, so that only the cut is tried
        bin_split = random_bin_threshold(context.bin_edges, node, feature, least, most)
        for position in range(rows.n_rows):
            side = select(binned[position] <= bin_split, bin_split, most)
            binned[position] = select(binned[position] == MISSING_BIN, MISSING_BIN, side)
    if rows.n_rows <= 2 * WIDTH:
        return _sort_few(rows.n_rows, scratch)
    for position in range(rows.n_rows):
        cells[binned[position]] += 1
        mark(scratch.marks, rows.binned, 0, binned[position])
    n_occupied, start = list_occupied(rows.binned, 0, most + 1, 1, scratch), 0
    for index in range(n_occupied):
        cell = scratch.occupied[0, index]
        cells[cell], start = start, start + cells[cell]
        scratch.ends[index] = start
    for position in range(rows.n_rows):
        scratch.order[uint64(cells[binned[position]])] = position
        cells[binned[position]] += 1
    for index in range(n_occupied):
        cells[scratch.occupied[0, index]] = 0
    return n_occupied


@inline_function
def _sort_few(n_rows: int, scratch: Scratch) -> int:
    """Each row's place is the number of rows below it."""
    binned, positions = scratch.row_bins, vector.iota()
    first = select(positions < n_rows, (vector.load(binned, 0) << 4) | positions, 1 << 30)
    positions += WIDTH
    second = select(positions < n_rows, (vector.load(binned, WIDTH) << 4) | positions, 1 << 30)
    for position in range(n_rows):
        own = (int64(binned[position]) << 4) | position
        below = vector.bitmask(first < own) | (vector.bitmask(second < own) << WIDTH)
        scratch.order[uint64(vector.count_bits(below))] = position
    count, last = 0, -1
    for place in range(n_rows):
        bin_index = int64(binned[scratch.order[place]])
        count, last = count + (bin_index != last), bin_index
        scratch.occupied[0, uint64(count - 1)], scratch.ends[uint64(count - 1)] = (
            bin_index,
            place + 1,
        )
    return count


@inline_function
def count_sides(n_occupied: int, scratch: Scratch) -> int:
    """On how many sides the missing rows can be tried; none if the feature is constant."""
    return min(1 + (scratch.occupied[0, 0] == MISSING_BIN), n_occupied - 1)


@inline_function
def list_cuts(
    rows: NodeRows, n_occupied: int, missing_right: int, scratch: Scratch
) -> SplitCandidates:
    n_skipped = int64(scratch.ends[0]) if missing_right else 0
    for place in range(n_skipped):
        scratch.order[rows.n_rows + place] = scratch.order[place]
    order, weights, weight = scratch.order[n_skipped:], scratch.running[0], 0
    weights[0] = 0
    for place in range(rows.n_rows):
        weight += weight_in(rows.samples[order[place]])
        weights[place + 1] = weight
    n_cuts = n_occupied - 1 - missing_right
    for start in range(0, n_cuts, WIDTH):
        vector.store(scratch.scores, start, vector.broadcast(0.0))
    ends, binned = scratch.ends[missing_right:], scratch.occupied[0, missing_right:]
    return SplitCandidates(
        order, rows.n_rows, weights, ends, n_skipped, binned, scratch.scores, n_cuts
    )


@inline_function
def rows_left(cuts: SplitCandidates, start: int) -> ScalarOrVector:
    """Of eight cuts; 0 for lanes past the last."""
    inside = vector.iota() < cuts.n_cuts - start
    return select(inside, vector.load(cuts.ends, start) - cuts.n_skipped, 0)


@inline_function
def add_scores(cuts: SplitCandidates, start: int, scores: ScalarOrVector) -> None:
    vector.store(cuts.scores, start, vector.load(cuts.scores, start) + to_float64(scores))


@inline_function
def add_class_scores(
    criterion: int, scale: float, rows: NodeRows, cuts: SplitCandidates, scratch: Scratch
) -> None:
    left_sums, rights, totals = scratch.running[1], scratch.running[2], scratch.class_weights
    labels = scratch.row_bins  # the sort is done with them
    for place in range(cuts.n_rows):  # what each row's class weighs on the left before it moves
        label = uint64(to_int64(rows.targets[cuts.order[place]]))
        labels[place], left_sums[place + 1] = label, totals[label]
        totals[label] += cuts.weights[place + 1] - cuts.weights[place]
    for place in range(cuts.n_rows):  # and on the right
        rights[place + 1] = totals[labels[place]] - left_sums[place + 1]
    for place in range(cuts.n_rows):
        totals[labels[place]] = 0
    gained = lost = vector.broadcast(0)
    for start in range(1, cuts.n_rows + 1, WIDTH):
        weight = vector.load(cuts.weights, start) - vector.load(cuts.weights, start - 1)
        left, right = vector.load(left_sums, start), vector.load(rights, start)
        gains = class_term(criterion, left + weight, scale) - class_term(criterion, left, scale)
        losses = class_term(criterion, right, scale) - class_term(criterion, right - weight, scale)
        gained = vector.prefix_sum(gains) + vector.at(gained, WIDTH - 1)
        lost = vector.prefix_sum(losses) + vector.at(lost, WIDTH - 1)
        vector.store(left_sums, start, gained)
        vector.store(rights, start, lost)
    whole, all_terms = cuts.weights[cuts.n_rows], left_sums[cuts.n_rows]
    for start in range(0, cuts.n_cuts, WIDTH):
        n_left = rows_left(cuts, start)
        right_terms = all_terms - vector.gather(rights, 0, n_left)
        weight = vector.gather(cuts.weights, 0, n_left)
        add_scores(
            cuts,
            start,
            class_score(
                criterion,
                weight,
                whole,
                vector.gather(left_sums, 0, n_left),
                right_terms,
                all_terms,
                scale,
            ),
        )


@inline_function
def best_split(params: TreeParams, cuts: SplitCandidates, slot: int) -> int:
    best, whole = vector.broadcast(NO_SPLIT), cuts.weights[cuts.n_rows]
    for start in range(0, cuts.n_cuts, WIDTH):
        n_left, scores = rows_left(cuts, start), vector.load(cuts.scores, start)
        weight = vector.gather(cuts.weights, 0, n_left)
        allowed = sides_allowed(params, n_left, cuts.n_rows, weight, whole) & (scores >= 0.0)
        tags = candidate_id(params, slot, vector.load(cuts.binned, start))
        tags += MISSING_RIGHT if cuts.n_skipped else 0
        best = max(best, split_key(to_float32(scores), tags, allowed))
    return vector.reduce_max(best)
