"""The normalized discounted cumulative gain (NDCG) of an order of each query's rows."""

import re

import numpy as np

from gputrees.backend.selection import host_backend
from gputrees.data.queries import Judgments
from gputrees.data.tables import MAX_ROWS
from gputrees.kernels.layout.arrays import Float64Array, Int64Array
from gputrees.kernels.layout.ranking import Queries


def ranks_counted(name: str) -> int:
    """The k of "ndcg@k". Plain "ndcg" counts every rank."""
    if not (match := re.fullmatch(r"ndcg(?:@([1-9]\d*))?", name)):
        raise ValueError(f"{name!r} is not a ranking metric. Use 'ndcg', or one like 'ndcg@10'.")
    return int(match[1] or MAX_ROWS)


def group_by_query(judged: Judgments, rows: Int64Array, n_top: int, gain: str) -> Queries:
    """`rows` are in order of their queries. Gains are divided by their query's ideal DCG."""
    bounds = np.flatnonzero(np.diff(judged.queries[rows], prepend=-1, append=-1))
    sizes, relevance = np.diff(bounds), judged.relevance
    longest = int(sizes.max())
    discounts = _portable(1 / np.log2(2.0 + np.arange(min(n_top, longest) + 1)))
    gains = relevance if gain == "linear" else _portable(np.expm1(relevance * np.log(2)))
    queries = Queries(bounds, rows, gains[rows], discounts, longest)
    with host_backend(1) as host:
        ideal = host.dcg_by_query(queries, np.ascontiguousarray(gains))
    return queries._replace(gains=queries.gains / ideal.clip(1e-300).repeat(sizes))


def _portable(values: Float64Array) -> Float64Array:
    """Without the last bits, in which NumPy's logarithms differ between processors."""
    fractions, exponents = np.frexp(values)
    return np.ldexp(np.rint(fractions * 2.0**32), exponents - 32)


class Ndcg:
    """The mean NDCG of a dataset's queries, as a function of its raw scores, `raw[row, 0]`.

    A query weighs the mean of its rows' weights. One whose rows are equally relevant counts as 1.
    """

    def __init__(self, judged: Judgments, n_top: int, gain: str, n_jobs: int | None) -> None:
        rows, weights = judged.ranked_rows(), judged.weight_by_query()
        rows = rows[judged.queries[rows].argsort(kind="stable")]
        self._queries = group_by_query(judged, rows, n_top, gain) if len(rows) else None
        self._weight_fractions, self._n_jobs = weights[judged.has_order()] / weights.sum(), n_jobs

    def __call__(self, raw: Float64Array) -> float:
        if self._queries is None:
            return 1.0
        with host_backend(self._n_jobs) as host:
            found = host.dcg_by_query(self._queries, np.ascontiguousarray(raw[:, 0]))
        return 1 - float((self._weight_fractions * (1 - found)).sum())
