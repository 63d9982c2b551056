"""Predictions along one or two columns. The other columns are held at their typical values."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from gputrees.estimators.base import TreeEstimator, fitted
from gputrees.explain.conditions import cell_text
from gputrees.export.encoding import encode
from gputrees.kernels.layout.arrays import Array
from gputrees.plot.canvas import PLAIN, add_legend, axes, class_colors, matplotlib
from gputrees.text import printable

_MOST_POINTS, _MOST_TICKS, _MOST_LABELS = 5000, 20, 12
_CELLS_AT_ONCE = 1 << 22


def decision_regions(
    model: TreeEstimator,
    X: Any,
    y: Any = None,
    *,
    features: Sequence[Any] | None = None,
    ax: Any = None,
) -> Any:
    """The prediction over two columns, given by name or position; with `y`, the rows too."""
    values, chosen = _prepare(model, X, features, 2)
    across, up = (_grid(model, values, feature, 300) for feature in chosen)
    predicted = _predict_at(model, values, chosen, np.meshgrid(across, up)).reshape(
        len(up), len(across), -1
    )
    ax, (points, targets) = axes(ax), _points(model, values, chosen, y)
    mesh = {"shading": "nearest", "rasterized": True}
    dots = {"s": 14, "edgecolors": "white", "linewidths": 0.4}
    if is_classifier(model):
        colors = class_colors(len(model.classes_))
        ax.pcolormesh(across, up, 1 - (1 - colors[predicted.argmax(axis=2)]) * 0.3, **mesh)
        ax.scatter(*points.T, c=np.vstack([colors, [0, 0, 0, 1]])[targets.astype(int)], **dots)
        if len(colors) <= _MOST_LABELS:
            add_legend(
                ax, [matplotlib("patches").Patch(color=own) for own in colors], model.classes_
            )
    else:
        surface = ax.pcolormesh(across, up, predicted[:, :, 0], **mesh)
        ax.scatter(*points.T, c=targets, norm=surface.norm, **dots)
        ax.figure.colorbar(surface, ax=ax, label="prediction")
    for axis, feature in zip((ax.xaxis, ax.yaxis), chosen, strict=True):
        _name_axis(axis, model, feature)
    return ax


def regression_fit(
    model: TreeEstimator, X: Any, y: Any = None, *, feature: Any = None, ax: Any = None
) -> Any:
    """The prediction along one column, given by name or position; with `y`, the rows too."""
    if is_classifier(fitted(model)):
        raise TypeError("regression_fit takes a regressor. For classes, use decision_regions.")
    values, chosen = _prepare(model, X, None if feature is None else [feature], 1)
    grid, ax = _grid(model, values, chosen[0], 2000), axes(ax)
    points, targets = _points(model, values, chosen, y)
    ax.scatter(points[:, 0], targets, s=10, color="0.6", linewidths=0)
    ax.plot(
        grid, _predict_at(model, values, chosen, [grid])[:, 0], drawstyle="steps-mid", linewidth=1.8
    )
    ax.set_ylabel("prediction" if y is None else "target and prediction")
    _name_axis(ax.xaxis, model, chosen[0])
    return ax


def _prepare(model: TreeEstimator, X: Any, features: Any, count: int) -> tuple[Array, list[int]]:
    """By default, the most important columns."""
    values = encode(model, X)
    model._fitted_model()  # it refuses a model that needs more than encoded values
    if model.n_outputs_ > 1:
        raise ValueError("A model with several outputs cannot be drawn.")
    if features is None:
        features = sorted(np.argsort(-model.feature_importances_, kind="stable")[:count].tolist())
    names = list(map(model._name_of, range(values.shape[1])))
    chosen = [
        int(own) if isinstance(own, Integral) else names.index(own) if own in names else -1
        for own in features
    ]
    if (
        len(set(chosen)) != count
        or len(chosen) != count
        or not all(0 <= j < len(names) for j in chosen)
    ):
        raise ValueError(f"This takes {count} of the model's columns, not {list(features)}.")
    return values, chosen


def _grid(model: TreeEstimator, values: Array, feature: int, count: int) -> Array:
    if feature in model._schema.categories:
        return np.arange(float(len(model._schema.categories[feature])))
    finite = values[np.isfinite(values[:, feature]), feature]
    if not len(finite):
        raise ValueError(f"Column {model._name_of(feature)!r} has no finite value to draw.")
    margin = np.ptp(finite) * 0.03 or 0.5
    return np.linspace(finite.min() - margin, finite.max() + margin, count)


def _predict_at(
    model: TreeEstimator, values: Array, features: list[int], grids: Sequence[Array]
) -> Array:
    typical = [_typical(column, j in model._schema.categories) for j, column in enumerate(values.T)]
    points, parts = np.column_stack([grid.ravel() for grid in grids]), []
    for part in np.array_split(points, len(points) * len(typical) // _CELLS_AT_ONCE + 1):
        table = np.tile(typical, (len(part), 1))
        table[:, features] = part
        sums = model._sum_leaves(table, model._forest)
        parts.append(
            model._predictions(
                model._raw_from(sums, len(model._forest), model._init_raw_scores(table))
            )
        )
    return np.concatenate(parts)


def _typical(column: Array, is_categorical: bool) -> float:
    present = np.sort(column[~np.isnan(column)])
    if not len(present):
        return np.nan
    return float(
        np.bincount(present.astype(int)).argmax() if is_categorical else present[len(present) // 2]
    )


def _points(
    model: TreeEstimator, values: Array, features: list[int], y: Any
) -> tuple[Array, Array]:
    """A sample of the rows, spread out along categorical columns."""
    if y is None:
        return values[:0, features], np.empty(0)
    generator = np.random.default_rng(0)
    rows = generator.permutation(len(values))[:_MOST_POINTS]
    is_category = np.isin(features, list(model._schema.categories))
    spread = generator.uniform(-0.3, 0.3, (len(rows), len(features))) * is_category
    return values[rows][:, features] + spread, model._validation_targets(y, len(values))[rows, 0]


def _name_axis(axis: Any, model: TreeEstimator, feature: int) -> None:
    schema = model._schema
    axis.set_label_text(printable(model._name_of(feature)), **PLAIN)
    if feature in schema.categories:
        n_categories = len(schema.categories[feature])
        ticks = np.arange(0.0, n_categories, -(-n_categories // _MOST_TICKS))
    elif feature in schema.units or feature in schema.origins:
        ticks = np.quantile(axis.get_data_interval(), [0.2, 0.4, 0.6, 0.8])
    else:
        return
    labels = [printable(cell_text(schema, feature, tick)) for tick in ticks]
    slant = (
        {"rotation": 30, "ha": "right"}
        if axis.axis_name == "x" and len("".join(labels)) > 50
        else {}
    )
    axis.set_ticks(ticks, labels, **slant, **PLAIN)
