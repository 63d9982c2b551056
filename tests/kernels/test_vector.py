"""Each vector instruction does what NumPy does."""

import os
import subprocess
import sys

import numba
import numpy as np
import pytest

from gputrees.kernels.cpu.processor import has_feature
from gputrees.kernels.cpu.simd import vector
from gputrees.kernels.cpu.simd.compress import store_at_both_ends, store_chosen
from gputrees.kernels.cpu.simd.set_bits import set_bits
from gputrees.kernels.rules.primitives import select, signed_to_float, to_float, to_int64

RNG = np.random.default_rng(0)


@numba.njit
def integer_operations(first, second, order, out):
    a, b = vector.load(first, 0), vector.load(second, 0)
    results = (
        a + b,
        3 - a,
        a * b,
        (a & b) | (a ^ 5),
        (a << 3) >> 5,
        min(a, b),
        max(a, 0),
        select(a < b, a, 7),
        vector.iota() + vector.broadcast(2),
        vector.prefix_sum(a),
        vector.permute(a, vector.load(order, 0)),
        vector.gather(order, 0, 7 - vector.iota()),
        vector.count_bits(a & 0xFFFF),
    )
    for index in range(len(results)):
        vector.store(out[index], 0, results[index])
    reduced = vector.reduce_add(a), vector.reduce_min(a), vector.reduce_max(a), vector.reduce_or(a)
    return reduced, vector.at(a, 5), vector.bitmask(a >= b)


def test_integer_lanes():
    a, b = RNG.integers(-(2**30), 2**30, (2, 8))
    order, out = RNG.permutation(8).astype(np.uint8), np.empty((13, 8), np.int64)

    reduced, fifth, mask = integer_operations(a, b, order, out)

    expected = [
        a + b,
        3 - a,
        a * b,
        (a & b) | (a ^ 5),
        (a << 3) >> 5,
        np.minimum(a, b),
        np.maximum(a, 0),
        np.where(a < b, a, 7),
        np.arange(2, 10),
        a.cumsum(),
        a[order],
        order[::-1],
        np.bitwise_count(a & 0xFFFF),
    ]
    np.testing.assert_array_equal(out, expected)
    assert reduced == (a.sum(), a.min(), a.max(), np.bitwise_or.reduce(a))
    assert (fifth, mask) == (a[5], np.packbits(a >= b, bitorder="little")[0])


@numba.njit
def float_operations(values, bounds, out):
    a = vector.load(values, 1)
    vector.store(out[0], 0, (a * 3.0 - 1.0) / a)
    vector.store(out[1], 0, vector.load_some(values, 2, 3))
    counts = vector.count_at_most(bounds, 0, 4.0, 0), vector.count_at_most(bounds, 0, 4.0, 1)
    return vector.bitmask(a <= 2.0), counts, vector.count_at_most(bounds, 0, np.nan, 0)


def test_float_lanes_and_nan():
    values, out = np.array([9, 1, 2, 3, np.nan, -4, 0.1, 7, 8]), np.empty((2, 8))
    bounds = np.r_[np.arange(10.0), [np.nan] * 6]

    assert float_operations(values, bounds, out) == (0b110011, (5, 4), 0)

    np.testing.assert_array_equal(out[0], (values[1:] * 3 - 1) / values[1:])
    np.testing.assert_array_equal(out[1], [2, 3, np.nan, 0, 0, 0, 0, 0])


@numba.njit
def memory_operations(narrow, pairs, flags):
    loaded = vector.load(narrow, 1)
    vector.store(narrow, 0, loaded + 1)
    evens, odds = vector.load_pairs(pairs, 0)
    vector.store_pairs(pairs, 0, odds, evens)
    vector.add_pair(pairs, 2, 100, -100)
    return vector.reduce_max(loaded), vector.load_word(narrow, 0), vector.take_flags(flags, 1)


def test_loads_and_stores():
    narrow, pairs = np.arange(247, 256).astype(np.uint8), np.arange(16)
    flags = np.zeros(66, np.uint8)
    flags[[0, 1, 4, 64, 65]] = 1, 1, 128, 1, 1

    greatest, word, bits = memory_operations(narrow, pairs, flags)

    assert greatest == 255  # bytes load as unsigned, and wrap when they are stored
    np.testing.assert_array_equal(narrow, [249, 250, 251, 252, 253, 254, 255, 0, 255])
    assert word == int.from_bytes(narrow[:8].tobytes(), "little")
    swapped = np.arange(16) ^ 1
    swapped[2:4] += 100, -100
    np.testing.assert_array_equal(pairs, swapped)
    assert bits == 1 + (1 << 3) - (1 << 63)
    np.testing.assert_array_equal(np.flatnonzero(flags), [0, 65])


@numba.njit
def store_set_bits(byte, out):
    vector.store(out, 0, set_bits(byte))


@pytest.mark.parametrize("byte", [0, 1, 0b10110010, 255])
def test_set_bits_come_first_and_in_order(byte):
    out, bits = np.empty(8, np.int64), byte >> np.arange(8) & 1
    store_set_bits(byte, out)
    np.testing.assert_array_equal(out, np.r_[np.flatnonzero(bits), np.flatnonzero(1 - bits)])


@numba.njit
def narrow_operations(integers, floats, order, out):
    a, b = vector.narrow(vector.load(integers, 0)), vector.narrow(vector.load(floats, 0))
    results = (
        a * b + 1,
        select(a < b, 7, max(a, b)),
        vector.permute(a, vector.load(order, 0)),
        vector.count_bits(a),
        vector.narrow(to_int64(to_float(a & 0xFFFF))),
    )
    for index in range(len(results)):
        vector.store(out[index], 0, results[index])
    return vector.reduce_min(a), vector.reduce_max(vector.widen(a)), vector.itemsize(order)


def test_narrow_lanes():
    integers, floats = RNG.integers(-(2**40), 2**40, 8), RNG.uniform(-1e9, 1e9, 8)
    order, out = RNG.permutation(8).astype(np.uint16), np.empty((5, 8), np.int32)

    reduced = narrow_operations(integers, floats, order, out)

    a, b = integers.astype(np.int32), floats.astype(np.int32)
    bit_counts = np.bitwise_count(a.view(np.uint32))
    np.testing.assert_array_equal(
        out, [a * b + 1, np.where(a < b, 7, a), a[order], bit_counts, a & 0xFFFF]
    )
    assert reduced == (a.min(), a.view(np.uint32).max(), 2)


@numba.njit
def convert(integers, floats, signed, unsigned, truncated):
    for start in range(0, integers.size, 8):
        vector.store(signed, start, signed_to_float(vector.load(integers, start)))
        vector.store(unsigned, start, to_float(vector.load(integers, start) & (2**63 - 1)))
        vector.store(truncated, start, to_int64(vector.load(floats, start)))


def test_conversions_round_as_scalars_do():
    near_powers = ((1 << np.arange(63))[:, None] + np.arange(-2, 2)).ravel()
    scattered = RNG.integers(-(2**63), 2**63, 4000) >> RNG.integers(64, size=4000)
    integers = np.r_[near_powers, -near_powers, scattered, [2**63 - 1, -(2**63)] * 4]
    floats = integers * RNG.choice([0.5, 0.75, 0.999], len(integers))
    signed, unsigned, truncated = *np.empty((2, len(floats))), np.empty_like(integers)

    convert(integers, floats, signed, unsigned, truncated)

    np.testing.assert_array_equal(signed, integers.astype(float))
    np.testing.assert_array_equal(unsigned, (integers & (2**63 - 1)).astype(float))
    np.testing.assert_array_equal(truncated, floats.astype(np.int64))


@numba.njit
def compress(values, byte, chosen, both_ends):
    store_chosen(chosen, 1, vector.load(values, 0), byte)
    store_at_both_ends(both_ends, 1, both_ends.size - 1, vector.load(values, 0), byte)


@pytest.mark.parametrize("dtype", [np.uint32, np.float64])
@pytest.mark.parametrize("room", [8, 16])
def test_chosen_lanes_are_stored_together(dtype, room):
    values = RNG.uniform(1, 1e9, 8).astype(dtype)
    for byte in range(256):
        chosen, both_ends = np.zeros(10, dtype), np.zeros(room + 2, dtype)
        compress(values, byte, chosen, both_ends)
        is_chosen, count = byte >> np.arange(8) & 1 == 1, byte.bit_count()
        assert list(chosen[1 : 1 + count]) == list(both_ends[1 : 1 + count]) == [*values[is_chosen]]
        assert sorted(both_ends[room - 7 + count : -1]) == sorted(values[~is_chosen])
        assert not np.r_[chosen[[0, -1]], both_ends[[0, -1]]].any()


@pytest.mark.skipif(not has_feature("avx512f"), reason="the other tests already run without it")
def test_the_same_with_avx2_alone():
    features = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+sse4.2,+popcnt"}
    command = [sys.executable, "-m", "pytest", "-q", "--noconftest", __file__]
    result = subprocess.run(command, env=os.environ | features, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout
