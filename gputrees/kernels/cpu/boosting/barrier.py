"""A barrier for threads that share the short steps of one tree without returning to Python.

The leader announces a step, which has one part for each thread. A worker claims its own part. The
leader claims any part that is still free when it gets there, so a worker that has no core delays
nobody. A waiting thread soon yields its core.
"""

import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from gputrees.kernels.host.memory import aligned
from gputrees.kernels.jit.decorators import inline_function
from gputrees.kernels.jit.numba_private import array_fields
from gputrees.kernels.layout.arrays import Int64Array, UInt8Array

NO_STEP = -1

_COUNTER_WORDS = 16  # a counter has to itself the two cache lines that are fetched together
_SPINS_BEFORE_YIELDING = 2000


class Barrier(NamedTuple):
    """Each counter holds the number of a step, and only ever rises."""

    announced: Int64Array  # [1, word]
    claimed: Int64Array  # [part, word]
    finished: Int64Array  # [part, word]
    stop: UInt8Array  # [1]: set when no more steps will come


def new_counters(count: int) -> Int64Array:
    """[counter, word]: zeros that threads can change without slowing each other."""
    return aligned((count, _COUNTER_WORDS), np.int64, zeroed=True)


def new_barrier(n_parts: int, stop: UInt8Array) -> Barrier:
    """A barrier at which no step has been announced."""
    counters = new_counters(1 + 2 * n_parts)
    return Barrier(counters[:1], counters[1 : 1 + n_parts], counters[1 + n_parts :], stop)


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return array_fields(context, builder, arguments[0], signature.args[0]).data


@intrinsic
def atomic_load(typing_context: Any, array: Any) -> Any:
    """`array[0]`, read anew at every call."""

    def emit(context: Any, builder: Any, *call: Any) -> Any:
        address = _address(context, builder, *call)
        return builder.load_atomic(address, "acquire", array.dtype.bitwidth // 8)

    return array.dtype(array), emit


def _atomic_update(operation: str) -> Callable[..., int]:
    """An intrinsic that combines `array[0]` with a value, and returns what it was."""

    def update(typing_context: Any, array: Any, value: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            address = _address(context, builder, signature, arguments)
            return builder.atomic_rmw(operation, address, arguments[1], "acq_rel")

        return types.int64(array, types.int64), emit

    return intrinsic(update)


_atomic_max, atomic_add = map(_atomic_update, ("max", "add"))


@intrinsic
def _yield_core(typing_context: Any) -> Any:
    def emit(context: Any, builder: Any, *call: Any) -> Any:
        name = "SwitchToThread" if sys.platform == "win32" else "sched_yield"
        kind = ir.FunctionType(ir.IntType(32), [])
        return builder.call(builder.module.declare_intrinsic(name, fnty=kind), [])

    return types.int32(), emit


@inline_function
def announce(barrier: Barrier) -> int:
    """Start the next step, and return its number. The first is 1."""
    step = atomic_load(barrier.announced[0]) + 1
    _atomic_max(barrier.announced[0], step)
    return step


@inline_function
def claim(barrier: Barrier, part: int, step: int) -> bool:
    """True for exactly one of the threads that ask for this part of this step."""
    counter = barrier.claimed[part]
    return atomic_load(counter) < step and _atomic_max(counter, step) < step


@inline_function
def finish(barrier: Barrier, part: int, step: int) -> None:
    """Publish what a claimed part wrote."""
    _atomic_max(barrier.finished[part], step)


@inline_function
def wait_until(counter: Int64Array, least: int) -> None:
    """Return once other threads have raised `counter[0]` to `least`."""
    spins = 0
    while atomic_load(counter) < least:
        spins += 1
        if spins > _SPINS_BEFORE_YIELDING:
            _yield_core()


@inline_function
def wait_for_part(barrier: Barrier, part: int, step: int) -> None:
    """Return once the thread that claimed the part has finished it."""
    wait_until(barrier.finished[part], step)


@inline_function
def wait_for_step(barrier: Barrier, last: int) -> int:
    """The number of a step after `last`, or NO_STEP once the barrier is stopped."""
    spins = 0
    while not atomic_load(barrier.stop):
        step = atomic_load(barrier.announced[0])
        if step > last:
            return step
        spins += 1
        if spins > _SPINS_BEFORE_YIELDING:
            _yield_core()
    return NO_STEP
