"""For a wide table in which most values lie in their bundle's default bin: a list of the others."""

from typing import NamedTuple

import numpy as np
from numba import uint64

from gputrees.kernels.cpu.simd.vector import WIDTH
from gputrees.kernels.host.threads import Workers
from gputrees.kernels.jit.decorators import cpu_kernel
from gputrees.kernels.layout.arrays import BinArray, Int64Array, UInt32Array

_LISTED_WIDTHS = range(48, 1 << 23)  # in bundles; fewer gain nothing, and more overflow an entry
_MOST_LISTED_FRACTION = 0.1
_SAMPLED_ROWS = 200


class SparseBins(NamedTuple):
    """The values outside their default bins, by row, as in a CSR matrix.

    Bins are numbered as in a histogram, where each bundle starts at a multiple of WIDTH.
    """

    default_bins: Int64Array  # [bundle]; empty if the table is not worth listing
    default_of: UInt32Array  # [bin // WIDTH]: the default bin of its bundle
    starts: Int64Array  # [row], and the total
    entries: UInt32Array


def new_sparse_bins(
    first_bins: Int64Array, default_bins: BinArray, starts: Int64Array, entries: UInt32Array
) -> SparseBins:
    """Wrap the entries of the leading bundles, whose `default_bins` count from `first_bins`."""
    first_bins = first_bins[: len(default_bins) + 1]
    in_histogram = first_bins[:-1] + default_bins
    default_of = in_histogram.astype(np.uint32).repeat(np.diff(first_bins) // WIDTH)
    return SparseBins(in_histogram, default_of, starts, entries)


def list_sparse_bins(binned: BinArray, first_bins: Int64Array, workers: Workers) -> SparseBins:
    """List those of `binned[row, bundle]`. A sample picks default bins; the model ignores which."""
    n_rows, n_bundles = binned.shape
    no_bins, no_starts = np.empty(0, np.uint8), np.empty(0, np.int64)
    empty = new_sparse_bins(first_bins, no_bins, no_starts, np.empty(0, np.uint32))
    if n_bundles not in _LISTED_WIDTHS:
        return empty
    sample = binned[:: max(n_rows // _SAMPLED_ROWS, 1)]
    if (sample != sample[::-1]).mean() > 2 * _MOST_LISTED_FRACTION:
        return empty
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
        return empty
    entries = np.empty(starts[-1], np.uint32)

    def write(rows: slice) -> None:
        _write_entries(binned[rows], default_bins, first_bins, entries[starts[rows.start] :])

    workers.over_slices(write, n_rows, binned.size)
    return new_sparse_bins(first_bins, default_bins, starts, entries)


@cpu_kernel
def _write_entries(
    binned: BinArray, default_bins: BinArray, first_bins: Int64Array, out: UInt32Array
) -> None:
    """Write the entries of `binned[row, bundle]` to the start of `out`."""
    count = uint64(0)
    for row in range(binned.shape[0]):
        for bundle in range(uint64(binned.shape[1])):
            if binned[row, bundle] != default_bins[bundle]:
                out[count] = first_bins[bundle] + binned[row, bundle]
                count += uint64(1)
