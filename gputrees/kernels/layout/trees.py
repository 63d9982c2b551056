"""The records and arrays of fitted trees."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gputrees.kernels.layout.arrays import Array

# Flags in a split's `feature_flags`.
IS_CATEGORICAL = (
    1 << 30
)  # the categories of a set go left; `threshold` is where it starts in the tree's sets
MULTIWAY = 1 << 29  # one of the binary splits that together give each category its own branch
MAX_FEATURES = (1 << 28) - 1

# A link is the index of a split or, when negative, ~index of a leaf's first share.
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

# A leaf is a run of shares: for each output, its value or one for each class that the leaf holds.
# Prediction stops at the end of the run. After it come *notes*, in columns past the outputs': an
# impure regression leaf's impurity; its exact weight, if the shares' are rounded; and, where they
# cannot be derived from the leaves (medians, or values clipped to monotonic bounds), the value and
# the impurity of the split before the leaf.
LEAF_VALUE = np.dtype(
    [
        ("value", "f8"),  # the mean target, or the class's fraction of the leaf's weight
        ("output_flags", "i4"),  # output column << 1 | another share follows
        ("weight", "i4"),
    ],
    align=True,
)


class Trees(NamedTuple):
    """Finished trees. Links count from the start of their own tree.

    Splits are in left-to-right order: split `k` lies between leaves `k - 1` and `k`. Split 0 is a
    header, whose `left` links to the root and whose `rows_before` counts all the tree's rows.
    """

    splits: Array
    leaf_values: Array
    category_bitsets: Array  # int64: bit `i` of a set is on if category `i` goes left
    offsets: Array  # [tree, kind]: its first split, share and word of sets; one row more at the end


class Tree(NamedTuple):
    """One tree's part of `Trees`."""

    splits: Array
    leaf_values: Array
    category_bitsets: Array


NO_BITSETS = np.empty(0, np.int64)


def join_trees(trees: Sequence[Tree]) -> Trees:
    offsets = np.cumsum([(0, 0, 0), *(tuple(map(len, tree)) for tree in trees)], axis=0)
    # As bytes: NumPy would copy records field by field.
    splits, leaf_values, category_bitsets = (
        np.concatenate([part.view(np.uint8) for part in parts]).view(parts[0].dtype)
        for parts in zip(*trees, strict=True)
    )
    return Trees(splits, leaf_values, category_bitsets, offsets)


def leaf_offsets(splits: Array) -> Array:
    """Where each of a tree's leaves starts."""
    links = np.concatenate([splits["left"], splits["right"]])
    return np.sort(~links[links < 0])


def float32_at_most(values: Array) -> Array:
    with np.errstate(over="ignore"):
        nearest = values.astype(np.float32)
        return np.where(nearest > values, np.nextafter(nearest, -np.inf), nearest)
