"""How a table's columns become the floats that bins and thresholds refer to."""

from dataclasses import dataclass
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from sklearn.utils import check_array

from gputrees.data.arrays import adopt, device_of, gpu_of, namespace_of, to_host
from gputrees.kernels.layout import Array

MAX_ROWS = 2**30 - 1
_EXACT_INTEGERS = 2**53


@dataclass(frozen=True)
class Table:
    """Checked input. `wide_integers` keeps the 64-bit integer columns that `values` may round."""

    values: Array
    wide_integers: dict[int, Array]
    times: Array = None  # the input itself, if it is dates or durations


def read_table(data: Any) -> Table:
    data = adopt(data)
    if gpu_of(data) is not None:
        values = _checked_on_device(data)
    elif type(data) is np.ndarray and data.dtype.kind in "fiub" and data.ndim == 2 and data.size:
        values = data
    else:
        values = _checked_on_host(data)
    if len(values) > MAX_ROWS:
        raise ValueError(f"X has {len(values):,} rows; the limit is {MAX_ROWS:,}.")
    if values.dtype.kind in "mM":
        return _read_times(values)
    with device_of(values):
        floats = _as_floats(values)
        if floats.dtype == np.float32 or (values is data and values.dtype.kind == "f"):
            return Table(floats, {})
        columns = _columns_past_float64(floats)
    if values.dtype.kind in "iu" or not columns:
        return Table(floats, {column: values[:, column] for column in columns})
    return Table(floats, _integer_columns(data, columns))


def _columns_past_float64(floats: Array) -> list[int]:
    large = ((floats >= _EXACT_INTEGERS) | (floats <= -_EXACT_INTEGERS)).any(axis=0)
    return np.flatnonzero(to_host(large)).tolist()


def _integer_columns(data: Any, columns: list[int]) -> dict[int, Array]:
    """Those of `columns` that hold integers, in a frame or in rows of mixed types."""
    frame = nw.from_native(data, eager_only=True, pass_through=True)
    if frame is not data:
        series = {column: frame[:, column] for column in columns}
        return {j: s.fill_null(0).to_numpy() for j, s in series.items() if s.dtype.is_integer()}
    cells = np.asarray(data, object)
    arrays = {column: np.array(cells[:, column].tolist()) for column in columns}
    return {column: array for column, array in arrays.items() if array.dtype.kind in "iu"}


def _checked_on_host(data: Any) -> Array:
    if isinstance(data, np.ma.MaskedArray):
        data = np.ma.filled(data.astype(np.float64), np.nan)
    try:
        return check_array(data, ensure_all_finite=False, input_name="X")
    except (TypeError, ValueError) as error:
        frame = nw.from_native(data, eager_only=True, pass_through=True)
        for name, dtype in () if frame is data else frame.schema.items():
            if not (dtype.is_numeric() or dtype == nw.Boolean):
                message = f"Column {name!r} has dtype {dtype}. Encode it as numbers."
                raise ValueError(message) from error
        raise


def _checked_on_device(data: Array) -> Array:
    if data.ndim != 2 or data.size == 0:
        raise ValueError(f"X must be a 2-D array with rows and columns; its shape is {data.shape}.")
    if data.dtype.kind not in "fiub":
        raise ValueError(f"X must hold real numbers; its dtype is {data.dtype}.")
    return data


def _read_times(times: Array) -> Table:
    ticks = times.view(np.int64)
    floats = np.where(np.isnat(times), np.nan, ticks)
    return Table(floats, {j: ticks[:, j] for j in _columns_past_float64(floats)}, times)


def _as_floats(values: Array) -> Array:
    """float32 where that holds every value of the dtype, and float64 otherwise."""
    fits_float32 = values.dtype.itemsize <= (4 if values.dtype.kind == "f" else 2)
    return values.astype(np.float32 if fits_float32 else np.float64, copy=False)


@dataclass(frozen=True)
class Schema:
    origins: dict[int, int]  # taken off integer columns that float64 would round: IDs, timestamps
    time_dtype: str | None  # of a table of dates or durations; it names their unit

    @classmethod
    def of(cls, table: Table) -> "Schema":
        origins = {}
        with device_of(table.values):
            xp = namespace_of(table.values)
            for column, integers in table.wide_integers.items():
                distinct = xp.unique(integers[~xp.isnan(table.values[:, column])])
                median = int(distinct[len(distinct) // 2])
                plain, shifted = (len(xp.unique(_minus(distinct, by))) for by in (0, median))
                if shifted > plain:
                    origins[column] = median
        return cls(origins, None if table.times is None else table.times.dtype.name)

    def values_of(self, table: Table) -> Array:
        if self.time_dtype or table.times is not None:
            table = self._in_fitted_unit(table)
        if not self.origins:
            return table.values
        with device_of(table.values):
            xp, values = namespace_of(table.values), table.values.astype(np.float64)
            for column, origin in self.origins.items():
                shifted = _minus(table.wide_integers.get(column, values[:, column]), origin)
                values[:, column] = xp.where(xp.isnan(values[:, column]), np.nan, shifted)
        return values

    def _in_fitted_unit(self, table: Table) -> Table:
        given = table.values if table.times is None else table.times
        if self.time_dtype is None or given.dtype.kind != np.dtype(self.time_dtype).kind:
            fitted = self.time_dtype or "numbers"
            raise ValueError(f"X holds {given.dtype}, but the model was fitted on {fitted}.")
        return (
            table if given.dtype == self.time_dtype else _read_times(given.astype(self.time_dtype))
        )


def _minus(numbers: Array, origin: int) -> Array:
    """As float64. Integers are subtracted in halves of 32 bits, which cannot overflow or round."""
    high, low = numbers, 0.0
    if numbers.dtype.kind != "f":
        high, low = (numbers >> 32) * 2.0**32, (numbers & 0xFFFFFFFF).astype(np.float64)
    return (high - (origin >> 32) * 2.0**32) + (low - origin % 2**32)
