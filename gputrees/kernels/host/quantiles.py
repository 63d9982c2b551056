"""Quantiles of the training targets that share a row's leaves."""

import math

import numpy as np

from gputrees.kernels.jit.decorators import allocating_kernel
from gputrees.kernels.layout.arrays import Array


@allocating_kernel
def pooled_quantiles(
    members: tuple[Array, Array],
    rows: tuple[Array, Array],
    leaves: Array,
    quantiles: Array,
    out: Array,
) -> None:
    """Fill `out[row, output, quantile]`. Every tree has the same say, shared by weight.

    `members` gives where each leaf's training rows start, and those rows; `rows`, their targets
    and weights.
    """
    (starts, listed), (targets, weights) = members, rows
    leaf_values, seen = np.zeros(weights.size), np.empty(weights.size, np.int64)
    for row in range(len(leaves)):
        count = 0
        for leaf in leaves[row]:
            own, total = listed[starts[leaf] : starts[leaf + 1]], 0.0
            for member in own:
                total += weights[member]
            for member in own:
                if not leaf_values[member]:
                    seen[count] = member
                    count += 1
                leaf_values[member] += max(weights[member] / total, 1e-300)
        for output in range(targets.shape[1]):
            if not count:
                out[row, output] = math.nan
                continue
            order = seen[np.argsort(targets[seen[:count], output])]
            running = np.cumsum(leaf_values[order])
            places = np.searchsorted(running, quantiles * running[-1] * (1 - 1e-12))
            out[row, output] = targets[order[places], output]
        leaf_values[seen[:count]] = 0.0
