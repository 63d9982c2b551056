"""Shapley values on the CPU, and the plan of them for either backend."""

import numpy as np

from gputrees.kernels.compilation import allocating_kernel, cpu_kernel
from gputrees.kernels.cpu.memory import aligned
from gputrees.kernels.cpu.threads import Workers
from gputrees.kernels.layout import Array
from gputrees.kernels.rules.routing import feature_in
from gputrees.kernels.rules.shapley import DOWN, STEP, UP, Plan, Stacks, explain_rows, stack_shape

_MOST_ROWS = 128  # at once; more would push the top of the stacks out of the level-1 cache
_STACK_BYTES = 32 << 20
_STEPS_AT_ONCE = 1 << 20  # so that Ctrl-C is soon seen


def add_shapley(plan: Plan, values: Array, out: Array, workers: Workers) -> None:
    shape = stack_shape(plan)
    runs = np.split(plan.tours, np.flatnonzero(np.diff(plan.tours[:, 0] // _STEPS_AT_ONCE)) + 1)

    def explain(rows: slice) -> None:
        columns = np.array(values[rows].T, float, order="C")
        n_rows = columns.shape[1]
        stacks = Stacks(
            aligned((shape[0], n_rows), float),
            *(aligned((*shape, n_rows), float) for _ in range(2)),
        )
        own = aligned((*out.shape[:2], n_rows), float)
        own[:] = out[:, :, rows]
        for tours in runs:
            if not workers.stop[0]:
                _explain(plan._replace(tours=tours), columns, stacks, own)
        out[:, :, rows] = own

    longest = min(max(_STACK_BYTES // (16 * shape[0] * shape[1]), 1), _MOST_ROWS)
    workers.over_slices(explain, len(values), len(plan.steps) * len(values), longest, 1)


@cpu_kernel
def _explain(plan: Plan, columns: Array, stacks: Stacks, out: Array) -> None:
    explain_rows(plan, columns, stacks, (0, columns.shape[1]), out)


@allocating_kernel
def list_steps(
    nodes: tuple[Array, Array, Array, Array, Array], roots: Array, n_features: int
) -> tuple[Array, Array]:
    """The steps of `ScalarTrees`, without those to leaves of 0, which change nothing.

    Also, for each tree: its first step, its stop, and the most features on one of its paths.
    """
    right, test, threshold, weight, value = nodes
    steps, tours = np.empty(3 * right.size // 2 + 1, STEP), np.zeros((roots.size, 3), np.int64)
    last_depth, passing, count = np.zeros(n_features, np.int64), np.ones(n_features), 0
    for tree, root in enumerate(roots):
        tours[tree, 0], n_distinct = count, 0
        # A split, a child, the child's depth, and the step down to it once that has been made.
        stack = [(root, child, 1, -1) for child in (right[root], root + 1) if right[root]]
        while stack:
            node, child, depth, down = stack.pop()
            feature = feature_in(test[node])
            if down >= 0:
                steps[count] = steps[down]
                steps[count].moves = UP
                last_depth[feature], passing[feature] = steps[down].earlier, steps[down].before
                n_distinct -= last_depth[feature] == 0
                count += 1
                continue
            step = steps[count]
            step.threshold, step.test, step.is_left = threshold[node], test[node], child == node + 1
            step.share = weight[child] / weight[node] if weight[node] > 0 else 0.5
            step.before, step.earlier = passing[feature], last_depth[feature]
            step.value = value[child]
            step.depth = depth
            step.moves = DOWN if right[child] else DOWN | UP
            tours[tree, 2] = max(tours[tree, 2], n_distinct + (step.earlier == 0))
            if right[child]:
                n_distinct += step.earlier == 0
                last_depth[feature], passing[feature] = depth, step.before * step.share
                stack.append((node, child, depth, count))
                stack.append((child, right[child], depth + 1, -1))
                stack.append((child, child + 1, depth + 1, -1))
            count += value[child] != 0
        tours[tree, 1] = count
    return steps[:count], tours
