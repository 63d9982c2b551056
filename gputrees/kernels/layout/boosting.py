"""The records and bundles of arrays that boosted trees add to `layout`.

A boosted tree's histogram cell is a *pair* of int64: the sum of the gradients, and the sum of the
hessians << `count_bits` | the number of rows.
"""

from typing import NamedTuple, Protocol

import numpy as np

from gputrees.kernels.layout.arrays import Array
from gputrees.kernels.layout.bins import Codes, Levels
from gputrees.kernels.layout.forest import Task

# Losses. GIVEN takes gradients and hessians that a user's function computed.
SQUARED, PINBALL, HUBER, POISSON_LOSS, GAMMA, LOGISTIC, SOFTMAX, EXPONENTIAL, GIVEN = range(9)

LOSS_BLOCK, LOSS_LANES = 4096, 8  # both backends add up losses in these same partial sums

# A node of a tree in the making. Values and bounds are in the tree's fixed-point units.
BUD = np.dtype(
    [
        ("gradient", "i8"),
        ("hessian", "i8"),
        ("left_gradient", "i8"),  # this and the next four describe its best split
        ("left_hessian", "i8"),
        ("key", "i8"),
        ("gap", "i4"),  # from the cut to the next code that has rows; IN_RANKS for a set
        ("has_missing", "i4"),
        ("depth", "i4"),
        ("child", "i4"),  # the left one, which the right follows; 0 while it is a leaf
        ("seed", "i8"),
        ("lower", "f8"),
        ("upper", "f8"),
        ("value", "f8"),
    ],
    align=True,
)
IN_RANKS = -1


class Boosting(NamedTuple):
    """What a booster adds to `Settings`."""

    loss: int
    n_trees: int  # of a round: one for each class, if there are more than two
    learning_rate: float
    l1: float
    l2: float
    min_hessian: float
    max_step: float  # of a leaf, before the learning rate
    ccp_gain: float  # that a subtree must have for each leaf that it adds
    subsample: float
    tree_features: int  # drawn for each tree; a node draws `max_features` of those
    first_order: bool  # choose splits as if every hessian were 1
    is_monotonic: bool
    count_bits: int


class Scores(NamedTuple):
    """What a loss is computed from, for some rows."""

    targets: Array
    weights: Array  # empty if rows weigh the same
    raw: Array  # [tree of a round, row]: the baseline plus the leaves so far
    normalisers: Array  # [row]: the logarithm of the sum of exp(raw), for SOFTMAX
    given: Array  # [gradient or hessian, tree of a round, row], for GIVEN
    parameter: Array  # [0]: PINBALL's quantile, or HUBER's width
    row_numbers: Array  # in the whole table; empty if these rows are the whole table


class BoostTask(NamedTuple):
    task: Task  # its `directions` are never None
    levels: Levels
    boosting: Boosting
    groups: Array  # [feature, word]: a bit for each group of interacting features that holds it


class Grove(NamedTuple):
    """One tree's buds, with the root first."""

    buds: Array
    drawn: Array  # [bud, feature]: whether the bud may split on it
    groups: Array  # [bud, word]: the groups that hold every feature on its path
    sets: Array  # [bud, word]
    in_tree: Array  # [feature]


def without_rows(boost: BoostTask) -> BoostTask:
    no_codes = np.empty((0, 0), np.uint8)
    return boost._replace(
        task=boost.task._replace(codes=Codes(no_codes, no_codes), targets=np.empty(0))
    )


def new_grove(boost: BoostTask, n_buds: int) -> Grove:
    n_features = boost.task.settings.n_features
    n_words = (int(boost.levels.counts.max()) + 63) >> 6
    return Grove(
        np.empty(n_buds, BUD),
        np.empty((n_buds, n_features), np.bool_),
        np.empty((n_buds, boost.groups.shape[1]), np.int64),
        np.empty((n_buds, n_words), np.int64),
        np.empty(n_features, np.bool_),
    )


class Frontier(NamedTuple):
    """A level's buds, on the host. Below the roots, they are the two children of each parent."""

    buds: Array
    drawn: Array
    links: Array


class Choices(NamedTuple):
    buds: Array  # each with its best split
    sets: Array


class Rows(Protocol):
    """All the training rows. Arguments and results are on the host."""

    def measure(self) -> Array:
        """Each tree's largest gradient and hessian, at the present scores."""

    def plant(self, extremes: Array, round_: int) -> Array:
        """Quantise and draw the rows; return the pair of sums of each tree's root."""

    def search(self, frontier: Frontier) -> Choices: ...

    def divide(self, choices: Choices, parents: Array) -> None:
        """Pass the rows of some of the level's buds to their children."""


def child_spans(spans: Array, n_left: Array) -> Array:
    """From each parent's start and stop among the rows, and how many go left."""
    middles = spans[:, 0] + n_left
    return np.c_[spans[:, 0], middles, middles, spans[:, 1]].reshape(-1, 2)


def count_rows(boost: BoostTask, hessians: Array) -> Array:
    return hessians & ((1 << boost.boosting.count_bits) - 1)
