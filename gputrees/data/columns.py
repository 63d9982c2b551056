"""One column of any table, on the host: numbers, times, or indices into its distinct labels."""

import datetime
from collections.abc import Collection
from decimal import Decimal
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from gputrees.kernels.layout.arrays import Array, BoolArray

EXACT_INTEGERS = 2**53  # float64 holds every integer up to this

_NUMBERS = (Real, Decimal, np.bool_)
_TEXT = (str, bytes)


class Column(NamedTuple):
    """Its `values` are numbers or times or, if it has `labels`, positions among those."""

    name: Any  # or its position
    values: Array  # of objects, for numbers that no dtype holds exactly
    missing: BoolArray | None = None  # where the values themselves do not show it
    labels: list[Any] | None = None  # a position of -1, or a label of None, is missing
    categorical_series: Any = None  # as its library has it, if its dtype is categorical
    is_utc: bool = False  # times that had a time zone

    def message(self, problem: str) -> str:
        """The text of an error or a warning about this column."""
        return f"Column {self.name!r} {problem}"

    def kinds(self) -> set[str]:
        """The `kind_of` each label."""
        return {kind_of(label) for label in self.labels or () if label is not None}

    def is_empty(self) -> bool:
        """Whether every value is missing."""
        if self.labels is not None:
            return not self.kinds()
        return bool(self.missing_mask().all())

    def missing_mask(self) -> BoolArray:
        """Which rows have no value."""
        if self.labels is not None:
            return np.array([*(label is None for label in self.labels), True])[self.values]
        mask = np.zeros(len(self.values), bool) if self.missing is None else self.missing
        return mask | np.isnan(self.values) if self.values.dtype.kind in "fmM" else mask

    def as_categorical(self) -> "Column":
        """This column with a label for each distinct value."""
        if self.labels is not None:
            return self
        distinct, indices = np.unique_inverse(self.values)
        if self.missing is not None:
            indices[self.missing] = -1
        return with_labels(self.name, indices, distinct)

    def as_numeric(self) -> "Column":
        """As numbers or as times, without labels."""
        if self.labels is None:
            return self
        present = [label for label in self.labels if label is not None]
        kinds = set(map(kind_of, present))
        if "text" in kinds:
            example = next(label for label in present if isinstance(label, _TEXT))
            problem = (
                f"holds text, such as {example!r}, but is not categorical. Convert it to numbers "
                "or times; or, if it holds categories, fit with it among categorical_features."
            )
            raise ValueError(self.message(problem))
        if kinds & {"periods", "times of day"}:
            present = list(map(_as_time, present))
            kinds = set(map(kind_of, present))
        if len(kinds) > 1:
            raise ValueError(self.message(f"mixes {' and '.join(sorted(kinds))}."))
        if kinds - {"numbers", "dates", "dates with a time zone", "durations"}:
            raise TypeError(_unreadable(self.name, present[0]))
        is_utc = kinds == {"dates with a time zone"}
        if is_utc:
            present = [label.moment for label in present]
        distinct = np.array(present or [np.nan])
        if distinct.dtype.kind == "f" and (abs(distinct) >= EXACT_INTEGERS).any():
            distinct = np.array(present, object)  # NumPy may have rounded integers among them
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
    """A plural noun, for messages. Labels of different kinds cannot be compared."""
    for kind, types in (
        ("text", _TEXT),
        ("durations", np.timedelta64),
        ("numbers", _NUMBERS),
        ("dates", np.datetime64),
        ("dates with a time zone", _Instant),
        ("times of day", datetime.time),
    ):
        if isinstance(label, types):
            return kind
    return "periods" if type(label).__name__ == "Period" else type(label).__name__


def _as_time(label: Any) -> Any:
    """A period as its start, and a time of day as the time since midnight."""
    if isinstance(label, datetime.time):
        moment = datetime.datetime.combine(datetime.date(2000, 1, 1), label, tzinfo=None)
        since_midnight = moment - datetime.datetime(2000, 1, 1)
        in_utc = since_midnight - (label.utcoffset() or datetime.timedelta())
        return np.timedelta64(in_utc % datetime.timedelta(days=1))
    return label.start_time.to_numpy() if kind_of(label) == "periods" else label


def from_array(name: Any, values: Array, missing: BoolArray | None = None) -> Column:
    """A column from a 1-D NumPy array of any dtype."""
    if values.dtype.kind in "biufmM":
        return Column(name, values.astype(values.dtype.newbyteorder("="), copy=False), missing)
    if missing is not None:
        values = np.where(missing, np.array(None), values)
    if values.dtype.kind == "c":
        raise ValueError(f"Complex data not supported, in column {name!r}.")
    return from_objects(name, values.tolist())


def from_objects(name: Any, values: list[Any]) -> Column:
    """A column from Python's own values, which become labels."""
    try:
        positions = {label: position for position, label in enumerate(dict.fromkeys(values))}
    except TypeError:
        unhashable = next(
            value for value in values if not isinstance(value, (*_TEXT, *_NUMBERS, type(None)))
        )
        raise TypeError(_unreadable(name, unhashable)) from None
    indices = np.fromiter(map(positions.get, values), np.intp, len(values))
    return with_labels(name, indices, positions)


def with_labels(name: Any, indices: Array, labels: Collection[Any]) -> Column:
    """A column from each row's position among the labels, which become plain values."""
    if len(labels) and isinstance(example := next(iter(labels)), dict | list):
        raise TypeError(_unreadable(name, example))
    return Column(
        name,
        indices,
        labels=[label if type(label) is str else plain_label(label) for label in labels],
    )


def plain_label(label: Any) -> Any:
    """One form for each value, whichever library it came from; None if it is missing."""
    if label is None or type(label).__name__ in ("NAType", "MaskedConstant") or label != label:
        return None
    if isinstance(label, datetime.datetime) and label.tzinfo is not None:
        return _Instant(plain_label(label.astimezone(datetime.UTC).replace(tzinfo=None)))
    if isinstance(label, datetime.date | datetime.timedelta):
        if hasattr(label, "to_numpy"):  # pandas has nanoseconds
            return label.to_numpy()
        return np.datetime64(label) if isinstance(label, datetime.date) else np.timedelta64(label)
    if isinstance(label, np.generic) and label.dtype.kind not in "mM":
        return label.item()
    return label


def _unreadable(name: Any, value: Any) -> str:
    return (
        f"Column {name!r} holds a {type(value).__name__}. Each value of the X argument must be a "
        "string, a number, a date or a duration."
    )
