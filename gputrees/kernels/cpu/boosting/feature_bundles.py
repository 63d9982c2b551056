"""A binned table as *bundles*: the columns that histograms are built from.

Features with few bins, one-hot ones above all, form one bundle, which has a bin for each
combination that occurs. A feature's histogram is a sum of its bundle's bins, so the model is the
same. Every other feature is a bundle by itself. A bundle is *narrow* if its bins fit a byte.
"""

from typing import NamedTuple

import numpy as np
from numba import uint64

from gputrees.kernels.cpu.binning.transpose import transpose
from gputrees.kernels.cpu.boosting.sparse_bins import SparseBins, list_sparse_bins, new_sparse_bins
from gputrees.kernels.cpu.boosting.sparse_columns import SparseColumns, no_sparse_columns
from gputrees.kernels.cpu.simd.vector import WIDTH
from gputrees.kernels.host.memory import aligned
from gputrees.kernels.host.threads import Workers
from gputrees.kernels.jit.decorators import cpu_kernel
from gputrees.kernels.layout.arrays import BinArray, BoolArray, Int64Array, UInt8Array, ceil_div
from gputrees.kernels.layout.bins import BinnedMatrix, SparseBinnedMatrix

# The room for a narrow bundle in a histogram. 256 would put a bin of every bundle in one cache set.
NARROW_BINS = 264
UNBUNDLED = -1

_BYTE_VALUES = 256
_MOST_BINS_TO_BUNDLE = 48
_ROWS_PER_BUNDLE_BIN = 256  # with fewer, visiting a bundle's bins costs more than bundling saves
_ROWS_PER_UNIT_OF_WORK = 4  # joining two features is so quick that threads must get more rows
_LEAST_STORED_PER_BIN = 4  # the values for each bin that a sparse feature needs, not to be rare
_MOST_TRANSPOSED_BYTES = 64  # of a row; a copy by columns halves the time to partition a tall table
_COPIED_BYTES, _LEAST_COPIED_ROWS = 1 << 20, 8192


class BinMaps(NamedTuple):
    """From a bundle's bins to those of one of its features. Each has a row here."""

    feature_bins: UInt8Array  # [map, bin of the bundle]
    nondefault_first: UInt8Array  # [map]: the bundle's bins by the feature's, its default last
    n_nondefault: Int64Array  # [map]: how many come before the default's


class FeatureBundles(NamedTuple):
    """The bundles' bins, by row for histograms and by column for partitions. Narrow ones lead."""

    n_narrow: int
    first_rare: int  # bundles from here on have no room in a histogram: see `sparse_columns`
    by_row: UInt8Array  # flat: `row_bytes` a row, of the narrow bundles
    row_bytes: int
    columns: BinArray  # flat: a bin is at `row * row_stride + bundle * bundle_stride`
    row_stride: int
    bundle_stride: int
    n_bins: Int64Array  # [bundle]
    first_bins: Int64Array  # [bundle], and the total: where its bins start in a histogram
    first_features: Int64Array  # [bundle], and the total: where its features start in `features`
    features: Int64Array
    bundle_of: Int64Array  # [feature]
    map_of: Int64Array  # [feature]: its row in `maps`, or UNBUNDLED
    maps: BinMaps
    sparse_bins: SparseBins  # of the narrow bundles
    sparse_columns: SparseColumns


class _Bundle(NamedTuple):
    column: BinArray
    n_bins: int
    features: list[int]
    feature_bins: list[Int64Array]  # for each feature, [bin of the bundle]


def bundle_features(
    binned: BinnedMatrix, n_bins: Int64Array, workers: Workers, may_bundle: bool = True
) -> FeatureBundles:
    """Lay out a table whose features have `n_bins`. It is not copied if no features are bundled."""
    n_rows, n_features = len(binned.by_row), len(n_bins)
    by_feature = _by_feature(binned, n_features, workers)
    most_bins = min(_BYTE_VALUES, n_rows // _ROWS_PER_BUNDLE_BIN) if may_bundle else 0
    bundles = _group(by_feature, n_bins, most_bins, workers)
    n_narrow = sum(bundle.n_bins <= _BYTE_VALUES for bundle in bundles)
    if len(bundles) == n_features and by_feature.itemsize == 1:
        bundles.sort(key=lambda bundle: bundle.features)
        by_row, columns = binned.by_row, by_feature
    else:
        bundles.sort(key=lambda bundle: bundle.n_bins > _BYTE_VALUES)
        columns = _stack([bundle.column for bundle in bundles], by_feature.dtype, workers)
        by_row = _narrow_rows(columns[:n_narrow], workers)
    bundle_of, map_of = np.empty(n_features, np.int64), np.full(n_features, UNBUNDLED)
    feature_bins = list[Int64Array]()
    for number, bundle in enumerate(bundles):
        bundle_of[bundle.features] = number
        if len(bundle.features) > 1:
            map_of[bundle.features] = len(feature_bins) + np.arange(len(bundle.features))
            feature_bins += bundle.feature_bins
    sizes = [max(WIDTH * ceil_div(bundle.n_bins, WIDTH), NARROW_BINS) for bundle in bundles]
    first_bins = np.cumsum([0, *sizes])
    return FeatureBundles(
        n_narrow=n_narrow,
        first_rare=len(bundles),
        # `aligned` leaves a line free after its array, so two words can be loaded past any byte.
        by_row=np.lib.stride_tricks.as_strided(by_row, (by_row.size + 16,), (1,)),
        row_bytes=by_row.shape[1],
        columns=columns.ravel("K"),
        row_stride=columns.strides[1] // columns.itemsize,
        bundle_stride=columns.strides[0] // columns.itemsize,
        n_bins=np.array([bundle.n_bins for bundle in bundles]),
        first_bins=first_bins,
        first_features=np.cumsum([0, *(len(bundle.features) for bundle in bundles)]),
        features=np.concatenate([bundle.features for bundle in bundles]),
        bundle_of=bundle_of,
        map_of=map_of,
        maps=_bin_maps(feature_bins),
        sparse_bins=list_sparse_bins(by_row[:, :n_narrow], first_bins, workers),
        sparse_columns=no_sparse_columns(columns.dtype),
    )


def bundle_sparse_features(
    sparse: SparseBinnedMatrix, n_bins: Int64Array, min_samples_leaf: int
) -> FeatureBundles:
    """Lay out a table that has no dense bins: a bundle for each feature that could be split on.

    All but the rare ones are in `sparse_bins`, and count as narrow. `columns` is room for the one
    feature that a node is being partitioned by.
    """
    (csc, csr, zero_bins), n_rows = sparse, len(sparse.csr.indptr) - 1
    n_stored, sizes = np.diff(csc.indptr), (n_bins + WIDTH - 1) // WIDTH * WIDTH
    could_split = n_stored >= min(min_samples_leaf, n_stored.max())  # keep at least one
    is_frequent = could_split & (n_stored >= _LEAST_STORED_PER_BIN * sizes)
    frequent, rare = np.flatnonzero(is_frequent), np.flatnonzero(could_split & ~is_frequent)
    features = np.concatenate([frequent, rare])
    bundle_of = np.zeros(len(n_bins), np.int64)
    bundle_of[features] = np.arange(len(features))
    first_bins = np.append(0, np.where(is_frequent, sizes, 0)[features].cumsum())

    is_entry = is_frequent[csr.indices]
    entries = first_bins[bundle_of].astype(np.uint32)[csr.indices[is_entry]] + csr.bins[is_entry]
    starts = np.append(0, is_entry.cumsum())[csr.indptr]
    return FeatureBundles(
        n_narrow=len(frequent),
        first_rare=len(frequent),
        by_row=np.empty(0, np.uint8),
        row_bytes=0,
        columns=np.empty(n_rows, zero_bins.dtype),
        row_stride=1,
        bundle_stride=0,
        n_bins=n_bins[features],
        first_bins=first_bins,
        first_features=np.arange(len(features) + 1),
        features=features,
        bundle_of=bundle_of,
        map_of=np.full(len(n_bins), UNBUNDLED),
        maps=_bin_maps([]),
        sparse_bins=new_sparse_bins(first_bins, zero_bins[frequent], starts, entries),
        sparse_columns=SparseColumns(
            csc, zero_bins, np.empty(n_rows if len(rare) else 0, np.int32)
        ),
    )


def for_another_tree(bundles: FeatureBundles) -> FeatureBundles:
    """The same bundles, with new memory in place of what growing a sparse table's tree writes."""
    sparse = bundles.sparse_columns
    if not sparse.zero_bins.size:
        return bundles
    sparse = sparse._replace(node_of_row=np.empty_like(sparse.node_of_row))
    return bundles._replace(columns=np.empty_like(bundles.columns), sparse_columns=sparse)


def _by_feature(binned: BinnedMatrix, n_features: int, workers: Workers) -> BinArray:
    if binned.by_feature.size:
        return binned.by_feature
    if binned.by_row.strides[0] > _MOST_TRANSPOSED_BYTES:
        return binned.by_row.T
    by_feature = np.empty((n_features, len(binned.by_row)), binned.by_row.dtype)
    transpose(binned.by_row, by_feature, workers)
    return by_feature


def _stack(columns: list[BinArray], dtype: np.dtype, workers: Workers) -> BinArray:
    """[column, row]. They may lie in a table by rows, so a cached piece is copied at a time."""
    out = np.empty((len(columns), len(columns[0])), dtype)
    workers.over_slices(
        lambda rows: np.stack([column[rows] for column in columns], out=out[:, rows]),
        out.shape[1],
        out.size,
        max(_COPIED_BYTES // (len(columns) * out.itemsize), _LEAST_COPIED_ROWS),
    )
    return out


def _narrow_rows(columns: BinArray, workers: Workers) -> UInt8Array:
    """`columns` as [row, bundle]. A short row is padded so that it lies in one cache line."""
    n_bundles, n_rows = columns.shape
    row_bytes = 1 << (n_bundles - 1).bit_length() if 0 < n_bundles < 64 else n_bundles
    by_row = aligned((n_rows, row_bytes), np.uint8)
    transpose(columns, by_row, workers)
    return by_row


def _bin_maps(feature_bins: list[Int64Array]) -> BinMaps:
    def as_rows(arrays: list[Int64Array]) -> UInt8Array:
        rows = np.zeros((len(arrays), _BYTE_VALUES), np.uint8)
        for row, array in zip(rows, arrays, strict=True):
            row[: len(array)] = array
        return rows

    is_default = [bins == np.bincount(bins).argmax() for bins in feature_bins]
    return BinMaps(
        feature_bins=as_rows(feature_bins),
        nondefault_first=as_rows(list(map(np.lexsort, zip(feature_bins, is_default, strict=True)))),
        n_nondefault=np.array([np.count_nonzero(~flags) for flags in is_default], np.int64),
    )


def _group(
    by_feature: BinArray, n_bins: Int64Array, most_bins: int, workers: Workers
) -> list[_Bundle]:
    """Add each feature of few bins to the last such bundle, while the combinations fit."""
    alone, joint = list[_Bundle](), list[_Bundle]()
    for feature, count in enumerate(n_bins.tolist()):
        bundle = _Bundle(by_feature[feature], count, [feature], [np.arange(count)])
        if count > min(_MOST_BINS_TO_BUNDLE, most_bins):
            alone.append(bundle)
        elif joint and (joined := _join(joint[-1], bundle, most_bins, workers)):
            joint[-1] = joined
        else:
            joint.append(bundle)
    return alone + joint


def _join(bundle: _Bundle, single: _Bundle, most_bins: int, workers: Workers) -> _Bundle | None:
    """`bundle` with one more feature, or None if that would take more than `most_bins`."""
    n_rows, shape = len(bundle.column), (bundle.n_bins, single.n_bins)
    column = np.empty(n_rows, bundle.column.dtype)
    joint_bins = np.empty(n_rows, np.uint16)  # the place of each row's two bins in `shape`

    def find_joint_bins(rows: slice) -> BoolArray:
        first, second = (np.ascontiguousarray(source.column[rows]) for source in (bundle, single))
        occurs = np.zeros(shape, bool)
        _find_joint_bins(first, second, single.n_bins, joint_bins[rows], occurs.ravel())
        return occurs

    work = n_rows // _ROWS_PER_UNIT_OF_WORK
    occurs = np.any(workers.over_slices(find_joint_bins, n_rows, work, each=1), axis=0)
    bundle_bins, single_bins = np.nonzero(occurs)
    if len(bundle_bins) > most_bins:
        return None
    numbers = (occurs.cumsum() - 1).astype(column.dtype)
    workers.over_slices(
        lambda rows: _look_up(numbers, joint_bins[rows], column[rows]), n_rows, work, each=1
    )
    feature_bins = [*(bins[bundle_bins] for bins in bundle.feature_bins), single_bins]
    return _Bundle(column, len(bundle_bins), bundle.features + single.features, feature_bins)


@cpu_kernel
def _find_joint_bins(
    first: BinArray, second: BinArray, n_second_bins: int, joint_bins: BinArray, occurs: BoolArray
) -> None:
    """Number each row's pair of bins in `joint_bins[row]`, and set `occurs[number]`."""
    for row in range(joint_bins.size):
        joint_bins[uint64(row)] = first[uint64(row)] * n_second_bins + second[uint64(row)]
    for joint_bin in joint_bins:
        occurs[joint_bin] = True


@cpu_kernel
def _look_up(numbers: BinArray, joint_bins: BinArray, out: BinArray) -> None:
    """`out[row] = numbers[joint_bins[row]]`, where NumPy would first widen the indices."""
    for row in range(out.size):
        out[uint64(row)] = numbers[joint_bins[uint64(row)]]
