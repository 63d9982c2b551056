"""Telling the user why a call is slow."""

import logging
import math
import sys
import time

_PATIENCE_SECONDS = 2.0
_PAUSE_SECONDS = 5.0  # compilations that are closer together are one wait to the user

_logger = logging.getLogger("gputrees")


class Notice:
    """Logs a line when compiling has gone on for a while: at each such wait, or once in a log."""

    def __init__(self) -> None:
        self._started = self._ended = -math.inf
        self._waited, self._has_told, self._has_ever_told = 0.0, False, False

    def start(self) -> None:
        """A kernel begins to compile, or to load."""
        self._started = time.monotonic()
        if self._started - self._ended > _PAUSE_SECONDS:
            self._waited, self._has_told = 0.0, self._has_ever_told and not _is_interactive()

    def check(self) -> None:
        """It is still being compiled."""
        waited = self._waited + time.monotonic() - self._started
        if waited > _PATIENCE_SECONDS and not self._has_told:
            self._has_told = self._has_ever_told = True
            _logger.warning(
                "gputrees is compiling kernels for this kind of task, and will keep them on disk. "
                "`gputrees compile` does that ahead of time."
            )

    def end(self) -> None:
        """It is ready."""
        self._ended = time.monotonic()
        self._waited += self._ended - self._started


def _is_interactive() -> bool:
    return "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())
