"""Absolute error. The rows of a side are a list linked in order of target, with a mark at the
median; taking a row out moves the mark a step or so, and gives the next cut's error.
"""

import numpy as np
from numba import uint64

from gputrees.kernels.cpu.forest.scratch import GeneralScratch, NodeRows
from gputrees.kernels.jit.decorators import allocating_function, inline_function, noinline_function
from gputrees.kernels.layout.arrays import Array
from gputrees.kernels.rules.criteria import quantize
from gputrees.kernels.rules.forest_nodes import weight_in

_PLACE, _TARGET, _WEIGHT = range(3)  # in `by_target[output]`; places in the list start from 1


@allocating_function
def sort_by_target(rows: NodeRows, low: float, scale: float, out: Array) -> None:
    for index, position in enumerate(np.argsort(rows.targets[: rows.n_rows], kind="mergesort")):
        out[_PLACE, position] = index + 1
        out[_TARGET, index + 1] = quantize(rows.targets[position], low, scale)
        out[_WEIGHT, index + 1] = weight_in(rows.samples[position])
    out[_TARGET, rows.n_rows + 1] = out[_WEIGHT, rows.n_rows + 1] = 0


@inline_function
def measure_sides(order: Array, n_rows: int, output: int, scratch: GeneralScratch) -> None:
    """Fill `errors[left or right, rows on that side]`, and likewise twice the `medians`."""
    for side in range(2):
        out = (scratch.errors[side], scratch.medians[side])
        _shrink(order[:n_rows], side, scratch.by_target[output], scratch.links, out)


@noinline_function
def _shrink(order: Array, side: int, rows: Array, links: Array, out: tuple[Array, Array]) -> None:
    n_rows, targets, weights = order.size, rows[_TARGET], rows[_WEIGHT]
    (errors, medians), lower, higher = out, links[0], links[1]
    weight = total = 0
    for place in range(1, n_rows + 2):
        lower[place], higher[place - 1] = place - 1, place
        weight, total = weight + weights[place], total + weights[place] * targets[place]
    mark, weight_below, total_below = higher[0], 0, 0
    for count in range(n_rows, 0, -1):
        while 2 * (weight_below + weights[mark]) < weight:
            weight_below += weights[mark]
            total_below += weights[mark] * targets[mark]
            mark = higher[mark]
        while 2 * weight_below >= weight:
            mark = lower[mark]
            weight_below -= weights[mark]
            total_below -= weights[mark] * targets[mark]
        errors[uint64(count)] = (
            total - 2 * total_below - targets[mark] * (weight - 2 * weight_below)
        )
        halved = 2 * (weight_below + weights[mark]) == weight
        medians[uint64(count)] = targets[mark] + targets[higher[mark] if halved else mark]

        gone = uint64(rows[_PLACE, order[uint64(n_rows - count if side else count - 1)]])
        weight, total = weight - weights[gone], total - weights[gone] * targets[gone]
        below = weights[gone] * (gone < mark)
        weight_below, total_below = weight_below - below, total_below - below * targets[gone]
        mark = higher[mark] if gone == mark else mark
        lower[higher[gone]], higher[lower[gone]] = lower[gone], higher[gone]
