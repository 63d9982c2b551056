"""A pool of threads that lives for one call of the library.

Numba's own `parallel=True` can abort a process that forks, or that calls it from two threads.
"""

import functools
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import joblib
import numpy as np

from gputrees.kernels.host.memory import aligned
from gputrees.kernels.layout.arrays import ceil_div

Item = TypeVar("Item")
Result = TypeVar("Result")

_LEAST_WORK = 100_000  # table cells, or the like, that repay handing a job to another thread
# joblib and Dask set this for their workers. It is read once, as OpenMP does: starting a local Dask
# cluster also leaves it set in the parent.
_SHARE_OF_CORES = os.environ.get("OMP_NUM_THREADS", "")
_MOST_THREADS_A_CORE = 4  # more would only cost memory


def thread_count(n_jobs: int | None) -> int:
    """`n_jobs` as in scikit-learn, except that None means every core that the process may use."""
    usable = _usable_cores(len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 0)
    if n_jobs is not None and n_jobs > 0:
        return min(n_jobs, _MOST_THREADS_A_CORE * usable)
    if _SHARE_OF_CORES.isdecimal() and int(_SHARE_OF_CORES) > 0:
        usable = min(usable, int(_SHARE_OF_CORES))
    return max(usable + 1 + (n_jobs or -1), 1)


@functools.cache
def _usable_cores(n_allowed: int) -> int:
    """Within affinity and container quotas. Reading those is slow, so ask once for an affinity."""
    return joblib.cpu_count()


class Workers:
    def __init__(self, n_jobs: int | None) -> None:
        self._n_jobs = n_jobs
        self._count = 0
        self._executor: ThreadPoolExecutor | None = None
        self.local = threading.local()
        self.stop = aligned(1, np.uint8, zeroed=True)  # long kernels watch this

    @property
    def count(self) -> int:
        """The threads that the caller can draw on: a worker has only itself."""
        if getattr(self.local, "is_worker", False):
            return 1
        self._count = self._count or thread_count(self._n_jobs)
        return self._count

    def map(
        self, function: Callable[[Item], Result], items: Iterable[Item], work: int
    ) -> Iterator[Result]:
        """Results in order. All but small jobs leave the calling thread free to see Ctrl-C."""
        if work < _LEAST_WORK or getattr(self.local, "is_worker", False):
            return map(function, items)
        return self._pool().map(function, items)

    def submit(self, function: Callable[..., Result], *arguments: object) -> Future[Result]:
        return self._pool().submit(function, *arguments)

    def _pool(self) -> ThreadPoolExecutor:
        if self._executor is None:
            self._executor = ThreadPoolExecutor(
                self.count, "gputrees", setattr, (self.local, "is_worker", True)
            )
        return self._executor

    def over_slices(
        self,
        function: Callable[[slice], Result],
        length: int,
        work: int,
        longest: int = 0,
        each: int = 4,
    ) -> list[Result]:
        """Call `function` on slices that cover `range(length)`, up to `each` for each thread."""
        parts = 1
        if work >= _LEAST_WORK and self.count > 1:
            parts = self.count * min(ceil_div(work, self.count * _LEAST_WORK), each)
        if longest and length > parts * longest:  # in whole turns, so that no thread ends alone
            parts = self.count * ceil_div(length, self.count * longest)
        step = max(ceil_div(length, parts), 1)
        slices = (slice(start, min(start + step, length)) for start in range(0, length, step))
        return list(self.map(function, slices, work))

    def close(self) -> None:
        self.stop[0] = 1
        if self._executor is not None:
            self._executor.shutdown(cancel_futures=True)
