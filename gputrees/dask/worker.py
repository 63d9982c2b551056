"""The rows that one worker holds during boosting."""

import pickle
from typing import Any, NamedTuple

import numpy as np
from distributed import get_worker

from gputrees.backend.selection import DeviceRequest, host_backend, open_backend
from gputrees.dask.tasks import dense, on_worker
from gputrees.data.binning import BinnedTable
from gputrees.kernels.layout.arrays import Array, Float64Array, Int64Array
from gputrees.kernels.layout.boosting import RowLeaves
from gputrees.kernels.layout.trees import Tree, Trees
from gputrees.model.forest import split_trees
from gputrees.training.boosting.context import new_context
from gputrees.training.boosting.level_wise import Call
from gputrees.training.boosting.line_search import group_rows, integer_sums
from gputrees.training.boosting.multi_output_rows import add_tree_to_all, start_multi_output_rows
from gputrees.training.boosting.rounds import BoostingInputs
from gputrees.training.boosting.scored_dataset import ScoredDataset


class ShardPlan(NamedTuple):
    """All that a worker needs for boosting, but for its partitions."""

    inputs: BoostingInputs  # with the targets and weights of its own rows, and no values
    row_numbers: list[Int64Array]  # [dataset]: of its rows in the whole table, in rising order
    table: BinnedTable  # the bin edges alone
    n_weighted: int  # of all the training rows, those with a positive weight


class WorkerShard:
    """A Dask actor around a backend's `Shard`, which also keeps the rows' raw scores."""

    def __init__(self, request: DeviceRequest, plan: ShardPlan, blocks: list[list[Array]]) -> None:
        """`blocks[dataset]` are the worker's partitions."""
        inputs, table = plan.inputs, plan.table
        request, self._n_requests = on_worker(request, get_worker().state.nthreads), 0
        no_rows = np.empty((0, table.n_features), np.float32)
        tables = [np.concatenate([no_rows, *map(dense, partitions)]) for partitions in blocks]
        with host_backend(request.n_jobs) as host:
            table = table._replace(binned=host.bin_values(tables[0], table.bin_edges))
        self._row_numbers = plan.row_numbers
        self._backend = backend = open_backend(request)
        with backend.in_this_thread():
            self._datasets = [
                ScoredDataset.of(
                    backend,
                    data._replace(values=backend.upload(values)),
                    inputs.params,
                    start,
                    inputs.kept,
                )
                for data, values, start in zip(inputs.datasets, tables, inputs.starts, strict=True)
            ]
            row_numbers = backend.upload(plan.row_numbers[0])
            scores = self._datasets[0].scores._replace(row_numbers=row_numbers)
            n_categories = inputs.datasets[0].n_categories
            context = new_context(
                backend, inputs.params, table.on(backend), n_categories, plan.n_weighted
            )
            self._datasets[0] = training = self._datasets[0]._replace(scores=scores)
            self._grown_on = training.for_growing(backend, inputs.params)
            self._shard = backend.start_shard(context, self._grown_on)
            self._multi_output_rows = start_multi_output_rows(
                backend, context, inputs, self._datasets
            )
        self._summed_leaves: RowLeaves | None = (
            None  # in the multi-output tree that will be added next
        )

    def serve(self, number: int, calls: bytes) -> Any:
        """Make each call, here or on the backend's shard, and return the last result."""
        if number != self._n_requests:
            raise ConnectionError("Dask started its shard again, without the scores")
        self._n_requests += 1
        requested: list[Call] = pickle.loads(calls)
        with self._backend.in_this_thread():
            for name, arguments in requested:
                result = getattr(self if hasattr(self, name) else self._shard, name)(*arguments)
        return result

    def device(self) -> str:
        """The name of the device that it works on."""
        return self._backend.name

    def add_trees(self, trees: Trees) -> None:
        """Add their leaves to the raw scores of every dataset."""
        if not self._multi_output_rows:
            for dataset in self._datasets:
                dataset.add_trees(self._backend, trees)
            return
        for tree in split_trees(trees):
            leaves, self._summed_leaves = self._summed_leaves, None
            add_tree_to_all(self._multi_output_rows, tree, leaves)

    def project_gradients(self, directions: Float64Array) -> Float64Array:
        """As `LeafKernels.project_gradients`, for the multi-output trees of the next round."""
        return self._multi_output_rows[0].project_gradients(directions, self._grown_on.custom)

    def sum_leaves(self, number: int, tree: Tree, scales: Float64Array, limit: float) -> Int64Array:
        """[column, leaf, gradient or hessian], over the sampled rows of a multi-output tree."""
        self._summed_leaves = leaves = self._datasets[0].leaves_in(self._backend, tree)
        weights = self._shard.derivatives(number).weights
        return self._multi_output_rows[0].sum_leaves(leaves, weights, scales, limit)

    def losses(self) -> list[float]:
        """The weighted sum of each dataset's losses."""
        if self._multi_output_rows:
            return [float(rows.partial_losses().sum()) for rows in self._multi_output_rows]
        return [float(self._shard.partial_losses(data.scores).sum()) for data in self._datasets]

    def raw_scores(self, index: int, rows: Int64Array | None) -> tuple[Int64Array, Float64Array]:
        """Which of a dataset's `rows`, or of all its rows, are here, and their raw scores."""
        if self._multi_output_rows:
            self._multi_output_rows[index].update_raw_scores()
        held, dataset = self._row_numbers[index], self._datasets[index]
        if rows is None:
            return held, dataset.raw_scores(self._backend, None)
        found = np.flatnonzero(held.searchsorted(rows) < held.searchsorted(rows, "right"))
        return found, dataset.raw_scores(self._backend, held.searchsorted(rows[found]))

    def order_derivatives(self, number: int, tree: Tree) -> list[float]:
        """Order the sampled rows' gradients and hessians by leaf. Returns the largest of each."""
        backend, (gradients, hessians, weights) = self._backend, self._shard.derivatives(number)
        rows = backend.xp.flatnonzero(weights)
        leaves = self._datasets[0].leaves_in(backend, tree)
        counts = np.bincount(backend.download(leaves.nodes[rows]), minlength=leaves.n_nodes)
        order, self._bounds = group_rows(leaves, counts[leaves.numbers], rows)
        self._ordered = [gradients[order], hessians[order]]
        return [float(abs(values).max()) if len(values) else 0.0 for values in self._ordered]

    def sum_derivatives(self, exponents: list[int]) -> list[Int64Array]:
        """Each leaf's sums of those, in units of 2 ** -exponent."""
        return [
            integer_sums(values, self._bounds, exponent)
            for values, exponent in zip(self._ordered, exponents, strict=True)
        ]
