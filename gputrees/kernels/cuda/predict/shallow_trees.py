"""Prediction with the trees, as well as the rows, in shared memory: for small trees and float32.

A block takes its rows through the trees of one output column, a *run* of trees at a time. A node is
64 bits: a float32 threshold, 12 bits of `feature_flags`, and two children of 10 bits each. Those
count from the start of the run, and have `_IS_LEAF` set for a leaf, whose value is at the position
of the split before it.
"""

from typing import NamedTuple

import numpy as np
from numba import float32, int64, uint32

from gputrees.kernels.cuda.compiler import SHARED_BYTES, THREADS, cuda, kernel
from gputrees.kernels.layout.arrays import Float32Array, Float64Array, Int64Array
from gputrees.kernels.layout.trees import FIRST_SPLIT, Trees, float32_at_most
from gputrees.kernels.rules.routing import feature_in, value_goes_left

RUN_NODES = 512
_IS_LEAF = RUN_NODES
_CHILD_BITS = 10
_CHILD_MASK = (1 << _CHILD_BITS) - 1
_STRIDE = THREADS + 1  # between a block's features, so that filling it spreads over the banks


class SharedMemoryTrees(NamedTuple):
    """Trees in order of their output columns."""

    nodes: Int64Array
    leaf_values: Float64Array
    first_nodes: Int64Array  # [tree]: its header
    first_trees: Int64Array  # [run]
    first_runs: Int64Array  # [column]


def shared_bytes(n_features: int) -> int:
    """The shared memory that a block's rows take."""
    return 4 * n_features * _STRIDE


def convert(trees: Trees, n_features: int, n_columns: int) -> SharedMemoryTrees | None:
    """Convert on the host. None unless each tree is small, numeric, and adds to one column."""
    sizes = np.diff(trees.offsets[:, FIRST_SPLIT])
    fits = sizes.max() <= RUN_NODES and 16 * RUN_NODES + shared_bytes(n_features) <= SHARED_BYTES
    if not fits or len(trees.category_bitsets):
        return None
    leaves = trees.leaf_values[trees.leaf_values["output_flags"] >> 1 < n_columns]
    if len(leaves) != len(trees.splits):
        return None
    columns = leaves["output_flags"][trees.offsets[:-1, FIRST_SPLIT]] >> 1
    if (leaves["output_flags"] >> 1 != columns.repeat(sizes)).any():
        return None

    order = np.argsort(columns, kind="stable")
    columns, sizes, first_nodes = columns[order], sizes[order], np.cumsum([0, *sizes[order]])
    first_trees = _first_trees_of_runs(columns, first_nodes)
    first_runs = np.searchsorted(columns[first_trees[:-1]], np.arange(n_columns + 1))

    in_tree = np.arange(first_nodes[-1]) - first_nodes[:-1].repeat(sizes)
    sources = in_tree + trees.offsets[order, FIRST_SPLIT].repeat(sizes)
    run_starts = first_nodes[first_trees[:-1]].repeat(np.diff(first_trees))
    tree_in_run = (first_nodes[:-1] - run_starts).repeat(sizes)
    splits = trees.splits[sources]
    left = np.where(splits["left"] < 0, _IS_LEAF + np.maximum(in_tree - 1, 0), splits["left"])
    right = np.where(splits["right"] < 0, _IS_LEAF + in_tree, splits["right"])
    nodes = (
        float32_at_most(splits["threshold"]).view(np.uint32).astype(np.int64) << 32
        | splits["feature_flags"].astype(np.int64) << 2 * _CHILD_BITS
        | (left + tree_in_run) << _CHILD_BITS
        | (right + tree_in_run)
    )
    return SharedMemoryTrees(nodes, leaves["value"][sources], first_nodes, first_trees, first_runs)


def _first_trees_of_runs(columns: Int64Array, first_nodes: Int64Array) -> Int64Array:
    """With the number of trees at the end."""
    first_trees = [0]
    for tree in range(1, len(columns)):
        first = first_trees[-1]
        n_nodes = first_nodes[tree + 1] - first_nodes[first]
        if columns[tree] != columns[first] or n_nodes > RUN_NODES:
            first_trees.append(tree)
    return np.array([*first_trees, len(columns)])


@kernel(THREADS, resident_blocks=6)
def add_shallow_trees(
    shallow: SharedMemoryTrees, float32_values: Float32Array, totals: Float64Array
) -> None:
    """Add the leaves of `float32_values[row]` to `totals[row, column]`, in a block a column."""
    (n_rows, n_features), thread = float32_values.shape, uint32(cuda.threadIdx.x)
    row_block, column = divmod(uint32(cuda.blockIdx.x), uint32(totals.shape[1]))
    first_row = int64(row_block) * THREADS
    nodes = cuda.shared.array(RUN_NODES, np.int64)
    leaf_values = cuda.shared.array(RUN_NODES, np.float64)
    block = cuda.shared.array(0, np.float32)
    for turn in range(n_features):
        row, feature = divmod(uint32(turn * THREADS + thread), uint32(n_features))
        value = float32_values[min(first_row + int64(row), n_rows - 1), feature]
        block[uint32(feature * uint32(_STRIDE) + row)] = value

    has_row = first_row + thread < n_rows
    total = totals[first_row + thread, column] if has_row else 0.0
    for run in range(shallow.first_runs[column], shallow.first_runs[int64(column) + 1]):
        first_tree, stop_tree = shallow.first_trees[run], shallow.first_trees[run + 1]
        start = shallow.first_nodes[first_tree]
        cuda.syncthreads()
        for position in range(int64(thread), shallow.first_nodes[stop_tree] - start, THREADS):
            nodes[position] = shallow.nodes[start + position]
            leaf_values[position] = shallow.leaf_values[start + position]
        cuda.syncthreads()
        for tree in range(first_tree, stop_tree):
            header = nodes[uint32(shallow.first_nodes[uint32(tree)] - start)]
            child = uint32(header >> _CHILD_BITS & _CHILD_MASK)
            while child < uint32(_IS_LEAF):
                node = nodes[child]
                low_half, threshold = uint32(node), uint32(node >> 32).view(float32)
                flags = uint32(low_half >> uint32(2 * _CHILD_BITS))
                value = block[uint32(int64(feature_in(int64(flags))) * _STRIDE + thread)]
                if value_goes_left((threshold, flags), nodes[:0], value):
                    low_half = uint32(low_half >> uint32(_CHILD_BITS))
                child = uint32(low_half & uint32(_CHILD_MASK))
            total += leaf_values[uint32(child - uint32(_IS_LEAF))]
    if has_row:
        totals[first_row + thread, column] = total
