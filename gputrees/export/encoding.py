"""How a table becomes the numbers that trees compare, for formats that take only numbers."""

from typing import Any

import numpy as np
from scipy.sparse import issparse

from gputrees.data.arrays import to_host
from gputrees.data.columns import OtherCategory
from gputrees.estimators.base import TreeEstimator
from gputrees.estimators.inspection import Inspector, fitted_model
from gputrees.kernels.layout.arrays import Float64Array
from gputrees.kernels.rules.routing import feature_in
from gputrees.model.fitted import FittedModel


def encode(model: TreeEstimator, X: Any) -> Float64Array:
    """`X` as the float64 matrix that the model from `to_treelite` takes."""
    values = Inspector(model).values_of(X)
    return np.ascontiguousarray(values.toarray() if issparse(values) else to_host(values), float)


def encoding(model: TreeEstimator) -> list[dict[str, Any]]:
    """What `encode` does to each column, in a form that JSON can hold.

    A value among `levels` becomes its index there; any other becomes `other`, or NaN if there is
    none. A time becomes a count of its `unit` since 1970. `origin` is then subtracted. A value
    that equals `missing` as a float32 becomes NaN. `close_values`, given as text, would round to
    one float64, and become consecutive ones.
    """
    return describe_columns(fitted_model(model))


def describe_columns(model: FittedModel) -> list[dict[str, Any]]:
    """As `encoding`."""
    schema = model.schema
    columns: list[dict[str, Any]] = [{"name": name} for name in model.feature_names]
    for feature, categories in schema.categories.items():
        if categories and isinstance(categories[-1], OtherCategory):
            categories, columns[feature]["other"] = categories[:-1], len(categories) - 1
        are_numbers = all(isinstance(category, int | float) for category in categories)
        columns[feature]["levels"] = list(categories if are_numbers else map(str, categories))
    for key, by_feature in (("unit", schema.units), ("origin", schema.origins)):
        for feature, value in by_feature.items():
            columns[feature][key] = value
    for feature in features_finer_than_float64(model):
        columns[feature]["close_values"] = list(map(str, schema.close_values[feature]))
    if model.missing_value is not None:
        for column in columns:
            column["missing"] = model.missing_value
    return columns


def features_finer_than_float64(model: FittedModel) -> list[int]:
    """Those with a split between values that float64 would merge."""
    splits, found = model.forest.trees.splits, []
    for feature in sorted(model.schema.close_values):
        thresholds = splits["threshold"][feature_in(splits["feature_flags"]) == feature]
        if model.schema.rounding_matters(feature, thresholds):
            found.append(feature)
    return found
