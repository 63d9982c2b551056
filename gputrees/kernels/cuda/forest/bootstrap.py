"""Sampling each tree's rows."""

from numba import int32, uint32

from gputrees.kernels.cuda.compiler import cuda, kernel
from gputrees.kernels.cuda.forest.queues import Queues, enqueue
from gputrees.kernels.cuda.warp import (
    LANES,
    ballot,
    count_lanes,
    count_lower_lanes,
    from_first_lane,
    lane_id,
    thread_index,
)
from gputrees.kernels.layout.arrays import Int32Array, UInt32Array
from gputrees.kernels.layout.forest import Arena, ForestContext, RowSampling
from gputrees.kernels.rules.forest_nodes import create_root, sample_of
from gputrees.kernels.rules.random import bootstrap_seed, random_row, sampled_weight

RUN = 32 * LANES  # the draws, or the rows, that one warp takes


@kernel(resident_blocks=4)
def count_draws(sampling: RowSampling, first_tree: int, counts: UInt32Array) -> None:
    """Add how often each tree's bootstrap draws each row to `counts[tree, row]`."""
    tree, run = divmod(thread_index() >> 5, (sampling.n_draws + RUN - 1) // RUN)
    if tree < counts.shape[0]:
        seed = bootstrap_seed(sampling, first_tree + tree)
        for counter in range(run * RUN + lane_id(), min((run + 1) * RUN, sampling.n_draws), LANES):
            cuda.atomic.add(counts, (tree, random_row(sampling, seed, counter)), uint32(1))


@kernel(resident_blocks=4)
def place_rows(
    context: ForestContext,
    arena: Arena,
    counts: UInt32Array,
    rows_per_tree: int,
    n_placed: Int32Array,
) -> None:
    """Write the rows of positive weight to each tree's part of the arena, and count them.

    Each warp claims room for a run of rows, which keeps neighbours together.
    """
    sampling = context.sampling
    tree, run = divmod(thread_index() >> 5, (sampling.n_rows + RUN - 1) // RUN)
    if tree >= n_placed.size:
        return
    steps = range(run * RUN, min((run + 1) * RUN, sampling.n_rows), LANES)
    n_drawn = position = 0
    for first in steps:
        row = first + lane_id()
        is_drawn = row < sampling.n_rows and sampled_weight(sampling, counts[tree], row) > 0
        n_drawn += count_lanes(ballot(is_drawn))
    if lane_id() == 0:
        position = tree * rows_per_tree + cuda.atomic.add(n_placed, tree, n_drawn)
    position = from_first_lane(int32(position))
    for first in steps:
        row = first + lane_id()
        weight = sampled_weight(sampling, counts[tree], row) if row < sampling.n_rows else 0
        drawn_lanes = ballot(weight > 0)
        if weight:
            row_position = uint32(position + count_lower_lanes(drawn_lanes))
            arena.samples[0, row_position] = sample_of(row, weight)
            arena.targets[0, row_position] = context.targets[row]
        position += count_lanes(drawn_lanes)


@kernel(resident_blocks=4)
def create_roots(
    context: ForestContext,
    arena: Arena,
    opened: Queues,
    first_tree: int,
    rows_per_tree: int,
    n_placed: Int32Array,
) -> None:
    """Add each tree's root, of `n_placed[tree]` rows, to `opened`."""
    tree = thread_index()
    if tree < n_placed.size:
        start, stop = tree * rows_per_tree, tree * rows_per_tree + n_placed[tree]
        enqueue(opened, create_root(context, arena, first_tree, tree, start, stop))
