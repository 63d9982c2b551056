"""The records and arrays of fitted trees."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gputrees.kernels.layout.arrays import (
    Float32Array,
    Float64Array,
    Int32Array,
    Int64Array,
    RecordArray,
    ValueArray,
)

# Flags in a split's `feature_flags`.
IS_CATEGORICAL = 1 << 30  # `threshold` is where a bitset starts; several splits may share one
MULTIWAY = 1 << 29  # one of the binary splits that together give each category its own branch
MAX_FEATURES = (1 << 28) - 1
NO_FEATURE = -1

# A child is the index of a split or, when negative, ~index of a leaf's first value.
SPLIT = np.dtype(
    [
        ("threshold", "f8"),  # in raw units; values <= threshold go left
        ("left", "i4"),
        ("right", "i4"),
        ("feature_flags", "i4"),  # flags | feature << 1 | missing values go left
        ("rows_before", "i4"),  # distinct training rows in all the leaves before this split
        ("gain", "f8"),  # decrease in weight x impurity
    ],
    align=True,
)

# A leaf is a run of values: for each output, one value, or one for each class that the leaf holds.
# Prediction stops at the end of the run. After it come *leaf statistics*, in columns past the
# outputs': an impure regression leaf's impurity; its exact weight, if `weight` is rounded; and,
# where they cannot be derived from the leaves (medians, or values clipped to monotonic bounds), the
# value and the impurity of the split before the leaf.
LEAF_VALUE = np.dtype(
    [
        ("value", "f8"),  # the mean target, or the class's fraction of the leaf's weight
        ("output_flags", "i4"),  # output column << 1 | another value follows
        ("weight", "i4"),
    ],
    align=True,
)

# The columns of `Trees.offsets`.
FIRST_SPLIT, FIRST_LEAF_VALUE, FIRST_BITSET_WORD = range(3)


class Trees(NamedTuple):
    """Finished trees. Children and bitsets count from the start of their own tree.

    Splits are in left-to-right order: split `k` lies between leaves `k - 1` and `k`. Split 0 is a
    header, whose `left` is the root and whose `rows_before` counts all the tree's rows.
    """

    splits: RecordArray
    leaf_values: RecordArray
    category_bitsets: Int64Array  # bit `i` of a bitset is on if category `i` goes left
    offsets: Int64Array  # [tree, 3]: its start in each of those arrays; one row more for the end


class Tree(NamedTuple):
    """One tree's part of `Trees`."""

    splits: RecordArray
    leaf_values: RecordArray
    category_bitsets: Int64Array


NO_BITSETS = np.empty(0, np.int64)


def join_trees(trees: Sequence[Tree]) -> Trees:
    """Copy trees into one set of arrays."""
    offsets = np.zeros((len(trees) + 1, 3), np.int64)
    for field, parts in enumerate(zip(*trees, strict=True)):
        offsets[1:, field] = np.cumsum(list(map(len, parts)))
    # As bytes: NumPy would copy records field by field.
    splits, leaf_values, category_bitsets = (
        np.frombuffer(bytearray().join(parts), parts[0].dtype) for parts in zip(*trees, strict=True)
    )
    return Trees(splits, leaf_values, category_bitsets, offsets)


def leaf_offsets(splits: RecordArray) -> Int32Array:
    """Where the values of each of a tree's leaves start."""
    children = np.concatenate([splits["left"], splits["right"]])
    return np.sort(~children[children < 0])


def leaf_starts(splits: RecordArray) -> Int64Array:
    """How many of the tree's rows come before each leaf, and how many there are."""
    return np.concatenate([[0], splits["rows_before"][1:], splits["rows_before"][:1]])


def tree_depths(trees: Trees) -> Int64Array:
    """For each tree, the most binary splits on a path from its root."""
    depths = np.zeros(len(trees.offsets) - 1, np.int64)
    for tree, start in enumerate(trees.offsets[:-1, FIRST_SPLIT].tolist()):
        left, right = trees.splits["left"][start:], trees.splits["right"][start:]
        level = left[:1]
        while len(level := level[level >= 0]):
            level = np.concatenate([left[level], right[level]])
            depths[tree] += 1
    return depths


def float32_at_most(values: ValueArray) -> Float32Array:
    """Round down to float32."""
    with np.errstate(over="ignore"):
        nearest = values.astype(np.float32)
        return np.where(nearest > values, np.nextafter(nearest, -np.inf), nearest)


def join_in_own_columns(trees: list[Tree]) -> Trees:
    """Trees of one value a leaf, changed so that each adds to the output column of its number."""
    joined = join_trees(trees)
    columns = np.arange(len(trees)).repeat(np.diff(joined.offsets[:, FIRST_LEAF_VALUE]))
    joined.leaf_values["output_flags"] = columns << 1
    return joined


class ScalarTrees(NamedTuple):
    """Trees that each add to one output column, with their nodes depth first, tree after tree."""

    right: Int64Array  # a split's left child follows it; 0 at a leaf
    feature_flags: Int32Array
    threshold: Float64Array  # of a categorical split, where it starts in `category_bitsets`
    weight: Float64Array
    value: Float64Array  # NaN at a split
    category_bitsets: Int64Array
    roots: Int64Array  # [tree]
    columns: Int64Array  # [tree]
