"""A table as bins."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from gputrees.backend.protocols import Backend
from gputrees.data.arrays import some_rows
from gputrees.kernels.layout.arrays import Array, Float64Array, Int64Array
from gputrees.kernels.layout.bins import MAX_BIN, MISSING_BIN, BinEdges, BinnedMatrix
from gputrees.kernels.rules.categorical import MAX_RANK

BYTE_BINS = 255  # with the bin of missing values, they fit a byte
_MAX_TOTAL_BINS = 2**31  # features x the most bins of any, rounded up to a power of two
_MOST_GROWTH = 64  # of the room for edges, in one step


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
    return min(max(int(8 * n_rows ** (1 / n_features)), BYTE_BINS), MAX_BIN)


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
    if n_categories is None:
        n_categories = np.zeros(values.shape[1], np.int64)
    bin_edges, bin_bits = join_bins(backend.find_bins(counted, max_bins), n_categories)
    return BinnedTable(
        backend.bin_values(values, bin_edges), bin_edges, values.shape[0], values.shape[1], bin_bits
    )


def join_bins(runs: Iterable[BinEdges], n_categories: Int64Array) -> tuple[BinEdges, int]:
    """The bins of a whole table, and the bits of its largest bin."""
    n_features = len(n_categories)
    bin_edges, largest_bin = _concatenate(runs, n_features), 0
    if n_categories.any():
        bin_edges, largest_bin = _with_categories(bin_edges, n_categories), MAX_RANK
    largest_bin = max(int(np.diff(bin_edges.offsets).max()) - 1, largest_bin)
    bin_bits = largest_bin.bit_length()
    if n_features << bin_bits > _MAX_TOTAL_BINS:
        raise ValueError(
            f"{n_features:,} columns of up to {largest_bin:,} bins pass the limit of "
            "2**31 bins in all. Lower max_bins."
        )
    return bin_edges, bin_bits


def _concatenate(runs: Iterable[BinEdges], n_features: int) -> BinEdges:
    """Copy the runs as they come: a short table's edges take more memory than its values."""
    edges, offsets, done = np.empty((2, 0)), np.zeros(n_features + 1, np.int64), 0
    for run in runs:
        if len(run.offsets) == len(offsets):
            return run
        first, done = done, done + len(run.offsets) - 1
        offsets[first : done + 1] = offsets[first] + run.offsets
        start, stop = offsets[first], offsets[done]
        if stop > edges.shape[1]:
            # Room to spare costs nothing until its pages are touched.
            to_come = min(1.25 * (n_features - done) / done, _MOST_GROWTH) * stop
            edges, earlier = np.empty((2, stop + int(to_come))), edges
            edges[:, :start] = earlier[:, :start]
        edges[0, start:stop], edges[1, start:stop] = run.bin_min, run.bin_max
    return BinEdges(edges[0, : offsets[-1]], edges[1, : offsets[-1]], offsets)


def _with_categories(found: BinEdges, n_categories: Int64Array) -> BinEdges:
    """With a bin for each category, in place of the bins that were found in its column."""
    is_numeric, n_found = n_categories == 0, np.diff(found.offsets)
    n_bins = np.where(is_numeric, n_found, n_categories + 1)
    offsets = np.append(0, n_bins.cumsum())
    bin_indices = np.arange(offsets[-1]) - offsets[:-1].repeat(n_bins)
    bin_min = np.where(bin_indices == MISSING_BIN, np.nan, bin_indices - 1)
    bin_max = bin_min.copy()
    places, kept = is_numeric.repeat(n_bins), is_numeric.repeat(n_found)
    bin_min[places], bin_max[places] = found.bin_min[kept], found.bin_max[kept]
    return BinEdges(bin_min, bin_max, offsets)
