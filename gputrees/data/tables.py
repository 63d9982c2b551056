"""Whatever users pass as `X`, checked, as one matrix of numbers or as separate columns."""

import copy
import sys
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from gputrees.data.arrays import (
    as_array,
    device_id,
    device_of,
    float_type,
    import_cupy,
    library_of,
    to_host,
)
from gputrees.data.columns import EXACT_INTEGERS, Column, from_array, from_objects
from gputrees.data.series import columns_of, from_series
from gputrees.kernels.layout.arrays import Array
from gputrees.kernels.layout.trees import MAX_FEATURES

MAX_ROWS = 2**30 - 1
_INTEGERS = (nw.Boolean, nw.Int8, nw.Int16, nw.Int32, nw.Int64, nw.UInt8, nw.UInt16, nw.UInt32)


class Table(NamedTuple):
    """It has a matrix, or all its columns, or a matrix and the columns that override it."""

    shape: tuple[int, int]
    names: list[Any] | None = None
    matrix: Array = None  # real numbers: on the host, on a GPU, or sparse
    columns: Mapping[int, Column] = MappingProxyType({})

    def column(self, feature: int) -> Column:
        """One column, on the host."""
        if feature in self.columns:
            return self.columns[feature]
        with device_of(self.matrix):
            values = to_host(self.matrix[:, feature])
        return Column(self.names[feature] if self.names else feature, values)


def as_table(data: Any) -> Any:
    """Narwhals and scikit-learn know Arrow's tables, but not its batches."""
    if type(data).__name__ == "RecordBatch":
        return sys.modules["pyarrow"].Table.from_batches([data])
    return data


def is_record(data: Any) -> bool:
    """Whether it is one row as a dict. SciPy's DOK format is a dict too."""
    return isinstance(data, Mapping) and not hasattr(data, "shape")


def is_records(data: Any) -> bool:
    """Whether it is a list of dicts."""
    return isinstance(data, list | tuple) and len(data) > 0 and is_record(data[0])


def read_table(data: Any) -> Table:
    """Read a frame, an array on any device, a sparse matrix or a list of rows."""
    is_cudf_frame = library_of(data) == "cudf" and data.ndim == 2
    data = data if is_cudf_frame else as_array(data)
    _check_shape(getattr(data, "shape", ()))
    return _read_cudf(data) if is_cudf_frame else _read(data)


def read_rows(rows: Sequence[Sequence[Any]], names: list[Any]) -> Table:
    """Read rows of Python's own values, and find a kind for each column."""
    columns = map(from_objects, names, map(list, zip(*rows, strict=True)))
    return Table((len(rows), len(names)), names, columns=dict(enumerate(columns)))


def header_of(data: Any, table: Table) -> Any:
    """Something from which scikit-learn can take the names and the number of columns."""
    if device_id(table.matrix) is None:
        return data
    return data.head(0).to_pandas() if table.names else table.matrix


def _check_shape(shape: tuple[int, ...]) -> None:
    for size, most, name in zip(shape, (MAX_ROWS, MAX_FEATURES), ("rows", "columns"), strict=False):
        if isinstance(size, int) and size > most:
            raise ValueError(f"X has {size:,} {name}; the limit is {most:,}.")


def _read(data: Any) -> Table:
    if type(data) is np.ndarray and data.dtype.kind in "fiub" and data.ndim == 2 and data.size:
        return Table(data.shape, matrix=data)
    if device_id(data) is not None:
        return _read_on_device(data)
    if sparse.issparse(data):
        return _read_sparse(data)
    if is_record(data) or is_records(data):
        raise TypeError("Rows can be dicts only at prediction. Pass a data frame.")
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


def _read_cudf(frame: Any) -> Table:
    """Numbers stay on the GPU. Other columns come to the host through Arrow, to be encoded."""
    if 0 in frame.shape:
        _checked(np.empty(frame.shape))
    names, cupy = frame.columns.tolist(), import_cupy()
    dtypes = [float_type(dtype) for dtype in frame.dtypes if dtype.kind in "biuf"]
    matrix, columns = cupy.zeros(frame.shape, np.result_type(np.float32, *set(dtypes))), {}
    for feature, name in enumerate(names):
        series = frame[name]
        if series.dtype.kind in "biuf":
            values = series.astype(matrix.dtype).to_cupy(na_value=np.nan)
            matrix[:, feature] = values
            if series.dtype.kind == "f" or not (abs(values) >= EXACT_INTEGERS).any():
                continue
        chunks = sys.modules["pyarrow"].chunked_array([series.to_arrow()])
        columns[feature] = from_series(nw.from_native(chunks, series_only=True))._replace(name=name)
    return Table(frame.shape, names, matrix, columns)


def _read_frame(frame: Any) -> Table:
    if 0 in frame.shape:
        _checked(np.empty(frame.shape))
    names = frame.columns
    # The library's own dtypes are far quicker to list than Narwhals's.
    dtypes = getattr(frame.to_native(), "dtypes", None)
    dtypes = frame.schema.values() if dtypes is None else dtypes
    # Polars's are slow to hash, and those of numbers have no parameters.
    if len(set(map(type, dtypes) if frame.implementation.is_polars() else dtypes)) == 1:
        dtype = frame.get_column(names[0]).dtype
        kinds = "f" if dtype.is_float() else "iub"  # a missing value turns integers into floats
        if dtype.is_float() or dtype in _INTEGERS:
            matrix = frame.to_numpy()
            if matrix.dtype.kind in kinds:
                return Table(frame.shape, names, matrix)
    return Table(frame.shape, names, columns=dict(enumerate(columns_of(frame))))


def _read_array(data: Any) -> Table:
    if isinstance(data, np.ma.MaskedArray):
        values, missing = _checked(data.data, dtype=None), np.ma.getmaskarray(data)
        columns = {j: from_array(j, values[:, j], missing[:, j]) for j in range(data.shape[1])}
        return Table(data.shape, columns=columns)
    array = _checked(data, dtype=None)
    if isinstance(data, list | tuple):  # NumPy makes one type of mixed ones, and may round
        rounded = array.dtype.kind == "f" and (abs(array) >= EXACT_INTEGERS).any()
        array = np.array(data, object) if rounded or array.dtype.kind in "US" else array
    if array.dtype.kind in "fiub":
        return Table(array.shape, matrix=array)
    return Table(
        array.shape, columns={j: from_array(j, values) for j, values in enumerate(array.T)}
    )
