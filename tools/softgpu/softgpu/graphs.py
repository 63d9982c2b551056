"""CUDA graphs, made by capturing a stream. Only kernel launches can be captured."""

import threading
from collections.abc import Callable

from .errors import LaunchError


class _Capture(threading.local):
    stream: int | None = None
    launches: list[Callable[[int], None]]


_capture = _Capture()


def begin(stream: int) -> None:
    refuse_if_capturing("another capture")
    if stream in (0, 1):
        raise LaunchError("the default stream cannot be captured")
    _capture.stream, _capture.launches = stream, []


def is_capturing(stream: int) -> bool:
    return _capture.stream == stream


def end(stream: int) -> list[Callable[[int], None]]:
    if not is_capturing(stream):
        raise LaunchError("this stream is not being captured")
    _capture.stream = None
    return _capture.launches


def submit(stream: int, launch: Callable[[int], None]) -> None:
    """Run a launch now, or keep it for the graph. It holds addresses, so its arrays must outlive the graph."""
    if is_capturing(stream):
        _capture.launches.append(launch)
    else:
        refuse_if_capturing("a launch on another stream")
        launch(stream)


def refuse_if_capturing(what: str) -> None:
    if _capture.stream is not None:
        _capture.stream = None
        raise LaunchError(f"{what} during a capture; softgpu captures only kernel launches on that stream")
