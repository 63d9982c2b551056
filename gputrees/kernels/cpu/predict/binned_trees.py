"""Trees that compare codes, not values: smaller nodes, and many rows to an instruction.

A row is coded against the model's own thresholds, so it reaches the same leaves. Its code is kept
twice, and a split's `feature_flags` picks one: less 1, so that MISSING_BIN wraps round to the top
and goes right; and as it is.
"""

from typing import NamedTuple

import numpy as np
from numba import int64, uint64

from gputrees.kernels.cpu.binning.bin_search import BinSearchTable, bin_column, new_search_table
from gputrees.kernels.jit.decorators import allocating_kernel, cpu_kernel, inline_function
from gputrees.kernels.layout.arrays import Array
from gputrees.kernels.layout.bins import MAX_BIN, BinEdges, binned_layout
from gputrees.kernels.layout.trees import Trees
from gputrees.kernels.rules.primitives import bits_of, select
from gputrees.kernels.rules.random import random_bits
from gputrees.kernels.rules.routing import feature_in

MOST_FEATURES = 1 << 15
_MOST_THRESHOLDS = 1 << 20
_TILE_ROWS = 256

BINNED_SPLIT = np.dtype(
    [("feature_flags", "u2"), ("threshold", "u2"), ("left", "i4"), ("right", "i4")], align=True
)


class BinnedTrees(NamedTuple):
    trees: Trees
    lookups: dict[np.dtype, BinSearchTable]  # by the dtype of the values
    dtype: np.dtype

    def convert_rows(self, values: Array) -> Array:
        """[row, test]"""
        binned = np.empty((len(values), 2 * values.shape[1]), self.dtype)
        _bin_rows(self.lookups[values.dtype], values, np.empty(_TILE_ROWS, self.dtype), binned)
        return binned


def bin_trees(trees: Trees, n_features: int) -> BinnedTrees | None:
    """Of trees without sets. None if they have too many distinct thresholds."""
    numbers, owners = _number_thresholds(trees.splits, min(len(trees.splits), _MOST_THRESHOLDS))
    if not len(owners):
        return None
    features = feature_in(trees.splits["feature_flags"][owners])
    thresholds = trees.splits["threshold"][owners]
    order = np.lexsort((thresholds, features))
    features, thresholds, is_cut = features[order], thresholds[order], thresholds[order] < np.inf
    counts = np.bincount(features[is_cut], minlength=n_features)
    if counts.max() >= MAX_BIN:
        return None
    ranks = np.empty(len(order), np.uint16)
    ranks[order] = np.arange(len(order)) - np.searchsorted(features, features)
    offsets = np.cumsum([0, *(counts + 2)])
    bin_min = np.full(offsets[-1], np.nan)
    bin_min[offsets[:-1] + 1] = -np.inf
    places = offsets[features] + 2 + ranks[order]
    bin_min[places[is_cut]] = np.nextafter(thresholds[is_cut], np.inf)
    bin_edges, splits = (
        BinEdges(bin_min, bin_min, offsets),
        np.empty(len(trees.splits), BINNED_SPLIT),
    )
    splits["feature_flags"] = trees.splits["feature_flags"]
    splits["threshold"] = ranks[numbers] + (splits["feature_flags"] & 1)
    share_pure_leaves(trees, splits)
    lookups = {dtype: new_search_table(bin_edges, dtype) for dtype in map(np.dtype, ("f4", "f8"))}
    return BinnedTrees(trees._replace(splits=splits), lookups, binned_layout(bin_edges)[0])


@allocating_kernel
def _number_thresholds(splits: Array, most: int) -> tuple[Array, Array]:
    """A number for each split, equal where feature and threshold are, and a split with each."""
    size = 4
    while size < 2 * most:
        size *= 2
    table, numbers = np.full(size, -1, np.int32), np.empty(splits.size, np.int32)
    keys, owners, count = np.empty((most, 2), np.int64), np.empty(most, np.int64), 0
    for index in range(splits.size):
        feature = int64(feature_in(splits[index].feature_flags))
        bits = bits_of(splits[index].threshold + 0.0)
        slot = random_bits(bits, feature) & (size - 1)
        while table[slot] >= 0 and (
            keys[table[slot], 0] != bits or keys[table[slot], 1] != feature
        ):
            slot = (slot + 1) & (size - 1)
        if table[slot] < 0:
            if count == most:
                return numbers, owners[:0]
            table[slot], keys[count, 0], keys[count, 1], owners[count] = count, bits, feature, index
            count += 1
        numbers[index] = table[slot]
    return numbers, owners[:count]


def share_pure_leaves(trees: Trees, out: Array) -> None:
    """Copy the links, but lead all a tree's pure leaves of a class to one, which stays in cache."""
    _copy_links(trees, np.empty(int(trees.leaf_values["output_flags"].max()) + 1, np.int64), out)


@cpu_kernel
def _copy_links(trees: Trees, first_pure: Array, out: Array) -> None:
    for tree in range(trees.offsets.shape[0] - 1):
        leaf_values = trees.leaf_values[trees.offsets[tree, 1] :]
        for place in range(first_pure.size):
            first_pure[place] = 0
        for index in range(trees.offsets[tree, 0], trees.offsets[tree + 1, 0]):
            split, coded = trees.splits[index], out[index]
            coded.left = _shared_link(split.left, leaf_values, first_pure)
            coded.right = _shared_link(split.right, leaf_values, first_pure)


@inline_function
def _shared_link(link: int, leaf_values: Array, first_pure: Array) -> int:
    leaf_value = leaf_values[uint64(max(~link, 0))]
    is_pure = (link < 0) & (leaf_value.value == 1.0) & (leaf_value.output_flags & 1 == 0)
    first = first_pure[uint64(leaf_value.output_flags)]
    first = first_pure[uint64(leaf_value.output_flags)] = select(
        is_pure & (first == 0), link, first
    )
    return select(is_pure, first, link)


@cpu_kernel
def _bin_rows(lookup: BinSearchTable, values: Array, spare: Array, binned: Array) -> None:
    for start in range(0, values.shape[0], _TILE_ROWS):
        tile = values[start : start + _TILE_ROWS]
        for feature in range(values.shape[1]):
            bin_column(tile[:, feature], lookup, feature, spare)
            for row in range(tile.shape[0]):
                own = binned[uint64(start + row)]
                own[uint64(2 * feature)], own[uint64(2 * feature + 1)] = spare[row] - 1, spare[row]
