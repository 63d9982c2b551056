"""A binned table, and the edges of its bins."""

from typing import NamedTuple

import numpy as np

from gputrees.kernels.layout.arrays import BinArray, Float64Array, Int64Array, UInt32Array

MISSING_BIN = 0  # the bin of NaN; values take bins 1, 2, ... in increasing order
MAX_BIN = 65_535


class BinEdges(NamedTuple):
    """The least and greatest training value of each bin, at `offsets[feature] + bin_index`.

    Both are NaN for MISSING_BIN, and neither is -0.0, which sorts leave among the zeros in any
    order.
    """

    bin_min: Float64Array
    bin_max: Float64Array
    offsets: Int64Array


class CategoricalInfo(NamedTuple):
    """The categorical features. Category `i` has the value `i` and the bin `i + 1`."""

    counts: Int64Array  # [feature]: its categories; 0 for a numeric feature
    bitset_pools: Int64Array  # [feature]: its row of `Arena.category_bitsets`, by size of bitset
    min_rows_to_rank: int  # smaller nodes split the categories in bin order, like numbers


class CompressedBins(NamedTuple):
    """The bins of a sparse table's stored values, laid out as in SciPy. Indices are sorted."""

    indptr: Int64Array
    indices: UInt32Array
    bins: BinArray


class SparseBinnedMatrix(NamedTuple):
    """The bins of a sparse table's stored values."""

    csc: CompressedBins
    csr: CompressedBins  # empty if the table also has dense bins
    zero_bins: BinArray  # [feature]: the bin of the values that are not stored


class BinnedMatrix(NamedTuple):
    """A binned table, of uint8 or uint16. A `sparse` one has `by_row` only if that is small."""

    by_row: BinArray  # [row, feature], with rows padded so that few straddle cache lines
    by_feature: BinArray  # [feature, row]; empty where it would not pay, and None in transit
    sparse: SparseBinnedMatrix | None = None


def binned_layout(bin_edges: BinEdges) -> tuple[np.dtype, int]:
    """The dtype of a table's bins, and the padded length of a row of them."""
    n_bins = np.diff(bin_edges.offsets)
    dtype = np.dtype(np.uint8 if n_bins.max() <= 256 else np.uint16)
    fits_cache_line = len(n_bins) * dtype.itemsize <= 64
    return dtype, 1 << (len(n_bins) - 1).bit_length() if fits_cache_line else len(n_bins)
