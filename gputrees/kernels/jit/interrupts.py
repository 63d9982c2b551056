"""Ctrl-C while Numba is at work.

Python raises KeyboardInterrupt in whatever code is running. A ctypes callback or a finalizer of
llvmlite's would drop it, and Numba's conversion of a result would turn it into a SystemError. So
the signal is held back there, and delivered where an exception is safe.
"""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any


class _HeldSignal:
    """A signal handler that only takes note, until it is told to call the real `handler`."""

    def __init__(self, handler: Callable[[int, FrameType | None], Any]) -> None:
        self._handler = handler
        self._received: tuple[int, FrameType | None] | None = None

    def __call__(self, number: int, frame: FrameType | None) -> None:
        self._received = number, frame

    def deliver(self) -> None:
        if self._received is not None:
            received, self._received = self._received, None
            self._handler(*received)


def _current_handler() -> Any:
    """Python runs signal handlers in the main thread only."""
    is_main = threading.current_thread() is threading.main_thread()
    return signal.getsignal(signal.SIGINT) if is_main else None


@contextlib.contextmanager
def holding_interrupts() -> Iterator[None]:
    """Hold Ctrl-C back until the block ends, or until it calls `deliver_interrupt`."""
    handler = _current_handler()
    if not callable(handler) or isinstance(handler, _HeldSignal):
        yield
        return
    held = _HeldSignal(handler)
    signal.signal(signal.SIGINT, held)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        held.deliver()


def deliver_interrupt() -> None:
    """Act on a Ctrl-C that is being held back, which normally raises KeyboardInterrupt."""
    if isinstance(handler := _current_handler(), _HeldSignal):
        handler.deliver()
