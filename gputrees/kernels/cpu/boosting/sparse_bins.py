"""For a wide table in which most cells have their strand's usual code: a list of the others."""

from typing import NamedTuple

import numpy as np
from numba import uint64

from gputrees.kernels.host.threads import Workers
from gputrees.kernels.jit.decorators import cpu_kernel
from gputrees.kernels.layout.arrays import Array

_STRANDS = range(48, 1 << 24)
_MOST_SHARE = 0.1
_SAMPLED_ROWS = 200


class Oddities(NamedTuple):
    usual: Array  # [strand]; empty if the table is not worth listing
    starts: Array  # [row], and the total
    entries: Array  # strand << 8 | code


def list_oddities(codes: Array, workers: Workers) -> Oddities:
    """From `codes[row, strand]`. A sample decides; the model does not depend on it."""
    n_rows, n_strands = codes.shape
    unlisted = Oddities(np.empty(0, np.uint8), np.empty(0, np.int64), np.empty(0, np.uint32))
    if n_strands not in _STRANDS:
        return unlisted
    sample = codes[:: max(n_rows // _SAMPLED_ROWS, 1)]
    if (sample != sample[::-1]).mean() > 2 * _MOST_SHARE:
        return unlisted
    usual = np.sort(sample.T, kind="stable")[:, len(sample) // 2].copy()
    counts = workers.over_slices(
        lambda rows: (codes[rows] != usual).sum(axis=1, dtype=np.int32),
        n_rows,
        codes.size,
        max((1 << 20) // n_strands, 1),
    )
    starts = np.cumsum(np.concatenate([[0], *counts]), dtype=np.int64)
    if starts[-1] > _MOST_SHARE * codes.size:
        return unlisted
    listed = Oddities(usual, starts, np.empty(starts[-1], np.uint32))
    workers.over_slices(lambda rows: _list(codes[rows], rows.start, listed), n_rows, codes.size)
    return listed


@cpu_kernel
def _list(codes: Array, first_row: int, out: Oddities) -> None:
    place = uint64(out.starts[first_row])
    for row in range(codes.shape[0]):
        for strand in range(uint64(codes.shape[1])):
            if codes[row, strand] != out.usual[strand]:
                out.entries[place] = strand << uint64(8) | codes[row, strand]
                place += uint64(1)
