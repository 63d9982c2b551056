"""Which query each row of a ranking belongs to."""

from typing import Any, NamedTuple

import numpy as np

from gputrees.data.arrays import as_array, to_host
from gputrees.data.dataset import Dataset
from gputrees.kernels.layout.arrays import BoolArray, Float64Array, Int64Array

_MISSING = "qid has missing values. Every row must belong to a query."


def read_queries(qid: Any, n_rows: int) -> Int64Array:
    """Each row's query, on the host. Queries are numbered in the order of their first rows."""
    if qid is None:
        raise ValueError(
            "A ranker needs qid, the query of each row, with every set of rows. From the sizes of "
            "groups, make it with np.repeat(np.arange(len(sizes)), sizes)."
        )
    labels = _as_labels(qid)
    if labels.shape not in ((n_rows,), (n_rows, 1)):
        raise ValueError(
            f"qid has shape {labels.shape}; it needs a label for each of {n_rows} rows."
        )
    labels = labels.ravel()
    try:  # rows mostly come query by query, so only the first of each run is looked up
        firsts = np.flatnonzero(np.append(True, labels[1:] != labels[:-1]))
        numbers: dict[Any, int] = {}
        found = [numbers.setdefault(label, len(numbers)) for label in labels[firsts].tolist()]
        if any(label is None or label != label for label in numbers):
            raise ValueError(_MISSING)
    except TypeError as error:  # pandas.NA is neither equal nor unequal
        raise ValueError(
            f"qid has missing values, or labels that are not hashable: {error}"
        ) from None
    return np.repeat(found, np.diff(firsts, append=n_rows))


def _as_labels(qid: Any) -> Any:
    if isinstance(qid, list | tuple):  # NumPy would make numbers into text, and tuples into rows
        return np.fromiter(qid, object)
    if np.ma.is_masked(qid):
        raise ValueError(_MISSING)
    return np.asarray(to_host(as_array(qid)))


class Judgments(NamedTuple):
    """How relevant each row is to its query. The arrays are by row, on the host."""

    queries: Int64Array
    relevance: Float64Array
    weights: Float64Array

    @classmethod
    def of(cls, data: Dataset) -> "Judgments":
        """Those of a ranker's dataset."""
        assert data.queries is not None
        weights = np.ones(len(data.queries)) if data.weights is None else to_host(data.weights)
        return cls(data.queries, to_host(data.targets)[:, 0], weights)

    def weight_by_query(self) -> Float64Array:
        """The mean of its rows' weights, of those that have any. The largest row's counts as 1."""
        sums = np.bincount(self.queries, self.weights / self.weights.max())
        return sums / np.bincount(self.queries, self.weights > 0).clip(1)

    def has_order(self) -> BoolArray:
        """[query]: whether its rows that have weight differ in relevance."""
        queries, relevance = self.queries[self.weights > 0], self.relevance[self.weights > 0]
        of_any_row = np.zeros(self.queries.max() + 1)
        of_any_row[queries] = relevance
        return np.bincount(queries, relevance != of_any_row[queries], len(of_any_row)) > 0

    def ranked_rows(self) -> Int64Array:
        """The rows that have weight, in the queries that have an order."""
        return np.flatnonzero(self.has_order()[self.queries] & (self.weights > 0))

    def within_queries(self) -> Float64Array:
        """Each row's relevance, less the mean of its query."""
        totals = np.bincount(self.queries, self.weights).clip(1e-300)
        means = np.bincount(self.queries, self.weights * self.relevance) / totals
        return self.relevance - means[self.queries]
