"""A model's trees on one GPU, and the choice of kernel for them."""

from collections.abc import Callable
from typing import Any

import cupy as cp
import numpy as np

from gputrees.kernels.cuda.compiler import THREADS, as_argument, device_limits
from gputrees.kernels.cuda.memory import upload_trees
from gputrees.kernels.cuda.predict import packed_trees, shallow_trees, traverse
from gputrees.kernels.cuda.predict.shallow_trees import SharedMemoryTrees
from gputrees.kernels.layout.arrays import (
    Float64Array,
    Int64Array,
    UInt32Array,
    ValueArray,
    ceil_div,
)
from gputrees.kernels.layout.trees import Trees

_FEWEST_CONVERTED_TREES = 4  # to repay converting them
_FEWEST_RESIDENT_BLOCKS = 3  # with fewer, shared memory saves less time than idle warps lose


class CudaPredictor:
    """Each form of the trees goes to the GPU when it is first needed, and stays there."""

    def __init__(self, trees: Trees) -> None:
        self._trees, self._n_trees = trees, len(trees.offsets) - 1
        self._forms: dict[Callable[..., Any], Any] = {}

    def _form(self, make: Callable[..., Any], *shape: int) -> Any:
        if make not in self._forms:
            form = make(self._trees, *shape)
            cp.cuda.get_current_stream().synchronize()  # other threads use it on their own streams
            self._forms.setdefault(make, form and as_argument(form))
        return self._forms[make]

    def add(
        self, values: ValueArray, totals: Float64Array, hard_vote: bool, skip: UInt32Array | None
    ) -> None:
        """As `Backend.add_predictions`."""
        (n_rows, n_features), n_columns = values.shape, totals.shape[1]
        converts = values.dtype == np.float32 and self._n_trees >= _FEWEST_CONVERTED_TREES
        is_plain_sum = converts and skip is None and not hard_vote
        if is_plain_sum and (shallow := self._form(_upload_shallow, n_features, n_columns)):
            blocks = ceil_div(n_rows, THREADS) * n_columns
            shared = shallow_trees.shared_bytes(n_features)
            shallow_trees.add_shallow_trees.launch(blocks, shallow, values, totals, shared=shared)
            return
        packed = self._form(packed_trees.pack, n_features) if converts else None
        shared = traverse.shared_bytes(values, totals)
        rows_in_shared = shared <= device_limits().dynamic_shared_bytes(_FEWEST_RESIDENT_BLOCKS)
        traverse.add_predictions(packed is not None, rows_in_shared).launch(
            ceil_div(n_rows, traverse.BLOCK_ROWS),
            packed or self._form(upload_trees),
            values,
            hard_vote,
            cp.empty((0, 0), np.uint32) if skip is None else skip,
            totals,
            shared=shared if rows_in_shared else 0,
        )

    def find_leaves(self, values: ValueArray) -> Int64Array:
        """As `Backend.find_leaves`."""
        leaves = cp.empty((len(values), self._n_trees), np.int64)
        traverse.find_leaves.launch_threads(leaves.size, self._form(upload_trees), values, leaves)
        return leaves


def _upload_shallow(trees: Trees, n_features: int, n_columns: int) -> SharedMemoryTrees | None:
    shallow = shallow_trees.convert(trees, n_features, n_columns)
    return shallow and SharedMemoryTrees(*map(cp.asarray, shallow))
