"""Bins and codes of a SciPy CSC table, equal to those of the dense table that it stands for."""

from typing import Any

import numpy as np
from numba import uint64

from gputrees.kernels.cpu.binning.dense import bin_sorted_columns
from gputrees.kernels.host.memory import aligned
from gputrees.kernels.host.threads import Workers
from gputrees.kernels.jit.decorators import cpu_kernel
from gputrees.kernels.layout.arrays import Array
from gputrees.kernels.layout.bins import BinEdges, BinnedMatrix, CscBins, binned_layout
from gputrees.kernels.rules.binning import bin_of

_BLOCK_BYTES = 1 << 20  # of the columns that one thread spells out at a time


def find_bins(values: Any, max_bins: Array, workers: Workers) -> list[BinEdges]:
    n_rows, n_features = values.shape

    def bin_block(block: slice) -> BinEdges:
        columns = np.zeros((block.stop - block.start, n_rows), values.dtype)
        for column, feature in zip(columns, range(block.start, block.stop), strict=True):
            stored = np.sort(values.data[values.indptr[feature] : values.indptr[feature + 1]])
            n_below = stored.searchsorted(0)
            column[:n_below] = stored[:n_below]
            column[n_rows - len(stored) + n_below :] = stored[n_below:]
        return bin_sorted_columns(columns, max_bins[block], np.empty(n_rows, np.int32))

    widest = max(_BLOCK_BYTES // (n_rows * values.dtype.itemsize), 1)
    return workers.over_slices(bin_block, n_features, n_rows * n_features, widest)


def bin_values(values: Any, bin_edges: BinEdges, workers: Workers) -> BinnedMatrix:
    n_rows, n_features = values.shape
    dtype, row_length = binned_layout(bin_edges)
    nonzeros = CscBins(
        values.indptr.astype(np.int64),
        values.indices.astype(np.uint32),
        np.empty(values.nnz, dtype),
        np.empty(n_features, dtype),
    )
    _encode(values.data.astype(np.float64), bin_edges, nonzeros)
    by_row = aligned((n_rows, row_length), dtype)

    def fill(rows: slice) -> None:
        by_row[rows, :n_features] = nonzeros.zero_bins

    workers.over_slices(fill, n_rows, by_row.size // 8, max((1 << 28) // row_length, 1))
    workers.over_slices(
        lambda part: _scatter(nonzeros, part.start, part.stop, by_row), n_features, 10 * values.nnz
    )
    return BinnedMatrix(by_row, np.empty((n_features, 0), dtype), nonzeros)


@cpu_kernel
def _encode(stored: Array, bin_edges: BinEdges, out: CscBins) -> None:
    for feature in range(out.zero_bins.size):
        out.zero_bins[feature] = bin_of(bin_edges, feature, 0.0)
        for cell in range(out.starts[feature], out.starts[feature + 1]):
            out.binned[cell] = bin_of(bin_edges, feature, stored[cell])


@cpu_kernel
def _scatter(nonzeros: CscBins, first: int, stop: int, by_row: Array) -> None:
    for feature in range(first, stop):
        for cell in range(nonzeros.starts[feature], nonzeros.starts[feature + 1]):
            by_row[nonzeros.rows[uint64(cell)], uint64(feature)] = nonzeros.binned[uint64(cell)]
