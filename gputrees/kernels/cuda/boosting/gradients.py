"""Boosting's losses and their derivatives, and the rows that a batch of trees starts from."""

import math

import numpy as np
from numba import int64, uint64

from gputrees.kernels.cuda.boosting.state import (
    NOT_SAMPLED,
    STARTING,
    RowState,
    is_in_phase,
    items_of_block,
    items_of_thread,
    tree_of_block,
)
from gputrees.kernels.cuda.compiler import THREADS, Kernel, cuda, device_function
from gputrees.kernels.cuda.warp import block_max, block_sum
from gputrees.kernels.layout.arrays import Float64Array, Int64Array, RecordArray
from gputrees.kernels.layout.boosting import (
    CUSTOM,
    GRADIENT,
    HESSIAN,
    LOSS_BLOCK,
    LOSS_LANES,
    SOFTMAX,
    BoostingContext,
    Derivatives,
    LossInputs,
    NewtonParams,
)
from gputrees.kernels.rules.boosting.gain import Pair, is_sampled, quantize_pair, weighted
from gputrees.kernels.rules.boosting.losses import LossRow, derivatives, log, loss_of, output_of
from gputrees.kernels.rules.boosting.nodes import quantized_params_of
from gputrees.kernels.rules.primitives import bits_of, exp, from_bits, multiply_unfused

MID_ROUND = -1  # in `ended_round[0]`, which is otherwise counted from the first round of a call


@device_function
def _row_at(loss: int, scores: LossInputs, column: int, row: int) -> LossRow:
    log_sum_exp = scores.log_sum_exp[uint64(row)] if loss == SOFTMAX else 0.0
    target = scores.targets[uint64(output_of(scores, column)), uint64(row)]
    return LossRow(target, scores.raw[uint64(column), uint64(row)], log_sum_exp)


@device_function
def weight_at(scores: LossInputs, row: int) -> float:
    """A row's weight, which is 1 if rows weigh the same."""
    return scores.weights[uint64(row)] if scores.weights.size else 1.0


@device_function
def derivatives_at(loss: int, scores: LossInputs, column: int, row: int) -> Pair:
    """A row's gradient and hessian, without its weight."""
    if loss == CUSTOM:
        return scores.custom[GRADIENT, column, row], scores.custom[HESSIAN, column, row]
    return derivatives(loss, scores.parameter[column], column, _row_at(loss, scores, column, row))


@Kernel
def write_log_sum_exp(ended_round: Int64Array, scores: LossInputs) -> None:
    """Between rounds, compute `scores.log_sum_exp[row]` from `scores.raw[column, row]`."""
    if ended_round[0] == MID_ROUND:
        return
    raw = scores.raw
    for row in items_of_thread(raw.shape[1]):
        highest, total = raw[0, row], 0.0
        for column in range(1, raw.shape[0]):
            highest = max(highest, raw[column, row])
        for column in range(raw.shape[0]):
            total += exp(raw[column, row] - highest)
        scores.log_sum_exp[row] = highest + log(total)


@Kernel
def sum_losses(ended_round: Int64Array, loss: int, scores: LossInputs, sums: Float64Array) -> None:
    """Between rounds, write the partial sums of the loss to `sums[ended_round[0], block, lane]`.

    All threads compute losses. Then a thread for each lane adds them, in the CPU's order.
    """
    if ended_round[0] == MID_ROUND:
        return
    losses = cuda.shared.array(LOSS_BLOCK, np.float64)
    for block in items_of_block(sums.shape[1]):
        first_row, total = block * LOSS_BLOCK, 0.0
        n_rows = min(LOSS_BLOCK, scores.n_rows - first_row)
        for column in range(scores.raw.shape[0]):
            for index in range(cuda.threadIdx.x, n_rows, THREADS):
                row = _row_at(loss, scores, column, first_row + index)
                unweighted = loss_of(loss, scores.parameter[column], column, row)
                unweighted = multiply_unfused(unweighted, scores.column_factors[column])
                losses[index] = multiply_unfused(unweighted, weight_at(scores, first_row + index))
            cuda.syncthreads()
            if cuda.threadIdx.x < LOSS_LANES:
                for index in range(cuda.threadIdx.x, n_rows, LOSS_LANES):
                    total += losses[uint64(index)]
            cuda.syncthreads()
        if cuda.threadIdx.x < LOSS_LANES:
            sums[ended_round[0], block, cuda.threadIdx.x] = total


@Kernel
def write_derivatives(
    boost: BoostingContext, scores: LossInputs, tree_number: int, for_leaves: Derivatives
) -> None:
    """Fill `for_leaves`, from which leaves are refitted, for tree `tree_number` of the model."""
    round_, column = divmod(tree_number, boost.newton.n_trees)
    for row in items_of_thread(scores.n_rows):
        gradient, hessian = derivatives_at(boost.newton.loss, scores, column, row)
        weight = weight_at(scores, row)
        for_leaves.gradients[row] = multiply_unfused(gradient, weight)
        for_leaves.hessians[row] = multiply_unfused(hessian, weight)
        for_leaves.weights[row] = weight if is_sampled(boost, scores, round_, row) else 0.0


@Kernel
def compute_gradients(
    progress: RecordArray, newton: NewtonParams, scores: LossInputs, rows: RowState
) -> None:
    """Put the bits of the weighted derivatives in `rows.pairs`; raise `rows.gradient_bounds`."""
    tree = tree_of_block()
    if not is_in_phase(progress[0], STARTING, tree, newton.n_trees):
        return
    column, pairs = progress[0].first_column + tree, rows.pairs[tree]
    largest_gradient = largest_hessian = 0.0
    for row in items_of_thread(scores.n_rows):
        unweighted = derivatives_at(newton.loss, scores, column, row)
        gradient, hessian = weighted(newton, unweighted, weight_at(scores, row))
        pairs[uint64(row), GRADIENT], pairs[uint64(row), HESSIAN] = (
            bits_of(gradient),
            bits_of(hessian),
        )
        largest_gradient = max(largest_gradient, math.fabs(gradient))
        largest_hessian = max(largest_hessian, hessian)
    largest_gradient, largest_hessian = block_max(largest_gradient), block_max(largest_hessian)
    if cuda.threadIdx.x == 0:
        cuda.atomic.max(rows.gradient_bounds, (tree, GRADIENT), largest_gradient)
        cuda.atomic.max(rows.gradient_bounds, (tree, HESSIAN), largest_hessian)


@Kernel
def quantize_gradients(
    progress: RecordArray, boost: BoostingContext, scores: LossInputs, rows: RowState
) -> None:
    """Turn `rows.pairs` into integers, sample the rows, and make the root the only new node."""
    tree = tree_of_block()
    if not is_in_phase(progress[0], STARTING, tree, boost.newton.n_trees):
        return
    quantized = quantized_params_of(boost, rows.gradient_bounds, tree)
    round_, pairs, takes_all = progress[0].round, rows.pairs[tree], boost.newton.subsample == 1
    gradient_sum = hessian_sum = count = 0
    for row in items_of_thread(scores.n_rows):
        pair, gradient, hessian = pairs[uint64(row)], 0, 0
        sampled = weight_at(scores, row) > 0 and (
            takes_all or is_sampled(boost, scores, round_, row)
        )
        if sampled:
            gradient, hessian = quantize_pair(
                quantized, (from_bits(pair[GRADIENT]), from_bits(pair[HESSIAN]))
            )
            hessian = max(hessian, 1)  # even of a NaN: lists are sized by the rows that were added
        pair[GRADIENT], pair[HESSIAN] = gradient, hessian
        rows.nodes[tree, uint64(row)] = 0 if sampled else NOT_SAMPLED
        gradient_sum, hessian_sum = gradient_sum + gradient, hessian_sum + hessian
        count += int64(sampled)
    sums = block_sum(gradient_sum), block_sum(hessian_sum), block_sum(count)
    if cuda.threadIdx.x == 0:
        for kind in range(3):
            cuda.atomic.add(rows.root_sums, (tree, kind), sums[kind])
    if cuda.grid(1) == 0:
        state = rows.states[tree]
        state.n_nodes, state.first_new, state.first_splittable = 1, 0, 0
        state.is_growing, state.first_histogram = True, 0
        rows.cursors[tree, 0] = scores.n_rows
