"""The total order on a node's splits, and how a chosen split divides rows.

A candidate is a *tag*: the slot of its feature in the node's order, the last code that goes
left, and the side of missing values. Its *key* puts its score above the inverted tag, so the
greatest key is the best split, and ties go to the earliest feature, then to the lowest cut,
then to missing values on the right.
"""

import math
from typing import NamedTuple

from gputrees.kernels.jit.decorators import inlined
from gputrees.kernels.layout.bins import MAX_CODE, MISSING, Bins
from gputrees.kernels.layout.forest import Node, Settings, Task
from gputrees.kernels.rules.primitives import Numbers, bits_of_narrow, from_narrow_bits, select
from gputrees.kernels.rules.random import THRESHOLD_DRAW, draw_fraction, feature_at, point_between

NO_SPLIT = 0  # below every key
MISSING_RIGHT = 1  # added to a tag
_TAG_MASK = 0xFFFFFFFF
_TIE_ORDER = _TAG_MASK - MISSING_RIGHT
_ABOVE_ALL_CODES = 0x1FFFF


class Cut(NamedTuple):
    feature: int
    last_left: int
    missing_left: bool


class Parting(NamedTuple):
    """What dividing a node's rows found out."""

    n_left: int
    gap: int  # the least `distance_right`
    has_missing: bool


@inlined
def tag_of(settings: Settings, slot: Numbers, code: Numbers) -> Numbers:
    return ((slot << settings.code_bits) + code) << 1


@inlined
def key_of(score: Numbers, tag: Numbers, allowed: Numbers) -> Numbers:
    return select(allowed, (bits_of_narrow(score) << 32) | (tag ^ _TIE_ORDER), NO_SPLIT)


@inlined
def score_in(key: int) -> float:
    return from_narrow_bits(key >> 32)


@inlined
def sides_allowed(
    settings: Settings, left_rows: Numbers, n_rows: int, left_weight: Numbers, weight: int
) -> Numbers:
    """Whether both sides are large enough. Rows need counting only if a leaf must hold several."""
    lightest = settings.min_weight_leaf
    allowed = (left_weight >= lightest) & (left_weight <= weight - lightest)
    least = settings.min_rows_leaf
    if least > 1:
        return allowed & (left_rows >= least) & (left_rows <= n_rows - least)
    return allowed


@inlined
def slot_in(settings: Settings, key: int) -> int:
    return ((key & _TAG_MASK) ^ _TIE_ORDER) >> (settings.code_bits + 1)


@inlined
def cut_in(task: Task, node: Node, key: int) -> Cut:
    return cut_of(task.settings, key, feature_at(task, node, slot_in(task.settings, key)))


@inlined
def cut_of(settings: Settings, key: int, feature: int) -> Cut:
    tag = (key & _TAG_MASK) ^ _TIE_ORDER
    code = (tag >> 1) & ((1 << settings.code_bits) - 1)
    if code == MISSING:  # missing values alone: put them right, as no threshold is below -inf
        return Cut(feature, MAX_CODE, False)
    return Cut(feature, code, (tag & MISSING_RIGHT) == 0)


@inlined
def code_goes_left(cut: Cut, code: Numbers) -> Numbers:
    # One comparison: subtracting 1 wraps MISSING round to the top.
    shift = 0 if cut.missing_left else 1
    return ((code - shift) & _ABOVE_ALL_CODES) <= cut.last_left - shift


@inlined
def distance_right(cut: Cut, code: Numbers) -> Numbers:
    """0 for the code just above the cut; more than any true distance for those not above it."""
    return (code - (cut.last_left + 1)) & _ABOVE_ALL_CODES


@inlined
def threshold_of(task: Task, node: Node, cut: Cut, gap: int) -> float:
    """Midway across the gap in the node's values; anywhere in the drawn gap for extra trees."""
    if task.settings.random_cuts:
        return threshold_between(task.bins, cut, 0, draw_fraction(node.seed, THRESHOLD_DRAW))
    return threshold_between(task.bins, cut, gap, 0.5)


@inlined
def threshold_between(bins: Bins, cut: Cut, gap: int, fraction: float) -> float:
    if cut.last_left == MAX_CODE:
        return math.inf
    last_left = bins.offsets[cut.feature] + cut.last_left
    below, above = bins.highest[last_left], bins.lowest[last_left + 1 + gap]
    threshold = point_between(below, above, fraction)
    return threshold if below <= threshold < above else below


@inlined
def packed_test(cut: Cut, parting: Parting, n_rows: int) -> int:
    """Missing values that the node never saw follow most of its rows."""
    missing_left = select(parting.has_missing, cut.missing_left, 2 * parting.n_left > n_rows)
    return (cut.feature << 1) | missing_left
