"""Building, adding and subtracting histograms.

A node's histogram is indexed [plane, 2 * bin], as `packing` describes, and has the bins of every
bundle. The bins of a bundle start at `FeatureBundles.first_bins`.
"""

from numba import int64, uint64

from gputrees.kernels.cpu.boosting.feature_bundles import NARROW_BINS, FeatureBundles
from gputrees.kernels.cpu.boosting.packing import Packing, count_in
from gputrees.kernels.cpu.boosting.sparse_bins import SparseBins
from gputrees.kernels.cpu.simd import vector
from gputrees.kernels.cpu.simd.vector import WIDTH
from gputrees.kernels.jit.decorators import inline_function, noinline_function
from gputrees.kernels.layout.arrays import Histogram, Int64Array, RowIndices, UInt8Array

# A block of rows stays in the L2 cache while it is added to one block of bundles after another.
_BLOCK_BUNDLES, _BLOCK_ROWS = 32, 8192
_PREFETCHED_ROWS = 64  # a node's rows are scattered, and 16 ahead would not hide the level-3 cache


@inline_function
def build_histogram(
    bundles: FeatureBundles,
    which: range,
    packing: Packing,
    pairs: Int64Array,
    rows: RowIndices,
    histogram: Histogram,
) -> None:
    """Add `pairs[plane, 2 * row]` of `rows` to the bins of the bundles in `which`."""
    for start in range(0, rows.size, packing.run_rows):
        run = rows[start : start + packing.run_rows]
        for plane in range(packing.row_planes):
            _add_rows(bundles, which, pairs[plane], run, histogram[plane])
        if packing.histogram_planes > packing.row_planes:
            _move_hessians(bundles, which, packing, histogram)


@inline_function
def _add_rows(
    bundles: FeatureBundles, which: range, pairs: Int64Array, rows: RowIndices, sums: Histogram
) -> None:
    narrow = range(which.start, min(which.stop, bundles.n_narrow))
    is_sparse = bundles.sparse_bins.default_bins.size > 0
    if is_sparse:
        _add_sparse(bundles.sparse_bins, bundles.first_bins, narrow, pairs, rows, sums)
    for start in range(0, rows.size, _BLOCK_ROWS):
        block = rows[start : start + _BLOCK_ROWS]
        if not is_sparse:
            for first in range(narrow.start, narrow.stop, _BLOCK_BUNDLES):
                n_bundles = min(narrow.stop - first, _BLOCK_BUNDLES)
                binned, out = bundles.by_row[first:], sums[2 * NARROW_BINS * first :]
                _add_narrow(binned, bundles.row_bytes, n_bundles, pairs, block, out)
        for bundle in range(max(which.start, narrow.stop), min(which.stop, bundles.first_rare)):
            column = bundles.columns[bundle * bundles.bundle_stride :]
            out = sums[2 * bundles.first_bins[bundle] :]
            for row in block:
                bin_index = int64(column[uint64(row * bundles.row_stride)])
                gradient, word = pairs[uint64(2 * row)], pairs[uint64(2 * row + 1)]
                vector.add_pair(out, 2 * bin_index, gradient, word)


@noinline_function
def _add_narrow(
    binned: UInt8Array,
    row_bytes: int,
    n_bundles: int,
    pairs: Int64Array,
    rows: RowIndices,
    sums: Histogram,
) -> None:
    """Boosting's innermost loop: a row's bins of up to _BLOCK_BUNDLES bundles are adjacent.

    A load may wait for every earlier store whose address is not yet known, so each word of bins is
    loaded before the stores of the word before it.
    """
    start, row = 0, int64(rows[0])
    first_word = vector.load_word(binned, row * row_bytes)
    while start < rows.size:  # the last rows look less far ahead, and the very last not at all
        n_later = rows.size - start - 1
        ahead = _PREFETCHED_ROWS if n_later >= _PREFETCHED_ROWS else min(n_later, 1)
        for position in range(start, rows.size - ahead):
            later = int64(rows[uint64(position + ahead)])
            vector.prefetch(binned, later * row_bytes)
            vector.prefetch(pairs, 2 * later)
            pair = pairs[uint64(2 * row)], pairs[uint64(2 * row + 1)]
            row_start, eight_bins = row * row_bytes, first_word
            row = int64(rows[uint64(position + min(ahead, 1))])
            first_word = vector.load_word(binned, row * row_bytes)
            for first in range(0, _BLOCK_BUNDLES, 8):
                next_word = vector.load_word(binned, row_start + first + 8)
                if not _add_to_eight(sums, first, n_bundles, eight_bins, pair):
                    break
                eight_bins = next_word
        start = rows.size - ahead


@inline_function
def _add_to_eight(
    sums: Histogram, first: int, n_bundles: int, eight_bins: int, pair: tuple[int, int]
) -> bool:
    """False once the bundles run out. Fixed bounds let LLVM unroll this, with a way out of each."""
    for byte in range(8):
        if first + byte >= n_bundles:
            return False
        bin_index = NARROW_BINS * (first + byte) + ((eight_bins >> (8 * byte)) & 0xFF)
        vector.add_pair(sums, 2 * bin_index, pair[0], pair[1])
    return True


@noinline_function
def _add_sparse(
    sparse_bins: SparseBins,
    first_bins: Int64Array,
    which: range,
    pairs: Int64Array,
    rows: RowIndices,
    sums: Histogram,
) -> None:
    """Add all the rows to each default bin at once, and move the listed ones out of it."""
    total_gradient = total_word = 0
    first_entry, stop_entry = first_bins[which.start], first_bins[which.stop]
    for row in rows:
        gradient, word = pairs[uint64(2 * row)], pairs[uint64(2 * row + 1)]
        total_gradient += gradient
        total_word += word
        for index in range(sparse_bins.starts[row], sparse_bins.starts[row + 1]):
            entry = int64(sparse_bins.entries[uint64(index)])
            if first_entry <= entry < stop_entry:
                default_bin = int64(sparse_bins.default_of[uint64(entry) // uint64(WIDTH)])
                vector.add_pair(sums, 2 * entry, gradient, word)
                vector.add_pair(sums, 2 * default_bin, -gradient, -word)
    for bundle in which:
        vector.add_pair(sums, 2 * sparse_bins.default_bins[bundle], total_gradient, total_word)


@inline_function
def _vectors_of(bundles: FeatureBundles, bundle: int) -> range:
    """Where each eight of a bundle's pairs start in a plane."""
    start = 2 * bundles.first_bins[bundle]
    n_bins = bundles.n_bins[bundle] if bundle < bundles.first_rare else 0
    return range(start, start + 2 * n_bins, 2 * WIDTH)


@inline_function
def _move_hessians(
    bundles: FeatureBundles, which: range, packing: Packing, histogram: Histogram
) -> None:
    """From the count words to the second plane, which makes room for another run of rows."""
    for bundle in which:
        for start in _vectors_of(bundles, bundle):
            gradients, words = vector.load_pairs(histogram[0], start)
            unused, hessians = vector.load_pairs(histogram[1], start)
            hessians += words >> packing.count_bits
            vector.store_pairs(histogram[0], start, gradients, count_in(packing, words))
            vector.store_pairs(histogram[1], start, unused, hessians)


@inline_function
def clear_histogram(bundles: FeatureBundles, which: range, histogram: Histogram) -> None:
    """Set the bins of the bundles in `which` to 0, up to a whole vector."""
    for plane in range(len(histogram)):
        sums = histogram[plane]
        for bundle in which:
            for start in _vectors_of(bundles, bundle):
                vector.store(sums, start, vector.broadcast(0))
                vector.store(sums, start + WIDTH, vector.broadcast(0))


@inline_function
def add_histogram(
    bundles: FeatureBundles, bundle: int, other: Histogram, histogram: Histogram
) -> None:
    """`histogram += other`, for the bins of one bundle."""
    for plane in range(len(histogram)):
        sums, addends = histogram[plane], other[plane]
        for start in _vectors_of(bundles, bundle):
            for index in (start, start + WIDTH):
                vector.store(sums, index, vector.load(sums, index) + vector.load(addends, index))


@inline_function
def subtract_histogram(
    bundles: FeatureBundles, bundle: int, other: Histogram, histogram: Histogram
) -> None:
    """`histogram -= other`, for the bins of one bundle."""
    for plane in range(len(histogram)):
        sums, removed = histogram[plane], other[plane]
        for start in _vectors_of(bundles, bundle):
            for index in (start, start + WIDTH):
                vector.store(sums, index, vector.load(sums, index) - vector.load(removed, index))
