"""A binned table, and the edges of its bins."""

from typing import NamedTuple

import numpy as np

from gputrees.kernels.layout.arrays import Array

MISSING_BIN = 0  # the code of NaN; values take codes 1, 2, ... in increasing order
MAX_BIN = 65_535


class BinEdges(NamedTuple):
    """The least and greatest training value of each code, at `offsets[feature] + bin_index`.

    Both are NaN for MISSING_BIN, and neither is -0.0, which sorts leave among the zeros in any
    order.
    """

    bin_min: Array
    bin_max: Array
    offsets: Array


class CscBins(NamedTuple):
    """The stored cells of a sparse table, by column."""

    starts: Array
    rows: Array
    binned: Array
    zero_bins: Array  # [feature]


class CategoricalInfo(NamedTuple):
    """The categorical columns. Category `i` has the value `i` and the code `i + 1`."""

    counts: Array  # [feature]; 0 for a column of numbers
    bitset_pools: Array  # [feature]: its row of `Arena.category_bitsets`, by size of bitset
    min_rows_to_rank: (
        int  # smaller nodes cut the categories in their own order, as if they were numbers
    )


class BinnedMatrix(NamedTuple):
    """A binned table, of uint8 or uint16."""

    by_row: Array  # [row, feature], with rows padded so that few straddle cache lines
    by_feature: (
        Array  # [feature, row]; empty where a backend has no use for it, and None in transit
    )
    nonzeros: CscBins | None = None


def binned_layout(bin_edges: BinEdges) -> tuple[np.dtype, int]:
    """The dtype of the codes, and the padded length of a row of them."""
    n_bins = np.diff(bin_edges.offsets)
    dtype = np.dtype(np.uint8 if n_bins.max() <= 256 else np.uint16)
    fits_cache_line = len(n_bins) * dtype.itemsize <= 64
    return dtype, 1 << (len(n_bins) - 1).bit_length() if fits_cache_line else len(n_bins)
