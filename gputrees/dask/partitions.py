"""A table's encoded partitions: their bins, and the forests that grow from them."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import NamedTuple

import numpy as np
from distributed import Client

from gputrees.backend.selection import DeviceRequest, host_backend, run_on_device, runs_of
from gputrees.dask.boosting import ClusterRounds
from gputrees.dask.tasks import Piece, dense, on_worker, send_to_cluster
from gputrees.data.binning import BinnedTable, join_bins
from gputrees.data.dataset import Dataset
from gputrees.kernels.cpu.binning.dense import bin_sorted_columns
from gputrees.kernels.layout.arrays import Array, Int64Array, UInt8Array, ValueArray
from gputrees.kernels.layout.bins import BinEdges, BinnedMatrix
from gputrees.model.forest import Forest
from gputrees.training.boosting.rounds import BoostingInputs, Rounds
from gputrees.training.executor import (
    Executor,
    ForestFit,
    ProgressCallback,
    grow_from_binned,
    join_fits,
)
from gputrees.training.forest import bagging
from gputrees.training.forest.fit import ForestParams
from gputrees.training.forest.grower import do_nothing

_RUNS_PER_THREAD = 8  # so that a slow or a lost worker delays little
_SUMMED_VALUES = 1 << 25


class _BaggedForest(NamedTuple):
    """What a worker needs to predict its rows out of bag."""

    forest: Forest
    bags: list[bagging.BootstrapRecord]
    hard_vote: bool


class ClusterExecutor(Executor):
    """A table whose partitions stay on the workers of a Dask cluster."""

    def __init__(self, client: Client, pieces: list[Piece], n_features: int) -> None:
        self.client, self.pieces, self.shape = client, pieces, (pieces[-1].rows.stop, n_features)

    def fetch_rows(self, rows: Int64Array) -> ValueArray:
        blocks = [block for block, _ in self.subset(rows).pieces]
        return np.concatenate(self.client.gather(blocks))

    def __getitem__(self, key: tuple[slice, int]) -> ValueArray:
        """`values[:, feature]` brings one column to this host, as from any other table."""
        parts = [self.client.submit(_column, block, key[1]) for block, _ in self.pieces]
        return np.concatenate(self.client.gather(parts))

    def with_columns(self, columns: UInt8Array) -> "ClusterExecutor":
        pieces = []
        for block, rows in self.pieces:
            added = send_to_cluster(self.client, columns[rows.start : rows.stop])
            pieces.append(Piece(self.client.submit(_append_columns, block, added), rows))
        return ClusterExecutor(self.client, pieces, self.shape[1] + columns.shape[1])

    def subset(self, rows: Int64Array) -> "ClusterExecutor":
        pieces = []
        for block, held in self.pieces:
            start, stop = np.searchsorted(rows, [held.start, held.stop]).tolist()
            if start < stop:
                taken = self.client.submit(_take, block, rows[start:stop] - held.start, pure=False)
                pieces.append(Piece(taken, range(start, stop)))
        return ClusterExecutor(self.client, pieces, self.shape[1])

    def _n_threads(self) -> int:
        return max(sum(self.client.nthreads().values()), 1)

    def find_bins(self, data: Dataset, max_bins: int | Int64Array) -> BinnedTable:
        """The edges alone. Each run of columns is merged, as counts of values, on one worker."""
        limits = np.full(self.shape[1], max_bins)
        (n_rows, n_features), submit = self.shape, self.client.submit
        counted = [block for block, _ in self.pieces]
        if data.weights is not None and not data.weights.all():
            counted = [block for block, _ in self.subset(np.flatnonzero(data.weights)).pieces]
        n_runs = min(max(self._n_threads(), n_rows * n_features // _SUMMED_VALUES), n_features)
        runs = [
            submit(
                _merge_counts,
                [submit(_count_values, block, run, pure=False) for block in counted],
                limits[run.start : run.stop],
            )
            for run in runs_of(range(n_features), n_runs)
        ]
        bin_edges, bin_bits = join_bins(
            [edges for run in self.client.gather(runs) for edges in run], data.n_categories
        )
        return BinnedTable(None, bin_edges, n_rows, n_features, bin_bits)  # type: ignore[arg-type]

    def grow_forest(
        self,
        request: DeviceRequest,
        data: Dataset,
        params: ForestParams,
        report: ProgressCallback = do_nothing,
    ) -> ForestFit:
        client, table = self.client, self.find_bins(data, params.max_bins)
        bin_edges, rest = (
            send_to_cluster(client, table.bin_edges),
            send_to_cluster(client, data._replace(values=table)),
        )
        binned = client.submit(
            np.concatenate,
            [client.submit(_bin_block, block, bin_edges) for block, _ in self.pieces],
        )
        runs = runs_of(params.trees, min(_RUNS_PER_THREAD * self._n_threads(), len(params.trees)))
        futures = deque(
            client.submit(_grow, request, rest, binned, params._replace(trees=run), pure=False)
            for run in runs
        )

        def parts() -> Iterator[ForestFit]:
            for run in runs:
                part = futures.popleft().result()  # which frees it on its worker too
                report(len(run))
                yield part

        return join_fits(parts(), len(params.trees))

    def predict_out_of_bag(
        self,
        request: DeviceRequest,
        forest: Forest,
        bags: list[bagging.BootstrapRecord],
        hard_vote: bool,
    ) -> Array:
        model = send_to_cluster(self.client, _BaggedForest(forest, bags, hard_vote))
        parts = [
            self.client.submit(_out_of_bag, request, model, *piece, pure=False)
            for piece in self.pieces
        ]
        return np.concatenate(self.client.gather(parts))

    def run_rounds(
        self, request: DeviceRequest, inputs: BoostingInputs, train: Callable[[Rounds], None]
    ) -> None:
        table = self.find_bins(inputs.datasets[0], inputs.params.max_bins)
        with closing(ClusterRounds(self.client, request, inputs, table)) as rounds:
            rounds.start()
            train(rounds)


def _take(block: Array, rows: Array) -> Array:
    return dense(block)[rows]


def _column(block: Array, feature: int) -> ValueArray:
    return dense(block[:, feature : feature + 1])[:, 0].copy()


def _append_columns(block: Array, columns: UInt8Array) -> ValueArray:
    return np.concatenate([dense(block), columns], axis=1)


def _count_values(block: Array, features: range) -> list[tuple[Array, Array]]:
    """Each column's distinct values, and how often each occurs."""
    found = map(np.unique_counts, dense(block[:, features.start : features.stop]).T)
    return [(values, counts.astype(np.min_scalar_type(counts.max()))) for values, counts in found]


def _merge_counts(parts: list[list[tuple[Array, Array]]], max_bins: Int64Array) -> list[BinEdges]:
    bin_edges = []
    for limit, *summaries in zip(max_bins, *parts, strict=True):
        column = np.concatenate([values.repeat(counts) for values, counts in summaries])
        column.sort()
        bin_edges.append(
            bin_sorted_columns(column[None], np.array([limit]), np.empty(len(column), np.int32))
        )
    return bin_edges


def _bin_block(block: Array, bin_edges: BinEdges) -> Array:
    # Arrays that came over the wire are read-only, for which the kernel would be compiled again.
    writable = BinEdges._make(map(np.array, bin_edges))
    with host_backend(1) as backend:
        return backend.bin_values(dense(block), writable).by_row


def _grow(request: DeviceRequest, data: Dataset, binned: Array, params: ForestParams) -> ForestFit:
    table = data.values._replace(binned=BinnedMatrix(binned, None))  # type: ignore[arg-type]
    return grow_from_binned(on_worker(request), data._replace(values=table), params)


def _out_of_bag(request: DeviceRequest, model: _BaggedForest, block: Array, rows: range) -> Array:
    (forest, bags, hard_vote), numbers = model, np.arange(rows.start, rows.stop)
    return run_on_device(
        on_worker(request),
        lambda on: bagging.predict_out_of_bag(on, forest, bags, dense(block), hard_vote, numbers),
    )
