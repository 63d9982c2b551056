"""Numbers that tell rows apart by their contents."""

import numpy as np
from scipy.sparse import issparse

from gputrees.data.arrays import by_row, device_of, to_host
from gputrees.kernels.layout.arrays import Array

_HASHED_VALUES = 1 << 16  # at a time
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def hash_rows(values: Array, targets: Array | None = None) -> Array:
    """A uint64 from each row's values and any target, whether the table is dense or sparse."""
    values, (n_rows, n_features) = by_row(values), values.shape
    factors = _mix(np.arange(1, n_features + 1, dtype=np.uint64)) | 1
    hashes = np.zeros(n_rows, np.uint64) if targets is None else _bits(targets)
    if issparse(values):
        hashed = type(values)((_bits(values.data), values.indices, values.indptr), values.shape)
        return _mix(hashes + hashed @ factors)
    step = max(_HASHED_VALUES // n_features, 1)
    with device_of(values):
        for start in range(0, n_rows, step):
            rows = slice(start, min(start + step, n_rows))
            hashes[rows] += _bits(to_host(values[rows])) @ factors
    return _mix(hashes)


def _bits(values: Array) -> Array:
    """0 for 0. Round numbers differ only in their high bits, which a product would lose."""
    bits = np.add(values, 0.0, dtype=np.float64).view(np.uint64)
    return bits ^ bits >> 32


def _mix(hashes: Array) -> Array:
    hashes = hashes * _GOLDEN
    return (hashes ^ hashes >> 32) * _GOLDEN
