"""A binned sparse table as a dense one."""

import numpy as np

from gputrees.kernels.host.memory import aligned
from gputrees.kernels.layout.arrays import BinArray
from gputrees.kernels.layout.bins import CompressedBins


def densify(csc: CompressedBins, zero_bins: BinArray, shape: tuple[int, int]) -> BinArray:
    """The bins by row, in an array whose rows may be padded."""
    n_features, by_row = len(zero_bins), aligned(shape, zero_bins.dtype)
    by_row[:, :n_features] = zero_bins
    features = np.arange(n_features, dtype=np.int32).repeat(np.diff(csc.indptr))
    by_row[csc.indices, features] = csc.bins
    return by_row
