"""How a table's columns become the floats that bins and thresholds refer to."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from gputrees.data import chunked, precision
from gputrees.data.arrays import cast, device_of, float_type, to_device_of, to_host
from gputrees.data.categories import (
    MAX_TRUSTED_ORDER,
    CategoryEncoder,
    common_order,
    is_order_arbitrary,
    seen_categories,
    sorted_categories,
)
from gputrees.data.chunked import LazyMatrix
from gputrees.data.columns import EXACT_INTEGERS, Column, from_objects
from gputrees.data.precision import CloseValues
from gputrees.data.series import declared_orders
from gputrees.data.tables import Table
from gputrees.kernels.layout.arrays import Array, BoolArray, Float64Array, Int64Array, ValueArray

_UTC = " UTC"
_MOST_EXAMINED_VALUES = 1 << 24  # for missing ones; a pass over more is not worth the wording


@dataclass
class Schema:
    """Each part is keyed by feature. A feature that is in none of them holds plain numbers."""

    # A value becomes its position in the list, which is sorted unless the feature is `ordered`.
    categories: dict[int, list[Any]] = field(default_factory=dict)
    units: dict[int, str] = field(default_factory=dict)  # the dtype of times, which become ticks
    origins: dict[int, int] = field(default_factory=dict)  # see `precision`
    close_values: dict[int, list[Any]] = field(default_factory=dict)  # likewise
    ordered: set[int] = field(default_factory=set)  # trees split their codes as numbers
    # Only for the wording of conditions. `with_missing` is None if the table was not examined.
    booleans: set[int] = field(default_factory=set, compare=False)
    with_missing: set[int] | None = field(default=None, compare=False)

    @classmethod
    def of(cls, table: Table, is_categorical: BoolArray, counted: BoolArray | None) -> "Schema":
        """Learn a table's schema. Only the `counted` rows, if given, supply categories."""
        schema = cls(booleans=_booleans(table, is_categorical), with_missing=_with_missing(table))
        if sparse.issparse(table.matrix):
            _refuse_sparse_categories(bool(is_categorical.any()))
            return schema
        for feature in np.flatnonzero(is_categorical).tolist():
            column = table.column(feature).as_categorical()
            if order := common_order(declared_orders(column)):
                schema.ordered.add(feature)
            schema.categories[feature] = order or sorted_categories(
                column.name, seen_categories(column, counted)
            )
        for feature, column in numeric_columns(table, is_categorical).items():
            if column.values.dtype.kind in "mM":
                schema.units[feature] = _unit_of(column)
            if precision.may_round(column):
                schema.keep_apart(feature, precision.distinct_values(column))
        return schema

    @classmethod
    def merged(cls, parts: Sequence["Schema"], names: Sequence[Any]) -> "Schema":
        """The categories and units of a table, from the schemas of its partitions."""
        schema = cls(units={key: unit for part in parts for key, unit in part.units.items()})
        for feature in parts[0].categories:
            lists = [part.categories[feature] for part in parts]
            is_ordered = all(
                feature in part.ordered or not part.categories[feature] for part in parts
            )
            if order := common_order(lists) if is_ordered else None:
                schema.ordered.add(feature)
            schema.categories[feature] = order or sorted_categories(
                names[feature], set().union(*lists)
            )
        return schema

    def keep_apart(self, feature: int, distinct: Array) -> None:
        """Make sure that each of a feature's distinct values is encoded as a float of its own."""
        if origin := precision.find_origin(distinct):
            self.origins[feature] = origin
        if close_values := precision.find_close_values(distinct, origin):
            self.close_values[feature] = close_values

    def without_arbitrary_orders(
        self,
        values: Array,
        targets: Float64Array,
        n_classes: Sequence[int],
        counted: BoolArray | None,
        kept: Collection[int],
        weights: Float64Array | None = None,
    ) -> "Schema":
        """This schema without the orders that the targets ignore; itself if they ignore none.

        `values` are those that this schema gave. The `kept` features stay ordered in any case.
        `weights` are as for `is_order_arbitrary`.
        """
        unordered = {}
        for feature in sorted(self.ordered.difference(kept)):
            if len(categories := self.categories[feature]) > MAX_TRUSTED_ORDER:
                with device_of(values):
                    column = to_host(values[:, feature])
                rows = ~np.isnan(column) if counted is None else ~np.isnan(column) & counted
                codes = column[rows].astype(np.int64)
                of_rows = None if weights is None else weights[rows]
                if is_order_arbitrary(codes, to_host(targets)[rows], n_classes, of_rows):
                    seen = {categories[code] for code in np.unique(codes).tolist()}
                    unordered[feature] = sorted_categories(feature, seen)
        if not unordered:
            return self
        return replace(
            self, categories=self.categories | unordered, ordered=self.ordered - unordered.keys()
        )

    def subset(self, features: Sequence[int]) -> "Schema":
        """The schema of a table with only these columns, in this order."""

        def renumbered(part: dict[int, Any]) -> dict[int, Any]:
            return {new: part[old] for new, old in enumerate(features) if old in part}

        def among(members: set[int]) -> set[int]:
            return {new for new, old in enumerate(features) if old in members}

        return Schema(
            categories=renumbered(self.categories),
            units=renumbered(self.units),
            origins=renumbered(self.origins),
            close_values=renumbered(self.close_values),
            ordered=among(self.ordered),
            booleans=among(self.booleans),
            with_missing=None if self.with_missing is None else among(self.with_missing),
        )

    def __getstate__(self) -> dict[str, Any]:
        return {part.name: getattr(self, part.name) for part in fields(self)}

    @cached_property
    def converted(self) -> set[int]:
        """The features that are not plain numbers."""
        return {*self.categories, *self.units, *self.origins, *self.close_values}

    def n_categories(self, n_features: int) -> Int64Array:
        """For each feature; 0 for those that trees split as numbers, the ordered ones included."""
        counts = np.zeros(n_features, np.int64)
        for feature in self.categories.keys() - self.ordered:
            counts[feature] = len(self.categories[feature])
        return counts

    def values_of(self, table: Table, lazily: bool = False) -> Array:
        """float32 where that rounds nothing, else float64; sparse or on a GPU if the table is.

        With `lazily`, a large host table that needs converting comes back as a `LazyMatrix`.
        """
        lazily = lazily and math.prod(table.shape) >= chunked.LEAST_VALUES
        matrix = table.matrix
        if matrix is None:
            encoded = {j: self.encode(j, column) for j, column in table.columns.items()}
            dtype = np.result_type(*{column.dtype for column in encoded.values()})
            if lazily:
                return LazyMatrix(table.shape, dtype, None, encoded)
            return np.array(list(encoded.values()), dtype).T
        features = self.converted.union(table.columns)
        if features and sparse.issparse(matrix):
            _refuse_sparse_categories(bool(self.categories))
            raise ValueError("X is sparse, but the model was fitted on times or huge integers.")
        dtype = np.dtype(float) if features else float_type(matrix.dtype)
        if dtype == matrix.dtype and not features:
            return matrix
        encoded = {j: self.encode(j, table.column(j)) for j in sorted(features)}
        if lazily and isinstance(matrix, np.ndarray):
            return LazyMatrix(table.shape, dtype, matrix, encoded)
        with device_of(matrix):
            values = cast(matrix, dtype)
            for feature, column in encoded.items():
                values[:, feature] = to_device_of(column.astype(dtype), values)
        return values

    def values_of_row(self, row: Sequence[Any], names: Sequence[Any]) -> Float64Array:
        """Plain numbers and known categories need no `Column`, which takes microseconds to make."""
        values, converted = [], self.converted
        for feature, given in enumerate(row):
            value = None
            if feature not in converted:
                if type(given) in (float, int, bool):
                    value = given
            elif feature in self.categories and type(given) in (str, int):
                value = self._encoders[feature].codes.get(given)
            if value is None:
                value = self.encode(feature, from_objects(names[feature], [given]))[0]
            values.append(value)
        return np.array([values], float)

    def encode(self, feature: int, column: Column) -> ValueArray:
        """One column as floats, with NaN where it is missing."""
        if feature in self.categories:
            return self._encoders[feature].encode(column.as_categorical())
        column, unit = column.as_numeric(), self.units.get(feature)
        numbers, missing = column.values, column.missing
        if unit or numbers.dtype.kind in "mM":
            if column.is_empty():
                return np.full(len(numbers), np.nan, np.float32)
            numbers, missing = _ticks(column, unit), column.missing_mask()
        if feature in self.origins or feature in self.close_values:
            floats = precision.to_float64(numbers, self.origins.get(feature, 0))
            if feature in self.close_values:
                self._close_values[feature].separate(numbers, floats)
        else:
            floats = numbers.astype(float_type(numbers.dtype), copy=False)
        return floats if missing is None else np.where(missing, np.nan, floats)

    def decode(self, feature: int, value: float) -> Any:
        """The user's value for an encoded one or, for a threshold, the last that goes left.

        A time that had a zone comes back in UTC. NaN and infinities come back as they are.
        """
        if feature not in self.converted or not math.isfinite(value):
            return value
        if feature in self.categories:
            return self.categories[feature][math.floor(value)]
        close_values, unit = self._close_values.get(feature), self.units.get(feature)
        number = close_values.value_at(value) if close_values else None
        if number is None:
            is_integer = unit or feature in self.origins
            number = math.floor(value) + self.origins.get(feature, 0) if is_integer else value
        if not unit:
            return number
        # float64 rounds the first and the last possible times to NaT.
        return np.array(min(max(number, 1 - 2**63), 2**63 - 1)).view(unit.removesuffix(_UTC))[()]

    def rounding_matters(self, feature: int, thresholds: Float64Array) -> bool:
        """Whether a value, merely rounded to float64, could take another side of a threshold."""
        return feature in self.close_values and self._close_values[feature].are_split_by(thresholds)

    @cached_property
    def _encoders(self) -> dict[int, CategoryEncoder]:
        return {j: CategoryEncoder(categories) for j, categories in self.categories.items()}

    @cached_property
    def _close_values(self) -> dict[int, CloseValues]:
        return {
            j: CloseValues(values, self.origins.get(j, 0))
            for j, values in self.close_values.items()
        }


def categorical_by_dtype(table: Table) -> BoolArray:
    """Which columns hold text or have a categorical dtype."""
    mask = np.zeros(table.shape[1], bool)
    for feature, column in table.columns.items():
        if column.categorical_series is not None:
            mask[feature] = True
        elif "text" in (kinds := column.kinds()):
            if len(kinds) > 1:
                mix = " and ".join(sorted(kinds))
                raise ValueError(
                    column.message(f"mixes {mix}. Clean it, or list it in categorical_features.")
                )
            mask[feature] = True
    return mask


def numeric_columns(table: Table, is_categorical: BoolArray) -> dict[int, Column]:
    """The columns that are not categorical, but for those of a matrix that are plain numbers."""
    features, matrix = set(table.columns), table.matrix
    if matrix is not None and matrix.dtype.kind != "f" and matrix.dtype.itemsize == 8:
        with device_of(matrix):
            ends = [to_host(end).astype(float) for end in (matrix.min(axis=0), matrix.max(axis=0))]
        features.update(np.flatnonzero(np.abs(ends).max(axis=0) >= EXACT_INTEGERS).tolist())
    return {j: table.column(j).as_numeric() for j in sorted(features) if not is_categorical[j]}


def _booleans(table: Table, is_categorical: BoolArray) -> set[int]:
    if table.matrix is not None and table.matrix.dtype == bool:
        return set(np.flatnonzero(~is_categorical).tolist())
    columns = table.columns.items()
    return {j for j, column in columns if column.values.dtype == bool and not is_categorical[j]}


def _with_missing(table: Table) -> set[int] | None:
    matrix, found = table.matrix, set[int]()
    if math.prod(table.shape) > _MOST_EXAMINED_VALUES or sparse.issparse(matrix):
        return None
    if matrix is not None and matrix.dtype.kind == "f":
        with device_of(matrix):
            if (is_missing := matrix != matrix).any():
                found.update(np.flatnonzero(to_host(is_missing.any(axis=0))).tolist())
    for feature, column in table.columns.items():
        if column.labels is None:
            has_missing = bool(column.missing_mask().any())
        else:
            has_missing = None in column.labels or column.values.min() < 0
        if has_missing:
            found.add(feature)
    return found


def _refuse_sparse_categories(has_categories: bool) -> None:
    if has_categories:
        raise NotImplementedError("Categorical features not supported with sparse inputs.")


def _unit_of(column: Column) -> str:
    if column.values.dtype.kind == "O":
        return "numbers"
    return column.values.dtype.name + (_UTC if column.is_utc else "")


def _ticks(column: Column, unit: str | None) -> Int64Array:
    """Times in the unit that was fitted."""
    times, fitted = column.values, np.dtype(unit.removesuffix(_UTC) if unit else float)
    if not unit or fitted.kind != times.dtype.kind or unit.endswith(_UTC) != column.is_utc:
        problem = f"holds {_unit_of(column)}, but the model was fitted on {unit or 'numbers'}."
        raise ValueError(column.message(problem))
    if times.dtype != fitted and np.can_cast(times.dtype, fitted):  # a finer unit reaches less far
        reach = int(np.array(2**63 - 1).view(fitted).astype(times.dtype).view(np.int64))
        times = np.clip(times.view(np.int64), -reach, reach).view(times.dtype)
    return times.astype(fitted).view(np.int64)
