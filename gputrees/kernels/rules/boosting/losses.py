"""Boosting's losses and their derivatives by the raw score, for scalars or vectors of rows."""

from typing import NamedTuple

from gputrees.kernels.jit.decorators import inline_function
from gputrees.kernels.layout.boosting import (
    EXPONENTIAL,
    GAMMA,
    HUBER,
    LOGISTIC,
    POISSON_LOSS,
    QUANTILE,
    SOFTMAX,
    TWEEDIE,
    LossInputs,
)
from gputrees.kernels.rules.primitives import (
    LN2,
    ScalarOrVector,
    exp,
    log2,
    multiply_unfused,
    select,
)


class LossRow(NamedTuple):
    """What a row's loss in one output column depends on."""

    target: ScalarOrVector
    raw: ScalarOrVector
    log_sum_exp: ScalarOrVector  # of the raw scores of all the classes; only SOFTMAX reads it


@inline_function
def log(value: ScalarOrVector) -> ScalarOrVector:
    """The natural logarithm, with the same bits on every device."""
    return multiply_unfused(log2(value), LN2)


@inline_function
def output_of(scores: LossInputs, column: int) -> int:
    """Whose targets a column fits. The classes of a softmax share one output, as quantiles do."""
    return min(column, len(scores.targets) - 1)


@inline_function
def _magnitude(value: ScalarOrVector) -> ScalarOrVector:
    return max(value, 0.0 - value)


@inline_function
def _tweedie_terms(power: float, row: LossRow) -> tuple[ScalarOrVector, ScalarOrVector]:
    """mean ** (2 - power), and target * mean ** (1 - power)."""
    target, raw, _ = row
    falling = multiply_unfused(target, exp(multiply_unfused(raw, 1.0 - power)))
    return exp(multiply_unfused(raw, 2.0 - power)), falling


@inline_function
def softmax_derivatives(
    probability: ScalarOrVector, is_target: ScalarOrVector
) -> tuple[ScalarOrVector, ScalarOrVector]:
    """The gradient and the hessian of one class."""
    gradient = select(is_target, probability - 1.0, probability)
    return gradient, multiply_unfused(probability, 1.0 - probability)


@inline_function
def derivatives(
    loss: int, parameter: float, column: int, row: LossRow
) -> tuple[ScalarOrVector, ScalarOrVector]:
    """The gradient and the hessian. Where the loss has no useful hessian, it is 1."""
    target, raw, log_sum_exp = row
    residual = raw - target
    one = multiply_unfused(target, 0.0) + 1.0
    if loss == LOGISTIC:
        odds = exp(0.0 - _magnitude(raw))
        larger = 1.0 / (1.0 + odds)
        smaller = multiply_unfused(odds, larger)
        agrees = (raw > 0.0) == (target > 0.5)  # then 1 - larger would lose the digits
        miss = select(agrees, smaller, larger)
        return select(target > 0.5, 0.0 - miss, miss), multiply_unfused(smaller, larger)
    if loss == SOFTMAX:
        return softmax_derivatives(min(exp(raw - log_sum_exp), 1.0), target == column)
    if loss == POISSON_LOSS:
        mean = exp(raw)
        return mean - target, mean
    if loss == GAMMA:
        ratio = multiply_unfused(target, exp(0.0 - raw))
        return 1.0 - ratio, ratio
    if loss == TWEEDIE:
        rising, falling = _tweedie_terms(parameter, row)
        hessian = multiply_unfused(rising, 2.0 - parameter)
        return rising - falling, hessian + multiply_unfused(falling, parameter - 1.0)
    if loss == EXPONENTIAL:
        value = exp(select(target > 0.5, 0.0 - raw, raw))
        return select(target > 0.5, 0.0 - value, value), value
    if loss == QUANTILE:
        # A row that is fitted exactly pulls neither way. If most rows are, as with mostly zero
        # targets, either slope would make them look like the rows on that side.
        slope = select(residual > 0.0, 1.0 - parameter, -parameter)
        return select(residual == 0.0, 0.0, slope), one
    if loss == HUBER:
        return min(max(residual, -parameter), parameter), one
    return residual, one


@inline_function
def loss_of(loss: int, parameter: float, column: int, row: LossRow) -> ScalarOrVector:
    """One output column's term of a row's loss, up to a constant, as scikit-learn defines it."""
    target, raw, log_sum_exp = row
    residual = raw - target
    if loss == LOGISTIC:
        return log(1.0 + exp(0.0 - _magnitude(raw))) + max(
            select(target > 0.5, 0.0 - raw, raw), 0.0
        )
    if loss == SOFTMAX:
        return select(target == column, log_sum_exp - raw, 0.0)
    if loss == POISSON_LOSS:
        return exp(raw) - multiply_unfused(target, raw)
    if loss == GAMMA:
        return raw + multiply_unfused(target, exp(0.0 - raw))
    if loss == TWEEDIE:
        rising, falling = _tweedie_terms(parameter, row)
        return rising / (2.0 - parameter) + falling / (parameter - 1.0)
    if loss == EXPONENTIAL:
        return exp(select(target > 0.5, 0.0 - raw, raw))
    if loss == QUANTILE:
        return multiply_unfused(residual, select(residual > 0.0, 1.0 - parameter, -parameter))
    inner = min(_magnitude(residual), parameter) if loss == HUBER else _magnitude(residual)
    return multiply_unfused(inner, _magnitude(residual) - multiply_unfused(inner, 0.5))
