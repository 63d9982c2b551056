"""How the CPU stores a histogram's three sums, so that a row costs one 128-bit addition a feature.

Rows and bins are both pairs of int64, in arrays indexed [plane, 2 * row or 2 * bin]. The first
plane holds the gradient and a *count word*, whose low `count_bits` are the number of rows.

| The word has room for | Rows                 | Histograms                                       |
|-----------------------|----------------------|--------------------------------------------------|
| All the hessians      | Hessian in the word  | Hessian in the word                              |
| A long run of them    | Hessian in the word  | It moves to a second plane after each run        |
| Only a few            | It has a second plane| A second pass over the rows fills a second plane |

The model is the same in each case. Of a pair in a second plane, only the second number is used.
"""

from typing import NamedTuple

from numba import uint64

from gputrees.kernels.jit.decorators import inline_function
from gputrees.kernels.layout.arrays import Histogram, Int64Array, Record
from gputrees.kernels.layout.boosting import FeatureHistogram
from gputrees.kernels.rules.primitives import ScalarOrVector

_SHORTEST_RUN_BITS = 13  # after fewer rows, visiting every bin costs more than a second pass


class Packing(NamedTuple):
    """Where the hessians of one fit are."""

    count_bits: int
    run_rows: int  # how many rows can be added to a count word
    row_planes: int
    histogram_planes: int


def choose_packing(n_rows: int, hessian_bits: int) -> Packing:
    """The fastest of the three forms that cannot overflow."""
    count_bits = max(n_rows.bit_length(), 1)
    run_bits = 63 - count_bits - hessian_bits
    if run_bits >= count_bits:
        return Packing(count_bits, 1 << count_bits, 1, 1)
    if run_bits >= _SHORTEST_RUN_BITS:
        return Packing(count_bits, (1 << run_bits) - 1, 1, 2)
    return Packing(count_bits, 1 << count_bits, 2, 2)


@inline_function
def count_in(packing: Packing, word: ScalarOrVector) -> ScalarOrVector:
    """The number of rows in a count word."""
    return word & ((1 << packing.count_bits) - 1)


@inline_function
def hessian_shift(packing: Packing, n_planes: int) -> int:
    """How far the hessians lie above bit 0, in the last plane of rows or of a histogram."""
    return packing.count_bits if n_planes == 1 else 0


@inline_function
def node_pair(packing: Packing, node: Record, plane: int) -> tuple[int, int]:
    """A node's sums, as one plane of a histogram would hold them."""
    if plane == 1:
        return 0, node.hessian
    if packing.histogram_planes == 2:
        return node.gradient, node.count
    return node.gradient, (node.hessian << packing.count_bits) | node.count


@inline_function
def row_pair(packing: Packing, pairs: Int64Array, row: int, plane: int) -> tuple[int, int]:
    """As `node_pair`, for a row of `pairs[plane, 2 * row]`."""
    row_plane = pairs[min(plane, packing.row_planes - 1)]
    gradient, word = row_plane[uint64(2 * row)], row_plane[uint64(2 * row + 1)]
    if packing.histogram_planes == packing.row_planes:
        return gradient, word
    return gradient, word >> packing.count_bits if plane == 1 else count_in(packing, word)


@inline_function
def unpacked(packing: Packing, histogram: Histogram, first: int, n_bins: int) -> FeatureHistogram:
    """The view that the shared rules take of `n_bins` bins, from bin `first` on."""
    start, stop = 2 * first, 2 * (first + n_bins)
    return FeatureHistogram(
        gradients=histogram[0, start:stop:2],
        hessians=histogram[-1, start + 1 : stop : 2],
        counts=histogram[0, start + 1 : stop : 2],
        hessian_shift=hessian_shift(packing, packing.histogram_planes),
        count_mask=count_in(packing, -1),
    )
