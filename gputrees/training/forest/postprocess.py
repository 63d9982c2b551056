"""The host's work on a grown tree: leaves from their rows, multiway splits, monotonic bounds."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from gputrees.kernels.host import tree_passes
from gputrees.kernels.host.leaf_values import Targets, compute_leaf_values
from gputrees.kernels.layout.arrays import Float64Array, Int64Array
from gputrees.kernels.layout.forest import ABSOLUTE
from gputrees.kernels.layout.trees import IS_CATEGORICAL, MULTIWAY, Tree, leaf_starts
from gputrees.kernels.rules.categorical import bitset_words
from gputrees.kernels.rules.forest_nodes import row_in
from gputrees.model.node_table import NodeTable, set_leaf_children


def fill_leaves(tree: Tree, samples: Int64Array, targets: Targets) -> Tree:
    """The tree with leaves computed from their rows. `samples` are in the order of the leaves."""
    starts = leaf_starts(tree.splits)
    split_ranges = np.zeros((len(tree.splits), 2), np.int64)
    if targets.criterion == ABSOLUTE:  # a split's median does not follow from its leaves'
        items = tree_passes.list_depth_first(tree.splits)
        is_leaf = items < 0
        rows_before = starts[np.cumsum(np.append(0, is_leaf))]
        splits = np.flatnonzero(~is_leaf)
        _, stops = tree_passes.find_right_children(is_leaf)
        split_ranges[items[splits]] = np.c_[rows_before[splits], rows_before[stops[splits]]]
    leaf_values, first_values = compute_leaf_values(
        targets, samples[: starts[-1]], starts, split_ranges
    )
    set_leaf_children(tree.splits, first_values)
    return tree._replace(leaf_values=leaf_values)


def add_category_guards(
    nodes: NodeTable,
    samples: Int64Array,
    n_categories: Int64Array,
    read_categories: Callable[[Int64Array, Int64Array], Float64Array],
) -> NodeTable:
    """Put a guard before each multiway split, which sends unseen categories to a leaf.

    `read_categories` takes rows and features, and gives NaN for a missing category.
    """
    is_first = (nodes.feature_flags & MULTIWAY != 0) & ~nodes.auxiliary
    firsts = np.flatnonzero(is_first)  # of each multiway split, the first binary split
    if not len(firsts):
        return nodes
    # Any one row of a branch tells its category.
    branches = np.flatnonzero(is_first[nodes.parent] & ~nodes.auxiliary & (nodes.parent >= 0))
    leaf_rows = np.where(nodes.is_leaf, nodes.n_rows, 0)
    rows = row_in(samples[(np.cumsum(leaf_rows) - leaf_rows)[branches]])
    branch_tops, features = np.searchsorted(firsts, nodes.parent[branches]), nodes.feature[firsts]
    categories = read_categories(rows, features[branch_tops].astype(np.int64))
    missing = np.isnan(categories)
    saw_missing = np.bincount(branch_tops[missing], minlength=len(firsts))

    first_words = np.cumsum(np.append(0, bitset_words(n_categories[features])))
    bitsets, seen = np.zeros(first_words[-1], np.int64), categories[~missing].astype(np.int64)
    np.bitwise_or.at(bitsets, first_words[branch_tops[~missing]] + (seen >> 6), 1 << (seen & 63))

    # Each top is copied before itself, as the guard, and after its subtree, as the guard's leaf.
    sources = np.concatenate([firsts[::-1], firsts, np.arange(len(nodes))])
    positions = np.concatenate([nodes.stop[firsts[::-1]], firsts, np.arange(len(nodes))])
    order = np.argsort(positions, kind="stable")
    guarded, new_numbers = nodes.take(sources[order]), np.argsort(order)
    leaves, guards = new_numbers[: len(firsts)], new_numbers[len(firsts) : 2 * len(firsts)]
    guarded.is_leaf[leaves] = True
    for field in (guarded.feature_flags, guarded.n_rows, guarded.weight):
        field[leaves] = 0
    guarded.feature_flags[guards] = IS_CATEGORICAL | MULTIWAY | features << 1 | saw_missing
    guarded.threshold[guards], guarded.gain[guards + 1] = first_words[:-1], 0.0
    return replace(guarded, category_bitsets=bitsets)


def clip_to_bounds(nodes: NodeTable, monotonic_cst: Int64Array) -> NodeTable:
    """Make the values monotonic. Growth saw only rounded sums, so the bounds are found again."""
    value = nodes.value[:, -1].copy()
    tree_passes.clip_to_bounds(nodes.right, monotonic_cst[nodes.feature], value)
    columns = np.c_[1 - value, value] if nodes.value.shape[1] == 2 else value[:, None]
    return replace(nodes, value=columns, outputs=nodes.outputs._replace(stores_node_values=True))
