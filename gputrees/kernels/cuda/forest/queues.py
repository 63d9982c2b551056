"""The open nodes of a level, queued by size so that each gets as many threads as it can use.

Small nodes share warps: queue `q` holds those of up to `2 << q` rows. A node in `WARP` is searched
by a warp, one in `BLOCK` by a block, and one in `LARGE` by a block for each *chunk* of its rows.
The last two kinds are also listed in *segments*, each of which a warp summarizes and partitions.
"""

import math
from typing import NamedTuple

from numba import int32, int64, uint32

from gputrees.kernels.cuda.compiler import cuda, device_function
from gputrees.kernels.cuda.warp import (
    LANES,
    count_lanes,
    count_lower_lanes,
    group_sum,
    highest_lane,
    lane_id,
    thread_index,
)
from gputrees.kernels.jit.decorators import inline_function
from gputrees.kernels.layout.arrays import (
    HIGH,
    LOW,
    START,
    STOP,
    Float64Array,
    Int32Array,
    Int64Array,
    RecordArray,
)
from gputrees.kernels.layout.forest import Node
from gputrees.kernels.rules.forest_nodes import store_node

WARP, BLOCK, LARGE, SEGMENTS, CHUNKS = range(5, 10)
N_QUEUES, N_LISTS = LARGE + 1, CHUNKS + 1
WARP_ROWS = 128
SEGMENT_ROWS = LANES * 32  # a lane keeps a bit for each of its rows
CHUNK_ROWS = 4096

# The columns of `Queues.counters`.
(
    WEIGHT,
    KEY,  # of the best split
    SIDE_COUNTS,  # the rows partitioned so far: those on the right << 32 | those on the left
    INVERTED_GAP,  # MAX_BIN less the least `distance_right`
    HAS_MISSING,
    SUM,  # of the weighted fixed-point targets, of a leaf or under monotonic constraints
    SQUARES,
    # Only monotonic constraints and multiway splits need the rest.
    LEFT_WEIGHT,
    LEFT_SUM,
    LOW_BIN,  # MAX_BIN less the least bin of the feature of a multiway split
    HIGH_BIN,
) = range(11)
N_COMMON_COUNTERS, N_COUNTERS = SQUARES + 1, HIGH_BIN + 1

_ENTRY, _FIRST_ROW = range(2)  # of `Queues.row_ranges`

# Where a launch's threads or warps for each queue end. Each starts where the last ended.
Schedule = tuple[int, ...]


class Queues(NamedTuple):
    """A level's nodes, and what its kernels find out about them. A node's index is its *entry*."""

    nodes: RecordArray  # [entry]
    counters: Int64Array  # [entry, column]: zeros, which kernels raise by atomics
    target_range: Float64Array  # [entry, output, LOW or HIGH]: of the targets
    row_ranges: Int32Array  # [segment or chunk]: its node's entry, and its first row in the node
    ranges: Int32Array  # [START or STOP, list]: of a queue's entries, or of SEGMENTS or CHUNKS
    small_rows: int  # the most rows of a node below WARP
    n_positions: int  # in the arena


class RowRange(NamedTuple):
    """All or some of a node's rows, at `start:stop` in the arena's two buffers laid end to end."""

    entry: int
    start: int
    stop: int


class Segment(NamedTuple):
    """Rows for a group of `width` lanes. This lane takes every `width`th row from `first` on."""

    entry: int
    start: int
    stop: int
    first: int
    width: int


@device_function
def enqueue(queues: Queues, node: Node) -> None:
    """Add a node to the queue for its size."""
    n_rows = node.stop - node.start
    queue = WARP + (n_rows > WARP_ROWS) + (n_rows > CHUNK_ROWS)
    if n_rows <= queues.small_rows:
        queue = highest_lane((n_rows - 1) | 1)
    entry = _claim_entry(queues, queue)
    store_node(queues.nodes[entry], node)
    counters = queues.counters[entry]
    for column in range(N_COMMON_COUNTERS):  # apart, as a constant length is unrolled
        counters[column] = 0
    for column in range(N_COMMON_COUNTERS, counters.size):
        counters[column] = 0
    if queue >= BLOCK:
        for target_range in queues.target_range[entry]:
            target_range[LOW], target_range[HIGH] = math.inf, -math.inf
        _list_row_ranges(queues, SEGMENTS, entry, node, SEGMENT_ROWS)
    if queue == LARGE:
        _list_row_ranges(queues, CHUNKS, entry, node, CHUNK_ROWS)


@device_function
def _claim_entry(queues: Queues, queue: int) -> int:
    """The lanes that want one queue share an atomic: every node of a level passes through here."""
    peers = cuda.match_any_sync(cuda.activemask(), int32(queue))
    leader, first = highest_lane(peers), int32(0)
    if lane_id() == leader:
        first = cuda.atomic.add(queues.ranges[STOP], uint32(queue), count_lanes(peers))
    return uint32(cuda.shfl_sync(peers, first, leader) + count_lower_lanes(peers))


@device_function
def _list_row_ranges(queues: Queues, kind: int, entry: int, node: Node, range_rows: int) -> None:
    n_ranges = (node.stop - node.start + range_rows - 1) // range_rows
    first = cuda.atomic.add(queues.ranges[STOP], kind, n_ranges)
    for index in range(n_ranges):
        row_range = queues.row_ranges[uint32(first + index)]
        row_range[_ENTRY], row_range[_FIRST_ROW] = entry, index * range_rows


@device_function
def buffer_start(queues: Queues, depth: int) -> int:
    """Where the arena's buffer for a depth starts, if the two are laid end to end."""
    return int32(queues.n_positions if depth & 1 else 0)


@device_function
def whole_node(queues: Queues, entry: int) -> RowRange:
    """All of a node's rows."""
    record = queues.nodes[entry]
    offset = buffer_start(queues, record.depth)
    return RowRange(entry, int32(offset + record.start), int32(offset + record.stop))


@device_function
def listed_rows(queues: Queues, kind: int, index: int) -> RowRange:
    """The segment or the chunk with this index."""
    row_range = queues.row_ranges[uint32(queues.ranges[START, kind] + index)]
    entry, start, stop = whole_node(queues, uint32(row_range[_ENTRY]))
    start, range_rows = (
        int32(start + row_range[_FIRST_ROW]),
        SEGMENT_ROWS if kind == SEGMENTS else CHUNK_ROWS,
    )
    return RowRange(entry, start, int32(min(start + range_rows, stop)))


@device_function
def locate(schedule: Schedule, index: int) -> tuple[int, int]:
    """The queue that a launch's thread or warp serves, and its index among those that do."""
    queue = first = 0
    for stop in schedule:
        queue, first = queue + (index >= stop), stop if index >= stop else first
    return uint32(queue), uint32(index - first)


@device_function
def packed_node(queues: Queues, queue: int, warp: int, width_bits: int) -> Segment:
    """The node of this lane's group, where the queue's nodes take `1 << width_bits` lanes each.

    Groups past the queue's end get its last node with no rows, and can run the same code.
    """
    width, last = int32(1 << width_bits), queues.ranges[STOP, queue] - 1
    wanted = queues.ranges[START, queue] + ((int64(warp) * LANES + lane_id()) >> width_bits)
    entry, start, stop = whole_node(queues, uint32(min(wanted, last)))
    first = int32(start + (lane_id() & (width - 1)))
    return Segment(entry, start, stop if wanted <= last else start, first, width)


@inline_function
def segment_width_bits(queue: int) -> int:
    """A node below BLOCK is one segment, of 1 to 8 lanes: more would mostly be reducing."""
    return (queue + 1) >> 1


@device_function
def scheduled_segment(queues: Queues, schedule: Schedule) -> Segment:
    """The segment of this lane's group. The schedule counts warps; BLOCK's take SEGMENTS."""
    queue, warp = locate(schedule, thread_index() >> 5)
    if queue < BLOCK:
        return packed_node(queues, queue, warp, segment_width_bits(queue))
    entry, start, stop = listed_rows(queues, SEGMENTS, warp)
    return Segment(entry, start, stop, int32(start + lane_id()), int32(LANES))


@device_function
def is_first_lane(segment: Segment) -> bool:
    """Whether this lane is the one that writes a segment's results."""
    return segment.first == segment.start and segment.start < segment.stop


@device_function
def has_several_segments(node: Node) -> bool:
    """Whether more than one group of lanes adds up the node's rows."""
    return node.stop - node.start > SEGMENT_ROWS


@device_function
def add_to_counter(queues: Queues, segment: Segment, column: int, value: int) -> None:
    """Add the values of a segment's lanes to one of its node's counters."""
    total = group_sum(value, segment.width)
    if is_first_lane(segment) and total:
        cuda.atomic.add(queues.counters[segment.entry], column, total)
