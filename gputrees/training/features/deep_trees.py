"""How many bins deep trees need in a table that has few columns of many values.

If the other columns are rare flags, or the target follows just one column, a deep tree splits that
one until its bins run out. All the trees then end at the same edges, and averaging them removes
less noise than it does with exact splits.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import entr

from gputrees.kernels.layout.arrays import Array, Float64Array, Int64Array

_BINS_A_SPLIT = 8  # along a column, as in `forest_bins`
_LEAST_BINS = 1024  # fewer do not repay bins of two bytes
# A column may get this many times an equal part of the depth. Random splits cost no more with more
# bins, and need more because they are uneven.
_MOST_PARTS, _MOST_PARTS_IF_RANDOM = 1.5, 2.5


class DeepTrees(NamedTuple):
    """What is known of a forest's trees before they grow."""

    depth: float  # of a balanced tree with as many leaves
    random_splits: bool

    def bins_needed(
        self, sample: Array, n_values: Int64Array, continuous: Int64Array, max_bins: int
    ) -> int:
        """Of each `continuous` feature, where `max_bins` is the usual number.

        `n_values[feature]` counts the distinct values of the other features.
        """
        # With a single such column, its bins only keep the trees from fitting noise.
        if len(continuous) < 2 or self._bins(self.depth, len(continuous)) < _LEAST_BINS:
            return max_bins
        other_levels = np.delete(_entropies(sample, n_values, max_bins), continuous).sum()
        n_bins = self._bins(self.depth - other_levels, len(continuous))
        return max(n_bins, max_bins) if n_bins >= _LEAST_BINS else max_bins

    def _bins(self, n_levels: float, n_continuous: int) -> int:
        n_parts = _MOST_PARTS_IF_RANDOM if self.random_splits else _MOST_PARTS
        return int(_BINS_A_SPLIT * 2 ** (n_levels * n_parts / n_continuous))


def _entropies(sample: Array, n_values: Int64Array, max_bins: int) -> Float64Array:
    """The levels that each column can take, if its values other than zero are equally common."""
    n_nonzero = np.ravel((sample != 0).sum(axis=0))
    nonzero = n_nonzero / sample.shape[0]
    # The values of a sparse table's emptier columns are not counted, and a dense table must agree.
    n_other_values = np.where(n_nonzero < max_bins, 1, np.maximum(n_values - (nonzero < 1), 1))
    return (entr(nonzero) + entr(1 - nonzero)) / np.log(2) + nonzero * np.log2(n_other_values)
