"""What a split gains.

All sums are integers, so no order of addition can change them. A *score* is the gain times a
factor that is constant within a node; it is a float32, whose bits sort as an integer.
"""

from gputrees.kernels.compilation import inlined
from gputrees.kernels.layout import ENTROPY, Settings, Summary
from gputrees.kernels.rules.primitives import (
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
_SHRINK = 2.0**-24  # keeps a squared difference within the range of float32
_ENTROPY_NOISE = 256  # a gain of fewer fixed-point units is rounding error


@inlined
def fixed_point_scale(summary: Summary, bits: int) -> float:
    """The power of two that spreads a node's own targets over `bits` bits."""
    return power_of_two(min(bits - 1 - exponent_of(summary.high - summary.low), 1000))


@inlined
def node_scale(settings: Settings, summary: Summary) -> float:
    """Fixed-point units in one unit of a target or, for entropy, in one bit."""
    if settings.criterion == ENTROPY:
        return power_of_two(46 - bit_length(summary.weight))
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
def class_term(criterion: int, weight: Numbers, scale: float) -> Numbers:
    """What one class adds to the purity of a side: w * w for Gini, w * log2(w) for entropy."""
    if criterion == ENTROPY:
        real = to_float(select(weight > 0, weight, 1))
        return truncate(real * scale * log2(real))
    return (weight & 0xFFFFFFFF) * (weight & 0xFFFFFFFF)  # masked for a 32-bit multiplier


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
        gain = (
            (left_terms - class_term(criterion, left_weight, scale))
            + (right_terms - class_term(criterion, weight - left_weight, scale))
            - (all_terms - class_term(criterion, weight, scale))
        )
        return narrow(to_float(select(gain > _ENTROPY_NOISE, gain, 0)))
    whole, left = to_float(weight), to_float(left_weight)
    right = whole - left
    sides = multiply(left, right)
    purity = multiply(to_float(left_terms), right) + multiply(to_float(right_terms), left)
    excess = multiply(purity, whole) - multiply(sides, to_float(all_terms))
    return narrow(select(excess > 0.0, excess, 0.0)) / narrow(sides)


@inlined
def gain_of(settings: Settings, summary: Summary, score: float) -> float:
    """The decrease in weight x impurity that a score stands for."""
    scale = node_scale(settings, summary)
    if settings.criterion == ENTROPY:
        return score / scale
    per_weight = score / summary.weight
    if settings.n_classes > 2:
        return per_weight
    unit = 1.0 / (scale * _SHRINK)
    return per_weight * unit * (2 * unit if settings.n_classes else unit)
