"""A model's trees, and background rows, in the form that the SHAP kernels take."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import beta, roots_legendre

from gputrees.kernels.host.tree_shap import list_steps, route_background
from gputrees.kernels.layout.arrays import Float64Array, Int64Array, ValueArray
from gputrees.kernels.layout.trees import FIRST_SPLIT, ScalarTrees
from gputrees.kernels.rules.background_shap import GROUP_ROWS, BackgroundGroup
from gputrees.kernels.rules.tree_shap import FIRST_POINT, N_POINTS, ShapPlan, stack_shape
from gputrees.model.fitted import FittedModel

_SPLITS_AT_ONCE = 1 << 19


def explained_columns(fitted: FittedModel) -> int:
    """How many output columns have plans. Of two complementary ones, only the second has."""
    return 1 if fitted.is_complementary else fitted.forest.n_columns


def shap_plans(fitted: FittedModel) -> Iterator[tuple[ShapPlan, Float64Array]]:
    """A plan for each run of trees, and its mean in each column. A lone one is kept."""
    forest, width = fitted.forest, explained_columns(fitted)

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
    steps, tree_ranges = list_steps(trees, n_features)
    counts, which = np.unique_inverse(tree_ranges[:, N_POINTS])
    points = np.concatenate([np.empty((0, 2)), *map(_legendre_rule, counts[counts > 0].tolist())])
    tree_ranges[:, FIRST_POINT] = (np.cumsum(counts) - counts)[which]
    return ShapPlan(steps, trees.category_bitsets, tree_ranges, points)


@functools.cache
def _legendre_rule(n_points: int) -> Float64Array:
    """Points and weights on [0, 1], exact for a path of up to twice as many features."""
    points, weights = roots_legendre(n_points)
    return np.column_stack([(points + 1) / 2, weights / 2])


def _means(trees: ScalarTrees, width: int) -> Float64Array:
    owners = np.repeat(np.arange(len(trees.roots)), np.diff(trees.roots, append=len(trees.right)))
    fractions = trees.weight / trees.weight[trees.roots][owners]
    return np.bincount(
        trees.columns[owners], np.where(trees.right, 0.0, trees.value * fractions), width
    ).astype(float)


class BackgroundPass(NamedTuple):
    """One pass through the trees against some of the background rows."""

    rows: slice
    plan: ShapPlan
    group: BackgroundGroup  # what those rows do at the plan's steps


def background_groups(plan: ShapPlan, background: ValueArray) -> Iterator[BackgroundPass]:
    """Divide the background rows into groups, and route each through the plan."""
    n_depths, n_points = stack_shape(plan)
    n_failed = np.arange(2 * n_points + 1.0)  # a path has at most two features for each point
    gains = np.where(n_failed, beta(np.maximum(n_failed, 1), n_failed[:, None] + 1), 0.0)
    weights, ranges = np.stack([gains, gains.T], axis=2).copy(), plan.tree_ranges.copy()
    ranges[:, N_POINTS] = ranges[:, N_POINTS] > 0  # one traversal of each tree that has steps
    plan = plan._replace(tree_ranges=ranges)
    for start in range(0, len(background), GROUP_ROWS):
        rows = slice(start, start + GROUP_ROWS)
        columns = np.array(background[rows].T, float, order="C")
        n_rows = columns.shape[1]
        members = -1 if n_rows == GROUP_ROWS else (1 << n_rows) - 1
        routed = route_background(plan, columns, n_depths)
        yield BackgroundPass(rows, plan, BackgroundGroup(routed, members, weights))
