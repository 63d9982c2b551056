"""A cheap upper bound on the gain of a feature's splits, for eight features at a time.

Only a feature whose bound reaches the best gain so far needs the exact search, and that is usually
one or two. The features lie in the lanes of a vector, so running sums need no shuffles, and the
rest is in float32. With sums of gradients G and of hessians H, both sides' L2 included, a split
whose left side has g and h scores

    G**2 / H  +  H * (g - h * G / H)**2 / (h * (H - h))

which has no cancellation but in the one difference. Every rounding is allowed for, so the model is
the same. L1 and monotonic constraints only lower a score, and are left out.
"""

import math
from typing import NamedTuple

from numba import float32

from gputrees.kernels.cpu.boosting.packing import Packing, count_in
from gputrees.kernels.cpu.simd import vector
from gputrees.kernels.cpu.simd.pairs import gather_pairs, shifted_to_float32
from gputrees.kernels.cpu.simd.vector import WIDTH
from gputrees.kernels.jit.decorators import inline_function, noinline_function
from gputrees.kernels.layout.arrays import Float64Array, Histogram, Int64Array
from gputrees.kernels.rules.boosting.gain import ParentStats, QuantizedParams
from gputrees.kernels.rules.primitives import bit_length, power_of_two, select

_SUM_BITS = 30  # of a node's sums, once they are shifted
_FLOAT32_ERROR = 2.0**-21  # of a few operations, relative to their largest number
_FLOAT64_ERROR = 2.0**-45
_MARGIN = 2.0**-10  # (a + b)**2 <= (1 + _MARGIN) * (a**2 + b**2 / _MARGIN)
_MOST_HESSIAN = 2.0**60  # a product of two must fit a float32


class BoundScales(NamedTuple):
    """What the bounds of one node share. The floats are in the units of the shifted sums."""

    gradient_shift: int
    word_shift: int
    l2: float
    hessian: float  # H, less its error
    min_hessian: float  # less the same error
    mean_gradient: float  # G / H
    squared_error: float  # of g - h * G / H, over _MARGIN
    factor: float  # these two make a gain of the greatest quotient
    offset: float


@inline_function
def bound_scales(
    quantized: QuantizedParams, packing: Packing, gradient_bits: int, parent: ParentStats
) -> BoundScales:
    """The scales for a node whose rows' gradients have at most `gradient_bits`."""
    gradient_shift = max(bit_length(parent.count) + gradient_bits - _SUM_BITS, 0)
    hessian_shift = max(bit_length(parent.hessian) - _SUM_BITS, 0)
    gradient_unit, hessian_unit = power_of_two(gradient_shift), power_of_two(hessian_shift)
    l2, gradient = quantized.l2 / hessian_unit, parent.gradient / gradient_unit
    hessian = parent.hessian / hessian_unit + 2 * l2
    mean_gradient, score_unit = gradient / hessian, gradient_unit * gradient_unit / hessian_unit
    # A shift takes less than 1 off each sum.
    hessian_error = 1 + hessian * _FLOAT32_ERROR
    error = 1 + math.fabs(mean_gradient) + math.fabs(gradient) * _FLOAT32_ERROR
    offset = gradient * mean_gradient * score_unit * (1 + _FLOAT64_ERROR) - parent.score
    offset += math.fabs(offset) * _FLOAT32_ERROR  # a split key rounds its gain
    return BoundScales(
        gradient_shift,
        hessian_shift + packing.count_bits,
        l2,
        hessian - hessian_error,
        quantized.min_hessian / hessian_unit - 2 * hessian_error,
        mean_gradient,
        error * error / _MARGIN,
        hessian * score_unit * (1 + 2 * _MARGIN),
        offset if hessian < _MOST_HESSIAN else math.inf,
    )


@noinline_function
def bound_gains(
    scales: BoundScales,
    packing: Packing,
    counts: tuple[int, int],
    pairs: Histogram,
    starts: Int64Array,
    n_bins: Int64Array,
    out: Float64Array,
) -> None:
    """Write to `out[lane]` a bound for the feature whose bins start at `pairs[starts[lane]]`.

    `counts` are the least rows of a leaf, and the rows of the node. As many pairs are read for
    every feature as the longest has; whatever follows its own `n_bins[lane]` is ignored.
    """
    (min_rows, n_rows), zero = counts, float32(0)
    missing_gradients, missing_words = gather_pairs(pairs, starts, 0)
    best, lengths = vector.broadcast(zero), vector.load(n_bins, 0)
    for missing_right in range(2 if vector.bitmask(missing_words != 0) else 1):
        # Missing values have the first bin. To send them right, start from minus their sums.
        gradients = 0 - (missing_gradients & -missing_right)
        words = 0 - (missing_words & -missing_right)
        n_right = max(count_in(packing, 0 - words) + 1, min_rows)
        most_left, n_left = shifted_to_float32(n_rows - n_right, 0), vector.broadcast(zero)
        for offset in range(0, 2 * vector.reduce_max(lengths), 2):
            bin_gradients, bin_words = gather_pairs(pairs, starts, offset)
            gradients, words = gradients + bin_gradients, words + bin_words
            n_left = max(n_left, shifted_to_float32(count_in(packing, words), 0))
            left = shifted_to_float32(words, scales.word_shift) + scales.l2
            right = scales.hessian - left
            excess = (
                shifted_to_float32(gradients, scales.gradient_shift) - left * scales.mean_gradient
            )
            quotient = (excess * excess + scales.squared_error) / max(left * right, zero)
            allowed = (n_left >= min_rows) & (n_left <= most_left)
            allowed = allowed & (min(left, right) >= scales.min_hessian)
            best = max(select(allowed, quotient, zero), best)
        lengths = select(missing_words != 0, lengths, 0)
    for lane in range(WIDTH):
        out[lane] = vector.at(best, lane) * scales.factor + scales.offset
