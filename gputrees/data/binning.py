"""A table as codes, and how many bins it needs."""

from typing import NamedTuple

import numpy as np

from gputrees.backend import Backend
from gputrees.kernels.layout import MAX_CODE, Array, Bins, Codes

_BYTE_BINS = 255


class BinnedTable(NamedTuple):
    """On a backend; any number of tasks can be grown from it."""

    codes: Codes
    bins: Bins
    n_rows: int
    n_features: int
    code_bits: int


def forest_bins(n_rows: int, n_features: int) -> int:
    """Byte codes, unless there are so few columns that full trees would cut each one finer.

    A full tree cuts a column about n_rows ** (1 / n_features) times along any line, and averaging
    resolves several times more than that.
    """
    return int(np.clip(8 * n_rows ** (1 / n_features), _BYTE_BINS, MAX_CODE))


def bin_table(backend: Backend, values: Array, max_bins: int, counted: Array = None) -> BinnedTable:
    """Bins come from the rows where `counted` is true, or from all."""
    if counted is not None and bool(counted.all()):
        counted = None
    runs = backend.find_bins(values if counted is None else values[counted], max_bins)
    lowest, highest, n_bins = (np.concatenate(parts) for parts in zip(*runs, strict=True))
    code_bits = int(n_bins.max()).bit_length()
    if len(n_bins) << code_bits > 2**31:
        raise ValueError(
            f"{len(n_bins):,} columns of up to {n_bins.max():,} bins pass the limit of 2**31 bins "
            "in all. Lower max_bins."
        )
    offsets = np.concatenate([[0], np.cumsum(n_bins + 1)])
    holds_values = np.ones(offsets[-1], bool)
    holds_values[offsets[:-1]] = False  # each column's first code is MISSING
    bounds = np.full((2, offsets[-1]), np.nan)
    bounds[0, holds_values] = lowest + 0.0  # sorts leave -0.0 and 0.0 in any order
    bounds[1, holds_values] = highest + 0.0
    bins = Bins(bounds[0], bounds[1], offsets)
    codes = backend.encode(values, bins)
    return BinnedTable(codes, Bins(*map(backend.upload, bins)), len(values), len(n_bins), code_bits)
