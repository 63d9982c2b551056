"""Training or validation rows on a backend, and the raw scores that the trees give them."""

from typing import NamedTuple

import numpy as np

from gputrees.backend.protocols import Backend, LeafKernels
from gputrees.data.arrays import blocks_for_trees, by_row, device_id
from gputrees.data.chunked import is_mapped, is_row_subset
from gputrees.data.dataset import Dataset
from gputrees.kernels.host import tree_passes
from gputrees.kernels.layout.arrays import Array, Float64Array, Int64Array
from gputrees.kernels.layout.boosting import LOSS_LANES, SOFTMAX, LossInputs, RowLeaves
from gputrees.kernels.layout.level_wise import ScoredRows
from gputrees.kernels.layout.trees import Tree, Trees, join_trees
from gputrees.training.boosting.multi_output_trees import values_by_node
from gputrees.training.boosting.rounds import BoostingParams


class ScoredDataset(NamedTuple):
    """Training or validation rows, with their scores on a backend."""

    values: Array
    scores: LossInputs

    @classmethod
    def of(
        cls,
        backend: Backend,
        data: Dataset,
        params: BoostingParams,
        start: Float64Array,
        kept: Trees | None = None,
    ) -> "ScoredDataset":
        """Start the raw scores at `start[row or 0, output column]`, plus any trees' leaves."""
        xp, n_rows, objective = backend.xp, len(data.targets), params.objective
        raw = xp.empty((objective.n_columns, n_rows))
        raw[:] = backend.upload(start.T)
        scores = LossInputs(
            n_rows=n_rows,
            targets=backend.upload(data.targets.T),
            weights=xp.empty(0) if data.weights is None else backend.upload(data.weights),
            raw=raw,
            log_sum_exp=xp.empty(n_rows + LOSS_LANES if objective.kind == SOFTMAX else 0),
            custom=xp.empty((2, *raw.shape) if objective.is_custom else (0, 0, 0)),
            parameter=backend.upload(objective.parameters),
            column_factors=backend.upload(params.column_factors),
            row_numbers=xp.empty(0, np.int64),
        )
        dataset = cls(data.values, scores)
        if kept:
            dataset.add_trees(backend, kept)
        return dataset

    def resident(self, backend: Backend) -> "ScoredDataset":
        """Put the values on the backend, for rows that go down the trees of every round.

        A file is still read a piece at a time, and so are rows that the CPU need only pick out.
        """
        if is_mapped(self.values) or (backend.reads_host_tables and is_row_subset(self.values)):
            return self
        return self._replace(values=backend.upload(by_row(self.values)))

    def dense_on(self, backend: Backend) -> ScoredRows:
        """Put all the values in one array on a GPU, which may raise MemoryError; or be resident."""
        if backend.reads_host_tables:
            return ScoredRows(self.resident(backend).values, self.scores)
        if device_id(self.values) is not None:
            return ScoredRows(backend.upload(self.values), self.scores)
        features = backend.xp.empty(self.values.shape, self.values.dtype)
        for rows, block in blocks_for_trees(backend, self.values):
            features[rows] = block
        return ScoredRows(features, self.scores)

    def add_trees(self, backend: Backend, trees: Trees) -> None:
        """Add each row's leaves to its raw scores."""
        loaded = backend.load_trees(trees)
        for rows, block in blocks_for_trees(backend, self.values):
            backend.add_predictions(loaded, block, self.scores.raw[:, rows].T, False)

    def leaves_in(self, backend: Backend, tree: Tree) -> RowLeaves:
        """Found by sending the rows down the tree."""
        loaded = backend.load_trees(join_trees([tree]))
        blocks = blocks_for_trees(backend, self.values) if self.scores.n_rows else ()
        leaves = [backend.find_leaves(loaded, block) for _, block in blocks]
        nodes = backend.xp.concatenate([backend.xp.empty((0, 1), np.int64), *leaves]).ravel()
        return RowLeaves(nodes, np.flatnonzero(tree_passes.list_depth_first(tree.splits) < 0))

    def add_leaves(self, kernels: LeafKernels, tree: Tree, leaves: RowLeaves) -> None:
        """As `add_trees`, for one tree in which the rows' leaves are known."""
        first_column = int(tree.leaf_values["output_flags"][0]) >> 1
        kernels.add_leaves(self.scores, leaves.nodes, values_by_node(tree, leaves), first_column)

    def for_growing(self, backend: Backend, params: BoostingParams) -> LossInputs:
        """What splits are fitted to: the scores, or room for multi-output trees' projections."""
        if not (n_trees := params.objective.n_multi_output_trees):
            return self.scores
        return self.scores._replace(custom=backend.xp.empty((2, n_trees, self.scores.n_rows)))

    def raw_scores(self, backend: Backend, rows: Int64Array | None) -> Float64Array:
        """The raw scores of some rows or of all, as [row, output column] on the host."""
        raw = self.scores.raw
        return backend.download(raw if rows is None else raw.take(backend.upload(rows), axis=1)).T
