"""A tree as the list of steps that TreeSHAP takes through it."""

import numpy as np

from gputrees.kernels.jit.decorators import allocating_kernel
from gputrees.kernels.layout.arrays import Array, Float64Array, RecordArray
from gputrees.kernels.rules.background_shap import BACKGROUND_STEP
from gputrees.kernels.rules.routing import feature_in, value_goes_left
from gputrees.kernels.rules.tree_shap import DOWN, STEP, UP, ShapPlan


@allocating_kernel
def list_steps(
    nodes: tuple[Array, Array, Array, Array, Array], roots: Array, n_features: int
) -> tuple[Array, Array]:
    """The steps of `ScalarTrees`, without those to leaves of 0, which change nothing.

    Also, for each tree: its first step, its stop, and the most features on one of its paths.
    """
    right, feature_flags, threshold, weight, value = nodes
    steps, tree_ranges = (
        np.empty(3 * right.size // 2 + 1, STEP),
        np.zeros((roots.size, 3), np.int64),
    )
    last_depth, passing, count = np.zeros(n_features, np.int64), np.ones(n_features), 0
    for tree, root in enumerate(roots):
        tree_ranges[tree, 0], n_distinct = count, 0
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
            step.threshold, step.feature_flags, step.is_left = (
                threshold[node],
                feature_flags[node],
                child == node + 1,
            )
            step.fraction = weight[child] / weight[node] if weight[node] > 0 else 0.5
            step.before, step.earlier = passing[feature], last_depth[feature]
            step.value = value[child]
            step.depth = depth
            step.moves = DOWN if right[child] else DOWN | UP
            tree_ranges[tree, 2] = max(tree_ranges[tree, 2], n_distinct + (step.earlier == 0))
            if right[child]:
                n_distinct += step.earlier == 0
                last_depth[feature], passing[feature] = depth, step.before * step.fraction
                stack.append((node, child, depth, count))
                stack.append((child, right[child], depth + 1, -1))
                stack.append((child, child + 1, depth + 1, -1))
            count += value[child] != 0
        tree_ranges[tree, 1] = count
    return steps[:count], tree_ranges


@allocating_kernel
def route_background(plan: ShapPlan, columns: Float64Array, n_depths: int) -> RecordArray:
    """A `BACKGROUND_STEP` for each step, of up to 64 rows in `columns[feature, row]`."""
    routed = np.empty(plan.steps.size, BACKGROUND_STEP)
    passing, step_down = np.full(n_depths, -1), np.zeros(n_depths, np.int64)  # by depth
    for index in range(plan.steps.size):
        step, own = plan.steps[index], routed[index]
        if step.moves & DOWN:
            split, taking = (step.threshold, step.feature_flags), 0
            values = columns[feature_in(step.feature_flags)]
            for row in range(values.size):
                is_left = value_goes_left(split, plan.category_bitsets, values[row])
                taking |= (is_left == step.is_left) << row
            passing[step.depth], step_down[step.depth] = passing[step.earlier] & taking, index
        own.passing = passing[step.depth]
        own.failing_here = passing[step.earlier] & ~own.passing
        own.after = routed[step_down[step.depth]].after = index + 1
    return routed
