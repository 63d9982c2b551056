"""Leaves that take the best step for their own rows, where the histograms' sums do not give it.

This works on either device's arrays, with integer sums, so both give the same bits.
"""

import math
from typing import NamedTuple

import numpy as np

from gputrees.data.arrays import array_module, to_host
from gputrees.data.targets import integer_weights
from gputrees.kernels.layout.arrays import Array, Float64Array


class Groups(NamedTuple):
    """Rows in order of their leaves."""

    order: Array
    bounds: Array  # where each leaf's rows start in `order`, and their total; on the host


def group_rows(leaves: Array, counts: Array, rows: Array, residuals: Array = None) -> Groups:
    """Order `rows` by leaf and, if given, by residual. `counts` is how many each leaf has."""
    xp = array_module(leaves)
    if residuals is not None:
        rows = rows[xp.argsort(residuals[rows])]
    keys = leaves[rows].astype(np.uint16 if len(counts) < 2**15 else np.int64)  # sorts by radix
    return Groups(rows[xp.argsort(keys, kind="stable")], np.cumsum(np.append(0, counts)))


def group_sums(groups: Groups, values: Array) -> Array:
    """Of `values[row]`, on the host."""
    ordered = values[groups.order]
    exponent = summing_exponent(len(ordered), float(abs(ordered).max()))
    return np.ldexp(integer_sums(ordered, groups.bounds, exponent), -exponent)


def summing_exponent(n_values: int, largest: float) -> int:
    return 61 - n_values.bit_length() - math.frexp(largest)[1]


def integer_sums(ordered: Array, bounds: Array, exponent: int) -> Array:
    """Of runs of values times 2**exponent, on the host."""
    xp = array_module(ordered)
    running = xp.concatenate(
        [xp.zeros(1, np.int64), xp.rint(xp.ldexp(ordered, exponent)).astype(np.int64)]
    ).cumsum()
    return np.diff(to_host(running[xp.asarray(bounds)]))


def group_quantiles(groups: Groups, residuals: Array, weights: Array, quantile: float) -> Array:
    """On the host; the mean of the two neighbours where the quantile falls between them."""
    xp = array_module(residuals)
    running = integer_weights(weights[groups.order], 50).cumsum()
    ends = to_host(running[xp.asarray(groups.bounds[1:] - 1)])
    totals = np.diff(ends, prepend=0)
    reached = quantile * totals
    slack = reached * 1e-12
    marks = (
        ends
        - totals
        + np.clip([np.ceil(reached - slack), np.floor(reached + slack) + 1], 1, totals)
    )
    places = xp.searchsorted(running, xp.asarray(marks.astype(np.int64).ravel()))
    return (to_host(residuals[groups.order[places]]).reshape(2, -1) / 2).sum(axis=0)


def quantile_of(values: Array, weights: Array, quantile: float) -> float:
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
