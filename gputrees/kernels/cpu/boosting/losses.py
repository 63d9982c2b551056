"""The CPU's `Losses`: passes over the rows that sum their losses or write their derivatives."""

import numpy as np

from gputrees.kernels.cpu.boosting.gradients import derivatives_at, load_padded, rows_at, weights_at
from gputrees.kernels.cpu.simd import vector
from gputrees.kernels.cpu.simd.vector import WIDTH
from gputrees.kernels.host.threads import Workers
from gputrees.kernels.jit.decorators import cpu_kernel, inline_function, noinline_function
from gputrees.kernels.layout.arrays import Float64Array, ceil_div
from gputrees.kernels.layout.boosting import (
    LOSS_BLOCK,
    LOSS_LANES,
    SOFTMAX,
    BoostingContext,
    Derivatives,
    LossInputs,
    without_rows,
)
from gputrees.kernels.rules.boosting.gain import (
    is_sampled,
)
from gputrees.kernels.rules.boosting.losses import log, loss_of
from gputrees.kernels.rules.primitives import ScalarOrVector, exp, multiply_unfused, select


class CpuLosses:
    """The `Losses` protocol: the part of a builder or a shard that needs no bins."""

    def __init__(self, boost: BoostingContext, scores: LossInputs, workers: Workers) -> None:
        self._boost, self._scores, self._workers = without_rows(boost), scores, workers

    def derivatives(self, number: int) -> Derivatives:
        """The derivatives for tree `number` of the model, which is in the present round."""
        padded = np.empty((3, self._scores.n_rows + WIDTH))
        _write_derivatives(self._boost, self._scores, number, Derivatives(*padded))
        return Derivatives(*padded[:, :-WIDTH])

    def partial_losses(self, scores: LossInputs) -> Float64Array:
        """[block of rows, lane]: weighted sums that add up to the loss."""
        return self._score(scores, np.empty((0, 0)), new_loss_sums(1, scores))[0]

    def losses_after_adding(self, scores: LossInputs, leaves: Float64Array) -> Float64Array:
        """Add `leaves[row, tree]` to the scores, and give `partial_losses` after each round."""
        return self._score(
            scores, leaves, new_loss_sums(leaves.shape[1] // len(scores.raw), scores)
        )

    def update_log_sum_exp(self, scores: LossInputs) -> None:
        """Compute it from the present raw scores, if the loss is a softmax."""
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


@cpu_kernel
def _write_derivatives(
    boost: BoostingContext, scores: LossInputs, number: int, out: Derivatives
) -> None:
    """Fill `out`, whose arrays are padded to whole vectors."""
    newton = boost.newton
    round_, column = divmod(number, newton.n_trees)
    for start in range(0, scores.n_rows, WIDTH):
        gradients, hessians = derivatives_at(newton.loss, scores, column, start)
        weights = weights_at(scores, start)
        vector.store(out.gradients, start, multiply_unfused(gradients, weights))
        vector.store(out.hessians, start, multiply_unfused(hessians, weights))
        vector.store(out.weights, start, weights)
    if newton.subsample < 1:
        for row in range(scores.n_rows):
            out.weights[row] = select(is_sampled(boost, scores, round_, row), out.weights[row], 0.0)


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
                rows = rows_at(loss, scores, column, start)
                losses = loss_of(loss, scores.parameter[column], column, rows)
                losses = multiply_unfused(losses, scores.column_factors[column])
                total += multiply_unfused(losses, weights_at(scores, start))
        vector.store(out[round_, block], 0, total)


@inline_function
def _log_sum_exp_at(raw: Float64Array, start: int) -> ScalarOrVector:
    highest, total = load_padded(raw[0], start), vector.broadcast(0.0)
    for column in range(1, len(raw)):
        highest = max(highest, load_padded(raw[column], start))
    for column in range(len(raw)):
        total += exp(load_padded(raw[column], start) - highest)
    return highest + log(total)
