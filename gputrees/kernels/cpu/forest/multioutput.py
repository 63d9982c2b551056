"""A node's targets, one output at a time."""

from numba import uint64

from gputrees.kernels.cpu.forest.node_rows import NodeRows, node_stats, with_targets
from gputrees.kernels.cpu.forest.scratch import OutputScratch
from gputrees.kernels.jit.decorators import inline_function, noinline_function
from gputrees.kernels.layout.arrays import HIGH, LOW, Float64Array
from gputrees.kernels.layout.forest import NodeStats
from gputrees.kernels.rules.forest_nodes import row_in


@inline_function
def node_stats_of_outputs(
    outputs: Float64Array, rows: NodeRows, scratch: OutputScratch
) -> NodeStats:
    """`node_stats`. Several outputs are gathered into `scratch`, and stand for their widest."""
    if outputs.size:
        return _gather_outputs(outputs, rows, scratch)
    return node_stats(rows)


@noinline_function
def _gather_outputs(outputs: Float64Array, rows: NodeRows, scratch: OutputScratch) -> NodeStats:
    for position in range(rows.n_rows):
        row = uint64(row_in(rows.samples[position]))
        for output in range(outputs.shape[1]):
            scratch.targets[output, position] = outputs[row, output]
    weight, widest = 0, 0.0
    for output in range(outputs.shape[1]):
        weight, low, high = node_stats(with_targets(rows, scratch.targets[output]))
        scratch.target_range[output, LOW], scratch.target_range[output, HIGH] = low, high
        widest = max(widest, high - low)
    return NodeStats(weight, 0.0, widest)


@inline_function
def one_output(
    scratch: OutputScratch, rows: NodeRows, stats: NodeStats, output: int
) -> tuple[NodeRows, NodeStats]:
    """The node's rows and statistics as if it had only this output."""
    if not scratch.target_range.size:
        return rows, stats
    low, high = scratch.target_range[output, LOW], scratch.target_range[output, HIGH]
    return with_targets(rows, scratch.targets[output]), NodeStats(stats.weight, low, high)
