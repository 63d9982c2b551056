"""Walking raw rows through finished trees: a thread a row, so that trees are summed in order."""

import numpy as np
from numba import int64, uint32, uint64

from gputrees.kernels.cuda.compiler import Kernel, cuda, device_function
from gputrees.kernels.layout.arrays import Array
from gputrees.kernels.layout.bins import BinEdges
from gputrees.kernels.layout.trees import Trees
from gputrees.kernels.rules.routing import (
    add_leaf,
    advance_leaf_counter,
    child_on,
    depth_first_number,
    feature_in,
    goes_left,
    next_child,
    parts_of,
    value_goes_left,
)

TILE_ROWS = 128


def tile_bytes(values: Array, totals: Array) -> int:
    return TILE_ROWS * ((values.shape[1] | 1) * values.itemsize + (totals.shape[1] | 1) * 8)


@device_function
def _add_row(trees: Trees, row: Array, hard_vote: bool, skip: Array, totals: Array) -> None:
    for tree in range(trees.offsets.shape[0] - 1):
        if skip.size and skip[tree, cuda.grid(1)]:
            continue
        splits, leaf_values, category_bitsets = parts_of(trees, tree)
        link = int64(splits[0].left)
        while link >= 0:
            link = next_child(splits[uint64(link)], category_bitsets, row)
        add_leaf(leaf_values, ~link, hard_vote, totals)


@Kernel
def add_from_shared(
    trees: Trees, values: Array, hard_vote: bool, skip: Array, totals: Array
) -> None:
    """Keep a tile of rows and their totals in shared memory, at odd strides to spread the banks."""
    n_rows, n_features = values.shape
    first, n_columns = int64(cuda.blockIdx.x) * TILE_ROWS, totals.shape[1]
    own_totals = cuda.shared.array(0, np.float64)[cuda.threadIdx.x * (n_columns | 1) :]
    tile = cuda.shared.array(0, values.dtype)[TILE_ROWS * (n_columns | 1) * 8 // values.itemsize :]
    for cell in range(cuda.threadIdx.x, min(n_rows - first, TILE_ROWS) * n_features, TILE_ROWS):
        row, feature = divmod(uint32(cell), uint32(n_features))
        tile[row * (n_features | 1) + feature] = values[first + row, feature]
    cuda.syncthreads()
    row = first + cuda.threadIdx.x
    if row < n_rows:
        for column in range(n_columns):
            own_totals[column] = totals[row, column]
        _add_row(trees, tile[cuda.threadIdx.x * (n_features | 1) :], hard_vote, skip, own_totals)
        for column in range(n_columns):
            totals[row, column] = own_totals[column]


@Kernel
def add_from_global(
    trees: Trees, values: Array, hard_vote: bool, skip: Array, totals: Array
) -> None:
    row = cuda.grid(1)
    if row < values.shape[0]:
        _add_row(trees, values[row], hard_vote, skip, totals[row])


@Kernel
def find_leaves(trees: Trees, values: Array, leaves: Array) -> None:
    tree, row = divmod(int64(cuda.grid(1)), values.shape[0])
    if tree < leaves.shape[1]:
        splits, _, category_bitsets = parts_of(trees, tree)
        link, trail = int64(splits[0].left), 0
        while link >= 0:
            split = splits[uint64(link)]
            left = goes_left(split, category_bitsets, values[row])
            link, trail = child_on(split, left), advance_leaf_counter(trail, link, left)
        leaves[row, tree] = depth_first_number(trail)


@Kernel
def add_from_binned(trees: Trees, binned: Array, bin_edges: BinEdges, raw: Array) -> None:
    """For the rows that a round's trees grew from: any value of a row's bin goes its way."""
    tree, row = divmod(int64(cuda.grid(1)), raw.shape[1])
    if tree < raw.shape[0]:
        splits, leaf_values, category_bitsets = parts_of(trees, tree)
        link = int64(splits[0].left)
        while link >= 0:
            split = splits[link]
            value = bin_edges.bin_min[
                bin_edges.offsets[feature_in(split.feature_flags)]
                + binned[row, feature_in(split.feature_flags)]
            ]
            link = (
                split.left
                if value_goes_left((split.threshold, split.feature_flags), category_bitsets, value)
                else split.right
            )
        raw[tree, row] += leaf_values[~link].value
