"""A node's targets, one output at a time. `outputs` is None if there is only one."""

from numba import uint64

from gputrees.kernels.cpu.forest.partition import node_stats
from gputrees.kernels.cpu.forest.scratch import NodeRows, OutputScratch
from gputrees.kernels.jit.decorators import inline_function
from gputrees.kernels.layout.arrays import Array
from gputrees.kernels.layout.forest import NodeStats
from gputrees.kernels.rules.forest_nodes import row_in


@inline_function
def _with_targets(rows: NodeRows, targets: Array) -> NodeRows:
    samples, _, n_rows, binned, row_step, feature_step, kind = rows
    return NodeRows(samples, targets, n_rows, binned, row_step, feature_step, kind)


@inline_function
def node_stats_of_outputs(outputs: Array, rows: NodeRows, scratch: OutputScratch) -> NodeStats:
    """Several outputs are gathered into `scratch`, and summarised as one of their widest range."""
    if outputs is None:
        return node_stats(rows)
    for position in range(rows.n_rows):
        row = uint64(row_in(rows.samples[position]))
        for output in range(outputs.shape[1]):
            scratch.targets[output, position] = outputs[row, output]
    weight, widest = 0, 0.0
    for output in range(outputs.shape[1]):
        weight, low, high = node_stats(_with_targets(rows, scratch.targets[output]))
        scratch.extremes[output, 0], scratch.extremes[output, 1] = low, high
        widest = max(widest, high - low)
    return NodeStats(weight, 0.0, widest)


@inline_function
def one_output(
    scratch: OutputScratch | None, rows: NodeRows, stats: NodeStats, output: int
) -> tuple[NodeRows, NodeStats]:
    if scratch is None:
        return rows, stats
    own = NodeStats(stats.weight, scratch.extremes[output, 0], scratch.extremes[output, 1])
    return _with_targets(rows, scratch.targets[output]), own
