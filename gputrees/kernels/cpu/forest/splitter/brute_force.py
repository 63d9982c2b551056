"""Split search without a histogram: a feature in each lane, and a pass over the rows for a cut.

A small node tries each row's own code as the cut. An extra tree's node, of any size, tries one.
"""

from gputrees.kernels.cpu.forest.scratch import Rows, Scratch
from gputrees.kernels.cpu.forest.splitter.packed_sums import Packing, amount_in_word, best_candidate
from gputrees.kernels.cpu.forest.splitter.sparse import locate_rows, spell_out_codes
from gputrees.kernels.cpu.simd import vector
from gputrees.kernels.cpu.simd.vector import WIDTH
from gputrees.kernels.jit.decorators import inlined, separate
from gputrees.kernels.layout.bins import MAX_CODE, MISSING
from gputrees.kernels.layout.forest import Node, Settings, Task
from gputrees.kernels.rules.forest_nodes import row_in
from gputrees.kernels.rules.primitives import Numbers, select
from gputrees.kernels.rules.random import draw_cut, widen_range
from gputrees.kernels.rules.split_key import MISSING_RIGHT, NO_SPLIT, tag_of


@inlined
def search_directly(
    task: Task, node: Node, rows: Rows, packing: Packing, scratch: Scratch, members: range
) -> tuple[int, int]:
    """The best key among `scratch.features[members]`, and the bits of the constant ones."""
    settings = task.settings
    best, constant = NO_SPLIT, vector.repeat(0)
    located = settings.random_cuts and locate_rows(task.codes.nonzeros, rows, scratch.sparse)
    for first in range(members.start, members.stop, WIDTH):
        if scratch.stop[0]:
            break
        # Spare lanes repeat the first feature, and so its keys.
        inside = vector.numbers() < members.stop - first
        features = select(inside, vector.load(scratch.features, first), scratch.features[first])
        slots = select(inside, vector.load(scratch.slots, first), scratch.slots[first])
        if located:
            least, most = spell_out_codes(task.codes.nonzeros, rows, features, scratch)
        else:
            least, most = _gather_codes(rows, features, scratch)
        constant |= select((least == most) & (features < 64), 1 << (features & 63), 0)
        has_missing = vector.bitmask(least == MISSING) != 0
        if settings.random_cuts:
            count = (1 + has_missing) * WIDTH
            cuts = _draw_cuts(task, node, rows, (features, most), scratch)
            for start in range(0, count, WIDTH):
                _sum_up_to(cuts, packing, scratch, start)
                vector.store(scratch.tags, start, tag_of(settings, slots, cuts))
                cuts = vector.repeat(MISSING)
        else:
            count = rows.n_rows * WIDTH
            _try_each_row(settings, slots, packing, scratch)
        if has_missing:
            _repeat_with_missing_right(tag_of(settings, slots, most), packing, scratch, count)
            count *= 2
        best = max(best, best_candidate(settings, packing, scratch, count))
    return best, vector.union(constant)


@inlined
def _gather_codes(rows: Rows, features: Numbers, scratch: Scratch) -> tuple[Numbers, Numbers]:
    columns = features * rows.feature_step
    least, most = vector.repeat(MAX_CODE), vector.repeat(MISSING)
    for position in range(rows.n_rows):
        codes = vector.gather(rows.codes, row_in(rows.samples[position]) * rows.row_step, columns)
        vector.store(scratch.row_codes, position * WIDTH, codes)
        least, most = min(least, codes), max(most, codes)
    return least, most


@inlined
def _try_each_row(settings: Settings, slots: Numbers, packing: Packing, scratch: Scratch) -> None:
    """Four cuts a pass: short loops of uneven length are slow to leave."""
    row_codes = scratch.row_codes
    for word in range(packing.n_words):
        for start in range(0, packing.n_rows * WIDTH, 4 * WIDTH):
            starts = (start, start + WIDTH, start + 2 * WIDTH, start + 3 * WIDTH)
            cut_0, cut_1 = vector.load(row_codes, starts[0]), vector.load(row_codes, starts[1])
            cut_2, cut_3 = vector.load(row_codes, starts[2]), vector.load(row_codes, starts[3])
            left_0 = left_1 = left_2 = left_3 = vector.repeat(0)
            for position in range(packing.n_rows):
                codes = vector.load(row_codes, position * WIDTH)
                amount = amount_in_word(packing, scratch, position, word)
                left_0 += select(codes <= cut_0, amount, 0)
                left_1 += select(codes <= cut_1, amount, 0)
                left_2 += select(codes <= cut_2, amount, 0)
                left_3 += select(codes <= cut_3, amount, 0)
            cuts, lefts = (cut_0, cut_1, cut_2, cut_3), (left_0, left_1, left_2, left_3)
            for index in range(4):
                vector.store(scratch.lefts[word], starts[index], lefts[index])
                vector.store(scratch.tags, starts[index], tag_of(settings, slots, cuts[index]))


@separate
def _draw_cuts(
    task: Task, node: Node, rows: Rows, group: tuple[Numbers, Numbers], scratch: Scratch
) -> Numbers:
    features, most = group
    least = most
    for position in range(rows.n_rows):
        codes = vector.load(scratch.row_codes, position * WIDTH)
        least, most = widen_range(least, most, codes)
    cuts = most
    for lane in range(WIDTH):
        feature = vector.at(features, lane)
        if lane and feature == vector.at(features, 0):
            break
        cut = draw_cut(task.bins, node, feature, vector.at(least, lane), vector.at(most, lane))
        cuts = select(features == feature, cut, cuts)
    return cuts


@inlined
def _sum_up_to(cut: Numbers, packing: Packing, scratch: Scratch, candidate: int) -> None:
    """Write the totals of the rows whose codes are at most `cut`."""
    for word in range(packing.n_words):
        left = vector.repeat(0)
        for position in range(packing.n_rows):
            codes = vector.load(scratch.row_codes, position * WIDTH)
            left += select(codes <= cut, amount_in_word(packing, scratch, position, word), 0)
        vector.store(scratch.lefts[word], candidate, left)


@inlined
def _repeat_with_missing_right(
    last_tags: Numbers, packing: Packing, scratch: Scratch, count: int
) -> None:
    """Append the same cuts with the missing rows moved right, except those after every value."""
    _sum_up_to(vector.repeat(MISSING), packing, scratch, count)
    for word in range(packing.n_words):
        lefts = scratch.lefts[word]
        missing = vector.load(lefts, count)
        for start in range(0, count, WIDTH):
            tags = vector.load(scratch.tags, start)
            moved = select(tags < last_tags, vector.load(lefts, start) - missing, 0)
            vector.store(lefts, count + start, moved)
            vector.store(scratch.tags, count + start, tags + MISSING_RIGHT)
