"""A loss's derivatives at given raw scores, for what a fit works out before its first round."""

from gputrees.kernels.jit.decorators import cpu_kernel
from gputrees.kernels.layout.arrays import Float64Array
from gputrees.kernels.layout.boosting import GRADIENT, HESSIAN, SOFTMAX
from gputrees.kernels.rules.boosting.losses import LossRow, derivatives, log
from gputrees.kernels.rules.primitives import exp


@cpu_kernel
def write_derivatives(
    loss: int, parameter: float, targets: Float64Array, raw: Float64Array, out: Float64Array
) -> None:
    """Write `out[gradient or hessian, row, column]`, from `targets[row, output]` and `raw`."""
    n_rows, n_columns = raw.shape
    for row in range(n_rows):
        log_sum_exp = 0.0
        if loss == SOFTMAX:
            highest, total = raw[row, 0], 0.0
            for column in range(1, n_columns):
                highest = max(highest, raw[row, column])
            for column in range(n_columns):
                total += exp(raw[row, column] - highest)
            log_sum_exp = highest + log(total)
        for column in range(n_columns):
            target = targets[row, min(column, targets.shape[1] - 1)]
            out[GRADIENT, row, column], out[HESSIAN, row, column] = derivatives(
                loss, parameter, column, LossRow(target, raw[row, column], log_sum_exp)
            )
