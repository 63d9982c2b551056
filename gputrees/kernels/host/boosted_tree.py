"""Serial work on a boosted tree's buds. It is small, so it runs here for every backend."""

import heapq
import math

import numpy as np
from numba import int64

from gputrees.kernels.jit.decorators import allocating, allocating_kernel
from gputrees.kernels.layout.arrays import Array
from gputrees.kernels.layout.boosting import IN_RANKS, BoostTask, Grove
from gputrees.kernels.layout.trees import IN_SET, SHARE, SPLIT
from gputrees.kernels.rules.boosting.gain import Terms, plan_terms, rows_in, value_unit
from gputrees.kernels.rules.boosting.nodes import (
    bud_may_split,
    cut_of_bud,
    open_children,
    open_root,
    urgency,
)
from gputrees.kernels.rules.categorical import set_words
from gputrees.kernels.rules.split_key import Parting, packed_test, score_in, threshold_between


@allocating_kernel
def terms_for(boost: BoostTask, largest_gradient: float, largest_hessian: float) -> Terms:
    return plan_terms(boost, largest_gradient, largest_hessian)


@allocating_kernel
def open_buds(
    boost: BoostTask,
    terms: Terms,
    grove: Grove,
    parents: Array,
    first: int,
    root: tuple[int, int, int],
) -> Array:
    """Open the children of `parents` from `first` on; return whether each may split.

    If `first` is 0, open the root instead, from its tree's number and its sums.
    """
    if first == 0:
        open_root(boost, terms, grove, root[0], root[1:])
    for place, parent in enumerate(parents):
        open_children(boost, terms, grove, parent, first + 2 * place)
    new = grove.buds[first : first + max(2 * parents.size, 1)]
    return np.array([bud_may_split(boost.task.settings, terms, bud) for bud in new])


@allocating_kernel
def harvest_overgrown(
    boost: BoostTask, terms: Terms, grove: Grove, n_buds: int, column: int
) -> tuple[Array, Array, Array]:
    if boost.task.settings.max_leaves:
        _cut_back(grove.buds[:n_buds], boost.task.settings.max_leaves)
    return harvest_grove(boost, terms, grove, n_buds, column)


@allocating
def _cut_back(buds: Array, max_leaves: int) -> None:
    """Leave of an overgrown tree what best-first growth would have made."""
    kept, heap = np.zeros(buds.size, np.bool_), [(*urgency(buds[0]), 0)]
    for _ in range(max_leaves - 1):
        while heap and not buds[heap[0][2]].child:
            heapq.heappop(heap)
        if not heap:
            break
        index = heapq.heappop(heap)[2]
        kept[index] = True
        for child in range(buds[index].child, buds[index].child + 2):
            heapq.heappush(heap, (*urgency(buds[child]), child))
    for index in range(buds.size):
        buds[index].child *= kept[index]


@allocating
def _prune(buds: Array, least_gain: float) -> None:
    """Cost-complexity pruning. Children come after their parents."""
    surplus = np.zeros(buds.size)
    for index in range(buds.size - 1, -1, -1):
        bud = buds[index]
        if bud.child:
            below = surplus[bud.child] + surplus[bud.child + 1]
            surplus[index] = max(score_in(bud.key) - least_gain + below, 0.0)
            bud.child *= surplus[index] > 0


@allocating
def _left_to_right(buds: Array) -> list[int]:
    """Leaf, split, leaf, ... leaf."""
    order, stack, index = [0][:0], [0][:0], 0
    while True:
        while buds[index].child:
            stack.append(index)
            index = int64(buds[index].child)
        order.append(index)
        if not stack:
            return order
        order.append(stack.pop())
        index = buds[order[-1]].child + 1


@allocating
def harvest_grove(
    boost: BoostTask, terms: Terms, grove: Grove, n_buds: int, column: int
) -> tuple[Array, Array, Array]:
    """The tree's splits, shares and sets. Its leaves add to `column` of the raw scores."""
    task, buds = boost.task, grove.buds[:n_buds]
    gain_unit = terms.hessian_scale / terms.gradient_scale / terms.gradient_scale
    if boost.boosting.ccp_gain:
        _prune(buds, boost.boosting.ccp_gain / gain_unit)
    order, links, n_words = _left_to_right(buds), np.empty(n_buds, np.int64), 0
    for place, index in enumerate(order):
        links[index] = (place + 1) // 2 if place & 1 else ~(place // 2)
    splits, shares = np.zeros(len(order) // 2 + 1, SPLIT), np.empty(len(order) // 2 + 1, SHARE)
    sets, n_rows = np.empty(splits.size * grove.sets.shape[1], np.int64), 0
    for index in order:
        bud = buds[index]
        if not bud.child:
            share = shares[~links[index]]
            share.value = bud.value * value_unit(boost, terms)
            share.place, share.weight = column << 1, rows_in(terms, bud.hessian)
            n_rows += share.weight
            continue
        split, cut = splits[links[index]], cut_of_bud(task.settings, bud)
        split.left, split.right, split.rows_before = links[bud.child], links[bud.child + 1], n_rows
        parting = Parting(rows_in(terms, bud.left_hessian), int64(bud.gap), bud.has_missing != 0)
        split.test = packed_test(cut, parting, rows_in(terms, bud.hessian))
        split.gain = score_in(bud.key) * gain_unit
        if bud.gap == IN_RANKS:
            split.test, split.threshold = split.test | IN_SET, n_words
            for word in grove.sets[index, : set_words(boost.levels.counts[cut.feature])]:
                sets[n_words] = word
                n_words += 1
        else:
            split.threshold = threshold_between(task.bins, cut, parting.gap, 0.5)
    splits[0].threshold, splits[0].left, splits[0].rows_before = math.inf, links[0], n_rows
    return splits, shares, sets[:n_words].copy()
