"""Where one CUDA fit spends its time, kernel by kernel."""

import argparse
import time
from collections import defaultdict
from unittest import mock

import cupy

import gputrees
from benchmarks.cases import gpu_cases
from gputrees.bench.cases import Case
from gputrees.kernels.cuda.compiler import Kernel


def time_kernels(case: Case, n_trees: int) -> str:
    """A table of the second fit and prediction, when all is compiled."""
    data, events, launch = case.load(), defaultdict(list), Kernel.launch
    forest = gputrees.RandomForestClassifier(n_trees, device="cuda", max_depth=case.max_depth)
    forest.fit(data.X, data.y).predict(data.X_test)

    def timed_launch(kernel: Kernel, blocks: int, *arguments: object, **shape: int) -> None:
        start, stop = cupy.cuda.Event(), cupy.cuda.Event()
        start.record()
        launch(kernel, blocks, *arguments, **shape)
        stop.record()
        name, threads = kernel.function.__qualname__, shape.get("threads") or kernel.threads
        if blocks:
            events[f"{name.rpartition('.')[2]}, {threads} threads"].append((start, stop))

    with mock.patch.object(Kernel, "launch", timed_launch):
        began = time.perf_counter()
        forest.fit(data.X, data.y).predict(data.X_test)
        wall = 1000 * (time.perf_counter() - began)
    times = {
        name: sum(cupy.cuda.get_elapsed_time(*pair) for pair in events[name]) for name in events
    }
    lines = [f"{case.name}: fit and predict in {wall:.0f} ms", "      ms  launches  kernel"]
    lines += [
        f"{times[name]:8.1f}  {len(events[name]):8}  {name}"
        for name in sorted(times, key=times.__getitem__, reverse=True)
    ]
    return "\n".join([*lines, f"{wall - sum(times.values()):8.1f}{'':12}copies, CuPy and the host"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.kernel_times", description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="multiplies the number of rows")
    parser.add_argument("--trees", type=int, default=100)
    options = parser.parse_args()
    for case in gpu_cases(options.scale)[:2]:
        print(time_kernels(case, options.trees), flush=True)
