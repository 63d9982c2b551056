"""Threads that share the short phases of one tree without returning to Python.

The leader announces a phase. Each member claims its own part, and the leader also claims any part
whose member has not turned up, so a thread that has no core delays nobody. A waiting thread soon
gives its core away, and a helper that stays idle goes back to its pool.
"""

import sys
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from gputrees.kernels.host.memory import aligned
from gputrees.kernels.jit.decorators import inline_function
from gputrees.kernels.layout.arrays import Array

# A counter has a row, one cache line: the phase, then what each part claimed and ended.
_ANNOUNCED, _FIRST_PART = 0, 1
_SPINS, _IDLE_YIELDS = 2000, 1000
GONE = -1


def new_counters(n_parts: int) -> Array:
    return aligned((_FIRST_PART + 2 * n_parts, 8), "i8", zeroed=True)


def _counter(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    counters = context.make_array(signature.args[0])(context, builder, arguments[0])
    return builder.gep(counters.data, [builder.mul(arguments[1], ir.IntType(64)(8))])


@intrinsic
def _read(typing_context: Any, counters: Any, row: Any) -> Any:
    def emit(context: Any, builder: Any, *call: Any) -> Any:
        return builder.load_atomic(_counter(context, builder, *call), "acquire", 8)

    return types.int64(counters, types.int64), emit


@intrinsic
def _raise_to(typing_context: Any, counters: Any, row: Any, value: Any) -> Any:
    """Atomically; it returns the counter as it was."""

    def emit(context: Any, builder: Any, *call: Any) -> Any:
        return builder.atomic_rmw("max", _counter(context, builder, *call), call[1][2], "acq_rel")

    return types.int64(counters, types.int64, types.int64), emit


@intrinsic
def _give_way(typing_context: Any) -> Any:
    def emit(context: Any, builder: Any, *call: Any) -> Any:
        name = "SwitchToThread" if sys.platform == "win32" else "sched_yield"
        kind = ir.FunctionType(ir.IntType(32), [])
        return builder.call(builder.module.declare_intrinsic(name, fnty=kind), [])

    return types.int32(), emit


@inline_function
def announce(counters: Array) -> int:
    """Start the next phase, and return its number."""
    phase = _read(counters, _ANNOUNCED) + 1
    _raise_to(counters, _ANNOUNCED, phase)
    return phase


@inline_function
def claim(counters: Array, part: int, phase: int) -> bool:
    row = _FIRST_PART + 2 * part
    return _read(counters, row) < phase and _raise_to(counters, row, phase) < phase


@inline_function
def finish(counters: Array, part: int, phase: int) -> None:
    _raise_to(counters, _FIRST_PART + 2 * part + 1, phase)


@inline_function
def await_part(counters: Array, part: int, phase: int) -> None:
    spins = 0
    while _read(counters, _FIRST_PART + 2 * part + 1) < phase:
        spins += 1
        if spins > _SPINS:
            _give_way()


@inline_function
def await_phase(counters: Array, last: int) -> int:
    """The number of a phase after `last`, or GONE if none comes soon."""
    for spins in range(_SPINS + _IDLE_YIELDS):
        phase = _read(counters, _ANNOUNCED)
        if phase > last:
            return phase
        if spins > _SPINS:
            _give_way()
    return GONE
