"""Losses and their derivatives over a range of rows, eight at a time."""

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
        return self._score(scores, np.empty((0, 0)), new_loss_sums(1, scores))[0]

    def losses_after_adding(self, scores: LossInputs, leaves: Float64Array) -> Float64Array:
        """Add `leaves[row, tree]` to the scores, and give `partial_losses` after each round."""
        return self._score(
            scores, leaves, new_loss_sums(leaves.shape[1] // len(scores.raw), scores)
        )

    def update_log_sum_exp(self, scores: LossInputs) -> None:
        """From the present raw scores, if the loss is a softmax."""
        if self._boost.newton.loss == SOFTMAX:
            self._score(scores, np.empty((0, 0)), new_loss_sums(0, scores))

    def _score(self, scores: LossInputs, leaves: Float64Array, out: Float64Array) -> Float64Array:
        loss = self._boost.newton.loss
        self._workers.over_slices(
            lambda blocks: _score_blocks(loss, scores, blocks.start, blocks.stop, leaves, out),
            out.shape[1],
            max(scores.raw.size, leaves.size) // 2,
            each=1,
        )
        return out


def new_loss_sums(n_rounds: int, scores: LossInputs) -> Float64Array:
    """Room for partial losses, as [round, block of rows, lane]."""
    return np.empty((n_rounds, ceil_div(scores.n_rows, LOSS_BLOCK), LOSS_LANES))


@inline_function
def _load(array: Float64Array, start: int) -> ScalarOrVector:
    """Eight elements, with 0 for those past the end."""
    if start + WIDTH <= array.size:
        return vector.load(array, start)
    return vector.load_some(array, start, array.size - start)


@inline_function
def _rows_at(loss: int, scores: LossInputs, column: int, start: int) -> Row:
    log_sum_exp = (
        vector.load(scores.log_sum_exp, start) if loss == SOFTMAX else vector.broadcast(0.0)
    )
    targets = scores.targets[output_of(scores, column)]
    return _load(targets, start), _load(scores.raw[column], start), log_sum_exp


@inline_function
def weights_at(scores: LossInputs, start: int) -> ScalarOrVector:
    """Of eight rows, with 0 for those past the end."""
    if scores.weights.size:
        return _load(scores.weights, start)
    return select(vector.iota() < scores.n_rows - start, 1.0, 0.0)


@inline_function
def derivatives_at(loss: int, scores: LossInputs, column: int, start: int) -> Pair:
    """The gradients and hessians of eight rows, without their weights."""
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


@cpu_kernel
def _write_derivatives(
    boost: BoostingContext, scores: LossInputs, number: int, out: Float64Array
) -> None:
    """Write `out[gradient, hessian or weight, row]`, which is padded to whole vectors."""
    newton = boost.newton
    round_, column = divmod(number, newton.n_trees)
    for start in range(0, scores.n_rows, WIDTH):
        gradients, hessians = derivatives_at(newton.loss, scores, column, start)
        weights = weights_at(scores, start)
        vector.store(out[0], start, multiply_unfused(gradients, weights))
        vector.store(out[1], start, multiply_unfused(hessians, weights))
        vector.store(out[2], start, weights)
    if newton.subsample < 1:
        for row in range(scores.n_rows):
            out[2, row] = select(is_sampled(boost, scores, round_, row), out[2, row], 0.0)


@cpu_kernel
def _score_blocks(
    loss: int,
    scores: LossInputs,
    first_block: int,
    stop_block: int,
    leaves: Float64Array,
    out: Float64Array,
) -> None:
    """`score_block` after each round of `leaves[row, tree]` is added; once, if that is empty."""
    n_columns = len(scores.raw)
    for block in range(first_block, stop_block):
        rows = range(block * LOSS_BLOCK, min((block + 1) * LOSS_BLOCK, len(leaves)))
        for round_ in range(max(len(out), 1)):
            for row in rows:
                for column in range(n_columns):
                    scores.raw[column, row] += leaves[row, round_ * n_columns + column]
            score_block(loss, scores, block, round_, out)


@noinline_function
def score_block(loss: int, scores: LossInputs, block: int, round_: int, out: Float64Array) -> None:
    """Bring a block's `log_sum_exp` up to date. If `out` has the round, write its partial losses.

    `out[round, block, lane]` is the weighted loss of every eighth row of a block.
    """
    starts = range(block * LOSS_BLOCK, min((block + 1) * LOSS_BLOCK, scores.n_rows), WIDTH)
    if loss == SOFTMAX:
        for start in starts:
            vector.store(scores.log_sum_exp, start, _log_sum_exp_at(scores.raw, start))
    if 0 <= round_ < len(out):
        total = vector.broadcast(0.0)
        for column in range(len(scores.raw)):
            for start in starts:
                rows = _rows_at(loss, scores, column, start)
                losses = loss_of(loss, scores.parameter[column], column, rows)
                losses = multiply_unfused(losses, scores.column_factors[column])
                total += multiply_unfused(losses, weights_at(scores, start))
        vector.store(out[round_, block], 0, total)


@inline_function
def _log_sum_exp_at(raw: Float64Array, start: int) -> ScalarOrVector:
    top, total = _load(raw[0], start), vector.broadcast(0.0)
    for column in range(1, len(raw)):
        top = max(top, _load(raw[column], start))
    for column in range(len(raw)):
        total += exp(_load(raw[column], start) - top)
    return top + log(total)
