"""A checksum that tells a training table from another, or from itself in another order."""

import numpy as np
from scipy.sparse import issparse

from gputrees.data.arrays import by_row
from gputrees.data.targets import checksum
from gputrees.kernels.layout.arrays import Array
from gputrees.training.executor import executor_of
from gputrees.training.features.sample import spread_positions

# A sample keeps the cost far below that of any fit. A change that escapes it is of too few rows
# to move a score.
_LEAST_ROWS, _FRACTION, _MOST_VALUES = 1024, 16, 1 << 18


def rows_checksum(values: Array) -> int:
    """The same for equal values, whether they are dense, sparse, on a GPU or on a cluster."""
    n_rows, n_features = values.shape
    size = max(min(n_rows // _FRACTION, _MOST_VALUES // n_features), _LEAST_ROWS)
    sample = executor_of(values).fetch_rows(spread_positions(n_rows, size))
    if issparse(sample):
        stored = by_row(sample).tocoo()
        is_kept = stored.data != 0
        positions = (stored.row.astype(np.int64) * n_features + stored.col)[is_kept]
        nonzeros = stored.data[is_kept]
    else:
        positions = np.flatnonzero(sample != 0)
        nonzeros = sample.ravel()[positions]
    nonzeros = nonzeros.astype(float)
    nonzeros[np.isnan(nonzeros)] = np.nan  # of one sign and payload
    return checksum(positions.astype(np.int64, copy=False)) << 31 ^ checksum(nonzeros)
