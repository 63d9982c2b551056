"""A node's rows, and where their bins are read from."""

from typing import NamedTuple

from numba import int64, uint64

from gputrees.kernels.cpu.simd import vector
from gputrees.kernels.jit.decorators import inline_function, noinline_function
from gputrees.kernels.layout.arrays import BinArray, Float64Array, Int64Array
from gputrees.kernels.layout.forest import Arena, ForestContext, Node, NodeStats
from gputrees.kernels.rules.forest_nodes import row_in, sample_of, weight_in
from gputrees.kernels.rules.primitives import select

# What `NodeRows.bins` holds: the whole table; a subtree's copy, under other row numbers; the bins
# of a single feature; or its category ranks.
TABLE, LOCAL, COLUMN, RANKS = range(4)


class NodeRows(NamedTuple):
    """A node's rows by position, from 0. Bins are at `row * row_step + feature * feature_step`."""

    samples: Int64Array  # runs on past the node, so that a whole vector can always be loaded
    targets: Float64Array
    n_rows: int
    bins: BinArray  # flat; empty for a table that is only sparse
    row_step: int
    feature_step: int
    source: int


class NodeContext(NamedTuple):
    """What the splitter knows of the node that it is working on."""

    node: Node
    rows: NodeRows
    stats: NodeStats


@inline_function
def _rows_in(
    arena: Arena, node: Node, bins: BinArray, row_step: int, feature_step: int, source: int
) -> NodeRows:
    side, n_rows = node.depth & 1, node.stop - node.start
    samples, targets = arena.samples[side, node.start :], arena.targets[side, node.start :]
    return NodeRows(samples, targets, n_rows, vector.flat(bins), row_step, feature_step, source)


@inline_function
def table_rows(context: ForestContext, arena: Arena, node: Node) -> NodeRows:
    """A node's rows with the table's bins: by feature while that touches fewer cache lines."""
    by_row, by_feature = context.binned.by_row, context.binned.by_feature
    n_searched, n_rows = context.params.max_features, node.stop - node.start
    lines_of_row = min(n_searched, (by_row.shape[1] + 63) >> 6)
    if by_feature.size and n_rows * lines_of_row * 128 > n_searched * by_row.shape[0]:
        return _rows_in(arena, node, by_feature, 1, by_feature.shape[1], TABLE)
    return _rows_in(arena, node, by_row, by_row.shape[1], 1, TABLE)


@inline_function
def local_rows(arena: Arena, node: Node, local_bins: BinArray) -> NodeRows:
    """A node's rows, after `copy_rows_local` of the node or of an ancestor."""
    return _rows_in(arena, node, local_bins, local_bins.shape[1], 1, LOCAL)


@noinline_function
def copy_rows_local(by_row: BinArray, samples: Int64Array, local_bins: BinArray) -> None:
    """Copy a node's bins together into `local_bins[row, feature]`, and renumber its rows to match.

    Scattered rows each hold a page and a cache line, and the subtree reads them at every level.
    """
    source, width = vector.flat(by_row), by_row.shape[1]
    for position in range(samples.size):
        vector.prefetch(source, row_in(samples[min(position + 16, samples.size - 1)]) * width)
        vector.copy(local_bins[position], by_row[row_in(samples[position])])
        samples[position] = sample_of(position, weight_in(samples[position]))


@inline_function
def with_column(rows: NodeRows, column: BinArray, source: int) -> NodeRows:
    """The same rows, with `column[row]` as the bins of whichever feature is asked for."""
    return NodeRows(rows.samples, rows.targets, rows.n_rows, column, 1, 0, source)


@inline_function
def with_targets(rows: NodeRows, targets: Float64Array) -> NodeRows:
    """The same rows, with the targets of another output."""
    samples, _, n_rows, bins, row_step, feature_step, source = rows
    return NodeRows(samples, targets, n_rows, bins, row_step, feature_step, source)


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
