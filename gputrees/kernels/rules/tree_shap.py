"""Path-dependent Shapley values of trees, by quadrature.

On the way to a leaf, let `z` be the share of the training weight that passes one feature's splits,
and `o` be 1 if the row passes them too. That feature gets

    value * (o - z) * integral over t in [0, 1] of the product, over the other features, of f,

where `f = o * t + z * (1 - t)`. The product is a polynomial, so a few Gauss-Legendre points give
the integral exactly, and every factor is positive, so depth costs no accuracy. One pass down and
up a tree shares the products between its leaves.
"""

from typing import NamedTuple

import numpy as np
from numba import uint64

from gputrees.kernels.jit.decorators import inline_function
from gputrees.kernels.layout.arrays import Array, Record
from gputrees.kernels.rules.primitives import multiply_unfused, select
from gputrees.kernels.rules.routing import feature_in, value_goes_left

DOWN, UP = 1, 2  # the edge to a leaf is both

# One move along an edge.
STEP = np.dtype(
    [
        ("threshold", "f8"),  # this and `feature_flags` are those of the split above the edge
        ("fraction", "f8"),  # of that split's weight
        ("before", "f8"),  # `z` of the split's feature, above the edge
        ("value", "f8"),  # of a leaf
        ("feature_flags", "i4"),
        ("depth", "i4"),  # of the node below the edge
        ("earlier", "i4"),  # the depth below the last edge on the same feature, or 0
        ("moves", "i2"),
        ("is_left", "i2"),
    ],
    align=True,
)


class ShapPlan(NamedTuple):
    steps: Array
    category_bitsets: Array
    tree_ranges: (
        Array  # [tree]: its first step and its stop, its first point and their count, its column
    )
    points: Array  # [point]: `t` and its weight


class ShapScratch(NamedTuple):
    """Rows come last in every array, so that neighbouring lanes or threads read together."""

    passes: Array  # [depth, row]: `o`
    products: Array  # [depth, point, row]: of `f` over all the features so far
    sums: Array  # [depth, point, row]: of value x product over the leaves below


Cases = tuple[float, float, float]  # the row passes; it fails at this edge; it failed earlier


@inline_function
def explain_rows(
    plan: ShapPlan, columns: Array, stacks: ShapScratch, rows: tuple[int, int], out: Array
) -> None:
    """Add to `out[column, feature, row]`, from `columns[feature, row]`."""
    for row in range(rows[0], rows[1]):
        stacks.passes[0, row] = 1.0
        for point in range(stacks.products.shape[1]):
            stacks.products[0, point, row], stacks.sums[0, point, row] = 1.0, 0.0
    for tree in range(plan.tree_ranges.shape[0]):
        tour = plan.tree_ranges[tree]
        for index in range(tour[0], tour[1]):
            step = plan.steps[index]
            if step.moves & DOWN:
                _route(step, plan.category_bitsets, columns, stacks, rows)
            own = out[tour[4], feature_in(step.feature_flags)]
            for point in range(tour[3]):
                t, weight = plan.points[tour[2] + point, 0], plan.points[tour[2] + point, 1]
                _move(step, _coefficients(step, t, weight), stacks, (point, rows[0], rows[1]), own)


@inline_function
def _route(
    step: Record,
    category_bitsets: Array,
    columns: Array,
    stacks: ShapScratch,
    rows: tuple[int, int],
) -> None:
    earlier, passes = stacks.passes[step.earlier], stacks.passes[step.depth]
    values, split = columns[feature_in(step.feature_flags)], (step.threshold, step.feature_flags)
    side = step.is_left
    for row in range(uint64(rows[0]), uint64(rows[1])):
        passes[row] = select(
            value_goes_left(split, category_bitsets, values[row]) == side, earlier[row], 0.0
        )


@inline_function
def _coefficients(step: Record, t: float, weight: float) -> tuple[Cases, Cases]:
    """What the edge does to the feature's `f`, as a factor, and to its `(o - z) / f`."""
    old, new = step.before, multiply_unfused(step.before, step.fraction)
    over_old, fails = 1 / (t + multiply_unfused(old, 1 - t)), multiply_unfused(new, 1 - t)
    factors = (
        multiply_unfused(t + fails, over_old),
        multiply_unfused(fails, over_old),
        step.fraction,
    )
    counted = multiply_unfused(1 - old, over_old)
    passing, failing = (1 - new) / (t + fails) - counted, -1 / (1 - t) - counted
    return factors, (multiply_unfused(passing, weight), multiply_unfused(failing, weight), 0.0)


@inline_function
def _pick(cases: Cases, passes: float, passed: float) -> float:
    return select(passes != 0, cases[0], select(passed != 0, cases[1], cases[2]))


@inline_function
def _move(
    step: Record,
    coefficients: tuple[Cases, Cases],
    stacks: ShapScratch,
    place: tuple[int, int, int],
    out: Array,
) -> None:
    (factors, credits), depth, point = coefficients, step.depth, place[0]
    rows, value = range(uint64(place[1]), uint64(place[2])), step.value
    passes, passed = stacks.passes[depth], stacks.passes[step.earlier]
    product_above, product = stacks.products[depth - 1, point], stacks.products[depth, point]
    sum_above, sum_below = stacks.sums[depth - 1, point], stacks.sums[depth, point]
    if step.moves == DOWN:
        for row in rows:
            product[row] = multiply_unfused(
                product_above[row], _pick(factors, passes[row], passed[row])
            )
            sum_below[row] = 0.0
    elif step.moves == UP:
        for row in rows:
            below, credit = sum_below[row], _pick(credits, passes[row], passed[row])
            sum_above[row] += below
            out[row] += multiply_unfused(below, credit)
    else:
        for row in rows:
            factor = _pick(factors, passes[row], passed[row])
            credit = _pick(credits, passes[row], passed[row])
            below = multiply_unfused(multiply_unfused(product_above[row], factor), value)
            sum_above[row] += below
            out[row] += multiply_unfused(below, credit)


def stack_shape(plan: ShapPlan) -> tuple[int, int]:
    """The depths and the points that `ShapScratch` need for a plan on the host."""
    return int(plan.steps["depth"].max()) + 1, int(plan.tree_ranges[:, 3].max())
