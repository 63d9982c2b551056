"""Split search for many classes: sort the rows by code, and move them left one at a time.

Its cost follows the rows alone, where a histogram's follows codes x classes.
"""

from typing import NamedTuple

from numba import int64, uint64

from gputrees.kernels.compilation import inlined, separate
from gputrees.kernels.cpu.marks import bit_if_constant, list_occupied, mark
from gputrees.kernels.cpu.rows import code_at
from gputrees.kernels.cpu.scratch import Rows, Scratch
from gputrees.kernels.layout import MAX_CODE, MISSING, Node, Settings, Summary, Task
from gputrees.kernels.rules.draws import draw_cut, widen_range
from gputrees.kernels.rules.gains import class_score, class_term, node_scale
from gputrees.kernels.rules.nodes import row_in, sample_of, weight_in
from gputrees.kernels.rules.primitives import truncate
from gputrees.kernels.rules.splits import MISSING_RIGHT, NO_SPLIT, key_of, sides_allowed, tag_of


class _Whole(NamedTuple):
    n_rows: int
    weight: int
    terms: int
    scale: float


@separate
def search_sorted(
    task: Task, node: Node, rows: Rows, summary: Summary, scratch: Scratch, n_features: int
) -> tuple[int, int]:
    """The best key among `scratch.features[:n_features]`, and the bits of the constant ones."""
    settings, totals = task.settings, scratch.class_weights[0]
    scale, terms = node_scale(settings, summary), 0
    for position in range(rows.n_rows):
        label, weight = truncate(rows.targets[position]), weight_in(rows.samples[position])
        terms += _term_change(settings, totals[label], weight, scale)
        totals[label] += weight
    whole = _Whole(rows.n_rows, summary.weight, terms, scale)
    best, constant = NO_SPLIT, 0
    for index in range(n_features):
        if scratch.stop[0]:
            break
        feature = scratch.features[index]
        n_occupied = _sort_rows(task, node, rows, feature, scratch)
        constant |= bit_if_constant(feature, n_occupied == 1)
        tag = tag_of(settings, scratch.slots[index], 0)
        for missing_right in range(1 + (scratch.occupied[0, 0] == MISSING)):
            codes = range(missing_right, n_occupied - 1)
            best = max(best, _scan(settings, whole, codes, tag, scratch))
        for position in range(n_occupied):
            scratch.cells[0, 0, scratch.occupied[0, position]] = 0
    for position in range(rows.n_rows):
        totals[truncate(rows.targets[position])] = 0
    return best, constant


@inlined
def _term_change(settings: Settings, weight: int, change: int, scale: float) -> int:
    criterion = settings.criterion
    return class_term(criterion, weight + change, scale) - class_term(criterion, weight, scale)


@inlined
def _sort_rows(task: Task, node: Node, rows: Rows, feature: int, scratch: Scratch) -> int:
    """A counting sort of (label, weight) into `amounts`; `cells` keeps where each code ends."""
    codes, cells = scratch.row_codes, scratch.cells[0, 0]
    least, most = MAX_CODE, MISSING
    for position in range(rows.n_rows):
        code = code_at(rows, position, feature)
        codes[position] = code
        least, most = widen_range(least, most, code)
    if task.settings.random_cuts:  # leave one code on each side, so that only the cut is tried
        cut = draw_cut(task.bins, node, feature, least, most)
        for position in range(rows.n_rows):
            if codes[position] != MISSING:
                codes[position] = cut if codes[position] <= cut else most
    for position in range(rows.n_rows):
        cells[codes[position]] += 1
        mark(scratch.marks, rows.codes, 0, codes[position])
    n_occupied, start = list_occupied(rows.codes, 0, most + 1, 1, scratch), 0
    for index in range(n_occupied):
        cell = scratch.occupied[0, index]
        cells[cell], start = start, start + cells[cell]
    for position in range(rows.n_rows):
        label, weight = truncate(rows.targets[position]), weight_in(rows.samples[position])
        scratch.amounts[uint64(cells[codes[position]])] = sample_of(label, weight)
        cells[codes[position]] += 1
    return n_occupied


@inlined
def _scan(settings: Settings, whole: _Whole, indices: range, tag: int, scratch: Scratch) -> int:
    """Try the occupied codes at `indices`; starting from 1 leaves the missing rows on the right."""
    totals, lefts = scratch.class_weights[0], scratch.class_weights[1]
    start = scratch.cells[0, 0, MISSING] if indices.start else 0
    tag += MISSING_RIGHT if indices.start else 0
    position, left_weight, left_terms, right_terms, best = start, 0, 0, whole.terms, NO_SPLIT
    for index in indices:
        code = int64(scratch.occupied[0, index])
        while position < scratch.cells[0, 0, code]:
            label, weight = row_in(scratch.amounts[position]), weight_in(scratch.amounts[position])
            left_terms += _term_change(settings, lefts[label], weight, whole.scale)
            right_terms += _term_change(
                settings, totals[label] - lefts[label], -weight, whole.scale
            )
            lefts[label] += weight
            left_weight += weight
            position += 1
        terms = (left_terms, right_terms, whole.terms)
        score = class_score(settings.criterion, left_weight, whole.weight, terms, whole.scale)
        allowed = sides_allowed(settings, position - start, whole.n_rows, left_weight, whole.weight)
        best = max(best, key_of(score, tag + 2 * code, allowed))
    for moved in range(start, position):
        lefts[row_in(scratch.amounts[moved])] = 0
    return best
