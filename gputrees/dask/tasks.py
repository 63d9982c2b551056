"""Handing things to workers."""

import contextlib
import pickle
import time
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

from distributed import Client, Future, Status, get_worker, secede
from scipy.sparse import issparse

from gputrees.backend.selection import DeviceRequest
from gputrees.data.arrays import to_host
from gputrees.kernels.layout.arrays import Array, ValueArray

_SECONDS_BETWEEN_LOOKS = 0.1
_MOST_DENSE_VALUES = 1 << 30


class Piece(NamedTuple):
    """One partition, and its rows in the whole table."""

    block: Future
    rows: range


def send_to_cluster(client: Client, value: Any) -> Future:
    """A future that outlives any worker, as scattered data would not."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        return client.submit(pickle.loads, pickle.dumps(value), pure=False)


@contextlib.contextmanager
def keep_busy(client: Client, worker: str | None = None) -> Iterator[None]:
    """Keep a task running, on that worker or any, which takes none of its threads.

    An adaptive cluster then keeps the worker, and an idle timeout does not close the cluster.
    """
    future = client.submit(_run_until_cancelled, workers=worker, pure=False, priority=1)
    try:
        yield
    finally:
        future.cancel()


def _run_until_cancelled() -> None:
    """Dask cannot stop a running task. It only marks it, also when the client has gone."""
    worker = get_worker()
    task = worker.state.tasks[worker.get_current_task()]
    secede()
    while task.state in ("executing", "long-running"):
        if worker.status in (Status.closing, Status.closed, Status.failed):
            return
        time.sleep(_SECONDS_BETWEEN_LOOKS)


def on_worker(request: DeviceRequest, n_threads: int = 1) -> DeviceRequest:
    """Dask runs a task on each of a worker's threads, so a task takes one core unless told."""
    return request._replace(n_jobs=request.n_jobs or n_threads)


def dense(block: Array) -> ValueArray:
    """A partition's values as a NumPy array."""
    if not issparse(block):
        return to_host(block)
    n_rows, n_features = block.shape
    if n_rows * n_features > _MOST_DENSE_VALUES:
        raise ValueError(
            f"A partition of X is sparse with {n_rows:,} x {n_features:,} values, and a cluster "
            "holds them all. Use smaller partitions, or fit the SciPy table in one process, which "
            "holds only the stored values."
        )
    return block.toarray()
