"""Timing several functions in one process."""

import statistics
import time

from gputrees.bench.measure import seconds


def median_seconds(function, budget=0.5, least=3):
    """After one call to warm up, and a pause in which another library's threads stop spinning."""
    time.sleep(0.05)
    function()
    times, deadline = [], time.perf_counter() + budget
    while len(times) < least or time.perf_counter() < deadline:
        times.append(seconds(function))
    return statistics.median(times)


def print_row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(*names):
    print()
    print_row(*names)
    print("|---" + "|--:" * (len(names) - 1) + "|")


def duration(value):
    scale, unit = next(
        (entry for entry in [(1, "s"), (1e-3, "ms")] if value >= entry[0]), (1e-6, "µs")
    )
    return f"{float(f'{value / scale:.3g}'):g} {unit}"
