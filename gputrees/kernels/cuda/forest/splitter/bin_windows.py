"""A warp's histogram of one feature of a node, a tile of codes at a time."""

from typing import NamedTuple

from numba import int32, uint64

from gputrees.kernels.cuda.compiler import cuda, device_function
from gputrees.kernels.cuda.forest.partition import code_at, target_at
from gputrees.kernels.cuda.forest.splitter.categorical import Ranked, ranked_code
from gputrees.kernels.cuda.forest.splitter.histogram import Planes, add_row, payload_of
from gputrees.kernels.cuda.warp import ALL_LANES, LANES, lane_id, warp_max
from gputrees.kernels.layout.arrays import Array
from gputrees.kernels.layout.bins import MAX_CODE, MISSING
from gputrees.kernels.layout.forest import Arena, Node, Task
from gputrees.kernels.rules.forest_nodes import weight_in
from gputrees.kernels.rules.random import draw_cut, widen_range

TILE_CELLS = 256

# The number of cells, and what to add to a cell, other than MISSING, to get its code.
Window = tuple[int, int]


class Source(NamedTuple):
    feature: int
    ranked: Ranked | None
    targets: Array  # [row]; None for those in the arena


@device_function
def code_range(task: Task, arena: Arena, node: Node, source: Source) -> tuple[int, int]:
    """The extreme codes among the node's values."""
    least, most = MAX_CODE, MISSING
    for slot in range(node.start + lane_id(), node.stop, LANES):
        code = code_at(task, arena.samples[node.depth & 1, slot], source.feature)
        least, most = widen_range(least, most, ranked_code(source.ranked, code))
    return -warp_max(-least), warp_max(most)


@device_function
def first_tile(
    task: Task, arena: Arena, node: Node, source: Source, stride: int
) -> tuple[int, int]:
    """Its first code, and the most cells of a tile. An extra tree needs one, around its cut."""
    if not task.settings.random_cuts:
        return 1, stride
    least, most = code_range(task, arena, node, source)
    return max(draw_cut(task.bins, node, source.feature, least, most), 1), 3


@device_function
def next_tile(task: Task, window: Window, n_codes: int, beyond: int) -> int:
    """Its first code, from what `fill_tile` returned."""
    is_last = task.settings.random_cuts or window[0] + window[1] == n_codes
    return n_codes if is_last else -warp_max(int32(-beyond))


@device_function
def fill_tile(
    task: Task,
    arena: Arena,
    node: Node,
    source: Source,
    planes: Planes,
    window: Window,
    out: tuple[Array, Array],
) -> int:
    """The tile's first and last cells of values also take all the codes below and above it.

    `out` is the cells and, unless it is empty, a list of each row's cell. Return the least code
    that this lane put in the last cell.
    """
    (n_cells, offset), (cells, listed), beyond = window, out, MAX_CODE + 1
    samples, targets = arena.samples[node.depth & 1], arena.targets[node.depth & 1]
    for plane in range(planes.n_planes):
        for cell in range(lane_id(), n_cells, LANES):
            cells[uint64(plane * planes.stride + cell)] = 0
    cuda.syncwarp(ALL_LANES)
    for slot in range(node.start + lane_id(), node.stop, LANES):
        sample = samples[uint64(slot)]
        target, weight = target_at(source.targets, targets, slot, sample), weight_in(sample)
        code = ranked_code(source.ranked, code_at(task, sample, source.feature))
        cell = MISSING if code == MISSING else min(max(code - offset, 1), n_cells - 1)
        beyond = min(beyond, code) if cell == n_cells - 1 else beyond
        if listed.size:
            listed[uint64(slot - node.start)] = cell
        add_row(cells, planes, cell, weight, payload_of(planes, target, weight))
    return beyond
