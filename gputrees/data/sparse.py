"""Sparse tables on their way into a fit."""

from typing import Any

import numpy as np
from scipy import sparse

from gputrees.data.arrays import dense_blocks
from gputrees.data.binning import BinnedTable
from gputrees.kernels.host.densify import densify
from gputrees.kernels.layout.arrays import Array
from gputrees.kernels.layout.bins import BinnedMatrix, binned_layout

MAX_DENSIFIED_VALUES = 2**34
# Which dense arrays are worth converting.
_MIN_VALUES, _MIN_FEATURES, _MAX_DENSITY = 1 << 22, 256, 0.03
_SAMPLED_ROWS = 101


def sparse_if_mostly_zero(values: Array) -> Array:
    """A wide host array as CSC, if so few of its values are not zero that a fit would gain."""
    if not isinstance(values, np.ndarray) or values.size < _MIN_VALUES:
        return values
    sample = values[:: max(len(values) // _SAMPLED_ROWS, 1)]
    if values.shape[1] < _MIN_FEATURES or np.mean(sample != 0) > _MAX_DENSITY:
        return values
    parts, room = [], 2 * _MAX_DENSITY * values.size
    for _, block in dense_blocks(values, 1 << 20):
        rows, columns = np.divmod(np.flatnonzero(block != 0), block.shape[1])
        if (room := room - len(rows)) < 0:  # the sample fell on the empty rows of some pattern
            return values
        parts.append(sparse.csr_array((block[rows, columns], (rows, columns)), block.shape))
    return sparse.vstack(parts, "csr").tocsc()


def by_column(values: Any) -> Any:
    """A sparse table as CSC with sorted indices, no duplicates and no stored zeros."""
    if not sparse.issparse(values):
        return values
    columns = values.tocsc(copy=True)
    columns.sum_duplicates()
    columns.eliminate_zeros()
    return columns


def with_dense_bins(table: BinnedTable) -> BinnedTable:
    """The table with a bin for every value, stored or not, as a GPU needs it."""
    by_row, by_feature, stored = table.binned
    if stored is not None and not by_row.size:
        if table.n_rows * table.n_features > MAX_DENSIFIED_VALUES:
            raise ValueError(
                f"X is sparse with {table.n_rows:,} x {table.n_features:,} values. A GPU would "
                f"hold them all, and its limit is {MAX_DENSIFIED_VALUES:,}. Use device='cpu' or "
                "'auto', which hold only the stored values."
            )
        row_length = binned_layout(table.bin_edges)[1]
        by_row = densify(stored.csc, stored.zero_bins, (table.n_rows, row_length))
    return table._replace(binned=BinnedMatrix(by_row, by_feature))
