"""A binned sparse table as a dense one."""

from numba import uint64

from gputrees.kernels.host.memory import aligned
from gputrees.kernels.jit.decorators import cpu_kernel
from gputrees.kernels.layout.arrays import BinArray
from gputrees.kernels.layout.bins import CompressedBins


def densify(csc: CompressedBins, zero_bins: BinArray, shape: tuple[int, int]) -> BinArray:
    """The bins by row, in an array whose rows may be padded."""
    by_row = aligned(shape, zero_bins.dtype)
    by_row[:, : len(zero_bins)] = zero_bins
    _scatter(csc, by_row)
    return by_row


@cpu_kernel
def _scatter(csc: CompressedBins, by_row: BinArray) -> None:
    """Write each stored value's bin to `by_row[row, feature]`."""
    for feature in range(csc.indptr.size - 1):
        for index in range(csc.indptr[feature], csc.indptr[feature + 1]):
            by_row[csc.indices[uint64(index)], uint64(feature)] = csc.bins[uint64(index)]
