"""What can be measured of a call."""

import time
import tracemalloc
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from benchmarks.timing import duration
from gputrees.bench.measure import seconds

Call = Callable[[], Any]  # what a user would call; it returns a fitted model or an array


class Gauge(NamedTuple):
    """Less is better."""

    read: Callable[[Call], float]
    show: Callable[[float], str]
    is_noisy: bool  # if so, the least of several readings counts


def _processor_seconds(call: Call) -> float:
    start = time.process_time()
    call()
    return time.process_time() - start


def _peak_bytes(call: Call) -> int:
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def _emulators_count(counter: str, call: Call) -> int:
    import softgpu

    softgpu.reset_counters()
    call()
    count = sum(kernel[counter] for kernel in softgpu.counters()["kernels"].values())
    softgpu.reset_counters()  # or the emulator would print them again at exit
    if not count:
        raise SystemExit("The emulator keeps this count only under --profile.")
    return count


def _emulated(counter: str, unit: str) -> Gauge:
    read = partial(_emulators_count, counter)
    return Gauge(read, lambda count: f"{count / 1e6:.2f}M {unit}", is_noisy=False)


PROCESSOR_TIME = Gauge(_processor_seconds, duration, is_noisy=True)
WALL_TIME = Gauge(seconds, duration, is_noisy=True)
PEAK_MEMORY = Gauge(_peak_bytes, lambda count: f"{count / 1e6:.0f} MB", is_noisy=False)
WARP_INSTRUCTIONS = _emulated("warp_instructions", "instructions")
SECTORS_LOADED = _emulated("sectors_loaded", "sectors")
