"""Trees in which a step down costs one 8-byte load, for float32 rows.

The children of split `k` are nodes `2 * k` (right) and `2 * k + 1` (left) of their tree. Split 0 is
the header, so the root is node 1. A node has two halves of 32 bits:

    split   high: its threshold as float32   low: its `feature_flags`, and its `k` above the feature
    leaf    high: the index of its first value   low: `_IS_LEAF`
"""

from typing import NamedTuple

import cupy as cp
import numpy as np
from numba import float32, int32, int64, uint32, uint64

from gputrees.kernels.cuda.compiler import Kernel, cuda, device_function
from gputrees.kernels.cuda.memory import upload_records
from gputrees.kernels.layout.arrays import Int64Array, RecordArray, ValueArray
from gputrees.kernels.layout.trees import FIRST_SPLIT, IS_CATEGORICAL, MULTIWAY, Trees
from gputrees.kernels.rules.binning import count_at_most
from gputrees.kernels.rules.routing import value_goes_left

_IS_LEAF = 1 << 31
_LOW_HALF_LIMIT = IS_CATEGORICAL  # an index must stay below that flag
_EXACT_FLOAT32 = 1 << 24  # the threshold of a categorical split is the index of a word


class PackedTrees(NamedTuple):
    """As `Trees`, with two nodes for each split."""

    nodes: Int64Array
    leaf_values: RecordArray
    category_bitsets: Int64Array
    offsets: Int64Array
    index_shift: np.uint32  # of a split's `k` within its low half


def pack(trees: Trees, n_features: int) -> PackedTrees | None:
    """Host trees on the current GPU; None if an index and a feature do not fit in a half."""
    index_shift = 1 + (n_features - 1).bit_length()
    n_splits, _, n_words = np.diff(trees.offsets, axis=0).max(axis=0).tolist()
    if n_splits << index_shift > _LOW_HALF_LIMIT or n_words > _EXACT_FLOAT32:
        return None
    packed = PackedTrees(
        cp.empty(2 * len(trees.splits), np.int64),
        upload_records(trees.leaf_values),
        cp.asarray(trees.category_bitsets),
        cp.asarray(trees.offsets),
        np.uint32(index_shift),
    )
    write_nodes.launch_threads(packed.nodes.size, upload_records(trees.splits), packed)
    return packed


@Kernel
def write_nodes(splits: RecordArray, packed: PackedTrees) -> None:
    """Write `packed.nodes[2 * split + is_left]` from the `splits` of all the trees."""
    node = int64(cuda.grid(1))
    if node >= packed.nodes.size:
        return
    first_splits, parent = packed.offsets[:, FIRST_SPLIT], node >> 1
    header = first_splits[count_at_most(first_splits, 0, first_splits.size, parent) - 1]
    child = int64(splits[parent].left if node & 1 or parent == header else splits[parent].right)
    if child < 0:
        packed.nodes[node] = ~child << 32 | _IS_LEAF
        return
    split = splits[header + child]
    # Rounded down, a threshold divides float32 values as it did before.
    threshold = int64(cuda.libdevice.double2float_rd(split.threshold).view(int32))
    low_half = split.feature_flags & ~MULTIWAY | child << packed.index_shift
    packed.nodes[node] = threshold << 32 | low_half


@device_function
def find_leaf(
    nodes: Int64Array, index_shift: np.uint32, category_bitsets: Int64Array, row: ValueArray
) -> int:
    """The index of the first value of a row's leaf, given one tree's nodes and bitsets."""
    feature_mask = uint32((1 << index_shift) - 1)
    node = nodes[1]
    while int32(node) >= 0:
        flags, threshold = uint32(node), uint32(node >> 32).view(float32)
        value = row[uint32(flags & feature_mask) >> uint32(1)]
        is_left = value_goes_left((threshold, flags), category_bitsets, value)
        index = uint32(flags & (_LOW_HALF_LIMIT - 1)) >> index_shift
        node = nodes[uint32(2 * index + uint64(is_left))]
    return node >> 32
