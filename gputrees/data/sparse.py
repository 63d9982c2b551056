"""Sparse tables, in the form that binning takes."""

import numpy as np
from scipy import sparse

from gputrees.data.arrays import dense_blocks
from gputrees.kernels.layout.arrays import Array

MAX_SPARSE_CELLS = 2**34
_LEAST_SPARSE_CELLS, _LEAST_SPARSE_COLUMNS = 1 << 22, 256
_SAMPLED_ROWS, _MOST_FILLED = 101, 0.03


def sparse_if_mostly_zero(values: Array) -> Array:
    """A wide host array as CSC, if so few of its cells are filled that a fit would gain."""
    if not isinstance(values, np.ndarray) or values.size < _LEAST_SPARSE_CELLS:
        return values
    sample = values[:: max(len(values) // _SAMPLED_ROWS, 1)]
    if values.shape[1] < _LEAST_SPARSE_COLUMNS or np.mean(sample != 0) > _MOST_FILLED:
        return values
    parts, room = [], 2 * _MOST_FILLED * values.size
    for _, block in dense_blocks(values, 1 << 20):
        rows, columns = np.divmod(np.flatnonzero(block != 0), block.shape[1])
        if (room := room - len(rows)) < 0:  # the sample fell on the empty rows of some pattern
            return values
        parts.append(sparse.csr_array((block[rows, columns], (rows, columns)), block.shape))
    return sparse.vstack(parts, "csr").tocsc()


def by_column(values: Array) -> Array:
    """A sparse table as canonical CSC, refused if its dense codes would be too large."""
    if not sparse.issparse(values):
        return values
    n_rows, n_features = values.shape
    if n_rows * n_features > MAX_SPARSE_CELLS:
        raise ValueError(
            f"X is sparse with {n_rows:,} x {n_features:,} cells, and fitting codes every one; "
            f"the limit is {MAX_SPARSE_CELLS:,}. Drop the rarest columns."
        )
    columns = values.tocsc(copy=True)
    columns.sum_duplicates()
    columns.eliminate_zeros()
    return columns
