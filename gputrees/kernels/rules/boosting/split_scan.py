"""Searching a level of boosted buds, one cell at a time, from their whole histograms."""

from typing import Any, NamedTuple

import numpy as np

from gputrees.kernels.jit.decorators import inlined
from gputrees.kernels.layout.arrays import Array
from gputrees.kernels.layout.boosting import BoostTask
from gputrees.kernels.rules.boosting.gain import Terms, cut_key, plan_terms, whole_of
from gputrees.kernels.rules.boosting.nodes import bud_may_split, offer_split, rank_pairs
from gputrees.kernels.rules.categorical import MAX_RANK
from gputrees.kernels.rules.monotonic import direction_at
from gputrees.kernels.rules.split_key import MISSING_RIGHT, NO_SPLIT, slot_in, tag_of

# A bud's tree in the round; and its parent in the level before, and its sibling, if its histogram
# is their difference, or else -1.
TREE, PARENT, SIBLING = range(3)


class Level(NamedTuple):
    buds: Array
    drawn: Array
    sets: Array
    links: Array
    histograms: Array  # [bud, cell]: each feature's pairs are at twice its `Bins.offsets`


class Desks(NamedTuple):
    """Room to rank each categorical feature of each bud."""

    places: Array  # [feature]: its number among the categorical ones, and its first tally
    tallies: Array  # [bud, tally]
    ranks: Array
    merged: Array  # [bud, categorical feature]


@inlined
def terms_of(boost: BoostTask, extremes: Array, tree: int) -> Terms:
    return plan_terms(boost, extremes[tree, 0], extremes[tree, 1])


@inlined
def _cells_to_scan(
    boost: BoostTask, terms: Terms, level: Level, desks: Desks, index: int, feature: int
) -> tuple[Array, Array]:
    offsets = boost.task.bins.offsets
    number = desks.places[feature, 0]
    first = desks.places[feature, 1]
    cells = level.histograms[index, 2 * offsets[feature] : 2 * offsets[feature + 1]]
    ranks = desks.ranks[index, first : first + (cells.size >> 1)]
    if boost.levels.counts[feature]:
        room = (desks.tallies[index, first:], ranks, desks.merged[index, number])
        if rank_pairs(boost.levels, terms, (level.buds[index], feature), cells, room):
            return desks.merged[index, number], ranks
    return cells, ranks[:0]


@inlined
def best_key(
    boost: BoostTask, extremes: Array, level: Level, desks: Desks, index: int, feature: int
) -> int:
    terms, bud = terms_of(boost, extremes, level.links[index, TREE]), level.buds[index]
    settings, best = boost.task.settings, NO_SPLIT
    if not (level.drawn[index, feature] and bud_may_split(settings, terms, bud)):
        return best
    cells = _cells_to_scan(boost, terms, level, desks, index, feature)[0]
    whole = whole_of(terms, bud)
    for missing_right in range(2 if cells[1] else 1):
        gradient, hessian = -cells[0] * missing_right, -cells[1] * missing_right
        for code in range(cells.size >> 1):
            gradient, hessian = gradient + cells[2 * code], hessian + cells[2 * code + 1]
            if cells[2 * code + 1] and hessian != whole.hessian - cells[1] * missing_right:
                direction = direction_at(boost.task.directions[feature], code)
                tag = tag_of(settings, feature, code) + missing_right * MISSING_RIGHT
                best = max(best, cut_key(terms, whole, direction, (gradient, hessian), tag))
    return best


@inlined
def offer_key(
    boost: BoostTask, extremes: Array, level: Level, desks: Desks, index: int, key: int
) -> None:
    if key != NO_SPLIT:
        settings, terms = boost.task.settings, terms_of(boost, extremes, level.links[index, TREE])
        cells, ranks = _cells_to_scan(boost, terms, level, desks, index, slot_in(settings, key))
        offer_split(settings, level.buds[index], key, cells, ranks, level.sets[index])


def desk_places(boost: BoostTask) -> Array:
    counts = boost.levels.counts
    return np.cumsum([[0, 0], *np.c_[counts > 0, counts + (counts > 0)]], axis=0)


def new_desks(xp: Any, places: Array, totals: Array, n_buds: int) -> Desks:
    n_ranked, n_tallies = map(int, totals)
    tallies = xp.empty((n_buds, n_tallies, 2), np.int64)
    ranks = xp.empty((n_buds, n_tallies), np.uint8)
    return Desks(places, tallies, ranks, xp.empty((n_buds, n_ranked, 2 * (MAX_RANK + 1)), np.int64))
