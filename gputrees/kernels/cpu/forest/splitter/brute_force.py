"""Split search without a histogram: a feature in each lane, and a pass over the rows for a cut.

A small node tries each row's own code as the cut. An extra tree's node, of any size, tries one.
"""

from gputrees.kernels.cpu.forest.scratch import NodeRows, Scratch
from gputrees.kernels.cpu.forest.splitter.packed_sums import (
    SumLayout,
    amount_in_word,
    best_candidate,
)
from gputrees.kernels.cpu.forest.splitter.sparse import densify_bins, locate_rows
from gputrees.kernels.cpu.simd import vector
from gputrees.kernels.cpu.simd.vector import WIDTH
from gputrees.kernels.jit.decorators import inline_function, noinline_function
from gputrees.kernels.layout.bins import MAX_BIN, MISSING_BIN
from gputrees.kernels.layout.forest import ForestContext, Node, TreeParams
from gputrees.kernels.rules.forest_nodes import row_in
from gputrees.kernels.rules.primitives import ScalarOrVector, select
from gputrees.kernels.rules.random import random_bin_threshold, widen_range
from gputrees.kernels.rules.split_key import MISSING_RIGHT, NO_SPLIT, candidate_id


@inline_function
def find_split_brute_force(
    context: ForestContext,
    node: Node,
    rows: NodeRows,
    sum_layout: SumLayout,
    scratch: Scratch,
    members: range,
) -> tuple[int, int]:
    """The best key among `scratch.features[members]`, and the bits of the constant ones."""
    params = context.params
    best, constant_features = NO_SPLIT, vector.broadcast(0)
    located = params.random_splits and locate_rows(context.binned.nonzeros, rows, scratch.sparse)
    for first in range(members.start, members.stop, WIDTH):
        if scratch.stop[0]:
            break
        # Spare lanes repeat the first feature, and so its keys.
        inside = vector.iota() < members.stop - first
        features = select(inside, vector.load(scratch.features, first), scratch.features[first])
        slots = select(inside, vector.load(scratch.slots, first), scratch.slots[first])
        if located:
            least, most = densify_bins(context.binned.nonzeros, rows, features, scratch)
        else:
            least, most = _gather_bins(rows, features, scratch)
        constant_features |= select((least == most) & (features < 64), 1 << (features & 63), 0)
        has_missing = vector.bitmask(least == MISSING_BIN) != 0
        if params.random_splits:
            count = (1 + has_missing) * WIDTH
            cuts = _draw_cuts(context, node, rows, (features, most), scratch)
            for start in range(0, count, WIDTH):
                _sum_up_to(cuts, sum_layout, scratch, start)
                vector.store(scratch.tags, start, candidate_id(params, slots, cuts))
                cuts = vector.broadcast(MISSING_BIN)
        else:
            count = rows.n_rows * WIDTH
            _try_each_row(params, slots, sum_layout, scratch)
        if has_missing:
            _repeat_with_missing_right(
                candidate_id(params, slots, most), sum_layout, scratch, count
            )
            count *= 2
        best = max(best, best_candidate(params, sum_layout, scratch, count))
    return best, vector.reduce_or(constant_features)


@inline_function
def _gather_bins(
    rows: NodeRows, features: ScalarOrVector, scratch: Scratch
) -> tuple[ScalarOrVector, ScalarOrVector]:
    columns = features * rows.feature_step
    least, most = vector.broadcast(MAX_BIN), vector.broadcast(MISSING_BIN)
    for position in range(rows.n_rows):
        binned = vector.gather(rows.binned, row_in(rows.samples[position]) * rows.row_step, columns)
        vector.store(scratch.row_bins, position * WIDTH, binned)
        least, most = min(least, binned), max(most, binned)
    return least, most


@inline_function
def _try_each_row(
    params: TreeParams, slots: ScalarOrVector, sum_layout: SumLayout, scratch: Scratch
) -> None:
    """Four cuts a pass: short loops of uneven length are slow to leave."""
    row_bins = scratch.row_bins
    for word in range(sum_layout.n_words):
        for start in range(0, sum_layout.n_rows * WIDTH, 4 * WIDTH):
            starts = (start, start + WIDTH, start + 2 * WIDTH, start + 3 * WIDTH)
            cut_0, cut_1 = vector.load(row_bins, starts[0]), vector.load(row_bins, starts[1])
            cut_2, cut_3 = vector.load(row_bins, starts[2]), vector.load(row_bins, starts[3])
            left_0 = left_1 = left_2 = left_3 = vector.broadcast(0)
            for position in range(sum_layout.n_rows):
                binned = vector.load(row_bins, position * WIDTH)
                amount = amount_in_word(sum_layout, scratch, position, word)
                left_0 += select(binned <= cut_0, amount, 0)
                left_1 += select(binned <= cut_1, amount, 0)
                left_2 += select(binned <= cut_2, amount, 0)
                left_3 += select(binned <= cut_3, amount, 0)
            cuts, left_sums = (cut_0, cut_1, cut_2, cut_3), (left_0, left_1, left_2, left_3)
            for index in range(4):
                vector.store(scratch.left_sums[word], starts[index], left_sums[index])
                vector.store(scratch.tags, starts[index], candidate_id(params, slots, cuts[index]))


@noinline_function
def _draw_cuts(
    context: ForestContext,
    node: Node,
    rows: NodeRows,
    group: tuple[ScalarOrVector, ScalarOrVector],
    scratch: Scratch,
) -> ScalarOrVector:
    features, most = group
    least = most
    for position in range(rows.n_rows):
        binned = vector.load(scratch.row_bins, position * WIDTH)
        least, most = widen_range(least, most, binned)
    cuts = most
    for lane in range(WIDTH):
        feature = vector.at(features, lane)
        if lane and feature == vector.at(features, 0):
            break
        bin_split = random_bin_threshold(
            context.bin_edges, node, feature, vector.at(least, lane), vector.at(most, lane)
        )
        cuts = select(features == feature, bin_split, cuts)
    return cuts


@inline_function
def _sum_up_to(
    bin_split: ScalarOrVector, sum_layout: SumLayout, scratch: Scratch, candidate: int
) -> None:
    """Write the totals of the rows whose codes are at most `bin_split`."""
    for word in range(sum_layout.n_words):
        left = vector.broadcast(0)
        for position in range(sum_layout.n_rows):
            binned = vector.load(scratch.row_bins, position * WIDTH)
            left += select(
                binned <= bin_split, amount_in_word(sum_layout, scratch, position, word), 0
            )
        vector.store(scratch.left_sums[word], candidate, left)


@inline_function
def _repeat_with_missing_right(
    last_tags: ScalarOrVector, sum_layout: SumLayout, scratch: Scratch, count: int
) -> None:
    """Append the same cuts with the missing rows moved right, except those after every value."""
    _sum_up_to(vector.broadcast(MISSING_BIN), sum_layout, scratch, count)
    for word in range(sum_layout.n_words):
        left_sums = scratch.left_sums[word]
        missing = vector.load(left_sums, count)
        for start in range(0, count, WIDTH):
            tags = vector.load(scratch.tags, start)
            moved = select(tags < last_tags, vector.load(left_sums, start) - missing, 0)
            vector.store(left_sums, count + start, moved)
            vector.store(scratch.tags, count + start, tags + MISSING_RIGHT)
