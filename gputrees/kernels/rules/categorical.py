"""Splits on sets of levels.

A node *ranks* a categorical column's levels by their mean target, on a scale of 1 to 255, and the
ranks are then searched like any other codes. That needs no sort and suits every criterion. Means
of few rows would fit noise, so rare levels share one rank, and small nodes do not rank at all.

A *tally* is `tallies[code]`: the level's weight << 32 | rows, and its sum of `ordering_amount`.
"""

import math
from typing import NamedTuple

from gputrees.kernels.jit.decorators import inlined
from gputrees.kernels.layout.arrays import Array
from gputrees.kernels.layout.bins import MAX_CODE, MISSING, Levels
from gputrees.kernels.layout.forest import Arena, Node, Settings, Summary, Task
from gputrees.kernels.layout.trees import IN_SET
from gputrees.kernels.rules.criteria import TARGET_BITS, fixed_point_scale, quantise
from gputrees.kernels.rules.forest_nodes import record_split, row_in, weight_in
from gputrees.kernels.rules.primitives import signed_to_float, to_float, truncate
from gputrees.kernels.rules.random import (
    FIRST_CUT_DRAW,
    LAST_CLASS_DRAW,
    OUTPUT_DRAW,
    draw,
    draw_fraction,
)
from gputrees.kernels.rules.split_key import Cut, Parting

MAX_RANK = 255
_FREQUENT_ROWS = 20
_RANKED_ROWS = 128


class Survey(NamedTuple):
    """What some of a column's levels add up to. Surveys merge by sums, a minimum and a maximum."""

    rare: tuple[int, int]  # a tally of the rare levels together
    frequent: tuple[int, int]
    low: float  # the extreme means of the frequent levels
    high: float


class Ranking(NamedTuple):
    least_rows: int  # of a level that is not rare
    low: float
    span: float  # not positive if the levels cannot be told apart
    rare_mean: float
    drawn_cut: float  # for an extra tree, whose ranks are only 1 and 2; otherwise negative


@inlined
def set_words(n_levels: int) -> int:
    return (n_levels + 63) >> 6


@inlined
def shelf_words(n_levels: int) -> int:
    """`set_words`, rounded up to a power of two."""
    words = 1
    while words < set_words(n_levels):
        words *= 2
    return words


def least_ranked_rows(n_rows: int) -> int:
    """Of a node. The top of the tree ranks however small the table is."""
    return max(min(_RANKED_ROWS, n_rows // 4), 2)


@inlined
def may_rank(levels: Levels, node: Node, feature: int) -> bool:
    count = levels.counts[feature]
    return count > 2 and node.stop - node.start >= max(levels.min_rows_node, count)


@inlined
def frequent_rows(levels: Levels, node: Node, feature: int) -> int:
    """The rows that a level needs for a rank of its own: fewer, if they are much of the node."""
    least = min(_FREQUENT_ROWS, (node.stop - node.start) >> 4)
    return max(least, shelf_words(levels.counts[feature]))


@inlined
def ordering_output(settings: Settings, node: Node) -> int:
    return truncate(draw_fraction(node.seed, OUTPUT_DRAW) * settings.n_outputs)


@inlined
def ordering_amount(
    settings: Settings, node: Node, summary: Summary, sample: int, target: float
) -> int:
    """Classes have no order, so each node gives them values at random."""
    if settings.n_classes > 2:
        value = draw(node.seed, LAST_CLASS_DRAW - truncate(target)) & ((1 << TARGET_BITS) - 1)
    else:
        value = quantise(target, summary.low, fixed_point_scale(summary, TARGET_BITS))
    return value * weight_in(sample)


@inlined
def size_in_tally(sample: int) -> int:
    return (weight_in(sample) << 32) | 1


@inlined
def _mean(size: int, total: int) -> float:
    return signed_to_float(total) / to_float(weight_in(size))


@inlined
def survey_levels(tallies: Array, codes: range, least_rows: int) -> Survey:
    rare, frequent, low, high = (0, 0), (0, 0), math.inf, -math.inf
    for code in codes:
        size, total = tallies[code, 0], tallies[code, 1]
        if row_in(size) < least_rows:
            rare = (rare[0] + size, rare[1] + total)
        else:
            frequent = (frequent[0] + size, frequent[1] + total)
            low, high = min(low, _mean(size, total)), max(high, _mean(size, total))
    return Survey(rare, frequent, low, high)


@inlined
def plan_ranking(
    random_cuts: bool, node: Node, feature: int, survey: Survey, least_rows: int
) -> Ranking:
    """Either end of the ranks holds at least `least_rows`, and so does either side of a cut."""
    rare, frequent, low, high = survey
    if row_in(rare[0]) >= least_rows:
        rare_mean = _mean(rare[0], rare[1])
        low, high = min(low, rare_mean), max(high, rare_mean)
    else:
        rare_mean = min(max(_mean(frequent[0], frequent[1]), low), high) if frequent[0] else 0.0
    drawn_cut = draw_fraction(node.seed, FIRST_CUT_DRAW + feature) if random_cuts else -1.0
    return Ranking(least_rows, low, high - low, rare_mean, drawn_cut)


@inlined
def rank_of(ranking: Ranking, tallies: Array, code: int) -> int:
    if code == MISSING:
        return MISSING
    size, mean = tallies[code, 0], ranking.rare_mean
    if row_in(size) >= ranking.least_rows:
        mean = _mean(size, tallies[code, 1])
    place = (mean - ranking.low) / ranking.span
    if ranking.drawn_cut >= 0:
        return 1 + (place > ranking.drawn_cut)
    return 1 + truncate(place * (MAX_RANK - 1))


@inlined
def set_word(ranks: Array, cut: Cut, index: int) -> int:
    word = 0
    for level in range(64 * index, min(64 * index + 64, ranks.size - 1)):
        word |= (ranks[level + 1] <= cut.last_left) << (level & 63)
    return word


@inlined
def record_set_split(
    task: Task,
    levels: Levels,
    arena: Arena,
    node: Node,
    split: tuple[Cut, Parting, float],
    ranks: Array,
) -> None:
    """As `record_split`, for a cut in `ranks[code]`.

    Each side holds as many rows as the set has words, so the splits that share a shelf are that
    many slots apart, and a set's address follows from its split's.
    """
    cut, parting, gain = split
    record_split(task, arena, node, Cut(cut.feature, MAX_CODE, cut.missing_left), parting, gain)
    slot, n_levels = node.start + parting.n_left, ranks.size - 1
    shelf, start = levels.shelves[cut.feature], slot & -shelf_words(n_levels)
    for index in range(set_words(n_levels)):
        arena.sets[shelf, start + index] = set_word(ranks, cut, index)
    arena.splits[slot].threshold = shelf * arena.sets.shape[1] + start
    arena.splits[slot].test |= IN_SET
