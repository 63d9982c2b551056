"""Pinned host memory. A copy to or from it is still in flight when the call returns."""

import weakref

import numpy as np

from .. import memory, streams

_buffers: weakref.WeakValueDictionary[int, np.ndarray] = weakref.WeakValueDictionary()


def register(buffer: np.ndarray) -> np.ndarray:
    _buffers[id(buffer)] = buffer
    return buffer


def is_pinned(array: np.ndarray) -> bool:
    while isinstance(array.base, np.ndarray):
        array = array.base
    return _buffers.get(id(array)) is array


def receive(out: np.ndarray, values: np.ndarray, stream: int) -> None:
    """`out` holds garbage until the host has waited for the copy."""
    sent = values.copy()
    memory.poison(out.reshape(-1, order="A").view(np.uint8))
    streams.on_completion(stream, lambda: np.copyto(out, sent))


def send(source: np.ndarray, stream: int) -> None:
    """`source` must not change until the host has waited for the copy."""
    sent = source.tobytes()

    def check() -> None:
        if source.tobytes() != sent:
            streams.report("the host changed pinned memory before it had waited for the copy from it")

    streams.on_completion(stream, check)
