"""Leaves computed from their rows, on the host, for every backend.

Growth itself writes only what integer sums give exactly: the mean or the classes of one output.
"""

import math
from typing import NamedTuple

import numpy as np

from gputrees.kernels.jit.decorators import allocating_function, allocating_kernel, inline_function
from gputrees.kernels.layout.arrays import Array
from gputrees.kernels.layout.forest import ABSOLUTE, POISSON
from gputrees.kernels.layout.trees import LEAF_VALUE
from gputrees.kernels.rules.forest_nodes import row_in, weight_in


class Targets(NamedTuple):
    values: Array  # [row, output]
    first_columns: Array  # [output]: its first column of a prediction; one more at the end
    weights: Array  # [row], if the samples' own weights are rounded; otherwise empty
    criterion: int
    are_classes: bool


@allocating_kernel
def compute_leaf_values(targets: Targets, samples: Array, spans: Array) -> tuple[Array, Array]:
    """The shares of a tree, and where each leaf's begin.

    `spans[k]` holds the slots of leaf `k` and then, for ABSOLUTE, those of the split before it.
    """
    n_outputs, n_columns = targets.values.shape[1], targets.first_columns[-1]
    room = samples.size * n_outputs if targets.are_classes else len(spans) * 2 * (n_outputs + 1)
    room += len(spans)
    leaf_values, firsts, count = np.empty(room, LEAF_VALUE), np.empty(len(spans), np.int64), 0
    class_weights, weights = np.zeros(n_columns), np.empty(samples.size)
    for leaf in range(len(spans)):
        own = samples[spans[leaf, 0] : spans[leaf, 1]]
        if own.size > 2:
            own.sort()  # backends leave rows in different orders, and float sums must not differ
        elif own[0] > own[-1]:
            own[0], own[-1] = own[-1], own[0]
        firsts[leaf], weight = count, _weigh(targets, own, weights)
        if targets.are_classes:
            count = _add_classes(targets, own, weights, class_weights, leaf_values, count)
            leaf_values[count - 1].output_flags &= ~1
        else:
            count = _add_values(targets, own, weights, 0, leaf_values, count)
        leaf_values[firsts[leaf]].weight = weight
        if targets.weights.size:
            count = _add_leaf_value(
                leaf_values, count, n_columns + 1, weights[: own.size].sum(), False
            )
        if targets.criterion == ABSOLUTE and leaf:
            own = np.sort(samples[spans[leaf, 2] : spans[leaf, 3]])
            _weigh(targets, own, weights)
            count = _add_values(targets, own, weights, n_columns + 2, leaf_values, count)
    return leaf_values[:count].copy(), firsts


@inline_function
def _weigh(targets: Targets, samples: Array, weights: Array) -> int:
    total = 0
    for position, sample in enumerate(samples):
        total += weight_in(sample)
        weights[position] = (
            targets.weights[row_in(sample)] if targets.weights.size else weight_in(sample)
        )
    return total


@inline_function
def _add_leaf_value(leaf_values: Array, count: int, column: int, value: float, more: bool) -> int:
    leaf_values[count].value, leaf_values[count].output_flags, leaf_values[count].weight = (
        value,
        column << 1 | more,
        0,
    )
    return count + 1


@inline_function
def _add_classes(
    targets: Targets, samples: Array, weights: Array, totals: Array, leaf_values: Array, count: int
) -> int:
    for output in range(targets.values.shape[1]):
        weight, least, most = 0.0, totals.size, 0
        for position, sample in enumerate(samples):
            column = targets.first_columns[output] + int(targets.values[row_in(sample), output])
            totals[column] += weights[position]
            least, most = min(least, column), max(most, column)
        for column in range(least, most + 1):
            weight += totals[column]
        for column in range(least, most + 1):
            if totals[column]:
                count = _add_leaf_value(leaf_values, count, column, totals[column] / weight, True)
                totals[column] = 0.0
    return count


@inline_function
def _add_values(
    targets: Targets,
    samples: Array,
    weights: Array,
    first_column: int,
    leaf_values: Array,
    count: int,
) -> int:
    n_outputs, impurity = targets.values.shape[1], 0.0
    for output in range(n_outputs):
        column = targets.values[:, output]
        value = column[row_in(samples[0])]
        if samples.size > 1:
            value, spread = _summarise(targets.criterion, column, samples, weights[: samples.size])
            impurity += spread
        count = _add_leaf_value(
            leaf_values, count, first_column + output, value, output + 1 < n_outputs
        )
    if impurity:
        count = _add_leaf_value(
            leaf_values, count, first_column + n_outputs, impurity / n_outputs, False
        )
    return count


@allocating_function
def _summarise(
    criterion: int, column: Array, samples: Array, weights: Array
) -> tuple[float, float]:
    """What the rows predict, and their impurity."""
    values, weight = column[samples & 0xFFFFFFFF], weights.sum()
    if criterion == ABSOLUTE:
        median = _median(values, weights)
        return median, (np.abs(values - median) * weights).sum() / weight
    low = values.min()  # so that equal targets give themselves exactly
    mean = low + ((values - low) * weights).sum() / weight
    if criterion != POISSON:
        return mean, ((values - mean) ** 2 * weights).sum() / weight
    deviance = 0.0
    for position, value in enumerate(values):
        deviance += weights[position] * value * math.log(value / mean) if value else 0.0
    return mean, max(deviance / weight, 0.0)


@allocating_function
def _median(values: Array, weights: Array) -> float:
    order = np.argsort(values, kind="mergesort")
    running = np.cumsum(weights[order])
    half, slack = running[-1] / 2, running[-1] * 1e-15
    below, above = np.searchsorted(running, half - slack), np.searchsorted(running, half + slack)
    return values[order[below]] / 2 + values[order[above]] / 2
