"""The client's side of the actors that hold the rows during boosting."""

import contextlib
import pickle
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
from distributed import Client, wait

from gputrees.backend.selection import DeviceRequest
from gputrees.dask.tasks import Piece, keep_busy, send_to_cluster
from gputrees.dask.worker import ShardPlan, WorkerShard
from gputrees.data.binning import BinnedTable
from gputrees.data.dataset import count_weighted
from gputrees.kernels.layout.arrays import Int64Array
from gputrees.training.boosting.level_wise import Call
from gputrees.training.boosting.rounds import BoostingInputs

_SECONDS_BETWEEN_CHECKS = 1

Holdings = list[list[Piece]]  # [dataset]: the partitions on one worker


class Shards(contextlib.ExitStack):
    """A `WorkerShard` on each worker that has partitions, until this is closed.

    A method raises ConnectionError if a worker is lost. The others are then of no further use.
    """

    def __init__(self, client: Client) -> None:
        super().__init__()
        self._client, self._n_requests = client, 0
        self._futures: list[Any] = []
        self._actors: list[Any] = []
        self._addresses: set[str] = set()
        self.callback(client.cancel, self._futures)

    def start(self, request: DeviceRequest, inputs: BoostingInputs, table: BinnedTable) -> None:
        """Start the actors, at the first raw scores. `table` has the bin edges alone."""
        client, n_weighted = self._client, count_weighted(inputs.datasets[0])
        for worker, holdings in self._holdings_by_worker(inputs).items():
            rows = list(map(_row_numbers, holdings))
            plan = ShardPlan(_without_other_rows(inputs, rows), rows, table, n_weighted)
            blocks = [[piece.block for piece in pieces] for pieces in holdings]
            place = {"workers": [worker], "allow_other_workers": True, "actor": True, "pure": False}
            future = client.submit(
                WorkerShard, request, send_to_cluster(client, plan), blocks, **place
            )
            self._futures.append(future)
        wait(self._futures)
        holders = client.who_has(self._futures)
        self._addresses = {address for addresses in holders.values() for address in addresses}
        # The scheduler does not see calls to an actor, and would take its worker for idle.
        for address in self._addresses:
            self.enter_context(keep_busy(client, address))
        with self._noticing_loss():
            self._actors = client.gather(self._futures)

    def _holdings_by_worker(self, inputs: BoostingInputs) -> dict[str, Holdings]:
        held: dict[str, Holdings] = defaultdict(lambda: [[] for _ in inputs.datasets])
        for index, data in enumerate(inputs.datasets):
            blocks = [piece.block for piece in data.values.pieces]
            for block in wait(blocks).done:
                if block.status == "error":
                    block.result()
            holders = self._client.who_has(blocks)
            for piece in data.values.pieces:
                held[min(holders[piece.block.key], default="")][index].append(piece)
        return held

    def ask(self, calls: list[Call]) -> list[Any]:
        """Make the calls on every shard, and return each shard's last result."""
        request, number = pickle.dumps(calls), self._n_requests
        self._n_requests += 1
        with self._noticing_loss():
            answers = [actor.serve(number, request) for actor in self._actors]
            return list(map(self._result, answers))

    def _result(self, answer: Any) -> Any:
        while True:
            with contextlib.suppress(TimeoutError):
                return answer.result(_SECONDS_BETWEEN_CHECKS)
            if self._has_lost_a_worker():
                raise ConnectionError("it has left the cluster")

    @contextlib.contextmanager
    def _noticing_loss(self) -> Iterator[None]:
        """Dask reports a lost actor by several kinds of exception."""
        try:
            yield
        except Exception as error:
            if isinstance(error, OSError) or self._has_lost_a_worker():
                raise ConnectionError(f"A worker was lost: {error}") from error
            raise

    def _has_lost_a_worker(self) -> bool:
        if self._actors and any(future.status != "finished" for future in self._futures):
            return True
        return not self._addresses <= self._client.nthreads().keys()


def _row_numbers(pieces: list[Piece]) -> Int64Array:
    runs = (np.arange(piece.rows.start, piece.rows.stop) for piece in pieces)
    return np.concatenate([np.empty(0, np.int64), *runs])


def _without_other_rows(inputs: BoostingInputs, rows: list[Int64Array]) -> BoostingInputs:
    """With the targets, weights and first raw scores of `rows[dataset]`, and no values."""
    datasets = [
        data._replace(
            values=None,
            targets=data.targets[kept],
            weights=None if data.weights is None else data.weights[kept],
            offsets=None,
        )
        for data, kept in zip(inputs.datasets, rows, strict=True)
    ]
    starts = [
        start[:1] if data.offsets is None else start[kept]
        for start, data, kept in zip(inputs.starts, inputs.datasets, rows, strict=True)
    ]
    params = inputs.params._replace(schedule=None)  # only the client calls it
    return inputs._replace(params=params, datasets=datasets, starts=starts)
