"""A tree as the list of steps that TreeSHAP takes through it."""

import numpy as np

from gputrees.kernels.jit.decorators import allocating_kernel
from gputrees.kernels.layout.arrays import Float64Array, Int64Array, RecordArray
from gputrees.kernels.layout.trees import ScalarTrees
from gputrees.kernels.rules.background_shap import BACKGROUND_STEP
from gputrees.kernels.rules.routing import feature_in, value_goes_left
from gputrees.kernels.rules.tree_shap import (
    DOWN,
    FIRST_STEP,
    N_POINTS,
    OUTPUT_COLUMN,
    STEP,
    STOP_STEP,
    UP,
    ShapPlan,
)


@allocating_kernel
def list_steps(trees: ScalarTrees, n_features: int) -> tuple[RecordArray, Int64Array]:
    """The trees' steps, without those to leaves of 0, which change nothing.

    Also `ShapPlan.tree_ranges`, but for the column FIRST_POINT.
    """
    right, feature_flags, weight, value = (
        trees.right,
        trees.feature_flags,
        trees.weight,
        trees.value,
    )
    steps = np.empty(3 * right.size // 2 + 1, STEP)
    tree_ranges = np.zeros((trees.roots.size, OUTPUT_COLUMN + 1), np.int64)
    last_depth, passing, count = np.zeros(n_features, np.int64), np.ones(n_features), 0
    for tree, root in enumerate(trees.roots):
        tree_ranges[tree, FIRST_STEP] = count
        n_distinct = most_distinct = 0  # features on the present path, and on any
        # A split, a child, the child's depth, and the step down to it once that has been made.
        stack = [(root, child, 1, -1) for child in (right[root], root + 1) if right[root]]
        while stack:
            node, child, depth, down = stack.pop()
            feature = feature_in(feature_flags[node])
            if down >= 0:
                steps[count] = steps[down]
                steps[count].moves = UP
                last_depth[feature], passing[feature] = steps[down].earlier, steps[down].before
                n_distinct -= last_depth[feature] == 0
                count += 1
                continue
            step = steps[count]
            step.threshold, step.feature_flags = trees.threshold[node], feature_flags[node]
            step.is_left = child == node + 1
            step.fraction = weight[child] / weight[node] if weight[node] > 0 else 0.5
            step.before, step.earlier = passing[feature], last_depth[feature]
            step.value = value[child]
            step.depth = depth
            step.moves = DOWN if right[child] else DOWN | UP
            most_distinct = max(most_distinct, n_distinct + (step.earlier == 0))
            if right[child]:
                n_distinct += step.earlier == 0
                last_depth[feature], passing[feature] = depth, step.before * step.fraction
                stack.append((node, child, depth, count))
                stack.append((child, right[child], depth + 1, -1))
                stack.append((child, child + 1, depth + 1, -1))
            count += value[child] != 0
        tree_ranges[tree, STOP_STEP] = count
        tree_ranges[tree, N_POINTS] = (most_distinct + 1) // 2
        tree_ranges[tree, OUTPUT_COLUMN] = trees.columns[tree]
    return steps[:count], tree_ranges


@allocating_kernel
def route_background(plan: ShapPlan, columns: Float64Array, n_depths: int) -> RecordArray:
    """A `BACKGROUND_STEP` for each step, of up to 64 rows in `columns[feature, row]`."""
    routed = np.empty(plan.steps.size, BACKGROUND_STEP)
    passing, step_down = np.full(n_depths, -1), np.zeros(n_depths, np.int64)  # by depth
    for index in range(plan.steps.size):
        step, rows = plan.steps[index], routed[index]
        if step.moves & DOWN:
            split, taking = (step.threshold, step.feature_flags), 0
            values = columns[feature_in(step.feature_flags)]
            for row in range(values.size):
                is_left = value_goes_left(split, plan.category_bitsets, values[row])
                taking |= (is_left == step.is_left) << row
            passing[step.depth], step_down[step.depth] = passing[step.earlier] & taking, index
        rows.passing = passing[step.depth]
        rows.failing_here = passing[step.earlier] & ~rows.passing
        rows.after = routed[step_down[step.depth]].after = index + 1
    return routed
