"""One tree as a table with a row for each node, in depth-first order: for reading and reshaping."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import entr

from gputrees.kernels.host import tree_passes
from gputrees.kernels.layout.arrays import Array
from gputrees.kernels.layout.forest import ENTROPY
from gputrees.kernels.layout.trees import (
    IS_CATEGORICAL,
    LEAF_VALUE,
    MULTIWAY,
    SPLIT,
    Tree,
    leaf_offsets,
)
from gputrees.kernels.rules.routing import feature_in

_PER_NODE = (
    "is_leaf",
    "feature_flags",
    "threshold",
    "gain",
    "n_rows",
    "weight",
    "value",
    "impurity",
)


class Outputs(NamedTuple):
    n_classes: tuple[int, ...]  # of each output; 0 for a regression
    criterion: int
    stores_node_values: bool  # their values do not follow from the leaves'

    @property
    def are_classes(self) -> bool:
        return self.n_classes[0] > 0

    @property
    def first_columns(self) -> Array:
        """Where each output starts in a row of predictions, and the row's length."""
        return np.cumsum([0, *(count or 1 for count in self.n_classes)])


@dataclass(frozen=True)
class NodeTable:
    """A multiway split is a *gate* that lets the node's categories pass to a tree of `hidden`
    binary splits, and sends any other category to a leaf with no rows and the gate's own value.
    """

    is_leaf: Array
    feature_flags: Array
    threshold: Array
    gain: Array
    n_rows: Array
    weight: Array  # in the tree's units
    value: Array  # [node, column]
    impurity: Array
    category_bitsets: Array
    outputs: Outputs

    def __len__(self) -> int:
        return len(self.is_leaf)

    @cached_property
    def _links(self) -> tuple[Array, Array]:
        return tree_passes.find_right_children(self.is_leaf)

    @property
    def right(self) -> Array:
        """A split's left child follows it; this is its right child, or 0 for a leaf."""
        return self._links[0]

    @property
    def stop(self) -> Array:
        """The first node after each node's subtree."""
        return self._links[1]

    @property
    def feature(self) -> Array:
        return feature_in(self.feature_flags)

    @cached_property
    def hidden(self) -> Array:
        """The nodes that are only parts of a multiway split."""
        splits = np.flatnonzero(self.feature_flags & MULTIWAY)
        hidden, feature = self.n_rows == 0, self.feature
        for children in (splits + 1, self.right[splits]):
            same = (self.feature_flags[children] & MULTIWAY != 0) & (
                feature[children] == feature[splits]
            )
            hidden[children] |= same
        return hidden

    @cached_property
    def _ancestry(self) -> tuple[Array, Array]:
        return tree_passes.find_ancestry(self.right, self.hidden)

    @property
    def parent(self) -> Array:
        """The nearest ancestor that is not hidden; -1 for the root."""
        return self._ancestry[0]

    @property
    def depth(self) -> Array:
        return self._ancestry[1]

    @cached_property
    def numbers(self) -> Array:
        """As users count nodes: a hidden one has the number of the split that it belongs to."""
        numbers = np.cumsum(~self.hidden) - 1
        return np.where(self.hidden, numbers[self.parent], numbers)

    def categories_left(self, node: int, n_categories: int) -> Array:
        """Whether each category goes left at a split on a categorical column."""
        if not self.feature_flags[node] & IS_CATEGORICAL:
            return np.arange(n_categories) <= self.threshold[node]
        return categories_in_bitset(self.category_bitsets, int(self.threshold[node]), n_categories)

    def take(self, nodes: Array) -> "NodeTable":
        return replace(self, **{name: getattr(self, name)[nodes] for name in _PER_NODE})

    def prune(self, new_leaves: Array) -> "NodeTable":
        """The tree in which the marked splits are leaves."""
        splits = np.flatnonzero(new_leaves & ~self.is_leaf)
        covered = np.zeros(len(self), np.int64)
        covered[splits + 1] = self.stop[splits]
        kept = np.flatnonzero(np.maximum.accumulate(covered) <= np.arange(len(self)))
        nodes = self.take(kept)
        nodes.is_leaf[new_leaves[kept]] = True
        nodes.feature_flags[nodes.is_leaf] = 0
        return nodes


def categories_in_bitset(category_bitsets: Array, start: int, n_categories: int) -> Array:
    categories = np.arange(n_categories)
    return category_bitsets[start + (categories >> 6)] >> (categories & 63) & 1 == 1


def read_nodes(tree: Tree, outputs: Outputs) -> NodeTable:
    splits, leaf_values, category_bitsets = tree
    items = tree_passes.list_depth_first(splits)
    is_leaf, n_columns = items < 0, outputs.first_columns[-1]
    own = splits[np.where(is_leaf, 0, items)]
    firsts, weights = leaf_offsets(splits), np.zeros(len(items))
    table = np.zeros((len(splits), _n_columns_with_notes(outputs)))
    table[
        np.repeat(np.arange(len(splits)), np.diff(firsts, append=len(leaf_values))),
        leaf_values["output_flags"] >> 1,
    ] = leaf_values["value"]
    rounded = np.add.reduceat(leaf_values["weight"], firsts, dtype=np.int64)
    exact = table[:, n_columns + 1]
    weights[is_leaf] = np.where(exact > 0, exact, rounded)
    n_rows = np.zeros(len(items))
    n_rows[is_leaf] = np.diff(leaf_starts(splits))
    right = tree_passes.find_right_children(is_leaf)[0]
    n_rows, weights = (
        tree_passes.sum_subtrees(right, n_rows),
        tree_passes.sum_subtrees(right, weights),
    )

    value, impurity = np.zeros((len(items), n_columns)), np.zeros(len(items))
    value[is_leaf], impurity[is_leaf] = table[:, :n_columns], table[:, n_columns]
    if outputs.stores_node_values:
        notes = table[items[~is_leaf], n_columns + 2 :]
        value[~is_leaf], impurity[~is_leaf] = notes[:, :-1], notes[:, -1]
    else:
        tree_passes.merge_upwards(outputs.criterion, right, weights, value, impurity)
    if outputs.are_classes and not outputs.stores_node_values:
        value[~is_leaf] = _exact_leaf_values(value[~is_leaf], weights[~is_leaf, None])
        parts = entr(value) / np.log(2) if outputs.criterion == ENTROPY else value * (1 - value)
        impurity = parts.sum(axis=1) / len(outputs.n_classes) + 0.0
    feature_flags, threshold, gain = (
        own[name].copy() for name in ("feature_flags", "threshold", "gain")
    )
    return NodeTable(
        is_leaf,
        feature_flags,
        threshold,
        gain,
        n_rows.astype(np.int64),
        weights,
        value,
        impurity,
        category_bitsets,
        outputs,
    )


def _exact_leaf_values(merged: Array, weight: Array) -> Array:
    """Without the rounding of means of means, so that tied classes stay tied and counts whole."""
    leaf_values = np.rint(merged * weight) / np.maximum(weight, 1e-300)
    return np.where(abs(leaf_values - merged) <= 1e-13 * leaf_values, leaf_values, merged)


def write_nodes(nodes: NodeTable) -> Tree:
    leaves, inner = np.flatnonzero(nodes.is_leaf), np.flatnonzero(~nodes.is_leaf)
    places = np.full(len(nodes), -1)  # a split comes before the first leaf of its right child
    places[inner] = (np.cumsum(nodes.is_leaf) - nodes.is_leaf)[nodes.right[inner]]
    inner = inner[np.argsort(places[inner])]
    splits = np.zeros(len(leaves), SPLIT)
    splits["threshold"][0], splits["left"][0] = np.inf, places[0]
    splits["left"][1:], splits["right"][1:] = places[inner + 1], places[nodes.right[inner]]
    splits["rows_before"] = np.roll(np.cumsum(nodes.n_rows[leaves]), 1)
    for name in ("feature_flags", "threshold", "gain"):
        splits[name][1:] = getattr(nodes, name)[inner]

    n_columns, outputs = nodes.value.shape[1], nodes.outputs
    table = np.zeros((len(leaves), _n_columns_with_notes(outputs)))
    table[:, :n_columns] = nodes.value[leaves]
    if outputs.stores_node_values or not outputs.are_classes:
        table[:, n_columns] = nodes.impurity[leaves]
    if outputs.stores_node_values:
        table[1:, n_columns + 2 :] = np.c_[nodes.value[inner], nodes.impurity[inner]]
    weights = nodes.weight[leaves]
    table[:, n_columns + 1] = weights * (weights != np.ceil(weights))
    stored = table != 0
    stored[:, :n_columns] |= not outputs.are_classes
    leaf, column = np.nonzero(stored)
    firsts = np.searchsorted(leaf, np.arange(len(leaves)))
    more = np.append((leaf[1:] == leaf[:-1]) & (column[1:] < n_columns), False)
    leaf_values = np.zeros(len(leaf), LEAF_VALUE)
    leaf_values["value"], leaf_values["output_flags"] = table[stored], column << 1 | more
    leaf_values["weight"][firsts] = np.ceil(weights)
    link_leaves(splits, firsts)
    return Tree(splits, leaf_values, nodes.category_bitsets)


def leaf_starts(splits: Array) -> Array:
    """How many of the tree's rows come before each leaf, and how many there are."""
    return np.concatenate([[0], splits["rows_before"][1:], splits["rows_before"][:1]])


def link_leaves(splits: Array, firsts: Array) -> None:
    """Point the negative links at their leaves: split `k` lies between leaves `k - 1` and `k`."""
    for side, leaf_values in (("left", np.roll(firsts, 1)), ("right", firsts)):
        splits[side] = np.where(splits[side] < 0, ~leaf_values, splits[side])


def _n_columns_with_notes(outputs: Outputs) -> int:
    return (outputs.first_columns[-1] + 1) * (2 if outputs.stores_node_values else 1) + 1
