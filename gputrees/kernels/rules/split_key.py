"""The total order on a node's splits, and how a chosen split divides rows.

A candidate is a *tag*: the slot of its feature in the node's order, the last code that goes
left, and the side of missing values. Its *key* puts its score above the inverted tag, so the
greatest key is the best split, and ties go to the earliest feature, then to the lowest cut,
then to missing values on the right.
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
MISSING_RIGHT = 1  # added to a tag
_TAG_MASK = 0xFFFFFFFF
_TIE_ORDER = _TAG_MASK - MISSING_RIGHT
_ABOVE_ALL_BINS = 0x1FFFF


class BinSplit(NamedTuple):
    feature: int
    bin_threshold: int
    missing_left: bool


class PartitionResult(NamedTuple):
    """What dividing a node's rows found out."""

    n_left: int
    gap: int  # the least `distance_right`
    has_missing: bool


@inline_function
def candidate_id(
    params: TreeParams, slot: ScalarOrVector, bin_index: ScalarOrVector
) -> ScalarOrVector:
    return ((slot << params.bin_bits) + bin_index) << 1


@inline_function
def split_key(
    score: ScalarOrVector, tag: ScalarOrVector, allowed: ScalarOrVector
) -> ScalarOrVector:
    return select(allowed, (bits_of_float32(score) << 32) | (tag ^ _TIE_ORDER), NO_SPLIT)


@inline_function
def score_in(key: int) -> float:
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
    lightest = params.min_weight_leaf
    allowed = (left_weight >= lightest) & (left_weight <= weight - lightest)
    least = params.min_samples_leaf
    if least > 1:
        return allowed & (left_rows >= least) & (left_rows <= n_rows - least)
    return allowed


@inline_function
def feature_rank_in(params: TreeParams, key: int) -> int:
    return ((key & _TAG_MASK) ^ _TIE_ORDER) >> (params.bin_bits + 1)


@inline_function
def decode_split(context: ForestContext, node: Node, key: int) -> BinSplit:
    return decode_split_on(
        context.params, key, feature_at(context, node, feature_rank_in(context.params, key))
    )


@inline_function
def decode_split_on(params: TreeParams, key: int, feature: int) -> BinSplit:
    tag = (key & _TAG_MASK) ^ _TIE_ORDER
    bin_index = (tag >> 1) & ((1 << params.bin_bits) - 1)
    if (
        bin_index == MISSING_BIN
    ):  # missing values alone: put them right, as no threshold is below -inf
        return BinSplit(feature, MAX_BIN, False)
    return BinSplit(feature, bin_index, (tag & MISSING_RIGHT) == 0)


@inline_function
def bin_goes_left(bin_split: BinSplit, bin_index: ScalarOrVector) -> ScalarOrVector:
    # One comparison: subtracting 1 wraps MISSING_BIN round to the top.
    shift = 0 if bin_split.missing_left else 1
    return ((bin_index - shift) & _ABOVE_ALL_BINS) <= bin_split.bin_threshold - shift


@inline_function
def distance_right(bin_split: BinSplit, bin_index: ScalarOrVector) -> ScalarOrVector:
    """0 for the code just above the cut; more than any true distance for those not above it."""
    return (bin_index - (bin_split.bin_threshold + 1)) & _ABOVE_ALL_BINS


@inline_function
def threshold_of(context: ForestContext, node: Node, bin_split: BinSplit, gap: int) -> float:
    """Midway across the gap in the node's values; anywhere in the drawn gap for extra trees."""
    if context.params.random_splits:
        return threshold_between(
            context.bin_edges, bin_split, 0, random_fraction(node.seed, THRESHOLD_COUNTER)
        )
    return threshold_between(context.bin_edges, bin_split, gap, 0.5)


@inline_function
def threshold_between(bin_edges: BinEdges, bin_split: BinSplit, gap: int, fraction: float) -> float:
    if bin_split.bin_threshold == MAX_BIN:
        return math.inf
    bin_threshold = bin_edges.offsets[bin_split.feature] + bin_split.bin_threshold
    below, above = bin_edges.bin_max[bin_threshold], bin_edges.bin_min[bin_threshold + 1 + gap]
    threshold = point_between(below, above, fraction)
    return threshold if below <= threshold < above else below


@inline_function
def pack_feature_flags(bin_split: BinSplit, partition_result: PartitionResult, n_rows: int) -> int:
    """Missing values that the node never saw follow most of its rows."""
    missing_left = select(
        partition_result.has_missing, bin_split.missing_left, 2 * partition_result.n_left > n_rows
    )
    return (bin_split.feature << 1) | missing_left
