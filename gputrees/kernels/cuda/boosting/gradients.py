"""Boosting's losses and their derivatives, and the rows that a round starts from."""

import math

from numba import int64

from gputrees.kernels.cuda.compiler import Kernel, cuda, device_function
from gputrees.kernels.cuda.warp import (
    LANES,
    ballot,
    block_max,
    count_lanes,
    count_lower_lanes,
    from_first_lane,
    lane_id,
    warp_sum,
)
from gputrees.kernels.layout.arrays import Array
from gputrees.kernels.layout.boosting import (
    CUSTOM,
    LOSS_BLOCK,
    LOSS_LANES,
    SOFTMAX,
    BoostingContext,
    LossInputs,
)
from gputrees.kernels.rules.boosting.gain import is_sampled, quantize_pair, weighted
from gputrees.kernels.rules.boosting.losses import Row, derivatives, log, loss_of
from gputrees.kernels.rules.boosting.split_scan import quantized_params_of
from gputrees.kernels.rules.primitives import exp, multiply_unfused

RUN = 32 * LANES  # the rows that a warp plants or divides


@device_function
def _row_at(loss: int, scores: LossInputs, tree: int, row: int) -> Row:
    return (
        scores.targets[row],
        scores.raw[tree, row],
        scores.log_sum_exp[row] if loss == SOFTMAX else 0.0,
    )


@device_function
def _weight_at(scores: LossInputs, row: int) -> float:
    return scores.weights[row] if scores.weights.size else 1.0


@device_function
def _derivatives_at(loss: int, scores: LossInputs, tree: int, row: int) -> tuple[float, float]:
    if loss == CUSTOM:
        return scores.given[0, tree, row], scores.given[1, tree, row]
    return derivatives(loss, scores.parameter[0], tree, _row_at(loss, scores, tree, row))


@Kernel
def normalize(scores: LossInputs) -> None:
    row, raw = cuda.grid(1), scores.raw
    if row < raw.shape[1]:
        top, total = raw[0, row], 0.0
        for tree in range(1, raw.shape[0]):
            top = max(top, raw[tree, row])
        for tree in range(raw.shape[0]):
            total += exp(raw[tree, row] - top)
        scores.log_sum_exp[row] = top + log(total)


@Kernel
def sum_losses(loss: int, scores: LossInputs, totals: Array) -> None:
    block, lane = divmod(int64(cuda.grid(1)), LOSS_LANES)
    if block < totals.shape[0]:
        total, stop = 0.0, min((block + 1) * LOSS_BLOCK, scores.targets.size)
        for tree in range(scores.raw.shape[0]):
            for row in range(block * LOSS_BLOCK + lane, stop, LOSS_LANES):
                own = loss_of(loss, scores.parameter[0], tree, _row_at(loss, scores, tree, row))
                total += multiply_unfused(own, _weight_at(scores, row))
        totals[block, lane] = total


@Kernel
def write_derivatives(
    boost: BoostingContext, scores: LossInputs, number: int, totals: Array
) -> None:
    row, (round_, tree) = cuda.grid(1), divmod(number, boost.boosting.n_trees)
    if row < scores.targets.size:
        gradient, hessian = _derivatives_at(boost.boosting.loss, scores, tree, row)
        weight = _weight_at(scores, row)
        totals[0, row], totals[1, row] = (
            multiply_unfused(gradient, weight),
            multiply_unfused(hessian, weight),
        )
        totals[2, row] = weight if is_sampled(boost, scores, round_, row) else 0.0


@device_function
def _gradient(
    boost: BoostingContext, scores: LossInputs, tree: int, row: int
) -> tuple[float, float]:
    own = _derivatives_at(boost.boosting.loss, scores, tree, row)
    return weighted(boost.boosting, own, _weight_at(scores, row))


@Kernel
def max_abs_gradients(boost: BoostingContext, scores: LossInputs, gradient_bounds: Array) -> None:
    """Raise `gradient_bounds[tree]` to its largest gradient and hessian. A block takes LOSS_BLOCK
    rows.
    """
    n_rows = scores.targets.size
    tree, block = divmod(int64(cuda.blockIdx.x), (n_rows + LOSS_BLOCK - 1) // LOSS_BLOCK)
    if tree >= gradient_bounds.shape[0]:
        return
    steepest = sharpest = 0.0
    for row in range(
        block * LOSS_BLOCK + cuda.threadIdx.x,
        min((block + 1) * LOSS_BLOCK, n_rows),
        cuda.blockDim.x,
    ):
        gradient, hessian = _gradient(boost, scores, tree, row)
        steepest, sharpest = max(steepest, math.fabs(gradient)), max(sharpest, hessian)
    steepest, sharpest = block_max(steepest), block_max(sharpest)
    if cuda.threadIdx.x == 0:
        cuda.atomic.max(gradient_bounds, (tree, 0), steepest)
        cuda.atomic.max(gradient_bounds, (tree, 1), sharpest)


@Kernel
def quantize_gradients(
    boost: BoostingContext,
    scores: LossInputs,
    gradient_bounds: Array,
    round_: int,
    pairs: Array,
    rows: Array,
    sums: Array,
) -> None:
    """Quantize and list the drawn rows of a run; `sums[tree]` gets their pair and their count."""
    n_rows = scores.targets.size
    tree, run = divmod(int64(cuda.grid(1)) >> 5, (n_rows + RUN - 1) // RUN)
    if tree >= sums.shape[0]:
        return
    quantized, drawn_bits, n_drawn, gradient, hessian = (
        quantized_params_of(boost, gradient_bounds, tree),
        0,
        0,
        0,
        0,
    )
    for step in range(RUN // LANES):
        row = run * RUN + step * LANES + lane_id()
        drawn = row < n_rows and _weight_at(scores, row) > 0
        drawn = drawn and is_sampled(boost, scores, round_, row)
        if drawn:
            pair = quantize_pair(quantized, _gradient(boost, scores, tree, row))
            pairs[tree, row, 0], pairs[tree, row, 1] = pair
            gradient, hessian = gradient + pair[0], hessian + pair[1]
        drawn_bits = drawn_bits | (int64(drawn) << step)
        n_drawn = n_drawn + count_lanes(ballot(drawn))
    gradient, hessian, place = warp_sum(gradient), warp_sum(hessian), 0
    if lane_id() == 0:
        cuda.atomic.add(sums, (tree, 0), gradient)
        cuda.atomic.add(sums, (tree, 1), hessian)
        place = tree * n_rows + cuda.atomic.add(sums, (tree, 2), n_drawn)
    place = from_first_lane(place)
    for step in range(RUN // LANES):
        lanes = ballot((drawn_bits >> step) & 1 == 1)
        if (drawn_bits >> step) & 1:
            rows[place + count_lower_lanes(lanes)] = run * RUN + step * LANES + lane_id()
        place += count_lanes(lanes)
