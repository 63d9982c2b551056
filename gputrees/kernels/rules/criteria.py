"""What a split gains.

All sums are integers, so no order of addition can change them. A *score* is the gain times a
factor that is constant within a node; it is a float32, whose bits sort as an integer.
"""

import math

from gputrees.kernels.jit.decorators import inlined
from gputrees.kernels.layout.forest import ABSOLUTE, ENTROPY, GINI, VARIANCE, Settings, Summary
from gputrees.kernels.rules.primitives import (
    LN2,
    Numbers,
    bit_length,
    exponent_of,
    log2,
    multiply,
    narrow,
    power_of_two,
    select,
    to_float,
    truncate,
)

TARGET_BITS = 22
FORBIDDEN = -math.inf  # in place of a score; a sum over the outputs stays so
_SHRINK = 2.0**-24  # keeps a squared difference within the range of float32
_ENTROPY_NOISE = 256  # a gain of fewer fixed-point units is rounding error


@inlined
def fixed_point_scale(summary: Summary, bits: int) -> float:
    """The power of two that spreads a node's own targets over `bits` bits."""
    return power_of_two(min(bits - 1 - exponent_of(summary.high - summary.low), 1000))


@inlined
def finest_scale(summary: Summary) -> float:
    """As `fixed_point_scale`, with all the bits that a weighted sum has room for."""
    return fixed_point_scale(summary, min(61 - bit_length(summary.weight), 52))


@inlined
def entropy_scale(weight: int) -> float:
    return power_of_two(46 - bit_length(weight))


@inlined
def node_scale(settings: Settings, summary: Summary) -> float:
    """Fixed-point units in one unit of a target or, for entropy, in one bit."""
    if settings.criterion == ENTROPY:
        return entropy_scale(summary.weight)
    if settings.criterion == ABSOLUTE:  # it leaves outliers among the other rows
        return finest_scale(summary)
    return 1.0 if settings.n_classes else fixed_point_scale(summary, TARGET_BITS)


@inlined
def quantise(target: Numbers, low: float, scale: float) -> Numbers:
    return truncate((target - low) * scale)


@inlined
def variance_score(left_weight: Numbers, left_sum: Numbers, weight: int, total: int) -> Numbers:
    """From the weighted sums of quantised targets on the left and in the whole node."""
    whole, left = to_float(weight), to_float(left_weight)
    # Subtracting before narrowing keeps the digits that tell one split from the next.
    contrast = multiply(to_float(left_sum), multiply(whole, _SHRINK)) - multiply(
        left, multiply(to_float(total), _SHRINK)
    )
    return narrow(contrast * contrast) / narrow(left * (whole - left))


@inlined
def side_means(
    left_weight: Numbers, left_sum: Numbers, weight: int, total: int
) -> tuple[Numbers, Numbers]:
    right_mean = to_float(total - left_sum) / to_float(weight - left_weight)
    return to_float(left_sum) / to_float(left_weight), right_mean


@inlined
def _divergence(weight: Numbers, ratio: Numbers) -> Numbers:
    return multiply(to_float(weight), multiply(multiply(ratio, LN2), log2(ratio)) - (ratio - 1.0))


@inlined
def poisson_score(
    left_weight: Numbers, left_sum: Numbers, weight: int, total: int, floor: float
) -> Numbers:
    """`floor` is the node's least target in fixed-point units. No side may have a mean of 0."""
    left, right = side_means(left_weight, left_sum, weight, total)
    left, right, mean = left + floor, right + floor, to_float(total) / to_float(weight) + floor
    gain = _divergence(left_weight, left / mean) + _divergence(weight - left_weight, right / mean)
    gain = select(gain > 0.0, gain * mean, 0.0)
    return narrow(select((left > 0.0) & (right > 0.0), gain, FORBIDDEN))


@inlined
def class_term(criterion: int, weight: Numbers, scale: float) -> Numbers:
    """What one class adds to the purity of a side: w * w for Gini, w * log2(w) for entropy."""
    if criterion == ENTROPY:
        real = to_float(select(weight > 0, weight, 1))
        return truncate(real * scale * log2(real))
    return (weight & 0xFFFFFFFF) * (weight & 0xFFFFFFFF)  # masked for a 32-bit multiplier


@inlined
def entropy_of(weight: Numbers, terms: Numbers, scale: float) -> Numbers:
    """Weight x entropy in fixed-point units, from the sum of `class_term` over a group's parts."""
    return class_term(ENTROPY, weight, scale) - terms


@inlined
def information_score(before: int, after: Numbers) -> Numbers:
    """From `entropy_of` the classes of a node, and its sum over the branches."""
    gain = before - after
    return narrow(to_float(select(gain > _ENTROPY_NOISE, gain, 0)))


@inlined
def class_score(
    criterion: int,
    left_weight: Numbers,
    weight: int,
    terms: tuple[Numbers, Numbers, int],
    scale: float,
) -> Numbers:
    """From the sums of `class_term` on the left, on the right and in the whole node."""
    left_terms, right_terms, all_terms = terms
    if criterion == ENTROPY:
        after = entropy_of(left_weight, left_terms, scale)
        after += entropy_of(weight - left_weight, right_terms, scale)
        return information_score(entropy_of(weight, all_terms, scale), after)
    whole, left = to_float(weight), to_float(left_weight)
    right = whole - left
    sides = multiply(left, right)
    purity = multiply(to_float(left_terms), right) + multiply(to_float(right_terms), left)
    excess = multiply(purity, whole) - multiply(sides, to_float(all_terms))
    return narrow(select(excess > 0.0, excess, 0.0)) / narrow(sides)


@inlined
def gain_of(settings: Settings, summary: Summary, score: float) -> float:
    """The decrease in weight x impurity that a score stands for, averaged over the outputs."""
    if settings.n_outputs > 1:
        score /= settings.n_outputs
    if settings.criterion == GINI:
        return score / summary.weight
    scale = node_scale(settings, summary)
    if settings.criterion != VARIANCE:
        return score / scale
    unit = 1.0 / (scale * _SHRINK)
    return score / summary.weight * unit * (2 * unit if settings.n_classes else unit)
