"""Second-order splits and leaves, from sums of fixed-point gradients and hessians."""

import math
from typing import NamedTuple

from gputrees.kernels.jit.decorators import inlined
from gputrees.kernels.layout.arrays import Record
from gputrees.kernels.layout.boosting import Boosting, BoostTask, Scores
from gputrees.kernels.rules.primitives import (
    Numbers,
    exponent_of,
    multiply,
    narrow,
    power_of_two,
    select,
    signed_to_float,
    to_float,
    truncate,
)
from gputrees.kernels.rules.random import bootstrap_seed, draw_fraction
from gputrees.kernels.rules.split_key import key_of

Pair = tuple[Numbers, Numbers]

_MOST_BITS = 40
# With so few bits, a row's number decides whether its hessian is rounded up or down, so that sums
# stay true. A leaf then needs some units, or a chance shortfall would look like a gain.
_COARSE_BITS, _LEAST_UNITS = 16, 32.0
_GOLDEN = 0x9E3779B9  # its multiples spread evenly over 32 bits, for rows at any regular interval
_NOISE = 2.0**-40  # of a node's own worth; a smaller gain is rounding error


class Terms(NamedTuple):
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
    is_coarse: bool


class Whole(NamedTuple):
    """What every cut of one node is compared with."""

    gradient: int
    hessian: int
    worth: float
    least_gain: float
    lower: float
    upper: float


@inlined
def _scale(largest: float, bits: int) -> float:
    return power_of_two(min(max(min(bits, _MOST_BITS) - 1 - exponent_of(largest), -1000), 1000))


@inlined
def plan_terms(boost: BoostTask, largest_gradient: float, largest_hessian: float) -> Terms:
    """Each tree has its own scales, with all the bits that a sum over every row has room for."""
    settings, boosting = boost.task.settings, boost.boosting
    gradient_scale = _scale(largest_gradient, 61 - boosting.count_bits)
    hessian_bits = 62 - 2 * boosting.count_bits
    hessian_scale, is_coarse = _scale(largest_hessian, hessian_bits), hessian_bits <= _COARSE_BITS
    l2 = min(multiply(boosting.l2, hessian_scale), 1e100)
    return Terms(
        gradient_scale,
        hessian_scale,
        multiply(boosting.l1, gradient_scale),
        l2,
        max(multiply(boosting.min_hessian, hessian_scale), _LEAST_UNITS if is_coarse else 0.0) + l2,
        settings.min_gain * gradient_scale / hessian_scale * gradient_scale,
        boosting.max_step * gradient_scale / hessian_scale,
        settings.min_rows_leaf,
        boosting.count_bits,
        boosting.is_monotonic,
        is_coarse,
    )


@inlined
def value_unit(boost: BoostTask, terms: Terms) -> float:
    """What a leaf adds to a raw score for each unit of its bud's value."""
    return boost.boosting.learning_rate * terms.hessian_scale / terms.gradient_scale


@inlined
def weighted(boosting: Boosting, derivatives: Pair, weight: Numbers) -> Pair:
    gradient, hessian = derivatives
    return multiply(gradient, weight), weight if boosting.first_order else multiply(hessian, weight)


@inlined
def number_of(scores: Scores, row: int) -> int:
    """In the whole table, of which a cluster's worker has only some rows."""
    return scores.row_numbers[row] if scores.row_numbers.size else row


@inlined
def quantise_pair(terms: Terms, derivatives: Pair, number: Numbers) -> Pair:
    """Of the row with that number. No leaf's sum of hessians can be 0."""
    gradient = multiply(derivatives[0], terms.gradient_scale)
    exact = multiply(derivatives[1], terms.hessian_scale)
    if terms.is_coarse:
        hessian = truncate(exact + multiply(to_float((number * _GOLDEN) & 0xFFFFFFFF), 2.0**-32))
    else:
        hessian = truncate(max(exact + 0.5, 1.0))
    return truncate(gradient + select(gradient < 0.0, -0.5, 0.5)), (hessian << terms.count_bits) | 1


@inlined
def is_sampled(boost: BoostTask, scores: Scores, round_: int, row: int) -> bool:
    seed = bootstrap_seed(boost.task.sampling, round_)
    return draw_fraction(seed, number_of(scores, row)) < boost.boosting.subsample


@inlined
def rows_in(terms: Terms, hessian: Numbers) -> Numbers:
    return hessian & ((1 << terms.count_bits) - 1)


@inlined
def _regularised(terms: Terms, gradient: Numbers, hessian: Numbers) -> Pair:
    real = signed_to_float(gradient)
    shrunk = real - min(max(real, -terms.l1), terms.l1) if terms.l1 else real
    return shrunk, to_float(hessian >> terms.count_bits) + terms.l2


@inlined
def _step(sums: Pair, lower: float, upper: float) -> Numbers:
    return min(max((0.0 - sums[0]) / sums[1], lower), upper)


@inlined
def _worth_at(sums: Pair, value: Numbers) -> Numbers:
    """Twice the decrease in loss when a leaf takes this value."""
    return 0.0 - multiply(value, multiply(sums[0], 2.0) + multiply(sums[1], value))


@inlined
def bud_value(terms: Terms, bud: Record) -> float:
    gradient, hessian = _regularised(terms, bud.gradient, bud.hessian)
    step = _step((gradient, max(hessian, 1.0)), -terms.max_step, terms.max_step)
    return min(max(step, bud.lower), bud.upper)


@inlined
def whole_of(terms: Terms, bud: Record) -> Whole:
    sums = _regularised(terms, bud.gradient, bud.hessian)
    worth = _worth_at(sums, _step(sums, bud.lower, bud.upper))
    least_gain = max(multiply(math.fabs(worth), _NOISE), terms.min_gain)
    return Whole(bud.gradient, bud.hessian, worth, least_gain, bud.lower, bud.upper)


@inlined
def cut_key(terms: Terms, whole: Whole, direction: Numbers, left: Pair, tag: Numbers) -> Numbers:
    right_hessian = whole.hessian - left[1]
    allowed = min(rows_in(terms, left[1]), rows_in(terms, right_hessian)) >= terms.min_rows
    a = _regularised(terms, left[0], left[1])
    b = _regularised(terms, whole.gradient - left[0], right_hessian)
    allowed = allowed & (min(a[1], b[1]) >= terms.min_hessian)
    if terms.is_monotonic:
        first, second = _step(a, whole.lower, whole.upper), _step(b, whole.lower, whole.upper)
        allowed = allowed & ((first - second) * direction <= 0.0)
        worth = _worth_at(a, first) + _worth_at(b, second)
    else:
        worth = (multiply(a[0] * a[0], b[1]) + multiply(b[0] * b[0], a[1])) / (a[1] * b[1])
    gain = worth - whole.worth
    return key_of(narrow(gain), tag, allowed & (gain > whole.least_gain))
