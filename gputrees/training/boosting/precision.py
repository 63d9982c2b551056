"""How many bits a fit gives each row's gradient and hessian.

Histograms hold integers, and each tree scales its largest gradient and hessian to these widths. The
widths are part of the model, so they are chosen here, from all the training rows, for every device.
"""

import math
from typing import NamedTuple

import numpy as np

from gputrees.kernels.layout.arrays import Float64Array
from gputrees.training.boosting.objectives import Objective

_SUM_BITS = 62  # the most that the hessians of all the rows may take
_AMPLE_BITS = 40
_LEAST_HESSIAN_BITS = 20
# A small hessian keeps this many bits. Only this fraction of the rows may have smaller ones.
_SMALL_HESSIAN_BITS, _SMALL_FRACTION = 12, 0.001


class Precision(NamedTuple):
    """The bits of a tree's largest gradient and of its largest hessian."""

    gradient_bits: int
    hessian_bits: int
    unit_hessians: bool  # whether every hessian is 1 before it is scaled


def choose_precision(
    objective: Objective,
    gradient_only_splits: bool,
    targets: Float64Array,
    weights: Float64Array | None,
    offsets: Float64Array | None = None,
) -> Precision:
    """Give hessians the bits that their range needs, and any more that cost no time."""
    count_bits = len(targets).bit_length()
    hessians_are_weights = gradient_only_splits or not objective.has_curvature
    free_bits = min(_SUM_BITS - 2 * count_bits, _AMPLE_BITS)  # they fit one word with the count
    needed_bits = _SMALL_HESSIAN_BITS + _range_bits(weights)
    if not hessians_are_weights:
        if objective.function is not None:  # nothing is known of its range
            needed_bits += _AMPLE_BITS
        elif objective.has_log_link:  # its hessians range as the targets or the exposures do
            outputs = targets.reshape(len(targets), -1).T
            target_bits = max(_range_bits(output, output.mean()) for output in outputs)
            needed_bits += max(target_bits, _exposure_bits(offsets))
    total_bits = count_bits  # of the sum of the hessians, if the largest is 1
    if hessians_are_weights and weights is not None:
        total_bits = math.ceil((weights / weights.max()).sum()).bit_length()
    return Precision(
        gradient_bits=min(_SUM_BITS - 1 - count_bits, _AMPLE_BITS),
        hessian_bits=min(max(_LEAST_HESSIAN_BITS, free_bits, needed_bits), _SUM_BITS - total_bits),
        unit_hessians=hessians_are_weights and weights is None,
    )


def _exposure_bits(offsets: Float64Array | None) -> int:
    """As `_range_bits`, of exp(offsets)."""
    if offsets is None:
        return 0
    small = np.quantile(offsets, _SMALL_FRACTION, method="lower")
    return math.ceil((offsets.max() - small) / math.log(2))


def _range_bits(values: Float64Array | None, at_most: float = math.inf) -> int:
    """The binary orders of magnitude from a small positive value, or `at_most`, to the largest."""
    if values is None or not values.any():
        return 0
    small = np.quantile(values[values > 0], _SMALL_FRACTION, method="lower", overwrite_input=True)
    return math.frexp(values.max())[1] - math.frexp(min(small, at_most))[1]
