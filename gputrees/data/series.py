"""Reading the columns of data frames.

Narwhals reads any kind, but takes tens of microseconds a column. The commonest kinds of pandas and
Polars are therefore read by those libraries' own methods.
"""

import sys
from collections.abc import Iterator
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from gputrees.data.arrays import library_of
from gputrees.data.columns import Column, from_array, from_objects, plain_label, with_labels
from gputrees.kernels.layout.arrays import Array, Int64Array

_NUMBERS = {"bool", "boolean", "float32", "float64"} | {
    f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
}
_FEW_TEXTS = 1000  # that Python reads in less time than one more call of a library takes


def columns_of(frame: Any) -> Iterator[Column]:
    """The columns of a Narwhals frame."""
    if frame.implementation.is_pandas():
        return (_from_pandas(name, series) for name, series in frame.to_native().items())
    if frame.implementation.is_polars():
        return map(_from_polars, frame.to_native().get_columns())
    return map(from_series, frame.iter_columns())


def _from_pandas(name: Any, series: Any) -> Column:
    dtype, pandas = series.dtype, sys.modules["pandas"]
    if isinstance(dtype, np.dtype) and dtype.char in "?bBhHiIlLqQfd":
        return from_array(name, series.values)
    if isinstance(dtype, pandas.CategoricalDtype):
        indices, used = _renumbered(series.array.codes)
        labels = dtype.categories.array
        if len(labels) > _FEW_TEXTS:
            labels = labels.take(used).to_numpy(object)
        else:
            labels = labels.to_numpy(object)[used]
        if isinstance(dtype.categories.dtype, pandas.StringDtype):  # whose labels are plain already
            return Column(name, indices, labels=labels.tolist(), categorical_series=series)
        return with_labels(name, indices, labels.tolist())._replace(categorical_series=series)
    if isinstance(dtype, pandas.StringDtype):
        indices, labels = series.array.factorize()
        return with_labels(name, indices, labels.to_numpy(object).tolist())
    return from_series(nw.from_native(series, series_only=True))


def _from_polars(series: Any) -> Column:
    name, kind = series.name, type(series.dtype).__name__.lower()
    if kind in _NUMBERS and (kind.startswith("float") or not series.has_nulls()):
        return Column(name, series.to_numpy())
    if kind in ("categorical", "enum"):
        return _from_codes(series)._replace(categorical_series=series)
    if kind != "string":
        return from_series(nw.from_native(series, series_only=True))
    if len(series) <= _FEW_TEXTS:
        return from_objects(name, series.to_list())
    return _from_codes(series.cast(sys.modules["polars"].Enum(series.unique().drop_nulls())))


def _from_codes(series: Any) -> Column:
    """Polars may share its codes among many columns, so take each label from a row that has it."""
    codes = series.to_physical().to_numpy()
    if codes.dtype.kind == "f":  # with NaN where it is missing
        codes = np.where(np.isnan(codes), -1, codes)
    indices, used = _renumbered(codes)
    rows = np.empty(len(used) + 1, np.uint32)
    rows[indices] = np.arange(len(indices))
    return Column(series.name, indices, labels=series[rows[:-1]].to_list())


def _renumbered(codes: Array) -> tuple[Int64Array, Int64Array]:
    """Each code's position among those that occur, and those codes. -1 stays as it is."""
    codes = codes.astype(np.int64)
    is_used = np.zeros(codes.max() + 2, bool)
    is_used[codes] = True
    used = is_used[:-1].nonzero()[0]
    if len(used) == len(is_used) - 1:
        return codes, used
    positions = np.empty(len(is_used), np.int64)
    positions[used], positions[-1] = np.arange(len(used)), -1
    return positions[codes], used


def from_series(series: Any) -> Column:
    """A column from a Narwhals series."""
    name, dtype = series.name, series.dtype
    if dtype.is_float():
        return from_array(name, series.to_numpy())
    if (dtype.is_integer() and dtype not in (nw.Int128, nw.UInt128)) or dtype == nw.Boolean:
        values = series.to_numpy()
        if values.dtype.kind in "biu":
            return Column(name, values)
        filled = series.fill_null(False if dtype == nw.Boolean else 0)
        return Column(name, filled.to_numpy(), series.is_null().to_numpy())
    if dtype in (nw.Date, nw.Datetime, nw.Duration):
        is_utc = getattr(dtype, "time_zone", None) is not None
        if is_utc:
            series = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
        return from_array(name, series.to_numpy()).as_numeric()._replace(is_utc=is_utc)
    if dtype in (nw.Categorical, nw.Enum):
        column = with_labels(name, *_factorize(series))
        return column._replace(categorical_series=series.to_native())
    if dtype == nw.String or (dtype == nw.Unknown and series.implementation.is_pandas()):
        return with_labels(name, *_factorize(series))
    return from_objects(name, series.to_list())


def _factorize(series: Any) -> tuple[Array, list[Any]]:
    """Each row's position among the values that occur, and those values.

    Narwhals has no such method, and pandas and Arrow have fast ones of their own.
    """
    native = series.to_native()
    if series.implementation.is_pandas():
        indices, labels = native.factorize()
        return indices, labels.tolist()
    if series.implementation.is_pyarrow():
        # Each chunk may have a dictionary of its own, with nulls in it.
        decoded = native.cast(getattr(native.type, "value_type", native.type))
        encoded = decoded.combine_chunks().dictionary_encode()
        indices = encoded.indices.cast("int64").fill_null(-1).to_numpy()
        return indices, encoded.dictionary.to_pylist()
    labels = series.unique().drop_nulls().to_list()
    indices = series.replace_strict(labels, range(len(labels)), default=-1, return_dtype=nw.Int64)
    return indices.to_numpy(), labels


def declared_orders(column: Column) -> list[list[Any]]:
    """The categories of an ordered dtype, in their order; for Arrow, those of each chunk."""
    native = column.categorical_series
    if native is None:
        return []
    dtype: Any = getattr(native, "dtype", None)
    if hasattr(dtype, "pyarrow_dtype"):  # pandas, backed by Arrow
        native = native.array.__arrow_array__()
    if hasattr(native, "chunks"):
        orders = [chunk.dictionary.to_pylist() for chunk in native.chunks if native.type.ordered]
    elif library_of(native) == "pandas":
        orders = [dtype.categories.tolist()] if dtype.ordered else []
    else:
        dtype = nw.from_native(native, series_only=True).dtype
        orders = [dtype.categories] if dtype == nw.Enum else []
    return [[label for label in map(plain_label, order) if label is not None] for order in orders]
