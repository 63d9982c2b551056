"""Shapley values on the CPU: each step is taken by a block of rows together."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numba import uint64

from gputrees.kernels.cpu.simd.vector import flat
from gputrees.kernels.host.memory import aligned
from gputrees.kernels.host.threads import Workers
from gputrees.kernels.jit.decorators import cpu_kernel, inline_function
from gputrees.kernels.layout.arrays import Float64Array, Int32Array, Int64Array, Record, ValueArray
from gputrees.kernels.rules.primitives import multiply_unfused, select
from gputrees.kernels.rules.routing import feature_in, value_goes_left
from gputrees.kernels.rules.tree_shap import (
    ABSCISSA,
    DOWN,
    FAILED_EARLIER,
    FAILS_HERE,
    FIRST_POINT,
    FIRST_STEP,
    N_POINTS,
    OUTPUT_COLUMN,
    PASSES,
    POINT_WEIGHT,
    STOP_STEP,
    UP,
    ByCase,
    ShapPlan,
    divide_into_runs,
    edge_coefficients,
    edge_ratios,
    enter_path,
    leaf_term,
    leave_path,
    pair_position,
    stack_shape,
)

_MOST_ROWS = 128  # at once; more would push the top of the stacks out of the level-1 cache
_SCRATCH_BYTES = 32 << 20
_STEPS_AT_ONCE = 1 << 20  # so that Ctrl-C is soon seen


class ShapScratch(NamedTuple):
    """Rows come last in every array, so that loops over them are vectorized."""

    passes: Float64Array  # [depth, row]: `o`
    products: Float64Array  # [depth, point, row]: of `f` over all the features so far
    sums: Float64Array  # [depth, point, row]: of value x product over the leaves below
    run_values: Float64Array  # [output column, value, row]


class PairScratch(NamedTuple):
    """What interactions need besides."""

    path: Int32Array  # [depth]
    ratios: Float64Array  # [depth, point, PASSES or FAILS_HERE]
    terms: Float64Array  # [row]: what an edge adds to its own feature at one point


def add_shapley(plan: ShapPlan, values: ValueArray, out: Float64Array, workers: Workers) -> None:
    """As `Backend.add_shapley`."""
    plan, run_starts = divide_into_runs(plan, out.shape[0] * out.shape[1])
    n_depths, n_points = stack_shape(plan)
    has_pairs = out.shape[1] > values.shape[1]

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
        pairs = None
        if has_pairs:
            ratios = aligned((n_depths, n_points, 2), float)
            pairs = PairScratch(aligned(n_depths, np.int32), ratios, aligned(n_rows, float))
        scratch.passes[0], scratch.products[0], scratch.sums[0] = 1.0, 1.0, 0.0
        totals[:] = out[:, :, rows]
        steps_at_once = _STEPS_AT_ONCE // (n_depths if has_pairs else 1)
        for runs in runs_until_stopped(plan, run_starts, steps_at_once, workers):
            _add_runs(plan, runs, columns, scratch, pairs, totals)
        out[:, :, rows] = totals

    row_bytes = 16 * n_depths * n_points
    if has_pairs:
        row_bytes += 16 * out.shape[0] * out.shape[1]
    longest = min(max(_SCRATCH_BYTES // row_bytes, 1), _MOST_ROWS)
    workers.over_slices(explain, len(values), len(plan.steps) * len(values), longest, 1)


def runs_until_stopped(
    plan: ShapPlan, run_starts: Int64Array, n_steps: int, workers: Workers
) -> Iterator[Int64Array]:
    """Parts of `run_starts` that cover about `n_steps` steps each."""
    runs_at_once = max(len(run_starts) * n_steps // len(plan.steps), 1)
    for run in range(0, len(run_starts) - 1, runs_at_once):
        if not workers.stop[0]:
            yield run_starts[run : run + runs_at_once + 1]


@cpu_kernel
def _add_runs(
    plan: ShapPlan,
    run_starts: Int64Array,
    columns: Float64Array,
    scratch: ShapScratch,
    pairs: PairScratch | None,
    totals: Float64Array,
) -> None:
    """Add to `totals[output column, value, row]`, from `columns[feature, row]`."""
    for run in range(run_starts.size - 1):
        for number in range(run_starts[run], run_starts[run + 1]):
            _traverse(plan, plan.tree_ranges[number], columns, scratch, pairs)
        move_into(totals, scratch.run_values)


@inline_function
def move_into(totals: Float64Array, run_values: Float64Array) -> None:
    """Add a run's values to the totals, and clear them."""
    target, source = flat(totals), flat(run_values)
    for index in range(uint64(target.size)):
        target[index] += source[index]
        source[index] = 0.0


@inline_function
def _traverse(
    plan: ShapPlan,
    ranges: Int64Array,
    columns: Float64Array,
    scratch: ShapScratch,
    pairs: PairScratch | None,
) -> None:
    points = plan.points[ranges[FIRST_POINT] : ranges[FIRST_POINT] + ranges[N_POINTS]]
    out = scratch.run_values[ranges[OUTPUT_COLUMN]]
    for index in range(ranges[FIRST_STEP], ranges[STOP_STEP]):
        step = plan.steps[index]
        feature = feature_in(step.feature_flags)
        if step.moves & DOWN:
            _route(step, plan.category_bitsets, columns[feature], scratch.passes)
        if pairs is None:
            for point in range(len(points)):
                _move(step, points, point, scratch, out[feature])
        else:
            _move_with_pairs(step, points, scratch, pairs, len(columns), out)


@inline_function
def _move_with_pairs(
    step: Record,
    points: Float64Array,
    scratch: ShapScratch,
    pairs: PairScratch,
    n_features: int,
    out: Float64Array,
) -> None:
    """An edge adds to each pair with a feature above it its own term times that one's ratio."""
    feature, terms = feature_in(step.feature_flags), pairs.terms
    rows, of_feature = range(uint64(terms.size)), out[feature]
    if step.moves & DOWN:
        enter_path(step, pairs.path)
    for point in range(len(points)):
        for row in rows:
            terms[row] = 0.0
        _move(step, points, point, scratch, terms)
        if step.moves == DOWN:
            ratios, kept = (
                edge_ratios(step, points[point, ABSCISSA]),
                pairs.ratios[step.depth, point],
            )
            kept[PASSES], kept[FAILS_HERE] = ratios[PASSES], ratios[FAILS_HERE]
            continue
        for row in rows:
            of_feature[row] += terms[row]
        for depth in range(1, step.depth):
            if pairs.path[depth] >= 0:
                pair = out[pair_position(feature, pairs.path[depth], n_features)]
                passes, kept = scratch.passes[depth], pairs.ratios[depth, point]
                passing, failing = kept[PASSES], kept[FAILS_HERE]
                for row in rows:
                    ratio = select(passes[row] != 0, passing, failing)
                    pair[row] += multiply_unfused(terms[row], ratio)
    if step.moves & UP:
        leave_path(step, pairs.path)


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
def _pick(cases: ByCase, passes: float, passed: float) -> float:
    failing = select(passed != 0, cases[FAILS_HERE], cases[FAILED_EARLIER])
    return select(passes != 0, cases[PASSES], failing)


@inline_function
def _move(
    step: Record, points: Float64Array, point: int, scratch: ShapScratch, out: Float64Array
) -> None:
    factors, increments = edge_coefficients(
        step, points[point, ABSCISSA], points[point, POINT_WEIGHT]
    )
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
            below, increment = sum_below[row], _pick(increments, passes[row], passed[row])
            sum_above[row] += below
            out[row] += multiply_unfused(below, increment)
    else:
        for row in rows:
            factor = _pick(factors, passes[row], passed[row])
            increment = _pick(increments, passes[row], passed[row])
            below = leaf_term(product_above[row], factor, value)
            sum_above[row] += below
            out[row] += multiply_unfused(below, increment)
