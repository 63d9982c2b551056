"""Trees that compare bins, not values. A split takes 12 bytes, and a row one or two a feature.

Rows are binned at the model's own thresholds, so they reach the same leaves. A row holds each bin
twice, and a split's `feature_flags` picks one: less 1, so that MISSING_BIN wraps round to the top
and goes right; and as it is, so that it goes left.
"""

from typing import NamedTuple

import numpy as np
from numba import int64, uint64

from gputrees.kernels.cpu.binning.bin_search import BinSearchTable, bin_column, new_search_table
from gputrees.kernels.jit.decorators import allocating_kernel, cpu_kernel, inline_function
from gputrees.kernels.layout.arrays import (
    BinArray,
    Int32Array,
    Int64Array,
    RecordArray,
    ValueArray,
)
from gputrees.kernels.layout.bins import MAX_BIN, BinEdges, binned_layout
from gputrees.kernels.layout.trees import Trees
from gputrees.kernels.rules.primitives import bits_of, select
from gputrees.kernels.rules.random import random_bits
from gputrees.kernels.rules.routing import feature_in

_MOST_FEATURES = 1 << 15
_MOST_THRESHOLDS = 1 << 20
_BLOCK_ROWS = 256

_BINNED_SPLIT = np.dtype(
    [("feature_flags", "u2"), ("threshold", "u2"), ("left", "i4"), ("right", "i4")], align=True
)


class BinnedTrees(NamedTuple):
    """Trees whose splits are `_BINNED_SPLIT`, and the means to bin rows for them."""

    trees: Trees
    search_tables: dict[np.dtype, BinSearchTable]  # by the dtype of the values
    dtype: np.dtype  # of the bins

    def convert_rows(self, values: ValueArray) -> BinArray:
        """[row, 2 * feature + missing values go left], as `routing.goes_left` reads them."""
        binned = np.empty((len(values), 2 * values.shape[1]), self.dtype)
        column = np.empty(_BLOCK_ROWS, self.dtype)
        _bin_rows(self.search_tables[values.dtype], values, column, binned)
        return binned


def to_binned_trees(trees: Trees, n_features: int) -> BinnedTrees | None:
    """None if they have categorical splits, or too many features or distinct thresholds."""
    if len(trees.category_bitsets) or n_features > _MOST_FEATURES:
        return None
    numbers, examples = _number_thresholds(trees.splits, min(len(trees.splits), _MOST_THRESHOLDS))
    if not len(examples):
        return None
    features = feature_in(trees.splits["feature_flags"][examples])
    thresholds = trees.splits["threshold"][examples]
    order = np.lexsort((thresholds, features))
    features, thresholds = features[order], thresholds[order]
    is_finite = thresholds < np.inf  # no value is above the others, so they start no bin
    counts = np.bincount(features[is_finite], minlength=n_features)
    if counts.max() >= MAX_BIN:
        return None
    ranks = np.empty(len(order), np.uint16)  # of each threshold among its feature's
    ranks[order] = np.arange(len(order)) - np.searchsorted(features, features)

    # A feature has a bin for missing values, one from -inf, and one above each threshold.
    offsets = np.cumsum([0, *(counts + 2)])
    bin_min = np.full(offsets[-1], np.nan)
    bin_min[offsets[:-1] + 1] = -np.inf
    bins = offsets[features] + 2 + ranks[order]
    bin_min[bins[is_finite]] = np.nextafter(thresholds[is_finite], np.inf)
    bin_edges = BinEdges(bin_min, bin_min, offsets)

    splits = np.empty(len(trees.splits), _BINNED_SPLIT)
    splits["feature_flags"] = trees.splits["feature_flags"]
    splits["threshold"] = ranks[numbers] + (splits["feature_flags"] & 1)
    copy_children(trees, splits)
    tables = {dtype: new_search_table(bin_edges, dtype) for dtype in map(np.dtype, ("f4", "f8"))}
    return BinnedTrees(trees._replace(splits=splits), tables, binned_layout(bin_edges)[0])


@allocating_kernel
def _number_thresholds(splits: RecordArray, most: int) -> tuple[Int32Array, Int64Array]:
    """A number for each split, equal where feature and threshold are, and a split with each.

    The second array is empty if there would be more than `most`. They are found by a hash table.
    """
    size = 4
    while size < 2 * most:
        size *= 2
    table, numbers = np.full(size, -1, np.int32), np.empty(splits.size, np.int32)
    keys, examples, count = np.empty((most, 2), np.int64), np.empty(most, np.int64), 0
    for index in range(splits.size):
        feature = int64(feature_in(splits[index].feature_flags))
        bits = bits_of(splits[index].threshold + 0.0)
        bucket = random_bits(bits, feature) & (size - 1)
        while table[bucket] >= 0:
            if keys[table[bucket], 0] == bits and keys[table[bucket], 1] == feature:
                break
            bucket = (bucket + 1) & (size - 1)
        if table[bucket] < 0:
            if count == most:
                return numbers, examples[:0]
            table[bucket], examples[count] = count, index
            keys[count, 0], keys[count, 1] = bits, feature
            count += 1
        numbers[index] = table[bucket]
    return numbers, examples[:count]


def copy_children(trees: Trees, out: RecordArray) -> None:
    """Write the children of `out[split]`. A tree's pure leaves of one class become one leaf.

    That leaf stays in cache, and a deep tree has little else.
    """
    first_pure = np.empty(int(trees.leaf_values["output_flags"].max()) + 1, np.int64)
    _copy_children(trees, first_pure, out)


@cpu_kernel
def _copy_children(trees: Trees, first_pure: Int64Array, out: RecordArray) -> None:
    """`first_pure[output flags]` is scratch: the tree's first pure leaf of that class, or 0."""
    for tree in range(trees.offsets.shape[0] - 1):
        leaf_values = trees.leaf_values[trees.offsets[tree, 1] :]
        for flags in range(first_pure.size):
            first_pure[flags] = 0
        for index in range(trees.offsets[tree, 0], trees.offsets[tree + 1, 0]):
            split, converted = trees.splits[index], out[index]
            converted.left = _first_equal_child(split.left, leaf_values, first_pure)
            converted.right = _first_equal_child(split.right, leaf_values, first_pure)


@inline_function
def _first_equal_child(child: int, leaf_values: RecordArray, first_pure: Int64Array) -> int:
    leaf_value = leaf_values[uint64(max(~child, 0))]
    flags = uint64(leaf_value.output_flags)
    is_pure = (child < 0) & (leaf_value.value == 1.0) & (leaf_value.output_flags & 1 == 0)
    first = select(is_pure & (first_pure[flags] == 0), child, first_pure[flags])
    first_pure[flags] = first
    return select(is_pure, first, child)


@cpu_kernel
def _bin_rows(table: BinSearchTable, values: ValueArray, column: BinArray, out: BinArray) -> None:
    """Write both bins of `values[row, feature]` to `out[row]`. `column` is scratch."""
    for start in range(0, values.shape[0], _BLOCK_ROWS):
        block = values[start : start + _BLOCK_ROWS]
        for feature in range(values.shape[1]):
            bin_column(block[:, feature], table, feature, column)
            for row in range(block.shape[0]):
                bins, bin_index = out[uint64(start + row)], column[row]
                bins[uint64(2 * feature)], bins[uint64(2 * feature + 1)] = bin_index - 1, bin_index
