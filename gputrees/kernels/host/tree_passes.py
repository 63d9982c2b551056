"""Passes up and down one fitted tree. They are serial, so they run here for every backend.

Nodes are numbered depth first, so a split's left child follows it. `right[node]` is its right
child, or 0 at a leaf. Arrays are indexed by node unless a docstring says otherwise.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import int64

from gputrees.kernels.jit.decorators import allocating_kernel
from gputrees.kernels.layout.arrays import (
    HIGH,
    LOW,
    BoolArray,
    Float64Array,
    Int64Array,
    RecordArray,
)
from gputrees.kernels.layout.forest import POISSON
from gputrees.kernels.rules.monotonic import child_bounds


@allocating_kernel
def list_depth_first(splits: RecordArray) -> Int64Array:
    """For each node of a tree's `splits`, the index of its split or ~index of its leaf."""
    items, stack = np.empty(2 * splits.size - 1, np.int64), [int64(max(splits[0].left, -1))]
    for node in range(items.size):
        items[node] = item = stack.pop()
        if item >= 0:
            stack.append(splits[item].right if splits[item].right >= 0 else ~item)
            stack.append(splits[item].left if splits[item].left >= 0 else ~(item - 1))
    return items


@allocating_kernel
def find_right_children(is_leaf: BoolArray) -> tuple[Int64Array, Int64Array]:
    """Each node's right child, and the first node after its subtree."""
    right, stop = np.zeros(is_leaf.size, np.int64), np.arange(1, is_leaf.size + 1)
    for node in range(is_leaf.size - 1, -1, -1):
        if not is_leaf[node]:
            right[node] = stop[node + 1]
            stop[node] = stop[right[node]]
    return right, stop


@allocating_kernel
def find_ancestry(right: Int64Array, auxiliary: BoolArray) -> tuple[Int64Array, Int64Array]:
    """Each node's nearest ancestor that is not `auxiliary`, and how many such ancestors it has."""
    parent, depth = np.full(right.size, -1), np.zeros(right.size, np.int64)
    for node in range(right.size):
        if right[node]:
            for child in (node + 1, right[node]):
                if auxiliary[node]:
                    parent[child], depth[child] = parent[node], depth[node]
                else:
                    parent[child], depth[child] = node, depth[node] + 1
    return parent, depth


@allocating_kernel
def merge_upwards(
    criterion: int,
    right: Int64Array,
    weight: Float64Array,
    value: Float64Array,
    impurity: Float64Array,
) -> None:
    """Write each split's `value[node, output column]` and variance or deviance, from its leaves."""
    for node in range(right.size - 1, -1, -1):
        if not right[node]:
            continue
        first, second = node + 1, right[node]
        fraction, between = weight[second] / weight[node], 0.0
        for column in range(value.shape[1]):
            a, b = value[first, column], value[second, column]
            value[node, column] = mean = a + (b - a) * fraction
            if criterion != POISSON:
                between += fraction * (1 - fraction) * (b - a) ** 2
            elif a != b:
                of_first = (1 - fraction) * a * math.log(a / mean)
                between += of_first + fraction * b * math.log(b / mean)
        within = (1 - fraction) * impurity[first] + fraction * impurity[second]
        impurity[node] = within + max(between, 0.0) / value.shape[1]


@allocating_kernel
def clip_to_bounds(right: Int64Array, directions: Int64Array, value: Float64Array) -> None:
    """Clip each `value` to the bounds that the monotonic splits above it set."""
    bounds = np.empty((right.size, 2))
    bounds[0, LOW], bounds[0, HIGH] = -math.inf, math.inf  # a whole row takes seconds to compile
    for node in range(right.size):
        lower, upper = bounds[node, LOW], bounds[node, HIGH]
        value[node] = min(max(value[node], lower), upper)
        if right[node]:
            values = (value[node + 1], value[right[node]])
            of_left, of_right = child_bounds((lower, upper), directions[node], values)
            bounds[node + 1, LOW], bounds[node + 1, HIGH] = of_left
            bounds[right[node], LOW], bounds[right[node], HIGH] = of_right


class ScalarNodes(NamedTuple):
    """The nodes of trees that each have one output column of another tree, tree after tree."""

    originals: Int64Array  # the node of that tree which each stands for
    columns: Int64Array
    is_leaf: BoolArray
    values: Float64Array  # NaN at a split


@allocating_kernel
def split_by_output(right: Int64Array, value: Float64Array) -> ScalarNodes:
    """A tree for each column of `value` that is not all 0, with a leaf wherever it is constant."""
    kept = [(0, 0, 0.0)]  # which tells Numba the type
    kept.clear()
    constant = np.empty(right.size)  # the value of all a node's leaves, or NaN if they differ
    stop = np.empty(right.size, np.int64)
    for column in range(value.shape[1]):
        for node in range(right.size - 1, -1, -1):
            constant[node], stop[node] = value[node, column], node + 1
            if right[node]:
                same = constant[node + 1] == constant[right[node]]
                constant[node] = constant[node + 1] if same else math.nan
                stop[node] = stop[right[node]]
        if constant[0] == 0:
            continue
        node = 0
        while node < right.size:
            kept.append((node, column, constant[node]))
            node = node + 1 if math.isnan(constant[node]) else stop[node]
    nodes, columns = np.empty(len(kept), np.int64), np.empty(len(kept), np.int64)
    values = np.empty(len(kept))
    for position, entry in enumerate(kept):
        nodes[position], columns[position], values[position] = entry
    return ScalarNodes(nodes, columns, ~np.isnan(values), values)


@allocating_kernel
def order_depth_first(left: Int64Array, right: Int64Array) -> Int64Array:
    """The nodes of another library's tree, in which node 0 is the root and a leaf's child is -1."""
    order, count, stack = np.empty(left.size, np.int64), 0, [0]
    while stack:
        node = stack.pop()
        if not 0 <= node < left.size or count == left.size:
            raise ValueError("The model's nodes do not form a tree.")
        order[count] = node
        count += 1
        if left[node] != -1:
            stack.append(int64(right[node]))
            stack.append(int64(left[node]))
    return order[:count]


@allocating_kernel
def sum_subtrees(right: Int64Array, amounts: Float64Array) -> Float64Array:
    """Each node's amount, plus those of all the nodes below it."""
    totals = amounts.copy()
    for node in range(right.size - 1, -1, -1):
        if right[node]:
            totals[node] += totals[node + 1] + totals[right[node]]
    return totals
