"""Conditions on columns, in the terms of the user's table."""

import math
from typing import Any, NamedTuple

import numpy as np

from gputrees.data.schema import Schema

_MOST_LISTED = 8  # categories


class Condition(NamedTuple):
    """The values of one column that pass: `low < value <= high` or `categories`, and `missing`."""

    feature: int
    missing: bool
    low: float | None = None
    high: float = math.inf
    categories: int | None = None  # bit `i` is on if category `i` passes

    def also(self, other: "Condition") -> "Condition":
        """The values that pass both."""
        low = max((end for end in (self.low, other.low) if end is not None), default=None)
        categories = None if self.categories is None else self.categories & (other.categories or 0)
        missing, high = self.missing and other.missing, min(self.high, other.high)
        return Condition(self.feature, missing, low, high, categories)

    def text(self, name: str, schema: Schema, digits: int | None) -> str:
        """The condition in words. With `digits` of None, thresholds are exact."""
        low, high = self._bounds(schema)
        if self.categories is None:
            passes_all, passes_none = (
                low is None and high == math.inf,
                low is not None and low >= high,
            )
        else:
            count = len(schema.categories[self.feature])
            passes_all, passes_none = self.categories.bit_count() == count > 1, not self.categories
        if passes_none:
            return f"{name} is missing"
        if passes_all:
            return f"{name} is {'anything' if self.missing else 'not missing'}"
        if self.categories is not None:
            text = f"{name} {_membership(schema.categories[self.feature], self.categories)}"
        elif self.feature in schema.booleans:
            text = f"{name} is {'false' if low is None else 'true'}"
        elif low is None:
            text = f"{name} <= {value_text(schema, self.feature, high, digits)}"
        elif high == math.inf:
            text = f"{name} > {value_text(schema, self.feature, low, digits)}"
        elif self.feature in schema.ordered and high == low + 1:
            text = f"{name} = {value_text(schema, self.feature, high)}"
        else:
            ends = [value_text(schema, self.feature, end, digits) for end in (low, high)]
            text = f"{ends[0]} < {name} <= {ends[1]}"
        had_missing = schema.with_missing is None or self.feature in schema.with_missing
        return f"{text} or missing" if self.missing and had_missing else text

    def _bounds(self, schema: Schema) -> tuple[float | None, float]:
        """Of an ordered or a boolean column, as codes; a bound that all codes meet is dropped."""
        if self.feature not in schema.ordered and self.feature not in schema.booleans:
            return self.low, self.high
        last = len(schema.categories.get(self.feature, (False, True))) - 1
        if self.high < 0 or (self.low is not None and self.low >= last):
            return math.inf, math.inf
        low = None if self.low is None or self.low < 0 else math.floor(self.low)
        return low, math.inf if self.high >= last else math.floor(self.high)


def _membership(categories: list[Any], bits: int) -> str:
    """A long list is given by what it lacks, if that is shorter."""
    is_negated = bits.bit_count() > max(len(categories) / 2, _MOST_LISTED)
    if is_negated:
        bits ^= (1 << len(categories)) - 1
    listed: list[Any] = []
    while bits and len(listed) < _MOST_LISTED:
        lowest = bits & -bits
        listed.append(categories[lowest.bit_length() - 1])
        bits ^= lowest
    names = list(map(_label_text, listed))
    if len(names) == 1:
        operator = "is" if isinstance(listed[0], bool) else "="
        return f"{'!=' if is_negated else operator} {names[0]}"
    if bits:
        names.append(f"and {bits.bit_count():,} more")
    return f"{'not in' if is_negated else 'in'} {{{', '.join(names)}}}"


def value_text(schema: Schema, feature: int, value: float, digits: int | None = 6) -> str:
    """An encoded value as the user would write it. Of a threshold, the last value to go left."""
    if math.isnan(value):
        return "missing"
    if feature in schema.booleans:
        return _label_text(value > 0.5)
    if feature in schema.categories:
        last = len(schema.categories[feature]) - 1
        return _label_text(schema.decode(feature, min(max(value, 0), last)))
    decoded = schema.decode(feature, value)
    if isinstance(decoded, float):
        return _number_text(decoded, digits)
    return time_text(schema, feature, decoded) if feature in schema.units else _label_text(decoded)


def time_text(schema: Schema, feature: int, time: Any) -> str:
    """A point in time or a duration of a feature, with no more digits than it needs."""
    if not isinstance(time, np.datetime64):
        return _label_text(time)
    zone = schema.units[feature].partition(" ")[2]
    return f"{np.datetime_as_string(time, 'auto')} {zone}".rstrip()


def _label_text(label: Any) -> str:
    if isinstance(label, bool):
        return str(label).lower()
    if isinstance(label, np.timedelta64) and np.datetime_data(label.dtype)[0] not in "YM":
        in_microseconds = label.astype("m8[us]")
        if in_microseconds == label:  # as 8:30:00
            size = abs(in_microseconds).item()
            text = str(size).rstrip("0") if size.microseconds else str(size)
            return f"-{text}" if label < np.timedelta64(0, "s") else text
    return str(label)


def _number_text(value: float, digits: int | None) -> str:
    if digits is None or digits > 15:
        return repr(float(value)).removesuffix(".0")
    if abs(value) >= 10 ** (digits - 1):  # it may be a date or an ID, in which every digit counts
        return f"{value:.15g}" if abs(value) < 1e14 else _number_text(value, None)
    short = f"{value:.10g}"
    return short if math.isclose(float(short), value, rel_tol=1e-14) else f"{value:.{digits}g}"
