"""A checksum that tells a training table from another, or from itself in another order."""

import math

import numpy as np
from scipy.sparse import issparse

from gputrees.data.arrays import by_row
from gputrees.data.targets import checksum
from gputrees.kernels.layout.arrays import Array, BoolArray
from gputrees.training.executor import executor_of
from gputrees.training.features.sample import spread_positions

# A sample keeps the cost far below that of any fit. A change that escapes it is of too few rows
# to move a score.
_LEAST_ROWS, _FRACTION, _MOST_VALUES = 1024, 16, 1 << 18
# A wide sample is thinned to about this many values other than zero, in each row and each column.
_VALUES_A_LINE = 16


def rows_checksum(values: Array) -> int:
    """The same for equal values, whether they are dense, sparse, on a GPU or on a cluster."""
    n_rows, n_features = values.shape
    size = max(min(n_rows // _FRACTION, _MOST_VALUES // n_features), _LEAST_ROWS)
    sample = values
    if size < n_rows or not isinstance(values, np.ndarray):
        sample = executor_of(values).fetch_rows(spread_positions(n_rows, size))
    if issparse(sample):
        stored = by_row(sample).tocoo()
        positions = stored.row.astype(np.int64) * n_features + stored.col
        is_kept = stored.data != 0
        is_kept &= positions % _step(is_kept, sample.shape) == 0
        positions, nonzeros = positions[is_kept], stored.data[is_kept]
    else:
        step = _step(sample != 0, sample.shape)
        kept = (sample.ravel() if step == 1 or sample.flags.c_contiguous else sample.flat)[::step]
        places = np.flatnonzero(kept != 0)
        positions, nonzeros = places * step, kept[places]
    nonzeros = nonzeros.astype(float)
    nonzeros[np.isnan(nonzeros)] = np.nan  # of one sign and payload
    return checksum(positions.astype(np.int64, copy=False)) << 31 ^ checksum(nonzeros)


def _step(is_nonzero: BoolArray, shape: tuple[int, int]) -> int:
    """Between the values that are kept, row after row. It must not skip any column."""
    step = max(int(np.count_nonzero(is_nonzero)) // (_VALUES_A_LINE * max(shape)), 1)
    while math.gcd(step, shape[1]) > 1:
        step -= 1
    return step
