"""The total order on a node's splits, and how a chosen split divides rows.

A *candidate id* packs the rank of a feature in the node's feature order, the last bin that goes
left, and the side of missing values. A *split key* puts the candidate's score above its inverted
id, so the greatest key is the best split. Ties go to the earliest feature, then to the lowest
threshold, then to missing values on the right.
"""

import math
from typing import NamedTuple

from gputrees.kernels.jit.decorators import inline_function
from gputrees.kernels.layout.bins import MAX_BIN, MISSING_BIN, BinEdges
from gputrees.kernels.layout.forest import ForestContext, Node, TreeParams
from gputrees.kernels.rules.primitives import (
    ScalarOrVector,
    bits_of_float32,
    from_float32_bits,
    select,
)
from gputrees.kernels.rules.random import (
    THRESHOLD_COUNTER,
    feature_at,
    point_between,
    random_fraction,
)

NO_SPLIT = 0  # below every key
MISSING_RIGHT = 1  # added to a candidate id
_ID_MASK = 0xFFFFFFFF
_TIE_ORDER = _ID_MASK - MISSING_RIGHT
_ABOVE_ALL_BINS = 0x1FFFF


class BinSplit(NamedTuple):
    """A split in terms of bins: those up to and including `bin_threshold` go left."""

    feature: int
    bin_threshold: int
    missing_left: bool


class PartitionResult(NamedTuple):
    """What partitioning a node's rows found out."""

    n_left: int
    gap: int  # the least `distance_right`
    has_missing: bool


@inline_function
def candidate_id(
    params: TreeParams, feature_rank: ScalarOrVector, bin_index: ScalarOrVector
) -> ScalarOrVector:
    """The id of the split after `bin_index`, with missing values on the left."""
    return ((feature_rank << params.bin_bits) + bin_index) << 1


@inline_function
def split_key(
    score: ScalarOrVector, candidate: ScalarOrVector, allowed: ScalarOrVector
) -> ScalarOrVector:
    """The key of a float32 score; NO_SPLIT if not allowed, and less if the score is negative."""
    return select(allowed, (bits_of_float32(score) << 32) | (candidate ^ _TIE_ORDER), NO_SPLIT)


@inline_function
def score_in(key: int) -> float:
    """A key's score."""
    return from_float32_bits(key >> 32)


@inline_function
def sides_allowed(
    params: TreeParams,
    left_rows: ScalarOrVector,
    n_rows: int,
    left_weight: ScalarOrVector,
    weight: int,
) -> ScalarOrVector:
    """Whether both sides are large enough. Rows need counting only if a leaf must hold several."""
    allowed = both_sides_have(params.min_weight_leaf, left_weight, weight)
    if params.min_samples_leaf > 1:
        return allowed & both_sides_have(params.min_samples_leaf, left_rows, n_rows)
    return allowed


@inline_function
def both_sides_have(least: int, left: ScalarOrVector, total: int) -> ScalarOrVector:
    """Whether a split leaves at least so much of the `total` on each side."""
    return (left >= least) & (left <= total - least)


@inline_function
def feature_rank_in(params: TreeParams, key: int) -> int:
    """The place of a key's feature in its node's feature order."""
    return ((key & _ID_MASK) ^ _TIE_ORDER) >> (params.bin_bits + 1)


@inline_function
def decode_split(context: ForestContext, node: Node, key: int) -> BinSplit:
    """The split that a node's key names."""
    feature = feature_at(context, node, feature_rank_in(context.params, key))
    return decode_split_on(context.params, key, feature)


@inline_function
def decode_split_on(params: TreeParams, key: int, feature: int) -> BinSplit:
    """As `decode_split`, where the feature is already known."""
    candidate = (key & _ID_MASK) ^ _TIE_ORDER
    bin_index = (candidate >> 1) & ((1 << params.bin_bits) - 1)
    if bin_index == MISSING_BIN:  # missing values alone go right: no threshold is below -inf
        return BinSplit(feature, MAX_BIN, False)
    return BinSplit(feature, bin_index, (candidate & MISSING_RIGHT) == 0)


@inline_function
def bin_goes_left(bin_split: BinSplit, bin_index: ScalarOrVector) -> ScalarOrVector:
    """Whether a row in this bin goes to the left child."""
    # One comparison: subtracting 1 wraps MISSING_BIN round to the top.
    shift = 0 if bin_split.missing_left else 1
    return ((bin_index - shift) & _ABOVE_ALL_BINS) <= bin_split.bin_threshold - shift


@inline_function
def distance_right(bin_split: BinSplit, bin_index: ScalarOrVector) -> ScalarOrVector:
    """0 for the first bin on the right; more than any true distance for the bins on the left."""
    return (bin_index - (bin_split.bin_threshold + 1)) & _ABOVE_ALL_BINS


@inline_function
def threshold_of(context: ForestContext, node: Node, bin_split: BinSplit, gap: int) -> float:
    """A split's raw threshold: midway across the gap in the node's values, or a random point."""
    if context.params.random_splits:
        fraction = random_fraction(node.seed, THRESHOLD_COUNTER)
        return threshold_between(context.bin_edges, bin_split, 0, fraction)
    return threshold_between(context.bin_edges, bin_split, gap, 0.5)


@inline_function
def threshold_between(bin_edges: BinEdges, bin_split: BinSplit, gap: int, fraction: float) -> float:
    """A point between the last bin on the left and the bin `gap + 1` after it."""
    if bin_split.bin_threshold == MAX_BIN:
        return math.inf
    last_left = bin_edges.offsets[bin_split.feature] + bin_split.bin_threshold
    below, above = bin_edges.bin_max[last_left], bin_edges.bin_min[last_left + 1 + gap]
    threshold = point_between(below, above, fraction)
    return threshold if below <= threshold < above else below


@inline_function
def pack_feature_flags(bin_split: BinSplit, partition_result: PartitionResult, n_rows: int) -> int:
    """A split's `feature_flags`. Missing values that the node never saw follow most of its rows."""
    missing_left = select(
        partition_result.has_missing, bin_split.missing_left, 2 * partition_result.n_left > n_rows
    )
    return (bin_split.feature << 1) | missing_left
