"""Whether two collections have their rows in one order.

Dask sorts a frame by its index, and its joins and shuffles give rows in no fixed order. A step
that two collections share does no harm if it runs once. Any other such step needs the index to
show that the orders still agree.
"""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import dask
import numpy as np

from gputrees.kernels.layout.arrays import Array

Expression = Any  # a node in the plan of a Dask frame
Graph = dict[Any, Any]

# Dask's expressions, by the name of a base class. Ties come out of a shuffle in any order.
_SHUFFLES = {"Merge", "JoinRecursive", "ShuffleBase", "BaseSetIndexSortValues", "GroupByApply"}
_SELECTIONS = {"Sample", "Split", "DropDuplicates", "LocList"}
_SHUFFLE_TASK = re.compile(r"(p2p|task|simple|disk)shuffle-|hashjoin|broadcastjoin-")


class Labels(NamedTuple):
    """Hashes of a run of rows' index labels. Those of consecutive runs can be joined."""

    n_rows: int
    unordered: int
    ordered: int
    is_default: bool  # a RangeIndex, which no sort or shuffle leaves behind

    @classmethod
    def of(cls, index: Any) -> "Labels":
        """Hash the labels of a pandas index."""
        import pandas

        hashes = pandas.util.hash_pandas_object(index).to_numpy()
        ordered = (hashes * np.arange(len(hashes), dtype=np.uint64)).sum()
        is_default = isinstance(index, pandas.RangeIndex) or not len(index)
        return cls(len(hashes), int(hashes.sum()), int(ordered), is_default)

    def followed_by(self, other: "Labels") -> "Labels":
        """The hashes of these rows and then those of `other`."""
        ordered = self.ordered + other.ordered + self.n_rows * other.unordered
        return Labels(
            self.n_rows + other.n_rows,
            (self.unordered + other.unordered) % 2**64,
            ordered % 2**64,
            self.is_default and other.is_default,
        )


class Input(NamedTuple):
    """An argument of `fit`, as far as the order of its rows goes."""

    given: Any
    graph: Graph  # empty unless it is a Dask collection
    labels: Labels | None  # None unless it has an index


def is_lazy_frame(item: Any) -> bool:
    """Whether it is a Dask data frame or series."""
    return dask.is_dask_collection(item) and hasattr(item, "divisions")


def is_a(expression: Expression, kinds: set[str]) -> bool:
    """Whether it has a base class with one of these names."""
    return any(base.__name__ in kinds for base in type(expression).__mro__)


def has_rows(expression: Expression) -> bool:
    """Whether it is a frame, a series or an index, and not a single value."""
    return getattr(expression, "ndim", 0) > 0


def sorted_like(local: Any, X: Any) -> Any:
    """`local`, sorted if it has the index of a pandas frame that Dask sorted to make `X`."""
    index = getattr(local, "index", None)
    for step in _steps(X, without=None):
        if _is_sorted_copy(step) and step.operand("frame").index.equals(index):
            return local.sort_index()
    return local


def find_disagreement(X: Input, other: Input, values: Array) -> str | None:
    """Why the rows of `other`, which has these `values`, may not be in the order of `X`."""
    if _is_array_from_frame(X) or _is_array_from_frame(other):
        if _reordering_tasks(X.graph) == _reordering_tasks(other.graph):
            return None
        return "Dask sorts, joins or shuffles the rows of one apart from the other"
    steps, doubts = [], []
    for item, counterpart in ((X, other), (other, X)):
        unshared = list(_steps(item.given, without=counterpart.given))
        steps += unshared
        doubts += [step for step in unshared if _may_reorder(step, item.labels)]
    is_relabeled = any(map(_drops_index, steps))
    if X.labels is None or other.labels is None or is_relabeled:
        return _describe(doubts[0]) if doubts else None
    if X.labels.ordered == other.labels.ordered and X.labels.unordered == other.labels.unordered:
        shuffles = [step for step in doubts if is_a(step, _SHUFFLES)]
        return _describe(shuffles[0]) if shuffles and not values.index.is_unique else None
    if doubts:
        return _describe(doubts[0])
    is_shuffled_locally = not other.graph and not values.index.is_monotonic_increasing
    if X.labels.unordered == other.labels.unordered or is_shuffled_locally:
        return "their indexes are in different orders"
    return None


def _steps(item: Any, without: Any) -> Iterator[Expression]:
    """The steps that a Dask frame's rows pass through, but for those in the frame `without`."""
    seen = {step._name for step in without.expr.walk()} if is_lazy_frame(without) else set()
    stack = [item.expr] if is_lazy_frame(item) else []
    while stack:
        step = stack.pop()
        if step._name not in seen and has_rows(step):
            seen.add(step._name)
            yield step
            stack += [step.left] if _is_lookup(step) else step.dependencies()


def _is_lookup(step: Expression) -> bool:
    """A join with a table of one partition, which keeps the order of the left side."""
    is_join = type(step).__name__ == "Merge"
    return is_join and step.how in ("left", "inner") and step.right.npartitions == 1


def _is_sorted_copy(step: Expression) -> bool:
    if not is_a(step, {"FromPandas"}):
        return False
    return step.sort and not step.operand("frame").index.is_monotonic_increasing


def _may_reorder(step: Expression, labels: Labels | None) -> bool:
    if is_a(step, {"FromGraph"}):  # persisted, so only its index tells of its past
        return labels is not None and not labels.is_default
    return _is_sorted_copy(step) or (is_a(step, _SHUFFLES | _SELECTIONS) and not _is_lookup(step))


def _drops_index(step: Expression) -> bool:
    if is_a(step, {"Merge"}):
        return not (step.left_index and step.right_index)
    return is_a(step, {"ResetIndex"}) or getattr(step, "ignore_index", None) is True


def _describe(step: Expression) -> str:
    if is_a(step, {"FromPandas"}):
        return "from_pandas sorted one of them by its index"
    if is_a(step, {"FromGraph"}):
        return "Dask may have sorted one of them by its index before it was persisted"
    return f"only one of them went through Dask's {type(step).__name__} step"


def _task_names(graph: Graph) -> set[str]:
    return {str(key[0] if isinstance(key, tuple) else key) for key in graph}


def _is_array_from_frame(item: Input) -> bool:
    """Such an array has no plan and no index, so only the names of its tasks tell its past."""
    names = _task_names(item.graph) if item.labels is None else ()
    return any(name.startswith("values-") for name in names)


def _reordering_tasks(graph: Graph) -> set[str]:
    names = set(filter(_SHUFFLE_TASK.match, _task_names(graph)))
    partitions: Iterator[Any] = (getattr(task, "value", None) for task in graph.values())
    indexes = (partition.index for partition in partitions if hasattr(partition, "iloc"))
    if any(type(index).__name__ != "RangeIndex" for index in indexes):
        names.add("from_pandas, which sorts")
    return names
