"""Finding each feature's bins in a dense table, and the bin of each value."""

import math
import threading
from functools import partial

import numpy as np
from numba import uint64

from gputrees.kernels.cpu.binning.bin_search import BinSearchTable, bin_column, new_search_table
from gputrees.kernels.cpu.binning.transpose import transpose
from gputrees.kernels.host.memory import aligned, read_only, unpooled_buffer
from gputrees.kernels.host.threads import Workers
from gputrees.kernels.jit.decorators import cpu_kernel, inline_function
from gputrees.kernels.layout.arrays import (
    Array,
    BinArray,
    Int32Array,
    Int64Array,
    ValueArray,
    ceil_div,
)
from gputrees.kernels.layout.bins import BinEdges, BinnedMatrix, binned_layout
from gputrees.kernels.rules.binning import bin_start, describe_column

_LEAST_SORT_BYTES, _MOST_SORT_BYTES = 2 << 20, 16 << 20  # of one thread's part of a pass
_LINE_BYTES = 64
_SLICE_VALUES = 1 << 20  # that one thread bins at a time
_BLOCK_ROWS = 256  # of those, the rows that are binned a feature at a time
# The largest tables that are also kept by feature: of rows up to _WIDE_ROW_BYTES, and of wider.
_WIDE_ROW_BYTES, _MAX_COPIED_BYTES, _MAX_WIDE_COPIED_BYTES = 256, 256 << 20, 16 << 20


def find_bins(values: Array, max_bins: Int64Array, workers: Workers) -> list[BinEdges]:
    """The bins of successive runs of features. `values` may be a `LazyMatrix`."""
    (n_rows, n_features), local = values.shape, threading.local()
    is_by_row = isinstance(values, np.ndarray) and values.flags.c_contiguous
    step = min(_columns_in_pass(values, workers.count), n_features)
    room = unpooled_buffer(step * n_rows * values.dtype.itemsize).view(values.dtype)

    def bin_run(first: int, columns: ValueArray, run: slice) -> BinEdges:
        if not is_by_row:
            for index in range(run.start, run.stop):
                columns[index] = values[:, first + index]
        if not hasattr(local, "ranks"):
            local.ranks = unpooled_buffer(4 * n_rows).view(np.int32)
        columns[run].sort(axis=1)
        return bin_sorted_columns(columns[run], max_bins[first:][run], local.ranks)

    runs = []
    for first in range(0, n_features, step):
        columns = room.reshape(step, n_rows)[: n_features - first]
        if is_by_row:
            transpose(values, columns, workers, first)
        runs += workers.over_slices(partial(bin_run, first, columns), len(columns), columns.size)
    return runs


def _columns_in_pass(values: Array, n_threads: int) -> int:
    """How many columns to copy and sort at a time: whole cache lines of a row, if there is room."""
    (n_rows, n_features), itemsize = values.shape, values.dtype.itemsize
    column_bytes = n_rows * itemsize
    wanted = max(ceil_div(_LINE_BYTES // itemsize, n_threads), _LEAST_SORT_BYTES // column_bytes)
    # Together the threads may take as much room as the bins will.
    affordable = max(_MOST_SORT_BYTES, n_rows * n_features // n_threads) // column_bytes
    return n_threads * max(min(wanted, affordable), 1)


def bin_sorted_columns(columns: ValueArray, max_bins: Int64Array, ranks: Int32Array) -> BinEdges:
    """The bins of `columns[feature, row]`, each sorted. `ranks` is room for an int32 a row."""
    bin_edges = empty_edges(np.minimum(max_bins, columns.shape[1]))
    _bin_columns(columns, max_bins, ranks, bin_edges)
    return trimmed(bin_edges)


def empty_edges(max_bins: Int64Array) -> BinEdges:
    """Room for `append_bins` of each feature in turn."""
    size = max_bins.sum() + len(max_bins)
    return BinEdges(np.empty(size), np.empty(size), np.zeros(len(max_bins) + 1, np.int64))


def trimmed(bin_edges: BinEdges) -> BinEdges:
    """A copy without the room that was not used."""
    bin_min, bin_max, offsets = bin_edges
    return BinEdges(bin_min[: offsets[-1]].copy(), bin_max[: offsets[-1]].copy(), offsets)


@cpu_kernel
def _bin_columns(
    columns: ValueArray, max_bins: Int64Array, ranks: Int32Array, out: BinEdges
) -> None:
    for feature in range(columns.shape[0]):
        values, rank = columns[feature], 0
        ranks[0] = 0
        for position in range(values.size - 1):
            rank += values[position + 1] != values[position]
            ranks[position + 1] = rank
        append_bins(values, ranks, max_bins[feature], feature, out)


@inline_function
def append_bins(
    values: ValueArray, ranks: Int32Array, max_bins: int, feature: int, out: BinEdges
) -> None:
    """Write the edges of the next feature, as in `SortedColumn`. Empty bins are left out."""
    column, total = describe_column(values, ranks), out.offsets[feature]
    out.bin_min[total] = out.bin_max[total] = math.nan
    start, total = 0, total + 1
    for index in range(1, min(max_bins, column.n_distinct) + 1):
        stop = bin_start(column, max_bins, index, start)
        if start < stop:  # adding 0.0 turns -0.0 into 0.0
            out.bin_min[total], out.bin_max[total] = values[start] + 0.0, values[stop - 1] + 0.0
            start, total = stop, total + 1
    out.offsets[feature + 1] = total


def bin_values(values: Array, bin_edges: BinEdges, workers: Workers) -> BinnedMatrix:
    """The bin of every value. `values` may be a `LazyMatrix`."""
    n_rows, n_features = values.shape
    dtype, row_length = binned_layout(bin_edges)
    by_row = aligned((n_rows, row_length), dtype)
    binned = BinnedMatrix(by_row, _empty_by_feature(by_row, n_features))
    table = new_search_table(bin_edges, values.dtype)

    def bin_slice(rows: slice) -> None:
        part = read_only(np.ascontiguousarray(values[rows]))
        _bin_rows(part, table, rows.start, binned, np.empty(_BLOCK_ROWS, dtype))

    workers.over_slices(bin_slice, n_rows, n_rows * n_features, max(_SLICE_VALUES // n_features, 1))
    return binned


@cpu_kernel
def _bin_rows(
    values: ValueArray, table: BinSearchTable, first_row: int, binned: BinnedMatrix, spare: BinArray
) -> None:
    """Write the bins of `values[row, feature]` to the rows of `binned` from `first_row` on."""
    for start in range(first_row, first_row + values.shape[0], _BLOCK_ROWS):
        block = values[start - first_row : start - first_row + _BLOCK_ROWS]
        for feature in range(values.shape[1]):
            out = binned.by_feature[feature, start:] if binned.by_feature.size else spare
            bin_column(block[:, feature], table, feature, out)
            for row in range(block.shape[0]):
                binned.by_row[uint64(start + row), feature] = out[row]


def from_rows(by_row: BinArray, workers: Workers) -> BinnedMatrix:
    """The binned table whose `by_row` is given. That must be `aligned`."""
    by_feature = _empty_by_feature(by_row, by_row.shape[1])
    if by_feature.size:
        transpose(by_row, by_feature, workers)
    return BinnedMatrix(by_row, by_feature)


def _empty_by_feature(by_row: BinArray, n_features: int) -> BinArray:
    """A second copy by feature makes a fit a fifth faster, which a large table cannot afford."""
    limit = _MAX_WIDE_COPIED_BYTES if by_row.strides[0] > _WIDE_ROW_BYTES else _MAX_COPIED_BYTES
    return np.empty((n_features, len(by_row) if by_row.nbytes <= limit else 0), by_row.dtype)
