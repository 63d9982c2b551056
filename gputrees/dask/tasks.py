"""Handing things to workers."""

import pickle
import warnings
from typing import Any

from distributed import Client
from scipy.sparse import issparse

from gputrees.backend.selection import DeviceRequest
from gputrees.data.arrays import to_host
from gputrees.kernels.layout.arrays import Array


def shared(client: Client, value: Any) -> Any:
    """A future that outlives any worker, as scattered data would not."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        return client.submit(pickle.loads, pickle.dumps(value), pure=False)


def on_worker(job: DeviceRequest, n_threads: int = 1) -> DeviceRequest:
    """Dask runs a task on each of a worker's threads, so a task takes one core unless told."""
    return job._replace(n_jobs=job.n_jobs or n_threads)


def dense(block: Array) -> Array:
    return block.toarray() if issparse(block) else to_host(block)
