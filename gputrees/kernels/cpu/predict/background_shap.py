"""Shapley values against background rows on the CPU: a block of rows takes each tree in turn."""

import numpy as np

from gputrees.kernels.cpu.predict.tree_shap import move_into, runs_until_stopped
from gputrees.kernels.host.memory import aligned
from gputrees.kernels.host.threads import Workers
from gputrees.kernels.jit.decorators import cpu_kernel
from gputrees.kernels.layout.arrays import Float64Array, Int64Array, ValueArray
from gputrees.kernels.rules.background_shap import GROUP_ROWS, BackgroundGroup, Walk, explain_tree
from gputrees.kernels.rules.tree_shap import OUTPUT_COLUMN, ShapPlan, divide_into_runs, stack_shape

_MOST_ROWS = 256
_STEPS_AT_ONCE = 1 << 16  # so that Ctrl-C is soon seen


def add_background_shapley(
    plan: ShapPlan,
    group: BackgroundGroup,
    values: ValueArray,
    scales: Float64Array,
    out: Float64Array,
    workers: Workers,
) -> None:
    """As `Backend.add_background_shapley`."""
    plan, run_starts = divide_into_runs(plan, out.shape[0] * out.shape[1])
    n_depths, _ = stack_shape(plan)

    def explain(rows: slice) -> None:
        block, totals = np.array(values[rows], float), out[:, :, rows].transpose(2, 0, 1).copy()
        walk = Walk(
            cases=aligned(n_depths, np.int64),
            reaching=aligned(n_depths, np.int64),
            totals_before=aligned(n_depths, float),
            n_failed=aligned(GROUP_ROWS, np.int64),
            gains=aligned(GROUP_ROWS, float),
        )
        block_scales, run_values = (
            scales[rows] if len(scales) > 1 else scales,
            np.zeros_like(totals),
        )
        for runs in runs_until_stopped(plan, run_starts, _STEPS_AT_ONCE, workers):
            _add_runs(plan, runs, group, block, block_scales, walk, run_values, totals)
        out[:, :, rows] = totals.transpose(1, 2, 0)

    workers.over_slices(explain, len(values), 16 * len(plan.steps) * len(values), _MOST_ROWS)


@cpu_kernel
def _add_runs(
    plan: ShapPlan,
    run_starts: Int64Array,
    group: BackgroundGroup,
    values: Float64Array,
    scales: Float64Array,
    walk: Walk,
    run_values: Float64Array,
    totals: Float64Array,
) -> None:
    """Add to `totals[row, output column, feature]`, from `values[row, feature]`."""
    for run in range(run_starts.size - 1):
        for number in range(run_starts[run], run_starts[run + 1]):
            ranges = plan.tree_ranges[number]
            column = ranges[OUTPUT_COLUMN]
            for row in range(len(values)):
                row_scales = scales[min(row, len(scales) - 1), column]
                explain_tree(
                    plan, ranges, group, values[row], row_scales, walk, run_values[row, column]
                )
        move_into(totals, run_values)
