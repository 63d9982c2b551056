"""What the level-wise growers of boosted trees, on a GPU and on a cluster, add to `boosting`."""

from typing import NamedTuple

import numpy as np

from gputrees.kernels.layout.arrays import (
    Array,
    BoolArray,
    Float64Array,
    Int64Array,
    RecordArray,
    ValueArray,
)
from gputrees.kernels.layout.boosting import LossInputs

# A node's place in best-first order; see `rules.boosting.best_first`.
SPLIT_ORDER = np.dtype(
    [
        ("parent", "i4"),
        ("path_gain", "i4"),  # the bits of the least gain on the path to its split, that included
        ("rank", "i4"),  # how many of the known splits come before its own
    ],
    align=True,
)


class ScoredRows(NamedTuple):
    """Training or validation rows whose raw scores follow the trees."""

    features: ValueArray | None  # [row, feature]; None if every row is in every tree
    scores: LossInputs


class FinishedTrees(NamedTuple):
    """Grown trees, in order. A node's `child` counts from the root of its own tree."""

    node_ranges: Int64Array  # [tree, start or stop]: of its nodes
    gradient_bounds: Float64Array  # [tree, gradient or hessian]
    nodes: RecordArray  # BOOSTING_NODE
    category_bitsets: Int64Array  # [node, word]


class LevelSplits(NamedTuple):
    """The splits of a level whose children are the next level, in the order of their trees."""

    trees: Int64Array  # of the round
    parents: Int64Array  # the position of each split node in its level
    nodes: RecordArray  # BOOSTING_NODE
    category_bitsets: Int64Array  # [split, word]
    smaller_sides: Int64Array  # 0 for left, 1 for right: the child whose histogram is wanted

    def take(self, some: slice | BoolArray) -> "LevelSplits":
        """Some of the splits, in arrays of their own."""
        fields: list[Array] = list(self)
        return LevelSplits(*(field[some].copy() for field in fields))
