"""What the host does to a grown tree: leaves from their rows, multiway splits, exact monotony."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from gputrees.kernels.host import tree_passes
from gputrees.kernels.host.leaf_values import Targets, compute_leaf_values
from gputrees.kernels.layout.arrays import Array, Int64Array
from gputrees.kernels.layout.forest import ABSOLUTE
from gputrees.kernels.layout.trees import IS_CATEGORICAL, MULTIWAY, Tree
from gputrees.kernels.rules.categorical import bitset_words
from gputrees.kernels.rules.forest_nodes import row_in
from gputrees.model.node_table import NodeTable, leaf_starts, link_leaves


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
    link_leaves(tree.splits, first_values)
    return tree._replace(leaf_values=leaf_values)


def add_gates(
    nodes: NodeTable,
    samples: Array,
    n_categories: Array,
    read_categories: Callable[[Array, Array], Array],
) -> NodeTable:
    """Put a gate before each multiway split. `read_categories` takes rows and features."""
    is_top = (nodes.feature_flags & MULTIWAY != 0) & ~nodes.hidden
    tops = np.flatnonzero(is_top)
    if not len(tops):
        return nodes
    # Any one row of a branch tells its category.
    branches = np.flatnonzero(is_top[nodes.parent] & ~nodes.hidden & (nodes.parent >= 0))
    own_rows = nodes.n_rows * nodes.is_leaf
    rows = row_in(samples[(np.cumsum(own_rows) - own_rows)[branches]])
    owners = np.searchsorted(tops, nodes.parent[branches])
    features = nodes.feature[tops]
    categories = read_categories(rows, features[owners])
    missing = np.isnan(categories)
    places = np.cumsum(np.append(0, bitset_words(n_categories[features])))
    category_bitsets, categories = (
        np.zeros(places[-1], np.int64),
        categories[~missing].astype(np.int64),
    )
    np.bitwise_or.at(
        category_bitsets, places[owners[~missing]] + (categories >> 6), 1 << (categories & 63)
    )
    lets_missing_pass = np.bincount(owners[missing], minlength=len(tops))

    # Each top is copied before itself, as the gate, and after its subtree, as the gate's leaf.
    sources = np.concatenate([tops[::-1], tops, np.arange(len(nodes))])
    positions = np.concatenate([nodes.stop[tops[::-1]], tops, np.arange(len(nodes))])
    order = np.argsort(positions, kind="stable")
    gated, new = nodes.take(sources[order]), np.argsort(order)
    leaves, gates = new[: len(tops)], new[len(tops) : 2 * len(tops)]
    gated.is_leaf[leaves] = True
    for field in (gated.feature_flags, gated.n_rows, gated.weight):
        field[leaves] = 0
    gated.feature_flags[gates] = IS_CATEGORICAL | MULTIWAY | features << 1 | lets_missing_pass
    gated.threshold[gates], gated.gain[gates + 1] = places[:-1], 0.0
    return replace(gated, category_bitsets=category_bitsets)


def clip_to_bounds(nodes: NodeTable, monotonic_cst: Array) -> NodeTable:
    """The bounds are found again from exact values, as growth saw only rounded sums."""
    value = nodes.value[:, -1].copy()
    tree_passes.clip_to_bounds(nodes.right, monotonic_cst[nodes.feature], value)
    columns = np.c_[1 - value, value] if nodes.value.shape[1] == 2 else value[:, None]
    return replace(nodes, value=columns, outputs=nodes.outputs._replace(stores_node_values=True))
