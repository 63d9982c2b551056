"""Leaves computed from their rows, on the host, for every backend.

Growth itself writes only what integer sums give exactly: the mean or the classes of one output.
"""

import math
from typing import NamedTuple

import numpy as np

from gputrees.kernels.host.quantiles import weighted_quantiles
from gputrees.kernels.jit.decorators import allocating_function, allocating_kernel, inline_function
from gputrees.kernels.layout.arrays import Float64Array, Int64Array, RecordArray
from gputrees.kernels.layout.forest import ABSOLUTE, POISSON
from gputrees.kernels.layout.trees import LEAF_VALUE
from gputrees.kernels.rules.forest_nodes import row_in, weight_in
from gputrees.kernels.rules.routing import LOW_HALF

# Either side of a half. They give two values only where the weight divides evenly between them.
_AROUND_HALF = np.array([0.5 - 1e-15, 0.5 + 1e-15])


class Targets(NamedTuple):
    """What the leaves of a tree are computed from."""

    values: Float64Array  # [row, output]
    first_columns: Int64Array  # [output]: its first output column; one more at the end
    weights: Float64Array  # [row], if the weights in the samples are rounded; otherwise empty
    criterion: int
    are_classes: bool


@allocating_kernel
def compute_leaf_values(
    targets: Targets, samples: Int64Array, leaf_starts: Int64Array, split_ranges: Int64Array
) -> tuple[RecordArray, Int64Array]:
    """A tree's leaf values, and the index of each leaf's first. It sorts each leaf's samples.

    Leaf `k` has the samples from `leaf_starts[k]` to `leaf_starts[k + 1]`. For ABSOLUTE,
    `split_ranges[k]` is the start and the stop of the samples of the split before it.
    """
    n_leaves, n_outputs = leaf_starts.size - 1, targets.values.shape[1]
    n_columns = targets.first_columns[-1]
    most = samples.size * n_outputs if targets.are_classes else n_leaves * 2 * (n_outputs + 1)
    leaf_values, count = np.empty(most + n_leaves, LEAF_VALUE), 0
    first_values = np.empty(n_leaves, np.int64)
    class_weights, weights = np.zeros(n_columns), np.empty(samples.size)
    for leaf in range(n_leaves):
        in_leaf = samples[leaf_starts[leaf] : leaf_starts[leaf + 1]]
        # Backends leave rows in different orders, and float sums must not differ.
        if in_leaf.size > 2:
            in_leaf.sort()
        elif in_leaf[0] > in_leaf[-1]:
            in_leaf[0], in_leaf[-1] = in_leaf[-1], in_leaf[0]
        first_values[leaf], integer_weight = count, _read_weights(targets, in_leaf, weights)
        if targets.are_classes:
            count = _append_classes(targets, in_leaf, weights, class_weights, leaf_values, count)
            leaf_values[count - 1].output_flags &= ~1
        else:
            count = _append_outputs(targets, in_leaf, weights, 0, leaf_values, count)
        leaf_values[first_values[leaf]].weight = integer_weight
        if targets.weights.size:
            count = _append(leaf_values, count, n_columns + 1, weights[: in_leaf.size].sum(), False)
        if targets.criterion == ABSOLUTE and leaf > 0:
            in_split = np.sort(samples[split_ranges[leaf, 0] : split_ranges[leaf, 1]])
            _read_weights(targets, in_split, weights)
            count = _append_outputs(targets, in_split, weights, n_columns + 2, leaf_values, count)
    return leaf_values[:count].copy(), first_values


@inline_function
def _read_weights(targets: Targets, samples: Int64Array, weights: Float64Array) -> int:
    """Write the samples' exact weights, and return the sum of their integer ones."""
    total = 0
    for position, sample in enumerate(samples):
        total += weight_in(sample)
        if targets.weights.size:
            weights[position] = targets.weights[row_in(sample)]
        else:
            weights[position] = weight_in(sample)
    return total


@inline_function
def _append(leaf_values: RecordArray, count: int, column: int, value: float, more: bool) -> int:
    record = leaf_values[count]
    record.value, record.output_flags, record.weight = value, column << 1 | more, 0
    return count + 1


@inline_function
def _append_classes(
    targets: Targets,
    samples: Int64Array,
    weights: Float64Array,
    class_weights: Float64Array,
    leaf_values: RecordArray,
    count: int,
) -> int:
    """The probability of each class that the samples hold. `class_weights` is 0, and is left so."""
    for output in range(targets.values.shape[1]):
        weight, lowest, highest = 0.0, class_weights.size, 0
        for position, sample in enumerate(samples):
            column = targets.first_columns[output] + int(targets.values[row_in(sample), output])
            class_weights[column] += weights[position]
            lowest, highest = min(lowest, column), max(highest, column)
        for column in range(lowest, highest + 1):
            weight += class_weights[column]
        for column in range(lowest, highest + 1):
            if class_weights[column]:
                count = _append(leaf_values, count, column, class_weights[column] / weight, True)
                class_weights[column] = 0.0
    return count


@inline_function
def _append_outputs(
    targets: Targets,
    samples: Int64Array,
    weights: Float64Array,
    first_column: int,
    leaf_values: RecordArray,
    count: int,
) -> int:
    """The prediction for each output and then, unless it is 0, their mean impurity."""
    n_outputs, impurity = targets.values.shape[1], 0.0
    for output in range(n_outputs):
        column = targets.values[:, output]
        value = float(column[row_in(samples[0])])
        if samples.size > 1:
            value, spread = _summarize(targets.criterion, column, samples, weights[: samples.size])
            impurity += spread
        count = _append(leaf_values, count, first_column + output, value, output + 1 < n_outputs)
    if impurity:
        count = _append(leaf_values, count, first_column + n_outputs, impurity / n_outputs, False)
    return count


@allocating_function
def _summarize(
    criterion: int, column: Float64Array, samples: Int64Array, weights: Float64Array
) -> tuple[float, float]:
    """What the rows predict, and their impurity."""
    values, weight = column[samples & LOW_HALF], weights.sum()
    if criterion == ABSOLUTE:
        below, above = weighted_quantiles(values, weights, _AROUND_HALF)
        median = below / 2 + above / 2
        return median, (np.abs(values - median) * weights).sum() / weight
    low = values.min()  # so that equal targets give themselves exactly
    mean = low + ((values - low) * weights).sum() / weight
    if criterion != POISSON:
        return mean, ((values - mean) ** 2 * weights).sum() / weight
    deviance = 0.0
    for position, value in enumerate(values):
        if value:
            deviance += weights[position] * value * math.log(value / mean)
    return mean, max(deviance / weight, 0.0)
