"""Inference with the trees, as well as the rows, in shared memory: for small trees and float32.

A block takes a tile of rows through the trees of one column, a *run* of trees at a time. A node is
64 bits: a float32 threshold, 12 bits of `feature_flags`, and two links of 10 that count from the
run's start, with `_LEAF` set for a leaf. A leaf's value is at the place of the split before it.
"""

from typing import NamedTuple

import numpy as np
from numba import int64, uint32

from gputrees.kernels.cuda.compiler import SHARED_BYTES, THREADS, Kernel, cuda
from gputrees.kernels.layout.arrays import Array
from gputrees.kernels.layout.trees import Trees, float32_at_most
from gputrees.kernels.rules.routing import feature_in, value_goes_left

_LEAF = RUN_NODES = 512
_STRIDE = THREADS + 1  # between the features of a tile, so that filling it spreads over the banks


class SharedMemoryTrees(NamedTuple):
    nodes: Array
    values: Array
    starts: Array  # [tree]: its header among the nodes; trees are in order of their columns
    first_trees: Array  # [run]
    first_runs: Array  # [column]
    category_bitsets: Array  # empty


def shared_bytes(n_features: int) -> int:
    return 16 * RUN_NODES + 4 * n_features * _STRIDE


def compact(trees: Trees, n_features: int, n_columns: int) -> SharedMemoryTrees | None:
    """On the host. None unless each tree is small, has no sets, and adds to one column."""
    sizes = np.diff(trees.offsets[:, 0])
    if sizes.max() > RUN_NODES or len(trees.category_bitsets):
        return None
    leaves = trees.leaf_values[trees.leaf_values["output_flags"] >> 1 < n_columns]
    if len(leaves) != len(trees.splits):
        return None
    columns = leaves["output_flags"][trees.offsets[:-1, 0]] >> 1
    if (
        shared_bytes(n_features) > SHARED_BYTES
        or (leaves["output_flags"] >> 1 != columns.repeat(sizes)).any()
    ):
        return None
    order = np.argsort(columns, kind="stable")
    columns, sizes, starts = columns[order], sizes[order], np.cumsum([0, *sizes[order]])
    first_trees: Array = [0]
    for tree in range(1, len(order)):
        first = first_trees[-1]
        if columns[tree] != columns[first] or starts[tree + 1] - starts[first] > RUN_NODES:
            first_trees.append(tree)
    first_runs = np.searchsorted(columns[first_trees], np.arange(n_columns + 1))
    first_trees = np.array([*first_trees, len(order)])
    own = np.arange(starts[-1]) - starts[:-1].repeat(sizes)
    sources = own + trees.offsets[order, 0].repeat(sizes)
    shifts = (starts[:-1] - starts[first_trees[:-1]].repeat(np.diff(first_trees))).repeat(sizes)
    splits = trees.splits[sources]
    left = np.where(splits["left"] < 0, _LEAF + np.maximum(own - 1, 0), splits["left"]) + shifts
    right = np.where(splits["right"] < 0, _LEAF + own, splits["right"]) + shifts
    thresholds = float32_at_most(splits["threshold"]).view(np.uint32).astype(np.int64)
    nodes = thresholds << 32 | splits["feature_flags"].astype(np.int64) << 20 | left << 10 | right
    return SharedMemoryTrees(
        nodes, leaves["value"][sources], starts, first_trees, first_runs, np.empty(0, np.int64)
    )


@Kernel
def add_small_trees(small: SharedMemoryTrees, narrow_values: Array, totals: Array) -> None:
    (n_rows, n_features), thread = narrow_values.shape, cuda.threadIdx.x
    tile_number, column = divmod(int64(cuda.blockIdx.x), totals.shape[1])
    first_row = tile_number * THREADS
    if first_row >= n_rows:
        return
    nodes, values = cuda.shared.array(0, np.int64), cuda.shared.array(0, np.float64)[RUN_NODES:]
    tile = cuda.shared.array(0, np.float32)[4 * RUN_NODES :]
    for cell in range(thread, THREADS * n_features, THREADS):
        row, feature = divmod(uint32(cell), uint32(n_features))
        tile[feature * _STRIDE + row] = narrow_values[min(first_row + row, n_rows - 1), feature]
    has_row = first_row + thread < n_rows
    total = totals[first_row + thread, column] if has_row else 0.0
    for run in range(small.first_runs[column], small.first_runs[column + 1]):
        first_tree, stop_tree = small.first_trees[run], small.first_trees[run + 1]
        start = small.starts[first_tree]
        cuda.syncthreads()
        for place in range(thread, small.starts[stop_tree] - start, THREADS):
            nodes[place], values[place] = small.nodes[start + place], small.values[start + place]
        cuda.syncthreads()
        for tree in range(first_tree, stop_tree):
            link = uint32(nodes[small.starts[tree] - start] >> 10 & 1023)
            while link < _LEAF:
                node = nodes[link]
                feature_flags, threshold = node >> 20 & 4095, uint32(node >> 32).view(np.float32)
                value = tile[uint32(feature_in(feature_flags) * _STRIDE + thread)]
                link = uint32(
                    node
                    >> 10
                    * value_goes_left((threshold, feature_flags), small.category_bitsets[:0], value)
                    & 1023
                )
            total += values[uint32(link - _LEAF)]
    if has_row:
        totals[first_row + thread, column] = total
