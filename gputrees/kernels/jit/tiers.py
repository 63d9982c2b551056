"""Kernels that are compiled quickly at first, and optimized once the work repays it.

Optimizing takes seconds, and saves a small job milliseconds. Both tiers are compiled from the same
code, with no freedom to reorder floats, so they give the same bits.
"""

import contextlib
import functools
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from gputrees.kernels.jit import numba_private
from gputrees.kernels.jit.cache import cache_folders

SETTING = "GPUTREES_OPTIMIZE"

_BUDGET_SECONDS = 2.0  # in quick kernels: about what optimizing a grower costs
_TICK_SECONDS = 0.02
_LARGE_ARRAY_BYTES = 1 << 24  # a single call on one could use up the budget


class Budget:
    """The time that quick kernels may still run, which all the processes of a cache share.

    A byte is added to a file for each tick, which needs no lock.
    """

    def __init__(self, folders: list[Path]) -> None:
        self.files = [folder / "time-in-quick-kernels" for folder in folders]
        self.in_use: dict[Any, Any] = {}  # for each optimized kernel, the signature last put off
        self._spent = self._unwritten = 0.0
        for file in self.files:
            with contextlib.suppress(OSError):
                self._spent += file.stat().st_size * _TICK_SECONDS

    @property
    def is_spent(self) -> bool:
        """Whether kernels are now optimized."""
        return self._spent >= _BUDGET_SECONDS

    def spend(self, seconds: float) -> None:
        """Count some time, or take it back if it is negative."""
        self._spent += seconds
        self._unwritten += seconds
        if (n_ticks := int(self._unwritten / _TICK_SECONDS)) > 0 and self.files:
            self._unwritten -= n_ticks * _TICK_SECONDS
            with contextlib.suppress(OSError), self.files[-1].open("ab") as file:
                file.write(bytes(n_ticks))

    def use_up(self) -> None:
        """Optimize from now on, in later processes too."""
        if not self.is_spent:
            self.spend(_BUDGET_SECONDS + _TICK_SECONDS)


budget = Budget(cache_folders())


def is_optimizing() -> bool:
    """Whether compiling for speed is worth its time: false until there has been enough work."""
    setting = os.environ.get(SETTING) or "auto"
    if setting not in ("auto", "always"):
        raise ValueError(f"{SETTING} must be 'auto' or 'always', not {setting!r}.")
    return setting == "always" or budget.is_spent


class Tiers:
    """Serves the calls for which the dispatcher `optimized` has no machine code yet."""

    def __init__(self, optimized: Any, make_quick: Callable[[], Any]) -> None:
        self._optimized, self._make_quick = optimized, make_quick
        numba_private.call_on_miss(optimized, self._choose)

    @functools.cached_property
    def quick(self) -> Any:
        """The dispatcher of the quick tier."""
        dispatcher = self._make_quick()
        numba_private.call_on_miss(dispatcher, self._compile_quickly)
        return dispatcher

    def _choose(self, *arguments: Any) -> Callable[..., Any]:
        if not is_optimizing() and _largest_array(arguments) <= _LARGE_ARRAY_BYTES:
            return self._run_quick
        budget.use_up()
        # All at once, so that the second fit of a kind never waits for the compiler.
        for kernel in list(budget.in_use):
            if (signature := budget.in_use.pop(kernel, None)) is not None:
                kernel.compile(signature)
        return self._optimized.compile(self._signature(arguments))

    def _run_quick(self, *arguments: Any) -> Any:
        start = time.thread_time()
        try:
            return self.quick(*arguments)
        finally:
            budget.spend(time.thread_time() - start)

    def _compile_quickly(self, *arguments: Any) -> Callable[..., Any]:
        start, signature = time.thread_time(), self._signature(arguments)
        try:
            if numba_private.is_on_disk(self._optimized, signature):
                return self._optimized.compile(signature)
            budget.in_use[self._optimized] = signature
            return self.quick.compile(signature)
        finally:
            budget.spend(start - time.thread_time())  # `_run_quick` is counting this too

    def _signature(self, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
        return numba_private.signature_of(self._optimized, arguments)


def _largest_array(values: tuple[Any, ...]) -> int:
    """In bytes, among nested tuples."""
    sizes = [value.nbytes for value in values if isinstance(value, np.ndarray)]
    sizes += [_largest_array(value) for value in values if isinstance(value, tuple)]
    return max(sizes, default=0)
