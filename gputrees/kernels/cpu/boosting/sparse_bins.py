"""For a wide table in which most cells have their bundle's usual code: a list of the others."""

from typing import NamedTuple

import numpy as np
from numba import uint64

from gputrees.kernels.host.threads import Workers
from gputrees.kernels.jit.decorators import cpu_kernel
from gputrees.kernels.layout.arrays import Array

_BUNDLES = range(48, 1 << 24)
_MOST_SHARE = 0.1
_SAMPLED_ROWS = 200


class SparseBins(NamedTuple):
    default_bins: Array  # [bundle]; empty if the table is not worth listing
    starts: Array  # [row], and the total
    entries: Array  # bundle << 8 | code


def list_sparse_bins(binned: Array, workers: Workers) -> SparseBins:
    """From `binned[row, bundle]`. A sample decides; the model does not depend on it."""
    n_rows, n_bundles = binned.shape
    unlisted = SparseBins(np.empty(0, np.uint8), np.empty(0, np.int64), np.empty(0, np.uint32))
    if n_bundles not in _BUNDLES:
        return unlisted
    sample = binned[:: max(n_rows // _SAMPLED_ROWS, 1)]
    if (sample != sample[::-1]).mean() > 2 * _MOST_SHARE:
        return unlisted
    default_bins = np.sort(sample.T, kind="stable")[:, len(sample) // 2].copy()
    counts = workers.over_slices(
        lambda rows: (binned[rows] != default_bins).sum(axis=1, dtype=np.int32),
        n_rows,
        binned.size,
        max((1 << 20) // n_bundles, 1),
    )
    starts = np.cumsum(np.concatenate([[0], *counts]), dtype=np.int64)
    if starts[-1] > _MOST_SHARE * binned.size:
        return unlisted
    listed = SparseBins(default_bins, starts, np.empty(starts[-1], np.uint32))
    workers.over_slices(lambda rows: _list(binned[rows], rows.start, listed), n_rows, binned.size)
    return listed


@cpu_kernel
def _list(binned: Array, first_row: int, out: SparseBins) -> None:
    place = uint64(out.starts[first_row])
    for row in range(binned.shape[0]):
        for bundle in range(uint64(binned.shape[1])):
            if binned[row, bundle] != out.default_bins[bundle]:
                out.entries[place] = bundle << uint64(8) | binned[row, bundle]
                place += uint64(1)
