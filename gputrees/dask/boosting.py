"""Rounds of boosting over rows that stay on their workers."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from distributed import Client

from gputrees.backend.selection import DeviceRequest, host_backend
from gputrees.dask.shards import Shards
from gputrees.data.binning import BinnedTable
from gputrees.data.dataset import count_weighted
from gputrees.kernels.layout.arrays import Float64Array, Int64Array
from gputrees.kernels.layout.boosting import without_rows
from gputrees.kernels.layout.trees import Tree, join_trees
from gputrees.training.boosting.context import new_context
from gputrees.training.boosting.level_wise import Call, LevelWiseGrower
from gputrees.training.boosting.line_search import summing_exponent
from gputrees.training.boosting.rounds import BoostingInputs, Rounds

Result = TypeVar("Result")

_MOST_ATTEMPTS = 4  # at one round; a worker that always dies is probably out of memory


class ClusterRounds(Rounds):
    """The workers build histograms, and the client chooses the splits.

    All that a worker knows follows from its rows and the finished trees. So when one is lost, the
    shards start again from those, and the round is repeated with the same result.
    """

    def __init__(
        self, client: Client, request: DeviceRequest, inputs: BoostingInputs, table: BinnedTable
    ) -> None:
        """`table` has the bin edges alone."""
        super().__init__(inputs)
        self._client, self._request, self._inputs, self._table = client, request, inputs, table
        data = inputs.datasets[0]
        context = new_context(
            host_backend(), inputs.params, table, data.n_categories, count_weighted(data)
        )
        self._grower = LevelWiseGrower(without_rows(context), self._ask)
        self._shards: Shards | None = None
        self._trees: list[Tree] = []
        self._n_trees_sent = 0
        self._losses: Float64Array | None = None

    def start(self) -> None:
        """Put the rows in place, and find out which `devices` they are on."""
        self.devices = ", ".join(sorted(set(self._retried(lambda: self._ask([("device", ())])))))

    def close(self) -> None:
        """Free the workers."""
        self._stop_shards()
        del self._grower  # it refers back here, which would keep the partitions until a collection

    def _stop_shards(self) -> None:
        shards, self._shards = self._shards, None
        if shards is not None:
            shards.close()

    def _retried(self, step: Callable[[], Result]) -> Result:
        for _ in range(_MOST_ATTEMPTS):
            try:
                return step()
            except ConnectionError as error:
                self._stop_shards()
                last_error = error
        raise ConnectionError(
            f"Workers were lost {_MOST_ATTEMPTS} times in one round of boosting. They may be "
            f"running out of memory. {last_error}"
        ) from last_error

    def _ask(self, calls: list[Call]) -> list[Any]:
        """Finished trees travel with the next request, which saves one of their own."""
        if self._shards is None:
            self._shards, self._n_trees_sent = Shards(self._client), 0
            self._shards.start(self._request, self._inputs, self._table)
        if unsent := self._trees[self._n_trees_sent :]:
            calls = [("add_trees", (join_trees(unsent),)), *calls]
            self._n_trees_sent = len(self._trees)
        return self._shards.ask(calls)

    def loss(self, index: int) -> float:
        """The mean loss of one of the datasets."""
        if self._losses is None:
            sums = self._retried(lambda: self._ask([("losses", ())]))
            self._losses = np.sum(sums, axis=0) / self._total_weights
        return float(self._losses[index]) * self._objective.factor

    def raw_scores(self, index: int, rows: Int64Array | None) -> Float64Array:
        """Gather the raw scores of some of a dataset's rows, or of all, from the workers."""
        n_rows = len(self._inputs.datasets[index].targets if rows is None else rows)
        raw = np.empty((self._objective.n_columns, n_rows)).T  # laid out as one machine's are
        for places, part in self._retried(lambda: self._ask([("raw_scores", (index, rows))])):
            raw[places] = part
        return raw

    def _grow_round(self, round_: int) -> list[Tree]:
        grow_round, n_earlier = super()._grow_round, len(self._trees)

        def attempt() -> list[Tree]:
            del self._trees[
                n_earlier:
            ]  # multi-output trees join the scores in the middle of a round
            return grow_round(round_)

        return self._retried(attempt)

    def _project_gradients(self, directions: Float64Array) -> Float64Array:
        return np.max(self._ask([("project_gradients", (directions,))]), axis=0)

    def _sum_leaves(
        self, number: int, tree: Tree, scales: Float64Array, limit: float
    ) -> Int64Array:
        return np.sum(self._ask([("sum_leaves", (number, tree, scales, limit))]), axis=0)

    def _grow_trees(self, round_: int) -> list[Tree]:
        return self._grower.grow_round(round_)

    def _best_steps(self, number: int, tree: Tree) -> Float64Array:
        largest = np.max(self._ask([("order_derivatives", (number, tree))]), axis=0)
        n_rows = int(tree.leaf_values["weight"].sum())
        exponents = [summing_exponent(n_rows, magnitude) for magnitude in largest.tolist()]
        sums = np.sum(self._ask([("sum_derivatives", (exponents,))]), axis=0)
        return self._friedman_steps(*np.ldexp(sums, -np.array(exponents)[:, None]))

    def _add_to_scores(self, trees: list[Tree]) -> None:
        self._trees += trees
        self._losses = None
