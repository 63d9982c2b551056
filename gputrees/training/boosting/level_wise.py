"""Growing a round's trees a level at a time, over rows that lie in many shards.

The shards build histograms of their own rows. Those hold integers, so their sum is exactly the
histogram of the whole table, in which the splits are found here.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from gputrees.kernels.host import level_wise
from gputrees.kernels.host.boosted_tree import compact_trees
from gputrees.kernels.host.level_wise import NOT_SEARCHED, LevelNodes, RoundTrees
from gputrees.kernels.layout.arrays import Array, Float64Array, Histogram
from gputrees.kernels.layout.boosting import BOOSTING_NODE, BoostingContext
from gputrees.kernels.layout.level_wise import SPLIT_ORDER, FinishedTrees, LevelSplits
from gputrees.kernels.layout.trees import Tree
from gputrees.kernels.rules.categorical import bitset_words

Call = tuple[str, tuple[Any, ...]]  # the name of a method, and its arguments


class LevelWiseGrower:
    """`ask` makes a list of calls on every `Shard`, and returns each shard's last result."""

    def __init__(self, boost: BoostingContext, ask: Callable[[list[Call]], list[Any]]) -> None:
        self._boost, self._ask = boost, ask
        self._scratch = level_wise.new_node_scratch(boost)

    def grow_round(self, round_: int) -> list[Tree]:
        """A tree for each output column. It takes one request for each level, and one more."""
        boost, n_trees = self._boost, self._boost.newton.n_trees
        gradient_bounds = np.max(self._ask([("compute_gradients", ())]), axis=0)
        histograms = self._sum_histograms("start_round", gradient_bounds, round_)
        trees = _new_trees(boost, gradient_bounds)
        level_wise.create_roots(boost, trees, round_, histograms)
        first_new = np.zeros(n_trees, np.int64)
        level = LevelNodes(np.arange(n_trees), first_new)
        while True:
            level_wise.find_splits(boost, trees, level, histograms, self._scratch)
            if boost.forest.params.max_leaves:
                level_wise.rank_splits(boost.forest.params.max_leaves, trees, first_new)
            first_new = trees.n_nodes.copy()
            trees = _with_room(trees, int(first_new.max() + 2 * np.bincount(level.trees).max()))
            splits = self._split_nodes(trees, level)
            if len(splits.parents) == 0:
                return compact_trees(boost, _as_finished(trees), 0)
            smaller = self._sum_histograms("split_nodes", splits)
            histograms = _with_siblings(smaller, histograms, splits)
            left_children = splits.nodes["child"].astype(np.int64)
            level = LevelNodes(
                splits.trees.repeat(2), np.c_[left_children, left_children + 1].ravel()
            )

    def _sum_histograms(self, method: str, *arguments: Any) -> Histogram:
        return np.ascontiguousarray(sum(self._ask([(method, arguments)])))

    def _split_nodes(self, trees: RoundTrees, level: LevelNodes) -> LevelSplits:
        smaller_sides = np.empty(len(level.trees), np.int64)
        level_wise.split_nodes(self._boost, trees, level, smaller_sides)
        parents = np.flatnonzero(smaller_sides != NOT_SEARCHED)
        chosen = level.trees[parents], level.indices[parents]
        return LevelSplits(
            trees=level.trees[parents],
            parents=parents,
            nodes=trees.nodes[chosen],
            category_bitsets=trees.category_bitsets[chosen],
            smaller_sides=smaller_sides[parents],
        )


def _new_trees(boost: BoostingContext, gradient_bounds: Float64Array) -> RoundTrees:
    n_trees, n_words = len(gradient_bounds), bitset_words(int(boost.categories.counts.max()))
    return RoundTrees(
        gradient_bounds=gradient_bounds,
        in_tree=np.empty((n_trees, boost.forest.params.n_features), np.bool_),
        n_nodes=np.empty(n_trees, np.int64),
        nodes=np.zeros((n_trees, 1), BOOSTING_NODE),
        orders=np.zeros((n_trees, 1), SPLIT_ORDER),
        interaction_groups=np.zeros((n_trees, 1, boost.interaction_groups.shape[1]), np.int64),
        category_bitsets=np.zeros((n_trees, 1, n_words), np.int64),
    )


def _with_room(trees: RoundTrees, n_nodes: int) -> RoundTrees:
    """The same trees, in arrays that hold at least `n_nodes` of each."""
    if n_nodes <= trees.nodes.shape[1]:
        return trees

    def lengthen(array: Array) -> Array:
        longer = np.zeros((len(array), 2 * n_nodes, *array.shape[2:]), array.dtype)
        longer[:, : array.shape[1]] = array
        return longer

    by_node = ("nodes", "orders", "interaction_groups", "category_bitsets")
    return trees._replace(**{name: lengthen(getattr(trees, name)) for name in by_node})


def _with_siblings(smaller: Histogram, last_level: Histogram, splits: LevelSplits) -> Histogram:
    """The histograms of all the children, from those of the smaller ones and of their parents."""
    histograms = np.empty((2 * len(smaller), *smaller.shape[1:]), np.int64)
    positions = 2 * np.arange(len(smaller)) + splits.smaller_sides
    histograms[positions] = smaller
    histograms[positions ^ 1] = last_level[splits.parents] - smaller
    return histograms


def _as_finished(trees: RoundTrees) -> FinishedTrees:
    starts = np.arange(len(trees.nodes)) * trees.nodes.shape[1]
    bitsets = trees.category_bitsets.reshape(trees.nodes.size, trees.category_bitsets.shape[2])
    node_ranges = np.c_[starts, starts + trees.n_nodes]
    return FinishedTrees(node_ranges, trees.gradient_bounds, trees.nodes.ravel(), bitsets)
