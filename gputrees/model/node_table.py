"""One tree as a table with a row for each node, in depth-first order: for reading and reshaping."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import entr

from gputrees.kernels.host import tree_passes
from gputrees.kernels.layout.arrays import (
    BoolArray,
    Float64Array,
    Int32Array,
    Int64Array,
    RecordArray,
    ceil_div,
)
from gputrees.kernels.layout.forest import ENTROPY
from gputrees.kernels.layout.trees import (
    IS_CATEGORICAL,
    LEAF_VALUE,
    MULTIWAY,
    SPLIT,
    Tree,
    leaf_offsets,
    leaf_starts,
)
from gputrees.kernels.rules.routing import feature_in

_SPLIT_FIELDS = ("feature_flags", "threshold", "gain")
_PER_NODE = ("is_leaf", *_SPLIT_FIELDS, "n_rows", "weight", "value", "impurity")
# Of the leaf statistics, counted from the first column past the outputs'.
_IMPURITY, _EXACT_WEIGHT, _SPLIT_VALUES = range(3)


class Outputs(NamedTuple):
    """What a tree's values mean."""

    n_classes: tuple[int, ...]  # of each output; 0 for a regression
    criterion: int
    stores_node_values: bool  # the splits' values do not follow from the leaves'

    @property
    def are_classes(self) -> bool:
        """Whether the values are fractions of classes."""
        return self.n_classes[0] > 0

    @property
    def first_columns(self) -> Int64Array:
        """Where each output starts in a row of predictions, and the row's length."""
        return np.cumsum([0, *(count or 1 for count in self.n_classes)])


@dataclass(frozen=True)
class NodeTable:
    """Each array has an entry for each node, but for `category_bitsets`.

    A multiway split starts with a *guard*. That passes the node's categories to a subtree of
    `auxiliary` binary splits, and any other category to a leaf with no rows and the guard's value.
    """

    is_leaf: BoolArray
    feature_flags: Int32Array
    threshold: Float64Array
    gain: Float64Array
    n_rows: Int64Array
    weight: Float64Array  # to be multiplied by the tree's `weight_scale`
    value: Float64Array  # [node, output column]
    impurity: Float64Array
    category_bitsets: Int64Array
    outputs: Outputs

    def __len__(self) -> int:
        return len(self.is_leaf)

    @cached_property
    def _right_and_stop(self) -> tuple[Int64Array, Int64Array]:
        return tree_passes.find_right_children(self.is_leaf)

    @property
    def right(self) -> Int64Array:
        """A split's left child follows it; this is its right child, or 0 for a leaf."""
        return self._right_and_stop[0]

    @property
    def stop(self) -> Int64Array:
        """The first node after each node's subtree."""
        return self._right_and_stop[1]

    @cached_property
    def feature(self) -> Int32Array:
        """That each split reads; 0 for a leaf."""
        return feature_in(self.feature_flags)

    @cached_property
    def auxiliary(self) -> BoolArray:
        """The nodes that are only parts of a multiway split."""
        is_multiway = self.feature_flags & MULTIWAY != 0
        splits, auxiliary = np.flatnonzero(is_multiway), self.n_rows == 0
        for children in (splits + 1, self.right[splits]):
            auxiliary[children] |= is_multiway[children] & (
                self.feature[children] == self.feature[splits]
            )
        return auxiliary

    @cached_property
    def _parent_and_depth(self) -> tuple[Int64Array, Int64Array]:
        return tree_passes.find_ancestry(self.right, self.auxiliary)

    @property
    def parent(self) -> Int64Array:
        """The nearest ancestor that is not auxiliary; -1 for the root."""
        return self._parent_and_depth[0]

    @property
    def depth(self) -> Int64Array:
        """A multiway split counts as one level."""
        return self._parent_and_depth[1]

    @cached_property
    def numbers(self) -> Int64Array:
        """As users count nodes: an auxiliary one has the number of the split that it belongs to."""
        numbers = np.cumsum(~self.auxiliary) - 1
        return np.where(self.auxiliary, numbers[self.parent], numbers)

    def categories_left(self, node: int, n_categories: int) -> BoolArray:
        """Whether each category goes left at a split on a categorical column."""
        if not self.feature_flags[node] & IS_CATEGORICAL:
            return np.arange(n_categories) <= self.threshold[node]
        return categories_in_bitset(self.category_bitsets, int(self.threshold[node]), n_categories)

    def take(self, nodes: Int64Array) -> "NodeTable":
        """A table of copies of these nodes."""
        return replace(self, **{name: getattr(self, name)[nodes] for name in _PER_NODE})

    def prune(self, new_leaves: BoolArray) -> "NodeTable":
        """The tree in which the marked splits are leaves."""
        splits = np.flatnonzero(new_leaves & ~self.is_leaf)
        covered = np.zeros(len(self), np.int64)
        covered[splits + 1] = self.stop[splits]
        kept = np.flatnonzero(np.maximum.accumulate(covered) <= np.arange(len(self)))
        nodes = self.take(kept)
        nodes.is_leaf[new_leaves[kept]] = True
        nodes.feature_flags[nodes.is_leaf] = 0
        return nodes

    def to_depth(self, max_depth: int) -> "NodeTable":
        """The tree in which the splits at `max_depth` are leaves."""
        return self.prune(~self.auxiliary & (self.depth >= max_depth))


def categories_in_bitset(category_bitsets: Int64Array, start: int, n_categories: int) -> BoolArray:
    """A flag for each category, from the bitset that begins at word `start`."""
    words = category_bitsets[start : start + ceil_div(n_categories, 64)].astype("<i8")
    return np.unpackbits(words.view(np.uint8), count=n_categories, bitorder="little").view(bool)


def pack_bitsets(flags: BoolArray) -> Int64Array:
    """`[bitset, word]`, from `flags[bitset, category]`."""
    padded = np.pad(flags, ((0, 0), (0, -flags.shape[1] % 64)))
    return np.packbits(padded, axis=1, bitorder="little").view("<i8")


def read_structure(tree: Tree, outputs: Outputs) -> NodeTable:
    """The nodes without values or impurities, which for many classes are most of the work."""
    splits, leaf_values, category_bitsets = tree
    items = tree_passes.list_depth_first(splits)
    is_leaf, leaves = items < 0, _leaf_of_each_value(tree)
    leaf_weights = np.bincount(leaves, leaf_values["weight"])
    is_exact = leaf_values["output_flags"] >> 1 == outputs.first_columns[-1] + _EXACT_WEIGHT
    is_exact &= leaf_values["value"] > 0
    leaf_weights[leaves[is_exact]] = leaf_values["value"][is_exact]

    def sum_over_leaves(amounts: Float64Array | Int64Array) -> Float64Array:
        by_node = np.zeros(len(items))
        by_node[is_leaf] = amounts
        return tree_passes.sum_subtrees(right, by_node)

    right = tree_passes.find_right_children(is_leaf)[0]
    records = splits[np.where(is_leaf, 0, items)]
    return NodeTable(
        is_leaf=is_leaf,
        **{name: records[name].copy() for name in _SPLIT_FIELDS},
        n_rows=sum_over_leaves(np.diff(leaf_starts(splits))).astype(np.int64),
        weight=sum_over_leaves(leaf_weights),
        value=np.empty((len(items), 0)),
        impurity=np.zeros(len(items)),
        category_bitsets=category_bitsets,
        outputs=outputs,
    )


def read_nodes(tree: Tree, outputs: Outputs, max_depth: int | None = None) -> NodeTable:
    """All of a tree's nodes, or those down to `max_depth`."""
    nodes, n_columns = read_structure(tree, outputs), outputs.first_columns[-1]
    leaves, columns = _leaf_of_each_value(tree), tree.leaf_values["output_flags"] >> 1
    values = tree.leaf_values["value"]
    if max_depth is not None and outputs.are_classes and not outputs.stores_node_values:
        is_fraction = columns < n_columns
        return _top_of_classifier(
            nodes, max_depth, leaves[is_fraction], columns[is_fraction], values[is_fraction]
        )
    table = np.zeros((len(tree.splits), _n_columns_with_statistics(outputs)))
    table[leaves, columns] = values
    nodes = replace(nodes, value=np.zeros((len(nodes), n_columns)))
    nodes.value[nodes.is_leaf] = table[:, :n_columns]
    nodes.impurity[nodes.is_leaf] = table[:, n_columns + _IMPURITY]
    if outputs.stores_node_values:
        stored = table[_split_numbers(nodes), n_columns + _SPLIT_VALUES :]
        nodes.value[~nodes.is_leaf], nodes.impurity[~nodes.is_leaf] = stored[:, :-1], stored[:, -1]
    else:
        _fill_splits(nodes)
    return nodes if max_depth is None else nodes.to_depth(max_depth)


def _top_of_classifier(
    nodes: NodeTable,
    max_depth: int,
    leaves: Int64Array,
    columns: Int32Array,
    fractions: Float64Array,
) -> NodeTable:
    """Pool the leaves below `max_depth`, without a table of all the nodes by all the classes."""
    top, n_columns = nodes.to_depth(max_depth), nodes.outputs.first_columns[-1]
    old_leaves = np.flatnonzero(nodes.is_leaf)[leaves]
    new_leaves = (np.cumsum(nodes.depth <= max_depth) - 1)[old_leaves]
    old_weights, new_weights = nodes.weight[old_leaves], top.weight[new_leaves]
    parts = np.divide(old_weights, new_weights, out=np.ones(len(leaves)), where=new_weights > 0)
    value = np.bincount(new_leaves * n_columns + columns, parts * fractions, len(top) * n_columns)
    top = replace(top, value=_unrounded(value.reshape(len(top), -1).astype(float), top.weight))
    _fill_splits(top)
    return top


def _fill_splits(nodes: NodeTable) -> None:
    """Derive the splits' values and impurities from the leaves'."""
    outputs, value, is_split = nodes.outputs, nodes.value, ~nodes.is_leaf
    tree_passes.merge_upwards(outputs.criterion, nodes.right, nodes.weight, value, nodes.impurity)
    if outputs.are_classes:
        value[is_split] = _unrounded(value[is_split], nodes.weight[is_split])
        terms = entr(value) / np.log(2) if outputs.criterion == ENTROPY else value * (1 - value)
        nodes.impurity[:] = terms.sum(axis=1) / len(outputs.n_classes) + 0.0  # never -0.0


def _unrounded(fractions: Float64Array, weight: Float64Array) -> Float64Array:
    """Without the rounding of means of means, so that tied classes stay tied and counts whole."""
    exact = np.rint(fractions * weight[:, None]) / np.maximum(weight[:, None], 1e-300)
    return np.where(abs(exact - fractions) <= 1e-13 * exact, exact, fractions)


def write_nodes(nodes: NodeTable) -> Tree:
    """The inverse of `read_nodes`."""
    leaves, inner = np.flatnonzero(nodes.is_leaf), np.flatnonzero(~nodes.is_leaf)
    children = np.full(len(nodes), -1)
    children[inner] = _split_numbers(nodes)
    inner = inner[np.argsort(children[inner])]
    splits = np.zeros(len(leaves), SPLIT)
    splits["threshold"][0], splits["left"][0] = np.inf, children[0]
    splits["left"][1:], splits["right"][1:] = children[inner + 1], children[nodes.right[inner]]
    splits["rows_before"] = np.roll(np.cumsum(nodes.n_rows[leaves]), 1)
    for name in _SPLIT_FIELDS:
        splits[name][1:] = getattr(nodes, name)[inner]

    n_columns, outputs, weights = nodes.value.shape[1], nodes.outputs, nodes.weight[leaves]
    table = np.zeros((len(leaves), _n_columns_with_statistics(outputs)))
    table[:, :n_columns] = nodes.value[leaves]
    table[:, n_columns + _EXACT_WEIGHT] = np.where(weights == np.ceil(weights), 0, weights)
    if outputs.stores_node_values or not outputs.are_classes:
        table[:, n_columns + _IMPURITY] = nodes.impurity[leaves]
    if outputs.stores_node_values:
        table[1:, n_columns + _SPLIT_VALUES :] = np.c_[nodes.value[inner], nodes.impurity[inner]]
    is_stored = table != 0
    if not outputs.are_classes:
        is_stored[:, :n_columns] = True
    leaf, column = np.nonzero(is_stored)
    first_values = np.searchsorted(leaf, np.arange(len(leaves)))
    has_next = np.append((leaf[1:] == leaf[:-1]) & (column[1:] < n_columns), False)
    leaf_values = np.zeros(len(leaf), LEAF_VALUE)
    leaf_values["value"], leaf_values["output_flags"] = table[is_stored], column << 1 | has_next
    leaf_values["weight"][first_values] = np.ceil(weights)
    set_leaf_children(splits, first_values)
    return Tree(splits, leaf_values, nodes.category_bitsets)


def set_leaf_children(splits: RecordArray, first_values: Int64Array) -> None:
    """Point the negative children at their leaves: split `k` lies between `k - 1` and `k`."""
    for side, first in (("left", np.roll(first_values, 1)), ("right", first_values)):
        splits[side] = np.where(splits[side] < 0, ~first, splits[side])


def _split_numbers(nodes: NodeTable) -> Int64Array:
    """Of the splits in `Tree.splits`, where each comes before the first leaf of its right child."""
    return (np.cumsum(nodes.is_leaf) - nodes.is_leaf)[nodes.right[~nodes.is_leaf]]


def _leaf_of_each_value(tree: Tree) -> Int64Array:
    lengths = np.diff(leaf_offsets(tree.splits), append=len(tree.leaf_values))
    return np.repeat(np.arange(len(tree.splits)), lengths)


def _n_columns_with_statistics(outputs: Outputs) -> int:
    n_columns = int(outputs.first_columns[-1])
    return n_columns + _SPLIT_VALUES + (n_columns + 1 if outputs.stores_node_values else 0)
