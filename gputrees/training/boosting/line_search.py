"""Leaves that take the best step for their rows, where the histograms' sums do not give it.

This works on either device's arrays, with integer sums, so both give the same bits.
"""

import math
from typing import NamedTuple

import numpy as np

from gputrees.data.arrays import array_module, to_host
from gputrees.data.targets import integer_weights
from gputrees.kernels.layout.arrays import Float64Array, Int64Array


class Groups(NamedTuple):
    """Rows in order of their leaves."""

    order: Int64Array
    bounds: Int64Array  # where each leaf's rows start in `order`, and their total; on the host


def group_rows(
    leaves: Int64Array, counts: Int64Array, rows: Int64Array, residuals: Float64Array | None = None
) -> Groups:
    """Order `rows` by leaf and, if given, by residual. `counts` is how many each leaf has."""
    xp = array_module(leaves)
    if residuals is not None:
        rows = rows[xp.argsort(residuals[rows])]
    keys = leaves[rows].astype(np.uint16 if len(counts) < 2**15 else np.int64)  # sorts by radix
    return Groups(rows[xp.argsort(keys, kind="stable")], np.cumsum(np.append(0, counts)))


def group_sums(groups: Groups, values: Float64Array) -> Float64Array:
    """Each leaf's sum of `values[row]`, on the host."""
    ordered = values[groups.order]
    exponent = summing_exponent(len(ordered), float(abs(ordered).max()))
    return np.ldexp(integer_sums(ordered, groups.bounds, exponent), -exponent)


def summing_exponent(n_values: int, largest: float) -> int:
    """The power of two by which so many values can be scaled and still be summed in an int64."""
    return 61 - n_values.bit_length() - math.frexp(largest)[1]


def integer_sums(ordered: Float64Array, bounds: Int64Array, exponent: int) -> Int64Array:
    """The sum of each run of values, times 2**exponent, on the host."""
    xp = array_module(ordered)
    integers = xp.rint(xp.ldexp(ordered, exponent)).astype(np.int64)
    running = xp.concatenate([xp.zeros(1, np.int64), integers]).cumsum()
    return np.diff(to_host(running[xp.asarray(bounds)]))


def group_quantiles(
    groups: Groups, residuals: Float64Array, weights: Float64Array, quantile: float
) -> Float64Array:
    """Each leaf's weighted quantile, on the host; between two rows, it is their mean."""
    xp = array_module(residuals)
    running = integer_weights(weights[groups.order], 50).cumsum()
    ends = to_host(running[xp.asarray(groups.bounds[1:] - 1)])
    totals = np.diff(ends, prepend=0)
    wanted = quantile * totals
    slack = wanted * 1e-12  # a quantile such as 0.1 is not exact in binary
    # The running weights at which the rows just below and just above the quantile are reached.
    within_leaf = np.clip([np.ceil(wanted - slack), np.floor(wanted + slack) + 1], 1, totals)
    reached = (ends - totals + within_leaf).astype(np.int64)
    neighbors = groups.order[xp.searchsorted(running, xp.asarray(reached.ravel()))]
    return (to_host(residuals[neighbors]).reshape(2, -1) / 2).sum(axis=0)


def quantile_of(values: Float64Array, weights: Float64Array, quantile: float) -> float:
    """As `group_quantiles`, of all the values."""
    xp = array_module(values)
    rows = xp.flatnonzero(weights)
    groups = Groups(rows[xp.argsort(values[rows])], np.array([0, len(rows)]))
    return float(group_quantiles(groups, values, weights, quantile)[0])


def huber_width(residuals: Float64Array, weights: Float64Array, quantile: float) -> float:
    """A quantile of the residuals' sizes; of those that are not 0, if it would be 0."""
    sizes = abs(residuals)
    width = quantile_of(sizes, weights, quantile)
    if width == 0 and bool((missed := weights * (sizes > 0)).any()):
        return quantile_of(sizes, missed, quantile)
    return width
