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
    Int64Array,
    Record,
    RecordArray,
    UInt32Array,
    ceil_div,
)
from gputrees.kernels.layout.boosting import COUNT, GRADIENT, HESSIAN, NewtonParams

MIN_CHUNK_ROWS = 1024  # fewer would not repay a flush
_BUILDING_THREADS = 1024
_MAX_COUNT_BITS = 13
_COMMON_CELLS = 32 * 256
CHUNK_WORDS = 8 * THREADS
_OUTSIDE = 1 << 31  # added to a cell, it puts it in no window

# The planes. The count's also holds the high bits of the hessian, whose lower pieces follow.
_GRADIENT_LOW, _GRADIENT_HIGH, _COUNT_AND_HESSIAN, _FIRST_PIECE = range(4)


class PlaneLayout(NamedTuple):
    """How gradient pairs are cut into pieces of `32 - count_bits` bits, and planes laid out."""

    count_bits: int
    n_pieces: int  # of a hessian, below its high bits; 0 if all hessians are equal
    plane_cells: int

    @property
    def shared_bytes(self) -> int:
        """The shared memory that all the planes take."""
        return 4 * (_FIRST_PIECE + self.n_pieces) * self.plane_cells

    @property
    def max_rows(self) -> int:
        """How many rows a block may add between flushes."""
        return (1 << self.count_bits) - 1

    def trimmed_to(self, n_cells: int) -> "PlaneLayout":
        """This layout at the common size, if that holds `n_cells`; spare memory serves as cache."""
        return (
            self._replace(plane_cells=_COMMON_CELLS)
            if n_cells <= _COMMON_CELLS < self.plane_cells
            else self
        )


def plan_planes(newton: NewtonParams, shared_bytes: int) -> PlaneLayout:
    """The longest chunks for which a gradient takes two planes, and the fewest planes for those."""
    count_bits = min((63 - newton.gradient_bits) // 2, _MAX_COUNT_BITS)
    piece_bits, high_bits = 32 - count_bits, 32 - 2 * count_bits
    n_pieces = (
        0 if newton.unit_hessians else max(ceil_div(newton.hessian_bits - high_bits, piece_bits), 1)
    )
    return PlaneLayout(count_bits, n_pieces, shared_bytes // (4 * (_FIRST_PIECE + n_pieces)))


@Kernel
def plan_chunks(rows: RowState, max_rows: int, n_wanted: int) -> None:
    """Turn the counts in `rows.cursors` into places in the list, and cut the list into chunks.

    A block takes a tree. It makes about `n_wanted` chunks, unless they would be too long or short.
    """
    tree = tree_of_block()
    state, cursors = rows.states[tree], rows.cursors[tree]
    new_nodes = range(cuda.threadIdx.x, count_new_nodes(state), THREADS)
    n_rows, n_listed = cuda.shared.array(1, np.int32), cuda.shared.array(1, np.int32)
    n_chunks = cuda.shared.array(1, np.int32)
    n_rows[0] = n_listed[0] = n_chunks[0] = 0
    cuda.syncthreads()
    for new_node in new_nodes:
        if cursors[new_node] != NOT_LISTED:
            cuda.atomic.add(n_rows, 0, cursors[new_node])
    cuda.syncthreads()
    size = min(max(n_rows[0] // n_wanted + 1, MIN_CHUNK_ROWS), max_rows)
    for new_node in new_nodes:
        count = cursors[new_node]
        if count != NOT_LISTED:
            start = cursors[new_node] = cuda.atomic.add(n_listed, 0, count)
            index = int64(cuda.atomic.add(n_chunks, 0, (count + size - 1) // size))
            for offset in range(0, count, size):
                chunk = rows.chunks[tree, index]
                chunk.new_node = new_node
                chunk.start, chunk.stop = start + offset, start + min(offset + size, count)
                index += 1
    cuda.syncthreads()
    if cuda.threadIdx.x == 0:
        state.n_chunks = n_chunks[0]


@device_function
def _count_word_chunks(flat_pool: Histogram) -> int:
    return (flat_pool.shape[2] + CHUNK_WORDS - 1) // CHUNK_WORDS


@device_function
def _words_in_chunk(flat_pool: Histogram, chunk: int) -> range:
    stop = min((chunk + 1) * CHUNK_WORDS, flat_pool.shape[2])
    return range(chunk * CHUNK_WORDS + cuda.threadIdx.x, stop, THREADS)


@kernel(resident_blocks=4)
def clear_histograms(states: RecordArray, sources: Int32Array, flat_pool: Histogram) -> None:
    """Zero `flat_pool[tree, histogram, word]` of the new nodes whose source is FROM_ROWS."""
    tree = tree_of_block()
    state, n_chunks = states[tree], _count_word_chunks(flat_pool)
    for item in items_of_block(count_new_nodes(state) * n_chunks):
        new_node, chunk = divmod(item, n_chunks)
        if sources[tree, new_node] == FROM_ROWS:
            histogram = flat_pool[tree, state.first_histogram + new_node]
            for word in _words_in_chunk(flat_pool, chunk):
                histogram[uint64(word)] = 0


@kernel(resident_blocks=4)
def subtract_histograms(states: RecordArray, sources: Int32Array, flat_pool: Histogram) -> None:
    """Where `sources[tree, new_node]` is a parent's histogram, take the sibling's from it."""
    tree = tree_of_block()
    state, n_chunks = states[tree], _count_word_chunks(flat_pool)
    for item in items_of_block(count_new_nodes(state) * n_chunks):
        new_node, chunk = divmod(item, n_chunks)
        if sources[tree, new_node] >= 0:
            parent = flat_pool[tree, sources[tree, new_node]]
            sibling = flat_pool[tree, state.first_histogram + (new_node ^ 1)]
            histogram = flat_pool[tree, state.first_histogram + new_node]
            for word in _words_in_chunk(flat_pool, chunk):
                histogram[uint64(word)] = parent[uint64(word)] - sibling[uint64(word)]


class _Field(NamedTuple):
    """One bin in a thread's word of bins. Its cell is `bin * width + offset`."""

    shift: int
    offset: int


class _ThreadPart(NamedTuple):
    """What one thread adds of every row. Neighbouring threads take the words of one row."""

    words: UInt32Array  # its word of a row is `words[row << log_row_words]`
    log_row_words: int
    fields: tuple[_Field, _Field, _Field, _Field]
    bin_mask: int
    width: int
    n_cells: int  # of the window, outside which a bin is passed over


class _LoadedRow(NamedTuple):
    bins: int  # a word of them
    gradient: int
    hessian: int  # 0 if there is nothing to add


@device_function
def _field_at(window: Record, step: int) -> _Field:
    """Each row of a warp starts at another bin of its word, so that no two threads share a bank."""
    word_bins, first_feature = 1 << window.log_word_bins, cuda.threadIdx.x << window.log_word_bins
    if step >= word_bins:
        return _Field(uint32(0), uint32(_OUTSIDE))
    index = ((first_feature >> window.log_width) + step) & (word_bins - 1)
    feature = (first_feature & ((1 << window.log_width) - 1)) + index
    shift = index * (32 >> window.log_word_bins)
    return _Field(uint32(shift), uint32(feature - (window.first_bin << window.log_width)))


@device_function
def _part_of_thread(words: UInt32Array, window: Record) -> _ThreadPart:
    log_row_words = window.log_width - window.log_word_bins
    return _ThreadPart(
        words[window.first_word + (cuda.threadIdx.x & ((1 << log_row_words) - 1)) :],
        uint32(log_row_words),
        (_field_at(window, 0), _field_at(window, 1), _field_at(window, 2), _field_at(window, 3)),
        uint32((1 << (32 >> window.log_word_bins)) - 1),
        uint32(1 << window.log_width),
        uint32(window.n_bins << window.log_width),
    )


@device_function
def _load_row(part: _ThreadPart, pairs: Int64Array, row: int, exists: bool) -> _LoadedRow:
    bins = part.words[uint64(row) << uint64(part.log_row_words)]
    gradient, hessian = pairs[uint64(row), GRADIENT], pairs[uint64(row), HESSIAN]
    return _LoadedRow(bins, gradient, hessian if exists else 0)


@device_function
def _add_row(planes: UInt32Array, layout: PlaneLayout, part: _ThreadPart, row: _LoadedRow) -> None:
    if row.hessian == 0:
        return
    piece_bits = 32 - layout.count_bits
    piece_mask = (1 << piece_bits) - 1
    low, high = uint32(row.gradient & piece_mask), uint32(row.gradient >> piece_bits)
    hessian_high = row.hessian >> (layout.n_pieces * piece_bits) if layout.n_pieces else 0
    count_and_hessian = uint32((hessian_high << layout.count_bits) | 1)
    for field in part.fields:
        bin_index = uint32(uint32(row.bins >> field.shift) & part.bin_mask)
        cell = uint32(uint32(bin_index * part.width) + field.offset)
        if cell < part.n_cells:
            cuda.atomic.add(planes, uint64(cell) + uint64(_GRADIENT_LOW * layout.plane_cells), low)
            cuda.atomic.add(
                planes, uint64(cell) + uint64(_GRADIENT_HIGH * layout.plane_cells), high
            )
            cuda.atomic.add(
                planes,
                uint64(cell) + uint64(_COUNT_AND_HESSIAN * layout.plane_cells),
                count_and_hessian,
            )
            for index in range(layout.n_pieces):
                piece = uint32((row.hessian >> (index * piece_bits)) & piece_mask)
                cuda.atomic.add(
                    planes,
                    uint64(cell) + uint64((_FIRST_PIECE + index) * layout.plane_cells),
                    piece,
                )


@device_function
def _add_chunk(
    planes: UInt32Array, layout: PlaneLayout, part: _ThreadPart, rows: RowState, chunk: Record
) -> None:
    """The loads of four rows are under way before the first is used, so none may be in a branch."""
    tree = tree_of_block()
    listed, pairs, is_root = rows.listed[tree], rows.pairs[tree], rows.states[tree].first_new == 0
    stride, last = uint32(_BUILDING_THREADS >> part.log_row_words), uint32(chunk.stop - 1)
    entry = uint32(chunk.start + (cuda.threadIdx.x >> part.log_row_words))
    while entry <= last:
        second, third = uint32(entry + stride), uint32(entry + 2 * stride)
        fourth = uint32(entry + 3 * stride)
        a, b, c, d = entry, min(second, last), min(third, last), min(fourth, last)
        if not is_root:  # which has every row, and no list
            a, b, c, d = listed[a], listed[b], listed[c], listed[d]
        row_a, row_b = _load_row(part, pairs, a, True), _load_row(part, pairs, b, second <= last)
        row_c = _load_row(part, pairs, c, third <= last)
        row_d = _load_row(part, pairs, d, fourth <= last)
        _add_row(planes, layout, part, row_a)
        _add_row(planes, layout, part, row_b)
        _add_row(planes, layout, part, row_c)
        _add_row(planes, layout, part, row_d)
        entry = uint32(fourth + stride)


@device_function
def _clear_cell(planes: UInt32Array, layout: PlaneLayout, cell: int) -> None:
    for plane in range(_FIRST_PIECE + layout.n_pieces):
        planes[uint64(cell + plane * layout.plane_cells)] = 0


@device_function
def _flush(
    planes: UInt32Array,
    layout: PlaneLayout,
    unit_hessian: int,
    n_cells: int,
    out: Histogram,
    first_cell: int,
) -> None:
    """Add the planes to `out[kind, cell]`, and leave them at 0."""
    piece_bits = 32 - layout.count_bits
    gradients, hessians, counts = out[GRADIENT], out[HESSIAN], out[COUNT]
    for cell in range(cuda.threadIdx.x, n_cells, _BUILDING_THREADS):
        count_and_hessian = int64(planes[uint64(cell + _COUNT_AND_HESSIAN * layout.plane_cells)])
        if count_and_hessian:
            count = count_and_hessian & ((1 << layout.count_bits) - 1)
            low = int64(planes[uint64(cell + _GRADIENT_LOW * layout.plane_cells)])
            high = int64(int32(planes[uint64(cell + _GRADIENT_HIGH * layout.plane_cells)]))
            hessian = (
                count_and_hessian >> layout.count_bits if layout.n_pieces else count * unit_hessian
            )
            for index in range(layout.n_pieces - 1, -1, -1):
                piece = planes[uint64(cell + (_FIRST_PIECE + index) * layout.plane_cells)]
                hessian = (hessian << piece_bits) + int64(piece)
            _clear_cell(planes, layout, cell)
            cuda.atomic.add(gradients, uint64(first_cell + cell), (high << piece_bits) + low)
            cuda.atomic.add(hessians, uint64(first_cell + cell), hessian)
            cuda.atomic.add(counts, uint64(first_cell + cell), count)


@Specialized
def build_histograms(layout: PlaneLayout) -> Kernel:
    """The kernel that adds the rows of each chunk to its node's histogram in `pool`.

    A block takes a chunk and a window. `unit_hessian` is every row's, if they are all equal.
    """

    @kernel(threads=_BUILDING_THREADS, resident_blocks=1)
    def build(packed: PackedBins, rows: RowState, unit_hessian: int, pool: Histogram) -> None:
        tree = tree_of_block()
        state, n_windows = rows.states[tree], packed.windows.size
        n_items = state.n_chunks * n_windows
        if cuda.blockIdx.x >= n_items:
            return
        planes = cuda.shared.array(0, np.uint32)
        for cell in range(cuda.threadIdx.x, packed.max_cells, _BUILDING_THREADS):
            _clear_cell(planes, layout, cell)
        for item in items_of_block(n_items):
            chunk, window = rows.chunks[tree, item // n_windows], packed.windows[item % n_windows]
            part = _part_of_thread(packed.words, window)
            cuda.syncthreads()
            _add_chunk(planes, layout, part, rows, chunk)
            cuda.syncthreads()
            histogram = pool[tree, state.first_histogram + chunk.new_node]
            _flush(planes, layout, unit_hessian, part.n_cells, histogram, window.first_cell)

    return build
