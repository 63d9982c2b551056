"""Keeping apart the numbers that float64 would merge: 64-bit integers, ticks and decimals.

A column's *origin* is subtracted from it first. Any values that still round to one float are its
*close values*, and are moved to consecutive floats.
"""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from gputrees.data.columns import EXACT_INTEGERS, Column
from gputrees.kernels.layout.arrays import Array, BoolArray, Float64Array, Int64Array


def may_round(column: Column) -> bool:
    """Whether float64 may not hold every value of this numeric column."""
    values = _ticks_or_numbers(column.values)
    if values.dtype.kind not in "iu" or values.dtype.itemsize < 8:
        return values.dtype.kind == "O"
    if max(-int(values.min()), int(values.max())) < EXACT_INTEGERS:
        return False
    present = values[~column.missing_mask()]  # NaT is the least integer
    return len(present) > 0 and max(-int(present.min()), int(present.max())) >= EXACT_INTEGERS


def distinct_values(column: Column) -> Array:
    """The distinct values of a numeric column, sorted and exact."""
    return _unique(_ticks_or_numbers(column.values)[~column.missing_mask()])


def merge_distinct(parts: Sequence[Array]) -> Array:
    """The `distinct_values` of a column, from those of its parts."""
    parts = [part for part in parts if len(part)]
    dtype = parts[0].dtype if len({part.dtype for part in parts}) == 1 else object
    return _unique(np.concatenate(parts, dtype=dtype))


def _unique(values: Array) -> Array:
    if values.dtype.kind == "O":  # NumPy would sort every row's object
        return np.array(sorted(set(values.tolist())), object)
    return np.unique(values)


def _ticks_or_numbers(values: Array) -> Array:
    return values.view(np.int64) if values.dtype.kind in "mM" else values


def find_origin(distinct: Array) -> int:
    """The median of integers, if float64 tells more of them apart once that is subtracted."""
    n_plain = len(np.unique(to_float64(distinct, 0)))
    if n_plain == len(distinct) or not _are_64_bit_integers(distinct):
        return 0
    median = int(distinct[len(distinct) // 2])
    return median if len(np.unique(to_float64(distinct, median))) > n_plain else 0


def _are_64_bit_integers(values: Array) -> bool:
    return values.dtype.kind in "iu" or all(
        -(2**63) <= value < 2**64 and value == int(value) for value in values.tolist()
    )


def find_close_values(distinct: Array, origin: int) -> list[Any]:
    """The values that must move to have a float of their own, and the one before each."""
    floats = to_float64(distinct, origin)
    is_moved = _spread(floats) != floats
    return distinct[is_moved | np.append(is_moved[1:], False)].tolist()


def to_float64(numbers: Array, origin: int) -> Float64Array:
    """`numbers - origin`, rounded once."""
    if not origin:
        return numbers.astype(np.float64)
    if numbers.dtype.kind == "O":
        return np.array(
            [Fraction(number) - origin if math.isfinite(number) else number for number in numbers],
            np.float64,
        )
    # Integers are subtracted in halves of 32 bits, which cannot overflow or round.
    high, low = numbers.astype(np.float64), 0.0
    if numbers.dtype.kind in "iu" and numbers.dtype.itemsize == 8:
        high, low = (numbers >> 32) * 2.0**32, (numbers & 0xFFFFFFFF).astype(np.float64)
    return (high - (origin >> 32) * 2.0**32) + (low - origin % 2**32)


class CloseValues:
    """A column's close values, each with the float it would round to and the one it is given."""

    def __init__(self, values: list[Any], origin: int) -> None:
        self._values = np.array(values, object)
        self._rounded = to_float64(self._values, origin)
        self._given = _spread(self._rounded)

    def separate(self, numbers: Array, floats: Float64Array) -> None:
        """Raise each of the `floats` to that of the last close value up to its number."""
        rows = np.flatnonzero(self._are_crossed(floats))
        n_below = np.searchsorted(self._values, numbers[rows].astype(object), side="right")
        floats[rows] = np.maximum(floats[rows], np.append(-np.inf, self._given)[n_below])

    def value_at(self, threshold: float) -> Any:
        """The last close value that is encoded at or below `threshold`, if it lies among them."""
        last = np.searchsorted(self._given, threshold, side="right") - 1
        is_among = self._given[last] == threshold or self._are_crossed(threshold)
        return self._values[last] if is_among else None

    def are_split_by(self, thresholds: Float64Array) -> bool:
        """Whether some value was moved from one side of a threshold to the other."""
        return bool(self._are_crossed(thresholds).any())

    def _are_crossed(self, floats: Float64Array | float) -> BoolArray:
        """Whether some close value rounds to at most each float, but is given a greater one."""
        first_above = np.searchsorted(self._given, floats, side="right")
        return np.append(self._rounded, np.nan)[first_above] <= floats


def _spread(floats: Float64Array) -> Float64Array:
    """Sorted floats, each raised as little as it takes to be greater than the one before."""
    ordered, steps = _flip_negatives(floats.view(np.int64)), np.arange(len(floats))
    return _flip_negatives(np.maximum.accumulate(ordered - steps) + steps).view(np.float64)


def _flip_negatives(bits: Int64Array) -> Int64Array:
    """Between the bits of floats and integers that count the floats from zero, either way."""
    return np.where(bits < 0, np.iinfo(np.int64).min - bits, bits)
