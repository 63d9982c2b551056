"""Predictions along one or two columns, averaged over the rows' values in the other columns."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gputrees.data.schema import Schema
from gputrees.estimators.base import TreeEstimator
from gputrees.estimators.inspection import Inspector
from gputrees.explain.conditions import time_text, value_text
from gputrees.export.encoding import encode
from gputrees.kernels.layout.arrays import Float64Array
from gputrees.kernels.rules.routing import feature_in
from gputrees.model.fitted import FittedModel
from gputrees.plot.canvas import PLAIN, add_legend, axes, class_colors, matplotlib
from gputrees.text import counted, printable

_MOST_POINTS, _MOST_TICKS, _MOST_LABELS = 5000, 20, 12
_FEWEST_TIME_TICKS, _MOST_TIME_TICKS = 3, 6
_TIME_UNITS = ("Y", "M", "D", "h", "m", "s", "ms", "us", "ns")
_TIME_STEPS = [digit * 10**power for power in range(19) for digit in (1, 2, 3, 6)]
_VALUES_AT_ONCE = 1 << 22
# Rows to average over: the most that this many walks through a tree allow, within these limits.
_MOST_WALKS, _AVERAGED_ROWS = 10**8, (50, 1000)


def decision_regions(
    model: TreeEstimator,
    X: Any,
    y: Any = None,
    *,
    features: Sequence[Any] | None = None,
    ax: Any = None,
) -> Any:
    """Draw the model's prediction over two columns, as colours.

    If the model has other columns, each point shows the mean prediction or probability over 50 to
    1,000 of the rows, each with its own values in those columns. The title says so.

    Parameters
    ----------
    model : estimator
        A fitted tree, forest, booster or imported model, with one output.
    X : table of shape (n_samples, n_features)
        Rows that set the range of the picture, and give the values of the other columns.
    y : array-like of shape (n_samples,), default=None
        Their true targets. If given, up to 5,000 of the rows are drawn as dots.
    features : pair of str or int, default=None
        The columns across and up, by name or position. By default, the two most important.
    ax : matplotlib.axes.Axes, default=None
        Where to draw. By default, a new figure is made.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.
    """
    surface = _Surface(model, X, features, 2)
    n_steps = 300 if surface.model.n_features == 2 else 100
    across, up = (surface.grid(feature, n_steps) for feature in surface.features)
    predicted, ax = surface.predict([across, up]).swapaxes(0, 1), axes(ax)
    points, targets = surface.points(y)
    mesh = {"shading": "nearest", "rasterized": True}
    dots = {"s": 14, "edgecolors": "white", "linewidths": 0.4}
    if surface.model.classes:
        classes = surface.model.classes[0]
        colors = class_colors(len(classes))
        if len(classes) == 2:
            ends = 1 - (1 - colors) * 0.55
            shades = matplotlib("colors").LinearSegmentedColormap.from_list(
                "", [ends[0], "white", ends[1]]
            )
            drawn = ax.pcolormesh(
                across, up, predicted[:, :, 1], cmap=shades, vmin=0, vmax=1, **mesh
            )
            bar = ax.figure.colorbar(drawn, ax=ax)
            bar.set_label(printable(f"probability of {classes[1]}"), **PLAIN)
        else:  # the likeliest class, stronger where it is surer
            strengths = 0.45 * predicted.max(axis=2, keepdims=True)
            ax.pcolormesh(
                across, up, 1 - (1 - colors[predicted.argmax(axis=2)]) * strengths, **mesh
            )
        ax.scatter(*points.T, c=np.vstack([colors, [0, 0, 0, 1]])[targets.astype(int)], **dots)
        if len(classes) <= _MOST_LABELS:
            patches = [matplotlib("patches").Patch(color=color) for color in colors]
            add_legend(ax, patches, classes, loc="upper right")  # "best" would search the mesh
    else:
        drawn = ax.pcolormesh(across, up, predicted[:, :, 0], **mesh)
        ax.scatter(*points.T, c=targets, norm=drawn.norm, **dots)
        ax.figure.colorbar(drawn, ax=ax, label=surface.quantity)
    surface.annotate(ax)
    return ax


def regression_fit(
    model: TreeEstimator, X: Any, y: Any = None, *, feature: Any = None, ax: Any = None
) -> Any:
    """Draw a regressor's prediction along one column, as a line.

    Any other columns are averaged over, as in `decision_regions`. A model of several quantiles gets
    a line for each.

    Parameters
    ----------
    model : estimator
        A fitted regressor with one output.
    X : table of shape (n_samples, n_features)
        Rows that set the range of the picture, and give the values of the other columns.
    y : array-like of shape (n_samples,), default=None
        Their true targets. If given, up to 5,000 of the rows are drawn as dots.
    feature : str or int, default=None
        The column, by name or position. By default, the most important.
    ax : matplotlib.axes.Axes, default=None
        Where to draw. By default, a new figure is made.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.
    """
    surface = _Surface(model, X, None if feature is None else [feature], 1)
    if surface.model.classes:
        raise TypeError("regression_fit takes a regressor. For classes, use decision_regions.")
    grid, ax = surface.grid(surface.features[0], 2000), axes(ax)
    points, targets = surface.points(y)
    ax.scatter(points[:, 0], targets, s=10, color="0.6", linewidths=0)
    lines = ax.plot(grid, surface.predict([grid]), drawstyle="steps-mid", linewidth=1.8)
    if len(lines) > 1:
        add_legend(ax, lines, [f"quantile {quantile:g}" for quantile in surface.model.quantiles])
    ax.set_ylabel(surface.quantity if y is None else "target and prediction")
    surface.annotate(ax)
    return ax


class _Surface:
    """A model's partial dependence on `count` features; by default, the most important."""

    def __init__(self, estimator: TreeEstimator, X: Any, features: Any, count: int) -> None:
        self._inspector = Inspector(estimator)
        self.model = model = self._inspector.model
        model.require_baseline()
        if model.n_outputs > 1:
            raise ValueError("A model with several outputs cannot be drawn.")
        if len(model.quantiles) > 1 and count > 1:
            raise ValueError("Several quantiles cannot be drawn as colours. Use regression_fit.")
        if features is None and model.n_features == count:
            features = range(count)
        elif features is None:
            if model.scores_anomalies:
                raise ValueError(
                    "An isolation forest has no importances. Name the columns to draw."
                )
            features = sorted(np.argsort(-estimator.feature_importances_, kind="stable")[:count])
        found = list(map(model.find_feature, features))
        self.features = [feature for feature in dict.fromkeys(found) if feature is not None]
        if not len(self.features) == len(found) == count:
            raise ValueError(f"This takes {count} of the model's columns, not {list(features)}.")
        self._values = encode(estimator, X)
        self._rows = np.random.default_rng(0).permutation(len(self._values))
        self._n_averaged = 1
        self.quantity = "anomaly score" if model.scores_anomalies else "prediction"

    def grid(self, feature: int, n_steps: int) -> Float64Array:
        """Every category, or even steps over the rows' values."""
        if count := _n_labels(self.model, feature):
            return np.arange(float(count))
        finite = self._values[np.isfinite(self._values[:, feature]), feature]
        if not len(finite):
            raise ValueError(f"Column {self.model.name_of(feature)!r} has no finite value to draw.")
        margin = np.ptp(finite) * 0.03 or 0.5
        return np.linspace(finite.min() - margin, finite.max() + margin, n_steps)

    def predict(self, grids: list[Float64Array]) -> Float64Array:
        """The mean predictions, with an axis for each grid and one for the output columns."""
        steps, spread = zip(*map(self._distinct_steps, self.features, grids), strict=True)
        points = np.stack(np.meshgrid(*steps, indexing="ij"), axis=-1).reshape(-1, len(grids))
        if self.model.n_features > len(grids):
            affordable = _MOST_WALKS // (
                len(points) * (len(self.model.forest) + self.model.n_features)
            )
            self._n_averaged = min(int(np.clip(affordable, *_AVERAGED_ROWS)), len(self._rows))
        rows = self._values[self._rows[: self._n_averaged]]
        width = max(self.model.n_features, self.model.forest.n_columns)
        step, means = max(_VALUES_AT_ONCE // (len(rows) * width), 1), []
        for start in range(0, len(points), step):
            table = np.tile(rows, (len(points[start : start + step]), 1))
            table[:, self.features] = points[start : start + step].repeat(len(rows), axis=0)
            predicted = self._inspector.predictions(
                self._inspector.raw_scores(table, self.model.baseline)
            )
            means.append(predicted.reshape(-1, len(rows), predicted.shape[1]).mean(axis=1))
        return np.concatenate(means).reshape(*map(len, steps), -1)[np.ix_(*spread)]

    def _distinct_steps(self, feature: int, grid: Float64Array) -> tuple[Float64Array, Any]:
        """One step between each two thresholds, and which of those stands for each step."""
        if self.model.n_categories[feature]:
            return grid, np.arange(len(grid))
        splits = self.model.forest.trees.splits
        thresholds = np.unique(splits["threshold"][feature_in(splits["feature_flags"]) == feature])
        intervals = np.unique_all(np.searchsorted(thresholds, grid))
        return grid[intervals.indices], intervals.inverse_indices

    def points(self, y: Any) -> tuple[Float64Array, Float64Array]:
        """A sample of the rows, spread out along categorical columns; and their targets."""
        if y is None:
            return self._values[:0, self.features], np.empty(0)
        rows = self._rows[:_MOST_POINTS]
        jitter = np.random.default_rng(0).uniform(-0.3, 0.3, (len(rows), len(self.features)))
        jitter[:, [not _n_labels(self.model, feature) for feature in self.features]] = 0
        targets = self._inspector.targets_of(y, len(self._values))
        return self._values[rows][:, self.features] + jitter, targets[rows, 0]

    def annotate(self, ax: Any) -> None:
        """Name the axes, and say what was averaged."""
        for axis, feature in zip((ax.xaxis, ax.yaxis), self.features, strict=False):
            _name_axis(axis, self.model, feature, self._values[:, feature])
        if n_others := self.model.n_features - len(self.features):
            rows, others = counted(self._n_averaged, "row"), counted(n_others, "other column")
            ax.set_title(f"Averaged over the {others} of {rows}", size="medium")


def _n_labels(model: FittedModel, feature: int) -> int:
    """The categories of a column, or its two truth values; 0 for numbers."""
    return 2 if feature in model.schema.booleans else len(model.schema.categories.get(feature, ()))


def _name_axis(axis: Any, model: FittedModel, feature: int, values: Float64Array) -> None:
    axis.set_label_text(printable(model.name_of(feature)), **PLAIN)
    schema, count = model.schema, _n_labels(model, feature)
    if feature in schema.units:
        ticks, labels = _time_ticks(schema, feature, np.nanmin(values), np.nanmax(values))
    elif count or feature in schema.origins:
        if count:
            ticks = np.arange(0.0, count, -(-count // _MOST_TICKS))
        else:
            ticks = np.quantile(axis.get_data_interval(), [0.2, 0.4, 0.6, 0.8])
        labels = [printable(value_text(schema, feature, tick)) for tick in ticks.tolist()]
    else:
        return
    slant: dict[str, Any] = {}
    if axis.axis_name == "x" and len("".join(labels)) > 50:
        slant = {"rotation": 90} if len(labels) > 8 else {"rotation": 30, "ha": "right"}
    axis.set_ticks(ticks, labels, **slant, **PLAIN)


def _time_ticks(
    schema: Schema, feature: int, low: float, high: float
) -> tuple[Float64Array, list[str]]:
    """Positions and labels at whole years, months, days or the largest unit that gives enough."""
    times = np.array([schema.decode(feature, float(end)) for end in (low, high)])
    own_unit = np.datetime_data(times.dtype)[0]
    # Years and months have no fixed length, so a duration starts from days.
    for unit in _TIME_UNITS[2 * (times.dtype.kind == "m") :]:
        dtype = f"{times.dtype.kind}8[{unit}]"
        first, last = times.astype(dtype).astype(np.int64).tolist()
        if last - first >= _FEWEST_TIME_TICKS or unit == own_unit:
            break
    step = next(step for step in _TIME_STEPS if last - first < step * _MOST_TIME_TICKS)
    chosen = np.arange(first + -first % step, last + 1, step).astype(dtype).astype(times.dtype)
    chosen = chosen[chosen >= times[0]]
    ticks = low + (chosen.astype(np.int64) - float(times[0].astype(np.int64)))
    return ticks, [time_text(schema, feature, time) for time in chosen]
