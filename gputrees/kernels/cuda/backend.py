"""A GPU's side of the `Backend` protocol. All kernels run on the default stream."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import cupy as cp
import numpy as np
from scipy.sparse import issparse

from gputrees.kernels.cpu.backend import CpuBackend
from gputrees.kernels.cuda import binning
from gputrees.kernels.cuda.boosting.builder import CudaBoostingBuilder, CudaShard
from gputrees.kernels.cuda.compiler import Records
from gputrees.kernels.cuda.forest.builder import CudaForestBuilder, bytes_per_slot, count_draws
from gputrees.kernels.cuda.memory import copy_to_device, free_bytes, upload_records
from gputrees.kernels.cuda.predict import tree_shap
from gputrees.kernels.cuda.predict.predictor import CudaPredictor
from gputrees.kernels.layout.arrays import Array, ceil_div
from gputrees.kernels.layout.bins import MISSING_BIN, BinEdges, BinnedMatrix, binned_layout
from gputrees.kernels.layout.boosting import BoostingContext, LossInputs
from gputrees.kernels.layout.forest import ForestContext, RowSampling, rows_per_tree
from gputrees.kernels.layout.trees import Trees
from gputrees.kernels.rules.tree_shap import ShapPlan, ShapScratch, stack_shape

_BATCH_SLOTS = 1 << 26  # ample to fill a card; past it, a download overlaps the next batch
_EXPLAINED_ROWS = 1 << 18  # at once; likewise
_BLOCK_CELLS = 1 << 26
_SORTED_CELLS = 1 << 24
_ROWS_SORTED_ALONE = 1 << 17  # CuPy sorts along an axis by comparing pairs of (column, value)


class CudaBackend:
    xp: Any = cp
    reads_host_tables = False
    OutOfMemoryError = cp.cuda.memory.OutOfMemoryError

    def __init__(self, index: int | None = None) -> None:
        self._index = cp.cuda.Device(index).id
        self.name = f"cuda:{self._index}"
        self._stop = threading.Event()
        self._exits = contextlib.ExitStack()

    def __enter__(self) -> "CudaBackend":
        self._exits.enter_context(self.in_this_thread())
        return self

    @contextlib.contextmanager
    def in_this_thread(self) -> Iterator[None]:
        with cp.cuda.Device(self._index):
            cp.cuda.get_current_stream().synchronize()  # it may still be writing the input
            with cp.cuda.Stream.null:
                try:
                    yield
                finally:
                    cp.cuda.Stream.null.synchronize()

    def __exit__(self, *exception: object) -> None:
        self._stop.set()
        self._exits.close()

    def describe_shortage(self, message: str) -> str:
        with cp.cuda.Device(self._index):
            free = f"{free_bytes():,} bytes are free"
        return f"The job does not fit in the memory of {self.name}, where {free}. {message}"

    def abandon(self) -> None:
        self._stop.set()

    def upload(self, array: Array) -> Array:
        if issparse(array):
            return array
        if getattr(getattr(array, "device", None), "id", self._index) != self._index:
            with array.device:  # by way of the host, as not every pair of GPUs can reach each other
                array = array.get()
        if not hasattr(array, "__cuda_array_interface__"):  # a GPU transposes faster than the host
            array = np.asarray(array)
            array = copy_to_device(array.T).T if array.flags.fnc else copy_to_device(array)
        return cp.ascontiguousarray(cp.asarray(array))

    def download(self, array: Array, out: Array = None) -> Array:
        if isinstance(array, np.ndarray):
            return CpuBackend().download(array, out)
        if not isinstance(array, Records):
            return array.get(out=out)
        if out is None:
            out = np.empty(len(array.view), array.dtype)
        # Harvested trees are complete, so their copy need not queue behind the next batch.
        array.memory.get(stream=cp.cuda.Stream(non_blocking=True), out=out.view(np.uint8))
        return out

    def find_bins(self, values: Array, max_bins: int | Array) -> list[BinEdges]:
        max_bins = np.full(values.shape[1], max_bins, np.int64)
        step = max(_SORTED_CELLS // len(values), 1)
        blocks = (slice(start, start + step) for start in range(0, values.shape[1], step))
        return [_bin_block(values[:, block].T.copy(order="C"), max_bins[block]) for block in blocks]

    def bin_values(self, values: Array, bin_edges: BinEdges) -> BinnedMatrix:
        dtype, row_length = binned_layout(bin_edges)
        by_row = cp.empty((len(values), row_length), dtype)
        binning.bin_values.launch_threads(
            values.size, values, BinEdges(*map(cp.asarray, bin_edges)), by_row
        )
        return BinnedMatrix(by_row, by_row[:0])

    def upload_binned(self, binned: BinnedMatrix) -> BinnedMatrix:
        by_row = self.upload(binned.by_row)
        return BinnedMatrix(by_row, by_row[:0])

    def block_cells(self) -> int:
        return min(_BLOCK_CELLS, free_bytes() // 32)

    def map_batches(
        self, grow: Callable[[range], Trees], context: ForestContext, trees: range
    ) -> Iterator[Trees]:
        """Grow each batch on another thread, while the caller downloads the one before."""
        slots = rows_per_tree(context.sampling)
        tree_bytes = slots * bytes_per_slot(context) + 4 * context.sampling.n_rows
        most = max(min(_BATCH_SLOTS // slots, free_bytes() * 3 // 4 // tree_bytes), 1)
        size = ceil_div(len(trees), ceil_div(len(trees), most))  # evens the batches out

        def grow_from(start: int) -> Trees:
            """A batch that finds too little memory is halved, and so are all after it."""
            nonlocal size
            with cp.cuda.Device(self._index):
                while True:
                    try:
                        return grow(trees[start : start + size])
                    except self.OutOfMemoryError:
                        if size == 1:
                            raise
                    size //= 2

        executor = self._exits.enter_context(ThreadPoolExecutor(1, "gputrees"))
        pending, done = executor.submit(grow_from, 0), 0
        while done < len(trees):
            finished = pending.result()
            done += len(finished.offsets) - 1
            if done < len(trees):
                pending = executor.submit(grow_from, done)
            yield finished

    def start_trees(
        self, context: ForestContext, trees: range, weights: Array = None
    ) -> CudaForestBuilder:
        return CudaForestBuilder(context, trees, weights, self._stop)

    def start_boosting(
        self, boost: BoostingContext, scores: LossInputs, may_update: bool
    ) -> CudaBoostingBuilder:
        return CudaBoostingBuilder(boost, scores, may_update)

    def start_shard(self, boost: BoostingContext, scores: LossInputs) -> CudaShard:
        return CudaShard(boost, scores)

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

    def add_shapley(self, plan: ShapPlan, values: Array, out: Array) -> None:
        n_depths, n_points = stack_shape(plan)
        on_device = ShapPlan(upload_records(plan.steps), *map(cp.asarray, plan[1:]))
        row_bytes = 8 * (n_depths * (2 * n_points + 1) + out[:, :, 0].size + values.shape[1])
        step = max(min(free_bytes() // 2 // row_bytes, _EXPLAINED_ROWS), 1)
        for start in range(0, len(values), step):
            rows = slice(start, start + step)
            columns, own = values[rows].T.astype(np.float64, order="C"), out[:, :, rows].copy()
            n_rows = columns.shape[1]
            stacks = ShapScratch(
                cp.empty((n_depths, n_rows)), *cp.empty((2, n_depths, n_points, n_rows))
            )
            tree_shap.explain.launch_threads(n_rows, on_device, columns, stacks, own)
            out[:, :, rows] = own


def _bin_block(columns: Array, max_bins: Array) -> BinEdges:
    n_columns, n_rows = columns.shape
    for part in columns if n_rows >= _ROWS_SORTED_ALONE else [columns]:
        part.sort()
    changes = cp.empty(columns.shape, np.int32)
    binning.mark_changes.launch_threads(columns.size, columns, changes)
    ranks = changes.cumsum(dtype=np.int32).reshape(columns.shape)
    bounds = cp.empty((2, n_columns, min(int(max_bins.max()), n_rows)))
    binning.bound_bins.launch_threads(
        bounds[0].size, columns, ranks - ranks[:, :1], cp.asarray(max_bins), bounds
    )
    bin_min, bin_max = np.insert(bounds.get() + 0.0, MISSING_BIN, np.nan, axis=2)
    coded = ~np.isnan(bin_min)
    coded[:, MISSING_BIN] = True
    return BinEdges(bin_min[coded], bin_max[coded], np.cumsum([0, *coded.sum(axis=1)]))


def describe_devices() -> list[str]:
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
