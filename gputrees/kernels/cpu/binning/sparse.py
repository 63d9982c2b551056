"""The bins of a SciPy CSC table: those of the dense table, at a cost that follows stored values."""

import numpy as np
from scipy.sparse import csc_array

from gputrees.kernels.cpu.binning.dense import append_bins, empty_edges, from_rows, trimmed
from gputrees.kernels.host.densify import densify
from gputrees.kernels.host.memory import read_only
from gputrees.kernels.host.threads import Workers
from gputrees.kernels.jit.decorators import cpu_kernel
from gputrees.kernels.layout.arrays import (
    BinArray,
    Int32Array,
    Int64Array,
    SparseMatrix,
    ValueArray,
)
from gputrees.kernels.layout.bins import (
    BinEdges,
    BinnedMatrix,
    CompressedBins,
    SparseBinnedMatrix,
    binned_layout,
)
from gputrees.kernels.rules.binning import bin_of, count_at_most

# By the fraction of its values that is stored, a table is binned as sparse, as both, or as dense.
# Dense bins are the quicker for small nodes, and here take at most 64 for each stored value.
_SPARSE_DENSITY, _DENSE_DENSITY = 1 / 64, 1 / 5
_MIN_SPARSE_SIZE = 1 << 16  # a smaller table is not worth compiling another kernel for
_WORK_A_VALUE = 10  # as against a value of a dense table


def find_bins(values: SparseMatrix, max_bins: Int64Array, workers: Workers) -> list[BinEdges]:
    """The bins of successive runs of features."""
    n_rows, n_features = values.shape

    def bin_run(run: slice) -> BinEdges:
        indptr = values.indptr[run.start : run.stop + 1].astype(np.int64)
        stored = values.data[indptr[0] : indptr[-1]].copy()
        indptr -= indptr[0]
        counts = np.diff(indptr)
        for feature in np.flatnonzero(counts > 1).tolist():
            stored[indptr[feature] : indptr[feature + 1]].sort()
        bin_edges = empty_edges(np.minimum(max_bins[run], counts + 1))
        column, ranks = np.zeros(n_rows, stored.dtype), np.zeros(n_rows, np.int32)
        _bin_columns(stored, indptr, max_bins[run], column, ranks, bin_edges)
        return trimmed(bin_edges)

    return workers.over_slices(bin_run, n_features, _WORK_A_VALUE * values.nnz)


@cpu_kernel
def _bin_columns(
    stored: ValueArray,
    indptr: Int64Array,
    max_bins: Int64Array,
    column: ValueArray,
    ranks: Int32Array,
    out: BinEdges,
) -> None:
    """Write the edges of features whose `stored` values are sorted.

    `column[row]` and `ranks[row]` are all zero. A sorted column differs from that only at its two
    ends, if ranks count from that of zero, so only the ends are written and then cleared.
    """
    n_rows = column.size
    for feature in range(indptr.size - 1):
        values = stored[indptr[feature] : indptr[feature + 1]]
        n_below = count_at_most(values, 0, values.size, 0.0)
        first_above = n_rows - (values.size - n_below)
        rank, last = 0, 0.0
        for position in range(n_below - 1, -1, -1):
            rank, last = rank - (values[position] != last), values[position]
            column[position], ranks[position] = last, rank
        rank, last = 0, 0.0
        if first_above == n_below and n_below:  # no zero lies between the ends
            rank, last = ranks[n_below - 1], column[n_below - 1]
        for position in range(first_above, n_rows):
            value = values[n_below + position - first_above]
            rank, last = rank + (value != last), value
            column[position], ranks[position] = value, rank
        append_bins(column, ranks, max_bins[feature], feature, out)
        for position in range(n_below):
            column[position] = ranks[position] = 0
        for position in range(first_above, n_rows):
            column[position] = ranks[position] = 0


def bin_values(values: SparseMatrix, bin_edges: BinEdges, workers: Workers) -> BinnedMatrix:
    """The bins of a table with sorted indices and no duplicates."""
    n_rows, n_features = values.shape
    dtype, row_length = binned_layout(bin_edges)
    csc, zero_bins = _compressed(values, np.empty(values.nnz, dtype)), np.empty(n_features, dtype)

    def bin_run(run: slice) -> None:
        _bin_stored(read_only(values.data), bin_edges, run.start, run.stop, csc, zero_bins)

    workers.over_slices(bin_run, n_features, _WORK_A_VALUE * values.nnz)
    size = n_rows * n_features
    if size < _MIN_SPARSE_SIZE or values.nnz > _DENSE_DENSITY * size:
        return from_rows(densify(csc, zero_bins, (n_rows, row_length)), workers)
    if values.nnz > _SPARSE_DENSITY * size:
        by_row = densify(csc, zero_bins, (n_rows, row_length))
        csr = CompressedBins(csc.indptr[:0], csc.indices[:0], csc.bins[:0])
    else:
        rows = csc_array((csc.bins, values.indices, values.indptr), values.shape).tocsr()
        by_row, csr = np.empty((n_rows, 0), dtype), _compressed(rows, rows.data)
    by_feature = np.empty((n_features, 0), dtype)
    return BinnedMatrix(by_row, by_feature, SparseBinnedMatrix(csc, csr, zero_bins))


def _compressed(matrix: SparseMatrix, bins: BinArray) -> CompressedBins:
    return CompressedBins(matrix.indptr.astype(np.int64), matrix.indices.astype(np.uint32), bins)


@cpu_kernel
def _bin_stored(
    stored: ValueArray,
    bin_edges: BinEdges,
    start: int,
    stop: int,
    csc: CompressedBins,
    zero_bins: BinArray,
) -> None:
    """Write `csc.bins` and `zero_bins` of the features `start:stop`."""
    for feature in range(start, stop):
        zero_bins[feature] = bin_of(bin_edges, feature, 0.0)
        for index in range(csc.indptr[feature], csc.indptr[feature + 1]):
            csc.bins[index] = bin_of(bin_edges, feature, stored[index])
