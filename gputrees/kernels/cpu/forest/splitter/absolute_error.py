"""The absolute error of each side of each candidate split, in time linear in the rows.

The rows of a side are a list linked in order of target, with a pointer to the weighted median.
Taking a row out moves the pointer a step or so, and gives the next candidate's error.
"""

import numpy as np
from numba import uint64

from gputrees.kernels.cpu.forest.node_rows import NodeRows
from gputrees.kernels.cpu.forest.workspace import GeneralScratch
from gputrees.kernels.jit.decorators import allocating_function, inline_function, noinline_function
from gputrees.kernels.layout.arrays import Int64Array, UInt32Array
from gputrees.kernels.rules.criteria import quantize
from gputrees.kernels.rules.forest_nodes import weight_in

LEFT_SIDE, RIGHT_SIDE = range(2)  # in `errors` and `medians`
_PLACE, _TARGET, _WEIGHT = range(3)  # in `by_target[output]`
_LOWER, _HIGHER = range(2)  # in `links`


@allocating_function
def sort_by_target(rows: NodeRows, low: float, scale: float, out: Int64Array) -> None:
    """Write each row's place in order of target, from 1, and each place's target and weight."""
    for index, position in enumerate(np.argsort(rows.targets[: rows.n_rows], kind="mergesort")):
        out[_PLACE, position] = index + 1
        out[_TARGET, index + 1] = quantize(rows.targets[position], low, scale)
        out[_WEIGHT, index + 1] = weight_in(rows.samples[position])
    out[_TARGET, rows.n_rows + 1] = out[_WEIGHT, rows.n_rows + 1] = 0


@inline_function
def measure_sides(
    positions: UInt32Array, n_rows: int, output: int, scratch: GeneralScratch
) -> None:
    """Fill `errors` and `medians`, for rows that move left in the order of `positions`."""
    for side in range(2):
        _shrink_side(positions[:n_rows], side, output, scratch)


@noinline_function
def _shrink_side(positions: UInt32Array, side: int, output: int, scratch: GeneralScratch) -> None:
    """Start with every row on the side, and take them out one by one."""
    n_rows, by_target = positions.size, scratch.by_target[output]
    targets, weights = by_target[_TARGET], by_target[_WEIGHT]
    errors, medians = scratch.errors[side], scratch.medians[side]
    lower, higher = scratch.links[_LOWER], scratch.links[_HIGHER]
    weight = total = 0
    for place in range(1, n_rows + 2):
        lower[place], higher[place - 1] = place - 1, place
        weight, total = weight + weights[place], total + weights[place] * targets[place]

    median, weight_below, total_below = higher[0], 0, 0
    for count in range(n_rows, 0, -1):
        while 2 * (weight_below + weights[median]) < weight:
            weight_below += weights[median]
            total_below += weights[median] * targets[median]
            median = higher[median]
        while 2 * weight_below >= weight:
            median = lower[median]
            weight_below -= weights[median]
            total_below -= weights[median] * targets[median]
        excess_above = weight - 2 * weight_below
        errors[uint64(count)] = total - 2 * total_below - targets[median] * excess_above
        is_between = 2 * (weight_below + weights[median]) == weight
        medians[uint64(count)] = targets[median] + targets[higher[median] if is_between else median]

        leaving = n_rows - count if side == RIGHT_SIDE else count - 1
        gone = uint64(by_target[_PLACE, positions[uint64(leaving)]])
        weight, total = weight - weights[gone], total - weights[gone] * targets[gone]
        gone_below = weights[gone] * (gone < median)  # a branch here would be unpredictable
        weight_below -= gone_below
        total_below -= gone_below * targets[gone]
        median = higher[median] if gone == median else median
        lower[higher[gone]], higher[lower[gone]] = lower[gone], higher[gone]
