"""A table's codes as *strands*: the columns that histograms are filled from.

Columns of few codes, one-hot ones above all, share a strand, whose codes number the combinations
that occur. A member's histogram is a sum of its strand's cells, so the model is the same.
"""

from typing import NamedTuple

import numpy as np
from numba import uint64

from gputrees.kernels.cpu.binning.dense import transpose_codes
from gputrees.kernels.cpu.boosting.sparse_bins import Oddities, list_oddities
from gputrees.kernels.host.memory import aligned
from gputrees.kernels.host.threads import Workers
from gputrees.kernels.jit.decorators import cpu_kernel
from gputrees.kernels.layout.arrays import Array, divide_up
from gputrees.kernels.layout.bins import Codes

BYTE_CELLS = 264  # of a strand of bytes; 256 would put each code of all strands in one cache set
_MOST_SHARED_CODES = 48
_WIDEST_DOUBLED_BYTES = 64  # in a tall table, dividing rows by a copy in columns halves the time
_ROWS_PER_CELL = 256  # with fewer, visiting a shared strand's cells costs more than sharing saves


class Strands(NamedTuple):
    by_row: Array  # flat bytes, `row_step` a row, of the first `n_narrow` strands; then 8 more
    row_step: int
    n_narrow: int
    columns: Array  # flat; a strand's code is at `row * steps[0] + strand * steps[1]`
    steps: tuple[int, int]
    first_cells: Array  # [strand], and the total
    n_codes: Array  # [strand]
    first_members: Array  # [strand]: its place in `members`
    members: Array  # features
    places: Array  # [feature, its strand or its row of `own_codes`]; -1 if it has a strand alone
    own_codes: Array  # [shared feature, code of the strand]
    rare_first: Array  # [shared feature]: the strand's codes, with those of its usual own code last
    n_rare: Array
    oddities: Oddities  # of the narrow strands


class _Strand(NamedTuple):
    column: Array
    n_codes: int
    members: list[int]
    own_codes: list[Array]


def plan_strands(codes: Codes, n_codes: Array, workers: Workers, may_share: bool = True) -> Strands:
    n_rows, n_features = len(codes.by_row), len(n_codes)
    by_feature = codes.by_feature if codes.by_feature.size else codes.by_row.T
    if not codes.by_feature.size and codes.by_row.strides[0] <= _WIDEST_DOUBLED_BYTES:
        by_feature = np.empty((n_features, n_rows), by_feature.dtype)
        transpose_codes(codes.by_row, by_feature, workers)
    strands = _share(by_feature, n_codes, min(256, n_rows // _ROWS_PER_CELL) * may_share)
    n_narrow = sum(strand.n_codes <= 256 for strand in strands)
    if len(strands) == n_features and by_feature.itemsize == 1:
        strands.sort(key=lambda strand: strand.members)
        by_row, columns = codes.by_row, by_feature
    else:
        strands.sort(key=lambda strand: strand.n_codes > 256)
        columns = np.array([strand.column for strand in strands], by_feature.dtype)
        by_row = aligned(
            (n_rows, 1 << (n_narrow - 1).bit_length() if 0 < n_narrow < 64 else n_narrow), np.uint8
        )
        workers.over_slices(
            lambda rows: _transpose(columns[:n_narrow], rows.start, by_row[rows]),
            n_rows,
            by_row.size,
        )
    places, own_codes = np.full((n_features, 2), -1), list[Array]()
    for number, strand in enumerate(strands):
        places[strand.members, 0] = number
        if len(strand.members) > 1:
            places[strand.members, 1] = len(own_codes) + np.arange(len(strand.members))
            own_codes += strand.own_codes
    is_rare = [own != np.bincount(own).argmax() for own in own_codes]
    sizes = [max(8 * divide_up(strand.n_codes, 8), BYTE_CELLS) for strand in strands]
    return Strands(
        # `aligned` leaves a line free after its array, so a word can be loaded at any byte.
        by_row=np.lib.stride_tricks.as_strided(by_row, (by_row.size + 8,), (1,)),
        row_step=by_row.shape[1],
        n_narrow=n_narrow,
        columns=columns.ravel("K"),
        steps=(columns.strides[1] // columns.itemsize, columns.strides[0] // columns.itemsize),
        first_cells=np.cumsum([0, *sizes]),
        n_codes=np.array([strand.n_codes for strand in strands]),
        first_members=np.cumsum([0, *(len(strand.members) for strand in strands)]),
        members=np.concatenate([strand.members for strand in strands]),
        places=places,
        own_codes=_as_rows(own_codes),
        rare_first=_as_rows([np.argsort(~own) for own in is_rare]),
        n_rare=np.array([own.sum() for own in is_rare], np.int64),
        oddities=list_oddities(by_row[:, :n_narrow], workers),
    )


def _as_rows(lists: list[Array]) -> Array:
    return np.array([np.resize(own, 256) for own in lists], np.uint8).reshape(-1, 256)


def _share(by_feature: Array, n_codes: Array, most_cells: int) -> list[_Strand]:
    """Add each column of few codes to the last shared strand, while the combinations fit."""
    alone, shared = list[_Strand](), list[_Strand]()
    for feature, count in enumerate(n_codes.tolist()):
        strand = _Strand(by_feature[feature], count, [feature], [np.arange(count)])
        if count > min(_MOST_SHARED_CODES, most_cells):
            alone.append(strand)
        elif shared and (joined := _join(shared[-1], strand, most_cells)):
            shared[-1] = joined
        else:
            shared.append(strand)
    return alone + shared


def _join(first: _Strand, second: _Strand, most_cells: int) -> _Strand | None:
    joined = np.empty(len(first.column), first.column.dtype)
    pairs = np.empty((most_cells, 2), np.int64)
    numbers = np.full((first.n_codes, second.n_codes), -1)
    a, b = (np.ascontiguousarray(strand.column) for strand in (first, second))
    count = _number_pairs(a, b, numbers, pairs, joined)
    if not count:
        return None
    own_codes = [own[pairs[:count, 0]] for own in first.own_codes] + [pairs[:count, 1]]
    return _Strand(joined, count, first.members + second.members, own_codes)


@cpu_kernel
def _number_pairs(first: Array, second: Array, numbers: Array, pairs: Array, out: Array) -> int:
    """Return how many distinct pairs of codes there are, or 0 if `pairs` has no room for them."""
    count = 0
    for row in range(out.size):
        a, b = first[uint64(row)], second[uint64(row)]
        if numbers[a, b] < 0:
            if count == len(pairs):
                return 0
            numbers[a, b], pairs[count, 0], pairs[count, 1] = count, a, b
            count += 1
        out[uint64(row)] = numbers[a, b]
    return count


@cpu_kernel
def _transpose(columns: Array, first_row: int, out: Array) -> None:
    for start in range(0, len(out), 256):
        for strand in range(len(columns)):
            for row in range(start, min(start + 256, len(out))):
                out[uint64(row), strand] = columns[strand, uint64(first_row + row)]
