"""A warp's histogram of one feature of a node, a tile of codes at a time."""

from typing import NamedTuple

from numba import int32, uint64

from gputrees.kernels.cuda.compiler import cuda, device_function
from gputrees.kernels.cuda.forest.partition import bin_at, target_at
from gputrees.kernels.cuda.forest.splitter.categorical import Ranked, ranked_bin
from gputrees.kernels.cuda.forest.splitter.histogram import HistogramLayout, add_row, payload_of
from gputrees.kernels.cuda.warp import ALL_LANES, LANES, lane_id, warp_max
from gputrees.kernels.layout.arrays import Array
from gputrees.kernels.layout.bins import MAX_BIN, MISSING_BIN
from gputrees.kernels.layout.forest import Arena, ForestContext, Node
from gputrees.kernels.rules.forest_nodes import weight_in
from gputrees.kernels.rules.random import random_bin_threshold, widen_range

TILE_CELLS = 256

# The number of cells, and what to add to a cell, other than MISSING_BIN, to get its code.
Window = tuple[int, int]


class FeatureReader(NamedTuple):
    feature: int
    ranked: Ranked | None
    targets: Array  # [row]; None for those in the arena


@device_function
def bin_range(
    context: ForestContext, arena: Arena, node: Node, source: FeatureReader
) -> tuple[int, int]:
    """The extreme codes among the node's values."""
    least, most = MAX_BIN, MISSING_BIN
    for slot in range(node.start + lane_id(), node.stop, LANES):
        bin_index = bin_at(context, arena.samples[node.depth & 1, slot], source.feature)
        least, most = widen_range(least, most, ranked_bin(source.ranked, bin_index))
    return -warp_max(-least), warp_max(most)


@device_function
def first_tile(
    context: ForestContext, arena: Arena, node: Node, source: FeatureReader, stride: int
) -> tuple[int, int]:
    """Its first code, and the most cells of a tile. An extra tree needs one, around its cut."""
    if not context.params.random_splits:
        return 1, stride
    least, most = bin_range(context, arena, node, source)
    return max(random_bin_threshold(context.bin_edges, node, source.feature, least, most), 1), 3


@device_function
def next_tile(context: ForestContext, window: Window, n_bins: int, beyond: int) -> int:
    """Its first code, from what `fill_tile` returned."""
    is_last = context.params.random_splits or window[0] + window[1] == n_bins
    return n_bins if is_last else -warp_max(int32(-beyond))


@device_function
def fill_tile(
    context: ForestContext,
    arena: Arena,
    node: Node,
    source: FeatureReader,
    planes: HistogramLayout,
    window: Window,
    out: tuple[Array, Array],
) -> int:
    """The tile's first and last cells of values also take all the codes below and above it.

    `out` is the cells and, unless it is empty, a list of each row's cell. Return the least code
    that this lane put in the last cell.
    """
    (n_cells, offset), (cells, listed), beyond = window, out, MAX_BIN + 1
    samples, targets = arena.samples[node.depth & 1], arena.targets[node.depth & 1]
    for plane in range(planes.n_planes):
        for cell in range(lane_id(), n_cells, LANES):
            cells[uint64(plane * planes.stride + cell)] = 0
    cuda.syncwarp(ALL_LANES)
    for slot in range(node.start + lane_id(), node.stop, LANES):
        sample = samples[uint64(slot)]
        target, weight = target_at(source.targets, targets, slot, sample), weight_in(sample)
        bin_index = ranked_bin(source.ranked, bin_at(context, sample, source.feature))
        cell = (
            MISSING_BIN
            if bin_index == MISSING_BIN
            else min(max(bin_index - offset, 1), n_cells - 1)
        )
        beyond = min(beyond, bin_index) if cell == n_cells - 1 else beyond
        if listed.size:
            listed[uint64(slot - node.start)] = cell
        add_row(cells, planes, cell, weight, payload_of(planes, target, weight))
    return beyond
