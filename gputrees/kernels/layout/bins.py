"""A binned table, and the edges of its bins."""

from typing import NamedTuple

import numpy as np

from gputrees.kernels.layout.arrays import Array

MISSING = 0  # the code of NaN; values take codes 1, 2, ... in increasing order
MAX_CODE = 65_535


class Bins(NamedTuple):
    """The least and greatest training value of each code, at `offsets[feature] + code`.

    Both are NaN for MISSING, and neither is -0.0, which sorts leave among the zeros in any order.
    """

    lowest: Array
    highest: Array
    offsets: Array


class Nonzeros(NamedTuple):
    """The stored cells of a sparse table, by column."""

    starts: Array
    rows: Array
    codes: Array
    zero_codes: Array  # [feature]


class Levels(NamedTuple):
    """The categorical columns. Level `i` has the value `i` and the code `i + 1`."""

    counts: Array  # [feature]; 0 for a column of numbers
    shelves: Array  # [feature]: its row of `Arena.sets`, shared by columns with sets of one size
    min_rows_node: int  # smaller nodes cut the levels in their own order, as if they were numbers


class Codes(NamedTuple):
    """A binned table, of uint8 or uint16."""

    by_row: Array  # [row, feature], with rows padded so that few straddle cache lines
    by_feature: (
        Array  # [feature, row]; empty where a backend has no use for it, and None in transit
    )
    nonzeros: Nonzeros | None = None


def code_layout(bins: Bins) -> tuple[np.dtype, int]:
    """The dtype of the codes, and the padded length of a row of them."""
    n_codes = np.diff(bins.offsets)
    dtype = np.dtype(np.uint8 if n_codes.max() <= 256 else np.uint16)
    fits_cache_line = len(n_codes) * dtype.itemsize <= 64
    return dtype, 1 << (len(n_codes) - 1).bit_length() if fits_cache_line else len(n_codes)
