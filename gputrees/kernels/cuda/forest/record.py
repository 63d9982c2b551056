"""The last step of a level: a thread for each node records it as a split or a leaf."""

from numba import int64, uint32

from gputrees.kernels.cuda.compiler import device_function, kernel
from gputrees.kernels.cuda.forest.leaves import record_leaf
from gputrees.kernels.cuda.forest.node_stats import OpenNode, load_open_node
from gputrees.kernels.cuda.forest.partition import decode_key, searches_again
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
    enqueue,
    locate,
)
from gputrees.kernels.cuda.forest.splitter.categorical import (
    UNRANKED,
)
from gputrees.kernels.cuda.warp import (
    thread_index,
)
from gputrees.kernels.layout.arrays import START, Int32Array, Int64Array, UInt8Array
from gputrees.kernels.layout.bins import MAX_BIN
from gputrees.kernels.layout.forest import Arena, ForestContext, Node, NodeStats, TreeParams
from gputrees.kernels.layout.trees import MULTIWAY
from gputrees.kernels.rules.categorical import record_categorical_split
from gputrees.kernels.rules.forest_nodes import (
    REFUSED,
    accepted_gain,
    after_search,
    child_of,
    record_pure_leaf,
    record_split,
    search_stop,
    weight_in,
)
from gputrees.kernels.rules.monotonic import record_bounds, side_values
from gputrees.kernels.rules.split_key import (
    PartitionResult,
)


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
    elif searches_again(context, arena, parent, key):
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
    bin_split, reader = decode_key(context, ranks, node, counters[KEY])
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
