"""Boosting's losses and their derivatives by the raw score, for scalars or vectors of rows."""

from gputrees.kernels.jit.decorators import inlined
from gputrees.kernels.layout.boosting import (
    EXPONENTIAL,
    GAMMA,
    HUBER,
    LOGISTIC,
    PINBALL,
    POISSON_LOSS,
    SOFTMAX,
)
from gputrees.kernels.rules.primitives import LN2, Numbers, exp, log2, multiply, select

# A row's target, its raw score, and its normaliser.
Row = tuple[Numbers, Numbers, Numbers]


@inlined
def log(value: Numbers) -> Numbers:
    return multiply(log2(value), LN2)


@inlined
def _magnitude(value: Numbers) -> Numbers:
    return max(value, 0.0 - value)


@inlined
def derivatives(loss: int, parameter: float, tree: int, row: Row) -> tuple[Numbers, Numbers]:
    """The gradient and the hessian. Where the loss has no useful hessian, it is 1."""
    target, raw, normaliser = row
    residual = raw - target
    one = multiply(target, 0.0) + 1.0
    if loss == LOGISTIC:
        odds = exp(0.0 - _magnitude(raw))
        larger = 1.0 / (1.0 + odds)
        smaller = multiply(odds, larger)
        agrees = (raw > 0.0) == (target > 0.5)  # then 1 - larger would lose the digits
        miss = select(agrees, smaller, larger)
        return select(target > 0.5, 0.0 - miss, miss), multiply(smaller, larger)
    if loss == SOFTMAX:
        probability = min(exp(raw - normaliser), 1.0)
        gradient = select(target == tree, probability - 1.0, probability)
        return gradient, multiply(probability, 1.0 - probability)
    if loss == POISSON_LOSS:
        mean = exp(raw)
        return mean - target, mean
    if loss == GAMMA:
        ratio = multiply(target, exp(0.0 - raw))
        return 1.0 - ratio, ratio
    if loss == EXPONENTIAL:
        value = exp(select(target > 0.5, 0.0 - raw, raw))
        return select(target > 0.5, 0.0 - value, value), value
    if loss == PINBALL:
        return select(residual > 0.0, 1.0 - parameter, -parameter), one
    if loss == HUBER:
        return min(max(residual, -parameter), parameter), one
    return residual, one


@inlined
def loss_of(loss: int, parameter: float, tree: int, row: Row) -> Numbers:
    """This tree's part of a row's loss, up to a constant, as scikit-learn defines it."""
    target, raw, normaliser = row
    residual = raw - target
    if loss == LOGISTIC:
        return log(1.0 + exp(0.0 - _magnitude(raw))) + max(
            select(target > 0.5, 0.0 - raw, raw), 0.0
        )
    if loss == SOFTMAX:
        return select(target == tree, normaliser - raw, 0.0)
    if loss == POISSON_LOSS:
        return exp(raw) - multiply(target, raw)
    if loss == GAMMA:
        return raw + multiply(target, exp(0.0 - raw))
    if loss == EXPONENTIAL:
        return exp(select(target > 0.5, 0.0 - raw, raw))
    if loss == PINBALL:
        return multiply(residual, select(residual > 0.0, 1.0 - parameter, -parameter))
    inner = min(_magnitude(residual), parameter) if loss == HUBER else _magnitude(residual)
    return multiply(inner, _magnitude(residual) - multiply(inner, 0.5))
