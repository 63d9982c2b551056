"""A node's targets, one output at a time. `outputs` is None if there is only one."""

from numba import uint64

from gputrees.kernels.cpu.forest.partition import summarise
from gputrees.kernels.cpu.forest.scratch import OutputScratch, Rows
from gputrees.kernels.jit.decorators import inlined
from gputrees.kernels.layout.arrays import Array
from gputrees.kernels.layout.forest import Summary
from gputrees.kernels.rules.forest_nodes import row_in


@inlined
def _with_targets(rows: Rows, targets: Array) -> Rows:
    samples, _, n_rows, codes, row_step, feature_step, kind = rows
    return Rows(samples, targets, n_rows, codes, row_step, feature_step, kind)


@inlined
def summarise_outputs(outputs: Array, rows: Rows, scratch: OutputScratch) -> Summary:
    """Several outputs are gathered into `scratch`, and summarised as one of their widest range."""
    if outputs is None:
        return summarise(rows)
    for position in range(rows.n_rows):
        row = uint64(row_in(rows.samples[position]))
        for output in range(outputs.shape[1]):
            scratch.targets[output, position] = outputs[row, output]
    weight, widest = 0, 0.0
    for output in range(outputs.shape[1]):
        weight, low, high = summarise(_with_targets(rows, scratch.targets[output]))
        scratch.extremes[output, 0], scratch.extremes[output, 1] = low, high
        widest = max(widest, high - low)
    return Summary(weight, 0.0, widest)


@inlined
def one_output(
    scratch: OutputScratch | None, rows: Rows, summary: Summary, output: int
) -> tuple[Rows, Summary]:
    if scratch is None:
        return rows, summary
    own = Summary(summary.weight, scratch.extremes[output, 0], scratch.extremes[output, 1])
    return _with_targets(rows, scratch.targets[output]), own
