"""A node's rows, and where their bins are read from."""

from typing import NamedTuple

from numba import int64, uint64

from gputrees.kernels.cpu.simd import vector
from gputrees.kernels.jit.decorators import inline_function
from gputrees.kernels.layout.arrays import BinArray, Float64Array, Int64Array
from gputrees.kernels.layout.forest import Arena, ForestContext, Node, NodeStats
from gputrees.kernels.rules.forest_nodes import row_in, weight_in
from gputrees.kernels.rules.primitives import select


class NodeRows(NamedTuple):
    """A node's rows by position, from 0. Bins are at `row * row_step + feature * feature_step`."""

    samples: Int64Array  # runs on past the node, so that a whole vector can always be loaded
    targets: Float64Array
    n_rows: int
    bins: BinArray  # flat; empty for a table that is only sparse
    row_step: int
    feature_step: int
    are_ranks: bool  # whether `bins` holds category ranks


class NodeContext(NamedTuple):
    """What the splitter knows of the node that it is working on."""

    node: Node
    rows: NodeRows
    stats: NodeStats


@inline_function
def table_rows(context: ForestContext, arena: Arena, node: Node) -> NodeRows:
    """A node's rows with the table's bins: by feature while that touches fewer cache lines."""
    by_row, by_feature = context.binned.by_row, context.binned.by_feature
    n_searched, n_rows = context.params.max_features, node.stop - node.start
    lines_of_row = min(n_searched, (by_row.shape[1] + 63) >> 6)
    bins, row_step, feature_step = by_row, by_row.shape[1], 1
    if by_feature.size and n_rows * lines_of_row * 128 > n_searched * by_row.shape[0]:
        bins, row_step, feature_step = by_feature, 1, by_feature.shape[1]
    side = node.depth & 1
    samples, targets = arena.samples[side, node.start :], arena.targets[side, node.start :]
    return NodeRows(samples, targets, n_rows, vector.flat(bins), row_step, feature_step, False)


@inline_function
def with_column(rows: NodeRows, column: BinArray, are_ranks: bool) -> NodeRows:
    """The same rows, with `column[row]` as the bins of whichever feature is asked for."""
    return NodeRows(rows.samples, rows.targets, rows.n_rows, column, 1, 0, are_ranks)


@inline_function
def with_targets(rows: NodeRows, targets: Float64Array) -> NodeRows:
    """The same rows, with the targets of another output."""
    samples, _, n_rows, bins, row_step, feature_step, are_ranks = rows
    return NodeRows(samples, targets, n_rows, bins, row_step, feature_step, are_ranks)


@inline_function
def bin_at(rows: NodeRows, position: int, feature: int) -> int:
    """The bin of one row in one feature."""
    index = row_in(rows.samples[position]) * rows.row_step + feature * rows.feature_step
    return int64(rows.bins[uint64(index)])


@inline_function
def prefetch_bin(distance: int | None, rows: NodeRows, position: int, feature: int) -> None:
    """Start to fetch the bin that a loop will need `distance` rows later."""
    if distance is not None:
        row = row_in(rows.samples[uint64(min(position + distance, rows.n_rows))])
        vector.prefetch(rows.bins, row * rows.row_step + feature * rows.feature_step)


@inline_function
def node_stats(rows: NodeRows) -> NodeStats:
    """The rows' total weight and extreme targets."""
    weight = vector.broadcast(0)
    low = high = vector.broadcast(rows.targets[0])
    for start in range(0, rows.n_rows, vector.WIDTH):
        inside = vector.iota() < rows.n_rows - start
        targets = select(inside, vector.load(rows.targets, start), rows.targets[0])
        weight += select(inside, weight_in(vector.load(rows.samples, start)), 0)
        low, high = min(low, targets), max(high, targets)
    return NodeStats(vector.reduce_add(weight), vector.reduce_min(low), vector.reduce_max(high))
