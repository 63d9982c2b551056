"""Shapley values on the CPU: each step is taken by a block of rows together."""

from typing import NamedTuple

import numpy as np
from numba import uint64

from gputrees.kernels.host.memory import aligned
from gputrees.kernels.host.threads import Workers
from gputrees.kernels.jit.decorators import cpu_kernel, inline_function
from gputrees.kernels.layout.arrays import Float64Array, Int64Array, Record, ValueArray
from gputrees.kernels.rules.primitives import multiply_unfused, select
from gputrees.kernels.rules.routing import feature_in, value_goes_left
from gputrees.kernels.rules.tree_shap import (
    DOWN,
    FAILED_EARLIER,
    FAILS_HERE,
    FIRST_POINT,
    FIRST_STEP,
    N_POINTS,
    OUTPUT_COLUMN,
    PASSES,
    STOP_STEP,
    UP,
    Cases,
    ShapPlan,
    divide_into_runs,
    edge_coefficients,
    leaf_term,
    stack_shape,
)

_MOST_ROWS = 128  # at once; more would push the top of the stacks out of the level-1 cache
_STACK_BYTES = 32 << 20
_STEPS_AT_ONCE = 1 << 20  # so that Ctrl-C is soon seen


class ShapScratch(NamedTuple):
    """Rows come last in every array, so that loops over them are vectorized."""

    passes: Float64Array  # [depth, row]: `o`
    products: Float64Array  # [depth, point, row]: of `f` over all the features so far
    sums: Float64Array  # [depth, point, row]: of value x product over the leaves below
    run_values: Float64Array  # [output column, feature, row]


def add_shapley(plan: ShapPlan, values: ValueArray, out: Float64Array, workers: Workers) -> None:
    """As `Backend.add_shapley`."""
    plan, run_starts = divide_into_runs(plan, out.shape[0] * out.shape[1])
    n_depths, n_points = stack_shape(plan)
    runs_at_once = max(len(run_starts) * _STEPS_AT_ONCE // len(plan.steps), 1)

    def explain(rows: slice) -> None:
        columns = np.array(values[rows].T, float, order="C")
        n_rows = columns.shape[1]
        totals = aligned((*out.shape[:2], n_rows), float)
        scratch = ShapScratch(
            passes=aligned((n_depths, n_rows), float),
            products=aligned((n_depths, n_points, n_rows), float),
            sums=aligned((n_depths, n_points, n_rows), float),
            run_values=aligned(totals.shape, float, zeroed=True),
        )
        scratch.passes[0], scratch.products[0], scratch.sums[0] = 1.0, 1.0, 0.0
        totals[:] = out[:, :, rows]
        for run in range(0, len(run_starts) - 1, runs_at_once):
            if not workers.stop[0]:
                _add_runs(plan, run_starts[run : run + runs_at_once + 1], columns, scratch, totals)
        out[:, :, rows] = totals

    longest = min(max(_STACK_BYTES // (16 * n_depths * n_points), 1), _MOST_ROWS)
    workers.over_slices(explain, len(values), len(plan.steps) * len(values), longest, 1)


@cpu_kernel
def _add_runs(
    plan: ShapPlan,
    run_starts: Int64Array,
    columns: Float64Array,
    scratch: ShapScratch,
    totals: Float64Array,
) -> None:
    """Add to `totals[output column, feature, row]`, from `columns[feature, row]`."""
    for run in range(run_starts.size - 1):
        for number in range(run_starts[run], run_starts[run + 1]):
            _traverse(plan, plan.tree_ranges[number], columns, scratch)
        for column in range(totals.shape[0]):
            for feature in range(totals.shape[1]):
                for row in range(uint64(totals.shape[2])):
                    totals[column, feature, row] += scratch.run_values[column, feature, row]
                    scratch.run_values[column, feature, row] = 0.0


@inline_function
def _traverse(
    plan: ShapPlan, ranges: Int64Array, columns: Float64Array, scratch: ShapScratch
) -> None:
    points = plan.points[ranges[FIRST_POINT] :]
    for index in range(ranges[FIRST_STEP], ranges[STOP_STEP]):
        step = plan.steps[index]
        feature = feature_in(step.feature_flags)
        if step.moves & DOWN:
            _route(step, plan.category_bitsets, columns[feature], scratch.passes)
        out = scratch.run_values[ranges[OUTPUT_COLUMN], feature]
        for point in range(ranges[N_POINTS]):
            factors, credits = edge_coefficients(step, points[point, 0], points[point, 1])
            _move(step, factors, credits, scratch, point, out)


@inline_function
def _route(
    step: Record, category_bitsets: Int64Array, values: Float64Array, passes: Float64Array
) -> None:
    earlier, here = passes[step.earlier], passes[step.depth]
    split, is_left = (step.threshold, step.feature_flags), step.is_left
    for row in range(uint64(values.size)):
        takes_edge = value_goes_left(split, category_bitsets, values[row]) == is_left
        here[row] = select(takes_edge, earlier[row], 0.0)


@inline_function
def _pick(cases: Cases, passes: float, passed: float) -> float:
    failing = select(passed != 0, cases[FAILS_HERE], cases[FAILED_EARLIER])
    return select(passes != 0, cases[PASSES], failing)


@inline_function
def _move(
    step: Record,
    factors: Cases,
    credits: Cases,
    scratch: ShapScratch,
    point: int,
    out: Float64Array,
) -> None:
    rows, depth, value = range(uint64(out.size)), step.depth, step.value
    passes, passed = scratch.passes[depth], scratch.passes[step.earlier]
    product_above, product = scratch.products[depth - 1, point], scratch.products[depth, point]
    sum_above, sum_below = scratch.sums[depth - 1, point], scratch.sums[depth, point]
    if step.moves == DOWN:
        for row in rows:
            factor = _pick(factors, passes[row], passed[row])
            product[row], sum_below[row] = multiply_unfused(product_above[row], factor), 0.0
    elif step.moves == UP:
        for row in rows:
            below, credit = sum_below[row], _pick(credits, passes[row], passed[row])
            sum_above[row] += below
            out[row] += multiply_unfused(below, credit)
    else:
        for row in rows:
            factor = _pick(factors, passes[row], passed[row])
            credit = _pick(credits, passes[row], passed[row])
            below = leaf_term(product_above[row], factor, value)
            sum_above[row] += below
            out[row] += multiply_unfused(below, credit)
