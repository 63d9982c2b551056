"""The training rows on a GPU: what a whole table and a cluster's shard have in common."""

import numpy as np

from gputrees.kernels.cuda.boosting import gradients, histogram, partition
from gputrees.kernels.cuda.boosting.feature_groups import group_features, pack_bins
from gputrees.kernels.cuda.boosting.losses import CudaLosses
from gputrees.kernels.cuda.boosting.partition import StridedBins
from gputrees.kernels.cuda.boosting.state import (
    PROGRESS,
    STARTING,
    RowState,
    Splits,
)
from gputrees.kernels.cuda.compiler import THREADS, as_argument
from gputrees.kernels.cuda.memory import free_bytes, overwrite_records, upload_records
from gputrees.kernels.layout.arrays import BinArray, Histogram, ceil_div
from gputrees.kernels.layout.boosting import (
    BoostingContext,
    LossInputs,
)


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
