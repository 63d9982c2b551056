"""The passes over a tree's nodes that pruning makes."""

import heapq

import numpy as np

from gputrees.kernels.jit.decorators import allocating_kernel
from gputrees.kernels.layout.arrays import Array


@allocating_kernel
def prune_where_no_worse(right: Array, hidden: Array, costs: Array) -> Array:
    """Mark, from the bottom up, each split that costs no more as a leaf than its subtree does."""
    best, cut = costs.copy(), np.zeros(right.size, np.bool_)
    for node in range(right.size - 1, -1, -1):
        if right[node]:
            below = best[node + 1] + best[right[node]]
            cut[node] = not hidden[node] and costs[node] <= below * (1 + 1e-12)
            best[node] = costs[node] if cut[node] else below
    return cut


@allocating_kernel
def weakest_links(parent: Array, stop: Array, subtrees: Array, limit: float) -> tuple[Array, Array]:
    """The splits in the order of cost-complexity pruning, with the alpha and cost of each step.

    `subtrees[node]` holds the cost that its subtree saves and the leaves that it adds; none for a
    node that cannot be cut. It is overwritten.
    """
    heap = [(subtrees[n, 0] / subtrees[n, 1], n) for n in range(parent.size) if subtrees[n, 1]]
    heapq.heapify(heap)
    nodes, steps = np.empty(len(heap), np.int64), np.empty((len(heap), 2))
    count, alpha, gone = 0, 0.0, np.zeros(parent.size, np.bool_)
    while heap and heap[0][0] <= limit:
        listed, node = heapq.heappop(heap)
        if gone[node]:
            continue
        saved, added = max(subtrees[node, 0], 0.0), subtrees[node, 1]
        if saved / added > listed:  # cuts below it have made it stronger
            heapq.heappush(heap, (saved / added, node))
            continue
        alpha = max(alpha, listed)
        nodes[count], steps[count, 0], steps[count, 1] = node, alpha, saved
        count += 1
        gone[node : stop[node]] = True
        while parent[node] >= 0:
            node = parent[node]
            subtrees[node, 0] -= saved
            subtrees[node, 1] -= added
    return nodes[:count], steps[:count]
