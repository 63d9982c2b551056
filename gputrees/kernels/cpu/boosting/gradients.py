"""Losses and their derivatives over a range of rows, eight at a time."""

from collections.abc import Callable

import numpy as np
from numba import uint64

from gputrees.kernels.cpu.boosting.packing import Packing, hessian_shift
from gputrees.kernels.cpu.simd import vector
from gputrees.kernels.cpu.simd.vector import WIDTH
from gputrees.kernels.host.threads import Workers
from gputrees.kernels.jit.decorators import cpu_kernel, inline_function, noinline_function
from gputrees.kernels.layout.arrays import Float64Array, Int64Array, RowIndices, ceil_div
from gputrees.kernels.layout.boosting import (
    CUSTOM,
    LOSS_BLOCK,
    LOSS_LANES,
    SOFTMAX,
    BoostingContext,
    GradientSums,
    LossInputs,
    NewtonParams,
    without_rows,
)
from gputrees.kernels.rules.boosting.gain import (
    Pair,
    QuantizedParams,
    is_sampled,
    quantize_pair,
    weighted,
)
from gputrees.kernels.rules.boosting.losses import Row, derivatives, log, loss_of, output_of
from gputrees.kernels.rules.primitives import ScalarOrVector, exp, multiply_unfused, select


class CpuLosses:
    """The `Losses` protocol: the part of a builder or a shard that needs no bins."""

    def __init__(self, boost: BoostingContext, scores: LossInputs, workers: Workers) -> None:
        self._boost, self._scores, self._workers = without_rows(boost), scores, workers

    def derivatives(self, number: int) -> Float64Array:
        """[weighted gradient, weighted hessian or weight, row] of a tree of the present round."""
        out = np.empty((3, self._scores.n_rows + WIDTH))
        _write_derivatives(self._boost, self._scores, number, out)
        return out[:, :-WIDTH]

    def partial_losses(self, scores: LossInputs) -> Float64Array:
        """[block of rows, lane]: weighted sums that add up to the loss."""
        self._update_log_sum_exp(scores)
        out = np.empty((ceil_div(scores.n_rows, LOSS_BLOCK), LOSS_LANES))
        self._over_blocks(scores, _sum_losses, self._boost.newton.loss, out)
        return out

    def _update_log_sum_exp(self, scores: LossInputs) -> None:
        if self._boost.newton.loss == SOFTMAX:
            self._over_blocks(scores, _write_log_sum_exp)

    def _over_blocks(self, scores: LossInputs, kernel: Callable[..., None], *rest: object) -> None:
        self._workers.over_slices(
            lambda blocks: kernel(scores, blocks.start, blocks.stop, *rest),
            ceil_div(scores.n_rows, LOSS_BLOCK),
            scores.raw.size // 2,
            each=1,
        )


@inline_function
def _load(array: Float64Array, start: int) -> ScalarOrVector:
    """Eight elements, with 0 for those past the end."""
    return vector.load_some(array, start, array.size - start)


@inline_function
def _rows_at(loss: int, scores: LossInputs, column: int, start: int) -> Row:
    log_sum_exp = (
        vector.load(scores.log_sum_exp, start) if loss == SOFTMAX else vector.broadcast(0.0)
    )
    targets = scores.targets[output_of(scores, column)]
    return _load(targets, start), _load(scores.raw[column], start), log_sum_exp


@inline_function
def _weights_at(scores: LossInputs, start: int) -> ScalarOrVector:
    if scores.weights.size:
        return _load(scores.weights, start)
    return select(vector.iota() < scores.n_rows - start, 1.0, 0.0)


@inline_function
def _derivatives_at(loss: int, scores: LossInputs, column: int, start: int) -> Pair:
    if loss == CUSTOM:
        return _load(scores.custom[0, column], start), _load(scores.custom[1, column], start)
    return derivatives(
        loss, scores.parameter[column], column, _rows_at(loss, scores, column, start)
    )


@noinline_function
def compute_gradients(
    newton: NewtonParams, scores: LossInputs, column: int, rows: range, out: Float64Array
) -> Pair:
    """Return the largest magnitudes of the weighted gradients and hessians of an output column.

    From `out[2 * row]` on, it writes eight gradients and then their eight hessians, and so on.
    """
    largest_gradients = largest_hessians = vector.broadcast(0.0)
    for start in range(rows.start, rows.stop, WIDTH):
        unweighted = _derivatives_at(newton.loss, scores, column, start)
        gradients, hessians = weighted(newton, unweighted, _weights_at(scores, start))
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
) -> None:
    """Turn what `compute_gradients` wrote into `pairs[plane, 2 * row]`, which may overwrite it."""
    for start in range(2 * rows.start, 2 * rows.stop, 2 * WIDTH):
        exact = vector.load(computed, start), vector.load(computed, start + WIDTH)
        gradients, hessians = quantize_pair(quantized, exact)
        if packing.row_planes == 1:
            vector.store_pairs(pairs[0], start, gradients, (hessians << packing.count_bits) | 1)
        else:
            vector.store_pairs(pairs[0], start, gradients, vector.broadcast(1))
            vector.store_pairs(pairs[1], start, vector.broadcast(0), hessians)


@inline_function
def sample_rows(
    boost: BoostingContext,
    scores: LossInputs,
    packing: Packing,
    round_: int,
    rows: range,
    pairs: Int64Array,
    out: RowIndices,
) -> GradientSums:
    """List in `out` those of `rows` that have weight and are in the round's sample; sum them."""
    weights, takes_all = scores.weights, boost.newton.subsample == 1
    gradients, hessians, shift = pairs[0], pairs[-1], hessian_shift(packing, packing.row_planes)
    gradient = hessian = count = 0
    if takes_all and not weights.size:
        for row in range(rows.start, rows.stop):
            out[uint64(row - rows.start)] = row
        gradient_sums = hessian_sums = vector.broadcast(0)
        for start in range(rows.start, rows.stop, WIDTH):  # rows past the end have no gradient
            gradient_sums += vector.load_pairs(gradients, 2 * start)[0]
            words = vector.load_pairs(hessians, 2 * start)[1]
            hessian_sums += select(vector.iota() < rows.stop - start, words >> shift, 0)
        gradient, hessian = vector.reduce_add(gradient_sums), vector.reduce_add(hessian_sums)
        return GradientSums(gradient, hessian, rows.stop - rows.start)
    for row in range(rows.start, rows.stop):  # with no branch on a row: it would be mispredicted
        is_kept = not weights.size or weights[uint64(row)] > 0
        is_kept &= takes_all or is_sampled(boost, scores, round_, row)
        out[uint64(count)] = row
        gradient += gradients[uint64(2 * row)] * is_kept
        hessian += (hessians[uint64(2 * row + 1)] >> shift) * is_kept
        count += is_kept
    return GradientSums(gradient, hessian, count)


@cpu_kernel
def _write_derivatives(
    boost: BoostingContext, scores: LossInputs, number: int, out: Float64Array
) -> None:
    """Write `out[gradient, hessian or weight, row]`, which is padded to whole vectors."""
    newton = boost.newton
    round_, column = divmod(number, newton.n_trees)
    for start in range(0, scores.n_rows, WIDTH):
        gradients, hessians = _derivatives_at(newton.loss, scores, column, start)
        weights = _weights_at(scores, start)
        vector.store(out[0], start, multiply_unfused(gradients, weights))
        vector.store(out[1], start, multiply_unfused(hessians, weights))
        vector.store(out[2], start, weights)
    if newton.subsample < 1:
        for row in range(scores.n_rows):
            out[2, row] = select(is_sampled(boost, scores, round_, row), out[2, row], 0.0)


@cpu_kernel
def _write_log_sum_exp(scores: LossInputs, first_block: int, stop_block: int) -> None:
    """Set `scores.log_sum_exp[row]` from `scores.raw[:, row]`, for some blocks of rows."""
    raw = scores.raw
    for start in range(first_block * LOSS_BLOCK, min(stop_block * LOSS_BLOCK, raw.shape[1]), WIDTH):
        top, total = _load(raw[0], start), vector.broadcast(0.0)
        for column in range(1, len(raw)):
            top = max(top, _load(raw[column], start))
        for column in range(len(raw)):
            total += exp(_load(raw[column], start) - top)
        vector.store(scores.log_sum_exp, start, top + log(total))


@cpu_kernel
def _sum_losses(
    scores: LossInputs, first_block: int, stop_block: int, loss: int, out: Float64Array
) -> None:
    """Write `out[block, lane]`: the weighted loss of every eighth row of a block."""
    for block in range(first_block, stop_block):
        total, stop = vector.broadcast(0.0), min((block + 1) * LOSS_BLOCK, scores.n_rows)
        for column in range(len(scores.raw)):
            for start in range(block * LOSS_BLOCK, stop, WIDTH):
                rows = _rows_at(loss, scores, column, start)
                losses = loss_of(loss, scores.parameter[column], column, rows)
                total += multiply_unfused(losses, _weights_at(scores, start))
        vector.store(out[block], 0, total)
