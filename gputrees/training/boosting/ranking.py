"""Rounds of LambdaMART, whose gradients come from the pairs of rows within each query."""

import numpy as np

from gputrees.backend.protocols import Backend
from gputrees.data.arrays import to_host
from gputrees.data.binning import BinnedTable
from gputrees.data.queries import Judgments
from gputrees.data.row_hashes import hash_rows
from gputrees.kernels.layout.trees import Tree
from gputrees.model.ndcg import group_by_query
from gputrees.training.boosting.local import LocalRounds
from gputrees.training.boosting.rounds import BoostingInputs


class RankingRounds(LocalRounds):
    """Before each round, the backend writes the derivatives where a custom loss's would be."""

    def __init__(self, backend: Backend, inputs: BoostingInputs, table: BinnedTable) -> None:
        super().__init__(backend, inputs, table)
        data, params = inputs.datasets[0], inputs.params
        judged = Judgments.of(data)
        # Equal scores are ranked by position. In a table that is sorted by relevance, the first
        # round would take every query for perfect. So the rows' contents decide their positions.
        rows = judged.ranked_rows()
        hashes = hash_rows(data.values, to_host(data.targets)[:, 0])
        keys = judged.queries << 32 | (hashes >> 32).astype(np.int64)
        rows = rows[keys[rows].argsort(kind="stable")]
        queries = group_by_query(judged, rows, params.truncation_level, params.gain)
        self._queries = queries.uploaded(backend.upload)
        self._datasets[0].scores.custom[:] = 0.0  # and so they stay, for the rows in no pair

    def _grow_trees(self, round_: int) -> list[Tree]:
        scores = self._datasets[0].scores
        derivatives = scores.custom.reshape(2, -1)
        self._backend.write_pair_derivatives(self._queries, scores.raw[0], derivatives)
        return super()._grow_trees(round_)

    def loss(self, index: int) -> float:
        """Refuse, as a ranker has none."""
        raise ValueError("A ranker has gradients but no loss. Watch a metric such as 'ndcg@10'.")
