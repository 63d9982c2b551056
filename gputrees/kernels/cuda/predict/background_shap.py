"""Shapley values against background rows on a GPU: a thread for each row and run."""

from typing import NamedTuple

import cupy as cp
import numpy as np
from numba import int64

from gputrees.kernels.cuda.compiler import as_argument, cuda, kernel
from gputrees.kernels.cuda.memory import upload_records
from gputrees.kernels.cuda.predict.tree_shap import BLOCK_ROWS, RunLauncher
from gputrees.kernels.layout.arrays import Float64Array, Int64Array, ValueArray
from gputrees.kernels.rules.background_shap import GROUP_ROWS, BackgroundGroup, Walk, explain_tree
from gputrees.kernels.rules.tree_shap import OUTPUT_COLUMN, ShapPlan, divide_into_runs, stack_shape


class WalkStacks(NamedTuple):
    """The parts of a `Walk` that have an entry for each depth, as [block, depth, thread]."""

    cases: Int64Array
    reaching: Int64Array
    totals_before: Float64Array


def add_background_shapley(
    plan: ShapPlan,
    group: BackgroundGroup,
    values: ValueArray,
    scales: Float64Array,
    out: Float64Array,
) -> None:
    """As `Backend.add_background_shapley`."""
    plan, run_starts = divide_into_runs(plan, out.shape[0] * out.shape[1])
    n_depths, _ = stack_shape(plan)
    launcher = RunLauncher(plan, run_starts, out, stack_bytes=24 * n_depths)
    shape = (launcher.n_blocks, n_depths, BLOCK_ROWS)
    stacks = WalkStacks(cp.empty(shape, np.int64), cp.empty(shape, np.int64), cp.empty(shape))
    group = as_argument(
        BackgroundGroup(upload_records(group.steps), group.members, cp.asarray(group.weights))
    )
    for rows in launcher.row_ranges():
        block_scales = cp.asarray(scales[rows] if len(scales) > 1 else scales)
        launcher.add(explain_against_background, values, rows, group, block_scales, stacks)


@kernel(BLOCK_ROWS, resident_blocks=4)
def explain_against_background(
    plan: ShapPlan,
    run_starts: Int64Array,
    columns: ValueArray,
    run_values: Float64Array,
    group: BackgroundGroup,
    scales: Float64Array,
    walks: WalkStacks,
) -> None:
    """Add to `run_values[run, output column * feature, row]`, from `columns[feature, row]`.

    The grid is [block of rows, run].
    """
    thread, run = cuda.threadIdx.x, cuda.blockIdx.y
    block = int64(run) * cuda.gridDim.x + cuda.blockIdx.x
    row = int64(cuda.blockIdx.x) * BLOCK_ROWS + thread
    if row >= columns.shape[1]:
        return
    walk = Walk(
        walks.cases[block, :, thread],
        walks.reaching[block, :, thread],
        walks.totals_before[block, :, thread],
        cuda.local.array(GROUP_ROWS, np.int32),
        cuda.local.array(GROUP_ROWS, np.float64),
    )
    for number in range(run_starts[run], run_starts[run + 1]):
        ranges = plan.tree_ranges[number]
        column = ranges[OUTPUT_COLUMN]
        row_scales = scales[min(row, scales.shape[0] - 1), column]
        out = run_values[run, column * columns.shape[0] :, row]
        explain_tree(plan, ranges, group, columns[:, row], row_scales, walk, out)
