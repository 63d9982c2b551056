"""Trees that compare integer *keys*, for models that `coding` cannot take or would not repay.

A number's key is its own bits, in the order of the numbers; a level's is its index. As with codes,
a row keeps each key twice: with missing values above all others, and below.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import int64, uint64

from gputrees.kernels.cpu.predict.binned_trees import share_pure_leaves
from gputrees.kernels.jit.decorators import cpu_kernel, inlined
from gputrees.kernels.layout.arrays import Array
from gputrees.kernels.layout.bins import MAX_CODE
from gputrees.kernels.layout.trees import IN_SET, Trees
from gputrees.kernels.rules.primitives import bits_of, bits_of_narrow, narrow, select, widen
from gputrees.kernels.rules.routing import feature_in


class KeyedTrees(NamedTuple):
    trees: Trees
    has_levels: Array  # [feature]

    def recast_rows(self, values: Array) -> Array:
        """[row, test]"""
        keys = np.empty((len(values), values.shape[1], 2), f"i{values.itemsize}")
        _key_rows(values, self.has_levels, keys)
        return keys.reshape(len(values), -1)


def key_trees(trees: Trees, n_features: int, dtype: np.dtype) -> KeyedTrees:
    """For rows of that dtype."""
    has_levels = np.zeros(n_features, bool)
    if len(trees.sets):
        tests = trees.splits["test"]
        has_levels[feature_in(tests[tests & IN_SET != 0])] = True
    fields = [("threshold", f"i{dtype.itemsize}"), ("test", "i4"), ("left", "i4"), ("right", "i4")]
    splits = np.empty(len(trees.splits), np.dtype(fields, align=True))
    _key_splits(trees.splits, has_levels, dtype.itemsize, splits)
    share_pure_leaves(trees, splits)
    return KeyedTrees(trees._replace(splits=splits), has_levels)


@inlined
def _greatest_key(size: int) -> int:
    return int64((uint64(1) << uint64(8 * size - 1)) - uint64(1))


@inlined
def _key_of(value: float, size: int) -> int:
    """Of the nearest float of `size` bytes. Both zeros have the key 0."""
    bits = bits_of_narrow(narrow(value)) if size == 4 else bits_of(value)
    magnitude = bits & _greatest_key(size)
    return select(value < 0, -magnitude, magnitude)


@cpu_kernel
def _key_splits(splits: Array, has_levels: Array, size: int, out: Array) -> None:
    for index in range(splits.size):
        threshold, test = splits[index].threshold, splits[index].test
        key = _key_of(threshold, size) - (size == 4 and widen(narrow(threshold)) > threshold)
        if test & IN_SET:
            key = int64(threshold)
        elif has_levels[uint64(feature_in(test))]:
            key = math.floor(min(max(threshold, -1.0), MAX_CODE))
        out[index].threshold, out[index].test = key, test


@cpu_kernel
def _key_rows(values: Array, has_levels: Array, keys: Array) -> None:
    top = _greatest_key(values.itemsize)
    for row in range(values.shape[0]):
        for feature in range(values.shape[1]):
            value = np.float64(values[row, feature])
            missing = math.isnan(value)
            level = int64(select(has_levels[feature] & (not missing), value, 0.0))
            key = select(has_levels[feature], level, _key_of(value, values.itemsize))
            keys[row, feature, 0] = select(missing, top, key)
            keys[row, feature, 1] = select(missing, -top, key)
