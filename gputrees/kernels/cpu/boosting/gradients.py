"""Losses and their derivatives over a range of rows, eight at a time."""

import numpy as np

from gputrees.kernels.cpu.simd import vector
from gputrees.kernels.cpu.simd.vector import WIDTH
from gputrees.kernels.host.threads import Workers
from gputrees.kernels.jit.decorators import cpu_kernel, inline_function, noinline_function
from gputrees.kernels.layout.arrays import Array, ceil_div
from gputrees.kernels.layout.boosting import (
    CUSTOM,
    LOSS_BLOCK,
    LOSS_LANES,
    SOFTMAX,
    BoostingContext,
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
from gputrees.kernels.rules.boosting.losses import Row, derivatives, log, loss_of
from gputrees.kernels.rules.primitives import ScalarOrVector, exp, multiply_unfused, select


class CpuLosses:
    """The part of the `Booster` and `Shard` protocols that needs no codes."""

    def __init__(self, boost: BoostingContext, scores: LossInputs, workers: Workers) -> None:
        self._boost, self._scores, self._workers = without_rows(boost), scores, workers

    def normalize(self, scores: LossInputs) -> None:
        if self._boost.boosting.loss == SOFTMAX:
            n_blocks = ceil_div(len(scores.targets), LOSS_BLOCK)
            self._workers.over_slices(
                lambda part: normalize(scores, part.start, part.stop),
                n_blocks,
                scores.raw.size // 2,
                each=1,
            )

    def derivatives(self, number: int) -> Array:
        out = np.empty((3, len(self._scores.targets) + WIDTH))
        write_derivatives(self._boost, self._scores, number, out)
        return out[:, :-WIDTH]

    def partial_losses(self, scores: LossInputs) -> Array:
        self.normalize(scores)
        out = np.empty((ceil_div(len(scores.targets), LOSS_BLOCK), LOSS_LANES))
        self._workers.over_slices(
            lambda part: sum_losses(self._boost.boosting.loss, scores, part.start, part.stop, out),
            len(out),
            scores.raw.size // 2,
            each=1,
        )
        return out


@inline_function
def _load(array: Array, start: int) -> ScalarOrVector:
    return vector.load_some(array, start, array.size - start)


@inline_function
def _rows_at(loss: int, scores: LossInputs, tree: int, start: int) -> Row:
    log_sum_exp = (
        vector.load(scores.log_sum_exp, start) if loss == SOFTMAX else vector.broadcast(0.0)
    )
    return _load(scores.targets, start), _load(scores.raw[tree], start), log_sum_exp


@inline_function
def _weights_at(scores: LossInputs, start: int) -> ScalarOrVector:
    if scores.weights.size:
        return _load(scores.weights, start)
    return select(vector.iota() < scores.targets.size - start, 1.0, 0.0)


@inline_function
def _derivatives_at(loss: int, scores: LossInputs, tree: int, start: int) -> Pair:
    if loss == CUSTOM:
        return _load(scores.given[0, tree], start), _load(scores.given[1, tree], start)
    return derivatives(loss, scores.parameter[0], tree, _rows_at(loss, scores, tree, start))


@noinline_function
def max_abs_gradients(
    boosting: NewtonParams, scores: LossInputs, tree: int, rows: range, out: Array
) -> Pair:
    """Write the weighted derivatives as pairs of float64; return the largest of either kind."""
    steepest = sharpest = vector.broadcast(0.0)
    for start in range(rows.start, rows.stop, WIDTH):
        own = _derivatives_at(boosting.loss, scores, tree, start)
        gradients, hessians = weighted(boosting, own, _weights_at(scores, start))
        vector.store(out, 2 * start, gradients)
        vector.store(out, 2 * start + WIDTH, hessians)
        steepest, sharpest = max(steepest, max(gradients, 0.0 - gradients)), max(sharpest, hessians)
    return vector.reduce_max(steepest), vector.reduce_max(sharpest)


@inline_function
def quantize_gradients(
    quantized: QuantizedParams, scores: LossInputs, rows: range, slopes: Array, pairs: Array
) -> None:
    """`slopes` and `pairs` are the same memory."""
    for start in range(rows.start, rows.stop, WIDTH):
        numbers = start + vector.iota()
        if quantized.dither_hessians and scores.row_numbers.size:
            numbers = vector.gather(scores.row_numbers, 0, min(numbers, rows.stop - 1))
        own = vector.load(slopes, 2 * start), vector.load(slopes, 2 * start + WIDTH)
        gradients, hessians = quantize_pair(quantized, own, numbers)
        vector.store_pairs(pairs, 2 * start, gradients, hessians)


@cpu_kernel
def write_derivatives(boost: BoostingContext, scores: LossInputs, number: int, out: Array) -> None:
    """`out` is padded to whole vectors."""
    boosting = boost.boosting
    round_, tree = divmod(number, boosting.n_trees)
    for start in range(0, scores.targets.size, WIDTH):
        gradients, hessians = _derivatives_at(boosting.loss, scores, tree, start)
        weights = _weights_at(scores, start)
        vector.store(out[0], start, multiply_unfused(gradients, weights))
        vector.store(out[1], start, multiply_unfused(hessians, weights))
        vector.store(out[2], start, weights)
    for row in range(scores.targets.size if boosting.subsample < 1 else 0):
        out[2, row] *= is_sampled(boost, scores, round_, row)


@cpu_kernel
def normalize(scores: LossInputs, first_block: int, stop_block: int) -> None:
    raw = scores.raw
    for start in range(first_block * LOSS_BLOCK, min(stop_block * LOSS_BLOCK, raw.shape[1]), WIDTH):
        top, total = _load(raw[0], start), vector.broadcast(0.0)
        for tree in range(1, len(raw)):
            top = max(top, _load(raw[tree], start))
        for tree in range(len(raw)):
            total += exp(_load(raw[tree], start) - top)
        vector.store(scores.log_sum_exp, start, top + log(total))


@cpu_kernel
def sum_losses(
    loss: int, scores: LossInputs, first_block: int, stop_block: int, out: Array
) -> None:
    for block in range(first_block, stop_block):
        total, stop = vector.broadcast(0.0), min((block + 1) * LOSS_BLOCK, scores.targets.size)
        for tree in range(len(scores.raw)):
            for start in range(block * LOSS_BLOCK, stop, WIDTH):
                losses = loss_of(
                    loss, scores.parameter[0], tree, _rows_at(loss, scores, tree, start)
                )
                total += multiply_unfused(losses, _weights_at(scores, start))
        vector.store(out[block], 0, total)
