"""Split search by histogram, for all but the smallest nodes."""

from numba import uint64

from gputrees.kernels.cpu.forest.partition import fetch_ahead
from gputrees.kernels.cpu.forest.scratch import BYTE_CELLS, GROUP, RANKED, NodeRows, Scratch
from gputrees.kernels.cpu.forest.splitter.categorical import rank_histogram
from gputrees.kernels.cpu.forest.splitter.nonempty_bins import bit_if_constant, list_occupied, mark
from gputrees.kernels.cpu.forest.splitter.packed_sums import SumLayout, best_candidate
from gputrees.kernels.cpu.forest.splitter.sparse import fill_from_nonzeros, locate_rows
from gputrees.kernels.cpu.simd import vector
from gputrees.kernels.cpu.simd.set_bits import set_bits
from gputrees.kernels.jit.decorators import inline_function, noinline_function
from gputrees.kernels.layout.arrays import Array
from gputrees.kernels.layout.bins import MISSING_BIN
from gputrees.kernels.layout.forest import ForestContext, Node
from gputrees.kernels.rules.categorical import MAX_RANK
from gputrees.kernels.rules.forest_nodes import row_in
from gputrees.kernels.rules.split_key import MISSING_RIGHT, NO_SPLIT, candidate_id

Tallies = tuple[Array, Array]  # cells and marks


@inline_function
def find_split_histogram(
    context: ForestContext,
    node: Node,
    rows: NodeRows,
    sum_layout: SumLayout,
    scratch: Scratch,
    members: range,
) -> tuple[int, int]:
    """The best key among `scratch.features[members]`, and the bits of the constant ones."""
    best, constant_features, first = NO_SPLIT, 0, members.start
    located = locate_rows(context.binned.nonzeros, rows, scratch.sparse)
    while first < members.stop and not scratch.stop[0]:
        remaining = members.stop - first
        size = remaining // 2 if GROUP < remaining < 2 * GROUP else min(remaining, GROUP)
        features = scratch.features[first : first + size]
        if not (
            located
            and fill_from_nonzeros(context.binned.nonzeros, rows, features, sum_layout, scratch)
        ):
            _fill_each_word(rows, features, sum_layout, scratch)
        count = 0
        for member in range(size):
            feature = features[member]
            n_bins = context.bin_edges.offsets[feature + 1] - context.bin_edges.offsets[feature]
            if rows.kind == RANKED or rank_histogram(
                context.categories, context, node, (feature, member), sum_layout, scratch
            ):
                n_bins = MAX_RANK + 1
            tag = candidate_id(context.params, scratch.slots[first + member], MISSING_BIN)
            mostly_occupied = rows.binned.itemsize == 1 and 2 * rows.n_rows > n_bins
            if mostly_occupied and sum_layout.n_words == 1:
                n_occupied = _sweep(scratch.cells[0, member], n_bins, tag, scratch, count)
            else:
                n_occupied = list_occupied(rows.binned, member, n_bins, sum_layout.n_words, scratch)
                _visit(member, n_occupied, tag, sum_layout.n_words, scratch, count)
            constant_features |= bit_if_constant(feature, n_occupied == 1)
            count = _keep_cuts(n_occupied, tag, sum_layout.n_words, scratch, count)
        best = max(best, best_candidate(context.params, sum_layout, scratch, count))
        first += size
    return best, constant_features


@inline_function
def _fill_each_word(
    rows: NodeRows, features: Array, sum_layout: SumLayout, scratch: Scratch
) -> None:
    cells, marks, ahead = scratch.cells, scratch.marks, scratch.ahead
    if sum_layout.n_words == 1 or sum_layout.wide_sums:
        for word in range(sum_layout.n_words):
            amounts = scratch.wide_sums[word - 1] if word else scratch.amounts
            _fill(rows, features, amounts, None, (cells[word:], marks), ahead)
    else:
        _fill(rows, features, scratch.amounts, scratch.words, (cells, marks), ahead)


@noinline_function
def _fill(
    rows: NodeRows, features: Array, amounts: Array, words: Array, out: Tallies, ahead: int | None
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


@inline_function
def _fill_group(
    rows: NodeRows,
    features: Array,
    amounts: Array,
    words: Array,
    out: Tallies,
    size: int,
    ahead: int | None,
) -> None:
    (cells, marks), binned, step = out, rows.binned, rows.feature_step
    columns = (
        features[0] * step,
        features[min(1, size - 1)] * step,
        features[min(2, size - 1)] * step,
        features[min(3, size - 1)] * step,
        features[min(4, size - 1)] * step,
    )
    # A constant stride spares a register for each feature.
    stride, flat_cells = BYTE_CELLS if binned.itemsize == 1 else cells.shape[2], vector.flat(cells)
    for position in range(rows.n_rows):
        row = row_in(rows.samples[position]) * rows.row_step
        amount = amounts[position]
        fetch_ahead(ahead, rows, position, features[0])
        first = 0 if words is None else words[position] * GROUP * stride
        for member in range(size):
            bin_index = binned[uint64(row + columns[member])]
            flat_cells[uint64(first + member * stride + bin_index)] += amount
            mark(marks, binned, member, bin_index)


@inline_function
def _sweep(cells: Array, n_bins: int, tag: int, scratch: Scratch, count: int) -> int:
    """As `list_occupied` and `_visit` together, in one pass, for cells of one word."""
    left_sums, stop = scratch.left_sums[0], count
    before, tags = vector.broadcast(0), tag + (vector.iota() << 1)
    for start in range(0, n_bins, vector.WIDTH):
        amounts = vector.load(cells, start)
        vector.store(cells, start, vector.broadcast(0))
        occupied, running = vector.bitmask(amounts != 0), vector.prefix_sum(amounts)
        vector.store(left_sums, stop, vector.permute(before + running, set_bits(occupied)))
        vector.store(scratch.tags, stop, vector.permute(tags, set_bits(occupied)))
        stop += vector.count_bits(occupied)
        before, tags = before + vector.at(running, vector.WIDTH - 1), tags + 2 * vector.WIDTH
    return stop - count


@inline_function
def _visit(
    member: int, n_occupied: int, tag: int, n_words: int, scratch: Scratch, count: int
) -> None:
    """Write a candidate for each occupied code after the first `count`, and clear its cells."""
    occupied, tags = scratch.occupied[0], scratch.tags
    for start in range(0, n_occupied, vector.WIDTH):
        vector.store(tags, count + start, tag + (vector.load(occupied, start) << 1))
    for word in range(n_words):
        cells, left_sums, running = scratch.cells[word, member], scratch.left_sums[word], 0
        for index in range(n_occupied):
            bin_index = occupied[index]
            running += cells[bin_index]
            cells[bin_index] = 0
            left_sums[uint64(count + index)] = running


@inline_function
def _keep_cuts(n_occupied: int, tag: int, n_words: int, scratch: Scratch, count: int) -> int:
    """Keep all but the last of the candidates just written, and return the new count."""
    tags, stop = scratch.tags, count + n_occupied - 1
    if tags[count] != tag or n_occupied < 3:
        return stop
    # The same cuts again, with the missing rows moved to the right.
    for word in range(n_words):
        left_sums = scratch.left_sums[word]
        for index in range(n_occupied - 2):
            source = uint64(count + 1 + index)
            left_sums[uint64(stop + index)] = left_sums[source] - left_sums[count]
            tags[uint64(stop + index)] = tags[source] + MISSING_RIGHT
    return stop + n_occupied - 2
