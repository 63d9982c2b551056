"""The order of best-first growth. It is serial and small, so it runs here for every backend."""

import heapq

import numpy as np
from numba import int64

from gputrees.kernels.jit.decorators import allocating_kernel
from gputrees.kernels.layout.arrays import Array


@allocating_kernel
def best_first_splits(splits: Array, headers: Array, max_leaves: int) -> Array:
    """Mark the headers, and the splits reached by taking the greatest gain, then the leftmost."""
    keep = np.zeros(splits.size, np.bool_)
    for first in headers:
        heap = [(0.0, 0)]
        for _ in range(max_leaves):
            if not heap:
                break
            index = heapq.heappop(heap)[1]
            keep[first + index] = True
            for link in (splits[first + index].left, splits[first + index].right):
                if link > 0:
                    heapq.heappush(heap, (-splits[first + link].gain, int64(link)))
    return keep
