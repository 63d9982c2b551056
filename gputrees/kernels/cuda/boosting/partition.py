"""Passing rows to the children of their nodes."""

from typing import NamedTuple

import numpy as np
from numba import int64, uint32, uint64

from gputrees.kernels.cuda.boosting.state import (
    MAX_NEW_NODES,
    NOT_LISTED,
    NOT_SAMPLED,
    RowState,
    Splits,
    count_new_nodes,
    items_of_block,
    tree_of_block,
)
from gputrees.kernels.cuda.compiler import cuda, device_function, kernel
from gputrees.kernels.jit.decorators import inline_function
from gputrees.kernels.layout.arrays import BinArray
from gputrees.kernels.layout.forest import TreeParams
from gputrees.kernels.rules.boosting.nodes import bin_split_of_key, split_sends_left
from gputrees.kernels.rules.primitives import ScalarOrVector

_THREADS, _THREAD_ROWS = 512, 8
BLOCK_ROWS = _THREADS * _THREAD_ROWS


class StridedBins(NamedTuple):
    """The binned table, by feature or by row."""

    bins: BinArray  # flat
    row_stride: int
    feature_stride: int


@inline_function
def pack_split(
    child: ScalarOrVector, is_categorical: ScalarOrVector, key: ScalarOrVector
) -> ScalarOrVector:
    """A split in one word, so that a row needs one load. The left child replaces the score."""
    return (child << 33) | (is_categorical << 32) | (key & 0xFFFFFFFF)


@device_function
def next_node(
    params: TreeParams, table: StridedBins, splits: Splits, tree: int, node: int, row: int
) -> int:
    """The child of `node` that gets the row, or `node` itself if it has no children."""
    split = splits.packed[uint64(tree), uint64(node)]
    if split == 0:
        return int64(node)
    bin_split = bin_split_of_key(params, split)
    bin_index = table.bins[
        uint64(row * table.row_stride + bin_split.feature * table.feature_stride)
    ]
    bitset = splits.category_bitsets[uint64(tree), uint64(node)]
    goes_left = split_sends_left(bin_split, (split >> 32) & 1 == 1, bitset, int64(bin_index))
    return (split >> 33) + (0 if goes_left else 1)


@kernel(threads=_THREADS, resident_blocks=2)
def move_rows(
    params: TreeParams, table: StridedBins, splits: Splits, rows: RowState, only_count: bool
) -> None:
    """Move `rows.nodes[tree, row]` to the new nodes, and list the rows of those that have cursors.

    With `only_count`, the cursors advance and nothing else is written. A block takes BLOCK_ROWS
    rows at a time, and reserves the entries of each node for them with one atomic.
    """
    tree = tree_of_block()
    state, cursors, nodes = rows.states[tree], rows.cursors[tree], rows.nodes[tree]
    first_new, n_new = int64(state.first_new), count_new_nodes(state)
    if first_new == 0 or n_new == 0:  # rows start in the root
        return
    is_listed = cuda.shared.array(MAX_NEW_NODES, np.bool_)
    entries = cuda.shared.array(MAX_NEW_NODES, np.int32)  # counted, then the first reserved
    new_nodes = cuda.local.array(_THREAD_ROWS, np.int32)
    offsets = cuda.local.array(_THREAD_ROWS, np.int32)
    for new_node in range(cuda.threadIdx.x, n_new, _THREADS):
        is_listed[new_node] = cursors[new_node] != NOT_LISTED
    for row_block in items_of_block((nodes.size + BLOCK_ROWS - 1) // BLOCK_ROWS):
        for new_node in range(cuda.threadIdx.x, n_new, _THREADS):
            entries[new_node] = 0
        first_row = row_block * BLOCK_ROWS + cuda.threadIdx.x
        # Loads and stores have separate loops, so that all of a thread's loads can overlap.
        for step in range(_THREAD_ROWS):
            row, new_nodes[step] = first_row + step * _THREADS, -1
            if row < nodes.size and nodes[uint64(row)] != NOT_SAMPLED:
                child = next_node(params, table, splits, tree, nodes[uint64(row)], row)
                new_nodes[step] = child - first_new
        cuda.syncthreads()
        for step in range(_THREAD_ROWS):
            offsets[step] = -1
            if new_nodes[step] >= 0:
                if not only_count:
                    nodes[uint64(first_row + step * _THREADS)] = first_new + new_nodes[step]
                if is_listed[uint32(new_nodes[step])]:
                    offsets[step] = cuda.atomic.add(entries, uint32(new_nodes[step]), 1)
        cuda.syncthreads()
        for new_node in range(cuda.threadIdx.x, n_new, _THREADS):
            if entries[new_node]:
                entries[new_node] = cuda.atomic.add(cursors, new_node, entries[new_node])
        cuda.syncthreads()
        for step in range(_THREAD_ROWS):
            if offsets[step] >= 0 and not only_count:
                entry = uint32(entries[uint32(new_nodes[step])] + offsets[step])
                rows.listed[uint64(tree), entry] = first_row + step * _THREADS
        cuda.syncthreads()
