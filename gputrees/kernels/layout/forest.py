"""The records and bundles of arrays that kernels exchange with each other and with Python."""

from typing import NamedTuple

import numpy as np

from gputrees.kernels.layout.arrays import Array
from gputrees.kernels.layout.bins import BinEdges, BinnedMatrix, CategoricalInfo

# Criteria. Two-class Gini is the variance of a 0/1 target, so it runs as VARIANCE.
VARIANCE, GINI, ENTROPY, POISSON, ABSOLUTE = range(5)


class Node(NamedTuple):
    """An open node: the rows in slots `start:stop` of an arena."""

    start: int
    stop: int
    depth: int
    tree: int
    parent: int  # slot of the parent's split << 1 | this is the right child
    n_features_tried: int  # how many features, in the node's own order, could not split it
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
    criterion: int
    n_classes: int  # the most of any output; 0 for a regression
    n_outputs: int
    n_features: int
    max_features: int
    random_splits: bool  # extra trees: one random cut for each feature
    use_gain_ratio: bool  # compare the features' best splits by gain ratio
    multiway: bool  # a categorical split gives each category a branch
    keeps_rows: bool  # the leaves' rows must outlast growth
    max_depth: int
    max_leaves: int  # 0 for no limit
    min_samples_split: int
    min_samples_leaf: int
    min_weight_leaf: int
    min_gain: float
    bin_bits: int


class RowSampling(NamedTuple):
    """Which rows each tree sees."""

    seed: int
    n_rows: int
    n_draws: int  # the size of a bootstrap; 0 takes every row once, with its weight
    weights: Array  # int64, cumulative for a bootstrap; empty when rows weigh the same


class FeatureOrders(NamedTuple):
    features: Array  # permutations, each written twice so that any rotation of it is a slice
    n_orders: int


class ForestContext(NamedTuple):
    """Everything that decides the trees. Code for a part that is None is not even compiled."""

    binned: BinnedMatrix
    bin_edges: BinEdges
    targets: Array  # float64; the index of the class for a classifier
    feature_orders: FeatureOrders
    sampling: RowSampling
    params: TreeParams
    categories: CategoricalInfo | None = None
    outputs: Array = None  # [row, output], if there are several; `targets` is then the first
    monotonic_cst: Array = None  # [feature]: 1 or -1 where predictions must rise or fall with it


class Arena(NamedTuple):
    """The memory in which a batch of trees grows: a slot for each row of each tree.

    A split is stored in the slot of its right child's first row, and a leaf's shares from the
    slot of its own first row on. Growth therefore allocates nothing, and the layout does not
    depend on the order in which nodes were finished.
    """

    samples: Array  # [depth % 2, slot]: weight << 32 | row
    targets: Array  # [depth % 2, slot]
    splits: Array
    leaf_values: Array
    used: Array  # [0, slot]: holds a split; [1, slot]: holds a share
    min_path_gain: Array  # [tree]: a split of lower priority cannot be among the best `max_leaves`
    category_bitsets: Array = None  # [shelf, slot]: 64 categories a word
    bounds: Array = None  # [first slot of an open node, lower or upper]: on monotonic predictions


def needs_general_search(context: ForestContext) -> bool:
    """Whether a split's worth is more than a sum of variance or class scores."""
    params = context.params
    special = params.use_gain_ratio or params.multiway or context.monotonic_cst is not None
    return special or params.criterion in (POISSON, ABSOLUTE)


def rows_per_tree(sampling: RowSampling) -> int:
    return min(sampling.n_rows, sampling.n_draws or sampling.n_rows)
