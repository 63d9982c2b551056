"""Between raw scores and the probabilities of classes, in one pass: NumPy would take several."""

import numpy as np

from gputrees.kernels.jit.decorators import cpu_kernel, inline_function
from gputrees.kernels.layout.arrays import Array, Float64Array
from gputrees.kernels.rules.boosting.losses import log
from gputrees.kernels.rules.primitives import exp

_MOST_LOG_ODDS = 709.0  # whose exponential is a float64
_LEAST_LOG_FACTOR = -400.0  # times the least probability, its exponential is still a normal number


@inline_function
def class_probabilities(log_odds: Array) -> tuple[Array, Array]:
    """The two probabilities for a number or, from Python, for an array on any device."""
    odds = np.exp(np.minimum(log_odds, _MOST_LOG_ODDS))
    return 1.0 / (odds + 1.0), odds / (odds + 1.0)


@cpu_kernel
def write_class_probabilities(raw: Float64Array, factor: float, out: Float64Array) -> None:
    """Write `out[row, 2 * label + class]` from the log odds `factor * raw[row, label]`."""
    for row in range(len(raw)):
        for label in range(raw.shape[1]):
            probabilities = class_probabilities(factor * raw[row, label])
            out[row, 2 * label], out[row, 2 * label + 1] = probabilities


@cpu_kernel
def write_factors(raw: Float64Array, out: Float64Array) -> None:
    """Write `out[row, class]`: the exponentials of `raw[row]`, over the largest of them."""
    for row in range(len(raw)):
        top = raw[row, 0]
        for column in range(raw.shape[1]):
            top = max(top, raw[row, column])
        for column in range(raw.shape[1]):
            out[row, column] = exp(max(raw[row, column] - top, _LEAST_LOG_FACTOR))


@cpu_kernel
def write_logarithms(values: Float64Array) -> None:
    """Take logarithms in place. NumPy's differ from one processor to another."""
    for index in range(len(values)):
        values[index] = log(values[index])
