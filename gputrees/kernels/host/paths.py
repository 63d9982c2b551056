"""Following rows along the paths of one fitted tree. Arrays are indexed as in `tree_passes`."""

import numpy as np
from numba import int64, uint64

from gputrees.kernels.jit.decorators import allocating_kernel, cpu_kernel
from gputrees.kernels.layout.arrays import (
    Array,
    BoolArray,
    Float64Array,
    Int64Array,
    RecordArray,
)
from gputrees.kernels.rules.routing import goes_left


@cpu_kernel
def list_paths(
    parent: Int64Array, numbers: Int64Array, ends: Int64Array, stops: Int64Array, out: Array
) -> None:
    """Write the `numbers` of the nodes from the root to `ends[row]` before `out[stops[row]]`.

    Each stop moves back to the start of its path.
    """
    for row in range(ends.size):
        node, stop = ends[row], stops[row]
        while node >= 0:
            stop -= 1
            out[uint64(stop)], node = numbers[uint64(node)], parent[uint64(node)]
        stops[row] = stop


@allocating_kernel
def partial_dependence(
    splits: RecordArray,
    category_bitsets: Int64Array,
    in_grid: BoolArray,
    weight: Float64Array,
    value: Float64Array,
    grid: Float64Array,
) -> Float64Array:
    """[row of `grid`, output column]: the mean of `value`, going both ways at other features.

    `splits` has a SPLIT for each node, and `in_grid` says whether it tests a feature of `grid`.
    """
    means = np.zeros((len(grid), value.shape[1]))
    for row in range(len(grid)):
        stack = [(0, 1.0)]
        while stack:
            node, fraction = stack.pop()
            right = int64(splits[node].right)
            if not right:
                for column in range(value.shape[1]):
                    means[row, column] += fraction * value[node, column]
            elif in_grid[node]:
                left = goes_left(splits[node], category_bitsets, grid[row])
                stack.append((node + 1 if left else right, fraction))
            else:
                for child in (node + 1, right):
                    stack.append((child, fraction * weight[child] / weight[node]))
    return means
