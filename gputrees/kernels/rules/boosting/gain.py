"""Second-order splits and leaves, from sums of fixed-point gradients and hessians."""

import math
from typing import NamedTuple

from gputrees.kernels.jit.decorators import inline_function
from gputrees.kernels.layout.arrays import Record
from gputrees.kernels.layout.boosting import (
    BoostingContext,
    GradientSums,
    LossInputs,
    NewtonParams,
)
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
from gputrees.kernels.rules.random import THRESHOLD_COUNTER, bootstrap_seed, random_fraction
from gputrees.kernels.rules.split_key import split_key

Pair = tuple[ScalarOrVector, ScalarOrVector]  # a gradient and a hessian

_ROUNDING_ERROR = 2.0**-40  # as a fraction of a node's score; a smaller gain is no gain


class QuantizedParams(NamedTuple):
    """A tree's fixed-point scales, and its settings in their units."""

    gradient_scale: float
    hessian_scale: float
    l1: float
    l2: float
    min_hessian: float  # with `l2` added
    min_gain: float
    max_step: float
    min_rows: int  # of a leaf
    is_monotonic: bool
    split_randomness: float


class ParentStats(NamedTuple):
    """What every candidate split of one node is compared with."""

    gradient: int
    hessian: int
    count: int  # type: ignore[assignment]
    score: float
    least_gain: float
    lower: float  # the monotonic bounds on its children's values
    upper: float
    seed: int


@inline_function
def _scale(largest: float, bits: int) -> float:
    """The greatest power of two that keeps `largest` below 2**bits."""
    return power_of_two(min(max(bits - 1 - exponent_of(largest), -1000), 1000))


@inline_function
def quantize_params(
    boost: BoostingContext, largest_gradient: float, largest_hessian: float
) -> QuantizedParams:
    """Choose a tree's scales, so that its largest gradient and hessian fill their bits."""
    params, newton = boost.forest.params, boost.newton
    gradient_scale = _scale(largest_gradient, newton.gradient_bits)
    hessian_scale = _scale(largest_hessian, newton.hessian_bits)
    l2 = min(multiply_unfused(newton.l2, hessian_scale), 1e100)
    return QuantizedParams(
        gradient_scale=gradient_scale,
        hessian_scale=hessian_scale,
        l1=multiply_unfused(newton.l1, gradient_scale),
        l2=l2,
        min_hessian=multiply_unfused(newton.min_hessian, hessian_scale) + l2,
        min_gain=params.min_gain * gradient_scale / hessian_scale * gradient_scale,
        max_step=newton.max_step * gradient_scale / hessian_scale,
        min_rows=params.min_samples_leaf,
        is_monotonic=newton.is_monotonic,
        split_randomness=newton.split_randomness,
    )


@inline_function
def value_unit(boost: BoostingContext, quantized: QuantizedParams) -> float:
    """What a leaf adds to a raw score for each unit of its node's value."""
    return boost.newton.learning_rate * quantized.hessian_scale / quantized.gradient_scale


@inline_function
def weighted(newton: NewtonParams, derivatives: Pair, weight: ScalarOrVector) -> Pair:
    """A row's gradient and hessian as the search for splits sees them."""
    gradient, hessian = derivatives
    if newton.gradient_only_splits:
        return multiply_unfused(gradient, weight), weight
    return multiply_unfused(gradient, weight), multiply_unfused(hessian, weight)


@inline_function
def quantize_pair(quantized: QuantizedParams, derivatives: Pair) -> Pair:
    """Round to the nearest integers. A hessian is at least 1, so no leaf's sum of them is 0."""
    gradient = multiply_unfused(derivatives[0], quantized.gradient_scale)
    hessian = multiply_unfused(derivatives[1], quantized.hessian_scale)
    return to_int64(gradient + select(gradient < 0.0, -0.5, 0.5)), to_int64(max(hessian + 0.5, 1.0))


@inline_function
def is_sampled(boost: BoostingContext, scores: LossInputs, round_: int, row: int) -> bool:
    """Whether `subsample` keeps a row in a round. Its number in the whole table decides."""
    number = scores.row_numbers[row] if scores.row_numbers.size else row
    seed = bootstrap_seed(boost.forest.sampling, round_)
    return random_fraction(seed, number) < boost.newton.subsample


@inline_function
def _regularize(
    quantized: QuantizedParams, gradient: ScalarOrVector, hessian: ScalarOrVector
) -> Pair:
    """Integer sums as floats, with L1 taken off the gradient and L2 added to the hessian."""
    real = signed_to_float(gradient)
    shrunk = real - min(max(real, -quantized.l1), quantized.l1) if quantized.l1 else real
    return shrunk, to_float(hessian) + quantized.l2


@inline_function
def _newton_step(sums: Pair, lower: float, upper: float) -> ScalarOrVector:
    gradient, hessian = sums
    return min(max((0.0 - gradient) / hessian, lower), upper)


@inline_function
def _score_at(sums: Pair, value: ScalarOrVector) -> ScalarOrVector:
    """Twice the decrease in loss when a leaf takes this value."""
    gradient, hessian = sums
    return 0.0 - multiply_unfused(
        value, multiply_unfused(gradient, 2.0) + multiply_unfused(hessian, value)
    )


@inline_function
def node_value(quantized: QuantizedParams, node: Record) -> float:
    """The node's Newton step, within `max_step` and its monotonic bounds."""
    gradient, hessian = _regularize(quantized, node.gradient, node.hessian)
    step = _newton_step((gradient, max(hessian, 1.0)), -quantized.max_step, quantized.max_step)
    return min(max(step, node.lower), node.upper)


@inline_function
def has_hessian_to_split(quantized: QuantizedParams, node: Record) -> bool:
    """If not, `candidate_key` allows none of the node's splits: one side has half at most."""
    return to_float(node.hessian >> 1) + quantized.l2 >= quantized.min_hessian


@inline_function
def parent_stats_of(quantized: QuantizedParams, node: Record) -> ParentStats:
    """Work out, once for all its candidates, the score that a node has as a leaf."""
    sums = _regularize(quantized, node.gradient, node.hessian)
    score = _score_at(sums, _newton_step(sums, node.lower, node.upper))
    least_gain = max(multiply_unfused(math.fabs(score), _ROUNDING_ERROR), quantized.min_gain)
    return ParentStats(
        node.gradient,
        node.hessian,
        node.count,
        score,
        least_gain,
        node.lower,
        node.upper,
        node.seed,
    )


@inline_function
def gain_divisor(
    quantized: QuantizedParams, node: ParentStats | Record, n_left: ScalarOrVector
) -> ScalarOrVector:
    """What `split_randomness` divides a gain by, in its key.

    The node draws a fraction of its rows, up to a half. The further from it a split's smaller side
    is, the more the split must gain to win. So thresholds vary from tree to tree, unless one is
    much better than its neighbors, and the sum of the trees is smoother.
    """
    drawn = multiply_unfused(random_fraction(node.seed, THRESHOLD_COUNTER), 0.5)
    per_row = 1.0 / to_float(node.count)
    excess = multiply_unfused(to_float(min(n_left, node.count - n_left)), per_row) - drawn
    return multiply_unfused(max(excess, 0.0 - excess), quantized.split_randomness) + 1.0


@inline_function
def candidate_key(
    quantized: QuantizedParams,
    parent: ParentStats,
    direction: ScalarOrVector,
    left_sums: GradientSums,
    candidate: ScalarOrVector,
) -> ScalarOrVector:
    """The split key of a candidate, with its gain; NO_SPLIT if it gains nothing or breaks a limit.

    `direction` is the feature's monotonic constraint: -1, 0 or 1.
    """
    left = _regularize(quantized, left_sums.gradient, left_sums.hessian)
    right = _regularize(
        quantized, parent.gradient - left_sums.gradient, parent.hessian - left_sums.hessian
    )
    (left_gradient, left_hessian), (right_gradient, right_hessian) = left, right
    allowed = min(left_sums.count, parent.count - left_sums.count) >= quantized.min_rows
    allowed = allowed & (min(left_hessian, right_hessian) >= quantized.min_hessian)
    if quantized.is_monotonic:
        left_value = _newton_step(left, parent.lower, parent.upper)
        right_value = _newton_step(right, parent.lower, parent.upper)
        allowed = allowed & ((left_value - right_value) * direction <= 0.0)
        score = _score_at(left, left_value) + _score_at(right, right_value)
    else:  # the sum of gradient**2 / hessian over both sides, with one division
        score = (
            multiply_unfused(left_gradient * left_gradient, right_hessian)
            + multiply_unfused(right_gradient * right_gradient, left_hessian)
        ) / (left_hessian * right_hessian)
    gain = score - parent.score
    allowed = allowed & (gain > parent.least_gain)
    if quantized.split_randomness:
        gain = gain / gain_divisor(quantized, parent, left_sums.count)
    return split_key(to_float32(gain), candidate, allowed)
