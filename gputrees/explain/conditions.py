"""Conditions on columns, in the terms of the user's table."""

import math
from typing import Any, NamedTuple

import numpy as np

from gputrees.data.schema import Schema
from gputrees.kernels.layout.arrays import Array

_MOST_CATEGORIES = 8


class Condition(NamedTuple):
    """The values of one column that pass: `low < value <= high`, or `categories`, or missing
    ones.
    """

    feature: int
    missing: bool
    low: float | None = None
    high: float = math.inf
    categories: Array = None  # a mask

    def also(self, other: "Condition") -> "Condition":
        low = max((own.low for own in (self, other) if own.low is not None), default=None)
        categories = None if self.categories is None else self.categories & other.categories
        return Condition(
            self.feature,
            self.missing and other.missing,
            low,
            min(self.high, other.high),
            categories,
        )

    def text(self, name: str, schema: Schema, digits: int | None) -> str:
        """With `digits` of None, thresholds are exact."""
        if self.categories is None:
            passes_all = self.low is None and self.high == math.inf
            passes_none = self.low is not None and self.low >= self.high
        else:
            passes_all = self.categories.all() and len(self.categories) > 1
            passes_none = not self.categories.any()
        if passes_none:
            return f"{name} is missing"
        if passes_all:
            return f"{name} is {'anything' if self.missing else 'not missing'}"
        if self.categories is not None:
            feature_flags = (
                f"{name} {_membership(schema.categories[self.feature], self.categories)}"
            )
        else:
            low, high = (
                number_text(schema, self.feature, end or 0.0, digits)
                for end in (self.low, self.high)
            )
            feature_flags = f"{name} > {low}" if self.high == math.inf else f"{name} <= {high}"
            feature_flags = (
                f"{low} < {feature_flags}"
                if self.low is not None and self.high < math.inf
                else feature_flags
            )
        return feature_flags + " or missing" * self.missing


def _membership(categories: list[Any], mask: Array) -> str:
    is_negated = 2 * mask.sum() > len(mask) and mask.sum() > _MOST_CATEGORIES
    members = np.flatnonzero(mask != is_negated)
    listed = [str(categories[member]) for member in members[:_MOST_CATEGORIES]]
    if len(members) == 1:
        return f"{'!=' if is_negated else '='} {listed[0]}"
    if len(members) > _MOST_CATEGORIES:
        listed.append(f"and {len(members) - _MOST_CATEGORIES:,} more")
    return f"{'not ' * int(is_negated)}in {{{', '.join(listed)}}}"


def number_text(schema: Schema, feature: int, value: float, digits: int | None) -> str:
    if feature in schema.ordered and math.isfinite(value):
        return str(schema.decode(feature, value))
    origin, unit = schema.origins.get(feature), schema.units.get(feature)
    if (origin is None and unit is None) or not math.isfinite(value):
        is_long = digits is None or abs(value) >= 10 ** (digits - 1)  # it may be a date or an ID
        if is_long:
            return repr(float(value)).removesuffix(".0")
        is_decimal = math.isclose(float(short := f"{value:.10g}"), value, rel_tol=1e-14)
        return short if is_decimal else f"{value:.{digits}g}"
    whole = math.floor(value) + (origin or 0)
    if unit is None:
        return str(whole)
    dtype, _, zone = unit.partition(" ")
    time = np.array(whole).view(dtype)
    return (
        f"{np.datetime_as_string(time, 'auto') if time.dtype.kind == 'M' else time} {zone}".rstrip()
    )


def cell_text(schema: Schema, feature: int, value: float) -> str:
    if math.isnan(value):
        return "missing"
    if feature in schema.categories:
        return str(schema.categories[feature][int(value)])
    return number_text(schema, feature, value, 6)
