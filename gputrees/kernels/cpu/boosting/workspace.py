"""The memory that a team grows trees in, and the orders that its leader gives."""

from typing import NamedTuple

import numpy as np

from gputrees.kernels.cpu.boosting import barrier
from gputrees.kernels.cpu.boosting.feature_bundles import BYTE_CELLS, Strands
from gputrees.kernels.cpu.boosting.histogram import Desk
from gputrees.kernels.cpu.simd.vector import WIDTH
from gputrees.kernels.host.memory import aligned
from gputrees.kernels.layout.arrays import Array, divide_up
from gputrees.kernels.layout.boosting import BUD, BoostTask, Grove, Scores, new_grove

MEASURE, PLANT, DIVIDE, SEARCH, UPDATE = range(5)
# The leader's orders: the phase; the tree's number; the bud being split; how many buds there are;
# its smaller child and its larger, or -1 for one not to search; and whether parts fill by rows.
STEP, NUMBER, PARENT, N_BUDS, SMALL, LARGE, BY_ROWS = range(7)


class Bench(NamedTuple):
    """A team's memory."""

    board: Array
    orders: Array
    first_rows: Array  # [part], and the total
    first_strands: Array
    slopes: Array  # the memory of `pairs`, as float64
    pairs: Array
    rows: Array  # [depth % 2, place]
    spans: Array  # [part, bud, start or stop]: of its rows
    extremes: Array  # [part, gradient or hessian]
    sums: Array  # [part, gradient or hessian]
    sides: Array  # [code]: 1 if it goes left at the bud being split
    pool: Array  # [slot]: the histogram of an open bud
    slots: Array  # [bud]
    free_slots: Array
    waiting: Array  # the open buds that have a split
    private: Array  # [part after the first]: a histogram of its own rows
    offers: Array  # [part, small or large]: a BUD with the best split among the part's strands
    offered_sets: Array
    desks: Desk  # each array by part


class Plot(NamedTuple):
    boost: BoostTask
    scores: Scores
    strands: Strands
    bench: Bench
    grove: Grove
    updates_scores: bool


def new_memory(
    boost: BoostTask, scores: Scores, strands: Strands, n_parts: int
) -> tuple[Bench, Grove]:
    settings, n_rows = boost.task.settings, len(scores.targets)
    n_leaves = settings.max_leaves or max(
        min(n_rows // settings.min_rows_leaf, 1 << min(settings.max_depth, 31)), 1
    )
    grove = new_grove(boost, 2 * n_leaves)
    n_slots = (settings.max_leaves or n_rows.bit_length()) + 2
    pairs, n_cells = aligned(2 * (n_rows + WIDTH), np.int64), 2 * int(strands.first_cells[-1])
    n_codes = max(int(strands.n_codes.max()), BYTE_CELLS) + 2 * WIDTH
    first_rows = np.minimum(
        np.arange(n_parts + 1) * WIDTH * divide_up(n_rows, WIDTH * n_parts), n_rows
    )
    costs = np.cumsum(
        np.append(0, (strands.n_codes + 60) * (1 + np.diff(strands.first_members)) // 2)
    )
    bench = Bench(
        board=barrier.new_board(n_parts),
        orders=aligned(8, np.int64),
        first_rows=first_rows,
        first_strands=abs(costs - np.linspace(0, costs[-1], n_parts + 1)[:, None]).argmin(axis=1),
        slopes=pairs.view(np.float64),
        pairs=pairs,
        rows=aligned((2, n_rows), np.uint32),
        spans=aligned((n_parts, 2 * n_leaves, 2), np.int64),
        extremes=aligned((n_parts, 8), np.float64, zeroed=True),
        sums=aligned((n_parts, 8), np.int64),
        sides=aligned(n_codes, np.uint8),
        pool=aligned((n_slots, n_cells), np.int64),
        slots=np.empty(2 * n_leaves, np.int64),
        free_slots=np.empty(n_slots, np.int64),
        waiting=np.empty(n_slots, np.int64),
        private=aligned((n_parts - 1, n_cells), np.int64),
        offers=aligned((n_parts, 4), BUD),
        offered_sets=aligned((n_parts, 2, grove.sets.shape[1]), np.int64),
        desks=Desk(
            own=aligned((n_parts, 2 * BYTE_CELLS), np.int64),
            tallies=aligned((n_parts, n_codes, 2), np.int64),
            ranks=aligned((n_parts, n_codes), np.uint8),
            merged=aligned((n_parts, 2 * BYTE_CELLS), np.int64),
        ),
    )
    return bench, grove
