"""Finding each feature's bins in a dense table, and the bin of each value."""

import math
import threading
from collections.abc import Iterator
from functools import partial

import numpy as np
from numba import uint64

from gputrees.kernels.cpu.binning.bin_search import BinSearchTable, bin_column, new_search_table
from gputrees.kernels.cpu.binning.transpose import transpose
from gputrees.kernels.host.memory import aligned, read_only, unpooled_buffer
from gputrees.kernels.host.threads import Workers, table_work
from gputrees.kernels.jit.decorators import cpu_kernel, inline_function
from gputrees.kernels.layout.arrays import (
    Array,
    BinArray,
    Float64Array,
    Int32Array,
    Int64Array,
    ValueArray,
    ceil_div,
)
from gputrees.kernels.layout.bins import BinEdges, BinnedMatrix, binned_layout
from gputrees.kernels.rules.binning import (
    SortedColumn,
    bin_of_equal_values,
    bin_start,
    describe_column,
)
from gputrees.kernels.rules.primitives import select

_LEAST_SORT_BYTES, _MOST_SORT_BYTES = 2 << 20, 16 << 20  # of one thread's part of a pass
_LINE_BYTES = 64
_MOST_SCANNED_VALUES = 12  # for each bin; a longer column's bins are searched for
_SLICE_VALUES = 1 << 20  # that one thread bins at a time
_BLOCK_ROWS = 256  # of those, the rows that are binned a feature at a time
_RUN_FEATURES = 1024  # of a table with more than twice as many, that one thread bins at a time
# The largest tables that are also kept by feature: of rows up to _WIDE_ROW_BYTES, and of wider.
_WIDE_ROW_BYTES, _MAX_COPIED_BYTES, _MAX_WIDE_COPIED_BYTES = 256, 256 << 20, 16 << 20


def find_bins(values: Array, max_bins: Int64Array, workers: Workers) -> Iterator[BinEdges]:
    """The bins of successive runs of features. `values` may be a `LazyMatrix`."""
    (n_rows, n_features), local = values.shape, threading.local()
    is_by_row = isinstance(values, np.ndarray) and values.flags.c_contiguous
    step, work = min(_columns_in_pass(values, workers.count), n_features), table_work(values.shape)
    room = unpooled_buffer(step * n_rows * values.dtype.itemsize).view(values.dtype)

    def bin_run(first: int, columns: ValueArray, run: slice) -> BinEdges:
        if not isinstance(values, np.ndarray):
            for index in range(run.start, run.stop):
                columns[index] = values[:, first + index]
        elif not is_by_row:
            columns[run] = values.T[first:][run]
        if not hasattr(local, "ranks"):
            local.ranks = unpooled_buffer(4 * n_rows).view(np.int32)
        columns[run].sort(axis=1)
        return bin_sorted_columns(columns[run], max_bins[first:][run], local.ranks)

    for first in range(0, n_features, step):
        columns = room.reshape(step, n_rows)[: n_features - first]
        if is_by_row:
            transpose(values, columns, workers, first)
        yield from workers.over_slices(partial(bin_run, first, columns), len(columns), work)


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
    """The edges without the room that was not used."""
    bin_min, bin_max, offsets = bin_edges
    return BinEdges(bin_min[: offsets[-1]], bin_max[: offsets[-1]], offsets)


@cpu_kernel
def _bin_columns(
    columns: ValueArray, max_bins: Int64Array, ranks: Int32Array, out: BinEdges
) -> None:
    """Write to `out` the edges of the sorted `columns[feature, row]`; `ranks[row]` is scratch."""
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
    column, missing = describe_column(values, ranks), out.offsets[feature]
    out.bin_min[missing] = out.bin_max[missing] = math.nan
    bin_min, bin_max = out.bin_min[missing + 1 :], out.bin_max[missing + 1 :]
    if column.n_values < _MOST_SCANNED_VALUES * min(max_bins, column.n_distinct):
        n_bins = _scan_for_bins(column, max_bins, bin_min, bin_max)
    else:
        n_bins = _search_for_bins(column, max_bins, bin_min, bin_max)
    out.offsets[feature + 1] = missing + 1 + n_bins


@inline_function
def _search_for_bins(
    column: SortedColumn, max_bins: int, bin_min: Float64Array, bin_max: Float64Array
) -> int:
    """Find where each bin starts, and return their number. Adding 0.0 turns -0.0 into 0.0."""
    values, start, n_bins = column.values, 0, 0
    for index in range(1, min(max_bins, column.n_distinct) + 1):
        stop = bin_start(column, max_bins, index, start)
        if start < stop:
            bin_min[n_bins], bin_max[n_bins] = values[start] + 0.0, values[stop - 1] + 0.0
            start, n_bins = stop, n_bins + 1
    return n_bins


@inline_function
def _scan_for_bins(
    column: SortedColumn, max_bins: int, bin_min: Float64Array, bin_max: Float64Array
) -> int:
    """As `_search_for_bins`, from the bin of each distinct value."""
    values, start, n_bins, last_index, first = column.values, 0, 0, -1, 0
    for stop in range(1, column.n_values + 1):
        value = values[uint64(stop - 1)]
        if stop == column.n_values or values[uint64(stop)] != value:
            index = bin_of_equal_values(column, max_bins, start, stop)
            n_bins += index != last_index
            first = select(index != last_index, start, first)  # of the bin's values
            bin_min[uint64(n_bins - 1)] = values[uint64(first)] + 0.0
            bin_max[uint64(n_bins - 1)] = value + 0.0
            start, last_index = stop, index
    return n_bins


def bin_values(values: Array, bin_edges: BinEdges, workers: Workers) -> BinnedMatrix:
    """The bin of every value. `values` may be a `LazyMatrix`."""
    (n_rows, n_features), work = values.shape, table_work(values.shape)
    dtype, row_length = binned_layout(bin_edges)
    by_row = aligned((n_rows, row_length), dtype)
    binned = BinnedMatrix(by_row, _empty_by_feature(by_row, n_features))

    def bin_run(run: slice) -> None:
        first, width = run.start, run.stop - run.start
        columns = values if width == n_features else values[:, run]
        offsets = bin_edges.offsets[first : run.stop + 1]
        table = new_search_table(bin_edges._replace(offsets=offsets), values.dtype)

        def bin_slice(rows: slice) -> None:
            part = read_only(np.ascontiguousarray(columns[rows]))
            _bin_rows(part, table, rows.start, first, binned, np.empty(_BLOCK_ROWS, dtype))

        workers.over_slices(bin_slice, n_rows, work, max(_SLICE_VALUES // width, 1))

    # A slice of a wide table has too few rows to repay fetching every feature's bins.
    if n_features > 2 * _RUN_FEATURES and isinstance(values, np.ndarray):
        workers.over_slices(bin_run, n_features, work, _RUN_FEATURES)
    else:
        bin_run(slice(0, n_features))
    return binned


@cpu_kernel
def _bin_rows(
    values: ValueArray,
    table: BinSearchTable,
    first_row: int,
    first_feature: int,
    binned: BinnedMatrix,
    spare: BinArray,
) -> None:
    """Write the bins of `values[row, column]` to `binned`, from this row and feature on."""
    for start in range(first_row, first_row + values.shape[0], _BLOCK_ROWS):
        block = values[start - first_row : start - first_row + _BLOCK_ROWS]
        for column in range(values.shape[1]):
            feature = uint64(first_feature + column)
            out = binned.by_feature[feature, start:] if binned.by_feature.size else spare
            bin_column(block[:, column], table, column, out)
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
