"""Scoring a multiway split from a warp's histograms."""

from numba import int32

from gputrees.kernels.cuda.compiler import cuda, device_function
from gputrees.kernels.cuda.forest.partition import bin_at
from gputrees.kernels.cuda.forest.splitter.bin_windows import FeatureReader, fill_tile
from gputrees.kernels.cuda.forest.splitter.histogram import HistogramLayout, cell_at, counted_rows
from gputrees.kernels.cuda.warp import ALL_LANES, LANES, lane_id, warp_max, warp_sum
from gputrees.kernels.layout.arrays import Array
from gputrees.kernels.layout.bins import MAX_BIN, MISSING_BIN
from gputrees.kernels.layout.forest import ENTROPY, Arena, ForestContext, Node
from gputrees.kernels.rules.criteria import class_term, entropy_of
from gputrees.kernels.rules.multiway import Branches, add_branch, multiway_key


@device_function
def extreme_bins(context: ForestContext, arena: Arena, node: Node, feature: int) -> tuple[int, int]:
    """MISSING_BIN counts as a code like any other."""
    least, most = MAX_BIN, MISSING_BIN
    for slot in range(node.start + lane_id(), node.stop, LANES):
        bin_index = bin_at(context, arena.samples[node.depth & 1, slot], feature)
        least, most = min(least, bin_index), max(most, bin_index)
    return -warp_max(-least), warp_max(most)


@device_function
def try_multiway(
    context: ForestContext,
    arena: Arena,
    node: Node,
    drawn: tuple[int, FeatureReader],
    planes: HistogramLayout,
    cells: Array,
) -> tuple[int, int]:
    """The key and the split information of a feature, given by its slot and its source."""
    (slot, source), sums, all_terms = drawn, Branches(0, 0, 0), 0
    binned = extreme_bins(context, arena, node, source.feature)
    first_bin, is_first = max(binned[0], 1), True
    while is_first or first_bin <= binned[1]:
        # Only the cells from 2 to the last but one hold a single code, apart from MISSING_BIN's.
        n_cells = min(binned[1] - first_bin + 4, planes.stride)
        window = (n_cells, first_bin - 2)
        beyond = fill_tile(context, arena, node, source, planes, window, (cells, cells[:0]))
        cuda.syncwarp(ALL_LANES)
        for cell in range(lane_id(), n_cells - 1, LANES):
            if counted_rows(cells, planes, cell) and (cell > 1 or is_first):
                sums = _add_cell(context, cells, planes, cell, sums)
        if is_first:
            all_terms = _node_terms(cells, planes, n_cells)
        cuda.syncwarp(ALL_LANES)
        first_bin, is_first = -warp_max(int32(-beyond)), False
    sums = Branches(warp_sum(sums.entropy), warp_sum(sums.terms), warp_sum(sums.n_large))
    entropy = entropy_of(planes.weight, all_terms, planes.scale)
    key = multiway_key(context.params, slot, binned[0], binned[1], entropy, sums)
    return key, entropy_of(planes.weight, sums.terms, planes.scale)


@device_function
def _add_cell(
    context: ForestContext, cells: Array, planes: HistogramLayout, cell: int, sums: Branches
) -> Branches:
    weight = terms = 0
    for plane in range(planes.n_classes):
        weight += cell_at(cells, planes, plane, cell)
        terms += class_term(ENTROPY, cell_at(cells, planes, plane, cell), planes.scale)
    n_rows = counted_rows(cells, planes, cell)
    return add_branch(context.params, sums, n_rows, weight, terms, planes.scale)


@device_function
def _node_terms(cells: Array, planes: HistogramLayout, n_cells: int) -> int:
    terms = 0
    for plane in range(planes.n_classes):
        weight = 0
        for cell in range(lane_id(), n_cells, LANES):
            weight += cell_at(cells, planes, plane, cell)
        terms += class_term(ENTROPY, warp_sum(weight), planes.scale)
    return terms
