"""Shapley values on a GPU: a thread a row, and every thread at the same step."""

from numba import int64

from gputrees.kernels.cuda.compiler import Kernel, cuda
from gputrees.kernels.layout.arrays import Array
from gputrees.kernels.rules.tree_shap import ShapPlan, ShapScratch, explain_rows


@Kernel
def explain(plan: ShapPlan, columns: Array, stacks: ShapScratch, out: Array) -> None:
    row = int64(cuda.grid(1))
    if row < columns.shape[1]:
        explain_rows(plan, columns, stacks, (row, row + 1), out)
