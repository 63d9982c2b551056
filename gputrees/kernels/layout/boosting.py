"""The records and bundles of arrays that boosted trees add to `layout`.

A bin of a boosted tree's histogram holds three exact integers: the sum of its rows' gradients, the
sum of their hessians, and their number. Each backend decides how it stores them.
"""

from typing import NamedTuple

import numpy as np

from gputrees.kernels.layout.arrays import (
    BoolArray,
    Float64Array,
    Int64Array,
    RecordArray,
    ceil_div,
)
from gputrees.kernels.layout.bins import BinnedMatrix, CategoricalInfo
from gputrees.kernels.layout.forest import ForestContext

# Losses. CUSTOM takes gradients and hessians that a user's function computed.
SQUARED, QUANTILE, HUBER, POISSON_LOSS, GAMMA, LOGISTIC, SOFTMAX, EXPONENTIAL, CUSTOM = range(9)
TWEEDIE, LAMBDARANK = 9, 10  # the kernels that grow trees see LAMBDARANK as CUSTOM

LOSS_BLOCK, LOSS_LANES = 4096, 8  # both backends add up losses in these same partial sums
CLASS_LANES = 8  # and the classes of a row, for multi-output trees
GRADIENT, HESSIAN, COUNT = range(3)  # along an axis that holds these; many have no COUNT

# A node of a tree in the making. Values and bounds are in the tree's fixed-point units.
BOOSTING_NODE = np.dtype(
    [
        ("gradient", "i8"),
        ("hessian", "i8"),
        ("count", "i8"),
        ("left_gradient", "i8"),  # this and the next five describe its best split
        ("left_hessian", "i8"),
        ("left_count", "i8"),
        ("key", "i8"),
        ("gap", "i4"),  # empty bins above the threshold; CATEGORICAL_GAP for a set of categories
        ("has_missing", "i4"),
        ("depth", "i4"),
        ("child", "i4"),  # the left one, which the right follows; 0 while it is a leaf
        ("seed", "i8"),
        ("lower", "f8"),  # its monotonic bounds
        ("upper", "f8"),
        ("value", "f8"),
    ],
    align=True,
)
CATEGORICAL_GAP = -1


class NewtonParams(NamedTuple):
    """What a booster adds to `TreeParams`."""

    loss: int
    n_trees: int  # that grow together: one for each output column, or the multi-output trees
    learning_rate: float
    l1: float
    l2: float
    min_hessian: float
    max_step: float  # of a leaf, before the learning rate
    ccp_gain: float  # that a subtree must have for each leaf that it adds
    subsample: float
    tree_features: int  # drawn for each tree; a node draws `max_features` of those
    gradient_only_splits: bool  # choose splits as if every hessian were 1
    is_monotonic: bool
    rows_per_event: int  # under a log link, the rows for each target above 0; otherwise 1
    split_randomness: float
    gradient_bits: int  # of a tree's largest gradient, once it is quantized
    hessian_bits: int
    unit_hessians: bool  # whether every hessian is 1 before it is scaled


class GradientSums(NamedTuple):
    """Of some rows. The CPU's split search has a vector in each field."""

    gradient: int
    hessian: int
    count: int  # type: ignore[assignment]


class FeatureHistogram(NamedTuple):
    """A view of one feature's sums in one node, by bin. The arrays may have any stride.

    A backend that keeps a bin's hessian and count in one word gives the same array for both.
    """

    gradients: Int64Array
    hessians: Int64Array
    counts: Int64Array
    hessian_shift: int  # 0 if they are apart
    count_mask: int  # -1 if they are apart


class LossInputs(NamedTuple):
    """What a loss is computed from, for some rows."""

    n_rows: int
    targets: Float64Array  # [output, row]: one output, or one for each output column
    weights: Float64Array  # [row]; empty if rows weigh the same
    raw: Float64Array  # [output column, row]: the baseline plus the leaves so far
    log_sum_exp: Float64Array  # [row]: the logarithm of the sum of exp(raw), for SOFTMAX
    custom: Float64Array  # [gradient or hessian, tree of a round, row], for CUSTOM
    parameter: Float64Array  # [output column]: a quantile, HUBER's width or TWEEDIE's power
    column_factors: Float64Array  # [output column]: of its part of the loss that is reported
    row_numbers: Int64Array  # in the whole table; empty if these rows are the whole table


class Derivatives(NamedTuple):
    """The derivatives of one tree's rows, already multiplied by the rows' weights."""

    gradients: Float64Array
    hessians: Float64Array
    weights: Float64Array  # 0 for a row that was not sampled


class RowLeaves(NamedTuple):
    """Where some rows end in one tree, whose nodes may be numbered in any order."""

    nodes: Int64Array  # [row]: the number of its leaf, on the backend
    numbers: Int64Array  # [leaf]: of the leaves from left to right, on the host

    @property
    def n_nodes(self) -> int:
        """How many nodes the tree has."""
        return 2 * len(self.numbers) - 1


class Groups(NamedTuple):
    """Rows in order of their leaves."""

    order: Int64Array
    bounds: Int64Array  # where each leaf's rows start in `order`, and their total; on the host


class BoostingContext(NamedTuple):
    """The table and the settings of one fit."""

    forest: ForestContext  # what boosters share with forests; `monotonic_cst` is never None
    categories: CategoricalInfo
    newton: NewtonParams
    # [feature, word]: a bit for each group of interacting features that holds it
    interaction_groups: Int64Array
    trusted_category_rows: Int64Array  # [feature]: a category with so many rows always has a rank


class GrowingTree(NamedTuple):
    """One tree's nodes, with the root first."""

    nodes: RecordArray  # of BOOSTING_NODE
    sampled: BoolArray  # [node, feature]: whether the node may split on it
    interaction_groups: Int64Array  # [node, word]: the groups that hold every feature on its path
    category_bitsets: Int64Array  # [node, word]
    in_tree: BoolArray  # [feature]: whether `colsample_bytree` kept it


def without_rows(boost: BoostingContext) -> BoostingContext:
    """The same settings with an empty table, so that the bins can be freed or left behind."""
    no_bins = np.empty((0, 0), np.uint8)
    return boost._replace(
        forest=boost.forest._replace(binned=BinnedMatrix(no_bins, no_bins), targets=np.empty(0))
    )


def count_reachable_leaves(n_rows: int, min_samples_leaf: int, max_depth: int) -> int:
    """The most leaves that these limits allow; 0 if the rows are too few for one."""
    return min(n_rows // min_samples_leaf, 1 << min(max_depth, 31))


def new_growing_tree(boost: BoostingContext, n_nodes: int) -> GrowingTree:
    """Room on the host for so many nodes."""
    n_features = boost.forest.params.n_features
    n_words = ceil_div(int(boost.categories.counts.max()), 64)
    return GrowingTree(
        np.empty(n_nodes, BOOSTING_NODE),
        np.empty((n_nodes, n_features), np.bool_),
        np.empty((n_nodes, boost.interaction_groups.shape[1]), np.int64),
        np.empty((n_nodes, n_words), np.int64),
        np.empty(n_features, np.bool_),
    )
