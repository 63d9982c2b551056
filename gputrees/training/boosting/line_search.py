"""Leaves that take the best step for their rows, where the histograms' sums do not give it.

This works on either device's arrays, with integer sums, so both give the same bits.
"""

import math

import numpy as np

from gputrees.backend.protocols import Backend
from gputrees.data.arrays import array_module, to_host
from gputrees.data.targets import integer_weights
from gputrees.kernels.host.grouping import order_by_node
from gputrees.kernels.layout.arrays import Float64Array, Int64Array
from gputrees.kernels.layout.boosting import Groups, RowLeaves


def group_rows(leaves: RowLeaves, counts: Int64Array, rows: Int64Array) -> Groups:
    """Order `rows` by leaf. `counts` is how many of them each leaf has."""
    xp, bounds = array_module(rows), np.zeros(len(counts) + 1, np.int64)
    counts.cumsum(out=bounds[1:])
    starts = np.zeros(leaves.n_nodes, np.int64)
    starts[leaves.numbers] = bounds[:-1]
    if xp is not np:
        return Groups(rows[xp.argsort(xp.asarray(starts)[leaves.nodes[rows]])], bounds)
    order = np.empty_like(rows)
    order_by_node(leaves.nodes, rows, starts, order)
    return Groups(order, bounds)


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
    return _run_sums(xp.rint(xp.ldexp(ordered, exponent)).astype(np.int64), bounds)


def _run_sums(integers: Int64Array, bounds: Int64Array) -> Int64Array:
    xp = array_module(integers)
    running = xp.concatenate([xp.zeros(1, np.int64), integers]).cumsum()
    return np.diff(to_host(running[xp.asarray(bounds)]))


def quantile_weights(weights: Float64Array) -> Int64Array:
    """The rows' weights as `group_quantiles` takes them: empty if all that count are equal."""
    integers = integer_weights(weights, 50)
    return integers[:0] if int(integers.max()) == 1 else integers


def group_quantiles(
    backend: Backend, groups: Groups, values: Float64Array, weights: Int64Array, quantile: float
) -> Float64Array:
    """Each leaf's weighted quantile, on the host; between two rows, it is their mean."""
    order, bounds = groups
    totals = _run_sums(weights[order], bounds) if len(weights) else bounds[1:] - bounds[:-1]
    wanted = quantile * totals
    slack = wanted * 1e-12  # a quantile such as 0.1 is not exact in binary
    # The running weights at which the rows just below and just above the quantile are reached.
    ranks = np.empty((len(totals), 2), np.int64)
    ranks[:, 0] = np.maximum(np.ceil(wanted - slack), 1)
    ranks[:, 1] = np.minimum(np.floor(wanted + slack) + 1, totals)
    halves = backend.select_in_groups(groups, values, weights, ranks) / 2
    return halves[:, 0] + halves[:, 1]


def huber_steps(
    backend: Backend, groups: Groups, residuals: Float64Array, weights: Float64Array, width: float
) -> Float64Array:
    """Friedman's: each leaf's median, plus the mean clipped distance from it. On the host.

    This overwrites `residuals`.
    """
    medians = group_quantiles(backend, groups, residuals, quantile_weights(weights), 0.5)
    residuals[groups.order] -= backend.upload(medians.repeat(np.diff(groups.bounds)))
    clipped = group_sums(groups, backend.xp.clip(residuals, -width, width) * weights)
    return medians + clipped / group_sums(groups, weights).clip(1e-300)


def quantile_of(
    backend: Backend, values: Float64Array, weights: Float64Array, quantile: float
) -> float:
    """As `group_quantiles`, of all the values."""
    rows = backend.xp.flatnonzero(weights)
    groups, values = Groups(rows, np.array([0, len(rows)])), backend.upload(values)
    return float(group_quantiles(backend, groups, values, quantile_weights(weights), quantile)[0])


def huber_width(
    backend: Backend, residuals: Float64Array, weights: Float64Array, quantile: float
) -> float:
    """A quantile of the residuals' sizes; of those that are not 0, if it would be 0."""
    sizes = abs(residuals)
    width = quantile_of(backend, sizes, weights, quantile)
    if width == 0 and bool((missed := weights * (sizes > 0)).any()):
        return quantile_of(backend, sizes, missed, quantile)
    return width
