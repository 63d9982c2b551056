"""Finding a node's stored values in a sparse table, at a cost that follows their number.

A large node scans each searched feature's column for its rows. A small node reads the dense bins,
if the table has them. If not, it reads its rows and groups their values by feature, so that it
never visits a feature in which it has none. A stored value comes out as an *entry*: the row's
position in the node << 16 | the bin.
"""

from numba import int64, uint64

from gputrees.kernels.cpu.forest.node_rows import NodeContext, NodeRows, with_column
from gputrees.kernels.cpu.forest.workspace import (
    COLUMN_COST,
    GROUPING_COST,
    ROW_COST,
    VALUE_COST,
    ForestWorkspace,
    SparseScratch,
)
from gputrees.kernels.jit.decorators import inline_function, noinline_function
from gputrees.kernels.layout.arrays import UInt32Array
from gputrees.kernels.layout.bins import CompressedBins, SparseBinnedMatrix
from gputrees.kernels.layout.forest import ForestContext
from gputrees.kernels.rules.binning import count_at_most
from gputrees.kernels.rules.forest_nodes import row_in
from gputrees.kernels.rules.primitives import select
from gputrees.kernels.rules.random import feature_at, order_start

# In the units of COLUMN_COST:
_DENSE_COST = 8  # of reading a row's bin in the dense table
_BISECTION_COST = 32  # of looking a feature up in a sparse row


@inline_function
def entry_of(position: int, bin_index: int) -> int:
    """Pack an entry."""
    return (position << 16) | bin_index


@inline_function
def position_in(entry: int) -> int:
    """An entry's position."""
    return entry >> 16


@inline_function
def bin_in(entry: int) -> int:
    """An entry's bin."""
    return entry & 0xFFFF


@inline_function
def reads_stored_values(sparse: SparseBinnedMatrix, rows: NodeRows) -> bool:
    """Whether the node has no dense bins, or is large enough to search quicker without them."""
    if not rows.bins.size:
        return True
    dense_cost = _DENSE_COST * rows.n_rows * sparse.zero_bins.size
    return sparse.csc.bins.size < dense_cost


@inline_function
def is_cheaper_by_row(sparse: SparseBinnedMatrix, rows: NodeRows, n_searched: int) -> bool:
    """Whether reading the node's rows costs less than scanning `n_searched` average columns."""
    if not sparse.csr.indptr.size:
        return False
    n_features, indptr = sparse.zero_bins.size, sparse.csr.indptr
    fraction = n_searched / n_features
    by_column = fraction * (sparse.csc.bins.size + COLUMN_COST * n_features)
    # How many values the rows may have.
    budget = int64((by_column - ROW_COST * rows.n_rows) / (VALUE_COST + GROUPING_COST * fraction))
    for position in range(rows.n_rows):
        if budget < 0:
            break
        row = row_in(rows.samples[position])
        budget -= indptr[uint64(row + 1)] - indptr[uint64(row)]
    return budget >= 0


@inline_function
def stamp_rows(rows: NodeRows, scratch: SparseScratch) -> None:
    """Prepare for `find_entries` to scan columns."""
    # Each node's stamps start past the last one's, so none has to be cleared.
    first = scratch.stamp_range[1]
    scratch.stamp_range[0], scratch.stamp_range[1] = first, first + rows.n_rows
    for position in range(rows.n_rows):
        scratch.stamps[uint64(row_in(rows.samples[position]))] = first + position
    scratch.is_grouped[0] = False


@inline_function
def group_by_feature(
    sparse: SparseBinnedMatrix,
    context: ForestContext,
    workspace: ForestWorkspace,
    current: NodeContext,
    ranks: range,
) -> int:
    """List the features at `ranks` in which the node has stored values, and return their number.

    A counting sort leaves the entries of each one together, for `find_entries`.
    """
    (node, rows, _), n_features = current, context.params.n_features
    scratch, sparse_scratch = workspace.scratch, workspace.sparse
    order, rotation = divmod(order_start(context, node), 2 * n_features)
    first_place, n_searched = (rotation + ranks.start) % n_features, ranks.stop - ranks.start
    inverse_order = sparse_scratch.inverse_orders[order]
    n_entries = _read_rows(sparse.csr, rows, inverse_order, first_place, n_searched, sparse_scratch)

    cursors, offsets, count = sparse_scratch.cursors, sparse_scratch.ungrouped_offsets, 0
    for index in range(n_entries):
        scratch.feature_ranks[uint64(count)] = ranks.start + offsets[index]
        count += cursors[offsets[index]] == 0
        cursors[offsets[index]] += 1
    sparse_scratch.entry_starts[0] = 0
    for index in range(count):
        rank = scratch.feature_ranks[index]
        scratch.features[index] = feature_at(context, node, rank)
        sparse_scratch.entry_starts[index + 1] = (
            sparse_scratch.entry_starts[index] + cursors[rank - ranks.start]
        )
        cursors[rank - ranks.start] = sparse_scratch.entry_starts[index]
    for index in range(n_entries):
        sparse_scratch.entries[uint64(cursors[offsets[index]])] = sparse_scratch.ungrouped[index]
        cursors[offsets[index]] += 1
    for index in range(count):
        cursors[scratch.feature_ranks[index] - ranks.start] = 0
    sparse_scratch.is_grouped[0] = True
    return count


@noinline_function
def _read_rows(
    csr: CompressedBins,
    rows: NodeRows,
    inverse_order: UInt32Array,
    first_place: int,
    n_searched: int,
    scratch: SparseScratch,
) -> int:
    """Fill `ungrouped` for the `n_searched` features from `first_place` on, round the order."""
    count = 0
    for position in range(rows.n_rows):
        row = row_in(rows.samples[position])
        for index in range(csr.indptr[uint64(row)], csr.indptr[uint64(row + 1)]):
            offset = inverse_order[csr.indices[uint64(index)]] - first_place
            offset = select(offset < 0, offset + inverse_order.size, offset)
            scratch.ungrouped[uint64(count)] = entry_of(position, csr.bins[uint64(index)])
            scratch.ungrouped_offsets[uint64(count)] = offset
            count += offset < n_searched  # otherwise the next one overwrites it
    return count


@inline_function
def find_entries(
    sparse: SparseBinnedMatrix, scratch: SparseScratch, index: int, feature: int
) -> range:
    """The range of `entries` that has the node's values in `feature`, listed at `index`."""
    if scratch.is_grouped[0]:
        return range(scratch.entry_starts[index], scratch.entry_starts[index + 1])
    csc = sparse.csc
    first_stamp, count = scratch.stamp_range[0], 0
    for stored in range(csc.indptr[uint64(feature)], csc.indptr[uint64(feature + 1)]):
        position = scratch.stamps[csc.indices[uint64(stored)]] - first_stamp
        scratch.entries[uint64(count)] = entry_of(position, csc.bins[uint64(stored)])
        count += position >= 0  # otherwise the next one overwrites it
    return range(count)


@inline_function
def densify_column(
    sparse: SparseBinnedMatrix | None, rows: NodeRows, feature: int, scratch: SparseScratch
) -> NodeRows:
    """The rows, with bins of one feature that `bin_at` can read quickly."""
    if sparse is None:
        return rows
    (csc, csr, zero_bins), column = sparse, scratch.column
    first, stop, zero_bin = csc.indptr[feature], csc.indptr[feature + 1], zero_bins[feature]
    if rows.bins.size and stop - first >= _DENSE_COST * rows.n_rows:
        return rows
    if stop - first < _BISECTION_COST * rows.n_rows:
        for position in range(rows.n_rows):
            column[uint64(row_in(rows.samples[position]))] = zero_bin
        for index in range(first, stop):
            column[csc.indices[uint64(index)]] = csc.bins[uint64(index)]
    else:
        for position in range(rows.n_rows):
            row: int = row_in(rows.samples[position])
            start = csr.indptr[row]
            n_up_to = count_at_most(csr.indices, start, csr.indptr[row + 1] - start, feature)
            is_stored = n_up_to > 0 and csr.indices[start + n_up_to - 1] == feature
            column[row] = csr.bins[start + n_up_to - 1] if is_stored else zero_bin
    return with_column(rows, column, False)
