"""Rounds of LambdaMART, whose gradients come from the pairs of rows within each query."""

import numpy as np
from scipy.sparse import issparse

from gputrees.backend.protocols import Backend
from gputrees.data.arrays import by_row, device_of, to_host
from gputrees.data.binning import BinnedTable
from gputrees.data.dataset import Dataset
from gputrees.data.queries import Judgments
from gputrees.kernels.layout.arrays import Array
from gputrees.kernels.layout.trees import Tree
from gputrees.model.ndcg import group_by_query
from gputrees.training.boosting.local import LocalRounds
from gputrees.training.boosting.rounds import BoostingInputs

_HASHED_VALUES = 1 << 16  # at a time
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


class RankingRounds(LocalRounds):
    """Before each round, the backend writes the derivatives where a custom loss's would be."""

    def __init__(self, backend: Backend, inputs: BoostingInputs, table: BinnedTable) -> None:
        super().__init__(backend, inputs, table)
        data, params = inputs.datasets[0], inputs.params
        judged = Judgments.of(data)
        # Equal scores are ranked by position. In a table that is sorted by relevance, the first
        # round would take every query for perfect. So the rows' contents decide their positions.
        rows = judged.ranked_rows()
        keys = judged.queries << 32 | (_hash_rows(data) >> 32).astype(np.int64)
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
        raise ValueError("A ranker has gradients but no loss. Watch a metric such as 'ndcg@10'.")


def _hash_rows(data: Dataset) -> Array:
    """A uint64 from each row's values and target, whether the table is dense or sparse."""
    values, (n_rows, n_features) = by_row(data.values), data.values.shape
    factors = _mix(np.arange(1, n_features + 1, dtype=np.uint64)) | 1
    hashes = _bits(to_host(data.targets)[:, 0])
    if issparse(values):
        hashed = type(values)((_bits(values.data), values.indices, values.indptr), values.shape)
        return _mix(hashes + hashed @ factors)
    step = max(_HASHED_VALUES // n_features, 1)
    with device_of(values):
        for start in range(0, n_rows, step):
            rows = slice(start, min(start + step, n_rows))
            hashes[rows] += _bits(to_host(values[rows])) @ factors
    return _mix(hashes)


def _bits(values: Array) -> Array:
    """0 for 0. Round numbers differ only in their high bits, which a product would lose."""
    bits = np.add(values, 0.0, dtype=np.float64).view(np.uint64)
    return bits ^ bits >> 32


def _mix(hashes: Array) -> Array:
    hashes = hashes * _GOLDEN
    return (hashes ^ hashes >> 32) * _GOLDEN
