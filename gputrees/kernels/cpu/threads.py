"""A pool of threads that lives for one call of the library.

Numba's own `parallel=True` can abort a process that forks, or that calls it from two threads.
"""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import joblib
import numpy as np

Item = TypeVar("Item")
Result = TypeVar("Result")

_LEAST_WORK = 100_000  # table cells, or the like, that repay handing a job to another thread


def thread_count(n_jobs: int | None) -> int:
    """`n_jobs` as in scikit-learn, except that None means every core that the process may use."""
    if n_jobs is not None and n_jobs > 0:
        return n_jobs
    usable = joblib.cpu_count()  # honours affinity and container quotas
    limit = os.environ.get("OMP_NUM_THREADS", "")  # how joblib and Dask share out cores
    if limit.isdecimal() and int(limit) > 0:
        usable = min(usable, int(limit))
    return max(usable + 1 + (n_jobs or -1), 1)


class Workers:
    def __init__(self, n_jobs: int | None) -> None:
        self._n_jobs = n_jobs
        self._count = 0
        self._executor: ThreadPoolExecutor | None = None
        self.local = threading.local()
        self.stop = np.zeros(1, np.uint8)  # long kernels watch this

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
        if self._executor is None:
            self._executor = ThreadPoolExecutor(
                self.count, "gputrees", setattr, (self.local, "is_worker", True)
            )
        return self._executor.map(function, items)

    def over_slices(
        self, function: Callable[[slice], Result], length: int, work: int, longest: int = 0
    ) -> list[Result]:
        """Call `function` on slices that cover `range(length)`, a few for each thread."""
        parts = 1
        if work >= _LEAST_WORK and self.count > 1:
            parts = self.count * min(-(-work // (self.count * _LEAST_WORK)), 4)
        step = max(min(-(-length // parts), longest or length), 1)
        slices = (slice(start, min(start + step, length)) for start in range(0, length, step))
        return list(self.map(function, slices, work))

    def close(self) -> None:
        self.stop[0] = 1
        if self._executor is not None:
            self._executor.shutdown(cancel_futures=True)
