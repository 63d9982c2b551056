"""A GPU's `Losses`: the launches that sum the rows' losses or write their derivatives."""

from typing import Any

import cupy as cp
import numpy as np

from gputrees.kernels.cuda.boosting import gradients
from gputrees.kernels.cuda.boosting.workspace import new_loss_sums
from gputrees.kernels.cuda.compiler import THREADS, as_argument, device_limits
from gputrees.kernels.cuda.transfers import copy_to_host
from gputrees.kernels.layout.arrays import Float64Array, Int64Array, ceil_div
from gputrees.kernels.layout.boosting import (
    LOSS_BLOCK,
    SOFTMAX,
    BoostingContext,
    Derivatives,
    LossInputs,
    without_rows,
)


class CudaLosses:
    """The `Losses` protocol, which needs no bins.

    A method whose name starts with `_launch` does nothing else, so a graph can record it.
    """

    def __init__(self, boost: BoostingContext, scores: LossInputs) -> None:
        self._on_host = _download(without_rows(boost))
        # Kernels read bins from the copies below, so their context need not vary with the dtype.
        left_out: Any = None
        forest = boost.forest._replace(binned=left_out, targets=left_out)
        self._boost = as_argument(boost._replace(forest=forest))
        self._scores, self._n_rows = as_argument(scores), scores.n_rows
        self._limits, self._between_rounds = device_limits(), as_argument(cp.zeros(1, np.int64))

    def update_log_sum_exp(self, scores: LossInputs) -> None:
        """Compute it from the present raw scores, if the loss is a softmax."""
        self._launch_log_sum_exp(self._between_rounds, scores)

    def _launch_log_sum_exp(self, ended_round: Int64Array, scores: LossInputs) -> None:
        if self._boost.newton.loss == SOFTMAX:
            n_blocks = self._blocks_for(scores.n_rows, THREADS)
            gradients.write_log_sum_exp.launch(n_blocks, ended_round, scores)

    def _launch_losses(
        self, ended_round: Int64Array, scores: LossInputs, sums: Float64Array
    ) -> None:
        n_blocks = self._blocks_for(scores.n_rows, LOSS_BLOCK)
        gradients.sum_losses.launch(n_blocks, ended_round, self._boost.newton.loss, scores, sums)

    def _blocks_for(self, n_items: int, block_items: int) -> int:
        return min(ceil_div(n_items, block_items), 8 * self._limits.multiprocessors)

    def derivatives(self, number: int) -> Derivatives:
        """The derivatives for tree `number` of the model, which is in the present round."""
        out, n_blocks = (
            Derivatives(*cp.empty((3, self._n_rows))),
            self._blocks_for(self._n_rows, THREADS),
        )
        gradients.write_derivatives.launch(n_blocks, self._boost, self._scores, number, out)
        return out

    def partial_losses(self, scores: LossInputs) -> Float64Array:
        """Weighted sums that add up to the loss of some rows, on the host."""
        sums = new_loss_sums(1, scores)
        self.update_log_sum_exp(scores)
        self._launch_losses(self._between_rounds, scores, sums)
        return copy_to_host(sums)[0]


def _download(value: Any) -> Any:
    """A device array on the host, or a named tuple with its arrays there."""
    if hasattr(value, "_make"):
        return value._make(map(_download, value))
    return value.get() if isinstance(value, cp.ndarray) else value
