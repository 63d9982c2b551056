"""Passing boosted nodes' rows to their children."""

from numba import int64, uint64

from gputrees.kernels.cuda.compiler import Kernel, cuda
from gputrees.kernels.cuda.warp import (
    LANES,
    ballot,
    count_lanes,
    count_lower_lanes,
    from_first_lane,
    lane_id,
)
from gputrees.kernels.layout.arrays import Array
from gputrees.kernels.layout.boosting import BoostingContext
from gputrees.kernels.rules.boosting.nodes import bin_split_of_node, node_sends_left


@Kernel
def divide_rows(
    boost: BoostingContext,
    nodes: Array,
    category_bitsets: Array,
    chunks: Array,
    cursors: Array,
    rows: Array,
    moved: Array,
) -> None:
    """A warp moves a chunk (node, start, stop) of at most RUN rows. `cursors[node]` close in."""
    chunk = int64(cuda.grid(1)) >> 5
    if chunk >= chunks.shape[0]:
        return
    index, start, stop = chunks[chunk, 0], chunks[chunk, 1], chunks[chunk, 2]
    node, left_bits, n_left = nodes[index], 0, 0
    bin_split, n_steps = (
        bin_split_of_node(boost.context.params, node),
        (stop - start + LANES - 1) >> 5,
    )
    for step in range(n_steps):
        place, left = start + step * LANES + lane_id(), False
        if place < stop:
            bin_index = boost.context.binned.by_row[uint64(rows[uint64(place)]), bin_split.feature]
            left = node_sends_left(bin_split, node, category_bitsets[index], int64(bin_index))
        left_bits, n_left = left_bits | (int64(left) << step), n_left + count_lanes(ballot(left))
    front = back = 0
    if lane_id() == 0:
        front = cuda.atomic.add(cursors, (index, 0), n_left)
        n_right = stop - start - n_left
        back = cuda.atomic.add(cursors, (index, 1), -n_right) - n_right
    front, back = from_first_lane(front), from_first_lane(back)
    for step in range(n_steps):
        place, left = start + step * LANES + lane_id(), (left_bits >> step) & 1 == 1
        left_sums = ballot(left)
        if place < stop:
            before = count_lower_lanes(left_sums)
            moved[uint64(front + before if left else back + lane_id() - before)] = rows[
                uint64(place)
            ]
        front, back = front + count_lanes(left_sums), back + LANES - count_lanes(left_sums)
