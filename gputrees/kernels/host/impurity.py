"""The impurity of one set of rows, by the rules that score splits and make leaves."""

import numpy as np

from gputrees.kernels.jit.decorators import allocating_kernel
from gputrees.kernels.layout.arrays import Float64Array, Int64Array
from gputrees.kernels.layout.forest import ENTROPY, NodeStats
from gputrees.kernels.rules.criteria import class_term, entropy_of, entropy_scale
from gputrees.kernels.rules.forest_nodes import mean_and_variance, sample_of, sum_moments


@allocating_kernel
def class_impurity(criterion: int, counts: Int64Array) -> float:
    """The Gini impurity, or the entropy in bits, of `counts[class]`."""
    weight, terms = int(counts.sum()), 0
    if weight == 0:
        return 0.0
    scale = entropy_scale(weight)
    for count in counts:
        terms += class_term(criterion, count, scale)
    if criterion == ENTROPY:
        return entropy_of(weight, terms, scale) / scale / weight
    return (weight * weight - terms) / (weight * weight)


@allocating_kernel
def sum_of_squares(targets: Float64Array) -> float:
    """The sum of the squares of `targets[row]` about their mean."""
    stats = NodeStats(targets.size, targets.min(), targets.max())
    if stats.low == stats.high:
        return 0.0
    samples = np.full(targets.size, sample_of(0, 1))
    totals = sum_moments(samples, targets, range(targets.size), stats)
    return mean_and_variance(stats, totals)[1] * targets.size
