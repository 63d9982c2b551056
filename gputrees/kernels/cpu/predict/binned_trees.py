"""Trees that compare codes, not values: smaller nodes, and many rows to an instruction.

A row is coded against the model's own thresholds, so it reaches the same leaves. Its code is kept
twice, and a split's `test` picks one: less 1, so that MISSING wraps round to the top and goes
right; and as it is.
"""

from typing import NamedTuple

import numpy as np
from numba import int64, uint64

from gputrees.kernels.cpu.binning.bin_search import Lookup, encode_column, new_lookup
from gputrees.kernels.jit.decorators import allocating_kernel, cpu_kernel, inlined
from gputrees.kernels.layout.arrays import Array
from gputrees.kernels.layout.bins import MAX_CODE, Bins, code_layout
from gputrees.kernels.layout.trees import Trees
from gputrees.kernels.rules.primitives import bits_of, select
from gputrees.kernels.rules.random import draw
from gputrees.kernels.rules.routing import feature_in

MOST_FEATURES = 1 << 15
_MOST_THRESHOLDS = 1 << 20
_TILE_ROWS = 256

CODED_SPLIT = np.dtype(
    [("test", "u2"), ("threshold", "u2"), ("left", "i4"), ("right", "i4")], align=True
)


class CodedTrees(NamedTuple):
    trees: Trees
    lookups: dict[np.dtype, Lookup]  # by the dtype of the values
    dtype: np.dtype

    def recast_rows(self, values: Array) -> Array:
        """[row, test]"""
        codes = np.empty((len(values), 2 * values.shape[1]), self.dtype)
        _code_rows(self.lookups[values.dtype], values, np.empty(_TILE_ROWS, self.dtype), codes)
        return codes


def code_trees(trees: Trees, n_features: int) -> CodedTrees | None:
    """Of trees without sets. None if they have too many distinct thresholds."""
    numbers, owners = _number_thresholds(trees.splits, min(len(trees.splits), _MOST_THRESHOLDS))
    if not len(owners):
        return None
    features = feature_in(trees.splits["test"][owners])
    thresholds = trees.splits["threshold"][owners]
    order = np.lexsort((thresholds, features))
    features, thresholds, is_cut = features[order], thresholds[order], thresholds[order] < np.inf
    counts = np.bincount(features[is_cut], minlength=n_features)
    if counts.max() >= MAX_CODE:
        return None
    ranks = np.empty(len(order), np.uint16)
    ranks[order] = np.arange(len(order)) - np.searchsorted(features, features)
    offsets = np.cumsum([0, *(counts + 2)])
    lowest = np.full(offsets[-1], np.nan)
    lowest[offsets[:-1] + 1] = -np.inf
    places = offsets[features] + 2 + ranks[order]
    lowest[places[is_cut]] = np.nextafter(thresholds[is_cut], np.inf)
    bins, splits = Bins(lowest, lowest, offsets), np.empty(len(trees.splits), CODED_SPLIT)
    splits["test"] = trees.splits["test"]
    splits["threshold"] = ranks[numbers] + (splits["test"] & 1)
    share_pure_leaves(trees, splits)
    lookups = {dtype: new_lookup(bins, dtype) for dtype in map(np.dtype, ("f4", "f8"))}
    return CodedTrees(trees._replace(splits=splits), lookups, code_layout(bins)[0])


@allocating_kernel
def _number_thresholds(splits: Array, most: int) -> tuple[Array, Array]:
    """A number for each split, equal where feature and threshold are, and a split with each."""
    size = 4
    while size < 2 * most:
        size *= 2
    table, numbers = np.full(size, -1, np.int32), np.empty(splits.size, np.int32)
    keys, owners, count = np.empty((most, 2), np.int64), np.empty(most, np.int64), 0
    for index in range(splits.size):
        feature = int64(feature_in(splits[index].test))
        bits = bits_of(splits[index].threshold + 0.0)
        slot = draw(bits, feature) & (size - 1)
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
    _copy_links(trees, np.empty(int(trees.shares["place"].max()) + 1, np.int64), out)


@cpu_kernel
def _copy_links(trees: Trees, first_pure: Array, out: Array) -> None:
    for tree in range(trees.starts.shape[0] - 1):
        shares = trees.shares[trees.starts[tree, 1] :]
        for place in range(first_pure.size):
            first_pure[place] = 0
        for index in range(trees.starts[tree, 0], trees.starts[tree + 1, 0]):
            split, coded = trees.splits[index], out[index]
            coded.left = _shared_link(split.left, shares, first_pure)
            coded.right = _shared_link(split.right, shares, first_pure)


@inlined
def _shared_link(link: int, shares: Array, first_pure: Array) -> int:
    share = shares[uint64(max(~link, 0))]
    is_pure = (link < 0) & (share.value == 1.0) & (share.place & 1 == 0)
    first = first_pure[uint64(share.place)]
    first = first_pure[uint64(share.place)] = select(is_pure & (first == 0), link, first)
    return select(is_pure, first, link)


@cpu_kernel
def _code_rows(lookup: Lookup, values: Array, spare: Array, codes: Array) -> None:
    for start in range(0, values.shape[0], _TILE_ROWS):
        tile = values[start : start + _TILE_ROWS]
        for feature in range(values.shape[1]):
            encode_column(tile[:, feature], lookup, feature, spare)
            for row in range(tile.shape[0]):
                own = codes[uint64(start + row)]
                own[uint64(2 * feature)], own[uint64(2 * feature + 1)] = spare[row] - 1, spare[row]
