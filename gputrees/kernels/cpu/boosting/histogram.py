"""Filling, combining and scanning histograms of pairs. `cells` holds every bundle's, flat."""

from typing import NamedTuple

from numba import int64, uint64

from gputrees.kernels.cpu.boosting.feature_bundles import BYTE_CELLS, FeatureBundles
from gputrees.kernels.cpu.boosting.sparse_bins import SparseBins
from gputrees.kernels.cpu.simd import vector
from gputrees.kernels.cpu.simd.vector import WIDTH
from gputrees.kernels.jit.decorators import inline_function, noinline_function
from gputrees.kernels.layout.arrays import Array, Record
from gputrees.kernels.layout.boosting import BoostingContext
from gputrees.kernels.layout.forest import TreeParams
from gputrees.kernels.rules.boosting.gain import ParentStats, QuantizedParams, cut_key, rows_in
from gputrees.kernels.rules.boosting.nodes import rank_pairs
from gputrees.kernels.rules.categorical import MAX_RANK
from gputrees.kernels.rules.monotonic import direction_at
from gputrees.kernels.rules.primitives import select
from gputrees.kernels.rules.split_key import MISSING_RIGHT, NO_SPLIT, candidate_id

_BLOCK_BUNDLES, _TILE_ROWS = 32, 8192
_CACHED_BYTES = 16 << 20


class CategoryScratch(NamedTuple):
    """One thread's room for reading one feature's histogram."""

    own: Array  # the cells of a feature that shares its bundle
    tallies: Array
    ranks: Array
    merged: Array  # the cells by rank


@inline_function
def fill(bundles: FeatureBundles, part: range, pairs: Array, rows: Array, cells: Array) -> None:
    """Add `rows` to the cells of some bundles."""
    narrow_stop = min(part.stop, bundles.n_narrow)
    is_listed = bundles.sparse_bins.default_bins.size > 0
    if is_listed:
        _fill_listed(bundles.sparse_bins, range(part.start, narrow_stop), pairs, rows, cells)
    for start in range(0, rows.size, _TILE_ROWS):
        tile = rows[start : start + _TILE_ROWS]
        for first in range(part.start, 0 if is_listed else narrow_stop, _BLOCK_BUNDLES):
            shape = (bundles.row_step, min(narrow_stop - first, _BLOCK_BUNDLES))
            _fill_narrow(
                bundles.by_row[first:], shape, pairs, tile, cells[2 * BYTE_CELLS * first :]
            )
        for bundle in range(max(part.start, narrow_stop), part.stop):
            column = bundles.columns[bundle * bundles.steps[1] :]
            own = cells[2 * bundles.first_cells[bundle] :]
            for row in tile:
                bin_index = int64(column[uint64(row * bundles.steps[0])])
                vector.add_pair(
                    own, 2 * bin_index, pairs[uint64(2 * row)], pairs[uint64(2 * row + 1)]
                )


@noinline_function
def _fill_narrow(
    binned: Array, shape: tuple[int, int], pairs: Array, rows: Array, cells: Array
) -> None:
    (row_step, n_bundles), ahead = shape, 64 if binned.size > _CACHED_BYTES else 16
    for position in range(rows.size):
        later = int64(rows[uint64(min(position + ahead, rows.size - 1))])
        vector.prefetch(binned, later * row_step)
        vector.prefetch(pairs, 2 * later)
        row = int64(rows[uint64(position)])
        gradient, hessian = pairs[uint64(2 * row)], pairs[uint64(2 * row + 1)]
        # Unrolled with a way out after each bundle; one load serves eight of them.
        for first in range(0, _BLOCK_BUNDLES, 8):
            if first >= n_bundles:
                break
            word = vector.load_word(binned, row * row_step + first)
            for byte in range(8):
                if first + byte >= n_bundles:
                    break
                bin_index = (word >> (8 * byte)) & 0xFF
                vector.add_pair(
                    cells, 2 * (BYTE_CELLS * (first + byte) + bin_index), gradient, hessian
                )


@noinline_function
def _fill_listed(
    sparse_bins: SparseBins, part: range, pairs: Array, rows: Array, cells: Array
) -> None:
    """Every row is added to the usual cells, and its oddities are moved from there."""
    gradients, hessians, first, stop = 0, 0, part.start << 8, part.stop << 8
    for row in rows:
        gradient, hessian = pairs[uint64(2 * row)], pairs[uint64(2 * row + 1)]
        gradients, hessians = gradients + gradient, hessians + hessian
        for index in range(sparse_bins.starts[row], sparse_bins.starts[row + 1]):
            entry = int64(sparse_bins.entries[uint64(index)])
            if first <= entry < stop:
                own, default_bins = (
                    BYTE_CELLS * (entry >> 8),
                    int64(sparse_bins.default_bins[uint64(entry >> 8)]),
                )
                vector.add_pair(cells, 2 * (own + (entry & 0xFF)), gradient, hessian)
                vector.add_pair(cells, 2 * (own + default_bins), -gradient, -hessian)
    for bundle in part:
        default_bins = int64(sparse_bins.default_bins[bundle])
        vector.add_pair(cells, 2 * (BYTE_CELLS * bundle + default_bins), gradients, hessians)


@inline_function
def is_too_uniform(
    bundles: FeatureBundles, bundle: int, quantized: QuantizedParams, node: Record, cells: Array
) -> bool:
    """Whether the rows outside the bundle's usual cell are too few for a leaf."""
    if bundle >= bundles.sparse_bins.default_bins.size:
        return False
    default_bins = cells[
        2 * (BYTE_CELLS * bundle + int64(bundles.sparse_bins.default_bins[bundle])) + 1
    ]
    return rows_in(quantized, node.hessian - default_bins) < quantized.min_rows


@inline_function
def features_of(bundles: FeatureBundles, bundle: int) -> range:
    """Their places in `bundles.features`."""
    return range(bundles.first_features[bundle], bundles.first_features[bundle + 1])


@inline_function
def span_of(bundles: FeatureBundles, bundle: int) -> range:
    """Where the vectors of a bundle's cells start."""
    first = 2 * bundles.first_cells[bundle]
    return range(first, first + 2 * bundles.n_bins[bundle], 2 * WIDTH)


@inline_function
def clear(bundles: FeatureBundles, part: range, cells: Array) -> None:
    for bundle in part:
        for start in span_of(bundles, bundle):
            vector.store(cells, start, vector.broadcast(0))
            vector.store(cells, start + WIDTH, vector.broadcast(0))


@inline_function
def gather(bundles: FeatureBundles, bundle: int, parts: Array, cells: Array) -> None:
    """Add the other threads' histograms of a bundle to the first thread's."""
    for other in range(len(parts)):
        for start in span_of(bundles, bundle):
            for index in (start, start + WIDTH):
                vector.store(
                    cells, index, vector.load(cells, index) + vector.load(parts[other], index)
                )


@inline_function
def subtract(bundles: FeatureBundles, bundle: int, part: Array, cells: Array) -> None:
    for start in span_of(bundles, bundle):
        for index in (start, start + WIDTH):
            vector.store(cells, index, vector.load(cells, index) - vector.load(part, index))


@inline_function
def cells_to_scan(
    boost: BoostingContext,
    bundles: FeatureBundles,
    quantized: QuantizedParams,
    tested: tuple[Record, int],
    cells: Array,
    category_scratch: CategoryScratch,
) -> tuple[Array, int, Array]:
    """A node's cells of one feature, zero up to a whole vector; their number; and any ranks."""
    feature, context = tested[1], boost.context
    bundle, shared = bundles.places[feature, 0], bundles.places[feature, 1]
    n_bins = context.bin_edges.offsets[feature + 1] - context.bin_edges.offsets[feature]
    own = cells[2 * bundles.first_cells[bundle] :]
    if shared >= 0:
        for start in range(0, 2 * (n_bins + WIDTH), WIDTH):
            vector.store(category_scratch.own, start, vector.broadcast(0))
        binned, cells_by_rarity = bundles.own_bins[shared], bundles.rare_first[shared]
        gradient, hessian = tested[0].gradient, tested[0].hessian
        for index in range(bundles.n_rare[shared]):
            cell = int64(cells_by_rarity[index])
            vector.add_pair(
                category_scratch.own, 2 * int64(binned[cell]), own[2 * cell], own[2 * cell + 1]
            )
            gradient, hessian = gradient - own[2 * cell], hessian - own[2 * cell + 1]
        default_bins = int64(binned[cells_by_rarity[bundles.n_rare[shared]]])
        vector.add_pair(category_scratch.own, 2 * default_bins, gradient, hessian)
        own = category_scratch.own
    room = (category_scratch.tallies, category_scratch.ranks, category_scratch.merged)
    if boost.categories.counts[feature] and rank_pairs(
        boost.categories, quantized, tested, own, room
    ):
        return category_scratch.merged, MAX_RANK + 1, category_scratch.ranks[:n_bins]
    return own, n_bins, category_scratch.ranks[:0]


@noinline_function
def best_split(
    params: TreeParams,
    quantized: QuantizedParams,
    parent_stats: ParentStats,
    feature: tuple[int, int, int],
    cells: Array,
) -> int:
    """`feature` is its number, its direction and its number of cells."""
    (number, direction, n_bins), best = feature, vector.broadcast(NO_SPLIT)
    for missing_right in range(2 if cells[1] else 1):
        gradient = vector.broadcast(-cells[0] * missing_right)
        hessian = vector.broadcast(-cells[1] * missing_right)
        binned, last = vector.iota(), parent_stats.hessian - cells[1] * missing_right
        for start in range(0, 2 * n_bins, 2 * WIDTH):
            gradients, hessians = vector.load_pairs(cells, start)
            occupied = hessians != 0
            if vector.bitmask(occupied):
                gradients, hessians = (
                    vector.prefix_sum(gradients),
                    vector.prefix_sum(hessians),
                )
                left = (gradient + gradients, hessian + hessians)
                gradient = vector.broadcast(vector.at(left[0], WIDTH - 1))
                hessian = vector.broadcast(vector.at(left[1], WIDTH - 1))
                tags = candidate_id(params, number, binned) + missing_right * MISSING_RIGHT
                keys = cut_key(quantized, parent_stats, direction_at(direction, binned), left, tags)
                best = max(best, select(occupied & (left[1] != last), keys, NO_SPLIT))
            binned += WIDTH
    return vector.reduce_max(best)
