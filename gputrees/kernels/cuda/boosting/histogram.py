"""Building the histograms of a step's new nodes.

Histograms are int64, [tree, histogram, gradient, hessian or count, cell]. Shared memory has fast
atomics only for 32 bits, so a block cuts each row's gradient and hessian into pieces, and adds each
piece to a *plane* of its own. It flushes the planes before a sum of pieces can overflow. No carry
is then needed, and no atomic has to return a value.
"""

from typing import NamedTuple

import numpy as np
from numba import int32, int64, uint32, uint64

from gputrees.kernels.cuda.boosting.feature_groups import PackedBins
from gputrees.kernels.cuda.boosting.state import (
    FROM_ROWS,
    NOT_LISTED,
    RowState,
    count_new_nodes,
    items_of_block,
    tree_of_block,
)
from gputrees.kernels.cuda.compiler import (
    THREADS,
    Kernel,
    Specialized,
    cuda,
    device_function,
    kernel,
)
from gputrees.kernels.layout.arrays import (
    Histogram,
    Int32Array,
    Record,
    RecordArray,
    UInt32Array,
    ceil_div,
)
from gputrees.kernels.layout.boosting import NewtonParams

GRADIENT, HESSIAN, COUNT = range(3)

MIN_CHUNK_ROWS = 1024  # fewer would not repay a flush
_BUILDING_THREADS = 1024
_MAX_COUNT_BITS = 13
TILE_CELLS = 4 * THREADS

# The planes. The count's also holds the top of the hessian, whose lower pieces follow.
_GRADIENT_LOW, _GRADIENT_HIGH, _COUNT_AND_TOP, _FIRST_PIECE = range(4)


class PlaneLayout(NamedTuple):
    """How gradient pairs are cut into pieces of `32 - count_bits` bits."""

    count_bits: int
    n_pieces: int  # of a hessian, not counting its top
    top_shift: int  # where the top of a hessian starts

    @property
    def n_planes(self) -> int:
        """How many 32-bit words a cell takes in shared memory."""
        return _FIRST_PIECE + self.n_pieces

    @property
    def max_rows(self) -> int:
        """How many rows a block may add between flushes."""
        return (1 << self.count_bits) - 1


def plan_planes(boosting: NewtonParams) -> PlaneLayout:
    """The longest chunks for which a gradient takes two planes, and the fewest planes for those."""
    count_bits = min((63 - boosting.gradient_bits) // 2, _MAX_COUNT_BITS)
    if boosting.unit_hessians:  # each is the same power of two, so the top holds all of it
        return PlaneLayout(count_bits, 0, boosting.hessian_bits - 1)
    piece_bits, top_bits = 32 - count_bits, 32 - 2 * count_bits
    n_pieces = ceil_div(boosting.hessian_bits - top_bits, piece_bits)
    return PlaneLayout(count_bits, n_pieces, n_pieces * piece_bits)


@Kernel
def plan_chunks(rows: RowState, max_rows: int, n_wanted: int) -> None:
    """Turn the counts in `rows.cursors` into places in the list, and cut the list into chunks.

    A block takes a tree. It makes about `n_wanted` chunks, unless they would be too long or short.
    """
    tree = tree_of_block()
    state, cursors = rows.states[tree], rows.cursors[tree]
    positions = range(cuda.threadIdx.x, count_new_nodes(state), THREADS)
    n_rows, n_listed = cuda.shared.array(1, np.int32), cuda.shared.array(1, np.int32)
    n_chunks = cuda.shared.array(1, np.int32)
    n_rows[0] = n_listed[0] = n_chunks[0] = 0
    cuda.syncthreads()
    for position in positions:
        if cursors[position] != NOT_LISTED:
            cuda.atomic.add(n_rows, 0, cursors[position])
    cuda.syncthreads()
    size = min(max(n_rows[0] // n_wanted + 1, MIN_CHUNK_ROWS), max_rows)
    for position in positions:
        count = cursors[position]
        if count != NOT_LISTED:
            start = cursors[position] = cuda.atomic.add(n_listed, 0, count)
            index = int64(cuda.atomic.add(n_chunks, 0, (count + size - 1) // size))
            for offset in range(0, count, size):
                chunk = rows.chunks[tree, index]
                chunk.position = position
                chunk.start, chunk.stop = start + offset, start + min(offset + size, count)
                index += 1
    cuda.syncthreads()
    if cuda.threadIdx.x == 0:
        state.n_chunks = n_chunks[0]


@device_function
def _count_tiles(pool: Histogram) -> int:
    return (pool.shape[3] + TILE_CELLS - 1) // TILE_CELLS


@device_function
def _cells_in_tile(pool: Histogram, tile: int) -> range:
    stop = min((tile + 1) * TILE_CELLS, pool.shape[3])
    return range(tile * TILE_CELLS + cuda.threadIdx.x, stop, THREADS)


@Kernel
def clear_histograms(states: RecordArray, sources: Int32Array, pool: Histogram) -> None:
    """Zero the histogram of each new node whose `sources[tree, position]` is FROM_ROWS."""
    tree = tree_of_block()
    state, n_tiles = states[tree], _count_tiles(pool)
    for item in items_of_block(count_new_nodes(state) * n_tiles):
        position, tile = divmod(item, n_tiles)
        if sources[tree, position] == FROM_ROWS:
            histogram = pool[tree, state.first_histogram + position]
            for cell in _cells_in_tile(pool, tile):
                for kind in range(3):
                    histogram[kind, uint64(cell)] = 0


@Kernel
def subtract_histograms(states: RecordArray, sources: Int32Array, pool: Histogram) -> None:
    """Where `sources[tree, position]` is a parent's histogram, take the sibling's from it."""
    tree = tree_of_block()
    state, n_tiles = states[tree], _count_tiles(pool)
    for item in items_of_block(count_new_nodes(state) * n_tiles):
        position, tile = divmod(item, n_tiles)
        if sources[tree, position] >= 0:
            parent = pool[tree, sources[tree, position]]
            sibling = pool[tree, state.first_histogram + (position ^ 1)]
            histogram = pool[tree, state.first_histogram + position]
            for cell in _cells_in_tile(pool, tile):
                at = uint64(cell)
                for kind in range(3):
                    histogram[kind, at] = parent[kind, at] - sibling[kind, at]


class _Window(NamedTuple):
    """A WINDOW record in registers, where no store to a histogram can seem to change it."""

    first_bin: int
    n_bins: int
    log_width: int
    log_word_bins: int


class _LoadedRow(NamedTuple):
    bins: int  # a word of them
    gradient: int
    hessian: int  # 0 if there is nothing to add


@device_function
def _load_row(
    words: UInt32Array,
    log_row_words: int,
    rows: RowState,
    tree: int,
    is_root: bool,
    entry: int,
    stop: int,
) -> _LoadedRow:
    """Neighbouring threads take the words of one row. A root has every row, so it needs no list."""
    if entry >= stop:
        return _LoadedRow(uint32(0), 0, 0)
    row = uint64(entry if is_root else rows.listed[uint64(tree), entry])
    word = uint32(cuda.threadIdx.x & ((1 << log_row_words) - 1))
    pair = rows.pairs[uint64(tree), row]
    return _LoadedRow(words[(row << uint64(log_row_words)) + word], pair[0], pair[1])


@device_function
def _add_row(planes: UInt32Array, layout: PlaneLayout, window: _Window, row: _LoadedRow) -> None:
    """Each row of a warp starts at another bin of its word, so that no two threads share a bank."""
    if row.hessian == 0:
        return
    piece_bits = 32 - layout.count_bits
    piece_mask = (1 << piece_bits) - 1
    low, high = uint32(row.gradient & piece_mask), uint32(row.gradient >> piece_bits)
    count_and_top = uint32(((row.hessian >> layout.top_shift) << layout.count_bits) | 1)
    n_cells = uint32(window.n_bins << window.log_width)
    word_bins, bin_bits = uint32(1 << window.log_word_bins), uint32(32 >> window.log_word_bins)
    first_feature = uint32(cuda.threadIdx.x << window.log_word_bins)
    turn = uint32(first_feature >> window.log_width)
    first_feature = uint32(first_feature & ((1 << window.log_width) - 1))
    for step in range(4):
        field = uint32((turn + step) & (word_bins - 1))
        bin_index = uint32(row.bins >> uint32(field * bin_bits)) & uint32((1 << bin_bits) - 1)
        bin_index = uint32(bin_index - window.first_bin)
        if step < word_bins and bin_index < window.n_bins:
            cell = uint32(uint32(bin_index << window.log_width) + first_feature + field)
            cuda.atomic.add(planes, uint32(cell + _GRADIENT_LOW * n_cells), low)
            cuda.atomic.add(planes, uint32(cell + _GRADIENT_HIGH * n_cells), high)
            cuda.atomic.add(planes, uint32(cell + _COUNT_AND_TOP * n_cells), count_and_top)
            for index in range(layout.n_pieces):
                piece = uint32((row.hessian >> (index * piece_bits)) & piece_mask)
                cuda.atomic.add(planes, uint32(cell + (_FIRST_PIECE + index) * n_cells), piece)


@device_function
def _flush(planes: UInt32Array, layout: PlaneLayout, window: Record, histogram: Histogram) -> None:
    """Add the planes to `histogram[kind, cell]`, and leave them at 0."""
    n_cells, first_cell = uint32(window.n_bins << window.log_width), window.first_cell
    piece_bits = 32 - layout.count_bits
    for cell in range(cuda.threadIdx.x, n_cells, _BUILDING_THREADS):
        count_and_top = int64(planes[uint32(cell + _COUNT_AND_TOP * n_cells)])
        if count_and_top:
            low = int64(planes[uint32(cell + _GRADIENT_LOW * n_cells)])
            high = int64(int32(planes[uint32(cell + _GRADIENT_HIGH * n_cells)]))
            hessian = (count_and_top >> layout.count_bits) << layout.top_shift
            for index in range(layout.n_pieces):
                piece = int64(planes[uint32(cell + (_FIRST_PIECE + index) * n_cells)])
                hessian += piece << (index * piece_bits)
            for plane in range(_FIRST_PIECE + layout.n_pieces):
                planes[uint32(cell + plane * n_cells)] = 0
            at, count = uint64(first_cell + cell), count_and_top & ((1 << layout.count_bits) - 1)
            cuda.atomic.add(histogram[GRADIENT], at, (high << piece_bits) + low)
            cuda.atomic.add(histogram[HESSIAN], at, hessian)
            cuda.atomic.add(histogram[COUNT], at, count)


@Specialized
def build_histograms(n_pieces: int) -> Kernel:
    """The kernel for a `PlaneLayout` with that many pieces."""

    @kernel(threads=_BUILDING_THREADS, resident_blocks=1)
    def build(packed: PackedBins, planned: PlaneLayout, rows: RowState, pool: Histogram) -> None:
        """Add each chunk's rows to its node's histogram. A block takes a chunk and a window."""
        tree = tree_of_block()
        state, n_windows = rows.states[tree], packed.windows.size
        n_items, is_root = state.n_chunks * n_windows, state.first_new == 0
        if cuda.blockIdx.x >= n_items:
            return
        layout = PlaneLayout(planned.count_bits, n_pieces, planned.top_shift)
        planes = cuda.shared.array(0, np.uint32)
        for word in range(cuda.threadIdx.x, planes.size, _BUILDING_THREADS):
            planes[uint32(word)] = 0
        for item in items_of_block(n_items):
            chunk, record = rows.chunks[tree, item // n_windows], packed.windows[item % n_windows]
            window = _Window(
                record.first_bin, record.n_bins, record.log_width, record.log_word_bins
            )
            words = packed.words[record.first_word :]
            log_words = uint32(window.log_width - window.log_word_bins)
            stride, stop = uint32(_BUILDING_THREADS >> log_words), chunk.stop
            entry = uint32(chunk.start + (cuda.threadIdx.x >> log_words))
            cuda.syncthreads()
            while entry < stop:
                # The loads of four rows are under way before the first is used.
                a = _load_row(words, log_words, rows, tree, is_root, entry, stop)
                b = _load_row(words, log_words, rows, tree, is_root, uint32(entry + stride), stop)
                c = _load_row(
                    words, log_words, rows, tree, is_root, uint32(entry + 2 * stride), stop
                )
                d = _load_row(
                    words, log_words, rows, tree, is_root, uint32(entry + 3 * stride), stop
                )
                _add_row(planes, layout, window, a)
                _add_row(planes, layout, window, b)
                _add_row(planes, layout, window, c)
                _add_row(planes, layout, window, d)
                entry = uint32(entry + 4 * stride)
            cuda.syncthreads()
            _flush(planes, layout, record, pool[tree, state.first_histogram + chunk.position])

    return build
