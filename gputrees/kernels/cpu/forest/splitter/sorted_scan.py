"""Split search by sorting: order the rows by code, and keep running totals as they move left.

Its cost follows the rows alone, where a histogram's follows codes x classes.
"""

from typing import NamedTuple

from numba import int64, uint64

from gputrees.kernels.cpu.forest.partition import code_at
from gputrees.kernels.cpu.forest.scratch import Rows, Scratch
from gputrees.kernels.cpu.forest.splitter.nonempty_bins import bit_if_constant, list_occupied, mark
from gputrees.kernels.cpu.simd import vector
from gputrees.kernels.cpu.simd.vector import WIDTH
from gputrees.kernels.jit.decorators import inlined, separate
from gputrees.kernels.layout.arrays import Array
from gputrees.kernels.layout.bins import MAX_CODE, MISSING
from gputrees.kernels.layout.forest import Node, Settings, Summary, Task
from gputrees.kernels.rules.criteria import class_score, class_term, node_scale
from gputrees.kernels.rules.forest_nodes import weight_in
from gputrees.kernels.rules.primitives import Numbers, narrow, select, truncate, widen
from gputrees.kernels.rules.random import draw_cut, widen_range
from gputrees.kernels.rules.split_key import MISSING_RIGHT, NO_SPLIT, key_of, sides_allowed, tag_of


class Cuts(NamedTuple):
    """One feature's candidates, with the missing rows on one side."""

    order: Array  # the rows' positions, in the order in which they move left
    n_rows: int
    weights: Array  # [rows on the left]: their weight
    ends: Array  # [cut]: the rows on its left, and `n_skipped`
    n_skipped: int  # the missing rows, if they are on the right
    codes: Array  # [cut]
    scores: Array  # [cut]: the sum over the outputs so far
    n_cuts: int


@separate
def search_sorted(
    task: Task, node: Node, rows: Rows, summary: Summary, scratch: Scratch, members: range
) -> tuple[int, int]:
    """The best key among `scratch.features[members]`, and the bits of the constant ones."""
    settings, best, constant = task.settings, NO_SPLIT, 0
    for member in members:
        if scratch.stop[0]:
            break
        n_occupied = sort_rows(task, node, rows, scratch.features[member], scratch)
        constant |= bit_if_constant(scratch.features[member], n_occupied == 1)
        for missing_right in range(count_sides(n_occupied, scratch)):
            cuts = list_cuts(rows, n_occupied, missing_right, scratch)
            add_class_scores(settings.criterion, node_scale(settings, summary), rows, cuts, scratch)
            best = max(best, best_cut(settings, cuts, scratch.slots[member]))
    return best, constant


@inlined
def sort_rows(task: Task, node: Node, rows: Rows, feature: int, scratch: Scratch) -> int:
    """Fill `order`, `occupied[0]` and `ends` by a counting sort; return the number of codes."""
    codes, cells = scratch.row_codes, scratch.cells[0, 0]
    least, most = MAX_CODE, MISSING
    for position in range(rows.n_rows):
        code = code_at(rows, position, feature)
        codes[position] = code
        least, most = widen_range(least, most, code)
    if task.settings.random_cuts:  # leave one code on each side, so that only the cut is tried
        cut = draw_cut(task.bins, node, feature, least, most)
        for position in range(rows.n_rows):
            side = select(codes[position] <= cut, cut, most)
            codes[position] = select(codes[position] == MISSING, MISSING, side)
    if rows.n_rows <= 2 * WIDTH:
        return _sort_few(rows.n_rows, scratch)
    for position in range(rows.n_rows):
        cells[codes[position]] += 1
        mark(scratch.marks, rows.codes, 0, codes[position])
    n_occupied, start = list_occupied(rows.codes, 0, most + 1, 1, scratch), 0
    for index in range(n_occupied):
        cell = scratch.occupied[0, index]
        cells[cell], start = start, start + cells[cell]
        scratch.ends[index] = start
    for position in range(rows.n_rows):
        scratch.order[uint64(cells[codes[position]])] = position
        cells[codes[position]] += 1
    for index in range(n_occupied):
        cells[scratch.occupied[0, index]] = 0
    return n_occupied


@inlined
def _sort_few(n_rows: int, scratch: Scratch) -> int:
    """Each row's place is the number of rows below it."""
    codes, positions = scratch.row_codes, vector.numbers()
    first = select(positions < n_rows, (vector.load(codes, 0) << 4) | positions, 1 << 30)
    positions += WIDTH
    second = select(positions < n_rows, (vector.load(codes, WIDTH) << 4) | positions, 1 << 30)
    for position in range(n_rows):
        own = (int64(codes[position]) << 4) | position
        below = vector.bitmask(first < own) | (vector.bitmask(second < own) << WIDTH)
        scratch.order[uint64(vector.count_bits(below))] = position
    count, last = 0, -1
    for place in range(n_rows):
        code = int64(codes[scratch.order[place]])
        count, last = count + (code != last), code
        scratch.occupied[0, uint64(count - 1)], scratch.ends[uint64(count - 1)] = code, place + 1
    return count


@inlined
def count_sides(n_occupied: int, scratch: Scratch) -> int:
    """On how many sides the missing rows can be tried; none if the feature is constant."""
    return min(1 + (scratch.occupied[0, 0] == MISSING), n_occupied - 1)


@inlined
def list_cuts(rows: Rows, n_occupied: int, missing_right: int, scratch: Scratch) -> Cuts:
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
        vector.store(scratch.scores, start, vector.repeat(0.0))
    ends, codes = scratch.ends[missing_right:], scratch.occupied[0, missing_right:]
    return Cuts(order, rows.n_rows, weights, ends, n_skipped, codes, scratch.scores, n_cuts)


@inlined
def rows_left(cuts: Cuts, start: int) -> Numbers:
    """Of eight cuts; 0 for lanes past the last."""
    inside = vector.numbers() < cuts.n_cuts - start
    return select(inside, vector.load(cuts.ends, start) - cuts.n_skipped, 0)


@inlined
def add_scores(cuts: Cuts, start: int, scores: Numbers) -> None:
    vector.store(cuts.scores, start, vector.load(cuts.scores, start) + widen(scores))


@inlined
def add_class_scores(
    criterion: int, scale: float, rows: Rows, cuts: Cuts, scratch: Scratch
) -> None:
    lefts, rights, totals = scratch.running[1], scratch.running[2], scratch.class_weights
    labels = scratch.row_codes  # the sort is done with them
    for place in range(cuts.n_rows):  # what each row's class weighs on the left before it moves
        label = uint64(truncate(rows.targets[cuts.order[place]]))
        labels[place], lefts[place + 1] = label, totals[label]
        totals[label] += cuts.weights[place + 1] - cuts.weights[place]
    for place in range(cuts.n_rows):  # and on the right
        rights[place + 1] = totals[labels[place]] - lefts[place + 1]
    for place in range(cuts.n_rows):
        totals[labels[place]] = 0
    gained = lost = vector.repeat(0)
    for start in range(1, cuts.n_rows + 1, WIDTH):
        weight = vector.load(cuts.weights, start) - vector.load(cuts.weights, start - 1)
        left, right = vector.load(lefts, start), vector.load(rights, start)
        gains = class_term(criterion, left + weight, scale) - class_term(criterion, left, scale)
        losses = class_term(criterion, right, scale) - class_term(criterion, right - weight, scale)
        gained = vector.running_total(gains) + vector.at(gained, WIDTH - 1)
        lost = vector.running_total(losses) + vector.at(lost, WIDTH - 1)
        vector.store(lefts, start, gained)
        vector.store(rights, start, lost)
    whole, all_terms = cuts.weights[cuts.n_rows], lefts[cuts.n_rows]
    for start in range(0, cuts.n_cuts, WIDTH):
        n_left = rows_left(cuts, start)
        right_terms = all_terms - vector.gather(rights, 0, n_left)
        terms = (vector.gather(lefts, 0, n_left), right_terms, all_terms)
        weight = vector.gather(cuts.weights, 0, n_left)
        add_scores(cuts, start, class_score(criterion, weight, whole, terms, scale))


@inlined
def best_cut(settings: Settings, cuts: Cuts, slot: int) -> int:
    best, whole = vector.repeat(NO_SPLIT), cuts.weights[cuts.n_rows]
    for start in range(0, cuts.n_cuts, WIDTH):
        n_left, scores = rows_left(cuts, start), vector.load(cuts.scores, start)
        weight = vector.gather(cuts.weights, 0, n_left)
        allowed = sides_allowed(settings, n_left, cuts.n_rows, weight, whole) & (scores >= 0.0)
        tags = tag_of(settings, slot, vector.load(cuts.codes, start))
        tags += MISSING_RIGHT if cuts.n_skipped else 0
        best = max(best, key_of(narrow(scores), tags, allowed))
    return vector.greatest(best)
