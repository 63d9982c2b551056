"""Monotonic constraints. Each growing node has bounds on its descendants' values.

A split on a constrained feature must keep its children in order and within those bounds. Values
that other splits take beyond them are clipped once the tree is grown.
"""

from gputrees.kernels.jit.decorators import inline_function
from gputrees.kernels.layout.arrays import HIGH, LOW, Float64Array
from gputrees.kernels.layout.bins import MISSING_BIN
from gputrees.kernels.layout.forest import Node, NodeStats
from gputrees.kernels.rules.criteria import TARGET_BITS, fixed_point_scale, side_means
from gputrees.kernels.rules.primitives import ScalarOrVector, multiply_unfused, select

Bounds = tuple[float, float]  # lower and upper
SideValues = tuple[float, float]  # left and right


@inline_function
def value_scale(stats: NodeStats) -> float:
    """The scale at which targets are quantized for `side_values`."""
    return fixed_point_scale(stats, TARGET_BITS)


@inline_function
def side_values(
    stats: NodeStats, left_weight: ScalarOrVector, left_sum: ScalarOrVector, total: int
) -> tuple[ScalarOrVector, ScalarOrVector]:
    """The mean target of each side, from sums of targets quantized by `value_scale`."""
    left, right = side_means(left_weight, left_sum, stats.weight, total)
    unit = 1.0 / value_scale(stats)
    return multiply_unfused(left, unit) + stats.low, multiply_unfused(right, unit) + stats.low


@inline_function
def direction_at(direction: int, bin_threshold: ScalarOrVector) -> ScalarOrVector:
    """The constraint on a candidate. Missing values alone are scored left, but put right."""
    return select(bin_threshold == MISSING_BIN, -1.0 * direction, 1.0 * direction)


@inline_function
def keeps_order(
    bounds: Float64Array, direction: ScalarOrVector, values: tuple[ScalarOrVector, ScalarOrVector]
) -> ScalarOrVector:
    """Whether the left and right values obey `direction`, within `bounds[LOW or HIGH]`."""
    left, right = values
    inside = (min(left, right) >= bounds[LOW]) & (max(left, right) <= bounds[HIGH])
    return inside & ((left - right) * direction <= 0.0)


@inline_function
def child_bounds(bounds: Bounds, direction: int, values: SideValues) -> tuple[Bounds, Bounds]:
    """The children's bounds. A constrained split divides its node's midway between their values."""
    lower, upper = bounds
    middle = min(max(multiply_unfused(values[0] + values[1], 0.5), lower), upper)
    if direction > 0:
        return (lower, middle), (middle, upper)
    if direction < 0:
        return (middle, upper), (lower, middle)
    return (lower, upper), (lower, upper)


@inline_function
def record_bounds(
    bounds: Float64Array, node: Node, n_left: int, direction: int, values: SideValues
) -> None:
    """Write the children's bounds to `Arena.bounds`."""
    node_bounds = (bounds[node.start, LOW], bounds[node.start, HIGH])
    left, right = child_bounds(node_bounds, direction, values)
    bounds[node.start, LOW], bounds[node.start, HIGH] = left
    bounds[node.start + n_left, LOW], bounds[node.start + n_left, HIGH] = right
