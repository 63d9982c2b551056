"""Two classes' probabilities from log odds, in one pass: NumPy's five would slow a single row."""

import numpy as np

from gputrees.kernels.jit.decorators import cpu_kernel, inline_function
from gputrees.kernels.layout.arrays import Array, Float64Array

_MOST_LOG_ODDS = 709.0  # whose exponential is a float64


@inline_function
def class_probabilities(log_odds: Array) -> tuple[Array, Array]:
    """Of a number or, when called from Python, of an array on any device."""
    odds = np.exp(np.minimum(log_odds, _MOST_LOG_ODDS))
    return 1.0 / (odds + 1.0), odds / (odds + 1.0)


@cpu_kernel
def write_class_probabilities(raw: Float64Array, factor: float, out: Float64Array) -> None:
    """Write `out[row, 2 * label + class]` from the log odds `factor * raw[row, label]`."""
    for row in range(len(raw)):
        for label in range(raw.shape[1]):
            probabilities = class_probabilities(factor * raw[row, label])
            out[row, 2 * label], out[row, 2 * label + 1] = probabilities
