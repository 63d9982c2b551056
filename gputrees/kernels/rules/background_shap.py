"""Shapley values of trees against background rows, which are also called interventional.

Take a row, a background row and a leaf. Some mixture of the two rows reaches the leaf unless both
fail the splits on one feature of its path. If the background row fails on `a` features and the row
on `b` others, each of the `a` *gains* value * (a - 1)! b! / (a + b)!, and each of the `b` *loses*
value * a! (b - 1)! / (a + b)!.

A row takes the steps of a `ShapPlan` with a group of 64 background rows, a bit for each, and skips
the subtrees that no mixture reaches. It keeps running totals of gains and losses. The edge at which
a row first fails on a feature gets what they grow by below that edge.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import int64, types, uint64
from numba.extending import intrinsic

from gputrees.kernels.jit.decorators import inline_function
from gputrees.kernels.layout.arrays import Array, Float64Array, Int64Array, RecordArray, ValueArray
from gputrees.kernels.rules.primitives import multiply_unfused, select
from gputrees.kernels.rules.routing import feature_in
from gputrees.kernels.rules.tree_shap import (
    DOWN,
    FAILS_HERE,
    FIRST_STEP,
    PASSES,
    STOP_STEP,
    UP,
    ShapPlan,
    case_of,
)

GROUP_ROWS = 64
GAIN, LOSS = range(2)

# What the rows of a group do at one step.
BACKGROUND_STEP = np.dtype(
    [
        ("passing", "i8"),  # those that pass all the splits on its feature so far
        ("failing_here", "i8"),
        ("after", "i8"),  # for a move down, the first step after the subtree
    ]
)


class BackgroundGroup(NamedTuple):
    """Up to `GROUP_ROWS` background rows."""

    steps: RecordArray  # one for each of the plan's
    members: int  # a bit for each row
    weights: Float64Array  # [b, a, GAIN or LOSS]: the ratios of factorials


class Walk(NamedTuple):
    """What one row keeps on its way through a tree."""

    cases: Int64Array  # [depth]
    reaching: Int64Array  # [depth]: the background rows with which it can get there
    totals_before: Float64Array  # [depth]: what the edge's part starts from
    n_failed: Int64Array  # [background row]: `a`
    gains: Float64Array  # [background row]


@intrinsic(target="generic")
def _lowest_bit(typing_context: Any, bits: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], ir.IntType(1)(1))

    return types.uint64(types.int64), emit


@inline_function
def explain_tree(
    plan: ShapPlan,
    ranges: Int64Array,
    group: BackgroundGroup,
    row: ValueArray,
    scales: Float64Array,
    walk: Walk,
    out: Array,
) -> None:
    """Add to `out[feature]` the values against each background row, times its `scales`."""
    walk.cases[0], walk.reaching[0] = PASSES, group.members
    for member in range(GROUP_ROWS):
        walk.n_failed[member], walk.gains[member] = 0, 0.0
    index, n_failed, losses = ranges[FIRST_STEP], 0, 0.0
    while index < ranges[STOP_STEP]:
        step, others = plan.steps[uint64(index)], group.steps[uint64(index)]
        feature, depth = uint64(feature_in(step.feature_flags)), uint64(step.depth)
        index += 1
        if step.moves != UP:
            earlier = walk.cases[uint64(step.earlier)]
            case = case_of(step, plan.category_bitsets, row[feature], earlier)
            allowed = select(case == PASSES, -1, others.passing)
            walk.cases[depth] = case
            walk.reaching[depth] = walk.reaching[uint64(step.depth - 1)] & allowed
        reaching, fails_here = walk.reaching[depth], walk.cases[depth] == FAILS_HERE
        failing = reaching & others.failing_here  # none, unless the row itself passes
        if not reaching:
            index = others.after
        elif step.moves == DOWN:
            n_failed += int64(fails_here)
            walk.totals_before[depth] = select(fails_here, -losses, _cross(walk, failing, 1))
        elif step.moves == UP:
            n_failed -= int64(fails_here)
            total = select(fails_here, -losses, _cross(walk, failing, -1))
            out[feature] += total - walk.totals_before[depth]
        else:
            weights = group.weights[uint64(n_failed + int64(fails_here))]
            gained, lost = _visit_leaf(walk, reaching, failing, weights, scales, step.value)
            losses += lost
            out[feature] += select(fails_here, -lost, gained)


@inline_function
def _cross(walk: Walk, failing: int, change: int) -> float:
    """Count an edge in or out for the background rows that fail there; return their gains."""
    total = 0.0
    while failing:
        member = _lowest_bit(failing)
        walk.n_failed[member] += change
        total += walk.gains[member]
        failing &= failing - 1
    return total


@inline_function
def _visit_leaf(
    walk: Walk,
    reaching: int,
    failing: int,
    weights: Float64Array,
    scales: Float64Array,
    value: float,
) -> tuple[float, float]:
    """The gains of the background rows that fail at its edge, and the loss against all of them."""
    gained = lost = 0.0
    while reaching:
        member = _lowest_bit(reaching)
        fails_here = (failing >> int64(member)) & 1
        n_failed = uint64(walk.n_failed[member] + fails_here)
        amount = multiply_unfused(scales[member], value)
        gain = multiply_unfused(amount, weights[n_failed, GAIN])
        walk.gains[member] += gain
        gained += select(fails_here != 0, gain, 0.0)
        lost += multiply_unfused(amount, weights[n_failed, LOSS])
        reaching &= reaching - 1
    return gained, lost
