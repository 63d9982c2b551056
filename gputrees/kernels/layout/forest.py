"""The state of growing trees and forests, as kernels exchange it with Python."""

from typing import NamedTuple

import numpy as np

from gputrees.kernels.layout.arrays import (
    Float64Array,
    Int64Array,
    MaybeNone,
    RecordArray,
    UInt8Array,
    UInt32Array,
)
from gputrees.kernels.layout.bins import BinEdges, BinnedMatrix, CategoricalInfo

# Criteria. Two-class Gini is the variance of a 0/1 target, so it runs as VARIANCE.
VARIANCE, GINI, ENTROPY, POISSON, ABSOLUTE = range(5)

# The rows of `Arena.used`.
SPLITS, LEAF_VALUES = range(2)


class Node(NamedTuple):
    """A node that is yet to be split or made a leaf: the rows at `start:stop` in an arena."""

    start: int
    stop: int
    depth: int
    tree: int  # within the batch
    parent: int  # position of the parent's split << 1 | this is the right child
    n_features_tried: int  # how many features, in the node's order, could not split it
    seed: int
    path_gain: float  # the least gain among its ancestors
    constant_features: int  # a bit for each of the first 64 features known to be constant in it


NODE = np.dtype(list(zip(Node._fields, 6 * ["i4"] + ["i8", "f8", "i8"], strict=True)), align=True)


class NodeStats(NamedTuple):
    """A node's total weight, and its least and greatest target."""

    weight: int
    low: float
    high: float


class TreeParams(NamedTuple):
    """How to choose splits, and when to stop. Weights are in fixed-point units."""

    criterion: int
    n_classes: int  # the most of any output; 0 for a regression
    n_outputs: int
    n_features: int
    max_features: int
    random_splits: bool  # extra trees: one random threshold for each feature
    use_gain_ratio: bool  # compare the features' best splits by gain ratio
    multiway: bool  # a categorical split gives each category a branch
    keeps_rows: bool  # the leaves' rows must outlast growth
    max_depth: int
    max_leaves: int  # 0 for no limit
    min_samples_split: int
    min_samples_leaf: int
    min_weight_leaf: int
    min_gain: float
    bin_bits: int  # enough for the greatest bin of any feature


class RowSampling(NamedTuple):
    """Which rows each tree sees."""

    seed: int
    n_rows: int
    n_draws: int  # the size of a bootstrap; 0 takes every row once, with its weight
    weights: Int64Array  # cumulative for a bootstrap; empty when rows weigh the same


class FeatureOrders(NamedTuple):
    """Permutations of the features. A node's order is one of them, rotated."""

    features: UInt32Array  # each permutation is written twice, so that a rotation is a slice
    n_orders: int


class ForestContext(NamedTuple):
    """Everything that decides the trees. The CPU compiles no code for a part that is None."""

    binned: BinnedMatrix
    bin_edges: BinEdges
    targets: Float64Array  # of the first output; the index of the class for a classifier
    feature_orders: FeatureOrders
    sampling: RowSampling
    params: TreeParams
    categories: CategoricalInfo | MaybeNone = None
    outputs: Float64Array | MaybeNone = None  # [row, output], if there are several
    monotonic_cst: Int64Array | MaybeNone = None  # [feature]: 1, -1 or 0


class Arena(NamedTuple):
    """The memory in which a batch of trees grows: a position for each row of each tree.

    A split is stored at the position of its right child's first row, and a leaf's values from the
    position of its first row on. Growth therefore allocates nothing, and the layout does not
    depend on the order in which nodes were finished.
    """

    samples: Int64Array  # [depth % 2, position]: weight << 32 | row
    targets: Float64Array  # [depth % 2, position]
    splits: RecordArray
    leaf_values: RecordArray
    used: UInt8Array  # [SPLITS or LEAF_VALUES, position]: whether one is stored there
    min_path_gain: Float64Array  # [tree]: a split below it cannot be among the best `max_leaves`
    category_bitsets: Int64Array | MaybeNone = None  # [bitset pool, position]: 64 categories a word
    bounds: Float64Array | MaybeNone = None  # [a node's start, lower or upper]: monotonic bounds


def needs_general_search(context: ForestContext) -> bool:
    """Whether a split's score is more than a sum of variance or class scores."""
    params = context.params
    special = params.use_gain_ratio or params.multiway or context.monotonic_cst is not None
    return special or params.criterion in (POISSON, ABSOLUTE)


def rows_per_tree(sampling: RowSampling) -> int:
    """The most distinct rows that a tree can have, and so its positions in an arena."""
    return min(sampling.n_rows, sampling.n_draws or sampling.n_rows)
