"""A table's codes as *bundles*: the columns that histograms are filled from.

Columns of few codes, one-hot ones above all, share a bundle, whose codes number the combinations
that occur. A member's histogram is a sum of its bundle's cells, so the model is the same.
"""

from typing import NamedTuple

import numpy as np
from numba import uint64

from gputrees.kernels.cpu.binning.dense import transpose_binned
from gputrees.kernels.cpu.boosting.sparse_bins import SparseBins, list_sparse_bins
from gputrees.kernels.host.memory import aligned
from gputrees.kernels.host.threads import Workers
from gputrees.kernels.jit.decorators import cpu_kernel
from gputrees.kernels.layout.arrays import Array, ceil_div
from gputrees.kernels.layout.bins import BinnedMatrix

BYTE_CELLS = 264  # of a bundle of bytes; 256 would put each code of all bundles in one cache set
_MOST_SHARED_BINS = 48
_WIDEST_DOUBLED_BYTES = 64  # in a tall table, dividing rows by a copy in columns halves the time
_ROWS_PER_CELL = 256  # with fewer, visiting a shared bundle's cells costs more than sharing saves


class FeatureBundles(NamedTuple):
    by_row: Array  # flat bytes, `row_step` a row, of the first `n_narrow` bundles; then 8 more
    row_step: int
    n_narrow: int
    columns: Array  # flat; a bundle's code is at `row * steps[0] + bundle * steps[1]`
    steps: tuple[int, int]
    first_cells: Array  # [bundle], and the total
    n_bins: Array  # [bundle]
    first_features: Array  # [bundle]: its place in `features`
    features: Array  # features
    places: Array  # [feature, its bundle or its row of `own_bins`]; -1 if it has a bundle alone
    own_bins: Array  # [shared feature, code of the bundle]
    rare_first: Array  # [shared feature]: the bundle's codes, with those of its usual own code last
    n_rare: Array
    sparse_bins: SparseBins  # of the narrow bundles


class _Bundle(NamedTuple):
    column: Array
    n_bins: int
    features: list[int]
    own_bins: list[Array]


def plan_bundles(
    binned: BinnedMatrix, n_bins: Array, workers: Workers, may_share: bool = True
) -> FeatureBundles:
    n_rows, n_features = len(binned.by_row), len(n_bins)
    by_feature = binned.by_feature if binned.by_feature.size else binned.by_row.T
    if not binned.by_feature.size and binned.by_row.strides[0] <= _WIDEST_DOUBLED_BYTES:
        by_feature = np.empty((n_features, n_rows), by_feature.dtype)
        transpose_binned(binned.by_row, by_feature, workers)
    bundles = _share(by_feature, n_bins, min(256, n_rows // _ROWS_PER_CELL) * may_share)
    n_narrow = sum(bundle.n_bins <= 256 for bundle in bundles)
    if len(bundles) == n_features and by_feature.itemsize == 1:
        bundles.sort(key=lambda bundle: bundle.features)
        by_row, columns = binned.by_row, by_feature
    else:
        bundles.sort(key=lambda bundle: bundle.n_bins > 256)
        columns = np.array([bundle.column for bundle in bundles], by_feature.dtype)
        by_row = aligned(
            (n_rows, 1 << (n_narrow - 1).bit_length() if 0 < n_narrow < 64 else n_narrow), np.uint8
        )
        workers.over_slices(
            lambda rows: _transpose(columns[:n_narrow], rows.start, by_row[rows]),
            n_rows,
            by_row.size,
        )
    places, own_bins = np.full((n_features, 2), -1), list[Array]()
    for number, bundle in enumerate(bundles):
        places[bundle.features, 0] = number
        if len(bundle.features) > 1:
            places[bundle.features, 1] = len(own_bins) + np.arange(len(bundle.features))
            own_bins += bundle.own_bins
    is_rare = [own != np.bincount(own).argmax() for own in own_bins]
    sizes = [max(8 * ceil_div(bundle.n_bins, 8), BYTE_CELLS) for bundle in bundles]
    return FeatureBundles(
        # `aligned` leaves a line free after its array, so a word can be loaded at any byte.
        by_row=np.lib.stride_tricks.as_strided(by_row, (by_row.size + 8,), (1,)),
        row_step=by_row.shape[1],
        n_narrow=n_narrow,
        columns=columns.ravel("K"),
        steps=(columns.strides[1] // columns.itemsize, columns.strides[0] // columns.itemsize),
        first_cells=np.cumsum([0, *sizes]),
        n_bins=np.array([bundle.n_bins for bundle in bundles]),
        first_features=np.cumsum([0, *(len(bundle.features) for bundle in bundles)]),
        features=np.concatenate([bundle.features for bundle in bundles]),
        places=places,
        own_bins=_as_rows(own_bins),
        rare_first=_as_rows([np.argsort(~own) for own in is_rare]),
        n_rare=np.array([own.sum() for own in is_rare], np.int64),
        sparse_bins=list_sparse_bins(by_row[:, :n_narrow], workers),
    )


def _as_rows(lists: list[Array]) -> Array:
    return np.array([np.resize(own, 256) for own in lists], np.uint8).reshape(-1, 256)


def _share(by_feature: Array, n_bins: Array, most_cells: int) -> list[_Bundle]:
    """Add each column of few codes to the last shared bundle, while the combinations fit."""
    alone, shared = list[_Bundle](), list[_Bundle]()
    for feature, count in enumerate(n_bins.tolist()):
        bundle = _Bundle(by_feature[feature], count, [feature], [np.arange(count)])
        if count > min(_MOST_SHARED_BINS, most_cells):
            alone.append(bundle)
        elif shared and (joined := _join(shared[-1], bundle, most_cells)):
            shared[-1] = joined
        else:
            shared.append(bundle)
    return alone + shared


def _join(first: _Bundle, second: _Bundle, most_cells: int) -> _Bundle | None:
    joined = np.empty(len(first.column), first.column.dtype)
    pairs = np.empty((most_cells, 2), np.int64)
    numbers = np.full((first.n_bins, second.n_bins), -1)
    a, b = (np.ascontiguousarray(bundle.column) for bundle in (first, second))
    count = _number_pairs(a, b, numbers, pairs, joined)
    if not count:
        return None
    own_bins = [own[pairs[:count, 0]] for own in first.own_bins] + [pairs[:count, 1]]
    return _Bundle(joined, count, first.features + second.features, own_bins)


@cpu_kernel
def _number_pairs(first: Array, second: Array, numbers: Array, pairs: Array, out: Array) -> int:
    """Return how many distinct pairs of codes there are, or 0 if `pairs` has no room for them."""
    count = 0
    for row in range(out.size):
        a, b = first[uint64(row)], second[uint64(row)]
        if numbers[a, b] < 0:
            if count == len(pairs):
                return 0
            numbers[a, b], pairs[count, 0], pairs[count, 1] = count, a, b
            count += 1
        out[uint64(row)] = numbers[a, b]
    return count


@cpu_kernel
def _transpose(columns: Array, first_row: int, out: Array) -> None:
    for start in range(0, len(out), 256):
        for bundle in range(len(columns)):
            for row in range(start, min(start + 256, len(out))):
                out[uint64(row), bundle] = columns[bundle, uint64(first_row + row)]
