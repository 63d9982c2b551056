"""Passing a boosted node's rows to its children."""

from numba import int64, uint64

from gputrees.kernels.cpu.boosting.feature_bundles import FeatureBundles
from gputrees.kernels.cpu.simd import vector
from gputrees.kernels.cpu.simd.compress import store_at_both_ends
from gputrees.kernels.jit.decorators import inline_function, noinline_function
from gputrees.kernels.layout.arrays import BinArray, RowIndices, UInt8Array

_BLOCK_ROWS = 32


@inline_function
def partition(
    bundles: FeatureBundles, feature: int, goes_left: UInt8Array, rows: RowIndices, out: RowIndices
) -> int:
    """Write the left rows to the front of `out` and the others to its back; count the left ones.

    `goes_left` is indexed by the bins of the feature's bundle.
    """
    column = bundles.columns[bundles.bundle_of[feature] * bundles.bundle_stride :]
    return _partition(column, bundles.row_stride, goes_left, rows, out)


@noinline_function
def _partition(
    column: BinArray, stride: int, goes_left: UInt8Array, rows: RowIndices, out: RowIndices
) -> int:
    """There is no branch: each row is written to both ends, and one of the two is overwritten."""
    n_left, n_odd = 0, rows.size & (_BLOCK_ROWS - 1)
    for position in range(n_odd):
        row = rows[uint64(position)]
        out[uint64(n_left)] = out[uint64(n_left + rows.size - 1 - position)] = row
        n_left += goes_left[column[uint64(row * stride)]]
    for start in range(n_odd, rows.size, _BLOCK_ROWS):
        # All the loads come first: they would wait for each store whose address is not yet known.
        left_bits = 0
        for offset in range(_BLOCK_ROWS):
            row = rows[uint64(start + offset)]
            left_bits |= int64(goes_left[column[uint64(row * stride)]]) << offset
        for position in range(start, start + _BLOCK_ROWS, vector.WIDTH):
            eight_rows, back = vector.load(rows, position), n_left + rows.size - position
            store_at_both_ends(out, n_left, back, eight_rows, left_bits & 0xFF)
            n_left = n_left + vector.count_bits(left_bits & 0xFF)
            left_bits = left_bits >> vector.WIDTH
    return n_left
