"""The training rows on a GPU: what a whole table and a cluster's shard have in common."""

from typing import Any

import cupy as cp
import numpy as np

from gputrees.kernels.cuda.boosting import gradients, histogram, partition
from gputrees.kernels.cuda.boosting.feature_groups import group_features, pack_bins
from gputrees.kernels.cuda.boosting.partition import StridedBins
from gputrees.kernels.cuda.boosting.state import (
    PROGRESS,
    STARTING,
    RowState,
    Splits,
)
from gputrees.kernels.cuda.boosting.workspace import new_loss_sums
from gputrees.kernels.cuda.compiler import THREADS, as_argument, device_limits
from gputrees.kernels.cuda.memory import free_bytes, overwrite_records, upload_records
from gputrees.kernels.cuda.transfers import copy_to_host
from gputrees.kernels.layout.arrays import BinArray, Float64Array, Histogram, Int64Array, ceil_div
from gputrees.kernels.layout.boosting import (
    LOSS_BLOCK,
    SOFTMAX,
    BoostingContext,
    LossInputs,
    without_rows,
)


class CudaLosses:
    """The `Losses` protocol, which needs no bins.

    A method whose name starts with `_launch` does nothing else, so a graph can record it.
    """

    def __init__(self, boost: BoostingContext, scores: LossInputs) -> None:
        self._on_host = _download(without_rows(boost))
        # Kernels read bins from the copies below, so their context need not vary with the dtype.
        left_out: Any = None
        forest = boost.forest._replace(binned=left_out, targets=left_out)
        self._boost = as_argument(boost._replace(forest=forest))
        self._scores, self._n_rows = as_argument(scores), scores.n_rows
        self._limits, self._between_rounds = device_limits(), as_argument(cp.zeros(1, np.int64))

    def update_log_sum_exp(self, scores: LossInputs) -> None:
        """From the present raw scores, if the loss is a softmax."""
        self._launch_log_sum_exp(self._between_rounds, scores)

    def _launch_log_sum_exp(self, ended_round: Int64Array, scores: LossInputs) -> None:
        if self._boost.newton.loss == SOFTMAX:
            n_blocks = self._blocks_for(scores.n_rows, THREADS)
            gradients.write_log_sum_exp.launch(n_blocks, ended_round, scores)

    def _launch_losses(
        self, ended_round: Int64Array, scores: LossInputs, sums: Float64Array
    ) -> None:
        n_blocks = self._blocks_for(scores.n_rows, LOSS_BLOCK)
        gradients.sum_losses.launch(n_blocks, ended_round, self._boost.newton.loss, scores, sums)

    def _blocks_for(self, n_items: int, block_items: int) -> int:
        return min(ceil_div(n_items, block_items), 8 * self._limits.multiprocessors)

    def derivatives(self, number: int) -> Float64Array:
        """[weighted gradient, weighted hessian or sampled weight, row] of a tree of this round."""
        out, n_blocks = cp.empty((3, self._n_rows)), self._blocks_for(self._n_rows, THREADS)
        gradients.write_derivatives.launch(n_blocks, self._boost, self._scores, number, out)
        return out

    def partial_losses(self, scores: LossInputs) -> Float64Array:
        """Weighted sums that add up to the loss of some rows, on the host."""
        sums = new_loss_sums(1, scores)
        self.update_log_sum_exp(scores)
        self._launch_losses(self._between_rounds, scores, sums)
        return copy_to_host(sums)[0]


class CudaRows(CudaLosses):
    """The launches that pass over every row, to grow trees."""

    def __init__(self, boost: BoostingContext, scores: LossInputs) -> None:
        super().__init__(boost, scores)
        by_row = boost.forest.binned.by_row
        planes = histogram.plan_planes(boost.newton, self._limits.dynamic_shared_bytes())
        max_cells = planes.plane_cells
        self._groups = group_features(np.diff(self._on_host.forest.bin_edges.offsets), max_cells)
        self._n_cells = int(self._groups.first_cells[-1])
        self._unit_hessian = 1 << (boost.newton.hessian_bits - 1)  # 1, once it is quantized
        self._packed = as_argument(pack_bins(by_row, self._groups, max_cells))
        self._planes = planes.trimmed_to(self._packed.max_cells)
        self._table = as_argument(_bins_for_moving(by_row, boost.forest.params.n_features))
        self._progress = upload_records(np.zeros(1, PROGRESS))

    def _use_rows(self, rows: RowState) -> None:
        self._rows, self._row_views, self._n_trees = rows, as_argument(rows), len(rows.pairs)

    def _start_at(self, rounds: range) -> None:
        """Make the first of `rounds` the next to start, from the present scores."""
        progress = np.zeros(1, PROGRESS)
        progress["phase"], progress["stop_round"] = STARTING, rounds.stop
        progress["round"] = progress["first_round"] = rounds.start
        overwrite_records(self._progress, progress)
        self.update_log_sum_exp(self._scores)

    def _grid(self, n_items: int, block_items: int, resident_blocks: int = 8) -> tuple[int, int]:
        """A row of blocks for each tree: enough for `n_items`, but no more than fill the card."""
        most = ceil_div(resident_blocks * self._limits.multiprocessors, self._n_trees)
        return max(min(ceil_div(n_items, block_items), most), 1), self._n_trees

    def _launch_gradients(self) -> None:
        gradients.compute_gradients.launch(
            self._grid(self._n_rows, THREADS),
            self._progress,
            self._boost.newton,
            self._scores,
            self._row_views,
        )

    def _launch_quantizing(self) -> None:
        gradients.quantize_gradients.launch(
            self._grid(self._n_rows, THREADS),
            self._progress,
            self._boost,
            self._scores,
            self._row_views,
        )

    def _launch_planning(self) -> None:
        n_wanted = ceil_div(self._limits.multiprocessors, self._n_trees * self._packed.windows.size)
        histogram.plan_chunks.launch(
            (1, self._n_trees), self._row_views, self._planes.max_rows, n_wanted
        )

    def _launch_moving(self, splits: Splits, only_count: bool = False) -> None:
        partition.move_rows.launch(
            self._grid(self._n_rows, partition.BLOCK_ROWS, resident_blocks=4),
            self._boost.forest.params,
            self._table,
            splits,
            self._row_views,
            only_count,
        )

    def _launch_building(self, pool: Histogram) -> None:
        # Trees differ in their work, so several have more blocks than are resident at once.
        n_blocks = ceil_div(min(self._n_trees, 4) * self._limits.multiprocessors, self._n_trees)
        histogram.build_histograms(self._planes).launch(
            (n_blocks, self._n_trees),
            self._packed,
            self._row_views,
            self._unit_hessian,
            pool,
            shared=self._planes.shared_bytes,
        )


def _bins_for_moving(by_row: BinArray, n_features: int) -> StridedBins:
    """By feature if memory is ample: a split then reads a byte of each row, not a sector."""
    if 8 * by_row.nbytes < free_bytes():
        return StridedBins(by_row[:, :n_features].T.copy(order="C").reshape(-1), 1, len(by_row))
    return StridedBins(by_row.reshape(-1), by_row.shape[1], 1)


def _download(value: Any) -> Any:
    """Also within named tuples."""
    if hasattr(value, "_make"):
        return value._make(map(_download, value))
    return value.get() if isinstance(value, cp.ndarray) else value
