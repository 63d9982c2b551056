"""What boosting keeps on a GPU between kernels.

Trees grow in *batches*: all the trees of a round, or as many as memory allows. The first axis of
most arrays here is the tree of the batch. Each tree grows in *steps*. A step splits the oldest
splittable nodes, which is a whole level unless that is too wide, and searches their children.
Those are the step's *new nodes*, and `new_node` is a number among them.

Rows are never sorted by node. Each keeps the number of its node, and a step lists only the rows
that its histograms need.
"""

from typing import NamedTuple

import numpy as np
from numba import int64

from gputrees.kernels.cuda.compiler import cuda, device_function
from gputrees.kernels.cuda.warp import LANES
from gputrees.kernels.layout.arrays import (
    BoolArray,
    Float64Array,
    Int32Array,
    Int64Array,
    Record,
    RecordArray,
    RowIndices,
    UInt32Array,
)

MAX_STEP_SPLITS = 1024  # a block splits them, with a thread for each
MAX_NEW_NODES = 2 * MAX_STEP_SPLITS

# A graph holds the kernels of every phase, and those of another phase return at once.
IDLE, STARTING, GROWING, FINISHING = range(4)

# What the trees cannot go on without. The host supplies it at its next look.
NEEDS_NOTHING, NEEDS_NODES, NEEDS_STORAGE = range(3)

PROGRESS = np.dtype(
    [
        ("phase", "i8"),
        ("round", "i8"),
        ("first_column", "i8"),  # of the raw scores: that of the batch's first tree
        ("first_round", "i8"),
        ("stop_round", "i8"),
        ("n_replays", "i8"),  # of the graph, not counting idle ones
        ("n_stored_trees", "i8"),  # in `FinishedTrees`
        ("n_stored_nodes", "i8"),
        ("needs", "i8"),
    ],
    align=True,
)

TREE_STATE = np.dtype(
    [
        ("n_nodes", "i4"),
        ("first_new", "i4"),  # the new nodes run from here to the last
        ("first_splittable", "i4"),  # earlier nodes are split, or will stay leaves
        ("is_growing", "i4"),
        ("first_histogram", "i4"),  # of the new nodes: steps use two halves of the pool in turn
        ("n_chunks", "i4"),
    ],
    align=True,
)

# A run of at most `PlaneLayout.max_rows` entries of `RowState.listed`, all of one new node.
CHUNK = np.dtype([("new_node", "u4"), ("start", "u4"), ("stop", "u4")], align=True)

NOT_SAMPLED = 0xFFFFFFFF  # in place of a row's node
NOT_LISTED = -1  # in place of a cursor

# Where a new node's histogram comes from, if it is not the difference of two others.
FROM_ROWS, NOT_NEEDED = -1, -2


class RowState(NamedTuple):
    """The training rows of each tree, and the nodes that they are in."""

    states: RecordArray  # [tree]: TREE_STATE
    gradient_bounds: Float64Array  # [tree, gradient or hessian]: the largest of any row
    root_sums: Int64Array  # [tree, gradient, hessian or count]
    pairs: Int64Array  # [tree, row, gradient or hessian]; zeros for a row that was not sampled
    nodes: UInt32Array  # [tree, row]
    listed: RowIndices  # [tree, entry]: the rows of the new nodes whose histograms are FROM_ROWS
    cursors: Int32Array  # [tree, new_node]: the node's count of rows, then its next free entry
    chunks: RecordArray  # [tree, chunk]: CHUNK


class Splits(NamedTuple):
    """What it takes to pass rows to their nodes' children."""

    packed: Int64Array  # [tree, node]: from `partition.pack_split`; 0 while it has no children
    category_bitsets: Int64Array  # [tree, node, word]


class Nodes(NamedTuple):
    """The trees of a batch, each with its root first and children after their parents."""

    records: RecordArray  # [tree, node]: BOOSTING_NODE
    orders: RecordArray  # [tree, node]: SPLIT_ORDER
    interaction_groups: Int64Array  # [tree, node, word]


class SplitSearch(NamedTuple):
    """The search for the best splits of the new nodes."""

    sources: Int32Array  # [tree, new_node]: FROM_ROWS, NOT_NEEDED, or the parent's histogram
    keys: Int64Array  # [tree, new_node]: the best split key so far
    in_tree: BoolArray  # [tree, feature]: whether the tree sampled it
    sampled: BoolArray  # [tree, new_node, feature]; empty if every node may use every feature


@device_function
def tree_of_block() -> int:
    """A grid has a row of blocks for each tree of the batch."""
    return int64(cuda.blockIdx.y)


@device_function
def items_of_block(count: int) -> range:
    """This block's part of `range(count)`, which a row of blocks divide among them."""
    return range(cuda.blockIdx.x, count, cuda.gridDim.x)


@device_function
def items_of_warp(count: int) -> range:
    """This warp's part of `range(count)`."""
    return range(cuda.grid(1) // LANES, count, cuda.gridsize(1) // LANES)


@device_function
def items_of_thread(count: int) -> range:
    """This thread's part of `range(count)`."""
    return range(cuda.grid(1), count, cuda.gridsize(1))


@device_function
def count_new_nodes(state: Record) -> int:
    """How many nodes the tree's last step made."""
    return int64(state.n_nodes - state.first_new)


@device_function
def is_in_phase(progress: Record, phase: int, tree: int, n_columns: int) -> bool:
    """Whether a tree of the batch is in that phase. A round's last batch may have fewer trees."""
    return progress.phase == phase and progress.first_column + tree < n_columns
