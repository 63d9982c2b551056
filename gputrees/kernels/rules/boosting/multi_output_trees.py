"""What a row gives to a tree whose leaves have a value for every column of the raw scores."""

from gputrees.kernels.jit.decorators import inline_function
from gputrees.kernels.layout.boosting import GRADIENT, HESSIAN
from gputrees.kernels.rules.boosting.gain import Pair
from gputrees.kernels.rules.primitives import ScalarOrVector, multiply_unfused, to_int64

_LEAST_PROBABILITY = 1e-100  # a class can come back from this, as it could not from 0


@inline_function
def _fixed_point(value: ScalarOrVector, scale: float, limit: float) -> ScalarOrVector:
    return to_int64(min(max(multiply_unfused(value, scale), -limit), limit))


@inline_function
def leaf_terms(derivatives: Pair, weight: ScalarOrVector, scales: Pair, limit: float) -> Pair:
    """The integers that a row adds to its leaf's sums of one column's gradients and hessians."""
    return (
        _fixed_point(multiply_unfused(derivatives[GRADIENT], weight), scales[GRADIENT], limit),
        _fixed_point(multiply_unfused(derivatives[HESSIAN], weight), scales[HESSIAN], limit),
    )


@inline_function
def normalized(product: ScalarOrVector, inverse_total: float) -> ScalarOrVector:
    """A class's new probability, from the product of its old one and its leaf's factor."""
    return min(max(multiply_unfused(product, inverse_total), _LEAST_PROBABILITY), 1.0)
