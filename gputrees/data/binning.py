"""A table as codes, and how many bins it needs."""

from typing import NamedTuple

import numpy as np

from gputrees.backend import Backend
from gputrees.kernels.layout import BINS_PADDING, MAX_CODE, Array, Bins, Codes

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


def bin_table(backend: Backend, values: Array, max_bins: int, weights: Array = None) -> BinnedTable:
    """Rows of no weight are coded, but do not shape the bins."""
    all_count = weights is None or bool(weights.all())
    runs = backend.find_bins(values if all_count else values[weights > 0], max_bins)
    n_codes = np.concatenate([np.diff(run.offsets) for run in runs])
    code_bits = int(n_codes.max() - 1).bit_length()
    if len(n_codes) << code_bits > 2**31:
        raise ValueError(
            f"{len(n_codes):,} columns of up to {n_codes.max() - 1:,} bins pass the limit of "
            "2**31 bins in all. Lower max_bins."
        )
    lowest = np.concatenate([*(run.lowest for run in runs), np.full(BINS_PADDING, np.nan)])
    highest = np.concatenate([run.highest for run in runs])
    bins = Bins(lowest, highest, np.concatenate([[0], np.cumsum(n_codes)]))
    codes = backend.encode(values, bins)
    return BinnedTable(
        codes, Bins(*map(backend.upload, bins)), len(values), len(n_codes), code_bits
    )
