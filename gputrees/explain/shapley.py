"""How much each column of a row moved its prediction."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from gputrees.backend.protocols import Backend
from gputrees.backend.selection import DeviceRequest, run_on_device
from gputrees.data.arrays import dense_blocks, device_id, to_device_of, to_host
from gputrees.estimators.base import TreeEstimator
from gputrees.estimators.inspection import Inspector
from gputrees.explain.conditions import value_text
from gputrees.explain.shap_plans import background_groups, explained_columns, shap_plans
from gputrees.explain.slopes import slopes, softmax_slopes
from gputrees.kernels.layout.arrays import Array, Float64Array, ValueArray
from gputrees.kernels.rules.background_shap import GROUP_ROWS
from gputrees.kernels.rules.tree_shap import pair_position
from gputrees.model.fitted import FittedModel

# For a row and a split on one core, roughly; they only steer device="auto".
_SECONDS_PER_SPLIT, _SECONDS_FOR_PAIRS, _SECONDS_PER_BACKGROUND_ROW = 4e-9, 15e-9, 0.5e-9
_SLOPES_AT_ONCE = 1 << 21


@dataclass(frozen=True)
class ShapValues:
    """How much each column moved each row's prediction, as `shap_values` returns it.

    For each row, the base value and the values add up to the output that was explained. If that
    has several columns, such as one for each class, both arrays have a last axis for them.

    Attributes
    ----------
    values : array of shape (n_samples, n_features)
        From `shap_interaction_values`, the shape is (n_samples, n_features, n_features).
    base_values : array of shape (n_samples,)
        The model's mean output, on its training rows or on the background rows.
    feature_names : list of str
        The names of the columns.
    output_names : list of str or None
        The names along the last axis, if there is one for classes or outputs.
    """

    values: Array
    base_values: Array
    feature_names: list[str]
    _model: FittedModel = field(repr=False)
    _encoded: Array = field(repr=False)

    def to_shap(self) -> Any:
        """Convert to the `shap` package's type, for its plots.

        Returns
        -------
        shap.Explanation
            It shows categories and times by name. With an axis for classes, `[..., "name"]`
            selects one.
        """
        import shap

        data = _dense(self._encoded)
        schema, shown = self._model.schema, None
        if schema.converted:
            shown = data.astype(object)
            for j in schema.converted:
                shown[:, j] = [value_text(schema, j, value) for value in data[:, j].tolist()]
        return shap.Explanation(
            to_host(self.values),
            to_host(self.base_values),
            data,
            shown,
            feature_names=self.feature_names,
            output_names=self.output_names,
        )

    @property
    def output_names(self) -> list[str] | None:
        """The names along the last axis, if there is one for classes or outputs."""
        return None if self.base_values.ndim == 1 else self._model.column_names


def shap_values(
    model: TreeEstimator,
    X: Any,
    *,
    background: Any = None,
    output: Literal["raw", "probability", "prediction"] = "raw",
) -> ShapValues:
    """Divide each row's prediction among its columns, with exact TreeSHAP.

    Parameters
    ----------
    model : estimator
        A fitted tree, forest, booster or imported model. Its `device` and `n_jobs` apply.
    X : table of shape (n_samples, n_features)
        The rows to explain, in any form that `predict` takes.
    background : table of shape (n_background, n_features), default=None
        Rows to compare with, which gives interventional values. All of them are used, and the time
        grows with their number; 100 to 1,000 are usual. None compares with the training rows, as
        the trees counted them, which gives path-dependent values.
    output : {"raw", "probability", "prediction"}, default="raw"
        What the values add up to. "raw" is `predict_proba` or `predict` for trees and forests, the
        raw score for boosters, such as the log-odds, and the mean path length for an isolation
        forest. "probability" is a classifier's `predict_proba`, and "prediction" a regressor's
        `predict` or an isolation forest's `-score_samples`. Where those differ from "raw", they
        need a `background`, and the values against each of its rows are rescaled so that they add
        up to the difference in the output.

    Returns
    -------
    ShapValues
        Its arrays are on the GPU if `X` is. A booster of two classes explains the second.

    Examples
    --------
    >>> from gputrees import DecisionTreeRegressor
    >>> tree = DecisionTreeRegressor().fit([[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 10, 11])
    >>> shap_values(tree, [[1, 0]]).values.round(9).tolist()
    [[5.0, -0.5]]
    >>> shap_values(tree, [[1, 0]], background=[[0, 1]]).values.round(9).tolist()
    [[10.0, -1.0]]
    """
    inspector = Inspector(model)
    values, through_link = inspector.values_of(X), _needs_link(inspector.model, output)
    if background is not None:
        job, others = _Job(inspector, values), _dense(inspector.values_of(background))
        seconds = _SECONDS_PER_BACKGROUND_ROW * len(others)
        return job.run(lambda backend: job.against(backend, others, through_link), seconds)
    if through_link:
        raise ValueError(
            f"output={output!r} needs rows to compare with, for this model. Pass about 100 of the "
            "training rows as `background`."
        )
    return explain_encoded(inspector, values)


def explain_encoded(inspector: Inspector, values: Array) -> ShapValues:
    """The path-dependent values of rows that the model's schema has encoded."""
    job, n_features = _Job(inspector, values), inspector.model.n_features
    return job.run(lambda backend: job.path_dependent(backend, n_features), _SECONDS_PER_SPLIT)


def shap_interaction_values(model: TreeEstimator, X: Any) -> ShapValues:
    """Divide each row's prediction among its columns and their pairs, with exact TreeSHAP.

    Parameters
    ----------
    model : estimator
        A fitted tree, forest, booster or imported model. Its `device` and `n_jobs` apply.
    X : table of shape (n_samples, n_features)
        The rows to explain. The result takes `8 * n_features**2` bytes for each row and class.

    Returns
    -------
    ShapValues
        `values[row, i, j]` and `values[row, j, i]` each hold half of the interaction of two
        columns, and `values[row, i, i]` what column `i` does alone. Summing over `j` gives the
        result of `shap_values(model, X)`.

    Examples
    --------
    >>> from gputrees import DecisionTreeRegressor
    >>> tree = DecisionTreeRegressor().fit([[0, 0], [0, 1], [1, 0], [1, 1]], [0, 0, 0, 8])
    >>> shap_interaction_values(tree, [[1, 1]]).values.round(9).tolist()
    [[[2.0, 1.0], [1.0, 2.0]]]
    """
    inspector = Inspector(model)
    job = _Job(inspector, inspector.values_of(X))
    n_features = job.model.n_features

    def explain(backend: Backend) -> tuple[Array, Float64Array]:
        packed, base = job.path_dependent(backend, pair_position(0, n_features, n_features))
        return _as_matrices(backend.xp, packed, n_features), base

    return job.run(explain, _SECONDS_FOR_PAIRS)


class _Job:
    """A model and the rows to explain. Results are [output column, value, row], and base values."""

    def __init__(self, inspector: Inspector, encoded: Array) -> None:
        self.inspector, self.model = inspector, inspector.model
        self.model.require_baseline()
        self._encoded, self._width = encoded, explained_columns(self.model)
        self._n_rows = self._encoded.shape[0]

    def run(
        self, explain: Callable[[Backend], tuple[Array, Float64Array]], seconds_per_split: float
    ) -> ShapValues:
        """Call `explain` on the model's device, and arrange its results for users."""
        model, encoded, estimator = self.model, self._encoded, self.inspector.estimator

        def arrange(backend: Backend) -> tuple[Array, Array]:
            out, base = explain(backend)
            if model.is_complementary:
                out, base = backend.xp.concatenate([0.0 - out, out]), np.append(1 - base, base)
            values, base = out.T, np.tile(base, (self._n_rows, 1))
            if model.quantiles:
                values, base = _in_rising_order(backend.xp, values, backend.upload(base))
            elif model.forest.n_columns == 1 and not model.forest.n_classes[0]:
                values, base = values[..., 0], base[:, 0]
            return to_device_of(values, encoded), to_device_of(base, encoded)

        seconds = self._n_rows * len(model.forest.trees.splits) * seconds_per_split
        request = DeviceRequest(
            estimator.device, estimator.n_jobs, seconds, device_id(encoded), strict=False
        )
        return ShapValues(*run_on_device(request, arrange), model.feature_names, model, encoded)

    def path_dependent(self, backend: Backend, n_values: int) -> tuple[Array, Float64Array]:
        """With more values than features, the interactions follow the features' own values."""
        out, means = backend.xp.zeros((self._width, n_values, self._n_rows)), np.zeros(self._width)
        for plan, mean in shap_plans(self.model):
            means += mean
            if len(plan.steps):
                for rows, block in dense_blocks(self._encoded, backend.block_size()):
                    backend.add_shapley(plan, backend.upload(block), out[:, :, rows])
        if self.model.divisor > 1:
            out /= self.model.divisor
        return out, self.model.baseline[-self._width :] + means / self.model.divisor

    def against(
        self, backend: Backend, background: ValueArray, through_link: bool
    ) -> tuple[Array, Float64Array]:
        """The mean of the values against each background row."""
        model, inspector, width = self.model, self.inspector, self._width
        out = backend.xp.zeros((width, model.n_features, self._n_rows))
        other_raw = inspector.raw_scores(background, model.baseline)
        raw = inspector.raw_scores(self._encoded, model.baseline) if through_link else None
        groups = (
            group
            for plan, _ in shap_plans(model)
            if len(plan.steps)
            for group in background_groups(plan, background)
        )
        for others, plan, group in groups:
            for rows, block in self._blocks(backend, through_link):
                if raw is None:
                    scales = np.ones((1, width, GROUP_ROWS))
                else:
                    scales = np.ascontiguousarray(slopes(model, raw[rows], other_raw[others]))
                if raw is None or model.link != "softmax":
                    backend.add_background_shapley(plan, group, block, scales, out[:, :, rows])
                    continue
                for index in range(width):  # every class's trees move each probability
                    parts = backend.xp.zeros((width, model.n_features, len(block)))
                    of_class = np.ascontiguousarray(softmax_slopes(scales, index))
                    backend.add_background_shapley(plan, group, block, of_class, parts)
                    for part in parts:
                        out[index, :, rows] += part
        out /= model.divisor * len(background)
        outputs = inspector.predictions(other_raw) if through_link else other_raw
        if through_link and model.link == "logistic":  # the second class of each label
            outputs = outputs[:, 1::2]
        return out, outputs.mean(axis=0)[-width:]

    def _blocks(self, backend: Backend, has_slopes: bool) -> Iterator[tuple[slice, Array]]:
        """Dense rows on the backend; few enough for their slopes, if they have any."""
        step = max(_SLOPES_AT_ONCE // (self._width * GROUP_ROWS), 1) if has_slopes else self._n_rows
        for start in range(0, self._n_rows, step):
            some = range(start, min(start + step, self._n_rows))
            for rows, block in dense_blocks(self._encoded, backend.block_size(), some):
                yield rows, backend.upload(block)


def _needs_link(model: FittedModel, output: str) -> bool:
    """Whether `output` differs from the raw scores."""
    final = "probability" if model.classes else "prediction"
    if output not in ("raw", final):
        raise ValueError(f"For this model, output must be 'raw' or {final!r}, not {output!r}.")
    return output == final and model.link not in ("identity", "sort")


def _in_rising_order(xp: Any, values: Array, base: Array) -> tuple[Array, Array]:
    """Where a row's quantiles change places so as not to cross, so do their explanations."""
    axes = tuple(range(1, values.ndim - 1))  # of the features
    order = xp.argsort(base + values.sum(axis=axes), axis=-1)
    moved = xp.take_along_axis(values, xp.expand_dims(order, axes), -1)
    return moved, xp.take_along_axis(base, order, -1)


def _dense(values: Array) -> ValueArray:
    return np.concatenate([to_host(block) for _, block in dense_blocks(values)])


def _as_matrices(xp: Any, packed: Array, n_features: int) -> Array:
    """[output column, feature, feature, row], from the features' values and twice the pairs'."""
    out = xp.empty((len(packed), n_features, n_features, packed.shape[2]))
    alone, doubled = packed[:, :n_features], packed[:, n_features:]
    doubled *= 0.5
    for feature in range(1, n_features):
        first = pair_position(0, feature, n_features)
        with_earlier = packed[:, first : first + feature]
        out[:, feature, :feature] = out[:, :feature, feature] = with_earlier
    for feature in range(n_features):  # not `sum`, whose order differs between devices
        out[:, feature, feature] = 0.0
        alone -= out[:, feature]
    for feature in range(n_features):
        out[:, feature, feature] = alone[:, feature]
    return out
