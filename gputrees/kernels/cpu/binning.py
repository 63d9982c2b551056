"""Finding each column's bins, and coding a table with them."""

import math
import threading

import numpy as np
from numba import uint64

from gputrees.kernels.compilation import cpu_kernel, inlined
from gputrees.kernels.cpu import lanes
from gputrees.kernels.cpu.memory import aligned, transient
from gputrees.kernels.cpu.threads import Workers
from gputrees.kernels.layout import MISSING, Array, Bins, Codes, code_layout
from gputrees.kernels.rules.bins import bin_start, code_of, describe_column
from gputrees.kernels.rules.primitives import Numbers, select

_BLOCK_BYTES = 16 << 20  # of the columns that one thread sorts at a time
TILE_ROWS = 256
_WIDE_ROW_BYTES = 256


def find_bins(values: Array, max_bins: int, workers: Workers) -> list[Bins]:
    n_rows, n_features = values.shape

    widest, local = max(_BLOCK_BYTES // (n_rows * values.itemsize), 1), threading.local()

    def bin_block(block: slice) -> Bins:
        if not hasattr(local, "cells"):  # a thread's first block is as wide as any later one
            local.cells = transient((block.stop - block.start) * n_rows * values.itemsize)
            local.ranks = transient(4 * n_rows).view(np.int32)
        columns = local.cells.view(values.dtype).reshape(-1, n_rows)[: block.stop - block.start]
        _transpose(values, block.start, columns)
        columns.sort(axis=1)
        return bin_sorted_columns(columns, max_bins, local.ranks)

    return workers.over_slices(bin_block, n_features, values.size, widest)


def bin_sorted_columns(columns: Array, max_bins: int, ranks: Array) -> Bins:
    n_columns, n_rows = columns.shape
    room = n_columns * (min(max_bins, n_rows) + 1)
    bins = Bins(np.empty(room), np.empty(room), np.zeros(n_columns + 1, np.int64))
    _bin_columns(columns, max_bins, ranks, bins)
    used = slice(bins.offsets[-1])
    return Bins(bins.lowest[used].copy(), bins.highest[used].copy(), bins.offsets)


def encode(values: Array, bins: Bins, workers: Workers) -> Codes:
    n_rows, n_features = values.shape
    dtype, row_length = code_layout(bins)
    by_row = aligned((n_rows, row_length), dtype)
    # A second copy by feature would make a wide fit a fifth faster, but double its memory.
    is_wide = by_row.strides[0] > _WIDE_ROW_BYTES and by_row.nbytes > _BLOCK_BYTES
    codes = Codes(by_row, np.empty((n_features, 0 if is_wide else n_rows), dtype))
    workers.over_slices(
        lambda rows: _encode(
            values, bins, rows.start, rows.stop, codes, np.empty(TILE_ROWS, dtype)
        ),
        n_rows,
        values.size,
        longest=max((1 << 24) // n_features, 1),
    )
    return codes


@cpu_kernel
def _transpose(values: Array, first_column: int, columns: Array) -> None:
    for start in range(0, values.shape[0], TILE_ROWS):
        for column in range(columns.shape[0]):
            for row in range(start, min(start + TILE_ROWS, values.shape[0])):
                index = uint64(row)
                columns[column, index] = values[index, uint64(first_column + column)]


@cpu_kernel
def _bin_columns(columns: Array, max_bins: int, ranks: Array, out: Bins) -> None:
    """From sorted columns. Bins that come out empty get no code."""
    total = 0
    for feature in range(columns.shape[0]):
        values, rank = columns[feature], 0
        ranks[0] = 0
        for position in range(values.size - 1):
            rank += values[position + 1] != values[position]
            ranks[position + 1] = rank
        column = describe_column(values, ranks)
        out.lowest[total] = out.highest[total] = math.nan
        start, total = 0, total + 1
        for index in range(1, min(max_bins, column.n_distinct) + 1):
            stop = bin_start(column, max_bins, index, start)
            if start < stop:
                out.lowest[total], out.highest[total] = values[start] + 0.0, values[stop - 1] + 0.0
                start, total = stop, total + 1
        out.offsets[feature + 1] = total


@cpu_kernel
def _encode(
    values: Array, bins: Bins, first_row: int, stop_row: int, codes: Codes, spare: Array
) -> None:
    for start in range(first_row, stop_row, TILE_ROWS):
        tile = values[start : min(start + TILE_ROWS, stop_row)]
        for feature in range(values.shape[1]):
            out = codes.by_feature[feature, start:] if codes.by_feature.size else spare
            encode_column(tile[:, feature], bins, feature, out)
            for row in range(tile.shape[0]):
                codes.by_row[uint64(start + row), feature] = out[row]


@inlined
def encode_column(column: Array, bins: Bins, feature: int, out: Array) -> None:
    if out.itemsize == 1 or bins.offsets[feature + 1] - bins.offsets[feature] <= 256:
        _encode_bytes(column, bins, feature, out)
    else:
        for row in range(column.size):
            out[row] = code_of(bins, feature, column[row])


@inlined
def _encode_bytes(column: Array, bins: Bins, feature: int, out: Array) -> None:
    """`code_of` in two steps of sixteen comparisons each."""
    first = bins.offsets[feature] + 1
    n_bins = bins.offsets[feature + 1] - first
    coarse_low = _every_sixteenth(bins.lowest, first, n_bins, 1)
    coarse_high = _every_sixteenth(bins.lowest, first, n_bins, 1 + lanes.WIDTH)
    for row in range(column.size):
        value = column[row]
        start = 16 * (_count(coarse_low <= value) + _count(coarse_high <= value))
        below = lanes.bitmask(lanes.load(bins.lowest, first + start) <= value)
        below |= lanes.bitmask(lanes.load(bins.lowest, first + start + 8) <= value) << 8
        # Counting stops at the next column's first entry, a NaN, if not before.
        count = lanes.count_bits((below | 1) & ~((below | 1) + 1))
        out[row] = select(math.isnan(value), MISSING, start + count)


@inlined
def _every_sixteenth(lowest: Array, first: int, n_bins: int, multiple: int) -> Numbers:
    return lanes.gather(lowest, first, min((lanes.numbers() + multiple) << 4, n_bins))


@inlined
def _count(mask: Numbers) -> int:
    return lanes.count_bits(lanes.bitmask(mask))
