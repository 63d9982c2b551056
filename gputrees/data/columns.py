"""One column of any table, on the host: numbers, times, or indices into its distinct labels."""

import datetime
from decimal import Decimal
from numbers import Real
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np

from gputrees.kernels.layout.arrays import Array

_NUMBERS = (Real, Decimal, np.bool_)
_TEXT = (str, bytes)


class Column(NamedTuple):
    name: Any  # or its position
    values: Array
    missing: Array = None  # gaps that the values themselves do not show
    labels: list[Any] | None = None  # `values` index them; -1, or a label of None, is missing
    is_category: bool = False  # by its dtype
    is_utc: bool = False  # times that had a time zone

    def fault(self, problem: str) -> str:
        return f"Column {self.name!r} {problem}"

    def kinds(self) -> set[str]:
        return {kind_of(label) for label in self.labels or () if label is not None}

    def is_empty(self) -> bool:
        if self.labels is not None:
            return not self.kinds()
        return bool(self.missing_mask().all())

    def missing_mask(self) -> Array:
        shown = np.isnan(self.values) if self.values.dtype.kind in "fmM" else False
        hidden = False if self.missing is None else self.missing
        return np.zeros(len(self.values), bool) | shown | hidden

    def as_categorical(self) -> "Column":
        if self.labels is not None:
            return self
        distinct, indices = np.unique_inverse(self.values)
        if self.missing is not None:
            indices[self.missing] = -1
        return _with_labels(self.name, indices, distinct)

    def as_numeric(self) -> "Column":
        """As numbers or as times."""
        if self.labels is None:
            return self
        kinds, present = self.kinds(), [label for label in self.labels if label is not None]
        if "text" in kinds:
            example = next(label for label in present if isinstance(label, _TEXT))
            raise ValueError(
                self.fault(f"holds text, such as {example!r}, but is not categorical.")
            )
        if len(kinds) > 1:
            raise ValueError(self.fault(f"mixes {' and '.join(sorted(kinds))}."))
        if kinds - {"numbers", "dates", "dates with a time zone", "durations"}:
            raise TypeError(_unreadable(self.name, present[0]))
        is_utc = kinds == {"dates with a time zone"}
        if is_utc:
            present = [label.moment for label in present]
        distinct = np.array(present or [np.nan])
        if kinds == {"numbers"} and distinct.dtype.kind not in "biuf":
            distinct = distinct.astype(np.float64)
        is_label = np.array([*(label is not None for label in self.labels), False])
        values = distinct[np.maximum(np.cumsum(is_label) - 1, 0)[self.values]]
        return Column(self.name, values, ~is_label[self.values], is_utc=is_utc)


class _Instant(NamedTuple):
    """A time that had a time zone, in UTC."""

    moment: np.datetime64

    def __str__(self) -> str:
        return f"{self.moment} UTC"


class OtherCategory(NamedTuple):
    """As a column's last category, it takes the values that would otherwise count as missing."""

    def __str__(self) -> str:
        return "any other"


def kind_of(label: Any) -> str:
    for kind, types in (
        ("text", _TEXT),
        ("durations", np.timedelta64),
        ("numbers", _NUMBERS),
        ("dates", np.datetime64),
        ("dates with a time zone", _Instant),
    ):
        if isinstance(label, types):
            return kind
    return type(label).__name__


def from_array(name: Any, cells: Array, missing: Array = None) -> Column:
    if cells.dtype.kind in "biufmM":
        return Column(name, cells.astype(cells.dtype.newbyteorder("="), copy=False), missing)
    if missing is not None:
        cells = np.where(missing, np.array(None), cells)
    if cells.dtype.kind == "c":
        raise ValueError(f"Complex data not supported, in column {name!r}.")
    return from_objects(name, cells.tolist())


def from_objects(name: Any, cells: list[Any]) -> Column:
    try:
        places = {label: place for place, label in enumerate(dict.fromkeys(cells))}
    except TypeError:
        unhashable = next(
            cell for cell in cells if not isinstance(cell, (*_TEXT, *_NUMBERS, type(None)))
        )
        raise TypeError(_unreadable(name, unhashable)) from None
    return _with_labels(name, np.fromiter(map(places.get, cells), np.intp, len(cells)), places)


def from_series(series: Any) -> Column:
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
    if dtype in (nw.String, nw.Categorical, nw.Enum):
        return _with_labels(name, *_factorize(series))._replace(is_category=dtype != nw.String)
    return from_objects(name, series.to_list())


def _factorize(series: Any) -> tuple[Array, Any]:
    """Narwhals has no such method, and pandas and Arrow have fast ones of their own."""
    if series.implementation.is_pandas():
        indices, labels = series.to_native().factorize()
        return indices, labels.tolist()
    if series.implementation.is_pyarrow():
        native = series.to_native()  # its chunks may each have their own dictionary, with nulls
        encoded = (
            native.cast(getattr(native.type, "value_type", native.type))
            .combine_chunks()
            .dictionary_encode()
        )
        return encoded.indices.cast("int64").fill_null(
            -1
        ).to_numpy(), encoded.dictionary.to_pylist()
    if series.implementation.is_polars() and series.dtype == nw.Enum:
        codes = series.to_native().to_physical().cast(int).fill_null(-1).to_numpy()
        is_used = np.bincount(codes + 1, minlength=2)[1:] > 0
        labels = series.to_native().dtype.categories.gather(np.flatnonzero(is_used))
        return np.append(is_used.cumsum() - 1, -1)[codes], labels.to_list()
    labels = series.unique().drop_nulls().to_list()
    indices = series.replace_strict(labels, range(len(labels)), default=-1, return_dtype=nw.Int64)
    return indices.to_numpy(), labels


def _with_labels(name: Any, indices: Array, labels: Any) -> Column:
    if len(labels) and isinstance(example := next(iter(labels)), dict | list):
        raise TypeError(_unreadable(name, example))
    return Column(
        name, indices, labels=[label if type(label) is str else _plain(label) for label in labels]
    )


def _plain(label: Any) -> Any:
    """One form for each value, whichever library it came from; None if it is missing."""
    if label is None or type(label).__name__ in ("NAType", "MaskedConstant") or label != label:
        return None
    if isinstance(label, datetime.date | datetime.timedelta):
        if getattr(label, "tzinfo", None) is not None:
            return _Instant(_plain(label.astimezone(datetime.UTC).replace(tzinfo=None)))  # type: ignore[union-attr]
        if hasattr(label, "to_numpy"):  # pandas has nanoseconds
            return label.to_numpy()
        return np.datetime64(label) if isinstance(label, datetime.date) else np.timedelta64(label)
    if isinstance(label, np.generic) and label.dtype.kind not in "mM":
        return label.item()
    return label


def _unreadable(name: Any, cell: Any) -> str:
    return (
        f"Column {name!r} holds a {type(cell).__name__}, and an argument must be a string, "
        "a number, a date or a duration."
    )
