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
_BLOCK_VALUES = 1 << 23
_HOST = contextlib.nullcontext()


def library_of(data: Any) -> str:
    """The package that defines its type, found without importing any."""
    return type(data).__module__.partition(".")[0]


def as_array(data: Any) -> Any:
    """Any library's device array as a CuPy view; a DLPack host array as NumPy; the rest as is."""
    if isinstance(data, np.ndarray) or library_of(data) == "cupy":
        return data
    if library_of(data) == "cudf":
        return _from_cudf(data)
    by_dlpack = hasattr(data, "__dlpack_device__")
    if by_dlpack and data.__dlpack_device__()[0] in _DLPACK_CUDA:
        return import_cupy().from_dlpack(data)  # unlike `asarray`, this leaves it on its own GPU
    if hasattr(data, "__cuda_array_interface__"):
        return import_cupy().asarray(data)
    return np.from_dlpack(data) if by_dlpack and not hasattr(data, "__array__") else data


def _from_cudf(data: Any) -> Any:
    """Plain numbers of one dtype stay on the GPU; anything else goes to pandas."""
    columns = [data] if data.ndim == 1 else [data[name] for name in data.columns]
    dtypes = {column.dtype for column in columns}
    is_plain = len(dtypes) == 1 and dtypes.pop().kind in "biuf"
    if is_plain and not any(column.has_nulls for column in columns):
        return data.to_cupy()
    return data.to_pandas()


def float_type(dtype: np.dtype) -> np.dtype:
    """float32 where that holds every value of the dtype, and float64 otherwise."""
    return np.dtype(np.float32 if dtype.itemsize <= (4 if dtype.kind == "f" else 2) else np.float64)


def cast(array: Array, dtype: Any) -> Array:
    """`array.astype(dtype)`, but exact for subnormal float32, which CuPy would flush to zero."""
    converted = array.astype(dtype)
    if device_id(array) is not None and (array.dtype, converted.dtype) == (np.float32, np.float64):
        bits = array.view(np.int32)
        is_subnormal = ((bits & 0x7F800000) == 0) & ((bits & 0x7FFFFF) != 0)
        subnormal = bits[is_subnormal]
        last_place = import_cupy().where(subnormal < 0, -(2.0**-149), 2.0**-149)
        converted[is_subnormal] = last_place * (subnormal & 0x7FFFFF)
    return converted


def device_id(array: Any) -> int | None:
    """The GPU that holds an array from `as_array`, or None."""
    return array.device.id if hasattr(array, "__cuda_array_interface__") else None


def array_module(array: Array) -> Any:
    """NumPy or CuPy, whichever works on this array."""
    return np if device_id(array) is None else import_cupy()


def device_of(array: Array) -> Any:
    """A context in which `array_module(array)` can work on it."""
    return array.device if hasattr(array, "__cuda_array_interface__") else _HOST


def to_device_of(array: Array, other: Array) -> Array:
    """`array` on the host, or on the GPU, where `other` is."""
    if device_id(other) is None:
        return to_host(array)
    if device_id(array) not in (None, device_id(other)):
        array = to_host(array)
    with other.device:
        return import_cupy().asarray(array)


def to_host(array: Array) -> Array:
    """A copy of an array that is on a GPU; anything else as it is."""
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
    values: Array, n_values: int = _BLOCK_VALUES, rows: range | None = None
) -> Iterator[tuple[slice, Array]]:
    """A host table some rows at a time; one on a GPU whole."""
    rows = range(values.shape[0]) if rows is None else rows
    step = max(n_values // values.shape[1], 1) if device_id(values) is None else len(rows)
    values = by_row(values)
    for start in rows[::step]:
        block_rows = slice(start, min(start + step, rows.stop))
        yield block_rows, values[block_rows].toarray() if issparse(values) else values[block_rows]


def blocks_for_trees(
    backend: Backend, values: Array, rows: range | None = None, width: int = 0
) -> Iterator[tuple[slice, Array]]:
    """As the backend traverses them, with room for `width` results a row."""
    is_whole = rows is None or len(rows) == values.shape[0]
    if backend.reads_host_tables and is_whole and device_id(values) is None:
        yield slice(None), by_row(values)
        return
    n_values = backend.block_size() * values.shape[1] // max(values.shape[1], width)
    blocks = dense_blocks(values, n_values, rows)
    if device_id(values) is None:
        yield from backend.upload_blocks(blocks)
    else:
        yield from ((block_rows, backend.upload(block)) for block_rows, block in blocks)


def some_rows(values: Array, rows: Array) -> Array:
    """`values[rows]` for rows on the host, but with no copy of a large table."""
    if (
        isinstance(values, np.ndarray | LazyMatrix)
        and len(values.shape) == 2
        and len(rows) * values.shape[1] >= chunked.LEAST_VALUES
    ):
        return subset_of(values, rows)
    if type(values) is np.ndarray and values.flags.c_contiguous:
        return values.take(rows, axis=0)  # thrice as fast as indexing
    with device_of(values):
        return values[to_device_of(rows, values)]


def import_cupy() -> Any:
    """CuPy, or an error that says how to install it."""
    try:
        import cupy
    except ImportError as error:
        raise ImportError(
            "Arrays on a GPU need CuPy. Install gputrees with its `cuda12` or `cuda13` extra."
        ) from error
    return cupy
