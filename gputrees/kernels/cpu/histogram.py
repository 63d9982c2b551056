"""Split search by histogram, for all but the smallest nodes."""

from numba import uint64

from gputrees.kernels.compilation import inlined, separate
from gputrees.kernels.cpu import lanes
from gputrees.kernels.cpu.marks import bit_if_constant, list_occupied, mark
from gputrees.kernels.cpu.packing import Packing, best_candidate
from gputrees.kernels.cpu.scratch import GROUP, Rows, Scratch
from gputrees.kernels.layout import MISSING, Array, Task
from gputrees.kernels.rules.nodes import row_in
from gputrees.kernels.rules.splits import MISSING_RIGHT, NO_SPLIT, tag_of


@inlined
def search_histograms(
    task: Task, rows: Rows, packing: Packing, scratch: Scratch, n_features: int
) -> tuple[int, int]:
    """The best key among `scratch.features[:n_features]`, and the bits of the constant ones."""
    best, constant, first = NO_SPLIT, 0, 0
    while first < n_features and not scratch.stop[0]:
        remaining = n_features - first
        size = min(remaining, GROUP) - (remaining == GROUP + 1)  # no pass for a single feature
        features = scratch.features[first : first + size]
        if packing.n_words == 1 or packing.wide_sum:
            for word in range(packing.n_words):
                amounts = scratch.wide_sums if word else scratch.amounts
                _fill(rows, features, amounts, None, scratch.cells[word:], scratch.marks)
        else:
            _fill(rows, features, scratch.amounts, scratch.words, scratch.cells, scratch.marks)
        count = 0
        for member in range(size):
            feature = features[member]
            n_codes = task.bins.offsets[feature + 1] - task.bins.offsets[feature]
            n_occupied = list_occupied(rows.codes, member, n_codes, packing.n_words, scratch)
            constant |= bit_if_constant(feature, n_occupied == 1)
            tag = tag_of(task.settings, scratch.slots[first + member], 0)
            count = _add_candidates(member, n_occupied, tag, packing.n_words, scratch, count)
        best = max(best, best_candidate(task.settings, packing, scratch, count))
        first += size
    return best, constant


@separate
def _fill(
    rows: Rows, features: Array, amounts: Array, words: Array, cells: Array, marks: Array
) -> None:
    """Add the rows to the histograms of up to four features; with no `words`, to the first word."""
    size, codes = features.size, rows.codes
    columns = (
        features[0] * rows.feature_step,
        features[min(1, size - 1)] * rows.feature_step,
        features[min(2, size - 1)] * rows.feature_step,
        features[min(3, size - 1)] * rows.feature_step,
    )
    for position in range(rows.n_rows):
        row = row_in(rows.samples[position]) * rows.row_step
        amount = amounts[position]
        histograms = cells[0] if words is None else cells[words[position]]
        for member in range(GROUP):
            if member < size:
                code = codes[uint64(row + columns[member])]
                histograms[member, code] += amount
                mark(marks, codes, member, code)


@inlined
def _add_candidates(
    member: int, n_occupied: int, tag: int, n_words: int, scratch: Scratch, count: int
) -> int:
    """Append a candidate for each occupied code but the last, clearing the cells on the way."""
    occupied, tags = scratch.occupied[0], scratch.tags
    for start in range(0, n_occupied, lanes.WIDTH):
        lanes.store(tags, count + start, tag + (lanes.load(occupied, start) << 1))
    for word in range(n_words):
        cells, lefts, running = scratch.cells[word, member], scratch.lefts[word], 0
        for index in range(n_occupied):
            code = occupied[index]
            running += cells[code]
            cells[code] = 0
            lefts[uint64(count + index)] = running
    stop = count + n_occupied - 1
    if occupied[0] != MISSING or n_occupied < 3:
        return stop
    # The same cuts again, with the missing rows moved to the right.
    for word in range(n_words):
        lefts = scratch.lefts[word]
        for index in range(n_occupied - 2):
            source = uint64(count + 1 + index)
            lefts[uint64(stop + index)] = lefts[source] - lefts[count]
            tags[uint64(stop + index)] = tags[source] + MISSING_RIGHT
    return stop + n_occupied - 2
