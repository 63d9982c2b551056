"""From the sums on the left of a candidate split to its key, however a search found the sums."""

from typing import NamedTuple

from numba import float32, int32

from gputrees.kernels.cuda.compiler import cuda, device_function
from gputrees.kernels.cuda.forest.node_stats import OpenNode
from gputrees.kernels.cuda.forest.queues import KEY, Queues
from gputrees.kernels.cuda.warp import group_max
from gputrees.kernels.layout.forest import (
    VARIANCE,
    Arena,
    ForestContext,
    NodeStats,
    TreeParams,
)
from gputrees.kernels.rules.criteria import class_score, poisson_score, quantize, variance_score
from gputrees.kernels.rules.monotonic import direction_at, keeps_order, side_values, value_scale
from gputrees.kernels.rules.primitives import multiply_unfused
from gputrees.kernels.rules.split_key import (
    MISSING_RIGHT,
    NO_SPLIT,
    candidate_id,
    sides_allowed,
    split_key,
)


class SplitSums(NamedTuple):
    """What a candidate divides, for one output."""

    n_left: int  # need only be right if a leaf must hold several rows
    left_weight: int
    left_sum: int  # of the weighted fixed-point targets; of two classes, the second's weight
    total: int  # the same in the whole node
    left_terms: int  # the sums of `class_term`, for Gini and entropy
    right_terms: int
    node_terms: int


@device_function
def sums_without_terms(n_left: int, left_weight: int, left_sum: int, total: int) -> SplitSums:
    """The sums of a candidate, for a criterion that has no class terms."""
    return SplitSums(
        n_left, left_weight, left_sum, total, left_terms=0, right_terms=0, node_terms=0
    )


@device_function
def has_class_terms(params: TreeParams) -> bool:
    """Whether the score comes from each class's weight, and not from a sum of targets."""
    return params.n_classes > 0 and params.criterion != VARIANCE


@device_function
def score_of(
    params: TreeParams, stats: NodeStats, scale: float, sums: SplitSums, node_terms: int
) -> float:
    """The float32 score for the output that `stats` describes.

    A caller that passes the same `node_terms` for all candidates spares each their computation.
    """
    if params.criterion == VARIANCE:
        return variance_score(sums.left_weight, sums.left_sum, stats.weight, sums.total)
    if not params.n_classes:
        floor = multiply_unfused(stats.low, scale)
        return poisson_score(sums.left_weight, sums.left_sum, stats.weight, sums.total, floor)
    return class_score(
        params.criterion,
        sums.left_weight,
        stats.weight,
        sums.left_terms,
        sums.right_terms,
        node_terms,
        scale,
    )


@device_function
def is_allowed(
    context: ForestContext,
    arena: Arena,
    parent: OpenNode,
    feature: int,
    bin_threshold: int,
    sums: SplitSums,
) -> bool:
    """Whether a split keeps to the limits on leaves, and to the feature's monotonic constraint."""
    params, node, stats = context.params, parent.node, parent.stats
    n_rows = node.stop - node.start
    allowed = sides_allowed(params, sums.n_left, n_rows, sums.left_weight, stats.weight)
    if not (context.monotonic_cst.size and context.monotonic_cst[feature]):
        return allowed
    # A classifier's sums count the second class as 1, and not in the units of `value_scale`.
    unit = quantize(stats.high, stats.low, value_scale(stats)) if params.n_classes else 1
    values = side_values(stats, sums.left_weight, sums.left_sum * unit, sums.total * unit)
    direction = direction_at(context.monotonic_cst[feature], bin_threshold)
    return allowed and keeps_order(arena.bounds[node.start], direction, values)


@device_function
def key_of(
    params: TreeParams, score: float, feature_rank: int, bin_threshold: int, missing_right: bool
) -> int:
    """A split's key, or NO_SPLIT for a negative score."""
    candidate = candidate_id(params, feature_rank, bin_threshold) + missing_right * MISSING_RIGHT
    return split_key(score, candidate, score >= float32(0))


@device_function
def record_best_key(queues: Queues, entry: int, key: int, width: int) -> None:
    """Raise a node's key to the best in a group of lanes. An atomic settles ties of the score."""
    score_bits = int32(key >> 32)
    if group_max(score_bits, width) == score_bits and key != NO_SPLIT:
        cuda.atomic.max(queues.counters[entry], KEY, key)
