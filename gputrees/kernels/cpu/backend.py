"""The CPU's side of the `Backend` protocol."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
from scipy.sparse import issparse

from gputrees.kernels.cpu.binning import dense as dense_binning
from gputrees.kernels.cpu.binning import sparse as sparse_binning
from gputrees.kernels.cpu.boosting import ranking, selection
from gputrees.kernels.cpu.boosting.builder import CpuBoostingBuilder
from gputrees.kernels.cpu.boosting.leaves import CpuLeafKernels
from gputrees.kernels.cpu.boosting.probabilities import CpuClassProbabilities
from gputrees.kernels.cpu.boosting.shard import CpuShard
from gputrees.kernels.cpu.forest.batches import builder_for, map_batches
from gputrees.kernels.cpu.forest.bootstrap import count_draws
from gputrees.kernels.cpu.forest.builder import CpuForestBuilder
from gputrees.kernels.cpu.predict import background_shap, permutation, traverse, tree_shap
from gputrees.kernels.cpu.predict.batch import new_batch
from gputrees.kernels.cpu.predict.predictor import Predictor
from gputrees.kernels.host.memory import aligned
from gputrees.kernels.host.threads import Workers
from gputrees.kernels.layout.arrays import Array, Float64Array, ValueArray
from gputrees.kernels.layout.bins import BinEdges, BinnedMatrix
from gputrees.kernels.layout.boosting import BoostingContext, Groups, LossInputs
from gputrees.kernels.layout.forest import ForestContext, RowSampling
from gputrees.kernels.layout.permutation import Permutations
from gputrees.kernels.layout.ranking import Queries
from gputrees.kernels.layout.trees import Trees
from gputrees.kernels.rules.background_shap import BackgroundGroup
from gputrees.kernels.rules.tree_shap import ShapPlan

_BLOCK_SIZE = 1 << 23


class CpuBackend:
    """NumPy arrays and a pool of threads. `Backend` describes the methods."""

    name = "cpu"
    xp: Any = np
    reads_host_tables = True

    def __init__(self, n_jobs: int | None = None) -> None:
        self._workers = Workers(n_jobs)

    def __enter__(self) -> "CpuBackend":
        return self

    def __exit__(self, *exception: object) -> None:
        self._workers.close()

    def in_this_thread(self) -> AbstractContextManager[None]:
        return nullcontext()

    def abandon(self) -> None:
        self._workers.stop[0] = 1

    def upload(self, array: Array) -> Array:
        if issparse(array):
            return array
        return np.ascontiguousarray(array.get() if hasattr(array, "get") else array)

    def upload_if_room(self, values: Array) -> Array:
        return self.upload(values) if hasattr(values, "__cuda_array_interface__") else values

    def upload_blocks(self, blocks: Iterable[tuple[slice, Array]]) -> Iterator[tuple[slice, Array]]:
        return ((rows, self.upload(block)) for rows, block in blocks)

    def download(self, array: Array, out: Array = None) -> Array:
        if out is None:
            return array
        out.view(np.uint8)[:] = array.view(np.uint8)  # NumPy would copy records field by field
        return out

    def find_bins(self, values: Array, max_bins: int | Array) -> Iterable[BinEdges]:
        max_bins = np.full(values.shape[1], max_bins, np.int64)
        if issparse(values):
            return sparse_binning.find_bins(values, max_bins, self._workers)
        return dense_binning.find_bins(values, max_bins, self._workers)

    def bin_values(self, values: Array, bin_edges: BinEdges) -> BinnedMatrix:
        if issparse(values):
            return sparse_binning.bin_values(values, bin_edges, self._workers)
        return dense_binning.bin_values(values, bin_edges, self._workers)

    def upload_binned(self, binned: BinnedMatrix) -> BinnedMatrix:
        if isinstance(binned.by_feature, np.ndarray):
            return binned
        by_row = aligned(binned.by_row.shape, binned.by_row.dtype)  # from a GPU or a cluster
        by_row[:] = self.upload(binned.by_row)
        return dense_binning.from_rows(by_row, self._workers)

    def block_size(self) -> int:
        return _BLOCK_SIZE

    def map_batches(
        self, grow: Callable[[range], Trees], context: ForestContext, trees: range
    ) -> Iterator[Trees]:
        return map_batches(grow, context, trees, self._workers)

    def start_trees(
        self, context: ForestContext, trees: range, weights: Array = None
    ) -> CpuForestBuilder:
        return builder_for(context)(context, trees, weights, self._workers)

    def start_boosting(
        self, boost: BoostingContext, scores: LossInputs, may_update: bool
    ) -> CpuBoostingBuilder:
        return CpuBoostingBuilder(boost, scores, may_update, self._workers)

    def start_leaves(self, boost: BoostingContext, scores: LossInputs) -> CpuLeafKernels:
        return CpuLeafKernels(boost, scores, self._workers)

    def start_probabilities(self, targets: Array, width: int) -> CpuClassProbabilities:
        return CpuClassProbabilities(targets, width, self._workers)

    def select_in_groups(
        self, groups: Groups, values: Array, weights: Array, ranks: Array
    ) -> Array:
        return selection.select_in_groups(groups, values, weights, ranks, self._workers)

    def start_shard(self, boost: BoostingContext, scores: LossInputs) -> CpuShard:
        return CpuShard(boost, scores, self._workers)

    def write_pair_derivatives(self, queries: Queries, raw: Array, out: Array) -> None:
        ranking.write_pair_derivatives(queries, raw, out, self._workers)

    def dcg_by_query(self, queries: Queries, raw: Float64Array) -> Float64Array:
        """Each query's DCG, when its rows are in the order of `raw[row]`."""
        return ranking.dcg_by_query(queries, raw, self._workers)

    def count_draws(self, sampling: RowSampling, trees: range) -> Array:
        counts = np.empty((len(trees), sampling.n_rows), np.uint32)
        self._workers.over_slices(
            lambda part: count_draws(sampling, trees[part.start], counts[part]),
            len(trees),
            counts.size,
        )
        return counts

    def load_trees(self, trees: Trees) -> Predictor:
        return Predictor(trees)

    def add_predictions(
        self, trees: Predictor, values: Array, totals: Array, hard_vote: bool, skip: Array = None
    ) -> None:
        trees.add(values, totals, hard_vote, skip, self._workers)

    def add_few_predictions(
        self, trees: Trees, values: ValueArray, totals: Float64Array, hard_vote: bool
    ) -> None:
        """As `add_predictions` for a few rows, with nothing to load or to convert."""
        batch = new_batch(len(trees.offsets))
        traverse.add_few(*trees, values.astype(float, "C"), hard_vote, batch, totals)

    def permuted_changes(
        self, trees: Predictor, permutations: Permutations, n_columns: int
    ) -> Iterator[tuple[int, Float64Array]]:
        """Each feature that the trees use, and what shuffling it adds to their sums."""
        return permutation.permuted_changes(trees, permutations, n_columns, self._workers)

    def find_leaves(self, trees: Predictor, values: Array) -> Array:
        return trees.find_leaves(values, self._workers)

    def add_shapley(self, plan: ShapPlan, values: Array, out: Array) -> None:
        tree_shap.add_shapley(plan, values, out, self._workers)

    def add_background_shapley(
        self,
        plan: ShapPlan,
        group: BackgroundGroup,
        values: ValueArray,
        scales: Float64Array,
        out: Float64Array,
    ) -> None:
        background_shap.add_background_shapley(plan, group, values, scales, out, self._workers)
