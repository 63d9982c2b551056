"""The last steps of a level: tiles move their rows, and then a thread for each node records it."""

from numba import int32, int64, uint32

from gputrees.kernels.cuda.compiler import cuda, device_function, kernel
from gputrees.kernels.cuda.forest.leaves import add_leaf_rows, record_leaf
from gputrees.kernels.cuda.forest.node_stats import OpenNode, load_open_node, output_stats
from gputrees.kernels.cuda.forest.queues import (
    HAS_MISSING,
    INVERTED_GAP,
    KEY,
    LEFT_SUM,
    LEFT_WEIGHT,
    SIDE_COUNTS,
    START,
    SUM,
    Queues,
    Schedule,
    Tile,
    add_to_counter,
    buffer_start,
    enqueue,
    is_first_lane,
    locate,
    scheduled_tile,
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
from gputrees.kernels.layout.arrays import Int32Array, Int64Array, UInt8Array
from gputrees.kernels.layout.bins import MAX_BIN, MISSING_BIN
from gputrees.kernels.layout.forest import Arena, ForestContext, Node, NodeStats, TreeParams
from gputrees.kernels.layout.trees import MULTIWAY
from gputrees.kernels.rules.categorical import record_categorical_split
from gputrees.kernels.rules.criteria import quantize
from gputrees.kernels.rules.forest_nodes import (
    REFUSED,
    accepted_gain,
    after_search,
    child_of,
    may_split,
    record_pure_leaf,
    record_split,
    search_stop,
    weight_in,
)
from gputrees.kernels.rules.monotonic import record_bounds, side_values, value_scale
from gputrees.kernels.rules.split_key import (
    NO_SPLIT,
    BinSplit,
    PartitionResult,
    bin_goes_left,
    decode_split,
    distance_right,
    feature_rank_in,
)


@device_function
def _searches_again(context: ForestContext, arena: Arena, parent: OpenNode, key: int) -> bool:
    """Whether a node that was not split has features left to try in the next level."""
    node, params = parent.node, context.params
    return (
        key == NO_SPLIT
        and searches_once_a_level(context, node)
        and search_stop(params, node) < params.n_features
        and may_split(params, arena, node, parent.stats)
    )


@device_function
def _decode(
    context: ForestContext, ranks: UInt8Array, node: Node, key: int
) -> tuple[BinSplit, FeatureReader]:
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
    """Move each tile of a split node to the next depth's buffers, and add up each tile of a leaf.

    What they find goes to `counters[entry]`, or to `class_weights[start // TILE_ROWS, class]`.
    """
    if thread_index() >> 5 >= schedule[-1]:
        return
    tile, params = scheduled_tile(queues, schedule), context.params
    parent = load_open_node(params, queues, tile.entry)
    key = queues.counters[tile.entry, KEY]
    splits = accepted_gain(params, arena, parent.node, parent.stats, key) != REFUSED
    if ballot(splits):
        if splits:
            bin_split, reader = _decode(context, ranks, parent.node, key)
        else:  # the group goes through the same collective steps, with no rows
            bin_split, reader = BinSplit(0, 0, False), FeatureReader(int32(0), int32(UNRANKED))
        stop = tile.stop if splits else tile.start
        moved = Tile(tile.entry, tile.start, stop, tile.first, tile.width)
        left_bits = _route_rows(context, arena, queues, ranks, moved, bin_split, reader)
        _move_rows(arena, queues, moved, left_bits)
        if context.monotonic_cst.size:
            _add_side_sums(arena, queues, moved, left_bits)
    if ballot(not splits):
        leaf = load_open_node(params, queues, tile.entry)  # anew, which spares registers above
        key = queues.counters[tile.entry, KEY]
        is_leaf = not (splits or _searches_again(context, arena, leaf, key))
        add_leaf_rows(params, arena, queues, class_weights, tile, leaf, is_leaf)


@device_function
def _route_rows(
    context: ForestContext,
    arena: Arena,
    queues: Queues,
    ranks: UInt8Array,
    tile: Tile,
    bin_split: BinSplit,
    reader: FeatureReader,
) -> int:
    """A bit for each of this lane's rows, on if it goes left."""
    index, bit, left_bits = tile.first, uint32(1), uint32(0)
    gap, low_bin = int32(MAX_BIN), int32(MAX_BIN)
    while index < tile.stop:
        bin_index = bin_at(context, sample_at(arena, index), reader.feature)
        if reader.ranks_row != UNRANKED:
            bin_index = ranked_bin(ranks, reader, queues.nodes[tile.entry].start, bin_index)
        if bin_goes_left(bin_split, bin_index):
            left_bits = uint32(left_bits | bit)
        gap = min(gap, int32(distance_right(bin_split, bin_index)))
        index, bit, low_bin = int32(index + tile.width), uint32(bit << 1), min(low_bin, bin_index)
    gap, counters = group_min(gap, tile.width), queues.counters[tile.entry]
    if is_first_lane(tile):
        cuda.atomic.max(counters, INVERTED_GAP, MAX_BIN - gap)
    if low_bin == MISSING_BIN:
        counters[HAS_MISSING] = 1
    return left_bits


@device_function
def _move_rows(arena: Arena, queues: Queues, tile: Tile, left_bits: int) -> None:
    """Left rows fill the node from the front, and right rows from the back.

    A tile claims room for all its rows with one atomic. The order of rows changes no result.
    """
    record, lanes = queues.nodes[tile.entry], group_mask(tile.width)
    n_left = group_sum(int32(count_lanes(left_bits)), tile.width)
    front = shift = int32(0)
    if is_first_lane(tile):
        n_right, offset = tile.stop - tile.start - n_left, buffer_start(queues, record.depth + 1)
        claimed = cuda.atomic.add(
            queues.counters[tile.entry], SIDE_COUNTS, (n_right << 32) | n_left
        )
        front = int32(offset + record.start + claimed)
        back = offset + record.stop - (claimed >> 32) - n_right
        shift = int32(front + back - tile.start)
    index, leader = tile.first, lane_id() & -tile.width
    front, shift = from_lane(front, leader), from_lane(shift, leader)
    lower_lanes = uint32(lanes & cuda.lanemask_lt())
    while ballot(index < tile.stop):
        goes_left = (left_bits & 1) == 1
        left_lanes = ballot(goes_left)
        if index < tile.stop:
            # Each left row before it moves a row's place on the left up, and on the right down.
            on_left = int32(front + count_lanes(left_lanes & lower_lanes))
            copy_row(arena, index, on_left if goes_left else int32(index + shift - on_left))
        front = int32(front + count_lanes(left_lanes & lanes))
        index, left_bits = int32(index + tile.width), uint32(left_bits >> 1)


@device_function
def _add_side_sums(arena: Arena, queues: Queues, tile: Tile, left_bits: int) -> None:
    """Add up what `side_values` takes."""
    stats = output_stats(queues, tile.entry, 0)
    scale, left_weight, left_sum, total = value_scale(stats), 0, 0, 0
    index = tile.first
    while index < tile.stop:
        weight = weight_in(sample_at(arena, index))
        term = quantize(target_at(arena, index), stats.low, scale) * weight
        total += term
        if left_bits & 1:
            left_weight, left_sum = left_weight + weight, left_sum + term
        index, left_bits = int32(index + tile.width), uint32(left_bits >> 1)
    add_to_counter(queues, tile, LEFT_WEIGHT, left_weight)
    add_to_counter(queues, tile, LEFT_SUM, left_sum)
    add_to_counter(queues, tile, SUM, total)


@kernel(resident_blocks=4)
def record_nodes(
    context: ForestContext,
    arena: Arena,
    queues: Queues,
    ranks: UInt8Array,
    class_weights: Int32Array,
    opened: Queues,
    schedule: Schedule,
) -> None:
    """Write each node to the arena as a split or a leaf, and the next level's nodes to `opened`."""
    if thread_index() >= schedule[-1]:
        return
    queue, index = locate(schedule, thread_index())
    entry, params = uint32(queues.ranges[START, queue] + index), context.params
    parent, counters = load_open_node(params, queues, entry), queues.counters[entry]
    node, key = parent.node, counters[KEY]
    gain = accepted_gain(params, arena, node, parent.stats, key)
    if gain != REFUSED:
        n_left = _record_split(context, arena, ranks, counters, parent, gain)
        for side in range(2):
            _open_child(params, arena, opened, child_of(node, side, n_left, gain))
    elif _searches_again(context, arena, parent, key):
        enqueue(opened, after_search(node, search_stop(params, node), node.constant_features))
    else:
        record_leaf(params, arena, queues, class_weights, parent)


@device_function
def _record_split(
    context: ForestContext,
    arena: Arena,
    ranks: UInt8Array,
    counters: Int64Array,
    parent: OpenNode,
    gain: float,
) -> int:
    """Return how many rows went left."""
    node, n_left = parent.node, int64(uint32(counters[SIDE_COUNTS]))
    bin_split, reader = _decode(context, ranks, node, counters[KEY])
    result = PartitionResult(n_left, MAX_BIN - counters[INVERTED_GAP], counters[HAS_MISSING] != 0)
    if reader.ranks_row == UNRANKED or bin_split.bin_threshold == MAX_BIN:
        record_split(context, arena, node, bin_split, result, gain)
    else:
        n_bins = context.categories.counts[reader.feature] + 1
        node_ranks = ranks[reader.ranks_row, node.start : node.start + n_bins]
        record_categorical_split(
            context, context.categories, arena, node, bin_split, result, gain, node_ranks
        )
    if context.params.multiway and context.categories.counts[bin_split.feature]:
        arena.splits[node.start + n_left].feature_flags |= MULTIWAY
    if context.monotonic_cst.size:
        values = side_values(parent.stats, counters[LEFT_WEIGHT], counters[LEFT_SUM], counters[SUM])
        record_bounds(arena.bounds, node, n_left, context.monotonic_cst[bin_split.feature], values)
    return n_left


@device_function
def _open_child(params: TreeParams, arena: Arena, opened: Queues, child: Node) -> None:
    """A single row becomes a leaf at once: those are half the nodes of a full regression tree."""
    if child.stop - child.start > 1 or params.keeps_rows:
        enqueue(opened, child)
        return
    side, position = child.depth & 1, uint32(child.start)
    weight, target = weight_in(arena.samples[side, position]), arena.targets[side, position]
    record_pure_leaf(params, arena, child, NodeStats(weight, target, target))
