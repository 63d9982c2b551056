"""SHAP values as the flat table that the command writes."""

import numpy as np
import polars as pl

from gputrees.explain import ShapValues


def shap_columns(found: ShapValues, kept: list[pl.Series]) -> list[pl.Series]:
    """A line for each row, output and interacting column, with a `shap_` value for each column."""
    values, base, names = found.values, found.base_values, found.feature_names
    if found.output_names is None:
        values, base = values[..., None], base[:, None]
    has_pairs = values.ndim == 4
    values = np.moveaxis(values if has_pairs else values[:, None], -1, 1)
    rows, outputs, partners = np.indices(values.shape[:3]).reshape(3, -1)
    columns = [column[rows] for column in kept]
    if found.output_names or has_pairs:
        columns.append(pl.Series("row", rows + 1))
    if found.output_names:
        columns.append(pl.Series("output", found.output_names)[outputs])
    if has_pairs:
        columns.append(pl.Series("with", names)[partners])
    columns.append(pl.Series("base_value", base[rows, outputs]))
    by_feature = values.reshape(len(rows), len(names)).T
    columns += [
        pl.Series(f"shap_{name}", of_feature)
        for name, of_feature in zip(names, by_feature, strict=True)
    ]
    return columns
