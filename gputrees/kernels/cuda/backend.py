"""A GPU's side of the `Backend` protocol. Its work runs on the caller's CuPy stream."""

import contextlib
import math
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import cupy as cp
import numpy as np
from scipy.sparse import issparse

from gputrees.kernels.cpu.backend import CpuBackend
from gputrees.kernels.cuda import binning
from gputrees.kernels.cuda.boosting import leaves, ranking
from gputrees.kernels.cuda.boosting.builder import CudaBoostingBuilder
from gputrees.kernels.cuda.boosting.probabilities import CudaClassProbabilities
from gputrees.kernels.cuda.boosting.shard import CudaShard
from gputrees.kernels.cuda.compiler import Records
from gputrees.kernels.cuda.forest.builder import CudaForestBuilder, bytes_per_position, count_draws
from gputrees.kernels.cuda.memory import free_bytes
from gputrees.kernels.cuda.predict import background_shap, tree_shap
from gputrees.kernels.cuda.predict.predictor import CudaPredictor
from gputrees.kernels.cuda.probe import is_out_of_memory
from gputrees.kernels.cuda.streams import CallerStreams, on_growth_stream
from gputrees.kernels.cuda.transfers import copy_to_device, copy_to_host, upload_ahead
from gputrees.kernels.layout.arrays import Array, Float64Array, Int64Array, ValueArray, ceil_div
from gputrees.kernels.layout.bins import BinEdges, BinnedMatrix
from gputrees.kernels.layout.boosting import BoostingContext, Groups, LossInputs
from gputrees.kernels.layout.forest import ForestContext, RowSampling, rows_per_tree
from gputrees.kernels.layout.ranking import Queries
from gputrees.kernels.layout.trees import Trees
from gputrees.kernels.rules.background_shap import BackgroundGroup
from gputrees.kernels.rules.tree_shap import ShapPlan

# These two count the rows of all the trees in a batch.
_BATCH_ROWS = 1 << 26  # ample to fill a card
_LAST_BATCH_ROWS = 1 << 24  # its download overlaps nothing, so it is kept small
_BLOCK_VALUES = 1 << 23  # of a host table; one block is uploaded while the last is in use


class CudaBackend:
    """One GPU. `Backend` describes the methods. It must be made on the caller's thread."""

    xp: Any = cp
    reads_host_tables = False

    def __init__(self, index: int | None = None) -> None:
        self._index = cp.cuda.Device(index).id
        self.name = f"cuda:{self._index}"
        self._streams = CallerStreams()
        self._stop = threading.Event()
        self._exits = contextlib.ExitStack()

    def __enter__(self) -> "CudaBackend":
        self._exits.enter_context(self.in_this_thread())
        return self

    def __exit__(self, *exception: object) -> None:
        self._stop.set()
        self._exits.close()

    def in_this_thread(self) -> contextlib.AbstractContextManager[None]:
        return self._streams.on_device(self._index)

    def describe_shortage(self, cause: str) -> str:
        """The message for a call that ran out of this GPU's memory."""
        with cp.cuda.Device(self._index):
            free = f"about {free_bytes():,} bytes are free"
        return f"The work does not fit in the memory of {self.name}, where {free}. {cause}"

    def abandon(self) -> None:
        self._stop.set()

    def upload(self, array: Array) -> Array:
        if issparse(array):
            return array
        if getattr(getattr(array, "device", None), "id", self._index) != self._index:
            with array.device:  # by way of the host, as not every pair of GPUs can reach each other
                array = copy_to_host(array)
        if hasattr(array, "__cuda_array_interface__"):
            return cp.ascontiguousarray(cp.asarray(array))
        return copy_to_device(array if hasattr(array, "shape") else np.asarray(array))

    def upload_if_room(self, values: Array) -> Array:
        if isinstance(values, cp.ndarray):
            return self.upload(values)
        # Transposing it, or leaving out rows of no weight, takes a second copy.
        if 3 * math.prod(values.shape) * values.dtype.itemsize <= free_bytes():
            with contextlib.suppress(MemoryError):
                return self.upload(values)
        return values

    def upload_blocks(self, blocks: Iterable[tuple[slice, Array]]) -> Iterator[tuple[slice, Array]]:
        return upload_ahead(blocks)

    def download(self, array: Array, out: Array | None = None) -> Array:
        if isinstance(array, np.ndarray):
            return CpuBackend().download(array, out)
        if not isinstance(array, Records):
            return copy_to_host(array, out)
        out = np.empty(len(array.view), array.dtype) if out is None else out
        copy_to_host(array.memory, out.view(np.uint8))
        return out

    def find_bins(self, values: Array, max_bins: int | Int64Array) -> list[BinEdges]:
        return binning.find_bins(values, np.full(values.shape[1], max_bins, np.int64))

    def bin_values(self, values: Array, bin_edges: BinEdges) -> BinnedMatrix:
        by_row = binning.bin_values(values, bin_edges, self.block_size())
        return BinnedMatrix(by_row, by_row[:0])

    def upload_binned(self, binned: BinnedMatrix) -> BinnedMatrix:
        by_row = self.upload(binned.by_row)
        return BinnedMatrix(by_row, by_row[:0])

    def block_size(self) -> int:
        return min(_BLOCK_VALUES, free_bytes() // 64)

    def map_batches(
        self, grow: Callable[[range], Trees], context: ForestContext, trees: range
    ) -> Iterator[Trees]:
        """Grow each batch on another thread and stream, while the caller downloads the last."""
        tree_rows = rows_per_tree(context.sampling)
        tree_bytes = tree_rows * bytes_per_position(context) + 4 * context.sampling.n_rows
        most_trees = max(min(_BATCH_ROWS // tree_rows, free_bytes() * 3 // 4 // tree_bytes), 1)
        inputs_ready = cp.cuda.get_current_stream().record()

        def grow_first_of(remaining: range) -> Trees:
            """A batch that finds too little memory is halved, and so are all after it."""
            nonlocal most_trees
            while True:
                size = _batch_size(len(remaining), most_trees, tree_rows)
                try:
                    with on_growth_stream(self._index, inputs_ready):
                        return grow(remaining[:size])
                except Exception as error:
                    if size == 1 or not is_out_of_memory(error):
                        raise
                most_trees = size // 2

        executor = self._exits.enter_context(ThreadPoolExecutor(1, "gputrees"))
        pending = executor.submit(grow_first_of, trees)
        while trees:
            finished = pending.result()
            trees = trees[len(finished.offsets) - 1 :]
            if trees:
                pending = executor.submit(grow_first_of, trees)
            yield finished

    def start_trees(
        self, context: ForestContext, trees: range, weights: Array = None
    ) -> CudaForestBuilder:
        return CudaForestBuilder(context, trees, weights, self._stop)

    def start_boosting(
        self, boost: BoostingContext, scores: LossInputs, may_update: bool
    ) -> CudaBoostingBuilder:
        return CudaBoostingBuilder(boost, scores, may_update)

    def start_leaves(self, boost: BoostingContext, scores: LossInputs) -> leaves.CudaLeafKernels:
        return leaves.CudaLeafKernels(boost, scores)

    def start_probabilities(self, targets: Array, width: int) -> CudaClassProbabilities:
        return CudaClassProbabilities(targets, width)

    def select_in_groups(
        self, groups: Groups, values: Array, weights: Array, ranks: Array
    ) -> Array:
        return leaves.select_in_groups(groups, values, weights, ranks)

    def start_shard(self, boost: BoostingContext, scores: LossInputs) -> CudaShard:
        return CudaShard(boost, scores)

    def write_pair_derivatives(self, queries: Queries, raw: Array, out: Array) -> None:
        ranking.write_pair_derivatives(queries, raw, out)

    def count_draws(self, sampling: RowSampling, trees: range) -> Array:
        return count_draws(sampling, trees)

    def load_trees(self, trees: Trees) -> CudaPredictor:
        return CudaPredictor(trees)

    def add_predictions(
        self,
        trees: CudaPredictor,
        values: Array,
        totals: Array,
        hard_vote: bool,
        skip: Array = None,
    ) -> None:
        trees.add(values, totals, hard_vote, skip)

    def find_leaves(self, trees: CudaPredictor, values: Array) -> Array:
        return trees.find_leaves(values)

    def add_shapley(self, plan: ShapPlan, values: ValueArray, out: Float64Array) -> None:
        tree_shap.add_shapley(plan, values, out)

    def add_background_shapley(
        self,
        plan: ShapPlan,
        group: BackgroundGroup,
        values: ValueArray,
        scales: Float64Array,
        out: Float64Array,
    ) -> None:
        background_shap.add_background_shapley(plan, group, values, scales, out)


def _batch_size(n_trees: int, most_trees: int, tree_rows: int) -> int:
    """The first of equal batches, except that a large last one leaves a quarter for another."""
    if n_trees > most_trees:
        return ceil_div(n_trees, ceil_div(n_trees, most_trees))
    return n_trees - n_trees // 4 if n_trees * tree_rows > _LAST_BATCH_ROWS else n_trees


def describe_devices() -> list[str]:
    """A line for each GPU, with its name and free memory."""
    lines = []
    for index in range(cp.cuda.runtime.getDeviceCount()):
        name = cp.cuda.runtime.getDeviceProperties(index)["name"].decode()
        free, total = (size / 2**30 for size in cp.cuda.Device(index).mem_info)
        lines.append(f"cuda:{index}: {name}, with {free:.1f} of {total:.1f} GiB free")
    return lines


def run_trial(index: int | None) -> None:
    """Raise whatever stops this GPU from compiling and running Numba's kernels and CuPy's."""
    with CudaBackend(index) as backend:
        backend.find_bins(cp.zeros((1, 1), np.float32), 2)
