"""How a special path is described, switched off and measured."""

import contextlib
import time
import tracemalloc
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
from sklearn.base import clone

Call = Callable[[], Any]  # what a user would call; it returns a fitted model or an array

_SECONDS, _LEAST_TURNS = 1.5, 3  # for a path, on and off together


class SpecialPath(NamedTuple):
    """A row of the report."""

    name: str
    case: str
    prepare: Callable[[], Call]  # makes the table, and does whatever else is not to be measured
    # What to patch, by dotted name. Only what Python reads will do: a kernel keeps the constants
    # that it was compiled with.
    off: dict[str, Any]
    keeps_bits: bool = True
    saves_memory: bool = False  # if so, peak memory is measured in place of time


class Measurement(NamedTuple):
    """In seconds or in bytes."""

    on: float
    off: float


def fitting(model: Any, *arguments: Any, **keywords: Any) -> Call:
    """A call that fits a fresh copy of the model, on one thread of the CPU."""
    model = clone(model).set_params(n_jobs=1, device="cpu", random_state=0)
    return lambda: clone(model).fit(*arguments, **keywords)


@contextlib.contextmanager
def switched_off(path: SpecialPath) -> Iterator[None]:
    """Raises AttributeError if a name to patch no longer exists."""
    with contextlib.ExitStack() as stack:
        for name, value in path.off.items():
            stack.enter_context(mock.patch(name, value))
        yield


def measure(path: SpecialPath) -> Measurement:
    """The least processor time of calls that alternate between on and off, or the peak memory."""
    call = path.prepare()
    results = _on_and_off(path, lambda: _bits_of(call()))  # this also compiles
    if path.keeps_bits:
        np.testing.assert_equal(*results, err_msg=f"{path.name} changes the result")
    if path.saves_memory:
        return Measurement(*_on_and_off(path, lambda: _peak_bytes(call)))
    turns = []
    while len(turns) < _LEAST_TURNS or np.sum(turns) < _SECONDS:
        turns.append(_on_and_off(path, lambda: _processor_seconds(call)))
    return Measurement(*np.min(turns, axis=0))


def _on_and_off(path: SpecialPath, function: Callable[[], Any]) -> tuple[Any, Any]:
    on = function()
    with switched_off(path):
        return on, function()


def _bits_of(result: Any) -> Any:
    return tuple(result._forest.trees) if hasattr(result, "_forest") else result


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
