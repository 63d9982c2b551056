"""Reading a large node's codes from a sparse table's stored cells, which are far fewer."""

from numba import int64, uint64

from gputrees.kernels.cpu.forest.scratch import COLUMN, TABLE, Rows, Scratch, SparseScratch
from gputrees.kernels.cpu.forest.splitter.nonempty_bins import mark
from gputrees.kernels.cpu.forest.splitter.packed_sums import Packing
from gputrees.kernels.cpu.simd import vector
from gputrees.kernels.jit.decorators import inlined, separate
from gputrees.kernels.layout.arrays import Array
from gputrees.kernels.layout.bins import Nonzeros
from gputrees.kernels.rules.forest_nodes import row_in
from gputrees.kernels.rules.primitives import Numbers

_CELLS_PER_ROW = 8  # stored cells that cost as much to visit as one row of a wide table


@inlined
def _repays(nonzeros: Nonzeros, rows: Rows, n_cells: int, n_features: int) -> bool:
    return rows.kind == TABLE and n_cells < _CELLS_PER_ROW * rows.n_rows * n_features


@inlined
def locate_rows(nonzeros: Nonzeros | None, rows: Rows, scratch: SparseScratch) -> bool:
    """Note the position of each of the node's rows, if the stored cells are worth using."""
    if nonzeros is None:
        return False
    if not _repays(nonzeros, rows, nonzeros.rows.size, nonzeros.zero_codes.size):
        return False
    # Each node's positions start past the last one's, so none has to be cleared.
    first = scratch.window[1]
    scratch.window[0], scratch.window[1] = first, first + rows.n_rows
    for position in range(rows.n_rows):
        scratch.positions[uint64(row_in(rows.samples[position]))] = first + position
    return True


@inlined
def fill_from_nonzeros(
    nonzeros: Nonzeros | None, rows: Rows, features: Array, packing: Packing, scratch: Scratch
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
        zero = int64(nonzeros.zero_codes[feature])
        for word in range(packing.n_words):
            scratch.cells[word, member, zero] = scratch.totals[word]
        if count < rows.n_rows:
            mark(scratch.marks, rows.codes, member, zero)
        _move_from_zero(scratch.sparse.cells[:count], rows, (member, zero), packing, scratch)
    return True


@inlined
def spell_out_codes(
    nonzeros: Nonzeros | None, rows: Rows, features: Numbers, scratch: Scratch
) -> tuple[Numbers, Numbers]:
    """Write `row_codes`, and return the least and the greatest in each lane."""
    if nonzeros is None:
        return features, features
    zeros = vector.gather(nonzeros.zero_codes, 0, features)
    for position in range(rows.n_rows):
        vector.store(scratch.row_codes, position * vector.WIDTH, zeros)
    for lane in range(vector.WIDTH):
        count = _list_cells(nonzeros, vector.at(features, lane), scratch.sparse)
        for entry in scratch.sparse.cells[:count]:
            scratch.row_codes[uint64((entry >> 16) * vector.WIDTH + lane)] = entry & 0xFFFF
    least = most = vector.load(scratch.row_codes, 0)
    for position in range(1, rows.n_rows):
        codes = vector.load(scratch.row_codes, position * vector.WIDTH)
        least, most = min(least, codes), max(most, codes)
    return least, most


@separate
def _list_cells(nonzeros: Nonzeros, feature: int, scratch: SparseScratch) -> int:
    """Write position << 16 | code for each stored cell that is in the node."""
    first, count = scratch.window[0], 0
    for cell in range(nonzeros.starts[feature], nonzeros.starts[feature + 1]):
        position = scratch.positions[nonzeros.rows[uint64(cell)]] - first
        scratch.cells[uint64(count)] = (position << 16) | nonzeros.codes[uint64(cell)]
        count += position >= 0
    return count


@inlined
def _move_from_zero(
    listed: Array, rows: Rows, place: tuple[int, int], packing: Packing, scratch: Scratch
) -> None:
    member, zero = place
    by_class = packing.n_words > 1 and not packing.wide_sums
    for word in range(1 if by_class else packing.n_words):
        amounts = scratch.wide_sums[word - 1] if word else scratch.amounts
        for entry in listed:
            position, code = uint64(entry >> 16), entry & 0xFFFF
            cells = scratch.cells[uint64(scratch.words[position] if by_class else word), member]
            cells[uint64(code)] += amounts[position]
            cells[uint64(zero)] -= amounts[position]
            mark(scratch.marks, rows.codes, member, code)


@inlined
def column_rows(
    nonzeros: Nonzeros | None, rows: Rows, feature: int, scratch: SparseScratch
) -> Rows:
    """The rows with one feature's codes close together; in the table, each has a cache line."""
    if nonzeros is None:
        return rows
    cells = range(nonzeros.starts[feature], nonzeros.starts[feature + 1])
    if not _repays(nonzeros, rows, len(cells), 1):
        return rows
    for position in range(rows.n_rows):
        scratch.column[uint64(row_in(rows.samples[position]))] = nonzeros.zero_codes[feature]
    for cell in cells:
        scratch.column[nonzeros.rows[uint64(cell)]] = nonzeros.codes[uint64(cell)]
    return Rows(rows.samples, rows.targets, rows.n_rows, scratch.column, 1, 0, COLUMN)
