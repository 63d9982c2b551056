"""The order in which best-first growth (`max_leaf_nodes`) splits a boosted tree's nodes.

The CPU follows it, one split at a time. The level-wise growers work it out: a split's *rank* is how
many of the splits found so far would come before it. Ranks only rise as more are found, so a split
that is past the limit stays there. They make all the others, and prune those that later pass it.
"""

from gputrees.kernels.jit.decorators import inline_function
from gputrees.kernels.layout.arrays import Record, RecordArray
from gputrees.kernels.rules.split_key import NO_SPLIT

_NO_GAIN = -1  # below the bits of every gain
_BEFORE_ALL = -(1 << 32)  # in place of the first part of a heap key


@inline_function
def heap_key(node: Record) -> tuple[int, int]:
    """The leaf with the least key is split next: the greatest gain, and then the least seed."""
    return -(node.key >> 32), node.seed


@inline_function
def start_order(order: Record, parent: int) -> None:
    """Fill in the SPLIT_ORDER of a new node, which has no split yet."""
    order.parent, order.path_gain, order.rank = parent, _NO_GAIN, 0


@inline_function
def record_path_gain(nodes: RecordArray, orders: RecordArray, index: int) -> None:
    """Note in `orders[index]` that the node has found a split."""
    order, gain = orders[index], nodes[index].key >> 32
    order.path_gain = min(gain, orders[order.parent].path_gain) if index else gain


@inline_function
def _comes_before(nodes: RecordArray, orders: RecordArray, first: int, second: int) -> bool:
    """Below the nodes' common ancestor, the path whose worst split is better is finished first."""
    if orders[first].path_gain != orders[second].path_gain:
        return orders[first].path_gain > orders[second].path_gain
    worst_of_first = worst_of_second = (_BEFORE_ALL, 0)
    while first != second:
        if first > second:  # so it is no ancestor of the other
            if heap_key(nodes[first]) > worst_of_first:
                worst_of_first = heap_key(nodes[first])
            first = orders[first].parent
        else:
            if heap_key(nodes[second]) > worst_of_second:
                worst_of_second = heap_key(nodes[second])
            second = orders[second].parent
    return worst_of_first < worst_of_second


@inline_function
def count_earlier_splits(nodes: RecordArray, orders: RecordArray, index: int, others: range) -> int:
    """How many of the nodes `others` would be split before the node `index`."""
    count = 0
    for other in others:
        if _comes_before(nodes, orders, other, index):
            count += 1
    return count


@inline_function
def is_within_limit(max_leaves: int, node: Record, order: Record) -> bool:
    """Whether a node has a split that, for all that is known yet, belongs in the tree."""
    return node.key != NO_SPLIT and (max_leaves == 0 or order.rank < max_leaves - 1)
