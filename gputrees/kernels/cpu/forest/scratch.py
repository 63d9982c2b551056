"""The working memory that every split search uses. Kernels allocate nothing themselves."""

from typing import NamedTuple

import numpy as np

from gputrees.kernels.cpu.simd.vector import WIDTH
from gputrees.kernels.host.memory import aligned
from gputrees.kernels.layout.arrays import (
    Float64Array,
    Histogram,
    Int32Array,
    Int64Array,
    UInt8Array,
    UInt16Array,
    UInt32Array,
)
from gputrees.kernels.layout.forest import (
    VARIANCE,
    ForestContext,
    needs_general_search,
    rows_per_tree,
)

GROUP_SIZE = 5  # features whose histograms are built in one pass over the rows
MAX_BRUTE_FORCE_ROWS = 24
CANDIDATE_BATCH = 256  # features with few candidates each are scored together, up to this many
MAX_PACKED_CLASSES = 64
_MAX_CLASS_HISTOGRAM = 1 << 18  # words x bins of one feature
_MAX_OUTPUT_HISTOGRAM = 1 << 20  # likewise, with a word for each of several outputs
_STAGGER = 8  # keeps the same bin of different features out of the same cache set
BYTE_HISTOGRAM_STRIDE = 256 + _STAGGER

BINS, RUNS = range(2)  # in `nonempty_flags` and `nonempty_bins`; a run is 64 bins
WEIGHTS, LEFT, RIGHT = range(3)  # in `prefix_sums`


class OutputScratch(NamedTuple):
    """A node's targets, if there are several outputs. With one output, it has no room."""

    targets: Float64Array  # [output, position]
    target_range: Float64Array  # [output, LOW or HIGH]


class Scratch(NamedTuple):
    """A *word* is one int64 of a bin's sums, as `SumLayout` packs them.

    Its type is the same for every kind of tree, so functions that need no more are compiled once.
    """

    # The node's rows, as `pack_rows` leaves them.
    packed_sums: Int64Array  # [position]: what the row adds to a word
    row_words: UInt8Array  # [position]: and to which word
    wide_sums: Int64Array  # [output, position]: its weighted target, where that fills a word
    node_sums: Int64Array  # [word]
    # The features to search.
    features: Int32Array
    feature_ranks: Int32Array  # their places in the node's feature order
    # Histograms and flags are all zero between searches.
    histograms: Histogram  # [word, feature of the group, bin]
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
    outputs: OutputScratch
    stop: UInt8Array  # [0]: set from another thread to abandon the work
    prefetch_distance: int | None = None  # in rows, for a table that no cache holds


def uses_general_search(context: ForestContext) -> bool:
    """As `needs_general_search`, or for several outputs whose sums cannot be packed."""
    params = context.params
    fits = params.n_outputs << max(params.bin_bits, 8) <= _MAX_OUTPUT_HISTOGRAM
    packs = params.n_outputs == 1 or (fits and params.criterion == VARIANCE)
    return needs_general_search(context) or not packs


def new_scratch(context: ForestContext, stop: UInt8Array) -> Scratch:
    """Room for the largest node. Pages that no search touches cost nothing."""
    params = context.params
    n_rows, n_bins = room_for_rows(context), room_for_bins(context)
    is_general = uses_general_search(context)
    if is_general:
        n_words = 1
    elif params.criterion != VARIANCE and params.n_classes <= MAX_PACKED_CLASSES:
        n_words = min(params.n_classes, _MAX_CLASS_HISTOGRAM // n_bins)
    else:
        n_words = 1 + params.n_outputs
    n_candidates = 2 * GROUP_SIZE * n_bins + WIDTH  # twice, for missing values on either side
    n_row_bins = WIDTH * n_rows if params.random_splits else n_rows
    n_gathered = params.n_outputs if params.n_outputs > 1 else 0
    return Scratch(
        packed_sums=aligned(n_rows, np.int64),
        row_words=aligned(n_rows, np.uint8),
        wide_sums=aligned((1 if is_general else params.n_outputs, n_rows), np.int64),
        node_sums=aligned(n_words, np.int64),
        features=aligned(params.max_features + WIDTH, np.int32, zeroed=True),
        feature_ranks=aligned(params.max_features + WIDTH, np.int32, zeroed=True),
        histograms=aligned((n_words, GROUP_SIZE, n_bins + _STAGGER), np.int64, zeroed=True),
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
        outputs=OutputScratch(
            aligned((n_gathered, n_rows), float), aligned((n_gathered, 2), float)
        ),
        stop=stop,
    )


def room_for_rows(context: ForestContext) -> int:
    """The length of an array by position, from whose last row a whole vector can be loaded."""
    return rows_per_tree(context.sampling) + WIDTH


def room_for_bins(context: ForestContext) -> int:
    """The length of an array by bin, or by category rank."""
    return max(1 << context.params.bin_bits, 256)
