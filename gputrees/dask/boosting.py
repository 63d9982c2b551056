"""Rounds of boosting over rows that stay on their workers."""

import contextlib
import pickle
from collections import defaultdict
from typing import Any, Self

import numpy as np
from distributed import wait

from gputrees.backend.selection import DeviceRequest
from gputrees.dask.tasks import shared
from gputrees.dask.worker import WorkerShard
from gputrees.kernels.cpu.backend import CpuBackend
from gputrees.kernels.host import tree_passes
from gputrees.kernels.layout.arrays import Array
from gputrees.kernels.layout.boosting import without_rows
from gputrees.kernels.layout.trees import Tree, join_trees
from gputrees.training.boosting.level_wise import Call, LevelWiseGrower
from gputrees.training.boosting.line_search import summing_exponent
from gputrees.training.boosting.local import count_weighted, total_weight
from gputrees.training.boosting.rounds import BoostingInputs, Rounds, new_context

_SECONDS_BETWEEN_CHECKS = 2


class ClusterRounds(Rounds):
    def __init__(self, job: DeviceRequest, outset: BoostingInputs) -> None:
        super().__init__(outset)
        data, self._client = outset.datasets[0], outset.datasets[0].values.client
        table, n_counted = (
            data.values.find_bins(data, outset.params.max_bins),
            count_weighted(data),
        )
        self._boost = without_rows(
            new_context(CpuBackend(), outset.params, table, data.n_categories, n_counted)
        )
        self._grower = LevelWiseGrower(self._boost, self._ask)
        self._weights = list(map(total_weight, outset.datasets))
        self._futures = []
        for worker, pieces in self._pieces_by_worker(outset).items():
            rows = [
                np.concatenate(
                    [np.empty(0, int), *(np.arange(p.rows.start, p.rows.stop) for p in own)]
                )
                for own in pieces
            ]
            plan = shared(self._client, (_some_of(outset, rows), rows[0], table, n_counted))
            blocks = [[piece.block for piece in own] for own in pieces]
            place = {"workers": [worker], "allow_other_workers": True, "actor": True, "pure": False}
            self._futures.append(self._client.submit(WorkerShard, job, plan, blocks, **place))
        self._shards = self._client.gather(self._futures)
        self._n_requests, self._deferred, self._losses = 0, list[Call](), None
        self.devices = ", ".join(sorted(set(self._ask([("device", ())]))))

    def _pieces_by_worker(self, outset: BoostingInputs) -> dict[str, list[list[Any]]]:
        held: dict[str, list[list[Any]]] = defaultdict(lambda: [[] for _ in outset.datasets])
        for index, data in enumerate(outset.datasets):
            blocks = [piece.block for piece in data.values.pieces]
            for failed in (own for own in wait(blocks).done if own.status == "error"):
                failed.result()
            holders = self._client.who_has(blocks)
            for piece in data.values.pieces:
                held[min(holders[piece.block.key], default="")][index].append(piece)
        return held

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._client.cancel(self._futures)

    def _ask(self, calls: list[Call]) -> list[Any]:
        request, self._deferred = pickle.dumps([*self._deferred, *calls]), []
        try:
            answers = [shard.serve(self._n_requests, request) for shard in self._shards]
            self._n_requests += 1
            return list(map(self._await, answers))
        except (OSError, ValueError) as error:
            if isinstance(error, ValueError) and "was lost" not in str(error):
                raise
            raise ConnectionError(
                f"A worker was lost during boosting, with its rows' scores ({error}). Fit again."
            ) from error

    def _await(self, answer: Any) -> Any:
        while True:
            with contextlib.suppress(TimeoutError):
                return answer.result(_SECONDS_BETWEEN_CHECKS)
            if not {shard._address for shard in self._shards} <= self._client.nthreads().keys():
                raise ConnectionError("it has left the cluster")

    def loss(self, index: int) -> float:
        if self._losses is None:
            self._losses = np.sum(self._ask([("losses", ())]), axis=0) / self._weights
        return float(self._losses[index]) * self._objective.factor

    def _grow_trees(self, round_: int) -> list[Tree]:
        return self._grower.grow_round(round_)

    def _best_steps(self, number: int, tree: Tree) -> Array:
        leaf_numbers = np.flatnonzero(tree_passes.list_depth_first(tree.splits) < 0)
        largest = np.max(self._ask([("order_derivatives", (number, tree, leaf_numbers))]), axis=0)
        exponents = [
            summing_exponent(int(tree.leaf_values["weight"].sum()), own) for own in largest.tolist()
        ]
        sums = np.sum(self._ask([("sum_derivatives", (exponents,))]), axis=0)
        return self._newton_steps(*np.ldexp(sums, -np.array(exponents)[:, None]))

    def _add_to_scores(self, trees: list[Tree]) -> None:
        self._deferred, self._losses = [("add_trees", (join_trees(trees),))], None


def _some_of(outset: BoostingInputs, rows: list[Array]) -> BoostingInputs:
    sets = [
        data._replace(
            values=None,
            targets=data.targets[own],
            weights=None if data.weights is None else data.weights[own],
        )
        for data, own in zip(outset.datasets, rows, strict=True)
    ]
    return outset._replace(datasets=sets, starts=[start[:1] for start in outset.starts])
