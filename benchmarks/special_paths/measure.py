"""How a special path is described, switched off and measured."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
from sklearn.base import clone

from benchmarks.special_paths.gauges import PROCESSOR_TIME, Call, Gauge

_SECONDS, _LEAST_TURNS = 1.0, 3  # for a path, on and off together


class SpecialPath(NamedTuple):
    """A row of the report."""

    name: str
    case: str
    prepare: Callable[[], Call]  # makes the table, and does whatever else is not to be measured
    # What to patch, by dotted name. Only what Python reads will do: a kernel keeps the constants
    # that it was compiled with.
    off: dict[str, Any]
    keeps_bits: bool = True
    gauge: Gauge = PROCESSOR_TIME


def fitting(model: Any, *arguments: Any, n_jobs=1, device="cpu", **keywords: Any) -> Call:
    """A call that fits a fresh copy of the model."""
    model = clone(model).set_params(n_jobs=n_jobs, device=device, random_state=0)
    return lambda: clone(model).fit(*arguments, **keywords)


@contextlib.contextmanager
def switched_off(path: SpecialPath) -> Iterator[None]:
    """Raises AttributeError if a name to patch no longer exists."""
    with contextlib.ExitStack() as stack:
        for name, value in path.off.items():
            stack.enter_context(mock.patch(name, value))
        yield


def measure(path: SpecialPath) -> tuple[float, float]:
    """The gauge's readings with the path on and off. The calls alternate."""
    call, gauge = path.prepare(), path.gauge
    results = _on_and_off(path, lambda: _bits_of(call()))  # this also compiles
    if path.keeps_bits:
        np.testing.assert_equal(*results, err_msg=f"{path.name} changes the result")
    turns = [_on_and_off(path, lambda: gauge.read(call))]
    while gauge.is_noisy and (len(turns) < _LEAST_TURNS or np.sum(turns) < _SECONDS):
        turns.append(_on_and_off(path, lambda: gauge.read(call)))
    return tuple(np.min(turns, axis=0))


def _on_and_off(path: SpecialPath, function: Callable[[], Any]) -> tuple[Any, Any]:
    on = function()
    with switched_off(path):
        return on, function()


def _bits_of(result: Any) -> Any:
    return tuple(result._forest.trees) if hasattr(result, "_forest") else result
