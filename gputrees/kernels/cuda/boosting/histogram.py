"""Histograms of pairs, for the nodes of a level."""

import numpy as np
from numba import int64, uint32, uint64

from gputrees.kernels.cuda.compiler import Kernel, cuda, device_function
from gputrees.kernels.layout.arrays import Array
from gputrees.kernels.layout.boosting import BoostingContext
from gputrees.kernels.rules.boosting.split_scan import (
    PARENT,
    SIBLING,
    TREE,
    BatchCategoryScratch,
    LevelState,
    best_key,
    offer_key,
)


@device_function
def _add_wide(halves: Array, index: int, amount: int) -> None:
    """Add an int64 by 32-bit atomics, the width that shared memory has natively."""
    low = amount & 0xFFFFFFFF
    high = (
        (amount >> 32) + ((int64(cuda.atomic.add(halves, uint64(index), uint32(low))) + low) >> 32)
    ) & 0xFFFFFFFF
    if high:
        cuda.atomic.add(halves, uint64(index + 1), uint32(high))


@Kernel
def fill_pairs(
    boost: BoostingContext,
    pairs: Array,
    rows: Array,
    links: Array,
    sums: Array,
    chunks: Array,
    groups: Array,
) -> None:
    """A block adds a chunk (node, start, stop) to the cells of a group (first, stop, is staged)."""
    chunk, group = divmod(int64(cuda.blockIdx.x), groups.shape[0])
    if chunk >= chunks.shape[0]:
        return
    index, first, stop = chunks[chunk, 0], groups[group, 0], groups[group, 1]
    offsets = boost.context.bin_edges.offsets
    binned = boost.context.binned.by_row
    own = pairs[links[index, TREE]]
    cells, halves = sums[index], cuda.shared.array(0, np.uint32)
    n_staged = 3 * (offsets[stop] - offsets[first]) * groups[group, 2]
    for half in range(cuda.threadIdx.x, 2 * n_staged, cuda.blockDim.x):
        halves[half] = 0
    cuda.syncthreads()
    for place in range(chunks[chunk, 1] + cuda.threadIdx.x, chunks[chunk, 2], cuda.blockDim.x):
        row = uint64(rows[uint64(place)])
        gradient, hessian = own[row, 0], own[row, 1]
        for feature in range(first, stop):
            cell = offsets[uint64(feature)] + binned[row, uint64(feature)]
            if n_staged:
                _add_wide(halves, 6 * (cell - offsets[first]), gradient)
                _add_wide(halves, 6 * (cell - offsets[first]) + 2, hessian)
                _add_wide(halves, 6 * (cell - offsets[first]) + 4, 1)
            else:
                cuda.atomic.add(cells, 3 * cell, gradient)
                cuda.atomic.add(cells, 3 * cell + 1, hessian)
                cuda.atomic.add(cells, 3 * cell + 2, 1)
    cuda.syncthreads()
    for word in range(cuda.threadIdx.x, n_staged, cuda.blockDim.x):
        amount = (int64(halves[2 * word + 1]) << 32) | int64(halves[2 * word])
        if amount:
            cuda.atomic.add(cells, 3 * offsets[first] + word, amount)


@Kernel
def subtract_siblings(level: LevelState, before: Array) -> None:
    index, word = divmod(int64(cuda.grid(1)), level.histograms.shape[1])
    if index < level.nodes.size and level.links[index, PARENT] >= 0:
        sibling = level.histograms[level.links[index, SIBLING], word]
        level.histograms[index, word] = before[level.links[index, PARENT], word] - sibling


@Kernel
def scan_pairs(
    boost: BoostingContext,
    gradient_bounds: Array,
    level: LevelState,
    category_scratches: BatchCategoryScratch,
    keys: Array,
) -> None:
    """A thread for each node and feature raises `keys[node]` to the feature's best."""
    index, feature = divmod(int64(cuda.grid(1)), boost.context.params.n_features)
    if index < keys.size:
        cuda.atomic.max(
            keys, index, best_key(boost, gradient_bounds, level, category_scratches, index, feature)
        )


@Kernel
def offer_splits(
    boost: BoostingContext,
    gradient_bounds: Array,
    level: LevelState,
    category_scratches: BatchCategoryScratch,
    keys: Array,
) -> None:
    index = int64(cuda.grid(1))
    if index < keys.size:
        offer_key(boost, gradient_bounds, level, category_scratches, index, keys[index])
