"""How a table becomes the numbers that trees compare, for formats that take only numbers."""

from typing import Any

import numpy as np
from scipy.sparse import issparse

from gputrees.data.arrays import to_host
from gputrees.data.columns import OtherCategory
from gputrees.estimators.base import TreeEstimator, fitted
from gputrees.kernels.layout.arrays import Array


def encode(model: TreeEstimator, X: Any) -> Array:
    """`X` as the float64 matrix that the model from `to_treelite` takes."""
    values = fitted(model)._read_values(X)
    return np.ascontiguousarray(values.toarray() if issparse(values) else to_host(values), float)


def encoding(model: TreeEstimator) -> list[dict[str, Any]]:
    """What `encode` does to each column, in a form that JSON can hold.

    A value among `levels` becomes its place there; any other becomes `other`, or NaN if there is
    none. A time becomes a count of its `unit` since 1970. `origin` is then subtracted.
    """
    schema, columns = fitted(model)._schema, []
    for index in range(model.n_features_in_):
        column: dict[str, Any] = {"name": model._name_of(index)}
        if index in schema.categories:
            categories = schema.categories[index]
            if categories and isinstance(categories[-1], OtherCategory):
                categories, column["other"] = categories[:-1], len(categories) - 1
            are_numbers = all(isinstance(level, int | float) for level in categories)
            column["levels"] = categories if are_numbers else list(map(str, categories))
        for key, values in (("unit", schema.units), ("origin", schema.origins)):
            if index in values:
                column[key] = values[index]
        columns.append(column)
    return columns
