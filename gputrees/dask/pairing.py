"""Computing `X` together with its targets and weights, so that every row keeps its own."""

import functools
import zlib
from collections import Counter
from typing import Any, NamedTuple

import dask
import numpy as np
from dask.core import flatten
from distributed import Client, Future
from scipy.sparse import issparse

from gputrees.dask.row_order import (
    Expression,
    Graph,
    Input,
    Labels,
    find_disagreement,
    has_rows,
    is_a,
    is_lazy_frame,
    sorted_like,
)
from gputrees.data.arrays import to_host

# Dask's expressions that give the same rows in the same order whenever they run.
_REPEATABLE = {"ReadParquet", "FromPandas", "FromGraph", "Elemwise", "Filter"}


class PairedRows(NamedTuple):
    """The partitions of `X` on the cluster, and the other arguments here, in the same order."""

    blocks: list[Future]
    lengths: list[int]
    others: dict[str, Any]


class _Summary(NamedTuple):
    n_rows: int
    checksum: int
    labels: Labels | None


def pair_rows(client: Client, X: Any, others: dict[str, Any]) -> PairedRows:
    """Compute `X` and gather `others`. It raises ValueError if their rows may not correspond."""
    given = {"X": X, **others}
    lazy = {name: item for name, item in given.items() if dask.is_dask_collection(item)}
    lazy = _with_shared_steps_persisted(client, lazy)
    # One graph, which Dask does not optimize further: a task that two of them share runs once.
    lazy = {name: _planned(item) for name, item in lazy.items()}
    graphs = {name: _unfused(item.__dask_graph__()) for name, item in lazy.items()}
    tasks = {key: task for graph in graphs.values() for key, task in graph.items()}
    keys = [item.__dask_keys__() for item in lazy.values()]
    futures = dict(zip(lazy, client.get(tasks, keys, sync=False), strict=True))

    blocks = list(flatten(futures["X"]))
    summaries = client.gather([client.submit(_summarize, block, pure=False) for block in blocks])
    lengths, labels = [summary.n_rows for summary in summaries], None
    if is_lazy_frame(X):
        labels = functools.reduce(Labels.followed_by, (summary.labels for summary in summaries))
    features, gathered = Input(X, graphs["X"], labels), {}
    for name, item in others.items():
        if name in lazy:
            finalize, arguments = lazy[name].__dask_postcompute__()
            values = finalize(client.gather(futures[name]), *arguments)
        else:
            values = sorted_like(item, X)
        if np.ndim(values):
            other = Input(item, graphs.get(name, {}), _labels_of(values))
            _require_same_order(features, other, values, name)
        gathered[name] = values
    checked = [
        client.submit(_if_unchanged, block, summary.checksum, pure=False)
        for block, summary in zip(blocks, summaries, strict=True)
    ]
    return PairedRows(checked, lengths, gathered)


def _require_same_order(X: Input, other: Input, values: Any, name: str) -> None:
    if reason := find_disagreement(X, other, values):
        raise ValueError(
            f"{name} is matched to X by position, but {reason}. Keep it as a column of the same "
            f"Dask frame until the last step, and pass X=frame[features] and {name}=frame[column]."
        )


def _with_shared_steps_persisted(client: Client, lazy: dict[str, Any]) -> dict[str, Any]:
    """Dask would run a step of two frames once for each, on the columns that each needs."""
    frames = {name: item for name, item in lazy.items() if is_lazy_frame(item)}
    while (step := _step_to_persist([frame.expr for frame in frames.values()])) is not None:
        from dask.dataframe import get_collection_type

        shared = get_collection_type(step._meta)(step)
        if columns := _columns_taken_from(step, [frame.expr for frame in frames.values()]):
            shared = shared[columns]
        # Dask loses partitions of a frame whose reading it fuses while it persists it.
        persisted = client.persist(shared.optimize()).expr
        frames = {
            name: type(frame)(frame.expr.substitute(step, persisted))
            for name, frame in frames.items()
        }
    return lazy | frames


def _step_to_persist(plans: list[Expression]) -> Expression | None:
    """Of the last steps that plans share and that may not repeat themselves, the earliest."""
    n_users = Counter(step._name for plan in plans for step in plan.walk())
    last_shared, stack, seen = [], list(plans), set()
    while stack:
        step = stack.pop()
        if step._name in seen or not has_rows(step):
            continue
        seen.add(step._name)
        if n_users[step._name] == 1:
            stack += step.dependencies()
        elif not all(is_a(earlier, _REPEATABLE) for earlier in step.walk()):
            last_shared.append(step)
    return min(last_shared, key=lambda step: len(list(step.walk())), default=None)


def _columns_taken_from(step: Expression, plans: list[Expression]) -> list[Any] | None:
    """The columns that later steps select from a frame, or None if any might use them all."""
    if step.ndim != 2 or any(plan._name == step._name for plan in plans):
        return None
    users = [
        user
        for plan in plans
        for user in plan.walk()
        if any(source._name == step._name for source in user.dependencies())
    ]
    if not all(is_a(user, {"Projection"}) for user in users):
        return None
    taken = {column for user in users for column in user.columns}
    return [column for column in step.columns if column in taken]


def _planned(item: Any) -> Any:
    return item.optimize(fuse=False) if is_lazy_frame(item) else item


def _unfused(graph: Any) -> Graph:
    """An array made from a frame has fused tasks, each with its own copy of any shared step."""
    tasks: Graph = {}
    for key, task in graph.items():
        if getattr(getattr(task, "func", None), "__name__", "") == "_execute_subgraph":
            inner_graph, result_key, *_ = task.args
            tasks |= {key: result_key} | _unfused(inner_graph)
        else:
            tasks[key] = task
    return tasks


def _labels_of(rows: Any) -> Labels | None:
    return Labels.of(rows.index) if hasattr(rows, "iloc") else None


def _summarize(block: Any) -> _Summary:
    return _Summary(int(block.shape[0]), _checksum(block), _labels_of(block))


def _checksum(block: Any) -> int:
    if issparse(block):
        rows = block.tocsr()
        return hash(tuple(map(_checksum, (rows.indptr, rows.indices, rows.data))))
    if hasattr(block, "iloc") or block.dtype.kind in "OT":
        import pandas

        block = pandas.util.hash_pandas_object(pandas.DataFrame(block), index=False).to_numpy()
    return zlib.crc32(np.ascontiguousarray(to_host(block)).ravel().view(np.uint8).data)


def _if_unchanged(block: Any, checksum: int) -> Any:
    """Dask computes a lost partition again, and by then its targets have been gathered."""
    if _checksum(block) != checksum:
        raise RuntimeError(
            "A partition of X was lost, and Dask computed it again with other rows or in another "
            "order, as a join, a shuffle or a random step can. Fit again, or write the frame to "
            "Parquet first."
        )
    return block
