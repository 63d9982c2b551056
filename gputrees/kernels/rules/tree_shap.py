"""Path-dependent Shapley values of trees, by quadrature.

On the way to a leaf, let `z` be the fraction of the training weight that passes one feature's
splits, and `o` be 1 if the row passes them too. That feature gets

    value * (o - z) * integral over t in [0, 1] of the product, over the other features, of f,

where `f = o * t + z * (1 - t)`. The product is a polynomial, so a few Gauss-Legendre points give
the integral exactly, and every factor is positive, so depth costs no accuracy. Going down and up a
tree once shares the products between its leaves.

A feature's *ratio* is `(o - z) / f`, so its integrand is its ratio times the product over all the
features. That of the interaction of two features is both their ratios times the same product.

Every device adds in one order. A *traversal* takes up to `TRAVERSAL_POINTS` points through one
tree. A *run* of traversals is summed from zero, so that a GPU can take runs side by side, and the
runs are then added in turn.
"""

from typing import NamedTuple

import numpy as np

from gputrees.kernels.jit.decorators import inline_function
from gputrees.kernels.layout.arrays import Float64Array, Int32Array, Int64Array, Record, RecordArray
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


# The columns of `ShapPlan.tree_ranges`.
FIRST_STEP, STOP_STEP, FIRST_POINT, N_POINTS, OUTPUT_COLUMN = range(5)
ABSCISSA, POINT_WEIGHT = range(2)  # the columns of `ShapPlan.points`; the first is `t`

TRAVERSAL_POINTS = 8  # as many as a CUDA thread can keep in registers
_RUN_STEPS = 4096
_RUN_STEPS_PER_VALUE = 16  # so that clearing and adding a run's values costs little

# What a row has done at the splits on one feature, down to and including an edge.
PASSES, FAILS_HERE, FAILED_EARLIER = range(3)
ByCase = tuple[float, float, float]  # indexed by those
_HIDDEN = -1  # in a path of features, one that is split again further down


class ShapPlan(NamedTuple):
    """Trees as the steps that explain them."""

    steps: RecordArray
    category_bitsets: Int64Array
    tree_ranges: Int64Array  # [tree or traversal, one of the five columns above]
    points: Float64Array  # [point, ABSCISSA or POINT_WEIGHT]


def divide_into_runs(plan: ShapPlan, n_values: int) -> tuple[ShapPlan, Int64Array]:
    """A host plan with a range for each traversal; and where each run starts, then the last ends.

    `n_values` is the number of Shapley values that a row has.
    """
    counts = -(-plan.tree_ranges[:, N_POINTS] // TRAVERSAL_POINTS)
    ranges = plan.tree_ranges.repeat(counts, axis=0)
    number_in_tree = np.arange(len(ranges)) - (counts.cumsum() - counts).repeat(counts)
    first = number_in_tree * ranges[:, N_POINTS] // counts.repeat(counts)
    stop = (number_in_tree + 1) * ranges[:, N_POINTS] // counts.repeat(counts)
    ranges[:, FIRST_POINT] += first
    ranges[:, N_POINTS] = stop - first

    n_steps = ranges[:, STOP_STEP] - ranges[:, FIRST_STEP]
    runs = (n_steps.cumsum() - n_steps) // max(_RUN_STEPS, _RUN_STEPS_PER_VALUE * n_values)
    run_starts = np.flatnonzero(np.diff(runs, prepend=-1, append=-1))
    return plan._replace(tree_ranges=ranges), run_starts


def stack_shape(plan: ShapPlan) -> tuple[int, int]:
    """The depths and the points that a row's stacks need, for a plan on the host."""
    return int(plan.steps["depth"].max()) + 1, int(plan.tree_ranges[:, N_POINTS].max())


@inline_function
def case_of(step: Record, category_bitsets: Int64Array, value: float, earlier: int) -> int:
    """A row's case at an edge, from its value and its case at the feature's last edge."""
    is_left = value_goes_left((step.threshold, step.feature_flags), category_bitsets, value)
    here = select(is_left == step.is_left, PASSES, FAILS_HERE)
    return select(earlier == PASSES, here, FAILED_EARLIER)


@inline_function
def edge_ratios(step: Record, t: float) -> ByCase:
    """The ratio of an edge's feature, below the edge."""
    new = multiply_unfused(step.before, step.fraction)
    return (1 - new) / (t + multiply_unfused(new, 1 - t)), -1 / (1 - t), -1 / (1 - t)


@inline_function
def edge_coefficients(step: Record, t: float, weight: float) -> tuple[ByCase, ByCase]:
    """An edge's *factors*, which multiply the feature's `f`, and its *increments*.

    An increment is what the edge adds to the feature's ratio, times the point's weight.
    """
    old, new = step.before, multiply_unfused(step.before, step.fraction)
    over_old, fails = 1 / (t + multiply_unfused(old, 1 - t)), multiply_unfused(new, 1 - t)
    factors = (
        multiply_unfused(t + fails, over_old),
        multiply_unfused(fails, over_old),
        step.fraction,
    )
    counted, ratios = multiply_unfused(1 - old, over_old), edge_ratios(step, t)
    passing, failing = ratios[PASSES] - counted, ratios[FAILS_HERE] - counted
    return factors, (multiply_unfused(passing, weight), multiply_unfused(failing, weight), 0.0)


@inline_function
def leaf_term(product_above: float, factor: float, value: float) -> float:
    """What a leaf adds to the sum of value x product above it."""
    return multiply_unfused(multiply_unfused(product_above, factor), value)


@inline_function
def enter_path(step: Record, path: Int32Array) -> None:
    """Going down, keep each feature in `path[depth]` at its lowest edge alone."""
    path[step.depth], path[step.earlier] = feature_in(step.feature_flags), _HIDDEN


@inline_function
def leave_path(step: Record, path: Int32Array) -> None:
    """Undo `enter_path`."""
    path[step.earlier] = feature_in(step.feature_flags)


@inline_function
def pair_position(first: int, second: int, n_features: int) -> int:
    """Where two features' interaction is among a row's values, which start with the features'."""
    low, high = min(first, second), max(first, second)
    return n_features + (high * (high - 1) >> 1) + low
