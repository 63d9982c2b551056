"""Finding each column's bins, and coding a table with them."""

import math
import threading

import numpy as np
from numba import uint64

from gputrees.kernels.cpu.binning.bin_search import BinSearchTable, encode_column, new_lookup
from gputrees.kernels.host.memory import aligned, read_only, unpooled_buffer
from gputrees.kernels.host.threads import Workers
from gputrees.kernels.jit.decorators import cpu_kernel
from gputrees.kernels.layout.arrays import Array
from gputrees.kernels.layout.bins import BinEdges, BinnedMatrix, binned_layout
from gputrees.kernels.rules.binning import bin_start, describe_column

_BLOCK_BYTES = 16 << 20  # of the columns that one thread sorts at a time
_TILE_ROWS = 256
_WIDE_ROW_BYTES, _MOST_DOUBLED_BYTES = 256, 256 << 20
_BLOCK_CELLS = 1 << 20


def find_bins(values: Array, max_bins: Array, workers: Workers) -> list[BinEdges]:
    (n_rows, n_features), itemsize = values.shape, values.dtype.itemsize
    # Each block is a pass over the table. Together they may take as much room as the codes will.
    block_bytes = max(_BLOCK_BYTES, n_rows * n_features // workers.count)
    widest, local = max(block_bytes // (n_rows * itemsize), 1), threading.local()

    def bin_block(block: slice) -> BinEdges:
        if not hasattr(local, "cells"):  # a thread's first block is as wide as any later one
            local.cells = unpooled_buffer((block.stop - block.start) * n_rows * itemsize)
            local.ranks = unpooled_buffer(4 * n_rows).view(np.int32)
        columns = local.cells.view(values.dtype).reshape(-1, n_rows)[: block.stop - block.start]
        if isinstance(values, np.ndarray) and values.flags.c_contiguous:
            _transpose(read_only(values), block.start, columns)
        else:
            for feature, column in enumerate(columns, block.start):
                column[:] = values[:, feature]
        columns.sort(axis=1)
        return bin_sorted_columns(columns, max_bins[block], local.ranks)

    return workers.over_slices(bin_block, n_features, n_rows * n_features, widest)


def bin_sorted_columns(columns: Array, max_bins: Array, ranks: Array) -> BinEdges:
    n_columns, n_rows = columns.shape
    room = np.minimum(max_bins, n_rows).sum() + n_columns
    bin_edges = BinEdges(np.empty(room), np.empty(room), np.zeros(n_columns + 1, np.int64))
    _bin_columns(columns, max_bins, ranks, bin_edges)
    used = slice(bin_edges.offsets[-1])
    return BinEdges(
        bin_edges.bin_min[used].copy(), bin_edges.bin_max[used].copy(), bin_edges.offsets
    )


def bin_values(values: Array, bin_edges: BinEdges, workers: Workers) -> BinnedMatrix:
    n_rows, n_features = values.shape
    dtype, row_length = binned_layout(bin_edges)
    binned = _new_bins((n_rows, row_length), n_features, dtype)
    lookup = new_lookup(bin_edges, values.dtype)

    def encode_rows(rows: slice) -> None:
        block = read_only(np.ascontiguousarray(values[rows]))
        _encode(block, lookup, rows.start, binned, np.empty(_TILE_ROWS, dtype))

    workers.over_slices(
        encode_rows, n_rows, n_rows * n_features, max(_BLOCK_CELLS // n_features, 1)
    )
    return binned


def _new_bins(shape: tuple[int, int], n_features: int, dtype: np.dtype) -> BinnedMatrix:
    """A second copy by feature makes a fit a fifth faster, which a large table cannot afford."""
    by_row = aligned(shape, dtype)
    is_wide = by_row.strides[0] > _WIDE_ROW_BYTES
    is_large = by_row.nbytes > (_BLOCK_BYTES if is_wide else _MOST_DOUBLED_BYTES)
    return BinnedMatrix(by_row, np.empty((n_features, 0 if is_large else shape[0]), dtype))


def with_columns(by_row: Array, workers: Workers) -> BinnedMatrix:
    """Codes from another device or machine."""
    binned = _new_bins(by_row.shape, by_row.shape[1], by_row.dtype)
    binned.by_row[:] = by_row
    if binned.by_feature.size:
        transpose_binned(by_row, binned.by_feature, workers)
    return binned


def transpose_binned(by_row: Array, out: Array, workers: Workers) -> None:
    def transpose(part: slice) -> None:
        _transpose(read_only(by_row), part.start, out[part])

    workers.over_slices(transpose, len(out), out.size, each=1)


@cpu_kernel
def _transpose(values: Array, first_column: int, columns: Array) -> None:
    for start in range(0, values.shape[0], _TILE_ROWS):
        for column in range(columns.shape[0]):
            for row in range(start, min(start + _TILE_ROWS, values.shape[0])):
                index = uint64(row)
                columns[column, index] = values[index, uint64(first_column + column)]


@cpu_kernel
def _bin_columns(columns: Array, max_bins: Array, ranks: Array, out: BinEdges) -> None:
    """From sorted columns. Bins that come out empty get no code."""
    total = 0
    for feature in range(columns.shape[0]):
        values, rank = columns[feature], 0
        ranks[0] = 0
        for position in range(values.size - 1):
            rank += values[position + 1] != values[position]
            ranks[position + 1] = rank
        column = describe_column(values, ranks)
        out.bin_min[total] = out.bin_max[total] = math.nan
        start, total = 0, total + 1
        for index in range(1, min(max_bins[feature], column.n_distinct) + 1):
            stop = bin_start(column, max_bins[feature], index, start)
            if start < stop:
                out.bin_min[total], out.bin_max[total] = values[start] + 0.0, values[stop - 1] + 0.0
                start, total = stop, total + 1
        out.offsets[feature + 1] = total


@cpu_kernel
def _encode(
    values: Array, lookup: BinSearchTable, first_row: int, binned: BinnedMatrix, spare: Array
) -> None:
    for start in range(first_row, first_row + values.shape[0], _TILE_ROWS):
        tile = values[start - first_row : start - first_row + _TILE_ROWS]
        for feature in range(values.shape[1]):
            out = binned.by_feature[feature, start:] if binned.by_feature.size else spare
            encode_column(tile[:, feature], lookup, feature, out)
            for row in range(tile.shape[0]):
                binned.by_row[uint64(start + row), feature] = out[row]
