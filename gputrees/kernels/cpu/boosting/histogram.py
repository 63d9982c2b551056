"""Filling, combining and scanning histograms of pairs. `cells` holds every strand's, flat."""

from typing import NamedTuple

from numba import int64, uint64

from gputrees.kernels.cpu.boosting.feature_bundles import BYTE_CELLS, Strands
from gputrees.kernels.cpu.boosting.sparse_bins import Oddities
from gputrees.kernels.cpu.simd import vector
from gputrees.kernels.cpu.simd.vector import WIDTH
from gputrees.kernels.jit.decorators import inlined, separate
from gputrees.kernels.layout.arrays import Array, Record
from gputrees.kernels.layout.boosting import BoostTask
from gputrees.kernels.layout.forest import Settings
from gputrees.kernels.rules.boosting.gain import Terms, Whole, cut_key, rows_in
from gputrees.kernels.rules.boosting.nodes import rank_pairs
from gputrees.kernels.rules.categorical import MAX_RANK
from gputrees.kernels.rules.monotonic import direction_at
from gputrees.kernels.rules.primitives import select
from gputrees.kernels.rules.split_key import MISSING_RIGHT, NO_SPLIT, tag_of

_BLOCK_STRANDS, _TILE_ROWS = 32, 8192
_CACHED_BYTES = 16 << 20


class Desk(NamedTuple):
    """One thread's room for reading one feature's histogram."""

    own: Array  # the cells of a feature that shares its strand
    tallies: Array
    ranks: Array
    merged: Array  # the cells by rank


@inlined
def fill(strands: Strands, part: range, pairs: Array, rows: Array, cells: Array) -> None:
    """Add `rows` to the cells of some strands."""
    narrow_stop = min(part.stop, strands.n_narrow)
    is_listed = strands.oddities.usual.size > 0
    if is_listed:
        _fill_listed(strands.oddities, range(part.start, narrow_stop), pairs, rows, cells)
    for start in range(0, rows.size, _TILE_ROWS):
        tile = rows[start : start + _TILE_ROWS]
        for first in range(part.start, 0 if is_listed else narrow_stop, _BLOCK_STRANDS):
            shape = (strands.row_step, min(narrow_stop - first, _BLOCK_STRANDS))
            _fill_narrow(
                strands.by_row[first:], shape, pairs, tile, cells[2 * BYTE_CELLS * first :]
            )
        for strand in range(max(part.start, narrow_stop), part.stop):
            column = strands.columns[strand * strands.steps[1] :]
            own = cells[2 * strands.first_cells[strand] :]
            for row in tile:
                code = int64(column[uint64(row * strands.steps[0])])
                vector.add_pair(own, 2 * code, pairs[uint64(2 * row)], pairs[uint64(2 * row + 1)])


@separate
def _fill_narrow(
    codes: Array, shape: tuple[int, int], pairs: Array, rows: Array, cells: Array
) -> None:
    (row_step, n_strands), ahead = shape, 64 if codes.size > _CACHED_BYTES else 16
    for position in range(rows.size):
        later = int64(rows[uint64(min(position + ahead, rows.size - 1))])
        vector.prefetch(codes, later * row_step)
        vector.prefetch(pairs, 2 * later)
        row = int64(rows[uint64(position)])
        gradient, hessian = pairs[uint64(2 * row)], pairs[uint64(2 * row + 1)]
        # Unrolled with a way out after each strand; one load serves eight of them.
        for first in range(0, _BLOCK_STRANDS, 8):
            if first >= n_strands:
                break
            word = vector.load_word(codes, row * row_step + first)
            for byte in range(8):
                if first + byte >= n_strands:
                    break
                code = (word >> (8 * byte)) & 0xFF
                vector.add_pair(cells, 2 * (BYTE_CELLS * (first + byte) + code), gradient, hessian)


@separate
def _fill_listed(oddities: Oddities, part: range, pairs: Array, rows: Array, cells: Array) -> None:
    """Every row is added to the usual cells, and its oddities are moved from there."""
    gradients, hessians, first, stop = 0, 0, part.start << 8, part.stop << 8
    for row in rows:
        gradient, hessian = pairs[uint64(2 * row)], pairs[uint64(2 * row + 1)]
        gradients, hessians = gradients + gradient, hessians + hessian
        for index in range(oddities.starts[row], oddities.starts[row + 1]):
            entry = int64(oddities.entries[uint64(index)])
            if first <= entry < stop:
                own, usual = BYTE_CELLS * (entry >> 8), int64(oddities.usual[uint64(entry >> 8)])
                vector.add_pair(cells, 2 * (own + (entry & 0xFF)), gradient, hessian)
                vector.add_pair(cells, 2 * (own + usual), -gradient, -hessian)
    for strand in part:
        usual = int64(oddities.usual[strand])
        vector.add_pair(cells, 2 * (BYTE_CELLS * strand + usual), gradients, hessians)


@inlined
def is_too_uniform(strands: Strands, strand: int, terms: Terms, bud: Record, cells: Array) -> bool:
    """Whether the rows outside the strand's usual cell are too few for a leaf."""
    if strand >= strands.oddities.usual.size:
        return False
    usual = cells[2 * (BYTE_CELLS * strand + int64(strands.oddities.usual[strand])) + 1]
    return rows_in(terms, bud.hessian - usual) < terms.min_rows


@inlined
def members_of(strands: Strands, strand: int) -> range:
    """Their places in `strands.members`."""
    return range(strands.first_members[strand], strands.first_members[strand + 1])


@inlined
def span_of(strands: Strands, strand: int) -> range:
    """Where the vectors of a strand's cells start."""
    first = 2 * strands.first_cells[strand]
    return range(first, first + 2 * strands.n_codes[strand], 2 * WIDTH)


@inlined
def clear(strands: Strands, part: range, cells: Array) -> None:
    for strand in part:
        for start in span_of(strands, strand):
            vector.store(cells, start, vector.repeat(0))
            vector.store(cells, start + WIDTH, vector.repeat(0))


@inlined
def gather(strands: Strands, strand: int, parts: Array, cells: Array) -> None:
    """Add the other threads' histograms of a strand to the first thread's."""
    for other in range(len(parts)):
        for start in span_of(strands, strand):
            for index in (start, start + WIDTH):
                vector.store(
                    cells, index, vector.load(cells, index) + vector.load(parts[other], index)
                )


@inlined
def subtract(strands: Strands, strand: int, part: Array, cells: Array) -> None:
    for start in span_of(strands, strand):
        for index in (start, start + WIDTH):
            vector.store(cells, index, vector.load(cells, index) - vector.load(part, index))


@inlined
def cells_to_scan(
    boost: BoostTask,
    strands: Strands,
    terms: Terms,
    tested: tuple[Record, int],
    cells: Array,
    desk: Desk,
) -> tuple[Array, int, Array]:
    """A bud's cells of one feature, zero up to a whole vector; their number; and any ranks."""
    feature, task = tested[1], boost.task
    strand, shared = strands.places[feature, 0], strands.places[feature, 1]
    n_codes = task.bins.offsets[feature + 1] - task.bins.offsets[feature]
    own = cells[2 * strands.first_cells[strand] :]
    if shared >= 0:
        for start in range(0, 2 * (n_codes + WIDTH), WIDTH):
            vector.store(desk.own, start, vector.repeat(0))
        codes, cells_by_rarity = strands.own_codes[shared], strands.rare_first[shared]
        gradient, hessian = tested[0].gradient, tested[0].hessian
        for index in range(strands.n_rare[shared]):
            cell = int64(cells_by_rarity[index])
            vector.add_pair(desk.own, 2 * int64(codes[cell]), own[2 * cell], own[2 * cell + 1])
            gradient, hessian = gradient - own[2 * cell], hessian - own[2 * cell + 1]
        usual = int64(codes[cells_by_rarity[strands.n_rare[shared]]])
        vector.add_pair(desk.own, 2 * usual, gradient, hessian)
        own = desk.own
    room = (desk.tallies, desk.ranks, desk.merged)
    if boost.levels.counts[feature] and rank_pairs(boost.levels, terms, tested, own, room):
        return desk.merged, MAX_RANK + 1, desk.ranks[:n_codes]
    return own, n_codes, desk.ranks[:0]


@separate
def best_cut(
    settings: Settings, terms: Terms, whole: Whole, feature: tuple[int, int, int], cells: Array
) -> int:
    """`feature` is its number, its direction and its number of cells."""
    (number, direction, n_codes), best = feature, vector.repeat(NO_SPLIT)
    for missing_right in range(2 if cells[1] else 1):
        gradient = vector.repeat(-cells[0] * missing_right)
        hessian = vector.repeat(-cells[1] * missing_right)
        codes, last = vector.numbers(), whole.hessian - cells[1] * missing_right
        for start in range(0, 2 * n_codes, 2 * WIDTH):
            gradients, hessians = vector.load_pairs(cells, start)
            occupied = hessians != 0
            if vector.bitmask(occupied):
                gradients, hessians = (
                    vector.running_total(gradients),
                    vector.running_total(hessians),
                )
                left = (gradient + gradients, hessian + hessians)
                gradient = vector.repeat(vector.at(left[0], WIDTH - 1))
                hessian = vector.repeat(vector.at(left[1], WIDTH - 1))
                tags = tag_of(settings, number, codes) + missing_right * MISSING_RIGHT
                keys = cut_key(terms, whole, direction_at(direction, codes), left, tags)
                best = max(best, select(occupied & (left[1] != last), keys, NO_SPLIT))
            codes += WIDTH
    return vector.greatest(best)
