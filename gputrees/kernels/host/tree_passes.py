"""Passes up and down one finished tree. They are serial, so they run here for every backend.

Nodes are numbered depth first, so a split's left child follows it. `right` is 0 at a leaf.
"""

import math

import numpy as np
from numba import int64, uint64

from gputrees.kernels.jit.decorators import allocating_kernel, cpu_kernel
from gputrees.kernels.layout.arrays import Array
from gputrees.kernels.layout.forest import POISSON
from gputrees.kernels.rules.monotonic import child_bounds
from gputrees.kernels.rules.routing import goes_left


@allocating_kernel
def list_depth_first(splits: Array) -> Array:
    """For each node, the index of its split or ~index of its leaf."""
    items, stack = np.empty(2 * splits.size - 1, np.int64), [int64(max(splits[0].left, -1))]
    for node in range(items.size):
        items[node] = item = stack.pop()
        if item >= 0:
            stack.append(splits[item].right if splits[item].right >= 0 else ~item)
            stack.append(splits[item].left if splits[item].left >= 0 else ~(item - 1))
    return items


@allocating_kernel
def find_right_children(is_leaf: Array) -> tuple[Array, Array]:
    """Each node's right child, and the first node after its subtree."""
    right, stop = np.zeros(is_leaf.size, np.int64), np.arange(1, is_leaf.size + 1)
    for node in range(is_leaf.size - 1, -1, -1):
        if not is_leaf[node]:
            right[node] = stop[node + 1]
            stop[node] = stop[right[node]]
    return right, stop


@allocating_kernel
def find_ancestry(right: Array, hidden: Array) -> tuple[Array, Array]:
    """Each node's nearest ancestor that is not `hidden`, and how many such ancestors it has."""
    parent, depth = np.full(right.size, -1), np.zeros(right.size, np.int64)
    for node in range(right.size):
        if right[node]:
            for child in (node + 1, right[node]):
                parent[child] = parent[node] if hidden[node] else node
                depth[child] = depth[node] + (not hidden[node])
    return parent, depth


@cpu_kernel
def list_paths(parent: Array, numbers: Array, ends: Array, stops: Array, out: Array) -> None:
    """Write the numbers on the path to each of `ends` before its stop, which moves back."""
    for row in range(ends.size):
        node, stop = ends[row], stops[row]
        while node >= 0:
            stop -= 1
            out[uint64(stop)], node = numbers[uint64(node)], parent[uint64(node)]
        stops[row] = stop


@allocating_kernel
def merge_upwards(
    criterion: int, right: Array, weight: Array, value: Array, impurity: Array
) -> None:
    """Give each split the mean of its leaves, and its variance or Poisson deviance."""
    for node in range(right.size - 1, -1, -1):
        if not right[node]:
            continue
        first, second = node + 1, right[node]
        share, between = weight[second] / weight[node], 0.0
        for column in range(value.shape[1]):
            a, b = value[first, column], value[second, column]
            value[node, column] = mean = a + (b - a) * share
            if criterion != POISSON:
                between += share * (1 - share) * (b - a) ** 2
            elif a != b:
                between += (1 - share) * a * math.log(a / mean) + share * b * math.log(b / mean)
        within = (1 - share) * impurity[first] + share * impurity[second]
        impurity[node] = within + max(between, 0.0) / value.shape[1]


@allocating_kernel
def clip_to_bounds(right: Array, monotonic_cst: Array, value: Array) -> None:
    bounds = np.empty((right.size, 2))
    bounds[0] = -math.inf, math.inf
    for node in range(right.size):
        own = (bounds[node, 0], bounds[node, 1])
        value[node] = min(max(value[node], own[0]), own[1])
        if right[node]:
            values = (value[node + 1], value[right[node]])
            bounds[node + 1], bounds[right[node]] = child_bounds(own, monotonic_cst[node], values)


@allocating_kernel
def split_by_output(right: Array, value: Array) -> tuple[Array, Array, Array, Array]:
    """A tree for each column that is not all 0, with a leaf wherever the column is constant.

    Returns, for each of their nodes in turn: the original, the column, whether it is a leaf, and
    its value if so.
    """
    kept = [(0, 0, 0.0)][:0]
    constant_features, stop = np.empty(right.size), np.empty(right.size, np.int64)
    for column in range(value.shape[1]):
        for node in range(right.size - 1, -1, -1):
            constant_features[node], stop[node] = value[node, column], node + 1
            if right[node]:
                same = constant_features[node + 1] == constant_features[right[node]]
                constant_features[node] = constant_features[node + 1] if same else math.nan
                stop[node] = stop[right[node]]
        node = 0
        while node < right.size and constant_features[0] != 0:
            kept.append((node, column, constant_features[node]))
            node = node + 1 if math.isnan(constant_features[node]) else stop[node]
    nodes, columns = np.empty(len(kept), np.int64), np.empty(len(kept), np.int64)
    values = np.empty(len(kept))
    for place, entry in enumerate(kept):
        nodes[place], columns[place], values[place] = entry
    return nodes, columns, ~np.isnan(values), values


@allocating_kernel
def order_depth_first(left: Array, right: Array) -> Array:
    """The nodes of another library's tree, in which node 0 is the root and a leaf's link is -1."""
    order, stack = [0][:0], [0]
    while stack:
        node = stack.pop()
        if not 0 <= node < left.size or len(order) == left.size:
            raise ValueError("The model's nodes do not form a tree.")
        order.append(node)
        if left[node] != -1:
            stack.append(int64(right[node]))
            stack.append(int64(left[node]))
    return np.array(order)


@allocating_kernel
def sum_subtrees(right: Array, own: Array) -> Array:
    totals = own.copy()
    for node in range(right.size - 1, -1, -1):
        if right[node]:
            totals[node] += totals[node + 1] + totals[right[node]]
    return totals


@allocating_kernel
def partial_dependence(
    tree: tuple[Array, Array, Array], weight: Array, value: Array, grid: Array
) -> Array:
    """The mean value for each row of `grid`, going both ways, by weight, at other columns' splits.

    `tree` holds a SPLIT for each node, their sets, and whether each tests a column of `grid`.
    """
    (splits, category_bitsets, in_grid), means = tree, np.zeros((len(grid), value.shape[1]))
    for row in range(len(grid)):
        stack = [(0, 1.0)]
        while stack:
            node, share = stack.pop()
            right = int64(splits[node].right)
            if not right:
                for column in range(value.shape[1]):
                    means[row, column] += share * value[node, column]
            elif in_grid[node]:
                stack.append(
                    (
                        node + 1 if goes_left(splits[node], category_bitsets, grid[row]) else right,
                        share,
                    )
                )
            else:
                for child in (node + 1, right):
                    stack.append((child, share * weight[child] / weight[node]))
    return means
