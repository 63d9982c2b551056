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


def read_table(data: Any) -> Table:
    data = adopt(data)
    if gpu_of(data) is not None:
        values = _checked_on_device(data)
    elif type(data) is np.ndarray and data.dtype.kind in "fiub" and data.ndim == 2 and data.size:
        values = data
    elif isinstance(data, np.ma.MaskedArray):
        values = check_array(np.ma.filled(data.astype(np.float64), np.nan), ensure_all_finite=False)
    else:
        values = check_array(data, ensure_all_finite=False, input_name="X")
    if len(values) > MAX_ROWS:
        raise ValueError(f"X has {len(values):,} rows; the limit is {MAX_ROWS:,}.")
    with device_of(values):
        if values.dtype.kind in "mM":
            return _read_times(values)
        floats = _as_floats(values)
        if floats.dtype == np.float32 or (values is data and values.dtype.kind == "f"):
            return Table(floats, {})
        xp = namespace_of(floats)
        large = ((floats >= _EXACT_INTEGERS) | (floats <= -_EXACT_INTEGERS)).any(axis=0)
        columns = to_host(xp.flatnonzero(large)).tolist()
    if values.dtype.kind in "iu":
        return Table(floats, {column: values[:, column] for column in columns})
    frame = nw.from_native(data, eager_only=True, pass_through=True)
    if frame is data:
        return Table(floats, {})
    series = {column: frame[:, column] for column in columns}
    return Table(
        floats, {j: s.fill_null(0).to_numpy() for j, s in series.items() if s.dtype.is_integer()}
    )


def _checked_on_device(data: Array) -> Array:
    if data.ndim != 2 or data.size == 0:
        raise ValueError(f"X must be a 2-D array with rows and columns; its shape is {data.shape}.")
    if data.dtype.kind not in "fiub":
        raise ValueError(f"X must hold real numbers; its dtype is {data.dtype}.")
    return data


def _read_times(times: Array) -> Table:
    ticks = times.view(np.int64)
    floats = np.where(np.isnat(times), np.nan, ticks)
    large = (np.abs(floats) >= _EXACT_INTEGERS).any(axis=0)
    return Table(floats, {column: ticks[:, column] for column in np.flatnonzero(large).tolist()})


def _as_floats(values: Array) -> Array:
    """float32 where that holds every value of the dtype, and float64 otherwise."""
    fits_float32 = values.dtype.itemsize <= (4 if values.dtype.kind == "f" else 2)
    return values.astype(np.float32 if fits_float32 else np.float64, copy=False)


@dataclass(frozen=True)
class Schema:
    """`origins` is taken off the integer columns that float64 would round: IDs, timestamps."""

    origins: dict[int, int]

    @classmethod
    def of(cls, table: Table) -> "Schema":
        origins = {}
        with device_of(table.values):
            xp = namespace_of(table.values)
            for column, integers in table.wide_integers.items():
                present = xp.sort(integers[~xp.isnan(table.values[:, column])])
                origins[column] = int(present[len(present) // 2])  # a sentinel cannot drag it away
        return cls(origins)

    def values_of(self, table: Table) -> Array:
        if not self.origins:
            return table.values
        with device_of(table.values):
            xp, values = namespace_of(table.values), table.values.astype(np.float64)
            for column, origin in self.origins.items():
                # In halves of 32 bits, which neither overflow nor round.
                floats = values[:, column]
                high, low = floats, 0.0
                if column in table.wide_integers:
                    integers = table.wide_integers[column]
                    high = xp.where(xp.isnan(floats), np.nan, (integers >> 32) * 2.0**32)
                    low = (integers & 0xFFFFFFFF).astype(np.float64)
                values[:, column] = (high - (origin >> 32) * 2.0**32) + (low - origin % 2**32)
        return values
