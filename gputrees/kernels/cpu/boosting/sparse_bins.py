"""For a wide table in which most values lie in their bundle's default bin: a list of the others."""

from typing import NamedTuple

import numpy as np
from numba import uint64

from gputrees.kernels.host.threads import Workers
from gputrees.kernels.jit.decorators import cpu_kernel
from gputrees.kernels.layout.arrays import Int64Array, UInt8Array, UInt32Array

_LISTED_WIDTHS = range(48, 1 << 24)  # in bundles; fewer gain nothing, and more overflow an entry
_MOST_LISTED_FRACTION = 0.1
_SAMPLED_ROWS = 200


class SparseBins(NamedTuple):
    """The values outside their default bins, by row, as in a CSR matrix."""

    default_bins: UInt8Array  # [bundle]; empty if the table is not worth listing
    starts: Int64Array  # [row], and the total
    entries: UInt32Array  # bundle << 8 | bin


def list_sparse_bins(binned: UInt8Array, workers: Workers) -> SparseBins:
    """From `binned[row, bundle]`. A sample picks the default bins; the model ignores which."""
    n_rows, n_bundles = binned.shape
    unlisted = SparseBins(np.empty(0, np.uint8), np.empty(0, np.int64), np.empty(0, np.uint32))
    if n_bundles not in _LISTED_WIDTHS:
        return unlisted
    sample = binned[:: max(n_rows // _SAMPLED_ROWS, 1)]
    if (sample != sample[::-1]).mean() > 2 * _MOST_LISTED_FRACTION:
        return unlisted
    # A bin that holds most of the rows is also their median.
    default_bins = np.sort(sample.T, kind="stable")[:, len(sample) // 2].copy()
    counts = workers.over_slices(
        lambda rows: (binned[rows] != default_bins).sum(axis=1, dtype=np.int32),
        n_rows,
        binned.size,
        max((1 << 20) // n_bundles, 1),
    )
    starts = np.cumsum(np.concatenate([[0], *counts]), dtype=np.int64)
    if starts[-1] > _MOST_LISTED_FRACTION * binned.size:
        return unlisted
    listed = SparseBins(default_bins, starts, np.empty(starts[-1], np.uint32))
    workers.over_slices(
        lambda rows: _write_entries(binned[rows], rows.start, listed), n_rows, binned.size
    )
    return listed


@cpu_kernel
def _write_entries(binned: UInt8Array, first_row: int, out: SparseBins) -> None:
    """Fill in the entries of `binned[row, bundle]`, which is the table from `first_row` on."""
    position = uint64(out.starts[first_row])
    for row in range(binned.shape[0]):
        for bundle in range(uint64(binned.shape[1])):
            if binned[row, bundle] != out.default_bins[bundle]:
                out.entries[position] = bundle << uint64(8) | binned[row, bundle]
                position += uint64(1)
