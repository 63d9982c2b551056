"""A table's encoded partitions: their bins and codes, and the forests that grow from them."""

from collections import deque
from collections.abc import Callable, Iterator
from operator import getitem
from typing import Any, NamedTuple

import numpy as np
from distributed import Client

from gputrees.backend.selection import DeviceRequest, run_job, runs_of
from gputrees.dask.tasks import dense, on_worker, shared
from gputrees.data.binning import BinnedTable, join_bins
from gputrees.data.dataset import Dataset
from gputrees.data.remote import RemoteValues
from gputrees.kernels.cpu.backend import CpuBackend
from gputrees.kernels.cpu.binning.dense import bin_sorted_columns
from gputrees.kernels.layout.arrays import Array
from gputrees.kernels.layout.bins import BinEdges, BinnedMatrix
from gputrees.model.forest import Forest
from gputrees.training.executor import ForestFit, grow_from_binned, join_grown
from gputrees.training.forest import bagging
from gputrees.training.forest.fit import ForestParams

_RUNS_PER_THREAD = 8  # so that a slow or a lost worker delays little
_SUMMED_CELLS = 1 << 25


class Piece(NamedTuple):
    block: Any  # a future
    rows: range


class ClusterValues(RemoteValues):
    def __init__(self, client: Client, pieces: list[Piece], n_features: int) -> None:
        self.client, self.pieces, self.shape = client, pieces, (pieces[-1].rows.stop, n_features)

    def __getitem__(self, key: tuple[slice, int]) -> Array:
        parts = [self.client.submit(getitem, piece.block, key, pure=False) for piece in self.pieces]
        return np.concatenate(self.client.gather(parts))

    def subset(self, rows: Array) -> "ClusterValues":
        pieces = []
        for block, own in self.pieces:
            start, stop = np.searchsorted(rows, [own.start, own.stop]).tolist()
            if start < stop:
                taken = self.client.submit(_take, block, rows[start:stop] - own.start, pure=False)
                pieces.append(Piece(taken, range(start, stop)))
        return ClusterValues(self.client, pieces, self.shape[1])

    def _n_threads(self) -> int:
        return max(sum(self.client.nthreads().values()), 1)

    def find_bins(self, data: Dataset, max_bins: int) -> BinnedTable:
        """Without codes. Each run of columns is merged, as counts of values, on one worker."""
        (n_rows, n_features), submit = self.shape, self.client.submit
        counted = [block for block, _ in self.pieces]
        if data.weights is not None and not data.weights.all():
            counted = [block for block, _ in self.subset(np.flatnonzero(data.weights)).pieces]
        n_runs = min(max(self._n_threads(), n_rows * n_features // _SUMMED_CELLS), n_features)
        runs = [
            submit(
                _merge_counts,
                [submit(_count_values, own, run, pure=False) for own in counted],
                max_bins,
            )
            for run in runs_of(range(n_features), n_runs)
        ]
        bin_edges, bin_bits = join_bins(
            [own for run in self.client.gather(runs) for own in run], data.n_categories
        )
        return BinnedTable(None, bin_edges, n_rows, n_features, bin_bits)  # type: ignore[arg-type]

    def grow_forest(
        self,
        job: DeviceRequest,
        data: Dataset,
        forest_params: ForestParams,
        report: Callable[[int], object],
    ) -> ForestFit:
        client, table = self.client, self.find_bins(data, forest_params.max_bins)
        bin_edges, rest = (
            shared(client, table.bin_edges),
            shared(client, data._replace(values=table)),
        )
        binned = client.submit(
            np.concatenate,
            [client.submit(bin_values, block, bin_edges) for block, _ in self.pieces],
        )
        runs = runs_of(
            forest_params.trees, min(_RUNS_PER_THREAD * self._n_threads(), len(forest_params.trees))
        )
        futures = deque(
            client.submit(_grow, job, rest, binned, forest_params._replace(trees=run), pure=False)
            for run in runs
        )

        def parts() -> Iterator[ForestFit]:
            for run in runs:
                part = futures.popleft().result()  # which frees it on its worker too
                report(len(run))
                yield part

        return join_grown(parts(), len(forest_params.trees))

    def predict_out_of_bag(
        self,
        job: DeviceRequest,
        forest: Forest,
        bags: list[bagging.BootstrapRecord],
        hard_vote: bool,
    ) -> Array:
        model = shared(self.client, (forest, bags, hard_vote))
        parts = [
            self.client.submit(_out_of_bag, job, model, *piece, pure=False) for piece in self.pieces
        ]
        return np.concatenate(self.client.gather(parts))

    def run_rounds(self, job: DeviceRequest, outset: Any, work: Callable[[Any], None]) -> None:
        from gputrees.dask.boosting import ClusterRounds

        with ClusterRounds(job, outset) as rounds:
            work(rounds)


def _take(block: Array, rows: Array) -> Array:
    return dense(block)[rows]


def _count_values(block: Array, features: range) -> list[tuple[Array, Array]]:
    """Each column's distinct values, and how often each occurs."""
    found = map(np.unique_counts, dense(block[:, features.start : features.stop]).T)
    return [(values, counts.astype(np.min_scalar_type(counts.max()))) for values, counts in found]


def _merge_counts(parts: list[list[tuple[Array, Array]]], max_bins: int) -> list[BinEdges]:
    bin_edges = []
    for summaries in zip(*parts, strict=True):
        column = np.concatenate([values.repeat(counts) for values, counts in summaries])
        column.sort()
        bin_edges.append(
            bin_sorted_columns(column[None], np.array([max_bins]), np.empty(len(column), np.int32))
        )
    return bin_edges


def bin_values(block: Array, bin_edges: BinEdges) -> Array:
    with CpuBackend(1) as backend:
        return backend.bin_values(dense(block), BinEdges(*map(np.array, bin_edges))).by_row


def _grow(
    job: DeviceRequest, data: Dataset, binned: Array, forest_params: ForestParams
) -> ForestFit:
    table = data.values._replace(binned=BinnedMatrix(binned, None))
    return grow_from_binned(on_worker(job), data._replace(values=table), forest_params)


def _out_of_bag(
    job: DeviceRequest,
    model: tuple[Forest, list[bagging.BootstrapRecord], bool],
    block: Array,
    rows: range,
) -> Array:
    (forest, bags, hard_vote), numbers = model, np.arange(rows.start, rows.stop)
    return run_job(
        on_worker(job),
        lambda on: bagging.predict_out_of_bag(on, forest, bags, dense(block), hard_vote, numbers),
    )
