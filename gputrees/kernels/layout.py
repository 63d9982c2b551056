"""The records and bundles of arrays that kernels exchange with each other and with Python."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

Array = Any  # NumPy on the CPU backend; CuPy or a Numba view of it on the CUDA backend
Record = Any  # one element of an array with a dtype from this module

# Criteria. Two-class Gini is the variance of a 0/1 target, so it runs as VARIANCE.
VARIANCE, GINI, ENTROPY, POISSON, ABSOLUTE = range(5)

MISSING = 0  # the code of NaN; values take codes 1, 2, ... in increasing order
MAX_CODE = 65_535

# Flags in a split's `test`.
IN_SET = 1 << 30  # the levels of a set go left; `threshold` is where it starts in the tree's sets
MULTIWAY = 1 << 29  # one of the binary splits that together give each level its own branch
MAX_FEATURES = (1 << 28) - 1

# A link is the index of a split or, when negative, ~index of a leaf's first share.
SPLIT = np.dtype(
    [
        ("threshold", "f8"),  # in raw units; values <= threshold go left
        ("left", "i4"),
        ("right", "i4"),
        ("test", "i4"),  # flags | feature << 1 | missing values go left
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


class Nonzeros(NamedTuple):
    """The stored cells of a sparse table, by column."""

    starts: Array
    rows: Array
    codes: Array
    zero_codes: Array  # [feature]


class Levels(NamedTuple):
    """The categorical columns. Level `i` has the value `i` and the code `i + 1`."""

    counts: Array  # [feature]; 0 for a column of numbers
    shelves: Array  # [feature]: its row of `Arena.sets`, shared by columns with sets of one size
    min_rows_node: int  # smaller nodes cut the levels in their own order, as if they were numbers


class Codes(NamedTuple):
    """A binned table, of uint8 or uint16."""

    by_row: Array  # [row, feature], with rows padded so that few straddle cache lines
    by_feature: (
        Array  # [feature, row]; empty where a backend has no use for it, and None in transit
    )
    nonzeros: Nonzeros | None = None


class Settings(NamedTuple):
    criterion: int
    n_classes: int  # the most of any output; 0 for a regression
    n_outputs: int
    n_features: int
    max_features: int
    random_cuts: bool  # extra trees: one random cut for each feature
    by_ratio: bool  # compare the features' best splits by gain ratio
    multiway: bool  # a categorical split gives each level a branch
    keeps_rows: bool  # the leaves' rows must outlast growth
    max_depth: int
    max_leaves: int  # 0 for no limit
    min_rows_split: int
    min_rows_leaf: int
    min_weight_leaf: int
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
    """Everything that decides the trees. Code for a part that is None is not even compiled."""

    codes: Codes
    bins: Bins
    targets: Array  # float64; the index of the class for a classifier
    feature_orders: FeatureOrders
    sampling: Sampling
    settings: Settings
    levels: Levels | None = None
    outputs: Array = None  # [row, output], if there are several; `targets` is then the first
    directions: Array = None  # [feature]: 1 or -1 where predictions must rise or fall with it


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
    sets: Array = None  # [shelf, slot]: 64 levels a word
    bounds: Array = None  # [first slot of an open node, lower or upper]: on monotonic predictions


class Trees(NamedTuple):
    """Finished trees. Links count from the start of their own tree.

    Splits are in left-to-right order: split `k` lies between leaves `k - 1` and `k`. Split 0 is a
    header, whose `left` links to the root and whose `rows_before` counts all the tree's rows.
    """

    splits: Array
    shares: Array
    sets: Array  # int64: bit `i` of a set is on if level `i` goes left
    starts: Array  # [tree, kind]: its first split, share and word of sets; one row more at the end


class Tree(NamedTuple):
    """One tree's part of `Trees`."""

    splits: Array
    shares: Array
    sets: Array


NO_SETS = np.empty(0, np.int64)


def join_trees(trees: Sequence[Tree]) -> Trees:
    starts = np.cumsum([(0, 0, 0), *(tuple(map(len, tree)) for tree in trees)], axis=0)
    # As bytes: NumPy would copy records field by field.
    splits, shares, sets = (
        np.concatenate([part.view(np.uint8) for part in parts]).view(parts[0].dtype)
        for parts in zip(*trees, strict=True)
    )
    return Trees(splits, shares, sets, starts)


def first_shares(splits: Array) -> Array:
    """Where each of a tree's leaves starts."""
    links = np.concatenate([splits["left"], splits["right"]])
    return np.sort(~links[links < 0])


def float32_at_most(values: Array) -> Array:
    with np.errstate(over="ignore"):
        nearest = values.astype(np.float32)
        return np.where(nearest > values, np.nextafter(nearest, -np.inf), nearest)


def divide_up(total: int, size: int) -> int:
    return -(-total // size)


def needs_general_search(task: Task) -> bool:
    """Whether a split's worth is more than a sum of variance or class scores."""
    settings = task.settings
    special = settings.by_ratio or settings.multiway or task.directions is not None
    return special or settings.criterion in (POISSON, ABSOLUTE)


def slots_per_tree(sampling: Sampling) -> int:
    return min(sampling.n_rows, sampling.n_draws or sampling.n_rows)


def code_layout(bins: Bins) -> tuple[np.dtype, int]:
    """The dtype of the codes, and the padded length of a row of them."""
    n_codes = np.diff(bins.offsets)
    dtype = np.dtype(np.uint8 if n_codes.max() <= 256 else np.uint16)
    fits_cache_line = len(n_codes) * dtype.itemsize <= 64
    return dtype, 1 << (len(n_codes) - 1).bit_length() if fits_cache_line else len(n_codes)
