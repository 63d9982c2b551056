"""Losses and their derivatives over a range of rows, eight at a time."""

import numpy as np

from gputrees.kernels.cpu.simd import vector
from gputrees.kernels.cpu.simd.vector import WIDTH
from gputrees.kernels.host.threads import Workers
from gputrees.kernels.jit.decorators import cpu_kernel, inlined, separate
from gputrees.kernels.layout.arrays import Array, divide_up
from gputrees.kernels.layout.boosting import (
    GIVEN,
    LOSS_BLOCK,
    LOSS_LANES,
    SOFTMAX,
    Boosting,
    BoostTask,
    Scores,
    without_rows,
)
from gputrees.kernels.rules.boosting.gain import Pair, Terms, is_sampled, quantise_pair, weighted
from gputrees.kernels.rules.boosting.losses import Row, derivatives, log, loss_of
from gputrees.kernels.rules.primitives import Numbers, exp, multiply, select


class CpuLosses:
    """The part of the `Booster` and `Shard` protocols that needs no codes."""

    def __init__(self, boost: BoostTask, scores: Scores, workers: Workers) -> None:
        self._boost, self._scores, self._workers = without_rows(boost), scores, workers

    def normalise(self, scores: Scores) -> None:
        if self._boost.boosting.loss == SOFTMAX:
            n_blocks = divide_up(len(scores.targets), LOSS_BLOCK)
            self._workers.over_slices(
                lambda part: normalise(scores, part.start, part.stop),
                n_blocks,
                scores.raw.size // 2,
                each=1,
            )

    def derivatives(self, number: int) -> Array:
        out = np.empty((3, len(self._scores.targets) + WIDTH))
        write_derivatives(self._boost, self._scores, number, out)
        return out[:, :-WIDTH]

    def partial_losses(self, scores: Scores) -> Array:
        self.normalise(scores)
        out = np.empty((divide_up(len(scores.targets), LOSS_BLOCK), LOSS_LANES))
        self._workers.over_slices(
            lambda part: sum_losses(self._boost.boosting.loss, scores, part.start, part.stop, out),
            len(out),
            scores.raw.size // 2,
            each=1,
        )
        return out


@inlined
def _load(array: Array, start: int) -> Numbers:
    return vector.load_some(array, start, array.size - start)


@inlined
def _rows_at(loss: int, scores: Scores, tree: int, start: int) -> Row:
    normalisers = vector.load(scores.normalisers, start) if loss == SOFTMAX else vector.repeat(0.0)
    return _load(scores.targets, start), _load(scores.raw[tree], start), normalisers


@inlined
def _weights_at(scores: Scores, start: int) -> Numbers:
    if scores.weights.size:
        return _load(scores.weights, start)
    return select(vector.numbers() < scores.targets.size - start, 1.0, 0.0)


@inlined
def _derivatives_at(loss: int, scores: Scores, tree: int, start: int) -> Pair:
    if loss == GIVEN:
        return _load(scores.given[0, tree], start), _load(scores.given[1, tree], start)
    return derivatives(loss, scores.parameter[0], tree, _rows_at(loss, scores, tree, start))


@separate
def measure_slopes(boosting: Boosting, scores: Scores, tree: int, rows: range, out: Array) -> Pair:
    """Write the weighted derivatives as pairs of float64; return the largest of either kind."""
    steepest = sharpest = vector.repeat(0.0)
    for start in range(rows.start, rows.stop, WIDTH):
        own = _derivatives_at(boosting.loss, scores, tree, start)
        gradients, hessians = weighted(boosting, own, _weights_at(scores, start))
        vector.store(out, 2 * start, gradients)
        vector.store(out, 2 * start + WIDTH, hessians)
        steepest, sharpest = max(steepest, max(gradients, 0.0 - gradients)), max(sharpest, hessians)
    return vector.greatest(steepest), vector.greatest(sharpest)


@inlined
def quantise_slopes(terms: Terms, scores: Scores, rows: range, slopes: Array, pairs: Array) -> None:
    """`slopes` and `pairs` are the same memory."""
    for start in range(rows.start, rows.stop, WIDTH):
        numbers = start + vector.numbers()
        if terms.is_coarse and scores.row_numbers.size:
            numbers = vector.gather(scores.row_numbers, 0, min(numbers, rows.stop - 1))
        own = vector.load(slopes, 2 * start), vector.load(slopes, 2 * start + WIDTH)
        gradients, hessians = quantise_pair(terms, own, numbers)
        vector.store_pairs(pairs, 2 * start, gradients, hessians)


@cpu_kernel
def write_derivatives(boost: BoostTask, scores: Scores, number: int, out: Array) -> None:
    """`out` is padded to whole vectors."""
    boosting = boost.boosting
    round_, tree = divmod(number, boosting.n_trees)
    for start in range(0, scores.targets.size, WIDTH):
        gradients, hessians = _derivatives_at(boosting.loss, scores, tree, start)
        weights = _weights_at(scores, start)
        vector.store(out[0], start, multiply(gradients, weights))
        vector.store(out[1], start, multiply(hessians, weights))
        vector.store(out[2], start, weights)
    for row in range(scores.targets.size if boosting.subsample < 1 else 0):
        out[2, row] *= is_sampled(boost, scores, round_, row)


@cpu_kernel
def normalise(scores: Scores, first_block: int, stop_block: int) -> None:
    raw = scores.raw
    for start in range(first_block * LOSS_BLOCK, min(stop_block * LOSS_BLOCK, raw.shape[1]), WIDTH):
        top, total = _load(raw[0], start), vector.repeat(0.0)
        for tree in range(1, len(raw)):
            top = max(top, _load(raw[tree], start))
        for tree in range(len(raw)):
            total += exp(_load(raw[tree], start) - top)
        vector.store(scores.normalisers, start, top + log(total))


@cpu_kernel
def sum_losses(loss: int, scores: Scores, first_block: int, stop_block: int, out: Array) -> None:
    for block in range(first_block, stop_block):
        total, stop = vector.repeat(0.0), min((block + 1) * LOSS_BLOCK, scores.targets.size)
        for tree in range(len(scores.raw)):
            for start in range(block * LOSS_BLOCK, stop, WIDTH):
                losses = loss_of(
                    loss, scores.parameter[0], tree, _rows_at(loss, scores, tree, start)
                )
                total += multiply(losses, _weights_at(scores, start))
        vector.store(out[block], 0, total)
