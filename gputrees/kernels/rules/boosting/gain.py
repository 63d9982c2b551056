"""Second-order splits and leaves, from sums of fixed-point gradients and hessians."""

import math
from typing import NamedTuple

from gputrees.kernels.jit.decorators import inline_function
from gputrees.kernels.layout.arrays import Record
from gputrees.kernels.layout.boosting import BoostingContext, LossInputs, NewtonParams
from gputrees.kernels.rules.primitives import (
    ScalarOrVector,
    exponent_of,
    multiply_unfused,
    power_of_two,
    select,
    signed_to_float,
    to_float,
    to_float32,
    to_int64,
)
from gputrees.kernels.rules.random import bootstrap_seed, random_fraction
from gputrees.kernels.rules.split_key import split_key

Pair = tuple[ScalarOrVector, ScalarOrVector]

_MOST_BITS = 40
# With so few bits, a row's number decides whether its hessian is rounded up or down, so that sums
# stay true. A leaf then needs some units, or a chance shortfall would look like a gain.
_COARSE_BITS, _LEAST_UNITS = 16, 32.0
_GOLDEN = 0x9E3779B9  # its multiples spread evenly over 32 bits, for rows at any regular interval
_NOISE = 2.0**-40  # of a node's own worth; a smaller gain is rounding error


class QuantizedParams(NamedTuple):
    """A tree's scales, and its settings in their units."""

    gradient_scale: float
    hessian_scale: float
    l1: float
    l2: float
    min_hessian: float  # with `l2` added
    min_gain: float
    max_step: float
    min_rows: int
    count_bits: int
    is_monotonic: bool
    dither_hessians: bool


class ParentStats(NamedTuple):
    """What every cut of one node is compared with."""

    gradient: int
    hessian: int
    score: float
    least_gain: float
    lower: float
    upper: float


@inline_function
def _scale(largest: float, bits: int) -> float:
    return power_of_two(min(max(min(bits, _MOST_BITS) - 1 - exponent_of(largest), -1000), 1000))


@inline_function
def quantize_params(
    boost: BoostingContext, largest_gradient: float, largest_hessian: float
) -> QuantizedParams:
    """Each tree has its own scales, with all the bits that a sum over every row has room for."""
    params, boosting = boost.context.params, boost.boosting
    gradient_scale = _scale(largest_gradient, 61 - boosting.count_bits)
    hessian_bits = 62 - 2 * boosting.count_bits
    hessian_scale, dither_hessians = (
        _scale(largest_hessian, hessian_bits),
        hessian_bits <= _COARSE_BITS,
    )
    l2 = min(multiply_unfused(boosting.l2, hessian_scale), 1e100)
    return QuantizedParams(
        gradient_scale,
        hessian_scale,
        multiply_unfused(boosting.l1, gradient_scale),
        l2,
        max(
            multiply_unfused(boosting.min_hessian, hessian_scale),
            _LEAST_UNITS if dither_hessians else 0.0,
        )
        + l2,
        params.min_gain * gradient_scale / hessian_scale * gradient_scale,
        boosting.max_step * gradient_scale / hessian_scale,
        params.min_samples_leaf,
        boosting.count_bits,
        boosting.is_monotonic,
        dither_hessians,
    )


@inline_function
def value_unit(boost: BoostingContext, quantized: QuantizedParams) -> float:
    """What a leaf adds to a raw score for each unit of its node's value."""
    return boost.boosting.learning_rate * quantized.hessian_scale / quantized.gradient_scale


@inline_function
def weighted(boosting: NewtonParams, derivatives: Pair, weight: ScalarOrVector) -> Pair:
    gradient, hessian = derivatives
    return multiply_unfused(
        gradient, weight
    ), weight if boosting.gradient_only_splits else multiply_unfused(hessian, weight)


@inline_function
def number_of(scores: LossInputs, row: int) -> int:
    """In the whole table, of which a cluster's worker has only some rows."""
    return scores.row_numbers[row] if scores.row_numbers.size else row


@inline_function
def quantize_pair(quantized: QuantizedParams, derivatives: Pair, number: ScalarOrVector) -> Pair:
    """Of the row with that number. No leaf's sum of hessians can be 0."""
    gradient = multiply_unfused(derivatives[0], quantized.gradient_scale)
    exact = multiply_unfused(derivatives[1], quantized.hessian_scale)
    if quantized.dither_hessians:
        hessian = to_int64(
            exact + multiply_unfused(to_float((number * _GOLDEN) & 0xFFFFFFFF), 2.0**-32)
        )
    else:
        hessian = to_int64(max(exact + 0.5, 1.0))
    return to_int64(gradient + select(gradient < 0.0, -0.5, 0.5)), (
        hessian << quantized.count_bits
    ) | 1


@inline_function
def is_sampled(boost: BoostingContext, scores: LossInputs, round_: int, row: int) -> bool:
    seed = bootstrap_seed(boost.context.sampling, round_)
    return random_fraction(seed, number_of(scores, row)) < boost.boosting.subsample


@inline_function
def rows_in(quantized: QuantizedParams, hessian: ScalarOrVector) -> ScalarOrVector:
    return hessian & ((1 << quantized.count_bits) - 1)


@inline_function
def _regularised(
    quantized: QuantizedParams, gradient: ScalarOrVector, hessian: ScalarOrVector
) -> Pair:
    real = signed_to_float(gradient)
    shrunk = real - min(max(real, -quantized.l1), quantized.l1) if quantized.l1 else real
    return shrunk, to_float(hessian >> quantized.count_bits) + quantized.l2


@inline_function
def _step(sums: Pair, lower: float, upper: float) -> ScalarOrVector:
    return min(max((0.0 - sums[0]) / sums[1], lower), upper)


@inline_function
def _node_score_at(sums: Pair, value: ScalarOrVector) -> ScalarOrVector:
    """Twice the decrease in loss when a leaf takes this value."""
    return 0.0 - multiply_unfused(
        value, multiply_unfused(sums[0], 2.0) + multiply_unfused(sums[1], value)
    )


@inline_function
def node_value(quantized: QuantizedParams, node: Record) -> float:
    gradient, hessian = _regularised(quantized, node.gradient, node.hessian)
    step = _step((gradient, max(hessian, 1.0)), -quantized.max_step, quantized.max_step)
    return min(max(step, node.lower), node.upper)


@inline_function
def parent_stats_of(quantized: QuantizedParams, node: Record) -> ParentStats:
    sums = _regularised(quantized, node.gradient, node.hessian)
    score = _node_score_at(sums, _step(sums, node.lower, node.upper))
    least_gain = max(multiply_unfused(math.fabs(score), _NOISE), quantized.min_gain)
    return ParentStats(node.gradient, node.hessian, score, least_gain, node.lower, node.upper)


@inline_function
def cut_key(
    quantized: QuantizedParams,
    parent_stats: ParentStats,
    direction: ScalarOrVector,
    left: Pair,
    tag: ScalarOrVector,
) -> ScalarOrVector:
    right_hessian = parent_stats.hessian - left[1]
    allowed = (
        min(rows_in(quantized, left[1]), rows_in(quantized, right_hessian)) >= quantized.min_rows
    )
    a = _regularised(quantized, left[0], left[1])
    b = _regularised(quantized, parent_stats.gradient - left[0], right_hessian)
    allowed = allowed & (min(a[1], b[1]) >= quantized.min_hessian)
    if quantized.is_monotonic:
        first, second = (
            _step(a, parent_stats.lower, parent_stats.upper),
            _step(b, parent_stats.lower, parent_stats.upper),
        )
        allowed = allowed & ((first - second) * direction <= 0.0)
        score = _node_score_at(a, first) + _node_score_at(b, second)
    else:
        score = (multiply_unfused(a[0] * a[0], b[1]) + multiply_unfused(b[0] * b[0], a[1])) / (
            a[1] * b[1]
        )
    gain = score - parent_stats.score
    return split_key(to_float32(gain), tag, allowed & (gain > parent_stats.least_gain))
