"""How a table's columns become the floats that bins and thresholds refer to."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from gputrees.data import chunked
from gputrees.data.arrays import device_of, to_device_of, to_host
from gputrees.data.chunked import LazyMatrix
from gputrees.data.columns import Column, OtherCategory, from_objects, kind_of
from gputrees.data.tables import EXACT_INTEGERS, Table
from gputrees.kernels.layout.arrays import Array
from gputrees.kernels.layout.bins import MAX_BIN

_UTC = " UTC"


@dataclass
class Schema:
    """By the position of a column. One that is in none of these holds plain numbers."""

    categories: dict[int, list[Any]] = field(
        default_factory=dict
    )  # sorted; a cell becomes its place
    units: dict[int, str] = field(default_factory=dict)  # the dtype of times, which become ticks
    origins: dict[int, int] = field(default_factory=dict)  # taken off integers that would round

    @classmethod
    def of(cls, table: Table, is_categorical: Array, counted: Array) -> "Schema":
        """Only the `counted` rows, if given, supply categories."""
        schema = cls()
        if sparse.issparse(table.matrix):
            _refuse_sparse_categories(is_categorical.any())
            return schema
        for index in np.flatnonzero(is_categorical).tolist():
            schema.categories[index] = _find_categories(
                table.column(index).as_categorical(), counted
            )
        for index in _may_need_conversion(table):
            if index not in schema.categories:
                column = table.column(index).as_numeric()
                if column.values.dtype.kind in "mM":
                    schema.units[index] = _unit_of(column)
                if origin := find_origin(column):
                    schema.origins[index] = origin
        return schema

    def __getstate__(self) -> dict[str, Any]:
        return {"categories": self.categories, "units": self.units, "origins": self.origins}

    def n_categories(self, n_features: int) -> Array:
        counts = np.zeros(n_features, np.int64)
        counts[list(self.categories)] = list(map(len, self.categories.values()))
        return counts

    def values_of(self, table: Table, lazily: bool = False) -> Array:
        """float32 where that rounds nothing, else float64; sparse or on a GPU if the table is.

        With `lazily`, a large host table that needs converting comes back `LazyMatrix`.
        """
        lazily = lazily and math.prod(table.shape) >= chunked.LEAST_CELLS
        if table.columns is not None:
            columns = [self.encode(*column) for column in enumerate(table.columns)]
            dtype = np.result_type(*{column.dtype for column in columns})
            return (
                LazyMatrix(table.shape, dtype, None, dict(enumerate(columns)))
                if lazily
                else np.array(columns, dtype).T
            )
        matrix, special = table.matrix, {*self.categories, *self.units, *self.origins}
        if special and sparse.issparse(matrix):
            _refuse_sparse_categories(bool(self.categories))
            raise ValueError("X is sparse, but the model was fitted on times or huge integers.")
        dtype = np.dtype(float) if special else _float_type(matrix.dtype)
        if dtype == matrix.dtype and not special:
            return matrix
        encoded = {index: self.encode(index, table.column(index)) for index in sorted(special)}
        if lazily and isinstance(matrix, np.ndarray):
            return LazyMatrix(table.shape, dtype, matrix, encoded)
        with device_of(matrix):
            values = matrix.astype(dtype)
            for index, column in encoded.items():
                values[:, index] = to_device_of(column, values)
        return values

    def values_of_row(self, cells: Sequence[Any], names: Sequence[Any]) -> Array:
        """Plain numbers and known categories need no `Column`, which takes microseconds to make."""
        values = []
        for index, cell in enumerate(cells):
            kind, value = type(cell), None
            if index in self.categories:
                value = self._finders[index].places.get(cell) if kind in (str, int) else None
            elif (
                kind in (float, int, bool) and index not in self.units and index not in self.origins
            ):
                value = cell
            values.append(
                self.encode(index, from_objects(names[index], [cell]))[0]
                if value is None
                else value
            )
        return np.array([values], float)

    @property
    def is_plain(self) -> bool:
        return not (self.categories or self.units or self.origins)

    def encode(self, index: int, column: Column) -> Array:
        if index in self.categories:
            return self._finders[index].encode(column.as_categorical())
        column, unit = column.as_numeric(), self.units.get(index)
        numbers, missing = column.values, column.missing
        if unit or numbers.dtype.kind in "mM":
            if column.is_empty():
                return np.full(len(numbers), np.nan, np.float32)
            numbers, missing = _ticks(column, unit), column.missing_mask()
        floats = (
            _minus(numbers, self.origins[index])
            if index in self.origins
            else numbers.astype(_float_type(numbers.dtype), copy=False)
        )
        return floats if missing is None else np.where(missing, np.nan, floats)

    @cached_property
    def _finders(self) -> dict[int, "_CategoryFinder"]:
        return {index: _CategoryFinder(categories) for index, categories in self.categories.items()}


class _CategoryFinder:
    def __init__(self, categories: list[Any]) -> None:
        self.places = {category: place for place, category in enumerate(categories)}
        self._narrow_places = {
            _narrowed(category): place for category, place in self.places.items()
        }
        self._kinds = set(map(kind_of, categories)) - {kind_of(OtherCategory())}
        self._other = self.places.get(OtherCategory())

    def encode(self, column: Column) -> Array:
        found = list(map(self.places.get, column.labels or ()))
        for index, label in enumerate(column.labels or () if None in found else ()):
            if found[index] is None and label is not None:
                if self._kinds and kind_of(label) not in self._kinds:
                    fitted = " and ".join(sorted(self._kinds))
                    raise ValueError(
                        column.fault(f"holds {kind_of(label)}, but its categories are {fitted}.")
                    )
                found[index] = self._narrow_places.get(_narrowed(label), self._other)
        return np.array([*found, None], np.float32)[column.values]


def _narrowed(label: Any) -> Any:
    """0.1 is the same category whether it came as float32 or as float64."""
    return (
        float(np.float32(label))
        if isinstance(label, float) and math.isfinite(label) and label % 1
        else label
    )


def categorical_by_dtype(table: Table) -> Array:
    mask = np.zeros(table.shape[1], bool)
    for index, column in enumerate(table.columns or ()):
        kinds = set() if column.is_category else column.kinds()
        if "text" in kinds and len(kinds) > 1:
            mix = " and ".join(sorted(kinds))
            raise ValueError(
                column.fault(f"mixes {mix}. Clean it, or list it in categorical_features.")
            )
        mask[index] = column.is_category or "text" in kinds
    return mask


def _refuse_sparse_categories(has_categories: bool) -> None:
    if has_categories:
        raise NotImplementedError("Categorical features not supported with sparse inputs.")


def _find_categories(column: Column, counted: Array) -> list[Any]:
    labels = [*(column.labels or ()), None]
    seen = np.zeros(len(labels), bool)
    seen[column.values if counted is None else column.values[counted]] = True
    categories = {label for label, is_seen in zip(labels, seen.tolist(), strict=True) if is_seen}
    return sorted_categories(column, categories - {None})


def sorted_categories(column: Column, categories: set[Any]) -> list[Any]:
    if len(categories) > MAX_BIN:
        raise ValueError(
            column.fault(f"has {len(categories):,} categories; the limit is {MAX_BIN:,}. ")
            + "If it is an identifier or free text, drop it."
        )
    try:
        return sorted(categories)
    except TypeError:
        return sorted(categories, key=lambda category: (kind_of(category), str(category)))


def _may_need_conversion(table: Table) -> list[int]:
    matrix = table.matrix
    if matrix is None:
        return list(range(table.shape[1]))
    if matrix.dtype.kind == "f" or matrix.dtype.itemsize < 8:
        return []
    with device_of(matrix):
        reach = np.maximum(
            *(abs(to_host(end).astype(float)) for end in (matrix.min(axis=0), matrix.max(axis=0)))
        )
    return np.flatnonzero(reach >= EXACT_INTEGERS).tolist()


def find_origin(column: Column) -> int:
    """The median, if float64 tells more of the column's integers apart once that is taken off."""
    integers = column.values
    if integers.dtype.kind not in "iumM" or integers.dtype.itemsize < 8:
        return 0
    integers = integers.view(np.int64) if integers.dtype.kind in "mM" else integers
    if max(-int(integers.min()), int(integers.max())) < EXACT_INTEGERS:
        return 0
    distinct = np.unique(integers[~column.missing_mask()])
    median = int(distinct[len(distinct) // 2]) if len(distinct) else 0
    plain, shifted = (len(np.unique(_minus(distinct, by))) for by in (0, median))
    return median if shifted > plain else 0


def _unit_of(column: Column) -> str:
    return column.values.dtype.name + _UTC * column.is_utc


def _ticks(column: Column, unit: str | None) -> Array:
    times = column.values
    fitted = np.dtype(unit.removesuffix(_UTC)) if unit else None
    if (
        not unit
        or fitted is None
        or fitted.kind != times.dtype.kind
        or unit.endswith(_UTC) != column.is_utc
    ):
        problem = f"holds {_unit_of(column)}, but the model was fitted on {unit or 'numbers'}."
        raise ValueError(column.fault(problem))
    if times.dtype != fitted and np.can_cast(times.dtype, fitted):  # a finer unit reaches less far
        reach = int(np.array(2**63 - 1).view(fitted).astype(times.dtype).view(np.int64))
        times = np.clip(times.view(np.int64), -reach, reach).view(times.dtype)
    return times.astype(fitted).view(np.int64)


def _float_type(dtype: np.dtype) -> np.dtype:
    """float32 where that holds every value of the dtype, and float64 otherwise."""
    return np.dtype(np.float32 if dtype.itemsize <= (4 if dtype.kind == "f" else 2) else np.float64)


def _minus(numbers: Array, origin: int) -> Array:
    """As float64. Integers are subtracted in halves of 32 bits, which cannot overflow or round."""
    high, low = numbers.astype(np.float64), 0.0
    if numbers.dtype.kind in "iu" and numbers.dtype.itemsize == 8:
        high, low = (numbers >> 32) * 2.0**32, (numbers & 0xFFFFFFFF).astype(np.float64)
    return (high - (origin >> 32) * 2.0**32) + (low - origin % 2**32)
