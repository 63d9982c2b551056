"""The third step of a level: each segment moves its rows to the children, or adds up a leaf."""

from numba import int32, uint32

from gputrees.kernels.cuda.compiler import cuda, device_function, kernel
from gputrees.kernels.cuda.forest.leaves import add_leaf_rows
from gputrees.kernels.cuda.forest.node_stats import OpenNode, load_open_node, output_stats
from gputrees.kernels.cuda.forest.queues import (
    HAS_MISSING,
    INVERTED_GAP,
    KEY,
    LEFT_SUM,
    LEFT_WEIGHT,
    SIDE_COUNTS,
    SUM,
    Queues,
    Schedule,
    Segment,
    add_to_counter,
    buffer_start,
    is_first_lane,
    scheduled_segment,
)
from gputrees.kernels.cuda.forest.rows import bin_at, copy_row, sample_at, target_at
from gputrees.kernels.cuda.forest.splitter.categorical import (
    UNRANKED,
    FeatureReader,
    feature_reader,
    ranked_bin,
    searches_once_a_level,
)
from gputrees.kernels.cuda.warp import (
    ballot,
    count_lanes,
    from_lane,
    group_mask,
    group_min,
    group_sum,
    lane_id,
    thread_index,
)
from gputrees.kernels.layout.arrays import Int32Array, UInt8Array
from gputrees.kernels.layout.bins import MAX_BIN, MISSING_BIN
from gputrees.kernels.layout.forest import Arena, ForestContext, Node
from gputrees.kernels.rules.criteria import quantize
from gputrees.kernels.rules.forest_nodes import (
    REFUSED,
    accepted_gain,
    may_split,
    search_stop,
    weight_in,
)
from gputrees.kernels.rules.monotonic import value_scale
from gputrees.kernels.rules.split_key import (
    NO_SPLIT,
    BinSplit,
    bin_goes_left,
    decode_split,
    distance_right,
    feature_rank_in,
)


@device_function
def searches_again(context: ForestContext, arena: Arena, parent: OpenNode, key: int) -> bool:
    """Whether a node that was not split has features left to try in the next level."""
    node, params = parent.node, context.params
    return (
        key == NO_SPLIT
        and searches_once_a_level(context, node)
        and search_stop(params, node) < params.n_features
        and may_split(params, arena, node, parent.stats)
    )


@device_function
def decode_key(
    context: ForestContext, ranks: UInt8Array, node: Node, key: int
) -> tuple[BinSplit, FeatureReader]:
    """The split that a key stands for, and how to read its feature."""
    bin_split, feature_rank = decode_split(context, node, key), feature_rank_in(context.params, key)
    return bin_split, feature_reader(context, ranks, node, feature_rank, bin_split.feature)


@kernel(resident_blocks=4)
def partition_rows(
    context: ForestContext,
    arena: Arena,
    queues: Queues,
    ranks: UInt8Array,
    class_weights: Int32Array,
    schedule: Schedule,
) -> None:
    """Move the segments of split nodes to the next depth's buffers, and add up those of leaves.

    What they find goes to `counters[entry]`, or to `class_weights[start // SEGMENT_ROWS, class]`.
    """
    if thread_index() >> 5 >= schedule[-1]:
        return
    segment, params = scheduled_segment(queues, schedule), context.params
    parent = load_open_node(params, queues, segment.entry)
    key = queues.counters[segment.entry, KEY]
    splits = accepted_gain(params, arena, parent.node, parent.stats, key) != REFUSED
    if ballot(splits):
        if splits:
            bin_split, reader = decode_key(context, ranks, parent.node, key)
        else:  # the group goes through the same collective steps, with no rows
            bin_split, reader = BinSplit(0, 0, False), FeatureReader(int32(0), int32(UNRANKED))
        stop = segment.stop if splits else segment.start
        moved = Segment(segment.entry, segment.start, stop, segment.first, segment.width)
        left_bits = _route_rows(context, arena, queues, ranks, moved, bin_split, reader)
        _move_rows(arena, queues, moved, left_bits)
        if context.monotonic_cst.size:
            _add_side_sums(arena, queues, moved, left_bits)
    if ballot(not splits):
        leaf = load_open_node(params, queues, segment.entry)  # anew, which spares registers above
        key = queues.counters[segment.entry, KEY]
        is_leaf = not (splits or searches_again(context, arena, leaf, key))
        add_leaf_rows(params, arena, queues, class_weights, segment, leaf, is_leaf)


@device_function
def _route_rows(
    context: ForestContext,
    arena: Arena,
    queues: Queues,
    ranks: UInt8Array,
    segment: Segment,
    bin_split: BinSplit,
    reader: FeatureReader,
) -> int:
    """A bit for each of this lane's rows, on if it goes left."""
    index, bit, left_bits = segment.first, uint32(1), uint32(0)
    gap, low_bin = int32(MAX_BIN), int32(MAX_BIN)
    while index < segment.stop:
        bin_index = bin_at(context, sample_at(arena, index), reader.feature)
        if reader.ranks_row != UNRANKED:
            bin_index = ranked_bin(ranks, reader, queues.nodes[segment.entry].start, bin_index)
        if bin_goes_left(bin_split, bin_index):
            left_bits = uint32(left_bits | bit)
        gap = min(gap, int32(distance_right(bin_split, bin_index)))
        index, bit, low_bin = (
            int32(index + segment.width),
            uint32(bit << 1),
            min(low_bin, bin_index),
        )
    gap, counters = group_min(gap, segment.width), queues.counters[segment.entry]
    if is_first_lane(segment):
        cuda.atomic.max(counters, INVERTED_GAP, MAX_BIN - gap)
    if low_bin == MISSING_BIN:
        counters[HAS_MISSING] = 1
    return left_bits


@device_function
def _move_rows(arena: Arena, queues: Queues, segment: Segment, left_bits: int) -> None:
    """Left rows fill the node from the front, and right rows from the back.

    A segment claims room for all its rows with one atomic. The order of rows changes no result.
    """
    record, lanes = queues.nodes[segment.entry], group_mask(segment.width)
    n_left = group_sum(int32(count_lanes(left_bits)), segment.width)
    front = shift = int32(0)
    if is_first_lane(segment):
        n_right, offset = (
            segment.stop - segment.start - n_left,
            buffer_start(queues, record.depth + 1),
        )
        claimed = cuda.atomic.add(
            queues.counters[segment.entry], SIDE_COUNTS, (n_right << 32) | n_left
        )
        front = int32(offset + record.start + claimed)
        back = offset + record.stop - (claimed >> 32) - n_right
        shift = int32(front + back - segment.start)
    index, leader = segment.first, lane_id() & -segment.width
    front, shift = from_lane(front, leader), from_lane(shift, leader)
    lower_lanes = uint32(lanes & cuda.lanemask_lt())
    while ballot(index < segment.stop):
        goes_left = (left_bits & 1) == 1
        left_lanes = ballot(goes_left)
        if index < segment.stop:
            # Each left row before it moves a row's place on the left up, and on the right down.
            on_left = int32(front + count_lanes(left_lanes & lower_lanes))
            copy_row(arena, index, on_left if goes_left else int32(index + shift - on_left))
        front = int32(front + count_lanes(left_lanes & lanes))
        index, left_bits = int32(index + segment.width), uint32(left_bits >> 1)


@device_function
def _add_side_sums(arena: Arena, queues: Queues, segment: Segment, left_bits: int) -> None:
    """Add up what `side_values` takes."""
    stats = output_stats(queues, segment.entry, 0)
    scale, left_weight, left_sum, total = value_scale(stats), 0, 0, 0
    index = segment.first
    while index < segment.stop:
        weight = weight_in(sample_at(arena, index))
        term = quantize(target_at(arena, index), stats.low, scale) * weight
        total += term
        if left_bits & 1:
            left_weight, left_sum = left_weight + weight, left_sum + term
        index, left_bits = int32(index + segment.width), uint32(left_bits >> 1)
    add_to_counter(queues, segment, LEFT_WEIGHT, left_weight)
    add_to_counter(queues, segment, LEFT_SUM, left_sum)
    add_to_counter(queues, segment, SUM, total)
