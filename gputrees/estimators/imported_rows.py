"""Reading rows as scikit-learn, XGBoost or LightGBM does, or refusing them.

The last two see only numbers. They turn a categorical column of a frame into its codes, and take
any number in a categorical feature for a code, whatever the categories are called.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
from scipy.sparse import issparse

from gputrees.data.arrays import array_module, device_of, library_of
from gputrees.data.columns import Column, OtherCategory
from gputrees.data.schema import Schema
from gputrees.data.tables import Table, as_table
from gputrees.kernels.layout.arrays import Array, Float64Array

_NUMBERS = Schema()  # of a table of plain numbers
FLOATS = (np.dtype("f4"), np.dtype("f8"))
_UNMATCHED = (
    "LightGBM has not recorded which columns its lists of categories belong to. Pass a pandas "
    "frame with the dtypes of fit, or an array of codes."
)


class SourceRules(NamedTuple):
    """How an imported model's source reads rows."""

    library: str
    schema: Schema
    names: list[str] | None
    missing_value: float | None
    unmatched_categories: list[list[Any]] | None  # LightGBM's lists, if their columns are unknown

    def renamed_record(self, record: Any) -> Any:
        """The record with the names that the source would store."""
        if not isinstance(record, Mapping):
            return record
        return {self._stored_name(name): value for name, value in record.items()}

    def renamed_frame(self, X: Any) -> Any:
        """`X` with the names that the source would store, if it is a frame."""
        frame = nw.from_native(X := as_table(X), eager_only=True, pass_through=True)
        if frame is X or not self.names or self.library == "scikit-learn":
            return X
        stored = list(map(self._stored_name, frame.columns))
        if self.library == "LightGBM" and stored != self.names and set(stored) == set(self.names):
            raise ValueError(
                "LightGBM takes columns by position, so it would mix these up. Pass them in the "
                f"order of fit: {self.names}."
            )
        if stored == frame.columns:
            return X
        return frame.rename(dict(zip(frame.columns, stored, strict=True))).to_native()

    def _stored_name(self, name: Any) -> str:
        return str(name).replace(" ", "_") if self.library == "LightGBM" else str(name)

    def values_of_records(self, table: Table) -> Array:
        """No source takes dicts. As in our own models, they hold categories, and not codes."""
        if self.unmatched_categories:
            raise ValueError(_UNMATCHED)
        named = {j: self.schema.encode(j, table.columns[j]) for j in self._named_categories()}
        return self._from_codes(_with_columns(table, named))

    def values_of(self, X: Any, table: Table) -> Array:
        """`table` is what `X` holds."""
        if issparse(X) and self.schema.categories:
            raise TypeError("A model with categorical columns needs a dense table.")
        if self.library == "scikit-learn":
            return self._read_as_sklearn(table)
        if issparse(X) and self.library == "XGBoost":
            raise TypeError(
                "XGBoost takes the absent values of a sparse table for missing, and gputrees for "
                "zero. Pass a dense table."
            )
        if isinstance(X, np.ma.MaskedArray):
            raise TypeError(f"{self.library} ignores a mask. Pass an array with NaN.")
        if table.names is None:
            return self._from_codes(self._read_array(table))
        return self._from_codes(self._read_frame(X, table))

    def _read_as_sklearn(self, table: Table) -> Array:
        """It looks up categories by value, even in an array, and takes other columns as numbers."""
        for feature, column in table.columns.items():
            is_cast = (
                column.categorical_series is not None and feature not in self.schema.categories
            )
            if is_cast and column.as_numeric().missing_mask().any():
                problem = (
                    "is categorical and has gaps, which scikit-learn can turn into -2**63 as it "
                    "makes numbers of it. Convert it to floats."
                )
                raise ValueError(column.message(problem))
        # Numbers must match exactly, where our schema would let them differ beyond float32.
        codes = {
            j: _codes_of(table.column(j), categories)
            for j, categories in self.schema.categories.items()
            if not table.column(j).kinds() - {"numbers"} and _are_numbers(categories)
        }
        others = {j: labels for j, labels in self.schema.categories.items() if j not in codes}
        schema = replace(self.schema, categories=others) if codes else self.schema
        return schema.values_of(_with_columns(table, codes))

    def _read_array(self, table: Table) -> Table:
        """Both libraries round an array that is not of floats to float32."""
        if table.matrix is not None:
            with device_of(table.matrix):
                is_float = table.matrix.dtype in FLOATS
                return table if is_float else table._replace(matrix=table.matrix.astype(np.float32))
        # Of objects. A row with any text is beyond the source, so it holds categories.
        if any("text" in column.kinds() for column in table.columns.values()):
            return Table(table.shape, matrix=self.values_of_records(table))
        values = _NUMBERS.values_of(table)
        with np.errstate(over="ignore"):
            is_exact = np.array_equal(values, values.astype(np.float32), equal_nan=True)
        if self.library == "LightGBM" and not is_exact:
            raise TypeError(
                "LightGBM's estimators and boosters round Python objects in different ways. Pass "
                "an array of floats."
            )
        return Table(table.shape, matrix=values)

    def _read_frame(self, X: Any, table: Table) -> Table:
        """With codes in place of categories."""
        named = self._named_categories()
        categorical = [j for j, c in table.columns.items() if c.categorical_series is not None]
        if self.library == "LightGBM" and library_of(X) == "pandas":
            lists = self.unmatched_categories or [named[j] for j in sorted(named)]
            if lists and len(lists) == len(categorical):  # it matches them in order
                codes = map(_codes_of, map(table.column, categorical), lists)
                return _with_columns(table, dict(zip(categorical, codes, strict=True)))
        if self.unmatched_categories:
            raise ValueError(_UNMATCHED)
        if unnamed := set(categorical) - named.keys():
            problem = (
                f"is categorical, but the model knows no categories for it, and {self.library} "
                "would use this frame's own codes. Pass the numbers that it was fitted on."
            )
            raise ValueError(table.column(min(unnamed)).message(problem))
        codes_by_feature: dict[int, Array] = {}
        for feature, categories in named.items():
            column = table.column(feature)
            # No source reads text or objects, so those cannot be meant as its codes.
            are_objects = column.labels is not None and _are_numbers(categories)
            if feature in categorical or "text" in column.kinds() or are_objects:
                codes_by_feature[feature] = _codes_of(column, categories)
                if self.library == "XGBoost":
                    _refuse_unseen(column, codes_by_feature[feature])
            elif library_of(X) == "pandas" and self.library == "LightGBM":  # beyond it
                codes_by_feature[feature] = self.schema.encode(feature, column)
            elif _could_be_codes(categories):
                problem = (
                    f"holds numbers, which could be its categories or, as {self.library} would "
                    "take them, their codes. Give it a categorical dtype."
                )
                raise ValueError(column.message(problem))
        return _with_columns(table, codes_by_feature)

    def _named_categories(self) -> dict[int, list[Any]]:
        """Without the features that the source knows only by their codes."""
        return {
            j: categories
            for j, categories in self.schema.categories.items()
            if OtherCategory() not in categories[-1:]
        }

    def _from_codes(self, table: Table) -> Array:
        """The values of a table of numbers, with every code one that the trees know."""
        features = self.schema.categories.keys() - self.schema.ordered
        columns = {j: self._valid_codes(j, table.column(j)) for j in features}
        values = _NUMBERS.values_of(_with_columns(table, columns))
        if self.missing_value is None:
            return values
        with device_of(values), np.errstate(over="ignore"):
            is_missing = values.astype(np.float32) == np.float32(self.missing_value)
            return array_module(values).where(is_missing, np.nan, values)

    def _valid_codes(self, feature: int, column: Column) -> Float64Array:
        """Both libraries drop a fraction. Only XGBoost finds -0.5 negative."""
        categories, numbers = self.schema.categories[feature], _NUMBERS.encode(feature, column)
        with np.errstate(over="ignore"):
            codes = (
                np.floor(numbers.astype("f4")) if self.library == "XGBoost" else np.trunc(numbers)
            )
        is_unknown = (codes < 0) | (codes >= len(categories))
        if OtherCategory() in categories[-1:]:
            return np.where(is_unknown, len(categories) - 1, codes)
        if self.library == "XGBoost" and is_unknown.any():
            problem = (
                f"holds the code {numbers[is_unknown][0]:g}, but has {len(categories)} categories."
            )
            raise ValueError(column.message(problem))
        return np.where(is_unknown, np.nan, codes)


def _codes_of(column: Column, categories: list[Any]) -> Float64Array:
    """NaN for a value that is not among the categories."""
    column = column.as_categorical()
    codes = {category: code for code, category in enumerate(categories)}
    return np.array([*map(codes.get, column.labels or ()), None], float)[column.values]


def _refuse_unseen(column: Column, codes: Float64Array) -> None:
    """XGBoost refuses one too, or in version 3.2 may take it for its neighbor in order."""
    column = column.as_categorical()
    if (is_unseen := np.isnan(codes) & ~column.missing_mask()).any():
        label = (column.labels or [])[column.values[is_unseen][0]]
        problem = f"holds {label!r}, which XGBoost was not fitted on. Make it a missing value."
        raise ValueError(column.message(problem))


def _are_numbers(categories: list[Any]) -> bool:
    return all(isinstance(category, int | float) for category in categories)


def _could_be_codes(categories: list[Any]) -> bool:
    """Whether a number could be a category, and another category's code."""
    return any(
        isinstance(category, int | float) and category != code
        for code, category in enumerate(categories)
    )


def _with_columns(table: Table, numbers: Mapping[int, Array]) -> Table:
    replaced = {j: Column(table.names[j] if table.names else j, numbers[j]) for j in numbers}
    return table._replace(columns={**table.columns, **replaced})
