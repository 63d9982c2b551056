"""A model's trees on one GPU, and the choice of kernel for them."""

from functools import cached_property

import cupy as cp
import numpy as np

from gputrees.kernels.cuda.compiler import SHARED_BYTES, THREADS, as_argument
from gputrees.kernels.cuda.memory import upload_trees
from gputrees.kernels.cuda.predict import shallow_trees, traverse
from gputrees.kernels.layout.arrays import Array, ceil_div
from gputrees.kernels.layout.trees import Trees

_LEAST_SMALL_TREES = 4  # to repay compacting them


class CudaPredictor:
    def __init__(self, trees: Trees) -> None:
        self._on_host, self._n_trees = trees, len(trees.offsets) - 1
        self._shape = (0, 0)  # the features and the columns of the totals

    @cached_property
    def _trees(self) -> Trees:
        return upload_trees(self._on_host)

    @cached_property
    def small(self) -> shallow_trees.SharedMemoryTrees | None:
        found = shallow_trees.compact(self._on_host, *self._shape)
        return found and as_argument(shallow_trees.SharedMemoryTrees(*map(cp.asarray, found)))

    def add(self, values: Array, totals: Array, hard_vote: bool, skip: Array) -> None:
        self._shape = (values.shape[1], totals.shape[1])
        is_plain = values.dtype == np.float32 and skip is None and not hard_vote
        if is_plain and self._n_trees >= _LEAST_SMALL_TREES and self.small:
            blocks = ceil_div(len(values), THREADS) * totals.shape[1]
            shared = shallow_trees.shared_bytes(values.shape[1])
            shallow_trees.add_small_trees.launch(blocks, self.small, values, totals, shared=shared)
            return
        skip = cp.empty((0, 0), np.uint32) if skip is None else skip
        arguments = (self._trees, values, hard_vote, skip, totals)
        shared, rows = traverse.tile_bytes(values, totals), traverse.TILE_ROWS
        if shared <= SHARED_BYTES:
            traverse.add_from_shared.launch(
                ceil_div(len(values), rows), *arguments, threads=rows, shared=shared
            )
        else:
            traverse.add_from_global.launch_threads(len(values), *arguments)

    def find_leaves(self, values: Array) -> Array:
        leaves = cp.empty((len(values), self._n_trees), np.int64)
        traverse.find_leaves.launch_threads(leaves.size, self._trees, values, leaves)
        return leaves
