"""Shapley values on a GPU: a thread for each row and run, and a whole block at the same step.

A thread keeps the products and sums of its present node in registers, and those of the nodes above
on a stack. An edge's coefficients are the same for every row, so a block works them out together.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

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
    Int32Array,
    Int64Array,
    Record,
    RecordArray,
    UInt8Array,
    ValueArray,
    ceil_div,
)
from gputrees.kernels.rules.primitives import multiply_unfused
from gputrees.kernels.rules.routing import feature_in
from gputrees.kernels.rules.tree_shap import (
    ABSCISSA,
    DOWN,
    FIRST_POINT,
    FIRST_STEP,
    N_POINTS,
    OUTPUT_COLUMN,
    PASSES,
    POINT_WEIGHT,
    STOP_STEP,
    UP,
    ShapPlan,
    case_of,
    divide_into_runs,
    edge_coefficients,
    edge_ratios,
    enter_path,
    leaf_term,
    leave_path,
    pair_position,
    stack_shape,
)

BLOCK_ROWS = 128
_STAGED_STEPS = 32
_MOST_BLOCKS = 4096  # in a launch: a few times what the largest card holds
_MOST_SCRATCH_BYTES = 2 << 30
_FACTOR, _INCREMENT, _RATIO = range(3)


class ShapStacks(NamedTuple):
    """For each block, what its threads know of the nodes above them. Threads come last."""

    cases: UInt8Array  # [block, depth * thread]: `PASSES`, `FAILS_HERE` or `FAILED_EARLIER`
    saved: Float64Array  # [block, depth * point * (product or sum) * thread]
    # Only for interactions:
    paths: Int32Array  # [block, depth, thread]
    ratios: Float64Array  # [block, depth * point * thread]


class RunLauncher:
    """Adds to `out` in launches of as many rows and runs as there is memory for."""

    def __init__(
        self, plan: ShapPlan, run_starts: Int64Array, out: Float64Array, stack_bytes: int
    ) -> None:
        """`plan` is on the host, and each thread needs `stack_bytes` of its own."""
        self._out, self._n_values = out, out.shape[0] * out.shape[1]
        block_bytes = BLOCK_ROWS * (stack_bytes + 24 * self._n_values)
        most_blocks = min(min(free_bytes() // 2, _MOST_SCRATCH_BYTES) // block_bytes, _MOST_BLOCKS)
        self._n_row_blocks = max(min(ceil_div(out.shape[2], BLOCK_ROWS), most_blocks), 1)
        self._runs_at_once = max(min(most_blocks // self._n_row_blocks, len(run_starts) - 1), 1)
        self.n_blocks = self._n_row_blocks * self._runs_at_once
        arrays = (plan.category_bitsets, plan.tree_ranges, plan.points)
        self._plan = as_argument(ShapPlan(upload_records(plan.steps), *map(cp.asarray, arrays)))
        self._run_starts = cp.asarray(run_starts)

    def row_ranges(self) -> Iterator[slice]:
        """The rows that one launch can take."""
        step = self._n_row_blocks * BLOCK_ROWS
        return (slice(start, start + step) for start in range(0, self._out.shape[2], step))

    def add(self, explain: Kernel, values: ValueArray, rows: slice, *arguments: Any) -> None:
        """Launch `explain(plan, run_starts, columns, run_values, *arguments)` for all the runs."""
        columns, totals = values[rows].T.copy(order="C"), self._out[:, :, rows].copy()
        for run in range(0, len(self._run_starts) - 1, self._runs_at_once):
            runs = self._run_starts[run : run + self._runs_at_once + 1]
            grid = (ceil_div(columns.shape[1], BLOCK_ROWS), len(runs) - 1)
            run_values = cp.zeros((len(runs) - 1, self._n_values, grid[0] * BLOCK_ROWS))
            explain.launch(grid, self._plan, runs, columns, run_values, *arguments)
            add_runs.launch_threads(totals.size, run_values, totals.reshape(self._n_values, -1))
            del run_values  # before the next is allocated
        self._out[:, :, rows] = totals


def add_shapley(plan: ShapPlan, values: ValueArray, out: Float64Array) -> None:
    """As `Backend.add_shapley`."""
    plan, run_starts = divide_into_runs(plan, out.shape[0] * out.shape[1])
    n_depths, n_points = stack_shape(plan)
    has_pairs = out.shape[1] > values.shape[1]
    n_pair_depths = n_depths if has_pairs else 0
    stack_bytes = n_depths * (16 * n_points + 1) + n_pair_depths * (8 * n_points + 4)
    launcher = RunLauncher(plan, run_starts, out, stack_bytes)
    stacks = ShapStacks(
        cp.empty((launcher.n_blocks, n_depths * BLOCK_ROWS), np.uint8),
        cp.empty((launcher.n_blocks, n_depths * n_points * 2 * BLOCK_ROWS)),
        cp.empty((launcher.n_blocks, n_pair_depths, BLOCK_ROWS), np.int32),
        cp.empty((launcher.n_blocks, n_pair_depths * n_points * BLOCK_ROWS)),
    )
    for rows in launcher.row_ranges():
        launcher.add(explain_runs(n_points, has_pairs), values, rows, stacks)


@Specialized
def explain_runs(n_points: int, has_pairs: bool) -> Kernel:
    """Add to `run_values[run, output column * value, row]`, from `columns[feature, row]`.

    The grid is [block of rows, run], and threads past the last row repeat it. A traversal of fewer
    than `n_points` is padded with points whose coefficients are zero.
    """
    saved_per_depth, n_coefficients = 2 * n_points * BLOCK_ROWS, 3 if has_pairs else 2
    resident_blocks = 3 if has_pairs else 6 if n_points <= 3 else 5 if n_points <= 5 else 4

    @kernel(BLOCK_ROWS, resident_blocks)
    def explain(
        plan: ShapPlan,
        run_starts: Int64Array,
        columns: ValueArray,
        run_values: Float64Array,
        stacks: ShapStacks,
    ) -> None:
        thread, run = cuda.threadIdx.x, cuda.blockIdx.y
        block = int64(run) * cuda.gridDim.x + cuda.blockIdx.x
        row = int64(cuda.blockIdx.x) * BLOCK_ROWS + thread
        row_values, n_features = columns[:, min(row, columns.shape[1] - 1)], columns.shape[0]
        per_column = pair_position(0, n_features, n_features) if has_pairs else n_features
        cases, saved = stacks.cases[block][thread:], stacks.saved[block][thread:]
        path, ratios = stacks.paths[block, :, thread], stacks.ratios[block][thread:]
        coefficients = cuda.shared.array((_STAGED_STEPS, 3, n_points, n_coefficients), np.float64)
        products = cuda.local.array(n_points, np.float64)
        sums = cuda.local.array(n_points, np.float64)
        terms = cuda.local.array(n_points, np.float64)
        cases[0] = PASSES

        for number in range(run_starts[run], run_starts[run + 1]):
            ranges = plan.tree_ranges[number]
            points = plan.points[ranges[FIRST_POINT] : ranges[FIRST_POINT] + ranges[N_POINTS]]
            out = run_values[run, ranges[OUTPUT_COLUMN] * per_column :, row]
            for point in range(n_points):
                products[point], sums[point] = 1.0, 0.0
            for start in range(ranges[FIRST_STEP], ranges[STOP_STEP], _STAGED_STEPS):
                steps = plan.steps[start : min(start + _STAGED_STEPS, ranges[STOP_STEP])]
                _stage_coefficients(steps, points, coefficients)
                for index in range(uint64(steps.size)):
                    step = steps[index]
                    feature, depth = uint32(feature_in(step.feature_flags)), uint32(step.depth)
                    case_position = uint32(depth * BLOCK_ROWS)
                    if step.moves == UP:
                        case = uint32(cases[case_position])
                    else:
                        value, earlier = (
                            row_values[feature],
                            cases[uint32(step.earlier * BLOCK_ROWS)],
                        )
                        case = uint32(case_of(step, plan.category_bitsets, value, earlier))
                    edge, first = coefficients[index, case], int64(depth) * saved_per_depth
                    if step.moves == DOWN:
                        cases[case_position] = case
                        _go_down(edge, products, sums, saved, first)
                    else:
                        if step.moves == UP:
                            _go_up(edge, products, sums, saved, first, terms)
                        else:
                            _visit_leaf(edge, products, sums, step.value, terms)
                        total = out[feature]
                        for point in range(n_points):
                            total += terms[point]
                        out[feature] = total
                    if has_pairs:
                        _update_pairs(step, edge, terms, path, ratios, n_features, out)

    return explain


@device_function
def _stage_coefficients(
    steps: RecordArray, points: Float64Array, coefficients: Float64Array
) -> None:
    """A block writes `coefficients[step, case, point, _FACTOR, _INCREMENT or any _RATIO]`."""
    n_points = coefficients.shape[2]
    cuda.syncthreads()
    for task in range(cuda.threadIdx.x, steps.size * n_points, BLOCK_ROWS):
        index, point = divmod(uint32(task), uint32(n_points))
        factors = increments = ratios = (0.0, 0.0, 0.0)
        if point < points.shape[0]:
            factors, increments = edge_coefficients(
                steps[index], points[point, ABSCISSA], points[point, POINT_WEIGHT]
            )
            ratios = edge_ratios(steps[index], points[point, ABSCISSA])
        for case in range(3):
            coefficients[index, case, point, _FACTOR] = factors[case]
            coefficients[index, case, point, _INCREMENT] = increments[case]
            if coefficients.shape[3] > _RATIO:
                coefficients[index, case, point, _RATIO] = ratios[case]
    cuda.syncthreads()


@device_function
def _go_down(
    edge: Float64Array, products: Float64Array, sums: Float64Array, saved: Float64Array, first: int
) -> None:
    for point in range(products.size):
        saved[uint64(first + 2 * point * BLOCK_ROWS)] = products[point]
        saved[uint64(first + (2 * point + 1) * BLOCK_ROWS)] = sums[point]
        products[point], sums[point] = multiply_unfused(products[point], edge[point, _FACTOR]), 0.0


@device_function
def _go_up(
    edge: Float64Array,
    products: Float64Array,
    sums: Float64Array,
    saved: Float64Array,
    first: int,
    terms: Float64Array,
) -> None:
    for point in range(products.size):
        terms[point] = multiply_unfused(sums[point], edge[point, _INCREMENT])
        products[point] = saved[uint64(first + 2 * point * BLOCK_ROWS)]
        sums[point] += saved[uint64(first + (2 * point + 1) * BLOCK_ROWS)]


@device_function
def _visit_leaf(
    edge: Float64Array,
    products: Float64Array,
    sums: Float64Array,
    value: float,
    terms: Float64Array,
) -> None:
    for point in range(products.size):
        below = leaf_term(products[point], edge[point, _FACTOR], value)
        sums[point] += below
        terms[point] = multiply_unfused(below, edge[point, _INCREMENT])


@device_function
def _update_pairs(
    step: Record,
    edge: Float64Array,
    terms: Float64Array,
    path: Int32Array,
    ratios: Float64Array,
    n_features: int,
    out: Float64Array,
) -> None:
    """An edge adds to each pair with a feature above it its own terms times that one's ratios."""
    n_points = terms.size
    if step.moves != UP:
        enter_path(step, path)
    if step.moves == DOWN:
        for point in range(n_points):
            ratios[uint64((step.depth * n_points + point) * BLOCK_ROWS)] = edge[point, _RATIO]
        return
    for depth in range(1, step.depth):
        if path[depth] >= 0:
            position = pair_position(feature_in(step.feature_flags), path[depth], n_features)
            total = out[position]
            for point in range(n_points):
                ratio = ratios[uint64((depth * n_points + point) * BLOCK_ROWS)]
                total += multiply_unfused(terms[point], ratio)
            out[position] = total
    leave_path(step, path)


@Kernel
def add_runs(run_values: Float64Array, totals: Float64Array) -> None:
    """Add `run_values[run, value, row]` to `totals[value, row]`, in the order of the runs."""
    value, row = divmod(int64(cuda.grid(1)), totals.shape[1])
    if value < totals.shape[0]:
        total = totals[value, row]
        for run in range(run_values.shape[0]):
            total += run_values[run, value, row]
        totals[value, row] = total
