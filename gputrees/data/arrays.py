"""Telling device arrays from host ones, without importing CuPy for the latter."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.sparse import issparse

from gputrees.backend.protocols import Backend
from gputrees.data import chunked
from gputrees.data.chunked import LazyMatrix, subset_of
from gputrees.kernels.layout.arrays import Array

_DLPACK_CUDA = (2, 13)  # device and managed memory
_BLOCK_CELLS = 1 << 23
_HOST = contextlib.nullcontext()


def as_array(data: Any) -> Any:
    """Any library's device array as a CuPy view; a DLPack host array as NumPy; the rest as is."""
    if isinstance(data, np.ndarray) or type(data).__module__.partition(".")[0] == "cupy":
        return data
    by_dlpack = hasattr(data, "__dlpack_device__")
    if by_dlpack and data.__dlpack_device__()[0] in _DLPACK_CUDA:
        return _cupy().from_dlpack(data)  # unlike `asarray`, this leaves it on its own GPU
    if hasattr(data, "__cuda_array_interface__"):
        return _cupy().asarray(data)
    return np.from_dlpack(data) if by_dlpack and not hasattr(data, "__array__") else data


def device_id(array: Any) -> int | None:
    """The GPU that holds an adopted array, or None."""
    return array.device.id if hasattr(array, "__cuda_array_interface__") else None


def array_module(array: Array) -> Any:
    return np if device_id(array) is None else _cupy()


def device_of(array: Array) -> Any:
    """A context in which `array_module(array)` can work on it."""
    return array.device if hasattr(array, "__cuda_array_interface__") else _HOST


def to_device_of(array: Array, model: Array) -> Array:
    """`array` on the host, or on the GPU, where `model` is."""
    if device_id(model) is None:
        return to_host(array)
    if device_id(array) not in (None, device_id(model)):
        array = to_host(array)
    with model.device:
        return _cupy().asarray(array)


def to_host(array: Array) -> Array:
    return array if device_id(array) is None else array.get()


def by_row(values: Array) -> Array:
    """A sparse table as CSR with no repeated cell."""
    if not issparse(values):
        return values
    rows = values.tocsr()
    if not rows.has_canonical_format:
        rows = rows.copy()
        rows.sum_duplicates()
    return rows


def dense_blocks(
    values: Array, cells: int = _BLOCK_CELLS, rows: range | None = None
) -> Iterator[tuple[slice, Array]]:
    """A host table some rows at a time; one on a GPU whole."""
    rows = range(values.shape[0]) if rows is None else rows
    step = max(cells // values.shape[1], 1) if device_id(values) is None else len(rows)
    values = by_row(values)
    for start in rows[::step]:
        own = slice(start, min(start + step, rows.stop))
        yield own, values[own].toarray() if issparse(values) else values[own]


def blocks_for_trees(
    backend: Backend, values: Array, rows: range | None = None, width: int = 0
) -> Iterator[tuple[slice, Array]]:
    """As the backend walks them, with room for `width` results a row."""
    is_whole = rows is None or len(rows) == values.shape[0]
    if backend.reads_host_tables and is_whole and device_id(values) is None:
        yield slice(None), by_row(values)
        return
    cells = backend.block_cells() * values.shape[1] // max(values.shape[1], width)
    for own, block in dense_blocks(values, cells, rows):
        yield own, backend.upload(block)


def some_rows(values: Array, rows: Array) -> Array:
    """`values[rows]` for rows on the host, but with no copy of a large table."""
    if (
        isinstance(values, np.ndarray | LazyMatrix)
        and len(values.shape) == 2
        and len(rows) * values.shape[1] >= chunked.LEAST_CELLS
    ):
        return subset_of(values, rows)
    with device_of(values):
        return values[to_device_of(rows, values)]


def _cupy() -> Any:
    try:
        import cupy
    except ImportError as error:
        raise ImportError(
            "Arrays on a GPU need CuPy. Install gputrees with its `cuda12` or `cuda13` extra."
        ) from error
    return cupy
