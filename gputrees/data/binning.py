"""A table as bins."""

from typing import NamedTuple

import numpy as np

from gputrees.backend.protocols import Backend
from gputrees.data.arrays import some_rows
from gputrees.kernels.layout.arrays import Array, Float64Array, Int64Array
from gputrees.kernels.layout.bins import MAX_BIN, BinEdges, BinnedMatrix
from gputrees.kernels.rules.categorical import MAX_RANK

BYTE_BINS = 255  # with the bin of missing values, they fit a byte
_MAX_TOTAL_BINS = 2**31  # features x the most bins of any, rounded up to a power of two


class BinnedTable(NamedTuple):
    """Any number of trees can be grown from it, once it is `on` their backend."""

    binned: BinnedMatrix
    bin_edges: BinEdges
    n_rows: int
    n_features: int
    bin_bits: int

    def on(self, backend: Backend) -> "BinnedTable":
        """The same table in the backend's memory."""
        return self._replace(
            binned=backend.upload_binned(self.binned),
            bin_edges=BinEdges(*map(backend.upload, self.bin_edges)),
        )


def finest_bins(n_features: int) -> int:
    """MAX_BIN, unless a split key has no room for so many beside the number of a feature."""
    return min((1 << (_MAX_TOTAL_BINS // n_features).bit_length() - 1) - 1, MAX_BIN)


def forest_bins(n_rows: int, n_features: int) -> int:
    """Bins that fit a byte, unless there are so few columns that full trees would split finer.

    A full tree splits a column about n_rows ** (1 / n_features) times along any line, and averaging
    resolves several times more than that.
    """
    return int(np.clip(8 * n_rows ** (1 / n_features), BYTE_BINS, MAX_BIN))


def bin_table(
    backend: Backend,
    values: Array,
    max_bins: int | Int64Array,
    weights: Float64Array | None = None,
    n_categories: Int64Array | None = None,
) -> BinnedTable:
    """Find the edges of the bins, and the bin of every value. Each category gets a bin.

    `max_bins` may have an entry for each feature. Rows of no weight do not shape the edges.
    """
    counted = values
    if weights is not None and not weights.all():
        counted = some_rows(values, np.flatnonzero(backend.download(weights)))
    bin_edges, bin_bits = join_bins(backend.find_bins(counted, max_bins), n_categories)
    return BinnedTable(
        backend.bin_values(values, bin_edges), bin_edges, values.shape[0], values.shape[1], bin_bits
    )


def join_bins(runs: list[BinEdges], n_categories: Int64Array | None) -> tuple[BinEdges, int]:
    """The bins of a whole table, and the bits of its largest bin."""
    n_bins = np.concatenate([np.diff(run.offsets) for run in runs])
    bin_min = np.concatenate([run.bin_min for run in runs])
    bin_max = np.concatenate([run.bin_max for run in runs])
    largest_bin = int(n_bins.max() - 1)
    if n_categories is not None and n_categories.any():
        bin_min, bin_max = (
            _with_categories(edges, n_bins, n_categories) for edges in (bin_min, bin_max)
        )
        n_bins = np.where(n_categories, n_categories + 1, n_bins)
        largest_bin = max(int(n_bins.max() - 1), MAX_RANK)
    bin_bits = largest_bin.bit_length()
    if len(n_bins) << bin_bits > _MAX_TOTAL_BINS:
        raise ValueError(
            f"{len(n_bins):,} columns of up to {largest_bin:,} bins pass the limit of "
            "2**31 bins in all. Lower max_bins."
        )
    return BinEdges(bin_min, bin_max, np.concatenate([[0], np.cumsum(n_bins)])), bin_bits


def _with_categories(
    edges: Float64Array, n_bins: Int64Array, n_categories: Int64Array
) -> Float64Array:
    columns = np.split(edges, np.cumsum(n_bins)[:-1])
    for feature in np.flatnonzero(n_categories):
        columns[feature] = np.append(np.nan, np.arange(n_categories[feature]))
    return np.concatenate(columns)
