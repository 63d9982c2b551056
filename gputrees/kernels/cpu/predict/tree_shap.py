"""Shapley values on the CPU, and the plan of them for either backend."""

import numpy as np

from gputrees.kernels.host.memory import aligned
from gputrees.kernels.host.threads import Workers
from gputrees.kernels.jit.decorators import cpu_kernel
from gputrees.kernels.layout.arrays import Array
from gputrees.kernels.rules.tree_shap import ShapPlan, ShapScratch, explain_rows, stack_shape

_MOST_ROWS = 128  # at once; more would push the top of the stacks out of the level-1 cache
_STACK_BYTES = 32 << 20
_STEPS_AT_ONCE = 1 << 20  # so that Ctrl-C is soon seen


def add_shapley(plan: ShapPlan, values: Array, out: Array, workers: Workers) -> None:
    shape = stack_shape(plan)
    runs = np.split(
        plan.tree_ranges, np.flatnonzero(np.diff(plan.tree_ranges[:, 0] // _STEPS_AT_ONCE)) + 1
    )

    def explain(rows: slice) -> None:
        columns = np.array(values[rows].T, float, order="C")
        n_rows = columns.shape[1]
        stacks = ShapScratch(
            aligned((shape[0], n_rows), float),
            *(aligned((*shape, n_rows), float) for _ in range(2)),
        )
        own = aligned((*out.shape[:2], n_rows), float)
        own[:] = out[:, :, rows]
        for tree_ranges in runs:
            if not workers.stop[0]:
                _explain(plan._replace(tree_ranges=tree_ranges), columns, stacks, own)
        out[:, :, rows] = own

    longest = min(max(_STACK_BYTES // (16 * shape[0] * shape[1]), 1), _MOST_ROWS)
    workers.over_slices(explain, len(values), len(plan.steps) * len(values), longest, 1)


@cpu_kernel
def _explain(plan: ShapPlan, columns: Array, stacks: ShapScratch, out: Array) -> None:
    explain_rows(plan, columns, stacks, (0, columns.shape[1]), out)
