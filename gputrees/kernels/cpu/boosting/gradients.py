"""What a tree starts from: the gradients of its sampled rows, eight rows at a time."""

from numba import uint64

from gputrees.kernels.cpu.boosting.packing import Packing, hessian_shift
from gputrees.kernels.cpu.simd import vector
from gputrees.kernels.cpu.simd.vector import WIDTH
from gputrees.kernels.jit.decorators import inline_function, noinline_function
from gputrees.kernels.layout.arrays import Float64Array, Int64Array, RowIndices
from gputrees.kernels.layout.boosting import (
    CUSTOM,
    GRADIENT,
    HESSIAN,
    SOFTMAX,
    BoostingContext,
    GradientSums,
    LossInputs,
    NewtonParams,
)
from gputrees.kernels.rules.boosting.gain import (
    Pair,
    QuantizedParams,
    is_sampled,
    quantize_pair,
    weighted,
)
from gputrees.kernels.rules.boosting.losses import LossRow, derivatives, output_of
from gputrees.kernels.rules.primitives import ScalarOrVector, select


@inline_function
def load_padded(array: Float64Array, start: int) -> ScalarOrVector:
    """Eight elements, with 0 for those past the end."""
    if start + WIDTH <= array.size:
        return vector.load(array, start)
    return vector.load_some(array, start, array.size - start)


@inline_function
def rows_at(loss: int, scores: LossInputs, column: int, start: int) -> LossRow:
    """What the losses of eight rows depend on, in one output column."""
    log_sum_exp = (
        vector.load(scores.log_sum_exp, start) if loss == SOFTMAX else vector.broadcast(0.0)
    )
    targets = scores.targets[output_of(scores, column)]
    return LossRow(load_padded(targets, start), load_padded(scores.raw[column], start), log_sum_exp)


@inline_function
def weights_at(scores: LossInputs, start: int) -> ScalarOrVector:
    """The weights of eight rows, with 0 for those past the end."""
    if scores.weights.size:
        return load_padded(scores.weights, start)
    return select(vector.iota() < scores.n_rows - start, 1.0, 0.0)


@inline_function
def derivatives_at(loss: int, scores: LossInputs, column: int, start: int) -> Pair:
    """The gradients and hessians of eight rows, without their weights."""
    if loss == CUSTOM:
        return load_padded(scores.custom[GRADIENT, column], start), load_padded(
            scores.custom[HESSIAN, column], start
        )
    return derivatives(loss, scores.parameter[column], column, rows_at(loss, scores, column, start))


@noinline_function
def compute_gradients(
    newton: NewtonParams, scores: LossInputs, column: int, rows: range, out: Float64Array
) -> Pair:
    """Return the largest magnitudes of the weighted gradients and hessians of an output column.

    From `out[2 * row]` on, it writes eight gradients and then their eight hessians, and so on.
    """
    largest_gradients = largest_hessians = vector.broadcast(0.0)
    for start in range(rows.start, rows.stop, WIDTH):
        unweighted = derivatives_at(newton.loss, scores, column, start)
        gradients, hessians = weighted(newton, unweighted, weights_at(scores, start))
        vector.store(out, 2 * start, gradients)
        vector.store(out, 2 * start + WIDTH, hessians)
        largest_gradients = max(largest_gradients, max(gradients, 0.0 - gradients))
        largest_hessians = max(largest_hessians, hessians)
    return vector.reduce_max(largest_gradients), vector.reduce_max(largest_hessians)


@inline_function
def quantize_gradients(
    quantized: QuantizedParams,
    packing: Packing,
    rows: range,
    computed: Float64Array,
    pairs: Int64Array,
) -> GradientSums:
    """Turn what `compute_gradients` wrote into `pairs[plane, 2 * row]`, which may overwrite it.

    Returns the sums of all the rows.
    """
    gradient_sums = hessian_sums = vector.broadcast(0)
    for start in range(2 * rows.start, 2 * rows.stop, 2 * WIDTH):
        exact = vector.load(computed, start), vector.load(computed, start + WIDTH)
        gradients, hessians = quantize_pair(quantized, exact)
        gradient_sums, hessian_sums = gradient_sums + gradients, hessian_sums + hessians
        if packing.row_planes == 1:
            vector.store_pairs(pairs[0], start, gradients, (hessians << packing.count_bits) | 1)
        else:
            vector.store_pairs(pairs[0], start, gradients, vector.broadcast(1))
            vector.store_pairs(pairs[1], start, vector.broadcast(0), hessians)
    n_rows = rows.stop - rows.start
    n_past_the_end = -n_rows % WIDTH  # these have no gradient, and the least hessian: 1
    hessian = vector.reduce_add(hessian_sums) - n_past_the_end
    return GradientSums(vector.reduce_add(gradient_sums), hessian, n_rows)


@inline_function
def sample_rows(
    boost: BoostingContext,
    scores: LossInputs,
    packing: Packing,
    round_: int,
    rows: range,
    pairs: Int64Array,
    of_all: GradientSums,
    out: RowIndices,
) -> GradientSums:
    """List at the front of `out` the rows that have weight and are in the round's sample; sum them.

    The others go to its back.
    """
    weights, takes_all = scores.weights, boost.newton.subsample == 1
    if takes_all and not weights.size:
        for position in range(of_all.count):
            out[uint64(position)] = rows.start + position
        return of_all
    gradients, hessians, shift = pairs[0], pairs[-1], hessian_shift(packing, packing.row_planes)
    gradient = hessian = count = 0
    for row in range(rows.start, rows.stop):  # with no branch on a row: it would be mispredicted
        is_kept = not weights.size or weights[uint64(row)] > 0
        is_kept &= takes_all or is_sampled(boost, scores, round_, row)
        out[uint64(count)] = out[uint64(out.size - 1 - (row - rows.start - count))] = row
        gradient += gradients[uint64(2 * row)] * is_kept
        hessian += (hessians[uint64(2 * row + 1)] >> shift) * is_kept
        count += is_kept
    return GradientSums(gradient, hessian, count)
