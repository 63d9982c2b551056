"""Drawing each tree's rows."""

from numba import int64, uint32

from gputrees.kernels.cuda.compiler import Kernel, cuda
from gputrees.kernels.cuda.forest.queues import Queues, enqueue
from gputrees.kernels.cuda.warp import (
    LANES,
    ballot,
    count_lanes,
    count_lower_lanes,
    from_first_lane,
    lane_id,
)
from gputrees.kernels.layout.arrays import Array
from gputrees.kernels.layout.forest import Arena, ForestContext, RowSampling
from gputrees.kernels.rules.forest_nodes import create_root, sample_of
from gputrees.kernels.rules.random import bootstrap_seed, random_row, sampled_weight

RUN = 32 * LANES  # the draws, or the rows, that one warp takes


@Kernel
def count_draws(sampling: RowSampling, first_tree: int, counts: Array) -> None:
    """Add how often each tree's bootstrap draws each row to `counts[tree, row]`."""
    tree, run = divmod(int64(cuda.grid(1)) >> 5, (sampling.n_draws + RUN - 1) // RUN)
    if tree < counts.shape[0]:
        seed = bootstrap_seed(sampling, first_tree + tree)
        for counter in range(run * RUN + lane_id(), min((run + 1) * RUN, sampling.n_draws), LANES):
            cuda.atomic.add(counts, (tree, random_row(sampling, seed, counter)), uint32(1))


@Kernel
def fill_slots(
    context: ForestContext, arena: Arena, counts: Array, rows_per_tree: int, filled: Array
) -> None:
    """Each warp claims room for a run of rows, which keeps neighbours together."""
    sampling = context.sampling
    tree, run = divmod(int64(cuda.grid(1)) >> 5, (sampling.n_rows + RUN - 1) // RUN)
    if tree >= filled.size:
        return
    steps = range(run * RUN, min((run + 1) * RUN, sampling.n_rows), LANES)
    n_drawn = slot = 0
    for first in steps:
        row = first + lane_id()
        drawn = row < sampling.n_rows and sampled_weight(sampling, counts[tree], row) > 0
        n_drawn += count_lanes(ballot(drawn))
    if lane_id() == 0:
        slot = tree * rows_per_tree + cuda.atomic.add(filled, tree, n_drawn)
    slot = from_first_lane(slot)
    for first in steps:
        row = first + lane_id()
        weight = sampled_weight(sampling, counts[tree], row) if row < sampling.n_rows else 0
        drawn_lanes = ballot(weight > 0)
        if weight:
            own = slot + count_lower_lanes(drawn_lanes)
            arena.samples[0, own], arena.targets[0, own] = (
                sample_of(row, weight),
                context.targets[row],
            )
        slot += count_lanes(drawn_lanes)


@Kernel
def open_roots(
    context: ForestContext,
    arena: Arena,
    opened: Queues,
    first_tree: int,
    rows_per_tree: int,
    filled: Array,
) -> None:
    tree = int64(cuda.grid(1))
    if tree < filled.size:
        start = tree * rows_per_tree
        root = create_root(context, arena, first_tree, tree, start, start + filled[tree])
        enqueue(context.params, opened, root)
