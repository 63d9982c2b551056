"""A pool of threads that lives for one call of the library.

Numba's own `parallel=True` can abort a process that forks, or that calls it from two threads.
"""

import functools
import itertools
import math
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import joblib
import numpy as np

from gputrees.kernels.host.memory import aligned
from gputrees.kernels.jit.decorators import abandon_compiling_when
from gputrees.kernels.jit.interrupts import deliver_interrupt, holding_interrupts
from gputrees.kernels.layout.arrays import UInt8Array, ceil_div

Item = TypeVar("Item")
Result = TypeVar("Result")

_MIN_WORK = 100_000  # values of a table, or the like, that repay handing a call to another thread
_VALUES_A_UNIT_OF_WORK = 6  # that a kernel copies, sorts or bins
_CALLS_A_THREAD = 4  # submitted and not yet collected, so that one slow call idles no thread
_SECONDS_BETWEEN_CHECKS = 0.05  # for Ctrl-C, while waiting
# joblib and Dask set this for their workers. It is read once, as OpenMP does: starting a local Dask
# cluster also leaves it set in the parent.
_OMP_THREADS = os.environ.get("OMP_NUM_THREADS", "")
_MAX_THREADS_A_CORE = 4  # more would only cost memory


def thread_count(n_jobs: int | None) -> int:
    """`n_jobs` as in scikit-learn, except that None means every core that the process may use."""
    usable = _usable_cores(len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 0)
    if n_jobs is not None and n_jobs > 0:
        return min(n_jobs, _MAX_THREADS_A_CORE * usable)
    if _OMP_THREADS.isdecimal() and int(_OMP_THREADS) > 0:
        usable = min(usable, int(_OMP_THREADS))
    return max(usable + 1 + (n_jobs or -1), 1)


@functools.cache
def _usable_cores(n_allowed: int) -> int:
    """Within affinity and container quotas. Reading those is slow, so ask once for an affinity."""
    return joblib.cpu_count()


def table_work(shape: tuple[int, ...]) -> int:
    """The `work` of one stage of binning a table. A part of a large table counts as the whole."""
    return math.prod(shape) // _VALUES_A_UNIT_OF_WORK


class Workers:
    """Threads that start when they are first needed, and end with `close`.

    A KeyboardInterrupt inside `concurrent.futures` can leave its locks broken, or be lost in one of
    its finalizers. So every call into it holds Ctrl-C back until it returns, and none lasts long.
    Use `cancel_or_wait` here in place of a future's methods.
    """

    def __init__(self, n_jobs: int | None) -> None:
        self._n_jobs = n_jobs
        self._count = 0
        self._executor: ThreadPoolExecutor | None = None
        self.local = threading.local()
        self.stop = aligned(1, np.uint8, zeroed=True)  # long kernels watch this

    @property
    def count(self) -> int:
        """The threads that the caller can use: a worker has only itself."""
        if getattr(self.local, "is_worker", False):
            return 1
        self._count = self._count or thread_count(self._n_jobs)
        return self._count

    def start(self, function: Callable[..., Result], calls: list[tuple]) -> list[Future[Result]]:
        """Call `function` with each of these arguments, on other threads."""
        if not calls:
            return []
        with holding_interrupts():
            return [self.submit(function, *arguments) for arguments in calls]

    def cancel_or_wait(self, futures: list[Future]) -> None:
        """Drop the calls that have not begun, and wait for the others."""
        if futures:
            with holding_interrupts():
                for future in [future for future in futures if not future.cancel()]:
                    _wait(future)

    def submit(self, function: Callable[..., Result], *arguments: object) -> Future[Result]:
        """Start one call, while Ctrl-C is held back."""
        if self._executor is None:
            self._executor = ThreadPoolExecutor(
                self.count, "gputrees", _start_worker, (self.local, self.stop)
            )
        return self._executor.submit(function, *arguments)

    def map(
        self, function: Callable[[Item], Result], items: Iterable[Item], work: int
    ) -> Iterator[Result]:
        """Results in order. Unless `work` is small, the calling thread stays free to see Ctrl-C."""
        if work < _MIN_WORK or getattr(self.local, "is_worker", False):
            return map(function, items)
        return self._map_on_threads(function, items)

    def _map_on_threads(
        self, function: Callable[[Item], Result], items: Iterable[Item]
    ) -> Iterator[Result]:
        """Only a few calls are submitted at a time, however many items there are."""
        items, pending = iter(items), deque[Future[Result]]()
        while True:
            with holding_interrupts():
                for item in itertools.islice(items, _CALLS_A_THREAD * self.count - len(pending)):
                    pending.append(self.submit(function, item))
                if not pending:
                    return
                results = [_wait(pending.popleft())]
                # Holding Ctrl-C back costs more than a call, so some share it.
                while len(results) < self.count and pending and pending[0].done():
                    results.append(pending.popleft().result())
            while results:
                yield results.pop(0)

    def over_slices(
        self,
        function: Callable[[slice], Result],
        length: int,
        work: int,
        longest: int = 0,
        each: int = 4,
        is_brief: bool = False,
    ) -> list[Result]:
        """Call `function` on slices that cover `range(length)`, and return the results in order.

        A thread gets up to `each` of them, or more if they would be longer than `longest`. If
        Ctrl-C can wait for work that `is_brief`, the calling thread takes its part.
        """
        if work < _MIN_WORK and 0 < length <= (longest or length):
            return [function(slice(0, length))]
        n_parts = 1
        if work >= _MIN_WORK and self.count > 1:
            n_parts = self.count * min(ceil_div(work, self.count * _MIN_WORK), each)
        if longest and length > n_parts * longest:  # in whole turns, so that no thread ends alone
            n_parts = self.count * ceil_div(length, self.count * longest)
        step = max(ceil_div(length, n_parts), 1)
        slices = (slice(start, min(start + step, length)) for start in range(0, length, step))
        if is_brief and work >= _MIN_WORK and n_parts == self.count:
            first, *others = slices
            futures = self.start(function, [(part,) for part in others])
            result = function(first)
            with holding_interrupts():
                return [result, *map(_wait, futures)]
        return list(self.map(function, slices, work))

    def close(self) -> None:
        """Abandon the work in hand, and wait for the threads to end."""
        self.stop[0] = 1
        if self._executor is not None:
            with holding_interrupts():
                self._executor.shutdown(cancel_futures=True)
                self._executor = None  # its finalizers run here


def _wait(future: Future[Result]) -> Result:
    """A call's result, while Ctrl-C is held back. That ends the wait, but only `close` the call."""
    while True:
        try:
            future.exception(_SECONDS_BETWEEN_CHECKS)
        except TimeoutError:
            pass
        else:
            return future.result()
        deliver_interrupt()


def _start_worker(local: threading.local, stop: UInt8Array) -> None:
    local.is_worker = True
    abandon_compiling_when(stop)
