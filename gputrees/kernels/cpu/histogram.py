"""Split search by histogram, for all but the smallest nodes."""

import numpy as np

from gputrees.kernels.compilation import inlined
from gputrees.kernels.cpu.marks import bit_if_constant, list_marked, mark
from gputrees.kernels.cpu.packing import Packing, best_candidate
from gputrees.kernels.cpu.scratch import GROUP, Rows, Scratch, code_space
from gputrees.kernels.layout import MISSING, Array, Task
from gputrees.kernels.rules.nodes import row_in
from gputrees.kernels.rules.splits import MISSING_RIGHT, NO_SPLIT, tag_of


@inlined
def search_histograms(
    task: Task, rows: Rows, packing: Packing, scratch: Scratch, n_features: int
) -> tuple[int, int]:
    """The best key among `scratch.features[:n_features]`, and the bits of the constant ones."""
    best, constant, space = NO_SPLIT, 0, code_space(task)
    first = 0
    while first < n_features and not scratch.stop[0]:
        remaining = n_features - first
        size = min(remaining, GROUP) - (remaining == GROUP + 1)  # no pass for a single feature
        features = scratch.features[first : first + size]
        if packing.n_words == 1:
            _fill(rows, features, scratch.amounts, scratch, (space, 1, 0))
        else:
            for layer in range(1 + packing.wide_sum):
                amounts = scratch.wide_sums if layer else scratch.amounts
                _fill(rows, features, amounts, scratch, (space, packing.n_words, layer))
        count = 0
        for member in range(size):
            feature = features[member]
            n_codes = task.bins.offsets[feature + 1] - task.bins.offsets[feature]
            marks = scratch.marks[2 * member * space :]
            n_occupied = list_marked(marks, rows, space, n_codes, scratch)
            constant |= bit_if_constant(feature, n_occupied == 1)
            cells = scratch.cells[member * space * packing.n_words :]
            tag = tag_of(task.settings, scratch.slots[first + member], 0)
            count = _add_candidates(cells, n_occupied, tag, packing.n_words, scratch, count)
        best = max(best, best_candidate(task.settings, packing, scratch, count))
        first += size
    return best, constant


@inlined
def _fill(
    rows: Rows, features: Array, amounts: Array, scratch: Scratch, shape: tuple[int, int, int]
) -> None:
    space, n_words, layer = shape
    size = features.size
    columns = (
        features[0] * rows.feature_step,
        features[min(1, size - 1)] * rows.feature_step,
        features[min(2, size - 1)] * rows.feature_step,
        features[min(3, size - 1)] * rows.feature_step,
    )
    for position in range(rows.n_rows):
        row = row_in(rows.samples[position]) * rows.row_step
        amount = amounts[position]
        word = layer + scratch.words[position] if n_words > 1 else 0
        for member in range(GROUP):
            if member < size:
                code = np.int64(rows.codes[np.uint64(row + columns[member])])
                scratch.cells[np.uint64((member * space + code) * n_words + word)] += amount
                mark(scratch.marks[2 * member * space :], rows, space, code)


@inlined
def _add_candidates(
    cells: Array, n_occupied: int, tag: int, n_words: int, scratch: Scratch, count: int
) -> int:
    """Append a candidate for each occupied code but the last, clearing the cells on the way."""
    occupied, tags = scratch.occupied, scratch.tags
    for word in range(n_words):
        lefts, running = scratch.lefts[word], 0
        for index in range(n_occupied):
            code = np.int64(occupied[index])
            cell = np.uint64(code * n_words + word)
            running += cells[cell]
            cells[cell] = 0
            lefts[np.uint64(count + index)] = running
            tags[np.uint64(count + index)] = tag + 2 * code
    stop = count + n_occupied - 1
    if occupied[0] != MISSING or n_occupied < 3:
        return stop
    # The same cuts again, with the missing rows moved to the right.
    for word in range(n_words):
        lefts = scratch.lefts[word]
        for index in range(n_occupied - 2):
            source = np.uint64(count + 1 + index)
            lefts[np.uint64(stop + index)] = lefts[source] - lefts[count]
            tags[np.uint64(stop + index)] = tags[source] + MISSING_RIGHT
    return stop + n_occupied - 2
