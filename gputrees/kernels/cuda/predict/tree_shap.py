"""Shapley values on a GPU: a thread for each row and run, and a whole block at the same step.

A thread keeps the products and sums of its present node in registers, and those of the nodes above
on a stack. An edge's coefficients are the same for every row, so a block works them out together.
"""

from typing import NamedTuple

import cupy as cp
import numpy as np
from numba import int64, uint32, uint64

from gputrees.kernels.cuda.compiler import (
    Kernel,
    Specialized,
    as_argument,
    cuda,
    device_function,
    kernel,
)
from gputrees.kernels.cuda.memory import free_bytes, upload_records
from gputrees.kernels.layout.arrays import (
    Float64Array,
    Int64Array,
    Record,
    RecordArray,
    UInt8Array,
    ValueArray,
    ceil_div,
)
from gputrees.kernels.rules.primitives import multiply_unfused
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
    ShapPlan,
    divide_into_runs,
    edge_coefficients,
    leaf_term,
    stack_shape,
)

_BLOCK_ROWS = 128
_STAGED_STEPS = 32
_MOST_BLOCKS = 4096  # in a launch: a few times what the largest card holds
_MOST_SCRATCH_BYTES = 2 << 30
_FACTOR, _CREDIT = 0, 1


class ShapStacks(NamedTuple):
    """For each block, what its threads know of the nodes above them. Threads come last."""

    cases: UInt8Array  # [block, depth * thread]: `PASSES`, `FAILS_HERE` or `FAILED_EARLIER`
    saved: Float64Array  # [block, depth * point * (product or sum) * thread]


def add_shapley(plan: ShapPlan, values: ValueArray, out: Float64Array) -> None:
    """As `Backend.add_shapley`."""
    n_values = out.shape[0] * out.shape[1]
    plan, run_starts = divide_into_runs(plan, n_values)
    n_depths, n_points = stack_shape(plan)
    block_bytes = _BLOCK_ROWS * (n_depths * (16 * n_points + 1) + 24 * n_values)
    most_blocks = min(min(free_bytes() // 2, _MOST_SCRATCH_BYTES) // block_bytes, _MOST_BLOCKS)
    n_row_blocks = max(min(ceil_div(len(values), _BLOCK_ROWS), most_blocks), 1)
    runs_at_once = max(min(most_blocks // n_row_blocks, len(run_starts) - 1), 1)

    stacks = ShapStacks(
        cp.empty((n_row_blocks * runs_at_once, n_depths * _BLOCK_ROWS), np.uint8),
        cp.empty((n_row_blocks * runs_at_once, n_depths * n_points * 2 * _BLOCK_ROWS)),
    )
    arrays = (plan.category_bitsets, plan.tree_ranges, plan.points)
    plan = as_argument(ShapPlan(upload_records(plan.steps), *map(cp.asarray, arrays)))
    run_starts = cp.asarray(run_starts)
    for start in range(0, len(values), n_row_blocks * _BLOCK_ROWS):
        rows = slice(start, start + n_row_blocks * _BLOCK_ROWS)
        columns, totals = values[rows].T.copy(order="C"), out[:, :, rows].copy()
        for run in range(0, len(run_starts) - 1, runs_at_once):
            runs = run_starts[run : run + runs_at_once + 1]
            grid = (ceil_div(columns.shape[1], _BLOCK_ROWS), len(runs) - 1)
            run_values = cp.zeros((len(runs) - 1, n_values, grid[0] * _BLOCK_ROWS))
            explain_runs(n_points).launch(grid, plan, runs, columns, stacks, run_values)
            add_runs.launch_threads(totals.size, run_values, totals.reshape(n_values, -1))
            del run_values  # before the next is allocated
        out[:, :, rows] = totals


@Specialized
def explain_runs(n_points: int) -> Kernel:
    """Add to `run_values[run, output column * feature, row]`, from `columns[feature, row]`.

    The grid is [block of rows, run], and threads past the last row repeat it. A traversal of fewer
    than `n_points` is padded with points whose coefficients are zero.
    """
    saved_per_depth = 2 * n_points * _BLOCK_ROWS

    @kernel(_BLOCK_ROWS, resident_blocks=6 if n_points <= 3 else 5 if n_points <= 5 else 4)
    def explain(
        plan: ShapPlan,
        run_starts: Int64Array,
        columns: ValueArray,
        stacks: ShapStacks,
        run_values: Float64Array,
    ) -> None:
        thread, run = cuda.threadIdx.x, cuda.blockIdx.y
        block = int64(run) * cuda.gridDim.x + cuda.blockIdx.x
        row = int64(cuda.blockIdx.x) * _BLOCK_ROWS + thread
        row_values = columns[:, min(row, columns.shape[1] - 1)]
        cases, saved = stacks.cases[block][thread:], stacks.saved[block][thread:]
        coefficients = cuda.shared.array((_STAGED_STEPS, 3, n_points, 2), np.float64)
        products = cuda.local.array(n_points, np.float64)
        sums = cuda.local.array(n_points, np.float64)
        cases[0] = PASSES

        for number in range(run_starts[run], run_starts[run + 1]):
            ranges = plan.tree_ranges[number]
            points = plan.points[ranges[FIRST_POINT] : ranges[FIRST_POINT] + ranges[N_POINTS]]
            out = run_values[run, ranges[OUTPUT_COLUMN] * columns.shape[0] :, row]
            for point in range(n_points):
                products[point], sums[point] = 1.0, 0.0
            for start in range(ranges[FIRST_STEP], ranges[STOP_STEP], _STAGED_STEPS):
                steps = plan.steps[start : min(start + _STAGED_STEPS, ranges[STOP_STEP])]
                _stage_coefficients(steps, points, coefficients)
                for index in range(uint64(steps.size)):
                    step = steps[index]
                    feature, depth = uint32(feature_in(step.feature_flags)), uint32(step.depth)
                    case_position = uint32(depth * _BLOCK_ROWS)
                    if step.moves == UP:
                        case = uint32(cases[case_position])
                    else:
                        case = _case_of(step, plan.category_bitsets, row_values[feature], cases)
                    edge, first = coefficients[index, case], int64(depth) * saved_per_depth
                    if step.moves == DOWN:
                        cases[case_position] = case
                        _go_down(edge, products, sums, saved, first)
                    elif step.moves == UP:
                        out[feature] = _go_up(edge, products, sums, saved, first, out[feature])
                    else:
                        out[feature] = _visit_leaf(edge, products, sums, step.value, out[feature])

    return explain


@device_function
def _stage_coefficients(
    steps: RecordArray, points: Float64Array, coefficients: Float64Array
) -> None:
    """Write `coefficients[step, case, point, _FACTOR or _CREDIT]` with the whole block."""
    n_points = coefficients.shape[2]
    cuda.syncthreads()
    for task in range(cuda.threadIdx.x, steps.size * n_points, _BLOCK_ROWS):
        index, point = divmod(uint32(task), uint32(n_points))
        factors = credits = (0.0, 0.0, 0.0)
        if point < points.shape[0]:
            factors, credits = edge_coefficients(steps[index], points[point, 0], points[point, 1])
        for case in range(3):
            coefficients[index, case, point, _FACTOR] = factors[case]
            coefficients[index, case, point, _CREDIT] = credits[case]
    cuda.syncthreads()


@device_function
def _case_of(step: Record, category_bitsets: Int64Array, value: float, cases: UInt8Array) -> int:
    if cases[uint32(step.earlier * _BLOCK_ROWS)] != PASSES:
        return uint32(FAILED_EARLIER)
    is_left = value_goes_left((step.threshold, step.feature_flags), category_bitsets, value)
    return uint32(PASSES if is_left == step.is_left else FAILS_HERE)


@device_function
def _go_down(
    edge: Float64Array, products: Float64Array, sums: Float64Array, saved: Float64Array, first: int
) -> None:
    for point in range(products.size):
        saved[uint64(first + 2 * point * _BLOCK_ROWS)] = products[point]
        saved[uint64(first + (2 * point + 1) * _BLOCK_ROWS)] = sums[point]
        products[point], sums[point] = multiply_unfused(products[point], edge[point, _FACTOR]), 0.0


@device_function
def _go_up(
    edge: Float64Array,
    products: Float64Array,
    sums: Float64Array,
    saved: Float64Array,
    first: int,
    total: float,
) -> float:
    for point in range(products.size):
        total += multiply_unfused(sums[point], edge[point, _CREDIT])
        products[point] = saved[uint64(first + 2 * point * _BLOCK_ROWS)]
        sums[point] += saved[uint64(first + (2 * point + 1) * _BLOCK_ROWS)]
    return total


@device_function
def _visit_leaf(
    edge: Float64Array, products: Float64Array, sums: Float64Array, value: float, total: float
) -> float:
    for point in range(products.size):
        term = leaf_term(products[point], edge[point, _FACTOR], value)
        sums[point] += term
        total += multiply_unfused(term, edge[point, _CREDIT])
    return total


@Kernel
def add_runs(run_values: Float64Array, totals: Float64Array) -> None:
    """Add `run_values[run, value, row]` to `totals[value, row]`, in the order of the runs."""
    value, row = divmod(int64(cuda.grid(1)), totals.shape[1])
    if value < totals.shape[0]:
        total = totals[value, row]
        for run in range(run_values.shape[0]):
            total += run_values[run, value, row]
        totals[value, row] = total
