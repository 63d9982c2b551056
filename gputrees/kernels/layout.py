"""The records and bundles of arrays that kernels exchange with each other and with Python."""

from typing import Any, NamedTuple

import numpy as np

Array = Any  # NumPy on the CPU backend; CuPy or a Numba view of it on the CUDA backend
Record = Any  # one element of an array with a dtype from this module

# Criteria. Two-class Gini is the variance of a 0/1 target, so it runs as VARIANCE.
VARIANCE, GINI, ENTROPY = range(3)

MISSING = 0  # the code of NaN; values take codes 1, 2, ... in increasing order
MAX_CODE = 65_535
BINS_PADDING = 16  # NaN at the end of a whole table's `Bins.lowest`, for vector loads

# A link is the index of a split or, when negative, ~index of a leaf's first share.
SPLIT = np.dtype(
    [
        ("threshold", "f8"),  # in raw units; values <= threshold go left
        ("left", "i4"),
        ("right", "i4"),
        ("test", "i4"),  # feature << 1 | missing values go left
        ("rows_before", "i4"),  # distinct training rows in all the leaves before this split
        ("gain", "f8"),  # decrease in weight x impurity
    ],
    align=True,
)

# A leaf is a run of shares: one for a regression, one for each class that it holds otherwise.
SHARE = np.dtype(
    [
        ("value", "f8"),  # the mean target, or the class's fraction of the leaf's weight
        ("place", "i4"),  # output column << 1 | another share follows
        ("weight", "i4"),
    ],
    align=True,
)


class Node(NamedTuple):
    """An open node: the rows in slots `start:stop` of an arena."""

    start: int
    stop: int
    depth: int
    tree: int
    parent: int  # slot of the parent's split << 1 | this is the right child
    tried: int  # how many features, in the node's own order, could not split it
    seed: int
    priority: float  # the least gain among its ancestors
    constant: int  # a bit for each of the first 64 features known to be constant in it


NODE = np.dtype(list(zip(Node._fields, 6 * ["i4"] + ["i8", "f8", "i8"], strict=True)), align=True)


class Summary(NamedTuple):
    """A node's total weight, and its least and greatest target."""

    weight: int
    low: float
    high: float


class Bins(NamedTuple):
    """The least and greatest training value of each code, at `offsets[feature] + code`.

    Both are NaN for MISSING, and neither is -0.0, which sorts leave among the zeros in any order.
    """

    lowest: Array
    highest: Array
    offsets: Array


class Codes(NamedTuple):
    """A binned table, of uint8 or uint16."""

    by_row: Array  # [row, feature], with rows padded so that few straddle cache lines
    by_feature: Array  # [feature, row]; empty where a backend has no use for it


class Settings(NamedTuple):
    criterion: int
    n_classes: int  # 0 for a regression
    n_features: int
    max_features: int
    random_cuts: bool  # extra trees: one random cut for each feature
    max_depth: int
    max_leaves: int  # 0 for no limit
    min_rows_split: int
    min_rows_leaf: int
    min_gain: float
    code_bits: int


class Sampling(NamedTuple):
    """Which rows each tree sees."""

    seed: int
    n_rows: int
    n_draws: int  # the size of a bootstrap; 0 takes every row once, with its weight
    weights: Array  # int64, cumulative for a bootstrap; empty when rows weigh the same


class FeatureOrders(NamedTuple):
    features: Array  # permutations, each written twice so that any rotation of it is a slice
    n_orders: int


class Task(NamedTuple):
    """Everything that decides the trees."""

    codes: Codes
    bins: Bins
    targets: Array  # float64; the index of the class for a classifier
    feature_orders: FeatureOrders
    sampling: Sampling
    settings: Settings


class Arena(NamedTuple):
    """The memory in which a batch of trees grows: a slot for each row of each tree.

    A split is stored in the slot of its right child's first row, and a leaf's shares from the
    slot of its own first row on. Growth therefore allocates nothing, and the layout does not
    depend on the order in which nodes were finished.
    """

    samples: Array  # [depth % 2, slot]: weight << 32 | row
    targets: Array  # [depth % 2, slot]
    splits: Array
    shares: Array
    used: Array  # [0, slot]: holds a split; [1, slot]: holds a share
    floors: Array  # [tree]: a split of lower priority cannot be among the best `max_leaves`


class Trees(NamedTuple):
    """Finished trees. Links count from the start of their own tree.

    Splits are in left-to-right order: split `k` lies between leaves `k - 1` and `k`. Split 0 is a
    header, whose `left` links to the root and whose `rows_before` counts all the tree's rows.
    """

    splits: Array
    shares: Array
    starts: Array  # [tree, 0]: its first split; [tree, 1]: its first share; one row more at the end


def divide_up(total: int, size: int) -> int:
    return -(-total // size)


def slots_per_tree(sampling: Sampling) -> int:
    return min(sampling.n_rows, sampling.n_draws or sampling.n_rows)


def code_layout(bins: Bins) -> tuple[np.dtype, int]:
    """The dtype of the codes, and the padded length of a row of them."""
    n_codes = np.diff(bins.offsets)
    dtype = np.dtype(np.uint8 if n_codes.max() <= 256 else np.uint16)
    fits_cache_line = len(n_codes) * dtype.itemsize <= 64
    return dtype, 1 << (len(n_codes) - 1).bit_length() if fits_cache_line else len(n_codes)
