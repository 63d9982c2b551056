"""The rows that one worker holds during boosting. It is a Dask actor."""

import pickle
from typing import Any

import numpy as np
from distributed import get_worker

from gputrees.backend.selection import DeviceRequest, open_backend
from gputrees.dask.tasks import dense, on_worker
from gputrees.data.binning import BinnedTable
from gputrees.kernels.cpu.backend import CpuBackend
from gputrees.kernels.layout.arrays import Array
from gputrees.kernels.layout.trees import Tree, Trees
from gputrees.training.boosting.level_wise import Call
from gputrees.training.boosting.line_search import group_rows, integer_sums
from gputrees.training.boosting.local import ScoredDataset
from gputrees.training.boosting.rounds import BoostingInputs, new_context


class WorkerShard:
    def __init__(
        self,
        job: DeviceRequest,
        plan: tuple[BoostingInputs, Array, BinnedTable, int],
        blocks: list[list[Array]],
    ) -> None:
        """`plan` has this worker's rows without their values, and the training rows' numbers."""
        (boosting_params, sets, starts, kept), row_numbers, table, n_counted = plan
        job, self._n_requests = on_worker(job, get_worker().state.nthreads), 0
        values = [
            np.concatenate([np.empty((0, table.n_features), np.float32), *map(dense, own)])
            for own in blocks
        ]
        with CpuBackend(job.n_jobs) as host:
            table = table._replace(binned=host.bin_values(values[0], table.bin_edges))
        self._backend = backend = open_backend(job)
        with backend.in_this_thread():
            self._parts = [
                ScoredDataset.of(
                    backend,
                    data._replace(values=backend.upload(own)),
                    boosting_params.objective,
                    start,
                    kept,
                )
                for data, own, start in zip(sets, values, starts, strict=True)
            ]
            scores = self._parts[0].scores._replace(row_numbers=backend.upload(row_numbers))
            context = new_context(
                backend, boosting_params, table.on(backend), sets[0].n_categories, n_counted
            )
            self._shard = backend.start_shard(context, scores)

    def serve(self, number: int, calls: bytes) -> Any:
        """Make each call, here or on the backend's shard, and return the last result."""
        if number != self._n_requests:
            raise ConnectionError("its rows were rebuilt on another worker, without their scores")
        self._n_requests += 1
        requested: list[Call] = pickle.loads(calls)
        with self._backend.in_this_thread():
            for name, arguments in requested:
                result = getattr(self if hasattr(self, name) else self._shard, name)(*arguments)
        return result

    def device(self) -> str:
        return self._backend.name

    def add_trees(self, trees: Trees) -> None:
        for part in self._parts:
            part.add_trees(self._backend, trees)

    def losses(self) -> list[float]:
        return [float(self._shard.partial_losses(part.scores).sum()) for part in self._parts]

    def order_derivatives(self, number: int, tree: Tree, leaf_numbers: Array) -> list[float]:
        """Order the drawn rows' derivatives by leaf, and return the largest of each kind."""
        backend, (*derivatives, weights) = self._backend, self._shard.derivatives(number)
        rows = backend.xp.flatnonzero(weights)
        leaves = self._parts[0].leaves_in(backend, tree) if len(weights) else rows
        counts = np.bincount(backend.download(leaves[rows]), minlength=leaf_numbers[-1] + 1)[
            leaf_numbers
        ]
        order, self._bounds = group_rows(leaves, counts, rows)
        self._ordered = [own[order] for own in derivatives]
        return [float(abs(own).max()) if len(own) else 0.0 for own in self._ordered]

    def sum_derivatives(self, exponents: list[int]) -> list[Array]:
        return [
            integer_sums(own, self._bounds, exponent)
            for own, exponent in zip(self._ordered, exponents, strict=True)
        ]
