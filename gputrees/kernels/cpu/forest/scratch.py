"""One thread's working memory for finding splits. Kernels allocate nothing themselves."""

import functools
from typing import NamedTuple

import numpy as np

from gputrees.kernels.cpu.processor import cache_sizes
from gputrees.kernels.cpu.simd.vector import WIDTH
from gputrees.kernels.host.memory import aligned
from gputrees.kernels.layout.arrays import (
    BinArray,
    BoolArray,
    Float64Array,
    Histogram,
    Int32Array,
    Int64Array,
    MaybeNone,
    RecordArray,
    UInt8Array,
    UInt16Array,
    UInt32Array,
)
from gputrees.kernels.layout.bins import SparseBinnedMatrix
from gputrees.kernels.layout.forest import (
    ABSOLUTE,
    NODE,
    VARIANCE,
    ForestContext,
    needs_general_search,
    rows_per_tree,
)
from gputrees.kernels.rules.random import shuffled_features

GROUP_SIZE = 5  # features whose histograms are built in one pass over the rows
MAX_BRUTE_FORCE_ROWS = 24
CANDIDATE_BATCH = 256  # features with few candidates each are scored together, up to this many
MAX_PACKED_CLASSES = 64
_MAX_CLASS_HISTOGRAM = 1 << 18  # words x bins of one feature
_MAX_OUTPUT_HISTOGRAM = 1 << 20  # likewise, with a word for each of several outputs
_MOST_LOCAL_CACHE = 2 << 20  # several cores share any level-2 cache that is larger
_STAGGER = 8  # keeps the same bin of different features out of the same cache set
BYTE_HISTOGRAM_STRIDE = 256 + _STAGGER

# The costs of reading a sparse table, in visits to one stored value of a column.
COLUMN_COST = 16  # of finding a column
ROW_COST = 24  # of finding a row
VALUE_COST = 2  # of reading one of its values
GROUPING_COST = 6  # of sorting that value by feature, if that is one of those searched

LOW, HIGH = range(2)  # in `OutputScratch.extremes`
BINS, RUNS = range(2)  # in `nonempty_flags` and `nonempty_bins`; a run is 64 bins
WEIGHTS, LEFT, RIGHT = range(3)  # in `prefix_sums`


class CategoricalScratch(NamedTuple):
    """For ranking one feature's categories."""

    ordering_terms: Int64Array  # [position]
    bins: UInt16Array  # [position]
    category_stats: Int64Array  # [bin, SIZE or SUM]
    ranks: UInt8Array  # [bin]
    column: BinArray  # [row]: its category's rank


class OutputScratch(NamedTuple):
    """A node's targets, if there are several outputs."""

    targets: Float64Array  # [output, position]
    extremes: Float64Array  # [output, LOW or HIGH]


class SparseScratch(NamedTuple):
    """For finding a node's stored values. An *entry* is one of them: position << 16 | bin."""

    entries: Int64Array  # of one feature or, if `is_grouped`, of all the listed ones
    is_grouped: BoolArray  # [0]
    column: BinArray  # [row]: the bins of the feature that is being partitioned by
    # For reading by column:
    stamps: Int64Array  # [row]: `stamp_range[0]` + its position, or less if it is not in the node
    stamp_range: Int64Array  # the stamps that the node uses
    # For reading by row:
    inverse_orders: UInt32Array  # [feature order, feature]: its place in the unrotated order
    ungrouped: Int64Array  # entries, as the rows give them
    ungrouped_offsets: UInt32Array  # and their features' ranks, from the search's first
    cursors: Int64Array  # [such an offset]; all zero between searches
    entry_starts: Int64Array  # [listed feature], and the total


class GeneralScratch(NamedTuple):
    """For `find_split_general`. The last four have no room unless the criterion is ABSOLUTE."""

    is_multiway: BoolArray  # [feature]
    feature_gains: Int64Array  # for `choose_by_ratio`
    by_target: Int64Array  # [output, field, index]: see `sort_by_target`
    links: np.ndarray  # [lower or higher, index]
    errors: Int64Array  # [left or right, rows on that side]
    medians: Int64Array  # likewise, and doubled


class Scratch(NamedTuple):
    """A *word* is one int64 of a bin's sums, as `SumLayout` packs them."""

    # The node's rows, as `pack_rows` leaves them.
    packed_sums: Int64Array  # [position]: what the row adds to a word
    row_words: UInt8Array  # [position]: and to which word
    wide_sums: Int64Array  # [output, position]: its weighted target, where that fills a word
    node_sums: Int64Array  # [word]
    # The features to search.
    features: Int32Array
    feature_ranks: Int32Array  # their places in the node's feature order
    # Histograms and flags are all zero between searches.
    histograms: Histogram  # [word, feature of the group, bin]; see `build_histograms` for copies
    nonempty_flags: UInt8Array  # [feature of the group, BINS or RUNS, index]
    nonempty_bins: UInt16Array  # [BINS or RUNS, index]: of one feature, in order
    # The candidate splits that are waiting to be scored.
    left_sums: Int64Array  # [word, candidate]
    candidate_ids: UInt32Array
    # For the searches that build no histogram.
    row_bins: UInt32Array  # [position], or [position, lane] for eight features at once
    thresholds: UInt32Array  # [candidate] of those features
    row_parts: UInt32Array  # [position]: some bits of what the row adds to a word
    class_weights: Int64Array  # all zero between searches
    sorted_positions: UInt32Array
    bin_ends: UInt32Array  # [nonempty bin]: where its rows end in `sorted_positions`
    prefix_sums: Int64Array  # [WEIGHTS or LEFT or RIGHT, rows on the left]
    scores: Float64Array  # [candidate]
    # For growing a subtree.
    local_bins: BinArray  # [row of a subtree, feature]; no rows if copying them would not pay
    stack: RecordArray
    stop: UInt8Array  # [0]: set from another thread to abandon the work
    # Numba drops the code for a part that is None, but only where the part is itself an argument.
    # That is why many functions take one of these beside `scratch`.
    categories: CategoricalScratch | MaybeNone
    outputs: OutputScratch | MaybeNone
    sparse: SparseScratch | MaybeNone
    general: GeneralScratch | MaybeNone
    prefetch_distance: int | None = None  # in rows, for a table that no cache holds


def uses_general_search(context: ForestContext) -> bool:
    """As `needs_general_search`, or for several outputs whose sums cannot be packed."""
    params = context.params
    fits = params.n_outputs << max(params.bin_bits, 8) <= _MAX_OUTPUT_HISTOGRAM
    packs = params.n_outputs == 1 or (fits and params.criterion == VARIANCE)
    return needs_general_search(context) or not packs


def new_scratch(context: ForestContext, stop: UInt8Array) -> Scratch:
    """Room for the largest node. Pages that no search touches cost nothing."""
    params, (by_row, _, sparse) = context.params, context.binned
    n_rows = rows_per_tree(context.sampling) + WIDTH
    n_bins = max(1 << params.bin_bits, 256)
    is_general = uses_general_search(context)
    if is_general:
        n_words = 1
    elif params.criterion != VARIANCE and params.n_classes <= MAX_PACKED_CLASSES:
        n_words = min(params.n_classes, _MAX_CLASS_HISTOGRAM // n_bins)
    else:
        n_words = 1 + params.n_outputs
    n_copies = 2 if by_row.itemsize == 1 else 1
    n_candidates = 2 * GROUP_SIZE * n_bins + WIDTH  # twice, for missing values on either side
    n_row_bins = WIDTH * n_rows if params.random_splits else n_rows
    return Scratch(
        packed_sums=aligned(n_rows, np.int64),
        row_words=aligned(n_rows, np.uint8),
        wide_sums=aligned((1 if is_general else params.n_outputs, n_rows), np.int64),
        node_sums=aligned(n_words, np.int64),
        features=aligned(params.max_features + WIDTH, np.int32, zeroed=True),
        feature_ranks=aligned(params.max_features + WIDTH, np.int32, zeroed=True),
        histograms=aligned(
            (n_copies * n_words, GROUP_SIZE, n_bins + _STAGGER), np.int64, zeroed=True
        ),
        nonempty_flags=aligned((GROUP_SIZE, 2, n_bins), np.uint8, zeroed=True),
        nonempty_bins=aligned((2, n_bins + WIDTH), np.uint16),
        left_sums=aligned((n_words, n_candidates), np.int64, zeroed=True),
        candidate_ids=aligned(n_candidates, np.uint32, zeroed=True),
        row_bins=aligned(max(n_row_bins, WIDTH * MAX_BRUTE_FORCE_ROWS), np.uint32),
        thresholds=aligned(WIDTH * MAX_BRUTE_FORCE_ROWS, np.uint32, zeroed=True),
        row_parts=aligned(MAX_BRUTE_FORCE_ROWS, np.uint32),
        class_weights=aligned(params.n_classes, np.int64, zeroed=True),
        sorted_positions=aligned(2 * n_rows, np.uint32),
        bin_ends=aligned(n_bins + WIDTH, np.uint32),
        prefix_sums=aligned((3, n_rows + 1), np.int64),
        scores=aligned(n_bins + WIDTH, np.float64),
        local_bins=aligned((_max_local_rows(context), by_row.shape[1]), by_row.dtype),
        stack=aligned(64, NODE),  # the smaller child goes first, so depth is at most log2(rows)
        stop=stop,
        categories=_categorical_scratch(context, n_rows, n_bins) if context.categories else None,
        outputs=None if context.outputs is None else _output_scratch(params.n_outputs, n_rows),
        sparse=_sparse_scratch(context, sparse, n_rows) if sparse else None,
        general=_general_scratch(context, n_rows) if is_general else None,
    )


def _max_local_rows(context: ForestContext) -> int:
    by_row, params = context.binned.by_row, context.params
    mostly_unread = by_row.strides[0] > 256 * params.max_features
    cache_bytes = min(cache_sizes().level_2, _MOST_LOCAL_CACHE)
    if by_row.nbytes <= cache_bytes or mostly_unread or params.keeps_rows:
        return 0
    return cache_bytes // 2 // by_row.strides[0]  # the rest holds samples and histograms


def _categorical_scratch(context: ForestContext, n_rows: int, n_bins: int) -> CategoricalScratch:
    by_row = context.binned.by_row
    return CategoricalScratch(
        ordering_terms=aligned(n_rows, np.int64),
        bins=aligned(n_rows, np.uint16),
        category_stats=aligned((n_bins, 2), np.int64),
        ranks=aligned(n_bins, np.uint8),
        column=aligned(len(by_row), by_row.dtype),
    )


def _output_scratch(n_outputs: int, n_rows: int) -> OutputScratch:
    return OutputScratch(aligned((n_outputs, n_rows), float), aligned((n_outputs, 2), float))


def _sparse_scratch(
    context: ForestContext, sparse: SparseBinnedMatrix, n_rows: int
) -> SparseScratch:
    params, by_row, n_stored = context.params, context.binned.by_row, len(sparse.csc.bins)
    # A node with more stored values than this is always cheaper to read by column.
    most_by_row = (n_stored + COLUMN_COST * params.n_features) // (VALUE_COST + GROUPING_COST)
    n_entries = min(most_by_row, n_stored) + WIDTH
    return SparseScratch(
        entries=aligned(max(n_entries, n_rows), np.int64),
        is_grouped=aligned(1, np.bool_),
        column=aligned(len(by_row), by_row.dtype),
        stamps=aligned(len(by_row), np.int64, zeroed=True),
        stamp_range=np.ones(2, np.int64),
        inverse_orders=_inverse_orders(params.n_features),
        ungrouped=aligned(n_entries, np.int64),
        ungrouped_offsets=aligned(n_entries, np.uint32),
        cursors=aligned(params.max_features, np.int64, zeroed=True),
        entry_starts=aligned(params.max_features + 1, np.int64),
    )


@functools.lru_cache(1)
def _inverse_orders(n_features: int) -> UInt32Array:
    features, n_orders = shuffled_features(n_features)
    inverse = np.empty((n_orders, n_features), np.uint32)
    for order in range(n_orders):
        first = 2 * n_features * order
        inverse[order, features[first : first + n_features]] = np.arange(n_features)
    return inverse


def _general_scratch(context: ForestContext, n_rows: int) -> GeneralScratch:
    params, is_multiway = context.params, np.zeros(context.params.n_features, bool)
    if params.multiway and context.categories is not None:
        is_multiway = context.categories.counts > 0
    length = n_rows if params.criterion == ABSOLUTE else 0
    return GeneralScratch(
        is_multiway=is_multiway,
        feature_gains=aligned((params.max_features, 2), np.int64),
        by_target=aligned((params.n_outputs, 3, length), np.int64),
        links=aligned((2, length), np.uint64),
        errors=aligned((2, length), np.int64),
        medians=aligned((2, length), np.int64),
    )
