"""Fitted trees as a stream of small integers, which halves their size in a file and loses nothing.

An integer takes a byte for every 7 bits, lowest first; a byte's top bit says that more follow
(LEB128). Links and row counts are written as differences, which in a deep tree are small.
Thresholds and leaf values repeat from tree to tree, so they go to a *dictionary*, and the stream
has 0 for the dictionary's next entry, or 1 + the index of an earlier one.
"""

from typing import NamedTuple

import numpy as np
from numba import int64, uint64

from gputrees.kernels.jit.decorators import cpu_kernel, inline_function
from gputrees.kernels.layout.arrays import (
    Float64Array,
    Int64Array,
    RecordArray,
    UInt8Array,
    UInt32Array,
)
from gputrees.kernels.rules.primitives import bits_of, select

MOST_BYTES_PER_INTEGER = 5
INTEGERS_PER_SPLIT, INTEGERS_PER_LEAF_VALUE = 5, 3
CACHE_ENTRY = np.dtype([("value", "f8"), ("code", "i8")])

_LOW_32 = 0xFFFFFFFF  # a negative number is written as its 32 bits
_GOLDEN_RATIO = 0x9E3779B97F4A7C15  # 2**64 / phi, which spreads keys over a hash table


class Packed(NamedTuple):
    """An array of records, packed."""

    stream: UInt8Array
    dictionary: Float64Array


@cpu_kernel
def build_dictionary(
    values: Float64Array, cache: RecordArray, dictionary: Float64Array, codes: UInt32Array
) -> int:
    """Write `codes[record]` for `values[record]`, and `dictionary`; return the latter's length.

    `cache` is zeroed, and its size a power of 2. A value that has dropped out of it is entered
    again, which costs only its bytes. The loop has no branch, so that its cache misses overlap.
    """
    n_entries = 0
    for index in range(values.size):
        value = values[index]
        bits = bits_of(value)
        entry = cache[(uint64(bits) * uint64(_GOLDEN_RATIO) >> uint64(40)) & uint64(cache.size - 1)]
        is_known = int64(bits_of(entry.value) == bits) & int64(entry.code > 0)
        codes[index] = code = entry.code & -is_known
        entry.value, entry.code = value, code | ((n_entries + 1) & (is_known - 1))
        dictionary[uint64(n_entries)] = value
        n_entries += 1 - is_known
    return n_entries


@cpu_kernel
def pack_splits(
    splits: RecordArray,
    starts: Int64Array,
    threshold_codes: UInt32Array,
    stream: UInt8Array,
    gains: Float64Array,
) -> int:
    """Write `splits[split]` to `stream` and `gains[split]`; return the stream's length.

    `starts[tree]` is a tree's first split.
    """
    position = 0
    for tree in range(starts.size - 1):
        leaf, rows_before = 0, 0
        for index in range(starts[tree + 1] - starts[tree]):
            split = splits[starts[tree] + index]
            left, leaf = _link_code(split.left, index - split.left, leaf)
            right, leaf = _link_code(split.right, split.right - index, leaf)
            position = _write(stream, position, left)
            position = _write(stream, position, right)
            position = _write(stream, position, split.feature_flags & _LOW_32)
            position = _write(stream, position, (split.rows_before - rows_before) & _LOW_32)
            position = _write_code(stream, position, int64(threshold_codes[starts[tree] + index]))
            rows_before, gains[starts[tree] + index] = split.rows_before, split.gain
    return position


@cpu_kernel
def unpack_splits(
    packed: Packed, gains: Float64Array, starts: Int64Array, splits: RecordArray
) -> tuple[int, int]:
    """Fill `splits[split]` from `packed` and `gains[split]`; return the lengths it read."""
    stream, position, n_entries = packed.stream, 0, 0
    for tree in range(starts.size - 1):
        leaf, rows_before = 0, 0
        for index in range(starts[tree + 1] - starts[tree]):
            left, position = _read(stream, position)
            right, position = _read(stream, position)
            feature_flags, position = _read(stream, position)
            n_rows, position = _read(stream, position)
            threshold, position = _read(stream, position)
            rows_before += n_rows
            split = splits[starts[tree] + index]
            split.left, leaf = _link_of(left, index - (left >> 1), leaf)
            split.right, leaf = _link_of(right, index + (right >> 1), leaf)
            split.threshold, n_entries = _value_of(threshold, packed.dictionary, n_entries)
            split.feature_flags, split.rows_before = feature_flags, rows_before
            split.gain = gains[starts[tree] + index]
    return position, n_entries


@cpu_kernel
def pack_leaf_values(leaf_values: RecordArray, value_codes: UInt32Array, stream: UInt8Array) -> int:
    """As `pack_splits`, for `leaf_values[record]`."""
    position = 0
    for index in range(leaf_values.size):
        record = leaf_values[index]
        position = _write(stream, position, record.output_flags & _LOW_32)
        position = _write(stream, position, record.weight & _LOW_32)
        position = _write_code(stream, position, int64(value_codes[index]))
    return position


@cpu_kernel
def unpack_leaf_values(packed: Packed, leaf_values: RecordArray) -> tuple[int, int]:
    """As `unpack_splits`, for `leaf_values[record]`."""
    stream, position, n_entries = packed.stream, 0, 0
    for index in range(leaf_values.size):
        record = leaf_values[index]
        record.output_flags, position = _read(stream, position)
        record.weight, position = _read(stream, position)
        value, position = _read(stream, position)
        record.value, n_entries = _value_of(value, packed.dictionary, n_entries)
    return position, n_entries


@inline_function
def _link_code(link: int, distance: int, last_leaf: int) -> tuple[int, int]:
    """Twice the distance to a split, or 1 + twice that from the last leaf; and the last leaf."""
    is_leaf = link < 0
    step = select(is_leaf, ~int64(link) - last_leaf, distance)
    return (step & _LOW_32) << 1 | int64(is_leaf), select(is_leaf, ~int64(link), last_leaf)


@inline_function
def _link_of(code: int, split: int, last_leaf: int) -> tuple[int, int]:
    is_leaf = code & 1 == 1
    last_leaf += select(is_leaf, code >> 1, 0)
    return select(is_leaf, ~last_leaf, split), last_leaf


@inline_function
def _value_of(code: int, dictionary: Float64Array, n_entries: int) -> tuple[float, int]:
    index = select(code == 0, n_entries, code - 1)
    return dictionary[uint64(min(index, dictionary.size - 1))], n_entries + int64(code == 0)


@inline_function
def _write(stream: UInt8Array, position: int, number: int) -> int:
    while number > 127:
        stream[uint64(position)] = number & 127 | 128
        position, number = position + 1, number >> 7
    stream[uint64(position)] = number
    return position + 1


@inline_function
def _write_code(stream: UInt8Array, position: int, code: int) -> int:
    """As `_write` without a branch, as a code's length cannot be predicted."""
    length = 0
    for byte in range(MOST_BYTES_PER_INTEGER):
        has_more = int64(code >> 7 * (byte + 1) != 0)
        stream[uint64(position + byte)] = (code >> 7 * byte) & 127 | has_more << 7
        length += has_more
    return position + length + 1


@inline_function
def _read(stream: UInt8Array, position: int) -> tuple[int, int]:
    """In a damaged stream, the position may pass the end, but nothing is read there."""
    number = 0
    for shift in range(0, 7 * MOST_BYTES_PER_INTEGER, 7):
        byte = int64(stream[uint64(min(position, stream.size - 1))])
        number, position = number | (byte & 127) << shift, position + 1
        if byte < 128:
            break
    return number, position
