"""The life of a boosted tree's node: opened, offered its best split, and split or left a leaf.

A tag's slot is the feature itself, so ties do not depend on the seed. `cells` holds one feature's
pairs, one after another.
"""

import math

from numba import int64

from gputrees.kernels.jit.decorators import inlined
from gputrees.kernels.layout.arrays import Array, Record
from gputrees.kernels.layout.bins import MAX_CODE, MISSING, Levels
from gputrees.kernels.layout.boosting import IN_RANKS, BoostTask, Grove
from gputrees.kernels.layout.forest import Node, Settings
from gputrees.kernels.rules.boosting.gain import Pair, Terms, bud_value, rows_in
from gputrees.kernels.rules.categorical import (
    MAX_RANK,
    frequent_rows,
    may_rank,
    plan_ranking,
    rank_of,
    set_word,
    set_words,
    survey_levels,
)
from gputrees.kernels.rules.forest_nodes import sample_of
from gputrees.kernels.rules.monotonic import child_bounds
from gputrees.kernels.rules.primitives import bit_length
from gputrees.kernels.rules.random import OUTPUT_DRAW, draw, feature_at, root_seed
from gputrees.kernels.rules.split_key import NO_SPLIT, Cut, code_goes_left, cut_of, slot_in


@inlined
def _as_node(seed: int, n_rows: int) -> Node:
    return Node(0, n_rows, 0, 0, 0, 0, seed, 0.0, 0)


@inlined
def open_root(boost: BoostTask, terms: Terms, grove: Grove, number: int, sums: Pair) -> None:
    root, task = grove.buds[0], boost.task
    root.depth = 0
    root.seed = root_seed(task.sampling, number)
    root.lower = -math.inf
    root.upper = math.inf
    tree = _as_node(draw(root.seed, OUTPUT_DRAW), 0)
    for slot in range(task.settings.n_features):
        grove.in_tree[feature_at(task, tree, slot)] = slot < boost.boosting.tree_features
    for word in range(grove.groups.shape[1]):
        grove.groups[0, word] = -1
    _open(boost, terms, grove, 0, sums)


@inlined
def _open(boost: BoostTask, terms: Terms, grove: Grove, index: int, sums: Pair) -> None:
    bud, task = grove.buds[index], boost.task
    bud.gradient, bud.hessian = sums
    bud.key, bud.child, bud.value = NO_SPLIT, 0, bud_value(terms, bud)
    node, n_drawn = _as_node(bud.seed, 0), 0
    for slot in range(task.settings.n_features):
        feature = feature_at(task, node, slot)
        interacts = grove.groups.shape[1] == 0
        for word in range(grove.groups.shape[1]):
            interacts |= (grove.groups[index, word] & boost.groups[feature, word]) != 0
        drawn = interacts & grove.in_tree[feature] & (n_drawn < task.settings.max_features)
        grove.drawn[index, feature] = drawn
        n_drawn += drawn


@inlined
def cut_of_bud(settings: Settings, bud: Record) -> Cut:
    return cut_of(settings, bud.key, slot_in(settings, bud.key))


@inlined
def open_children(boost: BoostTask, terms: Terms, grove: Grove, index: int, first: int) -> None:
    parent, feature = grove.buds[index], slot_in(boost.task.settings, grove.buds[index].key)
    parent.child, left = first, (parent.left_gradient, parent.left_hessian)
    for side in range(2):
        child = grove.buds[first + side]
        child.depth, child.seed = parent.depth + 1, draw(parent.seed, side)
        child.lower, child.upper = parent.lower, parent.upper
        for word in range(grove.groups.shape[1]):
            grove.groups[first + side, word] = (
                grove.groups[index, word] & boost.groups[feature, word]
            )
        right = (parent.gradient - left[0], parent.hessian - left[1])
        _open(boost, terms, grove, first + side, right if side else left)
    a, b = grove.buds[first], grove.buds[first + 1]
    direction = boost.task.directions[feature]
    (a.lower, a.upper), (b.lower, b.upper) = child_bounds(
        (parent.lower, parent.upper), direction, (a.value, b.value)
    )


@inlined
def bud_may_split(settings: Settings, terms: Terms, bud: Record) -> bool:
    return rows_in(terms, bud.hessian) >= settings.min_rows_split and bud.depth < settings.max_depth


@inlined
def urgency(bud: Record) -> tuple[int, int]:
    """Under a limit on leaves, the least goes first: the greatest gain, then the least seed."""
    return -(bud.key >> 32), bud.seed


@inlined
def rank_pairs(
    levels: Levels,
    terms: Terms,
    tested: tuple[Record, int],
    cells: Array,
    room: tuple[Array, Array, Array],
) -> bool:
    """Merge a bud's cells of a feature by rank, if it has ranks, into the last of `room`."""
    (bud, feature), (tallies, ranks, merged) = tested, room
    node, n_codes = _as_node(bud.seed, rows_in(terms, bud.hessian)), levels.counts[feature] + 1
    if not may_rank(levels, node, feature):
        return False
    shift = terms.count_bits + max(bit_length(bud.hessian >> terms.count_bits) - 30, 0)
    for code in range(n_codes):
        hessian = cells[2 * code + 1]
        weight = max(hessian >> shift, 1) if hessian else 0
        tallies[code, 0] = sample_of(rows_in(terms, hessian), weight)
        tallies[code, 1] = cells[2 * code]
    # Every round would fit the same noise again, so many levels need more rows than in a forest.
    least_rows = max(frequent_rows(levels, node, feature), levels.counts[feature] >> 4)
    ranking = plan_ranking(
        False, node, feature, survey_levels(tallies, range(1, n_codes), least_rows), least_rows
    )
    if not ranking.span > 0:
        return False
    for cell in range(2 * (MAX_RANK + 1)):
        merged[cell] = 0
    for code in range(n_codes):
        ranks[code] = rank = rank_of(ranking, tallies, code)
        merged[2 * rank] += cells[2 * code]
        merged[2 * rank + 1] += cells[2 * code + 1]
    return True


@inlined
def offer_split(
    settings: Settings, bud: Record, key: int, cells: Array, ranks: Array, words: Array
) -> None:
    """Describe in `bud` the split that `key` names. `ranks` is empty unless `cells` are by rank."""
    bud.key = key
    cut, gradient, hessian, gap = cut_of_bud(settings, bud), 0, 0, 0
    for code in range(cells.size >> 1):
        if code_goes_left(cut, code):
            gradient, hessian = gradient + cells[2 * code], hessian + cells[2 * code + 1]
        elif code != MISSING and cells[2 * code + 1]:
            gap = code - cut.last_left - 1
            break
    bud.left_gradient, bud.left_hessian, bud.has_missing = gradient, hessian, cells[1] != 0
    bud.gap = IN_RANKS if ranks.size and cut.last_left != MAX_CODE else gap
    for index in range(set_words(ranks.size - 1) if bud.gap == IN_RANKS else 0):
        words[index] = set_word(ranks, cut, index)


@inlined
def bud_sends_left(cut: Cut, bud: Record, words: Array, code: int) -> bool:
    if bud.gap == IN_RANKS and code != MISSING:
        return (words[(code - 1) >> 6] >> ((code - 1) & 63)) & 1 == 1
    return code_goes_left(cut, int64(code))
