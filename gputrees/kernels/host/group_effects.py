"""How much of a signal's variance lies between small groups of rows inside larger bins.

Rows of one group share an effect if the products of their residuals are positive on average.
Products of different rows are used, and not squares, so that one outlier is no evidence.
"""

import numpy as np
from numba import uint64

from gputrees.kernels.jit.decorators import cpu_kernel, inline_function
from gputrees.kernels.layout.arrays import Float64Array, Int64Array

# The columns of a result: the sum of squares that the groups explain, the variance of that sum if
# they explain nothing, and the number of rows that are not alone in their group.
EXPLAINED, VARIANCE_IF_NONE, GROUPED_ROWS = range(3)


def sum_group_effects(
    keys: Float64Array, bin_max: Float64Array, min_group_rows: int, signals: Float64Array
) -> Float64Array:
    """`[signal, column]`, for `keys[row]` and `signals[signal, row]`.

    In the order of their keys, rows fall into bins that end at `bin_max`, and into groups of
    `min_group_rows` or more that never divide equal keys. Rows past the last bin do not count.
    """
    out = np.zeros((len(signals), 3))
    _sum_effects(keys, keys.argsort(), bin_max, min_group_rows, signals, out)
    return out


@cpu_kernel
def _sum_effects(
    keys: Float64Array,
    order: Int64Array,
    bin_max: Float64Array,
    min_group_rows: int,
    signals: Float64Array,
    out: Float64Array,
) -> None:
    """Add each bin's effects to `out[signal, column]`; `order` sorts `keys[row]`."""
    stop = 0
    for greatest in bin_max:
        start = stop
        while stop < order.size and keys[uint64(order[stop])] <= greatest:
            stop += 1
        if stop - start > min_group_rows:
            for signal in range(len(signals)):
                _add_bin(keys, order[start:stop], min_group_rows, signals[signal], out[signal])


@inline_function
def _add_bin(
    keys: Float64Array,
    rows: Int64Array,
    min_group_rows: int,
    signal: Float64Array,
    out: Float64Array,
) -> None:
    mean = 0.0
    for row in rows:
        mean += signal[uint64(row)]
    mean /= rows.size
    count, total, squares, fourth_powers = 0, 0.0, 0.0, 0.0
    for position in range(rows.size):
        row = uint64(rows[position])
        residual = signal[row] - mean
        square = residual * residual
        count += 1
        total += residual
        squares += square
        fourth_powers += square * square
        is_last = position + 1 == rows.size
        if is_last or (count >= min_group_rows and keys[uint64(rows[position + 1])] != keys[row]):
            if count > 1:
                per_partner = 1 / (count - 1)
                # Residuals from their own mean have slightly negative products even by chance.
                chance = squares / (rows.size - 1)
                out[EXPLAINED] += (total * total - squares) * per_partner + chance
                out[VARIANCE_IF_NONE] += 2 * (squares * squares - fourth_powers) * per_partner**2
                out[GROUPED_ROWS] += count
            count, total, squares, fourth_powers = 0, 0.0, 0.0, 0.0
