"""The passes over a tree's nodes that pruning makes. Arrays are indexed as in `tree_passes`."""

import heapq
from typing import NamedTuple

import numpy as np

from gputrees.kernels.jit.decorators import allocating_kernel
from gputrees.kernels.layout.arrays import BoolArray, Float64Array, Int64Array

COST_TOLERANCE = 1 + 1e-12  # costs within this factor are equal, and the leaf then wins


class PruningSteps(NamedTuple):
    """The steps of cost-complexity pruning, in order."""

    nodes: Int64Array  # the split that becomes a leaf
    alphas: Float64Array  # the least alpha at which it does
    added_costs: Float64Array


@allocating_kernel
def prune_where_no_worse(right: Int64Array, auxiliary: BoolArray, costs: Float64Array) -> BoolArray:
    """Mark, from the bottom up, each split that costs no more as a leaf than its subtree does."""
    best, is_pruned = costs.copy(), np.zeros(right.size, np.bool_)
    for node in range(right.size - 1, -1, -1):
        if right[node]:
            below = best[node + 1] + best[right[node]]
            is_pruned[node] = not auxiliary[node] and costs[node] <= below * COST_TOLERANCE
            best[node] = costs[node] if is_pruned[node] else below
    return is_pruned


@allocating_kernel
def weakest_links(
    parent: Int64Array,
    stop: Int64Array,
    saved_costs: Float64Array,
    added_leaves: Float64Array,
    max_alpha: float,
) -> PruningSteps:
    """Prune the split that saves least for each leaf that it adds, again and again.

    `saved_costs` and `added_leaves` are those of each node's subtree, and are overwritten. A node
    that adds no leaves cannot be pruned.
    """
    heap = [(saved_costs[n] / added_leaves[n], n) for n in range(parent.size) if added_leaves[n]]
    heapq.heapify(heap)
    nodes, alphas, costs = np.empty(len(heap), np.int64), np.empty(len(heap)), np.empty(len(heap))
    count, alpha, is_gone = 0, 0.0, np.zeros(parent.size, np.bool_)
    while heap and heap[0][0] <= max_alpha:
        listed_alpha, node = heapq.heappop(heap)
        if is_gone[node]:
            continue
        saved, added = max(saved_costs[node], 0.0), added_leaves[node]
        if saved / added > listed_alpha:  # pruning below it has made it stronger
            heapq.heappush(heap, (saved / added, node))
            continue
        alpha = max(alpha, listed_alpha)
        nodes[count], alphas[count], costs[count] = node, alpha, saved
        count += 1
        is_gone[node : stop[node]] = True
        while parent[node] >= 0:
            node = parent[node]
            saved_costs[node] -= saved
            added_leaves[node] -= added
    return PruningSteps(nodes[:count], alphas[:count], costs[:count])
