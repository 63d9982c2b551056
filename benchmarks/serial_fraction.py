"""How much of a fit only one core can do. It needs Linux.

Serial time is the processor time of the calling thread while the pool has no work, as a fraction of
a fit on one thread. What a booster's leading thread does alone, inside its kernel, is not seen.
"""

import argparse
import threading
import time
from functools import partial
from unittest import mock

import gputrees
from benchmarks.timing import duration, print_header, print_row
from gputrees.bench.cases import generate
from gputrees.kernels.host.threads import Workers


class SerialClock:
    """The processor time of the thread that makes it, but for when the pool has calls to run."""

    def __init__(self):
        self._read = partial(time.clock_gettime, time.pthread_getcpuclockid(threading.get_ident()))
        self._lock, self._n_calls, self._seconds = threading.Lock(), 0, -self._read()

    def seconds(self):
        return self._seconds + self._read()

    def watch(self, future):
        with self._lock:
            self._seconds += 0 if self._n_calls else self._read()
            self._n_calls += 1
        future.add_done_callback(self._finish)
        return future

    def _finish(self, future):
        with self._lock:
            self._n_calls -= 1
            self._seconds -= 0 if self._n_calls else self._read()


def serial_seconds(fit, n_threads):
    """With the work divided as for `n_threads` cores, however few there are."""
    clock, submit = SerialClock(), Workers.submit
    with (
        mock.patch.object(Workers, "submit", lambda *call: clock.watch(submit(*call))),
        mock.patch("gputrees.kernels.host.threads.thread_count", return_value=n_threads),
    ):
        fit()
    return clock.seconds()


def processor_seconds(fit):
    start = time.process_time()
    fit()
    return time.process_time() - start


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.serial_fraction", description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--threads", type=int, default=8)
    parser.add_argument("--trees", type=int, default=48, help="of a forest")
    parser.add_argument("--rounds", type=int, default=100, help="of a booster")
    options = parser.parse_args()
    boosting = {"max_iter": options.rounds, "early_stopping": False}
    models = [
        (gputrees.RandomForestClassifier(options.trees), 2),
        (gputrees.HistGradientBoostingClassifier(**boosting), 2),
        (gputrees.HistGradientBoostingRegressor(**boosting), 0),
        (gputrees.HistGradientBoostingClassifier(max_iter=options.rounds, early_stopping=True), 2),
    ]
    print_header(f"{options.rows:,} x 28", "One thread", "Serial", "Share")
    for model, n_classes in models:
        X, y, *_ = generate(options.rows, 28, n_classes)
        model.set_params(device="cpu", random_state=0, n_jobs=1)
        serial_seconds(partial(model.fit, X[:20_000], y[:20_000]), options.threads)  # to compile
        serial = serial_seconds(partial(model.fit, X, y), options.threads)
        whole = processor_seconds(partial(model.fit, X, y))
        name = type(model).__name__ + " with validation" * getattr(model, "early_stopping", False)
        print_row(name, duration(whole), duration(serial), f"{serial / whole:.1%}")


if __name__ == "__main__":
    main()
