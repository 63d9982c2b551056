"""The memory that a team grows trees in, and the orders that its leader gives."""

from typing import NamedTuple

import numpy as np

from gputrees.kernels.cpu.boosting import barrier
from gputrees.kernels.cpu.boosting.feature_bundles import BYTE_CELLS, FeatureBundles
from gputrees.kernels.cpu.boosting.histogram import CategoryScratch
from gputrees.kernels.cpu.simd.vector import WIDTH
from gputrees.kernels.host.memory import aligned
from gputrees.kernels.layout.arrays import Array, ceil_div
from gputrees.kernels.layout.boosting import (
    BOOSTING_NODE,
    BoostingContext,
    GrowingTree,
    LossInputs,
    new_growing_tree,
)

MEASURE, START_ROUND, DIVIDE, SEARCH, UPDATE = range(5)
# The leader's orders: the phase; the tree's number; the node being split; how many nodes there are;
# its smaller child and its larger, or -1 for one not to search; and whether parts fill by rows.
STEP, NUMBER, PARENT, N_NODES, SMALL, LARGE, BY_ROWS = range(7)


class Workspace(NamedTuple):
    """A team's memory."""

    counters: Array
    command: Array
    first_rows: Array  # [part], and the total
    first_bundles: Array
    slopes: Array  # the memory of `pairs`, as float64
    pairs: Array
    rows: Array  # [depth % 2, place]
    row_ranges: Array  # [part, node, start or stop]: of its rows
    gradient_bounds: Array  # [part, gradient or hessian]
    sums: Array  # [part, gradient or hessian]
    sides: Array  # [code]: 1 if it goes left at the node being split
    pool: Array  # [slot]: the histogram of an open node
    slots: Array  # [node]
    free_slots: Array
    splittable_nodes: Array  # the open nodes that have a split
    private: Array  # [part after the first]: a histogram of its own rows
    offers: Array  # [part, small or large]: a NODE with the best split among the part's bundles
    offered_sets: Array
    category_scratches: CategoryScratch  # each array by part


class RoundContext(NamedTuple):
    boost: BoostingContext
    scores: LossInputs
    bundles: FeatureBundles
    workspace: Workspace
    growing: GrowingTree
    updates_scores: bool


def new_memory(
    boost: BoostingContext, scores: LossInputs, bundles: FeatureBundles, n_parts: int
) -> tuple[Workspace, GrowingTree]:
    params, n_rows = boost.context.params, len(scores.targets)
    n_leaves = params.max_leaves or max(
        min(n_rows // params.min_samples_leaf, 1 << min(params.max_depth, 31)), 1
    )
    growing = new_growing_tree(boost, 2 * n_leaves)
    n_slots = (params.max_leaves or n_rows.bit_length()) + 2
    pairs, n_cells = aligned(2 * (n_rows + WIDTH), np.int64), 2 * int(bundles.first_cells[-1])
    n_bins = max(int(bundles.n_bins.max()), BYTE_CELLS) + 2 * WIDTH
    first_rows = np.minimum(
        np.arange(n_parts + 1) * WIDTH * ceil_div(n_rows, WIDTH * n_parts), n_rows
    )
    costs = np.cumsum(
        np.append(0, (bundles.n_bins + 60) * (1 + np.diff(bundles.first_features)) // 2)
    )
    workspace = Workspace(
        counters=barrier.new_counters(n_parts),
        command=aligned(8, np.int64),
        first_rows=first_rows,
        first_bundles=abs(costs - np.linspace(0, costs[-1], n_parts + 1)[:, None]).argmin(axis=1),
        slopes=pairs.view(np.float64),
        pairs=pairs,
        rows=aligned((2, n_rows), np.uint32),
        row_ranges=aligned((n_parts, 2 * n_leaves, 2), np.int64),
        gradient_bounds=aligned((n_parts, 8), np.float64, zeroed=True),
        sums=aligned((n_parts, 8), np.int64),
        sides=aligned(n_bins, np.uint8),
        pool=aligned((n_slots, n_cells), np.int64),
        slots=np.empty(2 * n_leaves, np.int64),
        free_slots=np.empty(n_slots, np.int64),
        splittable_nodes=np.empty(n_slots, np.int64),
        private=aligned((n_parts - 1, n_cells), np.int64),
        offers=aligned((n_parts, 4), BOOSTING_NODE),
        offered_sets=aligned((n_parts, 2, growing.category_bitsets.shape[1]), np.int64),
        category_scratches=CategoryScratch(
            own=aligned((n_parts, 2 * BYTE_CELLS), np.int64),
            tallies=aligned((n_parts, n_bins, 2), np.int64),
            ranks=aligned((n_parts, n_bins), np.uint8),
            merged=aligned((n_parts, 2 * BYTE_CELLS), np.int64),
        ),
    )
    return workspace, growing
