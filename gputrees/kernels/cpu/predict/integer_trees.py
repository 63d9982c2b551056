"""Trees that compare integers, for float32 rows where `binned_trees` cannot serve or would not pay.

A number becomes an *ordered int*: its bits, arranged to sort as the numbers do. A category stays
its index. A split then takes 16 bytes, not 32, and needs no test for a missing value.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import int64, uint64

from gputrees.kernels.cpu.predict.binned_trees import copy_children
from gputrees.kernels.jit.decorators import cpu_kernel, inline_function
from gputrees.kernels.layout.arrays import BoolArray, Int32Array, RecordArray, ValueArray
from gputrees.kernels.layout.bins import MAX_BIN
from gputrees.kernels.layout.trees import IS_CATEGORICAL, Trees
from gputrees.kernels.rules.primitives import bits_of_float32, select, to_float32, to_float64
from gputrees.kernels.rules.routing import feature_in

_INTEGER_SPLIT = np.dtype(
    [("threshold", "i4"), ("feature_flags", "i4"), ("left", "i4"), ("right", "i4")], align=True
)
_GREATEST = 2**31 - 1  # above the ordered int of infinity


class IntegerTrees(NamedTuple):
    """Trees whose splits are `_INTEGER_SPLIT`."""

    trees: Trees
    is_categorical: BoolArray  # [feature]

    def convert_rows(self, values: ValueArray) -> Int32Array:
        """[row, 2 * feature + missing values go left], as `routing.goes_left` reads them."""
        converted = np.empty((len(values), values.shape[1], 2), np.int32)
        _convert_rows(values, self.is_categorical, converted)
        return converted.reshape(len(values), -1)


def to_integer_trees(trees: Trees, n_features: int) -> IntegerTrees:
    """They send every float32 row to the leaves that `trees` do."""
    is_categorical = np.zeros(n_features, bool)
    if len(trees.category_bitsets):
        flags = trees.splits["feature_flags"]
        is_categorical[feature_in(flags[flags & IS_CATEGORICAL != 0])] = True
    splits = np.empty(len(trees.splits), _INTEGER_SPLIT)
    _convert_splits(trees.splits, is_categorical, splits)
    copy_children(trees, splits)
    return IntegerTrees(trees._replace(splits=splits), is_categorical)


@inline_function
def _ordered_int(value: float) -> int:
    """Of the nearest float32. Both zeros give 0."""
    magnitude = bits_of_float32(to_float32(value)) & _GREATEST
    return select(value < 0, -magnitude, magnitude)


@cpu_kernel
def _convert_splits(splits: RecordArray, is_categorical: BoolArray, out: RecordArray) -> None:
    """Write the thresholds and flags of `out[split]`."""
    for index in range(splits.size):
        threshold, feature_flags = splits[index].threshold, splits[index].feature_flags
        if feature_flags & IS_CATEGORICAL:
            converted = int64(threshold)
        elif is_categorical[uint64(feature_in(feature_flags))]:
            converted = math.floor(min(max(threshold, -1.0), MAX_BIN))
        else:
            was_rounded_up = to_float64(to_float32(threshold)) > threshold
            converted = _ordered_int(threshold) - int64(was_rounded_up)
        out[index].threshold, out[index].feature_flags = converted, feature_flags


@cpu_kernel
def _convert_rows(values: ValueArray, is_categorical: BoolArray, out: Int32Array) -> None:
    """Write `out[row, feature, missing values go left]` from `values[row, feature]`."""
    for row in range(values.shape[0]):
        for feature in range(values.shape[1]):
            value = np.float64(values[row, feature])
            missing = math.isnan(value)
            category = int64(select(is_categorical[feature] & (not missing), value, 0.0))
            number = select(is_categorical[feature], category, _ordered_int(value))
            out[row, feature, 0] = select(missing, _GREATEST, number)
            out[row, feature, 1] = select(missing, -_GREATEST, number)
