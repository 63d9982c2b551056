"""Handing things to workers."""

import pickle
import warnings
from typing import Any

from distributed import Client

from gputrees.backend import Job


def shared(client: Client, value: Any) -> Any:
    """A future that outlives any worker, as scattered data would not."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        return client.submit(pickle.loads, pickle.dumps(value), pure=False)


def on_worker(job: Job, n_threads: int = 1) -> Job:
    """Dask runs a task on each of a worker's threads, so a task takes one core unless told."""
    return job._replace(n_jobs=job.n_jobs or n_threads)
