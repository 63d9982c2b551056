"""Monotonic constraints. Each open node has bounds on its descendants' values.

A split on a constrained feature must keep its children in order and within those bounds. Values
that other splits take beyond them are clipped once the tree is grown.
"""

from gputrees.kernels.jit.decorators import inlined
from gputrees.kernels.layout.arrays import Array
from gputrees.kernels.layout.bins import MISSING
from gputrees.kernels.layout.forest import Node, Summary
from gputrees.kernels.rules.criteria import TARGET_BITS, fixed_point_scale, side_means
from gputrees.kernels.rules.primitives import Numbers, multiply, select

Bounds = tuple[float, float]


@inlined
def value_scale(summary: Summary) -> float:
    return fixed_point_scale(summary, TARGET_BITS)


@inlined
def side_values(
    summary: Summary, left_weight: Numbers, left_sum: Numbers, total: int
) -> tuple[Numbers, Numbers]:
    """The mean target of each side, from sums of targets quantised by `value_scale`."""
    left, right = side_means(left_weight, left_sum, summary.weight, total)
    unit = 1.0 / value_scale(summary)
    return multiply(left, unit) + summary.low, multiply(right, unit) + summary.low


@inlined
def direction_at(direction: int, last_left: Numbers) -> Numbers:
    """Missing values alone are scored on the left, but put on the right."""
    return select(last_left == MISSING, -1.0 * direction, 1.0 * direction)


@inlined
def keeps_order(bounds: Array, direction: Numbers, values: tuple[Numbers, Numbers]) -> Numbers:
    left, right = values
    inside = (min(left, right) >= bounds[0]) & (max(left, right) <= bounds[1])
    return inside & ((left - right) * direction <= 0.0)


@inlined
def child_bounds(bounds: Bounds, direction: int, values: Bounds) -> tuple[Bounds, Bounds]:
    """A constrained split divides its node's bounds midway between its children's values."""
    lower, upper = bounds
    middle = min(max(multiply(values[0] + values[1], 0.5), lower), upper)
    if direction > 0:
        return (lower, middle), (middle, upper)
    if direction < 0:
        return (middle, upper), (lower, middle)
    return (lower, upper), (lower, upper)


@inlined
def record_bounds(bounds: Array, node: Node, n_left: int, direction: int, values: Bounds) -> None:
    own = (bounds[node.start, 0], bounds[node.start, 1])
    left, right = child_bounds(own, direction, values)
    bounds[node.start, 0], bounds[node.start, 1] = left
    bounds[node.start + n_left, 0], bounds[node.start + n_left, 1] = right
