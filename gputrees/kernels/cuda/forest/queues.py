"""The open nodes of a level, sorted by how many threads each deserves."""

from typing import NamedTuple

from gputrees.kernels.cuda.compiler import THREADS, cuda, device_function
from gputrees.kernels.cuda.warp import LANES
from gputrees.kernels.layout.arrays import Array
from gputrees.kernels.layout.forest import Node, TreeParams
from gputrees.kernels.rules.forest_nodes import load_node, store_node

# A warp for the whole subtree; a warp for one level; a block; a block for each chunk of rows.
SUBTREE, WARP, BLOCK, LARGE = range(4)
CHUNKS = 4  # in `counts`
SUBTREE_ROWS, WARP_ROWS, CHUNK_ROWS = LANES, 256, THREADS * LANES


class Queues(NamedTuple):
    nodes: Array  # the four queues, one after another
    starts: tuple[int, ...]  # of each in `nodes`
    counts: Array  # of the nodes in each, and of chunks
    chunks: Array  # [chunk, 0]: its node's place in the LARGE queue; [chunk, 1]: its first slot
    subtree_rows: int  # the most rows of a node that one warp finishes
    block_rows: int  # the most rows of a node that one block searches


@device_function
def enqueue(params: TreeParams, queues: Queues, node: Node) -> None:
    n_rows = node.stop - node.start
    # One block writes any leaf, however large: it has no features left to search.
    large = n_rows > queues.block_rows and node.n_features_tried < params.n_features
    queue = (n_rows > queues.subtree_rows) + (n_rows > WARP_ROWS) + large
    index = cuda.atomic.add(queues.counts, queue, 1)
    store_node(queues.nodes[queues.starts[queue] + index], node)
    if large:
        n_chunks = (n_rows + CHUNK_ROWS - 1) // CHUNK_ROWS
        first = cuda.atomic.add(queues.counts, CHUNKS, n_chunks)
        for chunk in range(n_chunks):
            queues.chunks[first + chunk, 0] = index
            queues.chunks[first + chunk, 1] = node.start + chunk * CHUNK_ROWS


@device_function
def node_in(queues: Queues, queue: int, index: int) -> Node:
    return load_node(queues.nodes[queues.starts[queue] + index])
