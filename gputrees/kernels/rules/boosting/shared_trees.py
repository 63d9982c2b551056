"""What a row gives to a tree whose leaves have a value for every column of the raw scores."""

from gputrees.kernels.jit.decorators import inline_function
from gputrees.kernels.layout.arrays import Float64Array
from gputrees.kernels.rules.boosting.gain import Pair
from gputrees.kernels.rules.primitives import ScalarOrVector, multiply_unfused, to_int64


@inline_function
def _fixed_point(value: ScalarOrVector, scale: float, most: float) -> ScalarOrVector:
    return to_int64(min(max(multiply_unfused(value, scale), -most), most))


@inline_function
def leaf_terms(
    derivatives: Pair, weight: ScalarOrVector, scales: Float64Array, column: int, most: float
) -> Pair:
    """The integers that a row adds to its leaf, by `scales[column, gradient or hessian]`."""
    gradient, hessian = derivatives
    return (
        _fixed_point(multiply_unfused(gradient, weight), scales[column, 0], most),
        _fixed_point(multiply_unfused(hessian, weight), scales[column, 1], most),
    )
