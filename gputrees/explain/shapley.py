"""How much each column of a row moved its prediction."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.special import roots_legendre

from gputrees.backend.protocols import Backend
from gputrees.backend.selection import DeviceRequest, run_on_device
from gputrees.data.arrays import dense_blocks, device_id, to_device_of, to_host
from gputrees.estimators.base import TreeEstimator
from gputrees.estimators.inspection import Inspector
from gputrees.explain.conditions import value_text
from gputrees.kernels.host.tree_shap import list_steps
from gputrees.kernels.layout.arrays import Array, Float64Array, Int64Array
from gputrees.kernels.layout.trees import FIRST_SPLIT
from gputrees.kernels.rules.tree_shap import ShapPlan
from gputrees.model.fitted import FittedModel, ScalarTrees

_SPLITS_AT_ONCE = 1 << 19
_SECONDS_PER_SPLIT = 4e-9  # for a row on one core, roughly; it only steers device="auto"


@dataclass(frozen=True)
class ShapValues:
    """For each row, `base_values + values.sum(axis=1)` is the model's output.

    That is `predict_proba` or `predict` for trees and forests, and the raw score for boosters.
    Where it has several columns, both arrays have a last axis for them.
    """

    values: Array  # [row, feature]
    base_values: Array  # [row]
    feature_names: list[str]
    _model: FittedModel = field(repr=False)
    _encoded: Array = field(repr=False)

    def to_shap(self) -> Any:
        """A `shap.Explanation`, whose plots show classes, categories and times by name."""
        import shap

        data = np.concatenate([to_host(block) for _, block in dense_blocks(self._encoded)])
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
            output_names=self._output_names(),
        )

    def _output_names(self) -> list[str] | None:
        """For the last axis, if there is one."""
        classes = self._model.classes
        if self.values.ndim == 2:
            return None
        if len(classes) == 1:
            return list(map(str, classes[0]))
        if not classes:
            return [f"y{output}" for output in range(self._model.n_outputs)]
        return [f"y{output}={label}" for output, labels in enumerate(classes) for label in labels]


def shap_values(model: TreeEstimator, X: Any) -> ShapValues:
    """Exact path-dependent TreeSHAP, on the model's device. Results are where `X` is.

    Examples
    --------
    >>> from gputrees import DecisionTreeRegressor
    >>> tree = DecisionTreeRegressor().fit([[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 10, 11])
    >>> shap_values(tree, [[1, 0]]).values.round(9).tolist()
    [[5.0, -0.5]]
    """
    inspector = Inspector(model)
    fitted = inspector.model
    fitted.require_baseline()
    encoded, forest = inspector.values_of(X), fitted.forest
    n_rows, width = encoded.shape[0], 1 if fitted.is_complementary else forest.n_columns

    def explain(backend: Backend) -> tuple[Array, Array]:
        xp, means = backend.xp, np.zeros(width)
        out = xp.zeros((width, forest.n_features, n_rows))
        for plan, mean in _plans(fitted, width):
            means += mean
            if len(plan.steps):
                for rows, block in dense_blocks(encoded, backend.block_size()):
                    backend.add_shapley(plan, backend.upload(block), out[:, :, rows])
        out /= fitted.divisor
        base = fitted.baseline[-width:] + means / fitted.divisor
        if fitted.is_complementary:
            out, base = xp.concatenate([0.0 - out, out]), np.append(1 - base, base)
        values, base = out.T, np.tile(base, (n_rows, 1))
        if forest.n_columns == 1 and not forest.n_classes[0]:
            values, base = values[:, :, 0], base[:, 0]
        return to_device_of(values, encoded), to_device_of(base, encoded)

    seconds = n_rows * len(forest.trees.splits) * _SECONDS_PER_SPLIT
    request = DeviceRequest(model.device, model.n_jobs, seconds, device_id(encoded), strict=False)
    return ShapValues(*run_on_device(request, explain), fitted.feature_names, fitted, encoded)


def _plans(fitted: FittedModel, width: int) -> Iterator[tuple[ShapPlan, Float64Array]]:
    """For runs of trees, with the mean that they add to each column. A lone one is kept."""
    forest = fitted.forest

    def plan(numbers: Int64Array) -> tuple[ShapPlan, Float64Array]:
        trees = fitted.scalar_trees(numbers.tolist())
        return _plan(trees, forest.n_features), _means(trees, width)

    changes = np.diff(forest.trees.offsets[:-1, FIRST_SPLIT] // _SPLITS_AT_ONCE)
    runs = np.split(np.arange(len(forest)), np.flatnonzero(changes) + 1)
    if len(runs) == 1:
        yield forest.derived(f"shap {fitted.hard_vote}", lambda: plan(runs[0]))
    else:
        yield from map(plan, runs)


def _plan(trees: ScalarTrees, n_features: int) -> ShapPlan:
    steps, tree_ranges = list_steps(trees[:5], trees.roots, n_features)
    counts, which = np.unique_inverse((tree_ranges[:, 2] + 1) // 2)
    points = np.concatenate([np.empty((0, 2)), *map(_legendre_rule, counts[counts > 0].tolist())])
    firsts = np.cumsum(counts) - counts
    tree_ranges = np.column_stack([tree_ranges[:, :2], firsts[which], counts[which], trees.columns])
    return ShapPlan(steps, trees.category_bitsets, tree_ranges, points)


@functools.cache
def _legendre_rule(n_points: int) -> Float64Array:
    """On [0, 1]; exact for a path of up to twice as many features."""
    points, weights = roots_legendre(n_points)
    return np.column_stack([(points + 1) / 2, weights / 2])


def _means(trees: ScalarTrees, width: int) -> Float64Array:
    owners = np.repeat(np.arange(len(trees.roots)), np.diff(trees.roots, append=len(trees.right)))
    fractions = trees.weight / trees.weight[trees.roots][owners]
    return np.bincount(
        trees.columns[owners], np.where(trees.right, 0.0, trees.value * fractions), width
    ).astype(float)
