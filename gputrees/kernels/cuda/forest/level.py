"""The host's side of a level's queues: their memory, their lengths, and launches to fit them."""

from collections.abc import Iterable
from itertools import accumulate

import cupy as cp
import numpy as np

from gputrees.kernels.cuda.compiler import as_argument
from gputrees.kernels.cuda.forest.queues import (
    BLOCK,
    CHUNK_ROWS,
    N_COMMON_COUNTERS,
    N_COUNTERS,
    N_LISTS,
    N_QUEUES,
    SEGMENT_ROWS,
    SEGMENTS,
    WARP,
    WARP_ROWS,
    Queues,
    Schedule,
    segment_width_bits,
)
from gputrees.kernels.cuda.memory import empty_records
from gputrees.kernels.cuda.warp import LANES
from gputrees.kernels.layout.arrays import START, STOP, RecordArray, ceil_div
from gputrees.kernels.layout.forest import NODE, ForestContext


def small_rows(context: ForestContext) -> int:
    """The most rows of a node that shares a warp, whose search has no ranks and one score."""
    params = context.params
    if params.n_outputs > 1 or params.use_gain_ratio or params.multiway:
        return 0
    return min(LANES, context.categories.min_rows_to_rank - 1) if context.categories else LANES


def _n_counters(context: ForestContext) -> int:
    needs_all = context.params.multiway or context.monotonic_cst is not None
    return N_COUNTERS if needs_all else N_COMMON_COUNTERS


def bytes_per_entry(context: ForestContext) -> int:
    """The memory that a queued node takes."""
    return NODE.itemsize + 8 * _n_counters(context) + 16 * context.params.n_outputs


class LevelQueues:
    """The queues of one level at a time, in a batch of trees with `n_positions` in its arena."""

    def __init__(self, context: ForestContext, n_positions: int) -> None:
        self._n_positions, self._small_rows = n_positions, small_rows(context)
        most_rows = (*(2 << queue for queue in range(WARP - 1)), self._small_rows, WARP_ROWS)
        least_rows = (1, *(rows + 1 for rows in most_rows), CHUNK_ROWS + 1)
        self._most_nodes = [
            0 if queue < WARP and rows > self._small_rows else n_positions // rows
            for queue, rows in enumerate(least_rows)
        ]
        self._n_counters, self._n_outputs = _n_counters(context), context.params.n_outputs
        self._most_segments = n_positions // SEGMENT_ROWS + self._most_nodes[BLOCK]
        self._row_ranges = cp.empty(
            (self._most_segments + 2 * n_positions // CHUNK_ROWS + 1, 2), np.int32
        )
        self._ranges = cp.zeros((2, N_LISTS), np.int32)
        self._starts = self.counts = [0] * N_LISTS  # of each queue, and of the segments and chunks
        self._allocate(0)

    def _allocate(self, n_entries: int) -> None:
        self._nodes = empty_records(n_entries, NODE)
        counters = cp.empty((n_entries, self._n_counters), np.int64)
        target_range = cp.empty((n_entries, self._n_outputs, 2))
        arrays = (self._nodes, counters, target_range, self._row_ranges, self._ranges)
        self.queues = as_argument(Queues(*arrays, self._small_rows, self._n_positions))

    def clear(self, most_nodes: Iterable[int]) -> None:
        """Empty the queues, and make room for so many nodes in each, or as many as can exist."""
        sizes = map(min, most_nodes, self._most_nodes)
        *starts, n_entries = accumulate(sizes, initial=0)
        if n_entries > len(self.queues.nodes):
            self._allocate(n_entries * 3 // 2)
        self._starts = [*starts, 0, self._most_segments]
        self._ranges.set(np.array([self._starts, self._starts], np.int32))

    def read_counts(self) -> None:
        """Wait for the kernels that fill the queues."""
        ranges = self._ranges.get()
        self.counts = (ranges[STOP] - ranges[START]).tolist()

    def most_children(self) -> list[int]:
        """How many nodes this level can add to each queue of the next."""
        return [2 * sum(self.counts[queue:N_QUEUES]) for queue in range(N_QUEUES)]

    def nodes(self) -> RecordArray:
        """The `NODE` records, on the host."""
        records = self._nodes.memory.reshape(-1, NODE.itemsize)
        queues = zip(self._starts[:N_QUEUES], self.counts[:N_QUEUES], strict=True)
        nodes = cp.concatenate([records[start : start + count] for start, count in queues])
        return nodes.get().reshape(-1).view(NODE)

    def entries(self, queue: int) -> range:
        """The entries of a queue's nodes."""
        return range(self._starts[queue], self._starts[queue] + self.counts[queue])

    def schedule_nodes(self) -> Schedule:
        """A thread for each node."""
        return tuple(accumulate(self.counts[:N_QUEUES]))

    def schedule_small_nodes(self) -> Schedule:
        """Warps that give each small node a lane for each row."""
        return tuple(accumulate(self._count_warps(queue, queue + 1) for queue in range(WARP)))

    def schedule_segments(self) -> Schedule:
        """Warps for all the segments."""
        packed = (self._count_warps(queue, segment_width_bits(queue)) for queue in range(BLOCK))
        return tuple(accumulate([*packed, self.counts[SEGMENTS]]))

    def _count_warps(self, queue: int, width_bits: int) -> int:
        return ceil_div(self.counts[queue] << width_bits, LANES)
