"""A tree as the list of steps that TreeSHAP takes through it."""

import numpy as np

from gputrees.kernels.jit.decorators import allocating_kernel
from gputrees.kernels.layout.arrays import Array
from gputrees.kernels.rules.routing import feature_in
from gputrees.kernels.rules.tree_shap import DOWN, STEP, UP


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
