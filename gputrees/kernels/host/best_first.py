"""The order of best-first growth. It is serial and small, so it runs here for every backend."""

import heapq

import numpy as np
from numba import int64

from gputrees.kernels.jit.decorators import allocating_kernel
from gputrees.kernels.layout.arrays import BoolArray, Int64Array, RecordArray


@allocating_kernel
def best_first_splits(splits: RecordArray, headers: Int64Array, max_leaves: int) -> BoolArray:
    """Mark `[split]` the trees' headers, and the splits that best-first growth reaches.

    It takes the greatest gain, and of equal ones the leftmost.
    """
    keep = np.zeros(splits.size, np.bool_)
    for first in headers:
        heap = [(0.0, 0)]
        for _ in range(max_leaves):
            if not heap:
                break
            index = heapq.heappop(heap)[1]
            keep[first + index] = True
            for child in (splits[first + index].left, splits[first + index].right):
                if child > 0:
                    heapq.heappush(heap, (-splits[first + child].gain, int64(child)))
    return keep
