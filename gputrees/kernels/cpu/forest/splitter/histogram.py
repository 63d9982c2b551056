"""Split search by histogram, for all but the smallest nodes."""

from numba import uint64

from gputrees.kernels.cpu.forest.partition import fetch_ahead
from gputrees.kernels.cpu.forest.scratch import BYTE_CELLS, GROUP, RANKED, Rows, Scratch
from gputrees.kernels.cpu.forest.splitter.categorical import rank_histogram
from gputrees.kernels.cpu.forest.splitter.nonempty_bins import bit_if_constant, list_occupied, mark
from gputrees.kernels.cpu.forest.splitter.packed_sums import Packing, best_candidate
from gputrees.kernels.cpu.forest.splitter.sparse import fill_from_nonzeros, locate_rows
from gputrees.kernels.cpu.simd import vector
from gputrees.kernels.cpu.simd.set_bits import set_bits
from gputrees.kernels.jit.decorators import inlined, separate
from gputrees.kernels.layout.arrays import Array
from gputrees.kernels.layout.bins import MISSING
from gputrees.kernels.layout.forest import Node, Task
from gputrees.kernels.rules.categorical import MAX_RANK
from gputrees.kernels.rules.forest_nodes import row_in
from gputrees.kernels.rules.split_key import MISSING_RIGHT, NO_SPLIT, tag_of

Tallies = tuple[Array, Array]  # cells and marks


@inlined
def search_histograms(
    task: Task, node: Node, rows: Rows, packing: Packing, scratch: Scratch, members: range
) -> tuple[int, int]:
    """The best key among `scratch.features[members]`, and the bits of the constant ones."""
    best, constant, first = NO_SPLIT, 0, members.start
    located = locate_rows(task.codes.nonzeros, rows, scratch.sparse)
    while first < members.stop and not scratch.stop[0]:
        remaining = members.stop - first
        size = remaining // 2 if GROUP < remaining < 2 * GROUP else min(remaining, GROUP)
        features = scratch.features[first : first + size]
        if not (
            located and fill_from_nonzeros(task.codes.nonzeros, rows, features, packing, scratch)
        ):
            _fill_each_word(rows, features, packing, scratch)
        count = 0
        for member in range(size):
            feature = features[member]
            n_codes = task.bins.offsets[feature + 1] - task.bins.offsets[feature]
            if rows.kind == RANKED or rank_histogram(
                task.levels, task, node, (feature, member), packing, scratch
            ):
                n_codes = MAX_RANK + 1
            tag = tag_of(task.settings, scratch.slots[first + member], MISSING)
            mostly_occupied = rows.codes.itemsize == 1 and 2 * rows.n_rows > n_codes
            if mostly_occupied and packing.n_words == 1:
                n_occupied = _sweep(scratch.cells[0, member], n_codes, tag, scratch, count)
            else:
                n_occupied = list_occupied(rows.codes, member, n_codes, packing.n_words, scratch)
                _visit(member, n_occupied, tag, packing.n_words, scratch, count)
            constant |= bit_if_constant(feature, n_occupied == 1)
            count = _keep_cuts(n_occupied, tag, packing.n_words, scratch, count)
        best = max(best, best_candidate(task.settings, packing, scratch, count))
        first += size
    return best, constant


@inlined
def _fill_each_word(rows: Rows, features: Array, packing: Packing, scratch: Scratch) -> None:
    cells, marks, ahead = scratch.cells, scratch.marks, scratch.ahead
    if packing.n_words == 1 or packing.wide_sums:
        for word in range(packing.n_words):
            amounts = scratch.wide_sums[word - 1] if word else scratch.amounts
            _fill(rows, features, amounts, None, (cells[word:], marks), ahead)
    else:
        _fill(rows, features, scratch.amounts, scratch.words, (cells, marks), ahead)


@separate
def _fill(
    rows: Rows, features: Array, amounts: Array, words: Array, out: Tallies, ahead: int | None
) -> None:
    """Add the rows to the histograms of a group of features; with no `words`, to the first word."""
    # A loop for each size, with no test left inside it.
    if features.size == 5:
        _fill_group(rows, features, amounts, words, out, 5, ahead)
    elif features.size == 4:
        _fill_group(rows, features, amounts, words, out, 4, ahead)
    elif features.size == 3:
        _fill_group(rows, features, amounts, words, out, 3, ahead)
    elif features.size == 2:
        _fill_group(rows, features, amounts, words, out, 2, ahead)
    else:
        _fill_group(rows, features, amounts, words, out, 1, ahead)


@inlined
def _fill_group(
    rows: Rows,
    features: Array,
    amounts: Array,
    words: Array,
    out: Tallies,
    size: int,
    ahead: int | None,
) -> None:
    (cells, marks), codes, step = out, rows.codes, rows.feature_step
    columns = (
        features[0] * step,
        features[min(1, size - 1)] * step,
        features[min(2, size - 1)] * step,
        features[min(3, size - 1)] * step,
        features[min(4, size - 1)] * step,
    )
    # A constant stride spares a register for each feature.
    stride, flat_cells = BYTE_CELLS if codes.itemsize == 1 else cells.shape[2], vector.flat(cells)
    for position in range(rows.n_rows):
        row = row_in(rows.samples[position]) * rows.row_step
        amount = amounts[position]
        fetch_ahead(ahead, rows, position, features[0])
        first = 0 if words is None else words[position] * GROUP * stride
        for member in range(size):
            code = codes[uint64(row + columns[member])]
            flat_cells[uint64(first + member * stride + code)] += amount
            mark(marks, codes, member, code)


@inlined
def _sweep(cells: Array, n_codes: int, tag: int, scratch: Scratch, count: int) -> int:
    """As `list_occupied` and `_visit` together, in one pass, for cells of one word."""
    lefts, stop = scratch.lefts[0], count
    before, tags = vector.repeat(0), tag + (vector.numbers() << 1)
    for start in range(0, n_codes, vector.WIDTH):
        amounts = vector.load(cells, start)
        vector.store(cells, start, vector.repeat(0))
        occupied, running = vector.bitmask(amounts != 0), vector.running_total(amounts)
        vector.store(lefts, stop, vector.permute(before + running, set_bits(occupied)))
        vector.store(scratch.tags, stop, vector.permute(tags, set_bits(occupied)))
        stop += vector.count_bits(occupied)
        before, tags = before + vector.at(running, vector.WIDTH - 1), tags + 2 * vector.WIDTH
    return stop - count


@inlined
def _visit(
    member: int, n_occupied: int, tag: int, n_words: int, scratch: Scratch, count: int
) -> None:
    """Write a candidate for each occupied code after the first `count`, and clear its cells."""
    occupied, tags = scratch.occupied[0], scratch.tags
    for start in range(0, n_occupied, vector.WIDTH):
        vector.store(tags, count + start, tag + (vector.load(occupied, start) << 1))
    for word in range(n_words):
        cells, lefts, running = scratch.cells[word, member], scratch.lefts[word], 0
        for index in range(n_occupied):
            code = occupied[index]
            running += cells[code]
            cells[code] = 0
            lefts[uint64(count + index)] = running


@inlined
def _keep_cuts(n_occupied: int, tag: int, n_words: int, scratch: Scratch, count: int) -> int:
    """Keep all but the last of the candidates just written, and return the new count."""
    tags, stop = scratch.tags, count + n_occupied - 1
    if tags[count] != tag or n_occupied < 3:
        return stop
    # The same cuts again, with the missing rows moved to the right.
    for word in range(n_words):
        lefts = scratch.lefts[word]
        for index in range(n_occupied - 2):
            source = uint64(count + 1 + index)
            lefts[uint64(stop + index)] = lefts[source] - lefts[count]
            tags[uint64(stop + index)] = tags[source] + MISSING_RIGHT
    return stop + n_occupied - 2
