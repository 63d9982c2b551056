"""Reading a large node's codes from a sparse table's stored cells, which are far fewer."""

from numba import int64, uint64

from gputrees.kernels.cpu.forest.scratch import COLUMN, TABLE, NodeRows, Scratch, SparseScratch
from gputrees.kernels.cpu.forest.splitter.nonempty_bins import mark
from gputrees.kernels.cpu.forest.splitter.packed_sums import SumLayout
from gputrees.kernels.cpu.simd import vector
from gputrees.kernels.jit.decorators import inline_function, noinline_function
from gputrees.kernels.layout.arrays import Array
from gputrees.kernels.layout.bins import CscBins
from gputrees.kernels.rules.forest_nodes import row_in
from gputrees.kernels.rules.primitives import ScalarOrVector

_CELLS_PER_ROW = 8  # stored cells that cost as much to visit as one row of a wide table


@inline_function
def _repays(nonzeros: CscBins, rows: NodeRows, n_cells: int, n_features: int) -> bool:
    return rows.kind == TABLE and n_cells < _CELLS_PER_ROW * rows.n_rows * n_features


@inline_function
def locate_rows(nonzeros: CscBins | None, rows: NodeRows, scratch: SparseScratch) -> bool:
    """Note the position of each of the node's rows, if the stored cells are worth using."""
    if nonzeros is None:
        return False
    if not _repays(nonzeros, rows, nonzeros.rows.size, nonzeros.zero_bins.size):
        return False
    # Each node's positions start past the last one's, so none has to be cleared.
    first = scratch.window[1]
    scratch.window[0], scratch.window[1] = first, first + rows.n_rows
    for position in range(rows.n_rows):
        scratch.positions[uint64(row_in(rows.samples[position]))] = first + position
    return True


@inline_function
def fill_from_nonzeros(
    nonzeros: CscBins | None,
    rows: NodeRows,
    features: Array,
    sum_layout: SumLayout,
    scratch: Scratch,
) -> bool:
    """Fill the histograms of a group of features, unless they have too many stored cells."""
    if nonzeros is None:
        return False
    n_cells = 0
    for feature in features:
        n_cells += nonzeros.starts[feature + 1] - nonzeros.starts[feature]
    if not _repays(nonzeros, rows, n_cells, features.size):
        return False
    for member in range(features.size):
        feature = features[member]
        count = _list_cells(nonzeros, feature, scratch.sparse)
        zero = int64(nonzeros.zero_bins[feature])
        for word in range(sum_layout.n_words):
            scratch.cells[word, member, zero] = scratch.totals[word]
        if count < rows.n_rows:
            mark(scratch.marks, rows.binned, member, zero)
        _move_from_zero(scratch.sparse.cells[:count], rows, (member, zero), sum_layout, scratch)
    return True


@inline_function
def densify_bins(
    nonzeros: CscBins | None, rows: NodeRows, features: ScalarOrVector, scratch: Scratch
) -> tuple[ScalarOrVector, ScalarOrVector]:
    """Write `row_bins`, and return the least and the greatest in each lane."""
    if nonzeros is None:
        return features, features
    zeros = vector.gather(nonzeros.zero_bins, 0, features)
    for position in range(rows.n_rows):
        vector.store(scratch.row_bins, position * vector.WIDTH, zeros)
    for lane in range(vector.WIDTH):
        count = _list_cells(nonzeros, vector.at(features, lane), scratch.sparse)
        for entry in scratch.sparse.cells[:count]:
            scratch.row_bins[uint64((entry >> 16) * vector.WIDTH + lane)] = entry & 0xFFFF
    least = most = vector.load(scratch.row_bins, 0)
    for position in range(1, rows.n_rows):
        binned = vector.load(scratch.row_bins, position * vector.WIDTH)
        least, most = min(least, binned), max(most, binned)
    return least, most


@noinline_function
def _list_cells(nonzeros: CscBins, feature: int, scratch: SparseScratch) -> int:
    """Write position << 16 | code for each stored cell that is in the node."""
    first, count = scratch.window[0], 0
    for cell in range(nonzeros.starts[feature], nonzeros.starts[feature + 1]):
        position = scratch.positions[nonzeros.rows[uint64(cell)]] - first
        scratch.cells[uint64(count)] = (position << 16) | nonzeros.binned[uint64(cell)]
        count += position >= 0
    return count


@inline_function
def _move_from_zero(
    listed: Array, rows: NodeRows, place: tuple[int, int], sum_layout: SumLayout, scratch: Scratch
) -> None:
    member, zero = place
    by_class = sum_layout.n_words > 1 and not sum_layout.wide_sums
    for word in range(1 if by_class else sum_layout.n_words):
        amounts = scratch.wide_sums[word - 1] if word else scratch.amounts
        for entry in listed:
            position, bin_index = uint64(entry >> 16), entry & 0xFFFF
            cells = scratch.cells[uint64(scratch.words[position] if by_class else word), member]
            cells[uint64(bin_index)] += amounts[position]
            cells[uint64(zero)] -= amounts[position]
            mark(scratch.marks, rows.binned, member, bin_index)


@inline_function
def column_rows(
    nonzeros: CscBins | None, rows: NodeRows, feature: int, scratch: SparseScratch
) -> NodeRows:
    """The rows with one feature's codes close together; in the table, each has a cache line."""
    if nonzeros is None:
        return rows
    cells = range(nonzeros.starts[feature], nonzeros.starts[feature + 1])
    if not _repays(nonzeros, rows, len(cells), 1):
        return rows
    for position in range(rows.n_rows):
        scratch.column[uint64(row_in(rows.samples[position]))] = nonzeros.zero_bins[feature]
    for cell in cells:
        scratch.column[nonzeros.rows[uint64(cell)]] = nonzeros.binned[uint64(cell)]
    return NodeRows(rows.samples, rows.targets, rows.n_rows, scratch.column, 1, 0, COLUMN)
