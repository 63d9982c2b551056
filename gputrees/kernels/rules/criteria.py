"""What a split gains.

All sums are integers, so no order of addition can change them. A *score* is the gain times a
factor that is constant within a node; it is a float32, whose bits sort as an integer.
"""

import math

from gputrees.kernels.jit.decorators import inline_function
from gputrees.kernels.layout.forest import ABSOLUTE, ENTROPY, GINI, VARIANCE, NodeStats, TreeParams
from gputrees.kernels.rules.primitives import (
    LN2,
    ScalarOrVector,
    bit_length,
    exponent_of,
    log2,
    multiply_unfused,
    power_of_two,
    select,
    to_float,
    to_float32,
    to_int64,
)

TARGET_BITS = 22
FORBIDDEN = -math.inf  # in place of a score; a sum over the outputs stays so
_SHRINK = 2.0**-24  # keeps a squared difference within the range of float32
_ENTROPY_NOISE = 256  # a gain of fewer fixed-point units is rounding error


@inline_function
def fixed_point_scale(stats: NodeStats, bits: int) -> float:
    """The power of two that spreads a node's targets over `bits` bits."""
    return power_of_two(min(bits - 1 - exponent_of(stats.high - stats.low), 1000))


@inline_function
def finest_scale(stats: NodeStats) -> float:
    """As `fixed_point_scale`, with all the bits that a weighted sum has room for."""
    return fixed_point_scale(stats, min(61 - bit_length(stats.weight), 52))


@inline_function
def entropy_scale(weight: int) -> float:
    """Fixed-point units in one bit of entropy, for a node of this weight."""
    return power_of_two(46 - bit_length(weight))


@inline_function
def node_scale(params: TreeParams, stats: NodeStats) -> float:
    """Fixed-point units in one unit of a target or, for entropy, in one bit."""
    if params.criterion == ENTROPY:
        return entropy_scale(stats.weight)
    if params.criterion == ABSOLUTE:  # it leaves outliers among the other rows
        return finest_scale(stats)
    return 1.0 if params.n_classes else fixed_point_scale(stats, TARGET_BITS)


@inline_function
def scaled_target(target: ScalarOrVector, low: float, scale: float) -> ScalarOrVector:
    """A target in fixed-point units above the node's least."""
    return (target - low) * scale


@inline_function
def quantize(target: ScalarOrVector, low: float, scale: float) -> ScalarOrVector:
    """The whole part of `scaled_target`."""
    return to_int64(scaled_target(target, low, scale))


@inline_function
def variance_score(
    left_weight: ScalarOrVector, left_sum: ScalarOrVector, weight: int, total: int
) -> ScalarOrVector:
    """The decrease in squared error, from weighted sums of quantized targets."""
    whole, left = to_float(weight), to_float(left_weight)
    observed = multiply_unfused(to_float(left_sum), multiply_unfused(whole, _SHRINK))
    expected = multiply_unfused(left, multiply_unfused(to_float(total), _SHRINK))
    # Subtracting before narrowing keeps the digits that tell one split from the next.
    contrast = observed - expected
    return to_float32(contrast * contrast) / to_float32(left * (whole - left))


@inline_function
def side_means(
    left_weight: ScalarOrVector, left_sum: ScalarOrVector, weight: int, total: int
) -> tuple[ScalarOrVector, ScalarOrVector]:
    """The mean quantized target on the left, and on the right."""
    right_mean = to_float(total - left_sum) / to_float(weight - left_weight)
    return to_float(left_sum) / to_float(left_weight), right_mean


@inline_function
def _divergence(weight: ScalarOrVector, ratio: ScalarOrVector) -> ScalarOrVector:
    ratio_log_ratio = multiply_unfused(multiply_unfused(ratio, LN2), log2(ratio))
    return multiply_unfused(to_float(weight), ratio_log_ratio - (ratio - 1.0))


@inline_function
def poisson_score(
    left_weight: ScalarOrVector, left_sum: ScalarOrVector, weight: int, total: int, floor: float
) -> ScalarOrVector:
    """The decrease in Poisson deviance. `floor` is the node's least target in fixed-point units.

    A side with a mean of 0 is FORBIDDEN.
    """
    left, right = side_means(left_weight, left_sum, weight, total)
    left, right, mean = left + floor, right + floor, to_float(total) / to_float(weight) + floor
    gain = _divergence(left_weight, left / mean) + _divergence(weight - left_weight, right / mean)
    gain = select(gain > 0.0, gain * mean, 0.0)
    return to_float32(select((left > 0.0) & (right > 0.0), gain, FORBIDDEN))


@inline_function
def class_term(criterion: int, weight: ScalarOrVector, scale: float) -> ScalarOrVector:
    """What one class adds to the purity of a side: w * w for Gini, w * log2(w) for entropy."""
    if criterion == ENTROPY:
        real = to_float(select(weight > 0, weight, 1))
        return to_int64(real * scale * log2(real))
    return (weight & 0xFFFFFFFF) * (weight & 0xFFFFFFFF)  # masked for a 32-bit multiplier


@inline_function
def entropy_of(weight: ScalarOrVector, terms: ScalarOrVector, scale: float) -> ScalarOrVector:
    """Weight x entropy in fixed-point units, from the sum of `class_term` over a group's parts."""
    return class_term(ENTROPY, weight, scale) - terms


@inline_function
def information_score(before: int, after: ScalarOrVector) -> ScalarOrVector:
    """The information gain, from `entropy_of` a node's classes and its sum over the branches."""
    gain = before - after
    return to_float32(to_float(select(gain > _ENTROPY_NOISE, gain, 0)))


@inline_function
def class_score(
    criterion: int,
    left_weight: ScalarOrVector,
    weight: int,
    left_terms: ScalarOrVector,
    right_terms: ScalarOrVector,
    all_terms: int,
    scale: float,
) -> ScalarOrVector:
    """The decrease in Gini impurity or entropy, from sums of `class_term` on each side and all."""
    if criterion == ENTROPY:
        after = entropy_of(left_weight, left_terms, scale)
        after += entropy_of(weight - left_weight, right_terms, scale)
        return information_score(entropy_of(weight, all_terms, scale), after)
    whole, left = to_float(weight), to_float(left_weight)
    right = whole - left
    sides = multiply_unfused(left, right)
    purity = multiply_unfused(to_float(left_terms), right)
    purity = purity + multiply_unfused(to_float(right_terms), left)
    excess = multiply_unfused(purity, whole) - multiply_unfused(sides, to_float(all_terms))
    return to_float32(select(excess > 0.0, excess, 0.0)) / to_float32(sides)


@inline_function
def gain_of(params: TreeParams, stats: NodeStats, score: float) -> float:
    """The decrease in weight x impurity that a score stands for, averaged over the outputs."""
    if params.n_outputs > 1:
        score /= params.n_outputs
    if params.criterion == GINI:
        return score / stats.weight
    scale = node_scale(params, stats)
    if params.criterion != VARIANCE:
        return score / scale
    unit = 1.0 / (scale * _SHRINK)
    return score / stats.weight * unit * (2 * unit if params.n_classes else unit)
