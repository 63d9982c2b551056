"""Split search without a histogram: a feature in each lane, and a pass over the rows for a cut.

A small node tries each row's own code as the cut. An extra tree's node, of any size, tries one.
"""

from gputrees.kernels.compilation import inlined, separate
from gputrees.kernels.cpu import lanes
from gputrees.kernels.cpu.lanes import WIDTH
from gputrees.kernels.cpu.nonzeros import locate_rows, spell_out_codes
from gputrees.kernels.cpu.packing import Packing, amount_in_word, best_candidate
from gputrees.kernels.cpu.scratch import Rows, Scratch
from gputrees.kernels.layout import MAX_CODE, MISSING, Node, Settings, Task
from gputrees.kernels.rules.draws import draw_cut, widen_range
from gputrees.kernels.rules.nodes import row_in
from gputrees.kernels.rules.primitives import Numbers, select
from gputrees.kernels.rules.splits import MISSING_RIGHT, NO_SPLIT, tag_of


@inlined
def search_directly(
    task: Task, node: Node, rows: Rows, packing: Packing, scratch: Scratch, members: range
) -> tuple[int, int]:
    """The best key among `scratch.features[members]`, and the bits of the constant ones."""
    settings = task.settings
    best, constant = NO_SPLIT, lanes.repeat(0)
    located = settings.random_cuts and locate_rows(task.codes.nonzeros, rows, scratch.sparse)
    for first in range(members.start, members.stop, WIDTH):
        if scratch.stop[0]:
            break
        # Spare lanes repeat the first feature, and so its keys.
        inside = lanes.numbers() < members.stop - first
        features = select(inside, lanes.load(scratch.features, first), scratch.features[first])
        slots = select(inside, lanes.load(scratch.slots, first), scratch.slots[first])
        if located:
            least, most = spell_out_codes(task.codes.nonzeros, rows, features, scratch)
        else:
            least, most = _gather_codes(rows, features, scratch)
        constant |= select((least == most) & (features < 64), 1 << (features & 63), 0)
        has_missing = lanes.bitmask(least == MISSING) != 0
        if settings.random_cuts:
            count = (1 + has_missing) * WIDTH
            cuts = _draw_cuts(task, node, rows, (features, most), scratch)
            for start in range(0, count, WIDTH):
                _sum_up_to(cuts, packing, scratch, start)
                lanes.store(scratch.tags, start, tag_of(settings, slots, cuts))
                cuts = lanes.repeat(MISSING)
        else:
            count = rows.n_rows * WIDTH
            _try_each_row(settings, slots, packing, scratch)
        if has_missing:
            _repeat_with_missing_right(tag_of(settings, slots, most), packing, scratch, count)
            count *= 2
        best = max(best, best_candidate(settings, packing, scratch, count))
    return best, lanes.union(constant)


@inlined
def _gather_codes(rows: Rows, features: Numbers, scratch: Scratch) -> tuple[Numbers, Numbers]:
    columns = features * rows.feature_step
    least, most = lanes.repeat(MAX_CODE), lanes.repeat(MISSING)
    for position in range(rows.n_rows):
        codes = lanes.gather(rows.codes, row_in(rows.samples[position]) * rows.row_step, columns)
        lanes.store(scratch.row_codes, position * WIDTH, codes)
        least, most = min(least, codes), max(most, codes)
    return least, most


@inlined
def _try_each_row(settings: Settings, slots: Numbers, packing: Packing, scratch: Scratch) -> None:
    """Four cuts a pass: short loops of uneven length are slow to leave."""
    row_codes = scratch.row_codes
    for word in range(packing.n_words):
        for start in range(0, packing.n_rows * WIDTH, 4 * WIDTH):
            starts = (start, start + WIDTH, start + 2 * WIDTH, start + 3 * WIDTH)
            cut_0, cut_1 = lanes.load(row_codes, starts[0]), lanes.load(row_codes, starts[1])
            cut_2, cut_3 = lanes.load(row_codes, starts[2]), lanes.load(row_codes, starts[3])
            left_0 = left_1 = left_2 = left_3 = lanes.repeat(0)
            for position in range(packing.n_rows):
                codes = lanes.load(row_codes, position * WIDTH)
                amount = amount_in_word(packing, scratch, position, word)
                left_0 += select(codes <= cut_0, amount, 0)
                left_1 += select(codes <= cut_1, amount, 0)
                left_2 += select(codes <= cut_2, amount, 0)
                left_3 += select(codes <= cut_3, amount, 0)
            cuts, lefts = (cut_0, cut_1, cut_2, cut_3), (left_0, left_1, left_2, left_3)
            for index in range(4):
                lanes.store(scratch.lefts[word], starts[index], lefts[index])
                lanes.store(scratch.tags, starts[index], tag_of(settings, slots, cuts[index]))


@separate
def _draw_cuts(
    task: Task, node: Node, rows: Rows, group: tuple[Numbers, Numbers], scratch: Scratch
) -> Numbers:
    features, most = group
    least = most
    for position in range(rows.n_rows):
        codes = lanes.load(scratch.row_codes, position * WIDTH)
        least, most = widen_range(least, most, codes)
    cuts = most
    for lane in range(WIDTH):
        feature = lanes.at(features, lane)
        if lane and feature == lanes.at(features, 0):
            break
        cut = draw_cut(task.bins, node, feature, lanes.at(least, lane), lanes.at(most, lane))
        cuts = select(features == feature, cut, cuts)
    return cuts


@inlined
def _sum_up_to(cut: Numbers, packing: Packing, scratch: Scratch, candidate: int) -> None:
    """Write the totals of the rows whose codes are at most `cut`."""
    for word in range(packing.n_words):
        left = lanes.repeat(0)
        for position in range(packing.n_rows):
            codes = lanes.load(scratch.row_codes, position * WIDTH)
            left += select(codes <= cut, amount_in_word(packing, scratch, position, word), 0)
        lanes.store(scratch.lefts[word], candidate, left)


@inlined
def _repeat_with_missing_right(
    last_tags: Numbers, packing: Packing, scratch: Scratch, count: int
) -> None:
    """Append the same cuts with the missing rows moved right, except those after every value."""
    _sum_up_to(lanes.repeat(MISSING), packing, scratch, count)
    for word in range(packing.n_words):
        lefts = scratch.lefts[word]
        missing = lanes.load(lefts, count)
        for start in range(0, count, WIDTH):
            tags = lanes.load(scratch.tags, start)
            moved = select(tags < last_tags, lanes.load(lefts, start) - missing, 0)
            lanes.store(lefts, count + start, moved)
            lanes.store(scratch.tags, count + start, tags + MISSING_RIGHT)
