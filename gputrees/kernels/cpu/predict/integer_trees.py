"""Trees that compare integer *keys*, for models that `coding` cannot take or would not repay.

A number's key is its own bits, in the order of the numbers; a category's is its index. As with
codes, a row keeps each key twice: with missing values above all others, and below.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import int64, uint64

from gputrees.kernels.cpu.predict.binned_trees import share_pure_leaves
from gputrees.kernels.jit.decorators import cpu_kernel, inline_function
from gputrees.kernels.layout.arrays import Array
from gputrees.kernels.layout.bins import MAX_BIN
from gputrees.kernels.layout.trees import IS_CATEGORICAL, Trees
from gputrees.kernels.rules.primitives import (
    bits_of,
    bits_of_float32,
    select,
    to_float32,
    to_float64,
)
from gputrees.kernels.rules.routing import feature_in


class IntegerTrees(NamedTuple):
    trees: Trees
    has_categories: Array  # [feature]

    def convert_rows(self, values: Array) -> Array:
        """[row, test]"""
        keys = np.empty((len(values), values.shape[1], 2), f"i{values.itemsize}")
        _key_rows(values, self.has_categories, keys)
        return keys.reshape(len(values), -1)


def to_integer_trees(trees: Trees, n_features: int, dtype: np.dtype) -> IntegerTrees:
    """For rows of that dtype."""
    has_categories = np.zeros(n_features, bool)
    if len(trees.category_bitsets):
        tests = trees.splits["feature_flags"]
        has_categories[feature_in(tests[tests & IS_CATEGORICAL != 0])] = True
    fields = [
        ("threshold", f"i{dtype.itemsize}"),
        ("feature_flags", "i4"),
        ("left", "i4"),
        ("right", "i4"),
    ]
    splits = np.empty(len(trees.splits), np.dtype(fields, align=True))
    _key_splits(trees.splits, has_categories, dtype.itemsize, splits)
    share_pure_leaves(trees, splits)
    return IntegerTrees(trees._replace(splits=splits), has_categories)


@inline_function
def _greatest_key(size: int) -> int:
    return int64((uint64(1) << uint64(8 * size - 1)) - uint64(1))


@inline_function
def _key_of(value: float, size: int) -> int:
    """Of the nearest float of `size` bytes. Both zeros have the key 0."""
    bits = bits_of_float32(to_float32(value)) if size == 4 else bits_of(value)
    magnitude = bits & _greatest_key(size)
    return select(value < 0, -magnitude, magnitude)


@cpu_kernel
def _key_splits(splits: Array, has_categories: Array, size: int, out: Array) -> None:
    for index in range(splits.size):
        threshold, feature_flags = splits[index].threshold, splits[index].feature_flags
        key = _key_of(threshold, size) - (
            size == 4 and to_float64(to_float32(threshold)) > threshold
        )
        if feature_flags & IS_CATEGORICAL:
            key = int64(threshold)
        elif has_categories[uint64(feature_in(feature_flags))]:
            key = math.floor(min(max(threshold, -1.0), MAX_BIN))
        out[index].threshold, out[index].feature_flags = key, feature_flags


@cpu_kernel
def _key_rows(values: Array, has_categories: Array, keys: Array) -> None:
    top = _greatest_key(values.itemsize)
    for row in range(values.shape[0]):
        for feature in range(values.shape[1]):
            value = np.float64(values[row, feature])
            missing = math.isnan(value)
            category = int64(select(has_categories[feature] & (not missing), value, 0.0))
            key = select(has_categories[feature], category, _key_of(value, values.itemsize))
            keys[row, feature, 0] = select(missing, top, key)
            keys[row, feature, 1] = select(missing, -top, key)
