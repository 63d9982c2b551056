"""Whatever users pass as `X`, checked, as one matrix of numbers or as separate columns."""

import copy
import sys
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from gputrees.data.arrays import as_array, device_id, device_of, to_host
from gputrees.data.columns import Column, from_array, from_series
from gputrees.kernels.layout.arrays import Array
from gputrees.kernels.layout.trees import MAX_FEATURES

MAX_ROWS = 2**30 - 1
EXACT_INTEGERS = 2**53
_INTEGERS = (nw.Boolean, nw.Int8, nw.Int16, nw.Int32, nw.Int64, nw.UInt8, nw.UInt16, nw.UInt32)


class Table(NamedTuple):
    shape: tuple[int, int]
    names: list[Any] | None = None
    matrix: Array = None  # real numbers: on the host, on a GPU, or sparse
    columns: list[Column] | None = None

    def column(self, index: int) -> Column:
        if self.columns is not None:
            return self.columns[index]
        with device_of(self.matrix):
            return Column(
                self.names[index] if self.names else index, to_host(self.matrix[:, index])
            )


def as_table(data: Any) -> Any:
    """Narwhals and scikit-learn know Arrow's tables, but not its batches."""
    if type(data).__name__ == "RecordBatch":
        return sys.modules["pyarrow"].Table.from_batches([data])
    return data


def read_table(data: Any) -> Table:
    _check_shape(getattr(data := as_array(data), "shape", ()))
    return _read(data)


def _check_shape(shape: tuple[int, ...]) -> None:
    for size, most, name in zip(shape, (MAX_ROWS, MAX_FEATURES), ("rows", "columns"), strict=False):
        if isinstance(size, int) and size > most:
            raise ValueError(f"X has {size:,} {name}; the limit is {most:,}.")


def cells_of_row(data: Any, names: list[Any] | None) -> Sequence[Any] | None:
    """Of a dict, or of a frame of one row that has these columns. None for anything else."""
    library = type(data).__module__.partition(".")[0]
    if library in ("pandas", "polars") and names and getattr(data, "shape", ()) == (1, len(names)):
        if library == "pandas":
            return data.to_numpy(object)[0].tolist() if data.columns.tolist() == names else None
        has_nanoseconds = any(getattr(own, "time_unit", "") == "ns" for own in data.dtypes)
        return data.row(0) if data.columns == names and not has_nanoseconds else None
    if not isinstance(data, Mapping) or hasattr(data, "shape"):  # SciPy's DOK format is a dict
        return None
    if names is None:
        raise ValueError("A row can be a dict only if the model was fitted with column names.")
    if data.keys() != set(names):
        raise ValueError(
            "The row's keys should be the feature names that were passed during fit. "
            f"Missing: {[name for name in names if name not in data]}. "
            f"Unknown: {sorted(data.keys() - names, key=str)}."
        )
    return [data[name] for name in names]


def _read(data: Any) -> Table:
    if type(data) is np.ndarray and data.dtype.kind in "fiub" and data.ndim == 2 and data.size:
        return Table(data.shape, matrix=data)
    if device_id(data) is not None:
        return _read_on_device(data)
    if sparse.issparse(data):
        return _read_sparse(data)
    if isinstance(data, Mapping) or (
        isinstance(data, list) and data and isinstance(data[0], Mapping)
    ):
        raise TypeError("A dict can be only a single row, at prediction. Pass a data frame.")
    if type(data).__name__ == "LazyFrame":
        raise TypeError("X is a lazy frame. Call its `collect()` first.")
    frame = nw.from_native(data, eager_only=True, pass_through=True)
    return _read_array(data) if frame is data else _read_frame(frame)


def _checked(data: Any, **options: Any) -> Any:
    return check_array(data, ensure_all_finite=False, input_name="X", **options)


def _read_sparse(matrix: Any) -> Table:
    if hasattr(matrix, "check_format"):  # SciPy does not test the indices that it is given
        copy.copy(matrix).check_format()
    matrix = _checked(matrix, accept_sparse=("csr", "csc"))
    if matrix.dtype.kind in "iu" and (abs(matrix.data.astype(float)) > EXACT_INTEGERS).any():
        raise ValueError("X is sparse and has integers beyond 2**53, which float64 would round.")
    return Table(matrix.shape, matrix=matrix)


def _read_on_device(data: Array) -> Table:
    if data.ndim != 2 or data.size == 0:
        raise ValueError(f"X must be a 2-D array with rows and columns; its shape is {data.shape}.")
    if data.dtype.kind not in "fiub":
        raise ValueError(f"X must hold real numbers; its dtype is {data.dtype}.")
    return Table(data.shape, matrix=data)


def _read_frame(frame: Any) -> Table:
    if 0 in frame.shape:
        _checked(np.empty(frame.shape))
    # The library's own dtypes are far quicker to list than Narwhals's.
    dtypes = getattr(frame.to_native(), "dtypes", None)
    dtypes = frame.schema.values() if dtypes is None else dtypes
    # Polars's are slow to hash, and those of numbers have no parameters.
    if len(set(map(type, dtypes) if frame.implementation.is_polars() else dtypes)) == 1:
        dtype = frame[:, 0].dtype
        kinds = "f" if dtype.is_float() else "iub"  # a gap would make integers into floats
        if dtype.is_float() or dtype in _INTEGERS:
            matrix = frame.to_numpy()
            if matrix.dtype.kind in kinds:
                return Table(frame.shape, frame.columns, matrix)
    return Table(frame.shape, frame.columns, columns=list(map(from_series, frame.iter_columns())))


def _read_array(data: Any) -> Table:
    if isinstance(data, np.ma.MaskedArray):
        cells, gaps = _checked(data.data, dtype=None).T, np.ma.getmaskarray(data).T
        columns = [from_array(*column, gaps[column[0]]) for column in enumerate(cells)]
        return Table(data.shape, columns=columns)
    array = _checked(data, dtype=None)
    if isinstance(data, list | tuple):  # NumPy makes one type of mixed ones, and may round
        rounded = array.dtype.kind == "f" and (abs(array) >= EXACT_INTEGERS).any()
        array = np.array(data, object) if rounded or array.dtype.kind in "US" else array
    if array.dtype.kind in "fiub":
        return Table(array.shape, matrix=array)
    return Table(array.shape, columns=[from_array(*column) for column in enumerate(array.T)])
